"""Per-image capture settings and sensor geometry."""

from collections.abc import Sequence
from typing import ClassVar, Self

import torch
from torch import Tensor

from isp.core import cfa
from isp.core.batching import ANY_LENGTH, Record, broadcast_to_image, needs_torch, validate_tensor
from isp.utils.torch_compat import can_inspect, disable_autocast
from isp.utils.types import Shape, Size, TensorLike

# For each EXIF orientation, how to make the image upright: whether to transpose, then axes to flip.
UPRIGHT_TRANSFORMS: dict[int, tuple[bool, tuple[int, ...]]] = {
    1: (False, ()),
    2: (False, (-1,)),
    3: (False, (-2, -1)),
    4: (False, (-2,)),
    5: (True, ()),
    6: (True, (-1,)),
    7: (True, (-2, -1)),
    8: (True, (-2,)),
}


class Shot(Record):
    """The capture settings of one image or of a batch, and its position on the sensor.

    A field that is None takes its value from the camera's default shot, or else a neutral value.

    Args:
        white_balance: (..., 3) gains for R, G and B, applied in the RAW-to-sRGB direction.
        exposure: (...) digital gain, as a factor. 2 halves the RAW values of a given sRGB image.
        local_tone: (..., h, w) shadow gains, on a grid whose corner nodes lie on the corners of
            the full frame; see `stages.LocalTone`.
        pattern: The Bayer pattern at the image's top-left pixel; one for the whole batch.
        origin: (..., 2) sensor row and column of the image's top-left pixel. Requires `frame`.
        frame: (..., 2) height and width of the full sensor, in pixels.
        axes: (..., 2, 2) Pixel (y, x) lies at `origin + axes @ (y, x)` on the sensor.
            `Raw.flip` and `Raw.transpose` update it.
        orientation: (...) EXIF orientation, 1 to 8: the transform that displays the image upright.
        iso: (...) ISO speed; 0 if unknown.
        shutter: (...) exposure time in seconds; 0 if unknown.
        saturation: (...) the RAW value that develops to white in every channel; 1 by default.
            A lossless `rgb2raw` sets it, since its values can exceed the sensor's range.
        make: The manufacturer of the device that took the photograph; one for the whole batch.
        model: Its model name.

    Raises:
        ValueError: If a value has the wrong shape or is not finite, a gain or `frame` is not
            positive, `pattern` or `orientation` is unknown, `axes` is not axis-aligned, or
            `origin` is given without `frame`.
    """

    make: str | None = None
    model: str | None = None
    shapes: ClassVar[dict[str, Shape]] = {
        "white_balance": (3,),
        "exposure": (),
        "local_tone": (ANY_LENGTH, ANY_LENGTH),
        "origin": (2,),
        "frame": (2,),
        "axes": (2, 2),
        "orientation": (),
        "iso": (),
        "shutter": (),
        "saturation": (),
    }

    def __init__(
        self,
        white_balance: TensorLike | None = None,
        exposure: TensorLike | None = None,
        *,
        local_tone: TensorLike | None = None,
        pattern: str | None = None,
        origin: TensorLike | None = None,
        frame: TensorLike | None = None,
        axes: TensorLike | None = None,
        orientation: TensorLike | None = None,
        iso: TensorLike | None = None,
        shutter: TensorLike | None = None,
        saturation: TensorLike | None = None,
        make: str | None = None,
        model: str | None = None,
    ) -> None:
        def validate_optional(
            name: str, values: TensorLike | None, positive: bool = False
        ) -> Tensor | None:
            if values is None:
                return None
            return validate_tensor(name, values, self.shapes[name], positive)

        if pattern is not None:
            cfa.check_pattern(pattern)
        if not isinstance(make, str | None) or not isinstance(model, str | None):
            raise TypeError(f"make and model must be str or None, got {make!r} and {model!r}")
        if origin is not None and frame is None:
            raise ValueError("a Shot with origin= also requires frame=(height, width)")
        self.white_balance = validate_optional("white_balance", white_balance, positive=True)
        self.exposure = validate_optional("exposure", exposure, positive=True)
        self.local_tone = validate_optional("local_tone", local_tone, positive=True)
        self.pattern = pattern
        self.origin = validate_optional("origin", origin)
        self.frame = validate_optional("frame", frame, positive=True)
        self.axes = validate_optional("axes", axes)
        self.orientation = validate_optional("orientation", orientation)
        self.iso = validate_optional("iso", iso)
        self.shutter = validate_optional("shutter", shutter)
        self.saturation = validate_optional("saturation", saturation, positive=True)
        self.make, self.model = make, model
        if self.axes is not None and can_inspect(self.axes):
            is_nonzero = self.axes != 0
            if not ((is_nonzero.sum(-1) == 1) & (is_nonzero.sum(-2) == 1)).all():
                raise ValueError(
                    "axes must have one non-zero entry in each row and column, "
                    f"got {self.axes.tolist()}"
                )
        if self.orientation is not None and can_inspect(self.orientation):
            unknown = set(self.orientation.flatten().tolist()) - set(UPRIGHT_TRANSFORMS)
            if unknown:
                raise ValueError(f"orientation must be an EXIF code, 1 to 8, got {min(unknown):g}")

    @property
    def gains(self) -> Tensor:
        """(..., 3) white balance multiplied by exposure."""
        gains = torch.ones(3) if self.white_balance is None else self.white_balance
        if self.exposure is None:
            return gains
        # Batch axes broadcast from the left, so the shorter batch shape is padded on the right.
        missing_ndim = self.exposure.ndim + 1 - gains.ndim
        if missing_ndim > 0 and gains.ndim > 1:
            gains = gains.unflatten(-1, (1,) * missing_ndim + (3,))
        exposure = self.exposure.reshape(self.exposure.shape + (1,) * max(1 - missing_ndim, 1))
        device = exposure.device if gains.is_cpu else gains.device
        return gains.to(device, non_blocking=True) * exposure.to(device, non_blocking=True)

    @property
    def bayer_pattern(self) -> str:
        """`pattern`, or "RGGB" if that is None."""
        return self.pattern or "RGGB"

    @property
    def is_geometry_only(self) -> bool:
        """Whether the gains and the local tone are None, and no tensor `needs_torch`."""
        values = (self.white_balance, self.exposure, self.local_tone)
        return all(value is None for value in values) and not needs_torch(self)

    def with_defaults(self, defaults: "Shot") -> "Shot":
        """Return a copy in which each field that is None is taken from `defaults`.

        Args:
            defaults: The shot that supplies the missing fields.
        """
        overrides = {name: value for name, value in self.__dict__.items() if value is not None}
        return defaults.with_values(**overrides)

    def get_sensor_geometry(self, size: Size) -> tuple[Tensor, Tensor, Tensor]:
        """Return `origin`, `axes` and `frame`. By default, an image of `size` fills the sensor.

        Args:
            size: Height and width of the image, in pixels.
        """
        tensors = [value for value in (self.origin, self.axes, self.frame) if value is not None]
        device = tensors[0].device if tensors else "cpu"
        return (
            torch.zeros(2, device=device) if self.origin is None else self.origin,
            torch.eye(2, device=device) if self.axes is None else self.axes,
            torch.tensor(size).to(device, torch.float32) if self.frame is None else self.frame,
        )

    def fill_defaults(self, size: Size) -> "Shot":
        """Return a copy in which only `local_tone`, `saturation` and the names may be None.

        Args:
            size: Height and width of the image, in pixels.
        """
        origin, axes, frame = self.get_sensor_geometry(size)
        neutral = Shot((1, 1, 1), 1, pattern="RGGB", orientation=1, iso=0, shutter=0)
        neutral = neutral.map(lambda tensor, _: tensor.to(origin.device))
        return self.with_values(origin=origin, axes=axes, frame=frame).with_defaults(neutral)

    def cropped(self, size: Size, top: int, left: int) -> Self:
        """Return the shot of a crop, with `origin`, `frame` and `pattern` updated.

        Args:
            size: Height and width of the image before cropping.
            top: First row of the crop.
            left: First column of the crop.
        """
        origin, axes, frame = self.get_sensor_geometry(size)
        return self.with_values(
            origin=origin + axes[..., 0] * top + axes[..., 1] * left,
            axes=axes,
            frame=frame,
            pattern=cfa.shift_pattern(self.bayer_pattern, top, left),
        )

    def flip_axis(self, size: Size, axis: int) -> Self:
        """Return the shot of an image of `size` flipped along `axis`: -2 (rows) or -1 (columns).

        Args:
            size: Height and width of the image, in pixels.
            axis: -2 or -1.
        """
        top, left = (size[0] - 1, 0) if axis == -2 else (0, size[1] - 1)
        shot = self.cropped(size, top, left)
        _, axes, _ = shot.get_sensor_geometry(size)
        y_step, x_step = axes.unbind(-1)
        steps = [-y_step, x_step] if axis == -2 else [y_step, -x_step]
        return shot.with_values(axes=torch.stack(steps, -1))

    def transpose_axes(self, size: Size) -> Self:
        """Return the shot of an image of `size` after it is transposed.

        Args:
            size: Height and width of the image before it is transposed.
        """
        origin, axes, frame = self.get_sensor_geometry(size)
        pattern = cfa.transpose_pattern(self.bayer_pattern)
        return self.with_values(origin=origin, axes=axes.flip(-1), frame=frame, pattern=pattern)

    def resize_geometry(self, size: Size, new_size: Size) -> "Shot":
        """Return a shot with only the geometry of an image resized from `size` to `new_size`.

        Args:
            size: Height and width before resizing, in pixels.
            new_size: Height and width after it.
        """
        origin, axes, frame = self.get_sensor_geometry(size)
        steps = axes * axes.new_tensor([size[0] / new_size[0], size[1] / new_size[1]])
        scale = steps.abs().sum(-1)
        centre = origin + 0.5 + (steps - axes).sum(-1) / 2
        return NEUTRAL.with_values(origin=centre / scale - 0.5, axes=axes, frame=frame / scale)

    def interpolate_grid(
        self, grid: Tensor, image: Tensor, coordinates: Sequence[Tensor] = ()
    ) -> Tensor:
        """Interpolate a grid that spans the sensor, bilinearly, at each pixel of `image`.

        Args:
            grid: (..., C, h, w) values whose corner nodes lie on the corners of the frame.
            image: (..., C, H, W) Gives the size, device, dtype and number of batch axes.
            coordinates: Row and column coordinates in the image, to use instead of its pixels.

        Returns:
            (..., C, rows, columns), or (..., C, 1, 1) for a 1x1 grid without `coordinates`.
        """
        grid = broadcast_to_image(grid, 3, image)
        if grid.shape[-2:] == (1, 1) and not coordinates:
            return grid
        size = (image.shape[-2], image.shape[-1])
        if not coordinates:
            coordinates = [torch.arange(length, device=image.device) for length in size]
        rows, columns = coordinates
        origin, axes, frame = self.get_sensor_geometry(size)
        origin = broadcast_to_image(origin, 1, image)
        axes = broadcast_to_image(axes, 2, image)
        frame = broadcast_to_image(frame, 1, image)

        def compute_weights(pixel_coordinates: Tensor, sensor_axis: int) -> Tensor:
            """Return (..., 1, n, nodes): each pixel's weights on the nodes along `sensor_axis`."""
            start = origin[..., sensor_axis, None] + 0.5
            step = axes[..., sensor_axis, :].sum(-1, keepdim=True)
            nodes = torch.arange(grid.shape[sensor_axis - 2], device=image.device)
            frame_fraction = (start + step * pixel_coordinates) / frame[..., sensor_axis, None]
            positions = frame_fraction.clamp(0, 1) * (len(nodes) - 1)
            return (1 - (positions[..., None, :, None] - nodes).abs()).clamp(min=0)

        with disable_autocast(image):
            untransposed = compute_weights(rows, 0) @ grid @ compute_weights(columns, 1).mT
            if self.axes is None:
                return untransposed
            transposed = compute_weights(rows, 1) @ grid.mT @ compute_weights(columns, 0).mT
        return untransposed.where(axes[..., None, :1, :1] != 0, transposed)

    def broadcast_to_cfa(self, values: Tensor, image: Tensor) -> Tensor:
        """Arrange the sensor's RGB or per-site values in the channel layout of `image`.

        Args:
            values: (..., 3 or 4, 1, 1), or a map (..., 3 or 4, H, W).
            image: A mosaic (..., 1, H, W), linear RGB (..., 3, H, W) or planes (..., 4, h, w).

        Returns:
            A tensor that broadcasts against `image`.
        """
        values = broadcast_to_image(values, 3, image)
        if image.shape[-3] == 3:
            return cfa.as_colours(values)
        if self.axes is not None and values.shape[-3] == 4:
            # Transposition swaps Gr and Gb.
            is_transposed = broadcast_to_image(self.axes[..., None, :1, :1], 3, image) == 0
            red, green_red, green_blue, blue = values.unbind(-3)
            swapped = torch.stack([red, green_blue, green_red, blue], -3)
            values = torch.where(is_transposed, swapped, values)
        if image.shape[-3] == 4:
            return cfa.as_sites(values)
        return cfa.sample_mosaic(values, self.bayer_pattern, (image.shape[-2], image.shape[-1]))


NEUTRAL = Shot()
