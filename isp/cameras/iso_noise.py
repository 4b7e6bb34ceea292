"""A sensor's noise as a function of ISO."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from isp.core.noise_model import GAIN_EXPONENTS, DarkFrameTable, Noise
from isp.utils.types import Array

MAX_ISO = 1e7
# Where the ISOs do not determine it: the ISO at which half of the read variance is amplified.
_DEFAULT_CROSSOVER_ISO = 300
_PROPORTIONAL_TERMS = ("shot", "dark_shading", "hot_level")
# Each value needs a lookup table on the fast path, so an interpolated one is rounded to this.
_TUKEY_LAMBDA_STEP = 1 / 256
# The sensor determines these fields of a `Noise`.
_IGNORED_TERMS = ("quantisation_step", "amplification", "iso")


class IsoNoise(NamedTuple):
    """What is known of a `Sensor` at one ISO.

    Attributes:
        iso: The ISO speed.
        noise: The noise as measured in whole counts, so that `read` includes the variance of
            rounding. It has no batch axes. `Noise.dark_shading` holds the dark shading, on a grid
            of the same size at every ISO. A term that is None is interpolated from the other ISOs.
        weight: The relative frequency of this ISO in samples; 0 to use it only for interpolation.
        dark_frames: (n, 4, h, w) planes R, Gr, Gb, B of real dark frames, or of crops of them, with
            black 0 and white 1, minus `noise.bias` and `noise.dark_shading`. At this ISO, random
            crops of them replace the other signal-independent terms. They are kept as float16, and
            tiled for a larger image.
    """

    iso: float
    noise: Noise
    weight: float = 1.0
    dark_frames: Tensor | None = None


def validate_isos(entries: Sequence[IsoNoise]) -> tuple[IsoNoise, ...]:
    """Return copies of `entries` on the CPU, sorted by ISO."""
    entries = sorted(map(_validate_entry, entries), key=lambda entry: entry.iso)
    isos = [entry.iso for entry in entries]
    if not isos or len(set(isos)) < len(isos):
        raise ValueError(f"isos must have at least one entry, and each ISO once, got {isos}")
    grids = (entry.noise.dark_shading for entry in entries)
    grid_shapes = {tuple(grid.shape) for grid in grids if grid is not None}
    if len(grid_shapes) > 1:
        raise ValueError(f"dark_shading must have one shape at every ISO, got {grid_shapes}")
    return tuple(entries)


def _validate_entry(entry: IsoNoise) -> IsoNoise:
    iso, noise, weight, frames = IsoNoise(*entry)
    if not 0 < iso < MAX_ISO:
        raise ValueError(f"iso must be positive and below {MAX_ISO:g}, got {iso}")
    if not isinstance(noise, Noise) or noise.batch_shape:
        raise ValueError(f"the noise at ISO {iso:g} must be an unbatched Noise, got {noise!r}")
    if frames is not None:
        frames = torch.as_tensor(frames).detach().to("cpu", torch.float16, copy=True).contiguous()
        if frames.ndim != 4 or frames.shape[1] != 4 or not frames.numel():
            raise ValueError(
                f"dark_frames at ISO {iso:g} must have shape (n, 4, h, w), "
                f"got {tuple(frames.shape)}"
            )
        if not frames.isfinite().all():
            raise ValueError(f"dark_frames at ISO {iso:g} contain NaN or infinity")
    noise = noise.map(lambda tensor, _: tensor.detach().to("cpu", torch.float32, copy=True))
    return IsoNoise(float(iso), noise, float(weight), frames)


class NoiseTable:
    """Every term of the noise as a piecewise linear function of ISO, or of its square.

    ISO is a gain. So `shot` is linear in ISO, and a variance is linear in its square: one part
    arises before the amplifier, and one after it. Nodes at 0 and `MAX_ISO` extrapolate that.

    Args:
        entries: The result of `validate_isos`.
    """

    def __init__(self, entries: Sequence[IsoNoise]) -> None:
        self._isos = np.array([0, *(entry.iso for entry in entries), MAX_ISO])
        names = {name for entry in entries for name in entry.noise.get_tensors()}
        terms = {
            name: _compute_node_values(name, entries, self._isos)
            for name in sorted(names - set(_IGNORED_TERMS))
        }
        # Where a variance was not measured separately, `read` contains it.
        for name in sorted(names & {"row_variance", "fixed_variance"}):
            is_missing = [getattr(entry.noise, name) is None for entry in entries]
            is_missing = [is_missing[0], *is_missing, is_missing[-1]]
            limit = terms["read"].min(-1) / 2
            terms[name] = np.where(is_missing, np.minimum(terms[name], limit), terms[name])
            terms["read"] -= (terms[name] * is_missing)[:, None]
        self._terms = terms
        self.has_fixed_pattern = any(entry.noise.has_fixed_pattern for entry in entries)
        seeds = (entry.noise.sensor_seed for entry in entries)
        self._template = Noise(
            0,
            0,
            poisson=any(entry.noise.poisson for entry in entries),
            sensor_seed=next((seed for seed in seeds if seed is not None), None),
            whole_counts=True,
            saturates=True,
        )
        frames = {item.iso: item.dark_frames for item in entries if item.dark_frames is not None}
        if frames:
            self._template = self._template.with_values(dark_frames=DarkFrameTable(frames))
        # Most samples are at a measured ISO, for which one lookup replaces the interpolation.
        self._node_terms = {name: values.astype(np.float32) for name, values in terms.items()}

    def interpolate_noise(self, iso: Array, ratio: Array | None = None) -> Noise:
        """Return the noise at each `iso` (...), amplified by each `ratio` (...)."""
        upper = self._isos.searchsorted(iso.clip(max=MAX_ISO))
        if (self._isos[upper] == iso).all():
            terms = {name: values[upper] for name, values in self._node_terms.items()}
        else:
            terms = self._interpolate_terms(iso, upper)
        if ratio is not None:
            for name, values in terms.items():
                factor = ratio ** GAIN_EXPONENTS.get(name, 0)
                terms[name] = values * _append_axes(factor, values.ndim)
            terms["amplification"] = ratio
        if self._template.dark_frames is not None:
            terms["iso"] = iso
        tensors: dict[str, Any] = {
            name: torch.from_numpy(np.array(values, np.float32)) for name, values in terms.items()
        }
        return self._template.with_values(**tensors)

    def _interpolate_terms(self, iso: Array, upper: Array) -> dict[str, Array]:
        start, stop = self._isos[upper - 1], self._isos[upper]
        weights = {n: (iso**n - start**n) / (stop**n - start**n) for n in (1, 2)}
        terms = {}
        for name, nodes in self._terms.items():
            below, above = nodes[upper - 1], nodes[upper]
            weight = _append_axes(weights[_get_iso_exponent(name)], np.ndim(below))
            terms[name] = below + weight * (above - below)
            if name == "tukey_lambda":
                rounded = np.trunc(terms[name] / _TUKEY_LAMBDA_STEP) * _TUKEY_LAMBDA_STEP
                terms[name] = np.where(weight == 1, above, rounded)
        return terms


def _get_iso_exponent(name: str) -> int:
    return 2 if GAIN_EXPONENTS.get(name) == 2 else 1


def _append_axes(values: Array, ndim: int) -> Array:
    return np.reshape(values, np.shape(values) + (1,) * (ndim - np.ndim(values)))


def _compute_node_values(name: str, entries: Sequence[IsoNoise], node_isos: Array) -> Array:
    """Return the values (nodes, ...) of a term at `node_isos`, from the entries that have it."""
    measured = [entry for entry in entries if getattr(entry.noise, name) is not None]
    isos = np.array([entry.iso for entry in measured])
    values = np.array([getattr(entry.noise, name).numpy() for entry in measured], np.float64)
    exponent = _get_iso_exponent(name)
    # The part of the first and of the last value that follows the gain.
    amplified_parts = values[[0, -1]] * (name in _PROPORTIONAL_TERMS)
    if exponent == 2:
        amplified_parts = np.array([_estimate_amplified_part(isos, values, end) for end in (0, -1)])
    at_zero = values[0] - amplified_parts[0]
    at_maximum = values[-1] + amplified_parts[1] * ((MAX_ISO / isos[-1]) ** exponent - 1)
    extended = np.array([at_zero, *values, at_maximum]).reshape(len(isos) + 2, -1)
    positions = np.array([0, *isos, MAX_ISO]) ** exponent
    columns = [np.interp(node_isos**exponent, positions, column) for column in extended.T]
    table: Array = np.stack(columns, -1).reshape(len(node_isos), *values.shape[1:])
    return table


def _estimate_amplified_part(isos: Array, variances: Array, end: int) -> Array:
    """Return `a * iso**2` of the variance `a * iso**2 + b` at the first or the last ISO."""
    iso, variance = isos[end], variances[end]
    default = variance * iso**2 / (iso**2 + _DEFAULT_CROSSOVER_ISO**2)
    # The slope between ISOs within one stop would be mostly measurement error.
    distances = np.abs(np.log2(isos / iso))
    if distances.max() < 1:
        return np.asarray(default)
    other = np.where(distances >= 1, distances, np.inf).argmin()
    part = (variance - variances[other]) / (1 - (isos[other] / iso) ** 2)
    # A variance that falls with ISO, as at a dual-gain switch, gives no slope.
    return np.asarray(np.where(part > 0, np.minimum(part, variance), default))
