"""Invariants that hold for every stage."""

import pickle
from copy import deepcopy

import pytest
import torch
from torch.func import functional_call

import isp
from isp import stages
from isp.core import batching
from isp.stages import ColourMatrix, Demosaic, Gamma, LensShading, Levels, ToneCurve
from tests.helpers import DEMOSAIC_METHODS, assert_close

# For each case: a factory that samples new parameters, and the input channel count of `forward`.
CASES = {
    "levels": (lambda: Levels(0.1 * torch.rand(4), 1 + torch.rand(4)), 1),
    "levels-linear": (lambda: Levels(0.1 * torch.rand(4), 1 + torch.rand(4)), 3),
    "shading": (lambda: LensShading(1 + torch.rand(4, 3, 4)), 1),
    "shading-linear": (lambda: LensShading.radial(1 + torch.rand(3), nodes=3), 3),
    "white-balance": (stages.WhiteBalance, 1),
    "highlights": (stages.Highlights, 1),
    "highlights-early": (lambda: stages.Highlights(white=0.4), 1),
    "highlights-linear": (stages.Highlights, 3),
    **{method: (lambda method=method: Demosaic(method), 1) for method in DEMOSAIC_METHODS},
    "matrix": (lambda: ColourMatrix(torch.eye(3) + 0.3 * torch.rand(3, 3)), 3),
    "look": (lambda: stages.ColourLook(0.15 * torch.randn(6, 3)), 3),
    "local-tone": (stages.LocalTone, 3),
    "tone": (lambda: ToneCurve(0.5 * torch.randn(6)), 3),
    "srgb": (Gamma, 3),
    "power": (lambda: Gamma(1.8 + torch.rand(())), 3),
    "upi-gains": (stages.UpiGains, 1),
    "upi-highlights": (stages.UpiHighlights, 3),
    "upi-gamma": (stages.UpiGamma, 3),
    "upi-tone": (stages.UpiTone, 3),
}
parametrize_stages = pytest.mark.parametrize("case", CASES)
parametrize_directions = pytest.mark.parametrize("direction", ["forward", "inverse"])


def create_stage(case):
    factory, _ = CASES[case]
    return factory()


def create_shot():
    local_tone = 0.5 + torch.rand(3, 4)
    return isp.Shot(1 + torch.rand(3), 1 + torch.rand(()), local_tone=local_tone, pattern="GBRG")


def create_input(case, direction="forward", size=(6, 7), batch_shape=()):
    _, channel_count = CASES[case]
    if case in DEMOSAIC_METHODS and direction == "inverse":
        channel_count = 3
    return torch.rand(*batch_shape, channel_count, *size)


def test_cases_cover_every_stage():
    base_classes = {"Stage", "Curve", "Gain"}
    tested_classes = {type(create_stage(case)).__name__ for case in CASES}
    assert tested_classes == set(stages.__all__) - base_classes


@pytest.mark.parametrize("case", [case for case in CASES if not case.startswith("upi")])
def test_inverse_undoes_forward(case):
    stage, shot = create_stage(case).double(), create_shot()
    x = 3 * create_input(case, size=(30, 31)).double() - 0.5
    assert not torch.allclose(stage(x, shot), x)
    assert_close(stage.inverse(stage(x, shot), shot), x, 1e-9)
    if case not in DEMOSAIC_METHODS:
        assert_close(stage(stage.inverse(x, shot), shot), x, 1e-9)


@parametrize_stages
@parametrize_directions
def test_stage_passes_gradcheck(case, direction):
    stage, shot = create_stage(case).double(), create_shot()
    stage.forward = getattr(stage, direction)
    names = [name for name, _ in stage.named_parameters()]
    x = create_input(case, direction, (4, 5)) * (2 if case.startswith("highlights") else 1)

    def run_stage(x, gains, exposure, local_tone, *parameters):
        shot = isp.Shot(gains, exposure, local_tone=local_tone, pattern="GBRG")
        return functional_call(stage, dict(zip(names, parameters, strict=True)), (x, shot))

    inputs = (x, shot.white_balance, shot.exposure, shot.local_tone, *stage.parameters())
    assert torch.autograd.gradcheck(
        run_stage, [tensor.double().clone().requires_grad_() for tensor in inputs]
    )


@parametrize_stages
@parametrize_directions
@pytest.mark.parametrize("value", [-0.5, -0.01, 0.0, 1e-9, 1.0, 1.01, 3.0])
def test_gradients_are_finite_at_and_beyond_range_limits(case, direction, value):
    stage = create_stage(case).requires_grad_()
    x = torch.full_like(create_input(case, direction), value, requires_grad=True)
    y = getattr(stage, direction)(x, create_shot())
    gradients = torch.autograd.grad(y.sum(), [x, *stage.parameters()])
    assert all(tensor.isfinite().all() for tensor in (y, *gradients))


@parametrize_stages
@parametrize_directions
def test_batched_output_matches_loop(case, direction):
    # The time axis is as long as the batch axis, so broadcasting from the right would not raise.
    unbatched_stages = [create_stage(case) for _ in range(3)]
    shots = [create_shot() for _ in range(3)]
    x = 1.5 * create_input(case, direction, batch_shape=(3, 3))
    batched_stage = batching.stack_batched(unbatched_stages, ())
    actual = getattr(batched_stage, direction)(x, batching.stack_batched(shots, ()))
    for batch_index, (stage, shot) in enumerate(zip(unbatched_stages, shots, strict=True)):
        for frame_index in range(3):
            expected = getattr(stage, direction)(x[batch_index, frame_index], shot)
            assert_close(actual[batch_index, frame_index], expected, 1e-5)


@parametrize_stages
@parametrize_directions
@pytest.mark.parametrize(("top", "left"), [(4, 6), (3, 6), (4, 5), (7, 9)])
def test_stage_commutes_with_crop(case, direction, top, left):
    stage, shot = create_stage(case), create_shot()
    apply_stage, x = getattr(stage, direction), create_input(case, direction, (40, 50))
    crop = (..., slice(top, top + 25), slice(left, left + 30))
    radius = stage.receptive_radius
    interior = (..., slice(radius, 25 - radius), slice(radius, 30 - radius))
    actual = apply_stage(x[crop], shot.cropped((40, 50), top, left))
    expected = apply_stage(x, shot)[crop]
    assert_close(actual[interior], expected[interior])


@parametrize_stages
def test_stage_survives_serialisation(case, tmp_path):
    stage, shot, x = create_stage(case), create_shot(), create_input(case)
    isp.Camera({"only": stage}).save(tmp_path / "camera.json")
    from_state_dict = create_stage(case)
    from_state_dict.load_state_dict(stage.state_dict())
    from_profile = isp.load_camera(tmp_path / "camera.json")["only"]
    for copy in (from_profile, from_state_dict, pickle.loads(pickle.dumps(stage))):
        assert torch.equal(copy(x, shot), stage(x, shot))


@parametrize_stages
@parametrize_directions
def test_output_is_independent_of_autocast(case, direction):
    apply_stage = getattr(create_stage(case), direction)
    shot = create_shot()
    x = create_input(case, direction)
    with torch.autocast("cpu", torch.bfloat16):
        under_autocast = apply_stage(x, shot)
    assert under_autocast.dtype == torch.float32
    assert torch.equal(under_autocast, apply_stage(x, shot))


@parametrize_stages
@parametrize_directions
def test_call_mutates_neither_stage_nor_input(case, direction):
    stage, x = create_stage(case), create_input(case, direction)
    before, x_before = deepcopy(stage), x.clone()
    getattr(stage, direction)(x, create_shot())
    assert torch.equal(x, x_before)
    assert vars(stage).keys() == vars(before).keys()
    assert all(map(torch.equal, stage.list_tensors(), before.list_tensors()))


@parametrize_stages
@parametrize_directions
def test_output_is_on_input_device(case, direction):
    # A meta tensor has no values, so any read that would synchronise a GPU raises.
    x = create_input(case, direction).to("meta")
    assert getattr(create_stage(case), direction)(x, create_shot()).is_meta
