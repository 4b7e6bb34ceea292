"""Benchmark the metrics: python -m benchmarks.metrics DATA [published agreement speed large]

`agreement` and `speed` require piq and lpips, and therefore torchvision: use a separate
environment. They give both implementations the same random weights, so nothing is downloaded.
`published` downloads VGG16.
"""

import csv
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from functools import partial, partialmethod
from pathlib import Path
from unittest.mock import patch

import torch
from skimage import color
from skimage.metrics import structural_similarity

from benchmarks.memory import read_peak_memory_gb
from benchmarks.random_weights import SOURCES, create_distorted_pairs, create_random_weights
from benchmarks.speed import COMPARISON_HEADER, create_test_image, print_comparison
from benchmarks.tables import print_header, print_row
from isp import metrics
from isp.metrics.pretrained import load_channel_weights

# Method name in published.csv -> the metric that reproduces its scores.
PUBLISHED_METRICS = {
    "psnr": "psnr",
    "ssim": "ssim-grey",
    "ms_ssim": "ms-ssim-grey",
    "fsim": "fsimc",
    "dists": "dists",
}
NETWORKS = {"lpips-vgg": "vgg", "lpips-alex": "alex", "dists": "vgg", "pieapp": "pieapp"}


def measure_published_error(data_directory, method):
    """Return the maximum difference from the published scores of `method` on 3 TID2013 pairs."""
    directory = data_directory / "iqa"
    with (directory / "published.csv").open() as file:
        rows = {row.pop("Method"): row for row in csv.DictReader(file)}
    metric = metrics.find(PUBLISHED_METRICS[method])
    errors = []
    for name, expected in rows[method].items():
        score = metric(directory / "distorted" / name, directory / "reference" / name)
        errors.append(abs(float(score) - float(expected)))
    return max(errors)


def benchmark_published(data_directory):
    """Agreement with the published scores of the original implementations."""
    print_header("Metric", "Maximum difference")
    for method, name in PUBLISHED_METRICS.items():
        print_row(name, f"{measure_published_error(data_directory, method):.5f}")


@contextmanager
def use_random_weights():
    """Write temporary random weights. Yield the `metrics.find` argument for each metric name."""
    with tempfile.TemporaryDirectory() as directory:
        for network in SOURCES:
            torch.save(create_random_weights(network), f"{directory}/{network}.pth")
        yield {
            name: f"{name}={directory}/{NETWORKS[name]}.pth" if name in NETWORKS else name
            for name in metrics.names()
        }


def load_reference_metrics():
    """Return other packages' per-image metric functions, keyed by (metric name, package)."""
    import lpips
    import piq
    import torchvision

    def load_mock_state_dict(url, **_):
        if "lpips_weights" in url:
            return [x.view(1, -1, 1, 1) for x in load_channel_weights("lpips-vgg").values()]
        if "dists_weights" in url:
            return {key: x.view(1, -1, 1, 1) for key, x in load_channel_weights("dists").items()}
        return create_random_weights(next(name for name in SOURCES if name in url.lower()))

    per_image = {"reduction": "none"}
    with ExitStack() as stack:
        for module in (torch.hub, torchvision.models._api):
            stack.enter_context(
                patch.object(module, "load_state_dict_from_url", load_mock_state_dict)
            )
        load_non_strict = partialmethod(torch.nn.Module.load_state_dict, strict=False)
        for network in (torchvision.models.VGG, torchvision.models.AlexNet):
            stack.enter_context(patch.object(network, "load_state_dict", load_non_strict))
        lpips_vgg = lpips.LPIPS(net="vgg", verbose=False)
        lpips_alex = lpips.LPIPS(net="alex", verbose=False)
        piq_pieapp = piq.PieAPP(**per_image)
        piq_dists = piq.DISTS(**per_image)
        piq_lpips = piq.LPIPS(**per_image)

    def wrap_numpy_metric(metric):
        return lambda *pair: torch.tensor([metric(*x.numpy()) for x in torch.stack(pair, 1)])

    def compute_ciede2000(*pair):
        labs = (color.rgb2lab(image, channel_axis=0) for image in pair)
        return color.deltaE_ciede2000(*labs, channel_axis=0).mean()

    skimage_ssim = partial(  # The settings of Wang et al.
        structural_similarity,
        channel_axis=0,
        gaussian_weights=True,
        use_sample_covariance=False,
        data_range=1,
    )
    return {
        ("psnr", "piq"): partial(piq.psnr, **per_image),
        ("ssim", "scikit-image"): wrap_numpy_metric(skimage_ssim),
        ("ssim", "piq"): partial(piq.ssim, downsample=False, **per_image),
        ("ms-ssim", "piq"): partial(piq.multi_scale_ssim, **per_image),
        ("fsim", "piq"): partial(piq.fsim, chromatic=False, **per_image),
        ("fsimc", "piq"): partial(piq.fsim, **per_image),
        ("ciede2000", "scikit-image"): wrap_numpy_metric(compute_ciede2000),
        ("lpips-vgg", "lpips"): lambda *pair: lpips_vgg(*pair, normalize=True).flatten(),
        ("lpips-vgg", "piq"): piq_lpips,
        ("lpips-alex", "lpips"): lambda *pair: lpips_alex(*pair, normalize=True).flatten(),
        ("dists", "piq"): piq_dists,
        # piq feeds the network RGB, whereas the authors' code feeds it BGR.
        ("pieapp", "piq"): lambda *pair: piq_pieapp(*[image.flip(-3) for image in pair]),
    }


@torch.no_grad()
def benchmark_agreement(_data_directory):
    """Agreement with other packages, on two pairs."""
    print_header("Metric", "Package", "Its scores", "Maximum relative difference")
    with use_random_weights() as specifications:
        for (name, package), reference_metric in load_reference_metrics().items():
            # 91x118 fits PieAPP's stride exactly, so both implementations use the same patches.
            size = (91, 118) if name in NETWORKS else (176, 208)
            pair = create_distorted_pairs(*size)
            expected = reference_metric(*pair)
            actual = metrics.find(specifications[name])(*pair)
            error = (actual / expected - 1).abs().max()
            print_row(name, package, [float(f"{score:.6g}") for score in expected], f"{error:.0e}")


def create_noisy_pair(height, width):
    """Return a noisy test image and its reference, each (1, 3, height, width)."""
    image = torch.from_numpy(create_test_image(height, width))
    reference = image.permute(2, 0, 1).contiguous() / 255
    test = torch.randn_like(reference).mul_(0.03).add_(reference).clamp_(0, 1)
    return test[None], reference[None]


@torch.no_grad()
def benchmark_speed(_data_directory):
    """Speed on one thread. The deep metrics run at 256x256, to which piq resizes for DISTS."""
    torch.set_num_threads(1)
    print(COMPARISON_HEADER.format("Other package"))
    with use_random_weights() as specifications:
        for (name, package), reference_metric in load_reference_metrics().items():
            metric = metrics.find(specifications[name])
            sizes = [(256, 256)] if name in NETWORKS else [(256, 256), (1080, 1920)]
            for height, width in sizes:
                pair = create_noisy_pair(height, width)
                print_comparison(
                    f"{name}, {width}x{height}, against {package}",
                    partial(metric, *pair),
                    partial(reference_metric, *pair),
                    rounds=3,
                )


def benchmark_large(_data_directory):
    """A 12 MP pair on all cores, with each metric in a separate process (Linux only)."""
    print_header("Metric", "Seconds", "GB")
    script = "import sys, benchmarks.metrics; benchmarks.metrics.time_large_pair(sys.argv[1])"
    with use_random_weights() as specifications:
        for specification in specifications.values():
            subprocess.run([sys.executable, "-c", script, specification], check=True)


def time_large_pair(specification):
    """Print the time of one metric on a 12 MP pair, and the peak memory of this process."""
    metric = metrics.find(specification)
    pair = create_noisy_pair(3000, 4000)
    metric(*[image[..., :176, :176] for image in pair])  # Warm-up.
    start = time.perf_counter()
    metric(*pair)
    seconds = time.perf_counter() - start
    print_row(metric.name, f"{seconds:.3g}", f"{read_peak_memory_gb():.1f}")


SECTIONS = {
    "published": benchmark_published,
    "agreement": benchmark_agreement,
    "speed": benchmark_speed,
    "large": benchmark_large,
}

if __name__ == "__main__":
    for section in sys.argv[2:] or SECTIONS:
        print(f"\n{SECTIONS[section].__doc__}\n")
        SECTIONS[section](Path(sys.argv[1]))
