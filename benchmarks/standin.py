"""Simulate phone pairs: python -m benchmarks.standin OUT PHOTO... [--shots 2] [--strong]

Writes the DNG and JPEG pairs of the "stand-in phone" from any photographs. The sensor is simulated
(metering, illuminant, colour shading, noise). RawTherapee renders the JPEG with local tone mapping,
sharpening and noise reduction, so the ISP to be inverted is independent of this project.
"""

import argparse
import configparser
import subprocess
import tempfile
import zlib
from pathlib import Path

import cv2
import numpy as np
import torch

import isp
from isp.io.image_input import as_array
from isp.stages import ColourMatrix, Gamma, LensShading, Levels, WhiteBalance

WIDTH, HEIGHT = 640, 480
# Adobe's matrix for the Galaxy S7, as LibRaw has it.
MATRIX = ColourMatrix.from_xyz(
    [[0.9927, -0.3704, -0.1024], [-0.3935, 1.2758, 0.1257], [-0.0389, 0.1512, 0.4993]]
)
SHADING = LensShading.radial(np.square([1.42, 1.38, 1.36]), WIDTH / HEIGHT, nodes=65)
# The DNG metadata includes neither the lens shading nor the digital gain.
CAMERA = isp.standard_camera(name="stand-in", levels=Levels(64, 1023), matrix=MATRIX)


def build_processing_profile(strong):
    """Return RawTherapee's processing profile, keyed by section."""
    highlights, shadows, contrast = (50, 55, 0.3) if strong else (25, 30, 0.15)
    return {
        "Version": {"AppVersion": 5.9, "Version": 349},
        "Exposure": {
            "Auto": "false",
            "HighlightCompr": 60,
            "CurveMode": "FilmLike",
            "Curve": "1;0;0;0.15;0.13;0.45;0.54;0.78;0.88;1;1;",
        },
        "Shadows & Highlights": {
            "Enabled": "true",
            "Highlights": highlights,
            "HighlightTonalWidth": 70,
            "Shadows": shadows,
            "ShadowTonalWidth": 35,
            "Radius": 30,
        },
        "Local Contrast": {
            "Enabled": "true",
            "Radius": 30,
            "Amount": contrast,
            "Darkness": 1,
            "Lightness": 1,
        },
        "Vibrance": {"Enabled": "true", "Pastels": 20, "Saturated": 20},
        "Sharpening": {"Enabled": "true", "Method": "usm", "Radius": 0.8, "Amount": 150},
        "Directional Pyramid Denoising": {"Enabled": "true", "Luma": 15, "Chroma": 15},
        "White Balance": {"Enabled": "true", "Setting": "Camera"},
        "Vignetting Correction": {"Amount": 50, "Radius": 60, "Strength": 1},
        "Distortion": {"Amount": 0},
        "Color Management": {"InputProfile": "(camera)", "OutputProfile": "RTv4_sRGB"},
        "RAW Bayer": {"Method": "rcd", "Border": 0},
    }


def sample_scene(photo, rng):
    """Return a random crop of `photo` (H, W, 3) as linear RGB (3, HEIGHT, WIDTH) with lens blur."""
    photo_height, photo_width = photo.shape[:2]
    zoom = min(photo_width / WIDTH, photo_height / HEIGHT) * rng.uniform(0.7, 1)
    crop_height, crop_width = int(HEIGHT * zoom), int(WIDTH * zoom)
    top = rng.integers(photo_height - crop_height + 1)
    left = rng.integers(photo_width - crop_width + 1)
    crop = photo[top : top + crop_height, left : left + crop_width] / np.iinfo(photo.dtype).max
    linear = Gamma(2.4).decode(torch.from_numpy(crop)).numpy()
    linear = cv2.resize(linear, (WIDTH, HEIGHT), interpolation=cv2.INTER_AREA)
    return torch.from_numpy(cv2.GaussianBlur(linear, (0, 0), 0.6)).permute(2, 0, 1).float()


def compute_white_balance(warmth):
    """Return the RGB gains for an illuminant whose logarithmic colour cast is `warmth`."""
    return np.exp([-warmth, 0, 1.2 * warmth]) / [0.5, 1, 0.58]


def simulate_capture(photo, rng, strong):
    """Return a noisy `Raw`, and the digital gain in stops with which the phone develops it."""
    scene = sample_scene(photo, rng)
    warmth = rng.normal(0, 0.15)
    signal = WhiteBalance().inverse(MATRIX.inverse(scene), isp.Shot(compute_white_balance(warmth)))
    green = signal[1].numpy()
    if strong:  # Centre-weighted metering, which lets highlights clip.
        centre_mean = green[HEIGHT // 4 : -HEIGHT // 4, WIDTH // 4 : -WIDTH // 4].mean()
        exposure = 0.16 / np.sqrt(centre_mean * green.mean())
    else:  # Highlight-priority metering.
        exposure = 0.6 / np.percentile(green, 98)
    exposure *= np.exp(rng.normal(0, 0.05))
    stops = float(np.clip(0.7 * np.log2(0.25 / (exposure * green.mean())), 0, 1.5))
    # Automatic white balance removes only 70% of the colour cast.
    shot = isp.Shot(compute_white_balance(0.7 * warmth))
    raw = isp.Raw(SHADING.inverse(signal * exposure).clamp(min=0), CAMERA, shot).to_pattern("GRBG")
    noise = torch.from_numpy(rng.normal(size=raw.size)).float() * (2e-4 * raw.mosaic + 1e-6).sqrt()
    return raw.replace((raw.mosaic + noise).clamp(max=1)), stops


def write_pairs(photos, output_directory, shots=2, strong=False):
    """Write `shots` DNG and JPEG pairs for each path in `photos` to `output_directory`."""
    output_directory = Path(output_directory)
    with tempfile.TemporaryDirectory() as temporary_directory:
        profile = configparser.ConfigParser()
        profile.optionxform = str  # Keys are case-sensitive.
        profile.read_dict(build_processing_profile(strong))
        for path in map(Path, photos):
            photo = as_array(path)
            for index in range(shots):
                name = f"{path.stem}-{index}.dng"
                rng = np.random.default_rng(zlib.crc32(name.encode()))
                raw, stops = simulate_capture(photo, rng, strong)
                raw.save(output_directory / name)
                raw.save(Path(temporary_directory, name))
                profile["Exposure"]["Compensation"] = f"{stops:.3f}"
                with Path(temporary_directory, f"{name}.pp3").open("w") as file:
                    profile.write(file, space_around_delimiters=False)
        options = ["-q", "-o", output_directory.resolve(), "-S", "-j95", "-js2"]
        dng_paths = sorted(Path(temporary_directory).glob("*.dng"))
        command = ["rawtherapee-cli", *options, "-c", *dng_paths]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory")
    parser.add_argument("photos", nargs="+")
    parser.add_argument("--shots", type=int, default=2, help="pairs per photograph")
    parser.add_argument(
        "--strong",
        action="store_true",
        help="stronger local tone mapping, and centre-weighted metering",
    )
    write_pairs(**vars(parser.parse_args()))
