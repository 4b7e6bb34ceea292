"""A simulated low-light sensor in NumPy, which shares no code or noise model with `isp`.

Its read noise is Student's t, its banding is correlated between rows, and its dark signal has a
gradient, amplifier glow, column offsets and hot pixels, with their own shot noise.
"""

import cv2
import numpy as np
import tifffile

FRAME_SIZE = 640
PATTERN = "GRBG"
BLACK, WHITE, ISO = 512, 16383, 12800
COUNTS_PER_ELECTRON = 12.0
UNDEREXPOSURE = 16  # A digital gain of this factor restores the brightness.
READ_STD, READ_DEGREES_OF_FREEDOM = 2.0, 4  # Standard deviations are in electrons.
ROW_STD, COLUMN_STD = 0.6, 0.3
BLUR_STD = 0.7  # In pixels.
XYZ_TO_CAMERA = np.array([[0.99, -0.37, -0.10], [-0.39, 1.28, 0.13], [-0.04, 0.15, 0.50]])
SRGB_TO_XYZ = np.array([[0.412, 0.358, 0.180], [0.213, 0.715, 0.072], [0.019, 0.119, 0.950]])


class LowLightSensor:
    """One sensor, with its fixed pattern."""

    def __init__(self):
        rng = np.random.default_rng(0)
        shape = (FRAME_SIZE, FRAME_SIZE)
        y, x = np.indices(shape) / FRAME_SIZE
        glow = 2.5 * np.exp(-((x - 1) ** 2 + y**2) / 0.1)
        hot_pixels = (rng.random(shape) < 2e-4) * rng.exponential(40, shape)
        self.dark_current = 0.3 + 0.8 * y + glow + hot_pixels
        self.column_offsets = rng.normal(0, COLUMN_STD, FRAME_SIZE)
        self.pixel_gains = rng.normal(1, 0.01, shape)

    def read_out(self, signal, rng, top=0, left=0):
        """Return the counts for a mosaic `signal` (white 1) at (`top`, `left`) on the sensor."""
        height, width = signal.shape
        window = np.s_[top : top + height, left : left + width]
        mean = signal * (WHITE - BLACK) / COUNTS_PER_ELECTRON * self.pixel_gains[window]
        electrons = rng.poisson(mean + self.dark_current[window]) + self.column_offsets[window[1]]
        read_scale = READ_STD * np.sqrt(1 - 2 / READ_DEGREES_OF_FREEDOM)
        electrons += read_scale * rng.standard_t(READ_DEGREES_OF_FREEDOM, signal.shape)
        bands = np.convolve(rng.normal(size=height + 2), [0.4, 0.825, 0.4], "valid")
        electrons += ROW_STD * bands[:, None]
        counts = electrons * COUNTS_PER_ELECTRON + BLACK
        return counts.round().clip(0, WHITE).astype(np.uint16)

    def capture_dark_frame(self, rng):
        return self.read_out(np.zeros((FRAME_SIZE, FRAME_SIZE)), rng)


def load_scene(path):
    """Return a photograph as blurred camera RGB (H, W, 3), metered to protect its highlights."""
    linear = (cv2.imread(str(path))[..., ::-1] / np.float32(255)) ** 2.4
    matrix = XYZ_TO_CAMERA @ SRGB_TO_XYZ
    scene = cv2.transform(
        cv2.GaussianBlur(linear, (0, 0), BLUR_STD), matrix / matrix.sum(1)[:, None]
    )
    return (scene * (0.6 / np.percentile(scene[::4, ::4, 1], 98))).clip(0).astype(np.float16)


def expose_crop(scene, size, rng):
    """Return the noise-free mosaic (`size`, `size`) of a random crop, and the light's colour."""
    top, left = rng.integers(np.array(scene.shape[:2]) - size + 1)
    row_step, column_step = rng.choice([-1, 1], 2)
    crop = scene[top : top + size, left : left + size][::row_step, ::column_step]
    warmth = rng.normal(0, 0.2)
    light = np.array([0.5 * np.exp(warmth), 1, 0.58 * np.exp(-1.2 * warmth)])
    signal = crop * light * np.exp(rng.normal(0, 0.2)) / UNDEREXPOSURE
    mosaic = signal[..., 1].copy()
    mosaic[::2, 1::2], mosaic[1::2, ::2] = signal[::2, 1::2, 0], signal[1::2, ::2, 2]
    return mosaic, light


def pack_planes(mosaic):
    """Return the planes R, Gr, Gb, B (4, H/2, W/2) of a GRBG mosaic."""
    sites = [mosaic[::2, 1::2], mosaic[::2, ::2], mosaic[1::2, 1::2], mosaic[1::2, ::2]]
    return np.stack(sites).astype(np.float32)


def write_dng(path, counts, light=(0.5, 1, 0.58)):
    """Write `counts` with the tags that a camera would write, and no noise profile."""

    def to_rationals(values):
        return tuple(part for value in np.ravel(values) for part in (round(value * 1e6), 10**6))

    tags = [
        (50706, "B", 4, (1, 4, 0, 0)),  # DNGVersion
        (50708, "s", 0, "Simulated low-light sensor"),  # UniqueCameraModel
        (33421, "H", 2, (2, 2)),  # CFARepeatPatternDim
        (33422, "B", 4, tuple(map("RGB".index, PATTERN))),  # CFAPattern
        (34855, "H", 1, ISO),  # ISOSpeedRatings
        (50714, "I", 1, BLACK),  # BlackLevel
        (50717, "I", 1, WHITE),  # WhiteLevel
        (50721, "2i", 9, to_rationals(XYZ_TO_CAMERA)),  # ColorMatrix1
        (50778, "H", 1, 21),  # CalibrationIlluminant1: D65
        (50728, "2I", 3, to_rationals(light)),  # AsShotNeutral
    ]
    extratags = [(*tag, True) for tag in tags]
    tifffile.imwrite(path, counts, photometric="cfa", metadata=None, extratags=extratags)
