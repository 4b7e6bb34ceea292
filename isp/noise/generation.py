"""Adding noise to RAW."""

from typing import Any

from isp.backends.dispatch import run_operation
from isp.backends.operations import AddPixelNoise
from isp.cameras.sensor_profile import Sensor
from isp.cameras.state import CameraState
from isp.core.batching import broadcast_batch_shapes, expand_batch_dims
from isp.core.noise_model import Noise
from isp.noise.dark_frames import DarkFrames
from isp.noise.fixed_pattern import apply_fixed_gains, sample_offsets
from isp.noise.readout import apply_readout, exclude_readout, override_readout
from isp.noise.samplers import NOISE_PRESETS, NoiseSampler, SensorNoise
from isp.raw.quad import QuadRaw
from isp.raw.raw import Raw
from isp.utils.rng import Seed, create_rng
from isp.utils.types import Shape
from isp.utils.validation import check_choice

NoiseLike = Noise | NoiseSampler | Sensor | str | None

AUTO_NOISE = "auto"  # The camera's noise if it has any, and otherwise "random".

_NOISE_STREAM = 1  # So that one seed gives independent numbers to a camera and its noise.


def add_noise[T: (Raw, QuadRaw)](
    raw: T,
    noise: NoiseLike = None,
    *,
    seed: Seed = None,
    clip: bool = False,
    quantise: bool | None = None,
    saturate: bool | None = None,
    fast: bool = True,
) -> T:
    """Add sensor noise to RAW.

    RAW is what the sensor holds, so the noise comes after lens shading and before any gain. Values
    below black are kept. Gradients pass to the image, and to the levels of the Gaussian terms.

    Args:
        raw: The clean image or batch: a `Raw` or a `QuadRaw`.
        noise: A `Noise`; "random" (UPI's levels), "eld", "eld-dark" or an ELD camera's name; a
            `UpiNoise`, `EldNoise`, `DarkFrames` or `Sensor`; None for the camera's, such as a DNG's
            NoiseProfile; or "auto" for the camera's if it has any, and otherwise "random".
        seed: Makes the noise repeatable on the same device and backend. Without it, the noise
            follows `torch.manual_seed`.
        clip: Clips the result at 1.
        quantise: Rounds to the camera's counts, of which the lowest is 0. By default
            `Noise.whole_counts`, which a `Sensor` sets.
        saturate: Clips at the white level, and keeps saturated pixels there, without noise. By
            default `Noise.saturates`, which a `Sensor` sets.
        fast: False always uses the torch backend, which samples other numbers from the same
            distribution.

    Returns:
        The noisy `Raw`, whose `camera.noise` describes the noise.

    Raises:
        ValueError: If `noise` is an unknown name, or None for a camera without noise.
    """
    if isinstance(raw, QuadRaw):
        options: dict[str, Any] = {"clip": clip, "quantise": quantise, "saturate": saturate}
        return QuadRaw(add_noise(raw.reordered, noise, seed=seed, fast=fast, **options))
    if not isinstance(raw, Raw):
        raise TypeError(f"add_noise takes a Raw, got {type(raw).__name__}; see isp.Raw(pixels)")
    planes, state = raw.planes, raw.camera_state
    rng, source = create_rng(seed, _NOISE_STREAM), resolve_noise(noise, state)
    levels = sample_levels(source, state, raw.batch_shape, rng)
    levels = override_readout(levels, quantise, saturate)
    if not isinstance(source, NoiseSampler) and levels.batch_shape:
        batch_shape = broadcast_batch_shapes(raw.batch_shape, levels.batch_shape)
        planes = expand_batch_dims(planes, 3, batch_shape)
    # Dark frames bring the read noise themselves.
    is_measured = isinstance(source, DarkFrames)
    modelled = levels.with_values(read=0 * levels.read) if is_measured else levels
    modelled = exclude_readout(modelled, state)

    operation = AddPixelNoise(apply_fixed_gains(planes, modelled, state.geometry), modelled, rng)
    noisy = run_operation(operation, fast)
    generator = None if modelled.row_variance is None else operation.get_generator()
    for offset in sample_offsets(noisy, modelled, state.geometry, generator):
        noisy += offset
    if isinstance(source, DarkFrames):
        noisy += source.sample_crops(noisy, rng)
    apply_readout(noisy, planes, levels, state, rng, fast=fast)
    return raw.with_noise(noisy.clamp_(max=1) if clip else noisy, levels)


def get_camera_noise(state: CameraState) -> Noise:
    """Return a camera's noise, or raise a ValueError if it has none."""
    if state.noise is None:
        name = state.template.name
        raise ValueError(f"the camera {name!r} has no noise of its own; pass the argument noise")
    return state.noise


def resolve_noise(noise: NoiseLike, state: CameraState) -> Noise | NoiseSampler | None:
    """Return what `noise` stands for with a camera and a shot. None is the camera's noise."""
    if isinstance(noise, str):
        check_choice("noise", noise, [*NOISE_PRESETS, AUTO_NOISE])
        if noise == AUTO_NOISE:
            return NOISE_PRESETS["random"] if state.noise is None else None
        noise = NOISE_PRESETS[noise]
    if isinstance(noise, Sensor):
        noise = SensorNoise(noise)
    if isinstance(noise, NoiseSampler):
        return noise.with_shot(state.geometry)
    if noise is None or isinstance(noise, Noise):
        return noise
    raise TypeError(f"noise must be a Noise, a sampler or a name, got {type(noise).__name__}")


def sample_levels(
    source: Noise | NoiseSampler | None, state: CameraState, batch: Shape, seed: Seed
) -> Noise:
    """Return the noise levels of the images of `batch`, given a result of `resolve_noise`."""
    if isinstance(source, NoiseSampler):
        return source.draw_batch(batch, seed)
    return source or get_camera_noise(state)


def sample_sequence_noise(
    noise: NoiseLike, state: CameraState, batch: Shape, seed: Seed
) -> NoiseLike:
    """Return noise whose levels stay constant over a sequence: one sample for each of `batch`."""
    source = resolve_noise(noise, state)
    if isinstance(source, NoiseSampler) and not isinstance(source, DarkFrames):
        return source.draw_batch(batch, seed)
    return source
