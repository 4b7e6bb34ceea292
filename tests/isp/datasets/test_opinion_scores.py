"""Parsing opinion scores from CSV files."""

import pytest

from isp.datasets.opinion_scores import read_opinions

ROWS = [f"r é.png,d/{index}.png,{5.5 - index}" for index in range(5)]
VALID_CSV = "\n".join(["reference,distorted,mos", *ROWS]) + "\n"
REORDERED_ROWS = [f'{5.5 - index},"a,\nb",d/{index}.PNG,r é.png' for index in range(5)]


@pytest.fixture
def image_directory(tmp_path):
    """The files that `ROWS` lists. They are empty, because `read_opinions` does not open them."""
    (tmp_path / "r é.png").touch()
    (tmp_path / "d").mkdir()
    for index in range(5):
        (tmp_path / "d" / f"{index}.png").touch()
    return tmp_path


def write_csv(directory, content):
    path = directory / "list.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + VALID_CSV.replace("\n", "\r\n"),
        VALID_CSV.replace("\n", "\r"),
        VALID_CSV.replace(",", ";").replace(".5", ",5"),
        VALID_CSV.replace(",", "\t"),
        VALID_CSV.replace("mos", 'mos,"My\nnotes"'),
        "sep=,\nMy study, 2026,\n,,\n" + VALID_CSV.replace("\n", ",,\n") + ",,,,\n\n",
        "\n".join(['Reference, "Distorted" , MOS', *ROWS, ""]).replace("/", "\\"),
        "\n".join(["mos,note,dist,ref", *REORDERED_ROWS]),
    ],
)
def test_read_opinions_accepts_spreadsheet_dialects(image_directory, content):
    expected = [
        (image_directory / "r é.png", (image_directory / f"d/{index}.png",), 5.5 - index)
        for index in range(5)
    ]
    assert read_opinions(write_csv(image_directory, content)) == (expected, False)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (VALID_CSV.encode("cp1252"), "CSV UTF-8"),
        (VALID_CSV.encode("utf-16"), "CSV UTF-8"),
        (VALID_CSV.replace("3.5", "3,5"), "line 4: more cells"),
        (VALID_CSV.replace("3.5", "#N/A"), "line 4: '#N/A' is not a number"),
        (VALID_CSV.replace("mos", "mos,note").replace("3.5", "3,5,"), "line 4: more cells"),
        (VALID_CSV.replace("mos", "mos,note").replace("5.5", '5.5,"5 inch'), "line 2: a quotation"),
        (VALID_CSV.replace("5.5", '"1,520"').replace(".5", "80"), "'1,520' could be thousands"),
        (VALID_CSV.replace("3.5", ""), "line 4: the column 'mos' is empty"),
        (VALID_CSV.replace("d/1", "d/9"), "line 3: there is no file"),
        (VALID_CSV.replace("mos", "stars"), "no row names the columns"),
        (VALID_CSV.replace("mos", "mos,score"), "two columns"),
        ("reference,distorted,mos", "no rows"),
    ],
)
def test_read_opinions_rejects_malformed_csv(image_directory, content, message):
    with pytest.raises(ValueError, match=f"list.csv: .*{message}"):
        read_opinions(write_csv(image_directory, content))
