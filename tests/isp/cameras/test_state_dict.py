"""`load_state_dict` transfers all of a camera's state, or fails."""

import numpy as np
import pytest
import safetensors.torch
import torch

import isp
from isp.cameras.serialization import serialise_camera
from isp.stages import Demosaic, Gamma, Highlights, WhiteBalance
from isp.stages.upi import UpiGains


def create_edited_camera():
    return isp.load_camera().replace(
        demosaic=Demosaic("malvar"),
        highlights=Highlights(8, 0.4),
        shot=isp.Shot(pattern="BGGR", iso=400),
        noise=isp.Noise(1e-3, 1e-6, poisson=True, hot_share=1e-4, sensor_seed=7),
        pixel_aspect=2.0,
    )


@pytest.mark.parametrize("is_reversed", [False, True])
@pytest.mark.parametrize("camera", ["canon-s40", create_edited_camera()], ids=["s40", "edited"])
def test_all_state_is_transferred(camera, is_reversed):
    cameras = [isp.load_camera(camera), isp.load_camera("generic")]
    source, target = reversed(cameras) if is_reversed else cameras
    content = safetensors.torch.save(torch.nn.ModuleList([source]).state_dict())
    torch.nn.ModuleList([target]).load_state_dict(safetensors.torch.load(content))
    assert serialise_camera(target) == serialise_camera(source)


def test_state_dict_without_settings_loads():
    source, target = isp.load_camera("canon-s40"), isp.load_camera()
    tensors = {key: value for key, value in source.state_dict().items() if "_settings" not in key}
    target.load_state_dict(tensors)
    assert torch.equal(target.tone.log_slopes, source.tone.log_slopes)
    assert torch.equal(target.predictor.weights, source.predictor.weights)


class Offset(isp.stages.Stage):
    def __init__(self, values):
        super().__init__()
        self.values = np.array(values)


@pytest.mark.parametrize(
    ("source", "target", "message"),
    [
        ({"a": WhiteBalance()}, {"a": UpiGains()}, "a.type is UpiGains"),
        ({"a": Gamma(), "b": Gamma()}, {"b": Gamma(), "a": Gamma()}, "in the order"),
        ({"a": Gamma()}, {"a": Gamma(), "b": Demosaic()}, "Missing key"),
        ({"a": Gamma(), "b": Demosaic()}, {"a": Gamma()}, "Unexpected key"),
        ({"a": Gamma(2.2)}, {"a": Gamma()}, "a.power"),
        ({"a": Offset([1, 2])}, {"a": Offset([1, 3])}, "a.values differs"),
    ],
)
def test_load_fails_if_state_cannot_be_transferred(source, target, message):
    state_dict = isp.Camera(source).state_dict()
    isp.Camera(source).load_state_dict(state_dict)
    with pytest.raises(RuntimeError, match=message):
        isp.Camera(target).load_state_dict(state_dict)


def test_load_reports_missing_record_tensor():
    state_dict = create_edited_camera().state_dict()
    del state_dict["noise.read"]
    with pytest.raises(RuntimeError, match=r"Missing key.*noise\.read"):
        isp.load_camera().load_state_dict(state_dict)


def test_state_dict_of_single_stage_includes_settings():
    stage = Highlights()
    stage.load_state_dict(Highlights(white=0.6).state_dict())
    assert stage.white == 0.6
