"""A feature whose extra is not installed raises an error with the install command."""

import re
import sys
import tomllib

import pytest
import torch

import isp
import learned
from isp.io.video_writer import open_video_writer
from isp.metrics import pretrained
from isp.utils.extras import EXTRAS
from tests.helpers import ROOT_DIRECTORY


def read_sidd(directory):
    scene_directory = directory / "0001_001_S6_00100_00060_3200_L"
    scene_directory.mkdir()
    for name in ("0001_GT_RAW_010.MAT", "0001_GT_SRGB_010.PNG"):
        (scene_directory / name).write_bytes(b"data")
    isp.read_pairs(directory)


def read_video(directory):
    (directory / "clip.mp4").write_bytes(b"data")
    list(isp.read_frames(directory / "clip.mp4"))


def write_video(directory):
    with open_video_writer(directory / "clip.mp4", None, False):
        pass


def score_dists(_):
    pretrained._load_cached_weights.cache_clear()
    isp.metrics.dists(*torch.rand(2, 3, 64, 64))


@pytest.mark.parametrize(
    ("extra", "use_feature"),
    [
        ("sidd", read_sidd),
        ("video", read_video),
        ("video", write_video),
        ("deep-metrics", score_dists),
        ("notebook", lambda _: isp.explore(torch.rand(3, 8, 8))),
        ("train", lambda directory: learned.train(directory, directory / "model.safetensors")),
    ],
)
def test_missing_extra_gives_install_command(extra, use_feature, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, EXTRAS[extra][0], None)
    with pytest.raises(ModuleNotFoundError, match=re.escape(f"pip install 'reverse-isp[{extra}]'")):
        use_feature(tmp_path)


def test_extras_match_pyproject():
    project = tomllib.loads((ROOT_DIRECTORY / "pyproject.toml").read_text("utf-8"))
    assert EXTRAS.keys() == project["project"]["optional-dependencies"].keys() - {"dev", "examples"}
