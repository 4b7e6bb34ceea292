"""The `NoisyPairs` transform."""

import pickle

import numpy as np
import pytest
import torch
from torch.utils.data import default_collate

import isp
from tests.helpers import assert_close, create_asymmetric_camera, create_scene

CAMERAS = {
    "random": "random",
    "upi": "upi-random",
    "custom": create_asymmetric_camera(),
    "predicted": "p20",
    "varied": isp.VariedCamera(isp.load_camera("canon-s40")),
}
parametrize_camera = pytest.mark.parametrize("camera", CAMERAS.values(), ids=CAMERAS)


@pytest.mark.parametrize("camera", ["p20", create_asymmetric_camera()], ids=["predicted", "custom"])
@pytest.mark.parametrize("as_tensor", [True, False])
def test_noisy_pairs_sample_is_crop_of_flipped_image(camera, as_tensor):
    rgb = (255 * create_scene(0, (128, 192))).byte()
    transform = isp.NoisyPairs(camera, crop=(32, 48))
    shot = isp.load_camera(camera).predict(rgb)

    def find_flipped_axes(sample):
        for axes in ((), (-1,), (-2,), (-2, -1)):
            flipped_shot = shot
            if shot.local_tone is not None:
                flipped_shot = shot.replace(local_tone=shot.local_tone.flip(axes))
            full_frame = isp.rgb2raw(rgb.flip(axes), camera, shot=flipped_shot, pattern="RGGB")
            expected = full_frame.crop(*sample["origin"].int().tolist(), 32, 48).packed
            if torch.allclose(expected, sample["clean"], atol=1e-5):
                return axes
        return pytest.fail("the sample is not a crop of any flip of the image")

    image = rgb if as_tensor else rgb.permute(1, 2, 0).numpy()
    observed_flips = {find_flipped_axes(transform(image)) for _ in range(24)}
    assert len(observed_flips) == 4


@parametrize_camera
def test_noisy_pairs_collated_metadata_develops_samples_differentiably(camera):
    transform = pickle.loads(pickle.dumps(isp.NoisyPairs(camera, "eld", crop=32)))
    images = [create_scene(seed) for seed in range(3)]
    batch = default_collate([transform(image, seed=seed) for seed, image in enumerate(images)])
    assert all(isinstance(value, torch.Tensor) and len(value) == 3 for value in batch.values())
    planes = batch["clean"].clone().requires_grad_()
    developed = isp.raw2rgb(planes, batch)
    for seed, image in enumerate(images):
        assert_close(developed[seed], isp.raw2rgb(transform.make(image, seed=seed).clean), 2e-4)
    developed.mean().backward()
    assert planes.grad.isfinite().all()
    assert planes.grad.any()


@parametrize_camera
def test_noisy_pairs_samples_each_crop_of_batch_independently(camera):
    transform = isp.NoisyPairs(camera, "random", crop=32, crops=2)
    sample = transform(create_scene(0).expand(3, -1, -1, -1))
    assert {value.shape[:2] for value in sample.values()} == {(3, 2)}
    assert len(sample["origin"].flatten(0, 1).unique(dim=0)) == 6
    assert len(sample["noise_shot"].unique()) == 6
    assert isp.raw2rgb(sample["noisy"], sample).shape == (3, 2, 3, 32, 32)


@parametrize_camera
def test_noisy_pairs_does_not_synchronise_with_device(camera):
    # A meta tensor has no values, so reading one on the host raises an error.
    transform = isp.NoisyPairs(camera, "random", crop=32, crops=2)
    sample = transform(create_scene(0).expand(3, -1, -1, -1).to("meta"))
    assert isp.raw2rgb(sample["noisy"], sample).is_meta


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_noisy_pairs_runs_on_cuda():
    images = create_scene(0).expand(4, -1, -1, -1).cuda()
    sample = isp.NoisyPairs(noise="eld", crop=64)(images, seed=0)
    z_scores = (sample["noisy"] - sample["clean"]) / sample["variance"].sqrt()
    assert_close(z_scores.std().cpu(), 1, 0.2)
    assert isp.raw2rgb(sample["noisy"], sample).is_cuda


def test_noisy_pairs_computes_variance_from_noisy_values(photo):
    sample = isp.NoisyPairs(noise=isp.Noise(0.002, 1e-4), crop=None)(photo[:599, :511])
    assert sample["noisy"].shape == (4, 299, 255)
    assert_close(sample["variance"], 0.002 * sample["noisy"].clamp(min=0) + 1e-4, 1e-8)
    mean_squared_error = (sample["noisy"] - sample["clean"]).square().mean()
    assert_close(mean_squared_error / sample["variance"].mean(), 1, 0.02)
    assert sample["noisy"].min() < 0


def test_noisy_pairs_samples_do_not_alias_transform_state(photo):
    for camera in CAMERAS.values():
        transform = isp.NoisyPairs(camera, isp.Noise(0.01, 1e-4), 32, seed=0)
        expected = {key: value.clone() for key, value in transform(photo).items()}
        for value in transform(photo).values():
            value.zero_()
        torch.testing.assert_close(transform(photo), expected, atol=0, rtol=0)


def test_noisy_pairs_combines_seed_with_image_content():
    transform = isp.NoisyPairs(crop=32, seed=1)
    sample = transform(create_scene(0))
    assert torch.equal(transform(create_scene(0))["noisy"], sample["noisy"])
    assert not torch.equal(transform(create_scene(1))["exposure"], sample["exposure"])


def test_noisy_pairs_rejects_odd_crop():
    with pytest.raises(ValueError, match="must be even"):
        isp.NoisyPairs(crop=33)


def test_raw2rgb_rejects_incomplete_sample_metadata():
    with pytest.raises(ValueError, match="pass the whole sample"):
        isp.raw2rgb(torch.zeros(4, 2, 2), {"exposure": np.ones(1)})


@pytest.mark.parametrize("camera", ["random", "generic", "p20"])
@pytest.mark.parametrize("noise", ["auto", "eld"])
@pytest.mark.parametrize("transform_type", [isp.NoisyPairs, isp.NoisyBursts])
@pytest.mark.parametrize("options", [{}, {"crops": 3, "dither": True, "seed": 0}])
def test_empty_batch_gives_empty_sample(camera, noise, transform_type, options):
    transform = transform_type(camera, noise, 16, **options)
    images = torch.zeros(2, 3, 32, 32, dtype=torch.uint8)
    expected = {
        name: (values[:0].shape, values.dtype) for name, values in transform(images).items()
    }
    for empty_batch in (images[:0], images[:0].movedim(1, -1).numpy()):
        sample = transform(empty_batch)
        assert {name: (values.shape, values.dtype) for name, values in sample.items()} == expected
