"""Predicting an image's exposure from its camera's metering rule.

Auto-exposure keeps some statistic of the light on the sensor about constant, and that statistic
can be identified from RAW alone. If it is too high for an estimate of RAW, the estimate's exposure
is too low, whatever scale the networks gave it.

Saved models were fitted to these inputs, so changing one needs a new format version.
"""

import torch
from torch import Tensor, nn

from isp.cameras.camera import Camera
from isp.stages import LensShading

QUANTILES = (0.25, 0.5, 0.75, 0.9, 0.95, 0.98, 0.995)
# Exponents of the shading gain. Cameras correct only part of their vignetting, and may meter
# without any correction.
SHADING_EXPONENTS = (0, 1, 2)
READING_COUNT = len(SHADING_EXPONENTS) * (len(QUANTILES) + 2)
FEATURE_COUNT = 4
LOG_OFFSET = 0.005  # Keeps the logarithm of a dark frame's readings finite.
CLIPPING_THRESHOLD = 0.97


def compute_meter_readings(green: Tensor, camera: Camera) -> Tensor:
    """Return log brightness statistics (..., 27) of a frame's green plane (..., h, w).

    For each shading exponent, they are the quantiles, the mean, and the mean of the centre.
    """
    shading = green.new_ones(3, *green.shape[-2:])
    for stage in camera:
        if isinstance(stage, LensShading):
            shading = stage(shading)
    corrected = torch.stack([green * shading[1] ** exponent for exponent in SHADING_EXPONENTS], -3)
    top, left = (length // 4 for length in green.shape[-2:])
    centre_mean = corrected[..., top:-top, left:-left].mean((-2, -1))
    sorted_values = corrected.flatten(-2).sort().values
    last_index = sorted_values.shape[-1] - 1
    quantiles = [sorted_values[..., round(fraction * last_index)] for fraction in QUANTILES]
    readings = torch.stack([*quantiles, sorted_values.mean(-1), centre_mean], -1)
    return (readings.flatten(-2) + LOG_OFFSET).log()


class ExposureHead(nn.Module):
    """A linear model of the log ratio of an image's exposure to the camera's typical exposure.

    A data set has only one exposure for each image, which a network would memorise, so the buffers
    are fitted by regression. Until then, the calibrated camera's prediction is used.

    Attributes:
        rule: (27,) the weights of the meter readings, whose weighted sum the camera keeps constant.
        weights: (4,) the weights of the features.
        limits: (2,) the minimum and maximum output.
        is_fitted: 1 or 0.
    """

    rule: Tensor
    weights: Tensor
    limits: Tensor
    is_fitted: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("rule", torch.zeros(READING_COUNT))
        self.register_buffer("weights", torch.zeros(FEATURE_COUNT))
        self.register_buffer("limits", torch.zeros(2))
        self.register_buffer("is_fitted", torch.zeros(()))

    def compute_features(self, readings: Tensor, prior_log_ratio: Tensor, rgb: Tensor) -> Tensor:
        """Return (..., 4): 1, the metered brightness, `prior_log_ratio`, and a measure of clipping.

        Args:
            readings: (..., 27) from `compute_meter_readings`.
            prior_log_ratio: (...) the calibrated camera's prediction of this head's output.
            rgb: (..., 3, h, w) sRGB. The more of it is clipped, the more `readings` underestimate
                the light.
        """
        clipped_fraction = (rgb.amax(-3) > CLIPPING_THRESHOLD).to(readings).mean((-2, -1))
        # Sums of products here and in `forward`, since autocast would round a matrix product.
        brightness = (readings * self.rule).sum(-1)
        features = (brightness.new_ones(()), brightness, prior_log_ratio, clipped_fraction.sqrt())
        return torch.stack(torch.broadcast_tensors(*features), -1)

    def forward(self, features: Tensor) -> Tensor:
        """Return the log ratio (...) for `features` (..., 4)."""
        return (features * self.weights).sum(-1).clamp(*self.limits)
