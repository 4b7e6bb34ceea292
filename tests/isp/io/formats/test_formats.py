"""Bit depths, orientations, pages and declared sizes of each image format."""

import io
import struct

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
import torch
from PIL import ExifTags, Image, ImageOps

import isp
from tests.helpers import assert_close
from tests.isp.io.formats.helpers import build_png_chunk, encode_png
from tests.isp.io.helpers import read_array


def encode_netpbm(pixels, bit_depth, is_plain=False):
    number = (5 if pixels.ndim == 2 else 6) - 3 * is_plain
    header = f"P{number}\n# 1 comment\n{pixels.shape[1]} {len(pixels)}\n{2**bit_depth - 1}\n"
    if is_plain:
        return (header + " ".join(map(str, pixels.ravel()))).encode()
    return header.encode() + pixels.astype(pixels.dtype.newbyteorder(">")).tobytes()


LOSSLESS_ENCODERS = {
    "avif": lambda pixels, bits: imagecodecs.avif_encode(pixels, bitspersample=bits, speed=10),
    "jxl": lambda pixels, bits: imagecodecs.jpegxl_encode(pixels, bitspersample=bits, effort=1),
    "jp2": lambda pixels, bits: imagecodecs.jpeg2k_encode(pixels, bitspersample=bits),
    "pnm": encode_netpbm,
    "plain.pnm": lambda pixels, bits: encode_netpbm(pixels, bits, is_plain=True),
}


@pytest.mark.parametrize("suffix", LOSSLESS_ENCODERS)
@pytest.mark.parametrize("channels", [(), (3,)])
def test_read_image_keeps_bit_depth(suffix, channels, rng, tmp_path):
    for bit_depth in (8, 10, 12) if suffix == "avif" else (8, 10, 12, 16):
        pixels = rng.integers(2**bit_depth, size=(6, 8, *channels)).astype(
            "u1" if bit_depth == 8 else "u2"
        )
        (path := tmp_path / f"a.{suffix}").write_bytes(LOSSLESS_ENCODERS[suffix](pixels, bit_depth))
        expected = np.atleast_3d(pixels) / (2**bit_depth - 1)
        assert_close(read_array(path, torch.float32), expected, 1 / 65535)


@pytest.mark.parametrize("suffix", LOSSLESS_ENCODERS)
def test_read_image_rejects_truncated_format(suffix, rng, tmp_path):
    data = LOSSLESS_ENCODERS[suffix](rng.integers(1024, size=(16, 16, 3), dtype=np.uint16), 10)
    (path := tmp_path / f"a.{suffix}").write_bytes(data[: len(data) * 3 // 4])
    with pytest.raises(ValueError, match="truncated"):
        read_array(path)


@pytest.mark.parametrize("channel_count", [2, 4])
def test_read_image_drops_alpha_of_float_jpeg_xl(channel_count, rng, tmp_path):
    pixels = rng.random((6, 8, channel_count), np.float32)
    (path := tmp_path / "a.jxl").write_bytes(
        imagecodecs.jpegxl_encode(pixels, transfer=13, effort=1)
    )
    assert_close(read_array(path, torch.float32), pixels[..., :-1], 1e-6)


@pytest.mark.parametrize("orientation", range(2, 9))
def test_read_image_applies_avif_rotation(orientation, photo, tmp_path):
    image = Image.fromarray(photo[200:216, 200:224])
    image.getexif()[ExifTags.Base.Orientation] = orientation
    expected = np.array(ImageOps.exif_transpose(image))
    options = {"quality": 100, "subsampling": "4:4:4", "speed": 10}
    image.save(path := tmp_path / "a.avif", exif=image.getexif().tobytes(), **options)
    assert_close(read_array(path), expected, 3)


def test_read_image_applies_png_orientation_after_pixels(rng, tmp_path):
    pixels = rng.integers(65536, size=(4, 6, 3), dtype=np.uint16)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 8
    data = encode_png(pixels)
    chunk = build_png_chunk(b"eXIf", exif.tobytes().removeprefix(b"Exif\0\0"))
    (path := tmp_path / "a.png").write_bytes(data[:-12] + chunk + data[-12:])
    assert np.array_equal(read_array(path, torch.uint16), np.rot90(pixels))


def test_read_image_decodes_interlaced_png_silently(tmp_path, caplog):
    header = struct.pack(">2I5B", 2, 1, 4, 0, 0, 0, 1)  # Two pixels of 4 bits, in passes 1 and 6.
    payloads = {b"IHDR": header, b"IDAT": imagecodecs.zlib_encode(b"\0\x30\0\xf0"), b"IEND": b""}
    chunks = [build_png_chunk(*item) for item in payloads.items()]
    (path := tmp_path / "a.png").write_bytes(b"".join([b"\x89PNG\r\n\x1a\n", *chunks]))
    assert read_array(path)[0, :, 0].tolist() == [51, 255]
    assert not caplog.records


PAGES = np.stack([np.full((16, 24, 3), level, np.uint8) for level in (20, 120, 220)])


@pytest.mark.parametrize("suffix", [".tif", ".gif", ".png", ".webp", ".avif", ".jxl", ".ppm"])
def test_multi_page_file_is_read_only_by_read_frames(suffix, tmp_path):
    path = tmp_path / f"a{suffix}"
    if suffix == ".jxl":
        path.write_bytes(imagecodecs.jpegxl_encode(PAGES, effort=1))
    elif suffix == ".ppm":
        path.write_bytes(b"".join(encode_netpbm(page, 8) for page in PAGES))
    else:
        first, *others = map(Image.fromarray, PAGES)
        first.save(path, save_all=True, append_images=others, lossless=True, quality=100, speed=10)
    with pytest.raises(ValueError, match=r"has 3 pages or frames; .*read_frames"):
        isp.read_image(path)
    assert_close(np.stack(list(isp.read_frames(path))), PAGES, 1)


def test_read_image_reports_other_images_of_heic(tmp_path):
    heif = pillow_heif.from_pillow(Image.fromarray(PAGES[0]))
    heif.add_from_pillow(Image.fromarray(PAGES[1]))
    heif.save(path := tmp_path / "a.heic", primary_index=1)
    with pytest.warns(UserWarning, match="has 2 pages"):
        assert_close(read_array(path), PAGES[1], 1)


@pytest.mark.filterwarnings("error")
def test_thumbnails_are_not_pages(tmp_path):
    with tifffile.TiffWriter(path := tmp_path / "a.tif") as tiff:
        tiff.write(PAGES[0, ::2, ::2], subfiletype=1)
        tiff.write(PAGES[1])
    assert np.array_equal(read_array(path), PAGES[1])
    preview = Image.fromarray(PAGES[0, ::2, ::2])
    Image.fromarray(PAGES[1]).save(
        path := tmp_path / "a.jpg", "MPO", append_images=[preview], save_all=True
    )
    assert_close(read_array(path), PAGES[1], 1)


@pytest.mark.parametrize("mode", ["RGB", "P", "1", "I;16"])
def test_read_image_rejects_png_with_missing_rows(mode, tmp_path):
    Image.new(mode, (8, 6)).save(buffer := io.BytesIO(), "PNG")
    data = buffer.getvalue()
    header = build_png_chunk(b"IHDR", struct.pack(">2I", 8, 7) + data[24:29])
    (path := tmp_path / "a.png").write_bytes(data[:8] + header + data[33:])
    with pytest.raises(ValueError, match="truncated: its 7 declared rows"):
        read_array(path)


def write_tiff_with_tags(path, tags, **options):
    tifffile.imwrite(path, np.full((32, 32, 3), 100, np.uint8), metadata=None, **options)
    with tifffile.TiffFile(path, mode="r+") as tiff:
        for name, value in tags.items():
            tiff.pages.first.tags[name].overwrite(value)
    with path.open("ab") as file:
        file.write(bytes(4096))  # So that reading past the last strip succeeds.
    return path


@pytest.mark.parametrize("compression", [None, "lzw", "zlib", "packbits", "jpeg"])
@pytest.mark.parametrize(
    ("options", "tags"),
    [
        ({"rowsperstrip": 16}, {"ImageLength": 48}),
        ({"tile": (16, 16), "byteorder": ">"}, {"ImageLength": 48}),
        ({}, {"ImageLength": 48, "RowsPerStrip": 48}),
        ({"rowsperstrip": 16}, {"ImageLength": 48, "RowsPerStrip": 32}),
    ],
    ids=["strips", "tiles", "one strip", "short strips"],
)
def test_read_image_rejects_tiff_with_missing_rows(compression, options, tags, tmp_path):
    path = write_tiff_with_tags(tmp_path / "a.tif", tags, compression=compression, **options)
    with pytest.raises(ValueError, match=r"truncated|corrupted strip"):
        read_array(path)


@pytest.mark.parametrize("predictor", [False, True])
@pytest.mark.parametrize("layout", [{"rowsperstrip": 16}, {"tile": (16, 16)}])
def test_read_image_rejects_tiff_with_short_first_segment(predictor, layout, rng, tmp_path):
    pixels = rng.integers(65536, size=(3, 40, 40), dtype=np.uint16)
    pixels[:, :, 30:] = 123  # These segments look padded, but are complete.
    options = {"compression": "lzw", "photometric": "rgb", "planarconfig": "separate", **layout}
    tifffile.imwrite(path := tmp_path / "a.tif", pixels, predictor=predictor, **options)
    assert np.array_equal(isp.read_image(path, torch.uint16), pixels)
    with tifffile.TiffFile(path, mode="r+") as tiff:
        page = tiff.pages.first
        tiff.filehandle.seek(page.dataoffsets[0])
        tiff.filehandle.write(imagecodecs.lzw_encode(rng.bytes(500)))
    with pytest.raises(ValueError, match="truncated: strip or tile 0 has 500 of"):
        read_array(path)


@pytest.mark.parametrize(
    ("tags", "message"),
    [
        ({"SamplesPerPixel": 65535}, "SamplesPerPixel is 65535"),
        ({"ImageLength": 2**31}, "250 megapixels"),
        ({"TileWidth": 2**20, "TileLength": 2**20}, "over the limit"),
        ({"Compression": 32910}, "compression 32910 is not supported"),
    ],
)
def test_read_image_rejects_impossible_tiff_tags(tags, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        read_array(write_tiff_with_tags(tmp_path / "a.tif", tags, tile=(16, 16)))
