"""The residual task, the frames and crops that it reads, and the fit of the exposure head."""

import numpy as np
import pytest
import torch

import isp
import learned
from learned.training.tasks.exposure_fit import fit_exposure_head, fit_metering_weights
from learned.training.tasks.gain_fit import fit_gain_factors
from learned.training.tasks.residual import ResidualTask
from tests.helpers import (
    assert_close,
    create_asymmetric_camera,
    create_scene,
    randomise_zero_weights,
    write_training_frames,
)
from tests.learned.training.helpers import create_sharpened_pair


def create_task(model, pairs, directory, **recipe_fields):
    frames = write_training_frames(pairs, directory, model.camera)
    return ResidualTask(model, frames, learned.Recipe(**recipe_fields))


def test_transformed_crops_preserve_cfa_phase_and_sensor_position(tmp_path):
    camera = create_asymmetric_camera()
    image = create_scene(0, (65, 81))
    raw = isp.rgb2raw(image, camera)
    pairs = [(raw, image), (raw.flip().transpose(), image.flip(-1).mT)]
    task = create_task(learned.build("tiny", camera), pairs, tmp_path, crop=32, frames=2, crops=2)
    dataset = task.create_dataset([0])
    batches = [dataset[step] for step in range(30)]
    assert len({batch.transform_index for batch in batches}) == 8
    for batch in batches:
        prediction = task.predict_batch(batch)
        assert_close(prediction.predicted, prediction.target, 2e-4)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("name", ["adaptive", "nafnet", "localnet"])
def test_autocast_preserves_camera_precision(tmp_path, name, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("no GPU")
    model = randomise_zero_weights(learned.build(name, "p20"), 0.01)
    pairs = [create_sharpened_pair(0), create_sharpened_pair(1)]
    task = create_task(model, pairs, tmp_path, crop=32)
    batch = task.create_dataset([0])[0]
    expected = task.predict_batch(batch).predicted
    model.to(device)
    task.move_to_device(device)
    with torch.autocast(device, torch.bfloat16):
        assert_close(task.predict_batch(batch).predicted.cpu(), expected, 1e-3)


def test_write_frames_downsamples_raw_to_smaller_srgb(tmp_path):
    camera = create_asymmetric_camera()
    image = create_scene(0, (240, 320))
    pairs = [(isp.rgb2raw(image, camera), torch.nn.functional.avg_pool2d(image, 4))]
    (frame,) = create_task(learned.build("tiny", camera), pairs, tmp_path).frames
    assert frame.size == (60, 80)
    expected = isp.rgb2raw(torch.tensor(frame.load_array("rgb")), camera, shot=frame.shot).mosaic
    assert isp.metrics.psnr(frame.read_mosaic(), expected) > 40


@pytest.mark.parametrize(
    "compute_exposure",
    [
        lambda green: green.quantile(0.97) / 0.08,
        lambda green: green[6:18, 8:24].mean() / 0.04,
        lambda _: torch.tensor(2.0),
    ],
    ids=["highlights", "centre", "fixed gain"],
)
def test_fit_exposure_head_recovers_metering_rule(tmp_path, compute_exposure):
    def create_metered_pair(seed):
        image = create_scene(seed, (48, 64), span=(0.1, 0.5 + 0.04 * (seed * 7 % 12)))
        shot = isp.Shot(exposure=compute_exposure(isp.rgb2raw(image).packed[1]))
        return isp.rgb2raw(image, shot=shot), image

    model = learned.build("adaptive-lite")
    task = create_task(model, map(create_metered_pair, range(12)), tmp_path)
    fit_exposure_head(task, fit_gain_factors(task))
    for raw, image in map(create_metered_pair, range(20, 24)):
        assert_close(model.predict(image).gains / raw.shot.gains, 1, 0.03)


def test_fit_metering_weights_cancels_anticorrelated_readings(rng):
    signal, independent = rng.normal(size=(2, 30))
    readings = torch.tensor(np.stack([independent, 3 * signal + 1, -signal], 1))
    assert_close(fit_metering_weights(readings), [0, 0.25, 0.75])


def test_validation_skips_fully_masked_frames(tmp_path):
    model = learned.build("tiny")
    pairs = [create_sharpened_pair(0), create_sharpened_pair(1)]
    frames = write_training_frames(pairs, tmp_path, model.camera)
    np.save(f"{frames[1].path_prefix}.mask.npy", np.zeros((1, *frames[1].size), bool))

    @torch.no_grad()
    def run_validation(*validation_frames):
        scenes = [frame.scene for frame in validation_frames]
        return ResidualTask(model, frames, learned.Recipe(crop=32), scenes).run_validation(0)

    assert run_validation(*frames) == run_validation(frames[0])
    with pytest.raises(ValueError, match="no valid pixel"):
        run_validation(frames[1])
