"""Pooling and normalisation whose statistics on a full frame match those on a training crop."""

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm


class WindowMean(nn.Module):
    """Global average pooling that becomes a sliding mean on inputs larger than `window`.

    This is test-time local conversion (Chu, Chen, Chen and Lu, ECCV 2022). The output is
    (B, C, h, w), with length 1 along each axis that is no longer than `window`.

    Args:
        window: The window's size in pixels. Near a border it is shifted inwards, not truncated.
    """

    def __init__(self, window: int) -> None:
        super().__init__()
        self.window = max(window, 1)

    def forward(self, x: Tensor) -> Tensor:
        if max(x.shape[-2:]) <= self.window:
            return x.mean((-2, -1), keepdim=True)
        # In the channels-last layout, cumsum is vectorised along both spatial axes.
        means = x.permute(0, 2, 3, 1).float()
        window_indices = []
        for axis in (1, 2):
            length = means.shape[axis]
            window = min(self.window, length)
            window_count = length - window + 1
            cumulative = means.cumsum(axis)
            first_values = means.narrow(axis, 0, window_count)
            sums_to_last = cumulative.narrow(axis, window - 1, window_count)
            sums_to_first = cumulative.narrow(axis, 0, window_count)
            means = (sums_to_last - sums_to_first + first_values) / window
            output_length = length if window_count > 1 else 1
            starts = torch.arange(output_length, device=x.device) - window // 2
            window_indices.append(starts.clamp(0, window_count - 1))
        row_indices, column_indices = window_indices
        pixel_means = means.index_select(2, column_indices).index_select(1, row_indices)
        return pixel_means.permute(0, 3, 1, 2).to(x.dtype)


class InstanceNorm(nn.Module):
    """Affine instance normalisation, with statistics from a `WindowMean`."""

    def __init__(self, channels: int, window: int) -> None:
        super().__init__()
        self.mean = WindowMean(window)
        self.weight = nn.Parameter(torch.ones(channels, 1, 1))
        self.bias = nn.Parameter(torch.zeros(channels, 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        values = x.float()
        mean = self.mean(values)
        variance = (self.mean(values * values) - mean * mean).clamp(min=0)
        scale = self.weight * (variance + 1e-4).rsqrt()
        return torch.addcmul(self.bias - mean * scale, values, scale).to(x.dtype)


class ChannelNorm(nn.LayerNorm):
    """Layer normalisation over the channels of each pixel."""

    def forward(self, x: Tensor) -> Tensor:
        x = x.permute(0, 2, 3, 1)
        normalised = layer_norm(x, self.normalized_shape, self.weight, self.bias, self.eps)
        return normalised.permute(0, 3, 1, 2)
