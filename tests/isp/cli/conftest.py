"""Every test of the commands runs in an empty working directory."""

import pytest


@pytest.fixture(autouse=True)
def _working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
