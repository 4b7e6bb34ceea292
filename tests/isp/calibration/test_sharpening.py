"""Estimating and removing sharpening, against Pillow's filters."""

import numpy as np
import pytest
from PIL import Image, ImageFilter

import isp
from isp.calibration.sharpening import estimate_sharpening, remove_sharpening
from isp.io.image_input import as_array
from tests.helpers import create_scene
from tests.isp.calibration.helpers import simulate_raw

ORIGINAL = as_array((255 * create_scene(0, (270, 360), span=(0.2, 0.8))).round().byte())


def apply_filter(image_filter):
    return np.array(Image.fromarray(ORIGINAL).filter(image_filter))


def estimate_weights(image, raw=None):
    raw = simulate_raw(ORIGINAL) if raw is None else raw
    return estimate_sharpening(raw, image, isp.align(raw, image, flow=None), np.ones((1, 1), bool))


@pytest.mark.parametrize(("radius", "percent"), [(1, 150), (3, 60)])
def test_remove_sharpening_inverts_unsharp_mask(radius, percent):
    sharpened = apply_filter(ImageFilter.UnsharpMask(radius, percent, 0))
    restored = remove_sharpening(sharpened, estimate_weights(sharpened))
    expected = ORIGINAL / 255
    assert np.std(restored - expected) < 0.25 * np.std(sharpened / 255 - expected)


@pytest.mark.parametrize("radius", [0, 1])
def test_estimate_sharpening_returns_none_for_original_or_blurred_image(radius):
    assert estimate_weights(apply_filter(ImageFilter.GaussianBlur(radius))) is None


def test_estimate_sharpening_returns_none_for_noisy_image(rng):
    noisy = (ORIGINAL + rng.normal(size=ORIGINAL.shape)).round().astype(np.uint8)
    assert estimate_weights(noisy) is None


def test_estimate_sharpening_returns_none_for_local_tone_mapping():
    image = as_array(create_scene(0, (48, 64)))
    assert estimate_weights(image, isp.rgb2raw(image, "p20")) is None
