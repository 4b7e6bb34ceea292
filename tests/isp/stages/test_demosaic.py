"""Demosaicing, against colour-demosaicing and published scores."""

import colour_demosaicing
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import isp
from isp.stages import Demosaic
from tests.helpers import DEMOSAIC_METHODS, PATTERNS, assert_close, create_flat_image

REFERENCES = {
    "bilinear": colour_demosaicing.demosaicing_CFA_Bayer_bilinear,
    "malvar": colour_demosaicing.demosaicing_CFA_Bayer_Malvar2004,
    "menon": colour_demosaicing.demosaicing_CFA_Bayer_Menon2007,
}


@pytest.mark.parametrize("pattern", PATTERNS)
def test_mosaic_matches_colour_demosaicing(pattern, rng):
    rgb = rng.random((7, 9, 3))
    mosaic = Demosaic().inverse(torch.tensor(rgb).permute(2, 0, 1), isp.Shot(pattern=pattern))
    assert_close(mosaic, colour_demosaicing.mosaicing_CFA_Bayer(rgb, pattern), 0)


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize("method", REFERENCES)
def test_demosaic_matches_colour_demosaicing(method, pattern, rng):
    mosaic = rng.random((41, 50))
    rgb = Demosaic(method)(torch.tensor(mosaic)[None], isp.Shot(pattern=pattern)).permute(1, 2, 0)
    assert_close(rgb[8:-8, 8:-8], REFERENCES[method](mosaic, pattern)[8:-8, 8:-8], 1e-12)


@given(
    st.sampled_from(DEMOSAIC_METHODS),
    st.sampled_from(PATTERNS),
    st.integers(2, 12),
    st.integers(2, 12),
)
def test_demosaic_preserves_flat_colour_including_border(method, pattern, height, width):
    stage = Demosaic(method)
    shot = isp.Shot(pattern=pattern)
    rgb = create_flat_image([0.8, 0.4, 0.1], (height, width))
    assert_close(stage(stage.inverse(rgb, shot), shot), rgb, 1e-6)


@pytest.mark.parametrize(
    ("method", "expected_psnr"), [("bilinear", 30.25), ("malvar", 35.79), ("menon", 39.31)]
)
def test_demosaic_matches_published_kodak_psnr(data, method, expected_psnr):
    stage = Demosaic(method)
    scores = []
    for path in sorted((data / "kodak").iterdir()):
        rgb = isp.read_image(path)
        error = (stage(stage.inverse(rgb)).clamp(0, 1) - rgb)[:, 10:-10, 10:-10]
        scores.append(-10 * error.square().mean().log10().item())
    assert len(scores) == 24
    assert np.mean(scores) == pytest.approx(expected_psnr, abs=0.02)


def test_demosaic_suggests_closest_method():
    with pytest.raises(ValueError, match="did you mean 'malvar'"):
        Demosaic("malvr")
