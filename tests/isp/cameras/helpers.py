"""Constants and sensors that several tests use."""

import torch

import isp

STAGE_NAMES = [
    "levels",
    "shading",
    "white_balance",
    "highlights",
    "demosaic",
    "matrix",
    "look",
    "local_tone",
    "tone",
    "gamma",
]


def create_sensor(dark_frames=None, **options):
    """Return a 12-bit sensor with a gain of ISO / 400 DN, and uneven black levels."""
    levels = isp.stages.Levels([250, 256, 255.5, 262], 4000)
    shading = isp.stages.LensShading.radial(1.5, nodes=3)
    camera = isp.standard_camera(name="test", levels=levels, shading=shading)
    camera.shot = isp.Shot(pattern="GRBG")
    dark_shading = torch.linspace(-2e-3, 4e-3, 24).view(4, 2, 3)
    isos = [
        isp.IsoNoise(100, create_true_noise(100)),
        isp.IsoNoise(400, create_true_noise(400), 0),
        isp.IsoNoise(
            3200, create_true_noise(3200).replace(dark_shading=dark_shading), 3, dark_frames
        ),
    ]
    matrix = [[0.6, 0.3, 0.1], [0.1, 0.7, 0.2], [0, 0.3, 0.7]]
    lights = [isp.Light((2, 1, 1.5), matrix, 4), isp.Light((1.2, 1, 3), torch.eye(3))]
    return isp.Sensor(camera, isos, lights, **options)


def create_true_noise(iso):
    """Return the noise of `create_sensor`: 3 electrons before the amplifier, and 1 DN after it."""
    gain = iso / 400
    return isp.Noise.from_counts(gain, ((3 * gain) ** 2 + 1) ** 0.5, 3744)
