"""Tiled inference reproduces the untiled result."""

import pytest
import torch

import learned
from learned.inference import tiling
from learned.inference.tiling import Tiling, process_in_tiles
from tests.helpers import assert_close, create_scene, randomise_zero_weights


@pytest.mark.parametrize("size", [(900, 1001), (3, 200_000), (1537, 400)])
@pytest.mark.parametrize(("margin", "blend"), [(0, 0), (10, 0), (6, 20), (90, 128)])
def test_tiling_discards_tile_margins(size, margin, blend):
    image = torch.rand(1, *size)
    image_height, image_width = size
    tile_areas = []

    def crop_with_corrupt_margins(top, left, height, width):
        assert top % 16 == left % 16 == 0
        tile_areas.append(height * width)
        tile = image[:, top : top + height, left : left + width].clone()
        if top > 0:
            tile[:, :margin] = 9
        if left > 0:
            tile[..., :margin] = 9
        if top + height < image_height:
            tile[:, height - margin :] = 9
        if left + width < image_width:
            tile[..., width - margin :] = 9
        return tile

    assert_close(
        process_in_tiles(crop_with_corrupt_margins, size, Tiling(margin, blend, 16)), image
    )
    assert max(tile_areas) < 1320**2
    assert len(tile_areas) > 1 or blend == 128


@pytest.mark.parametrize("name", ["mbispld", "pixeljump", "risp"])
def test_tiled_method_matches_untiled(name, monkeypatch):
    model = randomise_zero_weights(learned.build(name), 0.1)
    image = create_scene(2, (40, 900)) * torch.linspace(0.2, 1, 900)
    expected = model(image)
    monkeypatch.setattr(tiling, "MIN_TILE_SIZE", 32)
    monkeypatch.setattr(tiling, "MAX_TILE_SIZE", 64)
    assert_close(model(image), expected, 1e-4)
