"""`fit_sensor` recovers a simulated sensor from its files."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import isp
from benchmarks.sensor_fit import compute_green_percentiles, compute_variance_errors
from benchmarks.sensor_simulator import DAYLIGHT, TUNGSTEN, compute_neutral
from isp.sensor_fitting.photos import load_reference_statistics
from tests.isp.sensor_fitting.helpers import (
    SENSOR,
    SIZE,
    capture_scenes,
    capture_uniform_frames,
    create_scene,
    get_undetermined,
)

ISOS = (100, 400, 3200) * 4
COUNT_RANGE = SENSOR.stated_white - SENSOR.black


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return capture_scenes(tmp_path_factory.mktemp("raw"), ISOS, white=0.3)


@pytest.fixture(scope="module")
def sensor(directory):
    return isp.fit_sensor(directory)


def synthesise_percentiles(images, sensor):
    sharp = sensor.replace(optical_blur=0)
    return compute_green_percentiles(isp.rgb2raw(torch.stack(images), sharp, seed=0, fast=False))


@pytest.mark.parametrize("iso", [200, 1000, 6400])
def test_variance_is_within_ten_percent_at_unseen_iso(sensor, iso):
    assert abs(compute_variance_errors(sensor, SENSOR, iso)).max() < 0.1


def assert_median_green_matches(sensor, raws):
    colours = torch.tensor(load_reference_statistics().colours).T.reshape(3, 32, 32)
    images = [colours.repeat_interleave(6, 2)] * 32
    expected = compute_green_percentiles(raws)
    assert synthesise_percentiles(images, sensor)[1] == pytest.approx(expected[1], rel=0.25)


def test_median_green_is_within_quarter_for_ordinary_colours(sensor, directory):
    assert_median_green_matches(sensor, map(isp.read_raw, directory.iterdir()))


def test_photos_give_exposure_and_blur(tmp_path):
    rng, paths, images = np.random.default_rng(0), [], []
    for index in range(4):
        # The shift keeps the edges from coinciding with those of the blocks.
        scene = np.roll(create_scene(rng), 4 * index + 3, (0, 1)).clip(0, 1)
        paths.append(SENSOR.capture_file(tmp_path / f"{index}.dng", 0.5 * scene, 100, rng))
        isp.write_image(tmp_path / f"{index}.png", scene ** (1 / 2.2))
        images.append(isp.read_image(tmp_path / f"{index}.png")[:, ::4, ::4])
    sensor = isp.fit_sensor(tmp_path, photos=tmp_path)
    expected = compute_green_percentiles(map(isp.read_raw, paths))
    assert synthesise_percentiles(images * 8, sensor)[1:] == pytest.approx(expected[1:], rel=0.15)
    assert sensor.optical_blur == pytest.approx(SENSOR.blur, abs=0.15)
    assert "your photographs" not in get_undetermined(sensor)


def test_saved_profile_gives_the_same_raw(sensor, tmp_path):
    sensor.save(tmp_path / "sensor.json")
    image = torch.linspace(0, 1, 16).expand(3, 16, 16)
    cameras = (sensor, tmp_path / "sensor.json", sensor.replace(tone_offset=None))
    expected, loaded, without_offset = (
        isp.rgb2raw(image, c, seed=0, fast=False).planes for c in cameras
    )
    assert torch.equal(loaded, expected)
    assert not torch.allclose(without_offset, expected, atol=1e-3)


def test_profile_has_metadata_and_reports_gaps(sensor):
    assert (sensor.name, sensor.camera.shot.pattern) == (SENSOR.model, SENSOR.pattern)
    assert sensor.camera.sensor_levels.black.tolist() == [SENSOR.black] * 4
    assert [(entry.iso, entry.weight) for entry in sensor.isos] == [(100, 4), (400, 4), (3200, 4)]
    assert sensor.get_noise(100).fixed_gain_variance is None
    for gap in ("Saturation", "Lens shading", "Row noise", "above 3200", "400 and 3200"):
        assert gap in get_undetermined(sensor)


@pytest.mark.parametrize(("seen", "unseen"), [(DAYLIGHT, TUNGSTEN), (TUNGSTEN, DAYLIGHT)])
def test_files_of_one_light_allow_the_other(tmp_path, seen, unseen):
    sensor = isp.fit_sensor(capture_scenes(tmp_path, [800] * 2, light=seen))

    def compute_fraction(light):
        gains = np.array([item.white_balance / item.white_balance[1] for item in sensor.lights])
        is_near = abs(gains * compute_neutral(light) - 1).max(1) < 0.01
        return is_near @ [item.weight for item in sensor.lights]

    assert compute_fraction(seen) > 0.5
    assert 0.02 < compute_fraction(unseen) < 0.1


@pytest.mark.parametrize("saturation", [3900, 2700])
def test_saturation_is_that_of_the_files_that_reach_it(tmp_path, saturation):
    simulated = replace(SENSOR, saturation=saturation)
    dim = capture_scenes(tmp_path / "dim", [400] * 2, simulated)
    bright = capture_scenes(tmp_path / "bright", [1600], simulated, white=2)
    sensor = isp.fit_sensor([dim, bright])
    assert sensor.camera.sensor_levels.white.tolist() == [saturation] * 4
    assert abs(compute_variance_errors(sensor, simulated, 800)[2:]).max() < 0.1


def test_read_noise_survives_clipping_at_black(tmp_path):
    simulated = replace(SENSOR, black=0)
    sensor = isp.fit_sensor(capture_scenes(tmp_path, [6400] * 4, simulated, white=0.03))
    assert abs(compute_variance_errors(sensor, simulated, 6400)[:3]).max() < 0.1


def test_counts_that_are_scaled_up_keep_their_step(tmp_path):
    sensor = isp.fit_sensor(capture_scenes(tmp_path, [400] * 2, replace(SENSOR, count_step=16)))
    assert sensor.camera.sensor_levels.white.tolist() == [SENSOR.stated_white] * 4


def test_pixel_gains_are_measured_across_scenes_but_not_within_one(tmp_path):
    simulated = replace(SENSOR, gain_deviation=0.02)
    sensor = isp.fit_sensor(capture_scenes(tmp_path / "scenes", [100] * 6, simulated))
    assert float(sensor.get_noise(100).fixed_gain_variance) == pytest.approx(0.02**2, rel=0.15)

    rng = np.random.default_rng(0)
    scene = create_scene(rng) * rng.normal(0.6, 0.012, (*SIZE, 1)).astype(np.float32)
    sharp = replace(SENSOR, blur=0)
    paths = [
        sharp.capture_file(tmp_path / f"{iso}.dng", scene, iso, rng) for iso in (100, 200, 400)
    ]
    assert isp.fit_sensor(paths).get_noise(100).fixed_gain_variance is None


def test_dark_frames_give_rows_tails_shading_and_samples(tmp_path):
    simulated = replace(SENSOR, row_noise=0.8, dark_shading=2, tail_degrees=5)
    images = capture_scenes(tmp_path / "images", [800, 3200] * 2, simulated)
    dark = capture_uniform_frames(tmp_path / "dark", [3200] * 3 + [1600], simulated)
    sensor = isp.fit_sensor(images, dark=dark)
    _, noise, _, frames = sensor.isos[-1]
    electron = 8 / COUNT_RANGE
    assert float(noise.row_variance.sqrt()) == pytest.approx(0.8 * electron, rel=0.15)
    assert float(noise.tukey_lambda) < 0
    edges = noise.dark_shading[..., [0, -1]].mean((0, 1)) / electron
    assert edges.tolist() == pytest.approx([-2, 2], abs=0.2)
    assert frames.shape == (3, 4, SIZE[0] // 2, SIZE[1] // 2)
    assert abs(frames[..., :16].float().mean()) < 0.1 * electron
    for iso in (800, 1600, 3200):
        assert abs(compute_variance_errors(sensor, simulated, iso)).max() < 0.1
    assert "tails at ISO 800:" in get_undetermined(sensor)
    assert "fixed pattern at ISO 1600:" in get_undetermined(sensor)


def test_dark_frames_that_are_clipped_give_only_read_variance(tmp_path):
    simulated = replace(SENSOR, black=0)
    images = capture_scenes(tmp_path / "images", [1600], simulated)
    sensor = isp.fit_sensor(
        images, dark=capture_uniform_frames(tmp_path / "dark", [1600] * 2, simulated)
    )
    assert sensor.isos[0].dark_frames is None
    assert abs(compute_variance_errors(sensor, simulated, 1600)).max() < 0.1
    assert "clips it at black" in get_undetermined(sensor)


def test_flat_frames_give_shading(tmp_path):
    simulated = replace(SENSOR, corner_falloff=0.5)
    images = capture_scenes(tmp_path / "images", [400], simulated)
    flats = [capture_uniform_frames(tmp_path / str(x), [400], simulated, x) for x in (0.5, 3)]
    sensor = isp.fit_sensor(images, flat=flats)
    assert sensor.camera["shading"].gains[:, 0, 0].tolist() == pytest.approx([2] * 4, rel=0.06)
    assert f"Lens shading from {flats[1] / '0.dng'}" in get_undetermined(sensor)


def test_arrays_without_metadata_report_every_assumption():
    rng = np.random.default_rng(0)
    arrays = [SENSOR.expose_scene(0.6 * create_scene(rng), 800, rng) for _ in range(3)]
    raws = [isp.read_raw(counts, pattern="GRBG", black=256, white=3900) for counts in arrays]
    sensor = isp.fit_sensor(raws)
    for gap in ("ISO: the files state none", "grey on average", "Colour matrices", "fewer than 5"):
        assert gap in get_undetermined(sensor)
    gains = sensor.lights[0].white_balance
    assert gains / gains[1] == pytest.approx(1 / compute_neutral(DAYLIGHT), rel=0.05)
    assert isp.fit_sensor(raws, iso=800).isos[0].iso == 800
    assert_median_green_matches(sensor, raws)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": "Other"}, r"camera: .*00.dng has 'Simulated One' and .*other.*has 'Other'"),
        ({"count_step": 4}, "differ in bit depth"),
    ],
)
@pytest.mark.parametrize("parameter", ["images", "dark"])
def test_files_of_another_camera_are_refused_by_name(tmp_path, changes, message, parameter):
    images = capture_scenes(tmp_path / "images", [400], size=(64, 64))
    other = capture_scenes(tmp_path / "other", [400], replace(SENSOR, **changes), 0, size=(64, 64))
    arguments = {"images": [images, other]} if parameter == "images" else {"dark": other}
    with pytest.raises(ValueError, match=message):
        isp.fit_sensor(**{"images": images} | arguments)


def test_unusable_input_is_refused(tmp_path, directory):
    image = directory / "00.dng"
    smooth = isp.Raw(torch.linspace(0, 0.5, 256).expand(1, 256, 256))
    generator = torch.Generator().manual_seed(0)
    constant_noise = smooth.replace(
        smooth.mosaic + 0.01 * torch.randn(1, 256, 256, generator=generator)
    )
    black = capture_uniform_frames(tmp_path / "black", [400])
    bright = capture_uniform_frames(tmp_path / "bright", [400], level=0.5)
    (tmp_path / "empty").mkdir()
    for arguments, message in [
        ({"images": []}, "images is empty"),
        ({"images": tmp_path / "empty"}, "found no RAW files"),
        ({"images": isp.Raw(torch.rand(3, 64, 64))}, r"images\[0\] is linear RGB"),
        ({"images": isp.Raw(torch.rand(1, 32, 64))}, "too small"),
        ({"images": smooth}, "do not determine the noise"),
        ({"images": constant_noise}, "do not determine the shot noise"),
        ({"images": black}, "images are black"),
        ({"images": image, "dark": bright}, "0.dng is not a dark frame"),
        ({"images": image, "iso": -1}, "iso must be positive"),
    ]:
        with pytest.raises(ValueError, match=message):
            isp.fit_sensor(**arguments)


def test_quad_bayer_files_give_the_noise_before_remosaicking(directory, tmp_path):
    for path in sorted(directory.iterdir())[2::3]:
        isp.QuadRaw(isp.read_raw(path)).save(tmp_path / path.name)
    sensor = isp.fit_sensor(tmp_path)
    assert abs(compute_variance_errors(sensor, SENSOR, 3200)).max() < 0.05
    assert "Optical blur of quad Bayer" in get_undetermined(sensor)
    with pytest.raises(ValueError, match="the files differ in layout"):
        isp.fit_sensor([tmp_path, directory])


def test_unknown_argument_is_named(directory):
    with pytest.raises(TypeError, match="'darks' is not an argument of fit_sensor"):
        isp.fit_sensor(directory, darks=directory)
