"""Written DNG files, as this library and other programs read them."""

import subprocess

import numpy as np
import pytest
import tifffile
import torch

import isp
from benchmarks.quality import compare_with_ahd
from isp.stages import Gamma, LensShading, Levels, ToneCurve
from tests.helpers import (
    CAMERAS,
    PATTERNS,
    assert_close,
    create_asymmetric_camera,
    create_flat_image,
    develop_with_libraw,
    requires_executable,
)
from tests.isp.io.helpers import LINEAR_COLOUR, create_flat_raw


@pytest.mark.parametrize("camera", ["generic", "random"])
def test_dng_round_trip_restores_image(camera, photo, tmp_path):
    isp.rgb2raw(photo, camera, mosaic=False, clip=False).save(tmp_path / "linear.dng")
    developed = isp.raw2rgb(tmp_path / "linear.dng", dtype=torch.uint8)
    assert_close(developed.permute(1, 2, 0), photo.copy(), 1)
    isp.rgb2raw(photo, camera).save(tmp_path / "bayer.dng")
    error = isp.raw2rgb(tmp_path / "bayer.dng").permute(1, 2, 0).numpy() - photo / 255
    assert np.abs(error.mean((0, 1))).max() < 0.003
    assert -10 * np.log10(np.square(error).mean()) > 34


@pytest.mark.parametrize("pattern", [*PATTERNS, None])
def test_libraw_develops_expected_colour(pattern, tmp_path):
    create_flat_raw(mosaic=bool(pattern), pattern=pattern).save(tmp_path / "flat.dng")
    assert_close(
        develop_with_libraw(tmp_path / "flat.dng"), create_flat_image(LINEAR_COLOUR, (1, 1)), 1e-3
    )


@requires_executable("rawtherapee-cli")
def test_rawtherapee_develops_expected_colour(tmp_path):
    raws = {
        pattern: create_flat_raw(pattern=pattern, levels=Levels(256, 4095)) for pattern in PATTERNS
    }
    raws |= {"linear": create_flat_raw(mosaic=False)}
    for name, raw in raws.items():
        raw.save(tmp_path / f"{name}.dng")
    command = ["rawtherapee-cli", "-q", "-t", "-b16", "-o", tmp_path, "-c", *tmp_path.iterdir()]
    subprocess.run(command, check=True, capture_output=True)
    for name in raws:
        centre = isp.read_image(tmp_path / f"{name}.tif")[:, 20:30, 20:30]
        assert_close(Gamma().inverse(centre), create_flat_image(LINEAR_COLOUR, (1, 1)), 0.005)


@requires_executable("exiftool")
@pytest.mark.parametrize(
    "camera",
    [*CAMERAS, create_asymmetric_camera().replace(name="Ø", pixel_aspect=1.5)],
    ids=lambda camera: str(camera)[:7],
)
@pytest.mark.parametrize("mosaic", [True, False])
def test_dng_passes_exiftool_validation(camera, mosaic, photo, tmp_path):
    isp.rgb2raw(photo[:33, :45], camera, mosaic=mosaic).save(tmp_path / "shot.dng")
    command = ["exiftool", "-validate", "-warning", "-error", "-a", "-s3", tmp_path / "shot.dng"]
    summary, *messages = subprocess.check_output(command, text=True).splitlines()
    assert summary == "OK" or messages
    assert set(messages) <= {
        # Printed for any look table of over 500 numbers.
        "[Minor] Not decoding some large array(s). Ignore minor errors to decode",
        # The tag belongs in the raw IFD. That is IFD0 here, but exiftool expects a SubIFD.
        "[minor] Non-standard IFD0 tag 0xcd2d ProfileGainTableMap",
    }


@pytest.mark.parametrize("mosaic", [True, False])
@pytest.mark.parametrize(
    "transform", [lambda raw: raw, lambda raw: raw.flip().transpose().crop(11, 20, 60, 41)]
)
def test_standard_tags_describe_camera_without_private_data(transform, mosaic, photo, tmp_path):
    camera = create_asymmetric_camera().replace(
        tone=ToneCurve(), shading=LensShading.radial((2, 1.7, 1.5))
    )
    raw = isp.rgb2raw(
        photo[200:300, 200:320] // 2, camera, shot=isp.Shot(exposure=1), mosaic=mosaic
    )
    transform(raw).save(path := tmp_path / "shot.dng")
    expected = isp.raw2rgb(path)
    with tifffile.TiffFile(path, mode="r+") as tiff:
        tiff.pages[0].tags["DNGPrivateData"].overwrite(b"other\0")
    foreign = isp.read_raw(path)
    assert foreign.camera.description == "Read from a RAW file."
    assert_close(foreign.camera.noise.shot, camera.noise.shot, 0)
    assert_close(Gamma().inverse(isp.raw2rgb(foreign)), Gamma().inverse(expected), 5e-4)


def test_orientation_tag_overrides_private_data(tmp_path):
    create_flat_raw().save(tmp_path / "shot.dng")
    with tifffile.TiffFile(tmp_path / "shot.dng", mode="r+") as tiff:
        tiff.pages[0].tags["Orientation"].overwrite(8)
    assert isp.read_raw(tmp_path / "shot.dng").shot.orientation == 8


def test_default_demosaic_outperforms_libraw_ahd(photo):
    default_psnr, ahd_psnr = compare_with_ahd(photo)
    assert default_psnr > ahd_psnr


def test_default_demosaic_outperforms_libraw_ahd_on_kodak(data):
    scores = [compare_with_ahd(path) for path in (data / "kodak").iterdir()]
    assert len(scores) == 24
    assert all(default_psnr > ahd_psnr for default_psnr, ahd_psnr in scores)
