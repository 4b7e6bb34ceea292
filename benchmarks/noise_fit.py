"""Measure the accuracy and coverage of noise estimation: python -m benchmarks.noise_fit DATA"""

import sys
import warnings
from pathlib import Path

import numpy as np

import isp
from benchmarks.tables import print_header, print_row

# The estimator's constants were selected on the odd Kodak images and the first 12 photographs, with
# Gaussian noise of (1e-4, 1e-7), (1e-3, 1e-5) and (1e-2, 1.4e-4). Only the first level recurs here.
NOISE_MODELS = {
    "2e-2, 5e-4": isp.Noise(2e-2, 5e-4),
    "3e-3, 2e-5, Poisson, heavy tails, banding": isp.Noise(
        3e-3, 2e-5, poisson=True, tukey_lambda=-0.1, row_variance=2e-6
    ),
    "5e-4, 2e-6": isp.Noise(5e-4, 2e-6),
    "2e-4, 1e-6": isp.Noise(2e-4, 1e-6),
    "1e-4, 1e-7": isp.Noise(1e-4, 1e-7),
    "3e-5, 2e-8": isp.Noise(3e-5, 2e-8),
}


def get_coefficients(noise):
    return np.array([float(noise.shot[0]), float(noise.read[0])])


def try_estimator(estimator, source):
    """Return the result of `estimator`, or None if it rejects `source`."""
    try:
        return estimator(source)
    except ValueError:
        return None


def describe_estimate(source, unit=(1, 1)):
    """Return `shot` and `read` with their intervals, divided by `unit`, or the rejection."""
    try:
        estimate = isp.estimate_noise(source)
    except ValueError as error:
        return f"Rejected: {str(error).partition(':')[0]}"
    intervals = [estimate.shot_interval, estimate.read_interval]
    rows = np.column_stack([get_coefficients(estimate.noise), intervals]) / np.c_[list(unit)]
    return ", ".join("{:.3g} ({:.3g} to {:.3g})".format(*row) for row in rows)


def measure_noise_model(clean, noise):
    """Return the cells of one table row."""
    noisy = [isp.add_noise(raw, noise, seed=200 + i, clip=True) for i, raw in enumerate(clean)]
    expected = get_coefficients(noise)
    estimates = list(filter(None, (try_estimator(isp.estimate_noise, raw) for raw in noisy)))
    intervals = np.reshape([[e.shot_interval, e.read_interval] for e in estimates], (-1, 2, 2))
    shot_count, read_count = (
        (intervals[..., 0] <= expected) & (expected <= intervals[..., 1])
    ).sum(0)
    fits = list(filter(None, (try_estimator(isp.Noise.fit, raw) for raw in noisy)))
    errors = np.array([get_coefficients(fit) / expected - 1 for fit in fits])
    error_cells = [
        "{:.0%}, {:.0%}".format(*reduce(abs(errors), 0)) if fits else ""
        for reduce in (np.median, np.max)
    ]
    coverage = f"{shot_count}, {read_count} of {len(estimates)}"
    return coverage, len(fits), *error_cells, describe_estimate(noisy, expected)


def main(data_directory):
    warnings.filterwarnings("ignore", "the images determine only an upper bound")
    test_sets = {
        "CLIC": sorted((data_directory / "photos").glob("*.jpg"))[12:],
        "Kodak": sorted((data_directory / "kodak").glob("*.png"))[1::2],
    }
    for set_name, paths in test_sets.items():
        clean = [isp.rgb2raw(path) for path in paths]
        columns = "Covered", "Accepted", "Median error", "Largest error", "Joint estimate / true"
        print_header(f"{len(paths)} {set_name} images", *columns)
        for name, noise in NOISE_MODELS.items():
            print_row(name, *measure_noise_model(clean, noise))
    canon = data_directory / "canon-s40"
    print_header("File", "`shot` in 1e-4, `read` in 1e-7", "`Noise.fit`")
    for path in [
        *sorted(canon.iterdir()),
        canon,
        *sorted((data_directory / "raw-files").iterdir()),
    ]:
        status = "Accepted" if try_estimator(isp.Noise.fit, path) else "Rejected"
        print_row(path.name, describe_estimate(path, (1e-4, 1e-7)), status)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
