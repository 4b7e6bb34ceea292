"""The operations that backends implement. Each holds validated inputs, and yields one tensor."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from isp.cameras.camera import Camera
from isp.cameras.state import CameraState
from isp.core.batching import needs_torch
from isp.core.crop_windows import CropWindows
from isp.core.image import Pixels
from isp.core.noise_model import Noise
from isp.raw.raw import Raw
from isp.utils.rng import BatchRng, derive_seed
from isp.utils.types import Array, FloatArray, Size


class UnsupportedError(Exception):
    """A backend cannot run an operation. The message gives the reason."""


@dataclass
class RgbToRaw:
    """Yields the planes of a `Raw`.

    Attributes:
        source: sRGB (..., 3, H, W).
        state: The camera and the shot.
        pattern: The Bayer pattern to sample, or None for linear RAW.
        clip: Whether to clip the input and the result to [0, 1].
        windows: The crops to convert, or None for the whole of `source`.
        optical_blur: The standard deviation of a Gaussian in linear light, in pixels.
        reconstructs: Reconstructs the highlights even of unclipped linear RAW.
    """

    name: ClassVar[str] = "rgb2raw"
    source: Pixels
    state: CameraState
    pattern: str | None
    clip: bool
    windows: CropWindows | None = None
    optical_blur: float = 0
    reconstructs: bool = False

    @property
    def size(self) -> Size:
        """The height and width of the result, in pixels."""
        return self.windows.size if self.windows else (self.source.shape[-2], self.source.shape[-1])

    @property
    def is_lossless(self) -> bool:
        """Whether highlights are inverted exactly, instead of reconstructed."""
        return self.pattern is None and not (self.clip or self.reconstructs)


@dataclass
class RawToRgb:
    """Yields sRGB (..., 3, H, W).

    Attributes:
        raw: The pixels and the shot.
        camera: The camera that develops them.
        dtype: Of the result.
        clip: Whether to clip floats to [0, 1].
    """

    name: ClassVar[str] = "raw2rgb"
    raw: Raw
    camera: Camera
    dtype: torch.dtype
    clip: bool

    @property
    def source(self) -> Tensor:
        """The planes."""
        return self.raw.planes


@dataclass
class AddPixelNoise:
    """Yields planes with the noise that is independent between pixels: shot, read, quantisation.

    Attributes:
        source: Planes (..., 3 or 4, h, w) that have every batch axis of `noise`.
        noise: The levels.
        rng: The source of seeds, or None for torch's global generator.
    """

    name: ClassVar[str] = "add_noise"
    source: Tensor
    noise: Noise
    rng: np.random.Generator | None
    _generator: torch.Generator | None = None

    def get_generator(self) -> torch.Generator | None:
        """Return the torch generator of this operation, seeded from `rng` on first use."""
        if self._generator is None and self.rng is not None:
            self._generator = torch.Generator(self.source.device).manual_seed(derive_seed(self.rng))
        return self._generator


@dataclass
class ReadOut:
    """Applies dark shading, dark frames, rounding and saturation in place, and yields `source`.

    Attributes:
        source: Noisy planes (..., 3 or 4, h, w).
        clean: The same without noise.
        noise: Its `dark_shading`, `whole_counts`, `saturates` and `amplification` apply.
        state: The camera and the shot.
        dark_crops: On the CPU, values to add after amplifying them; or None.
        variance: A tensor to fill with `noise.variance` of the result, or None.
        fixed_pattern: Noise whose fixed pattern is added first, or None. Only kernels add it.
    """

    name: ClassVar[str] = "readout"
    source: Tensor
    clean: Tensor
    noise: Noise
    state: CameraState
    dark_crops: Tensor | None
    variance: Tensor | None
    fixed_pattern: Noise | None

    @property
    def is_plain(self) -> bool:
        """Whether these are contiguous float32 Bayer planes that are upright on the sensor."""
        planes, shot = self.source, self.state.geometry
        return (
            not needs_torch(planes, self.noise, shot)
            and (planes.dtype, planes.shape[-3]) == (torch.float32, 4)
            and planes.is_contiguous()
            and self.clean.dtype == torch.float32
            and shot.axes is None
        )


@dataclass
class GenerateSample:
    """Yields the clean RGGB planes, the noisy planes and their variance, along a new first axis.

    It fuses cropping, `RgbToRaw` and the noise, so it has no torch implementation: where no backend
    supports it, the caller runs the parts.

    Attributes:
        source: sRGB (..., 3, H, W).
        windows: The crops to convert.
        state: The camera and the shot of the crops.
        noise: The levels.
        rng: The source of seeds, or None for torch's global generator. With a `BatchRng`, the noise
            of each index of the first batch axis is what that stream alone would give.
        optical_blur: As for `RgbToRaw`.
    """

    name: ClassVar[str] = "NoisyPairs"
    source: Pixels
    windows: CropWindows
    state: CameraState
    noise: Noise
    rng: np.random.Generator | BatchRng | None
    optical_blur: float = 0


@dataclass
class RenderBurst:
    """Yields the RGGB planes (B, T, 4, h/2, w/2) of the frames of a burst.

    Attributes:
        source: The scene as linear RAW (B, 3, H, W).
        scale: A frame's pixel averages a square of this many scene pixels along each axis.
        matrices: (B, T, time steps, 2, 3) from a frame's (x, y, 1) to its square's top left corner.
        shading: (B, 4, rows, columns) lens shading gains.
        grid_transforms: (B, 2, 2, 2) onto the shading grid, as `orient_grid` returns them: first
            for the squares' corners in the scene, then for a frame's pixels.
        size: (h, w) of a frame.
    """

    name: ClassVar[str] = "rgb2burst"
    source: Tensor
    scale: int
    matrices: FloatArray
    shading: Tensor
    grid_transforms: Array
    size: Size


@dataclass
class ComputeSsimMap:
    """Yields (B, C, H - taps + 1, W - taps + 1): the SSIM of each window inside the images.

    Attributes:
        source: (B, C, H, W).
        reference: The same shape.
        window: (taps,) weights of the separable window.
        include_luminance: False gives the contrast and structure terms alone.
    """

    name: ClassVar[str] = "ssim"
    source: Tensor
    reference: Tensor
    window: Tensor
    include_luminance: bool


type Operation = (
    RgbToRaw | RawToRgb | AddPixelNoise | ReadOut | GenerateSample | RenderBurst | ComputeSsimMap
)
