"""Properties of the profile parser, on generated and on mutated profiles."""

import json
from functools import reduce
from operator import getitem

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

import isp
from isp.cameras.serialization import parse_profile, serialise_camera
from isp.stages import Gamma, ToneCurve

PROFILE = json.dumps(serialise_camera(isp.load_camera().replace(noise=isp.Noise(1e-3, 1e-5))))
DELETE = object()
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["", "1", "tone"]),
    lambda items: st.lists(items, max_size=4) | st.dictionaries(st.just("name"), items),
    max_leaves=5,
)


def list_paths(node, path=()):
    """Return the path of every field and stage, and of the first element of each array."""
    if isinstance(node, list):
        node = dict(enumerate(node if path == ("stages",) else node[:1]))
    if not isinstance(node, dict):
        return []
    return [
        descendant
        for key, child in node.items()
        for descendant in [(*path, key), *list_paths(child, (*path, key))]
    ]


def check_rejected_or_usable(text):
    try:
        camera = parse_profile(text)
    except ValueError:
        return
    document = serialise_camera(camera)
    assert serialise_camera(parse_profile(json.dumps(document, allow_nan=False))) == document
    if "white_balance" in camera.stages:
        camera["white_balance":].inverse(torch.full((3, 2, 2), 0.5))


@settings(max_examples=80)
@given(st.sampled_from(list_paths(json.loads(PROFILE))), st.just(DELETE) | JSON_VALUES)
@example(("stages", 0, "name"), None)
@example(("stages", 3, "steepness"), 10**400)
@example(("shot", "exposure"), 10**400)
@example(("shot", "exposure"), 1e39)
@pytest.mark.filterwarnings("error")
def test_mutated_field_is_rejected_or_usable(path, value):
    document = json.loads(PROFILE)
    parent = reduce(getitem, path[:-1], document)
    if value is DELETE:
        del parent[path[-1]]
    else:
        parent[path[-1]] = value
    check_rejected_or_usable(json.dumps(document))


@given(st.integers(0, len(PROFILE)), st.integers(0, 8), st.binary(max_size=4))
@example(0, 0, b"[" * 200_000)
def test_mutated_bytes_are_rejected_or_usable(start, length, replacement):
    text = PROFILE.encode()
    check_rejected_or_usable(text[:start] + replacement + text[start + length :])


@settings(max_examples=20)
@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False, width=32), min_size=2, max_size=6),
    st.floats(0.125, 8, width=32),
)
def test_numbers_round_trip_exactly(log_slopes, power):
    camera = isp.Camera({"tone": ToneCurve(log_slopes), "gamma": Gamma(power)})
    parsed = parse_profile(json.dumps(serialise_camera(camera)))
    assert parsed.tone.log_slopes.tolist() == log_slopes
    assert parsed.gamma.power.item() == power
