"""The registry of metrics, by the names that the commands and the losses accept."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from isp.metrics._ciede2000 import ciede2000
from isp.metrics._dists import dists
from isp.metrics._fsim import fsim, fsimc
from isp.metrics._lpips import lpips
from isp.metrics._pieapp import PATCH_SIZE, pieapp
from isp.metrics._psnr import clamp_psnr, psnr
from isp.metrics._ssim import ms_ssim, ssim
from isp.metrics.preprocessing import MetricInput
from isp.utils.validation import check_choice


class Metric(NamedTuple):
    """A metric function with its properties. Calling it calls `function`.

    Attributes:
        name: The name that `find` and the commands accept.
        function: The metric function, with any fixed options bound.
        higher_is_better: Whether a higher score means better quality.
        in_srgb: Whether it develops `Raw` inputs to sRGB.
        has_weights: Whether it requires a pretrained network.
    """

    name: str
    function: Callable[..., Tensor]
    higher_is_better: bool
    in_srgb: bool = True
    has_weights: bool = False

    def __call__(self, test: MetricInput, reference: MetricInput, **options: Any) -> Tensor:
        """Compute the metric.

        Args:
            test: The image or `Raw` to score.
            reference: Its reference.
            **options: Keyword arguments of `function`, such as `mask` and `scale`.

        Returns:
            One score per image.
        """
        return self.function(test, reference, **options)

    def loss(self, test: MetricInput, reference: MetricInput, **options: Any) -> Tensor:
        """Compute the metric as a loss to minimise.

        Args:
            test: The image or `Raw` to score.
            reference: Its reference.
            **options: Keyword arguments of `function`, such as `mask` and `scale`.

        Returns:
            A scalar: the batch mean of the score if lower is better, and otherwise of 1 minus
            the score. For PSNR it is minus the mean score, with each score capped at 107 dB.
        """
        return self.convert_to_losses(self(test, reference, **options)).mean()

    def convert_to_losses(self, scores: Tensor) -> Tensor:
        """Convert scores to values to minimise.

        Args:
            scores: Scores of this metric, of any shape.

        Returns:
            The term of `loss` for each score.
        """
        if self.name == "psnr":
            return -self.clamp_scores(scores)
        return 1 - scores if self.higher_is_better else scores

    def clamp_scores(self, scores: Tensor) -> Tensor:
        """Bound scores for a mean, a correlation or a loss.

        Args:
            scores: Scores of this metric, of any shape.

        Returns:
            For PSNR, the scores capped at 107 dB. For any other metric, `scores`.
        """
        return clamp_psnr(scores, keep_tensor=True) if self.name == "psnr" else scores

    def load(self) -> None:
        """Load any pretrained weights now, so that a long job fails before it starts.

        Raises:
            OSError: If the weights cannot be read or downloaded.
            ValueError: If the weights file belongs to another network.
        """
        if self.has_weights:
            image = torch.zeros(3, PATCH_SIZE, PATCH_SIZE)  # Large enough for every network.
            with torch.no_grad():
                self(image, image)


_METRICS = {
    metric.name: metric
    for metric in (
        Metric("psnr", psnr, higher_is_better=True, in_srgb=False),
        Metric("ssim", ssim, higher_is_better=True, in_srgb=False),
        Metric("ssim-grey", partial(ssim, grey=True), higher_is_better=True),
        Metric("ms-ssim", ms_ssim, higher_is_better=True, in_srgb=False),
        Metric("ms-ssim-grey", partial(ms_ssim, grey=True), higher_is_better=True),
        Metric("fsim", fsim, higher_is_better=True),
        Metric("fsimc", fsimc, higher_is_better=True),
        Metric("ciede2000", ciede2000, higher_is_better=False),
        Metric("lpips-vgg", partial(lpips, net="vgg"), higher_is_better=False, has_weights=True),
        Metric("lpips-alex", partial(lpips, net="alex"), higher_is_better=False, has_weights=True),
        Metric("dists", dists, higher_is_better=False, has_weights=True),
        Metric("pieapp", pieapp, higher_is_better=False, has_weights=True),
    )
}
_NAME_ALIASES = {"lpips": "lpips-vgg"}


def names() -> list[str]:
    """List the registered metrics.

    Returns:
        The names that `find` accepts.
    """
    return list(_METRICS)


def find(text: str | Metric, *, others: Collection[str] = ()) -> Metric:
    """Look up a metric by name.

    Args:
        text: A name from `names()`, in any letter case and with "-" or "_"; or "NAME=FILE", with
            the path of the metric's weights. A `Metric` is returned unchanged.
        others: Additional loss names that the caller accepts, to list in the error message.

    Returns:
        The metric, with any weights path bound.

    Raises:
        ValueError: If the name is unknown, or a path is given for a metric without weights.

    Examples:
        >>> find("MS_SSIM").name, find("lpips").name
        ('ms-ssim', 'lpips-vgg')
    """
    if isinstance(text, Metric):
        return text
    name, _, weights_path = (field.strip() for field in str(text).partition("="))
    name = name.lower().replace("_", "-")
    name = _NAME_ALIASES.get(name, name)
    if name not in _METRICS:
        check_choice("loss" if others else "metric", name, [*others, *_METRICS])
        raise ValueError(f"{name!r} is a loss, not a metric")
    metric = _METRICS[name]
    if not weights_path:
        return metric
    if not metric.has_weights:
        raise ValueError(f"{name} takes no weights file, got {weights_path!r}")
    return metric._replace(function=partial(metric.function, weights=weights_path))
