"""RISP, by 0noise: tone, colour shift and lens shading, each applied multiplicatively."""

from functools import partial

from torch import Tensor, nn

from learned.architectures.aim2022.base import CPU_RECIPE, Method, NetworkInput
from learned.config import FOLLOWS_CODE, Architecture, ModelVariant, Recipe
from learned.layers.basic import Residual, build_conv, build_conv_stack


class Risp(Method):
    """The smallest of the challenge's networks."""

    def __init__(self, width: int = 36) -> None:
        super().__init__()
        build_stack = partial(build_conv_stack, activation=nn.SiLU)

        def build_block() -> nn.Module:
            body = Residual(*build_stack(width, 2 * width), build_conv(2 * width, width))
            return nn.Sequential(body, nn.SiLU())

        self.project = build_stack(3, width, kernel_size=1)
        self.tone = build_stack(
            width, width, width, width, kernel_size=1, end=[build_conv(width, width, 1)]
        )
        self.colour = build_stack(width, width, width, width, end=[build_conv(width, width, 1)])
        self.shading = build_stack(
            width, width, width, end=[build_conv(width, width), nn.Sigmoid()]
        )
        self.first = build_block()
        self.second = build_block()
        self.mosaic = nn.Conv2d(width, 4, kernel_size=2, stride=2)
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d) and layer.padding != (0, 0):
                layer.padding_mode = "reflect"

    def forward(self, srgb: NetworkInput) -> Tensor:
        features = self.project(srgb.pixels)
        y = self.first(features * self.tone(features))
        y = self.second(y * self.colour(features))
        planes: Tensor = self.mosaic(y * self.shading(features))
        return planes


ENTRY = Architecture(
    "Tone, colour shift and shading as products of features.",
    Risp,
    small=ModelVariant(CPU_RECIPE._replace(crop=32, frames=8, learning_rate=4e-3), {"width": 16}),
    published=ModelVariant(Recipe("l1 + vgg", 1e-4, crop=250)),
    parameters=0.171e6,
    source="0noise, AIM 2022",
    follows=FOLLOWS_CODE,
)
