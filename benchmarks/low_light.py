"""Train a denoiser for a low-light sensor: python -m benchmarks.low_light DATA WORK [SOURCE]...

The same denoiser is trained on each source of data, and scored on the simulated sensor's captures
of other photographs. The weights are cached in the directory WORK.
"""

import sys
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import torch
from safetensors.torch import load_file, save_file

import isp
from benchmarks import low_light_sensor as simulation
from benchmarks.denoising import TRAINING_CROP_SIZE, Denoiser, train_denoiser
from benchmarks.low_light_sensor import BLACK, FRAME_SIZE, UNDEREXPOSURE, WHITE
from benchmarks.tables import print_header, print_row
from isp.io.image_input import as_array

TRAINING_PHOTO_COUNT = 26  # The other 8 are the test set.
FILE_COUNT, DARK_FRAME_COUNT = 12, 8
SENSOR = simulation.LowLightSensor()


def normalise_counts(counts):
    """Return the amplified planes (4, h, w) of a mosaic of counts."""
    planes = torch.from_numpy(simulation.pack_planes(counts))
    return (planes - BLACK) * (UNDEREXPOSURE / (WHITE - BLACK))


def capture_dark_frames():
    rng = np.random.default_rng(1)
    return [SENSOR.capture_dark_frame(rng) for _ in range(DARK_FRAME_COUNT)]


def measure_noise():
    """Return the sensor's true shot noise and its dark frames' variance, after amplification."""
    shot = UNDEREXPOSURE * simulation.COUNTS_PER_ELECTRON / (WHITE - BLACK)
    return isp.Noise(shot, normalise_counts(capture_dark_frames()[0]).var())


def measure_dark_shading():
    """Return the smoothed mean (4, h, w) of the dark frames, after amplification."""
    mean = np.mean([normalise_counts(frame) for frame in capture_dark_frames()], 0)
    return torch.from_numpy(np.stack([cv2.GaussianBlur(plane, (0, 0), 8) for plane in mean]))


def capture_pair(scene, size, rng, dark_shading=None):
    """Return the amplified noisy and clean planes of a crop, at a random position on the sensor."""
    signal, _ = simulation.expose_crop(scene, size, rng)
    top, left = 2 * rng.integers((FRAME_SIZE - size) // 2 + 1, size=2)
    clean = torch.from_numpy(simulation.pack_planes(signal)) * UNDEREXPOSURE
    noisy = normalise_counts(SENSOR.read_out(signal, rng, top, left))
    if dark_shading is not None:
        noisy -= dark_shading[:, top // 2 : (top + size) // 2, left // 2 : (left + size) // 2]
    return noisy, clean


def create_paired_sampler(photo_paths, _work_directory, is_corrected=False):
    """Return a sampler of the sensor's own pairs, with new noise and a noise-free target."""
    scenes, noise = [simulation.load_scene(path) for path in photo_paths], measure_noise()
    dark_shading = measure_dark_shading() if is_corrected else None

    def generate_sample(rng):
        scene = scenes[rng.integers(len(scenes))]
        noisy, clean = capture_pair(scene, TRAINING_CROP_SIZE, rng, dark_shading)
        return {"noisy": noisy, "clean": clean, "variance": noise.variance(noisy)}

    return generate_sample


def create_transform_sampler(transform, photo_paths, gain=1):
    photos = [as_array(path) for path in photo_paths]

    def generate_sample(rng):
        sample = transform(photos[rng.integers(len(photos))], seed=int(rng.integers(2**62)))
        powers = {"noisy": 1, "clean": 1, "variance": 2}
        return {key: sample[key] * gain**power for key, power in powers.items()}

    return generate_sample


def create_upi_sampler(photo_paths, _work_directory):
    """Return a sampler of UPI's cameras and noise, at levels around the sensor's shot noise."""
    shot = float(measure_noise().shot.mean())
    noise = isp.UpiNoise(shot=(shot / 2, shot * 2))
    transform = isp.NoisyPairs("upi-random", noise, crop=TRAINING_CROP_SIZE)
    return create_transform_sampler(transform, photo_paths)


def create_gaussian_sampler(photo_paths, _work_directory):
    """Return a sampler of UPI's cameras, with Gaussian noise of the sensor's own variance."""
    transform = isp.NoisyPairs("upi-random", measure_noise(), crop=TRAINING_CROP_SIZE)
    return create_transform_sampler(transform, photo_paths)


def write_sensor_files(photo_paths, work_directory):
    """Write the sensor's DNGs of `photo_paths` and its dark frames; return the two directories."""
    file_directory, dark_directory = work_directory / "files", work_directory / "dark"
    file_directory.mkdir(exist_ok=True)
    dark_directory.mkdir(exist_ok=True)
    rng = np.random.default_rng(2)
    for path in photo_paths:
        signal, light = simulation.expose_crop(simulation.load_scene(path), FRAME_SIZE, rng)
        counts = SENSOR.read_out(signal, rng)
        simulation.write_dng(file_directory / f"{path.stem}.dng", counts, light)
    for index, counts in enumerate(capture_dark_frames()):
        simulation.write_dng(dark_directory / f"{index}.dng", counts)
    return file_directory, dark_directory


def create_fitted_sampler(photo_paths, work_directory, is_corrected=False):
    """Return a sampler of the profile that `fit_sensor` fits to DNGs and dark frames."""
    file_directory, dark_directory = write_sensor_files(photo_paths[:FILE_COUNT], work_directory)
    sensor = isp.fit_sensor(file_directory, dark=dark_directory, photos=photo_paths)
    if is_corrected:
        offsets = {"dark_shading": None, "bias": None}
        isos = [entry._replace(noise=entry.noise.replace(**offsets)) for entry in sensor.isos]
        sensor = sensor.replace(isos=isos)
    transform = isp.NoisyPairs(sensor, crop=TRAINING_CROP_SIZE)
    return create_transform_sampler(transform, photo_paths, UNDEREXPOSURE)


SAMPLER_FACTORIES = {
    "upi": create_upi_sampler,
    "paired": create_paired_sampler,
    "fitted": create_fitted_sampler,
    "gaussian": create_gaussian_sampler,
    # For inputs from which the dark shading is subtracted.
    "paired-corrected": partial(create_paired_sampler, is_corrected=True),
    "fitted-corrected": partial(create_fitted_sampler, is_corrected=True),
}


def load_denoiser(source, photo_paths, work_directory):
    """Return the denoiser of `source`, after training it unless its weights are cached."""
    weights_path = work_directory / f"{source}.safetensors"
    if not weights_path.exists():
        sampler = SAMPLER_FACTORIES[source](photo_paths, work_directory)
        weights = train_denoiser(sampler, seed=0).state_dict()
        save_file({name: value.contiguous() for name, value in weights.items()}, weights_path)
    denoiser = Denoiser()
    denoiser.load_state_dict(load_file(weights_path))
    if source.startswith("paired"):
        return denoiser
    # `NoisyPairs` generates RGGB, which is the mirror image of the sensor's GRBG.
    return lambda noisy, variance: denoiser(noisy.flip(-1), variance.flip(-1)).flip(-1)


@torch.no_grad()
def score_denoiser(denoiser, pairs, offset=0):
    """Return the mean PSNR on `pairs`, after subtracting `offset` from the noisy planes."""
    noise, scores = measure_noise(), []
    for noisy, clean in pairs:
        planes = (noisy - offset)[None]
        denoised = denoiser(planes, noise.variance(planes))[0]
        scores.append(float(isp.metrics.psnr(denoised.clamp(0, 1), clean.clamp(0, 1))))
    return np.mean(scores)


def main(data_directory, work_directory, sources):
    torch.set_num_threads(1)
    work_directory.mkdir(exist_ok=True)
    paths = sorted((data_directory / "photos").iterdir())
    training_paths, test_paths = paths[:TRAINING_PHOTO_COUNT], paths[TRAINING_PHOTO_COUNT:]
    rng = np.random.default_rng(3)
    pairs = [capture_pair(simulation.load_scene(path), FRAME_SIZE, rng) for path in test_paths]
    offsets = (0, measure_dark_shading())
    print_header("Training data", "PSNR", "With the dark shading subtracted")
    for source in sources or ["none", *SAMPLER_FACTORIES]:
        if source == "none":
            denoiser = lambda noisy, _: noisy  # noqa: E731
        else:
            denoiser = load_denoiser(source, training_paths, work_directory)
        print_row(source, *(f"{score_denoiser(denoiser, pairs, x):.2f}" for x in offsets))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:])
