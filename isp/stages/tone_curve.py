"""A tone curve that is monotonic by construction."""

from typing import ClassVar, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn.functional import pad

from isp.core.batching import ANY_LENGTH, broadcast_to_image, validate_tensor
from isp.stages.base import Curve
from isp.utils.types import Shape, TensorLike


class ToneCurve(Curve):
    """An increasing curve from (0, 0) to (1, 1) on linear light, the same for R, G and B.

    It is a rational-quadratic spline (Gregory and Delbourgo 1982), which is monotonic for any
    parameters and has a closed-form inverse. The knots of its n segments are at `(k / n) ** 2`, so
    they are denser in the shadows. Outside [0, 1] it is extrapolated linearly.

    Args:
        log_slopes: (..., n) natural log of each segment's mean slope, up to a common constant.
            Zeros give the identity.

    Raises:
        ValueError: If `log_slopes` is not finite, or has fewer than 2 segments.
    """

    shapes: ClassVar[dict[str, Shape]] = {"log_slopes": (ANY_LENGTH,)}
    log_slopes: Tensor

    def __init__(self, log_slopes: TensorLike = (0.0,) * 16) -> None:
        super().__init__()
        self.register_tensor("log_slopes", validate_tensor("log_slopes", log_slopes, (ANY_LENGTH,)))
        if self.log_slopes.shape[-1] < 2:
            raise ValueError(
                f"log_slopes must have at least 2 segments, got {self.log_slopes.shape[-1]}"
            )

    @classmethod
    def through(cls, inputs: ArrayLike, outputs: ArrayLike, segments: int = 16) -> Self:
        """Create a curve whose knots lie on the linear interpolation of some control points.

        Args:
            inputs: Increasing input values between 0 and 1, in linear light.
            outputs: The corresponding output values. (0, 0) and (1, 1) are added as endpoints.
            segments: The number of spline segments.

        Returns:
            The curve.

        Raises:
            ValueError: If the points are not increasing.
        """
        knots = np.linspace(0, 1, segments + 1) ** 2
        x, y = (np.r_[0, np.ravel(points), 1] for points in (inputs, outputs))
        increments = np.diff(np.interp(knots, x, y))
        if (np.diff(x) < 0).any() or not (increments > 0).all():
            raise ValueError("inputs and outputs must increase from (0, 0) to (1, 1)")
        return cls(np.log(increments / np.diff(knots)))

    def encode(self, x: Tensor) -> Tensor:
        return self._evaluate_spline(x, is_inverse=False)

    def decode(self, x: Tensor) -> Tensor:
        return self._evaluate_spline(x, is_inverse=True)

    def _evaluate_spline(self, x: Tensor, is_inverse: bool) -> Tensor:
        log_slopes = broadcast_to_image(self.log_slopes, 1, x)
        inputs, outputs, slopes, tangents = _compute_knots(log_slopes)
        source, target = (outputs, inputs) if is_inverse else (inputs, outputs)
        values = x.flatten(max(x.ndim - 3, 0)).to(log_slopes.dtype)
        clipped = values.clamp(0, 1)

        def expand_to_batch(table: Tensor) -> Tensor:
            return table.expand(*values.shape[:-1], -1)

        interior_knots = expand_to_batch(source[..., 1:-1]).contiguous()
        segment = torch.searchsorted(interior_knots, clipped.contiguous(), right=True)

        def gather_endpoints(table: Tensor) -> tuple[Tensor, Tensor]:
            table = expand_to_batch(table)
            return table.gather(-1, segment), table[..., 1:].gather(-1, segment)

        low, high = gather_endpoints(source)
        low_tangent, high_tangent = gather_endpoints(tangents)
        slope = expand_to_batch(slopes).gather(-1, segment)
        t = (clipped - low) / (high - low)
        if is_inverse:
            # The root in [0, 1] of the quadratic equation that the other branch defines.
            linear_term = low_tangent * (1 - t) - high_tangent * t
            complement = linear_term + (linear_term**2 + 4 * slope**2 * t * (1 - t)).sqrt()
            fraction = 2 * slope * t / (2 * slope * t + complement)
        else:
            numerator = t * (slope * t + low_tangent * (1 - t))
            fraction = numerator / (numerator + (1 - t) * (slope * (1 - t) + high_tangent * t))
        tangent = torch.where(values > 1, high_tangent, low_tangent)
        excess = values - clipped
        extrapolation = excess / tangent if is_inverse else excess * tangent
        return (torch.lerp(*gather_endpoints(target), fraction) + extrapolation).reshape(x.shape)


def _compute_knots(log_slopes: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return the knots' inputs and outputs, the segments' slopes and the knots' tangents."""
    segment_count = log_slopes.shape[-1]
    knot_indices = torch.arange(segment_count + 1, device=log_slopes.device).to(log_slopes)
    inputs = (knot_indices / segment_count) ** 2
    slopes = log_slopes.softmax(-1)
    outputs = pad((slopes * inputs.diff()).cumsum(-1), (1, 0))
    slopes = slopes / outputs[..., -1:]
    outputs = outputs / outputs[..., -1:]
    interior_tangents = (slopes[..., :-1] * slopes[..., 1:]).sqrt()
    # The end tangents are extrapolated geometrically, so the outer segments have no inflection.
    first_tangent = slopes[..., :1] ** 2 / interior_tangents[..., :1]
    last_tangent = slopes[..., -1:] ** 2 / interior_tangents[..., -1:]
    tangents = torch.cat([first_tangent, interior_tangents, last_tangent], -1)
    return inputs, outputs, slopes, tangents
