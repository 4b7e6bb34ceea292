"""Evaluation of cameras, image files, upscalers and the metrics themselves."""

from isp.evaluation.aim_submission import write_submission
from isp.evaluation.cameras import Evaluation, Score, evaluate
from isp.evaluation.correlation import Study, study
from isp.evaluation.images import Comparison, compare
from isp.evaluation.pairwise_votes import tally
from isp.evaluation.ranking import Ranking, rank
from isp.evaluation.upscaling import evaluate_upscaling

__all__ = [
    "Comparison",
    "Evaluation",
    "Ranking",
    "Score",
    "Study",
    "compare",
    "evaluate",
    "evaluate_upscaling",
    "rank",
    "study",
    "tally",
    "write_submission",
]
