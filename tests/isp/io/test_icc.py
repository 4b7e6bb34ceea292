"""Converting images with a colour profile to sRGB."""

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
import torch
from PIL import ExifTags, Image, ImageCms

from tests.helpers import assert_close
from tests.isp.io.helpers import convert_to_srgb, read_array


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_icc_profile_is_converted_to_srgb(dtype, rng, tmp_path):
    full_scale = np.iinfo(dtype).max
    pixels = (rng.uniform(0.4, 0.7, (9, 9, 3)) * full_scale).astype(dtype)
    tifffile.imwrite(
        path := tmp_path / "a.tif", pixels, iccprofile=imagecodecs.cms_profile("adobergb")
    )
    expected = convert_to_srgb(pixels / full_scale, "Adobe RGB (1998)")
    assert_close(
        read_array(path, torch.float32), expected, 1.5 / 255 if dtype == np.uint8 else 1e-3
    )


def test_exif_adobe_rgb_is_converted_to_srgb(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.IFD.Exif] = {
        ExifTags.Base.ColorSpace: 0xFFFF,
        ExifTags.IFD.Interop: {ExifTags.Interop.InteropIndex: "R03"},
    }
    Image.new("RGB", (8, 8), (100, 160, 90)).save(path := tmp_path / "a.jpg", exif=exif)
    assert_close(
        read_array(path) / 255,
        convert_to_srgb(np.array(Image.open(path)) / 255, "Adobe RGB (1998)"),
        0.006,
    )


def test_srgb_profile_leaves_pixels_unchanged(photo, tmp_path):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    Image.fromarray(photo).save(tmp_path / "a.png", icc_profile=profile)
    assert np.array_equal(read_array(tmp_path / "a.png"), photo)


def test_nclx_converts_display_p3_and_rejects_hdr(tmp_path):
    pixels = np.full((64, 64, 3), (40000, 30000, 20000), np.uint16)
    nclx = {
        "color_primaries": 12,
        "transfer_characteristics": 13,
        "matrix_coefficients": 0,
        "full_range_flag": 1,
    }
    heif = pillow_heif.from_bytes("RGB;16", (64, 64), pixels.tobytes())
    heif.save(tmp_path / "p3.heic", quality=-1, chroma=444, **nclx)
    assert_close(
        read_array(tmp_path / "p3.heic", torch.float32),
        convert_to_srgb(pixels / 65535, "Display P3"),
        0.002,
    )
    heif.save(tmp_path / "hdr.heic", **nclx | {"transfer_characteristics": 16})
    with pytest.raises(ValueError, match=r"hdr\.heic: HDR images \(PQ\)"):
        read_array(tmp_path / "hdr.heic")
