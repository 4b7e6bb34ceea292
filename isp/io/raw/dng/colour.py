"""The DNG colour model: the as-shot white balance and matrix, from up to three calibrations."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from isp.stages import ColourMatrix
from isp.stages.colour_matrix import SRGB_TO_XYZ
from isp.utils.types import Array

_CALIBRATION_NUMBERS = (1, 2, 3)
_MATRIX_NAMES = ("ColorMatrix", "ForwardMatrix", "CameraCalibration")
NUMERIC_TAG_NAMES = (
    "AsShotNeutral",
    "AsShotWhiteXY",
    "AnalogBalance",
    *(
        f"{name}{number}"
        for name in (*_MATRIX_NAMES, "CalibrationIlluminant", "IlluminantData")
        for number in _CALIBRATION_NUMBERS
    ),
)
SIGNATURE_TAG_NAMES = ("CameraCalibrationSignature", "ProfileCalibrationSignature")

_D50 = np.array([0.3457, 0.3585, 0.2958]) / 0.3585
_D65 = SRGB_TO_XYZ.sum(1)
_D65_TEMPERATURE = 6500
_BRADFORD = np.array(
    [[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]]
)
# The EXIF light source codes of each colour temperature, in kelvin.
_ILLUMINANTS_BY_TEMPERATURE = {
    2850: (3, 17),  # Tungsten, A
    2925: (16,),  # Warm white fluorescent
    3200: (24,),  # ISO studio tungsten
    3525: (15,),  # White fluorescent
    4150: (2, 14),  # Fluorescent, cool white fluorescent
    5000: (23,),  # D50
    5050: (13,),  # Day white fluorescent
    5500: (1, 4, 9, 18, 20),  # Daylight, flash, fine weather, B, D55
    6400: (12,),  # Daylight fluorescent
    _D65_TEMPERATURE: (10, 19, 21),  # Cloudy, C, D65
    7500: (11, 22),  # Shade, D75
}
_TEMPERATURES = {
    code: kelvin for kelvin, codes in _ILLUMINANTS_BY_TEMPERATURE.items() for code in codes
}
_CUSTOM_ILLUMINANT = 255
_MAX_CONDITION_NUMBER = 1e4
_MAX_ITERATION_COUNT = 30


class AsShotColour(NamedTuple):
    """The result of the colour model.

    Attributes:
        gains: The white balance for R, G and B: as shot, else for daylight, else None.
        matrix: The matrix for that white balance; None if there is no valid ColorMatrix.
        invalid_tags: The names of the tags that were ignored.
    """

    gains: Array | None
    matrix: ColourMatrix | None
    invalid_tags: list[str]


class _Calibration(NamedTuple):
    temperature: float  # In kelvin; 0 if unknown.
    xyz_to_camera: Array
    reference_to_camera: Array  # From the model's reference camera to this unit.
    forward_matrix: Array | None  # From the balanced reference camera to XYZ under D50.


def compute_as_shot_colour(tags: Mapping[str, Any]) -> AsShotColour:
    """Interpolate a camera's calibrations at its as-shot white point, as DNG 1.7 specifies.

    Args:
        tags: Values by the names in `NUMERIC_TAG_NAMES` and `SIGNATURE_TAG_NAMES`. Any may be
            absent. IlluminantData is a chromaticity (x, y).
    """
    valid_tags = {}
    invalid_tags = []
    for name in NUMERIC_TAG_NAMES:
        if name in tags:
            values = np.ravel(tags[name]).astype(float)
            if _is_valid(name, values):
                valid_tags[name] = values.reshape(3, 3) if values.size == 9 else values
            else:
                invalid_tags.append(name)
    camera_signature, profile_signature = (tags.get(name) or "" for name in SIGNATURE_TAG_NAMES)
    calibrations = _list_calibrations(valid_tags, camera_signature == profile_signature)
    neutral = valid_tags.get("AsShotNeutral")
    matrix = None
    if calibrations:
        try:
            with np.errstate(all="ignore"):
                white = _find_white(calibrations, neutral, valid_tags.get("AsShotWhiteXY"))
                calibration = _interpolate_calibrations(calibrations, white)
                if neutral is None and (calibration.xyz_to_camera @ white > 0).all():
                    neutral = calibration.xyz_to_camera @ white
                matrix = _build_matrix(calibration, white, is_only=len(calibrations) == 1)
        except ValueError:
            invalid_tags.append("ColorMatrix1")
    return AsShotColour(None if neutral is None else 1 / neutral, matrix, invalid_tags)


def _is_valid(name: str, values: Array) -> bool:
    if not np.isfinite(values).all():
        return False
    if name.startswith(_MATRIX_NAMES):
        return values.size == 9 and bool(
            np.linalg.cond(values.reshape(3, 3)) < _MAX_CONDITION_NUMBER
        )
    if name.startswith("CalibrationIlluminant"):
        return values.size == 1
    if name in ("AsShotNeutral", "AnalogBalance"):
        return values.size == 3 and bool(0 < values.max() < values.min() * _MAX_CONDITION_NUMBER)
    return values.size == 2 and bool(values.min() > 0 and values.sum() < 1)


def _list_calibrations(tags: Mapping[str, Array], has_same_reference: bool) -> list[_Calibration]:
    """Return the calibrations by descending temperature; only the first if one is unknown."""
    analogue_balance = np.diag(tags.get("AnalogBalance", np.ones(3)))
    calibrations: dict[float, _Calibration] = {}
    for number in _CALIBRATION_NUMBERS:
        matrix, forward_matrix, correction = (tags.get(f"{name}{number}") for name in _MATRIX_NAMES)
        if matrix is None:
            continue
        (illuminant,) = tags.get(f"CalibrationIlluminant{number}", [0])
        temperature: float = _TEMPERATURES.get(illuminant, 0)
        if illuminant == _CUSTOM_ILLUMINANT and f"IlluminantData{number}" in tags:
            temperature = _compute_temperature(_to_xyz(tags[f"IlluminantData{number}"]))
        reference_to_camera = analogue_balance
        if correction is not None and has_same_reference:
            reference_to_camera = analogue_balance @ correction
        # A matrix's scale is arbitrary, but would weight the interpolation.
        matrix = matrix / np.abs(matrix @ _D50).max()
        if forward_matrix is not None:
            white = forward_matrix.sum(1)
            forward_matrix = (_D50 / white)[:, None] * forward_matrix if white.min() > 0 else None
        calibration = _Calibration(
            temperature, reference_to_camera @ matrix, reference_to_camera, forward_matrix
        )
        calibrations.setdefault(temperature, calibration)
    if 0 in calibrations:
        return [next(iter(calibrations.values()))]
    return [calibrations[temperature] for temperature in sorted(calibrations, reverse=True)]


def _find_white(
    calibrations: Sequence[_Calibration], neutral: Array | None, chromaticity: Array | None
) -> Array:
    """Return the XYZ of the as-shot white, or of daylight if neither form of it is given."""
    if neutral is None:
        return _D65 if chromaticity is None else _to_xyz(chromaticity)
    # The matrix that converts the neutral depends on the result, so iterate to a fixed point.
    white: Array = _D50
    for _ in range(_MAX_ITERATION_COUNT):
        previous = white
        white = np.linalg.solve(
            _interpolate_calibrations(calibrations, white).xyz_to_camera, neutral
        )
        white = white / white[1]
        if np.abs(white - previous).max() < 1e-6:
            break
    return white


def _interpolate_calibrations(calibrations: Sequence[_Calibration], white: Array) -> _Calibration:
    """Interpolate linearly in the inverse temperature, without extrapolating."""
    if len(calibrations) == 1:
        return calibrations[0]
    temperature = _compute_temperature(white)

    def interpolate_field(name: str) -> Any:
        known = [item for item in calibrations if getattr(item, name) is not None]
        if not known:
            return None
        nodes = [1 / item.temperature for item in known]
        weights = [np.interp(1 / temperature, nodes, one_hot) for one_hot in np.eye(len(known))]
        return np.tensordot(weights, [getattr(item, name) for item in known], 1)

    return _Calibration(temperature, *map(interpolate_field, _Calibration._fields[1:]))


def _build_matrix(calibration: _Calibration, white: Array, is_only: bool) -> ColourMatrix:
    """Return the matrix stage for the white point `white`, in XYZ."""
    temperature, xyz_to_camera, reference_to_camera, forward_matrix = calibration
    with suppress(ValueError):  # An impossible white point has no adaptation.
        if forward_matrix is not None:
            reference_neutral = np.linalg.solve(reference_to_camera, xyz_to_camera @ white)
            d50_to_camera = reference_to_camera * reference_neutral @ np.linalg.inv(forward_matrix)
            return ColourMatrix.from_xyz(d50_to_camera @ _compute_adaptation(_D50))
        # A single daylight matrix is used unadapted, as in LibRaw and for other camera files.
        if not is_only or temperature not in (0, _D65_TEMPERATURE):
            return ColourMatrix.from_xyz(xyz_to_camera @ _compute_adaptation(white))
    return ColourMatrix.from_xyz(xyz_to_camera)


def _compute_adaptation(white: Array) -> Array:
    """Return the linear Bradford transform of XYZ from D65 to `white`."""
    cone_gains = (_BRADFORD @ white) / (_BRADFORD @ _D65)
    if not (cone_gains > 0).all():
        raise ValueError(f"the white point {white} has a cone response that is not positive")
    return np.linalg.solve(_BRADFORD, cone_gains[:, None] * _BRADFORD)


def _to_xyz(chromaticity: Array) -> Array:
    x, y = chromaticity
    return np.array([x / y, 1, (1 - x - y) / y])


def _compute_temperature(xyz: Array) -> float:
    """Return the correlated colour temperature in kelvin, limited to 1000 to 15000."""
    uv = np.array([4 * xyz[0], 6 * xyz[1]]) / (xyz @ (1, 15, 3))
    # The distance along the locus changes sign at the isotherm that passes through `uv`.
    distances = ((_LOCUS - uv) * _LOCUS_TANGENTS).sum(1)
    index = np.clip(np.square(_LOCUS - uv).sum(1).argmin(), 1, len(_LOCUS) - 2)
    nearest = slice(index - 1, index + 2)
    return 1e6 / float(np.interp(0, distances[nearest], _LOCUS_MIREDS[nearest]))


def _compute_planckian_locus(kelvin: Array) -> Array:
    """Return the CIE 1960 chromaticities (N, 2) of black bodies (Krystek 1985)."""
    u = np.polyval([1.28641212e-7, 1.54118254e-4, 0.860117757], kelvin)
    u /= np.polyval([7.08145163e-7, 8.42420235e-4, 1], kelvin)
    v = np.polyval([4.20481691e-8, 4.22806245e-5, 0.317398726], kelvin)
    v /= np.polyval([1.61456053e-7, -2.89741816e-5, 1], kelvin)
    return np.stack([u, v], -1)


_LOCUS_MIREDS = np.linspace(1e6 / 15000, 1e6 / 1000, 200)
_LOCUS = _compute_planckian_locus(1e6 / _LOCUS_MIREDS)
_LOCUS_TANGENTS = np.gradient(_LOCUS, axis=0)
