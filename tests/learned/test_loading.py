"""Saving and loading model files."""

import json
import pickle

import pytest
import safetensors.torch
import torch

import isp
import learned
from learned.models.encoding import FORMAT, METADATA_KEY, VERSION
from tests.helpers import STORED_DIRECTORY, assert_close, create_scene
from tests.learned.models.helpers import MODEL_NAMES, build_randomised_model

STORED_MODEL_DIRECTORY = STORED_DIRECTORY / "models-v1"


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_save_load_round_trip(name, tmp_path):
    options = {} if name == "adaptive-lite" else {"width": 6}
    model = build_randomised_model(name, **options)
    path = tmp_path / "a model é.safetensors"
    model.save(path)
    rng_state = torch.get_rng_state()
    loaded = learned.load(path)
    assert torch.equal(rng_state, torch.get_rng_state())
    assert loaded.settings == model.settings
    for copy in (loaded, pickle.loads(pickle.dumps(loaded))):
        assert torch.equal(copy(create_scene(0)), model(create_scene(0)))
    with pytest.raises(FileExistsError):
        model.save(path)


@pytest.mark.parametrize("name", ["adaptive", "unet", "nafnet", "localnet"])
def test_stored_model_reproduces_stored_output(name):
    stored = safetensors.torch.load_file(STORED_MODEL_DIRECTORY / "results.safetensors")
    model = learned.load(STORED_MODEL_DIRECTORY / f"{name}.safetensors")
    source = stored["picture"]
    if model.direction == "forward":
        source = isp.rgb2raw(source, model.camera)
    assert_close(model(source), stored[name], 2e-4)


def test_load_rejects_invalid_files(tmp_path):
    valid_path, invalid_path = tmp_path / "valid.safetensors", tmp_path / "invalid.safetensors"
    build_randomised_model("tiny").save(valid_path)
    content = valid_path.read_bytes()
    cases = [
        (content[:-99], "not a complete safetensors file"),
        (pickle.dumps(print), "not a complete safetensors file"),
        (safetensors.torch.save({"a": torch.ones(1)}), "not a reverse-isp model"),
        (content.replace(b'version\\": 1', b'version\\": 9', 1), "upgrade reverse-isp"),
        (content.replace(b'width\\": 24', b'width\\": 25'), "do not fit the architecture"),
    ]
    for invalid_content, message in cases:
        invalid_path.write_bytes(invalid_content)
        with pytest.raises(ValueError, match=f"invalid.safetensors: .*{message}"):
            learned.load(invalid_path)


def test_load_rejects_architecture_without_shipped_weights():
    with pytest.raises(ValueError, match="without weights"):
        learned.load("nafnet")


def test_save_rejects_other_suffix(tmp_path):
    with pytest.raises(ValueError, match=r"must end in \.safetensors"):
        build_randomised_model().save(tmp_path / "model.pt")


def test_rgb2raw_rejects_model_path(tmp_path):
    path = tmp_path / "model.safetensors"
    learned.build("tiny").save(path)
    with pytest.raises(ValueError, match=r"pass learned\.load"):
        isp.rgb2raw(create_scene(0), path)


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("tiny", {"depth": 10**7}, "depth must be at most 4096, got 10000000"),
        ("tiny", {"depth": 4096, "width": 1}, "'depth': 4096.* far more than the file's"),
        ("tiny", {"width": 4096}, "'width': 4096.* far more than the file's"),
        ("unet", {"levels": 60}, "'levels': 60.* far more than the file's"),
        ("nafnet", {"encoders": [1] * 1000}, "encoders must have at most 64 items"),
        ("cvip", {"passes": 10**7}, "passes must be at most 4096"),
        ("lyl", {"blocks": 4096}, "'blocks': 4096.* far more than the file's"),
        ("pwc-small", {"repeats": 10**7}, "repeats must be at most 4096"),
    ],
)
def test_load_rejects_oversized_settings_before_building(name, changes, message, tmp_path):
    document = {"format": FORMAT, "version": VERSION, "settings": {"name": name} | changes}
    path = tmp_path / "model.safetensors"
    safetensors.torch.save_file({"a": torch.ones(1)}, path, {METADATA_KEY: json.dumps(document)})
    with pytest.raises(ValueError, match=message):
        learned.load(path)
