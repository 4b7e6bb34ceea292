"""A simulated sensor that writes DNG files. It shares no code with `isp`, whose fit it checks."""

from dataclasses import dataclass

import cv2
import numpy as np
import tifffile

XYZ_TO_CAMERA = np.array([[0.72, -0.14, -0.06], [-0.45, 1.25, 0.22], [-0.09, 0.17, 0.65]])
SRGB_TO_XYZ = np.array(
    [[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]]
)
DAYLIGHT = (0.3324, 0.3474)
TUNGSTEN = (0.4476, 0.4074)


def compute_neutral(light):
    """Return the camera's RGB of a white surface under the chromaticity `light`; green is 1."""
    x, y = light
    neutral = XYZ_TO_CAMERA @ [x, y, 1 - x - y]
    return neutral / neutral[1]


@dataclass(frozen=True)
class SimulatedSensor:
    """Photons, pixel gains, an amplifier and a converter. Noise is in electrons unless named."""

    model: str = "Simulated One"
    pattern: str = "GRBG"
    black: int = 256
    stated_white: int = 4095
    saturation: int = 3900
    counts_per_electron: float = 0.25  # At ISO 100.
    pixel_noise: float = 2.5
    converter_noise_counts: float = 1.2
    dual_gain_iso: float = np.inf  # From this ISO, `pixel_noise` is halved.
    gain_deviation: float = 0
    row_noise: float = 0
    dark_shading: float = 0  # The offset rises from its negative to this, from left to right.
    tail_degrees: float = np.inf  # Of the Student's t distribution of `pixel_noise`.
    corner_falloff: float = 0
    blur: float = 0.8
    count_step: int = 1

    def compute_variance(self, level, iso):
        """Return the variance in counts at `level` counts above black, in one image."""
        gain = self.counts_per_electron * iso / 100
        floor = (self.get_pixel_noise(iso) ** 2 + self.row_noise**2) * gain**2
        floor += self.converter_noise_counts**2 + 1 / 12
        return gain * level + (self.gain_deviation * level) ** 2 + floor

    def get_pixel_noise(self, iso):
        return self.pixel_noise / (2 if iso >= self.dual_gain_iso else 1)

    def expose_scene(self, scene, iso, rng, light=DAYLIGHT):
        """Return the counts (H, W) for linear sRGB `scene` (H, W, 3), whose 1 saturates green."""
        matrix = XYZ_TO_CAMERA @ SRGB_TO_XYZ
        matrix *= (compute_neutral(light) / matrix.sum(1))[:, None]
        if self.blur:
            scene = cv2.GaussianBlur(scene, (0, 0), self.blur)
        signal = np.empty(scene.shape[:2])
        for index, colour in enumerate(self.pattern):
            site = np.s_[index // 2 :: 2, index % 2 :: 2]
            signal[site] = scene[site] @ matrix["RGB".index(colour)]
        y, x = np.ix_(*(np.linspace(-1, 1, length) for length in signal.shape))
        signal *= 1 - self.corner_falloff * (x**2 + y**2) / 2
        if self.gain_deviation:
            signal *= np.random.default_rng(1).normal(1, self.gain_deviation, signal.shape)
        gain = self.counts_per_electron * iso / 100
        electrons = rng.poisson(signal.clip(0) * (self.saturation - self.black) / gain)
        if np.isfinite(self.tail_degrees):
            read = rng.standard_t(self.tail_degrees, signal.shape)
            read *= np.sqrt(1 - 2 / self.tail_degrees)
        else:
            read = rng.standard_normal(signal.shape)
        offsets = rng.normal(0, self.row_noise, y.shape) + self.dark_shading * x
        counts = gain * (electrons + self.get_pixel_noise(iso) * read + offsets) + self.black
        counts += rng.normal(0, self.converter_noise_counts, signal.shape)
        return counts.round().clip(0, self.saturation).astype(np.uint16) * self.count_step

    def write_dng(self, path, counts, iso, light=DAYLIGHT):
        def encode_rationals(values):
            return [part for value in np.ravel(values) for part in (round(value * 10000), 10000)]

        tags = [
            (50706, "B", 4, (1, 4, 0, 0)),
            (50708, "s", 0, self.model),
            (33421, "H", 2, (2, 2)),
            (33422, "B", 4, ["RGB".index(colour) for colour in self.pattern]),
            (50714, "I", 1, self.black * self.count_step),
            (50717, "I", 1, self.stated_white * self.count_step),
            (50721, "2i", 9, encode_rationals(XYZ_TO_CAMERA)),
            (50728, "2I", 3, encode_rationals(compute_neutral(light))),
            *([(34855, "H", 1, iso)] if iso else []),
        ]
        tifffile.imwrite(path, counts, photometric="cfa", extratags=tags, metadata=None)

    def capture_file(self, path, scene, iso, rng, light=DAYLIGHT):
        """Expose `scene`, write it to `path`, and return that."""
        self.write_dng(path, self.expose_scene(scene, iso, rng, light), iso, light)
        return path
