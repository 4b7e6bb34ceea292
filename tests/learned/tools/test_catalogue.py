"""The catalogue of model sizes, against traced networks and published figures."""

import json

import pytest
from typer.testing import CliRunner

import learned
from benchmarks.catalogue import measure_architecture
from isp.cli import app
from learned.architectures.aim2022 import METHODS
from learned.tools.catalogue import read_catalogue

# From the challenge's report and from the released models. InvISP's is computed from its layers.
PARAMETER_COUNTS_WITH_CODE = {
    "mialgo": 4.537e6,
    "liteisp": 8.885e6,
    "hit-nafnet": 116.0e6,
    "ssdnet": 36.2e6,
    "oemask": 2 * 34.53e6,
    "risp": 0.171e6,
    "style": 86.3e6,
    "cycleisp": 3.143e6,
    "invisp": 24 * 9 * (32 * (1 + 33 + 65 + 97) + 2 * 129),
    "unet-aim22": 1.862e6,
}
PARAMETER_COUNTS_WITHOUT_CODE = {
    "mbispld": 0.59e6,
    "noahtcv": 5.6e6,
    "rispnet": 464e6,
    "rfd-unet": 11e6,
    "pixeljump": 6.64e6,
    "cvip": 2.8e6,
    "evesrnet": 45.29e6,
    "wvu": 29.51e6,
    "mgbp-3d": 53e6,
    "maha": 31.14e6,
}
KILOMACS_PER_PIXEL = {"mialgo": 92, "liteisp": 1289, "hit-nafnet": 252, "oemask": 2060, "risp": 170}


@pytest.mark.parametrize("name", learned.names())
def test_catalogue_matches_traced_network(name):
    assert read_catalogue()[name] == measure_architecture(name), "python -m benchmarks.catalogue"


def test_models_command_reports_published_sizes():
    rows = json.loads(CliRunner().invoke(app, ["models", "--json"]).stdout)
    assert rows.keys() == learned.names().keys()
    for parameter_counts, tolerance, follows_suffix in [
        (PARAMETER_COUNTS_WITH_CODE, 0.02, "code"),
        (PARAMETER_COUNTS_WITHOUT_CODE, 0.15, "only"),
    ]:
        for name, expected in parameter_counts.items():
            assert rows[name]["published"]["parameters"] == pytest.approx(expected, tolerance)
            assert rows[name]["follows"].endswith(follows_suffix)
            assert rows[name]["macs_per_pixel"] < 50_000
    for name, expected in KILOMACS_PER_PIXEL.items():
        assert rows[name]["published"]["macs_per_pixel"] == pytest.approx(1000 * expected, 0.02)


def test_every_method_has_reference_parameter_count():
    assert len(METHODS) == 16
    assert METHODS.keys() <= (PARAMETER_COUNTS_WITH_CODE | PARAMETER_COUNTS_WITHOUT_CODE).keys()
