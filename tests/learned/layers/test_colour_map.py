"""The global colour map."""

from learned.layers.colour_map import GlobalColourMap


def test_global_colour_map_has_expected_parameter_count():
    parameter_count = sum(parameter.numel() for parameter in GlobalColourMap().parameters())
    assert round(parameter_count, -3) == 43_000
