"""The `Raw` class: RAW pixels, together with their camera and shot."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, Literal, Self

from torch import Tensor

from isp.cameras.camera import Camera
from isp.cameras.registry import CameraLike
from isp.cameras.state import CameraState
from isp.core import batching, cfa
from isp.core.noise_model import Noise
from isp.core.shot import NEUTRAL, Shot
from isp.raw import geometry, operations
from isp.raw.collate import register_loader_hooks
from isp.utils.types import FilePath, Shape, Size
from isp.utils.validation import check_choice


class Raw:
    """A RAW image or a batch of them, normalised so that black is 0 and white is 1.

    Noisy values may lie outside that range. Each transform returns a new `Raw` whose Bayer pattern
    and metadata match its pixels. Every `Raw` has its own copy of the camera and the shot, through
    which gradients reach the originals.

    Args:
        pixels: A float mosaic (..., 1, H, W), linear camera RGB (..., 3, H, W), or the planes
            R, Gr, Gb, B (..., 4, H/2, W/2). For sensor counts, see `isp.read_raw`.
        camera: A `Camera`, the name of a shipped camera, or the path of a profile.
        shot: Fields that override `camera.shot`, such as the pattern.

    Attributes:
        planes: The stored pixels: linear RGB, or R, Gr, Gb, B with odd dimensions rounded up.
        size: The height and width in pixels.

    Raises:
        TypeError: If `pixels` is not a float tensor.
        ValueError: If it holds counts, or its shape is invalid or does not cover the batch shape
            of the metadata.
    """

    planes: Tensor
    size: Size
    camera_state: CameraState

    def __init__(
        self, pixels: Tensor, camera: CameraLike = "generic", shot: Shot = NEUTRAL
    ) -> None:
        operations.check_pixels(pixels)
        self.planes, self.size, self.camera_state = operations.build_parts(pixels, camera, shot)

    @classmethod
    def from_state(cls, planes: Tensor, size: Size, camera_state: CameraState) -> Self:
        """Build a `Raw` from parts that are known to be consistent, without validation."""
        raw = object.__new__(cls)
        raw.planes = planes
        raw.size = size
        raw.camera_state = camera_state.freeze()
        return raw

    @classmethod
    def from_parts(cls, planes: Tensor, size: Size, camera: Camera, shot: Shot) -> Self:
        """Like `from_state`. `shot` must already include the camera's defaults."""
        return cls.from_state(planes, size, CameraState.capture(camera, shot))

    @property
    def camera(self) -> Camera:
        """The camera that captured the image. Editing it affects only this `Raw`."""
        self.camera_state = self.camera_state.make_editable()
        return self.camera_state.camera

    @property
    def shot(self) -> Shot:
        """The image's white balance, exposure and position on the sensor."""
        self.camera_state = self.camera_state.make_editable()
        return self.camera_state.shot

    @property
    def pattern(self) -> str | None:
        """The colours of the top-left cell, such as "RGGB"; None for linear RAW."""
        return self.camera_state.geometry.bayer_pattern if self.planes.shape[-3] == 4 else None

    @property
    def pixel_aspect(self) -> float:
        """A pixel's width divided by its height, in the current orientation."""
        return geometry.compute_pixel_aspect(self._camera.pixel_aspect, self._shot)

    @property
    def batch_shape(self) -> Shape:
        """The shape of the batch axes; () for a single image."""
        return tuple(self.planes.shape[:-3])

    @property
    def packed(self) -> Tensor:
        """(..., 4, H // 2, W // 2) planes R, Gr, Gb, B. An odd last row or column is omitted."""
        self._require_pattern()
        height, width = self.size
        is_even = height % 2 == width % 2 == 0
        return self.planes if is_even else self.planes[..., : height // 2, : width // 2]

    @property
    def mosaic(self) -> Tensor:
        """(..., 1, H, W) copy of the pixels in the sensor's layout."""
        return cfa.unpack_planes(self.planes, self._require_pattern(), self.size)

    @property
    def pixels(self) -> Tensor:
        """`mosaic`, or (..., 3, H, W) for linear RAW."""
        return self.mosaic if self.pattern else self.planes

    @property
    def counts(self) -> Tensor:
        """`pixels` as rounded uint16 sensor counts. On the CPU, overflow raises a ValueError."""
        counts = self.plane_counts
        return cfa.unpack_planes(counts, self.pattern, self.size) if self.pattern else counts

    @property
    def plane_counts(self) -> Tensor:
        """`planes` as rounded uint16 sensor counts. On the CPU, overflow raises a ValueError."""
        return operations.compute_counts(self.planes, self.camera_state)

    def replace(
        self, pixels: Tensor | None = None, *, camera: CameraLike | None = None, **shot: Any
    ) -> Self:
        """Return the image with other pixels, another camera or other shot fields.

        Args:
            pixels: Packed planes, a mosaic or linear RGB, such as a denoiser's output.
            camera: A `Camera`, the name of a shipped camera, or the path of a profile.
            **shot: Fields of `Shot`, such as `exposure`.

        Returns:
            A `Raw` that keeps everything that was not replaced.

        Raises:
            ValueError: If `pixels` holds counts, or covers another area than the current pixels.
        """
        return self.from_state(*operations.replace_parts(self, pixels, camera, Shot(**shot)))

    def with_noise(self, planes: Tensor, noise: Noise) -> Self:
        """Return the image with the noisy `planes`, and with `noise` as its camera's noise.

        Args:
            planes: Of the shape of `self.planes`, with any further batch axes.
            noise: The noise that they contain.
        """
        return self.from_state(planes, self.size, self.camera_state.with_noise(noise))

    def crop(self, top: int, left: int, height: int, width: int) -> Self:
        """Return a copy of a rectangle. An odd `top` or `left` changes the pattern.

        Args:
            top: The first row, in pixels.
            left: The first column, in pixels.
            height: The number of rows.
            width: The number of columns.

        Returns:
            A `Raw` whose shot records the rectangle's position on the sensor.

        Raises:
            ValueError: If the rectangle is empty or extends outside the image.
        """
        geometry.check_crop(self.size, top, left, height, width)
        pixels = geometry.crop_planes(self.planes, self.pattern, top, left, height, width)
        return self._with_pixels(pixels, self._shot.cropped(self.size, top, left))

    def flip(self, direction: Literal["horizontal", "vertical"] = "horizontal") -> Self:
        """Return the mirror image. Every pixel is kept, so the pattern may change.

        Args:
            direction: "horizontal" reverses the columns, and "vertical" the rows.

        Returns:
            A `Raw` of the same size.

        Raises:
            ValueError: If `direction` is neither.
        """
        check_choice("direction", direction, ("horizontal", "vertical"))
        axis = -1 if direction == "horizontal" else -2
        return self._with_pixels(self.pixels.flip(axis), self._shot.flip_axis(self.size, axis))

    def transpose(self) -> Self:
        """Return the image with its rows and columns swapped."""
        return self._with_pixels(self.pixels.mT, self._shot.transpose_axes(self.size))

    def upright(self) -> Self:
        """Return the image with its EXIF orientation applied.

        Returns:
            A `Raw` whose orientation is 1, or this one if its orientation is unset.

        Raises:
            ValueError: If the images of a batch have different orientations.
        """
        if self._shot.orientation is None:
            return self
        is_transposed, flip_axes = geometry.get_upright_transform(self._shot.orientation)
        raw = self.transpose() if is_transposed else self
        for axis in flip_axes:
            raw = raw.flip("horizontal" if axis == -1 else "vertical")
        return raw.replace(orientation=1)

    def to_pattern(self, pattern: str) -> Self:
        """Return the image with another Bayer pattern, by cropping a pixel off opposite edges.

        Linear RAW is sampled to a mosaic instead, and keeps its size.

        Args:
            pattern: "RGGB", "GRBG", "GBRG" or "BGGR".

        Returns:
            Bayer RAW, 2 pixels shorter along each axis whose phase changes.

        Raises:
            ValueError: If `pattern` is not one of those.
        """
        cfa.check_pattern(pattern)
        if self.pattern is None:
            mosaic = cfa.sample_mosaic(self.planes, pattern, self.size)
            return self._with_pixels(mosaic, self._shot.with_values(pattern=pattern))
        top, left = geometry.compute_pattern_offset(self.pattern, pattern)
        height, width = self.size
        return self.crop(top, left, height - 2 * top, width - 2 * left)

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """Return the image on another device or in another dtype. The metadata keeps its dtype.

        Args:
            *args: As for `Tensor.to`.
            **kwargs: As for `Tensor.to`.

        Returns:
            A `Raw` whose metadata is on the same device as its pixels.

        Raises:
            TypeError: If the dtype is not a float type.
        """
        planes = self.planes.to(*args, **kwargs)
        if not planes.is_floating_point():
            raise TypeError(
                f"dtype must be a float type, got {planes.dtype}; see .counts for integers"
            )

        def move_tensor(tensor: Tensor, _: int) -> Tensor:
            return tensor.to(planes.device, non_blocking=tensor.is_cpu)

        return self._map_metadata(planes, move_tensor)

    def detach(self) -> Self:
        """Return the image and its metadata detached from the autograd graph."""
        return self._map_metadata(self.planes.detach(), lambda tensor, _: tensor.detach())

    def pin_memory(self) -> Self:
        """Return the image with its pixels in page-locked memory. A DataLoader calls this."""
        return self.from_state(self.planes.pin_memory(), self.size, self.camera_state)

    def save(self, path: FilePath, *, overwrite: bool = False) -> None:
        """Write a single image as 16-bit counts, with its camera and shot.

        Args:
            path: The output file: .dng, .npy or, for Bayer RAW only, .png.
            overwrite: Whether to replace an existing file.

        Raises:
            FileExistsError: If `path` exists and `overwrite` is False.
            ValueError: If this is a batch, or the format cannot represent the pixels or levels.
        """
        from isp.io.raw.writer import write_raw

        write_raw(self, path, overwrite)

    @classmethod
    def stack(cls, raws: Sequence["Raw"]) -> Self:
        """Return images stacked along a new first batch axis. Each keeps its metadata.

        Args:
            raws: Images with the same batch shape, size, pattern and stage names.

        Returns:
            A `Raw` with the batch shape (len(raws), ...).

        Raises:
            ValueError: If the images differ in any of those.
        """
        return cls.from_state(*operations.stack_parts(raws))

    def __deepcopy__(self, _: dict[int, Any]) -> Self:
        return self.from_state(self.planes.detach().clone(), self.size, self.detach().camera_state)

    def __getitem__(self, index: Any) -> Self:
        """Index the batch axes."""
        if not self.batch_shape:
            raise TypeError("cannot index a Raw without batch axes; use .crop() for a region")
        select = partial(batching.select_batch, batch=self.batch_shape, index=index)
        return self._map_metadata(select(self.planes, 3), select)

    def __len__(self) -> int:
        if not self.batch_shape:
            raise TypeError("a Raw without batch axes has no length")
        return self.batch_shape[0]

    def __iter__(self) -> Iterator[Self]:
        return (self[index] for index in range(len(self)))

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        height, width = self.size
        batch = f", batch={self.batch_shape}" if self.batch_shape else ""
        layout = self.pattern or "linear"
        return f"Raw({width}x{height} {layout}{batch}, camera={self._camera.name!r})"

    def _repr_png_(self) -> bytes | None:
        from isp.plots.raw import draw_raw

        return draw_raw(self) if self.planes.numel() else None

    @property
    def _camera(self) -> Camera:
        return self.camera_state.camera

    @property
    def _shot(self) -> Shot:
        return self.camera_state.shot

    def _with_pixels(self, pixels: Tensor, shot: Shot) -> Self:
        return self.from_state(*operations.build_parts(pixels, self._camera, shot))

    def _map_metadata(self, planes: Tensor, function: Callable[[Tensor, int], Tensor]) -> Self:
        camera = self._camera.map(function)
        return self.from_parts(planes, self.size, camera, self._shot.map(function))

    def _require_pattern(self) -> str:
        if self.pattern is None:
            raise ValueError(
                "this Raw is linear RGB (pattern=None); "
                "use .pixels, or .to_pattern('RGGB') to sample a mosaic"
            )
        return self.pattern


register_loader_hooks(Raw)
