"""Writing sRGB images."""

import numpy as np
import pytest
import torch
from PIL import Image

import isp


@pytest.mark.parametrize("suffix", [".png", ".tif", ".webp", ".jpg"])
def test_write_image_round_trips_without_overwriting(suffix, photo, tmp_path):
    isp.write_image(
        path := tmp_path / f"new directory/a{suffix}", torch.tensor(photo).permute(2, 0, 1) / 255
    )
    error = np.abs(np.array(Image.open(path)).astype(int) - photo).mean()
    assert error <= (2 if suffix == ".jpg" else 0)
    with pytest.raises(FileExistsError):
        isp.write_image(path, photo)
