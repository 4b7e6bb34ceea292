import imagecodecs
import numpy as np
import pytest
import rawpy
import tifffile
import torch
from PIL import Image

import isp
from tests.helpers import assert_close
from tests.isp.io.scene_files import build_exif, encode_apple_jpeg, encode_jpeg, encode_ultra_hdr

P3_PROFILE = imagecodecs.cms_profile("displayp3")
P3_TO_SRGB = np.array([[1.2249, -0.2249, 0], [-0.0421, 1.0421, 0], [-0.0196, -0.0786, 1.0983]])
WHITE = np.full((32, 48, 3), 255, np.uint8)


def read_light(source):
    camera = isp.standard_camera()
    return isp.rgb2raw(source, camera, mosaic=False, clip=False).planes.movedim(0, -1)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
def test_wide_gamut_reaches_camera_space(dtype, tmp_path):
    colours = np.array([[[0.8, 0, 0], [0, 0.8, 0], [0, 0.2, 0.8], [0.4, 0.4, 0.2]]] * 2)
    full_scale = 1 if dtype is np.float32 else np.iinfo(dtype).max
    pixels = (colours * full_scale + (0.5 if full_scale > 1 else 0)).astype(dtype)
    tifffile.imwrite(path := tmp_path / "a.tif", pixels, photometric="rgb", iccprofile=P3_PROFILE)
    linear = np.where(colours > 0, ((colours + 0.055) / 1.055) ** 2.4, 0)
    assert np.allclose(read_light(path), linear @ P3_TO_SRGB.T, atol=4e-3)
    # With a tone curve, the colours still develop to the clipped sRGB.
    assert_close(isp.raw2rgb(isp.rgb2raw(path, mosaic=False)), isp.read_image(path), 0.02)


@pytest.mark.parametrize("orientation", [1, 6])
def test_ultra_hdr_highlights_match_libultrahdr(orientation, tmp_path):
    pixels = WHITE.copy()
    pixels[16:] = 128
    map_codes = np.repeat([[0, 100, 255]], 8, 1).repeat(16, 0).astype(np.uint8)
    fields = {"boostmax": 6, "gainmap_gamma": 1.5, "hdr_capacity_max": 6}
    data = encode_ultra_hdr(pixels, map_codes, orientation, **fields)
    (path := tmp_path / "a.jpg").write_bytes(data)
    light = np.rot90(read_light(path), 1 if orientation == 6 else 0)
    expected = imagecodecs.ultrahdr_decode(data)[8, 8::16, :3]
    assert expected.max() > 5
    assert np.allclose(light[8, 8::16], expected, rtol=0.02)
    assert np.allclose(light[24], 0.2159, atol=2e-3)  # The midtones have no gain.


@pytest.mark.parametrize(
    ("maker_values", "headroom"),
    [((1.2, 0), None), ((1.2, 0.5), None), ((0.9, 0.005), None), ((0.9, 2), None), ((1, 0), 4.5)],
)
def test_apple_gain_map(maker_values, headroom, tmp_path):
    data = encode_apple_jpeg(WHITE, np.full((16, 24), 180, np.uint8), maker_values, headroom)
    (path := tmp_path / "a.jpg").write_bytes(data)
    headroom = headroom or imagecodecs.ultrahdr_info(data)["boostmax"]
    assert headroom > 2
    # BT.709 encodes 0.5 as 180.
    assert np.allclose(read_light(path), 1 + (headroom - 1) * 0.5, rtol=5e-3)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp"])
def test_exif_reaches_shot_and_dng(suffix, tmp_path):
    Image.fromarray(WHITE // 2).save(path := tmp_path / f"a{suffix}", exif=build_exif().tobytes())
    raw = isp.rgb2raw(path)
    assert torch.equal(raw.planes, isp.rgb2raw(isp.read_image(path, torch.uint8)).planes)
    assert isp.rgb2raw(path, shot=isp.Shot(iso=100)).shot.iso == 100
    raw.save(dng_path := tmp_path / "a.dng")
    for shot in raw.shot, isp.read_raw(dng_path).shot:
        assert (shot.make, shot.model, shot.iso, shot.shutter) == ("Acme", "Phone 9", 640, 0.004)
    with rawpy.imread(str(dng_path)) as file, tifffile.TiffFile(dng_path) as tiff:
        assert (file.other.iso_speed, file.other.shutter_speed) == pytest.approx((640, 0.004))
        assert tiff.pages[0].tags["Model"].value == "Phone 9"


def test_photographs_of_different_devices_stack(tmp_path):
    (path := tmp_path / "a.jpg").write_bytes(encode_jpeg(WHITE, exif=build_exif()))
    shot = isp.Raw.stack([isp.rgb2raw(path), isp.rgb2raw(WHITE)]).shot
    assert (shot.make, shot.iso.tolist()) == (None, [640, 0])


@pytest.mark.filterwarnings("ignore::UserWarning:PIL")
def test_unreadable_exif_does_not_prevent_conversion(tmp_path):
    make_tag = (0x010F, "s", 0, "Acme", True)
    tifffile.imwrite(tmp_path / "a.tif", WHITE, bigtiff=True, extratags=[make_tag])
    assert isp.rgb2raw(tmp_path / "a.tif").size == WHITE.shape[:2]
    # Give the exposure time and the make each of the TIFF types.
    data = encode_jpeg(WHITE, exif=build_exif())
    for type_code in range(1, 14):
        corrupt = data.replace(b"\x82\x9a\0\x05", b"\x82\x9a\0" + bytes([type_code]))
        corrupt = corrupt.replace(b"\x01\x0f\0\x02", b"\x01\x0f\0" + bytes([type_code]))
        (tmp_path / "a.jpg").write_bytes(corrupt)
        assert isp.rgb2raw(tmp_path / "a.jpg").shot.iso == 640
