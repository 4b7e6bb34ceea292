"""Detecting the parameters that a set of pairs cannot determine."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from isp.calibration.sampling import BLOCK_SAMPLES
from isp.calibration.solver import MIN_SCENE_COUNT
from isp.calibration.summary import PairSummary
from isp.stages.colour_look import HUES

MIN_CHROMATICITY_STD = 0.006  # Noise and compression alone can produce this much.


def compute_colour_rank(pairs: Sequence[PairSummary]) -> int:
    """Return the number of independent colours, 1 to 3. Greys give 1, even with a colour cast."""
    covariance = torch.zeros(2, 2)
    for pair in pairs:
        rgb = pair.samples.rgb[BLOCK_SAMPLES]
        rgb = rgb[rgb.amax(-1) > 0.1]
        if len(rgb) > 1:
            red_blue_chromaticity = (rgb / rgb.sum(-1, keepdim=True))[:, ::2]
            covariance += red_blue_chromaticity.T.cov() / len(pairs)
    return 1 + int((torch.linalg.eigvalsh(covariance) > MIN_CHROMATICITY_STD**2).sum())


def find_undetermined_blocks(pairs: Sequence[PairSummary]) -> set[str]:
    """Return the names of the blocks of camera parameters that would only fit noise."""
    return set() if compute_colour_rank(pairs) == 3 else {"matrix", "look"}


def generate_warnings(
    pairs: Sequence[PairSummary], residual_scales: Tensor, are_frames: bool
) -> Iterator[str]:
    """Yield a message for each limitation of the data.

    Args:
        pairs: The pairs on which the camera was fitted.
        residual_scales: (N,) residual scale of each pair's block samples.
        are_frames: False if the pairs are patches with unknown sensor positions.
    """
    rgb = torch.cat([pair.samples.rgb[BLOCK_SAMPLES] for pair in pairs])
    rank = compute_colour_rank(pairs)
    if rank < 3:
        yield (
            f"The colours are insufficient (rank {rank} of 3), so the matrix and the look were not "
            "fitted: the matrix is that of the RAW files, or else the generic one. Add images that "
            "each contain several colours."
        )
    elif missing_hues := _find_missing_hues(rgb):
        yield (
            f"The pairs contain almost no {', '.join(missing_hues)}, so those hues are "
            "extrapolated."
        )
    min_value = round(255 * float(rgb.amin()))
    max_value = round(255 * float(rgb.amax()))
    if min_value > 40 or max_value < 225:
        yield (
            f"Flat regions span only the sRGB values {min_value} to {max_value}; the tone curve is "
            "extrapolated outside that range."
        )
    scene_count = len({pair.scene for pair in pairs})
    if scene_count < MIN_SCENE_COUNT:
        yield (
            f"With {scene_count} scene(s), exposure and white balance cannot be predicted, and "
            "lens shading cannot be separated from local tone; every image gets the same gains. "
            f"At least {MIN_SCENE_COUNT} scenes are required."
        )
    if not are_frames:
        yield "The pairs are patches with unknown sensor positions, so no lens shading was fitted."
    if mismatched_names := [pair.name for pair in pairs if not pair.alignment.matches]:
        yield (
            "These pairs were assumed to be aligned, but do not seem to match: "
            f"{', '.join(mismatched_names)}."
        )
    max_scale = max(4 * float(residual_scales.median()), 0.01)
    outlier_names = [
        pair.name for pair, scale in zip(pairs, residual_scales, strict=True) if scale > max_scale
    ]
    if outlier_names:
        yield (
            "These pairs have much larger residuals than the others and were down-weighted; they "
            "may have been edited, or captured in another image style: "
            f"{', '.join(outlier_names)}."
        )


def _find_missing_hues(rgb: Tensor) -> list[str]:
    """Return the `HUES` that contain less than 0.1% of the sRGB samples (n, 3)."""
    is_chromatic = rgb.amax(-1) - rgb.amin(-1) > 0.1
    red, green, blue = rgb[is_chromatic].unbind(-1)
    hue_angles = torch.atan2(3**0.5 * (green - blue), 2 * red - green - blue)
    counts = (hue_angles * 3 / torch.pi).round().long().remainder(6).bincount(minlength=6)
    return [hue for hue, count in zip(HUES, counts, strict=True) if count < 0.001 * len(rgb)]
