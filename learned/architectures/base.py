"""The base class that describes a network's geometry for padding and tiling."""

from torch import nn

from learned.layers.encoder_decoder import EncoderDecoder, compute_receptive_radius
from learned.layers.normalisation import WindowMean


class Network(nn.Module):
    """A network whose geometry is measured in the pixels, or Bayer cells, of its input.

    The registry injects the constructor parameters that have no default, such as the pooling
    `window`, by name. Those with a default are the model's options, and are saved with it.
    """

    @property
    def size_multiple(self) -> int:
        """The number by which the input's height and width must be divisible."""
        unets = (module for module in self.modules() if isinstance(module, EncoderDecoder))
        return max((unet.size_multiple for unet in unets), default=1)

    @property
    def receptive_radius(self) -> int:
        """An upper bound on the receptive field's radius, excluding `WindowMean` layers."""
        return compute_receptive_radius(self)

    @property
    def window(self) -> int:
        """The size of the largest `WindowMean` window, or 0 if there is none."""
        pools = (module for module in self.modules() if isinstance(module, WindowMean))
        return max((pool.window for pool in pools), default=0)
