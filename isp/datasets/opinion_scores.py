"""Subjective image quality data: a CSV file, or the layout of TID2013 or KADID-10k."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from isp.io.csv_reader import CsvTable, annotate_line_errors, read_lines
from isp.utils.filesystem import normalise_name, open_input

TID_INDEX_NAME = "mos_with_names.txt"
KADID_INDEX_NAME = "dmos.csv"
_COLUMN_ALIASES = {
    "reference": ("ref", "ref_img"),
    "distorted": ("dist", "dist_img", "test", "image"),
    "mos": ("score", "opinion"),
    "a": ("first",),
    "b": ("second",),
    "choice": ("winner",),
}
# The accepted sets of columns. In each, the last column is the value and the others are paths.
_SCHEMAS = [
    ("reference", "distorted", "mos"),
    ("reference", "distorted", "dmos"),
    ("reference", "a", "b", "choice"),
    ("reference", "a", "b", "share_a"),
]

type PathResolver = Callable[[str], Path]


class Opinion(NamedTuple):
    """One row of a subjective study.

    Attributes:
        reference: The reference image.
        tests: One distorted image, or the two of a pairwise choice.
        value: The opinion score of one image; for two, the fraction of the observers who chose
            the first.
    """

    reference: Path
    tests: tuple[Path, ...]
    value: float


class Opinions(NamedTuple):
    """The rows of a study, which are either all opinion scores or all pairwise choices."""

    items: Sequence[Opinion]
    lower_is_better: bool = False


def read_opinions(source: Path) -> Opinions:
    """Read a CSV file, or the directory of TID2013 or KADID-10k.

    Raises:
        ValueError: If the file is malformed or empty, or lists an image that does not exist.
    """
    path = _find_index_file(source) if source.is_dir() else source
    with open_input(path) as file:
        lines = read_lines(file)
        resolve_path = _create_path_resolver(path.parent)
        if path.name == TID_INDEX_NAME:
            opinions = Opinions(list(_parse_tid(lines, resolve_path)))
        else:
            has_kadid_layout = path.name == KADID_INDEX_NAME and (path.parent / "images").is_dir()
            opinions = _parse_csv(lines, resolve_path, has_kadid_layout)
        if not opinions.items:
            raise ValueError("the file has no rows")
        return opinions


def _find_index_file(directory: Path) -> Path:
    for name in (TID_INDEX_NAME, KADID_INDEX_NAME):
        if (directory / name).is_file():
            return directory / name
    raise ValueError(
        f"{directory} contains neither TID2013's {TID_INDEX_NAME} nor KADID-10k's "
        f"{KADID_INDEX_NAME}; pass the path of a CSV file"
    )


def _parse_tid(lines: list[str], resolve_path: PathResolver) -> Iterator[Opinion]:
    for line_number, line in enumerate(lines, 1):
        fields = line.split()
        if not fields:
            continue
        with annotate_line_errors(line_number):
            if len(fields) != 2:
                raise ValueError(f"expected a score and a file name, got {line.strip()!r}")
            score_text, filename = fields
            reference_stem, _, _ = filename.partition("_")
            reference = resolve_path(f"reference_images/{reference_stem}.bmp")
            test = resolve_path(f"distorted_images/{filename}")
            yield Opinion(reference, (test,), _parse_number(score_text))


def _parse_csv(lines: list[str], resolve_path: PathResolver, has_kadid_layout: bool) -> Opinions:
    table = CsvTable.parse(lines, _SCHEMAS, _COLUMN_ALIASES)
    *path_columns, value_column = table.schema
    # KADID-10k stores its images in a subdirectory, and its "dmos" increases with quality.
    is_kadid = has_kadid_layout and lines[0].startswith("dist_img")
    path_prefix = "images/" if is_kadid else ""
    opinions = []
    value_texts = []
    for line_number, row in table.iterate_rows():
        with annotate_line_errors(line_number):
            reference, *tests = (resolve_path(path_prefix + row[name]) for name in path_columns)
            value_text = row[value_column]
            if value_column == "choice":
                value = _parse_choice(value_text, row["a"], row["b"])
            elif value_column == "share_a":
                value = _parse_fraction(value_text)
            else:
                value = _parse_number(value_text)
            opinions.append(Opinion(reference, tuple(tests), value))
            value_texts.append(value_text)
    _check_thousands_separators(value_texts)
    return Opinions(opinions, lower_is_better=value_column == "dmos" and not is_kadid)


def _check_thousands_separators(texts: Sequence[str]) -> None:
    """Reject ambiguous values, such as "1,520" next to "980".

    If every value has a separator, misreading it only scales them all, which is harmless.
    """
    with_separator = [text for text in texts if re.fullmatch(r"-?[1-9]\d{0,2}[,.]\d{3}", text)]
    without_separator = [text for text in texts if re.fullmatch(r"-?\d{1,3}", text)]
    could_all_be_integers = len(with_separator) + len(without_separator) == len(texts)
    has_large_integer = any(abs(int(text)) > 100 for text in without_separator)
    if with_separator and could_all_be_integers and has_large_integer:
        raise ValueError(
            f"{with_separator[0]!r} could be thousands or a decimal; save the scores without a "
            "thousands separator"
        )


def _parse_choice(text: str, name_a: str, name_b: str) -> float:
    """Return the fraction of the vote that goes to the image `name_a`."""
    fraction_by_choice = {name_a.casefold(): 1.0, name_b.casefold(): 0.0}
    fraction_by_choice |= {"a": 1, "b": 0, "tie": 0.5}
    if text.casefold() not in fraction_by_choice:
        raise ValueError(f"choice must be a, b, tie, {name_a!r} or {name_b!r}; got {text!r}")
    return fraction_by_choice[text.casefold()]


def _parse_fraction(text: str) -> float:
    fraction = _parse_number(text)
    if not 0 <= fraction <= 1:
        raise ValueError(f"share_a must be in [0, 1] or a percentage, got {text!r}")
    return fraction


def _parse_number(text: str) -> float:
    """Parse a finite number, which may have a decimal comma, a Unicode minus or a percent sign."""
    try:
        value = float(text.removesuffix("%").replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise ValueError(f"{text!r} is not a number")
    return value / 100 if text.endswith("%") else value


def _create_path_resolver(directory: Path) -> PathResolver:
    """Return a function that resolves relative paths as Windows does.

    It accepts backslashes and any letter case in the file name. These lists are often written on
    Windows, and TID2013's does not match the case of its files.
    """

    @cache
    def index_directory(parent: Path) -> dict[str, Path]:
        return {normalise_name(path.name): path for path in parent.glob("*")}

    def resolve_path(name: str) -> Path:
        if (directory / name).is_file():
            return directory / name
        path = directory / PureWindowsPath(name).as_posix()
        match = index_directory(path.parent).get(normalise_name(path.name))
        if match is None:
            raise ValueError(f"there is no file {path}")
        return match

    return resolve_path
