"""The registry of architectures."""

import pytest

import learned


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"name": "NAFnet"}, "did you mean 'nafnet'"),
        ({"name": "unet", "widht": 3}, "did you mean 'width'"),
        ({"name": "nafnet", "encoders": 2}, "must be a list"),
        ({"name": "adaptive", "alone": True}, "neither alone"),
        ({"name": "adaptive", "camera": "upi"}, "LocalTone"),
    ],
)
def test_build_rejects_invalid_settings(settings, message):
    with pytest.raises(ValueError, match=message):
        learned.build(**settings)
