"""The parameters of a sensor's noise. `isp.add_noise` samples from them."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, ClassVar, Self

import torch
from torch import Tensor

from isp.core import cfa
from isp.core.batching import (
    ANY_LENGTH,
    Record,
    broadcast_to_image,
    validate_per_channel,
    validate_tensor,
)
from isp.utils.torch_compat import can_inspect
from isp.utils.types import Shape, TensorLike

if TYPE_CHECKING:
    from isp.raw.raw import Raw
    from isp.utils.types import FilePath

    Frames = Raw | FilePath | Iterable[Raw | FilePath]

# A gain g on the signal multiplies each field by g ** exponent. Other fields are invariant.
GAIN_EXPONENTS = {
    "shot": 1,
    "read": 2,
    "row_variance": 2,
    "bias": 1,
    "quantisation_step": 1,
    "fixed_variance": 2,
    "hot_level": 1,
    "dark_shading": 1,
    "amplification": 1,
}
# Other fields must be non-negative.
_VALID_RANGES = {
    "tukey_lambda": (-0.45, 1),
    "hot_share": (0, 1),
    "bias": (-torch.inf, torch.inf),
    "dark_shading": (-torch.inf, torch.inf),
}
_MIN_TUKEY_MAGNITUDE = 1e-5

# Each fixed-pattern map is hashed from its own stream.
STREAM_COUNT = 4
GAIN_STREAM, OFFSET_STREAM, HOT_MASK_STREAM, HOT_LEVEL_STREAM = range(STREAM_COUNT)

# A hot pixel's offset, as a fraction of `Noise.hot_level`, is uniform in (0.1, 1).
HOT_LEVEL_MEAN = 0.55
HOT_LEVEL_HALF_WIDTH = 0.45


class DarkFrameTable(dict[float, Tensor]):
    """Dark frames (n, 4, h, w) by ISO. They are large and read-only, so copies share them."""

    def __deepcopy__(self, _: dict[int, Any]) -> Self:
        return self


class Noise(Record):
    """Noise of variance `shot * x + read`, with the optional further terms of a real sensor.

    All values are on the normalised RAW scale, with black 0 and white 1. `shot` and `read` are the
    coefficients of a DNG NoiseProfile: they give variances, not standard deviations.

    Args:
        shot: Shot noise coefficient, which equals the signal of one electron. A scalar, or
            (..., 3) for R, G and B.
        read: Variance of the read noise, for any `tukey_lambda`. A scalar, or (..., 3).
        poisson: Whether to sample electron counts from a Poisson distribution. The default is a
            Gaussian of the same variance.
        tukey_lambda: (...) Shape parameter of the read noise, from -0.45 to 1. About 0.14 is
            Gaussian, 0 is logistic, and lower values have heavier tails. None is exactly Gaussian.
        row_variance: (...) Variance of an offset that is sampled for each sensor row of each image.
        bias: Error of the black level. A scalar, or (..., 4) for R, Gr, Gb and B.
        quantisation_step: (...) Width of the uniform noise that models quantisation.
        fixed_variance: (...) Variance of a per-pixel offset that is constant across images.
        fixed_gain_variance: (...) Variance of a per-pixel gain, with mean 1, that is constant
            across images.
        hot_share: (...) Fraction of the pixels that are hot, from 0 to 1.
        hot_level: (...) Maximum offset of a hot pixel, by default 1. The minimum is a tenth of it.
        sensor_seed: Seed of the fixed pattern and the hot pixels.
        dark_shading: (..., 4, h, w) Offsets for R, Gr, Gb and B, on a grid whose corner nodes lie
            on the corners of the full frame.
        whole_counts: Whether the result is rounded to the counts of the camera's `Levels`, and
            clipped at count 0. `read` includes the variance of that rounding.
        saturates: Whether the result is clipped at the white level, where a saturated pixel stays.
        amplification: (...) The gain that followed the rounding and the saturation; by default 1.
        iso: (...) The ISO that the terms describe. It selects a `Sensor`'s dark frames.

    Attributes:
        dark_frames: Those of the `Sensor` that this noise is from, or None. `replace` and saving
            drop them, which leaves the parametric terms.

    Raises:
        ValueError: If a value has the wrong shape, is not finite, or is outside its range. Only
            `tukey_lambda`, `bias` and `dark_shading` may be negative.
        TypeError: If `sensor_seed` is not an integer.
    """

    shapes: ClassVar[dict[str, Shape]] = {
        "shot": (3,),
        "read": (3,),
        "tukey_lambda": (),
        "row_variance": (),
        "bias": (4,),
        "quantisation_step": (),
        "fixed_variance": (),
        "fixed_gain_variance": (),
        "hot_share": (),
        "hot_level": (),
        "dark_shading": (4, ANY_LENGTH, ANY_LENGTH),
        "amplification": (),
        "iso": (),
    }
    dark_frames: DarkFrameTable | None = None

    def __init__(
        self,
        shot: TensorLike,
        read: TensorLike,
        *,
        poisson: bool | None = None,
        tukey_lambda: TensorLike | None = None,
        row_variance: TensorLike | None = None,
        bias: TensorLike | None = None,
        quantisation_step: TensorLike | None = None,
        fixed_variance: TensorLike | None = None,
        fixed_gain_variance: TensorLike | None = None,
        hot_share: TensorLike | None = None,
        hot_level: TensorLike | None = None,
        sensor_seed: int | None = None,
        dark_shading: TensorLike | None = None,
        whole_counts: bool | None = None,
        saturates: bool | None = None,
        amplification: TensorLike | None = None,
        iso: TensorLike | None = None,
    ) -> None:
        def validate_optional(name: str, values: TensorLike | None) -> Tensor | None:
            if values is None:
                return None
            return validate_tensor(name, values, self.shapes[name], name == "amplification")

        if hot_level is None and hot_share is not None:
            hot_level = 1
        self.shot = validate_per_channel("shot", shot, 3)
        self.read = validate_per_channel("read", read, 3)
        self.poisson = True if poisson else None  # A profile omits the settings that are None.
        self.tukey_lambda = validate_optional("tukey_lambda", tukey_lambda)
        self.row_variance = validate_optional("row_variance", row_variance)
        self.bias = None if bias is None else validate_per_channel("bias", bias, 4)
        self.quantisation_step = validate_optional("quantisation_step", quantisation_step)
        self.fixed_variance = validate_optional("fixed_variance", fixed_variance)
        self.fixed_gain_variance = validate_optional("fixed_gain_variance", fixed_gain_variance)
        self.hot_share = validate_optional("hot_share", hot_share)
        self.hot_level = validate_optional("hot_level", hot_level)
        if sensor_seed is not None and not isinstance(sensor_seed, int):
            raise TypeError(f"sensor_seed must be an integer, got {sensor_seed!r}")
        self.sensor_seed = sensor_seed
        self.dark_shading = validate_optional("dark_shading", dark_shading)
        self.whole_counts = True if whole_counts else None
        self.saturates = True if saturates else None
        self.amplification = validate_optional("amplification", amplification)
        self.iso = validate_optional("iso", iso)
        for name, values in self.get_tensors().items():
            minimum, maximum = _VALID_RANGES.get(name, (0, torch.inf))
            if can_inspect(values) and not ((minimum <= values) & (values <= maximum)).all():
                raise ValueError(
                    f"{name} must be from {minimum} to {maximum}, got {values.tolist()}"
                )

    @classmethod
    def from_counts(
        cls, gain_dn_per_electron: float, read_sigma_dn: float, range_dn: float
    ) -> Self:
        """Create Poisson-Gaussian noise from data sheet values in digital numbers (DN).

        Args:
            gain_dn_per_electron: Conversion gain.
            read_sigma_dn: Standard deviation of the read noise.
            range_dn: White level minus black level.

        Returns:
            The noise on the normalised RAW scale, with `poisson=True`.
        """
        return cls(gain_dn_per_electron / range_dn, (read_sigma_dn / range_dn) ** 2, poisson=True)

    @staticmethod
    def fit(images: "Frames" = (), *, dark: "Frames" = (), flat: "Frames" = ()) -> "Noise":
        """Estimate the noise of one sensor at one ISO, from `Raw` objects or RAW files.

        Args:
            images: Ordinary images, whose smooth regions give `shot` and `read`.
                `isp.estimate_noise` returns the same estimate with its intervals.
            dark: Instead of `images`, two or more dark frames, which give every term but `shot`.
            flat: With `dark`, evenly lit frames, preferably at several levels, which give `shot`.

        Returns:
            The estimated noise.

        Raises:
            ValueError: If the frames are too few or unsuitable, or differ in camera, ISO or noise.
                Also if `images` do not determine `shot` within a factor of 2, or `read` within
                the variance at 1/64 of the white level.

        Warns:
            UserWarning: If `images` determine only an upper bound of `read`.
        """
        from isp.noise.estimation import fit_noise

        return fit_noise(images, dark, flat)

    @property
    def has_fixed_pattern(self) -> bool:
        """Whether any term is tied to the sensor's pixels: fixed offsets, gains or hot pixels."""
        terms = (self.fixed_variance, self.fixed_gain_variance, self.hot_share)
        return any(term is not None for term in terms)

    @property
    def floor(self) -> Tensor:
        """(..., 3) variance at zero signal: the read, row, fixed and quantisation terms."""
        terms = [self.row_variance, self.fixed_variance]
        if self.quantisation_step is not None:
            terms.append(self.quantisation_step**2 / 12)
        floor = self.read
        for term in terms:
            if term is not None:
                floor = floor + term[..., None]
        return floor

    def amplified(self, ratio: float) -> Self:
        """Return the noise of an underexposed image after a gain restores its brightness.

        Args:
            ratio: The factor by which the light is reduced, and the signal then amplified.

        Raises:
            ValueError: If `ratio` is not positive and finite.
        """
        if not 0 < ratio < torch.inf:
            raise ValueError(f"ratio must be positive, got {ratio}")
        scaled: dict[str, Any] = {
            name: values * ratio ** GAIN_EXPONENTS.get(name, 0)
            for name, values in self.get_tensors().items()
        }
        if self.amplification is None and (self.whole_counts or self.saturates):
            scaled["amplification"] = self.shot.new_tensor(ratio)
        return self.with_values(**scaled)

    def variance(self, planes: Tensor) -> Tensor:
        """Compute the noise variance at each value of a clean image, excluding hot pixels.

        Args:
            planes: (..., 3 or 4, h, w) RGB or per-site values. Negative values count as 0.

        Returns:
            The variance, with the same layout as `planes`.
        """
        signal = planes.clamp(min=0)
        slope = broadcast_per_plane(self.shot, planes)
        if self.fixed_gain_variance is not None:
            slope = slope + broadcast_per_image(self.fixed_gain_variance, planes) * signal
        return signal * slope + broadcast_per_plane(self.floor, planes)


def broadcast_per_plane(values: Tensor, planes: Tensor) -> Tensor:
    """Reshape RGB values (..., 3) to broadcast against `planes` (..., 3 or 4, h, w)."""
    values = broadcast_to_image(values[..., None, None], 3, planes)
    return cfa.as_sites(values) if planes.shape[-3] == 4 else values


def broadcast_per_image(values: Tensor, planes: Tensor) -> Tensor:
    """Reshape one scalar per image (...) to broadcast against `planes` (..., C, h, w)."""
    return broadcast_to_image(values[..., None, None, None], 3, planes)


def compute_tukey_quantile(probability: Tensor, tukey_lambda: Tensor) -> Tensor:
    """Evaluate the quantile function of the Tukey-lambda distribution, scaled to unit variance."""
    tukey_lambda = _replace_near_zero(tukey_lambda)
    lower_term = (probability.log() * tukey_lambda).expm1()
    upper_term = ((-probability).log1p() * tukey_lambda).expm1()
    unscaled = (lower_term - upper_term) / tukey_lambda
    return unscaled / compute_tukey_variance(tukey_lambda).sqrt()


def compute_tukey_variance(tukey_lambda: Tensor) -> Tensor:
    """Return the variance of the Tukey-lambda distribution with a scale of 1."""
    lambda_64 = _replace_near_zero(tukey_lambda).double()
    beta = (2 * (lambda_64 + 1).lgamma() - (2 * lambda_64 + 2).lgamma()).exp()
    return (2 / lambda_64**2 * (1 / (1 + 2 * lambda_64) - beta)).to(tukey_lambda.dtype)


def _replace_near_zero(tukey_lambda: Tensor) -> Tensor:
    """Avoid a division by zero. At the substituted value the formulas give the logistic limit."""
    return tukey_lambda.where(tukey_lambda.abs() > _MIN_TUKEY_MAGNITUDE, _MIN_TUKEY_MAGNITUDE)
