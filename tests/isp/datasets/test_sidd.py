"""The SIDD layout."""

import shutil

import h5py
import numpy as np
import pytest
import torch
from scipy.io import savemat

import isp
from tests.helpers import XYZ_TO_CAMERA, assert_close
from tests.isp.datasets.helpers import IMAGE_SIZE, is_consistent
from tests.isp.io.raw.dng.colour_reference import (
    COLOUR_MATRICES,
    FORWARD_MATRICES,
    NEUTRALS,
    compute_reference_matrix,
)
from tests.layouts import save_array, simulate_capture


def write_sidd_instance(root, instance, pattern):
    """Write the RAW and sRGB files of `instance`, and return the path for its metadata file."""
    rgb, mosaic, _ = simulate_capture(0, IMAGE_SIZE, 0, 1023, pattern)
    number, _, _ = instance.partition("_")
    save_array(root / "Srgb" / "Data" / instance / f"{number}_GT_SRGB_010.PNG", rgb)
    raw_directory = root / "Raw" / "Data" / instance
    raw_directory.mkdir(parents=True)
    for prefix, counts in (("GT", mosaic), ("NOISY", mosaic[::-1])):
        raw_path = raw_directory / f"{number}_{prefix}_RAW_010.MAT"
        with h5py.File(raw_path, "w", userblock_size=512) as file:
            file["x"] = (counts.T / 1023).astype("f4")
    return raw_directory / f"{number}_METADATA_RAW_010.MAT"


@pytest.mark.parametrize(("phone", "pattern"), [("GP", "BGGR"), ("IP", "RGGB"), ("S6", "GRBG")])
def test_read_pairs_loads_selected_sidd_phone(tmp_path, phone, pattern):
    tags = {"AsShotNeutral": [0.5, 1, 0.8], "ColorMatrix2": XYZ_TO_CAMERA.ravel()}
    metadata_path = write_sidd_instance(tmp_path, f"0007_002_{phone}_00100_00060_3200_L", pattern)
    savemat(metadata_path, {"metadata": tags})
    write_sidd_instance(tmp_path, "0008_002_N6_00100_00060_3200_L", "BGGR")
    (pair,) = isp.read_pairs(tmp_path, phone=phone)
    assert pair.raw.pattern == pattern
    assert is_consistent(pair)
    assert_close(pair.white_balance, (2, 1, 1.25))


def test_read_pairs_parses_real_sidd_metadata(tmp_path, data):
    metadata_path = write_sidd_instance(tmp_path, "0001_001_S6_00100_00060_3200_L", "GRBG")
    shutil.copy(data / "phones" / metadata_path.name, metadata_path)
    (pair,) = isp.read_pairs(tmp_path)
    assert_close(pair.white_balance, 1 / torch.tensor([0.55273438, 1, 0.484375]))


def test_read_pairs_interpolates_sidd_matrices(tmp_path):
    metadata_path = write_sidd_instance(tmp_path, "0001_001_S6_00100_00060_3200_L", "GRBG")
    tags = {
        "AsShotNeutral": NEUTRALS["warm"],
        "CalibrationIlluminant1": 17,
        "CalibrationIlluminant2": 21,
        "ColorMatrix1": COLOUR_MATRICES[0].ravel(),
        "ColorMatrix2": COLOUR_MATRICES[1].ravel(),
        # MATLAB does not know the names of ForwardMatrix1 and ForwardMatrix2.
        "UnknownTags": np.array(
            [(50964, FORWARD_MATRICES[0].ravel()), (50965, FORWARD_MATRICES[1].ravel())],
            [("ID", object), ("Value", object)],
        ),
    }
    savemat(metadata_path, {"metadata": tags})
    (pair,) = isp.read_pairs(tmp_path)
    expected = compute_reference_matrix(NEUTRALS["warm"], has_forward_matrix=True)
    assert_close(pair.raw.camera.matrix.to_srgb(), expected, 2e-3)


def test_read_pairs_arguments_override_sidd_metadata(tmp_path):
    metadata_path = write_sidd_instance(tmp_path, "0001_001_S6_00100_00060_3200_L", "GRBG")
    savemat(metadata_path, {"metadata": {"AsShotNeutral": [0.5, 1, 0.8]}})
    (pair,) = isp.read_pairs(tmp_path, camera="s7")
    assert (pair.raw.camera.name, pair.raw.pattern) == (isp.load_camera("s7").name, "GRBG")
    assert_close(pair.white_balance, (2, 1, 1.25))
    (other,) = isp.read_pairs(tmp_path, white_balance=(3, 1, 2), xyz_to_camera=XYZ_TO_CAMERA)
    assert_close(other.white_balance, (3, 1, 2))
    expected = isp.stages.ColourMatrix.from_xyz(XYZ_TO_CAMERA)
    assert_close(other.raw.camera.matrix.to_srgb(), expected.to_srgb())
    assert torch.equal(other.raw.mosaic, pair.raw.mosaic)
