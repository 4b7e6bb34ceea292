"""Invariants of every published method, checked through its training task."""

import pickle

import numpy as np
import pytest
import torch

import isp
import learned
from isp.io.image_input import as_array
from learned.architectures.aim2020 import UPSCALERS
from learned.architectures.aim2020.base import Clip
from learned.architectures.aim2022 import METHODS
from learned.training.data.crops import RandomCropDataset
from learned.training.losses import Loss
from learned.training.tasks.direct import DirectMappingTask
from learned.training.tasks.upscaling import UpscalingTask
from tests.helpers import assert_close, create_scene, randomise_zero_weights, write_training_frames

CASES = [(name, {}) for name in METHODS]
CASES += [("cycleisp", {"direction": direction}) for direction in ("forward", "both")]
CASES += [(name, {"scale": 2, "crop": 24}) for name in UPSCALERS]
CASES += [(name, {"scale": 2, "raw": True, "crop": 24}) for name in ("wvu", "starnet")]


class DirectMappingCase:
    """The task of an AIM 2022 method, with one small batch."""

    def __init__(self, model, directory):
        image = create_scene(0, (34, 34))
        image[:, :6, :6] = 1
        frames = write_training_frames([(isp.rgb2raw(image), image)] * 2, directory)
        recipe = learned.Recipe(crop=32, frames=1)
        self.task = DirectMappingTask(model, frames, recipe)
        self.batch = RandomCropDataset(frames, [0], recipe, seed=[0])[0]

    def compute_mse(self):
        prediction = self.task.predict_batch(self.batch)
        return (prediction.predicted - prediction.target).square().mean()

    def run_model(self, model, size):
        """Convert two images both ways, checking the shape and the batch independence."""
        images = torch.rand(2, 3, *size, generator=torch.Generator().manual_seed(0))
        raw = isp.rgb2raw(images, model, pattern="GRBG", clip=False)
        outputs = torch.cat([raw.mosaic, isp.raw2rgb(raw, model, clip=False)], 1)
        assert outputs.shape == (2, 4, *size)
        single_raw = isp.rgb2raw(images[1], model, pattern="GRBG", clip=False)
        assert_close(single_raw.mosaic, raw.mosaic[1], 1e-3)
        return outputs


class UpscalingCase:
    """The task of an AIM 2020 method, with one small batch."""

    def __init__(self, model, directory):
        photo_path = directory / "photo.npy"
        np.save(photo_path, as_array(create_scene(0, (160, 160))))
        recipe = learned.Recipe(frames=1)
        self.task = UpscalingTask(model, recipe, isp.NoisyPairs(), [photo_path], [])
        batch = self.task.create_dataset([0])[0]
        # Bicubic interpolation is almost exact on this smooth image, so the targets are changed.
        self.batch = batch._replace(targets=0.1 + 0.8 * batch.targets)

    def compute_mse(self):
        frames, motion, targets = self.batch
        predicted = self.task.model.network(Clip(frames, motion))
        return (predicted - targets[:, targets.shape[1] // 2]).square().mean()

    def run_model(self, model, size):
        """Upscale two bursts of three frames, checking the shape and the batch independence."""
        bursts = torch.rand(2, 3, 3, *size, generator=torch.Generator().manual_seed(0))
        if model.is_raw:
            bursts = isp.rgb2raw(bursts, pattern="GRBG")
        outputs, single_output = model(bursts), model(bursts[1])
        if model.is_raw:
            outputs, single_output = outputs.planes, single_output.planes
        assert outputs.shape == (2, 3, model.scale * size[0], model.scale * size[1])
        assert_close(single_output, outputs[1], 1e-3)
        return outputs


def assert_overfits_batch(case, weights, loss, learning_rate):
    """Check that every weight gets a gradient, and that the error falls tenfold."""
    optimiser = torch.optim.Adam(weights.values(), learning_rate)
    max_mse = case.compute_mse().item() / 10
    untrained_keys = set(weights)
    case.task.model.train()
    for _ in range(200):
        optimiser.zero_grad()
        case.task.compute_loss(case.batch, loss).backward()
        untrained_keys -= {
            key for key, weight in weights.items() if weight.grad is not None and weight.grad.any()
        }
        optimiser.step()
        if not untrained_keys and case.compute_mse() < max_mse:
            break
    assert not untrained_keys
    assert case.compute_mse() < max_mse


@pytest.mark.parametrize(("name", "settings"), CASES, ids=lambda value: str(value or ""))
def test_method_satisfies_invariants(name, settings, tmp_path):
    """One test for all invariants, since they share the trained model."""
    model = learned.build(name, **settings)
    case_type = DirectMappingCase if name in METHODS else UpscalingCase
    case = case_type(model, tmp_path)
    recipe = learned.recipe_of(name)
    loss = Loss(recipe.loss)
    weights = {
        key: weight for key, weight in model.named_parameters() if not key.startswith("camera.")
    }
    assert_overfits_batch(case, weights, loss, recipe.learning_rate)

    with torch.autocast("cpu", torch.bfloat16):  # The precision of training on a GPU.
        mixed_precision_loss = case.task.compute_loss(case.batch, loss)
    mixed_precision_loss.backward()
    assert all(weight.grad is None or weight.grad.isfinite().all() for weight in weights.values())

    model_path = tmp_path / "model.safetensors"
    randomise_zero_weights(model.eval(), 1e-3).save(model_path)
    for size in [(2, 2), (5, 7), (19, 34)]:
        assert case.run_model(model, size).isfinite().all()
    restored = pickle.loads(pickle.dumps(learned.load(model_path)))
    assert restored.settings == model.settings
    assert torch.equal(case.run_model(restored, (8, 8)), case.run_model(model, (8, 8)))
