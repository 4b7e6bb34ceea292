"""An adapter from a flow network to the `flow=` of `isp.align`, `isp.calibrate` and training."""

import zlib
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from isp.alignment import Flow
from learned.flow.colour_transfer import match_histograms, transfer_colours
from learned.flow.ops import visible


@dataclass(frozen=True)
class Aligner:
    """A flow estimator that returns NaN at occluded and out-of-frame pixels.

    `isp.align` ignores those pixels.

    Args:
        flow: A flow estimator, such as `learned.load("pwc-small")`. It is run in both directions.
        match_colours: Transfer the second image's colours to the first image beforehand, by a
            global colour map and then histogram matching. Use it for networks not trained on RAW.
    """

    flow: Flow
    match_colours: bool = False

    def __call__(self, first: Tensor, second: Tensor) -> Tensor:
        """Estimate the flow from `first` to `second`.

        Args:
            first: Float images (B, 3, H, W) in [0, 1].
            second: Float images of the same shape.

        Returns:
            The flow (B, 2, H, W) in pixels, x then y, with NaN where `visible` is False.
        """
        if self.match_colours:
            first = match_histograms(transfer_colours(first, second), second)
        forward_flow = self.flow(first, second)
        backward_flow = self.flow(second, first)
        return forward_flow.where(visible(forward_flow, backward_flow), torch.nan)


def get_flow_name(flow: Flow | None) -> str:
    """Return an identifier of a flow estimator and its weights that is stable across processes."""
    if flow is None:
        return "none"
    if isinstance(flow, Aligner):
        suffix = " on matched colours" if flow.match_colours else ""
        return get_flow_name(flow.flow) + suffix
    if isinstance(flow, nn.Module):
        weight_bytes = b"".join(weight.numpy(force=True).tobytes() for weight in flow.parameters())
        return f"{type(flow).__name__} {zlib.crc32(weight_bytes)}"
    return getattr(flow, "__name__", type(flow).__name__)
