"""Which backend runs an operation, and the reasons that the others give."""

import numpy as np
import pytest
import torch

import isp
from isp.backends import dispatch, record_selections, use_backend
from isp.stages import ColourMatrix, Gamma, LensShading
from isp.stages.base import Form

IMAGE = np.full((32, 32, 3), 100, np.uint8)


class Squared:
    def inverse(self, x, shot):
        return x * x


class SquaredMatrix(Squared, ColourMatrix):
    pass


def insert_stage(stage):
    camera = isp.load_camera()
    camera.insert("inserted", stage)
    return camera


def test_every_cpu_operation_runs_on_numba():
    with record_selections() as selections:
        rgb = isp.raw2rgb(isp.rgb2burst(IMAGE, 2, 2, crop=16).frames)
        isp.metrics.ssim(rgb, rgb, taps=3)
    assert {selection.operation: selection.backend for selection in selections} == dict.fromkeys(
        ["rgb2raw", "rgb2burst", "add_noise", "raw2rgb", "ssim"], "numba"
    )


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"fast": False}, "fast=False"),
        ({"img": torch.rand(3, 4, 4).double()}, "torch.float64"),
        ({"img": torch.rand(3, 4, 4), "clip": False}, "clip=False"),
        ({"camera": isp.load_camera().requires_grad_()}, "a parameter requires gradients"),
        ({"camera": isp.standard_camera(matrix=SquaredMatrix())}, "SquaredMatrix is opaque"),
        ({"camera": insert_stage(LensShading.radial(2))}, "LensShading after Gamma"),
        ({"camera": isp.Camera({"gamma": Gamma()}), "mosaic": False}, "no WhiteBalance"),
    ],
)
def test_declined_operation_reports_reason(options, reason):
    with record_selections() as selections:
        isp.rgb2raw(**{"img": IMAGE} | options)
    (selection,) = selections
    assert selection.backend == "torch"
    assert reason in selection.declined["numba"]


def test_overriding_one_direction_keeps_form_of_the_other():
    assert SquaredMatrix.get_form("inverse") is Form.OPAQUE
    assert SquaredMatrix.get_form("forward") is Form.MATRIX


def test_use_backend_applies_only_inside_block():
    with record_selections() as selections:
        with use_backend("torch"):
            isp.rgb2raw(IMAGE)
        isp.rgb2raw(IMAGE)
    assert [selection.backend for selection in selections] == ["torch", "numba"]


def test_use_backend_raises_for_unsupported_operation():
    with use_backend("numba"), pytest.raises(ValueError, match="'numba' cannot run rgb2raw"):
        isp.rgb2raw(torch.rand(3, 4, 4, requires_grad=True))


def test_backend_that_fails_to_import_falls_back_to_torch(monkeypatch):
    monkeypatch.setitem(dispatch.COMPILED_BACKENDS, "numba", "absent_module")
    with record_selections() as selections:
        isp.rgb2raw(IMAGE)
    assert "torch; numba declined: it cannot be imported" in str(selections[0])
