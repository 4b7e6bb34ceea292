"""Random numbers that are reproducible from a seed, or else come from torch's global generator.

A DataLoader reseeds that generator for each worker and epoch, so unseeded samples differ too.
"""

import math
from collections.abc import Sequence
from typing import Self

import numpy as np
import torch

from isp.utils.types import FloatArray, Shape


class BatchRng:
    """A separate random stream for each index of the first batch axis.

    Args:
        uniforms: (B, n) the values of each stream.
    """

    def __init__(self, uniforms: FloatArray) -> None:
        self._uniforms = uniforms

    @classmethod
    def from_seeds(cls, seeds: Sequence["Seed"], length: int) -> Self:
        """Return the first `length` values that `sample_uniform` gives for each seed."""
        if all(seed is None for seed in seeds):
            return cls(sample_uniform((len(seeds), length), None))
        return cls(np.array([sample_uniform((length,), seed) for seed in seeds]))

    def __len__(self) -> int:
        return len(self._uniforms)

    def select_rows(self, rows: slice) -> Self:
        """Return the remaining values of some of the streams."""
        return type(self)(self._uniforms[rows])

    def take_values(self, shape: Shape, batch_axis: int) -> FloatArray:
        """Consume an array of `shape`, in which `batch_axis` selects the stream."""
        item_shape = shape[:batch_axis] + shape[batch_axis + 1 :]
        count = math.prod(item_shape)
        values, self._uniforms = self._uniforms[:, :count], self._uniforms[:, count:]
        values = values.reshape(shape[batch_axis], *item_shape)
        return np.ascontiguousarray(np.moveaxis(values, 0, batch_axis) if batch_axis else values)


Seed = int | Sequence[int] | np.random.Generator | BatchRng | None


def create_rng(seed: Seed, stream: int = 0) -> np.random.Generator | None:
    """Return a generator for `seed`. None and an existing generator are returned unchanged.

    Args:
        seed: A non-negative integer, or a sequence of them.
        stream: Selects one of the independent random streams of the same seed.
    """
    if seed is None or isinstance(seed, np.random.Generator):
        return seed
    if isinstance(seed, BatchRng):
        raise TypeError("a BatchRng has no generator; only sample_uniform and derive_seeds take it")
    try:
        entropy = [seed] if isinstance(seed, int | np.integer) else list(seed)
        # The length is included because NumPy ignores trailing zeros in a seed.
        return np.random.default_rng([stream, len(entropy), *entropy])
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"seed must be a non-negative integer or a sequence of them, got {seed!r}"
        ) from error


def sample_uniform(shape: Shape, seed: Seed, batch_axis: int = 0) -> FloatArray:
    """Sample float32 values uniformly from [0, 1), with 24 random bits each.

    Args:
        batch_axis: For a `BatchRng`, the axis of `shape` that selects the stream.
    """
    if isinstance(seed, BatchRng):
        return seed.take_values(shape, batch_axis)
    rng = create_rng(seed)
    if rng is None:
        return torch.rand(shape, dtype=torch.float32, device="cpu").numpy()
    return rng.random(shape, np.float32)


def convert_to_normal(radius_uniform: FloatArray, angle_uniform: FloatArray) -> FloatArray:
    """Convert two uniform samples to a standard normal one by the Box-Muller transform."""
    radius = np.sqrt(-2 * np.log1p(-radius_uniform))
    normal: FloatArray = radius * np.cos(2 * np.pi * angle_uniform)
    return normal


def sample_normal(shape: Shape, seed: Seed) -> FloatArray:
    """Sample from the standard normal distribution."""
    return convert_to_normal(*sample_uniform((2, *shape), seed))


def derive_seed(seed: Seed) -> int:
    """Sample a 63-bit integer, to seed another generator."""
    (derived,) = derive_seeds(seed)
    return derived


def derive_seeds(seed: Seed) -> list[int]:
    """Return `derive_seed` of each stream of a `BatchRng`, or of the only one of another seed."""
    uniforms = sample_uniform((len(seed) if isinstance(seed, BatchRng) else 1, 3), seed)
    return [
        int(high * 2**63) ^ int(middle * 2**44) ^ int(low * 2**24)
        for high, middle, low in uniforms.tolist()
    ]
