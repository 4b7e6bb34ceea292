"""Interpolating a DNG's calibrations at the as-shot white point."""

import struct

import numpy as np
import pytest
import torch

import isp
from tests.helpers import assert_close
from tests.isp.io.helpers import create_flat_counts
from tests.isp.io.raw.dng.colour_reference import (
    COLOUR_MATRICES,
    FORWARD_MATRICES,
    NEUTRALS,
    compute_reference_matrix,
)
from tests.isp.io.raw.dng.helpers import UNDEFINED

COUNTS = create_flat_counts("RGGB")
CAMERA_CALIBRATIONS = np.array([np.diag([1.05, 1, 0.95]) + 0.01, np.diag([0.97, 1, 1.04])])


def build_tags(neutral, numbers=(1, 2), **matrices):
    """Return the tags of both illuminants, A and D65, with those suffix `numbers`."""
    tags = {"AsShotNeutral": ("2I", neutral)}
    for index, number in enumerate(numbers):
        tags[f"CalibrationIlluminant{number}"] = ("H", (17, 21)[index])
        for name, values in {"ColorMatrix": COLOUR_MATRICES, **matrices}.items():
            tags[f"{name}{number}"] = ("2i", values[index])
    return tags


def test_tungsten_colour_matches_adobe_sdk(write_dng):
    tags = build_tags(NEUTRALS["tungsten"]) | {"BlackLevel": None, "WhiteLevel": ("I", [4095] * 3)}
    rgb = isp.raw2rgb(write_dng(np.full((2, 2, 3), (669, 327, 118)), "", **tags), fast=False)
    # Rendered by DNG SDK 1.7.1 with a linear tone curve. The D65 matrix gives (150, 69, 72).
    assert (255 * rgb[:, 0, 0]).round().to(torch.uint8).tolist() == [145, 60, 70]


@pytest.mark.parametrize("neutral", NEUTRALS.values(), ids=NEUTRALS)
@pytest.mark.parametrize("has_forward_matrix", [False, True])
@pytest.mark.parametrize("numbers", [(1, 2), (2, 1)])
def test_matrix_matches_reference(neutral, has_forward_matrix, numbers, write_dng):
    matrices = {"ForwardMatrix": FORWARD_MATRICES} if has_forward_matrix else {}
    tags = build_tags(neutral, numbers, CameraCalibration=CAMERA_CALIBRATIONS, **matrices)
    raw = isp.read_raw(write_dng(COUNTS, AnalogBalance=("2I", (1.1, 1, 0.9)), **tags))
    calibrations = np.diag([1.1, 1, 0.9]) @ CAMERA_CALIBRATIONS
    expected = compute_reference_matrix(neutral, has_forward_matrix, calibrations)
    assert_close(raw.camera.matrix.to_srgb(), expected, 2e-3)
    assert_close(raw.shot.white_balance, 1 / np.array(neutral), 1e-4)


@pytest.mark.parametrize(
    "changes",
    [
        # A calibration against another reference camera than the matrices' does not apply.
        {
            "CameraCalibration1": ("2i", np.diag([2, 1, 1])),
            "CameraCalibrationSignature": ("s", "x"),
        },
        {
            "CalibrationIlluminant1": ("H", 255),
            "IlluminantData1": (UNDEFINED, struct.pack("=H4I", 0, 4480, 10**4, 4075, 10**4)),
        },
        {"ColorMatrix3": ("2i", np.eye(3)), "CalibrationIlluminant3": ("H", 22)},
        {"ForwardMatrix1": ("2i", np.zeros(9)), "ForwardMatrix2": ("2i", np.ones(6))},
    ],
    ids=["signature", "custom-illuminant", "distant-third-illuminant", "invalid-forward-matrix"],
)
def test_equivalent_tags_give_same_matrix(changes, write_dng):
    raw = isp.read_raw(write_dng(COUNTS, **build_tags(NEUTRALS["warm"]) | changes))
    expected = compute_reference_matrix(NEUTRALS["warm"], has_forward_matrix=False)
    assert_close(raw.camera.matrix.to_srgb(), expected, 2e-3)


def test_unnamed_camera_has_one_name_for_every_white_balance(write_dng):
    names = {
        isp.read_raw(write_dng(COUNTS, UniqueCameraModel=None, **build_tags(neutral))).camera.name
        for neutral in NEUTRALS.values()
    }
    assert len(names) == 1
    assert names != {"file"}  # Calibration would tell those cameras apart by their matrices.


def test_missing_matrix_is_taken_from_libraw_table(write_dng):
    tags = {"Make": ("s", "Canon"), "Model": ("s", "Canon EOS 6D"), "UniqueCameraModel": None}
    raw = isp.read_raw(write_dng(COUNTS, ColorMatrix1=None, **tags))
    published = np.reshape([7034, -804, -1014, -4420, 12564, 2058, -851, 1994, 5758], (3, 3))
    expected = isp.stages.ColourMatrix.from_xyz(published / 1e4)
    assert_close(raw.camera.matrix.to_camera(), expected.to_camera(), 1e-3)
