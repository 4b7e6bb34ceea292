"""The forward model of a calibration: predicted RAW samples, their Jacobian, and the priors.

The prediction runs the real stages. Each sample is passed to them as a one-pixel image with a
separate copy of the parameters, so that three backward passes give the full Jacobian. The
derivatives for gains, shading and black level are analytic. See `parameters` for S, P and N.
"""

from collections.abc import Mapping, Sequence, Set
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from isp.calibration import gamut_prior
from isp.calibration.parameters import (
    ASYMMETRIC_TERM_COUNT,
    CAMERA_BLOCK_SIZES,
    CAMERA_PARAMETER_COUNT,
    CAMERA_SLICES,
    IMAGE_GAINS,
    IMAGE_TONE,
    IMAGE_TONE_GRID,
    TONE_GRID_SIZE,
    TONE_SEGMENT_COUNT,
)
from isp.calibration.sampling import BLOCK_SAMPLES, Samples
from isp.calibration.summary import PairSummary
from isp.cameras.camera import Camera
from isp.cameras.presets import GENERIC
from isp.core.shot import NEUTRAL
from isp.stages import ColourLook, ColourMatrix, Gamma, LocalTone, ToneCurve
from isp.stages.sequential import run_stages

FIXED_STD = 1e-7  # Prior standard deviation of a parameter that is not fitted.
TONE_CURVATURE_STD = 0.25  # Of a second difference of the tone curve's log slopes.

# Prior standard deviations among which cross-validation selects; 0 disables the block.
STRENGTH_CANDIDATES = {
    "look": (0, 0.003, 0.01, 0.03, 0.1),
    "local": (0, 0.03, 0.1, 0.3, 1.0),
    "asymmetric": (0, 0.001, 0.003, 0.01, 0.03),
    "radial": (0, 0.03, 0.3),
}

# Maps the logs of (exposure, red gain, blue gain) to the log gains of R, G and B.
_GAINS_TO_RGB = torch.tensor([[1.0, 1, 1], [1, 0, 0], [0, 0, 1]])
_OFF_DIAGONAL = ~torch.eye(3, dtype=torch.bool)
_TONE_TEMPLATE = ToneCurve()
_LOOK_TEMPLATE = ColourLook()
_MATRIX_TEMPLATE = ColourMatrix()


class ColourStages(NamedTuple):
    """The fitted stages between balanced camera RGB and linear sRGB."""

    matrix: ColourMatrix
    look: ColourLook
    tone: ToneCurve


class ShadingBasis(NamedTuple):
    """Polynomial terms of the log lens shading, evaluated at sensor coordinates."""

    radial: Tensor  # (..., RADIAL_TERM_COUNT)
    asymmetric: Tensor  # (..., ASYMMETRIC_TERM_COUNT)


class CalibrationProblem:
    """The samples of N pairs, n for each, and the model that predicts their RAW values.

    Args:
        pairs: One summary for each image.
        fixed_blocks: Names of the blocks of `camera_parameters` that stay at `prior_mean`.
    """

    def __init__(self, pairs: Sequence[PairSummary], fixed_blocks: Set[str]) -> None:
        sample_fields = zip(*[pair.samples for pair in pairs], strict=True)
        self.samples = Samples(*[torch.stack(field) for field in sample_fields])
        self.fixed_blocks = fixed_blocks
        self.aspect_ratio = _compute_median_aspect_ratio(pairs)
        white_balances = [pair.white_balance for pair in pairs if pair.white_balance is not None]
        self.has_white_balance = len(white_balances) == len(pairs)
        if self.has_white_balance:
            self.as_shot_gains = torch.stack(white_balances)
        else:
            self.as_shot_gains = torch.ones(len(pairs), 3)
        self.prior_mean = _build_prior_mean(pairs[0].camera)
        self.linear_rgb = Gamma().decode(self.samples.rgb)
        self.shading_basis = self.compute_shading_basis(self.samples.coordinates)
        self.tone_grid_basis = compute_tone_grid_basis(self.samples.coordinates)
        block_rgb = self.samples.rgb[:, BLOCK_SAMPLES].flatten(0, 1)
        self.unobserved_fractions = gamut_prior.compute_unobserved_fractions(block_rgb)
        self.prior_colours = _map_pure_colours(self.prior_mean)

    def compute_shading_basis(self, coordinates: Tensor) -> ShadingBasis:
        """Evaluate the shading terms at sensor `coordinates` (..., 2): y and x in [-1, 1]."""
        y, x = coordinates.unbind(-1)
        r2 = (y**2 + (self.aspect_ratio * x) ** 2) / (1 + self.aspect_ratio**2)
        radial = [r2, r2**2, r2**3]
        low_order = [x, y, x * y, x * x - y * y]
        high_order = [x * r2, y * r2, x * y * y, y * x * x, (x * y) ** 2]
        return ShadingBasis(torch.stack(radial, -1), torch.stack(low_order + high_order, -1))

    def predict_raw(self, camera_parameters: Tensor, image_parameters: Tensor) -> Tensor:
        """Return the predicted camera RGB of the samples, (N, n, 3)."""
        balanced, scale, black = self.predict_components(camera_parameters, image_parameters)
        return balanced * scale + black

    def predict_components(
        self, camera_parameters: Tensor, image_parameters: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return `balanced` camera RGB, `scale` and `black`: RAW = balanced * scale + black.

        The `Highlights` stage is not applied.
        """
        stages = build_colour_stages(*get_colour_blocks(camera_parameters))
        log_local_tone = self._compute_log_local_tone(camera_parameters, image_parameters)
        balanced = self._predict_balanced_rgb(stages, log_local_tone)
        scale = self._compute_sensor_scale(camera_parameters, image_parameters)
        return balanced, scale, camera_parameters[CAMERA_SLICES["black"]]

    def linearise(
        self, camera_parameters: Tensor, image_parameters: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the result of `predict_raw` and its Jacobian, (N, n, 3, S + P)."""
        sample_shape = self.linear_rgb.shape[:-1]
        with torch.enable_grad():
            inputs = [
                block.expand(*sample_shape, -1) for block in get_colour_blocks(camera_parameters)
            ]
            inputs.append(self._compute_log_local_tone(camera_parameters, image_parameters))
            leaves = [tensor.clone().requires_grad_() for tensor in inputs]
            *colour_blocks, log_local_tone = leaves
            stages = build_colour_stages(*colour_blocks)
            balanced = self._predict_balanced_rgb(stages, log_local_tone)
            channel_gradients = [
                torch.autograd.grad(channel.sum(), leaves, retain_graph=True)
                for channel in balanced.unbind(-1)
            ]
        *colour_jacobians, local_tone_jacobian = (
            torch.stack(gradients, 2) for gradients in zip(*channel_gradients, strict=True)
        )
        scale = self._compute_sensor_scale(camera_parameters, image_parameters)
        black = camera_parameters[CAMERA_SLICES["black"]]
        signal = balanced.detach() * scale
        raw = signal + black

        local_tone_jacobian = (local_tone_jacobian * scale)[..., None]
        black_jacobian = ((1 - raw) / (1 - black))[..., None]
        gain_jacobian = -signal[..., None] * _GAINS_TO_RGB.T
        shading_jacobians = [
            (gain_jacobian[..., None] * terms[:, :, None, None]).flatten(-2)
            for terms in self.shading_basis
        ]
        camera_columns = [
            *[jacobian * scale[..., None] for jacobian in colour_jacobians],
            local_tone_jacobian * self.samples.local_statistics[:, :, None],
            black_jacobian,
            gain_jacobian,
            *shading_jacobians,
        ]
        image_columns = [
            gain_jacobian,
            local_tone_jacobian,
            local_tone_jacobian * self.tone_grid_basis[:, :, None],
        ]
        return raw, torch.cat(camera_columns + image_columns, -1)

    def build_prior_precision(self, strengths: Mapping[str, float]) -> Tensor:
        """Return the precision matrix (S, S) of `camera_parameters` about `prior_mean`.

        Args:
            strengths: A standard deviation for each key of `STRENGTH_CANDIDATES`.
        """
        # Colour shading is weaker than luminance shading.
        shading_scales = torch.tensor([1, 0.3, 0.3])[:, None]
        block_stds = {
            "tone": 0.4,
            "matrix": 0.15,
            "look": strengths["look"] * torch.tensor([1, 2, 1.0]).repeat(6),
            "local": strengths["local"],
            "black": 0.1,
            "gains": 3.0,
            "radial": strengths["radial"] * shading_scales * torch.tensor([3, 1, 1]),
            "asymmetric": strengths["asymmetric"] * shading_scales.expand(3, ASYMMETRIC_TERM_COUNT),
        }
        block_stds |= dict.fromkeys(self.fixed_blocks, 0.0)
        stds = [
            torch.as_tensor(block_stds[name]).flatten().expand(size)
            for name, size in CAMERA_BLOCK_SIZES.items()
        ]
        precision = torch.diag(torch.cat(stds).double().clamp(min=FIXED_STD) ** -2)
        second_differences = torch.eye(TONE_SEGMENT_COUNT).diff(n=2, dim=0) / TONE_CURVATURE_STD
        tone = CAMERA_SLICES["tone"]
        precision[tone, tone] += second_differences.T @ second_differences
        return precision

    def compute_gamut_residuals(self, camera_parameters: Tensor) -> Tensor:
        """Return the gamut prior's residuals (..., 72) for `camera_parameters` (..., S)."""
        return gamut_prior.compute_gamut_residuals(
            _map_pure_colours(camera_parameters), self.prior_colours, self.unobserved_fractions
        )

    def build_gamut_equations(self, camera_parameters: Tensor) -> tuple[Tensor, Tensor]:
        """Return the gamut prior's Hessian (S, S) and negative gradient (S,).

        The Hessian is the Gauss-Newton approximation, from a finite-difference Jacobian.
        """
        step = 1e-5
        camera_parameters = camera_parameters.double()
        perturbed = camera_parameters + step * torch.eye(CAMERA_PARAMETER_COUNT)
        residuals = self.compute_gamut_residuals(camera_parameters)
        jacobian = (self.compute_gamut_residuals(perturbed) - residuals) / step
        return jacobian @ jacobian.T, -jacobian @ residuals

    def _compute_log_local_tone(
        self, camera_parameters: Tensor, image_parameters: Tensor
    ) -> Tensor:
        grid_term = (self.tone_grid_basis * image_parameters[:, None, IMAGE_TONE_GRID]).sum(-1)
        image_term = grid_term + image_parameters[:, IMAGE_TONE]
        camera_term = self.samples.local_statistics @ camera_parameters[CAMERA_SLICES["local"]]
        return camera_term + image_term

    def _predict_balanced_rgb(self, stages: ColourStages, log_local_tone: Tensor) -> Tensor:
        shot = NEUTRAL.with_values(local_tone=log_local_tone.exp()[..., None, None])
        sequence = [stages.matrix, stages.look, LocalTone(), stages.tone]
        return run_stages(sequence, self.linear_rgb[..., None, None], shot, "inverse")[..., 0, 0]

    def _compute_sensor_scale(self, camera_parameters: Tensor, image_parameters: Tensor) -> Tensor:
        """Return the factor (N, n, 3) from balanced camera RGB to RAW above the black level."""
        camera_gains = camera_parameters[CAMERA_SLICES["gains"]]
        log_gains = (camera_gains + image_parameters[:, None, IMAGE_GAINS]) @ _GAINS_TO_RGB
        log_shading = compute_log_shading(camera_parameters, self.shading_basis)
        gains = (log_gains + log_shading).exp() * self.as_shot_gains[:, None]
        return (1 - camera_parameters[CAMERA_SLICES["black"]]) / gains


def get_colour_blocks(camera_parameters: Tensor) -> list[Tensor]:
    """Return the tone, matrix and look blocks of `camera_parameters` (..., S)."""
    return [camera_parameters[..., CAMERA_SLICES[name]] for name in ("tone", "matrix", "look")]


def build_colour_stages(tone: Tensor, matrix: Tensor, look: Tensor) -> ColourStages:
    """Build the stages from the result of `get_colour_blocks`. Each matrix row sums to 1."""
    off_diagonal = matrix.new_zeros(*matrix.shape[:-1], 3, 3).masked_scatter(_OFF_DIAGONAL, matrix)
    srgb_to_camera = off_diagonal + (1 - off_diagonal.sum(-1)).diag_embed()
    return ColourStages(
        matrix=_MATRIX_TEMPLATE.with_values(srgb_to_camera=srgb_to_camera),
        look=_LOOK_TEMPLATE.with_values(changes=look.unflatten(-1, (6, 3))),
        tone=_TONE_TEMPLATE.with_values(log_slopes=tone),
    )


def compute_log_shading(camera_parameters: Tensor, basis: ShadingBasis) -> Tensor:
    """Return the log shading gains (..., 3) of R, G and B at the coordinates of `basis`."""
    radial = camera_parameters[CAMERA_SLICES["radial"]].view(3, -1).T
    asymmetric = camera_parameters[CAMERA_SLICES["asymmetric"]].view(3, -1).T
    return (basis.radial @ radial + basis.asymmetric @ asymmetric) @ _GAINS_TO_RGB


def compute_tone_grid_basis(coordinates: Tensor) -> Tensor:
    """Return the bilinear weights (..., 16) of the tone grid's nodes at `coordinates` (..., 2)."""
    node_positions = (coordinates[..., None] + 1) * (TONE_GRID_SIZE - 1) / 2
    distances = (node_positions - torch.arange(TONE_GRID_SIZE)).abs()
    row_weights, column_weights = (1 - distances).clamp(min=0).unbind(-2)
    return (row_weights[..., None] * column_weights[..., None, :]).flatten(-2)


def _map_pure_colours(camera_parameters: Tensor) -> Tensor:
    """Return `gamut_prior.PURE_COLOURS` as balanced camera RGB, (..., 12, 3)."""
    stages = build_colour_stages(*get_colour_blocks(camera_parameters))
    pure_colours = gamut_prior.PURE_COLOURS.T[:, None].to(camera_parameters)
    return run_stages([stages.matrix, stages.look], pure_colours, NEUTRAL, "inverse")[..., 0, :].mT


def _compute_median_aspect_ratio(pairs: Sequence[PairSummary]) -> float:
    """Return the median of the sensor frames' width / height."""
    geometries = [pair.geometry.get_sensor_geometry((1, 1)) for pair in pairs]
    heights, widths = torch.stack([frame for _, _, frame in geometries]).unbind(-1)
    return float((widths / heights).median())


def _build_prior_mean(camera: Camera) -> Tensor:
    """Return the generic camera's parameters (S,), with the matrix of `camera` if it has one."""
    stages = [*camera, *GENERIC]
    matrices = [stage.to_camera() for stage in stages if isinstance(stage, ColourMatrix)]
    matrix = next(
        matrix for matrix in matrices if matrix.shape == (3, 3) and matrix[_OFF_DIAGONAL].any()
    )
    tone_and_matrix = torch.cat([GENERIC.get_parameter("tone.log_slopes"), matrix[_OFF_DIAGONAL]])
    padding = (0, CAMERA_PARAMETER_COUNT - len(tone_and_matrix))
    return pad(tone_and_matrix.detach().float().cpu(), padding)
