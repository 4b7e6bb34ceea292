"""The explorer's ipywidgets interface."""

from typing import Any

import imagecodecs
import ipywidgets as widgets
import numpy as np
import torch
from numpy.typing import NDArray

from isp.cameras.camera import Camera
from isp.core.image import quantise_pixels
from isp.core.noise_model import Noise
from isp.core.shot import Shot
from isp.explorer.controls import iterate_control_specs
from isp.explorer.state import PREVIEW_SIZE, ExplorerState
from isp.plots.alignment import ERROR_COLOUR_MAP
from isp.raw.raw import Raw
from isp.stages import Gamma
from isp.utils.types import Direction

DIRECTION_LABELS: dict[str, Direction] = {"RAW to sRGB": "forward", "sRGB to RAW": "inverse"}
MAX_DISPLAYED_PSNR = 99
SLIDER_STEP_COUNT = 200
_CONTROL_STYLE: dict[str, Any] = {
    "style": {"description_width": "130px"},
    "layout": {"width": "390px"},
}


class Explorer(widgets.VBox):  # type: ignore[misc]
    """A stage's controls and output, beside the whole camera's error against the original.

    Attributes:
        camera: The edited camera, with the displayed gains and noise.
        shot: The edited shot of the source image.
        controls: The control widgets, by stage name and then by label.
    """

    def __init__(self, state: ExplorerState) -> None:
        self._state = state
        self.camera = state.camera.copy()
        self.shot = state.shot
        self._control_specs = {
            name: list(iterate_control_specs(stage, state.shot))
            for name, stage in state.camera.stages.items()
        }
        self.controls = {
            name: {
                spec.label: _create_control(spec.label, spec.initial_value, spec.choices)
                for spec in specs
            }
            for name, specs in self._control_specs.items()
        }
        stage_names = list(self.controls)
        self.direction = widgets.ToggleButtons(options=list(DIRECTION_LABELS))
        self.view = widgets.ToggleButtons(options=list(state.references))
        self.edited_stage = widgets.Dropdown(
            options=stage_names, description="Edit", **_CONTROL_STYLE
        )
        self.stage = widgets.Dropdown(
            options=stage_names, value=stage_names[-1], description="Show", **_CONTROL_STYLE
        )
        self.display_gamma = widgets.Checkbox(
            description="Show linear light with gamma", **_CONTROL_STYLE
        )
        self.shot_noise = _create_control("Shot noise, 1e-3", 0.0, (0, 20))
        self.read_noise = _create_control("Read sigma, 1e-3", 0.0, (0, 30))
        self.image = widgets.Image(layout={"max_width": "48%"})
        self.error = widgets.Image(layout={"max_width": "48%"})
        self.status = widgets.Label()

        stage_controls = [list(by_label.values()) for by_label in self.controls.values()]
        panels = widgets.Stack([widgets.VBox(controls) for controls in stage_controls])
        widgets.link((self.edited_stage, "index"), (panels, "selected_index"))
        if "white_balance" in stage_names:
            self.edited_stage.value = "white_balance"
        display_controls = [self.stage, self.display_gamma, self.shot_noise, self.read_noise]
        columns = [widgets.VBox(display_controls), widgets.VBox([self.edited_stage, panels])]
        super().__init__(
            [
                widgets.HBox([self.direction, self.view]),
                widgets.HBox([self.image, self.error], layout={"align_items": "flex-start"}),
                self.status,
                widgets.HBox(columns),
            ]
        )
        for controls in ([self.view], display_controls, *stage_controls):
            for control in controls:
                control.observe(self.update_display, "value")
        self.direction.observe(self._on_direction_change, "value")
        self.update_display()

    @property
    def raw(self) -> Raw:
        """The full-resolution RAW with every edit except the noise, in the selected direction."""
        return self._state.build_full_raw(self.camera, self.shot, self._selected_direction)

    @property
    def _selected_direction(self) -> Direction:
        return DIRECTION_LABELS[self.direction.value]

    def update_display(self, _: object = None) -> None:
        """Apply every control, and update the images and the status line."""
        try:
            camera, shot, noise = self._apply_controls()
            preview = self._state.render_preview(
                self.view.value, camera, shot, noise, self._selected_direction, self.stage.value
            )
        except ValueError as error:  # For example, a singular matrix. The last valid camera stays.
            self.status.value = str(error)
            return
        self.camera = camera
        self.shot = shot
        image = preview.stage_output
        if self.display_gamma.value:
            image = Gamma().encode(image)
        self.image.value = _encode_png(quantise_pixels(image, torch.uint8).permute(1, 2, 0).numpy())
        error_colours = ERROR_COLOUR_MAP.to_rgba(preview.error_map.numpy(), bytes=True)
        self.error.value = _encode_png(error_colours[..., :3])
        self.status.value = self._format_status(preview.psnr)

    def _format_status(self, psnr: float) -> str:
        score = f"over {MAX_DISPLAYED_PSNR}" if psnr > MAX_DISPLAYED_PSNR else f"{psnr:.1f}"
        output_name = "sRGB" if self._selected_direction == "forward" else "RAW"
        status = (
            f"Left: after {self.stage.value}. Right: the error of the {output_name}, "
            f"from 0 to {ERROR_COLOUR_MAP.norm.vmax:g}; {score} dB."
        )
        if self._state.is_learned:
            status += " The model's residual is left out."
        return status

    def _on_direction_change(self, _: object) -> None:
        """Select the stage that runs last in the new direction."""
        last_stage = self.stage.options[-1 if self._selected_direction == "forward" else 0]
        if self.stage.value == last_stage:  # Assigning an equal value notifies no observer.
            self.update_display()
        self.stage.value = last_stage

    def _apply_controls(self) -> tuple[Camera, Shot, Noise | None]:
        camera = self._state.camera.copy()
        shot = self._state.shot
        for name, specs in self._control_specs.items():
            for spec in specs:
                value = self.controls[name][spec.label].value
                if value == spec.initial_value:
                    continue
                edited = spec.apply_value(camera[name], shot, value)
                if isinstance(edited, Shot):
                    shot = edited
                else:
                    camera[name] = edited
        shot_coefficient = self.shot_noise.value / 1000
        read_variance = (self.read_noise.value / 1000) ** 2
        noise = None
        if shot_coefficient or read_variance:
            noise = Noise(shot_coefficient, read_variance)
            camera.noise = noise
        camera.shot = self._state.compute_default_shot(shot)
        return camera, shot, noise


def _create_control(
    label: str, value: float | str, choices: tuple[float, float] | list[str]
) -> Any:
    options = {"value": value, "description": label, **_CONTROL_STYLE}
    if isinstance(choices, list):
        return widgets.Dropdown(options=choices, **options)
    minimum = min(choices[0], float(value))
    maximum = max(choices[1], float(value))
    step = (maximum - minimum) / SLIDER_STEP_COUNT
    return widgets.FloatSlider(min=minimum, max=maximum, step=step, **options)


def _encode_png(pixels: NDArray[np.uint8]) -> bytes:
    """Encode (h, w, 3). A small image is enlarged by pixel repetition, so that it stays sharp."""
    zoom = max(PREVIEW_SIZE // max(pixels.shape[:2]), 1)
    return bytes(imagecodecs.png_encode(pixels.repeat(zoom, 0).repeat(zoom, 1), level=1))
