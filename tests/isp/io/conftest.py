from functools import partial

import pytest

from tests.helpers import write_foreign_dng


@pytest.fixture
def write_dng(tmp_path):
    """`write_foreign_dng`, bound to the path `tmp_path / "shot.dng"`."""
    return partial(write_foreign_dng, tmp_path / "shot.dng")
