"""Shrinking a fitted camera's contrast slightly, for the sharpened pixels that it will receive.

The camera is fitted without sharpening, but converts each pixel separately. A sharpened pixel's
expected RAW value is closer to the mean than that of a flat region of the same colour. The camera
moves towards that value, by no more than a fixed error in flat regions.
"""

import torch
from torch import Tensor

from isp.calibration.parameters import CAMERA_EXPOSURE_INDEX, CAMERA_SLICES, TONE_SEGMENT_COUNT
from isp.calibration.problem import build_colour_stages, get_colour_blocks
from isp.calibration.sampling import PIXEL_SAMPLES, Samples
from isp.stages import Gamma, ToneCurve

MAX_TONE_ERROR = 0.03  # Relative error of a flat grey's RAW value.


def shrink_contrast(camera_parameters: Tensor, samples: Samples) -> Tensor:
    """Return `camera_parameters` (S,) with the tone curve and exposure adapted to `samples`.

    At each knot, the linear value is scaled by the least-squares factor from the observed pixels
    to the unsharpened ones, which is clamped to within `MAX_TONE_ERROR` of 1.
    """
    tone = build_colour_stages(*get_colour_blocks(camera_parameters)).tone
    observed, restored = (
        tone.decode(Gamma().decode(rgb[:, PIXEL_SAMPLES])).flatten(0, 1)
        for rgb in (samples.observed_rgb, samples.rgb)
    )
    weights = samples.weight[:, PIXEL_SAMPLES].amax(-1).reshape(-1, 1).square() * observed
    knot_indices = torch.arange(TONE_SEGMENT_COUNT + 1)
    distances = observed.sqrt()[..., None] * TONE_SEGMENT_COUNT - knot_indices
    knot_weights = weights[..., None] * (1 - distances.abs()).clamp(min=0)
    differences = torch.einsum("nck,nc->k", knot_weights, restored - observed)
    totals = torch.einsum("nck,nc->k", knot_weights, observed).clamp(min=1e-12)
    factors = 1 + (differences / totals).clamp(-MAX_TONE_ERROR, MAX_TONE_ERROR)
    factors[-1].clamp_(max=1)  # A lower exposure could map white above sensor saturation.

    # The curve must end at 1, so the exposure takes the factor of the last knot.
    knots = (knot_indices / TONE_SEGMENT_COUNT) ** 2
    inputs = knots * factors / factors[-1]
    shrunk_tone = ToneCurve.through(inputs[1:-1], tone.encode(knots)[1:-1], TONE_SEGMENT_COUNT)
    shrunk = camera_parameters.clone()
    shrunk[CAMERA_SLICES["tone"]] = shrunk_tone.log_slopes.detach()
    shrunk[CAMERA_EXPOSURE_INDEX] -= factors[-1].log()
    return shrunk
