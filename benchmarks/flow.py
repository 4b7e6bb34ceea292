"""Benchmark optical flow: python -m benchmarks.flow DATA_DIRECTORY"""

import sys
import time
from pathlib import Path

import cv2
import numpy as np
import torch

import isp
import learned
from benchmarks.calibration import simulate_warped_raw
from benchmarks.real_pairs import create_checkerboard_mask, load_phone_pair
from benchmarks.tables import print_header, print_row
from benchmarks.train_flow import split_photos
from isp.alignment import estimate_dis_flow
from isp.alignment.preprocessing import downsample_image, limit_size
from isp.io.image_input import as_array

FLOW_SIZE = 640  # The resolution at which `isp.align` estimates flow.
WARPS_PER_PHOTO = 2
UNKNOWN_FLOW = 1e9  # Middlebury marks unknown flow with values at or above this.


def measure_rubber_whale_error(data_directory, estimator):
    """Return the mean endpoint error in pixels of `estimator` on Middlebury's RubberWhale."""
    directory = data_directory / "flow" / "RubberWhale"
    frames = (isp.read_image(directory / f"frame{index}.png")[None] for index in (10, 11))
    true_flow = cv2.readOpticalFlow(str(directory / "flow10.flo")).transpose(2, 0, 1)
    errors = np.hypot(*(estimator(*frames)[0].numpy() - true_flow))
    return errors[(true_flow < UNKNOWN_FLOW).all(0)].mean()


def measure_warp_errors(photo, rng, estimator):
    """Return three mean errors: of the flow, of the flow near edges, and of `isp.align`."""
    photo = downsample_image(photo, limit_size(photo.shape, FLOW_SIZE))
    raw, true_warp, is_inside, is_near_edge = simulate_warped_raw(photo, rng, mosaic=False)
    source = raw.planes.clamp(0, 1).sqrt()
    target = torch.tensor(photo).permute(2, 0, 1) / 255
    grid = np.mgrid[: photo.shape[0], : photo.shape[1]][::-1]
    flow = estimator(source[None], target[None])[0].numpy()
    flow_errors = np.hypot(*(flow + grid - true_warp))
    alignment = isp.align(raw.to_pattern("RGGB"), photo, flow=create_aligner(estimator))
    alignment_errors = np.hypot(*(alignment.warp.numpy() - true_warp))
    return (
        flow_errors[is_inside].mean(),
        flow_errors[is_inside & is_near_edge].mean(),
        alignment_errors[is_inside].mean(),
    )


def create_aligner(estimator):
    """Return the `flow` argument of `isp.align` for DIS or for a flow network."""
    return estimator if estimator is estimate_dis_flow else learned.Aligner(estimator)


def benchmark_warps(data_directory, estimators):
    """Score held-out photographs under warps of up to 40 px, and RubberWhale."""
    print_header("Flow", "Warps, mean", "Median", "Near edges", "After `align`", "RubberWhale")
    _, test_paths = split_photos(data_directory)
    photos = [as_array(path) for path in test_paths] * WARPS_PER_PHOTO
    for name, estimator in estimators.items():
        rng = np.random.default_rng(1)
        errors = np.array([measure_warp_errors(photo, rng, estimator) for photo in photos])
        overall, near_edges, aligned = errors.mean(0)
        median = np.median(errors[:, 0])
        rubber_whale = measure_rubber_whale_error(data_directory, estimator)
        values = overall, median, near_edges, aligned, rubber_whale
        print_row(name, *[f"{value:.2f}" for value in values])


def benchmark_p20(data_directory, estimators):
    """Calibrate on half of a checkerboard over the P20 frame at half size, and score the rest."""
    print()
    print_header("Alignment", "Confidence", "PSNR, dB", "Seconds")
    pair = load_phone_pair(data_directory, "p20", downsample_factor=2)
    training_mask = create_checkerboard_mask(pair.raw.size)
    aligners = {"none": None}
    aligners |= {name: create_aligner(estimator) for name, estimator in estimators.items()}
    aligners["pwc-small, colours matched"] = learned.Aligner(
        estimators["pwc-small"], match_colours=True
    )
    for name, aligner in aligners.items():
        start = time.perf_counter()
        confidence = isp.align(pair.raw, pair.rgb, flow=aligner).confidence
        seconds = time.perf_counter() - start
        training_pairs = [isp.Pair(pair.raw, pair.rgb, mask=training_mask)]
        test_pairs = [isp.Pair(pair.raw, pair.rgb, mask=~training_mask)]
        camera = isp.calibrate(training_pairs, flow=aligner).camera
        psnr = isp.evaluate(test_pairs, camera, flow=aligner).mean["psnr"]
        print_row(name, f"{confidence:.3f}", f"{psnr:.2f}", f"{seconds:.1f}")


def main(data_directory):
    estimators = {"DIS": estimate_dis_flow, "pwc-small": learned.load("pwc-small")}
    benchmark_warps(data_directory, estimators)
    benchmark_p20(data_directory, estimators)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
