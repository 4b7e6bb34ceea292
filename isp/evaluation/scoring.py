"""The scoring loop that `evaluate` and `rank` share."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import torch

from isp.alignment import Flow
from isp.cameras.registry import CameraLike, resolve_camera, resolve_converter
from isp.datasets import Pair, PairsLike
from isp.evaluation.protocol import EvaluationProtocol, ScoringInputs
from isp.utils.types import ProgressCallback


@dataclass(frozen=True)
class PairScores[T]:
    """The scores of every camera on one pair.

    Attributes:
        name: The name of the pair.
        used_metadata: Whether the cameras received its as-shot white balance.
        scores: One entry per camera, in order.
    """

    name: str
    used_metadata: bool
    scores: list[T]


@dataclass(frozen=True)
class ScoringRun[T]:
    """The output of `CameraScorer.score_pairs`.

    Attributes:
        pairs: The pairs that were scored, in order.
        skipped: The reason for each file that was not scored, by name.
        training_overlap: Per camera, the sorted names of the scored pairs that it was fitted on.
    """

    pairs: list[PairScores[T]]
    skipped: dict[str, str]
    training_overlap: list[list[str]]


class CameraScorer:
    """Scores several cameras or models on the same pairs, each read and aligned once.

    Args:
        source: The pairs, as for `read_pairs`.
        cameras: The cameras or models. A random camera is sampled once, with seed 0.
        metadata: Whether the cameras receive the as-shot white balance of each RAW.
        flow: The flow estimator for alignment, or None for pairs that are already aligned.
    """

    def __init__(
        self,
        source: PairsLike,
        cameras: Iterable[CameraLike],
        *,
        metadata: bool,
        flow: Flow | None,
    ) -> None:
        self.converters = [resolve_converter(camera, seed=0) for camera in cameras]
        self.protocol = EvaluationProtocol.create(source, self.converters, metadata, flow)

    def score_pairs[T](
        self,
        score_prediction: Callable[[ScoringInputs, Pair], T],
        progress: ProgressCallback | None,
    ) -> ScoringRun[T]:
        """Call `score_prediction` for each camera on each pair.

        A pair for which any step raises an OSError or a ValueError is skipped for all cameras.

        Raises:
            ValueError: If every pair is skipped.
        """

        @torch.no_grad()  # Gradient mode is thread-local, and this runs on worker threads.
        def score_pair(pair: Pair, scene: str) -> PairScores[T]:
            scores = [
                score_prediction(inputs, pair)
                for inputs in self.protocol.iterate_predictions(pair, self.converters)
            ]
            used_metadata = self.protocol.get_white_balance(pair) is not None
            return PairScores(pair.name, used_metadata, scores)

        scored_pairs, skipped = self.protocol.pairs.map(score_pair, "Scoring", progress)
        pair_names = {pair.name for pair in scored_pairs}
        training_overlap = [
            sorted(pair_names.intersection(resolve_camera(converter).fitted_on))
            for converter in self.converters
        ]
        return ScoringRun(scored_pairs, skipped, training_overlap)


def format_overlap_note(camera_name: str, pair_names: Sequence[str]) -> str:
    """Return the warning that a camera was fitted on the scored pairs `pair_names`."""
    return f"Not held out: {camera_name} was fitted on {len(pair_names)} of these, by name."
