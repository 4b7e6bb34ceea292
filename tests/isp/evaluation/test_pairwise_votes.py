"""Counting pairwise votes, against the user study in the AIM 2020 report."""

import json
from itertools import product

import pytest
from typer.testing import CliRunner

import isp
from isp.cli import app

# Table 2 of the report: how often each row's team was preferred to each column's.
TEAMS = ["KirinUK", "Team-WVU", "ZZX", "BOE (t)", "sr_xxx", "BOE (s)", "lyl", "CET_CVLab"]
VOTE_COUNTS = {
    "frame": """0 115 126 116 113 117 126 144  45 0 85 97 97 110 109 132  34 75 0 78 97 101 104 130
        44 63 82 0 68 87 95 118  47 63 63 92 0 95 109 131  43 50 59 73 65 0 85 113
        34 51 56 65 51 75 0 119  16 28 30 42 29 47 41 0""",
    "video": """0 7 7 8 7 8 8 6  3 0 7 6 8 2 8 8  3 3 0 5 5 4 9 8  2 4 5 0 8 8 5 8
        3 2 5 2 0 4 7 6  2 8 6 2 6 0 5 7  2 2 1 5 3 5 0 7  4 2 2 2 4 3 3 0""",
}
PUBLISHED_WIN_RATES = {
    "frame": [76.52, 60.27, 55.27, 49.73, 53.57, 43.57, 40.27, 20.80],
    "video": [72.86, 60.00, 52.86, 57.14, 41.43, 51.43, 35.71, 28.57],
}
PUBLISHED_SCORES = [149.38, 120.27, 108.13, 106.87, 95.00, 95.00, 75.98, 49.37]


def list_in_team_order(values_by_name):
    rounded = {name.lower(): round(value, 2) for name, value in values_by_name.items()}
    return [rounded[team.lower()] for team in TEAMS]


@pytest.mark.parametrize("has_count_column", [True, False])
def test_tally_reproduces_published_results(tmp_path, has_count_column):
    lines = ["study,winner,loser,count" if has_count_column else "Level;A;B;Choice"]
    for study, counts in VOTE_COUNTS.items():
        for (winner, loser), count in zip(product(TEAMS, TEAMS), counts.split(), strict=True):
            if winner == loser:
                continue
            if has_count_column:
                lines.append(f"{study},{winner},{loser},{count}")
            else:
                lines += [f"{study};{loser};{winner.upper()};b"] * int(count)
    path = tmp_path / "votes.csv"
    path.write_text("\r\n".join(lines), "utf-8-sig")

    report = json.loads(CliRunner().invoke(app, ["tally", str(path), "--json"]).stdout)
    win_rates = {study: list_in_team_order(rates) for study, rates in report["win_rates"].items()}
    assert win_rates == PUBLISHED_WIN_RATES
    assert list_in_team_order(report["scores"]) == PUBLISHED_SCORES
    table_rows = CliRunner().invoke(app, ["tally", str(path)]).stdout.splitlines()[1:]
    assert [row.split()[0] for row in table_rows] == list("12345578")


def test_tally_parses_ties_and_formatted_counts(tmp_path):
    path = tmp_path / "votes.csv"
    path.write_text('a,b,winner,count\nx,y,tie,"1,000"\nx,y,x,500.0\nx,y,a,5.00E+02')
    assert isp.tally(path).scores == {"x": 75, "y": 25}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("winner,loser\nx,X", "line 2: 'x' is compared with itself"),
        ("a,b,winner\nx,y,z", "the winner must be"),
        ("winner,loser,count\nx,y,1.5", "whole number"),
        ("winner,loser,count\nx,y,", "whole number"),
        ("winner,loser,study\nx,y,1\nx,z,2", "no comparisons in the study"),
        ("winner,loser\ntie,x", "a tie needs"),
        ("winner,loser\n", "no votes"),
        ("x,y", "no row names the columns"),
    ],
)
def test_tally_rejects_invalid_votes(tmp_path, text, message):
    path = tmp_path / "votes.csv"
    path.write_text(text)
    with pytest.raises(ValueError, match=message):
        isp.tally(path)
