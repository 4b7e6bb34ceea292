"""Bursts of scenes whose frames are known in closed form."""

import pytest
import torch
from torch.nn.functional import avg_pool2d, grid_sample
from torch.utils.data import DataLoader

import isp
from isp.stages import Gamma, Levels, WhiteBalance
from tests.helpers import assert_close, create_asymmetric_camera, create_scene

NO_NOISE = isp.Noise(0, 0)
# The linear RAW of this camera equals the linear light of the image.
IDENTITY_CAMERA = isp.Camera(
    {"levels": Levels(), "white_balance": WhiteBalance(), "gamma": Gamma()}
)


def create_burst(image, **options):
    return isp.rgb2burst(
        image, **{"camera": IDENTITY_CAMERA, "noise": NO_NOISE, "seed": 1} | options
    )


@pytest.mark.parametrize("scale", [1, 2, 3, 4, 16])
def test_rgb2burst_reference_is_box_average_of_linear_target(scale, fast):
    image = torch.rand(3, 70, 99)
    frames, target, flow = create_burst(image, frames=3, scale=scale, reference=1, fast=fast)
    height, width = (length // (2 * scale) * 2 * scale for length in (70, 99))
    linear = Gamma().decode(image[:, :height, :width])
    assert_close(target.pixels, linear, 1e-4)
    red, green, blue = avg_pool2d(linear, scale)
    expected_planes = red[::2, ::2], green[::2, 1::2], green[1::2, ::2], blue[1::2, 1::2]
    assert_close(frames.packed[1], torch.stack(expected_planes), 1e-4)
    assert frames.pattern == "RGGB"
    assert flow.shape == (3, 2, height // scale, width // scale)
    assert_close(flow[1], 0)


@pytest.mark.parametrize("scale", [1, 4, 5])
@pytest.mark.parametrize("axis", [0, 1])
def test_rgb2burst_flow_aligns_frames_with_reference(scale, axis, fast):
    # On a linear ramp, the value of a pixel is its coordinate in the scene.
    size = 80 * scale
    ramp = (torch.arange(size) / size).expand(3, size, -1)
    image = Gamma().encode(ramp.mT if axis else ramp)
    frames, _, flow = create_burst(image, scale=scale, crop=40 * scale, rotation=3, fast=fast)
    scene_coordinates = frames.mosaic * 80
    indices = torch.arange(40.0)
    pixel_coordinates = torch.stack(torch.meshgrid(indices, indices, indexing="xy"))
    grid = (pixel_coordinates + flow).permute(0, 2, 3, 1) / 19.5 - 1
    aligned = grid_sample(scene_coordinates, grid, align_corners=True)
    assert_close((aligned - scene_coordinates[0])[..., 9:-9, 9:-9], 0, 5e-3)
    assert 3 <= flow.mean((2, 3)).norm(dim=1).max() <= 6.001


def test_rgb2burst_preserves_precision_in_shadows():
    image = torch.full((3, 32, 32), 3, dtype=torch.uint8)
    assert_close(create_burst(image).frames.packed / (3 / 255 / 12.92), 1, 1e-4)


def test_rgb2burst_blurs_frames_but_not_target():
    def measure_blur(burst):
        """Return 0 for binary frames, and more as their edges widen."""
        mosaic = burst.frames.mosaic
        return (mosaic * (1 - mosaic)).sum((1, 2, 3)).max()

    image = torch.zeros(3, 200, 200)
    image[:, 80:120, 80:120] = 1
    sharp = create_burst(image, shift=0, rotation=0, blur=0)
    blurred = create_burst(image, shift=0, rotation=0, blur=8)
    assert_close(blurred.target.pixels, sharp.target.pixels)
    assert_close(blurred.frames.mosaic.sum((1, 2, 3)), 100, 1e-2)
    assert measure_blur(sharp) < 1e-3
    assert measure_blur(blurred) > 10


def test_rgb2burst_uses_same_camera_and_shading_for_all_frames(fast):
    images = torch.full((2, 3, 200, 240), 0.5)
    for camera in (create_asymmetric_camera(), "random"):
        frames, target, _ = create_burst(images, camera=camera, crop=128, fast=fast)
        assert frames.packed.std((-2, -1)).min() > 1e-5
        assert_close(frames.packed, frames.packed[:, :1], 1e-3)
        assert_close(isp.raw2rgb(frames), 0.5, 5e-3)
        assert_close(isp.raw2rgb(target), 0.5, 1e-3)
    # The random camera differs between the two bursts of the batch.
    assert (frames.packed[0] - frames.packed[1]).abs().mean() > 1e-3


@pytest.mark.parametrize("noise", ["random", "eld", isp.Noise(0.01, 1e-4)])
def test_rgb2burst_noise_is_independent_with_equal_variance_per_frame(noise):
    images = torch.full((2, 3, 128, 128), 0.6)
    frames = create_burst(images, scale=1, noise=noise).frames
    clean_planes = create_burst(images, scale=1).frames.packed
    green_residuals = (frames.packed - Gamma().decode(torch.tensor(0.6)))[:, :, 1].flatten(2)
    expected_variance = frames.camera.noise.variance(clean_planes)[:, :, 1].mean((2, 3))
    assert_close(green_residuals.var(-1) / expected_variance, 1, 0.15)
    assert_close(torch.corrcoef(green_residuals[0]), torch.eye(8), 0.08)


def test_rgb2burst_kernel_matches_torch(photo):
    options = {"camera": "random", "scale": 3, "blur": 3, "shift": 40}
    actual = create_burst(photo[:90, :120], fast=True, **options)
    expected = create_burst(photo[:90, :120], fast=False, **options)
    assert_close(actual.frames.packed, expected.frames.packed, 1e-4)


def test_rgb2burst_is_differentiable():
    image = create_scene(0, (32, 32)).requires_grad_()
    isp.rgb2burst(image, seed=0).frames.packed.sum().backward()
    assert image.grad.isfinite().all()
    assert image.grad.any()


def test_rgb2burst_is_reproducible_with_seed(photo):
    burst, same_seed, other_seed = (isp.rgb2burst(photo, crop=64, seed=seed) for seed in (0, 0, 1))
    assert torch.equal(burst.frames.packed, same_seed.frames.packed)
    assert not torch.equal(burst.flow, other_seed.flow)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scale": 17}, "from 1 to 16"),
        ({"scale": 2.5}, "from 1 to 16"),
        ({"frames": 0}, "frames must be"),
        ({"crop": 36}, "a multiple of 8"),
        ({"crop": 400}, "smaller than the crop"),
        ({"reference": 8}, "from 0 to 7"),
        ({"blur": -1}, "blur must be"),
        ({"shift": float("nan")}, "shift must be"),
    ],
)
def test_rgb2burst_rejects_invalid_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        isp.rgb2burst(create_scene(0), **options)


@pytest.mark.parametrize("camera", ["random", "canon-s40"])
def test_noisy_bursts_collated_metadata_develops_both_sizes(tmp_path, camera):
    for index in range(2):
        isp.write_image(tmp_path / f"{index}.png", torch.full((3, 120, 160), 0.4))
    transform = isp.NoisyBursts(camera, NO_NOISE, 64, frames=3, crops=2)
    (batch,) = DataLoader(isp.NoisyPhotos(tmp_path, transform, seed=0), batch_size=2)
    shapes = [tuple(batch[key].shape[2:]) for key in ("noisy", "variance", "clean", "flow")]
    assert shapes == [(3, 4, 8, 8), (3, 4, 8, 8), (3, 64, 64), (3, 2, 16, 16)]
    for key in ("noisy", "clean"):
        assert_close(isp.raw2rgb(batch[key], batch), 0.4, 5e-3)


@pytest.mark.parametrize("batch_shape", [(0,), (2, 0)])
def test_rgb2burst_accepts_empty_batch(batch_shape):
    frames, target, flow = isp.rgb2burst(torch.zeros(*batch_shape, 3, 32, 48), 5, blur=1)
    assert frames.packed.shape == (*batch_shape, 5, 4, 4, 6)
    assert target.pixels.shape == (*batch_shape, 3, 32, 48)
    assert flow.shape == (*batch_shape, 5, 2, 8, 12)
