"""Every Python example in the manual runs."""

import re
from pathlib import Path

import pytest

import isp

ROOT_DIRECTORY = Path(__file__).parents[1]
PYTHON_BLOCK_PATTERN = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [ROOT_DIRECTORY / "README.md", *sorted(ROOT_DIRECTORY.glob("docs/*.md"))]


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if PYTHON_BLOCK_PATTERN.search(page.read_text("utf-8"))],
    ids=lambda page: page.name,
)
def test_page_examples_run(page, photo, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    isp.write_image("photo.jpg", photo)
    exec("\n".join(PYTHON_BLOCK_PATTERN.findall(page.read_text("utf-8"))), {"__name__": page.stem})
