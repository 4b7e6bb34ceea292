"""Formulas in plain arithmetic, which torch runs on tensors and the kernels compile for scalars."""

from typing import Any

# 1, and twice the C1 and C2 of Wang et al. They are an argument, so that a kernel can pass float32.
SSIM_CONSTANTS = (1.0, 2 * 0.01**2, 2 * 0.03**2)


def reflect_coordinate(coordinate: Any, last: Any) -> Any:
    """Reflect a coordinate into [0, `last`]. Beyond one reflection the result is negative."""
    return last - abs(last - abs(coordinate))


def compute_ssim_moments(a: Any, b: Any, constants: Any) -> tuple[Any, Any, Any, Any]:
    """Return the four values that SSIM blurs: those of a + b - 1 and a - b, and their squares.

    The moments of a and b themselves would need five.
    """
    total, difference = a + b - constants[0], a - b
    return total, difference, total * total, difference * difference


def compute_ssim(blurred_moments: Any, include_luminance: bool, constants: Any) -> Any:
    """Return SSIM, or its contrast and structure terms alone, from the blurred moments."""
    total, difference, total_squared, difference_squared = blurred_moments
    one, c1, c2 = constants
    mean_error = difference * difference
    luminance = (total + one) * (total + one) + c1
    contrast = total_squared - total * total + c2
    error_variance = difference_squared - mean_error
    numerator, denominator = contrast - error_variance, contrast + error_variance
    if include_luminance:
        return numerator * (luminance - mean_error) / (denominator * (luminance + mean_error))
    return numerator / denominator
