"""Cameras, files and reference implementations that several test modules use."""

import shutil
import struct
from pathlib import Path

import numpy as np
import pytest
import rawpy
import tifffile
import torch

import isp
from isp.stages import ColourMatrix, LensShading, Levels, ToneCurve
from learned.training.data.frames import Frame, write_frames

ROOT_DIRECTORY = Path(__file__).parents[1]
STORED_DIRECTORY = ROOT_DIRECTORY / "tests" / "stored"
PATTERNS = ["RGGB", "GRBG", "GBRG", "BGGR"]
CAMERAS = ["generic", "upi", "random", "upi-random", "canon-s40", "s7", "p20", "nikon-d850"]
DEMOSAIC_METHODS = ["bilinear", "malvar", "menon", "soft-menon"]
XYZ_TO_CAMERA = np.array([[0.99, -0.37, -0.10], [-0.39, 1.28, 0.13], [-0.04, 0.15, 0.50]])


def requires_executable(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


def assert_close(actual, expected, tolerance=1e-5):
    actual, expected = (torch.as_tensor(x).detach().double() for x in (actual, expected))
    torch.testing.assert_close(actual, expected.expand_as(actual), atol=tolerance, rtol=0)


def create_flat_image(colour, size=(24, 32)):
    return torch.tensor(colour)[:, None, None].expand(-1, *size)


def create_asymmetric_camera():
    """Return a camera whose sites, edges and channels all differ, to expose swapped indices."""
    rng = np.random.default_rng(1)
    return isp.standard_camera(
        name="lopsided",
        levels=Levels((60, 70, 80, 90), 16000),
        shading=LensShading(rng.uniform(1, 1.6, (4, 3, 5))),
        matrix=ColourMatrix.from_xyz(XYZ_TO_CAMERA),
        tone=ToneCurve(np.linspace(0.3, -0.4, 8)),
        shot=isp.Shot((2, 1, 1.6), 1.1, pattern="GRBG"),
        noise=isp.Noise((1e-3, 2e-3, 3e-3), 1e-6),
    )


def develop_with_libraw(path, **options):
    """Develop a RAW file to linear sRGB (3, H, W) with LibRaw, without automatic adjustments."""
    with rawpy.imread(str(path)) as raw:
        rgb = raw.postprocess(
            use_camera_wb=True,
            no_auto_bright=True,
            gamma=(1, 1),
            output_bps=16,
            adjust_maximum_thr=0,
            **options,
        )
    return torch.from_numpy(rgb / 65535).permute(2, 0, 1)


def write_foreign_dng(path, counts, pattern="RGGB", options=None, **changes):
    """Write a DNG with tifffile. A change is `TagName=(type, values)`, or None to omit the tag.

    `options` are further arguments of `tifffile.imwrite`.
    """
    pattern_size = round(len(pattern) ** 0.5)
    channel_count = np.atleast_3d(counts).shape[2]
    tags = {
        "DNGVersion": ("B", (1, 4, 0, 0)),
        "UniqueCameraModel": ("s", "Test One"),
        "BlackLevel": ("I", [64] * channel_count),
        "WhiteLevel": ("I", [1023] * channel_count),
        "ColorMatrix1": ("2i", XYZ_TO_CAMERA),
        "CalibrationIlluminant1": ("H", 21),
        "AsShotNeutral": ("2I", (0.5, 1, 0.625)),
    }
    if pattern:
        tags["CFARepeatPatternDim"] = ("H", (pattern_size, pattern_size))
        tags["CFAPattern"] = ("B", ["RGBCMY".index(colour) for colour in pattern])
    extra_tags = []
    for name, tag in (tags | changes).items():
        if tag is None:
            continue
        tag_type, values = tag
        if not isinstance(values, str | bytes):
            values = np.ravel(values).tolist()
        count = len(values)
        if tag_type in ("2i", "2I"):  # Rationals: a numerator and a denominator for each value.
            values = [term for value in values for term in (round(value * 10**5), 10**5)]
        extra_tags.append((tifffile.TIFF.TAGS[name], tag_type, count, values, True))
    photometric = tifffile.PHOTOMETRIC
    is_stored_type = counts.dtype in (np.float16, np.float32, np.uint32)
    arguments = {
        "data": counts if is_stored_type else counts.astype(np.uint16),
        "photometric": photometric.CFA if pattern else photometric.LINEAR_RAW,
        "planarconfig": "contig" if counts.ndim == 3 else None,
        "extrasamples": False,
    }
    arguments |= options or {}
    tifffile.imwrite(path, **arguments, subfiletype=0, metadata=None, extratags=extra_tags)
    return path


def encode_gain_map_opcodes(maps):
    """Encode a DNG opcode list tag from (area, pitch, spacing, origin, gains (h, w)) tuples."""
    opcode_id, dng_version, optional_flag = 9, 0x01030000, 1
    opcodes = struct.pack(">I", len(maps))
    for area, pitch, spacing, origin, gains in maps:
        fields = (*area, 0, 1, pitch, pitch, *gains.shape, *spacing, *origin, 1)
        body = struct.pack(">10I4dI", *fields) + gains.astype(">f4").tobytes()
        opcodes += struct.pack(">4I", opcode_id, dng_version, optional_flag, len(body)) + body
    return tifffile.DATATYPE.UNDEFINED.value, opcodes


def create_scene(seed, size=(120, 160), saturation=1.0, span=(0.03, 0.97)):
    """Return float sRGB (3, H, W): smooth patches of random colour, with fine texture."""
    generator = torch.Generator().manual_seed(seed)

    def sample_field(channel_count, row_count, mode):
        values = torch.rand(1, channel_count, row_count, row_count * 4 // 3, generator=generator)
        return torch.nn.functional.interpolate(values, size, mode=mode)[0]

    patches = torch.nn.functional.avg_pool2d(
        sample_field(3, 9, "nearest"), kernel_size=3, stride=1, padding=1, count_include_pad=False
    )
    patches = torch.lerp(patches.mean(0), patches, saturation)
    shading = sample_field(1, 5, "bilinear")
    texture = sample_field(1, 30, "bilinear")
    image = 0.6 * patches + 0.33 * shading + 0.07 * texture
    image = (image - image.min()) / (image.max() - image.min())
    minimum, maximum = span
    return minimum + (maximum - minimum) * image


def write_training_frames(pair_source, output_directory, camera="generic"):
    """Write the pairs of `pair_source`, aligned, in the format that the trainer reads."""
    pairs = isp.read_pairs(pair_source)
    alignments = {pair.name: pair.compute_alignment(None) for pair in pairs}
    records = write_frames(pairs, isp.load_camera(camera), alignments, output_directory, None)
    return [Frame.from_json(output_directory, record) for record in records]


def randomise_zero_weights(model, size=0.05):
    """Freeze a model, and add noise with standard deviation `size` to its all-zero weights."""
    generator = torch.Generator().manual_seed(0)
    for name, weight in model.requires_grad_(False).named_parameters():
        if not name.startswith("camera.") and not weight.any():
            weight += size * torch.randn(weight.shape, generator=generator)
    return model


requires_fullgraph = pytest.mark.skipif(
    torch.__version__ < "2.13", reason="an older Dynamo cannot trace an object's __dict__"
)
