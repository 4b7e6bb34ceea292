"""Seeded weights and images for comparing two implementations of a network."""

import math

import numpy as np
import torch
from skimage import data

from isp.metrics._pieapp import WEIGHT_SOURCE
from isp.metrics.backbones import ALEX, VGG

SOURCES = {"vgg": VGG.source, "alex": ALEX.source, "pieapp": WEIGHT_SOURCE}


def create_random_weights(name):
    """Return Kaiming-uniform weights with the keys and shapes of the checkpoint `SOURCES[name]`."""
    rng = np.random.default_rng(0)
    weights = {}
    for key, shape in SOURCES[name].get_tensor_shapes().items():
        bound = math.sqrt(6 / math.prod(shape[1:])) if len(shape) > 1 else 0.1
        weights[key] = torch.from_numpy(rng.random(shape, np.float32)).sub_(0.5).mul_(2 * bound)
    if name == "pieapp":
        weights["fc2_weight.weight"].abs_()  # The weighted mean requires positive weights.
        weights["ref_score_subtract.weight"] = torch.ones(1)  # 1-D, as in the checkpoint.
    return weights


def create_distorted_pairs(height, width):
    """Return test and reference images (2, 3, H, W). One test is noisy; one tinted and shifted."""
    photo = torch.from_numpy(data.astronaut()).permute(2, 0, 1) / 255
    reference = photo[:, 40 : 40 + height, 100 : 100 + width]
    noise = np.random.default_rng(0).random((3, height, width), np.float32) - 0.5
    noisy = reference + 0.2 * torch.from_numpy(noise)
    tint = torch.tensor([1, 0.9, 0.7])[:, None, None]
    shifted = photo[:, 41 : 41 + height, 100 : 100 + width] * tint
    test = torch.stack([noisy, shifted]).clamp(0, 1)
    return test, reference.expand(2, -1, -1, -1).contiguous()
