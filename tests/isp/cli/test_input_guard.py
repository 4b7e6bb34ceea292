"""No command replaces one of its inputs, even with `--overwrite`."""

import shutil
from pathlib import Path

import pytest

import isp
import learned
from isp.utils.filesystem import guard_inputs, protect_inputs, write_atomically
from tests.helpers import create_scene
from tests.isp.cli.helpers import run_cli
from tests.isp.synthesis.export.helpers import read_directory


@pytest.fixture(scope="module")
def template_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("inputs")
    for seed, stem in enumerate(["pairs/a", "pairs/b"]):
        image = create_scene(seed, (32, 32))
        isp.write_image(directory / f"{stem}.png", image)
        isp.rgb2raw(image).save(directory / f"{stem}.dng")
    isp.write_image(directory / "frames/00000000.png", image)
    (directory / "mos.csv").write_text("reference,distorted,mos\npairs/a.png,pairs/b.png,1\n")
    isp.load_camera().save(directory / "camera.json")
    for name in ("camera.png", "weights.png", "m.training/camera.json", "demo/raw.dng"):
        (directory / name).parent.mkdir(exist_ok=True)
        shutil.copy(directory / "camera.json", directory / name)
    learned.build("adaptive").save(directory / "model.safetensors")
    learned.build("cet-cvlab", scale=2).save(directory / "upscaler.safetensors")
    return directory


@pytest.fixture(autouse=True)
def _copy_inputs(template_directory, tmp_path):
    shutil.copytree(template_directory, tmp_path, dirs_exist_ok=True)


def assert_command_is_rejected(command):
    expected_files = read_directory(Path())
    assert "would be replaced" in run_cli(*command.split(), "--overwrite", exit_code=1).stderr
    assert read_directory(Path()) == expected_files


@pytest.mark.parametrize(
    "command",
    [
        "compare pairs/a.png pairs/b.png --plot pairs/b.png",
        "compare pairs/a.png frames --plot frames/00000000.png",
        "compare pairs/a.png pairs/b.png --metric lpips=weights.png --plot weights.png",
        "study mos.csv --plot pairs/a.png",
        "evaluate pairs --camera generic --plot pairs/a.png",
        "evaluate pairs --camera camera.png --plot camera.png",
        "rgb2raw pairs/a.png --camera camera.png -o camera.png",
        "rgb2raw frames -o frames --format png",
        "raw2rgb pairs/a.dng --camera camera.png -o camera.png",
        "demo --camera demo/raw.dng -o demo",
        "train pairs -o pairs/a.safetensors",
        "train frames --model wvu -o frames/00000000.safetensors",
        "train frames --model wvu --raw --camera model.safetensors -o model.safetensors",
        "train frames --model wvu --raw --camera m.training/camera.json -o m.safetensors",
        "train pairs --loss l1+0.1*vgg=model.safetensors+ssim -o model.safetensors",
        "upscale frames --model upscaler.safetensors -o frames",
        "upscale frames --model upscaler.safetensors -o frames/00000000.png",
    ],
)
def test_command_does_not_replace_input(command):
    assert_command_is_rejected(command)


@pytest.mark.parametrize(
    ("input_path", "output_path"),
    [
        ("pairs/b.png", "frames/../pairs/b.png"),
        ("pairs/b.png", "missing/../pairs/b.png"),
        ("pairs/b.png", "linked/b.png"),
        ("pairs/b.png", "symbolic.png"),
        ("symbolic.png", "pairs/b.png"),
        ("hard.png", "pairs/b.png"),
    ],
)
def test_command_recognises_other_paths_of_input(input_path, output_path):
    Path("linked").symlink_to("pairs")
    Path("symbolic.png").symlink_to("pairs/b.png")
    Path("hard.png").hardlink_to("pairs/b.png")
    assert_command_is_rejected(f"compare pairs/a.png {input_path} --plot {output_path}")


def test_command_replaces_earlier_output_beside_inputs():
    run_cli("rgb2raw", "pairs", "-o", "pairs", "--camera", "upi", "--overwrite")
    assert isp.read_raw("pairs/a.dng").camera.name == "upi"


def test_unpaired_image_in_pairs_directory_is_not_input():
    shutil.copy("pairs/a.png", "pairs/plot.png")
    options = ["--camera", "generic", "--plot", "pairs/plot.png"]
    assert "already exists" in run_cli("evaluate", "pairs", *options, exit_code=1).stderr


def test_write_atomically_rejects_input_only_within_guard():
    with guard_inputs():
        protect_inputs(["mos.csv"])
        with pytest.raises(FileExistsError), write_atomically("mos.csv", overwrite=True):
            pass
    with write_atomically("mos.csv", overwrite=True) as file:
        file.write(b"replaced")
    assert Path("mos.csv").read_bytes() == b"replaced"
