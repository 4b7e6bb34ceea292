"""An image-adaptive global colour map."""

from torch import Tensor, nn

from learned.layers.basic import build_conv, zero_init

HIDDEN_LAYER_COUNT = 3


class GlobalColourMap(nn.Module):
    """A pointwise network, modulated by pooled features of a guide (Zhang et al., ICCV 2021)."""

    def __init__(self, guide_channels: int = 6, hidden_channels: int = 64) -> None:
        super().__init__()
        encoder_channels = max(hidden_channels // 2, 1)
        self.guide = nn.Sequential(
            build_conv(guide_channels, encoder_channels, 7, stride=2),
            nn.ReLU(),
            build_conv(encoder_channels, encoder_channels),
            nn.ReLU(),
            build_conv(encoder_channels, encoder_channels),
            nn.AdaptiveAvgPool2d(1),
            build_conv(encoder_channels, hidden_channels, 1),
        )
        self.first = nn.Sequential(build_conv(3, hidden_channels, 1), nn.ReLU())
        self.rest = nn.Sequential()
        for _ in range(HIDDEN_LAYER_COUNT):
            self.rest.extend([build_conv(hidden_channels, hidden_channels, 1), nn.ReLU()])
        self.rest.append(zero_init(build_conv(hidden_channels, 3, 1)))

    def forward(self, source: Tensor, guide: Tensor) -> Tensor:
        """Map the colours of `source` (B, 3, H, W), given `guide` (B, guide_channels, h, w)."""
        features = self.first(source * 4 - 2)
        residual: Tensor = self.rest(features * (1 + self.guide(guide)))
        return source + residual
