"""Trusting the private record of a saved DNG only where it matches the standard tags."""

import json
from functools import cache
from io import BytesIO

import numpy as np
import pytest
import tifffile
import torch
from hypothesis import given
from hypothesis import strategies as st

import isp
from isp.io.raw.metadata import decode_metadata, encode_metadata
from isp.stages import Levels
from tests.helpers import (
    CAMERAS,
    STORED_DIRECTORY,
    assert_close,
    create_asymmetric_camera,
    create_flat_image,
)
from tests.isp.io.raw.dng.helpers import encode_gain_map, encode_list

GREY = create_flat_image([128 / 255] * 3, (6, 8))


def save_with_tags(raw, path, **changes):
    raw.save(path, overwrite=True)
    with tifffile.TiffFile(path, mode="r+") as tiff:
        for name, value in changes.items():
            tiff.pages[0].tags[name].overwrite(value)
    return path


@cache
def create_raw():
    return isp.rgb2raw(GREY, create_asymmetric_camera(), fast=False)


@pytest.mark.parametrize("camera", CAMERAS)
@pytest.mark.parametrize("mosaic", [True, False])
def test_unchanged_record_is_trusted(camera, mosaic, tmp_path):
    raw = isp.rgb2raw(GREY, camera, mosaic=mosaic, fast=False).transpose().crop(1, 2, 5, 4)
    raw.save(path := tmp_path / "shot.dng")
    without_checksum = BytesIO(path.read_bytes()[:-4])
    for loaded in map(isp.read_raw, (path, without_checksum)):
        assert encode_metadata(loaded) == encode_metadata(raw)
        assert torch.equal(loaded.counts, raw.counts)


@pytest.mark.parametrize("mosaic", [True, False])
def test_matching_checksum_skips_tag_comparison(mosaic, tmp_path, monkeypatch):
    monkeypatch.delattr("isp.io.raw.dng.reader.merge_record")
    isp.rgb2raw(GREY, mosaic=mosaic, fast=False).save(tmp_path / "shot.dng")
    assert isp.read_raw(tmp_path / "shot.dng").size == (6, 8)


def test_record_of_release_is_trusted():
    from_dng, from_npy = (isp.read_raw(STORED_DIRECTORY / f"v1/shot.{s}") for s in ("dng", "npy"))
    assert encode_metadata(from_dng) == encode_metadata(from_npy)


EDITS = {
    "levels": {"WhiteLevel": 8000},
    "white balance": {"AsShotNeutral": (1, 1, 1, 1, 1, 1)},
    "matrix": {"ColorMatrix1": (1, 1, 0, 1, 0, 1, 0, 1, 1, 1, 0, 1, 0, 1, 0, 1, 1, 1)},
    "shading": {"OpcodeList2": encode_list(encode_gain_map([[[2]]]))[1]},
    "noise": {"NoiseProfile": (0.1, 0.2)},
    "pattern, levels, shading": {"CFAPattern": (0, 1, 1, 2)},
}
PROPERTIES = {
    "levels": lambda raw: raw.mosaic,
    "white balance": lambda raw: raw.shot.gains / raw.shot.gains.min(),
    "matrix": lambda raw: raw.camera.matrix.to_camera(),
    "shading": lambda raw: raw.camera.shading(raw.planes, raw.shot),
    "noise": lambda raw: raw.camera.noise.shot,
}


@pytest.mark.parametrize("name", EDITS)
def test_edited_tag_overrides_record(name, tmp_path):
    path = tmp_path / "shot.dng"
    raw = isp.read_raw(save_with_tags(create_raw(), path, **EDITS[name]))
    foreign = isp.read_raw(save_with_tags(create_raw(), path, **EDITS[name], DNGPrivateData=b"x\0"))
    for get_property in PROPERTIES.values():
        assert_close(get_property(raw), get_property(foreign))
    assert raw.camera.description == f"Changed since saving: {name}."
    assert torch.equal(raw.camera.tone.log_slopes, create_raw().camera.tone.log_slopes)


@pytest.mark.parametrize("neutral", [(1 / 2.15, 1, 1 / 1.7), (1, 1, 1)], ids=["kept", "unstated"])
def test_converted_pixels_develop_to_original(neutral, write_dng):
    # A converter demosaics to 16-bit linear RGB with black at 0, and keeps the private data.
    record = b"reverse-isp\0" + encode_metadata(isp.rgb2raw(GREY, fast=False)).encode()
    linear = isp.rgb2raw(GREY, mosaic=False, fast=False).pixels.permute(1, 2, 0).numpy()
    tags = {"BlackLevel": None, "WhiteLevel": ("I", [65535] * 3), "AsShotNeutral": ("2I", neutral)}
    path = write_dng(np.uint16(linear * 65535), "", DNGPrivateData=("B", record), **tags)
    assert_close(isp.raw2rgb(path, fast=False), GREY, 1e-3)


def test_record_without_edited_stage_is_discarded(tmp_path):
    raw = isp.Raw(GREY, isp.Camera({"levels": Levels()}))
    path = save_with_tags(raw, tmp_path / "shot.dng", **EDITS["matrix"])
    assert isp.read_raw(path).camera.description.startswith("Read from a RAW file.")


def test_unreadable_record_does_not_block_pixels(tmp_path):
    path = save_with_tags(create_raw(), tmp_path / "shot.dng", DNGPrivateData=b"reverse-isp\0{")
    with pytest.warns(UserWarning, match="DNGPrivateData"):
        assert torch.equal(isp.read_raw(path).counts, create_raw().counts)


def list_paths(value, prefix=()):
    """Return the keys that lead to each field of a JSON document, and to each first list item."""
    keys = list(value) if isinstance(value, dict) else []
    if isinstance(value, list):
        keys = range(len(value) if prefix[-1] == "stages" else min(len(value), 1))
    return [
        path for key in keys for path in [(*prefix, key), *list_paths(value[key], (*prefix, key))]
    ]


@given(st.data())
def test_corrupt_record_decodes_or_raises_value_error(data):
    document = json.loads(encode_metadata(create_raw()))
    *parent_keys, key = data.draw(st.sampled_from(list_paths(document)))
    parent = document
    for parent_key in parent_keys:
        parent = parent[parent_key]
    values = [..., None, True, -1, 10**400, float("nan"), "x", [], {}, [[1], 2], [parent[key]] * 2]
    if (value := data.draw(st.sampled_from(values))) is ...:
        del parent[key]
    else:
        parent[key] = value
    try:
        camera, shot = decode_metadata(json.dumps(document))
    except ValueError:
        return
    assert camera.batch_shape == shot.batch_shape == ()
    assert all(tensor.isfinite().all() for tensor in camera.list_tensors() + shot.list_tensors())
