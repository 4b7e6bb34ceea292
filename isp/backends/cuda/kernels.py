"""The Triton kernels. One program computes one tile of every plane of one image."""

import triton
import triton.language as tl

from isp.backends.cuda import parameters
from isp.backends.cuda.conversion import (
    apply_colour_look,
    clip_to_unit,
    compute_fade_factor,
    interpolate_grid,
    invert_gains,
    lift_shadows,
    linearise_codes,
    load_codes,
    mix_colours,
)
from isp.backends.cuda.noise import (
    add_pixel_noise,
    compute_variance,
    load_image_seed,
    sample_row_offsets,
)
from isp.backends.cuda.reconstruction import add_light, compute_weight, measure_clipping

HEADER_LENGTH = tl.constexpr(parameters.HEADER_LENGTH)
SOURCE_INDEX = tl.constexpr(parameters.FIELD_OFFSETS["source_index"])
CURVE_INDEX = tl.constexpr(parameters.FIELD_OFFSETS["curve_index"])
SHADING_OFFSET = tl.constexpr(parameters.FIELD_OFFSETS["shading_offset"])
LOCAL_TONE_OFFSET = tl.constexpr(parameters.FIELD_OFFSETS["local_tone_offset"])
SECTORS_OFFSET = tl.constexpr(parameters.FIELD_OFFSETS["sectors_offset"])

# The bits of `features`. Each combination is compiled on first use.
SHADING = tl.constexpr(1 << 0)
SHOULDER = tl.constexpr(1 << 1)
FADE = tl.constexpr(1 << 2)
COLOUR_LOOK = tl.constexpr(1 << 3)
LOCAL_TONE = tl.constexpr(1 << 4)
CLIP = tl.constexpr(1 << 5)
NOISE = tl.constexpr(1 << 6)
POISSON = tl.constexpr(1 << 7)
TUKEY = tl.constexpr(1 << 8)
QUANTISATION = tl.constexpr(1 << 9)
ROW_OFFSETS = tl.constexpr(1 << 10)
RECONSTRUCTION = tl.constexpr(1 << 11)


@triton.jit
def _reflect_pixel(pixel: tl.tensor, length: tl.tensor) -> tl.tensor:
    """Reflect the missing pixel of an odd length, and keep the masked ones in bounds."""
    return tl.where(pixel < length, pixel, tl.maximum(length - 2, 0))


@triton.jit
def _convert_plane(
    rgb: tl.tuple,
    buffer: tl.tensor,
    header: tl.tensor,
    fade_lut: tl.tensor,
    tile: tl.tuple,
    grid_sizes: tl.tuple,
    plane: tl.constexpr,
    is_bayer: tl.constexpr,
    features: tl.constexpr,
) -> tl.tensor:
    """Turn linear sRGB into the values of one plane. `tile` is (y, x, y_range)."""
    colour: tl.constexpr = (plane + 1) // 2 if is_bayer else plane
    shading_size, tone_size = grid_sizes
    lift = 1.0
    if LOCAL_TONE & features:
        tone_grid = buffer + tl.load(header + LOCAL_TONE_OFFSET).to(tl.int32)
        lift = 1.0 / interpolate_grid(tone_grid, tone_size, header, tile)
    if COLOUR_LOOK & features:
        sectors = buffer + tl.load(header + SECTORS_OFFSET).to(tl.int32)
        rgb = apply_colour_look(rgb, lift, sectors)
    elif LOCAL_TONE & features:
        rgb = lift_shadows(rgb, lift)
    value = mix_colours(rgb, header, colour)
    if FADE & features:
        value *= compute_fade_factor(rgb, header, colour, fade_lut)
    shading = 1.0
    if SHADING & features:
        grid = buffer + tl.load(header + SHADING_OFFSET).to(tl.int32)
        grid += plane * shading_size[0] * shading_size[1]
        shading = interpolate_grid(grid, shading_size, header, tile)
    return invert_gains(value, shading, header, colour, SHOULDER & features)


@triton.jit
def _add_noise(
    x: tl.tensor,
    header: tl.tensor,
    key: tl.tuple,
    plane: tl.constexpr,
    is_bayer: tl.constexpr,
    features: tl.constexpr,
) -> tl.tensor:
    colour: tl.constexpr = (plane + 1) // 2 if is_bayer else plane
    return add_pixel_noise(
        x, header, key, plane, colour, POISSON & features, TUKEY & features, QUANTISATION & features
    )


# Specialising on sizes would compile again for each, and gains nothing for unaligned byte loads.
@triton.jit(
    do_not_specialize=[
        "seed",
        "height",
        "width",
        "source_height",
        "source_width",
        "image_stride",
        "channel_stride",
        "row_stride",
        "shading_rows",
        "shading_columns",
        "tone_rows",
        "tone_columns",
        "output_stride",
    ],
    do_not_specialize_on_alignment=["source"],
)
def convert_tiles(
    source: tl.tensor,
    output: tl.tensor,
    buffer: tl.tensor,
    curve_luts: tl.tensor,
    fade_lut: tl.tensor,
    seed: tl.int64,
    height: tl.int32,
    width: tl.int32,
    source_height: tl.int32,
    source_width: tl.int32,
    image_stride: tl.int64,
    channel_stride: tl.int64,
    row_stride: tl.int32,
    shading_rows: tl.int32,
    shading_columns: tl.int32,
    tone_rows: tl.int32,
    tone_columns: tl.int32,
    output_stride: tl.int64,
    column_stride: tl.tensor,
    lut_shape: tl.constexpr,
    red_position: tl.constexpr,
    features: tl.constexpr,
    tile_shape: tl.constexpr,
) -> None:
    """Convert sRGB to the planes of Bayer or linear RAW.

    Args:
        output: (images, planes, rows, columns). With the feature NOISE, the noisy planes and
            their variance follow, each `output_stride` values further.
        buffer: The uploaded `ParameterBuffer`.
        height: Of the crop, or else of the source, in pixels. Likewise `width`.
        lut_shape: The channel count and the length of one image's curve table.
        red_position: The index of red in a cell, row by row; -1 for linear RAW.
    """
    cell_size: tl.constexpr = 1 if red_position < 0 else 2
    plane_count: tl.constexpr = 3 if red_position < 0 else 4
    row_count = tl.cdiv(height, cell_size)
    column_count = tl.cdiv(width, cell_size)
    column_tiles = tl.cdiv(column_count, tile_shape[1])
    tiles_per_image = column_tiles * tl.cdiv(row_count, tile_shape[0])
    image_index = tl.program_id(0) // tiles_per_image
    tile_index = tl.program_id(0) % tiles_per_image
    top = tile_index // column_tiles * tile_shape[0]
    rows = top + tl.arange(0, tile_shape[0])[:, None]
    left = tile_index % column_tiles * tile_shape[1]
    columns = left + tl.arange(0, tile_shape[1])[None, :]
    positions = rows * column_count + columns
    is_inside = (rows < row_count) & (columns < column_count)
    y_range = (top * cell_size - 1, (top + tile_shape[0]) * cell_size)

    header = buffer + image_index * HEADER_LENGTH
    image = source + tl.load(header + SOURCE_INDEX).to(tl.int64) * image_stride
    grid_sizes = ((shading_rows, shading_columns), (tone_rows, tone_columns))
    strides = (channel_stride, row_stride, column_stride)
    luts = curve_luts + tl.load(header + CURVE_INDEX).to(tl.int64) * (lut_shape[0] * lut_shape[1])
    lut_stride: tl.constexpr = lut_shape[1] if lut_shape[0] == 3 else 0

    full_scale: tl.constexpr = lut_shape[1] - 1.0 if source.dtype.element_ty.is_int() else 1.0

    # The pixels of each site, which for linear RAW is the only one.
    tiles, codes, weights = (), (), ()  # type: tl.tuple, tl.tuple, tl.tuple
    max_weight = 0.0
    for site in tl.static_range(cell_size * cell_size):
        y = _reflect_pixel(rows * cell_size + (red_position ^ site) // 2 % cell_size, height)
        x = _reflect_pixel(columns * cell_size + (red_position ^ site) % cell_size, width)
        tiles += ((y, x, y_range),)
        codes += (load_codes(image, strides, header, y, x),)
        if RECONSTRUCTION & features:
            weights += (compute_weight(codes[site], full_scale),)
            max_weight = tl.maximum(max_weight, weights[site])

    if RECONSTRUCTION & features:
        zeros = tl.zeros(tile_shape, tl.float32)
        maps = (zeros, zeros, zeros, zeros)
        if tl.max(max_weight) > 0:  # Most tiles have no highlight.
            shift: tl.constexpr = 2 - cell_size
            last_row = (tl.minimum(top + tile_shape[0], row_count) - 1) >> shift
            cells = (rows >> shift, columns >> shift, top >> shift, last_row, left >> shift)
            layout = (strides, (source_height, source_width), full_scale)
            maps = measure_clipping(image, layout, header, cells)

    for plane in tl.static_range(plane_count):
        rgb = linearise_codes(codes[plane * (cell_size - 1)], luts, lut_stride)
        tile = tiles[plane * (cell_size - 1)]
        value = _convert_plane(
            rgb, buffer, header, fade_lut, tile, grid_sizes, plane, cell_size == 2, features
        )
        if RECONSTRUCTION & features:
            weight = weights[plane * (cell_size - 1)]
            value = add_light(value, weight, maps, header, (plane + cell_size - 1) // cell_size)
        if CLIP & features:
            value = clip_to_unit(value)

        plane_index = image_index.to(tl.int64) * plane_count + plane
        destination = output + plane_index * (row_count * column_count)
        tl.store(destination + positions, value, is_inside)
        if NOISE & features:
            key, key_index = load_image_seed(header, seed, image_index)
            noisy = _add_noise(value, header, (key, key_index, positions), plane, True, features)
            if ROW_OFFSETS & features:
                noisy += sample_row_offsets(header, key, key_index, tile[0], plane)
            tl.store(destination + output_stride + positions, noisy, is_inside)
            variance = compute_variance(noisy, header, (plane + 1) // 2)
            tl.store(destination + 2 * output_stride + positions, variance, is_inside)


@triton.jit(do_not_specialize=["seed"])
def add_noise_to_blocks(
    source: tl.tensor,
    output: tl.tensor,
    buffer: tl.tensor,
    seed: tl.int64,
    plane_length: tl.tensor,
    plane_count: tl.constexpr,
    features: tl.constexpr,
    block_length: tl.constexpr,
) -> None:
    """Add pixel noise to contiguous planes (images, `plane_count`, `plane_length`)."""
    blocks_per_image = tl.cdiv(plane_length, block_length)
    image_index = tl.program_id(0) // blocks_per_image
    positions = tl.program_id(0) % blocks_per_image * block_length + tl.arange(0, block_length)
    is_inside = positions < plane_length
    header = buffer + image_index * HEADER_LENGTH
    for plane in tl.static_range(plane_count):
        start = (image_index.to(tl.int64) * plane_count + plane) * plane_length
        x = tl.load(source + start + positions, is_inside, other=1.0)
        noisy = _add_noise(
            x, header, (seed, image_index, positions), plane, plane_count == 4, features
        )
        tl.store(output + start + positions, noisy, is_inside)
