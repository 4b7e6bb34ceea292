"""Reading and validating the tags of a DNG."""

import struct
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
from tifffile import DATATYPE, SAMPLEFORMAT, TiffFile

from isp.core.noise_model import Noise
from isp.core.quad_cfa import QuadLayout
from isp.core.shot import UPRIGHT_TRANSFORMS
from isp.io.raw.cfa_detection import build_sensor_error, detect_bayer_pattern, detect_quad_layout
from isp.io.raw.dng import colour
from isp.io.tiff import list_pages
from isp.raw.operations import MAX_COUNT
from isp.utils.types import Array, Size

PHOTOMETRIC_CFA = 32803
PHOTOMETRIC_LINEAR_RAW = 34892
PRIVATE_DATA_PREFIX = b"reverse-isp\0"

_RECTANGULAR_CFA_LAYOUT = 1
_CFA_COLOUR_LETTERS = "RGBCMYW"  # Indexed by DNG's colour codes.
_MAX_MAGNITUDE = 2.0**32  # Of any number in a tag.
_MAX_BLACK_TILE_SIZE = 256
_SQUARE_PIXEL_TOLERANCE = 0.005
_ISO_TAG_NAMES = (
    "ISOSpeedRatings",
    "ISOSpeed",
    "RecommendedExposureIndex",
    "StandardOutputSensitivity",
)


class DngTags:
    """The tags of a DNG's sensor page, with those of its first page as a fallback.

    A tag with an invalid type, count or value is treated as absent.

    Attributes:
        page: The page that holds the full-resolution sensor data.
        invalid_names: The names of the invalid tags among those read so far.
    """

    def __init__(self, tiff: TiffFile) -> None:
        pages = list_pages(tiff)
        sensor_pages = [
            page
            for page in pages
            if page.photometric in (PHOTOMETRIC_CFA, PHOTOMETRIC_LINEAR_RAW)
            and not page.subfiletype
        ]
        if not sensor_pages:
            raise ValueError("the DNG has no full-resolution CFA or LinearRaw page")
        self.page = sensor_pages[0]
        self.invalid_names: set[str] = set()
        self._numbers: dict[str, Array] = {}
        self._tags = {tag.name: tag for page in (pages[0], self.page) for tag in page.tags}

    def read_numbers(
        self,
        name: str,
        default: Any = (),
        count: int | None = None,
        minimum: float = -_MAX_MAGNITUDE,
        maximum: float = _MAX_MAGNITUDE,
    ) -> Array:
        """Return the tag `name` as a flat float array; `default` if it is absent or invalid.

        It must have `count` values, if that is given, each from `minimum` to `maximum`.
        """
        if name in self._tags:
            with suppress(ValueError, TypeError):
                if name not in self._numbers:
                    self._numbers[name] = self._decode_numbers(name)
                values = self._numbers[name]
                has_count = values.size > 0 if count is None else values.size == count
                if has_count and ((minimum <= values) & (values <= maximum)).all():
                    return values
            self.invalid_names.add(name)
        return np.ravel(default).astype(float)

    def read_bytes(self, name: str) -> bytes:
        """Return the bytes of the tag `name`, or b"" if it is absent or has another type."""
        value = self._get_value(name)
        if name in self._tags and not isinstance(value, bytes):
            self.invalid_names.add(name)
        return value if isinstance(value, bytes) else b""

    def read_text(self, name: str) -> str:
        """Return the string of the tag `name`, or ""."""
        value = self._get_value(name)
        text = value.decode(errors="replace") if isinstance(value, bytes) else value
        return text.strip("\0 ") if isinstance(text, str) else ""

    @property
    def is_float(self) -> bool:
        """Whether the samples are floats."""
        return self.page.sampleformat == SAMPLEFORMAT.IEEEFP

    @property
    def private_metadata(self) -> bytes:
        """The JSON camera and shot that `Raw.save` stored; empty in any other file."""
        data = self._get_value("DNGPrivateData")
        if isinstance(data, bytes) and data.startswith(PRIVATE_DATA_PREFIX):
            return data.removeprefix(PRIVATE_DATA_PREFIX)
        return b""

    @property
    def active_area(self) -> tuple[int, int, Size]:
        """The top, left and size of the region that is not optically masked."""
        height, width = self.page.imagelength, self.page.imagewidth
        area = self.read_numbers("ActiveArea", (0, 0, height, width), count=4, minimum=0)
        top, left, bottom, right = map(int, np.minimum(area, (height, width) * 2))
        if min(bottom - top, right - left) >= 2:
            return top, left, (bottom - top, right - left)
        self.invalid_names.add("ActiveArea")
        return 0, 0, (height, width)

    def read_pattern(self) -> str | None:
        """Return the Bayer pattern at the origin of the active area, or None for linear RGB.

        For quad Bayer, it is the pattern of `quad_layout`.

        Raises:
            ValueError: For any other sensor. The message names its type.
        """
        if self.quad_layout is not None:
            return self.quad_layout.pattern
        return None if self._colour_tile is None else detect_bayer_pattern(self._colour_tile)

    @cached_property
    def quad_layout(self) -> QuadLayout | None:
        """The layout of the active area if the sensor is quad Bayer, and otherwise None."""
        return None if self._colour_tile is None else detect_quad_layout(self._colour_tile)

    @cached_property
    def _colour_tile(self) -> Array | None:
        """The CFA's repeating tile (h, w) of colour letters; None for linear RGB."""
        if self.page.photometric == PHOTOMETRIC_LINEAR_RAW:
            channel_count = self.page.samplesperpixel
            if channel_count != 3:
                raise build_sensor_error("monochrome" if channel_count == 1 else "four-colour")
            return None
        if self.page.samplesperpixel != 1:
            raise ValueError(f"a CFA requires SamplesPerPixel 1, got {self.page.samplesperpixel}")
        if self.read_numbers("CFALayout", 1, count=1, minimum=1)[0] != _RECTANGULAR_CFA_LAYOUT:
            raise build_sensor_error("staggered (Fujifilm Super CCD)")
        tile = self.read_numbers("CFAPattern").astype(int)
        if not tile.size:
            raise ValueError("the DNG has no CFAPattern tag, so its colour filters are unknown")
        tile = tile.reshape(self.read_numbers("CFARepeatPatternDim", (2, 2), 2, 1).astype(int))
        plane_colours = self.read_numbers("CFAPlaneColor", (0, 1, 2), None, 0, 6).astype(int)
        if len(set(plane_colours)) < len(plane_colours):
            self.invalid_names.add("CFAPlaneColor")
            plane_colours = np.arange(3)
        # CFAPattern holds either indices into CFAPlaneColor, or the colour codes themselves.
        colour_codes = plane_colours[tile] if tile.max() < len(plane_colours) else tile
        return np.array(list(_CFA_COLOUR_LETTERS)).take(colour_codes)

    def read_linearisation_table(self) -> Array:
        """Return the uint16 table from stored to linear counts, which may be empty."""
        table = self.read_numbers("LinearizationTable", minimum=0, maximum=MAX_COUNT)
        if table.size and not np.ptp(table):
            self.invalid_names.add("LinearizationTable")
            table = table[:0]
        return table.astype(np.uint16)

    def read_black_levels(self) -> Array:
        """Return the black level as a tile (h, w, C) that repeats over the active area."""
        tile_size = self.read_numbers("BlackLevelRepeatDim", (1, 1), 2, 1, _MAX_BLACK_TILE_SIZE)
        tile_height, tile_width = tile_size.astype(int)
        levels = self.read_numbers("BlackLevel", 0)
        channel_count = self.page.samplesperpixel
        # Some files give a level for each site, but omit BlackLevelRepeatDim.
        if levels.size == 4 and tile_height * tile_width * channel_count == 1:
            tile_height = tile_width = 2
        tile = np.resize(levels, (tile_height, tile_width, channel_count)).astype(np.float32)
        _, _, (height, width) = self.active_area
        row_offsets = self.read_numbers("BlackLevelDeltaV", 0, count=height)
        column_offsets = self.read_numbers("BlackLevelDeltaH", 0, count=width)
        if not row_offsets.any() and not column_offsets.any():
            return tile
        black: Array = tile[np.arange(height) % tile_height][:, np.arange(width) % tile_width]
        black += row_offsets[:, None, None]
        black += column_offsets[:, None]
        return black

    def read_white_levels(self, black: float) -> Array:
        """Return the white level of R, G and B. One that is not above `black` is invalid."""
        table = self.read_linearisation_table()
        max_count = table.max() if table.size else 2**self.page.bitspersample - 1
        default = 1 if self.is_float else max_count
        levels = self.read_numbers("WhiteLevel", default, minimum=np.nextafter(black, np.inf))
        return levels if levels.size == self.page.samplesperpixel == 3 else levels[:1].repeat(3)

    def read_colour_values(self) -> dict[str, Any]:
        """Return the tags of the colour model, as `compute_as_shot_colour` takes them."""
        values: dict[str, Any] = {name: self.read_text(name) for name in colour.SIGNATURE_TAG_NAMES}
        for name in self._tags.keys() & colour.NUMERIC_TAG_NAMES:
            is_illuminant = name.startswith("IlluminantData")
            values[name] = (
                self._read_chromaticity(name) if is_illuminant else self.read_numbers(name)
            )
        return values

    def read_colour(self) -> colour.AsShotColour:
        """Return the as-shot white balance and matrix."""
        result = colour.compute_as_shot_colour(self.read_colour_values())
        self.invalid_names.update(result.invalid_tags)
        return result

    def read_noise(self) -> Noise | None:
        """Return the NoiseProfile, for a signal with black at 0 and white at 1, or None."""
        profile = self.read_numbers("NoiseProfile", minimum=0)
        if profile.size not in (2, 6):
            if profile.size:
                self.invalid_names.add("NoiseProfile")
            return None
        shot_noise, read_noise = np.resize(profile, (3, 2)).T
        return Noise(shot_noise, read_noise)

    def read_orientation(self) -> int:
        """Return the EXIF orientation; by default 1, which is upright."""
        return int(self.read_numbers("Orientation", 1, 1, 1, max(UPRIGHT_TRANSFORMS))[0])

    def read_pixel_aspect(self) -> float:
        """Return a pixel's width divided by its height."""
        x_scale, y_scale = self.read_numbers("DefaultScale", (1, 1), 2, 1e-3, 1e3)
        aspect = float(x_scale / y_scale)
        return 1.0 if abs(aspect - 1) < _SQUARE_PIXEL_TOLERANCE else aspect

    def read_iso(self) -> float | None:
        """Return the ISO speed, or None."""
        speeds = [value for name in _ISO_TAG_NAMES for value in self._read_exif(name) if value > 0]
        # The first tag has 16 bits, so a higher speed is in one of the others.
        return min(speeds, key=lambda speed: speed == MAX_COUNT, default=None)

    def read_shutter(self) -> float | None:
        """Return the exposure time in seconds, or None."""
        times = self._read_exif("ExposureTime", is_rational=True)
        if not times:
            apex_values = self._read_exif("ShutterSpeedValue", is_rational=True)
            times = [2**-value for value in apex_values if abs(value) < 32]
        return next((time for time in times if time > 0), None)

    def _get_value(self, name: str) -> Any:
        try:
            return self._tags[name].value if name in self._tags else None
        except Exception:  # tifffile parses some values lazily, each with its own exceptions.
            self.invalid_names.add(name)
            return None

    def _decode_numbers(self, name: str) -> Array:
        tag = self._tags[name]
        value = self._get_value(name)
        values = np.ravel(list(value) if isinstance(value, bytes) else value)
        if tag.dtype not in (DATATYPE.RATIONAL, DATATYPE.SRATIONAL):
            return values.astype(float)
        if len(values) < 2 * tag.count:  # tifffile reads only half of a long list of rationals.
            tiff = self.page.parent
            tiff.filehandle.seek(tag.valueoffset)
            type_code = "u4" if tag.dtype == DATATYPE.RATIONAL else "i4"
            values = tiff.filehandle.read_array(tiff.byteorder + type_code, 2 * tag.count)
        return _divide_pairs(values)

    def _read_exif(self, name: str, is_rational: bool = False) -> list[float]:
        """Return the tag's first value in the EXIF IFD, and in the page, where TIFF/EP puts it."""
        numbers = self.read_numbers(name)[:1].tolist()
        exif = self._get_value("ExifTag")
        if isinstance(exif, dict) and name in exif:
            with suppress(ValueError, TypeError):
                values = np.ravel(exif[name]).astype(float)
                is_pair = is_rational and values.size == 2
                numbers[:0] = (_divide_pairs(values) if is_pair else values)[:1].tolist()
        return [number for number in numbers if abs(number) <= _MAX_MAGNITUDE]

    def _read_chromaticity(self, name: str) -> Array:
        """Return the (x, y) of an IlluminantData tag; nothing if it holds a spectrum."""
        layout = struct.Struct(f"{self.page.parent.byteorder}H4I")
        data_type, *terms = layout.unpack_from(self.read_bytes(name).ljust(layout.size, b"\0"))
        return _divide_pairs(np.array(terms if data_type == 0 else []))


def _divide_pairs(terms: Array) -> Array:
    """Return the ratios of alternating numerators and denominators; 0 for a denominator of 0."""
    denominators = terms[1::2]
    ratios: Array = terms[::2] / np.where(denominators, denominators, np.inf)
    return ratios
