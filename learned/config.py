"""The types of the registry's entries."""

from collections.abc import Callable, Mapping
from enum import Enum, auto
from types import MappingProxyType
from typing import Any, NamedTuple

from torch import nn

# What an architecture's layers were derived from. Neither makes a score a reproduction.
FOLLOWS_CODE = "released code"
FOLLOWS_DESCRIPTION = "description only"

WHOLE_FRAMES = 0  # The `Recipe.crop` that disables cropping.
# Far above any published network's. Some options repeat a computation without adding weights.
MAX_OPTION_VALUE = 4096
MAX_OPTION_LENGTH = 64


class Recipe(NamedTuple):
    """The hyperparameters of training.

    Attributes:
        loss: A loss name, or a weighted sum such as "l1 + 0.1*ssim".
        learning_rate: The peak of the learning-rate schedule.
        crop: The height and width of a crop, in pixels; 0 for whole frames.
        frames: The number of images in a batch.
        crops: The number of crops from each of those images.
        optimiser: "adam", or "adamw" for decoupled weight decay.
        weight_decay: The optimiser's weight decay.
        align: The flow that aligns the pairs: "dis", or "pwc" for PWC-Net after colour mapping.
    """

    loss: str = "log-mse"
    learning_rate: float = 2e-3
    crop: int = 128
    frames: int = 4
    crops: int = 1
    optimiser: str = "adam"
    weight_decay: float = 0.0
    align: str = "dis"


class ModelKind(Enum):
    """The family of an architecture, which determines how it is built and trained."""

    RESIDUAL = auto()  # A `Model` that corrects its camera.
    DIRECT_MAPPING = auto()  # A `Model` whose network uses no camera: the methods of AIM 2022.
    UPSCALER = auto()
    FLOW = auto()


class ModelVariant(NamedTuple):
    """One size of an architecture.

    Attributes:
        recipe: The default recipe.
        options: The network's options that differ from its constructor's defaults.
        standalone_recipe: Replaces `recipe` for a residual network built with `alone=True`.
    """

    recipe: Recipe = Recipe()
    options: Mapping[str, Any] = MappingProxyType({})
    standalone_recipe: Recipe | None = None


class Architecture(NamedTuple):
    """An entry of the registry.

    Attributes:
        network: The network's class. The registry supplies its arguments that have no default.
        small: The size that suits a CPU.
        published: The size in the source, which is also the constructor's defaults.
        parameters: The parameter count that the source reports, if any.
        follows: `FOLLOWS_CODE` or `FOLLOWS_DESCRIPTION`; "" for this library's own designs.
        directions: The supported directions. The first is the default.
        predicts_shots: Whether the model has a `ShotPredictor`.
        ensemble: Whether self-ensembling is enabled by default.
        kind: Assigned by the registry.
    """

    description: str
    network: Callable[..., nn.Module] | None
    small: ModelVariant = ModelVariant()
    published: ModelVariant | None = None
    parameters: float | None = None
    source: str = ""
    follows: str = ""
    directions: tuple[str, ...] = ("reverse",)
    predicts_shots: bool = False
    ensemble: bool = False
    kind: ModelKind | None = None


def validate_option(option: str, value: Any, expects_list: bool) -> None:
    """Raise a ValueError unless `value` is a positive integer, or a list of them, within limits."""
    is_list = isinstance(value, list | tuple)
    items = value if is_list else [value]
    are_positive_integers = all(isinstance(item, int) and item > 0 for item in items)
    if is_list != expects_list or not items or not are_positive_integers:
        expected = "a list of positive integers" if expects_list else "a positive integer"
        raise ValueError(f"{option} must be {expected}, got {value!r:.80}")
    if len(items) > MAX_OPTION_LENGTH:
        raise ValueError(f"{option} must have at most {MAX_OPTION_LENGTH} items, got {len(items)}")
    if max(items) > MAX_OPTION_VALUE:
        raise ValueError(f"{option} must be at most {MAX_OPTION_VALUE}, got {value!r:.80}")
