"""Properties of all metrics, and their agreement with published scores and other packages.

The tests that need every network's weights are in this module, so that they share one fixture.
"""

import pytest
import safetensors.torch
import torch
from skimage import color
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

import isp
from benchmarks.metrics import NETWORKS, measure_published_error
from benchmarks.random_weights import SOURCES, create_distorted_pairs, create_random_weights
from isp import metrics
from isp.metrics import backbones, reduction
from tests.helpers import assert_close


@pytest.fixture(scope="module")
def weight_paths(tmp_path_factory):
    directory = tmp_path_factory.mktemp("weights")
    paths = {}
    for name in SOURCES:
        if name == "vgg":
            paths[name] = directory / "vgg.safetensors"
            safetensors.torch.save_file(create_random_weights(name), paths[name])
        else:
            paths[name] = directory / f"{name}.pth"
            # PieAPP's published file predates torch 1.6 and its zip format.
            use_zip = name != "pieapp"
            torch.save(
                create_random_weights(name), paths[name], _use_new_zipfile_serialization=use_zip
            )
    yield paths
    for path in paths.values():
        path.unlink()


@pytest.fixture
def metric(name, weight_paths):
    """The metric that the test's parameter `name` selects, with random weights if it needs any."""
    if name in NETWORKS:
        return metrics.find(f"{name}={weight_paths[NETWORKS[name]]}")
    return metrics.find(name)


def create_small_pairs(metric_name):
    size = (162, 165) if metric_name.startswith("ms-") else (64, 66)
    return create_distorted_pairs(*size)


def compute_skimage_psnr(reference, test):
    return peak_signal_noise_ratio(reference, test, data_range=1)


def compute_skimage_ssim(reference, test):
    wang_options = {"gaussian_weights": True, "use_sample_covariance": False, "data_range": 1}
    return structural_similarity(reference, test, channel_axis=2, **wang_options)


def compute_skimage_ciede2000(reference, test):
    return color.deltaE_ciede2000(color.rgb2lab(reference), color.rgb2lab(test)).mean()


@pytest.mark.parametrize(
    ("name", "tolerance"),
    [("psnr", 0.01), ("ssim", 1e-4), ("ms_ssim", 0.005), ("fsim", 1e-4), ("dists", 1e-4)],
)
def test_metric_matches_published_scores(data, name, tolerance):
    try:
        metrics.find(name).load()
    except OSError as error:
        pytest.skip(str(error))
    assert measure_published_error(data, name) < tolerance


@pytest.mark.parametrize(
    ("name", "expected"),
    [  # From piq 0.8.0 and lpips 0.1.4: `python -m benchmarks.metrics DATA agreement`.
        ("ms-ssim", [0.925467, 0.943208]),
        ("fsim", [0.884465, 0.894043]),
        ("fsimc", [0.871281, 0.885024]),
        ("lpips-vgg", [0.0188767, 0.04563]),
        ("lpips-alex", [0.0140427, 0.0376441]),
        ("dists", [0.0137423, 0.0934741]),
        ("pieapp", [0.182401, -0.271672]),
    ],
)
def test_metric_matches_piq_and_lpips(metric, name, expected):
    size = (91, 118) if name in NETWORKS else (176, 208)
    assert_close(metric(*create_distorted_pairs(*size)) / torch.tensor(expected), 1, 2e-4)


@pytest.mark.parametrize("requires_grad", [False, True])
def test_metric_matches_scikit_image(monkeypatch, requires_grad):
    monkeypatch.setattr(reduction, "CHUNK_PIXELS", 1000)
    test, reference = create_distorted_pairs(101, 75)
    arrays = list(zip(reference.movedim(1, -1).numpy(), test.movedim(1, -1).numpy(), strict=True))
    test.requires_grad_(requires_grad)
    for compute_actual, compute_expected, tolerance in (
        (metrics.psnr, compute_skimage_psnr, 1e-4),
        (metrics.ssim, compute_skimage_ssim, 2e-5),
        (metrics.ciede2000, compute_skimage_ciede2000, 5e-3),
    ):
        expected = [compute_expected(*pair) for pair in arrays]
        assert_close(compute_actual(test, reference), expected, tolerance)


@pytest.mark.parametrize("name", metrics.names())
def test_metric_broadcasts_batch_dimensions(metric, name):
    test, reference = create_small_pairs(name)
    scores = metric(test[:, None], reference[0])
    assert scores.shape == (2, 1)
    assert_close(scores[1, 0], metric(test[1], reference[1]), 1e-4)


@pytest.mark.parametrize("name", [name for name in metrics.names() if "grey" not in name])
def test_masked_values_do_not_affect_score(metric, name):
    test, reference = (batch[0] for batch in create_small_pairs(name))
    mask = torch.rand(test.shape[-2:]) < 0.9
    mask[10:40, 20:50] = False
    scale = 1 if name.startswith("ms-") or name == "pieapp" else 0.5
    tests = torch.stack([test, test.where(mask, torch.nan)])
    references = torch.stack([reference, reference.where(mask, 1e6)])
    original_score, corrupted_score = metric(tests, references, mask=mask, scale=scale)
    assert_close(corrupted_score, original_score)


@pytest.mark.parametrize("name", ["ssim", "ms-ssim", "fsimc", "lpips-alex", "dists"])
def test_masked_pixels_do_not_count_as_correct(metric, name):
    size = 176 if name == "ms-ssim" else 96
    reference = 0.3 + 0.3 * torch.rand(3, size, size)
    test = reference + 0.1 * torch.randn(3, size, size)
    # The error is the same everywhere, so a third of the image must score like all of it.
    mask = (torch.arange(size) // (size // 6) % 3 == 1).expand(size, size)
    assert_close(metric.loss(test, reference, mask=mask) / metric.loss(test, reference), 1, 0.25)


@pytest.mark.parametrize("name", metrics.names())
def test_loss_gradient_predicts_loss_change(metric, name):
    test, reference = create_small_pairs(name)
    loss = metric.loss(test.requires_grad_(), reference)
    loss.backward()
    step = 0.01 * test.grad / test.grad.abs().max()
    actual_change = metric.loss(test.detach() + step, reference) - loss.detach()
    predicted_change = (test.grad * step).sum()
    assert 0.3 < actual_change / predicted_change < 3


@pytest.mark.parametrize(
    "name", [name for name in metrics.names() if name not in ("psnr", "pieapp")]
)
def test_loss_handles_identical_and_black_images(metric, name):
    images, _ = create_small_pairs(name)
    images[1] = 0
    assert_close(metric.loss(images.clone().requires_grad_(), images), 0, 1e-5)
    loss = metric.loss(images.requires_grad_(), images.flip(0))
    (gradient,) = torch.autograd.grad(loss, images)
    assert gradient.isfinite().all()


@pytest.mark.parametrize("name", ["ssim", "fsimc", "ciede2000"])
def test_metric_passes_gradcheck(name):
    test, reference = (batch[0].double() * 0.9 + 0.05 for batch in create_distorted_pairs(12, 13))
    inputs = (test.requires_grad_(), reference)
    assert torch.autograd.gradcheck(metrics.find(name), inputs, fast_mode=True)


@pytest.mark.parametrize(
    ("name", "size", "max_tile_elements", "is_masked"),
    [
        ("lpips-vgg", (37, 301), 2**17, False),
        ("lpips-alex", (150, 397), 2**14, False),
        ("lpips-alex", (150, 397), 2**14, True),
        ("dists", (37, 301), 2**17, False),
    ],
)
def test_backbone_tiling_preserves_score(metric, monkeypatch, size, max_tile_elements, is_masked):
    test, reference = (batch[0] for batch in create_distorted_pairs(*size))
    mask = torch.arange(size[1]).expand(size) % 100 < 70 if is_masked else None
    untiled_score = metric(test, reference, mask=mask)
    monkeypatch.setattr(backbones, "MAX_TILE_ELEMENTS", max_tile_elements)
    assert_close(metric(test, reference, mask=mask) / untiled_score, 1, 2e-5)


@pytest.mark.parametrize("name", ["psnr", "ssim", "fsim", "ciede2000", "lpips-alex"])
def test_metric_resizes_inputs_by_scale_or_shorter_side(metric):
    test, reference = create_distorted_pairs(128, 160)
    expected = metric(isp.imresize(test, 0.5), isp.imresize(reference, 0.5))
    assert_close(metric(test, reference, scale=0.5), expected)
    assert_close(metric(test, reference, shorter_side=64), expected)
