"""Decoding GainMap opcodes."""

import numpy as np
import pytest

import isp
from tests.helpers import PATTERNS, assert_close, encode_gain_map_opcodes


@pytest.mark.parametrize("pattern", PATTERNS)
def test_gain_maps_apply_per_site(pattern, write_dng):
    ramp = np.array([[1, 2], [1.5, 2.5]])
    maps = [((y, x, 24, 32), 2, (1, 1), (0, 0), ramp + y + x / 2) for y in (0, 1) for x in (0, 1)]
    raw = isp.read_raw(
        write_dng(np.full((24, 32), 1023), pattern, OpcodeList2=encode_gain_map_opcodes(maps))
    )
    y, x = np.mgrid[:24, :32]
    assert_close(
        raw.camera.trace(raw)["shading"], 1 + (x + 0.5) / 32 + (y + 0.5) / 48 + y % 2 + x % 2 / 2
    )


@pytest.mark.parametrize("tag", ["OpcodeList2", "OpcodeList3"])
def test_gain_map_with_inset_nodes_is_resampled(tag, write_dng):
    maps = [((0, 0, 24, 32), 1, (1, 0.5), (0, 0.25), np.array([[1, 2]]))]
    raw = isp.read_raw(write_dng(np.full((24, 32), 1023), **{tag: encode_gain_map_opcodes(maps)}))
    expected = np.interp((np.arange(32) + 0.5) / 32, [0.25, 0.75], [1, 2])
    # Red is plane 0 both before and after demosaicing.
    assert_close(raw.camera.trace(raw)["shading"][0, ::2, ::2], expected[::2])
