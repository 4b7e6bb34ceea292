"""The `Camera` class: an ordered sequence of named stages, and the sensor's metadata."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from typing import TYPE_CHECKING, Any, Self, cast

import torch
from torch import Tensor

from isp.cameras.stage_container import StageContainer
from isp.cameras.state_dict import PLAIN_FIELDS, RECORD_TYPES, export_entries, import_entries
from isp.core import batching
from isp.core.image import Pixels, check_unnormalised
from isp.core.noise_model import Noise
from isp.core.shot import NEUTRAL, Shot
from isp.predictor import Predictor, is_full_frame, sample_thumbnail
from isp.stages import Demosaic, Levels, Stage
from isp.stages.base import copy_shallow
from isp.stages.sequential import run_stages
from isp.utils.rng import Seed, sample_normal
from isp.utils.types import FilePath, Shape, Size

if TYPE_CHECKING:
    from isp.io.image_input import ImageLike
    from isp.raw.raw import Raw
    from isp.trace import Trace

_METADATA_FIELDS = (*RECORD_TYPES, *PLAIN_FIELDS)


class Camera(StageContainer):
    """An ISP: a sequence of invertible stages from sensor counts to sRGB.

    `camera["tone"]`, `camera.tone` and `camera[8]` are the same stage, and `camera["matrix":]` is
    a camera that shares its stages with this one. Assignment, `del` and `insert` edit in place.

    Args:
        stages: The stages by name, ordered from the sensor to sRGB.
        shot: The default white balance, exposure and Bayer pattern of an image.
        noise: The sensor's noise model, if it is known.
        predictor: The distribution of shots, and a regression from an image to its shot.
            `isp.calibrate` fits one.
        name: A short name, such as the make and model.
        description: The source of the parameters.
        fitted_on: The names of the calibration pairs.
        pixel_aspect: The width of a sensor pixel divided by its height.

    Raises:
        ValueError: If `pixel_aspect` is not positive and finite, or a stage name is invalid.
        TypeError: If `name` or `description` is not a string, or a stage is not an `isp.Stage`.
    """

    def __init__(
        self,
        stages: Mapping[str, Stage],
        *,
        shot: Shot = NEUTRAL,
        noise: Noise | None = None,
        predictor: Predictor | None = None,
        name: str = "custom",
        description: str = "",
        fitted_on: Sequence[str] = (),
        pixel_aspect: float = 1.0,
    ) -> None:
        super().__init__()
        if not isinstance(pixel_aspect, int | float) or not 0 < pixel_aspect < float("inf"):
            raise ValueError(f"pixel_aspect must be a positive number, got {pixel_aspect!r}")
        if not isinstance(name, str) or not isinstance(description, str):
            raise TypeError(
                f"name and description must be str, got {type(name).__name__} and "
                f"{type(description).__name__}"
            )
        self.shot = shot
        self.noise = noise
        self.predictor = predictor
        self.name = name
        self.description = description
        self.fitted_on = tuple(map(str, fitted_on))
        self.pixel_aspect = pixel_aspect
        # See `isp.cameras.sharing`.
        self._is_shared = False
        for stage_name, stage in stages.items():
            self.insert(stage_name, stage)

    @property
    def sensor_levels(self) -> Levels:
        """The first `Levels` stage, or the full 16-bit range if the camera has none."""
        levels = next((stage for stage in self if isinstance(stage, Levels)), None)
        return Levels(0, 65535) if levels is None else levels

    @property
    def batch_shape(self) -> Shape:
        """The batch shape of the parameters; () for a single camera."""
        stage_shapes = [stage.batch_shape for stage in self]
        return batching.broadcast_batch_shapes(self.shot.batch_shape, *stage_shapes)

    def forward(self, counts: Tensor, shot: Shot = NEUTRAL) -> Tensor:
        """Run every stage towards sRGB, without clipping. Most callers need `isp.raw2rgb`.

        Args:
            counts: (..., C, H, W) input of the first stage: sensor counts, unless this is a slice.
            shot: Fields that override `camera.shot`.

        Returns:
            The output of the last stage: sRGB (..., 3, H, W), unless this is a slice.

        Raises:
            ValueError: If the first stage expects counts, and `counts` is normalised to [0, 1].
        """
        levels = next(iter(self), None)
        if isinstance(levels, Levels):
            check_unnormalised(counts, levels.black, levels.white, "use isp.raw2rgb(raw)")
        stages = [*self.upstream, *self]
        shot = shot.with_defaults(self.shot)
        return run_stages(stages, counts, shot, "forward", first=len(self.upstream))

    def inverse(self, rgb: Tensor, shot: Shot = NEUTRAL) -> Tensor:
        """Invert every stage, without clipping. Most callers need `isp.rgb2raw`.

        Args:
            rgb: (..., C, H, W) output of the last stage: sRGB, unless this is a slice.
            shot: Fields that override `camera.shot`.

        Returns:
            The input of the first stage: float sensor counts, unless this is a slice.

        Raises:
            TypeError: If `rgb` is not a float tensor.
        """
        if not rgb.is_floating_point():
            raise TypeError(f"rgb must be floats in [0, 1], got {rgb.dtype}; see isp.rgb2raw")
        stages = [*self.upstream, *self]
        shot = shot.with_defaults(self.shot)
        return run_stages(stages, rgb, shot, "inverse", first=len(self.upstream))

    def predict(self, image: "ImageLike") -> Shot:
        """Predict the shot that `rgb2raw` would use for an image.

        Args:
            image: A full-frame sRGB image, or a batch: a path, PIL image, array or tensor.

        Returns:
            The shot. Pass `shot.cropped(...)` to `rgb2raw` to convert crops consistently.
        """
        from isp.io.image_input import as_pixels

        pixels = as_pixels(image)
        size = (pixels.shape[-2], pixels.shape[-1])
        return self.resolve_shot(NEUTRAL, pixels, size, is_raw=False)

    def resolve_shot(self, shot: Shot, pixels: Pixels, size: Size, *, is_raw: bool) -> Shot:
        """Fill in the unset fields of a shot from the predictor, or else from `camera.shot`.

        Args:
            shot: The fields that are known.
            pixels: sRGB (..., 3, H, W), or RAW planes if `is_raw`.
            size: The height and width of the image in pixels.
            is_raw: Whether `pixels` holds RAW planes.

        Returns:
            The completed shot.
        """
        predictable_fields = (shot.white_balance, shot.exposure, shot.local_tone)
        if self.predictor is None or all(field is not None for field in predictable_fields):
            return shot.with_defaults(self.shot)
        thumbnail = sample_thumbnail(pixels, is_raw, shot)
        batch_shape = batching.broadcast_batch_shapes(
            thumbnail.shape[:-3], shot.batch_shape, self.shot.batch_shape
        )
        thumbnail = batching.expand_batch_dims(thumbnail, 3, batch_shape)
        predicted = self.predictor.predict(thumbnail, is_raw, self.shot, is_full_frame(size, shot))
        return shot.with_defaults(predicted)

    def sample(self, batch: Shape = (), seed: Seed = None) -> Shot:
        """Sample shots from the distribution of the calibration images.

        Args:
            batch: The batch shape of the result.
            seed: The random seed; None uses torch's global generator.

        Returns:
            A batch of shots, with `pattern` unset.

        Raises:
            ValueError: If the camera has no predictor.
        """
        if self.predictor is None:
            raise ValueError(
                f"Camera.sample() requires a predictor, but camera {self.name!r} is not calibrated "
                "(predictor=None); fit one with isp.calibrate()"
            )
        normal_samples = sample_normal((*batch, len(self.predictor.spread)), seed)
        shot = self.predictor.draw_batch(torch.from_numpy(normal_samples), self.shot)
        return shot.with_values(pattern=None)

    def trace(self, source: "Raw | ImageLike", shot: Shot = NEUTRAL) -> "Trace":
        """Record the output of every stage.

        Args:
            source: A `Raw`, which is traced towards sRGB, or an image, which is traced towards RAW.
            shot: Fields that override the default shot.

        Returns:
            A mapping from "input" and each stage name to a tensor, in execution order.
        """
        from isp.trace import trace_camera

        return trace_camera(self, source, shot)

    def save(self, path: FilePath, *, overwrite: bool = False) -> None:
        """Write the camera as a JSON profile, which `isp.load_camera` reads.

        Args:
            path: The output file, which must end in .json.
            overwrite: Whether to replace an existing file.

        Raises:
            FileExistsError: If `path` exists and `overwrite` is False.
            ValueError: If `path` has another suffix, or a stage has state that is not an argument
                of its constructor.
        """
        from isp.cameras.serialization import save_profile

        save_profile(self, path, overwrite)

    def copy(self) -> Self:
        """Return a deep copy, which shares no stage, tensor or autograd graph with this camera."""
        clone = deepcopy(self)
        clone._is_shared = False
        return clone

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        # `deepcopy` rejects tensors that are not leaves, such as those of a snapshot.
        non_leaves = {id(tensor): tensor for tensor in self.list_tensors() if not tensor.is_leaf}
        for key, tensor in non_leaves.items():
            memo.setdefault(key, tensor.detach().clone())
        clone = memo[id(self)] = object.__new__(type(self))
        clone.__dict__.update(deepcopy(self.__getstate__(), memo))  # type: ignore[no-untyped-call]
        for source, stage in zip(self, clone, strict=True):
            for name, buffer in source._buffers.items():
                if id(buffer) in non_leaves:
                    stage.register_tensor(name, memo[id(buffer)])
        return clone

    def list_tensors(self) -> list[Tensor]:
        """Return the tensors of the stages, the shot, the noise and the predictor."""
        owners = (*self.upstream, *self, *self._get_records().values())
        return [tensor for owner in owners for tensor in owner.list_tensors()]

    def replace(self, **changes: Any) -> Self:
        """Return a shallow copy with some stages or constructor arguments replaced.

        Args:
            **changes: Stages by name, or keyword arguments of `Camera`.

        Returns:
            A camera that shares everything else with this one.

        Raises:
            ValueError: If a key is neither a stage name nor a keyword argument of `Camera`.
            TypeError: If the value for a stage name is not an `isp.Stage`.
        """
        clone = copy_shallow(self)
        for name, value in changes.items():
            if name in _METADATA_FIELDS:
                clone.__dict__[name] = value
            else:
                clone[name] = value
        return clone

    def map(self, function: Callable[[Tensor, int], Tensor]) -> Self:
        """Apply a function to every tensor that can have batch axes.

        Args:
            function: Called as `function(tensor, event_ndim)`, where `event_ndim` is the number of
                trailing axes that are not batch axes.

        Returns:
            A camera that holds the results.
        """
        records = {name: record.map(function) for name, record in self._get_records().items()}
        stages = {name: stage.map(function) for name, stage in self.stages.items()}
        clone = self.replace(**records, **stages)
        clone.upstream = tuple(stage.map(function) for stage in self.upstream)
        return clone

    def __setattr__(self, name: str, value: Any) -> None:
        # `nn.Module` would register a misspelt stage name as a new stage, which would run last.
        if isinstance(value, Stage) or name in self.stages:
            self[name] = value
        elif name in Shot.shapes or name == "pattern":
            raise AttributeError(
                f"{name} is a field of the shot; use camera.shot = camera.shot.replace({name}=...)"
            )
        else:
            super().__setattr__(name, value)

    def extra_repr(self) -> str:
        return f"name={self.name!r}, shot={self.shot!r}, noise={self.noise!r}"

    def _repr_png_(self) -> bytes | None:
        from isp.plots.camera import draw_camera

        return None if 0 in self.batch_shape else draw_camera(self)

    def _get_records(self) -> dict[str, batching.Record]:
        records = {name: getattr(self, name) for name in RECORD_TYPES}
        return {name: record for name, record in records.items() if record is not None}

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        # `.to()` and `.double()` call this, and must also convert the records.
        for name, record in self._get_records().items():
            setattr(self, name, record.map(lambda tensor, _: fn(tensor)))
        return cast("Self", super()._apply(fn, recurse))  # type: ignore[no-untyped-call]

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        for key, tensor in export_entries(self).items():
            destination[prefix + key] = tensor if keep_vars else tensor.detach()

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        _metadata, _strict, missing_keys, _unexpected_keys, _errors = args
        missing_keys += import_entries(self, state_dict, prefix)
        super()._load_from_state_dict(state_dict, prefix, *args)


def get_stages_after_levels(camera: Camera, mosaic: bool = True) -> list[Stage]:
    """Return the stages between a `Raw`'s normalised values and sRGB.

    `Demosaic` stages are included only if `mosaic` is True.
    """
    excluded_types = Levels if mosaic else (Levels, Demosaic)
    return [stage for stage in camera if not isinstance(stage, excluded_types)]
