"""Input images for the tests of `synthesize`."""

import pytest

import isp
from tests.helpers import create_scene


@pytest.fixture
def input_directory(tmp_path):
    for seed, name in enumerate(["a.jpg", "a.png", "deep/b.png"]):
        isp.write_image(tmp_path / "photos" / name, create_scene(seed))
    return tmp_path / "photos"
