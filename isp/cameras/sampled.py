"""Random cameras as plain arrays, since building modules costs more than converting a crop."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from isp.cameras.camera import Camera
from isp.core.noise_model import Noise
from isp.core.shot import Shot
from isp.utils.types import FloatArray, Shape

# The stages that a sampler can replace, and the name of each one's tensor.
SAMPLED_STAGES = {"matrix": "srgb_to_camera", "shading": "gains", "tone": "log_slopes"}


class ToneSelection(NamedTuple):
    """A small fixed set of tone curves, whose lookup tables are cached, and each image's choice.

    Attributes:
        cameras: The template camera with each of the curves.
        log_slopes: (curves, segments) the parameters of each curve.
        indices: (...) the curve of each image.
    """

    cameras: Sequence[Camera]
    log_slopes: FloatArray
    indices: NDArray[np.intp]


class SampledParameters(NamedTuple):
    """The parameters in which a batch of random cameras differs from a template.

    Attributes:
        template: A shared camera.
        white_balance: (..., 3).
        exposure: (..., 1).
        matrix: (..., 3, 3) from sRGB to the camera, with rows that sum to 1.
        shading: (..., 4, h, w) gains, or None for the template's.
        tones: None for the template's tone curve.
        noise: None for the template's noise.
        iso: (...), or None for the template's.
    """

    template: Camera
    white_balance: FloatArray
    exposure: FloatArray
    matrix: FloatArray
    shading: FloatArray | None = None
    tones: ToneSelection | None = None
    noise: Noise | None = None
    iso: FloatArray | None = None

    @property
    def batch_shape(self) -> Shape:
        """The batch axes."""
        return self.matrix.shape[:-2]

    @property
    def shot(self) -> Shot:
        """The template's shot with the sampled ISO. It lacks the sampled gains."""
        shot = self.template.shot
        return shot if self.iso is None else shot.with_values(iso=torch.from_numpy(self.iso))

    def get_tensors(self) -> dict[str, Tensor]:
        """Return copies of the parameters, by the name of their stage or of their shot field."""
        arrays = {
            "white_balance": self.white_balance,
            "exposure": self.exposure[..., 0],
            "matrix": self.matrix,
            "shading": self.shading,
            "tone": self.tones and self.tones.log_slopes[self.tones.indices],
            "iso": self.iso,
        }
        return {
            name: torch.from_numpy(array.copy())
            for name, array in arrays.items()
            if array is not None
        }

    def build_camera(self) -> Camera:
        """Return an ordinary camera with these parameters."""
        tensors = self.get_tensors()
        gains = {name: tensors[name] for name in ("white_balance", "exposure")}
        camera = replace_sampled_stages(self.template, tensors)
        return camera.replace(shot=self.shot.with_values(**gains), noise=self.noise or camera.noise)


def replace_sampled_stages(template: Camera, tensors: dict[str, Tensor]) -> Camera:
    """Return `template` with new tensors in those `SAMPLED_STAGES` that are keys of `tensors`."""
    stages: dict[str, Any] = {
        name: template[name].with_values(**{field: tensors[name]})
        for name, field in SAMPLED_STAGES.items()
        if name in tensors
    }
    return template.replace(**stages)
