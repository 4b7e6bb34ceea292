"""Lens shading as DNG opcodes: GainMap, which most phones write, and FixVignetteRadial."""

from collections.abc import Sequence

import numpy as np

from isp.core import cfa
from isp.io.raw.dng.opcodes import (
    AREA,
    GAIN_MAP_HEADER,
    GAIN_MAP_ID,
    OPCODE_COUNT,
    OPCODE_HEADER,
    OPTIONAL_FLAG,
    Area,
    GainMap,
    Opcode,
    RadialVignette,
)
from isp.utils.types import FloatArray, Size

# A gain, and whether it applies to the mosaic rather than to RGB planes.
type SmoothGain = tuple[GainMap | RadialVignette, bool]

_DNG_VERSION = 0x01030000
_RESAMPLED_GRID_SIZE = 129  # For gains whose nodes do not span the image from corner to corner.
_GAIN_RANGE = (2.0**-20, 2.0**20)  # Of one opcode that becomes lens shading.


def encode_gain_maps(grids: Sequence[FloatArray], pattern: str | None, size: Size) -> bytes:
    """Return an opcode list for `grids`, each (4 sites or 3 colours, h, w) spanning the image."""
    opcodes = []
    for grid in grids:
        if pattern:
            positions = cfa.get_site_positions(pattern)
            for site in sorted(range(4), key=lambda site: positions[site]):
                opcodes.append(
                    _encode_opcode(grid[site, ..., None], positions[site], size, pitch=2)
                )
        else:
            opcodes.append(_encode_opcode(np.moveaxis(grid, 0, -1), (0, 0), size, pitch=1))
    return OPCODE_COUNT.pack(len(opcodes)) + b"".join(opcodes)


def split_shading(
    opcode_lists: Sequence[Sequence[Opcode]], pattern: str | None, size: Size, is_quad_bayer: bool
) -> tuple[list[list[Opcode]], list[SmoothGain]]:
    """Separate the gains that `LensShading` can represent from the opcodes that edit the pixels.

    Args:
        opcode_lists: OpcodeList2 and OpcodeList3, which apply before and after demosaicing.
        pattern: The pattern at the first pixel of the active area; None for linear RAW.
        size: The height and width of the active area.
        is_quad_bayer: Whether `pattern` is that of 2x2 blocks, whose sites no pitch selects.

    Returns:
        The remaining opcodes of each list, and the gains that follow them all.
    """
    remaining_lists: list[list[Opcode]] = [[], []]
    gains: list[SmoothGain] = []
    can_defer = True
    for index in (1, 0):
        is_mosaic = index == 0 and pattern is not None
        for opcode in reversed(opcode_lists[index]):
            operation = opcode.operation
            if not isinstance(operation, GainMap | RadialVignette):
                can_defer &= operation is None  # A gain commutes only with other gains.
            elif can_defer and _is_smooth(operation, is_mosaic and not is_quad_bayer, size):
                gains.insert(0, (operation, is_mosaic))
                continue
            remaining_lists[index].insert(0, opcode)
    return remaining_lists, gains


def compute_shading_grid(
    gains: Sequence[SmoothGain], pattern: str | None, size: Size, pixel_aspect: float
) -> FloatArray:
    """Return the product of `gains` as a grid (4, h, w) whose corner nodes are the image's."""
    maps = [gain for gain, _ in gains if isinstance(gain, GainMap)]
    shapes = {gain_map.gains.shape[:2] for gain_map in maps}
    if len(maps) < len(gains) or len(shapes) > 1 or not all(map(_has_corner_nodes, maps)):
        shapes.add((_RESAMPLED_GRID_SIZE, _RESAMPLED_GRID_SIZE))
    shape = np.max([(1, 1), *shapes], 0)
    y, x = (np.linspace(0, 1, node_count) for node_count in shape)
    aspect = pixel_aspect * size[1] / size[0]
    positions = cfa.get_site_positions(pattern or "RGGB")
    grid = np.ones((4, *shape), np.float32)
    for gain, is_mosaic in gains:
        for site, colour in enumerate(cfa.SITE_COLOURS):
            plane = 0 if is_mosaic else colour
            axes = zip(positions[site], gain.area.get_ranges(size), strict=True)
            is_selected = all((index - lines.start) % lines.step == 0 for index, lines in axes)
            if is_selected and plane in gain.area.planes:
                grid[site] *= gain.compute_gains(plane, y, x, aspect)
    return grid


def _encode_opcode(gains: FloatArray, start: tuple[int, int], size: Size, pitch: int) -> bytes:
    """Encode `gains` (rows, columns, planes) for every `pitch`-th pixel from `start`."""
    row_count, column_count, plane_count = gains.shape
    area = Area(*start, *size, plane_count=plane_count, row_pitch=pitch, column_pitch=pitch)
    spacing = 1 / (row_count - 1), 1 / (column_count - 1)
    origin = 0, 0
    header = GAIN_MAP_HEADER.pack(row_count, column_count, *spacing, *origin, plane_count)
    body = AREA.pack(*area) + header + gains.astype(">f4").tobytes()
    return OPCODE_HEADER.pack(GAIN_MAP_ID, _DNG_VERSION, OPTIONAL_FLAG, len(body)) + body


def _is_smooth(gain: GainMap | RadialVignette, is_bayer: bool, size: Size) -> bool:
    """Return whether a gain is invertible, and covers whole sites or planes to within a pixel."""
    max_pitch = 2 if is_bayer else 1
    covers_image = all(
        lines.start < lines.step <= max_pitch and lines.stop >= length - 1
        for lines, length in zip(gain.area.get_ranges(size), size, strict=True)
    )
    if isinstance(gain, GainMap):
        values = gain.gains
    else:
        values = np.polyval([*gain.coefficients[::-1], 1], np.linspace(0, 1, 1025))
    return covers_image and bool(_GAIN_RANGE[0] <= values.min() <= values.max() <= _GAIN_RANGE[1])


def _has_corner_nodes(gain_map: GainMap) -> bool:
    interval_counts = np.subtract(gain_map.gains.shape[:2], 1).clip(1)
    extent = gain_map.spacing * interval_counts
    return np.allclose([*gain_map.origin, *extent], [0, 0, 1, 1], atol=1e-6)
