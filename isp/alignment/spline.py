"""A smooth displacement field: a cubic B-spline, fitted to noisy local measurements."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from isp.alignment.preprocessing import downsample_image
from isp.utils.types import Array, Size

CELLS_PER_SPAN = 3  # Measurements are pooled into this many cells between control points.
# By order of difference. The third dominates: it extrapolates curvature over textureless regions.
BENDING_WEIGHTS = {3: 1, 2: 0.01}


def compute_basis(length: int, control_count: int, indices: Array | None = None) -> Array:
    """Return the weights (n, control_count) at `indices` of `length` pixels; by default, all."""
    if indices is None:
        indices = np.arange(length)
    positions = (indices + 0.5) / length * (control_count - 3) + 1
    distance = np.abs(positions[:, None] - np.arange(control_count))
    weights: Array = (np.maximum(2 - distance, 0) ** 3 - 4 * np.maximum(1 - distance, 0) ** 3) / 6
    return weights


def evaluate_field(control_points: Array, size: Size, indices: Sequence[Array] = ()) -> Array:
    """Return the field (2, H, W) of `control_points` (2, m, n) that span an image of `size`.

    `indices` optionally holds the row indices and the column indices to evaluate.
    """
    height, width = size
    _, row_count, column_count = control_points.shape
    row_indices, column_indices = indices or (None, None)
    row_basis = compute_basis(height, row_count, row_indices)
    column_basis = compute_basis(width, column_count, column_indices)
    interpolated_rows = (row_basis @ control_points).astype(np.float32)
    field: Array = interpolated_rows @ column_basis.T.astype(np.float32)
    return field


def create_control_points(size: Size, spacing: float) -> Array:
    """Return the control points of a zero field over `size`, about `spacing` pixels apart."""
    row_count, column_count = (math.ceil(length / spacing) + 3 for length in size)
    return np.zeros((2, row_count, column_count))


def update_control_points(
    control_points: Array,
    gradients: Array,
    residuals: Array,
    stiffness: float,
    lens_prior_weight: float = 0,
) -> Array:
    """Move the field by the `d` that minimises `(gradients . d - residuals)**2` plus two priors.

    The data does not constrain `d` along an edge or in a textureless region; there the priors do.

    Args:
        control_points: (2, m, n), as fractions of the image's width and height.
        gradients: (2, H, W) along x and y, per pixel.
        residuals: (H, W).
        stiffness: The weight of the bending energy, relative to a squared gradient of 1 in every
            pixel.
        lens_prior_weight: The cost of deviating from a lens distortion model by as much as the
            field already does in textured regions. It stops textureless regions from bending.

    Returns:
        The new control points.
    """
    _, row_count, column_count = control_points.shape
    hessian, negative_gradient = _build_normal_equations(
        gradients, residuals, row_count, column_count
    )
    pixel_scale = np.array(residuals.shape[::-1])[:, None, None]
    parameters = (control_points * pixel_scale).ravel()
    identity = np.eye(len(parameters))
    bending = _build_bending_matrix(row_count, column_count)
    prior = stiffness * CELLS_PER_SPAN**2 * np.kron(np.eye(2), bending)
    if lens_prior_weight:
        lens_basis = _build_lens_basis(row_count, column_count)
        texture_weights = hessian.diagonal() + 1e-9
        weighted_basis = lens_basis.T * texture_weights
        coefficients = np.linalg.solve(weighted_basis @ lens_basis, weighted_basis @ parameters)
        deviation = parameters - lens_basis @ coefficients
        variance = np.average(deviation**2, weights=texture_weights)
        prior += lens_prior_weight / (variance + 1e-3) * (identity - lens_basis @ lens_basis.T)
    # The damping keeps the field unchanged in an image without any texture.
    damping = 1e-6 * identity
    step = np.linalg.solve(hessian + prior + damping, negative_gradient - prior @ parameters)
    updated: Array = control_points + step.reshape(control_points.shape) / pixel_scale
    return updated


def _build_lens_basis(row_count: int, column_count: int) -> Array:
    """Return an orthonormal basis of the affine, perspective and radial fields."""
    centre = [(row_count - 1) / 2, (column_count - 1) / 2]
    y, x = (np.indices((row_count, column_count)).reshape(2, -1).T - centre).T
    affine = np.kron(np.eye(2), np.stack([np.ones_like(x), x, y], 1))
    nonlinear = np.stack([np.r_[x * factor, y * factor] for factor in (x, y, x * x + y * y)], 1)
    return np.linalg.qr(np.hstack([affine, nonlinear])).Q


def _build_normal_equations(
    gradients: Array, residuals: Array, row_count: int, column_count: int
) -> tuple[Array, Array]:
    """Return the Hessian and the negative gradient of the data term, from products per cell."""
    cell_rows = (row_count - 3) * CELLS_PER_SPAN
    cell_columns = (column_count - 3) * CELLS_PER_SPAN

    def pool_product(first: Array, second: Array) -> Array:
        return downsample_image(first * second, (cell_rows, cell_columns))

    def compute_outer_products(basis: Array) -> Array:
        return (basis[:, :, None] * basis[:, None]).reshape(len(basis), -1)

    gx, gy = gradients
    structure_tensor = np.array([pool_product(gx, gx), pool_product(gx, gy), pool_product(gy, gy)])
    residual_products = np.array([pool_product(gx, residuals), pool_product(gy, residuals)])
    row_basis = compute_basis(cell_rows, row_count)
    column_basis = compute_basis(cell_columns, column_count)
    row_products = compute_outer_products(row_basis)
    column_products = compute_outer_products(column_basis)
    blocks = row_products.T @ structure_tensor @ column_products
    blocks = blocks.reshape(3, row_count, row_count, column_count, column_count)
    xx, xy, yy = blocks.swapaxes(2, 3).reshape(3, row_count * column_count, -1)
    negative_gradient = (row_basis.T @ residual_products @ column_basis).ravel()
    return np.block([[xx, xy], [xy, yy]]), negative_gradient


@lru_cache(maxsize=8)
def _build_bending_matrix(row_count: int, column_count: int) -> Array:
    """Return the quadratic form of the bending energy of a grid of control points."""

    def build_difference_form(length: int, order: int) -> Array:
        operator = np.diff(np.eye(length), order, axis=0)
        return operator.T @ operator

    terms = []
    for order, weight in BENDING_WEIGHTS.items():
        for row_order in range(order + 1):
            row_form = build_difference_form(row_count, row_order)
            column_form = build_difference_form(column_count, order - row_order)
            terms.append(weight * math.comb(order, row_order) * np.kron(row_form, column_form))
    matrix: Array = np.sum(terms, 0)
    return matrix
