"""`fit_camera` recovers known cameras."""

import numpy as np
import pytest
import torch
from torch.nn.functional import adaptive_avg_pool2d, interpolate

import isp
from benchmarks.calibration import (
    measure_dorf_errors,
    measure_grey_response,
    simulate_sharpened_pair,
)
from benchmarks.standin import write_pairs
from isp.alignment import estimate_dis_flow
from isp.calibration.camera_builder import fit_camera
from isp.stages import ColourLook, LensShading
from isp.utils.torch_compat import use_single_thread
from tests.helpers import assert_close, create_scene, requires_executable
from tests.isp.calibration.helpers import (
    TRUE_CAMERA,
    TRUE_MATRIX,
    compute_raw_psnr,
    simulate_pair,
    simulate_raw,
    strip_metadata,
    summarise_pairs,
)


def fit_pairs(pairs, fixed_blocks=("black",), flow=estimate_dis_flow):
    """Fit a camera once, without the three cross-validation fits of `isp.calibrate`."""
    with use_single_thread():
        return fit_camera(summarise_pairs(pairs, flow), set(fixed_blocks)).camera


def test_fit_camera_recovers_camera_from_shifted_pair():
    rgb = create_scene(0, (240, 320))
    camera = fit_pairs([(simulate_raw(rgb), rgb.roll((2, 2), (1, 2)))])
    assert_close(camera.matrix.to_camera(), TRUE_MATRIX, 0.01)
    assert_close(camera.shot.white_balance, (2, 1, 1.6), 0.01)
    assert_close(camera.shading.gains, 1, 0.01)
    assert_close(camera.look.changes, 0, 0.01)
    assert compute_raw_psnr(camera, TRUE_CAMERA, create_scene(1)) > 50


def test_fit_camera_matrix_is_robust_to_clipped_pixels():
    overexposed = create_scene(0, (240, 320), span=(0.03, 1.56))
    camera_without_highlights = TRUE_CAMERA.replace(highlights=LensShading())
    raw = isp.rgb2raw(overexposed.clamp(max=1.5), camera_without_highlights, clip=False)
    raw = strip_metadata(raw.replace(raw.planes.clamp(max=1)))
    assert 0.3 < (overexposed >= 1).any(0).float().mean() < 0.6
    camera = fit_pairs([(raw, overexposed.clamp(0, 1))])
    assert_close(camera.matrix.to_camera(), TRUE_MATRIX, 0.02)


def test_fit_camera_matrix_is_robust_to_outliers():
    raw, rgb = simulate_pair(create_scene(0, (240, 320)))
    corrupted = rgb.clone()
    corrupted[0, 170:, 150:] *= 0.6
    camera = fit_pairs([(raw, corrupted)], flow=None)
    assert_close(camera.matrix.to_camera(), TRUE_MATRIX, 0.02)


def test_fit_camera_matrix_is_robust_to_overexposed_sky():
    true_camera = isp.load_camera()
    rgb = create_scene(0, (240, 320))
    rgb[:, :110] = (255 * (0.97 + 0.06 * rgb[1, :110])).round().clamp(max=255) / 255
    raw = isp.rgb2raw(rgb, true_camera).replace(camera=isp.standard_camera())
    camera = fit_pairs([(raw, rgb)])
    assert_close(camera.matrix.to_camera(), true_camera.matrix.to_camera(), 0.02)
    assert compute_raw_psnr(camera, true_camera, create_scene(1)) > 45


def test_fit_camera_recovers_shading_look_and_black_level():
    true_camera = TRUE_CAMERA.replace(
        shading=LensShading.radial((2.2, 1.9, 1.8)), look=ColourLook(0.1 * torch.randn(6, 3))
    )
    images = [create_scene(seed) for seed in range(4)]
    pairs = [(strip_metadata(isp.rgb2raw(rgb, true_camera), black=0), rgb) for rgb in images]
    camera = fit_pairs(pairs, fixed_blocks=())
    assert_close(camera.levels.black, 64, 4)
    assert_close(camera.shading.gains / true_camera.shading.gains, 1, 0.03)

    test_image = create_scene(9)
    assert compute_raw_psnr(camera, true_camera, test_image) > 48
    assert compute_raw_psnr(camera.replace(look=ColourLook()), true_camera, test_image) < 42
    # The true camera has fixed gains, so the prediction must equal the mean shot.
    assert_close(camera.predict(test_image).gains / camera.shot.gains, 1, 0.005)
    raw = isp.rgb2raw(test_image, true_camera, mosaic=False).replace(camera=camera)
    assert isp.metrics.psnr(isp.raw2rgb(raw), test_image) > 35


def test_fit_camera_learns_exposure_and_white_balance_distribution(rng):
    def simulate_metering(seed):
        """Return an image, and a shot whose exposure is proportional to its maximum value."""
        max_value = (0.5, 0.95, 0.7)[seed % 3] + rng.normal(0, 0.02)
        log_red_gain = (-0.15, 0.15)[seed % 2]
        white_balance = np.exp([log_red_gain, 0, -log_red_gain]) * (2, 1, 2)
        return create_scene(seed, span=(0.03, max_value)), isp.Shot(white_balance, 2.5 * max_value)

    training_cases = [simulate_metering(seed) for seed in range(12)]
    test_cases = [simulate_metering(seed) for seed in range(20, 26)]
    pairs = [
        (simulate_raw(rgb, shot).replace(white_balance=shot.white_balance), rgb)
        for rgb, shot in training_cases
    ]
    camera = fit_pairs(pairs, flow=None)

    def compute_mean_psnr(camera, *, use_metadata):
        scores = []
        for rgb, true_shot in test_cases:
            given_shot = isp.Shot(true_shot.white_balance if use_metadata else None)
            scores.append(compute_raw_psnr(camera, TRUE_CAMERA, rgb, true_shot, given_shot))
        return np.mean(scores)

    psnr = compute_mean_psnr(camera, use_metadata=True)
    assert psnr > compute_mean_psnr(camera.replace(predictor=None), use_metadata=True) + 5
    assert psnr > compute_mean_psnr(camera, use_metadata=False) + 2
    log_red, _, log_blue = camera.sample((4000,), seed=0).white_balance.log().unbind(-1)
    assert log_red.std() == pytest.approx(0.15, rel=0.4)
    assert torch.stack([log_red, log_blue]).corrcoef()[0, 1] < -0.95


def test_fit_camera_does_not_predict_random_exposure(rng):
    pairs = [
        simulate_pair(create_scene(seed), isp.Shot(exposure=rng.uniform(1.2, 2.4)))
        for seed in range(10)
    ]
    camera = fit_pairs(pairs, flow=None)
    exposures = [camera.predict(create_scene(seed)).exposure for seed in range(20, 30)]
    assert torch.stack(exposures).log().std() < 0.5 * camera.predictor.spread[0, 0].sqrt()


def test_fit_camera_learns_local_tone():
    def build_local_tone_shot(rgb):
        pooled = adaptive_avg_pool2d(rgb.mean(0)[None, None], 6)
        brightness = interpolate(pooled, (24, 24), mode="bilinear")[0, 0]
        return isp.Shot(local_tone=(3 * (brightness.mean() - brightness)).exp())

    images = [create_scene(seed) for seed in range(4)]
    pairs = [simulate_pair(rgb, build_local_tone_shot(rgb)) for rgb in images]
    camera = fit_pairs(pairs, flow=None)
    rgb = create_scene(9)
    true_shot = build_local_tone_shot(rgb)
    uniform_shot = isp.Shot(local_tone=[[1]])
    baseline_psnr = compute_raw_psnr(camera, TRUE_CAMERA, rgb, true_shot, uniform_shot)
    assert compute_raw_psnr(camera, TRUE_CAMERA, rgb, true_shot) > baseline_psnr + 5


def test_fit_camera_ignores_masked_pixels():
    raw, rgb = simulate_pair(create_scene(0))
    mask = torch.ones(raw.size, dtype=torch.bool)
    mask[:, 70:] = False
    corrupted_raw = raw.replace(raw.mosaic * torch.where(mask, 1, 0.5))
    pair = isp.Pair(corrupted_raw, rgb, mask=255 * mask.numpy())
    camera = fit_pairs([pair], fixed_blocks=("black", "radial", "asymmetric"), flow=None)
    assert compute_raw_psnr(camera, TRUE_CAMERA, rgb) > 45


def test_fit_camera_constrains_unobserved_colours():
    rgb = create_scene(0, (240, 320), saturation=0.15)
    chroma_noise = interpolate(torch.randn(1, 3, 30, 40), (240, 320))[0]
    camera = fit_pairs([(simulate_raw(rgb), (rgb + 0.015 * chroma_noise).clamp(0, 1))], flow=None)
    primaries = torch.eye(3)[:, None]
    expected = TRUE_CAMERA.matrix.inverse(primaries)
    assert_close(camera["matrix":"tone"].inverse(primaries), expected, 0.15)


def test_fit_camera_recovers_highlights_from_sharpened_pairs(data):
    paths = sorted((data / "kodak").iterdir())
    *training_pairs, (test_raw, test_rgb) = [
        simulate_sharpened_pair(paths[number - 1], "generic", radius=2, percent=80)
        for number in (3, 5, 13, 23, 20)
    ]
    camera = fit_pairs(training_pairs, flow=None)
    greys = (128, 230, 250, 255)
    ratios = measure_grey_response(camera, greys) / measure_grey_response("generic", greys)
    assert ratios == pytest.approx(1, abs=0.05)
    assert not camera.predictor.spread.any()  # Sharpening is not mistaken for a varying gain.
    psnr, upi_psnr = (
        isp.metrics.psnr(isp.rgb2raw(test_rgb, candidate).packed, test_raw.packed)
        for candidate in (camera, "upi")
    )
    assert psnr > upi_psnr


def test_fit_camera_generalises_on_canon_files(data):
    files = sorted((data / "canon-s40").iterdir())
    camera = fit_pairs([files[index] for index in (0, 2, 3, 4)])
    scores = isp.evaluate([files[1], files[5]], camera, metadata=True, width=160).mean
    assert scores["psnr"] > 47
    assert scores["upi_psnr"] == pytest.approx(35.4, abs=0.3)


@requires_executable("rawtherapee-cli")
def test_fit_camera_outperforms_upi_on_rawtherapee_pairs(photo, tmp_path):
    isp.write_image(tmp_path / "photo.png", photo)
    write_pairs([tmp_path / "photo.png"], tmp_path / "pairs", shots=3)
    *training_pairs, test_pair = isp.read_pairs(tmp_path / "pairs")
    camera = fit_pairs(training_pairs, flow=None)
    scores = isp.evaluate([test_pair], camera, metadata=True, flow=None).mean
    assert scores["psnr"] > max(scores["upi_psnr"] + 4, 30)


def test_tone_curve_fits_measured_camera_responses(data):
    assert measure_dorf_errors(data, every=10, steps=200).mean() < 0.002


@pytest.mark.parametrize("name", ["canon-s40", "s7", "p20"])
def test_bundled_camera_is_continuous_in_bright_colours(name):
    saturated_colours = torch.cartesian_prod(*[torch.tensor([0, 1.0])] * 3)[1:-1].T
    ramps = saturated_colours[:, :, None] * torch.arange(200, 256) / 255
    raw = isp.rgb2raw(ramps, name, shot=isp.Shot(local_tone=[[1]]), mosaic=False).planes
    assert raw.diff().abs().max() < 0.1
