"""The settings of a training run, validated before any data is read."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from isp.utils.extras import require_extra
from isp.utils.rng import create_rng
from isp.utils.types import Json
from isp.utils.validation import check_choice
from learned.config import WHOLE_FRAMES, ModelKind, Recipe
from learned.registry import ARCHITECTURES, build, recipe_of

DEFAULT_MINUTES = 15
MIN_CROP_SIZE = 32
MIN_IMPROVEMENT_DB = 0.1  # A smaller improvement on the calibrated camera may be chance.


class TrainingConfig(NamedTuple):
    """The settings of one run, which ends when either `minutes` or `steps` is reached.

    Attributes:
        settings: The arguments of `learned.build`.
    """

    settings: Json
    recipe: Recipe
    minutes: float | None
    steps: int | None
    validation_fraction: float
    seed: int

    @classmethod
    def from_options(
        cls,
        model_name: str,
        minutes: float | None,
        steps: int | None,
        validation_fraction: float,
        seed: int,
        options: Mapping[str, Any],
    ) -> Self:
        """Return a validated config. `options` holds `Recipe` fields and model settings."""
        require_extra("train")
        recipe = recipe_of(model_name, options.get("size", "small"), options.get("alone", False))
        default_model = build(model_name, device="meta")
        setting_names = default_model.settings.keys() - {"name", "detail_only", "crop"}
        is_upscaler = ARCHITECTURES[model_name].kind is ModelKind.UPSCALER
        if is_upscaler and "burst" in options and "burst" not in setting_names:
            raise ValueError(
                f"burst cannot be set: {model_name} always reads {default_model.burst} frame(s)"
            )
        for name in options:
            check_choice("option", name, [*Recipe._fields, *sorted(setting_names)])

        recipe_options = {name: options[name] for name in Recipe._fields if name in options}
        recipe = recipe._replace(**recipe_options)
        if minutes is None and steps is None:
            minutes = DEFAULT_MINUTES
        _validate_settings(recipe, minutes, steps, validation_fraction, seed)

        model_options = {name: options[name] for name in setting_names & options.keys()}
        settings = build(model_name, crop=recipe.crop, device="meta", **model_options).settings
        return cls(settings, recipe, minutes, steps, validation_fraction, seed)

    @property
    def min_improvement_db(self) -> float:
        """The improvement on step 0 that later weights need in order to be saved."""
        is_residual = self.settings.get("alone") is False
        return MIN_IMPROVEMENT_DB if is_residual else 0

    def as_json(self) -> Json:
        """Return all settings as the flat dict that is stored and compared on resume."""
        return {
            **self.settings,
            **self.recipe._asdict(),
            "minutes": self.minutes,
            "steps": self.steps,
            "validation": self.validation_fraction,
            "seed": self.seed,
        }


def _validate_settings(
    recipe: Recipe, minutes: float | None, steps: int | None, validation_fraction: float, seed: int
) -> None:
    create_rng(seed)  # Raises for an invalid seed.
    check_choice("optimiser", recipe.optimiser, ("adam", "adamw"))
    check_choice("alignment", recipe.align, ("dis", "pwc"))
    positive_settings = {
        "minutes": minutes,
        "steps": steps,
        "learning_rate": recipe.learning_rate,
        "frames": recipe.frames,
        "crops": recipe.crops,
    }
    for name, value in positive_settings.items():
        if value is not None and not 0 < value < math.inf:
            raise ValueError(f"{name} must be positive, got {value}")
    if not 0 <= recipe.weight_decay < math.inf:
        raise ValueError(f"weight_decay must be finite and >= 0, got {recipe.weight_decay}")
    if recipe.crop != WHOLE_FRAMES and (recipe.crop < MIN_CROP_SIZE or recipe.crop % 2):
        raise ValueError(
            f"crop must be even and at least {MIN_CROP_SIZE}, or 0 for whole frames; "
            f"got {recipe.crop}"
        )
    if not 0 < validation_fraction < 1:
        raise ValueError(
            f"validation must be a fraction between 0 and 1, got {validation_fraction}"
        )
