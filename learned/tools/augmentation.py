"""MBISPLD's dictionary augmentation, which derives plausible cameras from one trained model."""

import math
from copy import deepcopy

import torch

from isp.utils.rng import Seed, create_rng, sample_normal
from learned.architectures.aim2022.dictionaries import Dictionaries, MixingWeightEncoder
from learned.models.camera_model import Model


def varied(model: Model, spread: float = 1.0, *, encoders: bool = True, seed: Seed = None) -> Model:
    """Randomly perturb the weights with which a model mixes its dictionaries' atoms.

    Args:
        model: An `mbispld` or `noahtcv` model, which is not modified.
        spread: The standard deviation of the Gaussian noise on the log of each weight.
        encoders: False ignores the image, so that the weights are purely random.
        seed: The seed of the noise. With None, `torch.manual_seed` determines it.

    Returns:
        A perturbed copy of `model`.

    Raises:
        ValueError: If `model` has no dictionaries, or `spread` is negative or not finite.
    """
    has_dictionaries = isinstance(model, Model) and any(
        isinstance(module, Dictionaries) for module in model.modules()
    )
    if not has_dictionaries:
        raise ValueError(f"only mbispld and noahtcv, once loaded, have dictionaries; got {model}")
    if not 0 <= spread < math.inf:
        raise ValueError(f"spread must be finite and >= 0, got {spread}")
    perturbed = deepcopy(model)
    rng = create_rng(seed)
    noise_by_dictionary = {}
    for name, module in perturbed.named_modules():
        if not isinstance(module, MixingWeightEncoder):
            continue
        # Both directions get the same noise for a dictionary, so that they remain inverses.
        dictionary_name = name.rpartition(".")[2]
        if dictionary_name not in noise_by_dictionary:
            noise = sample_normal(tuple(module.nudge.shape), rng)
            noise_by_dictionary[dictionary_name] = torch.from_numpy(noise)
        module.nudge += spread * noise_by_dictionary[dictionary_name].to(module.nudge)
        module.trust *= encoders
    return perturbed
