"""`Sensor`: the distribution of the RAW that one real sensor records."""

from collections.abc import Sequence
from copy import copy
from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np
import torch

from isp.cameras.camera import Camera
from isp.cameras.iso_noise import MAX_ISO, IsoNoise, NoiseTable, validate_isos
from isp.cameras.presets import GENERIC, build_s_curves
from isp.cameras.sampled import SampledParameters, ToneSelection
from isp.cameras.samplers import CONTRAST_COUNT, LIFT_COUNT, CameraSampler
from isp.cameras.sharing import freeze_camera
from isp.core.batching import broadcast_batch_shapes, expand_batch_dims, validate_tensor
from isp.core.noise_model import Noise
from isp.core.optical_blur import validate_optical_blur
from isp.core.shot import Shot
from isp.stages import ColourMatrix, LensShading, ToneCurve
from isp.utils.rng import Seed, sample_uniform
from isp.utils.types import Array, FilePath, Range, Shape, TensorLike
from isp.utils.validation import validate_range


class Light(NamedTuple):
    """An illuminant as a `Sensor` records it.

    Attributes:
        white_balance: (3,) gains for R, G and B, at any scale.
        matrix: (3, 3) from linear sRGB to white-balanced camera RGB, as in `stages.ColourMatrix`.
        weight: Its relative frequency in samples.
    """

    white_balance: TensorLike
    matrix: TensorLike
    weight: float = 1.0


class Sensor(CameraSampler):
    """One sensor's lights, exposures, ISOs, noise and blur. It is accepted wherever a camera is.

    Each image gets its own light, exposure, ISO and tone curve, and `add_noise` then gives the
    sensor's noise at that ISO, in whole counts and with saturation. `isp.fit_sensor` measures one.
    Each argument is a read-only attribute; see `replace`.

    Args:
        camera: Gives the Bayer pattern, the black level, the saturation (as its white level), the
            lens shading and the pixel aspect. Its other stages are not used.
        isos: The noise at each measured ISO, and that ISO's frequency.
        lights: The illuminants. By default one, with the white balance and matrix of `camera`.
        exposure: Quantiles of the digital gain (`Shot.exposure`) at evenly spaced probabilities
            from 0 to 1, interpolated on a log scale. So (low, high) is log-uniform, and one number
            is a constant. A gain of 2 halves the RAW values of a photograph.
        tone_offset: (16,) added to the `log_slopes` of every tone curve, to match the contrast of
            the sensor's RAW. By default the curves are those of `RandomCamera`.
        tint: The largest deviation of the log red and blue gains from those of the light.
        optical_blur: The standard deviation of a Gaussian point spread function, in pixels, from
            0 to 8. It acts in linear light, before the mosaic.
        iso: A range (low, high) of ISOs to sample log-uniformly, or one ISO, instead of those of
            `isos`. An image's `Shot.iso` takes precedence over both.
        ratio: The range of the low-light amplification ratio, sampled uniformly: the image is
            underexposed by this factor, and then amplified by it.
        name: By default that of `camera`.
        description: The source of the parameters.
        report: Plain text on what was measured, and what was assumed.

    Raises:
        ValueError: If a value has the wrong shape or is outside its range, `isos` is empty or
            repeats an ISO, or the weights of `isos` or of `lights` are negative or all 0.
        TypeError: If `camera` is not a `Camera`.
    """

    def __init__(
        self,
        camera: Camera,
        isos: Sequence[IsoNoise],
        lights: Sequence[Light] = (),
        *,
        exposure: Range = (1, 2),
        tone_offset: TensorLike | None = None,
        tint: float = 0.04,
        optical_blur: float = 0,
        iso: Range | None = None,
        ratio: Range = 1,
        name: str | None = None,
        description: str = "",
        report: str = "",
    ) -> None:
        if not isinstance(camera, Camera):
            raise TypeError(f"camera must be a Camera, got {type(camera).__name__}")
        if camera.batch_shape:
            raise ValueError(f"camera must have no batch axes, got {camera.batch_shape}")
        self.name = camera.name if name is None else name
        self.description = description
        self.report = report
        if not all(isinstance(text, str) for text in (self.name, description, report)):
            raise TypeError("name, description and report must be str")
        self.exposure = _validate_quantiles(exposure)
        _, self.tint = validate_range("tint", tint, 0, 1)
        self.optical_blur = validate_optical_blur(optical_blur)
        self.iso = None if iso is None else validate_range("iso", iso, 1, MAX_ISO)
        self.ratio = validate_range("ratio", ratio, 1e-3)
        with torch.inference_mode(False):
            self.isos = validate_isos(isos)
            self.lights = tuple(map(_validate_light, lights or [_get_camera_light(camera)]))
            self._noise_table = NoiseTable(self.isos)
            self._template = _build_template(camera, self.lights, self.name, description)
            curves = _get_tone_curves()
            if tone_offset is not None:
                offset = validate_tensor("tone_offset", tone_offset, curves[0].log_slopes.shape)
                curves = [ToneCurve(curve.log_slopes + offset.detach().cpu()) for curve in curves]
            self._tone_cameras = [self._template.replace(tone=curve) for curve in curves]
        self.tone_offset = None if tone_offset is None else tuple(np.ravel(tone_offset).tolist())
        self._log_slopes = np.stack([curve.log_slopes.numpy() for curve in curves])
        self._white_balances = np.array([light.white_balance for light in self.lights], np.float32)
        self._matrices = np.array([light.matrix for light in self.lights], np.float32)
        self._matrices /= self._matrices.sum(-1, keepdims=True)
        self._light_thresholds = _accumulate_weights("lights", self.lights)
        self._iso_thresholds = _accumulate_weights("isos", self.isos)
        self._iso_values = np.array([entry.iso for entry in self.isos])
        self._tint_spans = np.array([2 * self.tint, 0, 2 * self.tint], np.float32)
        self._exposure_curve = np.linspace(0, 1, len(self.exposure)), np.log(self.exposure)
        self._shot_iso: torch.Tensor | None = None

    @property
    def camera(self) -> Camera:
        """The typical camera: the most frequent light, median exposure and mean tone curve.

        It is a copy without noise or blur, and is what develops RAW for this sensor.
        """
        exposure = float(np.exp(np.interp(0.5, *self._exposure_curve)))
        tone = ToneCurve(torch.from_numpy(self._log_slopes.mean(0)))
        shot = self._template.shot.replace(exposure=exposure)
        return self._template.replace(tone=tone, shot=shot).copy()

    @property
    def has_fixed_pattern(self) -> bool:
        """Whether the noise has fixed offsets, fixed gains or hot pixels."""
        return self._noise_table.has_fixed_pattern

    def __setattr__(self, name: str, value: object) -> None:
        if name in self.__dict__ and not name.startswith("_"):
            raise AttributeError(f"a Sensor is read-only; use .replace({name}=...)")
        super().__setattr__(name, value)

    def get_arguments(self) -> dict[str, Any]:
        """Return the constructor arguments that rebuild this sensor."""
        public = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        return public | {"camera": self.camera}

    def replace(self, **changes: Any) -> Self:
        """Return a copy with some constructor arguments changed, such as `ratio=(100, 300)`.

        Args:
            **changes: New values, by constructor parameter name.
        """
        return type(self)(**(self.get_arguments() | changes))

    def get_noise(self, iso: TensorLike) -> Noise:
        """Return the noise at any ISO, interpolated or extrapolated, without `ratio`.

        Args:
            iso: (...) positive ISO speeds.

        Returns:
            A `Noise` with the batch shape of `iso`.
        """
        values = validate_tensor("iso", iso, (), positive=True).numpy(force=True)
        return self._noise_table.interpolate_noise(values.astype(np.float64))

    def with_shot(self, shot: Shot) -> Self:
        if shot.iso is None:
            return self
        conditioned = copy(self)
        conditioned._shot_iso = shot.iso.detach().cpu()
        return conditioned

    def draw_batch(self, batch: Shape, seed: Seed) -> SampledParameters:
        if self._shot_iso is not None:
            batch = broadcast_batch_shapes(batch, self._shot_iso.shape)
        # Per image: 3 values for the tint, then the light, exposure, tone curve, ISO and ratio.
        uniform = sample_uniform((*batch, 8), seed)
        light_index = self._light_thresholds.searchsorted(uniform[..., 3], "right")
        tints = np.exp(self._tint_spans * (uniform[..., :3] - np.float32(0.5)))
        gains = self._white_balances[light_index] * tints
        exposure = np.exp(np.interp(uniform[..., 4:5], *self._exposure_curve))
        tone_index = (uniform[..., 5] * np.float64(len(self._tone_cameras))).astype(np.intp)
        iso = self._sample_iso(uniform[..., 6].astype(np.float64))
        low, high = self.ratio
        ratio = None if low == high == 1 else low + (high - low) * uniform[..., 7]
        return SampledParameters(
            self._template,
            gains / gains.min(-1, keepdims=True),
            exposure.astype(np.float32),
            self._matrices[light_index],
            tones=ToneSelection(self._tone_cameras, self._log_slopes, tone_index),
            noise=self._noise_table.interpolate_noise(iso, ratio),
            iso=np.array(iso, np.float32),
        )

    def _sample_iso(self, uniform: Array) -> Array:
        if self.iso is None:
            iso = self._iso_values[self._iso_thresholds.searchsorted(uniform, "right")]
        else:
            low, high = self.iso
            iso = np.round(low * (high / low) ** uniform)
        if self._shot_iso is None:
            return np.asarray(iso)
        requested = expand_batch_dims(self._shot_iso, 0, np.shape(iso)).numpy()
        return np.where(requested > 0, requested, iso)

    def get_settings(self) -> dict[str, Any]:
        from isp.cameras.sensor_serialization import serialise_sensor

        return serialise_sensor(self)

    def save(self, path: FilePath, *, overwrite: bool = False) -> None:
        """Write the sensor as JSON, which `isp.load_sensor` and every `camera` argument read.

        Args:
            path: The output file, which must end in .json. Any dark frames go beside it, in
                "<stem>.dark.safetensors".
            overwrite: Whether to replace existing files.

        Raises:
            FileExistsError: If a file exists and `overwrite` is False.
            ValueError: If `path` has another suffix.
        """
        from isp.cameras.sensor_serialization import save_sensor

        save_sensor(self, path, overwrite)


@cache
def _get_tone_curves() -> list[ToneCurve]:
    """Return the default curves of `RandomCamera`, since a photograph's own is unknown."""
    return build_s_curves(np.linspace(0.2, 0.9, CONTRAST_COUNT), np.geomspace(1, 2, LIFT_COUNT))


def _build_template(camera: Camera, lights: Sequence[Light], name: str, description: str) -> Camera:
    light = max(lights, key=lambda light: light.weight)
    shadings = (stage for stage in camera if isinstance(stage, LensShading))
    template = GENERIC.replace(
        name=name,
        description=description,
        pixel_aspect=camera.pixel_aspect,
        levels=camera.sensor_levels,
        shading=next(shadings, LensShading()),
        matrix=ColourMatrix(light.matrix),
        shot=Shot(light.white_balance, 1, pattern=camera.shot.bayer_pattern),
    )
    return freeze_camera(template).cpu()


def _get_camera_light(camera: Camera) -> Light:
    matrices = (stage for stage in camera if isinstance(stage, ColourMatrix))
    white_balance = camera.shot.white_balance
    matrix = next(matrices, ColourMatrix()).to_camera()
    return Light((1, 1, 1) if white_balance is None else white_balance, matrix)


def _validate_light(light: Light) -> Light:
    white_balance, matrix, weight = Light(*light)
    gains = validate_tensor("white_balance", white_balance, (3,), positive=True)
    matrix = ColourMatrix(matrix).srgb_to_camera
    if gains.ndim != 1 or matrix.ndim != 2:
        raise ValueError(
            "a Light must have a white_balance (3,) and a matrix (3, 3), "
            f"got {tuple(gains.shape)} and {tuple(matrix.shape)}"
        )
    arrays = (tensor.numpy(force=True).astype(np.float32) for tensor in (gains, matrix))
    return Light(next(arrays), next(arrays), float(weight))


def _validate_quantiles(exposure: Range) -> tuple[float, ...]:
    values = np.ravel(exposure).astype(float)
    if not (len(values) and 0 < values[0] <= values[-1] < np.inf and (np.diff(values) >= 0).all()):
        raise ValueError(f"exposure must be positive numbers in ascending order, got {exposure!r}")
    return tuple(values.tolist())


def _accumulate_weights(name: str, entries: Sequence[Light] | Sequence[IsoNoise]) -> Array:
    """Return the cumulative probabilities of `entries`, which end in exactly 1."""
    weights = np.array([entry.weight for entry in entries])
    if not ((weights >= 0).all() and 0 < weights.sum() < np.inf):
        raise ValueError(
            f"the weights of {name} must be non-negative and not all 0, got {weights.tolist()}"
        )
    totals = weights.cumsum()
    return np.asarray(totals / totals[-1])
