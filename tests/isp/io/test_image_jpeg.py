"""Windows of a JPEG file equal those of a full decode."""

import numpy as np
import pytest
from PIL import Image, ImageFile

from isp.io import icc
from isp.io.image_jpeg import JpegImage
from isp.io.image_windows import DecodedImage, open_lazy_image


def write_jpeg(path, size=(131, 45), mode="RGB", orientation=1, **options):
    pixels = np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8)
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(pixels).convert(mode).save(path, exif=exif, **options)
    return path


@pytest.mark.parametrize(
    "options",
    [
        *({"orientation": orientation} for orientation in range(1, 10)),
        {"subsampling": 0},
        {"subsampling": 1},
        {"progressive": True},
        {"progressive": True, "restart_marker_blocks": 2},
        {"restart_marker_rows": 1},
        {"mode": "L"},
        {"mode": "CMYK"},
        {"icc_profile": icc.ADOBE_RGB, "orientation": 6},
        {"format": "MPO", "save_all": True, "append_images": [Image.new("RGB", (8, 8))]},
    ],
    ids=lambda options: "-".join(options),
)
def test_windows_equal_full_decode(tmp_path, options):
    path = write_jpeg(tmp_path / "a.jpg", **options)
    pixels = DecodedImage(path).read_pixels()
    expected = np.pad(pixels.transpose(1, 2, 0), ((4, 4), (4, 4), (0, 0)), "edge")
    image = open_lazy_image(path)
    assert isinstance(image, JpegImage)
    bottom, right = image.shape[1] - 6, image.shape[2] - 8
    for corners in [[(-4, -4)], [(6, 5)], [(7, 20)], [(bottom, right)], [(3, 30), (22, -1)]]:
        windows = np.empty((len(corners), 10, 12, 3), image.dtype)
        image.read_windows(corners, windows)
        for (top, left), window in zip(corners, windows, strict=True):
            assert np.array_equal(window, expected[top + 4 : top + 14, left + 4 : left + 16])
    assert np.array_equal(image.read_pixels(), pixels)


def test_rows_below_window_are_not_decoded(tmp_path, monkeypatch):
    image = open_lazy_image(write_jpeg(tmp_path / "a.jpg"))
    heights, load = [], ImageFile.ImageFile.load
    monkeypatch.setattr(
        ImageFile.ImageFile, "load", lambda self: heights.append(self.height) or load(self)
    )
    image.read_windows([(10, 0)], np.empty((1, 10, 10, 3), np.uint8))
    assert 20 <= max(heights) < 32


def test_file_that_is_truncated_below_window_is_rejected(tmp_path):
    path = write_jpeg(tmp_path / "a.jpg")
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(ValueError, match=r"a\.jpg: the file is damaged or truncated"):
        open_lazy_image(path).read_windows([(0, 0)], np.empty((1, 8, 8, 3), np.uint8))
