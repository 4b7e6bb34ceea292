"""Layout of the two flat parameter vectors that a calibration optimises.

`camera_parameters` has shape (S,) and is shared by all images. `image_parameters` has shape (N, P),
with one row for each of N images. Jacobians and Hessians have S + P columns, in that order.
"""

from itertools import accumulate

from isp.predictor import GLOBAL_VALUE_NAMES, LOCAL_STATISTIC_COUNT

TONE_SEGMENT_COUNT = 16
RADIAL_TERM_COUNT = 3
ASYMMETRIC_TERM_COUNT = 9
TONE_GRID_SIZE = 4  # Nodes along each axis of the per-image local tone grid.

# Blocks of `camera_parameters`. `CalibrationProblem.linearise` builds its columns in this order.
CAMERA_BLOCK_SIZES = {
    "tone": TONE_SEGMENT_COUNT,  # Log slopes of the tone curve.
    "matrix": 6,  # Off-diagonal elements of the sRGB-to-camera matrix.
    "look": 18,  # `ColourLook.changes`, flattened.
    "local": LOCAL_STATISTIC_COUNT,  # Weights from the local statistics to the log local tone.
    "black": 1,  # Black level, as a fraction of the RAW's range.
    "gains": 3,  # Log exposure, and log red and blue gains relative to green.
    "radial": 3 * RADIAL_TERM_COUNT,  # Radial log shading, for each of those three gains.
    "asymmetric": 3 * ASYMMETRIC_TERM_COUNT,  # Asymmetric log shading, likewise.
}
CAMERA_PARAMETER_COUNT = sum(CAMERA_BLOCK_SIZES.values())
CAMERA_SLICES = {
    name: slice(end - CAMERA_BLOCK_SIZES[name], end)
    for name, end in zip(CAMERA_BLOCK_SIZES, accumulate(CAMERA_BLOCK_SIZES.values()), strict=True)
}
CAMERA_EXPOSURE_INDEX = CAMERA_SLICES["gains"].start

# Columns of `image_parameters`: the predictor's global values, then the local tone grid. All are
# logs of factors.
GLOBAL_PARAMETER_COUNT = len(GLOBAL_VALUE_NAMES)
IMAGE_PARAMETER_COUNT = GLOBAL_PARAMETER_COUNT + TONE_GRID_SIZE**2
EXPOSURE_INDEX, RED_GAIN_INDEX, BLUE_GAIN_INDEX, TONE_INDEX = range(GLOBAL_PARAMETER_COUNT)
IMAGE_EXPOSURE = slice(EXPOSURE_INDEX, EXPOSURE_INDEX + 1)
IMAGE_WHITE_BALANCE = slice(RED_GAIN_INDEX, BLUE_GAIN_INDEX + 1)
IMAGE_GAINS = slice(EXPOSURE_INDEX, BLUE_GAIN_INDEX + 1)  # Ordered as the camera's "gains" block.
IMAGE_TONE = slice(TONE_INDEX, TONE_INDEX + 1)
IMAGE_GLOBALS = slice(0, GLOBAL_PARAMETER_COUNT)
IMAGE_TONE_GRID = slice(GLOBAL_PARAMETER_COUNT, IMAGE_PARAMETER_COUNT)

# Groups of columns of `image_parameters` that are tied across images, or regressed, together.
BRIGHTNESS_INDICES = [EXPOSURE_INDEX, TONE_INDEX]
WHITE_BALANCE_INDICES = [RED_GAIN_INDEX, BLUE_GAIN_INDEX]
TONE_GRID_INDICES = list(range(GLOBAL_PARAMETER_COUNT, IMAGE_PARAMETER_COUNT))

# Columns of a Jacobian or a Hessian.
PARAMETER_COUNT = CAMERA_PARAMETER_COUNT + IMAGE_PARAMETER_COUNT
CAMERA_COLUMNS = slice(0, CAMERA_PARAMETER_COUNT)
IMAGE_COLUMNS = slice(CAMERA_PARAMETER_COUNT, PARAMETER_COUNT)
