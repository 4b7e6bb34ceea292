"""The colour matrix."""

from typing import ClassVar, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from isp.core.batching import broadcast_to_image, validate_tensor
from isp.core.shot import NEUTRAL, Shot
from isp.stages.base import Form, Stage
from isp.utils.torch_compat import can_inspect
from isp.utils.types import Shape, TensorLike

SRGB_TO_XYZ = np.array(
    [
        [0.4124564, 0.3575761, 0.1804375],
        [0.2126729, 0.7151522, 0.0721750],
        [0.0193339, 0.1191920, 0.9503041],
    ]
)
MIN_DETERMINANT = 1e-6


class ColourMatrix(Stage):
    """Convert white-balanced camera RGB (..., 3, H, W) to linear sRGB by a 3x3 matrix.

    Args:
        srgb_to_camera: (..., 3, 3) matrix that `inverse` applies. Its rows are normalised to sum
            to 1 at each use, so that grey maps to grey even during optimisation.

    Raises:
        ValueError: If the matrix has the wrong shape, is not finite, or is singular.
    """

    form = Form.MATRIX
    shapes: ClassVar[dict[str, Shape]] = {"srgb_to_camera": (3, 3)}
    receptive_radius = 0
    srgb_to_camera: Tensor

    def __init__(self, srgb_to_camera: TensorLike = ((1, 0, 0), (0, 1, 0), (0, 0, 1))) -> None:
        super().__init__()
        matrix = validate_tensor("srgb_to_camera", srgb_to_camera, (3, 3))
        self.register_tensor("srgb_to_camera", matrix)
        if can_inspect(self.srgb_to_camera):
            determinant = torch.linalg.det(self.to_camera())
            if not (determinant.isfinite() & (determinant.abs() > MIN_DETERMINANT)).all():
                raise ValueError(f"the colour matrix is singular: {self.format_settings()}")

    @classmethod
    def from_xyz(cls, xyz_to_camera: ArrayLike) -> Self:
        """Create the stage from an XYZ-to-camera matrix.

        Args:
            xyz_to_camera: (..., 3, 3), such as the ColorMatrix tag of a DNG.

        Returns:
            A stage whose `srgb_to_camera` has normalised rows.

        Raises:
            ValueError: If the matrix has the wrong shape, is not finite, or is singular.
        """
        matrix = validate_tensor("xyz_to_camera", xyz_to_camera, (3, 3)).numpy(force=True)
        unnormalised = cls(matrix @ SRGB_TO_XYZ)
        return cls(unnormalised.to_camera())

    def to_camera(self) -> Tensor:
        """Return the (..., 3, 3) matrix from linear sRGB to white-balanced camera RGB."""
        matrix = self.srgb_to_camera
        return matrix / matrix.sum(-1, keepdim=True)

    def to_srgb(self, dtype: torch.dtype = torch.float32) -> Tensor:
        """Return the (..., 3, 3) matrix from white-balanced camera RGB to linear sRGB."""
        # Unlike `inv`, `inv_ex` does not synchronise with a GPU to report singular matrices.
        inverse: Tensor = torch.linalg.inv_ex(self.to_camera().to(dtype)).inverse
        return inverse

    def forward(self, x: Tensor, shot: Shot = NEUTRAL) -> Tensor:
        return _apply_matrix(self.to_srgb(torch.promote_types(x.dtype, torch.float32)), x)

    def inverse(self, x: Tensor, shot: Shot = NEUTRAL) -> Tensor:
        return _apply_matrix(self.to_camera(), x)


def _apply_matrix(matrix: Tensor, x: Tensor) -> Tensor:
    if x.ndim < 3 or x.shape[-3] != 3:
        raise ValueError(f"ColourMatrix requires shape (..., 3, H, W), got {tuple(x.shape)}")
    # Not a matrix product, which autocast and TF32 would round to 8 or 11 bits.
    matrix = broadcast_to_image(matrix, 2, x)[..., None, None]
    from_red, from_green, from_blue = matrix.unbind(-3)
    red, green, blue = x.split(1, -3)
    return torch.addcmul(torch.addcmul(from_red * red, from_green, green), from_blue, blue)
