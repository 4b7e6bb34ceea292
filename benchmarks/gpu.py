"""Speed on a CUDA GPU: python -m benchmarks.gpu

Each row times whole public calls, ours and the alternative's in turn. Every call is followed by a
synchronisation, so a time includes both the host's work and the kernel's.
"""

import statistics
import time
from functools import partial

import torch

import isp
import learned
from benchmarks import baseline
from benchmarks.speed import create_test_image

RAW_BYTES_PER_PIXEL = 7  # Three bytes read, and one float32 written.
BACKEND_COLUMNS = "Triton, ms | torch, ms | Triton, MB | torch, MB |\n|---|---|---|---|---|"


def create_batch(image_count, height, width):
    """Return a real photograph, mirrored out to size: uint8 (B, 3, H, W) on the GPU."""
    image = create_test_image(height, width)
    return torch.tensor(image).permute(2, 0, 1).cuda().repeat(image_count, 1, 1, 1).contiguous()


def measure_milliseconds(*calls, rounds=5, seconds_per_round=0.05):
    """Return the median time of each call, with the calls taking turns."""
    samples = [[] for _ in calls]
    for call in calls * 3:
        call()
    torch.cuda.synchronize()
    for _ in range(rounds):
        for call, times in zip(calls, samples, strict=True):
            deadline = time.perf_counter() + seconds_per_round
            while (start := time.perf_counter()) < deadline:
                call()
                torch.cuda.synchronize()
                times.append(time.perf_counter() - start)
    return [1e3 * statistics.median(times) for times in samples]


def print_row(name, *calls):
    """Print our time, which is the first call's, and each alternative's time and ratio."""
    our_time, *other_times = measure_milliseconds(*calls)
    cells = "".join(f" {other:.3g} ({other / our_time:.1f}x) |" for other in other_times)
    print(f"| {name} | {our_time:.3g} |{cells}", flush=True)


@torch.compile(dynamic=False)
def unprocess_compiled(batch, matrix, gains):
    return baseline.unprocess(batch.float() / 255, matrix, gains)


def run_compiled_upi(batch):
    parameters = (values.cuda(non_blocking=True) for values in baseline.sample_parameters())
    return unprocess_compiled(batch, *parameters)


def generate_upi_sample(batch):
    """UPI with noise and variance. It has one camera for the batch, and no crop or flip."""
    clean = baseline.rgb2raw(batch)
    noisy, shot, read = baseline.add_noise(clean)
    return noisy, clean, shot * noisy + read


def benchmark_rgb2raw():
    print("| `rgb2raw`, `random` | Ours, ms | UPI, ms | UPI compiled, ms |\n|---|---|---|---|")
    for shape in (64, 504, 504), (1, 3000, 4000), (8, 3000, 4000):
        batch = create_batch(*shape)
        alternatives = partial(baseline.rgb2raw, batch), partial(run_compiled_upi, batch)
        name = "uint8, {} x {}x{}".format(*shape)
        print_row(name, partial(isp.rgb2raw, batch, "random"), *alternatives)

    source, destination = torch.empty(2, 2**30, dtype=torch.uint8, device="cuda")
    convert, copy = partial(isp.rgb2raw, batch, "random"), partial(destination.copy_, source)
    convert_time, copy_time = measure_milliseconds(convert, copy)
    bandwidth = RAW_BYTES_PER_PIXEL * batch[:, 0].numel() / convert_time / 1e6
    copy_bandwidth = 2 * source.numel() / copy_time / 1e6
    print(
        f"\nThe last row moves {bandwidth:.0f} GB/s, {bandwidth / copy_bandwidth:.0%} of the "
        f"{copy_bandwidth:.0f} GB/s of a copy."
    )


def benchmark_variants():
    print("| 64 x 504x504 | Ours, ms | UPI, ms |\n|---|---|---|")
    batch = create_batch(64, 504, 504)
    inputs = {
        "uint8, channels last": batch.contiguous(memory_format=torch.channels_last),
        "uint16": (batch.int() * 257).to(torch.uint16),
        "float32": batch / 255,
    }
    for name, images in inputs.items():
        print_row(name, partial(isp.rgb2raw, images, "random"), partial(baseline.rgb2raw, images))
    upi = partial(baseline.rgb2raw, batch)
    for camera in ("generic", "upi-random", "p20"):
        print_row(f"`{camera}`", partial(isp.rgb2raw, batch, camera), upi)
    print_row("`random`, `fast=False`", partial(isp.rgb2raw, batch, "random", fast=False), upi)


def benchmark_samples():
    print("| `NoisyPairs` | Ours, ms | UPI with noise and variance, ms |\n|---|---|---|")
    for image_count, size, noise in (64, 504, "random"), (16, 256, "random"), (64, 504, "eld"):
        batch, transform = (
            create_batch(image_count, size, size),
            isp.NoisyPairs("random", noise, size),
        )
        name = f"{image_count} x {size}x{size}, `{noise}` noise"
        print_row(name, partial(transform, batch), partial(generate_upi_sample, batch))


def measure_peak_megabytes(call):
    """Return the most GPU memory that a call allocates, beyond what exists before it."""
    call()
    torch.cuda.reset_peak_memory_stats()
    initial_bytes = torch.cuda.memory_allocated()
    call()
    return (torch.cuda.max_memory_allocated() - initial_bytes) / 1e6


def print_backend_row(name, call):
    """Print the time and the peak memory of `call(fast)`, for Triton and then for torch."""
    calls = partial(call, True), partial(call, False)
    cells = ""
    for ours, other in measure_milliseconds(*calls), map(measure_peak_megabytes, calls):
        cells += f" {ours:.4g} | {other:.4g} ({other / ours:.1f}x) |"
    print(f"| {name} |{cells}", flush=True)


def run_training_step(develop, planes, image_gradient, fast):
    return torch.autograd.grad(develop(planes, fast=fast), planes, image_gradient)


def develop_planes(raw, planes, fast):
    return isp.raw2rgb(raw.replace(planes), fast=fast)


def benchmark_raw2rgb():
    print(f"| `raw2rgb` | {BACKEND_COLUMNS}")
    for shape in (16, 256, 256), (64, 504, 504), (1, 3000, 4000):
        batch, name = create_batch(*shape), "{} x {}x{}".format(*shape)
        raw = isp.rgb2raw(batch, "random")
        sample = isp.NoisyPairs(crop=None)(batch)
        planes, image_gradient = raw.packed.clone().requires_grad_(), torch.randn_like(batch / 255)
        print_backend_row(f"{name}, forward", partial(develop_planes, raw, raw.packed))
        variants = {
            "": partial(develop_planes, raw),
            ", with a sample on the GPU": partial(isp.raw2rgb, camera=sample),
        }
        for suffix, develop in variants.items():
            step = partial(run_training_step, develop, planes, image_gradient)
            print_backend_row(f"{name}, forward and backward{suffix}", step)


def benchmark_bursts():
    print(f"| `rgb2burst`, 8 frames at scale 4 | {BACKEND_COLUMNS}")
    batch = create_batch(16, 504, 504)
    for blur in (0, 2):
        print_backend_row(
            f"16 x 384x384, `blur={blur}`",
            lambda fast, blur=blur: isp.rgb2burst(batch, crop=384, blur=blur, fast=fast),
        )


def benchmark_model():
    print("| Learned model | ms |\n|---|---|")
    model = learned.build("adaptive", "p20").requires_grad_(False).cuda()
    print_row("12 MP through `adaptive`", partial(isp.rgb2raw, create_batch(1, 3000, 4000), model))


if __name__ == "__main__":
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    for section in (
        benchmark_rgb2raw,
        benchmark_variants,
        benchmark_samples,
        benchmark_raw2rgb,
        benchmark_bursts,
        benchmark_model,
    ):
        print()
        section()
