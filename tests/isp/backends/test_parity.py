"""Every compiled backend agrees with the torch backend."""

from importlib.util import find_spec
from itertools import product
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import isp
from isp.backends.dispatch import run_operation
from isp.backends.operations import RawToRgb
from isp.stages import ColourMatrix, Curve, Gamma, ToneCurve, chunking
from tests.helpers import (
    CAMERAS,
    DEMOSAIC_METHODS,
    PATTERNS,
    assert_close,
    create_asymmetric_camera,
)
from tests.parity import (
    TRITON_DEVICE,
    all_backends,
    check_raw2rgb,
    check_rgb2raw,
    create_noise_image,
    requires_triton,
)

sizes = st.one_of(st.integers(2, 12), st.sampled_from([47, 48, 49, 50, 255, 256, 257, 258, 301]))
patterns = st.sampled_from(PATTERNS)


@pytest.fixture(autouse=True, scope="module")
def _use_large_interpreter_tiles():
    with pytest.MonkeyPatch.context() as patch:
        # The interpreter's cost is for each tile, not for each pixel.
        if TRITON_DEVICE == "cpu" and find_spec("triton"):
            patch.setattr("isp.backends.cuda.backend.TILE_SHAPE", (128, 128))
        yield


def create_parity_image(backend, *shape, dtype=np.uint8):
    """Return a noise image. Each highlight costs the interpreter a loop over its tile's rows."""
    img = create_noise_image(*shape, dtype=dtype)
    if backend == "triton" and TRITON_DEVICE == "cpu":
        is_bright = img.mean(-1) > 0.94 * (1 if dtype == np.float32 else np.iinfo(dtype).max)
        img[is_bright, 1] = 0
    return img


def iterate_conversion_cases():
    """Yield every combination; for Triton's slow interpreter, a subset that covers each value."""
    cameras = {name: name for name in CAMERAS} | {"asymmetric": create_asymmetric_camera()}
    for name, dtype, mosaic in product(cameras, [np.uint8, np.uint16, np.float32], [True, False]):
        values, case_id = (cameras[name], dtype, mosaic), f"{name}-{dtype.__name__}-{mosaic}"
        yield pytest.param(*values, "numba", id=f"numba-{case_id}")
        is_covering = dtype == np.uint8 if mosaic else name in ("p20", "random")
        if is_covering or TRITON_DEVICE == "cuda":
            yield pytest.param(*values, "triton", id=f"triton-{case_id}", marks=requires_triton)


@pytest.mark.parametrize(("camera", "dtype", "mosaic", "backend"), [*iterate_conversion_cases()])
def test_rgb2raw_matches_torch(camera, dtype, mosaic, backend):
    # Next to white, float32 itself moves UPI's arcsine by more than the others' tolerance.
    # So does a colour look's lift, followed by the shoulder.
    is_loose = dtype == np.float32 or camera in ("upi", "upi-random", "canon-s40", "s7", "p20")
    img = create_parity_image(backend, 3, 120, 160, 3, dtype=dtype)
    check_rgb2raw(img, camera, 1e-4 if is_loose else 1e-5, backend, seed=0, mosaic=mosaic)


@all_backends
@given(sizes, sizes, patterns)
def test_rgb2raw_matches_at_any_size(backend, height, width, pattern):
    check_rgb2raw(
        create_parity_image(backend, height, width, 3),
        create_asymmetric_camera(),
        1e-5,
        backend,
        pattern=pattern,
    )


@pytest.mark.parametrize(
    "view",
    [
        lambda a: a[::-1, :, ::-1],
        lambda a: a[3:20:2, 5:],
        np.asfortranarray,
        lambda a: torch.tensor(a).permute(2, 0, 1),
    ],
)
@all_backends
def test_rgb2raw_accepts_any_memory_layout(view, backend):
    check_rgb2raw(view(create_parity_image(backend, 30, 40, 3)), "generic", backend=backend)


@pytest.mark.parametrize("offset", [0, 0.3])
def test_rgb2raw_matches_on_floats_from_8_bits(offset):
    rgb = torch.tensor(create_noise_image(2, 40, 50, 3)).movedim(-1, -3).float()
    rgb[1, 2, -1, -1] = 200 + offset  # One value that is not a code must not be rounded.
    check_rgb2raw(rgb / 255, "generic", 1e-4)


@all_backends
def test_rgb2raw_matches_without_clipping(backend):
    camera = isp.standard_camera(matrix=ColourMatrix([[1.5, -0.5, 0], [0, 1, 0], [0, -0.2, 1.2]]))
    assert (
        check_rgb2raw(create_noise_image(20, 20, 3), camera, 1e-4, backend, clip=False).packed.min()
        < -0.1
    )


@given(sizes, sizes, patterns, st.sampled_from(DEMOSAIC_METHODS))
def test_raw2rgb_matches_at_any_size(height, width, pattern, method):
    mosaic = 1.1 * torch.tensor(create_noise_image(1, height, width, dtype=np.float32)) - 0.05
    check_raw2rgb(isp.Raw(mosaic, "generic", isp.Shot(pattern=pattern)), demosaic=method)


@pytest.mark.parametrize("method", DEMOSAIC_METHODS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.uint8, torch.uint16])
def test_raw2rgb_matches_on_photograph_with_direction_ties(photo, method, dtype):
    actual, expected = check_raw2rgb(isp.rgb2raw(photo), demosaic=method, dtype=dtype)
    if dtype == torch.uint8:
        assert (actual != expected).float().mean() < 1e-4


@pytest.mark.parametrize("mosaic", [True, False])
def test_conversions_match_on_flipped_or_transposed_crops(photo, mosaic):
    raw = isp.rgb2raw(photo[:100, :140], create_asymmetric_camera(), mosaic=mosaic)
    orientations = [raw, raw.flip(), raw.transpose(), raw.flip("vertical").transpose().flip()]
    orientations = [
        oriented.to_pattern("RGGB") if mosaic else oriented for oriented in orientations
    ]
    crops = [oriented.crop(10, 20, 40, 40) for oriented in orientations]
    for crop in (*crops, isp.Raw.stack(crops)):
        check_raw2rgb(crop)
        check_rgb2raw(create_noise_image(40, 40, 3), crop.camera, shot=crop.shot, mosaic=mosaic)


@all_backends
@pytest.mark.parametrize("mosaic", [True, False])
def test_rgb2raw_matches_on_flipped_crops_with_local_tone(mosaic, backend, rng):
    flips = [[[1, 0], [0, -1]], [[-1, 0], [0, 1]]]
    geometry = {"origin": [[10, 90], [70, 4]], "frame": (80, 100), "axes": flips}
    shot = isp.Shot(local_tone=rng.uniform(0.5, 2, (2, 24, 17)), **geometry)
    img = create_parity_image(backend, 2, 41, 60, 3)
    check_rgb2raw(img, create_asymmetric_camera(), 1e-4, backend, shot=shot, mosaic=mosaic)


@all_backends
def test_plan_folds_batched_curves_with_several_matrices(backend):
    camera = create_asymmetric_camera().replace(
        tone=ToneCurve(torch.linspace(0, 1, 8) * torch.randn(2, 1)), gamma=Gamma([2.0, 2.4])
    )
    camera.insert(
        "second", ColourMatrix(torch.eye(3) + 0.2 * torch.rand(2, 3, 3, 3)), before="look"
    )
    raw = check_rgb2raw(create_noise_image(2, 3, 20, 20, 3) // 2 + 60, camera, backend=backend).to(
        "cpu"
    )
    check_raw2rgb(raw, demosaic="bilinear", dtype=torch.uint8)


@pytest.mark.parametrize(
    "edit",
    [
        lambda camera: camera.tone.log_slopes[:4].add_(0.5),
        lambda camera: camera.tone.log_slopes.data[:4].add_(0.5),
        lambda camera: camera.tone.log_slopes.numpy().fill(0),
        lambda camera: camera.matrix.srgb_to_camera.data[0, 1].add_(0.3),
        lambda camera: camera.shading.gains.mul_(1.2),
        lambda camera: camera.shot.white_balance.mul_(1.2),
        lambda camera: setattr(camera.highlights, "white", 0.2),
        lambda camera: setattr(camera, "gamma", Gamma(1.5)),
        lambda camera: camera.load_state_dict(isp.standard_camera().state_dict()),
    ],
)
def test_plan_follows_camera_edits(edit):
    camera, img = isp.load_camera(), create_noise_image(20, 20, 3)
    img[:8] = 255
    before = check_rgb2raw(img, camera)
    developed = isp.raw2rgb(before)
    edit(camera)
    assert torch.equal(isp.raw2rgb(before), developed)
    edit(before.camera)
    before = before.replace(white_balance=before.camera.shot.white_balance)
    assert (check_rgb2raw(img, camera).packed - before.packed).abs().max() > 0.01
    assert (check_raw2rgb(before, dtype=torch.uint8)[0] / 255 - developed).abs().max() > 0.01


def test_editing_result_camera_leaves_shipped_camera_unchanged(photo):
    for name in CAMERAS:
        before = isp.rgb2raw(photo, name, seed=0, fast=False).packed
        raw = isp.rgb2raw(photo, name, seed=0)
        for other in (raw, raw.flip(), isp.Raw.stack([raw, raw])[0]):
            other.shot.white_balance.mul_(2)
            other.camera.matrix.srgb_to_camera.add_(1)
        isp.load_camera(name).requires_grad_().double()
        assert torch.equal(isp.rgb2raw(photo, name, seed=0, fast=False).packed, before)


class Tint(Curve):
    def __init__(self, red=0.9, lift=0.0):
        super().__init__()
        self.red, self.lift = red, lift

    def encode(self, x):
        return x.sign() * x.abs() ** x.new_tensor([self.red, 1, 1])[:, None, None] + self.lift

    def decode(self, x):
        return (x - self.lift).clamp(min=0) ** (1 / x.new_tensor([self.red, 1, 1])[:, None, None])


@all_backends
def test_custom_curve_lut_follows_edits(backend):
    camera = isp.load_camera()
    camera.insert("tint", Tint())
    for red in (0.9, 1.2):
        camera.tint.red = red
        check_raw2rgb(
            check_rgb2raw(create_noise_image(20, 20, 3), camera, backend=backend).to("cpu")
        )


class Mirrored(ColourMatrix):
    def forward(self, x, shot):
        return super().forward(x).flip(-2)

    def inverse(self, x, shot):
        return super().inverse(x.flip(-2))


class Posterise(Curve):
    def encode(self, x):
        return (x * 7).round() / 7

    decode = encode


@pytest.mark.parametrize(
    "change", [{"matrix": Mirrored()}, {"tone": Tint(lift=0.1)}, {"tone": Posterise()}]
)
def test_unsupported_stage_falls_back_to_torch(change, monkeypatch):
    camera, rgb = isp.standard_camera(**change), torch.rand(3, 200, 16)
    raw = isp.rgb2raw(rgb, camera, fast=False)
    developed = isp.raw2rgb(raw, fast=False)
    monkeypatch.setattr(chunking, "CHUNK_PIXELS", 64)
    assert_close(isp.rgb2raw(rgb, camera).packed, raw.packed, 1e-4)
    assert_close(isp.raw2rgb(raw), developed, 1e-5)


@pytest.mark.parametrize("height", [128, 129, 130, 131])
@pytest.mark.parametrize("mosaic", [True, False])
def test_chunked_conversion_equals_whole_image(height, mosaic, monkeypatch):
    def run_round_trip():
        raw = isp.rgb2raw(
            create_noise_image(height, 21, 3), create_asymmetric_camera(), mosaic=mosaic, fast=False
        )
        return raw.planes, isp.raw2rgb(raw, fast=False)

    whole = run_round_trip()
    monkeypatch.setattr(chunking, "CHUNK_PIXELS", 64)
    torch.testing.assert_close(run_round_trip(), whole, atol=1e-4, rtol=0)


@pytest.mark.parametrize("batch", [(), (3,), (2,)])
def test_result_is_independent_of_thread_count(batch):
    img, results = create_noise_image(*batch, 901, 903, 3), []
    for thread_count in (1, 3):
        with mock.patch("torch.get_num_threads", return_value=thread_count):
            raw = isp.rgb2raw(img, create_asymmetric_camera())
            results.append((raw.planes, isp.raw2rgb(raw)))
    torch.testing.assert_close(*results, atol=0, rtol=0)


def test_nan_input_cannot_index_outside_lut():
    raw = isp.Raw(
        torch.tensor([torch.nan, torch.inf, -torch.inf, 1e30])[:, None, None].expand(4, 8, 8)
    )
    # `raw2rgb` rejects these values, so the operation is dispatched directly.
    assert run_operation(RawToRgb(raw, raw.camera, torch.float32, clip=True)).isfinite().all()
