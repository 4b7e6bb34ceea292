"""Reading camera files that this library did not write."""

import colour
import numpy as np
import pytest
import rawpy
import torch

import isp
from tests.helpers import PATTERNS, XYZ_TO_CAMERA, assert_close, develop_with_libraw
from tests.isp.io.helpers import create_flat_counts, develop_linear


@pytest.mark.parametrize("pattern", PATTERNS)
def test_flat_colour_matches_libraw_development(pattern, write_dng, fast):
    path = write_dng(create_flat_counts(pattern), pattern)
    raw = isp.read_raw(path)
    assert (raw.pattern, raw.camera.name) == (pattern, "Test One")
    assert_close(raw.shot.white_balance, [2, 1, 1.6])
    assert_close(develop_linear(raw, fast=fast), develop_with_libraw(path), 2e-4)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_read_raw_records_orientation_without_applying_it(orientation, write_dng, rng):
    path = write_dng(counts := rng.integers(64, 400, (24, 32)), Orientation=("H", orientation))
    raw = isp.read_raw(path)
    assert np.array_equal(raw.counts[0], counts)
    expected = develop_with_libraw(path, demosaic_algorithm=rawpy.DemosaicAlgorithm.LINEAR)
    assert_close(
        develop_linear(raw.upright(), demosaic="bilinear")[:, 1:-1, 1:-1],
        expected[:, 1:-1, 1:-1],
        1e-3,
    )


def test_missing_white_balance_defaults_to_daylight(write_dng):
    white = XYZ_TO_CAMERA @ colour.xy_to_XYZ((0.3127, 0.329))
    assert_close(
        isp.read_raw(write_dng(create_flat_counts("RGGB"), AsShotNeutral=None)).shot.white_balance,
        white[1] / white,
        2e-3,
    )


def test_saturation_develops_to_white_when_red_gain_is_below_green(write_dng):
    raw = isp.read_raw(write_dng(np.full((24, 32), 1023), AsShotNeutral=("2I", (1.25, 1, 0.3))))
    assert_close(isp.raw2rgb(raw), 1)


def test_file_matrix_overrides_libraw_table(write_dng):
    raw = isp.read_raw(
        write_dng(create_flat_counts("RGGB"), Make=("s", "Canon"), Model=("s", "Canon EOS 6D"))
    )
    assert_close(
        raw.camera.matrix.to_camera(),
        isp.stages.ColourMatrix.from_xyz(XYZ_TO_CAMERA).to_camera(),
        1e-3,
    )


def test_read_raw_normalises_linear_dng(write_dng, fast):
    # LibRaw is no reference for a linear file with a black level, so that is checked by value.
    counts = np.full((24, 32, 3), (250, 380, 190))
    raw = isp.read_raw(write_dng(counts, "", BlackLevel=("I", (60, 64, 70))))
    assert raw.pattern is None
    assert_close(raw.pixels[:, 0, 0], [190 / 963, 316 / 959, 120 / 953])
    path = write_dng(counts, "", BlackLevel=("I", (0, 0, 0)))
    assert_close(develop_linear(path, fast=fast), develop_with_libraw(path), 2e-4)


def test_read_raw_normalises_float_dng(write_dng):
    path = write_dng(
        np.float32(create_flat_counts("RGGB") / 1000), BlackLevel=("I", 0), WhiteLevel=("I", 1)
    )
    assert_close(isp.read_raw(path).packed.mean((1, 2)), [0.25, 0.38, 0.38, 0.19], 2e-4)


# The size, pattern, black level and white level of each file.
REAL_FILES = {
    "canon-s40/CRW_0101.CRW": ((1720, 2312), "RGGB", 32, 1023),
    "raw-files/canon_550d_magiclantern_colorchart.dng": ((1156, 1734), "RGGB", 2056, 15000),
    "raw-files/canon_6d_linear_lossy.dng": ((816, 1224), None, 0, 65535),
    "raw-files/rpi_imx296_near_dark.dng": ((1088, 1456), "BGGR", 60, 1023),
    "raw-files/pidng_gbrg_no_metadata.dng": ((480, 640), "GBRG", 0, 1023),
    "raw-files/DC120_P003911.KDC": ((976, 848), "GRBG", 0, 510),
}


@pytest.mark.parametrize("name", REAL_FILES)
def test_real_files_match_libraw(data, name, tmp_path):
    raw = isp.read_raw(data / name)
    levels = raw.camera.levels
    assert (raw.size, raw.pattern, levels.black[0], levels.white[0]) == REAL_FILES[name]
    with rawpy.imread(str(data / name)) as source:
        counts = levels.inverse(raw.pixels, raw.shot).permute(1, 2, 0).numpy()
        # LibRaw rounds the results of a lossy DNG's MapPolynomial down.
        errors = counts - np.atleast_3d(source.raw_image_visible)[..., :3]
        assert -0.01 < errors.min() <= errors.max() < (1.02 if "lossy" in name else 0.01)
        has_white_balance = source.camera_whitebalance[0] > 0
        daylight_matrix = source.color_matrix[:, :3].astype(float)
    raw = isp.read_raw(raw.counts, camera=raw.camera)
    if has_white_balance:  # Without one, LibRaw guesses from the scene.
        expected = develop_with_libraw(
            data / name, demosaic_algorithm=rawpy.DemosaicAlgorithm.LINEAR
        )
        if "6d" in name:  # LibRaw does not interpolate this file's two calibrations.
            raw.camera["matrix"] = isp.stages.ColourMatrix(np.linalg.inv(daylight_matrix))
        assert (develop_linear(raw, demosaic="bilinear") - expected).abs().mean() < 5e-4
    raw.save(tmp_path / "saved.dng")
    assert torch.equal(isp.raw2rgb(tmp_path / "saved.dng"), isp.raw2rgb(raw))
    content = (data / name).read_bytes()
    truncated_path = tmp_path / name.partition("/")[2]
    for length in (100, len(content) // 2, len(content) - 2000):
        truncated_path.write_bytes(content[:length])
        with pytest.raises(ValueError, match=f"{truncated_path.name}: .*truncated"):
            isp.read_raw(truncated_path)
