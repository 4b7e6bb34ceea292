"""The kernel that samples the noise which is independent between pixels.

Each random number is a hash of its position and a key. So the loops vectorise, and the result does
not depend on the thread count.
"""

from typing import Any

import numpy as np
from numpy import float32, int32, uint32, uint64

from isp.backends.cpu.kernels.common import apply_lut
from isp.backends.cpu.numba_compat import compile_allocating, compile_fused
from isp.utils.types import Array, FloatArray, IntArray

CHUNK_SIZE = 1024  # Values sampled together, in buffers that fit the first-level cache.
MIN_ASYMPTOTIC_MEAN = 16  # Below this mean electron count, the distribution is summed exactly.
_TERMS_PER_PASS = 4  # Of that sum, between a load and a store.


@compile_fused
def _fill_bits(bits: Array, key: Any, stream: Any) -> None:
    """Fill uint32 `bits`: SplitMix64 gives the stream its keys, and a 32-bit hash the values."""
    state = uint64(key) + uint64(stream + 1) * uint64(0x9E3779B97F4A7C15)
    state = (state ^ (state >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> uint64(27))) * uint64(0x94D049BB133111EB)
    state ^= state >> uint64(31)
    low_key, high_key = uint32(state), uint32(state >> uint64(32))
    for i in range(uint64(len(bits))):
        x = uint32(uint32(uint32(i) + low_key) * uint32(0x9E3779B1))
        x = uint32(uint32(x ^ (x >> uint32(16)) ^ high_key) * uint32(0x21F0AAAD))
        x = uint32(uint32(x ^ (x >> uint32(15))) * uint32(0x735A2D97))
        bits[i] = x ^ (x >> uint32(15))


@compile_fused
def _to_uniform(bits: Any) -> Any:
    """Return a uniform number in (0, 1], as fine as 2^-32 next to 0."""
    return (float32(int32(bits >> uint32(1))) + float32(0.5)) * float32(2.0**-31)


@compile_fused
def compute_log(x: Any) -> Any:
    """The natural log, from the exponent's bits and a series; the library's is not vectorised."""
    bits = int32(float32(x).view(int32))
    exponent = int32(int32(bits - int32(0x3F3504F3)) >> int32(23))
    mantissa = int32(bits - int32(exponent << int32(23))).view(float32)
    s = (mantissa - float32(1)) / (mantissa + float32(1))
    t = s * s
    series = float32(2) + t * (float32(2 / 3) + t * (float32(2 / 5) + t * float32(2 / 7)))
    return s * series + float32(exponent) * float32(np.log(2))


@compile_fused
def _fill_normal(normal: FloatArray, bits: Array, key: Any, stream: Any) -> None:
    """Fill a chunk with standard normal numbers (Box and Muller), out to 6.6 sigma."""
    _fill_bits(bits, key, stream)
    half = uint64(CHUNK_SIZE // 2)
    for i in range(half):
        radius = np.sqrt(max(float32(-2) * compute_log(_to_uniform(bits[i])), float32(0)))
        angle = float32(int32(bits[i + half])) * float32(np.pi * 2.0**-32)  # Half of it.
        t = angle * angle
        sine, cosine = float32(1), float32(1)
        for n in range(10, 0, -2):
            sine = float32(1) - sine * t * float32(1 / (n * (n + 1)))
            cosine = float32(1) - cosine * t * float32(1 / (n * (n - 1)))
        sine *= angle
        normal[i] = radius * float32(2) * sine * cosine
        normal[i + half] = radius * (cosine * cosine - sine * sine)


@compile_fused
def _sample_large_poisson(x: FloatArray, output: FloatArray, shot: Any, normal: FloatArray) -> None:
    """Set `output` to Poisson counts of `x / shot`, times `shot`.

    This is for large means: it uses the quantile's expansion about the normal one (Giles 2016).
    """
    electrons_per_unit = float32(1) / shot
    for i in range(uint64(len(x))):
        mean, z = max(x[i] * electrons_per_unit, float32(MIN_ASYMPTOTIC_MEAN)), normal[i]
        root, t = np.sqrt(mean), z * z
        correction = (t * (t * float32(1 / 270) + float32(7 / 810)) - float32(8 / 405)) / root
        correction = (correction - z * (t + float32(2)) * float32(1 / 72)) / root
        count = np.floor(mean + (root * z + (t + float32(2)) * float32(1 / 6) + correction))
        output[i] = max(count, float32(0)) * shot


@compile_fused
def _sample_small_poisson(
    x: FloatArray, output: FloatArray, shot: Any, bits: Array, indices: Array, scratch: Array
) -> None:
    """Where the mean is small, sum the distribution until it passes a uniform number.

    Values below black are kept. They and their `bits` are gathered first, since they are often few.
    """
    limit = shot * float32(MIN_ASYMPTOTIC_MEAN)
    active_count = 0
    for i in range(uint64(len(x))):
        active_count += not x[i] >= limit
    if not active_count:
        return
    means, remainders, terms, electrons = scratch[0], scratch[1], scratch[2], scratch[3]
    count = uint64(0)
    for i in range(uint64(len(x))):
        indices[count] = i
        count += uint64(not x[i] >= limit)
    for i in range(count):
        value = x[indices[i]]
        means[i], bits[i] = value / shot if value > 0 else 0.0, bits[indices[i]]
    for i in range(count):
        terms[i], electrons[i] = 1.0, 0.0
        # The exponential as a series, squared six times. It errs low, so the sum always ends.
        exponential = 1.0
        for n in range(10, 0, -1):
            exponential = 1.0 + exponential * means[i] * (1 / (64 * n))
        for _ in range(6):
            exponential *= exponential
        remainders[i] = (int32(bits[i] >> uint32(1)) + 0.5) * 2.0**-31 * exponential - 1.0
    term_index = 0
    while active_count:
        active_count = 0
        for i in range(count):
            term, remainder, total = terms[i], remainders[i], electrons[i]
            for n in range(1, _TERMS_PER_PASS + 1):
                total += 1.0 if remainder > 0 else 0.0
                term *= means[i] * (1 / (term_index + n))
                remainder -= term
            terms[i], remainders[i], electrons[i] = term, remainder, total
            active_count += remainder > 0
        term_index += _TERMS_PER_PASS
    for i in range(count):
        output[indices[i]] = float32(electrons[i]) * shot + min(x[indices[i]], float32(0))


@compile_allocating
def add_noise(
    source: FloatArray,
    destination: FloatArray,
    colours: IntArray,
    shot: FloatArray,
    read: FloatArray,
    is_poisson: bool,
    read_lut: FloatArray,
    step: float,
    key: int,
    start_chunk: int,
    stop_chunk: int,
) -> None:
    """Fill a range of chunks of each of the flat planes `destination` (C, n) from `source`.

    `read_lut` is a float table for a variance of 1, or empty for Gaussian read noise.
    """
    bits, indices = np.empty(CHUNK_SIZE, uint32), np.empty(CHUNK_SIZE, uint32)
    samples, scratch = np.empty(CHUNK_SIZE, float32), np.empty((4, CHUNK_SIZE))
    for plane in range(len(colours)):
        shot_level, read_variance = shot[colours[plane]], read[colours[plane]]
        uses_poisson = is_poisson and shot_level > 1e-12
        is_read_separate = uses_poisson or read_lut.size > 0
        merged_variance = float32(0 if is_read_separate else read_variance)
        sigma = np.sqrt(read_variance)
        for chunk in range(start_chunk, stop_chunk):
            x = source[plane, chunk * CHUNK_SIZE : (chunk + 1) * CHUNK_SIZE]
            output = destination[plane, chunk * CHUNK_SIZE : (chunk + 1) * CHUNK_SIZE]
            stream, count = (chunk * 4 + plane) * 4, uint64(len(x))
            _fill_normal(samples, bits, key, stream)
            if uses_poisson:
                _fill_bits(bits, key, stream + 1)
                _sample_large_poisson(x, output, shot_level, samples)
                _sample_small_poisson(x, output, shot_level, bits, indices, scratch)
            else:
                for i in range(count):
                    variance = shot_level * max(x[i], float32(0)) + merged_variance
                    output[i] = x[i] + np.sqrt(variance) * samples[i]
            if read_lut.size:
                _fill_bits(bits, key, stream + 2)
                for i in range(uint64(CHUNK_SIZE)):
                    # Only the lower tail, where floats are finest; a sign is added below.
                    samples[i] = float32(0.5) * _to_uniform(bits[i])
                apply_lut(read_lut, 0, samples, indices)
                for i in range(count):
                    output[i] += samples[i] * (sigma if bits[i] & uint32(1) else -sigma)
            elif is_read_separate:
                _fill_normal(samples, bits, key, stream + 2)
                for i in range(count):
                    output[i] += sigma * samples[i]
            if step:
                _fill_bits(bits, key, stream + 3)
                for i in range(count):
                    output[i] += float32(step) * (_to_uniform(bits[i]) - float32(0.5))
