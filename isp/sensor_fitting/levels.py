"""The black level, the true saturation and the step between counts of a sensor."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from isp.raw.raw import Raw
from isp.utils.types import Array

MIN_PLATEAU_COUNT = 16  # Noise leaves this many pixels at the maximum only if it is a limit.
MIN_PLATEAU_LEVEL = 0.5
MIN_PLATEAU_RATIO = 3  # Of the pixels at the maximum to those that are one step below it.
SAMPLE_COUNT = 4096
MIN_DISTINCT_COUNT = 8  # Fewer distinct values can have a common divisor by chance.


class LevelSummary(NamedTuple):
    """The levels of one frame, in counts.

    Attributes:
        black: (4,) for R, Gr, Gb and B.
        white: (4,) as `read_raw` gives it.
        saturation: (4,) the level at which the frame clips; None if it does not.
        step: The greatest common divisor of the differences between its counts; 0 if unknown.
    """

    black: Array
    white: Array
    saturation: Array | None
    step: int


class SensorLevels(NamedTuple):
    """The levels of a sensor, in the counts of its files.

    Attributes:
        black: (4,) for R, Gr, Gb and B.
        white: (4,) the true saturation, or else the stated white level.
        step: The difference between adjacent values: 16 for 12 bits that are scaled to 16.
        saturated_count: The number of files that reach saturation.
    """

    black: Array
    white: Array
    step: int
    saturated_count: int

    @property
    def count_range(self) -> float:
        """The mean number of counts from black to white."""
        return float(np.mean(self.white - self.black))

    def get_scale(self, frame: LevelSummary) -> float:
        """Return the factor from the RAW values of `frame` to those of the sensor."""
        return float(np.mean(frame.white - frame.black)) / self.count_range


def summarise_levels(raw: Raw) -> LevelSummary:
    """Measure the levels of an unbatched Bayer frame."""
    levels = raw.camera.sensor_levels
    black, white = (level.double().numpy(force=True) for level in (levels.black, levels.white))
    green = raw.packed[1].float().numpy()
    count_range = white[1] - black[1]
    samples = green[:: max(green.size // SAMPLE_COUNT // green.shape[1], 1) * 8 + 1].ravel()
    samples = samples[(samples > samples.min()) & (samples < samples.max())]
    counts = np.unique(np.rint(samples * count_range + black[1]).astype(int))
    step = int(np.gcd.reduce(np.diff(counts))) if len(counts) >= MIN_DISTINCT_COUNT else 0

    half_step = max(step, 1) / count_range / 2
    maximum = float(green.max())
    saturation = None
    if maximum > MIN_PLATEAU_LEVEL:
        top_count, near_top_count, white_count = (
            int(np.count_nonzero(green > threshold))
            for threshold in (maximum - half_step, maximum - 3 * half_step, 1 - half_step)
        )
        if white_count >= MIN_PLATEAU_COUNT:
            saturation = white
        elif top_count >= max(MIN_PLATEAU_COUNT, MIN_PLATEAU_RATIO * (near_top_count - top_count)):
            saturation = np.full(4, np.rint(maximum * count_range + black[1]))
    return LevelSummary(black, white, saturation, step)


def fit_levels(frames: Sequence[LevelSummary]) -> SensorLevels:
    """Return the medians of the frames' levels. White is that of the saturated ones, if any."""
    saturations = [frame.saturation for frame in frames if frame.saturation is not None]
    whites = saturations or [frame.white for frame in frames]
    return SensorLevels(
        np.median([frame.black for frame in frames], 0),
        np.quantile(whites, 0.5, axis=0, method="lower"),
        max(int(np.gcd.reduce([frame.step for frame in frames])), 1),
        len(saturations),
    )
