"""The conversion from scene-linear light to RAW."""

import os
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from isp.cameras.registry import CameraLike
from isp.core.batching import (
    broadcast_batch_shapes,
    broadcast_to_image,
    expand_batch_dims,
    validate_tensor,
)
from isp.core.image import as_float, check_finite, get_dtype_name, to_channels_first
from isp.core.metering import compute_scene_scale
from isp.core.shot import NEUTRAL, Shot
from isp.functional.conversion import convert_source
from isp.io.image_encoding import Encoding, SourceImage
from isp.raw.raw import Raw
from isp.utils.rng import Seed
from isp.utils.types import FilePath, TensorLike
from isp.utils.validation import check_choice


def linear2raw(
    scene: FilePath | NDArray[Any] | Tensor,
    camera: CameraLike = "generic",
    *,
    scale: TensorLike | Literal["auto"] | None = None,
    shot: Shot = NEUTRAL,
    pattern: str | None = None,
    seed: Seed = None,
    mosaic: bool = True,
    clip: bool = True,
    optical_blur: float | None = None,
) -> Raw:
    """Return the RAW that `camera` would record of the linear light `scene`.

    After `scale`, 1 is the light that the camera develops to white, and 0.18 is middle grey. The
    colour matrix, the gains, the shading and the mosaic apply; the curves and the look do not.

    Args:
        scene: An OpenEXR or Radiance file; or floats with sRGB's primaries and no bounds, as a
            NumPy array (..., H, W, 3) or a tensor (..., 3, H, W).
        camera: As for `rgb2raw`. No shot is predicted, and a learned model gives only its camera.
        scale: (...) the factor on `scene`, or "auto" to meter each image. The default is "auto"
            for a file, whose unit is arbitrary, and 1 for an array or a tensor.
        shot: As for `rgb2raw`.
        pattern: As for `rgb2raw`.
        seed: Makes a sampled camera repeatable.
        mosaic: False keeps three colours at each pixel, which gives linear RAW.
        clip: False keeps values outside [0, 1], as if the sensor never saturated.
        optical_blur: As for `rgb2raw`.

    Returns:
        A differentiable `Raw` with the scene's size, batch axes and device.

    Raises:
        ValueError: If the file cannot be read, the shape is ambiguous, CPU values are not finite,
            or `scale` is not positive.
        TypeError: If `scene` is neither a path nor floats.

    >>> import torch
    >>> linear2raw(torch.full((3, 2, 2), 8.0), clip=False).packed[1]
    tensor([[6.4000]])
    """
    if isinstance(scene, str | os.PathLike):
        from isp.io.image_reader import read_scene  # The codecs are slow to import.

        light = as_float(np.moveaxis(read_scene(scene), -1, 0))
        scale = "auto" if scale is None else scale
    else:
        light = _validate_light(scene)
    if isinstance(scale, str):
        check_choice("scale", scale, ["auto"])
        scale = compute_scene_scale(light)
    if scale is not None:
        factors = validate_tensor("scale", scale, (), positive=True)
        batch_shape = broadcast_batch_shapes(light.shape[:-3], factors.shape)
        light = expand_batch_dims(light, 3, batch_shape)
        light = light * broadcast_to_image(factors[..., None, None, None], 3, light)
    source = SourceImage(light, Encoding.SCENE)
    options: dict[str, Any] = {"mosaic": mosaic, "clip": clip, "optical_blur": optical_blur}
    return convert_source(source, None, camera, shot, seed, pattern, **options)


def _validate_light(scene: object) -> Tensor:
    """Return an array or a tensor as a float tensor (..., 3, H, W), without any alpha."""
    if not isinstance(scene, np.ndarray | Tensor):
        raise TypeError(f"scene must be a path, an array or a tensor, got {type(scene).__name__}")
    if "float" not in (dtype_name := get_dtype_name(scene)):
        raise TypeError(f"scene must be linear floats, got {dtype_name}; use rgb2raw for sRGB")
    pixels = to_channels_first(scene, (1, 3) if isinstance(scene, Tensor) else (1, 3, 4))
    light = as_float(pixels[..., :3, :, :])
    check_finite(light.detach())
    return light.expand(*light.shape[:-3], 3, *light.shape[-2:])
