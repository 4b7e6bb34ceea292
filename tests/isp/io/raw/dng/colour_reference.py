"""The colour model of the DNG specification, computed with colour-science."""

import colour
import numpy as np

# The calibrations of a Galaxy S6, for illuminants A and D65.
COLOUR_MATRICES = np.array(
    [
        [[1.2383, -0.4443, -0.2783], [-0.4502, 1.4697, 0.0693], [-0.0898, 0.2920, 0.6133]],
        [[0.6641, -0.0459, -0.1201], [-0.5430, 1.4385, 0.0713], [-0.1768, 0.4053, 0.4756]],
    ]
)
FORWARD_MATRICES = np.array(
    [
        [[0.6299, 0.0186, 0.3154], [0.1650, 0.7764, 0.0586], [0.0186, -0.8496, 1.6563]],
        [[0.7461, -0.0195, 0.2373], [0.2832, 0.7031, 0.0127], [0.0254, -0.4561, 1.2559]],
    ]
)
NEUTRALS = {"tungsten": (0.8173, 1, 0.4117), "warm": (0.62, 1, 0.6), "shade": (0.42, 1, 0.85)}
UNIT_CALIBRATIONS = np.array([np.eye(3)] * 2)


def compute_reference_matrix(neutral, has_forward_matrix, calibrations=UNIT_CALIBRATIONS):
    """Return the matrix from white-balanced camera RGB to linear sRGB.

    `calibrations` holds the products of AnalogBalance and each CameraCalibration.
    """
    d50 = colour.CCS_ILLUMINANTS["CIE 1931 2 Degree Standard Observer"]["D50"]
    scales = (COLOUR_MATRICES @ colour.xy_to_XYZ(d50)).max(1)
    xyz_to_camera = calibrations @ COLOUR_MATRICES / scales[:, None, None]
    xy = d50
    for _ in range(8):
        kelvin, _ = colour.temperature.uv_to_CCT_Robertson1968(colour.xy_to_UCS_uv(xy))
        weight = np.interp(1 / kelvin, (1 / 6500, 1 / 2850), (0, 1))
        weights = weight, 1 - weight
        camera_to_xyz = np.linalg.inv(np.average(xyz_to_camera, 0, weights))
        xy = colour.XYZ_to_xy(camera_to_xyz @ neutral)
    if has_forward_matrix:
        to_reference = np.linalg.inv(np.average(calibrations, 0, weights))
        forward_matrix = np.average(FORWARD_MATRICES, 0, weights)
        camera_to_xyz = forward_matrix / (to_reference @ neutral) @ to_reference
        xy = colour.XYZ_to_xy(forward_matrix.sum(1))
    primaries = (camera_to_xyz * neutral).T
    matrix = colour.XYZ_to_RGB(primaries, "sRGB", xy, "Bradford").T
    return matrix / matrix.sum(1, keepdims=True)
