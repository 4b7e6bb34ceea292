"""Operations on a data set of pairs."""

from dataclasses import replace

import torch

import isp


def test_at_most_limits_evaluated_test_split():
    image = torch.full((3, 32, 32), 0.5)
    pairs = isp.read_pairs([isp.Pair(isp.rgb2raw(image), image, f"s{index}") for index in range(5)])
    limited = replace(pairs, test_split=pairs).at_most(2)
    evaluation = isp.evaluate(limited, "generic", flow=None)
    assert [score.name for score in evaluation.scores] == ["s0", "s4"]


def test_split_is_stable_when_scene_is_removed():
    pairs = [isp.Pair(isp.rgb2raw(torch.zeros(3, 4, 4)), None, f"s{index}") for index in range(52)]
    _, held_out_before = isp.read_pairs(pairs).split()
    _, held_out_after = isp.read_pairs(pairs[1:]).split()
    assert len(set(held_out_before.names)) == 10
    assert len(set(held_out_after.names) - set(held_out_before.names)) <= 1
