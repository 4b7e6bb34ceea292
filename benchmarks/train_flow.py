"""Train the shipped flow network: python -m benchmarks.train_flow DATA_DIRECTORY OUT [MINUTES]

The training data are smooth warps and moving layers of 26 CLIC and 18 Kodak photographs. The other
14 photographs are held out for `benchmarks.flow`.
"""

import sys
import time
from pathlib import Path

import cv2
import numpy as np
import torch
from torch.nn.functional import adaptive_avg_pool2d
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

import isp
import learned
from isp.io.image_input import as_array
from learned.flow.ops import is_inside_frame
from learned.flow.pwc_small import PwcSmall

BATCH_SIZE = 4  # At a crop size of 96; inversely proportional to the crop size.
LEARNING_RATE = 3e-3
CROP_SCHEDULE = ((0.35, 48), (0.85, 96), (1, 192))  # (last progress fraction, crop size)
PYRAMID_SCALES = (1, 1 / 2, 1 / 4, 1 / 8)
PYRAMID_PROBABILITIES = (0.45, 0.3, 0.15, 0.1)


def split_photos(data_directory):
    """Return the training paths and the test paths."""
    clic, kodak = (sorted((data_directory / name).iterdir()) for name in ("photos", "kodak"))
    return clic[:26] + kodak[:18], clic[26:] + kodak[18:]


def sample_log_uniform(rng, low, high):
    return np.exp(rng.uniform(np.log(low), np.log(high)))


def sample_smooth_field(rng, size, node_count, channels=2):
    """Return Gaussian noise at `node_count` nodes per axis, upsampled to (size, size, channels)."""
    values = rng.normal(size=(node_count + 2, node_count + 2, channels)).astype(np.float32)
    margin = int(1.5 * size / max(node_count - 1, 1))
    padded_size = size + 2 * margin
    padded = cv2.resize(values, (padded_size, padded_size), interpolation=cv2.INTER_CUBIC)
    return padded[margin:-margin, margin:-margin].reshape(size, size, channels)


def sample_flow(rng, grid, magnitude):
    """Return `magnitude` times a flow (H, W, 2) of shift, affine, quadratic and smooth terms."""
    size = len(grid)
    centred = grid - size / 2
    affine = centred @ rng.normal(0, 0.06 * rng.uniform(), (2, 2))
    x, y = np.moveaxis(centred, -1, 0)
    quadratic_coefficients = rng.normal(0, sample_log_uniform(rng, 2e-5, 8e-4), (3, 2))
    quadratic = np.stack([x * x, x * y, y * y], -1) @ quadratic_coefficients
    deformation = sample_smooth_field(rng, size, 3) * sample_log_uniform(rng, 0.02, 1.5)
    deformation = deformation * (rng.uniform() < 0.3)
    shift = rng.normal(0, size / 10 * rng.uniform(), 2)
    return (magnitude * (shift + affine + quadratic + deformation)).astype(np.float32)


def create_texture_sampler(pyramids, rng, size):
    """Return a function that samples a random, rotated region of a photograph at a grid."""
    pyramid = pyramids[rng.integers(len(pyramids))]
    photo = pyramid[rng.choice(len(pyramid), p=PYRAMID_PROBABILITIES)]
    angle = rng.integers(4) * np.pi / 2 + rng.normal(0, 0.1)
    zoom = rng.uniform(0.8, 1.2)
    transform = zoom * np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    height, width = photo.shape[:2]
    centre = rng.uniform(0.1, 0.9, 2) * (width, height)

    def sample_texture(grid):
        coordinates = ((grid - size / 2) @ transform + centre).astype(np.float32)
        return cv2.remap(photo, coordinates, None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)

    return sample_texture


def render_moving_layers(pyramids, rng, size):
    """Return two float images (size, size, 3) and the flow (size, size, 2) between them."""
    grid = np.moveaxis(np.mgrid[:size, :size][::-1], 0, -1).astype(np.float32)
    sample_background = create_texture_sampler(pyramids, rng, size)
    camera_flow = sample_flow(rng, grid, 1)
    first = sample_background(grid + camera_flow)
    second = sample_background(grid)
    flow = camera_flow
    layer_count = rng.choice(4, p=(0.6, 0.15, 0.15, 0.1))
    for _ in range(layer_count):
        sample_layer = create_texture_sampler(pyramids, rng, size)
        layer_flow = camera_flow + sample_flow(rng, grid, sample_log_uniform(rng, 0.15, 1))
        # The layer covers the region where its level set is positive.
        level_set = sample_smooth_field(rng, size, rng.integers(2, 6), 1) - rng.uniform(0.3, 1)
        warped_level_set = cv2.remap(
            level_set, grid + layer_flow, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT
        )
        first_alpha = (warped_level_set[..., None] * size / 4 + 0.5).clip(0, 1)
        second_alpha = (level_set * size / 4 + 0.5).clip(0, 1)
        first = first * (1 - first_alpha) + sample_layer(grid + layer_flow) * first_alpha
        second = second * (1 - second_alpha) + sample_layer(grid) * second_alpha
        flow = np.where(first_alpha > 0.5, layer_flow, flow)
    return (first / 255).astype(np.float32), (second / 255).astype(np.float32), flow


def augment_image(image, rng, as_raw):
    """Randomise the tone, colour, blur and noise of `image` (H, W, 3), and return (3, H, W)."""
    if rng.uniform() < 0.4:
        image = cv2.GaussianBlur(image, (0, 0), rng.uniform(0.3, 1))
    x = torch.from_numpy(image).permute(2, 0, 1)
    if not as_raw:
        x = x ** rng.uniform(0.9, 1.1)
        return x + torch.randn_like(x) * sample_log_uniform(rng, 3e-4, 6e-3)
    raw = isp.rgb2raw(x, "random", shot=isp.Shot(origin=(200, 20), frame=(480, 640)), mosaic=False)
    shot_noise = sample_log_uniform(rng, 1e-5, 6e-4)
    x = raw.planes + torch.randn_like(x) * (shot_noise * raw.planes + shot_noise / 300).sqrt()
    return x.clamp(0, 1) ** rng.choice((1, 0.5, 0.45, 0.6))


def generate_sample(pyramids, rng, size):
    """Return two images (3, size, size), of which at most one is RAW, and their flow."""
    first, second, flow = render_moving_layers(pyramids, rng, size)
    raw_index = rng.choice(3, p=(0.55, 0.2, 0.25))  # 2 means that both images stay sRGB.
    first = augment_image(first, rng, as_raw=raw_index == 0)
    second = augment_image(second, rng, as_raw=raw_index == 1)
    return first, second, torch.from_numpy(flow).permute(2, 0, 1)


def compute_loss(network, first, second, true_flow, repeats):
    """Return a robust loss summed over all estimates, and the last one's weighted error in pixels.

    Pixels that leave the frame have a weight of 0.2.
    """
    pixel_weights = 0.2 + 0.8 * is_inside_frame(true_flow)
    loss = 0
    for flows in network.iterate_estimates(first, second, repeats):
        level_size = flows[0].shape[-1]
        scale = level_size / true_flow.shape[-1]
        target = adaptive_avg_pool2d(true_flow * scale, level_size)
        weights = adaptive_avg_pool2d(pixel_weights, level_size)
        for flow, loss_weight in zip(flows, (0.3, 1), strict=True):
            error = ((flow - target).square().sum(1, keepdim=True) + 1e-4).sqrt()
            loss = loss + loss_weight * (weights * (error + 0.02) ** 0.7).mean() / repeats
    return loss, (weights * error).mean().item() / scale


def train_network(data_directory, output_path, minutes):
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    network = PwcSmall().to(memory_format=torch.channels_last)
    training_paths, _ = split_photos(data_directory)
    pyramids = [
        [cv2.resize(photo, None, None, scale, scale, cv2.INTER_AREA) for scale in PYRAMID_SCALES]
        for photo in map(as_array, training_paths)
    ]
    optimiser = torch.optim.AdamW(network.parameters(), LEARNING_RATE, (0.9, 0.98), fused=True)
    ema_model = AveragedModel(network, multi_avg_fn=get_ema_multi_avg_fn(0.99))
    errors = []
    start = time.process_time()  # CPU time, so that the result is independent of the system load.
    while (progress := (time.process_time() - start) / (60 * minutes)) < 1:
        step = len(errors) + 1
        crop_size = next(size for end, size in CROP_SCHEDULE if progress < end)
        batch_size = max(BATCH_SIZE * 96 // crop_size, 1)
        samples = [generate_sample(pyramids, rng, crop_size) for _ in range(batch_size)]
        batch = [torch.stack(tensors) for tensors in zip(*samples, strict=True)]
        optimiser.param_groups[0]["lr"] = LEARNING_RATE * min(step / 100, 1.01 - progress)
        repeats = 2 if progress > 0.35 and rng.uniform() < 0.25 else 1
        with torch.autocast("cpu"):
            loss, error = compute_loss(network, *batch, repeats=repeats)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1)
        optimiser.step()
        optimiser.zero_grad()
        ema_model.update_parameters(network)
        errors.append(error)
        if step % 200 == 0:
            print(f"{progress:.0%}, step {step}: {np.mean(errors[-200:]):.3f} px", flush=True)
    learned.save(ema_model.module, output_path, overwrite=True)


if __name__ == "__main__":
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    train_network(Path(sys.argv[1]), sys.argv[2], float(sys.argv[3]) if sys.argv[3:] else 40)
