"""Benchmark calibration: python -m benchmarks.calibration DATA_DIRECTORY [SECTION]..."""

import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import cv2
import numpy as np
import rawpy
import torch
from PIL import Image, ImageFilter
from scipy.io import loadmat

import isp
from benchmarks.real_pairs import create_checkerboard_mask, load_phone_pair
from benchmarks.standin import write_pairs
from benchmarks.tables import print_header, print_row
from isp.io.image_input import as_array
from isp.stages import Gamma, LensShading, ToneCurve

PSNR_COLUMNS = ("Data", "UPI, dB", "Calibrated, dB")
CANON_JPEG_SIZE = (476, 640)
FLAT_GREYS = (230, 250, 255)


def print_psnr_row(name, evaluations):
    psnr = fmean(evaluation.mean["psnr"] for evaluation in evaluations)
    upi_psnr = fmean(evaluation.mean["upi_psnr"] for evaluation in evaluations)
    print_row(name, f"{upi_psnr:.1f}", f"{psnr:.2f}")


def benchmark_canon(data_directory):
    """Canon S40 at 160x120: four pairs fitted and two scored, then leave-one-out."""
    paths = sorted((data_directory / "canon-s40").iterdir())
    splits = {"0104 and 0118": [[paths[1], paths[5]]], "leave-one-out": [[path] for path in paths]}
    print_header(*PSNR_COLUMNS)
    srgb_scores = {}
    for name, test_sets in splits.items():
        folds = []
        for test_paths in test_sets:
            training_paths = [path for path in paths if path not in test_paths]
            folds.append((test_paths, isp.calibrate(training_paths).camera))
        for label, metadata in (("JPEG only", False), ("as-shot white balance", True)):
            evaluations = [isp.evaluate(*fold, metadata=metadata, width=160) for fold in folds]
            print_psnr_row(f"{name}, {label}", evaluations)
        srgb_scores[name] = [
            score_srgb(path, camera) for test_paths, camera in folds for path in test_paths
        ]
    print()
    print_header("To sRGB", "PSNR, dB", "CIEDE2000", "LibRaw's PSNR", "LibRaw's CIEDE2000")
    for name, scores in srgb_scores.items():
        print_row(name, *[f"{mean:.1f}" for mean in np.mean(scores, 0)])


def score_srgb(path, camera):
    """Return PSNR and CIEDE2000 against the embedded JPEG, for `camera` and then for LibRaw."""
    import colour

    (pair,) = isp.read_pairs(path)
    alignment = isp.align(pair.raw, pair.rgb)
    jpeg = alignment.resample(as_array(pair.rgb), CANON_JPEG_SIZE) / 255
    coverage = alignment.compute_coverage(CANON_JPEG_SIZE)
    with rawpy.imread(str(path)) as source:
        libraw_rgb = source.postprocess(use_camera_wb=True, user_flip=0)
    isp_rgb = as_array(isp.raw2rgb(pair.raw, camera, dtype=torch.uint8))
    scores = []
    for developed in (isp_rgb, libraw_rgb):
        resized = cv2.resize(developed, CANON_JPEG_SIZE[::-1], interpolation=cv2.INTER_AREA) / 255
        labs = [colour.XYZ_to_Lab(colour.sRGB_to_XYZ(rgb[coverage])) for rgb in (resized, jpeg)]
        psnr = -10 * np.log10(np.mean((resized - jpeg)[coverage] ** 2))
        scores += [psnr, colour.delta_E(*labs).mean()]
    return scores


def benchmark_phones(data_directory):
    """One approximate frame at half size: fitted on half of a checkerboard, scored on the rest."""
    print_header(*PSNR_COLUMNS)
    for phone in ("s7", "p20"):
        pair = load_phone_pair(data_directory, phone, downsample_factor=2)
        training_mask = create_checkerboard_mask(pair.raw.size)
        camera = isp.calibrate([replace(pair, mask=training_mask)]).camera
        print_psnr_row(phone, [isp.evaluate([replace(pair, mask=~training_mask)], camera)])
        # Bilinear resampling removes some of the phone's sharpening, which raises every score.
        alignment = isp.align(pair.raw, pair.rgb)
        warped = cv2.remap(as_array(pair.rgb), *alignment.warp.numpy(), cv2.INTER_LINEAR)
        pair = replace(pair, rgb=warped, mask=~training_mask & alignment.covered)
        print_psnr_row(f"{phone}, warped bilinearly", [isp.evaluate([pair], camera, flow=None)])


def benchmark_standin(data_directory):
    """The simulated stand-in phone, from the JPEG only: 26 photographs fitted and 8 scored."""
    photos = sorted((data_directory / "photos").glob("*.jpg"))
    print_header(*PSNR_COLUMNS)
    for label, strong in (("default", False), ("`--strong`", True)):
        with tempfile.TemporaryDirectory() as directory:
            write_pairs(photos[:26], f"{directory}/train", strong=strong)
            write_pairs(photos[26:], f"{directory}/val", strong=strong)
            camera = isp.calibrate(f"{directory}/train").camera
            print_psnr_row(label, [isp.evaluate(f"{directory}/val", camera, flow=None)])


def simulate_sharpened_pair(path, camera, radius, percent):
    """Return `camera`'s RAW of an image at half size, and the image after an unsharp mask."""
    with Image.open(path) as source:
        image = source.resize((source.width // 2, source.height // 2), Image.Resampling.LANCZOS)
    sharpened = image.filter(ImageFilter.UnsharpMask(radius, percent, 0))
    return isp.rgb2raw(np.array(image), camera), np.array(sharpened)


def measure_grey_response(camera, greys=FLAT_GREYS):
    """Return the green RAW value of a flat image of each 8-bit value in `greys`."""
    images = [np.full((32, 32, 3), grey, np.uint8) for grey in greys]
    raws = [isp.rgb2raw(image, camera, mosaic=False) for image in images]
    return np.array([float(raw.planes[1].mean()) for raw in raws])


def benchmark_sharpening(data_directory):
    """Simulated: `generic`'s RAW, and sRGB after an unsharp mask. The other images are scored."""
    cases = [
        ("kodak", (3, 5, 13, 23), 2, 80),
        ("kodak", range(1, 24, 2), 2, 80),
        ("kodak", (3, 5, 13, 23), 1, 150),
        ("kodak", (3, 5, 13, 23), 3, 40),
        ("photos", (1, 2, 3, 4), 1.5, 100),
    ]
    print_header(
        "Images", "Fitted", "Radius, amount", "Error of greys 230, 250, 255",
        "Report, dB", "Scored, dB", "UPI, dB", "Worst against UPI, dB",
    )  # fmt: skip
    for dataset, training_numbers, radius, percent in cases:
        paths = sorted((data_directory / dataset).iterdir())
        pairs = {
            number: simulate_sharpened_pair(path, "generic", radius, percent)
            for number, path in enumerate(paths, 1)
        }
        fit = isp.calibrate([pairs.pop(number) for number in training_numbers])
        grey_errors = measure_grey_response(fit.camera) / measure_grey_response("generic") - 1
        scores, upi_scores = np.array(
            [
                [
                    float(isp.metrics.psnr(isp.rgb2raw(rgb, camera).packed, raw.packed))
                    for raw, rgb in pairs.values()
                ]
                for camera in (fit.camera, "upi")
            ]
        )
        print_row(
            dataset,
            str(len(training_numbers)),
            f"{radius}, {percent}%",
            ", ".join(f"{error:+.1%}" for error in grey_errors),
            *[
                f"{mean:.1f}"
                for mean in (fit.report.means["psnr"], scores.mean(), upi_scores.mean())
            ],
            f"{(scores - upi_scores).min():+.2f}",
        )


def measure_dorf_errors(data_directory, every=1, steps=600):
    """Fit a tone curve and a gamma to every `every`-th DoRF curve; return each held-out RMSE."""
    curves = loadmat(data_directory / "sensors" / "dorf-curves.mat")
    irradiance, brightness = (
        torch.tensor(curves[key][::every, None, None]).float() for key in "IB"
    )
    curve_count = len(irradiance)
    tone = ToneCurve(torch.zeros(curve_count, 16))
    gamma = Gamma(torch.full([curve_count], 2.0))
    camera = isp.Camera({"tone": tone, "gamma": gamma}).requires_grad_()
    optimiser = torch.optim.Adam(camera.parameters(), 0.05)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    training_points, test_points = slice(0, None, 2), slice(1, None, 2)

    def compute_rmse(points):
        residuals = camera(irradiance[..., points]) - brightness[..., points]
        return residuals.square().mean((1, 2, 3)).sqrt()

    for _ in range(steps):
        optimiser.zero_grad()
        compute_rmse(training_points).sum().backward()
        optimiser.step()
        scheduler.step()
        gamma.power.data.clamp_(min=0.3)
    return compute_rmse(test_points).detach()


def benchmark_dorf(data_directory):
    """The 201 measured response curves of Grossberg and Nayar."""
    errors = measure_dorf_errors(data_directory)
    print(f"Mean RMSE {errors.mean():.5f}, maximum {errors.max():.4f}.")


def sample_smooth_warp(size, rng, max_displacement):
    """Return the x and y coordinates (2, H, W) of an affine, radial and sinusoidal warp."""
    height, width = size
    grid = np.mgrid[:height, :width][::-1]
    x, y = grid / [[[width / 2]], [[height / 2]]] - 1
    affine = np.tensordot(rng.normal(size=(2, 3)), [x**0, x, y], 1)
    radial = rng.normal() * np.stack([x, y]) * (x * x + y * y)
    amplitude = 0.6 * rng.normal(size=(2, 1, 1))
    phase = rng.normal(size=(2, 1, 1))
    sinusoidal = amplitude * np.sin(4 * np.stack([y, x]) + phase)
    displacement = affine + radial + sinusoidal
    displacement = displacement * max_displacement / np.hypot(*displacement).max()
    return (grid + displacement).astype(np.float32)


def simulate_warped_raw(photo, rng, mosaic=True):
    """Warp `photo` (H, W, 3) by up to 40 px and convert it to noisy RAW with lens shading.

    Returns:
        The `Raw`, the true warp (2, H, W), the mask of pixels that map inside `photo`, and the
        mask of pixels within 16 px of an edge.
    """
    height, width = photo.shape[:2]
    true_warp = sample_smooth_warp((height, width), rng, 40)
    warped = cv2.remap(photo, *true_warp, cv2.INTER_LANCZOS4, borderMode=cv2.BORDER_REFLECT)
    camera = isp.load_camera().replace(shading=LensShading.radial(2.5))
    raw = isp.rgb2raw(warped, camera, mosaic=mosaic)
    noise = torch.from_numpy(rng.normal(size=raw.planes.shape)).float()
    raw = raw.replace(raw.planes + noise * (2e-4 * raw.planes + 1e-6).sqrt())
    is_inside = ((true_warp >= 0) & (true_warp < [[[width]], [[height]]])).all(0)
    edges = cv2.Canny(cv2.GaussianBlur(warped, (0, 0), 1), 15, 30)
    is_near_edge = cv2.dilate(edges, np.ones((33, 33))) > 0
    return raw, true_warp, is_inside, is_near_edge


def measure_warp_error(photo, rng):
    """Return the mean error in pixels of the warp from `isp.align`: overall, and near edges."""
    raw, true_warp, is_inside, is_near_edge = simulate_warped_raw(photo, rng)
    errors = np.hypot(*(isp.align(raw, photo).warp.numpy() - true_warp))
    return errors[is_inside].mean(), errors[is_inside & is_near_edge].mean()


def benchmark_warps(data_directory):
    """Known warps of up to 40 px between a photograph and its noisy RAW with lens shading."""
    print_header("Images", "Region", "Mean, px", "Median", "Maximum")
    for dataset in ("kodak", "photos"):
        rng = np.random.default_rng(1)
        paths = sorted((data_directory / dataset).iterdir())
        errors_by_region = np.transpose([measure_warp_error(as_array(path), rng) for path in paths])
        for region, errors in zip(("all pixels", "near edges"), errors_by_region, strict=True):
            statistics = errors.mean(), np.median(errors), errors.max()
            print_row(dataset, region, *[f"{value:.2f}" for value in statistics])


def time_command(*arguments):
    """Run `isp` with `arguments`, and print its wall time and peak memory."""
    start = time.perf_counter()
    executable = Path(sys.executable).with_name("isp")
    process = subprocess.Popen([executable, *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    print(f"{time.perf_counter() - start:.0f} s, {usage.ru_maxrss / 1e6:.2f} GB", flush=True)


def benchmark_cost(data_directory):
    """The `isp calibrate` command on the six Canon pairs, then on 100 simulated 12 MP pairs."""
    photos = sorted((data_directory / "photos").glob("*.jpg"))
    with tempfile.TemporaryDirectory() as directory:
        time_command("calibrate", data_directory / "canon-s40", "-o", f"{directory}/canon.json")
        camera = isp.load_camera("p20")
        for index in range(100):
            photo = as_array(photos[index % len(photos)])
            photo = np.pad(photo, ((0, 3100), (0, 4100), (0, 0)), "symmetric")[index:, index:]
            isp.write_image(f"{directory}/large/{index}.jpg", photo[8:2992, 12:3988])
            isp.rgb2raw(photo[:3000, :4000], camera).save(f"{directory}/large/{index}.dng")
        time_command("calibrate", f"{directory}/large", "-o", f"{directory}/large.json")


SECTIONS = {
    "canon": benchmark_canon,
    "phones": benchmark_phones,
    "standin": benchmark_standin,
    "sharpening": benchmark_sharpening,
    "dorf": benchmark_dorf,
    "warps": benchmark_warps,
    "cost": benchmark_cost,
}

if __name__ == "__main__":
    for section in sys.argv[2:] or SECTIONS:
        print(f"\n{SECTIONS[section].__doc__}\n")
        SECTIONS[section](Path(sys.argv[1]))
