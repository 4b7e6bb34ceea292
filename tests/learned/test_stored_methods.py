"""Stored files of the published methods."""

import pytest
import safetensors.torch

import learned
from tests.helpers import STORED_DIRECTORY, assert_close


@pytest.mark.parametrize("name", ["wvu", "mbispld"])
def test_stored_method_reproduces_stored_output(name):
    directory = STORED_DIRECTORY / "methods-v1"
    tensors = safetensors.torch.load_file(directory / "results.safetensors")
    model = learned.load(directory / f"{name}.safetensors")
    assert_close(model(tensors[f"{name} input"]), tensors[name], 2e-4)
