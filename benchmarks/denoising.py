"""Compare training data for a denoiser: python -m benchmarks.denoising DATA WORK [SOURCE]...

The same denoiser is trained on each source of RAW and scored on the real Canon files. Sources that
depend on those files use two-fold cross-validation. Scores are cached in the directory WORK.
"""

import json
import math
import sys
from pathlib import Path

import numpy as np
import torch

import isp
from benchmarks.tables import print_header, print_row
from isp.io.image_input import as_array
from learned.architectures.residual.unet import UNet

SEEDS = (0, 1, 2)
STEP_COUNT = 3000
BATCH_SIZE = 8
TRAINING_CROP_SIZE = 64
TRAINING_NOISE = isp.UpiNoise(shot=(0.002, 0.016))
TEST_CROP_SIZE = 1024  # The centre crop of each file is scored.
TEST_SHOT_NOISE = (0.003, 0.012)  # 25 and 100 times the shot noise of the Canon files.


class Denoiser(torch.nn.Module):
    """A small U-Net that predicts the noise in units of its standard deviation.

    The local mean and the high-pass residual are separate inputs, which speeds up convergence.
    """

    def __init__(self):
        super().__init__()
        self.network = UNet(9, 4, 0, levels=3).to(memory_format=torch.channels_last)

    def forward(self, noisy, variance):
        mean = compute_local_mean(noisy)
        std = compute_local_mean(variance.mean(1, keepdim=True)).clamp(min=1e-6).sqrt()
        detail = ((noisy - mean) / std).asinh()
        features = torch.cat([detail, 2 * mean.clamp(min=0).sqrt() - 1, 20 * std], 1)
        noise = self.network(features.contiguous(memory_format=torch.channels_last))
        return noisy - std * noise


def compute_local_mean(planes):
    return torch.nn.functional.avg_pool2d(planes, 9, 1, 4, count_include_pad=False)


def create_synthetic_sampler(camera, data_directory):
    """Return a function from an RNG to a sample that `camera` generates from a photograph."""
    photos = [as_array(path) for path in sorted((data_directory / "photos").iterdir())]
    transform = isp.NoisyPairs(camera, TRAINING_NOISE, crop=TRAINING_CROP_SIZE)
    return lambda rng: transform(photos[rng.integers(len(photos))], seed=int(rng.integers(2**62)))


def create_calibrated_sampler(data_directory, raw_paths):
    """Return a synthetic sampler whose camera is calibrated on `raw_paths`."""
    camera = isp.VariedCamera(isp.calibrate(raw_paths).camera)
    return create_synthetic_sampler(camera, data_directory)


def create_real_sampler(_data_directory, raw_paths):
    """Return a sampler of crops of `raw_paths`, which stands for a perfect camera simulation."""
    raws = [isp.read_raw(path) for path in raw_paths]

    def generate_sample(rng):
        raw = raws[rng.integers(len(raws))]
        top, left = 2 * rng.integers((np.array(raw.size) - TRAINING_CROP_SIZE) // 2)
        clean = raw.crop(int(top), int(left), TRAINING_CROP_SIZE, TRAINING_CROP_SIZE)
        noisy = isp.add_noise(clean, TRAINING_NOISE, seed=int(rng.integers(2**62)))
        variance = noisy.camera.noise.variance(noisy.packed)
        return {"clean": clean.packed, "noisy": noisy.packed, "variance": variance}

    return generate_sample


SYNTHETIC_CAMERAS = {"upi": "upi-random", "random": "random"}
CANON_SAMPLER_FACTORIES = {"canon": create_calibrated_sampler, "real": create_real_sampler}


def train_denoiser(sampler, seed):
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    denoiser = Denoiser()
    optimiser = torch.optim.Adam(denoiser.parameters(), betas=(0.9, 0.99))
    scheduler = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, 2e-3, STEP_COUNT, pct_start=0.05, cycle_momentum=False
    )
    for _ in range(STEP_COUNT):
        samples = [sampler(rng) for _ in range(BATCH_SIZE)]
        clean, noisy, variance = (
            torch.stack([sample[key] for sample in samples])
            for key in ("clean", "noisy", "variance")
        )
        optimiser.zero_grad()
        (denoiser(noisy, variance) - clean).abs().mean().backward()
        torch.nn.utils.clip_grad_norm_(denoiser.parameters(), 0.1)
        optimiser.step()
        scheduler.step()
    return denoiser


@torch.no_grad()
def score_denoiser(denoiser, path):
    """Return the RAW PSNR at each level of `TEST_SHOT_NOISE`, followed by the sRGB PSNR at each."""
    raw = isp.read_raw(path)
    top, left = ((size - TEST_CROP_SIZE) // 4 * 2 for size in raw.size)
    raw = raw.crop(top, left, TEST_CROP_SIZE, TEST_CROP_SIZE)
    reference_rgb = isp.raw2rgb(raw, "canon-s40")
    raw_scores, srgb_scores = [], []
    for shot in TEST_SHOT_NOISE:
        read = math.exp(2.18 * math.log(shot) + 1.2)  # UPI's regression of read on shot noise.
        noise = isp.Noise(shot, read)
        noisy = isp.add_noise(raw, noise, seed=0).packed[None]
        denoised = raw.replace(denoiser(noisy, noise.variance(noisy))[0])
        denoised_rgb = isp.raw2rgb(denoised, "canon-s40")
        raw_scores.append(float(isp.metrics.psnr(denoised.packed, raw.packed)))
        srgb_scores.append(float(isp.metrics.psnr(denoised_rgb, reference_rgb)))
    return raw_scores + srgb_scores


def evaluate_source(source, data_directory):
    """Return the scores (seeds, files, 4) of denoisers that are trained on `source`."""
    paths = sorted((data_directory / "canon-s40").iterdir())
    if source == "none":
        return [[score_denoiser(lambda noisy, _: noisy, path) for path in paths]]
    if source in SYNTHETIC_CAMERAS:
        folds = [(create_synthetic_sampler(SYNTHETIC_CAMERAS[source], data_directory), paths)]
    else:
        create_sampler = CANON_SAMPLER_FACTORIES[source]
        folds = [
            (create_sampler(data_directory, paths[3:]), paths[:3]),
            (create_sampler(data_directory, paths[:3]), paths[3:]),
        ]

    def evaluate_seed(seed):
        scores = []
        for sampler, test_paths in folds:
            denoiser = train_denoiser(sampler, seed)
            scores += [score_denoiser(denoiser, path) for path in test_paths]
        return scores

    return [evaluate_seed(seed) for seed in SEEDS]


def main(data_directory, work_directory, sources):
    torch.set_num_threads(1)
    work_directory.mkdir(exist_ok=True)
    columns = [f"{domain}, {shot}" for domain in ("RAW", "sRGB") for shot in TEST_SHOT_NOISE]
    print_header("Training data", *columns)
    for source in sources or ["none", *SYNTHETIC_CAMERAS, *CANON_SAMPLER_FACTORIES]:
        cache_path = work_directory / f"{source}.json"
        if not cache_path.exists():
            cache_path.write_text(json.dumps(evaluate_source(source, data_directory)))
        scores_by_column = np.mean(json.loads(cache_path.read_text()), 1).T
        cells = [
            f"{scores.mean():.2f} ({scores.min():.2f} to {scores.max():.2f})"
            for scores in scores_by_column
        ]
        print_row(source, *cells)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:])
