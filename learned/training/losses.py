"""Training losses.

Each takes `predicted` and `target` (frames, crops, C, h, w), and a `mask` (frames, crops, h, w)
that is True at valid pixels. The others are neither read nor counted; see `isp.metrics.masking`.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from isp.metrics import Metric, find
from isp.metrics.backbones import VGG, compute_feature_means
from isp.metrics.masking import sum_weighted
from isp.metrics.preprocessing import MetricInput, TooSmallError, check_minimum_size, prepare_inputs
from isp.metrics.pretrained import load_pretrained
from isp.metrics.reduction import map_over_batch
from isp.raw.raw import Raw
from isp.utils.types import FilePath
from learned.training.adversarial import RelativisticLoss, WassersteinLoss

LossFunction = Callable[[Tensor, Tensor, Tensor], Tensor]

CHARBONNIER_EPSILON = 1e-3
MSE_FLOOR = 1e-5  # 50 dB, so that uniform crops do not dominate the log-mse loss.
LOG_TOE = 0.01  # Below this value, the logarithm of the log-l1 loss is extrapolated linearly.


def compute_frame_means(errors: Tensor, mask: Tensor) -> Tensor:
    """Return (frames,): the mean over channels and valid pixels, or 0 if no pixel is valid."""
    return (errors.mean(-3) * mask).sum((-3, -2, -1)) / mask.sum((-3, -2, -1)).clamp(min=1)


def average_valid_frames(losses: Tensor, mask: Tensor) -> Tensor:
    """Return the mean of `losses` (frames,) over the frames with a valid pixel, or 0 for none."""
    is_valid = mask.flatten(-3).any(-1)
    return (losses * is_valid).sum() / is_valid.sum().clamp(min=1)


def compute_masked_mean(errors: Tensor, mask: Tensor) -> Tensor:
    """Return the mean over the frames of each frame's mean over its valid pixels."""
    return average_valid_frames(compute_frame_means(errors, mask), mask)


def compute_l1_loss(predicted: Tensor, target: Tensor, mask: Tensor) -> Tensor:
    """Return the mean absolute error."""
    return compute_masked_mean((predicted - target).abs(), mask)


def compute_mse_loss(predicted: Tensor, target: Tensor, mask: Tensor) -> Tensor:
    """Return the mean squared error."""
    return compute_masked_mean((predicted - target).square(), mask)


def compute_charbonnier_loss(predicted: Tensor, target: Tensor, mask: Tensor) -> Tensor:
    """Return the mean absolute error, smoothed at 0."""
    errors = ((predicted - target).square() + CHARBONNIER_EPSILON**2).sqrt()
    return compute_masked_mean(errors, mask)


def compute_log_mse_loss(predicted: Tensor, target: Tensor, mask: Tensor) -> Tensor:
    """Return the mean log of each frame's MSE. Minimising it maximises the mean PSNR."""
    mse = compute_frame_means((predicted - target).square(), mask)
    return average_valid_frames((mse + MSE_FLOOR).log(), mask)


def compute_log_l1_loss(predicted: Tensor, target: Tensor, mask: Tensor) -> Tensor:
    """Return the L1 distance between logarithms, which weights shadows and highlights equally."""

    def apply_log(values: Tensor) -> Tensor:
        return values.clamp(min=LOG_TOE).log() + (values / LOG_TOE).clamp(max=1)

    return compute_l1_loss(apply_log(predicted), apply_log(target), mask)


def compute_total_variation(predicted: Tensor, target: Tensor, mask: Tensor) -> Tensor:
    """Return the sum of the mean absolute vertical and horizontal differences of `predicted`."""
    vertical = compute_masked_mean(
        predicted.diff(dim=-2).abs(), mask[..., 1:, :] & mask[..., :-1, :]
    )
    horizontal = compute_masked_mean(predicted.diff(dim=-1).abs(), mask[..., 1:] & mask[..., :-1])
    return vertical + horizontal


def compute_vgg_distance(
    test: MetricInput,
    reference: MetricInput,
    mask: Tensor | None = None,
    weights: FilePath | None = None,
) -> Tensor:
    """Return the L1 distance between VGG16 features, averaged over the five scales."""
    test, reference, mask = prepare_inputs(test, reference, None, None, in_srgb=True, mask=mask)
    check_minimum_size("VGG", test, VGG.min_size)
    tensors = load_pretrained(VGG.source, weights, test)

    def compute_layer_distance(
        layer: int, first: Tensor, second: Tensor, mask: Tensor | None
    ) -> Tensor:
        return sum_weighted((first - second).abs().mean(1, keepdim=True), mask)

    def score_pair(first: Tensor, second: Tensor, mask: Tensor | None) -> Tensor:
        distances = compute_feature_means(
            VGG, tensors, (first, second), compute_layer_distance, mask
        )
        return torch.cat(distances, 1).mean(1)

    return map_over_batch(score_pair, test, reference, mask)


LOSS_FUNCTIONS: dict[str, LossFunction] = {
    "l1": compute_l1_loss,
    "mse": compute_mse_loss,
    "charbonnier": compute_charbonnier_loss,
    "log-mse": compute_log_mse_loss,
    "log-l1": compute_log_l1_loss,
    "tv": compute_total_variation,
}
ADVERSARIAL_LOSSES: dict[str, Callable[[], nn.Module]] = {
    "wgan": WassersteinLoss,
    "ragan": RelativisticLoss,
}


class LossTerm(NamedTuple):
    """One summand of a `Loss`."""

    weight: float
    function: LossFunction | Metric


class Loss(nn.Module):
    """A loss parsed from a name, or from a weighted sum such as "l1 + 0.1 * lpips".

    Any metric is a valid term. Sums joined by " then " are phases of equal length over the run.

    Attributes:
        adversaries: The adversarial terms by name. Their critics are the only parameters.
        progress_fraction: The completed fraction of the run, which selects the phase.
        phases: The terms of each phase.
    """

    def __init__(self, expression: str) -> None:
        super().__init__()
        self.adversaries = nn.ModuleDict()
        self.progress_fraction = 0.0
        self.phases = [
            [self._parse_term(term) for term in phase.split("+")]
            for phase in expression.split(" then ")
        ]

    def forward(
        self, predicted: Tensor, target: Tensor, mask: Tensor, raw: Raw | None = None
    ) -> Tensor:
        """Return the scalar loss. `raw` is `target` with its metadata, or None for sRGB."""
        phase_count = len(self.phases)
        phase_index = min(int(self.progress_fraction * phase_count), phase_count - 1)
        # A zero weight alone would let NaN at a masked pixel into the value and the gradient.
        predicted = predicted.where(mask.unsqueeze(-3), 0)
        target = target.where(mask.unsqueeze(-3), 0)
        values = []
        for weight, function in self.phases[phase_index]:
            if isinstance(function, Metric):
                value = _compute_metric_loss(function, predicted, target, mask, raw)
            else:
                value = function(predicted, target, mask)
            values.append(weight * value)
        return torch.stack(values).sum()

    def check_target(self, target: Raw | Tensor, crop_size: int) -> None:
        """Run each metric once, to fail early on missing weights or too small a `target`."""
        functions = [term.function for phase in self.phases for term in phase]
        for metric in [function for function in functions if isinstance(function, Metric)]:
            try:
                metric(target, target)
            except TooSmallError as error:
                raise ValueError(
                    f"crop={crop_size} is too small for this loss "
                    f"({error}; RAW planes are half the size)"
                ) from error

    def _parse_term(self, text: str) -> LossTerm:
        """Parse "[WEIGHT *] NAME [= WEIGHTS_FILE]"."""
        weight_text, _, specification = (token.strip() for token in text.rpartition("*"))
        try:
            weight = float(weight_text or 1)
        except ValueError:
            weight = math.nan
        if not 0 < weight < math.inf:
            raise ValueError(
                f"the weight of {specification} must be a positive number, got {weight_text!r}"
            )
        name, _, weights_path = (token.strip() for token in specification.partition("="))
        name = name.lower().replace("_", "-")
        if name == "vgg":
            distance = partial(compute_vgg_distance, weights=weights_path or None)
            return LossTerm(weight, Metric(name, distance, False, has_weights=True))
        if name in ADVERSARIAL_LOSSES:
            if name not in self.adversaries:
                self.adversaries[name] = ADVERSARIAL_LOSSES[name]()
            return LossTerm(weight, self.adversaries[name])
        if name in LOSS_FUNCTIONS:
            return LossTerm(weight, LOSS_FUNCTIONS[name])
        loss_names = [*LOSS_FUNCTIONS, "vgg", *ADVERSARIAL_LOSSES]
        return LossTerm(weight, find(specification, others=loss_names))


def _compute_metric_loss(
    metric: Metric, predicted: Tensor, target: Tensor, mask: Tensor, raw: Raw | None
) -> Tensor:
    """Return the loss of `metric`, with each crop of a frame weighted by its valid pixel count."""
    # An empty mask would score NaN. Such a crop is scored without a mask, and has no weight.
    scoring_mask = mask | ~mask.any((-2, -1), keepdim=True)
    if raw is None or not metric.in_srgb:
        scores = metric(predicted, target, mask=scoring_mask)
    else:
        scores = metric(raw.replace(predicted), raw.replace(target), mask=scoring_mask)
    return compute_masked_mean(metric.convert_to_losses(scores)[..., None, None, None], mask)
