"""Samplers of per-image noise parameters: UPI's distribution, and ELD's calibrations."""

import json
import math
from collections.abc import Sequence
from copy import copy
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from isp.cameras.sensor_profile import Sensor
from isp.core.noise_model import Noise, compute_tukey_variance
from isp.core.shot import Shot
from isp.utils.rng import Seed, convert_to_normal, sample_uniform
from isp.utils.types import Range, Shape
from isp.utils.validation import validate_names, validate_range

ELD_RANGE_DN = 16383 - 800  # White level minus black level, as in ELD's code.
ELD_ISO_RANGE = (100, 6400)

_ELD_CALIBRATIONS = json.loads(Path(__file__).with_name("eld.json").read_bytes())["cameras"]
# Samplers copy these with `with_values`, which skips the constructor's validation. They must not be
# inference tensors, even if this module is first imported in inference mode.
with torch.inference_mode(False):
    _GAUSSIAN_TEMPLATE = Noise(0, 0)
    _POISSON_TEMPLATE = Noise(0, 0, poisson=True)


class NoiseSampler:
    """Base class of the distributions over `Noise`. An instance is valid as a `noise` argument."""

    def draw_batch(self, batch: Shape = (), seed: Seed = None) -> Noise:
        """Sample independent noise parameters for each image of a batch.

        Args:
            batch: The batch shape.
            seed: Makes the result reproducible. If None, torch's global generator is used.

        Returns:
            A `Noise` with batch shape `batch`.
        """
        raise NotImplementedError(f"{type(self).__name__} must implement draw_batch(batch, seed)")

    def with_shot(self, shot: Shot) -> Self:
        """Condition the distribution on the capture settings of the images.

        Args:
            shot: The shot of the images that the next `draw_batch` is for.

        Returns:
            A sampler for those images. By default this one, which ignores `shot`.
        """
        return self

    def get_settings(self) -> dict[str, Any]:
        """Return the settings that determine the distribution.

        Returns:
            The public attributes, as a JSON-serialisable dict.
        """
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in self.get_settings().items())
        return f"{type(self).__name__}({settings})"


class UpiNoise(NoiseSampler):
    """Gaussian shot and read noise, with the parameter distribution of Brooks et al. (2019).

    `ln(read) = 2.18 * ln(shot) + 1.20`, plus a normal residual with standard deviation 0.26.

    Args:
        shot: The range (low, high) of `Noise.shot`, sampled log-uniformly, or one number.

    Raises:
        ValueError: If `shot` is not a positive range.
    """

    def __init__(self, shot: Range = (1e-4, 0.012)) -> None:
        self.shot = validate_range("shot", shot, 1e-12)

    def draw_batch(self, batch: Shape = (), seed: Seed = None) -> Noise:
        """Sample `shot` and `read` for each image of a batch.

        Args:
            batch: The batch shape.
            seed: Makes the result reproducible. If None, torch's global generator is used.

        Returns:
            A Gaussian `Noise` with batch shape `batch`.
        """
        shot_uniform, *residual_uniforms = sample_uniform((3, *batch, 1), seed, batch_axis=1)
        min_shot, max_shot = self.shot
        log_shot = math.log(min_shot) + math.log(max_shot / min_shot) * shot_uniform
        log_read = 2.18 * log_shot + 1.2 + 0.26 * convert_to_normal(*residual_uniforms)
        return _GAUSSIAN_TEMPLATE.with_values(
            shot=torch.from_numpy(np.exp(log_shot).repeat(3, -1)),
            read=torch.from_numpy(np.exp(log_read).repeat(3, -1)),
        )


class EldNoise(NoiseSampler):
    """The full noise model of Wei et al. (2020), with their published calibrations.

    It has Poisson shot noise, Tukey-lambda read noise, colour bias, row noise and quantisation
    noise. Each range is (low, high), or one number.

    Args:
        cameras: Any of "canon-5d4", "canon-700d", "canon-70d", "nikon-d850" and "sony-a7s2".
        iso: The ISO range, sampled log-uniformly. Each camera's calibrated gains span a factor of
            64, which is assumed to be ISO 100 to 6400. The default is each image's `Shot.iso`, or
            that whole range where it is unknown.
        gain_dn_per_electron: The range of the system gain K, instead of `iso`.
        ratio: The range of the low-light amplification ratio, sampled uniformly: the image is
            underexposed by this factor, and then amplified by it. The paper trains on (100, 300).

    Raises:
        ValueError: If a camera is unknown, a range is invalid, or both `iso` and
            `gain_dn_per_electron` are given.
    """

    # Set by `with_shot`, and only then one of the settings. A number, or nested lists for a batch.
    shot_iso: Any = None

    def __init__(
        self,
        cameras: Sequence[str] = tuple(_ELD_CALIBRATIONS),
        *,
        iso: Range | None = None,
        gain_dn_per_electron: Range | None = None,
        ratio: Range = 1,
    ) -> None:
        if iso is not None and gain_dn_per_electron is not None:
            raise ValueError("pass either iso or gain_dn_per_electron, not both")
        self.cameras = validate_names("ELD camera", cameras, list(_ELD_CALIBRATIONS))
        self.ratio = validate_range("ratio", ratio, 1e-3)
        calibrations = [_ELD_CALIBRATIONS[name] for name in self.cameras]
        self._uses_shot_iso = iso is None and gain_dn_per_electron is None
        if gain_dn_per_electron is None:
            self.iso = validate_range("iso", ELD_ISO_RANGE if iso is None else iso, 1)
            base_gains = [calibration["gain_dn_per_electron"][0] for calibration in calibrations]
            base_iso = ELD_ISO_RANGE[0]
            gain_ranges = [np.multiply(self.iso, gain / base_iso) for gain in base_gains]
        else:
            self.gain_dn_per_electron = validate_range(
                "gain_dn_per_electron", gain_dn_per_electron, 1e-6
            )
            gain_ranges = [np.array(self.gain_dn_per_electron)] * len(calibrations)
        self._log_gain_ranges = np.log(gain_ranges)
        # Shape (camera, 2, 3): for read and row noise, the regression of log scale on log gain.
        self._log_scale_fits = np.array([entry["log_scale_fits"] for entry in calibrations])
        # One lambda and one bias per calibration dark frame, concatenated over the cameras.
        self._frame_counts = np.array([len(entry["tukey_lambda"]) for entry in calibrations])
        self._tukey_lambdas = np.concatenate([entry["tukey_lambda"] for entry in calibrations])
        self._biases_dn = np.concatenate([entry["bias_dn"] for entry in calibrations])
        tukey_variances = compute_tukey_variance(torch.from_numpy(self._tukey_lambdas))
        self._tukey_variances = tukey_variances.numpy().copy()

    def with_shot(self, shot: Shot) -> Self:
        """Fix the gain by `shot.iso`, unless `iso` or `gain_dn_per_electron` was given.

        Args:
            shot: The shot of the images that the next `draw_batch` is for.

        Returns:
            A sampler for those images.
        """
        if not self._uses_shot_iso or shot.iso is None or not (shot.iso > 0).any():
            return self
        conditioned = copy(self)
        conditioned.shot_iso = shot.iso.tolist()
        return conditioned

    def draw_batch(self, batch: Shape = (), seed: Seed = None) -> Noise:
        """Sample a camera, a gain, a ratio and the resulting terms for each image of a batch.

        Args:
            batch: The batch shape.
            seed: Makes the result reproducible. If None, torch's global generator is used.

        Returns:
            A Poisson `Noise` with batch shape `batch`.
        """
        uniforms = sample_uniform((*batch, 8), seed)
        camera_uniform, gain_uniform, frame_uniform, ratio_uniform = np.moveaxis(
            uniforms[..., :4].astype(float), -1, 0
        )
        residuals = convert_to_normal(uniforms[..., 4:6], uniforms[..., 6:])

        camera_index = (camera_uniform * len(self._frame_counts)).astype(int)
        frame_stop = self._frame_counts.cumsum()[camera_index]
        frame_count = self._frame_counts[camera_index]
        frame_index = (frame_stop - (1 - frame_uniform) * frame_count).astype(int)
        min_log_gain, max_log_gain = np.moveaxis(self._log_gain_ranges[camera_index], -1, 0)
        log_gain = min_log_gain + (max_log_gain - min_log_gain) * gain_uniform
        if self.shot_iso is not None:
            iso = np.array(self.shot_iso)
            iso = iso.reshape(iso.shape + (1,) * (len(batch) - iso.ndim))
            is_known = iso > 0
            log_iso_ratio = np.log(np.where(is_known, iso, 1) / ELD_ISO_RANGE[0])
            log_gain = np.where(is_known, min_log_gain + log_iso_ratio, log_gain)
        min_ratio, max_ratio = self.ratio
        # One DN on the normalised RAW scale, after amplification.
        dn_size = (min_ratio + (max_ratio - min_ratio) * ratio_uniform) / ELD_RANGE_DN

        slope, intercept, residual_sigma = np.moveaxis(self._log_scale_fits[camera_index], -1, 0)
        log_scales = slope * log_gain[..., None] + intercept + residual_sigma * residuals
        scales = np.exp(log_scales) * dn_size[..., None]
        read_scale = scales[..., 0]
        row_scale = scales[..., 1]
        terms = {
            "shot": (np.exp(log_gain) * dn_size)[..., None].repeat(3, -1),
            "read": (read_scale**2 * self._tukey_variances[frame_index])[..., None].repeat(3, -1),
            "tukey_lambda": self._tukey_lambdas[frame_index],
            "row_variance": row_scale**2,
            "bias": self._biases_dn[frame_index] * dn_size[..., None],
            "quantisation_step": dn_size,
        }
        return _POISSON_TEMPLATE.with_values(
            **{name: torch.from_numpy(np.array(term, np.float32)) for name, term in terms.items()}
        )


class SensorNoise(NoiseSampler):
    """The noise of a `Sensor` for RAW from any camera, at each image's ISO if that is known."""

    def __init__(self, sensor: Sensor) -> None:
        self._sensor = sensor

    def with_shot(self, shot: Shot) -> Self:
        return type(self)(self._sensor.with_shot(shot))

    def draw_batch(self, batch: Shape = (), seed: Seed = None) -> Noise:
        noise = self._sensor.draw_batch(batch, seed).noise
        assert noise is not None
        return noise

    def get_settings(self) -> dict[str, Any]:
        return self._sensor.get_settings()


NOISE_PRESETS: dict[str, NoiseSampler] = {
    "random": UpiNoise(),
    "eld": EldNoise(),
    "eld-dark": EldNoise(ratio=(100, 300)),
    **{camera: EldNoise(camera) for camera in _ELD_CALIBRATIONS},
}
