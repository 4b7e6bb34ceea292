"""`calibrate`: read, align and summarise the pairs, fit a camera, and cross-validate it."""

import os
from collections import Counter
from collections.abc import Hashable, Sequence, Set
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch

from isp.alignment import Alignment, Flow, estimate_dis_flow
from isp.calibration.camera_builder import CameraFit, fit_camera
from isp.calibration.cross_validation import HeldOutScores, generate_folds
from isp.calibration.diagnostics import generate_warnings
from isp.calibration.report import Report
from isp.calibration.summary import PairSummary, summarise_pair
from isp.cameras.camera import Camera
from isp.core.shot import Shot
from isp.datasets import Pair, PairsLike, read_pairs
from isp.datasets.pairs import subsample_evenly
from isp.stages import ColourMatrix
from isp.utils.filesystem import to_printable_name
from isp.utils.torch_compat import use_single_thread
from isp.utils.types import ProgressCallback

TOTAL_SAMPLE_COUNT = 12000
MIN_SAMPLES_PER_PAIR = 400
SAMPLE_COUNT_MULTIPLE = 8  # Each of the solver's 4 strips needs as many blocks as pixels.
MAX_LISTED_PAIRS = 8  # In the camera's description.
MIN_ACCEPTABLE_PSNR = 25  # In dB.

# The keys of `Report.strengths` are a released format. This one differs from its block's name.
_REPORT_KEYS = {"asymmetric": "lopsided"}


@dataclass(frozen=True)
class Calibration:
    """The result of `calibrate`. A notebook displays it as the HTML report.

    Attributes:
        camera: The fitted camera.
        report: Held-out scores, skipped files and warnings.
        shots: The optimal exposure, white balance and local tone of each pair, by name.
        alignments: The alignment of each pair, by name.
    """

    camera: Camera = field(repr=False)
    report: Report
    shots: dict[str, Shot] = field(repr=False)
    alignments: dict[str, Alignment] = field(repr=False)

    def _repr_html_(self) -> str:
        return self.report.as_html()


def calibrate(
    source: PairsLike,
    *,
    name: str | None = None,
    flow: Flow | None = estimate_dis_flow,
    limit: int = 200,
    progress: ProgressCallback | None = None,
) -> Calibration:
    """Fit a camera, for both directions, to RAW and sRGB pairs. The result is deterministic.

    A pair that cannot be read or does not match is skipped, and listed in the report.

    Args:
        source: A directory or a list, as for `read_pairs`, or a `Pairs`.
        name: The camera's name. The default is the stem of `source` if that is a path, and
            otherwise "calibrated".
        flow: The optical flow estimator for `align`; None for pairs that are already aligned.
        limit: The maximum number of pairs. A larger data set is subsampled at even intervals.
        progress: Called with the name of a step, its completed count and its total count.

    Returns:
        The camera, its report, and the shot and alignment of each pair.

    Raises:
        ValueError: If `limit` is less than 1, or `source` contains no usable pair.
        FileNotFoundError: If `source` is a path that does not exist.
    """
    pairs = read_pairs(source)
    selected_pairs = pairs.at_most(limit)
    sample_count = TOTAL_SAMPLE_COUNT // len(selected_pairs)
    sample_count = max(sample_count - sample_count % SAMPLE_COUNT_MULTIPLE, MIN_SAMPLES_PER_PAIR)

    def align_and_summarise(pair: Pair, scene: str) -> PairSummary:
        return summarise_pair(pair, scene, pair.compute_alignment(flow), sample_count)

    summaries, skipped = selected_pairs.map(align_and_summarise, "Aligning", progress)
    summaries, other_camera_pairs = _select_majority_camera(summaries)
    usable_pair_count = len(summaries)  # An entry can expand into many separate tiles.
    summaries = subsample_evenly(summaries, limit)
    fixed_blocks = set()
    if pairs.is_black_known:
        fixed_blocks.add("black")
    if not pairs.are_frames:
        fixed_blocks.update(("radial", "asymmetric"))
    fit, held_out = _fit_with_cross_validation(summaries, fixed_blocks, progress)

    pair_names = [summary.name for summary in summaries]
    camera = fit.camera.replace(
        name=_get_default_name(source) if name is None else name,
        description=_format_description(summaries, pairs.layout),
        fitted_on=tuple(pair_names),
    )
    warnings = []
    mean_psnr, upi_psnr = np.mean([(row.psnr, row.upi_psnr) for row in held_out.values()], 0)
    if mean_psnr < max(upi_psnr, MIN_ACCEPTABLE_PSNR):
        warnings.append(
            "The fit is poor. Check that the pairs match, and that the black level, white level "
            "and Bayer pattern are correct."
        )
    warnings += generate_warnings(summaries, fit.state.block_residual_scales, pairs.are_frames)
    if len(selected_pairs) < len(pairs):
        warnings.append(
            f"Only {len(selected_pairs)} of the {len(pairs)} pairs were used; see `limit`."
        )
    if len(summaries) < usable_pair_count:
        warnings.append(
            f"Only {len(summaries)} of the {usable_pair_count} tiles and frames that were read "
            "were used, because each tile that joins no frame counts as a pair; see `limit`."
        )
    report = Report(
        camera=camera,
        pairs=summaries,
        held_out=[held_out[pair_name] for pair_name in pair_names],
        skipped=skipped | other_camera_pairs,
        warnings=warnings,
        strengths={_REPORT_KEYS.get(key, key): std for key, std in fit.state.strengths.items()},
    )
    shots = dict(zip(pair_names, fit.shots, strict=True))
    alignments = {summary.name: summary.alignment for summary in summaries}
    return Calibration(camera, report, shots, alignments)


def _fit_with_cross_validation(
    summaries: Sequence[PairSummary], fixed_blocks: Set[str], progress: ProgressCallback | None
) -> tuple[CameraFit, dict[str, HeldOutScores]]:
    """Return the fit to all pairs, and each pair's held-out scores by name."""
    folds = list(generate_folds(summaries))
    fit_count = len(folds) + 1
    held_out: dict[str, HeldOutScores] = {}
    with use_single_thread(), torch.no_grad(), torch.autocast("cpu", enabled=False):
        for index, fold in enumerate(folds):
            if progress:
                progress("Fitting", index, fit_count)
            held_out |= {scores.name: scores for scores in fold.compute_scores(fixed_blocks)}
        fit = fit_camera(summaries, fixed_blocks)
    if progress:
        progress("Fitting", fit_count, fit_count)
    return fit, held_out


def _select_majority_camera(
    summaries: Sequence[PairSummary],
) -> tuple[list[PairSummary], dict[str, str]]:
    """Return the pairs of the most common camera, and the skip reason of each other pair."""
    keys = [_get_camera_key(summary.camera) for summary in summaries]
    [(majority_key, _)] = Counter(keys).most_common(1)
    selected = []
    skipped = {}
    for summary, key in zip(summaries, keys, strict=True):
        if key == majority_key:
            selected.append(summary)
        else:
            skipped[summary.name] = "captured with another camera than most of the pairs"
    return selected, skipped


def _get_camera_key(camera: Camera) -> Hashable:
    """Identify a camera by its name, or by its colour matrix if the RAW file names no camera."""
    if camera.name != "file":
        return camera.name
    matrices = [stage.to_camera() for stage in camera if isinstance(stage, ColourMatrix)]
    return tuple(matrices[0].flatten().round(decimals=2).tolist())


def _get_default_name(source: PairsLike) -> str:
    if isinstance(source, str | os.PathLike):
        return to_printable_name(Path(source).resolve().stem)
    return "calibrated"


def _format_description(summaries: Sequence[PairSummary], layout: str) -> str:
    names = ", ".join(summary.name for summary in summaries[:MAX_LISTED_PAIRS])
    if len(summaries) > MAX_LISTED_PAIRS:
        names += f" and {len(summaries) - MAX_LISTED_PAIRS} more"
    scene_count = len({summary.scene for summary in summaries})
    return f"Fitted on {len(summaries)} pair(s) of {scene_count} scene(s) ({layout}): {names}."
