"""Scenes and files of a simulated sensor that shares no code with `isp`."""

import cv2
import numpy as np

from benchmarks.sensor_simulator import DAYLIGHT, SimulatedSensor

SENSOR = SimulatedSensor()
SIZE = (192, 256)


def create_scene(rng, size=SIZE):
    """Return linear sRGB (H, W, 3): patches from deep shadow to white, a quarter textured."""
    grid_shape = (size[0] // 32, size[1] // 32)
    colours = rng.uniform(0.05, 1, (*grid_shape, 1)) ** 2.2 * rng.uniform(0.7, 1, (*grid_shape, 3))
    is_textured = rng.random((*grid_shape, 1)) < 0.25
    colours, is_textured = (x.repeat(32, 0).repeat(32, 1) for x in (colours, is_textured))
    texture = cv2.GaussianBlur(rng.normal(0, 0.3, size), (0, 0), 1)[..., None]
    return (colours * (1 + is_textured * texture)).astype(np.float32)


def capture_scenes(directory, isos, simulated=SENSOR, white=0.6, light=DAYLIGHT, size=SIZE):
    """Write one file for each of `isos`, each of another scene, and return `directory`."""
    directory.mkdir(exist_ok=True)
    rng = np.random.default_rng(0)
    for index, iso in enumerate(isos):
        scene = white * create_scene(rng, size)
        counts = simulated.expose_scene(scene, iso or 800, rng, light)
        simulated.write_dng(directory / f"{index:02}.dng", counts, iso, light)
    return directory


def capture_uniform_frames(directory, isos, simulated=SENSOR, level=0):
    """Write a dark frame, or a flat frame at `level`, for each of `isos`."""
    directory.mkdir(exist_ok=True)
    rng = np.random.default_rng(2)
    for index, iso in enumerate(isos):
        scene = np.full((*SIZE, 3), level, np.float32)
        simulated.capture_file(directory / f"{index}.dng", scene, iso, rng)
    return directory


def get_undetermined(sensor):
    return sensor.report.partition("Not determined by the files:")[2]
