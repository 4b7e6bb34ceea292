"""Measure `isp.fit_sensor` on simulated sensors: python -m benchmarks.sensor_fit DATA [PART]

The parts are accuracy, blur, canon and speed. The part "reference" rewrites the statistics of
ordinary photographs, from DATA/photos. The simulated scenes are the Kodak images, which are not
among those.
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import torch

import isp
from benchmarks.sensor_simulator import SimulatedSensor
from benchmarks.tables import print_header, print_row
from isp.sensor_fitting.photos import REFERENCE_PATH, measure_photos

BASE = SimulatedSensor()
ISOS = (100, 400, 3200)
UNSEEN_ISOS = (200, 1000, 6400)
LEVELS = np.array([0.002, 0.01, 0.05, 0.2, 0.8])
DARK_CASE = "Banding and heavy tails, with dark frames"
# Each sensor, and the RAW value of the scene's white.
CASES = {
    "12 bits": (BASE, 0.6),
    "Underexposed by 3 stops": (BASE, 0.075),
    "Clipped at black": (replace(BASE, black=0), 0.25),
    "10 bits": (
        replace(
            BASE,
            black=64,
            stated_white=1023,
            saturation=1023,
            counts_per_electron=0.1,
            converter_noise_counts=0.5,
        ),
        0.6,
    ),
    "14 bits, large pixels": (
        replace(
            BASE,
            black=512,
            stated_white=16383,
            saturation=15800,
            counts_per_electron=0.25,
            converter_noise_counts=2,
        ),
        0.6,
    ),
    "Pixel gains of 1%": (replace(BASE, gain_deviation=0.01), 0.6),
    "No optical blur": (replace(BASE, blur=0), 0.6),
    "Dual gain from ISO 1600": (replace(BASE, dual_gain_iso=1600), 0.6),
    DARK_CASE: (replace(BASE, row_noise=0.8, tail_degrees=5), 0.6),
}


def load_scene(path, scale=2):
    """Return linear sRGB (H, W, 3). Enlarging it keeps the film grain from being white noise."""
    image = cv2.imread(str(path))[..., ::-1].astype(np.float32) / 255
    image = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_CUBIC)
    return image.clip(0) ** 2.2


def compute_variance_errors(sensor, simulated, iso):
    """Return the relative error of the fitted variance at each of `LEVELS`."""
    levels = sensor.camera.sensor_levels
    count_range = float((levels.white - levels.black).detach().mean())
    planes = torch.tensor(LEVELS).float().expand(4, 1, -1)
    fitted = sensor.get_noise(iso).variance(planes)[1, 0].numpy() * count_range**2
    return fitted / simulated.compute_variance(LEVELS * count_range, iso) - 1


def compute_green_percentiles(raws):
    greens = [raw.planes[1, ::3, ::3].flatten().numpy() for raw in raws]
    quantiles = [np.quantile(green, np.linspace(0, 1, 2001)) for green in greens]
    return np.percentile(quantiles, (1, 50, 99))


def synthesise_percentiles(paths, camera, seed_count=4):
    images = [isp.read_image(path, torch.uint8)[:, ::2, ::2] for path in paths] * seed_count
    raws = (isp.rgb2raw(image, camera, seed=seed) for seed, image in enumerate(images))
    return compute_green_percentiles(raws)


def format_values(values, specification):
    return ", ".join(format(value, specification) for value in values)


def measure_accuracy(data_directory, directory):
    kodak = sorted((data_directory / "kodak").iterdir())
    scenes = [load_scene(path) for path in kodak[::2]]
    columns = [f"Variance at ISO {iso}" for iso in UNSEEN_ISOS]
    print(f"Errors of the variance are at {format_values(LEVELS, 'g')} of the white level.\n")
    print_header("Sensor", *columns, "Median green: other Kodak, CLIC")
    for name, (simulated, white) in CASES.items():
        rng = np.random.default_rng(0)
        paths = [
            simulated.capture_file(
                directory / f"{i}.dng", scene * white * rng.lognormal(0, 0.25), ISOS[i % 3], rng
            )
            for i, scene in enumerate(scenes)
        ]
        dark = [
            simulated.capture_file(directory / f"dark-{i}.dng", 0 * scenes[0], iso, rng)
            for i, iso in enumerate(ISOS * 2 if name == DARK_CASE else ())
        ]
        sensor = isp.fit_sensor(paths, dark=dark)
        errors = [compute_variance_errors(sensor, simulated, iso) for iso in UNSEEN_ISOS]
        median = compute_green_percentiles(map(isp.read_raw, paths))[1]
        photo_sets = (kodak[1::2], sorted((data_directory / "photos").iterdir()))
        ratios = [synthesise_percentiles(photos, sensor, 2)[1] / median for photos in photo_sets]
        cells = [format_values(values, "+.0%") for values in (*errors, np.subtract(ratios, 1))]
        print_row(name, *cells)


def measure_blur(data_directory, directory):
    kodak = sorted((data_directory / "kodak").iterdir())
    scenes = [load_scene(path, scale=1) * 0.6 for path in kodak[::2]]
    print_header("Simulated blur", "Fitted", "With photos= the other Kodak images")
    for blur in (0, 0.6, 1, 2):
        rng = np.random.default_rng(0)
        paths = [
            replace(BASE, blur=blur).capture_file(directory / f"{i}.dng", scene, ISOS[i % 3], rng)
            for i, scene in enumerate(scenes)
        ]
        sensors = (isp.fit_sensor(paths, photos=photos) for photos in (None, kodak[1::2]))
        print_row(blur, *(sensor.optical_blur for sensor in sensors))


def measure_canon(data_directory, _):
    sensor = isp.fit_sensor(data_directory / "canon-s40")
    print(sensor.report, end="\n\n")
    real = map(isp.read_raw, sorted((data_directory / "canon-s40").iterdir()))
    print_header("RAW", "Green's 1st, 50th and 99th percentiles")
    print_row("Canon S40", format_values(compute_green_percentiles(real), ".3f"))
    for name, directory in {"Kodak": "kodak", "CLIC": "photos"}.items():
        photos = sorted((data_directory / directory).iterdir())
        cameras = {"random": "random", "fitted": sensor}
        if name == "Kodak":
            cameras["fitted with photos="] = isp.fit_sensor(
                data_directory / "canon-s40", photos=photos
            )
        for camera_name, camera in cameras.items():
            percentiles = synthesise_percentiles(photos, camera, 2)
            print_row(f"{name}, {camera_name}", format_values(percentiles, ".3f"))


def measure_speed(data_directory, directory):
    rng = np.random.default_rng(0)
    for index, path in enumerate(sorted((data_directory / "kodak").iterdir())[:20]):
        scene = cv2.resize(load_scene(path, scale=1), (1000, 750)) * 0.6
        counts = np.tile(BASE.expose_scene(scene, ISOS[index % 3], rng), (4, 4))
        BASE.write_dng(directory / f"{index}.dng", counts, ISOS[index % 3])
    start = time.perf_counter()
    command = [sys.executable, "-m", "isp", "fit-sensor", directory, "-o", directory / "fit.json"]
    subprocess.run(command, check=True, capture_output=True)
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(
        f"isp fit-sensor, 20 files of 12 MP: {usage.ru_utime + usage.ru_stime:.1f} s of CPU time, "
        f"{time.perf_counter() - start:.1f} s elapsed, and {usage.ru_maxrss / 2**20:.2f} GiB"
    )


def write_reference(data_directory, _):
    colours, brightness_spread, sharpness = measure_photos(data_directory / "photos")
    fields = {
        "source": "34 photographs of CLIC 2025 (Unsplash licence)",
        "brightness_spread": round(brightness_spread, 3),
        "sharpness": sharpness.round(4).tolist(),
        "colours": colours.tobytes().hex(),
    }
    REFERENCE_PATH.write_text(json.dumps(fields, indent=1) + "\n")


def main(data_directory, *names):
    parts = {
        "accuracy": measure_accuracy,
        "blur": measure_blur,
        "canon": measure_canon,
        "speed": measure_speed,
    }
    for name in names or parts:
        with tempfile.TemporaryDirectory() as directory:
            (parts | {"reference": write_reference})[name](Path(data_directory), Path(directory))
        print()


if __name__ == "__main__":
    main(*sys.argv[1:])
