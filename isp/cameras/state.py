"""The camera and shot of a `Raw`, with lazy construction and copy-on-write."""

from typing import Any

import torch
from torch import Tensor

from isp.cameras.camera import Camera
from isp.cameras.sampled import SampledParameters
from isp.cameras.sharing import is_shared
from isp.cameras.snapshot import clone_camera, clone_record, snapshot_camera
from isp.core.batching import broadcast_batch_shapes, expand_batch_dims
from isp.core.noise_model import Noise
from isp.core.shot import NEUTRAL, Shot
from isp.stages import LensShading


class CameraState:
    """A read-only view of a camera and a shot.

    It hides two optimisations. A random camera stays plain arrays until `camera` or `shot` is read,
    and a shared camera is not copied until `make_editable` is called. Never edit what the
    properties return, and never hand it to a user.

    If the camera is shared, no user may hold a tensor of the shot either: `capture` ensures that.

    Args:
        source: The camera, or the parameters of a random one.
        shot: With the camera's defaults already filled in.
    """

    __slots__ = ("_parts",)

    def __init__(self, source: Camera | SampledParameters, shot: Shot) -> None:
        # One attribute, so that a thread never sees a built camera beside the template's shot.
        self._parts = source, shot

    @staticmethod
    def capture(camera: Camera, shot: Shot) -> "CameraState":
        """Return a state with the current values of a camera and a shot that a user may hold."""
        snapshot = snapshot_camera(camera)
        # A default stays the camera's own tensor, by which the planner recognises it.
        tensors = {
            name: getattr(snapshot.shot, name)
            if tensor is getattr(camera.shot, name)
            else tensor.clone()
            for name, tensor in shot.get_tensors().items()
        }
        return CameraState(snapshot, shot.with_values(**tensors))

    @property
    def camera(self) -> Camera:
        """The camera."""
        return self._build_parts()[0]

    @property
    def shot(self) -> Shot:
        """The shot."""
        return self._build_parts()[1]

    @property
    def geometry(self) -> Shot:
        """The shot, without building a random camera, whose sampled gains it then lacks."""
        return self._parts[1]

    @property
    def sampled_parameters(self) -> SampledParameters | None:
        """The arrays of a random camera that is not built yet, for the planner."""
        source = self._parts[0]
        return source if isinstance(source, SampledParameters) else None

    @property
    def template(self) -> Camera:
        """A camera that is right in everything but the sampled stages, gains and noise."""
        source = self._parts[0]
        return source.template if isinstance(source, SampledParameters) else source

    @property
    def noise(self) -> Noise | None:
        """The camera's noise."""
        return self._parts[0].noise or self.template.noise

    @property
    def shading(self) -> Tensor:
        """(..., 4, h, w) the camera's lens shading gains; ones if it has none."""
        sampled = self.sampled_parameters
        if sampled is not None and sampled.shading is not None:
            return torch.from_numpy(sampled.shading)
        gains = (stage.gains for stage in self.template if isinstance(stage, LensShading))
        return next(gains, torch.ones(4, 1, 1))

    def get_sampled_tensors(self) -> dict[str, Tensor]:
        """Return `SampledParameters.get_tensors`; nothing for an ordinary or a built camera."""
        sampled = self.sampled_parameters
        return {} if sampled is None else sampled.get_tensors()

    def with_overrides(self, shot: Shot) -> "CameraState":
        """Return the state with the fields that `shot` sets."""
        if shot is NEUTRAL:
            return self
        sampled = self.sampled_parameters
        if (
            sampled is not None
            and shot.is_geometry_only
            and shot.batch_shape in ((), sampled.batch_shape)
        ):
            return CameraState(sampled, shot.with_defaults(self.geometry))
        return CameraState(self.camera, shot.with_defaults(self.shot))

    def with_relative_saturation(self) -> "CameraState":
        """Return the state with the `saturation` that undoes a change of the camera's exposure.

        The light that reaches that level is then the same at every exposure.
        """
        source, shot = self._parts
        if isinstance(source, SampledParameters):
            return self
        exposure, default = shot.exposure, source.shot.exposure
        if exposure is None or exposure is default:
            return self
        saturation = 1 / exposure
        if default is not None:
            shape = broadcast_batch_shapes(exposure.shape, default.shape)
            default = expand_batch_dims(default, 0, shape).to(exposure.device, non_blocking=True)
            saturation = default * expand_batch_dims(saturation, 0, shape)
        return CameraState(source, shot.with_values(saturation=saturation))

    def with_noise(self, noise: Noise) -> "CameraState":
        """Return a frozen state with a copy of `noise`."""
        source, shot = self.freeze()._parts
        noise = clone_record(noise)
        if isinstance(source, SampledParameters):
            return CameraState(source._replace(noise=noise), shot)
        return CameraState(source.replace(noise=noise), shot)

    def with_geometry(self, **fields: Any) -> "CameraState":
        """Return the state with another `pattern`, `origin` or `frame`, which are not validated."""
        source, shot = self._parts
        return CameraState(source, shot.with_values(**fields))

    def make_editable(self) -> "CameraState":
        """Return a state whose camera and shot may be handed to a user."""
        camera, shot = self._build_parts()
        if not is_shared(camera):
            return self
        # The result replaces this state, so the caller's mode must not detach it from its graph.
        with torch.inference_mode(False), torch.enable_grad():
            return CameraState(clone_camera(camera), clone_record(shot))

    def freeze(self) -> "CameraState":
        """Return a state that no user can edit: this one, or a snapshot if it is editable."""
        return self if is_shared(self.template) else self.capture(*self._build_parts())

    def _build_parts(self) -> tuple[Camera, Shot]:
        source, shot = self._parts
        if isinstance(source, SampledParameters):
            source = source.build_camera()
            shot = shot.with_values(white_balance=None, exposure=None).with_defaults(source.shot)
            self._parts = source, shot
        return source, shot
