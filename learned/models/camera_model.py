"""`Model`: a camera with networks, as `learned.build` and `learned.load` return it."""

from hashlib import sha256
from typing import Any

from torch import Tensor

from isp.cameras.camera import Camera
from isp.cameras.camera_model import CameraModel
from isp.core import cfa
from isp.core.batching import broadcast_to_image, expand_batch_dims
from isp.core.image import Pixels
from isp.core.shot import NEUTRAL, Shot
from isp.functional.conversion import raw2rgb, rgb2raw
from isp.io.image_input import ImageLike, as_pixels
from isp.raw.raw import Raw
from isp.utils.types import FilePath
from learned.architectures.exposure_head import compute_meter_readings
from learned.architectures.shot_predictor import ShotPredictor, ThumbnailBatch, sample_thumbnails
from learned.models.direct_adapter import DirectMappingAdapter
from learned.models.encoding import ConfiguredModel, encode_model, save
from learned.models.residual_adapter import ResidualAdapter

SATURATION_THRESHOLD = 0.99
# For the gains that are fitted to the output of a network with `alone=True`.
GAIN_FIT_STRIDE = 4
MAX_GAIN_FACTOR = 8


class Model(CameraModel, ConfiguredModel):
    """A camera, a network that predicts its shots, and one that corrects or replaces its output.

    A model is accepted wherever a camera is. In the direction that it was not built for, it
    behaves as its camera. Create one with `learned.build` or `learned.load`.

    Attributes:
        camera: The frozen, interpretable camera.
        shots: The network that predicts shots, or None.
        correction: The network that corrects or replaces the camera's output, or None.
        settings: The arguments of `learned.build` that give this architecture.
        ensemble: Whether the correction is averaged over eight flips and rotations, at eight
            times the cost.
    """

    def __init__(
        self,
        camera: Camera,
        shots: ShotPredictor | None,
        correction: ResidualAdapter | DirectMappingAdapter | None,
        settings: dict[str, Any],
    ) -> None:
        super().__init__()
        self.camera = camera
        self.shots = shots
        self.correction = correction
        self.settings = settings
        self.ensemble = False

    @property
    def direction(self) -> str:
        """The direction in which it is scored: "forward", or "reverse", which includes "both"."""
        return "forward" if self.settings["direction"] == "forward" else "reverse"

    def forward(self, source: "ImageLike | Raw", shot: Shot = NEUTRAL) -> Tensor:
        """Convert sRGB to RAW, or RAW to sRGB, without clipping.

        Args:
            source: An sRGB image or a `Raw`.
            shot: Values that override the predicted or stored ones.

        Returns:
            RGGB planes (..., 4, H/2, W/2) for an image, or sRGB (..., 3, H, W) for a `Raw`.
        """
        if isinstance(source, Raw):
            return raw2rgb(source.replace(**shot.get_settings()), self, clip=False)
        return rgb2raw(source, self, shot=shot, clip=False).packed

    def predict(self, image: ImageLike) -> Shot:
        """Predict the shot of an image, to inspect or to edit.

        Args:
            image: An uncropped sRGB image.

        Returns:
            The shot that `rgb2raw` would use.
        """
        return self.resolve_shot(NEUTRAL, as_pixels(image))

    def resolve_shot(self, shot: Shot, pixels: Pixels) -> Shot:
        size = (pixels.shape[-2], pixels.shape[-1])
        predictable_values = (shot.white_balance, shot.exposure, shot.local_tone)
        if self.shots is None or all(value is not None for value in predictable_values):
            return self.camera.resolve_shot(shot, pixels, size, is_raw=False)
        geometry = shot.with_values(white_balance=None, exposure=None, local_tone=None)
        prior = self.camera.resolve_shot(geometry, pixels, size, is_raw=False)
        thumbnails = sample_thumbnails(pixels, geometry)
        self._check_device(thumbnails.averaged)
        return shot.with_defaults(self.predict_from_thumbnails(thumbnails, prior))

    def predict_from_thumbnails(self, thumbnails: ThumbnailBatch, prior: Shot) -> Shot:
        """Predict the local tone and the exposure.

        Args:
            thumbnails: The thumbnails of the sRGB frames.
            prior: The camera's prediction for the same frames.

        Returns:
            `prior` with both replaced. Its exposure is kept until the exposure head is fitted.
        """
        assert self.shots is not None
        shot = self.predict_local_tone(thumbnails, prior)
        exposure_head = self.shots.meter
        if not exposure_head.is_fitted:
            return shot
        typical_exposure = 1 if self.camera.shot.exposure is None else self.camera.shot.exposure
        log_ratio = exposure_head(self.compute_exposure_features(thumbnails, shot))
        exposure = typical_exposure * (log_ratio * thumbnails.is_full_frame).exp()
        return shot.with_values(exposure=exposure)

    def predict_local_tone(self, thumbnails: ThumbnailBatch, prior: Shot) -> Shot:
        """Predict the grid of local gains.

        Args:
            thumbnails: The thumbnails of the sRGB frames.
            prior: The camera's prediction for the same frames.

        Returns:
            `prior` with its `local_tone` replaced.
        """
        assert self.shots is not None
        return prior.with_values(local_tone=self.shots(thumbnails, prior))

    def compute_exposure_features(self, thumbnails: ThumbnailBatch, shot: Shot) -> Tensor:
        """Compute the inputs of the exposure head, from this model's RAW of the thumbnails.

        Args:
            thumbnails: The thumbnails of the sRGB frames.
            shot: The shot with which they are converted to RAW.

        Returns:
            Features (..., 4), as `ExposureHead.compute_features` describes them.
        """
        assert self.shots is not None
        rgb = thumbnails.subsampled
        shot = shot.with_values(origin=None, axes=None, frame=None, pattern="RGGB")
        raw = rgb2raw(rgb, self.camera, shot=shot)
        if self.correction is not None:
            raw = raw.replace(self.correction(rgb, raw, "reverse"))
        prior_ratio = broadcast_to_image(shot.gains[..., 1] / self.camera.shot.gains[1], 0, rgb)
        green = raw.planes[..., 1, :, :].clamp(0, 1) * prior_ratio[..., None, None]
        readings = compute_meter_readings(green, self.camera)
        return self.shots.meter.compute_features(readings, prior_ratio.log(), rgb)

    def correct_raw(self, estimate: Raw, pixels: Pixels) -> Raw:
        if self.correction is None or self.direction != "reverse":
            return estimate
        self._check_device(estimate.planes)
        raw = estimate.replace(self.correction(pixels, estimate, "reverse", self.ensemble))
        return _match_gains(raw, estimate) if self.settings["alone"] else raw

    def correct_rgb(self, estimate: Tensor, raw: Raw) -> Tensor:
        if self.correction is None or self.settings["direction"] == "reverse":
            return estimate
        self._check_device(estimate)
        rgb: Tensor = self.correction(estimate, raw, "forward", self.ensemble)
        return rgb

    def compute_fingerprint(self) -> str:
        return sha256(encode_model(self) + bytes([self.ensemble])).hexdigest()

    def save(self, path: FilePath, *, overwrite: bool = False) -> None:
        """Write the weights, settings and camera to one file, for `learned.load`.

        Args:
            path: The file to write, which must end in .safetensors.
            overwrite: Replace an existing file.

        Raises:
            ValueError: If `path` has another suffix, or a weight is not finite.
            FileExistsError: If `path` exists and `overwrite` is False.
        """
        save(self, path, overwrite=overwrite)

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in self.settings.items())
        return f"Model({settings}, camera={self.camera.name!r})"

    def _check_device(self, image: Tensor) -> None:
        device = next(self.parameters()).device
        if device != image.device:
            raise ValueError(
                f"the model is on {device} and the image on {image.device}; move one with .to()"
            )


def _match_gains(raw: Raw, estimate: Raw) -> Raw:
    """Return `raw` with the gains that develop it to the same mean colour as `estimate`."""

    def subsample_planes(image: Raw) -> Tensor:
        return image.planes[..., ::GAIN_FIT_STRIDE, ::GAIN_FIT_STRIDE].detach().clamp(min=0)

    raw_planes = subsample_planes(raw)
    estimate_planes = subsample_planes(estimate)
    is_unsaturated = raw_planes.maximum(estimate_planes) < SATURATION_THRESHOLD

    def compute_mean_colour(planes: Tensor) -> Tensor:
        return cfa.as_colours((planes * is_unsaturated).mean((-2, -1), keepdim=True)) + 1e-4

    factors = (compute_mean_colour(estimate_planes) / compute_mean_colour(raw_planes))[..., 0, 0]
    factors = factors.nan_to_num(1).clamp(1 / MAX_GAIN_FACTOR, MAX_GAIN_FACTOR).float()
    estimate_gains = estimate.camera_state.shot.gains.to(factors)
    gains = expand_batch_dims(estimate_gains, 1, raw.batch_shape) * factors
    return raw.replace(white_balance=gains / gains[..., 1:2], exposure=gains[..., 1])
