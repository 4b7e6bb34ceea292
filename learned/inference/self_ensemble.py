"""Running a network on sRGB and RAW of any size and layout, with optional self-ensembling."""

from collections.abc import Callable
from functools import reduce
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor

from isp.core import cfa
from isp.core.image import Pixels, as_float
from isp.raw.raw import Raw
from learned.inference.tiling import Tiling, process_in_tiles


class DihedralTransform(NamedTuple):
    """One of the eight flips and rotations. Its three steps are applied in the fields' order."""

    vertical: bool
    horizontal: bool
    transposed: bool

    def __call__[T: (Raw, Tensor)](self, image: T) -> T:
        """Transform a tensor (..., H, W), or a `Raw` with its pattern and sensor geometry."""
        if self.vertical:
            image = image.flip("vertical") if isinstance(image, Raw) else image.flip(-2)
        if self.horizontal:
            image = image.flip("horizontal") if isinstance(image, Raw) else image.flip(-1)
        if self.transposed:
            image = image.transpose() if isinstance(image, Raw) else image.mT
        return image

    @property
    def inverse(self) -> "DihedralTransform":
        """The transform that undoes this one."""
        return DihedralTransform(self.horizontal, self.vertical, True) if self.transposed else self


DIHEDRAL_TRANSFORMS = [DihedralTransform(*flags) for flags in product((False, True), repeat=3)]


def run_inference(
    predict: Callable[[Tensor, Raw], Tensor],
    rgb: Pixels,
    raw: Raw,
    direction: str,
    ensemble: bool,
    tiling: Tiling,
) -> Tensor:
    """Apply `predict` in tiles.

    Args:
        predict: Computes the output for float sRGB and Bayer RAW that are small enough for memory.
        ensemble: Average the output over the eight dihedral transforms.

    Returns:
        New `raw.pixels` if `direction` is "reverse", and else new sRGB (..., 3, H, W).
    """

    def predict_tiled(rgb: Pixels, raw: Raw) -> Tensor:
        def predict_tile(top: int, left: int, height: int, width: int) -> Tensor:
            raw_tile = raw if (height, width) == raw.size else raw.crop(top, left, height, width)
            rgb_tile = as_float(rgb[..., top : top + height, left : left + width])
            return predict(rgb_tile, raw_tile)

        return process_in_tiles(predict_tile, raw.size, tiling)

    def predict_bayer(raw: Raw) -> Tensor:
        if not ensemble:
            return predict_tiled(rgb, raw)
        outputs = (
            transform.inverse(predict_tiled(transform(as_float(rgb)), transform(raw)))
            for transform in DIHEDRAL_TRANSFORMS
        )
        return reduce(torch.add, outputs) / len(DIHEDRAL_TRANSFORMS)

    if not raw.planes.numel():
        return raw.pixels if direction == "reverse" else as_float(rgb)
    if raw.pattern:
        return predict_bayer(raw)
    if direction == "forward":
        return predict_bayer(raw.to_pattern("RGGB"))
    # Linear RAW is predicted as its four Bayer mosaics, which sample each pixel's green twice.
    sparse_images = (
        cfa.to_sparse_rgb(predict_bayer(raw.to_pattern(pattern)), pattern)
        for pattern in cfa.PATTERNS
    )
    total = reduce(torch.add, sparse_images)
    return total / total.new_tensor([1, 2, 1])[:, None, None]
