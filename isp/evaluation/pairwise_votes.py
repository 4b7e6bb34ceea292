"""`tally`: the votes of a pairwise user study, counted as in AIM 2020's perceptual track."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from isp.evaluation.results import format_table
from isp.io.csv_reader import CsvTable, annotate_line_errors, read_lines
from isp.utils.filesystem import normalise_name, open_input
from isp.utils.types import FilePath, Json

_COLUMN_ALIASES = {
    "a": ("first",),
    "b": ("second",),
    "winner": ("choice",),
    "count": ("votes", "wins", "n", "number", "times", "total"),
    "study": ("level",),
}
_SCHEMAS = [("winner", "loser"), ("a", "b", "winner")]
_OPTIONAL_COLUMNS = ("count", "study")
_SCIENTIFIC_NOTATION = r"\d(\.\d+)?[eE]\+?\d\d?"
# A count is an integer, so a separator before three digits can only be a thousands separator.
_GROUPED_INTEGER = r"(?P<integer>\d+|[1-9]\d{0,2}(?:[,.'\s]\d{3})+)(?:[,.]00?)?"

type _VoteCounts = dict[tuple[str, str], float]  # By (winner, loser).


@dataclass(frozen=True, repr=False)
class Tally:
    """The result of `tally`. Print it for a table.

    Attributes:
        wins: By study and then by (winner, loser), the number of votes. A tie counts as half a
            vote for each method.
        ignored: The columns of the file that were not read.
    """

    wins: Mapping[str, Mapping[tuple[str, str], float]]
    ignored: Sequence[str] = ()

    @property
    def rates(self) -> dict[str, dict[str, float]]:
        """By study and method, the percentage of its comparisons that the method won."""
        return {study: _compute_win_rates(votes) for study, votes in self.wins.items()}

    @property
    def scores(self) -> dict[str, float]:
        """By method, from best to worst, the sum of its win rates over the studies.

        As in the AIM 2020 report, the rates are first rounded to two decimals.
        """
        study_rates = list(self.rates.values())
        totals = {
            method: round(sum(round(rates[method], 2) for rates in study_rates), 2)
            for method in study_rates[0]
        }
        return {method: totals[method] for method in sorted(totals, key=lambda m: -totals[m])}

    def as_json(self) -> Json:
        """Convert the result to JSON-serialisable types.

        Returns:
            The dict that `isp tally --json` prints.
        """
        wins = {
            study: [[winner, loser, count] for (winner, loser), count in votes.items()]
            for study, votes in self.wins.items()
        }
        return {
            "scores": self.scores,
            "win_rates": self.rates,
            "wins": wins,
            "ignored": list(self.ignored),
        }

    def __repr__(self) -> str:
        rates_by_study = self.rates
        scores = self.scores
        headers = ["Rank", *[f"{study} wins, %".strip() for study in rates_by_study], "Score"]
        rows = []
        for method, score in scores.items():
            rank = 1 + sum(other_score > score for other_score in scores.values())
            rate_cells = [f"{rates[method]:.2f}" for rates in rates_by_study.values()]
            rows.append(([str(rank), *rate_cells, f"{score:.2f}"], method))
        text = format_table(headers, rows)
        if self.ignored:
            text += f"\nColumns not read: {', '.join(self.ignored)}"
        return text


def tally(votes: FilePath) -> Tally:
    """Count the votes of a pairwise user study.

    Args:
        votes: The path of a CSV file with the columns `winner, loser`; or `a, b, winner`, where
            the winner is a method, "a", "b" or "tie". The optional column `count` gives the
            number of votes in a row. The optional column `study` groups the rows into equally
            weighted studies, such as frames and videos. Names are case-insensitive.

    Returns:
        The win rates and the score of each method.

    Raises:
        ValueError: If the file is malformed or has no votes, or if a method has no comparisons
            in one of the studies.
    """
    with open_input(Path(votes)) as file:
        table = CsvTable.parse(read_lines(file), _SCHEMAS, _COLUMN_ALIASES)
        table.check_unique_columns(_OPTIONAL_COLUMNS)
        known_columns = {"", *_OPTIONAL_COLUMNS, *table.schema}
        ignored_columns = [column for column in table.columns if column not in known_columns]
        result = Tally(_count_wins(table), ignored_columns)
        _check_studies_complete(result.rates)
    return result


def _count_wins(table: CsvTable) -> dict[str, _VoteCounts]:
    first_spellings: dict[str, str] = {}

    def resolve_spelling(name: str) -> str:
        return first_spellings.setdefault(normalise_name(" ".join(name.split())), name)

    wins: dict[str, _VoteCounts] = {}
    for line_number, row in table.iterate_rows():
        with annotate_line_errors(line_number):
            if row.get("study") == "":
                raise ValueError("the column 'study' is empty")
            for winner, loser, fraction in _iterate_outcomes(row, table.schema):
                pair = (resolve_spelling(winner), resolve_spelling(loser))
                count = _parse_count(row.get("count", "1"))
                if pair[0] == pair[1]:
                    raise ValueError(f"{winner!r} is compared with itself")
                study_wins = wins.setdefault(resolve_spelling(row.get("study", "")), {})
                study_wins[pair] = study_wins.get(pair, 0) + fraction * count
    return wins


def _iterate_outcomes(
    row: Mapping[str, str], columns: tuple[str, ...]
) -> Iterator[tuple[str, str, float]]:
    """Yield the winner, the loser and the fraction of the row's votes for each outcome."""
    if "loser" in columns:
        if any(normalise_name(row[column]) in ("tie", "draw") for column in columns):
            raise ValueError("a tie needs the columns a, b, winner")
        yield row["winner"], row["loser"], 1
        return
    method_a, method_b, choice = (row[column] for column in columns)
    fraction_by_choice = {
        "a": 1,
        "b": 0,
        "tie": 0.5,
        normalise_name(method_a): 1,
        normalise_name(method_b): 0,
    }
    fraction_a = fraction_by_choice.get(normalise_name(choice))
    if fraction_a is None:
        raise ValueError(
            f"the winner must be a, b, tie, {method_a!r} or {method_b!r}; got {choice!r}"
        )
    yield method_a, method_b, fraction_a
    yield method_b, method_a, 1 - fraction_a


def _parse_count(text: str) -> int:
    """Parse a non-negative integer as spreadsheets format it: "1,000", "500.0" or "5.00E+02"."""
    if re.fullmatch(_SCIENTIFIC_NOTATION, text) and float(text).is_integer():
        return int(float(text))
    match = re.fullmatch(_GROUPED_INTEGER, text)
    if not match:
        raise ValueError(f"count must be a non-negative whole number, got {text!r}")
    return int(re.sub(r"\D", "", match["integer"]))


def _compute_win_rates(votes: Mapping[tuple[str, str], float]) -> dict[str, float]:
    win_counts = defaultdict[str, float](float)
    comparison_counts = defaultdict[str, float](float)
    for (winner, loser), count in votes.items():
        win_counts[winner] += count
        comparison_counts[winner] += count
        comparison_counts[loser] += count
    return {
        method: 100 * win_counts[method] / count
        for method, count in comparison_counts.items()
        if count
    }


def _check_studies_complete(rates_by_study: Mapping[str, Mapping[str, float]]) -> None:
    """Raise a ValueError unless there are votes, and every study compares every method."""
    methods = {method for rates in rates_by_study.values() for method in rates}
    if not methods:
        raise ValueError("the file has no votes")
    for study, rates in rates_by_study.items():
        if missing_methods := methods - rates.keys():
            raise ValueError(f"{min(missing_methods)!r} has no comparisons in the study {study!r}")
