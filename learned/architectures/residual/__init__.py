"""Networks that predict a residual on a camera's output.

Each maps features (B, inputs, h, w) to (B, outputs, h, w), and is initialised to output 0.
"""

from learned.architectures.base import Network
from learned.architectures.residual.localnet import LocalNet
from learned.architectures.residual.nafnet import NafNet
from learned.architectures.residual.tiny import TinyNet
from learned.architectures.residual.unet import UNet

__all__ = ["LocalNet", "NafNet", "Network", "TinyNet", "UNet"]
