"""Files that release 0.1.0 wrote depend on these names and values, so they must never change."""

import gzip
import json
import shutil

import pytest
import torch

import isp
import learned
from tests import schema
from tests.helpers import STORED_DIRECTORY, assert_close

SNAPSHOT = json.loads(gzip.decompress((STORED_DIRECTORY / "schema-v1.json.gz").read_bytes()))
ARCHITECTURE_NAMES = sorted({entry["arguments"]["name"] for entry in SNAPSHOT["models"]})


def get_variants(name):
    return [entry for entry in SNAPSHOT["models"] if entry["arguments"]["name"] == name]


def assert_json_close(actual, expected):
    """Compare exactly, except for the last digits of floats, which depend on the processor."""
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        actual, expected = [actual[key] for key in expected], list(expected.values())
    if isinstance(expected, list):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_json_close(actual_item, expected_item)
    elif isinstance(expected, str) and expected.startswith("{"):
        assert_json_close(json.loads(actual), json.loads(expected))
    else:
        assert actual == (pytest.approx(expected, 1e-4) if type(expected) is float else expected)


@pytest.mark.parametrize("name", ARCHITECTURE_NAMES)
def test_model_options_and_weight_shapes_match_snapshot(name):
    for entry in get_variants(name):
        description = schema.describe_model(entry["arguments"])
        assert description["settings"] == entry["settings"]
        assert description["weights"] == entry["weights"]


@pytest.mark.parametrize("name", ARCHITECTURE_NAMES)
def test_model_weights_keep_their_meaning(name):
    for entry in get_variants(name):
        if "output" in entry:
            expected = torch.tensor(entry["output"])
            tolerance = 1e-3 * float(expected.abs().max())
            assert_close(schema.compute_model_output(entry["arguments"]), expected, tolerance)


def test_profile_fields_match_snapshot(tmp_path):
    assert schema.describe_profile(tmp_path) == SNAPSHOT["profile"]


def test_snapshot_profile_loads_whole(tmp_path):
    (tmp_path / "stored.json").write_text(json.dumps(SNAPSHOT["profile"]), "utf-8")
    isp.load_camera(tmp_path / "stored.json").save(tmp_path / "saved.json")
    assert json.loads((tmp_path / "saved.json").read_bytes()) == SNAPSHOT["profile"]


@pytest.mark.parametrize("transform_name", SNAPSHOT["samples"])
def test_sample_manifest_matches_snapshot(transform_name, tmp_path):
    actual = schema.describe_samples(transform_name, tmp_path)
    expected = SNAPSHOT["samples"][transform_name]
    # These two change with the release and with the PNG encoder.
    actual["manifest"]["settings"]["library"] = expected["manifest"]["settings"]["library"]
    actual["record"]["photo_crc32"] = expected["record"]["photo_crc32"]
    assert_json_close(actual, expected)


def test_stored_contest_resumes_without_training(tmp_path):
    root = shutil.copytree(STORED_DIRECTORY / "contest-v1", tmp_path / "copy")
    expected = json.loads((root / "contest" / "standings.json").read_bytes())["models"][-1]
    modified_time = (root / "contest" / "noahtcv.safetensors").stat().st_mtime_ns
    options = {"test": root / "test", "steps": 2, "flow": None}
    result = learned.contest(root / "pairs", root / "contest", ["noahtcv"], **options)
    assert (root / "contest" / "noahtcv.safetensors").stat().st_mtime_ns == modified_time
    assert_json_close(result.as_json()["models"][-1], expected)


def test_user_stage_does_not_replace_built_in_stage_of_same_name(tmp_path):
    class Gamma(isp.stages.Curve):
        pass

    camera = isp.load_camera(STORED_DIRECTORY / "v1" / "camera.json")
    assert type(camera["gamma"]) is isp.stages.Gamma
    camera.insert("custom", Gamma())
    camera.save(tmp_path / "camera.json")
    loaded = isp.load_camera(tmp_path / "camera.json")
    assert (type(loaded["gamma"]), type(loaded["custom"])) == (isp.stages.Gamma, Gamma)
