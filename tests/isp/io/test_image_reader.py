"""Decoding image files."""

import io
import struct
import zlib

import colour
import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
import torch
from PIL import ExifTags, Image, ImageOps

import isp
from tests.helpers import assert_close
from tests.isp.io.helpers import convert_to_srgb, read_array


@pytest.mark.parametrize("suffix", [".png", ".tif", ".webp", ".bmp"])
@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "LA", "P", "1"])
def test_read_image_converts_colour_modes(suffix, mode, photo, tmp_path):
    if (suffix, mode) == (".bmp", "LA"):
        mode = "L"
    image = Image.fromarray(photo[200:233, 200:241]).convert(mode)
    image.save(path := tmp_path / f"image{suffix}", lossless=True)
    assert np.array_equal(read_array(path), image.convert("RGB"))


@pytest.mark.parametrize("suffix", [".jpg", ".tif"])
def test_read_image_converts_cmyk(suffix, rng, tmp_path):
    path = tmp_path / f"cmyk{suffix}"
    Image.fromarray(rng.integers(256, size=(8, 9, 4), dtype=np.uint8), "CMYK").save(path)
    assert_close(read_array(path), np.array(Image.open(path).convert("RGB")), 1)


@pytest.mark.parametrize("compression", ["tiff_lzw", "tiff_adobe_deflate", "packbits", "jpeg"])
def test_read_image_decodes_compressed_tiff(compression, photo, tmp_path):
    Image.fromarray(photo).save(path := tmp_path / "photo.tif", compression=compression)
    assert_close(read_array(path), np.array(Image.open(path)), 1)


WRITERS_16_BIT = {
    "a.png": lambda path, pixels: imagecodecs.imwrite(path, pixels),
    "a.tif": lambda path, pixels: tifffile.imwrite(path, pixels),
    "big-endian.tif": lambda path, pixels: tifffile.imwrite(path, pixels, byteorder=">"),
    "float.tif": lambda path, pixels: tifffile.imwrite(
        path, np.float32(pixels / 65535), photometric="rgb" if pixels.ndim == 3 else None
    ),
}


@pytest.mark.parametrize("name", WRITERS_16_BIT)
@pytest.mark.parametrize("channels", [(), (3,), (4,)])
def test_read_image_keeps_16_bits(name, channels, rng, tmp_path):
    pixels = rng.integers(65536, size=(5, 7, *channels), dtype=np.uint16)
    WRITERS_16_BIT[name](tmp_path / name, pixels)
    assert (read_array(tmp_path / name, torch.uint16) == np.atleast_3d(pixels)[..., :3]).all()


def test_read_image_decodes_planar_tiff(photo, tmp_path):
    tifffile.imwrite(
        tmp_path / "a.tif", np.moveaxis(photo, -1, 0), photometric="rgb", planarconfig="separate"
    )
    assert np.array_equal(read_array(tmp_path / "a.tif"), photo)


def test_read_image_decodes_min_is_white_tiff(photo, tmp_path):
    tifffile.imwrite(tmp_path / "b.tif", photo[..., 0], photometric="miniswhite")
    assert np.array_equal(read_array(tmp_path / "b.tif")[..., 1], 255 - photo[..., 0])


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp", ".heic"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_read_image_applies_orientation_once(suffix, orientation, photo, tmp_path):
    image = Image.fromarray(photo[200:264, 200:296])
    path = tmp_path / f"rotated{suffix}"
    image.getexif()[ExifTags.Base.Orientation] = orientation
    if suffix == ".heic":
        pillow_heif.from_bytes("RGB", image.size, image.tobytes()).save(
            path, exif=image.getexif().tobytes(), quality=95
        )
    else:
        image.save(path, exif=image.getexif(), quality=95)
    expected = np.array(ImageOps.exif_transpose(image))
    assert np.abs(read_array(path) - expected.astype(int)).mean() < 4
    if suffix != ".heic":
        for pil_image in (Image.open(path), ImageOps.exif_transpose(Image.open(path))):
            assert torch.equal(isp.rgb2raw(pil_image).mosaic, isp.rgb2raw(path).mosaic)


def test_read_image_decodes_real_files(data):
    directory = data / "image-files"
    for path in directory.iterdir():
        assert isp.rgb2raw(path).size == isp.read_image(path).shape[1:]
    upright, rotated = (
        isp.read_image(directory / f"Landscape_{orientation}.jpg") for orientation in (1, 6)
    )
    assert (upright - rotated).abs().mean() < 0.02
    assert isp.read_image(directory / "iphone13.heic").shape == (3, 4032, 3024)
    path = directory / "iphone13_displayp3_rot6.jpg"
    stored = np.array(ImageOps.exif_transpose(Image.open(path)))[::50, ::50] / 255
    assert (
        np.abs(read_array(path)[::50, ::50] / 255 - convert_to_srgb(stored, "Display P3")).mean()
        < 0.002
    )
    path = directory / "grey_gamma22_icc.jpg"
    linear = (np.array(Image.open(path))[..., None] / 255) ** 2.2
    assert_close(read_array(path) / 255, colour.models.eotf_inverse_sRGB(linear), 1 / 255)


@pytest.mark.parametrize(
    "suffix", [".jpg", ".png", ".tif", ".webp", ".heic", "-16.png", "-lzw.tif"]
)
@pytest.mark.parametrize("fraction", [0, 0.001, 0.5, 0.98])
def test_read_image_rejects_truncated_file(suffix, fraction, photo, tmp_path):
    path = tmp_path / f"cut{suffix}"
    if suffix == ".heic":
        pillow_heif.from_bytes("RGB", (128, 128), photo[:128, :128].tobytes()).save(path)
    elif suffix == "-lzw.tif":
        Image.fromarray(photo).save(path, compression="tiff_lzw")
    else:
        isp.write_image(path, photo.astype(np.uint16) * 257 if "16" in suffix else photo)
    content = path.read_bytes()
    path.write_bytes(content[: int(fraction * len(content))])
    with pytest.raises(ValueError, match=f"cut{suffix}: .*(empty|truncated|damaged)"):
        isp.read_image(path)


def test_invalid_image_file_error_includes_path(photo, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"nowhere\.jpg"):
        isp.rgb2raw(tmp_path / "nowhere.jpg")
    (tmp_path / "notes.jpg").write_text("not an image")
    with pytest.raises(ValueError, match=r"notes\.jpg: not a JPEG"):
        isp.rgb2raw(tmp_path / "notes.jpg")
    tifffile.imwrite(tmp_path / "floats.tif", photo.astype(np.float32), photometric="rgb")
    with pytest.raises(ValueError, match=r"floats\.tif: floats must lie in"):
        isp.rgb2raw(tmp_path / "floats.tif")
    for name in ("raw.dng", "raw.png"):
        isp.rgb2raw(photo).save(tmp_path / name)
        with pytest.raises(ValueError, match=f"{name}: this is a RAW file"):
            isp.rgb2raw(tmp_path / name)


@pytest.mark.parametrize(("size", "message"), [(16000, "250 megapixels"), (15000, "truncated")])
def test_open_image_overrides_pillow_size_limit(size, message, tmp_path):
    Image.new("L", (1, 1)).save(buffer := io.BytesIO(), "PNG")
    png = bytearray(buffer.getvalue())
    # Overwrite the width and height in the IHDR chunk, then its checksum.
    png[16:24] = struct.pack(">2I", size, size)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    (tmp_path / "huge.png").write_bytes(png)
    limit = Image.MAX_IMAGE_PIXELS
    with pytest.raises(ValueError, match=message):
        isp.read_image(tmp_path / "huge.png")
    assert limit == Image.MAX_IMAGE_PIXELS
