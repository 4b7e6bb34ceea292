"""UPI (Brooks et al. 2019) in eager PyTorch, as research code typically implements it.

This is the baseline of the speed benchmarks and the reference for the tests of the `upi` camera.
It is written from the paper's formulas and imports nothing from `isp`.
"""

import math

import cv2
import numpy as np
import torch

XYZ_TO_CAMERA = torch.tensor(
    [
        [[1.0234, -0.2969, -0.2266], [-0.5625, 1.6328, -0.0469], [-0.0703, 0.2188, 0.6406]],
        [[0.4913, -0.0541, -0.0202], [-0.6130, 1.3513, 0.2906], [-0.1564, 0.2151, 0.7183]],
        [[0.8380, -0.2630, -0.0639], [-0.2887, 1.0725, 0.2496], [-0.0627, 0.1427, 0.5438]],
        [[0.6596, -0.2079, -0.0562], [-0.4782, 1.3016, 0.1933], [-0.0970, 0.1581, 0.5181]],
    ]
)
SRGB_TO_XYZ = torch.tensor(
    [
        [0.4124564, 0.3575761, 0.1804375],
        [0.2126729, 0.7151522, 0.0721750],
        [0.0193339, 0.1191920, 0.9503041],
    ]
)
ELD_RANGE_COUNTS = 15583  # White level minus black level.


def mix_colour_matrices(weights):
    """Return the sRGB-to-camera matrix for four mixing `weights` over `XYZ_TO_CAMERA`."""
    xyz_to_camera = (weights[:, None, None] * XYZ_TO_CAMERA).sum(0) / weights.sum()
    matrix = xyz_to_camera @ SRGB_TO_XYZ
    return matrix / matrix.sum(-1, keepdim=True)


def sample_parameters():
    """Return a random sRGB-to-camera matrix (3, 3) and the inverse gains (3,) for R, G and B."""
    red_gain = torch.empty(()).uniform_(1.9, 2.4)
    blue_gain = torch.empty(()).uniform_(1.5, 1.9)
    inverse_exposure = torch.empty(()).normal_(0.8, 0.1)
    gains = torch.stack([1 / red_gain, torch.ones(()), 1 / blue_gain]) * inverse_exposure
    return mix_colour_matrices(torch.empty(4).uniform_(1e-8, 1e8)), gains


def unprocess(image, matrix, gains):
    """Convert float sRGB (..., 3, H, W) to packed RAW (..., 4, H/2, W/2)."""
    return sample_bayer_planes(convert_to_linear_raw(image, matrix, gains))


def convert_to_linear_raw(image, matrix, gains):
    """Invert the tone curve, gamma, colour matrix and gains of float sRGB (..., 3, H, W)."""
    matrix = matrix.to(image)
    gains = gains.to(image)[:, None, None]
    x = 0.5 - torch.sin(torch.asin(1 - 2 * image.clamp(0, 1)) / 3)
    x = x.clamp(min=1e-8) ** 2.2
    x = (matrix @ x.flatten(-2)).view(x.shape)
    mask = ((x.mean(-3, keepdim=True) - 0.9).clamp(min=0) / 0.1) ** 2
    return (x * torch.maximum(mask + (1 - mask) * gains, gains)).clamp(0, 1)


def sample_bayer_planes(linear):
    """Return the RGGB planes (..., 4, H/2, W/2) of linear RAW (..., 3, H, W)."""
    planes = (
        linear[..., 0, ::2, ::2],
        linear[..., 1, ::2, 1::2],
        linear[..., 1, 1::2, ::2],
        linear[..., 2, 1::2, 1::2],
    )
    return torch.stack(planes, -3)


def rgb2raw(image):
    """Unprocess a tensor (..., 3, H, W) or an array (H, W, 3) with newly sampled parameters."""
    if not isinstance(image, torch.Tensor):
        image = torch.from_numpy(image).permute(2, 0, 1).contiguous()
    if not image.is_floating_point():
        image = image.float() / torch.iinfo(image.dtype).max
    return unprocess(image, *sample_parameters())


def add_noise(clean):
    """Add noise at a newly sampled level. Return the noisy RAW and the shot and read variances."""
    log_shot = torch.empty(()).uniform_(math.log(1e-4), math.log(0.012))
    shot = log_shot.exp()
    read = (2.18 * log_shot + 1.2 + 0.26 * torch.randn(())).exp()
    return clean + torch.randn_like(clean) * (clean * shot + read).sqrt(), shot, read


def generate_training_sample(image, crop_size):
    """Crop and flip an array (H, W, 3). Return the noisy RAW, the clean RAW and the variance."""
    top, left = (int(torch.randint(size - crop_size + 1, ())) for size in image.shape[:2])
    y_step, x_step = (1 - 2 * int(torch.randint(2, ())) for _ in range(2))
    crop = image[top : top + crop_size, left : left + crop_size]
    clean = rgb2raw(crop[::y_step, ::x_step].copy())
    noisy, shot, read = add_noise(clean)
    return noisy, clean, shot * noisy + read


def generate_burst(image, frame_count, scale, crop_size, rng):
    """Warp and downsample a crop of an array (H, W, 3). Return the frames, target and flow."""
    margin = 6 * scale
    padded_size = crop_size + 2 * margin
    frame_size = crop_size // scale
    top, left = (rng.integers(size - padded_size + 1) for size in image.shape[:2])
    crop = torch.from_numpy(image[top : top + padded_size, left : left + padded_size])
    rgb = crop.permute(2, 0, 1).contiguous().float() / 255
    linear = convert_to_linear_raw(rgb, *sample_parameters())
    scene = linear.permute(1, 2, 0).contiguous().numpy()
    grid = np.indices((frame_size, frame_size), np.float32)[::-1].reshape(2, -1)
    coordinates = grid * scale + margin
    centre = (padded_size / 2, padded_size / 2)
    frames, flows = [], []
    for index in range(frame_count):
        # Frame 0 is the reference, so its motion is zero.
        angle, *shift = rng.uniform(-1, 1, 3) * (1, margin, margin) * (index > 0)
        matrix = cv2.getRotationMatrix2D(centre, angle, 1).astype(np.float32)
        matrix[:, 2] += shift
        warped = cv2.warpAffine(scene, matrix, (padded_size, padded_size))
        warped = warped[margin:-margin, margin:-margin]
        frames.append(cv2.resize(warped, (frame_size, frame_size), interpolation=cv2.INTER_AREA))
        flows.append((matrix[:, :2] @ coordinates + matrix[:, 2:] - coordinates) / scale)
    clean = sample_bayer_planes(torch.from_numpy(np.stack(frames)).permute(0, 3, 1, 2))
    noisy, _, _ = add_noise(clean)
    flow = torch.from_numpy(np.stack(flows)).view(frame_count, 2, frame_size, frame_size)
    return noisy, linear[:, margin:-margin, margin:-margin], flow


def add_eld_noise(clean, gain, tukey_scale, tukey_lambda, row_std, bias, ratio, rng):
    """Add ELD noise (Wei et al. 2020) to planes (4, h, w) in NumPy. Noise levels are in counts."""
    counts = gain * rng.poisson(clean * (ELD_RANGE_COUNTS / ratio / gain))
    uniform = rng.random(clean.shape)
    counts += (
        tukey_scale * (uniform**tukey_lambda - (1 - uniform) ** tukey_lambda) / tukey_lambda
        + bias[:, None, None]
    )
    counts += rng.normal(0, row_std, (2, clean.shape[1], 1)).repeat(2, 0)
    counts += rng.uniform(-0.5, 0.5, clean.shape)
    return (counts * (ratio / ELD_RANGE_COUNTS)).astype(np.float32)
