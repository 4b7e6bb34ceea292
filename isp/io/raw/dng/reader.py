"""Reading a DNG in the order of its specification: opcodes, linearisation, levels, opcodes."""

import zlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from tifffile import TiffFile

from isp.cameras.camera import Camera
from isp.cameras.presets import standard_camera
from isp.core import cfa, quad_cfa
from isp.core.noise_model import Noise
from isp.core.quad_cfa import QuadLayout
from isp.core.shot import Shot
from isp.io.raw.builder import (
    FILE_CAMERA_NAME,
    FILE_DESCRIPTION,
    build_balanced_shot,
    build_raw_from_counts,
)
from isp.io.raw.dng import gain_map
from isp.io.raw.dng.colour import AsShotColour, compute_as_shot_colour
from isp.io.raw.dng.corrections import OpcodeImage
from isp.io.raw.dng.opcodes import MAX_DNG_VERSION, Opcode, parse_opcodes
from isp.io.raw.dng.private_record import (
    get_table_offset,
    has_record_levels,
    has_saved_header,
    merge_record,
    read_record,
)
from isp.io.raw.dng.samples import read_sensor_samples
from isp.io.raw.dng.tags import DngTags
from isp.io.raw.saturation import detect_saturation
from isp.raw.operations import MAX_COUNT
from isp.raw.quad import QuadRaw
from isp.raw.raw import Raw
from isp.stages import ColourMatrix, LensShading, Levels
from isp.utils.types import Array
from isp.utils.validation import check_image_size

_MIN_RESULT_RANGE = 256  # Fractional counts with a smaller range are rescaled to 16 bits.

type _Layout = str | QuadLayout | None  # A Bayer pattern, quad Bayer, or linear RGB.


class _Opcodes(NamedTuple):
    """The entries of OpcodeList1, 2 and 3, and the final gains that were separated from them."""

    lists: list[list[Opcode]]
    shading_gains: list[gain_map.SmoothGain]

    @property
    def edits_pixels(self) -> bool:
        return _has_operations(self.lists)


class _SensorImage(NamedTuple):
    """The active area after the opcodes, with the levels of R, Gr, Gb and B.

    Quad Bayer counts are reordered to Bayer, as in a `QuadRaw`.
    """

    counts: Array
    pattern: str | None
    black: Array
    white: Array
    shading: LensShading
    unapplied_opcodes: list[str]


def read_dng(tiff: TiffFile, look_up_matrix: Callable[[], Array | None]) -> Raw | QuadRaw:
    """Return the active area of a DNG, with a camera that is built from its tags.

    Args:
        tiff: The open file.
        look_up_matrix: Returns the XYZ-to-camera matrix of the camera model, if it is known. It is
            called only if the file has none.
    """
    tags = DngTags(tiff)
    check_image_size(tags.page.imagelength, tags.page.imagewidth)
    version = tags.read_numbers("DNGBackwardVersion", count=4, minimum=0).astype(int).tolist()
    if tuple(version) > MAX_DNG_VERSION:
        raise ValueError(f"DNG {'.'.join(map(str, version))} is not supported, only up to 1.7.1")
    record = read_record(tags)
    if record is not None and has_saved_header(tags):
        return build_raw_from_counts(read_sensor_samples(tags), *record)
    pattern = tags.read_pattern()
    opcodes = _read_opcodes(tags, pattern)
    has_same_levels = (
        record is not None
        and not opcodes.edits_pixels
        and has_record_levels(tags, *record, pattern)
    )
    image = _build_sensor_image(tags, pattern, opcodes, keep_stored_counts=has_same_levels)
    colour = tags.read_colour()
    if colour.matrix is None and tags.read_text("Make"):
        colour = _add_default_matrix(colour, look_up_matrix())
    may_saturate_early = record is None and not tags.is_float and not opcodes.edits_pixels
    camera = _build_camera(image, colour, tags, may_saturate_early)
    shot = Shot(
        orientation=tags.read_orientation(), iso=tags.read_iso(), shutter=tags.read_shutter()
    )
    changed_fields: list[str] = []
    if record is not None:
        size = image.counts.shape[1:]
        camera, shot, changed_fields = merge_record(
            *record, camera, shot, tags, image.pattern, size, has_same_levels
        )
    notes = {
        "Not applied": image.unapplied_opcodes,
        "Invalid tags ignored": sorted(tags.invalid_names),
        "Changed since saving": changed_fields,
    }
    for title, names in notes.items():
        note = f"{title}: {', '.join(dict.fromkeys(names))}."
        if names and note not in camera.description:
            camera.description = f"{camera.description} {note}".lstrip()
    raw = build_raw_from_counts(image.counts, camera, shot)
    return raw if tags.quad_layout is None else QuadRaw(raw)


def _add_default_matrix(colour: AsShotColour, xyz_to_camera: Array | None) -> AsShotColour:
    if xyz_to_camera is None:
        return colour
    default = compute_as_shot_colour({"ColorMatrix1": xyz_to_camera})
    return default if colour.gains is None else colour._replace(matrix=default.matrix)


def _build_camera(
    image: _SensorImage, colour: AsShotColour, tags: DngTags, may_saturate_early: bool
) -> Camera:
    gains = np.ones(3) if colour.gains is None else colour.gains
    black, white = image.black, image.white
    noise = tags.read_noise()
    if may_saturate_early and not np.ptp(white):
        saturation = detect_saturation(image.counts, image.pattern, black.mean(), white[0], gains)
        if saturation is not None and saturation > black.max():
            scale = (white[0] - black.mean()) / (saturation - black.mean())
            noise = noise and Noise(noise.shot * scale, noise.read * scale**2)
            white = np.full(4, saturation)
    return standard_camera(
        name=_get_camera_name(tags),
        description=FILE_DESCRIPTION,
        levels=Levels(black, white),
        shading=image.shading,
        matrix=colour.matrix or ColourMatrix(),
        shot=build_balanced_shot(gains).replace(pattern=image.pattern),
        noise=noise,
        pixel_aspect=tags.read_pixel_aspect(),
    )


def _get_camera_name(tags: DngTags) -> str:
    if name := tags.read_text("UniqueCameraModel") or tags.read_text("Model"):
        return name
    # Calibration identifies an unnamed camera by its matrix, which here changes with the shot.
    if tags.read_numbers("ColorMatrix2").size:
        return f"{FILE_CAMERA_NAME} {zlib.crc32(tags.read_numbers('ColorMatrix2').tobytes()):08x}"
    return FILE_CAMERA_NAME


def _read_opcodes(tags: DngTags, pattern: str | None) -> _Opcodes:
    stored_list, *linear_lists = (
        list(parse_opcodes(tags.read_bytes(f"OpcodeList{number}"))) for number in (1, 2, 3)
    )
    _, _, size = tags.active_area
    is_quad_bayer = tags.quad_layout is not None
    linear_lists, gains = gain_map.split_shading(linear_lists, pattern, size, is_quad_bayer)
    return _Opcodes([stored_list, *linear_lists], gains)


def _has_operations(opcode_lists: list[list[Opcode]]) -> bool:
    return any(opcode.operation for opcodes in opcode_lists for opcode in opcodes)


def _build_sensor_image(
    tags: DngTags, pattern: str | None, opcodes: _Opcodes, keep_stored_counts: bool
) -> _SensorImage:
    """Decode and correct the samples.

    With `keep_stored_counts`, a LinearizationTable that subtracts an offset becomes a black level.
    """
    stored_opcodes, *linear_lists = opcodes.lists
    pixel_aspect = tags.read_pixel_aspect()
    is_integer = not tags.is_float
    quad_layout = tags.quad_layout
    is_quad_bayer = quad_layout is not None

    counts = read_sensor_samples(tags)
    if _has_operations([stored_opcodes]):
        counts = counts.astype(np.float32, order="C")
    max_count = max(2**tags.page.bitspersample - 1, MAX_COUNT) if is_integer else None
    top, left, size = tags.active_area
    stored_pattern = pattern and cfa.shift_pattern(pattern, -top, -left)
    stored_image = OpcodeImage(
        counts, stored_pattern, pixel_aspect, max_count, is_integer, is_quad_bayer
    )
    unapplied = stored_image.apply_opcodes(stored_opcodes, 1)

    counts = stored_image.values[:, top : top + size[0], left : left + size[1]]
    if is_quad_bayer:
        quad_cfa.get_trimmed_size(*size)  # Validates it.
    elif pattern:
        cfa.check_mosaic_size(*size)
    table = tags.read_linearisation_table()
    if table.size and is_integer and not keep_stored_counts:
        counts = _linearise_counts(counts, table)
    black, counts = _flatten_black_levels(tags.read_black_levels(), counts, quad_layout or pattern)
    white = tags.read_white_levels(black.max())[list(cfa.SITE_COLOURS)]
    if keep_stored_counts:
        black, white = black + get_table_offset(table), white + get_table_offset(table)

    has_linear_edits = _has_operations(linear_lists)
    if has_linear_edits:
        counts = counts.astype(np.float32, order="C")
        _transform_sites(
            counts, quad_layout or pattern, 1 / (white - black), -black / (white - black)
        )
    image = OpcodeImage(counts, pattern, pixel_aspect, None, is_integer, is_quad_bayer)
    for number, entries in enumerate(linear_lists, 2):
        unapplied += image.apply_opcodes(entries, number)
    counts = image.values
    if quad_layout is not None:
        counts = quad_cfa.reorder_whole_cells(counts, quad_layout.top, quad_layout.left)

    # `Raw.counts` and `Raw.save` round to 16-bit integers, which must resolve the values.
    is_fractional = has_linear_edits or not is_integer
    scale = 1
    if white.max() > MAX_COUNT or (is_fractional and (white - black).min() < _MIN_RESULT_RANGE):
        scale = MAX_COUNT / white.max()
        black, white = black * scale, white * scale
    if has_linear_edits:
        _transform_sites(counts, image.pattern, white - black, black)
    elif scale != 1:
        counts = counts * np.float32(scale)
    grid = gain_map.compute_shading_grid(
        opcodes.shading_gains, image.pattern, image.size, pixel_aspect
    )
    return _SensorImage(counts, image.pattern, black, white, LensShading(grid), unapplied)


def _linearise_counts(counts: Array, table: Array) -> Array:
    """Look up each count in `table`, whose last entry repeats."""
    linear = np.empty_like(counts, np.uint16)
    for top in range(0, counts.shape[1], 64):  # `take` converts its indices to 64 bits.
        rows = np.s_[:, top : top + 64]
        linear[rows] = table.take(counts[rows].astype(np.intp), mode="clip")
    return linear


def _get_site_views(values: Array, pattern: _Layout) -> list[tuple[int, Array]]:
    """Return views that cover a mosaic, or the planes R, G and B, each with its site index."""
    if isinstance(pattern, QuadLayout):
        sites, step = np.ndenumerate(pattern.get_site_tile()), quad_cfa.CELL_SIZE
        return [(int(site), values[0, y::step, x::step]) for (y, x), site in sites]
    if pattern:
        positions = cfa.get_site_positions(pattern)
        return [(site, values[0, y::2, x::2]) for site, (y, x) in enumerate(positions)]
    return list(zip((0, 1, 3), values, strict=True))


def _transform_sites(values: Array, pattern: _Layout, factors: Array, offsets: Array) -> None:
    """Multiply each site by its factor and add its offset, in place."""
    for site, view in _get_site_views(values, pattern):
        view *= np.float32(factors[site])
        if offsets[site]:
            view += np.float32(offsets[site])


def _flatten_black_levels(tile: Array, counts: Array, pattern: _Layout) -> tuple[Array, Array]:
    """Return the mean black levels of R, Gr, Gb and B, and `counts` minus the deviation from them.

    `tile` (h, w, C) holds black levels that repeat over `counts` (C, H, W).
    """
    tile_height, tile_width, _ = tile.shape
    is_constant_per_site = max(tile_height, tile_width) <= (2 if isinstance(pattern, str) else 1)
    height, width = (4, 4) if is_constant_per_site else counts.shape[1:]
    black = np.moveaxis(tile, -1, 0)[:, np.arange(height) % tile_height]
    black = black[:, :, np.arange(width) % tile_width]
    views = _get_site_views(black, pattern)
    means = np.array(
        [
            np.mean([view.mean(dtype=float) for index, view in views if index == site])
            for site in (range(4) if pattern else (0, 1, 1, 3))
        ]
    )
    if not is_constant_per_site:
        _transform_sites(black, pattern, np.ones(4), -means)
        counts = counts - black
    return means, counts
