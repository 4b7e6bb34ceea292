"""Reading and validating the tags of a DNG."""

import struct

import colour
import numpy as np
import pytest

import isp
from isp.io.raw.metadata import encode_metadata
from tests.helpers import PATTERNS, XYZ_TO_CAMERA, assert_close
from tests.isp.io.helpers import create_flat_counts


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize("origin", [(0, 0), (2, 4), (1, 1), (1, 2)])
def test_fractional_black_levels_apply_per_site(pattern, origin, write_dng):
    # Both the pattern and the black level are relative to the origin of the active area.
    black = np.array([[60, 70], [80, 90.0]])
    active_counts = create_flat_counts(pattern, (40, 40)) + np.tile(black, (20, 20))
    path = write_dng(
        np.pad(active_counts, ((origin[0], 0), (origin[1], 0))),
        pattern,
        ActiveArea=("I", (*origin, origin[0] + 40, origin[1] + 40)),
        BlackLevelRepeatDim=("H", (2, 2)),
        BlackLevel=("2I", black + 0.75),
    )
    raw = isp.read_raw(path)
    levels = raw.camera.levels
    above_black = raw.packed * (levels.white - levels.black)[:, None, None]
    assert_close(above_black, np.array([250, 380, 380, 190])[:, None, None] - 0.75, 1e-3)


def test_black_level_deltas_are_subtracted(write_dng, rng):
    row_offsets = rng.integers(20, size=1100)
    column_offsets = rng.integers(20, size=32)
    counts = 300 + row_offsets[:, None] + column_offsets
    raw = isp.read_raw(
        write_dng(
            counts, BlackLevelDeltaV=("2i", row_offsets), BlackLevelDeltaH=("2i", column_offsets)
        )
    )
    assert_close(raw.packed, 236 / (959 - row_offsets.mean() - column_offsets.mean()), 1e-3)


def test_as_shot_white_xy_sets_white_balance(write_dng):
    white = XYZ_TO_CAMERA @ colour.xy_to_XYZ((0.38, 0.38))
    raw = isp.read_raw(
        write_dng(
            create_flat_counts("RGGB"), AsShotNeutral=None, AsShotWhiteXY=("2I", (0.38, 0.38))
        )
    )
    assert_close(raw.shot.white_balance, white[1] / white, 1e-4)


@pytest.mark.parametrize(
    ("profile", "shot"),
    [([1e-4, 1e-6], [1e-4] * 3), ([1e-4, 1e-6, 2e-4, 1e-6, 3e-4, 1e-6], [1e-4, 2e-4, 3e-4])],
)
def test_noise_profile_sets_camera_noise(profile, shot, write_dng):
    noise = isp.read_raw(
        write_dng(create_flat_counts("RGGB"), NoiseProfile=("d", profile))
    ).camera.noise
    assert_close(noise.shot, shot, 1e-10)
    assert_close(noise.read, 1e-6, 1e-12)


def test_iso_and_shutter_are_read_from_either_ifd(write_dng):
    counts = create_flat_counts("RGGB")
    shot = isp.read_raw(write_dng(counts)).shot
    assert (shot.iso, shot.shutter) == (None, None)
    path = write_dng(counts, ISOSpeedRatings=("H", 800), ExposureTime=("2I", 0.02))
    shot = isp.read_raw(path).shot
    assert_close([shot.iso, shot.shutter], [800, 0.02])

    # tifffile cannot write an EXIF IFD, so append one and redirect a placeholder tag to it.
    content = write_dng(counts, ImageNumber=("I", 0)).read_bytes()
    entries = [(33434, 5, 1, len(content) + 42), (34855, 3, 1, 65535), (34866, 4, 1, 102400)]
    exif = b"".join(struct.pack("<2H2I", *entry) for entry in entries)
    pointer = struct.pack("<2H2I", 34665, 4, 1, len(content))
    content = content.replace(struct.pack("<2H2I", 37393, 4, 1, 0), pointer)
    path.write_bytes(content + struct.pack("<H", 3) + exif + struct.pack("<3I", 0, 1, 4))
    shot = isp.read_raw(path).shot
    assert_close([shot.iso, shot.shutter], [102400, 0.25])


@pytest.mark.parametrize(
    ("name", "tag"),
    [
        ("NoiseProfile", ("d", (1e-4, -1e-8))),
        ("NoiseProfile", ("s", "none")),
        ("NoiseProfile", ("d", (1e-4, 1e-8, 1e-4))),
        ("CFAPlaneColor", ("B", (0, 0, 0))),
        ("LinearizationTable", ("H", (0, 0))),
        ("ActiveArea", ("I", (0, 0, 1, 1))),
        ("Orientation", ("H", 0)),
        ("Orientation", ("H", 14)),
        ("AsShotNeutral", ("2I", (0, 1, 1))),
        ("AsShotWhiteXY", ("2I", (0.3,))),
        ("ColorMatrix1", ("2i", np.ones(9))),
        ("CameraCalibration1", ("2i", np.ones(4))),
        ("AnalogBalance", ("2I", (0, 0, 0))),
        ("ActiveArea", ("I", (0, 0, 0, 0))),
        ("BlackLevelRepeatDim", ("H", (0, 0))),
        ("BlackLevelDeltaV", ("2i", (1, 2, 3))),
        ("WhiteLevel", ("I", 0)),
        ("DefaultScale", ("2I", (0, 1))),
        ("OpcodeList2", ("I", (1, 2))),
        ("ISOSpeedRatings", ("d", np.nan)),
    ],
)
def test_invalid_optional_tag_is_treated_as_absent(name, tag, write_dng):
    counts = create_flat_counts("RGGB")
    expected = isp.read_raw(write_dng(counts, **{name: None}))
    raw = isp.read_raw(write_dng(counts, **{name: tag}))
    assert raw.camera.description.endswith(f"Invalid tags ignored: {name}.")
    raw.camera.description = expected.camera.description
    assert encode_metadata(raw) == encode_metadata(expected)
    assert raw.shot.orientation == 1
    assert np.array_equal(raw.counts[0], counts)
