"""The one array of parameters that a call uploads.

It starts with a header of float32 fields for each image. Grids and hue sectors follow; a header
refers to them by their offset, so images that share one do not repeat it.
"""

import math
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor

from isp.backends.operations import UnsupportedError
from isp.backends.transfer import upload_arrays
from isp.core.batching import expand_batch_dims
from isp.utils.types import Array, Shape

SEED_PART_BITS = 21  # float32 holds them exactly.
_FIELD_LENGTHS = {
    "source_index": 1,  # Of the image in the flattened source batch.
    "source_start": 2,  # The source row and column of the first output pixel.
    "source_step": 2,  # 1, or -1 for a flip.
    "sensor_start": 2,  # The centre of the first pixel, as a fraction of the sensor's size.
    "sensor_step": 2,  # From one pixel to the next, likewise.
    "is_transposed": 1,  # Whether the image's rows are the sensor's columns.
    "matrix": 9,
    "gains": 3,
    "shoulder": 3,  # The fields of `Shoulder`.
    "saturation": 1,
    "curve_index": 1,
    "shading_offset": 1,
    "local_tone_offset": 1,
    "sectors_offset": 1,
    "shot_noise": 3,
    "read_variance": 3,
    "floor_variance": 3,
    "bias": 4,
    "row_variance": 1,
    "quantisation_step": 1,
    "tukey_lambda": 1,
    "tukey_variance": 1,  # Of the distribution with a scale of 1.
    "seed_mask": 3,  # The image's seed XOR that of the launch, in parts of `SEED_PART_BITS` bits.
    "seed_start": 1,  # The index of the first image that has this seed.
}
FIELD_OFFSETS = dict(
    zip(_FIELD_LENGTHS, accumulate(_FIELD_LENGTHS.values(), initial=0), strict=False)
)
HEADER_LENGTH = sum(_FIELD_LENGTHS.values())
_FIELD_SLICES = {
    name: slice(start, start + _FIELD_LENGTHS[name]) for name, start in FIELD_OFFSETS.items()
}
_MAX_LENGTH = 2**24  # Offsets are stored as float32.


class ParameterBuffer:
    """Collects the parameters of a batch on the host, and uploads them without waiting.

    Batch axes line up from the left, and missing ones are broadcast.
    """

    def __init__(self, batch_shape: Shape) -> None:
        self.batch_shape = batch_shape
        self._headers = np.zeros((*batch_shape, HEADER_LENGTH), np.float32)
        self._arrays: list[Array] = [self._headers.reshape(-1)]
        self._length = self._headers.size
        self._device_fields: list[tuple[str, Tensor]] = []
        self._device_arrays: list[tuple[int, Tensor]] = []

    def set_field(self, name: str, values: Any, event_ndim: int = 1) -> None:
        """Set a header field from an array, or from a tensor that is on the device already.

        Args:
            event_ndim: How many trailing axes of `values` belong to one image.
        """
        if isinstance(values, Tensor):
            if not values.is_cpu:
                values = values.flatten(-event_ndim) if event_ndim else values[..., None]
                self._device_fields.append((name, expand_batch_dims(values, 1, self.batch_shape)))
                return
            values = values.numpy(force=True)
        field = _FIELD_SLICES[name]
        batch_ndim = values.ndim - event_ndim
        padding = (1,) * (len(self.batch_shape) - batch_ndim)
        self._headers[..., field] = values.reshape((*values.shape[:batch_ndim], *padding, -1))

    def set_constant(self, name: str, values: tuple[float, ...]) -> None:
        """Set a header field to the same values for every image."""
        self._headers[..., _FIELD_SLICES[name]] = values

    def append_array(self, offset_field: str, values: Array | Tensor, event_ndim: int) -> None:
        """Append an array with any batch axes, and store each image's offset in a header field."""
        length = math.prod(values.shape)
        if self._length + length > _MAX_LENGTH:
            raise UnsupportedError(f"the parameters have more than {_MAX_LENGTH} values")
        item_length = math.prod(values.shape[-event_ndim:])
        offsets = np.arange(self._length, self._length + length, item_length)
        self.set_field(offset_field, offsets.reshape(values.shape[:-event_ndim]), 0)
        if isinstance(values, Tensor):
            self._device_arrays.append((self._length, values))
            values = np.zeros(length, np.float32)
        self._arrays.append(values.reshape(-1))
        self._length += length

    def upload_to(self, device: torch.device) -> Tensor:
        """Return the flat array on `device`."""
        buffer = upload_arrays(self._arrays, device)
        for name, values in self._device_fields:
            headers = buffer[: self._headers.size].view(self._headers.shape)
            headers[..., _FIELD_SLICES[name]] = values
        for offset, values in self._device_arrays:
            buffer[offset : offset + values.numel()].view(values.shape).copy_(values)
        return buffer
