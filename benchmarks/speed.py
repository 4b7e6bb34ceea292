"""Run the benchmarks of docs/benchmarks/speed.md: python -m benchmarks.speed [SECTION]...

Each row times complete public calls, alternating between this library and the baseline, and
reports the medians. Run it on an idle machine.
"""

import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from functools import cache, partial
from itertools import product

import numpy as np
import rawpy
import torch
from matplotlib.cbook import get_sample_data
from PIL import Image

import isp
from benchmarks import baseline
from benchmarks.tables import print_header, print_row

SIZES = {
    "64x64": (64, 64),
    "256x256": (256, 256),
    "504x504": (504, 504),
    "1080p": (1080, 1920),
    "12 MP": (3000, 4000),
}
COMPARISON_HEADER = "| Workload | Ours, ms | {}, ms | Ratio |\n|---|---|---|---|"
MIN_ROUND_SECONDS = 0.1
# The allocator keeps its memory, since page faults would otherwise slow the baselines most.
ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "MALLOC_TRIM_THRESHOLD_": "4000000000",
    "MALLOC_MMAP_THRESHOLD_": "4000000000",
}
MEMORY_SCRIPT = """
import re, sys, numpy as np, torch, isp
def read_status_bytes(field):
    return int(re.search(field + r":\\s+(\\d+)", open("/proc/self/status").read())[1]) * 1024
def print_overhead(function, get_output_bytes):
    open("/proc/self/clear_refs", "w").write("5")  # Resets the peak, VmHWM.
    initial_bytes = read_status_bytes("VmRSS")
    result = function()
    print(f"{(read_status_bytes('VmHWM') - initial_bytes - get_output_bytes(result)) / 1e6:.0f}")
    return result
height, width, fast = map(int, sys.argv[1:])
isp.raw2rgb(isp.rgb2raw(np.zeros((8, 8, 3), "u1"), "random"), dtype=torch.uint8)
image = np.full((height, width, 3), 100, "u1")
raw = print_overhead(lambda: isp.rgb2raw(image, "random", fast=fast), lambda raw: raw.packed.nbytes)
print_overhead(lambda: isp.raw2rgb(raw, dtype=torch.uint8, fast=fast), lambda rgb: rgb.nbytes)
"""
STARTUP_SCRIPT = """
import time, torch
start = time.perf_counter()
import isp, numpy
isp.rgb2raw(numpy.zeros((256, 256, 3), "u1"), "random")
print(time.perf_counter() - start)
"""


@cache
def create_test_image(height, width):
    """Return a photograph as uint8 (height, width, 3), padded by reflection to keep its detail."""
    photo = np.asarray(Image.open(get_sample_data("grace_hopper.jpg", asfileobj=False)))
    return np.pad(photo, ((0, height), (0, width), (0, 0)), "symmetric")[:height, :width].copy()


def print_comparison(name, function, baseline_function, rounds=7):
    """Time two functions alternately, and print a row with their medians and the speed-up."""
    durations = {function: [], baseline_function: []}
    for timed_function in durations:
        timed_function()  # Warm-up.
    for _ in range(rounds):
        for timed_function, samples in durations.items():
            deadline = time.perf_counter() + MIN_ROUND_SECONDS
            while (start := time.perf_counter()) < deadline:
                timed_function()
                samples.append(time.perf_counter() - start)
    median_ms, baseline_ms = (1e3 * statistics.median(samples) for samples in durations.values())
    print_row(name, f"{median_ms:.3g}", f"{baseline_ms:.4g}", f"{baseline_ms / median_ms:.1f}x")


def restart_in_environment():
    """Restart this process with `ENVIRONMENT`, which libraries read only at load time."""
    if not ENVIRONMENT.items() <= os.environ.items():
        os.execve(sys.executable, sys.orig_argv, os.environ | ENVIRONMENT)


def run_python(script, *arguments):
    """Run `script` in a new interpreter with the default allocator, and return its output."""
    command = [sys.executable, "-c", script, *map(str, arguments)]
    environment = {name: value for name, value in os.environ.items() if "MALLOC" not in name}
    return subprocess.check_output(command, text=True, env=environment)


def benchmark_rgb2raw():
    """rgb2raw on one thread, against UPI in eager PyTorch, with a new random camera per call."""

    def compare_with_upi(name, image, camera="random", **options):
        print_comparison(
            name,
            lambda: isp.rgb2raw(image, camera, **options).packed,
            lambda: baseline.rgb2raw(image),
        )

    print(COMPARISON_HEADER.format("UPI"))
    for name, size in SIZES.items():
        compare_with_upi(f"uint8 array, {name}", create_test_image(*size))
    array = create_test_image(504, 504)
    tensor = torch.from_numpy(array).permute(2, 0, 1).contiguous()
    compare_with_upi("uint8 array, 256x256, `seed=`", create_test_image(256, 256), seed=1)
    compare_with_upi("uint8 tensor, 504x504", tensor)
    compare_with_upi("float32 tensor from 8 bits, 504x504", tensor / 255)
    compare_with_upi("float32 tensor of other values, 504x504", tensor / 255.1)
    compare_with_upi("uint8 array, 504x504, no highlight", array // 2)
    compare_with_upi("uint8 array, 504x504, all white", np.full_like(array, 255))
    compare_with_upi("uint16 array, 504x504", array.astype(np.uint16) * 257)
    compare_with_upi("uint8, 504x504, `dither=True`", array, dither=True)
    compare_with_upi("uint8, 504x504, `upi-random`", array, "upi-random")
    shaded_camera = isp.load_camera().replace(shading=isp.stages.LensShading.radial(2))
    compare_with_upi("uint8, 504x504, a `Camera` with shading", array, shaded_camera)
    for camera, size in product(("canon-s40", "p20"), ("504x504", "12 MP")):
        compare_with_upi(f"uint8, {size}, `{camera}`", create_test_image(*SIZES[size]), camera)
    compare_with_upi("uint8, 504x504, `fast=False`", array, fast=False)


def benchmark_noise():
    """Noisy RAW on one thread, with a new camera and noise level per call."""
    print(COMPARISON_HEADER.format("Baseline"))
    for name in ("256x256", "504x504", "12 MP"):
        image = create_test_image(*SIZES[name])
        print_comparison(
            f"`rgb2raw` and `add_noise`, {name}",
            lambda image=image: isp.add_noise(isp.rgb2raw(image, "random"), "random").packed,
            lambda image=image: baseline.add_noise(baseline.rgb2raw(image)),
        )
    image = create_test_image(1080, 1920)
    print_comparison(
        "`NoisyPairs`, 256x256 of 1080p",
        partial(isp.NoisyPairs(), image),
        partial(baseline.generate_training_sample, image, 256),
    )
    print_comparison(
        "The same with `sony-a7s2` and an optical blur of 0.6",
        partial(isp.NoisyPairs("sony-a7s2", optical_blur=0.6), image),
        partial(baseline.generate_training_sample, image, 256),
    )
    add_baseline_noise = partial(
        baseline.add_eld_noise,
        gain=1.5,
        tukey_scale=2.1,
        tukey_lambda=-0.05,
        row_std=0.7,
        bias=np.ones(4),
        rng=np.random.default_rng(),
    )
    for name, ratio in product(("256x256", "12 MP"), (1, 200)):
        raw = isp.rgb2raw(create_test_image(*SIZES[name]))
        print_comparison(
            f"ELD, {name}, ratio {ratio}",
            partial(isp.add_noise, raw, isp.EldNoise("sony-a7s2", iso=1600, ratio=ratio)),
            partial(add_baseline_noise, raw.packed.numpy(), ratio=ratio),
        )


def benchmark_bursts():
    """Bursts from a 1080p array on one thread, against UPI with OpenCV's warp and resize."""
    print(COMPARISON_HEADER.format("UPI and OpenCV"))
    image = create_test_image(1080, 1920)
    rng = np.random.default_rng(0)
    settings = (8, 4, 384), (14, 4, 384), (8, 1, 128), (8, 2, 256), (8, 16, 768)
    for frame_count, scale, crop_size in settings:
        print_comparison(
            f"`rgb2burst`, {frame_count} frames of {crop_size} px, x{scale}",
            partial(isp.rgb2burst, image, frame_count, scale, crop=crop_size),
            partial(baseline.generate_burst, image, frame_count, scale, crop_size, rng),
        )
    print_comparison(
        "`NoisyBursts`, 8 frames of 384 px, x4",
        partial(isp.NoisyBursts(), image),
        partial(baseline.generate_burst, image, 8, 4, 384, rng),
    )


def develop_with_libraw(source, algorithm):
    return source.postprocess(
        demosaic_algorithm=rawpy.DemosaicAlgorithm[algorithm],
        use_camera_wb=True,
        no_auto_bright=True,
    )


def benchmark_raw2rgb():
    """raw2rgb to uint8 on one thread, against LibRaw on the same 12 MP DNG, already unpacked."""
    print(COMPARISON_HEADER.format("LibRaw"))
    with tempfile.TemporaryDirectory() as directory:
        path = f"{directory}/image.dng"
        isp.rgb2raw(create_test_image(3000, 4000), "random").save(path)
        raw = isp.read_raw(path)
        source = rawpy.imread(path)
        source.unpack()
        for method, algorithm in [("malvar", "LINEAR"), ("menon", "AHD"), ("soft-menon", "AHD")]:
            print_comparison(
                f"`{method}` against {algorithm}",
                partial(isp.raw2rgb, raw, demosaic=method, dtype=torch.uint8),
                partial(develop_with_libraw, source, algorithm),
            )
        print_comparison(
            "The default against AHD, both reading the file",
            lambda: isp.raw2rgb(path, dtype=torch.uint8),
            lambda: develop_with_libraw(rawpy.imread(path), "AHD"),
        )


def benchmark_threads():
    """Two threads against one, at 12 MP."""

    def run_with_threads(thread_count, function):
        torch.set_num_threads(thread_count)
        function()

    print(COMPARISON_HEADER.format("One thread"))
    image = create_test_image(3000, 4000)
    raw = isp.rgb2raw(image)
    functions = {
        "`rgb2raw`": lambda: isp.rgb2raw(image, "random"),
        "`raw2rgb`": lambda: isp.raw2rgb(raw, dtype=torch.uint8),
    }
    for name, function in functions.items():
        two_threads = partial(run_with_threads, 2, function)
        one_thread = partial(run_with_threads, 1, function)
        print_comparison(name, two_threads, one_thread, rounds=15)
    torch.set_num_threads(1)


def benchmark_memory():
    """Peak resident memory in addition to the input and the output, in MB (Linux only)."""
    print_header("Workload", "`rgb2raw`", "`raw2rgb`")
    for name, size in {"12 MP": (3000, 4000), "120 MP": (9500, 12640)}.items():
        for label, fast in ((name, True), (f"{name}, `fast=False`", False)):
            print_row(label, *run_python(MEMORY_SCRIPT, *size, int(fast)).split())


def benchmark_startup():
    """A new process that imports isp and converts one image, with the kernels cached."""
    run_python(STARTUP_SCRIPT)  # Fills the kernel cache.
    seconds = statistics.median(float(run_python(STARTUP_SCRIPT)) for _ in range(7))
    print(f"`import isp` and the first call take {seconds:.2f} s after `import torch`.")


def benchmark_explorer():
    """The explorer's redraw time after a slider change, on a 12 MP image and on its RAW."""
    image = create_test_image(*SIZES["12 MP"])
    print_header("Source", "Opening, ms", "To sRGB, ms", "To RAW, ms")
    for name, source in {"sRGB": image, "RAW": isp.rgb2raw(image, "p20")}.items():
        isp.explore(source, "p20")  # Warm-up.
        start = time.perf_counter()
        explorer = isp.explore(source, "p20")
        durations = [time.perf_counter() - start]
        slider = explorer.controls["tone"]["Midtone slope"]
        explorer.shot_noise.value = 1
        for direction in explorer.direction.options:
            explorer.direction.value = direction
            redraw_durations = []
            for _ in range(15):
                start = time.perf_counter()
                slider.value += 0.02
                redraw_durations.append(time.perf_counter() - start)
            durations.append(np.median(redraw_durations))
        print_row(name, *[f"{1000 * seconds:.0f}" for seconds in durations])


SECTIONS = {
    "rgb2raw": benchmark_rgb2raw,
    "noise": benchmark_noise,
    "bursts": benchmark_bursts,
    "raw2rgb": benchmark_raw2rgb,
    "threads": benchmark_threads,
    "memory": benchmark_memory,
    "startup": benchmark_startup,
    "explorer": benchmark_explorer,
}

if __name__ == "__main__":
    restart_in_environment()
    print(f"{platform.machine()}, {os.cpu_count()} cores, torch {torch.__version__}")
    for section in sys.argv[1:] or SECTIONS:
        print(f"\n{SECTIONS[section].__doc__}\n")
        SECTIONS[section]()
