"""Kovesi's phase congruency, with the parameters that FSIM uses."""

import math
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from isp.core.batching import needs_torch
from isp.metrics.reduction import map_rows, should_chunk

WAVELENGTHS = (6, 12, 24, 48)
ORIENTATION_COUNT = 4
EPSILON = 1e-10


class _FilterBank(NamedTuple):
    """Log-Gabor filters in the frequency domain. Each filter is a radial times an angular term.

    Attributes:
        radial: Shape (wavelengths, H, W).
        angular: Shape (orientations, H, W).
        noise_factors: Per orientation, the noise threshold relative to the median amplitude at
            the finest scale.
    """

    radial: NDArray[np.float32]
    angular: NDArray[np.float32]
    noise_factors: list[float]


def compute_phase_congruency(luma: Tensor, mask: Tensor | None) -> Tensor:
    """Return the phase congruency, in [0, 1], at each pixel of `luma` (B, H, W) in [0, 255].

    The noise threshold is estimated where the weights `mask` (B, 1, H, W) are high, if given.
    """
    spectrum = torch.fft.fft2(luma)[:, None]
    filter_bank = _build_filter_bank(*luma.shape[-2:])
    radial = torch.from_numpy(filter_bank.radial).to(luma)
    angular_filters = torch.from_numpy(filter_bank.angular).to(luma)
    # A large image is transformed along its rows and then its columns, a chunk at a time, into
    # reused buffers. That leaves the maps transposed.
    is_chunked = should_chunk(luma)
    if is_chunked and mask is not None:
        mask = mask.mT.contiguous()
    row_responses = maps = None
    totals = luma.new_zeros(len(luma), 2, *(luma.mT if is_chunked else luma).shape[1:])
    for angular, noise_factor in zip(angular_filters, filter_bank.noise_factors, strict=True):
        if is_chunked:
            row_responses = map_rows(_filter_rows, spectrum, radial, angular, out=row_responses)
            maps = map_rows(_summarise_columns, row_responses.mT, out=maps)
        else:
            maps = _summarise_responses(torch.fft.ifft2(spectrum * (radial * angular)))
        # The finest scale is mostly noise, so its median amplitude estimates the noise energy.
        noise_threshold = noise_factor * _compute_median(maps[:, 2], mask)[:, None, None]
        totals = map_rows(partial(_accumulate_maps, noise_threshold), totals, maps, out=totals)
    congruency = totals[:, 0] / totals[:, 1]
    return congruency.mT if is_chunked else congruency


def _filter_rows(spectrum: Tensor, radial: Tensor, angular: Tensor) -> Tensor:
    responses: Tensor = torch.fft.ifft(spectrum * (radial * angular))
    return responses


def _summarise_columns(row_responses: Tensor) -> Tensor:
    # Gathering the columns before transposing them keeps the transposition in the CPU cache.
    return _summarise_responses(torch.fft.ifft(row_responses.mT.contiguous().mT))


def _summarise_responses(responses: Tensor) -> Tensor:
    """Reduce complex (B, wavelengths, H, W) to (B, 3, H, W).

    The channels are the energy, the summed amplitude and the amplitude at the finest scale.
    """
    even, odd = (part.contiguous() for part in torch.view_as_real(responses).unbind(-1))
    amplitudes = torch.addcmul(even * even + EPSILON, odd, odd).sqrt()
    even_sum = even.sum(1, keepdim=True)
    odd_sum = odd.sum(1, keepdim=True)
    power = even_sum * even_sum + odd_sum * odd_sum
    deviations = torch.addcmul(even * odd_sum, odd, even_sum, value=-1).abs()
    energy = (power - deviations.sum(1, keepdim=True)) / ((power + EPSILON).sqrt() + 1e-4)
    return torch.cat([energy, amplitudes.sum(1, keepdim=True), amplitudes[:, :1]], 1)


def _accumulate_maps(noise_threshold: Tensor, totals: Tensor, maps: Tensor) -> Tensor:
    """Add the energy above the threshold, and the amplitude, to `totals` (B, 2, H, W)."""
    energy, amplitude, _ = maps.unbind(1)
    return totals + torch.stack([(energy - noise_threshold).relu(), amplitude], 1)


def _compute_median(values: Tensor, mask: Tensor | None) -> Tensor:
    """Return the median (B,) of `values` (B, H, W), where `mask` has half its maximum or more."""
    values = values.flatten(1)
    if mask is not None:
        weights = mask.flatten(1)
        values = values.where(weights >= weights.amax(1, keepdim=True) / 2, torch.nan)
    if needs_torch(values):
        return values.nanmedian(-1).values
    # NumPy selects several times faster. It orders NaN last, and this is torch's lower median.
    ranks = [max(int(np.count_nonzero(~np.isnan(row))) - 1, 0) // 2 for row in values.numpy()]
    return values.new_tensor(
        [np.partition(row, rank)[rank] for row, rank in zip(values.numpy(), ranks, strict=True)]
    )


@lru_cache(maxsize=2)
def _build_filter_bank(height: int, width: int) -> _FilterBank:
    frequency_y = _compute_frequencies(height)[:, None]
    frequency_x = _compute_frequencies(width)
    radius = np.hypot(frequency_y, frequency_x)
    angle = np.arctan2(-frequency_y, frequency_x)

    radius[0, 0] = 1  # Avoids log(0) at DC, where `low_pass` is 0.
    low_pass = 1 / (1 + (radius.clip(0.1) / 0.45) ** 30)
    low_pass[0, 0] = 0
    radial = np.stack(
        [
            low_pass * np.exp(np.log(radius * wavelength) ** 2 / (-2 * math.log(0.55) ** 2))
            for wavelength in WAVELENGTHS
        ]
    )
    radial[radial < 1e-12] = 0  # Avoids denormal products, which are very slow.

    angle_step = math.pi / ORIENTATION_COUNT
    angle_sigma = angle_step / 1.2
    angle_offsets = [
        (angle - index * angle_step + math.pi) % math.tau - math.pi
        for index in range(ORIENTATION_COUNT)
    ]
    angular = np.stack([np.exp(offset**2 / (-2 * angle_sigma**2)) for offset in angle_offsets])
    noise_factors = [_compute_noise_factor(radial, window) for window in angular]
    return _FilterBank(radial, angular, noise_factors)


def _compute_frequencies(length: int) -> NDArray[np.float32]:
    """Return the FFT frequencies. As in the reference, they reach 1/2 for an odd `length` too."""
    even_length = length - length % 2
    return (np.fft.fftfreq(length) * length / even_length).astype(np.float32)


def _compute_noise_factor(radial: NDArray[np.float32], angular: NDArray[np.float32]) -> float:
    """Return one orientation's entry of `_FilterBank.noise_factors`."""
    summed_filter = radial.sum(0) * angular
    # By Parseval's theorem, the even filter has the power of the spectrum's symmetric component.
    even_filter = (summed_filter + np.roll(summed_filter[::-1, ::-1], 1, (0, 1))) / 2
    finest_filter = radial[0] * angular
    rayleigh_scale = math.sqrt((even_filter**2).sum() / (finest_filter**2).sum() / math.log(2))
    # The Rayleigh mean plus two standard deviations, divided by Kovesi's empirical 1.7.
    return rayleigh_scale * (math.sqrt(math.pi / 2) + 2 * math.sqrt(2 - math.pi / 2)) / 1.7
