"""Device functions that sample sensor noise.

Each random number is a Philox hash of the seed, the image, the position and a stream, so a result
does not depend on the tiling. One hash gives the four numbers of a cell.
"""

import triton
import triton.language as tl

from isp.backends.cuda.parameters import FIELD_OFFSETS, SEED_PART_BITS

SHOT_NOISE = tl.constexpr(FIELD_OFFSETS["shot_noise"])
READ_VARIANCE = tl.constexpr(FIELD_OFFSETS["read_variance"])
FLOOR_VARIANCE = tl.constexpr(FIELD_OFFSETS["floor_variance"])
BIAS = tl.constexpr(FIELD_OFFSETS["bias"])
ROW_VARIANCE = tl.constexpr(FIELD_OFFSETS["row_variance"])
QUANTISATION_STEP = tl.constexpr(FIELD_OFFSETS["quantisation_step"])
TUKEY_LAMBDA = tl.constexpr(FIELD_OFFSETS["tukey_lambda"])
TUKEY_VARIANCE = tl.constexpr(FIELD_OFFSETS["tukey_variance"])
SEED_MASK = tl.constexpr(FIELD_OFFSETS["seed_mask"])
SEED_START = tl.constexpr(FIELD_OFFSETS["seed_start"])
PART_BITS = tl.constexpr(SEED_PART_BITS)

SHOT_STREAM = tl.constexpr(0)
COUNT_STREAM = tl.constexpr(1)
READ_STREAM = tl.constexpr(2)
QUANTISATION_STREAM = tl.constexpr(3)
ROW_STREAM = tl.constexpr(4)

MIN_ASYMPTOTIC_MEAN = tl.constexpr(16.0)  # Below this electron count, the distribution is summed.
MAX_SUMMED_COUNT = tl.constexpr(44)  # A mean of 16 exceeds it with a probability under 1e-8.


@triton.jit
def load_image_seed(header: tl.tensor, seed: tl.tensor, image_index: tl.tensor) -> tl.tuple:
    """Return an image's seed, and its index among the images that have that seed."""
    for part in tl.static_range(3):
        seed ^= tl.load(header + SEED_MASK + part).to(tl.int64) << (part * PART_BITS)
    return seed, image_index - tl.load(header + SEED_START).to(tl.int32)


@triton.jit
def _sample_bits(key: tl.tuple, stream: tl.constexpr) -> tl.tuple:
    """Return four uint32 for each position. `key` is (seed, image index, positions)."""
    seed, image_index, positions = key
    counter = positions.to(tl.uint32)
    zeros = counter * 0
    return tl.philox(seed, counter, zeros + image_index.to(tl.uint32), zeros + stream, zeros)


@triton.jit
def _to_uniform(bits: tl.tensor) -> tl.tensor:
    """Return a uniform number in (0, 1] from the upper 31 bits, as fine as 2^-32 next to 0."""
    return ((bits >> 1).to(tl.int32).to(tl.float32) + 0.5) * 2.0**-31


@triton.jit
def _sample_normal(key: tl.tuple, stream: tl.constexpr, plane: tl.constexpr) -> tl.tensor:
    """Return one of a position's four standard normal numbers (Box and Muller), to 6.6 sigma."""
    bits = _sample_bits(key, stream)
    radius = tl.sqrt(tl.maximum(-2.0 * tl.log(_to_uniform(bits[plane // 2 * 2])), 0.0))
    angle = 6.283185307179586 * _to_uniform(bits[plane // 2 * 2 + 1])
    return radius * (tl.sin(angle) if plane % 2 else tl.cos(angle))


@triton.jit
def _sample_poisson(mean: tl.tensor, normal: tl.tensor, uniform: tl.tensor) -> tl.tensor:
    """Return Poisson counts.

    Large means use the quantile's expansion about the normal one (Giles 2016). For small ones, the
    distribution is summed until it passes `uniform`.
    """
    large_mean = tl.maximum(mean, MIN_ASYMPTOTIC_MEAN)
    root = tl.sqrt(large_mean)
    square = normal * normal
    correction = (square * (square * (1 / 270) + 7 / 810) - 8 / 405) / root
    correction = (correction - normal * (square + 2.0) * (1 / 72)) / root
    count = tl.floor(large_mean + (root * normal + (square + 2.0) * (1 / 6) + correction))
    count = tl.maximum(count, 0.0)
    if tl.min(mean) < MIN_ASYMPTOTIC_MEAN:
        probability = tl.exp(-mean)
        remainder = uniform - probability
        small_count = tl.zeros_like(mean)
        for k in range(1, MAX_SUMMED_COUNT):
            probability *= mean * (1.0 / k)
            # In float32 the sum may stay just under 1, so negligible terms must end it.
            small_count += tl.where((remainder > 0.0) & (probability > 1e-8), 1.0, 0.0)
            remainder -= probability
        count = tl.where(mean < MIN_ASYMPTOTIC_MEAN, small_count, count)
    return count


@triton.jit
def _sample_tukey(bits: tl.tensor, header: tl.tensor) -> tl.tensor:
    """Return Tukey-lambda numbers with a variance of 1."""
    shape = tl.load(header + TUKEY_LAMBDA)
    probability = 0.5 * _to_uniform(bits)  # Only the lower tail, where floats are finest.
    tail = tl.exp(shape * tl.log(probability)) - tl.exp(shape * tl.log(1.0 - probability))
    scale = 1.0 / (shape * tl.sqrt(tl.load(header + TUKEY_VARIANCE)))
    return tail * tl.where((bits & 1) == 1, scale, -scale)


@triton.jit
def add_pixel_noise(
    x: tl.tensor,
    header: tl.tensor,
    key: tl.tuple,
    plane: tl.constexpr,
    colour: tl.constexpr,
    is_poisson: tl.constexpr,
    is_tukey: tl.constexpr,
    is_quantised: tl.constexpr,
) -> tl.tensor:
    """Add shot, read and quantisation noise to one plane. Values below black are kept."""
    shot = tl.load(header + SHOT_NOISE + colour)
    read = tl.load(header + READ_VARIANCE + colour)
    signal = tl.maximum(x, 0.0)
    normal = _sample_normal(key, SHOT_STREAM, plane)
    if is_poisson:
        electron = tl.maximum(shot, 1e-12)
        uniform = _to_uniform(_sample_bits(key, COUNT_STREAM)[plane])
        counted = _sample_poisson(signal / electron, normal, uniform) * electron
        noisy = tl.where(shot > 1e-12, counted + (x - signal), x)
    elif is_tukey:
        noisy = x + tl.sqrt(shot * signal) * normal
    else:
        noisy = x + tl.sqrt(shot * signal + read) * normal
    if is_tukey:
        noisy += tl.sqrt(read) * _sample_tukey(_sample_bits(key, READ_STREAM)[plane], header)
    elif is_poisson:
        noisy += tl.sqrt(read) * _sample_normal(key, READ_STREAM, plane)
    if is_quantised:
        uniform = _to_uniform(_sample_bits(key, QUANTISATION_STREAM)[plane])
        noisy += tl.load(header + QUANTISATION_STEP) * (uniform - 0.5)
    return noisy


@triton.jit
def sample_row_offsets(
    header: tl.tensor, seed: tl.tensor, image_index: tl.tensor, y: tl.tensor, site: tl.constexpr
) -> tl.tensor:
    """Return a site's bias plus the noise of its pixel rows `y`."""
    normal = _sample_normal((seed, image_index, y), ROW_STREAM, 0)
    return tl.load(header + BIAS + site) + tl.sqrt(tl.load(header + ROW_VARIANCE)) * normal


@triton.jit
def compute_variance(x: tl.tensor, header: tl.tensor, colour: tl.constexpr) -> tl.tensor:
    """Return `Noise.variance` at the values `x`."""
    shot = tl.load(header + SHOT_NOISE + colour)
    return tl.maximum(x, 0.0) * shot + tl.load(header + FLOOR_VARIANCE + colour)
