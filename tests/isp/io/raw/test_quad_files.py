"""Reading and writing quad Bayer DNGs and dumps."""

import numpy as np
import pytest
import tifffile
import torch

import isp
from isp.noise.frames import iterate_frames
from isp.stages import LensShading, Levels
from tests.helpers import create_scene, encode_gain_map_opcodes
from tests.isp.io.helpers import pack_mipi
from tests.isp.io.raw.dng.helpers import encode_bad_pixel_list, encode_list
from tests.isp.raw.quad_reference import create_letter_map

QUAD_RGGB = "RRGGRRGGGGBBGGBB"
COUNTS = np.random.default_rng(0).integers(100, 400, (24, 32), np.uint16)


@pytest.mark.parametrize(
    ("pattern", "top", "left"), [("RGGB", 0, 0), ("GRBG", 1, 0), ("GBRG", 0, 1), ("BGGR", 1, 1)]
)
def test_dng_with_any_phase_and_black_level_for_each_colour(pattern, top, left, write_dng):
    letters = create_letter_map(pattern, (21, 30), top, left)
    black = np.select([letters == "R", letters == "B"], [60, 70], 64)
    path = write_dng(
        COUNTS,
        "".join(letters[:4, :4].ravel()),
        ActiveArea=("I", (3, 1, 24, 31)),
        BlackLevelRepeatDim=("H", (4, 4)),
        BlackLevel=("I", black[:4, :4]),
    )
    quad = isp.read_quad_raw(path)
    counts, cells = COUNTS[3:, 1:31], np.s_[top : top + 20, left : left + 28]
    assert quad.pattern == f"quad-{pattern}"
    np.testing.assert_array_equal(quad.counts[0], counts[cells])
    np.testing.assert_allclose(quad.mosaic[0], ((counts - black) / (1023 - black))[cells], 1e-6)
    assert torch.equal(isp.read_raw(path).packed, quad.remosaic_pixels().packed)


@pytest.mark.parametrize(("start", "pitch"), [((0, 1), 2), ((1, 2), 4)])
def test_gain_map_with_pitch_applies_in_sensor_layout(start, pitch, write_dng):
    gain_map = ((*start, 24, 32), pitch, (1, 1), (0, 0), np.full((2, 2), 2))
    path = write_dng(COUNTS, QUAD_RGGB, OpcodeList2=encode_gain_map_opcodes([gain_map]))
    expected = (COUNTS - 64) / 959
    expected[start[0] :: pitch, start[1] :: pitch] *= 2
    np.testing.assert_allclose(isp.read_quad_raw(path).mosaic[0], expected, atol=1e-6)


def test_opcode_that_assumes_bayer_is_refused_by_name(write_dng):
    opcodes = encode_list(encode_bad_pixel_list([(4, 4)], []))
    with pytest.raises(ValueError, match=r"FixBadPixelsList.*quad Bayer"):
        isp.read_raw(write_dng(COUNTS, QUAD_RGGB, OpcodeList1=opcodes))


def test_dump_array_and_tensor_equal_dng(write_dng, tmp_path):
    expected = isp.read_raw(write_dng(COUNTS, QUAD_RGGB)).packed
    options = {"pattern": "quad-RGGB", "black": 64, "white": 1023, "white_balance": (2, 1, 1.6)}
    pack_mipi(COUNTS, 10).tofile(path := tmp_path / "dump.raw")
    raws = [
        isp.read_raw(path, size=COUNTS.shape, packing="raw10", **options),
        isp.read_raw(np.pad(COUNTS, (0, 3)), **options),
        isp.read_raw(torch.from_numpy(COUNTS), **options),
        isp.read_raw(write_dng(COUNTS, "RGGB"), pattern="quad-RGGB"),  # A mislabelled file.
    ]
    for raw in raws:
        torch.testing.assert_close(raw.packed, expected)


def test_other_layouts_raise(write_dng):
    with pytest.raises(ValueError, match="not quad Bayer"):
        isp.read_quad_raw(write_dng(COUNTS, "RGGB"))
    with pytest.raises(ValueError, match="requires a mosaic, got 4 channels"):
        isp.read_raw(np.zeros((8, 8, 4), np.uint16), camera="generic", pattern="quad-RGGB")


@pytest.mark.parametrize("pattern", ["RGGB", "GBRG"])
def test_saved_dng_has_standard_tags_and_restores_camera(pattern, tmp_path):
    camera = isp.load_camera("generic").replace(
        levels=Levels((500, 510, 510, 520), 16383), shading=LensShading.radial(2.0)
    )
    linear = isp.rgb2raw(create_scene(0, (24, 32)), camera, pattern=pattern, mosaic=False)
    quad = isp.add_noise(isp.QuadRaw.from_raw(linear), isp.Noise(1e-4, 1e-6), seed=0)
    quad.save(path := tmp_path / "quad.dng")

    letters = create_letter_map(pattern, (4, 4)).ravel()
    with tifffile.TiffFile(path) as tiff:
        tags = tiff.pages[0].tags
        assert tags["CFARepeatPatternDim"].value == (4, 4)
        assert list(tags["CFAPattern"].value) == ["RGB".index(letter) for letter in letters]
        assert list(tags["BlackLevel"].value[::2]) == [500 + 10 * "RGB".index(x) for x in letters]
        np.testing.assert_array_equal(tiff.asarray(), quad.counts[0])
    restored = isp.read_quad_raw(path)
    assert torch.equal(restored.counts, quad.counts)
    assert restored.reordered.camera.description == camera.description
    torch.testing.assert_close(isp.raw2rgb(path), isp.raw2rgb(quad), atol=5e-3, rtol=0)


def test_save_rejects_formats_without_cfa_tags(tmp_path):
    quad = isp.read_quad_raw(COUNTS, pattern="quad-RGGB", black=64, white=1023)
    with pytest.raises(ValueError, match=r"only \.dng supports quad Bayer"):
        quad.save(tmp_path / "quad.npy")


def test_noise_estimation_reads_unchanged_samples(write_dng):
    (frame,) = iterate_frames(write_dng(COUNTS, QUAD_RGGB))
    np.testing.assert_array_equal(np.sort(frame.counts, None), np.sort(COUNTS, None))
