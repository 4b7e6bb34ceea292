"""`fit_sensor`: from RAW files to a `Sensor`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from isp.cameras.camera import Camera
from isp.cameras.iso_noise import IsoNoise
from isp.cameras.sensor_profile import Light, Sensor
from isp.core.shot import Shot
from isp.io.extensions import get_raw_suffixes
from isp.noise.frames import UNKNOWN_CAMERA_NAME, Frames
from isp.sensor_fitting.calibration_frames import build_shading
from isp.sensor_fitting.exposure import PERCENTILES, fit_exposure
from isp.sensor_fitting.iso_noise import fit_iso_noise
from isp.sensor_fitting.lights import compute_locus, estimate_locus, mix_lights
from isp.sensor_fitting.measurements import Measurements
from isp.sensor_fitting.photos import (
    BLURS,
    Photos,
    PhotoStatistics,
    load_reference_statistics,
    measure_photos,
)
from isp.sensor_fitting.report import Report, format_list
from isp.sensor_fitting.sharpness import SHARPNESS_QUANTILE, compute_sharpness
from isp.sensor_fitting.sources import BARE_CAMERA_NAME, SourceReader, list_sources
from isp.stages import LensShading, Levels
from isp.utils.types import ProgressCallback

MIN_MEAN_COUNTS = 0.25
MIN_SCENE_COUNT = 5  # With fewer images, the report warns that the scenes dominate.


def fit_sensor(
    images: Frames,
    *,
    dark: Frames = (),
    flat: Frames = (),
    photos: Photos | None = None,
    iso: float | None = None,
    name: str | None = None,
    progress: ProgressCallback | None = None,
    **read_options: Any,
) -> Sensor:
    """Measure a sensor from its RAW files alone. The result is accepted wherever a camera is.

    Args:
        images: Ordinary Bayer images from one camera, at any ISOs: RAW files, directories or `Raw`
            objects. They give the levels, lights, exposures, noise and blur.
        dark: Frames without light, preferably two or more at each ISO. They give the dark shading,
            row noise and tails, and crops of them are kept for sampling.
        flat: Frames of an evenly lit surface. They give the lens shading if the files have no gain
            map, and improve the noise.
        photos: Files or directories of the sRGB photographs that RAW will be synthesised from. The
            exposure and the blur are relative to them; by default to ordinary photographs.
        iso: The ISO of the frames that state none.
        name: By default the model that the files state.
        progress: Called after each frame.
        **read_options: Arguments of `isp.read_raw`, for the files that have no metadata.

    Returns:
        The sensor. Its `report` says what was measured, and what the files do not determine.

    Raises:
        ValueError: If there are no images; if the frames are from several cameras, not Bayer,
            black, or without measurable white noise; or if a dark frame is not dark.
    """
    if iso is not None and not 0 < iso < np.inf:
        raise ValueError(f"iso must be positive, got {iso}")
    read_options = {key: value for key, value in read_options.items() if value is not None}
    has_sensor = not read_options.keys().isdisjoint({"pattern", "camera"})
    suffixes = get_raw_suffixes("size" in read_options, has_sensor)
    image_sources, dark_sources, flat_sources = (
        list_sources(frames, parameter, suffixes)
        for parameter, frames in {"images": images, "dark": dark, "flat": flat}.items()
    )
    if not image_sources:
        raise ValueError("images is empty; pass at least one RAW image of an ordinary scene")
    statistics = load_reference_statistics() if photos is None else measure_photos(photos)
    reader = SourceReader(read_options, iso)
    measurements = Measurements(image_sources, dark_sources, flat_sources, reader, progress)
    _check_signal(measurements)

    report = Report()
    camera = _build_camera(measurements, report)
    lights = _fit_lights(measurements, report)
    isos = fit_iso_noise(measurements, report)
    if name is None:
        has_model = camera.name.split(" ")[0] not in (UNKNOWN_CAMERA_NAME, BARE_CAMERA_NAME)
        name = camera.name if has_model else "sensor"
    description = f"Fitted to {len(image_sources)} RAW images."
    sensor = Sensor(camera, isos, lights, exposure=1, name=name, description=description)
    arguments = _fit_exposure(sensor, measurements, statistics, report)
    blur = _fit_blur(isos, measurements, statistics, report)
    if reader.is_quad_bayer:
        report.measured.append("Quad Bayer: the noise is that before remosaicking or binning.")
        report.undetermined.append(
            "Optical blur of quad Bayer: it is measured after remosaicking, which underestimates "
            "it, most of all in noisy images."
        )
    if len(image_sources) < MIN_SCENE_COUNT:
        report.undetermined.append(
            f"Typical exposure and blur: with fewer than {MIN_SCENE_COUNT} images, they mostly "
            "describe those scenes."
        )
    if photos is None:
        report.undetermined.append(
            "The brightness and sharpness of your photographs: exposure and blur assume ordinary "
            "ones. Pass photos= (--photos) to measure them."
        )
    return sensor.replace(**arguments, optical_blur=blur, report=str(report))


def _check_signal(measurements: Measurements) -> None:
    level = np.mean([image.mean_colour[1] for image in measurements.images])
    counts = level * measurements.levels.count_range / measurements.levels.step
    if counts < MIN_MEAN_COUNTS:
        raise ValueError(
            f"the images are black: their mean green is {counts:.2g} counts above the black level. "
            "Check that level, and pass dark frames as dark= (--dark)"
        )


def _build_camera(measurements: Measurements, report: Report) -> Camera:
    """Return a camera with the pattern, the levels and the lens shading of the sensor."""
    source = measurements.camera
    black, white, step, saturated_count = measurements.levels
    black_text, white_text = (format_list(np.unique(level).tolist()) for level in (black, white))
    report.measured.append(f"Pattern {source.shot.bayer_pattern}, black level {black_text}.")
    if saturated_count:
        report.measured.append(f"Saturation at {white_text} counts (files: {saturated_count}).")
    else:
        report.undetermined.append(
            f"Saturation: no file reaches it, so it is the stated white level of {white_text}. "
            "Add an overexposed image."
        )
    if step > 1:
        report.measured.append(
            f"The counts are {step} apart, so the profile's levels are those divided by {step}."
        )

    shading = next((stage for stage in source if isinstance(stage, LensShading)), LensShading())
    if (shading.gains != 1).any():
        report.measured.append(f"Lens shading of up to {shading.gains.max():.2f}, as first stated.")
    elif measurements.flat_grid is not None:
        shading = build_shading(measurements.flat_grid)
        report.measured.append(
            f"Lens shading of up to {shading.gains.max():.2f}, from flat frames."
        )
    else:
        report.undetermined.append(
            "Lens shading: the files have no gain map, so there is none. Add flat frames "
            "(flat=, --flat)."
        )
    if measurements.unusable_flats:
        report.undetermined.append(
            f"Lens shading from {format_list(measurements.unusable_flats)}: too dark, saturated or "
            "uneven, so only their noise is used."
        )
    return Camera(
        {"levels": Levels(black / step, white / step), "shading": shading},
        shot=Shot(pattern=source.shot.bayer_pattern),
        name=source.name,
        pixel_aspect=source.pixel_aspect,
    )


def _fit_lights(measurements: Measurements, report: Report) -> list[Light]:
    images = measurements.images
    balanced = [image for image in images if image.white_balance is not None]
    if balanced:
        images = balanced
        gains = np.array([image.white_balance for image in images])
    else:
        gains = 1 / np.array([image.mean_colour for image in images]).clip(1e-6)
        report.undetermined.append(
            "White balance: the files state none, so each scene is assumed to be grey on average."
        )
    has_matrix = not np.allclose(images[0].matrix, np.eye(3))
    locus = compute_locus(measurements.calibration) if has_matrix else None
    if locus is None:
        locus = estimate_locus(gains, images[0].matrix if has_matrix else None)
        report.undetermined.append(
            f"{'White balance under other lights' if has_matrix else 'Colour matrices and lights'}"
            ": the files have no colour calibration, so they are those of a typical sensor, "
            "shifted to the files' white balance."
        )
    typical_matrix = np.mean([light.matrix for light in locus], 0)
    files = [
        Light(white_balance, image.matrix if has_matrix else typical_matrix)
        for white_balance, image in zip(gains, images, strict=True)
    ]
    lights = mix_lights(files, locus)
    red, _, blue = np.sort(gains / gains[:, 1:2], 0)[[0, -1]].T
    report.measured.append(
        f"White balance: red gains of {red[0]:.2f} to {red[1]:.2f}, and blue gains of "
        f"{blue[0]:.2f} to {blue[1]:.2f}. Standard daylight, tungsten, fluorescent and LED lights "
        f"get {sum(light.weight for light in lights[-len(locus) :]):.0%} of the samples."
    )
    return lights


def _fit_exposure(
    sensor: Sensor, measurements: Measurements, photos: PhotoStatistics, report: Report
) -> dict[str, Any]:
    """Return the arguments `exposure` and `tone_offset` of the sensor."""
    quantiles = [
        image.green_quantiles * measurements.levels.get_scale(image.levels)
        for image in measurements.images
    ]
    fit = fit_exposure(quantiles, sensor.camera, photos)
    measured, predicted = (
        ", ".join(f"{value:.3g}" for value in values[np.isin(PERCENTILES, (1, 50, 99))])
        for values in (fit.measured, fit.predicted)
    )
    report.measured.append(
        f"Exposure: gains of {fit.quantiles[0]:.3g} to {fit.quantiles[-1]:.3g}. Green's 1st, 50th "
        f"and 99th percentiles are {measured} in the files, and {predicted} from photographs."
    )
    return {"exposure": fit.quantiles.round(4).tolist(), "tone_offset": fit.tone_offset.round(4)}


def _fit_blur(
    isos: Sequence[IsoNoise], measurements: Measurements, photos: PhotoStatistics, report: Report
) -> float:
    """Return the blur that gives the photographs the sharpness of the images."""
    noises = {entry.iso: entry.noise for entry in isos}
    values = []
    for image in measurements.images:
        noise = noises.get(image.iso, isos[0].noise)
        scale = measurements.levels.get_scale(image.levels)
        shot, floor = float(noise.shot[1]) / scale, float(noise.floor[1]) / scale**2
        if (sharpness := compute_sharpness(image.edges, shot, floor)) is not None:
            values.append(sharpness)
    if not values:
        report.undetermined.append("Optical blur: no edges exceed the noise, so there is none.")
        return 0
    sharpness = float(np.quantile(values, SHARPNESS_QUANTILE))
    blur = round(float(np.interp(-sharpness, -photos.sharpness, BLURS)), 2)
    if blur < BLURS[-1]:
        report.measured.append(f"Optical blur of {blur} pixels, beyond that of the photographs.")
    else:
        report.undetermined.append(
            f"Optical blur: the images have no edges sharper than the limit of {blur} pixels, "
            "which is used. Add images that are in focus."
        )
    return blur
