"""Rendering the frames of a burst from a flat scene."""

import numpy as np
from torch import Tensor

from isp.backends.dispatch import run_operation
from isp.backends.operations import RenderBurst
from isp.core.batching import expand_batch_dims
from isp.raw.raw import Raw
from isp.synthesis.camera_motion import Poses
from isp.utils.types import Size


def render_frames(scene: Raw, poses: Poses, size: Size, scale: int, fast: bool = True) -> Tensor:
    """Return the RGGB planes (B, T, 4, h/2, w/2) of frames of `size`, with the batch as one axis.

    A frame's pixel averages a square of `scale` pixels of the scene, which are flat squares
    themselves. Lens shading stays with the sensor while the scene moves.

    Args:
        scene: Upright linear RAW, with the reference frame at its centre. It is reflected beyond
            its borders.
    """
    if 0 in scene.batch_shape:
        return scene.planes.new_empty(*poses.rotations.shape, 4, size[0] // 2, size[1] // 2)
    pixels, state = scene.planes.reshape(-1, 3, *scene.size), scene.camera_state
    corner = (np.array(scene.size) - np.multiply(size, scale)) // 2
    matrices = poses.compute_affine_matrices(size, scale, complex(*corner[::-1]))
    shading = expand_batch_dims(state.shading, 3, scene.batch_shape)
    shading = shading.reshape(-1, *shading.shape[-3:])
    origin, _, frame = (x.numpy(force=True) for x in state.geometry.get_sensor_geometry(scene.size))
    nodes_per_pixel = (np.array(shading.shape[-2:]) - 1) / frame.reshape(-1, 1, 2)
    # The axes are: burst; scene or frame; rows or columns; first coordinate or step.
    transforms = np.empty((len(pixels), 2, 2, 2))
    transforms[..., 0] = origin.reshape(-1, 1, 2) + scale / 2 + (0 * corner, corner)
    transforms[..., 1] = [[1], [scale]]
    transforms *= nodes_per_pixel[..., None]
    return run_operation(RenderBurst(pixels, scale, matrices, shading, transforms, size), fast)
