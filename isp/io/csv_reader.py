"""Reading CSV exports: detects the delimiter, skips title rows and resolves column aliases."""

import csv
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import BinaryIO, NamedTuple, Self

MAX_TITLE_ROWS = 50  # The number of rows that are searched for the header.
DELIMITERS = ",;\t"

type Schema = tuple[str, ...]  # The required columns of one type of table.


class CsvTable(NamedTuple):
    """A CSV table whose header has been located.

    Attributes:
        lines: All lines of the file.
        first_data_index: The index in `lines` of the line after the header.
        delimiter: The cell delimiter.
        heads: The column names, in snake case and with aliases resolved.
        form: The schema that the header matches.
    """

    lines: list[str]
    first_data_index: int
    delimiter: str
    columns: list[str]
    schema: Schema

    @classmethod
    def parse(
        cls, lines: list[str], schemas: Sequence[Schema], aliases: Mapping[str, Sequence[str]]
    ) -> Self:
        """Find the first row that has all columns of one of `schemas`.

        Args:
            lines: All lines of the file.
            schemas: The accepted sets of required columns, in order of preference.
            aliases: The alternative names of each column that has any.

        Raises:
            ValueError: If no row matches, or a required column occurs twice.
        """
        names_by_alias = {alias: name for name in aliases for alias in aliases[name]}
        for delimiter in DELIMITERS:
            reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
            for cells in islice(reader, MAX_TITLE_ROWS):
                columns = _normalise_header(cells, names_by_alias)
                for schema in schemas:
                    if set(schema) <= set(columns):
                        table = cls(lines, reader.line_num, delimiter, columns, schema)
                        table.check_unique_columns(schema)
                        return table
        expected = "; or ".join(", ".join(schema) for schema in schemas)
        raise ValueError(f"no row names the columns {expected}")

    def check_unique_columns(self, columns: Sequence[str]) -> None:
        """Raise a ValueError if any of `columns` occurs more than once in the header."""
        for column in columns:
            if self.columns.count(column) > 1:
                raise ValueError(f"two columns resolve to {column!r}; rename one")

    def iterate_rows(self) -> Iterator[tuple[int, dict[str, str]]]:
        """Yield the 1-based first line number of each non-empty row, and its cells by column."""
        for line_number, cells in _parse_rows(self.lines, self.first_data_index, self.delimiter):
            with annotate_line_errors(line_number):
                self._check_cell_count(cells)
                row = dict.fromkeys(self.columns, "") | dict(zip(self.columns, cells, strict=False))
                for column in self.schema:
                    if not row[column]:
                        raise ValueError(f"the column {column!r} is empty")
            yield line_number, row

    def _check_cell_count(self, cells: list[str]) -> None:
        extra_cells = cells[len(self.columns) :]
        if not extra_cells:
            return
        # Empty extra cells are harmless, unless an unquoted decimal comma has shifted the row.
        value_index = self.columns.index(self.schema[-1])
        integer_part, fractional_part = cells[value_index : value_index + 2]
        digits = (integer_part + fractional_part).removeprefix("-")
        is_split_decimal = bool(fractional_part) and digits.isdigit()
        if any(extra_cells) or is_split_decimal:
            raise ValueError(
                f"more cells ({len(cells)}) than the header has columns ({len(self.columns)}); "
                "quote any cell that contains a comma"
            )


def read_lines(file: BinaryIO) -> list[str]:
    """Read the lines of a UTF-8 file, keeping their line endings."""
    try:
        return file.read().decode("utf-8-sig").splitlines(keepends=True)
    except UnicodeDecodeError:
        raise ValueError('not UTF-8 text; in a spreadsheet, save it as "CSV UTF-8"') from None


@contextmanager
def annotate_line_errors(line_number: int) -> Iterator[None]:
    """Prefix the message of any ValueError with `line_number`."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"line {line_number}: {error}") from error


def _normalise_header(cells: list[str], names_by_alias: Mapping[str, str]) -> list[str]:
    """Return column names in snake case, with aliases resolved and trailing blanks removed."""
    names = ["_".join(cell.casefold().split()) for cell in cells]
    columns = [names_by_alias.get(name, name) for name in names]
    while columns and not columns[-1]:
        columns.pop()
    return columns


def _parse_rows(lines: list[str], start: int, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the 1-based first line number and the cells of each non-empty row in lines[start:]."""
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
    line_number = start + 1
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells):
                yield line_number, cells
            line_number = start + reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"line {line_number}: a quotation mark is misplaced ({error})") from error
