import imagecodecs
import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter

import isp
from isp.cameras.sensor_profile import IsoNoise
from tests.helpers import assert_close
from tests.isp.io.scene_files import encode_exr, encode_rgb_exr

LIGHT = np.random.default_rng(0).lognormal(-2, 1, (6, 8, 3)).astype(np.float32)
AP0_CHROMATICITIES = (0.7347, 0.2653, 0, 1, 0.0001, -0.077, 0.32168, 0.33767)
# ACES2065-1 to linear Rec. 709 with Bradford adaptation, as in OpenColorIO's ACES configuration.
AP0_TO_SRGB = np.array(
    [[2.52169, -1.13413, -0.38756], [-0.27648, 1.37272, -0.09624], [-0.01538, -0.15298, 1.16835]]
)


def read_light(path, data):
    """Return the light (H, W, 3) of a file, through a camera that changes nothing."""
    path.write_bytes(data)
    raw = isp.linear2raw(path, isp.standard_camera(), scale=1, mosaic=False, clip=False)
    return raw.planes.movedim(0, -1)


@pytest.mark.parametrize("name", ["generic", "upi", "s7", "random"])
def test_raw_is_matrix_times_light_over_gains(name):
    scene = torch.from_numpy(100 * LIGHT).movedim(-1, 0)
    raw = isp.linear2raw(scene, name, seed=0, mosaic=False, clip=False)
    expected = torch.einsum("ij,jhw->ihw", raw.camera["matrix"].to_camera(), scene)
    expected = expected / raw.shot.gains[:, None, None]
    if "shading" in raw.camera:
        expected = raw.camera["shading"].inverse(expected, raw.shot)
    assert_close(raw.planes, expected, 1e-4)
    bayer = isp.linear2raw(scene, name, seed=0, pattern="GBRG")
    assert_close(bayer.mosaic[0, 1::2, ::2], expected[0, 1::2, ::2].clamp(0, 1), 1e-5)


def test_sensor_blurs_before_saturation_and_follows_iso():
    levels = [IsoNoise(iso, isp.Noise(iso * 1e-6, 1e-6)) for iso in (100, 1600)]
    sensor = isp.Sensor(isp.standard_camera(), levels, optical_blur=0.8)
    scene = np.zeros((16, 16), np.float32)
    scene[8, 8] = 50
    raw = isp.linear2raw(scene, sensor, shot=isp.Shot((1, 1, 1), 1, iso=1600), seed=0)
    assert_close(raw.mosaic[0], torch.from_numpy(gaussian_filter(scene, 0.8).clip(0, 1)), 1e-3)
    assert_close(raw.camera.noise.shot, torch.tensor(1.6e-3), 1e-6)


def test_batch_is_metered_per_image_and_differentiable():
    scene = torch.from_numpy(LIGHT).movedim(-1, 0).double()
    planes = isp.linear2raw(torch.stack([scene, 1e6 * scene, 0 * scene]), scale="auto").planes
    assert_close(planes[0], planes[1], 1e-6)
    assert not planes[2].any()
    assert torch.autograd.gradcheck(
        lambda x, scale: isp.linear2raw(x, scale=scale, clip=False).planes,
        (scene[:, :2, :4].clone().requires_grad_(), torch.ones(2).double().requires_grad_()),
    )
    assert isp.linear2raw(scene.float().to("meta"), "random").planes.is_meta


@pytest.mark.parametrize(("lamp_rows", "expected_grey"), [(0, 0.18), (1, 0.06)])
def test_file_is_exposed_whatever_its_unit_and_background(lamp_rows, expected_grey, tmp_path):
    light = np.zeros((20, 8, 3), np.float32)
    light[:10] = 5000
    light[:lamp_rows] *= 1000
    (path := tmp_path / "a.exr").write_bytes(encode_rgb_exr(light))
    raw = isp.linear2raw(path, isp.standard_camera(), mosaic=False, clip=False)
    assert float(raw.planes[:, :10].log().mean().exp()) == pytest.approx(expected_grey, 1e-3)
    assert torch.equal(isp.rgb2raw(path).planes, isp.linear2raw(path).planes)


def test_exr_primaries_are_converted(tmp_path):
    tagged = imagecodecs.exr_encode(LIGHT, colorinteropid="lin_ap0_scene")
    for data in encode_rgb_exr(LIGHT, AP0_CHROMATICITIES), tagged:
        assert np.allclose(read_light(tmp_path / "a.exr", data), LIGHT @ AP0_TO_SRGB.T, atol=1e-3)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("R G B A", [0, 1, 2]),
        ("R G B A Z albedo.R albedo.G albedo.B", [0, 1, 2]),
        ("V.AO.R V.AO.G V.AO.B V.Combined.R V.Combined.G V.Combined.B", [3, 4, 5]),
        ("A Y", [1, 1, 1]),
    ],
)
def test_exr_channels_are_selected_by_name(names, expected, tmp_path):
    channels = {name: np.full((4, 6), index) for index, name in enumerate(names.split())}
    assert read_light(tmp_path / "a.exr", encode_exr(channels))[0, 0].tolist() == expected


def test_non_finite_file_pixels_are_replaced(tmp_path):
    light = np.full((4, 6, 3), 7.0)
    light[0, :2] = [[np.nan], [np.inf]]
    assert read_light(tmp_path / "a.exr", encode_rgb_exr(light))[0, :3, 0].tolist() == [0, 7, 7]


@pytest.mark.parametrize("first_axis", ["-Y", "+Y", "+X", "-X"])
@pytest.mark.parametrize("second_sign", "+-")
def test_radiance_scanline_order(first_axis, second_sign, tmp_path):
    mantissas = np.arange(128, 128 + 24, dtype=np.uint8).reshape(4, 6)
    axes = [first_axis, second_sign + ("X" if "Y" in first_axis else "Y")]
    stored = mantissas[:: -1 if "+Y" in axes else 1, :: -1 if "-X" in axes else 1]
    stored = stored if "Y" in first_axis else stored.T
    header = "#?RADIANCE\nFORMAT=32-bit_rle_rgbe\n\n"
    header += f"{axes[0]} {len(stored)} {axes[1]} {stored.shape[1]}\n"
    rgbe = np.dstack([stored, stored, stored, np.full_like(stored, 136)])
    light = read_light(tmp_path / "a.hdr", header.encode() + rgbe.tobytes())
    assert np.allclose(light[..., 1], mantissas)


def test_invalid_input_is_named(tmp_path):
    isp.write_image(tmp_path / "a.png", LIGHT.clip(0, 1))
    with pytest.raises(ValueError, match="not an OpenEXR"):
        isp.linear2raw(tmp_path / "a.png")
    with pytest.raises(ValueError, match=r"a\.exr: .*damaged"):
        read_light(tmp_path / "a.exr", encode_rgb_exr(LIGHT)[:-40])
    with pytest.raises(ValueError, match="use linear2raw"):
        isp.read_image(tmp_path / "a.exr")
    with pytest.raises(ValueError, match="got Z"):
        read_light(tmp_path / "a.exr", encode_exr({"Z": LIGHT[..., 0]}))
    with pytest.raises(ValueError, match="no colour space"):
        read_light(tmp_path / "a.exr", encode_rgb_exr(LIGHT, [0.3] * 8))
    with pytest.raises(TypeError, match="uint8"):
        isp.linear2raw(LIGHT.astype(np.uint8))
    with pytest.raises(ValueError, match="NaN"):
        isp.linear2raw(LIGHT * np.inf)
    with pytest.raises(ValueError, match="scale"):
        isp.linear2raw(LIGHT, scale=0)
