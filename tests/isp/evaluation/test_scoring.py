"""The scoring loop and the mask rule of `evaluate` and `rank`."""

import torch

import isp
from isp.datasets import Pair
from tests.helpers import assert_close, create_scene


def test_rank_and_evaluate_score_only_valid_pixels():
    image = create_scene(0, (64, 64), span=(0.2, 0.7))
    raw = isp.rgb2raw(image)
    mask = torch.ones(64, 64, dtype=torch.bool)
    mask[8:56, 8:56] = False
    target = raw.replace(raw.planes + torch.where(mask[::2, ::2], 0.01, 0.3))
    pairs = [Pair(target, image, "a", mask)]
    mean = isp.evaluate(pairs, "generic", flow=None).mean
    ranking = isp.rank(pairs, ["generic"], scales=[1, 0.5], flow=None)
    psnrs, ssims = ranking.means["generic"]
    assert_close([mean["psnr"], *psnrs], 40, 1e-3)
    assert_close(ssims[0], mean["ssim"])
    assert_close(isp.evaluate(pairs, "generic", flow=None, width=16).mean["psnr"], 40, 1e-3)


def test_training_overlap_counts_only_scored_pairs():
    image = create_scene(0, (64, 64))
    raw = isp.rgb2raw(image)
    pairs = [
        Pair(raw, image, "fitted"),
        Pair(raw, image, "held out"),
        Pair(raw, image, "masked", torch.zeros(64, 64)),
    ]
    camera = isp.load_camera().replace(fitted_on=("fitted", "masked"))
    evaluation = isp.evaluate(pairs, camera, flow=None)
    ranking = isp.rank(pairs, {"mine": camera, "upi": "upi"}, flow=None)
    assert evaluation.seen == ["fitted"]
    assert ranking.seen == {"mine": ["fitted"]}
    for result in (evaluation, ranking):
        assert list(result.as_json()["skipped"]) == ["masked"]
        assert "was fitted on 1 of these" in str(result)
