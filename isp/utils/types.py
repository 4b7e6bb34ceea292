"""Type aliases that several packages share."""

import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:  # `isp --help` imports this module, and must not load NumPy or torch.
    import numpy as np
    from numpy.typing import ArrayLike, NDArray
    from torch import Tensor

type Array = NDArray[Any]
type FloatArray = NDArray[np.float32]
type IntArray = NDArray[np.int64]
type TensorLike = Tensor | ArrayLike

type Shape = tuple[int, ...]
type Size = tuple[int, int]  # Height and width.
type Range = float | Sequence[float]  # (low, high), or one number for both.
type Direction = Literal["forward", "inverse"]  # Towards sRGB, or towards the sensor.

type FilePath = str | os.PathLike[str]
type Json = dict[str, Any]
type ProgressCallback = Callable[[str, int, int], None]  # Step name, completed count, total count.
