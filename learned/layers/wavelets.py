"""The orthonormal Haar transform, and a U-Net that resamples with it."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from learned.layers.basic import Lambda, build_conv
from learned.layers.encoder_decoder import EncoderDecoder


def apply_haar(x: Tensor) -> Tensor:
    """Return the subbands (B, 4C, h/2, w/2): low-pass, then x, y and diagonal differences."""
    cells = x.permute(0, 2, 3, 1).unflatten(2, (-1, 2)).unflatten(1, (-1, 2))
    top_row, bottom_row = cells.unbind(2)
    subbands = _apply_butterfly(*top_row.unbind(3), *bottom_row.unbind(3))
    return torch.cat(subbands, -1).permute(0, 3, 1, 2)


def invert_haar(x: Tensor) -> Tensor:
    """Return (B, C/4, 2h, 2w) from the subbands of `apply_haar`."""
    subbands = x.permute(0, 2, 3, 1).chunk(4, -1)
    top_left, top_right, bottom_left, bottom_right = _apply_butterfly(*subbands)
    top_row = torch.stack([top_left, top_right], 3)
    bottom_row = torch.stack([bottom_left, bottom_right], 3)
    cells = torch.stack([top_row, bottom_row], 2)
    return cells.flatten(3, 4).flatten(1, 2).permute(0, 3, 1, 2)


def _apply_butterfly(a: Tensor, b: Tensor, c: Tensor, d: Tensor) -> list[Tensor]:
    """Transform the 2x2 cell [[a, b], [c, d]]. The transform is its own inverse."""
    sums = (a + b, c + d)
    differences = (a - b, c - d)
    return [(top + sign * bottom) / 2 for sign in (1, -1) for top, bottom in (sums, differences)]


def build_wavelet_unet(
    widths: Sequence[int], build_group: Callable[[int, int], nn.Module]
) -> EncoderDecoder:
    """Return LiteISPNet (Zhang et al., ICCV 2021).

    Args:
        widths: Three channel counts, finest first. The input and the output have the first.
        build_group: Builds a residual group from its channel count and its level, where level n
            has 1 / 2**n of the input's resolution.
    """
    if len(widths) != 3:
        raise ValueError(f"widths must have 3 elements, got {list(widths)}")
    fine, middle, coarse = widths
    return EncoderDecoder(
        [fine, fine, middle, coarse],
        encoders=[
            nn.Sequential(build_conv(fine, fine), build_group(fine, 0), build_conv(fine, fine)),
            nn.Sequential(build_conv(4 * fine, fine), build_group(fine, 1)),
            nn.Sequential(build_conv(4 * fine, middle), build_group(middle, 2)),
            nn.Sequential(
                build_conv(4 * middle, coarse),
                build_group(coarse, 3),
                build_group(coarse, 3),
                build_conv(coarse, 4 * middle),
            ),
        ],
        decoders=[
            nn.Sequential(build_group(fine, 0), build_conv(fine, fine)),
            nn.Sequential(build_group(fine, 1), build_conv(fine, 4 * fine)),
            nn.Sequential(build_group(middle, 2), build_conv(middle, 4 * fine)),
        ],
        build_downsampler=lambda *_: Lambda(apply_haar),
        build_upsampler=lambda *_: Lambda(invert_haar),
    )
