"""Benchmark the learned models: python -m benchmarks.models SECTION PAIRS WORK [ROW]...

PAIRS holds stand-in pairs in train/, val/ and kodak/. For the section `canon` it is the external
data directory instead. Models that already exist in the directory WORK are not retrained.
"""

import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from statistics import fmean, median
from typing import NamedTuple

import cv2
import numpy as np
import torch

import isp
import learned
from benchmarks.calibration import sample_smooth_warp
from benchmarks.memory import read_peak_memory_gb
from benchmarks.tables import print_header, print_row
from isp.alignment import estimate_dis_flow
from isp.io.image_input import as_array
from isp.predictor import build_shot


class Experiment(NamedTuple):
    """The training settings of one table row."""

    architecture: str
    alone: bool = False
    minutes: float = 3
    thread_count: int = 1


LONG_BUDGET = {"minutes": 14.5, "thread_count": 2}  # 15 minutes, less 30 s for calibration.
EXPERIMENTS = {
    "adaptive": Experiment("adaptive", **LONG_BUDGET),
    "unet-alone": Experiment("unet", alone=True, **LONG_BUDGET),
    "nafnet-alone": Experiment("nafnet", alone=True, **LONG_BUDGET),
    "localnet-alone": Experiment("localnet", alone=True),
    "tiny-alone": Experiment("tiny", alone=True),
    "adaptive-short": Experiment("adaptive"),
    "adaptive-lite": Experiment("adaptive-lite"),
    "tiny": Experiment("tiny"),
    "unet": Experiment("unet"),
    "nafnet": Experiment("nafnet"),
    "localnet": Experiment("localnet"),
}
# Column name -> the shot parameters that are fitted to the ground truth.
ORACLE_PARAMETERS = {
    "Predicted": (),
    "Oracle exposure": ("exposure",),
    "And white balance": ("exposure", "white_balance"),
    "And tone": ("exposure", "white_balance", "tone"),
}


def read_grouped_pairs(directory):
    """Return the stand-in pairs in `directory`, with all shots of a photograph as one scene."""
    pairs = isp.read_pairs(directory)
    entries = [entry._replace(scene=entry.scene.split("-")[0]) for entry in pairs.entries]
    return replace(pairs, entries=entries)


def load_or_train(pairs, path, *args, **settings):
    if not path.exists():
        learned.train(pairs, path, *args, **settings)
    return learned.load(path)


def get_model(row, pairs_directory, work_directory):
    """Return the model of `EXPERIMENTS[row]`, and train it first if it does not exist."""
    experiment = EXPERIMENTS[row]
    pairs = read_grouped_pairs(pairs_directory / "train")
    path = work_directory / f"{row}.safetensors"
    if not path.exists():
        torch.set_num_threads(experiment.thread_count)
    settings = {"alone": experiment.alone, "minutes": experiment.minutes, "flow": None}
    return load_or_train(pairs, path, experiment.architecture, **settings)


def train_models(pairs_directory, work_directory, rows):
    """Train the models in `EXPERIMENTS`."""
    for row in rows or EXPERIMENTS:
        get_model(row, pairs_directory, work_directory)


def run_contest(pairs_directory, work_directory, rows):
    """Run `learned.contest` on one thread, with all shots of a photograph as one scene."""
    torch.set_num_threads(1)
    options = {"test": pairs_directory / "val", "flow": None}
    if rows:
        options["models"] = rows
    print(learned.contest(read_grouped_pairs(pairs_directory / "train"), work_directory, **options))


def benchmark_accuracy(pairs_directory, work_directory, rows):
    """Score each model on the validation frames and on the frames from the Kodak images."""
    print_header("Model", "Training", "PSNR", "SSIM", "Kodak", "Parameters", "kMAC per pixel")
    for row in rows or ["camera", *EXPERIMENTS]:
        if row in EXPERIMENTS:
            model = get_model(row, pairs_directory, work_directory)
            parameter_count, macs_per_pixel = learned.cost_of(model)
            budget = f"{EXPERIMENTS[row].minutes} min x {EXPERIMENTS[row].thread_count}"
        else:
            model = get_model("adaptive", pairs_directory, work_directory).camera
            parameter_count = macs_per_pixel = 0
            budget = ""
        validation = isp.evaluate(pairs_directory / "val", model, flow=None).mean
        kodak = isp.evaluate(pairs_directory / "kodak", model, flow=None).mean
        scores = f"{validation['psnr']:.2f}", f"{validation['ssim']:.3f}", f"{kodak['psnr']:.2f}"
        print_row(row, budget, *scores, f"{parameter_count:,}", f"{macs_per_pixel / 1000:.1f}")


def benchmark_speed(pairs_directory, work_directory, rows):
    """Time each model at 12 MP on two threads, in a separate process."""
    print_header("Model", "Seconds", "GB")
    command = [sys.executable, "-m", "benchmarks.models", "large", pairs_directory]
    for row in rows or ["camera", *EXPERIMENTS]:
        stem = row if row in EXPERIMENTS else "adaptive"
        subprocess.run([*command, work_directory / f"{stem}.safetensors", row])


def time_large_image(pairs_directory, model_path, rows):
    """Print the time of one model at 12 MP, and the peak memory of this process (Linux only)."""
    torch.set_num_threads(2)
    model = learned.load(model_path)
    if rows == ["camera"]:
        model = model.camera
    image = as_array(min((pairs_directory / "val").glob("*.jpg")))
    isp.rgb2raw(image, model)  # Warm-up.
    image = cv2.resize(image, (4000, 3000))
    durations = []
    while len(durations) < 3 and sum(durations) < 5:
        start = time.perf_counter()
        isp.rgb2raw(image, model)
        durations.append(time.perf_counter() - start)
    print_row(rows[0], f"{median(durations):.2f}", f"{read_peak_memory_gb():.1f}")


def benchmark_oracle_gap(pairs_directory, work_directory, _rows):
    """Score the validation frames with shot parameters that are fitted to the ground truth."""
    directory = pairs_directory / "val"
    pairs = list(isp.read_pairs(directory))
    model = get_model("adaptive", pairs_directory, work_directory)
    rgb = torch.stack([isp.read_image(path) for path in sorted(directory.glob("*.jpg"))])
    target = isp.Raw.stack([pair.raw for pair in pairs]).packed
    print_header("Model", *ORACLE_PARAMETERS)
    for name, camera in {"Calibrated camera": model.camera, "`adaptive`": model}.items():
        scores = [
            compute_oracle_psnr(rgb, target, camera, parameters)
            for parameters in ORACLE_PARAMETERS.values()
        ]
        print_row(name, *[f"{score:.1f}" for score in scores])


def compute_oracle_psnr(rgb, target, camera, parameters):
    """Return the mean PSNR after fitting the named shot `parameters` of each image to `target`."""
    predicted_shot = camera.predict(rgb)
    tone_offsets = np.linspace(-0.4, 0.4, 9) if "tone" in parameters else [0]
    # White balance is one gain per plane; exposure alone is one gain for all planes.
    axes = (2, 3) if "white_balance" in parameters else (1, 2, 3)
    scores = []
    for tone_offset in tone_offsets:
        offsets = torch.tensor([0, 0, 0, tone_offset]).float()
        shot = build_shot(predicted_shot, offsets, predicted_shot.local_tone.log())
        planes = isp.rgb2raw(rgb, camera, shot=shot).packed
        gain = 1
        if "exposure" in parameters:
            unsaturated = planes * (planes < 1)
            gain = (unsaturated * target).sum(axes, True) / unsaturated.square().sum(axes, True)
        scores.append(isp.metrics.psnr((planes * gain).where(planes < 1, 1).clamp(max=1), target))
    return torch.stack(scores).amax(0).mean()


def benchmark_canon(data_directory, work_directory, rows):
    """Run leave-one-out on the Canon pairs, from the JPEG only, with 300 training steps."""
    print_header("Held out", "Camera, 160 px", "`adaptive`", "Camera, full size", "`adaptive`")
    paths = sorted((data_directory / "canon-s40").iterdir())
    all_scores = []
    for test_path in paths:
        if rows and test_path.stem not in rows:
            continue
        training_paths = [path for path in paths if path != test_path]
        model_path = work_directory / f"{test_path.stem}.safetensors"
        model = load_or_train(training_paths, model_path, steps=300)
        scores = [
            isp.evaluate([test_path], camera, width=width).mean["psnr"]
            for width in (160, None)
            for camera in (model.camera, model)
        ]
        all_scores.append(scores)
        print_row(test_path.stem, *[f"{score:.2f}" for score in scores])
    print_row("Mean", *[f"{fmean(column):.2f}" for column in zip(*all_scores, strict=True)])


def benchmark_misalignment(pairs_directory, work_directory, rows):
    """Train for 400 steps on sRGB that is warped by up to 20 px, and score on aligned pairs."""
    aligned_pairs = read_grouped_pairs(pairs_directory / "train")
    rng = np.random.default_rng(0)
    warped_entries = []
    for entry, pair in zip(aligned_pairs.entries, aligned_pairs, strict=True):
        warp = sample_smooth_warp(pair.raw.size, rng, 20)
        rgb = cv2.remap(
            as_array(pair.rgb), *warp, cv2.INTER_LANCZOS4, borderMode=cv2.BORDER_REFLECT
        )
        warped_entries.append(entry._replace(load=[replace(pair, rgb=rgb)].copy))
    warped_pairs = replace(aligned_pairs, entries=warped_entries)
    conditions = {
        "never warped": (aligned_pairs, None),
        "none": (warped_pairs, None),
        "dis": (warped_pairs, estimate_dis_flow),
        "pwc": (warped_pairs, learned.Aligner(learned.load("pwc-small"))),
    }
    print_header("Alignment", "Calibrated camera", "`adaptive`")
    for name in rows or conditions:
        pairs, flow = conditions[name]
        model_path = work_directory / f"aligned by {name}.safetensors"
        model = load_or_train(pairs, model_path, steps=400, flow=flow)
        scores = [
            isp.evaluate(pairs_directory / "val", camera, flow=None).mean["psnr"]
            for camera in (model.camera, model)
        ]
        print_row(name, *[f"{score:.2f}" for score in scores])


SECTIONS = {
    "train": train_models,
    "contest": run_contest,
    "table": benchmark_accuracy,
    "speed": benchmark_speed,
    "large": time_large_image,
    "gap": benchmark_oracle_gap,
    "canon": benchmark_canon,
    "misaligned": benchmark_misalignment,
}

if __name__ == "__main__":
    SECTIONS[sys.argv[1]](Path(sys.argv[2]), Path(sys.argv[3]), sys.argv[4:])
