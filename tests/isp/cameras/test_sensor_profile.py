"""`Sensor`: its distribution, its noise by ISO, and its files."""

import csv
import json
import pickle
import shutil

import pytest
import torch
from PIL import ExifTags, Image

import isp
from tests.helpers import STORED_DIRECTORY, assert_close
from tests.isp.cameras.helpers import create_sensor, create_true_noise


def test_samples_follow_the_weights_and_exposure_quantiles():
    sensor = create_sensor(exposure=(0.5, 1, 8), tint=0)
    raw = isp.rgb2raw(torch.zeros(2000, 3, 2, 2), sensor, seed=0)
    assert raw.pattern == "GRBG"
    assert set(raw.shot.iso.tolist()) == {100, 3200}
    assert_close((raw.shot.iso == 100).float().mean(), 0.25, 0.03)
    is_warm = raw.shot.white_balance[:, 2] == 3
    assert_close(is_warm.float().mean(), 0.2, 0.03)
    assert_close(raw.camera["matrix"].srgb_to_camera[is_warm], torch.eye(3))
    quantiles = raw.shot.exposure.quantile(torch.tensor([0.25, 0.5, 0.75]))
    assert_close(quantiles.log2(), [-0.5, 0, 1.5], 0.2)
    assert len(raw.camera["tone"].log_slopes.unique(dim=0)) == 24
    assert_close(raw.camera.noise.shot[:, 0] * 3744, raw.shot.iso / 400)


@pytest.mark.parametrize("iso", [25, 100, 250, 1600, 25600])
def test_noise_is_interpolated_and_extrapolated(iso):
    actual, expected = create_sensor().get_noise(iso), create_true_noise(iso)
    assert_close(actual.shot / expected.shot, 1, 1e-4)
    assert_close(actual.read / expected.read, 1, 1e-4)


def test_term_of_one_iso_is_not_counted_twice_at_another():
    isos = [
        isp.IsoNoise(100, isp.Noise(1e-4, 1e-6)),
        isp.IsoNoise(800, isp.Noise(8e-4, 2e-5, row_variance=2e-6, tukey_lambda=-0.1)),
    ]
    noise = isp.Sensor(isp.load_camera(), isos).get_noise([100, 800])
    assert_close(noise.floor[:, 0] * 1e6, [1, 22], 1e-4)
    assert noise.row_variance[0] > 0
    assert_close(noise.tukey_lambda, -0.1)


def test_iso_of_the_shot_precedes_that_of_the_sensor():
    sensor = create_sensor(iso=200, ratio=10)
    shot = isp.Shot(iso=[1600, 0], exposure=2)
    raw = isp.rgb2raw(torch.rand(2, 3, 4, 4), sensor, shot=shot)
    assert raw.shot.iso.tolist() == [1600, 200]
    assert_close(raw.camera.noise.shot[:, 1] * 3744, [40, 5], 1e-4)
    other = isp.rgb2raw(torch.rand(3, 4, 4), shot=isp.Shot(iso=800))
    assert_close(isp.add_noise(other, sensor).camera.noise.shot * 3744, 20, 1e-4)


def test_saved_and_pickled_sensors_give_the_same_samples(tmp_path):
    sensor = create_sensor(torch.randn(2, 4, 8, 8) / 100, optical_blur=0.7, report="a\nb")
    sensor.save(tmp_path / "sensor.json")
    image = torch.rand(4, 3, 12, 12)
    expected = isp.add_noise(isp.rgb2raw(image, sensor, seed=0), seed=0).planes
    for source in (tmp_path / "sensor.json", pickle.loads(pickle.dumps(sensor))):
        actual = isp.add_noise(isp.rgb2raw(image, source, seed=0), seed=0).planes
        assert torch.equal(actual, expected)
    assert isp.load_sensor(tmp_path / "sensor.json").report == "a\nb"
    with pytest.raises(FileExistsError):
        sensor.save(tmp_path / "sensor.json")


def test_stored_sensor_keeps_its_meaning(tmp_path):
    path = STORED_DIRECTORY / "sensor-v1" / "sensor.json"
    sensor = isp.load_sensor(path)
    assert (sensor.optical_blur, sensor.exposure, sensor.ratio) == (0.5, (1, 2, 8), (1, 4))
    assert_close(sensor.get_noise(800).read / create_true_noise(800).read, 1, 1e-4)
    assert_close(sensor.isos[2].dark_frames.flatten() * 1024, torch.arange(16))
    sensor.save(tmp_path / "sensor.json")
    assert json.loads((tmp_path / "sensor.json").read_bytes()) == json.loads(path.read_bytes())


def test_invalid_files_are_rejected_by_cause(tmp_path):
    path = shutil.copy(STORED_DIRECTORY / "sensor-v1" / "sensor.json", tmp_path / "copy.json")
    with pytest.raises(ValueError, match=r"sensor\.dark\.safetensors are missing"):
        isp.load_sensor(path)
    create_sensor(torch.zeros(1, 4, 2, 2)).save(tmp_path / "sensor.json")
    with pytest.raises(ValueError, match="lacks the dark frames that were saved for ISO 3200"):
        isp.load_sensor(path)
    path.write_text(json.dumps(json.loads(path.read_bytes()) | {"version": 2}))
    with pytest.raises(ValueError, match="version 2"):
        isp.load_camera(path)
    with pytest.raises(ValueError, match="not a sensor profile"):
        isp.load_sensor("s7")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"isos": []}, "at least one entry"),
        ({"isos": [isp.IsoNoise(100, isp.Noise(0, 0), 0)]}, "weights of isos"),
        ({"isos": [isp.IsoNoise(100, isp.Noise(0, 0), 1, torch.zeros(4, 2, 2))]}, "dark_frames"),
        ({"exposure": (2, 1)}, "ascending"),
        ({"optical_blur": -1}, "optical_blur"),
    ],
)
def test_invalid_arguments_are_rejected(changes, message):
    with pytest.raises(ValueError, match=message):
        create_sensor().replace(**changes)


def test_shipped_sensors_have_the_published_noise(data):
    names = {"SonyA7S2": "sony-a7s2", "IMX686": "sony-imx686"}
    assert set(names.values()) <= isp.camera_names().keys()
    with (data / "sensors" / "noise-by-iso.tsv").open() as file:
        for row in csv.DictReader(file, delimiter="\t"):
            noise = isp.load_sensor(names[row["camera"]]).get_noise(int(row["iso"]))
            actual = torch.stack([noise.shot[0], noise.read[0].sqrt(), noise.row_variance.sqrt()])
            expected = [float(row[key]) for key in ("Kmax", "sigGs", "sigR")]
            assert_close(actual * (int(row["wp"]) - int(row["bl"])), expected, 1e-4)


def test_iso_of_a_photograph_does_not_select_the_noise(tmp_path):
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.ISOSpeedRatings] = 32
    Image.new("RGB", (8, 8)).save(tmp_path / "photo.jpg", exif=exif)
    assert isp.rgb2raw(tmp_path / "photo.jpg").shot.iso == 32
    assert isp.rgb2raw(tmp_path / "photo.jpg", create_sensor(iso=6400)).shot.iso == 6400


def test_raw_is_read_and_developed_with_the_typical_camera():
    sensor = create_sensor(exposure=(0.5, 2, 4))
    image = torch.full((3, 8, 8), 0.4)
    raw = isp.rgb2raw(image, sensor.camera, fast=False)
    assert_close(raw.shot.exposure, 2)
    assert_close(isp.raw2rgb(raw, sensor, fast=False), image, 1e-4)
    assert_close(isp.raw2rgb(isp.read_raw(raw.counts, camera=sensor), fast=False), image, 5e-3)


def test_unknown_name_lists_only_the_sensors():
    with pytest.raises(ValueError, match="unknown sensor 'a7'; choose from sony-a7s2, sony-imx686"):
        isp.load_sensor("a7")
