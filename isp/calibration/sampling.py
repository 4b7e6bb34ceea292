"""Selecting the few thousand samples of an aligned pair that a fit uses.

Half are small flat blocks, in which noise, sharpening and misalignment average out: they measure
the camera. Half are single pixels, which constrain what the blocks do not, such as the colours of
small objects. Both are read from the sRGB image after any sharpening has been removed.
"""

from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from isp.alignment import Alignment
from isp.alignment.preprocessing import compute_camera_rgb, downsample_image, limit_size
from isp.calibration.clipping import sample_clipping
from isp.core import cfa
from isp.core.image import as_float, get_full_scale
from isp.raw.raw import Raw
from isp.stages import Gamma
from isp.utils.types import Array, Size

MAX_BLOCK_GRID_SIZE = 384  # Blocks along the longer axis.
MIN_BLOCK_SIZE = 4  # In RAW pixels.
MIN_VALID_BLOCK_COUNT = 32
EDGE_STD = 0.03  # A block with this sRGB standard deviation has half the density of a flat one.
COLOUR_BALANCING_EXPONENT = 0.3  # 0 samples colours by area; 1 samples all colours equally.
CLIPPING_TOLERANCE = 2.5 / 255  # Compression leaves clipped regions slightly inside 0 and 1.
BRIGHTNESS_OFFSET = 0.1  # Residuals are divided by sqrt(brightness + this), to weight shadows up.
CANDIDATE_LINE_COUNT = 256  # Single pixels are sampled from this many rows and columns.

# Block samples and pixel samples alternate along the sample axis.
BLOCK_SAMPLES = slice(0, None, 2)
PIXEL_SAMPLES = slice(1, None, 2)


class Samples(NamedTuple):
    """Alternating block and pixel samples, sorted from left to right. Shapes are per sample."""

    rgb: Tensor  # (3,) sRGB without sharpening.
    observed_rgb: Tensor  # (3,) sRGB as `rgb2raw` receives it.
    raw: Tensor  # (3,) camera RGB.
    weight: Tensor  # (3,) factor on each channel's residual; 0 if the channel is not measured.
    is_lower_bound: Tensor  # (3,) whether clipping allows the prediction to be above `raw`.
    is_upper_bound: Tensor  # (3,) whether clipping allows the prediction to be below `raw`.
    coordinates: Tensor  # (2,) y and x on the sensor, in [-1, 1].
    local_statistics: Tensor  # (6,) the predictor's local statistics.
    clipping: Tensor  # (5,) the `ClippingMaps` around the sample, in their order.


class BlockGrid(NamedTuple):
    """An aligned pair, averaged over a grid of (h, w) blocks."""

    linear_rgb: Array  # (h, w, 3) mean linear sRGB.
    raw: Array  # (h, w, 3) mean camera RGB.
    is_valid: Array  # (h, w)
    variance: Array  # (h, w) largest variance of an sRGB channel.
    is_clipped_high: Array  # (h, w) whether the sRGB is clipped at 1.
    is_clipped_low: Array  # (h, w) whether the sRGB is clipped at 0.
    is_saturated: Array  # (h, w, 3) whether the RAW is saturated.


class PixelGrid(NamedTuple):
    """Single pixels of an aligned pair. Each field has shape (3, rows, columns)."""

    rgb: Tensor
    raw: Tensor
    is_measured: Tensor  # Which channels of `raw` the colour filter array measures.


class _Candidates(NamedTuple):
    """A grid of candidate samples. The tensors are fields of `Samples`, as (3, h, w)."""

    rgb: Tensor
    observed_rgb: Tensor
    raw: Tensor
    weight: Tensor
    is_lower_bound: Tensor
    is_upper_bound: Tensor
    density: Array  # (h, w) unnormalised sampling probability.
    rows: Array  # (h,) in RAW pixels.
    columns: Array  # (w,) in RAW pixels.


def compute_block_grid(
    raw: Raw, image: Array, alignment: Alignment, mask: Tensor | None
) -> BlockGrid:
    """Average `raw` and its sRGB `image` (H, W, 3) over blocks.

    Raises:
        ValueError: If fewer than `MIN_VALID_BLOCK_COUNT` blocks are aligned and inside `mask`.
    """
    rgb_resolution = max(raw.size) * alignment.scale  # sRGB pixels along the RAW's longer axis.
    max_size = min(MAX_BLOCK_GRID_SIZE, max(raw.size) / MIN_BLOCK_SIZE, rgb_resolution / 2)
    camera_rgb = compute_camera_rgb(raw, max_size)
    size = (camera_rgb.shape[0], camera_rgb.shape[1])
    is_valid = alignment.compute_mask(size)
    if mask is not None:
        is_valid &= downsample_image(mask.numpy(force=True).astype(np.uint8) * 255, size) == 255
    if is_valid.sum() < MIN_VALID_BLOCK_COUNT:
        raise ValueError(
            f"too little of the pair overlaps or is inside its mask: {is_valid.sum()} valid "
            f"blocks, but at least {MIN_VALID_BLOCK_COUNT} are required"
        )
    warped = _warp_for_blocks(image, raw.size, alignment, size)
    rgb = as_float(np.moveaxis(warped, -1, 0))
    max_channel, min_channel = rgb.amax(0), rgb.amin(0)
    is_clipped_high = max_channel >= 1 - CLIPPING_TOLERANCE
    # Black is not clipped, but a channel at 0 in a bright pixel is out of gamut.
    is_clipped_low = (min_channel <= CLIPPING_TOLERANCE) & (max_channel > 0.15)
    # Some sensors saturate below their nominal white level.
    saturation_level = 0.98 * raw.planes.amax((-2, -1), keepdim=True).clamp(0.85, 1)
    saturation_mask = raw.replace((raw.planes >= saturation_level).float())
    variance = downsample_image(warped * warped, size) - downsample_image(warped, size) ** 2
    return BlockGrid(
        linear_rgb=_average_linear_rgb(warped, size),
        raw=camera_rgb,
        is_valid=is_valid,
        variance=variance.max(-1).clip(0),
        is_clipped_high=downsample_image(is_clipped_high.float().numpy(), size) > 0.05,
        is_clipped_low=downsample_image(is_clipped_low.float().numpy(), size) > 0.05,
        is_saturated=compute_camera_rgb(saturation_mask, max_size) > 0.02,
    )


def select_samples(
    raw: Raw,
    image: Array,
    restored_image: Array,
    alignment: Alignment,
    blocks: BlockGrid,
    local_statistics: Tensor,
    sample_count: int,
) -> Samples:
    """Select `sample_count` samples.

    Args:
        raw: The RAW image.
        image: Its sRGB image (H, W, 3).
        restored_image: `image` without its sharpening; the same object if it has none.
        alignment: The warp from `raw` to `image`.
        blocks: The block grid of `raw` and `image`.
        local_statistics: (6, h, w) the predictor's local statistics over the sensor.
        sample_count: The total number of block and pixel samples.
    """
    shot = raw.camera_state.shot
    coordinate_grid = build_sensor_grid(local_statistics.shape[-1]).permute(2, 0, 1)
    sensor_grids = torch.cat([coordinate_grid, local_statistics])
    size_template = torch.empty(()).expand(1, *raw.size)

    def sample_candidates(candidates: _Candidates) -> Samples:
        indices = _sample_systematically(candidates.density, sample_count // 2)
        lines = [torch.from_numpy(line).float() for line in (candidates.rows, candidates.columns)]
        interpolated = shot.interpolate_grid(sensor_grids, size_template, lines)
        coordinates, statistics = interpolated.split([len(coordinate_grid), len(local_statistics)])
        fields = (
            candidates.rgb,
            candidates.observed_rgb,
            candidates.raw,
            candidates.weight,
            candidates.is_lower_bound,
            candidates.is_upper_bound,
            coordinates,
            statistics,
        )
        x, y = alignment.compute_coordinates(
            raw.size, alignment.rgb_size, (candidates.rows, candidates.columns)
        )
        clipping = sample_clipping(restored_image, *(axis.ravel()[indices] for axis in (y, x)))
        samples = Samples(*[field.flatten(1)[:, indices].T for field in fields] + [clipping])
        # Compression leaves some pixels of a clipped region well under white.
        is_reconstructed = clipping[:, :1] * clipping[:, 1:4] > 0
        return samples._replace(is_upper_bound=samples.is_upper_bound | is_reconstructed)

    block_candidates = _build_block_candidates(blocks, raw.size)
    pixel_candidates = _build_pixel_candidates(raw, image, alignment, blocks)
    if restored_image is not image:
        size = (blocks.is_valid.shape[0], blocks.is_valid.shape[1])
        warped = _warp_for_blocks(restored_image, raw.size, alignment, size)
        block_rgb = Gamma().encode(to_planar_tensor(_average_linear_rgb(warped, size)))
        block_candidates = block_candidates._replace(rgb=block_rgb)
        pixel_rgb = sample_rgb(
            restored_image, raw.size, alignment, pixel_candidates.rows, pixel_candidates.columns
        )
        # An undershoot that was clipped at 0 is restored too bright.
        is_clipped_low = pixel_candidates.observed_rgb.amin(0) <= CLIPPING_TOLERANCE
        pixel_candidates = pixel_candidates._replace(
            rgb=to_planar_tensor(pixel_rgb),
            is_lower_bound=pixel_candidates.is_lower_bound | is_clipped_low,
        )
    block_samples = sample_candidates(block_candidates)
    pixel_samples = sample_candidates(pixel_candidates)
    field_pairs = zip(block_samples, pixel_samples, strict=True)
    return Samples(*[torch.stack(fields, 1).flatten(0, 1) for fields in field_pairs])


def sample_rgb(
    image: Array, raw_size: Size, alignment: Alignment, rows: Array, columns: Array
) -> Array:
    """Return the sRGB `image` (H, W, 3), in [0, 1], at the given rows and columns of the RAW."""
    x, y = alignment.compute_coordinates(raw_size, alignment.rgb_size, (rows, columns))
    return _to_unit_range(cv2.remap(image, x, y, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE))


def sample_pixel_grid(
    raw: Raw, image: Array, alignment: Alignment, is_valid: Array, line_count: int
) -> tuple[Array, Array, PixelGrid, Array]:
    """Read a pair at `line_count` pseudorandom rows and columns of the RAW.

    Returns:
        The rows, the columns, their pixels, and the block mask `is_valid` at those pixels.
    """
    rng = np.random.default_rng(0)
    rows, columns = (np.sort(rng.permutation(length)[:line_count]) for length in raw.size)
    raw_height, raw_width = raw.size
    grid_height, grid_width = is_valid.shape
    block_rows = rows * grid_height // raw_height
    block_columns = columns * grid_width // raw_width
    pixels = gather_pixels(raw, image, alignment, rows, columns)
    return rows, columns, pixels, is_valid[block_rows[:, None], block_columns]


def gather_pixels(
    raw: Raw, image: Array, alignment: Alignment, rows: Array, columns: Array
) -> PixelGrid:
    """Read `raw` and its sRGB `image` (H, W, 3) at the given rows and columns of the RAW."""
    rgb = to_planar_tensor(sample_rgb(image, raw.size, alignment, rows, columns))
    if raw.pattern:
        cell = np.array(
            [[cfa.get_site_index(raw.pattern, row, column) for column in (0, 1)] for row in (0, 1)]
        )
        sites = cell[rows[:, None] % 2, columns % 2]
        values = raw.planes[sites, rows[:, None] // 2, columns // 2].expand(3, -1, -1)
        is_measured = torch.tensor(cfa.SITE_COLOURS)[sites] == torch.arange(3)[:, None, None]
    else:
        values = raw.planes[:, rows[:, None], columns]
        is_measured = torch.ones_like(values, dtype=torch.bool)
    return PixelGrid(rgb, values, is_measured)


def build_sensor_grid(size: int) -> Tensor:
    """Return the y and x coordinates (size, size, 2), in [-1, 1], of a grid over the sensor."""
    return torch.stack(torch.meshgrid([torch.linspace(-1, 1, size)] * 2, indexing="ij"), -1)


def to_planar_tensor(image: Array) -> Tensor:
    """Return a tensor view (C, h, w) of an array (h, w, C)."""
    return torch.from_numpy(image).permute(2, 0, 1)


def _warp_for_blocks(image: Array, raw_size: Size, alignment: Alignment, size: Size) -> Array:
    """Return `image` aligned and in [0, 1], with up to 4x4 pixels for each of `size` blocks."""
    warped_size = limit_size((4 * size[0], 4 * size[1]), max(raw_size) * alignment.scale)
    return _to_unit_range(alignment.resample(image, warped_size))


def _average_linear_rgb(warped: Array, size: Size) -> Array:
    """Return the mean linear sRGB (h, w, 3) of `warped` in each of `size` blocks."""
    planes = Gamma().decode(as_float(np.moveaxis(warped, -1, 0))).numpy()
    return np.stack([downsample_image(plane, size) for plane in planes], -1)


def _sample_systematically(density: Array, sample_count: int) -> Array:
    """Return flat indices into `density` (h, w), in proportion to it and sorted by column.

    Even steps through the cumulative density cover the image better than random sampling.
    """
    cumulative = np.cumsum(density, dtype=float)
    thresholds = (np.arange(sample_count) + 0.5) * cumulative[-1] / sample_count
    indices = np.searchsorted(cumulative, thresholds)
    sorted_indices: Array = indices[np.argsort(indices % density.shape[1], kind="stable")]
    return sorted_indices


def _build_block_candidates(blocks: BlockGrid, raw_size: Size) -> _Candidates:
    """Return the blocks as candidates, with a higher density for flat blocks and rare colours."""
    rgb = Gamma().encode(to_planar_tensor(blocks.linear_rgb))
    raw = to_planar_tensor(blocks.raw)
    density = blocks.is_valid / (1 + blocks.variance / EDGE_STD**2)
    red_bin, green_bin, blue_bin = (rgb * 7.99).long().numpy()
    colour_bin = red_bin * 64 + green_bin * 8 + blue_bin
    histogram = np.bincount(colour_bin.ravel(), density.ravel())
    density /= (histogram[colour_bin] + 10) ** COLOUR_BALANCING_EXPONENT
    rows, columns = (
        (np.arange(block_count) + 0.5) * length / block_count - 0.5
        for block_count, length in zip(density.shape, raw_size, strict=True)
    )
    return _Candidates(
        rgb=rgb,
        observed_rgb=rgb,
        raw=raw,
        weight=(raw.clamp(min=0) + BRIGHTNESS_OFFSET).rsqrt(),
        is_lower_bound=to_planar_tensor(blocks.is_saturated | blocks.is_clipped_low[..., None]),
        is_upper_bound=torch.from_numpy(blocks.is_clipped_high).expand(3, -1, -1),
        density=density,
        rows=rows,
        columns=columns,
    )


def _build_pixel_candidates(
    raw: Raw, image: Array, alignment: Alignment, blocks: BlockGrid
) -> _Candidates:
    """Return single pixels as candidates. A mosaic pixel has weight only in its filter's colour."""
    rows, columns, pixels, is_valid = sample_pixel_grid(
        raw, image, alignment, blocks.is_valid, CANDIDATE_LINE_COUNT
    )
    max_channel = pixels.rgb.amax(0)
    # Importance sampling: bright pixels hold most of the error, so they get a higher density and
    # a lower weight.
    brightness = Gamma().decode(max_channel) + BRIGHTNESS_OFFSET
    return _Candidates(
        rgb=pixels.rgb,
        observed_rgb=pixels.rgb,
        raw=pixels.raw,
        weight=pixels.is_measured * brightness.rsqrt(),
        is_lower_bound=pixels.raw >= 0.98,
        is_upper_bound=(max_channel >= 1 - CLIPPING_TOLERANCE).expand(3, -1, -1),
        density=is_valid * brightness.numpy(),
        rows=rows,
        columns=columns,
    )


def _to_unit_range(image: Array) -> Array:
    return np.clip(image / np.float32(get_full_scale(image)), 0, 1)
