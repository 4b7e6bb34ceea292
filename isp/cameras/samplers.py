"""Random cameras: from measured sensors, from UPI's ranges, or around a calibrated camera."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch

from isp.cameras.camera import Camera
from isp.cameras.presets import GENERIC, UPI, UPI_MATRICES, build_s_curves
from isp.cameras.sampled import SampledParameters, ToneSelection
from isp.cameras.sensors import LIGHT_KINDS, MATRICES, SENSOR_NAMES, WHITE_BALANCES
from isp.cameras.serialization import serialise_camera
from isp.core.shot import Shot
from isp.stages import LensShading
from isp.stages.colour_matrix import SRGB_TO_XYZ
from isp.utils.rng import Seed, convert_to_normal, create_rng, sample_normal, sample_uniform
from isp.utils.types import FloatArray, Range, Shape
from isp.utils.validation import validate_names, validate_range

# The fast path caches a lookup table for each tone curve, so the set of curves is small.
CONTRAST_COUNT = 6
LIFT_COUNT = 4
SHADING_COUNT = 256
SHADING_GRID_SIZE = 9
# The largest relative difference between the log corner gain of red or blue and that of green.
MAX_COLOUR_SHADING = 0.12


class CameraSampler:
    """A distribution of cameras, sampled once per image. It is accepted wherever a camera is."""

    name: str
    description: str
    optical_blur: float = 0  # The default of `rgb2raw`.

    def with_shot(self, shot: Shot) -> Self:
        """Condition the distribution on the fields that a caller has set.

        Args:
            shot: The shot of the images that the next `draw_batch` is for.

        Returns:
            A sampler for those images. By default this one, which ignores `shot`.
        """
        return self

    def draw_batch(self, batch: Shape, seed: Seed) -> SampledParameters | Camera:
        """Sample one camera for each index of the batch shape `batch`.

        Args:
            batch: The batch shape; () for one camera.
            seed: None follows `torch.manual_seed`.
        """
        raise NotImplementedError(f"{type(self).__name__} must implement draw_batch(batch, seed)")

    def get_settings(self) -> dict[str, Any]:
        """Return the parameters of the distribution as JSON-serialisable values."""
        raise NotImplementedError(f"{type(self).__name__} must implement get_settings()")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"


class RandomCamera(CameraSampler):
    """A measured sensor under a measured light, with a random exposure, tone curve and shading.

    The light determines both the white balance and the colour matrix. Each range is (low, high),
    or one number for a constant.

    Args:
        sensors: Names from `isp.camera_names()`; by default all 52.
        lights: A subset of "daylight", "tungsten", "fluorescent" and "led". With all four, daylight
            is twice as likely as each of the others.
        exposure: The range of the digital gain, at least 1; sampled log-uniformly.
        contrast: The range of the tone curve's blend from linear (0) to a smoothstep (1), at
            most 0.9.
        lift: The range of the tone curve's additional gain on the shadows, within 0.25 to 8.
        corner_gain: The range of the lens shading gain in the corners; 1 is no shading.
        tint: The largest deviation of the log red and blue gains from those of the light.

    Raises:
        ValueError: If a sensor or light is unknown, or a range is outside its limits.
    """

    name = "random"
    description = (
        "For each picture: one of 52 measured sensors under daylight, tungsten, fluorescent or LED "
        "light, with a random exposure, tone curve and lens shading."
    )

    def __init__(
        self,
        sensors: Sequence[str] = tuple(SENSOR_NAMES),
        lights: Sequence[str] = ("daylight", "tungsten", "fluorescent", "led"),
        *,
        exposure: Range = (1, 2),
        contrast: Range = (0.2, 0.9),
        lift: Range = (1, 2),
        corner_gain: Range = (1, 2.5),
        tint: float = 0.08,
    ) -> None:
        sensors = validate_names("sensor", sensors, SENSOR_NAMES)
        lights = validate_names("light", lights, list(dict.fromkeys(LIGHT_KINDS)))
        exposure = validate_range("exposure", exposure, 1)
        corner_gain = validate_range("corner_gain", corner_gain, 1)
        contrast = validate_range("contrast", contrast, 0, 0.9)
        lift = validate_range("lift", lift, 0.25, 8)
        _, tint = validate_range("tint", tint, 0, 1)
        self._settings: dict[str, Any] = {
            "sensors": sensors,
            "lights": lights,
            "tint": tint,
            "exposure": exposure,
            "contrast": contrast,
            "lift": lift,
            "corner_gain": corner_gain,
        }

        sensor_indices = [SENSOR_NAMES.index(sensor) for sensor in sensors]
        light_indices = [index for index, kind in enumerate(LIGHT_KINDS) if kind in lights]
        selection = np.ix_(sensor_indices, light_indices)
        self._matrices = MATRICES[selection].reshape(-1, 3, 3)
        white_balances = WHITE_BALANCES[selection].reshape(-1, 3)

        # The gains (R, G, B, exposure) are uniform in [minimum, minimum + span] on a log scale.
        min_log_white_balances = np.log(white_balances) - [tint, 0, tint]
        min_log_exposures = np.full(len(white_balances), np.log(exposure[0]))
        min_log_gains = np.column_stack([min_log_white_balances, min_log_exposures])
        log_exposure_span = np.log(exposure[1] / exposure[0])
        self._min_log_gains = min_log_gains.astype(np.float32)
        self._log_gain_spans = np.array([2 * tint, 0, 2 * tint, log_exposure_span], np.float32)

        with torch.inference_mode(False):
            self._template = GENERIC.replace(name=self.name, description=self.description)
            tone_curves = build_s_curves(
                np.linspace(*contrast, CONTRAST_COUNT), np.geomspace(*lift, LIFT_COUNT)
            )
            self._tone_cameras = [self._template.replace(tone=curve) for curve in tone_curves]
        self._log_slopes = np.stack([curve.log_slopes.numpy() for curve in tone_curves])
        self._shading_grids = _build_shading_grids(corner_gain)
        self._table_lengths = np.array(
            [len(self._matrices), SHADING_COUNT, len(tone_curves)], np.float64
        )

    def draw_batch(self, batch: Shape, seed: Seed) -> SampledParameters:
        # Per image: 4 values for the gains (R, G, B, exposure), then 3 for the table indices.
        uniform = sample_uniform((*batch, 7), seed)
        indices = (uniform[..., 4:] * self._table_lengths).astype(np.intp)
        colour_index = indices[..., 0]  # A (sensor, light) pair.
        shading_index = indices[..., 1]
        tone_index = indices[..., 2]
        gains = np.exp(self._min_log_gains[colour_index] + self._log_gain_spans * uniform[..., :4])
        rgb_gains = gains[..., :3]
        white_balance: Any = rgb_gains / rgb_gains.min(-1, keepdims=True)
        exposure = gains[..., 3:]
        return SampledParameters(
            self._template,
            white_balance,
            exposure,
            self._matrices[colour_index],
            self._shading_grids[shading_index],
            ToneSelection(self._tone_cameras, self._log_slopes, tone_index),
        )

    def get_settings(self) -> dict[str, Any]:
        return self._settings


class UpiCamera(CameraSampler):
    """The `upi` camera with the parameter distribution of Brooks et al. (2019)."""

    name = "upi-random"
    description = (
        "For each picture: the upi camera with a mix of its four matrices and independent gains, "
        "as Brooks et al. 2019 draw them."
    )
    _template = UPI.replace(name=name, description=description)
    _matrices = (UPI_MATRICES @ SRGB_TO_XYZ).reshape(4, 9).astype(np.float32)
    _min_white_balance = np.array([1.9, 1, 1.5], np.float32)
    _white_balance_spans = np.array([0.5, 0, 0.4], np.float32)

    def draw_batch(self, batch: Shape, seed: Seed) -> SampledParameters:
        # Per image: 4 matrix weights, 3 values for the white balance, then 2 for the exposure.
        uniform = sample_uniform((*batch, 9), seed)
        # The rounding of a matrix product would depend on the batch size.
        matrix = (uniform[..., :4, None] * self._matrices).sum(-2).reshape(*batch, 3, 3)
        matrix /= matrix.sum(-1, keepdims=True)
        white_balance = self._min_white_balance + self._white_balance_spans * uniform[..., 4:7]
        exposure: Any = 1 / (0.8 + 0.1 * convert_to_normal(uniform[..., 7:8], uniform[..., 8:]))
        return SampledParameters(self._template, white_balance, exposure, matrix)

    def get_settings(self) -> dict[str, Any]:
        return {}


class VariedCamera(CameraSampler):
    """A camera whose shots are sampled from its calibration distribution, instead of predicted.

    Args:
        camera: A calibrated camera. If it has no predictor, `jitter` is the only variation.
        jitter: An additional standard deviation of the log R, G and B gains, within 0 to 1.
            Without it, a camera that was fitted on one scene would not vary.

    Raises:
        TypeError: If `camera` is not a `Camera`.
        ValueError: If `jitter` is outside its limits.
    """

    def __init__(self, camera: Camera, jitter: float = 0.05) -> None:
        if not isinstance(camera, Camera):
            raise TypeError(
                f"camera must be a Camera, got {type(camera).__name__}; "
                "pass isp.load_camera(name_or_path)"
            )
        self.camera = camera
        _, self.jitter = validate_range("jitter", jitter, 0, 1)
        self.name = camera.name
        self.description = camera.description

    def draw_batch(self, batch: Shape, seed: Seed) -> Camera:
        rng = create_rng(seed)
        camera = self.camera
        shot = camera.shot
        if camera.predictor:
            shot = camera.sample(batch, rng).with_defaults(shot)
        jitter_factors = torch.from_numpy(np.exp(self.jitter * sample_normal((*batch, 3), rng)))
        gains = shot.gains.cpu() * jitter_factors
        min_gain = gains.amin(-1)
        # With an exposure below 1, sRGB white would map above the sensor's saturation level.
        exposure = min_gain.clamp(min=min(1, float(camera.shot.gains.min())))
        shot = shot.with_values(white_balance=gains / min_gain[..., None], exposure=exposure)
        return camera.replace(shot=shot, predictor=None)

    def get_settings(self) -> dict[str, Any]:
        return {"camera": serialise_camera(self.camera), "jitter": self.jitter}


def _build_shading_grids(corner_gain: tuple[float, float]) -> FloatArray:
    """Return (SHADING_COUNT, 4, h, w) radial gains, log-spaced over the range `corner_gain`."""
    deviations = np.random.default_rng(0).uniform(-1, 1, (SHADING_COUNT, 3))
    is_red_or_blue = [1, 0, 1]
    exponents = 1 + MAX_COLOUR_SHADING * deviations * is_red_or_blue
    corner_gains = np.geomspace(*corner_gain, SHADING_COUNT)[:, None] ** exponents
    return LensShading.radial(corner_gains, nodes=SHADING_GRID_SIZE).gains.numpy().copy()
