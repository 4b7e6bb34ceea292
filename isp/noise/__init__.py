"""Sensor noise: generation, sampling of noise parameters, and estimation."""

from isp.noise.dark_frames import DarkFrames
from isp.noise.generation import NoiseLike, add_noise
from isp.noise.samplers import NOISE_PRESETS, EldNoise, NoiseSampler, UpiNoise

__all__ = [
    "NOISE_PRESETS",
    "DarkFrames",
    "EldNoise",
    "NoiseLike",
    "NoiseSampler",
    "UpiNoise",
    "add_noise",
]
