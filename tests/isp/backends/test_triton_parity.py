"""The Triton backend's `raw2rgb`, its gradients and its bursts agree with the torch backend."""

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad

import isp
from isp.backends import use_backend
from isp.cameras.state import CameraState
from isp.core.crop_windows import CropWindows
from isp.core.warp import compute_affine_grid
from isp.stages import ColourLook, Gamma, ToneCurve
from tests.helpers import DEMOSAIC_METHODS, PATTERNS, assert_close, create_asymmetric_camera
from tests.parity import TRITON_DEVICE, move_to_device, requires_triton

pytestmark = requires_triton

# The interpreter takes up to a second for each image. A GPU runs every combination.
CASES = [
    ("bilinear", "RGGB", (2, 3)),
    ("malvar", "GRBG", (7, 6)),
    ("menon", "GBRG", (10, 11)),
    ("soft-menon", "BGGR", (11, 10)),
]
if TRITON_DEVICE == "cuda":
    sizes = [(2, 3), (5, 4), (37, 50)]
    CASES = [(m, p, size) for m in DEMOSAIC_METHODS for p in PATTERNS[::3] for size in sizes]
    CASES += [("bilinear", pattern, (37, 50)) for pattern in PATTERNS[1:3]]


@pytest.fixture(autouse=True)
def _use_large_interpreter_blocks(monkeypatch):
    if TRITON_DEVICE == "cpu":  # The interpreter's cost is for each block, not for each value.
        monkeypatch.setattr("isp.backends.cuda.raw_to_rgb.BLOCK_LENGTH", 256)


def create_raw(*shape, camera=None, **shot):
    """Return RAW with values below black and above saturation, and enough grey to stay in gamut."""
    pixels = 0.1 + 0.2 * torch.rand(shape)
    pixels = torch.where(torch.rand(shape) < 0.15, 1.2 * torch.rand(shape) - 0.1, pixels)
    return isp.Raw(pixels, camera or create_asymmetric_camera(), isp.Shot(**shot))


def develop_planes(planes, raw, backend="triton", **options):
    with use_backend(backend):
        return isp.raw2rgb(isp.Raw.from_state(planes, raw.size, raw.camera_state), **options)


def check_values_and_gradients(raw, triton_raw=None, **options):
    planes = raw.planes.clone().requires_grad_()
    actual = develop_planes(planes.to(TRITON_DEVICE), triton_raw or raw, **options).cpu()
    expected = develop_planes(planes, raw, "torch", **options)
    assert_close(actual.detach(), expected.detach(), 1e-4)
    weights = torch.randn(expected.shape)
    gradients = [torch.autograd.grad(image, planes, weights)[0] for image in (actual, expected)]
    assert gradients[1].abs().max() > 1
    torch.testing.assert_close(*gradients, rtol=2e-3, atol=1e-4 * gradients[1].abs().max())


def move_metadata(raw):
    state = CameraState(raw.camera.map(move_to_device), raw.shot.map(move_to_device))
    return isp.Raw.from_state(raw.planes, raw.size, state)


@pytest.mark.parametrize(("method", "pattern", "size"), CASES)
def test_demosaic_and_its_gradient_match(method, pattern, size):
    check_values_and_gradients(create_raw(1, *size, pattern=pattern), demosaic=method)


@pytest.mark.parametrize("has_look", [False, True])
def test_linear_raw_matches_with_local_tone_and_saturation(has_look, rng):
    camera = create_asymmetric_camera().replace(tone=ToneCurve(0.3 * torch.randn(2, 8)))
    if has_look:
        camera = camera.replace(look=ColourLook(0.1 * torch.randn(6, 3)))
    shot = {"local_tone": rng.uniform(0.5, 2, (2, 3, 4)), "saturation": [0.7, 1.1]}
    check_values_and_gradients(create_raw(2, 3, 9, 8, camera=camera, **shot))


@pytest.mark.parametrize("is_on_device", [False, True])
def test_transposed_crop_matches_with_metadata_on_host_or_device(is_on_device, rng):
    raw = create_raw(1, 12, 14, local_tone=rng.uniform(0.5, 2, (3, 4)))
    raw = raw.flip().transpose().crop(1, 2, 8, 6)
    check_values_and_gradients(raw, move_metadata(raw) if is_on_device else raw, demosaic="malvar")


def test_batched_cameras_on_device_match():
    camera = create_asymmetric_camera().replace(
        tone=ToneCurve(0.3 * torch.randn(2, 8)),
        gamma=Gamma([2.0, 2.4]),
        look=ColourLook(0.1 * torch.randn(2, 6, 3)),
    )
    raw = create_raw(2, 3, 6, 5, camera=camera, exposure=[0.8, 1.3], saturation=[0.7, 1.1])
    check_values_and_gradients(raw, move_metadata(raw))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.uint16])
def test_integer_output_matches_for_strided_half_precision_batch(dtype):
    raw = create_raw(2, 1, 6, 40 if dtype == torch.uint8 else 100)  # The latter has two blocks.
    planes = raw.planes.half().mT.contiguous().mT
    options = {"demosaic": "bilinear", "dtype": dtype}
    with torch.autocast(TRITON_DEVICE):
        actual = develop_planes(planes.to(TRITON_DEVICE), raw, **options).cpu()
    errors = actual.int() - develop_planes(planes, raw, "torch", **options).int()
    assert actual.dtype == dtype
    assert errors.abs().max() <= 1
    assert errors.abs().float().mean() < 0.05


def test_higher_order_and_batched_gradients_run_on_torch():
    raw = create_raw(3, 2, 3)
    weights, results = torch.randn(2, 3, 2, 3), []
    for backend in ("triton", "torch"):
        planes, source = raw.planes.clone().requires_grad_(), raw.replace()
        edited = isp.Raw.from_state(planes.to(TRITON_DEVICE), raw.size, source.camera_state)
        camera = edited.camera
        with use_backend(backend):
            image = isp.raw2rgb(edited).cpu()
        if backend == "triton":
            camera.tone.log_slopes.zero_()  # The backward pass must use the camera of the call.
        options = {"outputs": image, "inputs": planes, "retain_graph": True}
        (batched,) = torch.autograd.grad(**options, grad_outputs=weights, is_grads_batched=True)
        (first,) = torch.autograd.grad(**options, grad_outputs=weights[0], create_graph=True)
        results.append((batched, torch.autograd.grad(first.square().sum(), planes)[0]))
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


def test_forward_mode_and_trainable_parameters_are_declined():
    raw = create_raw(3, 2, 3)
    planes = raw.planes.to(TRITON_DEVICE)
    with forward_ad.dual_level(), pytest.raises(ValueError, match="requires gradients"):
        develop_planes(forward_ad.make_dual(planes, torch.ones_like(planes)), raw)
    trainable = raw.replace(camera=create_asymmetric_camera().requires_grad_())
    for source in (trainable, move_metadata(trainable)):
        with pytest.raises(ValueError, match="a parameter requires gradients"):
            develop_planes(planes, source)


def test_nan_reaches_image_and_gradient():
    raw = create_raw(3, 2, 3)
    planes = raw.planes.to(TRITON_DEVICE, copy=True)
    planes[1, 0, 0] = torch.nan
    image = develop_planes(planes.requires_grad_(), raw)
    image.sum().backward()
    for values in (image, planes.grad):
        assert values.isnan().any(0).nonzero().tolist() == [[0, 0]]


@pytest.mark.parametrize(("scale", "crop", "batch_size"), [(1, None, 1), (3, (12, 6), 2)])
def test_burst_matches(scale, crop, batch_size, monkeypatch):
    monkeypatch.setattr("isp.backends.cuda.backend.TILE_SHAPE", (32, 32))
    images = 0.9 * torch.rand(batch_size, 3, 18, 16)
    options = {"camera": create_asymmetric_camera(), "noise": isp.Noise(0, 0), "crop": crop}
    options |= {"frames": 2, "scale": scale, "shift": 2, "rotation": 20, "blur": 0.5, "seed": 0}
    with use_backend("triton"):
        actual = isp.rgb2burst(images.to(TRITON_DEVICE), **options)
    expected = isp.rgb2burst(images, fast=False, **options)
    assert_close(actual.frames.planes.cpu(), expected.frames.planes, 1e-4)
    assert_close(actual.flow.cpu(), expected.flow, 1e-5)


@pytest.mark.parametrize(("batch_shape", "crop_count"), [((), 3), ((2, 3), None), ((3,), 2)])
def test_crops_on_device_match(batch_shape, crop_count, rng):
    images = torch.randint(2**16, (*batch_shape, 3, 11, 14)).to(torch.uint16)
    windows = CropWindows.sample_windows(images.shape, (4, 6), rng, True, crop_count)
    actual = windows.extract_crops(move_to_device(images), 4)
    assert actual.tolist() == windows.extract_crops(images.numpy(), 4).tolist()


def test_affine_grid_is_computed_on_device():
    grid = compute_affine_grid(np.zeros((5, 2, 3), np.float32), (4, 6), torch.device("meta"))
    assert (grid.shape, grid.dtype, grid.is_meta) == ((5, 2, 4, 6), torch.float32, True)
