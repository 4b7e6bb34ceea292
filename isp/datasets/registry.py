"""`read_pairs`, and the list of the directory layouts that it recognises."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike, DTypeLike

from isp.cameras.registry import CameraLike, resolve_camera
from isp.datasets.aim2022 import find_aim_pairs
from isp.datasets.ntire2025 import find_ntire_pairs
from isp.datasets.paired_files import collect_listed_pairs, find_pairs_by_stem
from isp.datasets.pairs import Pairs, SensorMetadata, format_skipped_files
from isp.datasets.s7_isp import find_s7_isp_pairs
from isp.datasets.sidd import find_sidd_pairs
from isp.datasets.zurich import find_zurich_pairs
from isp.io.raw.dump import DEFAULT_DTYPE
from isp.utils.filesystem import iterate_files
from isp.utils.types import FilePath, Size
from isp.utils.validation import check_choice

PairsLike = Pairs | FilePath | Iterable[Any]

# Tried in order. Each returns None for another layout; `find_pairs_by_stem` is the fallback.
LAYOUT_READERS = (
    find_sidd_pairs,
    find_zurich_pairs,
    find_s7_isp_pairs,
    find_aim_pairs,
    find_ntire_pairs,
)


def read_pairs(
    source: PairsLike,
    *,
    phone: str | None = None,
    camera: CameraLike | None = None,
    pattern: str | None = None,
    black: ArrayLike | None = None,
    white: ArrayLike | None = None,
    white_balance: ArrayLike | None = None,
    xyz_to_camera: ArrayLike | None = None,
    size: Size | None = None,
    dtype: DTypeLike = DEFAULT_DTYPE,
    offset: int = 0,
    packing: str | None = None,
    stride: int | None = None,
    bare_only: bool = True,
) -> Pairs:
    """List the RAW and sRGB pairs of one camera. Pixels are read lazily.

    The arguments after `phone` are those of `read_raw`.

    Args:
        source: A directory of RAW files, each with an image of the same stem or an embedded one; a
            directory of AIM 2022, S7-ISP, Zurich RAW to RGB, SIDD or NTIRE 2025; a single RAW
            file; or a list of `Pair`s, or of (RAW, sRGB) tuples of paths, arrays or `Raw`s.
        phone: The camera to select from a data set that has several, such as SIDD's "S6".
        camera: The camera of every RAW image, and the levels and pattern of counts that have none.
        pattern: The Bayer pattern of RAW counts that have no metadata. With it or `camera`, .pgm
            and .mat files are RAW.
        black: The black level of those counts. If it is omitted, `calibrate` fits it.
        white: The white level of those counts.
        white_balance: Their gains for R, G and B.
        xyz_to_camera: Their 3x3 colour matrix.
        size: The height and width of dumps: .raw, .bin, .dat, .mipi and .raw10 to .raw16 files, or
            arrays of bytes.
        dtype: The element type of a dump.
        offset: The number of bytes to skip at the start of a dump.
        packing: "raw10", "raw12" or "raw14" for dumps in that MIPI CSI-2 format.
        stride: The number of bytes from one row of a dump to the next.
        bare_only: If False, the arguments also override the metadata of files that have any.

    Returns:
        The pairs, and the reason why each other file was skipped.

    Raises:
        FileNotFoundError: If `source` is a path that does not exist.
        TypeError: If an item of a list has none of the accepted forms.
        ValueError: If `source` contains no pair, if `phone` is not in the data set, or if the data
            set has several cameras and `phone` is None.
    """
    sensor = SensorMetadata(
        camera=None if camera is None else resolve_camera(camera),
        pattern=pattern,
        black=black,
        white=white,
        white_balance=white_balance,
        xyz_to_camera=xyz_to_camera,
        size=size,
        dtype=dtype,
        offset=offset,
        packing=packing,
        stride=stride,
        bare_only=bare_only,
    )
    sensor.check_dump_layout()
    if isinstance(source, Pairs):
        pairs = source
    elif isinstance(source, str | os.PathLike):
        pairs = _find_pairs(Path(source), sensor)
    else:
        pairs = collect_listed_pairs(source, sensor)
    if not pairs.entries:
        source_name = source if isinstance(source, str | os.PathLike) else "the list"
        raise ValueError(
            f"{source_name}: found no RAW and sRGB pair{format_skipped_files(pairs.skipped)}"
        )
    return _select_phone(pairs, phone)


def _find_pairs(path: Path, sensor: SensorMetadata) -> Pairs:
    if not path.is_dir():
        path.stat()  # Raises an error that names a missing path.
        return collect_listed_pairs([path], sensor)
    files = list(iterate_files(path))
    for read_layout in LAYOUT_READERS:
        pairs = read_layout(path, files, sensor)
        if pairs is not None:
            return pairs
    return find_pairs_by_stem(path, files, sensor)


def _select_phone(pairs: Pairs, phone: str | None) -> Pairs:
    phones = sorted({entry.phone for entry in pairs.entries} - {""})
    if phone is None:
        if len(phones) > 1:
            raise ValueError(
                f"the data set contains several cameras ({', '.join(phones)}); "
                "select one with phone= (--phone on the command line)"
            )
        return pairs
    if not phones:
        raise ValueError(f"cannot select phone={phone!r}: the data set has no phone names")
    check_choice("phone", phone, phones)
    return replace(pairs, entries=[entry for entry in pairs.entries if entry.phone == phone])
