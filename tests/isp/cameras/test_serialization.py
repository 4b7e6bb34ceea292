"""Saving and loading camera profiles."""

import json

import pytest
import torch

import isp
from tests.helpers import CAMERAS, assert_close, create_asymmetric_camera


@pytest.mark.parametrize(
    "camera",
    [*map(isp.load_camera, CAMERAS), create_asymmetric_camera()],
    ids=lambda camera: camera.name,
)
def test_profile_round_trip_is_exact(camera, photo, tmp_path):
    camera.save(path := tmp_path / "my camera.json")
    assert repr(isp.load_camera(path)) == repr(camera)
    assert torch.equal(isp.rgb2raw(photo, str(path)).mosaic, isp.rgb2raw(photo, camera).mosaic)
    with pytest.raises(FileExistsError):
        camera.save(path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_load_camera_accepts_windows_encodings(encoding, tmp_path):
    camera = create_asymmetric_camera().replace(name="Kamera für [\n 1 ] 東京")
    camera.save(path := tmp_path / "camera.json")
    path.write_text(path.read_text("utf-8"), encoding, newline="\r\n")
    assert repr(isp.load_camera(path)) == repr(camera)


@pytest.mark.parametrize(
    ("corrupt_profile", "message"),
    [
        (lambda profile: profile.update(version=2), "version 2, newer .* upgrade"),
        (lambda profile: profile.update(version="1"), '"version" must be'),
        (lambda profile: profile.pop("format"), "not a reverse-isp camera"),
        (lambda profile: profile.pop("stages"), "lacks the field 'stages'"),
        (lambda profile: profile.update(nosie=1), "nosie"),
        (lambda profile: profile["shot"].update(exposure=-1), "exposure must be positive"),
        (
            lambda profile: profile["stages"][5].update(type="ColorMatrix"),
            "did you mean 'ColourMatrix'",
        ),
        (
            lambda profile: profile["stages"][5].update(srgb_to_camera=[[0] * 3] * 3),
            "'matrix'.*singular",
        ),
        (
            lambda profile: profile["stages"][8].update(log_slopes="steep"),
            "'tone'.*must be numbers",
        ),
        (lambda profile: profile["stages"][8].update(name="gamma"), "same name"),
    ],
)
def test_load_camera_rejects_invalid_profile(corrupt_profile, message, tmp_path):
    isp.load_camera().save(path := tmp_path / "broken.json")
    profile = json.loads(path.read_text())
    corrupt_profile(profile)
    path.write_text(json.dumps(profile))
    with pytest.raises(ValueError, match=f"broken.json: .*{message}"):
        isp.load_camera(path)


def test_save_rejects_stage_with_unserialisable_state(tmp_path):
    class Network(isp.Stage):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Conv2d(3, 3, 1)

    with pytest.raises(ValueError, match=r"layer\.weight would be lost"):
        isp.Camera({"network": Network()}).save(tmp_path / "camera.json")
    assert not list(tmp_path.iterdir())


def test_profile_cache_follows_file_content(tmp_path):
    rgb = torch.full((3, 4, 4), 0.5)
    path = tmp_path / "camera.json"
    for exposure in (1, 2):
        isp.standard_camera(shot=isp.Shot(exposure=exposure)).save(path, overwrite=True)
        isp.load_camera(path).shot.exposure.mul_(5)
        assert_close(isp.rgb2raw(rgb, path).packed, 0.21404 / exposure)


@pytest.mark.parametrize("name", ["c.dcp", "c.safetensors", "c"])
def test_save_rejects_unknown_suffix(name, tmp_path):
    with pytest.raises(ValueError, match=r"must end in \.json"):
        isp.load_camera().save(tmp_path / name)
    assert not list(tmp_path.iterdir())
