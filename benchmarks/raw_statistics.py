"""Compare synthetic RAW with the Canon S40's: python -m benchmarks.raw_statistics DATA [WORK]

Each source is fitted to three files and compared with the other three. With WORK, the HTML page of
each comparison is written to that directory.
"""

import sys
from pathlib import Path

import numpy as np
import torch

import isp
from benchmarks.tables import print_header, print_row
from isp.io.image_input import as_array

# The indices of the fitted files.
FITTED_INDICES = {
    "0101, 0104, 0105": (0, 1, 2),
    "0112, 0117, 0118": (3, 4, 5),
    "0101, 0105, 0117": (0, 2, 4),
    "0104, 0112, 0118": (1, 3, 5),
}


def build_transforms(paths):
    """Return the transform of each source, given the files that it may use."""
    noise = isp.Noise.fit(paths)
    sources = {
        "UPI, with its noise": ("upi-random", "random"),
        "UPI, with `Noise.fit`": ("upi-random", noise),
        "`random`, with its noise": ("random", "random"),
        "`random`, with `Noise.fit`": ("random", noise),
        "`fit_sensor`": (isp.fit_sensor(paths), "auto"),
    }
    return {name: isp.NoisyPairs(*source, crop=None) for name, source in sources.items()}


def round_to_counts(raw, levels):
    """Return `raw` in whole counts of `levels`, which removes the easiest difference."""
    count_range = float((levels.white - levels.black).mean())
    return raw.replace((raw.planes * count_range).round() / count_range)


def format_comparison(comparison):
    name, auc = next(iter(comparison.feature_aucs.items()))
    return "{:.2f} ({:.2f} to {:.2f}); ".format(*comparison.auc) + f"{name} {auc.value:.2f}"


def print_canon_table(data_directory, work_directory):
    paths = sorted((data_directory / "canon-s40").iterdir())
    photos = [as_array(path) for path in sorted((data_directory / "photos").iterdir())]
    rows = {}
    for indices in FITTED_INDICES.values():
        fitted_paths = [paths[index] for index in indices]
        real = [isp.read_raw(path) for path in paths if path not in fitted_paths]
        comparisons = {
            "The fitted files themselves": isp.compare_raw_statistics(real, fitted_paths)
        }
        for name, transform in build_transforms(fitted_paths).items():
            raws = [transform.make(photo, seed=seed).noisy for seed, photo in enumerate(photos)]
            comparisons[name] = isp.compare_raw_statistics(real, raws)
            if name == "`random`, with `Noise.fit`":
                rounded = [round_to_counts(raw, real[0].camera.sensor_levels) for raw in raws]
                comparisons[f"{name}, rounded"] = isp.compare_raw_statistics(real, rounded)
        for index, (name, comparison) in enumerate(comparisons.items()):
            rows.setdefault(name, []).append(format_comparison(comparison))
            if work_directory:
                comparison.save(
                    work_directory / f"{''.join(map(str, indices))}-{index}.html", overwrite=True
                )
    print_header("Source", *(f"Fitted to {names}" for names in FITTED_INDICES))
    for name, cells in rows.items():
        print_row(name, *cells)


# Each returns noise of the given shape, whose standard deviation is 1 unless that is the defect.
NOISE_GENERATORS = {
    "None": lambda rng, shape: rng.normal(size=shape),
    "5% more variance": lambda rng, shape: rng.normal(0, 1.05**0.5, shape),
    "20% more variance": lambda rng, shape: rng.normal(0, 1.2**0.5, shape),
    "Student's t with 20 degrees of freedom": lambda rng, shape: (
        rng.standard_t(20, shape) * 0.9**0.5
    ),
    "Row noise with 2% of the variance": lambda rng, shape: (
        rng.normal(0, 0.98**0.5, shape) + rng.normal(0, 0.02**0.5, (shape[0], 1))
    ),
    "Correlation of 0.1 between adjacent pixels": lambda rng, shape: (
        ((white := rng.normal(size=shape)) + 0.1 * np.roll(white, 1, 1)) / 1.01**0.5
    ),
}


def simulate_ramps(generate_noise, rng, count=6, shape=(256, 512)):
    signal = np.linspace(0.05, 0.3, shape[1])
    mosaics = [signal + generate_noise(rng, shape) * np.sqrt(1e-3 * signal) for _ in range(count)]
    return isp.Raw(torch.tensor(np.stack(mosaics)[:, None], dtype=torch.float32))


def print_sensitivity_table(trial_count=10):
    """Print the AUC for known defects, and the verdicts of independent trials."""
    print_header("Defect", "Mean AUC", "Similar", "Inconclusive", "Different")
    rng = np.random.default_rng(0)
    for name, generate_noise in NOISE_GENERATORS.items():
        comparisons = [
            isp.compare_raw_statistics(
                simulate_ramps(NOISE_GENERATORS["None"], rng), simulate_ramps(generate_noise, rng)
            )
            for _ in range(trial_count)
        ]
        verdicts = [comparison.verdict for comparison in comparisons]
        mean_auc = np.mean([comparison.auc.value for comparison in comparisons])
        counts = map(verdicts.count, ("similar", "inconclusive", "different"))
        print_row(name, f"{mean_auc:.2f}", *counts)


if __name__ == "__main__":
    torch.set_num_threads(1)
    print_canon_table(Path(sys.argv[1]), Path(sys.argv[2]) if sys.argv[2:] else None)
    print()
    print_sensitivity_table()
