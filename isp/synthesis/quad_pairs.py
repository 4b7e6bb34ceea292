"""The transform from a photograph to a training sample of a quad Bayer sensor."""

from typing import Any

import numpy as np
from torch import Tensor

from isp.core import cfa, quad_cfa
from isp.core.image import Pixels
from isp.io.image_windows import LazyImage
from isp.noise import add_noise
from isp.raw.quad import QuadRaw
from isp.synthesis.crops import convert_random_crop, resolve_crop_size, validate_crop
from isp.synthesis.pairs import NoisyPairs, SynthesisSample
from isp.utils.types import Size

_BLOCK_SIZE = 2  # Of one colour filter, in pixels.


class NoisyQuadPairs(NoisyPairs):
    """`NoisyPairs` for a quad Bayer sensor. It takes the same arguments; `crop` is a multiple of 4.

    - "noisy", "clean", "variance": (..., 1, H, W) mosaics with the pattern "quad-RGGB".
    - "bayer": (..., 4, H/2, W/2) the clean planes of a Bayer sensor, the target of a remosaic.
    - The metadata, with which `isp.raw2rgb(planes, sample)` develops Bayer planes.

    `make` returns linear RAW as `clean`, and `QuadRaw.reordered` as `noisy`.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        validate_crop(self.crop, _BLOCK_SIZE)

    def get_crop_size(self, frame: Size, prefix: str = "") -> Size:
        """Return the size of a sample, in whole 4x4 cells; see `resolve_crop_size`."""
        return resolve_crop_size(self.crop, frame, _BLOCK_SIZE, prefix)

    def flatten_sample(self, sample: SynthesisSample) -> dict[str, Tensor]:
        """Flatten what `make` returns into a dict of tensors."""
        linear, size = sample.clean, sample.clean.size
        tensors = super().flatten_sample(sample._replace(clean=QuadRaw.from_raw(linear).reordered))
        for name in ("noisy", "clean", "variance"):
            tensors[name] = quad_cfa.reorder_lines(cfa.unpack_planes(tensors[name], "RGGB", size))
        bayer = cfa.pack_mosaic(cfa.sample_mosaic(linear.planes, "RGGB", size), "RGGB")
        return tensors | {"bayer": bayer}

    def _generate_sample(
        self, pixels: Pixels | LazyImage, size: Size, rng: np.random.Generator | None
    ) -> SynthesisSample:
        options: dict[str, Any] = {"flip": self.flip, "crops": self.crops, "dither": self.dither}
        options["optical_blur"] = self.optical_blur
        camera = self.model or self.camera
        rgb, linear = convert_random_crop(pixels, camera, size, rng, mosaic=False, **options)
        clean = QuadRaw.from_raw(linear).reordered
        noisy = add_noise(clean, self.noise, seed=rng, **self.get_readout_options())
        return SynthesisSample(rgb, linear, noisy)
