"""The `QuadRaw` class: the samples of a quad Bayer sensor, with their camera and shot."""

from dataclasses import dataclass
from typing import Self

from torch import Tensor

from isp.core import cfa, quad_cfa
from isp.core.noise_model import Noise
from isp.raw.raw import Raw
from isp.raw.remosaic import remosaic_planes
from isp.utils.types import FilePath, Size


@dataclass(frozen=True, repr=False)
class QuadRaw:
    """A quad Bayer image or a batch of them, in which each colour filter covers 2x2 pixels.

    Get one from `QuadRaw.from_raw` or `isp.read_quad_raw`. `add_noise` and `raw2rgb` accept it.

    Attributes:
        reordered: The same samples as Bayer RAW, with the two middle rows and columns of each 4x4
            cell exchanged. It has the `camera` and the `shot`, and the sensor's noise statistics,
            but develops with jagged edges.

    Raises:
        ValueError: If `reordered` is linear, or its height or width is not a multiple of 4.
    """

    reordered: Raw

    def __post_init__(self) -> None:
        if not self.reordered.pattern or self.size != quad_cfa.get_trimmed_size(*self.size):
            raise ValueError(
                f"reordered must be Bayer RAW of whole 4x4 cells, got {self.reordered}; "
                "see QuadRaw.from_raw"
            )

    @classmethod
    def from_raw(cls, raw: Raw) -> Self:
        """Return `raw` as quad Bayer, without any last rows and columns of an incomplete 4x4 cell.

        Args:
            raw: Linear RAW, from `rgb2raw(..., mosaic=False)`, is sampled as a sensor would. For
                Bayer RAW this is the inverse of `remosaic_pixels`.
        """
        size = quad_cfa.get_trimmed_size(*raw.size)
        raw = raw if size == raw.size else raw.crop(0, 0, *size)
        shot = raw.camera_state.shot
        if raw.pattern:
            planes = remosaic_planes(raw.planes, shot, inverse=True)
        else:
            mosaic = cfa.sample_mosaic(quad_cfa.reorder_lines(raw.planes), shot.bayer_pattern, size)
            planes = cfa.pack_mosaic(mosaic, shot.bayer_pattern)
        return cls(Raw.from_state(planes, size, raw.camera_state))

    @property
    def size(self) -> Size:
        """The height and width in pixels."""
        return self.reordered.size

    @property
    def pattern(self) -> str:
        """The colours of the first 2x2 blocks, such as "quad-RGGB"."""
        return f"{quad_cfa.PATTERN_PREFIX}{self.reordered.pattern}"

    @property
    def mosaic(self) -> Tensor:
        """(..., 1, H, W) copy of the pixels in the sensor's layout, with black 0 and white 1."""
        return quad_cfa.reorder_lines(self.reordered.mosaic)

    @property
    def counts(self) -> Tensor:
        """`mosaic` as rounded uint16 sensor counts. On the CPU, overflow raises a ValueError."""
        return quad_cfa.reorder_lines(self.reordered.counts)

    def replace(self, mosaic: Tensor) -> Self:
        """Return the image with other pixels, such as a denoiser's output.

        Args:
            mosaic: (..., 1, H, W) of the same size, in the sensor's layout.

        Raises:
            ValueError: If `mosaic` has another shape, or holds counts.
        """
        if mosaic.shape[-3:] != (1, *self.size):
            raise ValueError(
                f"mosaic must have shape (..., 1, {self.size[0]}, {self.size[1]}), "
                f"got {tuple(mosaic.shape)}"
            )
        return type(self)(self.reordered.replace(quad_cfa.reorder_lines(mosaic)))

    def remosaic_pixels(self) -> Raw:
        """Return Bayer RAW of the same size, differentiably. `QuadRaw.from_raw` inverts it.

        Values may overshoot black and white beside edges between saturated colours. The camera
        keeps the sensor's noise model, which is only approximate for the pixels that change colour.
        """
        state = self.reordered.camera_state
        return Raw.from_state(remosaic_planes(self.reordered.planes, state.shot), self.size, state)

    def bin_pixels(self) -> Raw:
        """Return Bayer RAW of half the height and width: the mean of each block, with its noise."""
        state, planes = self.reordered.camera_state, self.reordered.planes
        rows = planes[..., ::2, :] + planes[..., 1::2, :]
        size = (self.size[0] // 2, self.size[1] // 2)
        shot = state.shot
        if shot.frame is not None:
            shot = shot.resize_geometry(self.size, size).with_defaults(shot)
        binned = Raw.from_parts((rows[..., ::2] + rows[..., 1::2]) / 4, size, state.camera, shot)
        if state.noise is None:
            return binned
        return binned.with_noise(binned.planes, _compute_binned_noise(state.noise))

    def save(self, path: FilePath, *, overwrite: bool = False) -> None:
        """Write a single image as a DNG with a 4x4 CFAPattern, with its camera and shot.

        Args:
            path: The output file, which must end in .dng.
            overwrite: Whether to replace an existing file.

        Raises:
            FileExistsError: If `path` exists and `overwrite` is False.
            ValueError: If this is a batch, or 16-bit counts cannot represent the pixels or levels.
        """
        from isp.io.raw.writer import write_raw

        write_raw(self.reordered, path, overwrite, is_quad_bayer=True)

    def __repr__(self) -> str:
        return "Quad" + repr(self.reordered).replace(self.pattern[-4:], self.pattern, 1)


def _compute_binned_noise(noise: Noise) -> Noise:
    """Return the noise of the mean of 2x2 pixels, with its read noise taken as Gaussian."""
    row_variance = noise.row_variance
    return Noise(
        noise.shot / 4,
        noise.with_values(row_variance=None).floor / 4,
        poisson=noise.poisson,
        row_variance=None if row_variance is None else row_variance / 2,
        bias=noise.bias,
    )
