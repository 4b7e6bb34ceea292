"""The intermediate outputs of a camera's stages for one image."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from torch import Tensor

from isp.cameras.camera import Camera
from isp.cameras.snapshot import clone_record, snapshot_camera
from isp.cameras.state import CameraState
from isp.core import cfa
from isp.core.batching import needs_torch
from isp.core.image import as_float
from isp.core.shot import Shot
from isp.functional.resize import imresize
from isp.io.image_input import ImageLike, as_pixels
from isp.raw.raw import Raw
from isp.stages import Levels
from isp.stages.chunking import process_in_chunks
from isp.stages.reconstruction import measure_clipping
from isp.stages.sequential import can_reconstruct, prepare_input, run_stage
from isp.utils.filesystem import check_output_path, write_atomically
from isp.utils.types import Direction, FilePath, Size
from isp.utils.validation import check_choice

MAX_CACHED_PIXELS = 2**20  # The outputs for an image with more pixels are computed on demand.
OVERVIEW_SIZE = 800
CENTRE_CROP_SIZE = 64


class Trace(Mapping[str, Tensor]):
    """A mapping from "input", and then each stage's name, to its output (..., C, H, W).

    `Camera.trace` creates it. Keys are in execution order. Values are not clipped, and at the
    sensor end of the `Levels` stage they are counts. For an image of over 2**20 pixels, each output
    is computed on access, unless gradients are required or the image is not on the CPU. Either way
    it has the values from the time of that call.

    Args:
        camera: The camera whose stages are applied.
        source: A `Raw`, which is run towards sRGB; or sRGB (..., 3, H, W), towards the sensor.
        shot: The fully resolved shot. No value is predicted.

    Attributes:
        direction: "forward" for a `Raw` source, and "inverse" for sRGB.
    """

    def __init__(self, camera: Camera, source: Raw | Tensor, shot: Shot) -> None:
        self._camera = camera
        self._source = source
        is_inverse = isinstance(source, Tensor)
        self._shot = shot = (
            CameraState(camera, shot).with_relative_saturation().shot if is_inverse else shot
        )
        self._indexed_stages = list(enumerate(camera.stages, len(camera.upstream)))
        if isinstance(source, Raw):
            self.direction: Direction = "forward"
            self._size: Size = source.size
        else:
            self.direction = "inverse"
            self._size = (source.shape[-2], source.shape[-1])
            self._indexed_stages.reverse()
        self._cached_outputs = {}
        if self._size[0] * self._size[1] <= MAX_CACHED_PIXELS or needs_torch(
            self._planes, shot, *camera
        ):
            self._cached_outputs = dict(self._iterate_outputs(source, shot))

    def __getitem__(self, name: str) -> Tensor:
        if name not in self:
            raise KeyError(name)
        if self._cached_outputs:
            return self._cached_outputs[name]

        def process_rows(top: int, bottom: int) -> Tensor:
            source, shot = self._crop_source(top, 0, bottom - top, self._size[1])
            outputs = self._iterate_outputs(source, shot, top)
            return next(output for stage_name, output in outputs if stage_name == name)

        stages = list(self._camera)
        return process_in_chunks(process_rows, self._planes, self._size, stages, self._shot)

    def __iter__(self) -> Iterator[str]:
        return iter(["input", *[name for _, name in self._indexed_stages]])

    def __contains__(self, name: object) -> bool:
        return name in list(self)

    def __len__(self) -> int:
        return len(self._indexed_stages) + 1

    def __repr__(self) -> str:
        return f"Trace({' -> '.join(self)})"

    def preview(self, name: str) -> Tensor:
        """Convert an output to RGB for display.

        No gamma is applied, so linear light looks dark. Counts are divided by the white level, and
        each pixel of a mosaic is drawn in its filter's colour.

        Args:
            name: "input", or the name of a stage.

        Returns:
            (3, H, W) in [0, 1], on the CPU. For a batch, the first image.

        Raises:
            ValueError: If `name` is not a key of the trace.
        """
        check_choice("stage", name, list(self))
        x = self[name].detach()
        sensor_end = "input" if self.direction == "forward" else list(self)[-1]
        if name == sensor_end and len(self._camera) and isinstance(self._camera[0], Levels):
            x = x / self._camera.sensor_levels.white.max()
        x = x.reshape(-1, *x.shape[-3:])[0].cpu()
        if len(x) == 1:
            x = cfa.to_sparse_rgb(x, self._shot.bayer_pattern)
        return x.clamp(0, 1)

    def reduced(self, longest: int) -> "Trace":
        """Trace a downsampled copy of the source image.

        Args:
            longest: The maximum height and width of the copy, in pixels.

        Returns:
            A new trace, or this one if the image is already within the limit.
        """
        scale = longest / max(self._size)
        if scale >= 1:
            return self
        height, width = (max(int(length * scale) // 2 * 2, 2) for length in self._size)
        shot = self._shot.resize_geometry(self._size, (height, width)).with_defaults(self._shot)
        if isinstance(self._source, Tensor):
            return Trace(self._camera, imresize(self._source, size=(height, width)), shot)
        cell_size = 2 if self._source.pattern else 1
        planes = imresize(self._planes, size=(height // cell_size, width // cell_size))
        raw = Raw.from_parts(planes, (height, width), self._camera, shot)
        return Trace(self._camera, raw, shot)

    def save(self, output_directory: FilePath, *, overwrite: bool = False) -> list[Path]:
        """Write each preview as a numbered PNG, and all of them together as overview.png.

        Args:
            output_directory: The directory to write to. It is created if necessary.
            overwrite: Whether to replace existing files.

        Returns:
            The paths of the previews in order, and then that of the overview.

        Raises:
            FileExistsError: If a file exists and `overwrite` is False. Nothing is then written.
        """
        from isp.io.image_writer import write_image

        preview_paths = {
            name: Path(output_directory, f"{index}-{name}.png") for index, name in enumerate(self)
        }
        overview_path = Path(output_directory, "overview.png")
        paths = [*preview_paths.values(), overview_path]
        for path in paths:
            check_output_path(path, overwrite)
        for name, path in preview_paths.items():
            write_image(path, self.preview(name), overwrite=overwrite)
        with write_atomically(overview_path, overwrite) as file:
            file.write(self._repr_png_())
        return paths

    def _repr_png_(self) -> bytes:
        from isp.plots.png import as_png
        from isp.plots.trace import Panel, draw_overview

        downsampled = self.reduced(OVERVIEW_SIZE)
        source, shot = self._crop_source(*cfa.get_centre_crop(self._size, CENTRE_CROP_SIZE))
        centre = Trace(self._camera, source, shot)
        panels = [
            Panel(name, downsampled.preview(name), centre.preview(name), output.shape[-3] == 1)
            for name, output in centre.items()
        ]
        return as_png(draw_overview(panels))

    @property
    def _planes(self) -> Tensor:
        return self._source.planes if isinstance(self._source, Raw) else self._source

    def _crop_source(
        self, top: int, left: int, height: int, width: int
    ) -> tuple[Raw | Tensor, Shot]:
        shot = self._shot.cropped(self._size, top, left)
        if isinstance(self._source, Raw):
            return self._source.crop(top, left, height, width), shot
        return self._source[..., top : top + height, left : left + width], shot

    def _iterate_outputs(
        self, source: Raw | Tensor, shot: Shot, top: int = 0
    ) -> Iterator[tuple[str, Tensor]]:
        """Yield the outputs for `source`, which is the rows of the image from `top` on."""
        camera = self._camera
        stages = [*camera.upstream, *camera]
        x = source.pixels if isinstance(source, Raw) else source
        if isinstance(source, Raw) and any(isinstance(stage, Levels) for stage in camera):
            x = camera.sensor_levels.inverse(x, shot)
        x = prepare_input(stages, x, shot)
        yield "input", x
        for index, name in self._indexed_stages:
            clipping = None
            if isinstance(self._source, Tensor) and can_reconstruct(stages[index]):
                clipping = measure_clipping(self._source, (top, 0), (x.shape[-2], x.shape[-1]))
            x = run_stage(stages, index, x, shot, self.direction, clipping)
            yield name, x


def trace_camera(camera: Camera, source: "Raw | ImageLike", shot: Shot) -> Trace:
    """Run `camera` in torch: towards sRGB for a `Raw`, and towards the sensor for an sRGB image."""
    # A trace reads its arguments after this call returns, so it gets a copy of each.
    camera = snapshot_camera(camera)
    if isinstance(source, Raw):
        raw = Raw.from_state(source.planes.clone(), source.size, source.camera_state)
        shot = clone_record(shot).with_defaults(raw.camera_state.shot)
        return Trace(camera, raw, camera.resolve_shot(shot, raw.planes, raw.size, is_raw=True))
    pixels = as_pixels(source)
    rgb = as_float(pixels)
    if rgb is pixels:
        rgb = rgb.clone()
    size = (rgb.shape[-2], rgb.shape[-1])
    return Trace(camera, rgb, camera.resolve_shot(clone_record(shot), rgb, size, is_raw=False))
