"""Rejecting sensors that are neither Bayer nor linear RGB."""

import numpy as np
import pytest
import tifffile

import isp
from tests.isp.io.helpers import create_flat_counts

X_TRANS = "GGRGGBGGBGGRBRGRBGGGBGGRGGRGGBRBGBRG"


@pytest.mark.parametrize(
    ("pattern", "tags", "name"),
    [
        (X_TRANS, {}, "X-Trans"),
        ("RRGGRRGGBBGGBBGG", {}, "4x4"),
        ("CMYG", {"CFAPlaneColor": ("B", (3, 4, 5, 1))}, "CMYG"),
        ("RGBG", {}, "non-Bayer 2x2"),
        ("RGGB", {"CFALayout": ("H", 2)}, "Super CCD"),
    ],
)
def test_read_raw_names_unsupported_cfa(pattern, tags, name, write_dng):
    with pytest.raises(ValueError, match=f"shot.dng: .*{name}.* not supported"):
        isp.read_raw(write_dng(np.full((144, 144), 200), pattern, **tags))


def test_read_raw_rejects_monochrome_sensor(write_dng):
    with tifffile.TiffFile(path := write_dng(create_flat_counts("RGGB")), mode="r+") as tiff:
        tiff.pages[0].tags["PhotometricInterpretation"].overwrite(tifffile.PHOTOMETRIC.LINEAR_RAW)
    with pytest.raises(ValueError, match="monochrome sensors are not supported"):
        isp.read_raw(path)
