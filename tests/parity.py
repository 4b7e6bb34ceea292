"""Comparing a compiled backend with the torch backend."""

from importlib.util import find_spec

import numpy as np
import pytest
import torch

import isp
from isp.backends import use_backend
from tests.helpers import assert_close

TRITON_DEVICE = "cuda" if torch.cuda.is_available() else "cpu"

requires_triton = pytest.mark.skipif(not find_spec("triton"), reason="Triton is not installed")
requires_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
COMPILED_BACKENDS = ["numba", pytest.param("triton", marks=requires_triton)]
all_backends = pytest.mark.parametrize("backend", COMPILED_BACKENDS)


class DeviceTensor(torch.Tensor):
    """Stands for a GPU tensor in the interpreter: the host must not read it."""

    is_cpu = False

    def numpy(self, **_):
        raise TypeError("reading a GPU tensor waits for the device")


def move_to_device(values, _event_ndim=None):
    """Return a tensor on the GPU, or without one a `DeviceTensor`."""
    return values.cuda() if TRITON_DEVICE == "cuda" else values.as_subclass(DeviceTensor)


def create_noise_image(*shape, dtype=np.uint8):
    """Return random values that crowd towards black and white, where errors are magnified most."""
    values = np.random.default_rng(0).beta(0.3, 0.3, shape)
    if np.dtype(dtype).kind == "u":
        values = (values * np.iinfo(dtype).max).round()
    return values.astype(dtype)


def move_to_backend(img, backend):
    """Return an image in a form that `backend` takes, with the same memory layout."""
    if backend != "triton":
        return img
    if isinstance(img, np.ndarray):
        img = torch.from_numpy(img.copy(order="K"))
        img = img if img.ndim == 2 else img.movedim(-1, -3)
    return img.to(TRITON_DEVICE)


def check_rgb2raw(img, camera, tolerance=1e-5, backend="numba", **options):
    """Assert that `backend` runs `rgb2raw` and agrees with torch, and return its result."""
    with use_backend(backend):
        actual = isp.rgb2raw(move_to_backend(img, backend), camera, **options)
    expected = isp.rgb2raw(img, camera, fast=False, **options)
    assert_close(actual.planes.cpu(), expected.planes, tolerance)
    return actual


def check_raw2rgb(raw, backend="numba", **options):
    """Assert that `backend` runs `raw2rgb` and agrees with torch, and return both results."""
    with use_backend(backend):
        actual = isp.raw2rgb(raw, **options)
    expected = isp.raw2rgb(raw, fast=False, **options)
    assert actual.dtype == expected.dtype
    assert_close(actual, expected, 1e-4 if actual.is_floating_point() else 1)
    return actual, expected
