"""Row and fixed-pattern noise, in sensor coordinates so that it follows crops and flips."""

import torch
from torch import Tensor

from isp.core import cfa
from isp.core.batching import broadcast_to_image
from isp.core.noise_model import (
    GAIN_STREAM,
    HOT_LEVEL_HALF_WIDTH,
    HOT_LEVEL_MEAN,
    HOT_LEVEL_STREAM,
    HOT_MASK_STREAM,
    OFFSET_STREAM,
    STREAM_COUNT,
    Noise,
    broadcast_per_image,
)
from isp.core.shot import Shot


def apply_fixed_gains(planes: Tensor, noise: Noise, shot: Shot) -> Tensor:
    """Multiply `planes` (..., 3 or 4, h, w) by the fixed gain of each pixel."""
    if noise.fixed_gain_variance is None:
        return planes
    normals = _compute_fixed_normals(planes, noise, shot, GAIN_STREAM)
    return planes * (1 + broadcast_per_image(noise.fixed_gain_variance, planes).sqrt() * normals)


def sample_offsets(
    planes: Tensor, noise: Noise, shot: Shot, generator: torch.Generator | None
) -> list[Tensor]:
    """Return the additive terms for bias, row noise, fixed-pattern offsets and hot pixels."""
    terms = []
    if noise.bias is not None:
        terms.append(shot.broadcast_to_cfa(noise.bias[..., None, None], planes))
    if noise.row_variance is not None:
        row_sigma = broadcast_per_image(noise.row_variance, planes).sqrt()
        row_offsets = _sample_row_normals(planes, shot, generator) * row_sigma
        # Merging the bias into the row offsets saves one pass over the image.
        terms = [sum(terms, row_offsets)]
    if noise.fixed_variance is not None:
        normals = _compute_fixed_normals(planes, noise, shot, OFFSET_STREAM)
        terms.append(broadcast_per_image(noise.fixed_variance, planes).sqrt() * normals)
    if noise.hot_share is not None and noise.hot_level is not None:
        mask_uniforms = _compute_fixed_uniforms(planes, noise, shot, HOT_MASK_STREAM)
        is_hot = mask_uniforms.abs() < broadcast_per_image(noise.hot_share, planes)
        level_uniforms = _compute_fixed_uniforms(planes, noise, shot, HOT_LEVEL_STREAM)
        relative_level = HOT_LEVEL_MEAN + HOT_LEVEL_HALF_WIDTH * level_uniforms
        terms.append(is_hot * relative_level * broadcast_per_image(noise.hot_level, planes))
    return terms


def _compute_pixel_coordinates(planes: Tensor, shot: Shot) -> tuple[Tensor, Tensor]:
    """Return the image row (C, h, 1) and column (C, 1, w) of each element of `planes`."""
    channel_count, height, width = planes.shape[-3:]
    is_bayer = channel_count == 4
    stride = 2 if is_bayer else 1
    sites = cfa.get_site_positions(shot.bayer_pattern) if is_bayer else [(0, 0)] * 3
    rows = [torch.arange(y, y + stride * height, stride, device=planes.device) for y, _ in sites]
    columns = [torch.arange(x, x + stride * width, stride, device=planes.device) for _, x in sites]
    return torch.stack(rows)[:, :, None], torch.stack(columns)[:, None]


def _sample_row_normals(planes: Tensor, shot: Shot, generator: torch.Generator | None) -> Tensor:
    """Sample one standard normal value per sensor row. Two Bayer planes have each row in common."""

    def sample_lines(line_indices: Tensor) -> Tensor:
        line_count = 2 * line_indices[0].numel()
        shape = (*planes.shape[:-3], line_count)
        return torch.randn(shape, generator=generator, device=planes.device)[..., line_indices]

    rows, columns = _compute_pixel_coordinates(planes, shot)
    if shot.axes is None:
        return sample_lines(rows)
    is_transposed = broadcast_per_image(shot.axes[..., 0, 0], planes) == 0
    return torch.where(is_transposed, sample_lines(columns), sample_lines(rows))


def _compute_fixed_normals(planes: Tensor, noise: Noise, shot: Shot, stream: int) -> Tensor:
    """Return standard normal values that depend only on the sensor coordinates and `stream`."""
    return _compute_fixed_uniforms(planes, noise, shot, stream).erfinv() * 2**0.5


def _compute_fixed_uniforms(planes: Tensor, noise: Noise, shot: Shot, stream: int) -> Tensor:
    """Hash the sensor coordinates of each element of `planes` to a uniform value in (-1, 1)."""

    def to_integer_components(vector: Tensor) -> tuple[Tensor, ...]:
        return (
            broadcast_to_image(vector, 1, planes)
            .round()
            .long()[..., None, None, None, :]
            .unbind(-1)
        )

    rows, columns = _compute_pixel_coordinates(planes, shot)
    origin, axes, _ = shot.get_sensor_geometry((1, 1))
    origin_y, origin_x = to_integer_components(origin)
    if shot.axes is None:  # Then only the last of the hashes is computed for each pixel.
        sensor_y, sensor_x = origin_y + rows, origin_x + columns
    else:
        row_dy, row_dx = to_integer_components(axes[..., 0])
        column_dy, column_dx = to_integer_components(axes[..., 1])
        sensor_y = origin_y + row_dy * rows + column_dy * columns
        sensor_x = origin_x + row_dx * rows + column_dx * columns

    stream_seed = ((noise.sensor_seed or 0) * STREAM_COUNT + stream) % 2**32
    state = _hash_uint32(torch.full_like(sensor_y[..., :1, :1, :1], stream_seed))
    state = _hash_uint32(state + sensor_y)
    state = _hash_uint32(_hash_uint32(state) + sensor_x)
    # The top 24 bits become an odd multiple of 2**-24, which excludes -1 and 1.
    return ((state >> 8) * 2 + 1 - 2**24).to(planes.dtype) / 2**24


def _hash_uint32(x: Tensor) -> Tensor:
    """Apply a multiply-xorshift hash to the low 32 bits of int64 values."""
    x = x & 0xFFFFFFFF
    x = ((x ^ (x >> 16)) * 0x21F0AAAD) & 0xFFFFFFFF
    x = ((x ^ (x >> 15)) * 0x735A2D97) & 0xFFFFFFFF
    return x ^ (x >> 15)
