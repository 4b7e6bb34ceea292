"""Constructors of single layers, and simple containers."""

from collections.abc import Callable, Sequence
from itertools import pairwise

from torch import Tensor, nn

ModuleFactory = Callable[[], nn.Module]


def build_conv(
    in_channels: int,
    out_channels: int,
    kernel_size: int = 3,
    *,
    stride: int = 1,
    dilation: int = 1,
    groups: int = 1,
    bias: bool = True,
) -> nn.Conv2d:
    """Return a convolution, padded so that the output size is the input size over `stride`."""
    # The backward pass of a strided 1x1 convolution can crash torch in the channels-last layout.
    assert kernel_size > 1 or stride == 1
    padding = kernel_size // 2 * dilation
    return nn.Conv2d(
        in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias
    )


def build_projection(in_channels: int, out_channels: int, stride: int) -> nn.Module:
    """Return the equivalent of a strided 1x1 convolution, which `build_conv` rejects."""
    return nn.Sequential(nn.MaxPool2d(1, stride), build_conv(in_channels, out_channels, 1))


def build_relu() -> nn.Module:
    """Return an in-place ReLU."""
    return nn.ReLU(inplace=True)


def build_leaky_relu() -> nn.Module:
    """Return an in-place leaky ReLU with a negative slope of 0.1."""
    return nn.LeakyReLU(0.1, inplace=True)


def zero_init[Layer: nn.Module](layer: Layer, bias: float = 0) -> Layer:
    """Set the weights of `layer` to 0 and its biases to `bias`, and return it."""
    for name, parameter in layer.named_parameters():
        nn.init.constant_(parameter, bias if name.endswith("bias") else 0)
    return layer


def build_conv_stack(
    *widths: int,
    kernel_size: int = 3,
    stride: int = 1,
    activation: ModuleFactory = build_relu,
    bias: bool = True,
    end: Sequence[nn.Module] = (),
) -> nn.Sequential:
    """Return a convolution and an activation for each consecutive pair of `widths`, then `end`."""
    layers: list[nn.Module] = []
    for in_channels, out_channels in pairwise(widths):
        conv = build_conv(in_channels, out_channels, kernel_size, stride=stride, bias=bias)
        # The default initialisation attenuates the signal at every layer.
        nn.init.kaiming_normal_(conv.weight)
        layers += [conv, activation()]
    return nn.Sequential(*layers, *end)


def repeat_block(count: int, build_block: ModuleFactory) -> nn.Sequential:
    """Return a sequence of `count` blocks that share no weights."""
    return nn.Sequential(*[build_block() for _ in range(count)])


class Residual(nn.Sequential):
    """A sequence of layers with an additive skip connection around it."""

    def forward(self, x: Tensor) -> Tensor:
        residual = x
        for layer in self:
            residual = layer(residual)
        return x + residual


class Lambda(nn.Module):
    """A layer that calls a function."""

    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, x: Tensor) -> Tensor:
        return self.function(x)
