"""Benchmark the upscalers: python -m benchmarks.upscalers SECTION DATA WORK [ROW]...

DATA is the external data directory. Models that already exist in the directory WORK are not
retrained.
"""

import sys
from pathlib import Path

import torch

import isp
import learned
from benchmarks.tables import print_header, print_row
from learned.architectures.aim2020 import UPSCALERS

TRAINING_PHOTO_COUNT = 26  # The remaining photographs and the Kodak images are test data.
MINUTES_BY_SCALE = {4: 3, 16: 2}
RAW_ARCHITECTURE = "wvu"
RAW_MINUTES = 12
RAW_BURST_SIZES = {"8 frames": 8, "1 frame": 1}


def list_photos(data_directory):
    return sorted((data_directory / "photos").glob("*.jpg"))


def load_or_train(data_directory, path, name, **settings):
    if not path.exists():
        learned.train(list_photos(data_directory)[:TRAINING_PHOTO_COUNT], path, name, **settings)
    return learned.load(path)


def get_srgb_model(data_directory, work_directory, name, scale):
    path = work_directory / f"{name}-x{scale}.safetensors"
    return load_or_train(data_directory, path, name, scale=scale, minutes=MINUTES_BY_SCALE[scale])


def get_raw_model(data_directory, work_directory, row):
    path = work_directory / f"raw, {row}.safetensors"
    settings = {"raw": True, "burst": RAW_BURST_SIZES[row], "minutes": RAW_MINUTES}
    return load_or_train(data_directory, path, RAW_ARCHITECTURE, **settings)


def train_models(data_directory, work_directory, rows):
    """Train on one thread. A row is a name and a scale ("wvu 4"), or a key of `RAW_BURST_SIZES`."""
    torch.set_num_threads(1)
    srgb_rows = [f"{name} {scale}" for scale in MINUTES_BY_SCALE for name in UPSCALERS]
    for row in rows or [*srgb_rows, *RAW_BURST_SIZES]:
        if row in RAW_BURST_SIZES:
            get_raw_model(data_directory, work_directory, row)
        else:
            name, scale = row.split()
            get_srgb_model(data_directory, work_directory, name, int(scale))


def benchmark_city(data_directory, work_directory, rows):
    """Run the challenge's protocol on ten frames of Vid4's "city". A row is a scale."""
    for scale in map(int, rows or MINUTES_BY_SCALE):
        models = {
            name: get_srgb_model(data_directory, work_directory, name, scale) for name in UPSCALERS
        }
        clip_directory = data_directory / "sr" / "vid4-city"
        print(isp.evaluate_upscaling(clip_directory, models, scale), flush=True)


@torch.no_grad()
def score_raw_bursts(paths, methods):
    """Return each method's PSNR (bursts, 2) in linear RAW and in sRGB, on two bursts per image."""
    scores = {name: [] for name in methods}
    for image_index, path in enumerate(paths):
        image = isp.read_image(path)
        for burst_index in range(2):
            frames, target, _ = isp.rgb2burst(image, crop=384, seed=(image_index, burst_index))
            for name, upscale in methods.items():
                result = target.replace(upscale(frames).planes.clamp(0, 1))
                raw_psnr = isp.metrics.psnr(result, target)
                srgb_psnr = isp.metrics.psnr(isp.raw2rgb(result), isp.raw2rgb(target))
                scores[name].append([float(raw_psnr), float(srgb_psnr)])
    return {name: torch.tensor(method_scores) for name, method_scores in scores.items()}


def benchmark_raw(data_directory, work_directory, _rows):
    """Score noisy RAW bursts at x4, from held-out photographs."""
    burst_model = get_raw_model(data_directory, work_directory, "8 frames")
    single_frame_model = get_raw_model(data_directory, work_directory, "1 frame")
    untrained_model = learned.build(RAW_ARCHITECTURE, raw=True, burst=8)
    methods = {
        "Malvar's demosaic, and bicubic": learned.build("cet-cvlab", raw=True),
        "Trained on 1 frame": single_frame_model,
        "Trained on 8 frames, given 1": lambda frames: burst_model(frames[:1]),
        "Untrained, with 8 frames: their registered mean": untrained_model,
        "Trained on 8 frames": burst_model,
    }
    clic_scores = score_raw_bursts(list_photos(data_directory)[TRAINING_PHOTO_COUNT:], methods)
    kodak_scores = score_raw_bursts(sorted((data_directory / "kodak").iterdir()), methods)
    print_header("Method", "CLIC, RAW", "sRGB", "Kodak, RAW", "sRGB")
    for name in methods:
        means = clic_scores[name].mean(0).tolist() + kodak_scores[name].mean(0).tolist()
        print_row(name, *[f"{mean:.2f}" for mean in means])


SECTIONS = {"train": train_models, "city": benchmark_city, "raw": benchmark_raw}

if __name__ == "__main__":
    SECTIONS[sys.argv[1]](Path(sys.argv[2]), Path(sys.argv[3]), sys.argv[4:])
