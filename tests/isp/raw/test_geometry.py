"""Cropping, flipping and transposing a `Raw`, and changing its Bayer pattern."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

import isp
from tests.helpers import PATTERNS, assert_close, create_asymmetric_camera, create_flat_image


def sample_mosaic(rgb, pattern):
    return isp.Raw(rgb).to_pattern(pattern)


def test_mosaic_and_packed_follow_site_order():
    raw = sample_mosaic(create_flat_image([0.2, 0.1, 0.05], (2, 2)), "GRBG")
    assert_close(raw.mosaic, [[0.1, 0.2], [0.05, 0.1]])
    assert_close(raw.packed.flatten(), [0.2, 0.1, 0.1, 0.05])


def test_transpose_updates_pattern():
    raw = sample_mosaic(create_flat_image([0.2, 0.1, 0.05], (2, 2)), "GRBG")
    assert raw.transpose().pattern == "GBRG"


def test_flip_keeps_every_pixel():
    raw = isp.Raw(torch.arange(8.0).expand(1, 2, 8)).flip()
    assert (raw.pattern, raw.mosaic[0, 0].tolist()) == ("GRBG", [7, 6, 5, 4, 3, 2, 1, 0])
    assert raw.to_pattern("RGGB").mosaic[0, 0].tolist() == [6, 5, 4, 3, 2, 1]


# Each pair is the same transform, for a Raw and for a plain tensor.
TRANSFORMS = [
    (lambda raw: raw.flip(), lambda x: x.flip(-1)),
    (lambda raw: raw.flip("vertical"), lambda x: x.flip(-2)),
    (lambda raw: raw.transpose(), lambda x: x.mT),
    (lambda raw: raw.crop(1, 0, raw.size[0] - 1, raw.size[1]), lambda x: x[..., 1:, :]),
    (lambda raw: raw.crop(0, 1, raw.size[0], raw.size[1] - 2), lambda x: x[..., 1:-1]),
    (lambda raw: raw.crop(2, 2, raw.size[0] - 2, raw.size[1] - 2), lambda x: x[..., 2:, 2:]),
]


@given(
    st.lists(st.sampled_from(TRANSFORMS), max_size=6),
    st.sampled_from(PATTERNS),
    st.integers(20, 23),
    st.booleans(),
)
def test_transforms_commute_with_development(transforms, pattern, height, fast):
    raw = isp.rgb2raw(0.7 * torch.rand(3, height, 26), create_asymmetric_camera(), pattern=pattern)
    counts = raw.counts.int()
    developed = isp.raw2rgb(raw, demosaic="malvar", fast=fast)
    interior_mask = torch.nn.functional.pad(torch.ones(height - 4, 22), (2, 2, 2, 2))
    for transform_raw, transform_tensor in transforms:
        raw = transform_raw(raw)
        counts = transform_tensor(counts)
        developed = transform_tensor(developed)
        interior_mask = transform_tensor(interior_mask)
    assert torch.equal(raw.counts.int(), counts)
    error = (isp.raw2rgb(raw, demosaic="malvar", fast=fast) - developed) * interior_mask
    assert_close(error[:, 2:-2, 2:-2], 0, 1e-4)


@pytest.mark.parametrize("source", PATTERNS)
@pytest.mark.parametrize("target", PATTERNS)
def test_to_pattern_reaches_every_pattern(source, target):
    raw = sample_mosaic(create_flat_image([0.3, 0.2, 0.1], (8, 8)), source).to_pattern(target)
    assert raw.pattern == target
    assert_close(
        raw.mosaic[0, :2, :2].flatten(), [{"R": 0.3, "G": 0.2, "B": 0.1}[c] for c in target]
    )


@pytest.mark.parametrize("orientation", range(1, 9))
def test_upright_matches_pillow(orientation):
    values = torch.rand(1, 4, 6)
    image = Image.fromarray(values[0].numpy())
    image.getexif()[274] = orientation
    raw = isp.Raw(values, shot=isp.Shot(orientation=orientation)).upright()
    assert_close(raw.mosaic, np.array(ImageOps.exif_transpose(image)), 0)
    assert raw.shot.orientation == 1


@pytest.mark.parametrize("mosaic", [True, False])
def test_crop_copies_storage(photo, mosaic):
    crop = isp.rgb2raw(photo, mosaic=mosaic).crop(0, 0, 8, 8)
    assert crop.planes.untyped_storage().nbytes() == crop.planes.nbytes
