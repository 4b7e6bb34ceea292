"""Argument validation and error formatting."""

from collections.abc import Collection, Sequence
from difflib import get_close_matches

import numpy as np

from isp.utils.types import Range

MAX_PIXELS = 250_000_000  # A larger size more probably comes from a corrupt header.


def check_choice(kind: str, name: object, choices: Collection[str]) -> None:
    """Raise a ValueError that lists `choices` and the closest match, unless `name` is one of them.

    `kind` describes `name` in the message, for example "Bayer pattern".
    """
    if isinstance(name, str) and name in choices:
        return
    by_lower_case = {choice.lower(): choice for choice in choices}
    matches = get_close_matches(str(name).lower(), by_lower_case, n=1)
    hint = f" (did you mean {by_lower_case[matches[0]]!r}?)" if matches else ""
    raise ValueError(f"unknown {kind} {name!r}{hint}; choose from {', '.join(choices)}")


def validate_names(kind: str, names: Sequence[str], choices: Collection[str]) -> list[str]:
    """Return a name or a sequence of names as a list.

    Raises:
        ValueError: If `names` is empty, or has a name that is not in `choices`.
    """
    name_list = [names] if isinstance(names, str) else list(names)
    if not name_list:
        check_choice(kind, "", choices)
    for name in name_list:
        check_choice(kind, name, choices)
    return name_list


def check_image_size(height: int, width: int) -> None:
    """Raise a ValueError if an image of this size is empty or has more than `MAX_PIXELS`."""
    if height < 1 or width < 1:
        raise ValueError(f"the image is empty: {width}x{height} pixels")
    if height * width > MAX_PIXELS:
        raise ValueError(
            f"{width}x{height} pixels is over the limit of {MAX_PIXELS // 10**6} megapixels"
        )


def format_error(error: Exception) -> str:
    """Return the user-facing message for an exception."""
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename}: {error.strerror}"
    return str(error) or type(error).__name__


def validate_range(
    name: str, value: Range, minimum: float, maximum: float = 1e9
) -> tuple[float, float]:
    """Convert a number or a pair to (low, high).

    Raises:
        ValueError: Unless `minimum <= low <= high <= maximum`.
    """
    bounds = np.ravel(value).astype(float)
    if len(bounds) not in (1, 2) or not minimum <= bounds[0] <= bounds[-1] <= maximum:
        raise ValueError(
            f"{name} must be a number or a range (low, high) within {minimum:g} to {maximum:g}, "
            f"got {value!r}"
        )
    return float(bounds[0]), float(bounds[-1])
