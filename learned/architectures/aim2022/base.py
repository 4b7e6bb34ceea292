"""The base class, input and training batch that the AIM 2022 methods share."""

from collections.abc import Callable
from functools import cached_property
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from isp.core.cfa import SITE_COLOURS
from isp.stages import Demosaic, UpiGamma, UpiTone
from learned.architectures.base import Network
from learned.config import Recipe

CPU_RECIPE = Recipe("l1", 2e-3, crop=64, frames=6)  # The base of the small variants' recipes.
# The initial output. Starting from 0, an SSIM loss can equally converge to the negated image.
OUTPUT_BIAS = 0.15


class NetworkInput(NamedTuple):
    """sRGB or bilinearly demosaiced RAW images, aligned so that the top-left cell is RGGB."""

    pixels: Tensor  # (B, 3, H, W) in [0, 1].
    coordinates: Tensor  # (B, 2, H, W): each pixel's position on the sensor, in [-1, 1].
    overview: Tensor  # (B, 3, n, n): a thumbnail of the full frame, even if `pixels` is a crop.


class MethodBatch:
    """A training batch, with the recipe's loss functions.

    Args:
        srgb: The input of the reverse direction.
        planes: The target RAW (B, 4, H/2, W/2).
        build_raw_input: Computes the `raw` property, which only some methods need.
        mask: (B, 1, H, W), True at the pixels where the RAW and the sRGB correspond.
        raw_loss: The loss of (prediction, target) in RAW, either as planes or demosaiced.
        srgb_loss: The loss of (prediction, target) in sRGB.
    """

    def __init__(
        self,
        srgb: NetworkInput,
        planes: Tensor,
        build_raw_input: Callable[[], NetworkInput],
        mask: Tensor,
        raw_loss: Callable[[Tensor, Tensor], Tensor],
        srgb_loss: Callable[[Tensor, Tensor], Tensor],
    ) -> None:
        self.srgb = srgb
        self.planes = planes
        self.raw_loss = raw_loss
        self.srgb_loss = srgb_loss
        self._build_raw_input = build_raw_input
        self._mask = mask

    @cached_property
    def raw(self) -> NetworkInput:
        """The target RAW, as the input of the forward direction."""
        return self._build_raw_input()

    def compute_masked_mean(self, errors: Tensor) -> Tensor:
        """Return the mean of `errors` (B, C, H, W) over the pixels where the mask is True."""
        return (errors.mean(1, keepdim=True) * self._mask).sum() / self._mask.sum().clamp(min=1)


class Method(Network):
    """A published network that maps an sRGB `NetworkInput` to RAW planes without a camera.

    Attributes:
        is_global: Whether it uses global statistics that a sliding window cannot replace. It then
            runs on tiles of about the training crop size.
        stride: Its downsampling factor outside any `EncoderDecoder`.
    """

    is_global: ClassVar[bool] = False
    stride: ClassVar[int] = 1

    def predict_srgb(self, raw: NetworkInput) -> Tensor:
        """Return sRGB (B, 3, H, W). Methods that support the forward direction override this."""
        raise NotImplementedError(f"{type(self).__name__} supports only direction='reverse'")

    def compute_loss(self, batch: MethodBatch) -> Tensor:
        """Return the scalar training loss."""
        return batch.raw_loss(self(batch.srgb), batch.planes)


def sample_bayer_planes(linear: Tensor) -> Tensor:
    """Return the RGGB planes (B, 4, H/2, W/2) of `linear` (B, 3, H, W)."""
    cells = linear.unflatten(3, (-1, 2)).unflatten(2, (-1, 2))
    planes = []
    for site, colour in enumerate(SITE_COLOURS):
        row, column = divmod(site, 2)
        planes.append(cells[:, colour, :, row, :, column])
    return torch.stack(planes, 1)


def demosaic_planes(planes: Tensor, method: str = "bilinear") -> Tensor:
    """Return (B, 3, 2h, 2w) in the channels-last layout, from RGGB `planes` (B, 4, h, w)."""
    linear: Tensor = Demosaic(method)(torch.pixel_shuffle(planes, 2))
    return linear.contiguous(memory_format=torch.channels_last)


def linearise_srgb(srgb: Tensor) -> Tensor:
    """Invert UPI's tone curve and gamma."""
    return UpiGamma().decode(UpiTone().decode(srgb))


def normalise_srgb(srgb: Tensor) -> Tensor:
    """Rescale to roughly zero mean and unit variance, which speeds up short training runs."""
    return srgb * 4 - 2
