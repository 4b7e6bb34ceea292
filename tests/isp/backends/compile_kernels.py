"""Compile the Triton kernels for sm_90 without a GPU, from the arguments of real calls."""

from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

import isp
from isp.backends import use_backend
from isp.backends.cuda import backend, burst, kernels, raw_to_rgb, raw_to_rgb_kernels
from isp.stages import demosaic, stencil
from isp.synthesis.burst_rendering import render_frames
from isp.synthesis.camera_motion import CameraMotion


def use_compile_only_driver():
    """Make each launch stop once its kernel is compiled, and accept CPU tensors."""
    driver = SimpleNamespace(
        get_current_target=lambda: GPUTarget("cuda", 90, 32),
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
    )
    triton.runtime.driver.set_active(driver)
    backend.DEVICE_TYPE = burst.DEVICE_TYPE = raw_to_rgb.DEVICE_TYPE = "cpu"
    run = triton.JITFunction.run
    triton.JITFunction.run = lambda *args, **kwargs: run(*args, **kwargs | {"warmup": True})


def count_compiled_kernels(module):
    """Return how many variants of each kernel of a module have a binary."""
    return {
        name: sum(bool(kernel.asm["cubin"]) for kernel in function.device_caches[0][0].values())
        for name, function in vars(module).items()
        if isinstance(function, triton.JITFunction) and function.device_caches
    }


def build_short_formula(mosaic, _):
    """Use each stencil operation once. The shipped formulas take three times as long to compile."""
    root, right = mosaic(0, 0).apply_root(), mosaic(0, 1)
    blended = stencil.record_blend(abs(root), right, root, right)
    result = stencil.record_choice(root, right, blended, mosaic(-1, 0) - mosaic(1, 1)).invert_root()
    return lambda colour, y, x: result if colour == 1 else mosaic(y, x)


if __name__ == "__main__":
    use_compile_only_driver()
    backend.TILE_SHAPE = (1, 128)  # One value for each thread compiles fastest.
    images = torch.zeros(2, 3, 16, 16, dtype=torch.uint8)
    with use_backend("triton"):
        isp.NoisyPairs("p20", "eld", 8)(images)
        raw = isp.rgb2raw(images / 255, "upi", mosaic=False)
        isp.add_noise(raw, "random")

        demosaic.PROGRAMS["soft-menon"]["RGGB"] = stencil.trace_formula(build_short_formula, "RGGB")
        shot = isp.Shot(pattern="RGGB", local_tone=torch.full((2, 2), 2.0))
        planes = torch.zeros(4, 8, 8, requires_grad=True)
        isp.raw2rgb(isp.Raw(planes, "p20", shot), demosaic="soft-menon").sum().backward()
        poses = CameraMotion(2, 1, 1, 0, 0).draw_batch(2, 0)
        render_frames(raw, poses, (8, 8), 2)
    assert count_compiled_kernels(kernels) == {"convert_tiles": 2, "add_noise_to_blocks": 1}
    assert count_compiled_kernels(burst) == {"average_squares": 1, "sample_frames": 1}
    assert len(count_compiled_kernels(raw_to_rgb_kernels)) == 4
