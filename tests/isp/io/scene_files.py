"""Writers of EXR, Radiance and gain map files, from their specifications."""

import struct
from io import BytesIO

import imagecodecs
import numpy as np
from PIL import Image


def encode_exr(channels, chromaticities=None):
    """Return an uncompressed float32 EXR, given a plane (H, W) for each channel name."""
    names = sorted(channels)
    height, width = channels[names[0]].shape
    window = struct.pack("<4i", 0, 0, width - 1, height - 1)
    entries = [name.encode() + struct.pack("<xi4x2i", 2, 1, 1) for name in names]
    attributes = [
        ("channels", "chlist", b"".join(entries) + b"\0"),
        ("compression", "compression", b"\0"),
        ("dataWindow", "box2i", window),
        ("displayWindow", "box2i", window),
        ("lineOrder", "lineOrder", b"\0"),
        ("pixelAspectRatio", "float", struct.pack("<f", 1)),
        ("screenWindowCenter", "v2f", bytes(8)),
        ("screenWindowWidth", "float", struct.pack("<f", 1)),
    ]
    if chromaticities is not None:
        attributes.append(("chromaticities", "chromaticities", struct.pack("<8f", *chromaticities)))
    header = b"v/1\x01\x02\0\0\0"
    for name, type_name, value in attributes:
        header += f"{name}\0{type_name}\0".encode() + struct.pack("<i", len(value)) + value
    rows = np.stack([channels[name] for name in names], 1).astype("<f4")
    chunks = [struct.pack("<2i", y, row.nbytes) + row.tobytes() for y, row in enumerate(rows)]
    offsets = len(header) + 1 + 8 * height + len(chunks[0]) * np.arange(height)
    return header + b"\0" + offsets.astype("<u8").tobytes() + b"".join(chunks)


def encode_rgb_exr(light, chromaticities=None):
    return encode_exr(dict(zip("RGB", np.moveaxis(light, -1, 0), strict=True)), chromaticities)


def encode_jpeg(pixels, **options):
    buffer = BytesIO()
    Image.fromarray(pixels).save(buffer, "JPEG", quality=100, subsampling=0, **options)
    return buffer.getvalue()


def build_exif(orientation=1, maker_note=None):
    exif = Image.Exif()
    exif.update({0x010F: "Acme", 0x0110: "Phone 9", 0x0112: orientation})
    exif.get_ifd(0x8769).update({0x8827: 640, 0x829A: 0.004})
    if maker_note:
        exif.get_ifd(0x8769)[0x927C] = maker_note
    return exif


def encode_ultra_hdr(pixels, map_codes, orientation=1, **fields):
    """Return an Ultra HDR JPEG with Display P3 primaries."""
    profile = imagecodecs.cms_profile("displayp3")
    base = encode_jpeg(pixels, icc_profile=profile, exif=build_exif(orientation))
    return imagecodecs.ultrahdr_encode_jpeg(base, encode_jpeg(map_codes), **fields)


def encode_apple_jpeg(pixels, map_codes, maker_values, headroom=None):
    """Return an iPhone JPEG, given the values of its maker note's tags 33 and 48."""
    note = b"Apple iOS\0\0\1MM" + struct.pack(">H" + 2 * "2H2I", 2, 33, 10, 1, 44, 48, 10, 1, 52)
    note += bytes(4) + b"".join(struct.pack(">2i", round(1e4 * x), 10**4) for x in maker_values)
    fields = {
        "apdi:AuxiliaryImageType": "urn:com:apple:photo:2020:aux:hdrgainmap",
        "HDRGainMap:HDRGainMapVersion": 65536,
        "HDRGainMap:HDRGainMapHeadroom": headroom,
    }
    elements = "".join(f"<{name}>{value}</{name}>" for name, value in fields.items() if value)
    xmp = (
        '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF><rdf:Description rdf:about="" '
        'xmlns:HDRGainMap="http://ns.apple.com/HDRGainMap/1.0/">'
        f"{elements}</rdf:Description></rdf:RDF></x:xmpmeta>"
    )
    gain_map = Image.fromarray(map_codes)
    gain_map.encoderinfo = {"xmp": xmp.encode(), "quality": 100}
    buffer = BytesIO()
    options = {"save_all": True, "append_images": [gain_map], "exif": build_exif(1, note)}
    Image.fromarray(pixels).save(buffer, "MPO", quality=100, **options)
    return buffer.getvalue()
