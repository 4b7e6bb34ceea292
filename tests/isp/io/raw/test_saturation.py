"""Finding the level at which a sensor saturates, below its stated white level."""

import numpy as np
import pytest

import isp
from tests.helpers import PATTERNS, assert_close
from tests.isp.io.raw.vendor_files import encode_cr2

BLACK, SATURATION, WHITE = 2048, 13584, 15500
LEVELS = {"BlackLevel": ("I", BLACK), "WhiteLevel": ("I", WHITE)}
RAMP = np.tile(np.linspace(0, 1, 96), (64, 1))


def simulate_grey(exposure, pattern="RGGB"):
    """Return unclipped counts of a grey scene (64, 96), in which green saturates at 1."""
    cell = np.reshape([{"R": 0.5, "G": 1, "B": 0.625}[letter] for letter in pattern], (2, 2))
    return BLACK + (SATURATION - BLACK) * exposure * np.tile(cell, (32, 48))


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize("exposure", [5, 1.4 * RAMP, 4 * RAMP], ids=["flat", "green", "all"])
def test_plateau_develops_to_white(pattern, exposure, write_dng):
    counts = simulate_grey(exposure, pattern).clip(max=SATURATION)
    counts[10, 10:14] = 16383  # Hot pixels.
    raw = isp.read_raw(write_dng(counts, pattern, **LEVELS))
    assert_close(raw.camera.levels.white, SATURATION)
    assert_close(isp.raw2rgb(raw, fast=False)[..., -4:], 1, 0.01)


def test_noisy_plateau_sets_white_and_rescales_noise(write_dng, rng):
    counts = simulate_grey(2 * RAMP).clip(max=SATURATION) + rng.normal(0, 3, RAMP.shape)
    camera = isp.read_raw(write_dng(counts, NoiseProfile=("d", (0.1, 0.01)), **LEVELS)).camera
    assert_close(camera.levels.white, SATURATION - 7, 4)
    scale = (WHITE - BLACK) / (SATURATION - BLACK)
    assert_close([camera.noise.shot[0], camera.noise.read[0]], [0.1 * scale, 0.01 * scale**2], 2e-4)


def test_unsaturated_images_keep_stated_white(write_dng, rng):
    noise = rng.normal(0, 60, RAMP.shape)
    unit_gains = {"AsShotNeutral": ("2I", (1, 1, 1))}
    step_wedge = BLACK + np.floor(RAMP * 15.99) * 800
    cases = {
        "flat grey": (simulate_grey(1), {}),
        "flat magenta": (np.tile([[11000, SATURATION], [SATURATION, 12000]], (32, 48)), {}),
        "flat at unit gains": (np.full(RAMP.shape, SATURATION), unit_gains),
        "flat and dim": (np.full(RAMP.shape, 9000), {}),
        "flat with noise": (SATURATION + noise, {}),
        "ramp": (BLACK + 12000 * RAMP, {}),
        "step wedge": (step_wedge, unit_gains),
        "sine wave": (8000 + 5500 * np.sin(rng.uniform(0, 7, RAMP.shape)), {}),
        "rendered white": (simulate_grey((2 * RAMP).clip(max=1)), {}),
        "saturated at white": (simulate_grey(3 * RAMP).clip(max=WHITE), {}),
    }
    for name, (counts, tags) in cases.items():
        raw = isp.read_raw(write_dng(counts, **LEVELS, **tags))
        assert raw.camera.levels.white.tolist() == [WHITE] * 4, name


@pytest.mark.parametrize(
    ("specular_white", "max_count", "expected"),
    [(14888, 5000, 14888), (14888, 14888, 14888), (4000, 5000, 16383), (0, 13584, 13584)],
)
def test_canon_white_is_its_specular_level(specular_white, max_count, expected, tmp_path):
    counts = np.where(RAMP > 0.5, max_count, 3000)
    (tmp_path / "shot.cr2").write_bytes(encode_cr2(counts, specular_white))
    assert_close(isp.read_raw(tmp_path / "shot.cr2").camera.levels.white, expected)
