"""The colour tags of each container, with colour-science as the reference."""

import io
import struct
import zlib

import colour
import imagecodecs
import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image

from isp.io.image_input import as_array
from tests.helpers import assert_close
from tests.isp.io.formats.helpers import encode_png
from tests.isp.io.helpers import convert_to_srgb, read_array

PIXELS = np.full((16, 16, 3), (150, 100, 70), np.uint8)
ADOBE_RGB = imagecodecs.cms_profile("adobergb")
ADOBE_RGB_IN_SRGB = 255 * convert_to_srgb(PIXELS / 255, "Adobe RGB (1998)")
ADOBE_RGB_CHRM = struct.pack(">8I", 31270, 32900, 64000, 33000, 21000, 71000, 15000, 6000)
SRGB_CHRM = struct.pack(">8I", 31270, 32900, 64000, 33000, 30000, 60000, 15000, 6000)


def encode_heic(**options):
    heif = pillow_heif.from_pillow(Image.fromarray(PIXELS))
    heif.save(buffer := io.BytesIO(), quality=-1, chroma=444, matrix_coefficients=0, **options)
    return buffer.getvalue()


def encode_with_pillow(file_format, **options):
    Image.fromarray(PIXELS).save(buffer := io.BytesIO(), file_format, **options)
    return buffer.getvalue()


CICP_ENCODERS = {
    "png": lambda primaries, transfer: encode_png(PIXELS, cICP=bytes([primaries, transfer, 0, 1])),
    "heic": lambda primaries, transfer: encode_heic(
        color_primaries=primaries, transfer_characteristics=transfer
    ),
    "avif": lambda primaries, transfer: imagecodecs.avif_encode(
        PIXELS, primaries=primaries, transfer=transfer, speed=10
    ),
    "jxl": lambda primaries, transfer: imagecodecs.jpegxl_encode(
        PIXELS,
        primaries=min(primaries, 11),
        transfer=transfer,
        effort=1,  # 11 is P3 with D65.
    ),
}


def read_bytes(data, tmp_path):
    (tmp_path / "image").write_bytes(data)
    return read_array(tmp_path / "image")


@pytest.mark.parametrize("container", CICP_ENCODERS)
def test_code_points_are_converted_to_srgb(container, tmp_path):
    encode = CICP_ENCODERS[container]
    expected = 255 * convert_to_srgb(PIXELS / 255, "Display P3")
    assert_close(read_bytes(encode(12, 13), tmp_path), expected, 1)
    expected = 255 * colour.RGB_to_RGB(
        PIXELS / 255, "ITU-R BT.2020", "sRGB", apply_cctf_encoding=True
    )
    assert_close(read_bytes(encode(9, 8), tmp_path), expected, 1)
    with pytest.raises(ValueError, match=r"HDR images \(HLG\)"):
        read_bytes(encode(9, 18), tmp_path)


@pytest.mark.parametrize("primaries", [4, 5, 6, 7, 8, 11, 22])
def test_primaries_match_h273(primaries, tmp_path):
    codes = colour.models.rgb.itut_h_273
    space = colour.RGB_Colourspace(
        "", codes.COLOUR_PRIMARIES_ITUTH273[primaries], codes.CCS_WHITEPOINTS_ITUTH273[primaries]
    )
    expected = colour.RGB_to_RGB(
        (PIXELS / 255) ** 2.2, space, "sRGB", "Bradford", apply_cctf_encoding=True
    )
    assert_close(read_bytes(CICP_ENCODERS["png"](primaries, 4), tmp_path), 255 * expected, 1)


@pytest.mark.parametrize("container", ["png", "webp", "tif", "heic", "avif", "jxl", "brotli jxl"])
def test_exif_adobe_rgb_mark_is_converted_to_srgb(container, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.IFD.Exif] = {
        ExifTags.Base.ColorSpace: 0xFFFF,
        ExifTags.IFD.Interop: {ExifTags.Interop.InteropIndex: "R03"},
    }
    if container == "heic":
        data = encode_heic(exif=exif.tobytes())
    elif container == "tif":  # EXIF is a TIFF structure; Pillow's TIFF writer omits the mark.
        exif.update({256: 16, 257: 16, 258: 8, 262: 2, 273: 0, 277: 3, 279: PIXELS.size})
        data = exif.tobytes().removeprefix(b"Exif\0\0")
        exif[273] = len(data) - Image.open(io.BytesIO(data)).tag_v2[273][0]
        data = exif.tobytes().removeprefix(b"Exif\0\0") + PIXELS.tobytes()
    elif "jxl" in container:
        box = b"Exif" + bytes(4) + exif.tobytes().removeprefix(b"Exif\0\0")
        if "brotli" in container:
            box = b"brobExif" + imagecodecs.brotli_encode(box[4:])
        data = imagecodecs.jpegxl_encode(PIXELS, usecontainer=True, effort=1)
        data += struct.pack(">I", len(box) + 4) + box
    else:
        file_format = Image.registered_extensions()[f".{container}"]
        options = {"quality": 100, "speed": 10} if container == "avif" else {"lossless": True}
        data = encode_with_pillow(file_format, exif=exif.tobytes(), **options)
    assert_close(read_bytes(data, tmp_path), ADOBE_RGB_IN_SRGB, 2)


@pytest.mark.parametrize(
    "encode", [imagecodecs.avif_encode, imagecodecs.jpegxl_encode, imagecodecs.jpeg2k_encode]
)
def test_icc_profile_is_converted_to_srgb(encode, tmp_path):
    assert_close(read_bytes(encode(PIXELS, iccprofile=ADOBE_RGB), tmp_path), ADOBE_RGB_IN_SRGB, 1)


def test_icc_profile_that_declares_hdr_is_rejected(tmp_path):
    profile = imagecodecs.jpegxl_info(CICP_ENCODERS["jxl"](9, 16))["iccprofile"]
    with pytest.raises(ValueError, match=r"HDR images \(PQ\)"):
        read_bytes(encode_with_pillow("JPEG", icc_profile=profile), tmp_path)


LINEAR_GAMMA = struct.pack(">I", 100000)
ICCP = b"name\0\0" + zlib.compress(ADOBE_RGB)


@pytest.mark.parametrize(
    ("chunks", "expected"),
    [
        ({"gAMA": LINEAR_GAMMA}, 255 * colour.models.eotf_inverse_sRGB(PIXELS / 255)),
        ({"gAMA": struct.pack(">I", 45471), "cHRM": ADOBE_RGB_CHRM}, ADOBE_RGB_IN_SRGB),
        ({"gAMA": struct.pack(">I", 45455), "cHRM": SRGB_CHRM}, PIXELS),
        ({"gAMA": bytes(4), "cHRM": bytes(32)}, PIXELS),
        ({"gAMA": LINEAR_GAMMA, "sRGB": b"\0"}, PIXELS),
        ({"gAMA": LINEAR_GAMMA, "iCCP": ICCP}, ADOBE_RGB_IN_SRGB),
        ({"iCCP": ICCP, "cICP": bytes([1, 13, 0, 1])}, PIXELS),
        ({"cICP": bytes([1, 13, 0, 0])}, (PIXELS - 16.0) * 255 / 219),
    ],
)
def test_png_chunks_apply_in_order_of_precedence(chunks, expected, tmp_path):
    tolerance = 0 if expected is PIXELS else 1
    assert_close(read_bytes(encode_png(PIXELS, **chunks), tmp_path), expected, tolerance)
    if "cICP" not in chunks:  # Pillow does not parse cICP.
        assert_close(as_array(Image.open(tmp_path / "image")).copy(), expected, tolerance)


def test_linear_grey_png_keeps_16_bits(tmp_path):
    greys = np.array([[0, 3, 50, 1000, 30000, 65535]], np.uint16)
    (tmp_path / "a.png").write_bytes(encode_png(greys, gAMA=LINEAR_GAMMA))
    expected = colour.models.eotf_inverse_sRGB(greys[..., None] / 65535)
    assert_close(as_array(tmp_path / "a.png") / 65535, expected, 2e-4)
