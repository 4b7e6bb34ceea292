"""Indexing, slicing and editing the stages of a camera."""

import pytest
import torch

import isp
from isp.stages import Gamma
from tests.helpers import create_asymmetric_camera
from tests.isp.cameras.helpers import STAGE_NAMES


@pytest.mark.parametrize("boundary", STAGE_NAMES)
def test_slices_compose_to_full_camera(boundary):
    camera = create_asymmetric_camera()
    counts = 16000 * torch.rand(1, 8, 8)
    rgb = torch.rand(3, 8, 8) ** 0.1
    assert torch.equal(camera[boundary:](camera[:boundary](counts)), camera(counts))
    assert torch.equal(
        camera[:boundary].inverse(camera[boundary:].inverse(rgb)), camera.inverse(rgb)
    )


def test_stage_edits_preserve_order():
    camera = isp.load_camera()
    camera.insert("extra", Gamma(1.1), before="tone")
    camera["gamma"] = Gamma(2.2)
    del camera["shading"]
    assert list(camera.stages) == ["levels", *STAGE_NAMES[2:-2], "extra", "tone", "gamma"]
    assert camera[-1] is camera["gamma"] is camera.gamma


def test_getitem_suggests_nearest_stage_name():
    camera = isp.load_camera()
    with pytest.raises(ValueError, match="did you mean 'tone'"):
        camera["tones"]


def test_insert_rejects_duplicate_name():
    camera = isp.load_camera()
    with pytest.raises(ValueError, match="already in use"):
        camera.insert("tone", Gamma())


def test_setattr_rejects_invalid_edits():
    camera = isp.load_camera()
    with pytest.raises(ValueError, match="did you mean 'gamma'"):
        camera.gama = isp.stages.Gamma(2.2)
    with pytest.raises(TypeError, match=r"must be an isp\.Stage"):
        camera.tone = None
    with pytest.raises(AttributeError, match=r"shot\.replace\(exposure"):
        camera.exposure = 2
    assert list(camera.stages) == STAGE_NAMES
