"""Flat test frames, and a goodness-of-fit assertion for their noise."""

import numpy as np
import torch
from scipy import stats

import isp


def create_flat_raw(level, shape=(4, 250, 250), **shot_fields):
    return isp.Raw(torch.full(shape, float(level)), shot=isp.Shot(**shot_fields))


def sample_residuals(level, noise, fast, shape=(4, 250, 250), seed=0):
    """Return noisy minus clean values for a flat frame, as a float64 array."""
    noisy = isp.add_noise(create_flat_raw(level, shape), noise, seed=seed, fast=fast)
    return noisy.planes.double().numpy() - np.float32(level)


def assert_distribution(samples, distribution):
    """Assert that a Kolmogorov-Smirnov test does not reject the SciPy `distribution`."""
    p_value = stats.kstest(samples.ravel(), distribution.cdf).pvalue
    assert p_value > 1e-3, f"Kolmogorov-Smirnov p-value of {p_value}"
