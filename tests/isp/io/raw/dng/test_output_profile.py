"""Written DNGs, as a converter renders them from the standard tags alone."""

import numpy as np
import pytest
import tifffile
import torch

import isp
from isp.stages import Curve, Gamma, LensShading, Levels, ToneCurve
from tests.helpers import assert_close
from tests.isp.io.raw.dng.reference_renderer import render_dng


@pytest.fixture
def image(photo):
    return torch.tensor(photo[::8, ::8][:48, :60] / 255).permute(2, 0, 1).float()


def save_and_render(raw, directory):
    raw.save(directory / "shot.dng", overwrite=True)
    return torch.from_numpy(render_dng(directory / "shot.dng")).permute(2, 0, 1).float()


def read_tags(path):
    with tifffile.TiffFile(path) as tiff:
        return {tag.name: tag.value for tag in tiff.pages[0].tags}


@pytest.mark.parametrize(
    ("name", "min_psnr"), [("generic", 45), ("upi", 45), ("canon-s40", 38), ("p20", 38), ("s7", 38)]
)
def test_converter_renders_original(name, min_psnr, image, tmp_path):
    camera = isp.load_camera(name).replace(levels=Levels(256, 16383))
    if "shading" in camera.stages:
        camera = camera.replace(shading=LensShading())
    image = 0.9 * image  # A converter clips the highlights that `Highlights` expands.
    rendered = save_and_render(isp.rgb2raw(image, camera, mosaic=False), tmp_path)
    assert isp.metrics.psnr(rendered, image) > min_psnr


@pytest.mark.parametrize("camera", ["generic", "upi"])
def test_converter_renders_dark_greys_exactly(camera, tmp_path):
    greys = torch.tensor([4, 8, 16, 32, 64, 128, 200]).expand(3, 2, -1)
    rendered = save_and_render(isp.rgb2raw(greys / 255, camera, mosaic=False), tmp_path)
    assert_close(255 * rendered, greys, 0.4)


@pytest.mark.parametrize(
    "transform", [lambda raw: raw, lambda raw: raw.flip().transpose().crop(5, 8, 40, 21)]
)
def test_gain_table_map_follows_geometry(transform, image, tmp_path):
    rows, columns = torch.meshgrid(torch.linspace(0, 1, 9), torch.linspace(0, 1, 13), indexing="ij")
    shot = isp.Shot(local_tone=2 ** (2 * rows - 1.5 * columns**2))
    grey = 0.9 * image.mean(0).expand(3, -1, -1)
    raw = transform(isp.rgb2raw(grey, "generic", shot=shot, mosaic=False))
    assert_close(save_and_render(raw, tmp_path), isp.raw2rgb(raw), 1 / 255)
    assert read_tags(tmp_path / "shot.dng")["DNGVersion"] == bytes([1, 6, 0, 0])


def test_white_stays_white_under_darkening_local_tone(tmp_path):
    camera = isp.standard_camera()
    raw = isp.rgb2raw(torch.ones(3, 4, 4), camera, shot=isp.Shot(local_tone=[[0.2]]), mosaic=False)
    assert save_and_render(raw, tmp_path).min() > 254.5 / 255


@pytest.mark.parametrize("method", ["encode", "decode"])
def test_custom_curve_needs_only_one_direction(method, image, tmp_path):
    exponent = 1 / 1.2 if method == "encode" else 1.2
    curve_type = type("OneWayCurve", (Curve,), {method: lambda _, x: x.clamp(min=0) ** exponent})
    raw = isp.rgb2raw(0.9 * image, isp.standard_camera(), mosaic=False)
    raw.camera.insert("custom", curve_type(), before="gamma")
    expected = Gamma()(Gamma().inverse(0.9 * image) ** (1 / 1.2))
    assert isp.metrics.psnr(save_and_render(raw, tmp_path), expected) > 40


def test_neutral_camera_has_no_tables(image, tmp_path):
    isp.rgb2raw(image, isp.standard_camera(), mosaic=False).save(tmp_path / "shot.dng")
    tags = read_tags(tmp_path / "shot.dng")
    # Adobe's SDK rejects a linear DNG that has ExtraSamples.
    assert not tags.keys() & {"ProfileLookTableData", "ProfileGainTableMap", "ExtraSamples"}


def test_edited_camera_is_not_served_from_cache(image, tmp_path):
    raw = isp.rgb2raw(0.8 * image, "generic", mosaic=False)
    before = save_and_render(raw, tmp_path)
    raw.camera.tone.log_slopes.numpy()[:] = ToneCurve.through([0.2], [0.1]).log_slopes
    raw.camera.gamma = Gamma(2.0)
    after = save_and_render(raw, tmp_path)
    assert isp.metrics.psnr(after, before) < 30
    assert isp.metrics.psnr(after, isp.raw2rgb(raw)) > 40
    assert np.array_equal(
        isp.read_raw(tmp_path / "shot.dng").camera.tone.log_slopes, raw.camera.tone.log_slopes
    )
