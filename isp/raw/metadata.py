"""A RAW's metadata as a flat dict of tensors, which any DataLoader can collate, pin and move."""

import json
from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch import Tensor

from isp.cameras.camera import Camera
from isp.cameras.presets import GENERIC
from isp.cameras.sampled import SAMPLED_STAGES, replace_sampled_stages
from isp.cameras.serialization import parse_profile, serialise_camera
from isp.core.batching import expand_batch_dims
from isp.core.noise_model import Noise
from isp.core.shot import NEUTRAL, Shot
from isp.raw.raw import Raw

SHOT_FIELDS = ("white_balance", "exposure", "local_tone", "origin", "frame")

# For each metadata key, the number of trailing axes that are not batch axes.
_EVENT_NDIMS = {
    **{name: len(Shot.shapes[name]) for name in SHOT_FIELDS},
    **{name: len(GENERIC[name].shapes[field]) for name, field in SAMPLED_STAGES.items()},
    "iso": 0,
    "noise_shot": 1,
    "noise_read": 1,
    "profile": 1,
}


def encode_profile(camera: Camera) -> Tensor:
    """Return the stages of an unbatched camera as a JSON profile in a uint8 tensor."""
    stages_only = camera.replace(shot=NEUTRAL, noise=None, predictor=None)
    text = json.dumps(serialise_camera(stages_only), separators=(",", ":"))
    return torch.frombuffer(bytearray(text.encode()), dtype=torch.uint8)


def extract_metadata(
    raw: Raw, profile: Tensor | None, sampled_stages: Collection[str]
) -> dict[str, Tensor]:
    """Return copies of the metadata of `raw`, each expanded to its batch shape.

    Args:
        raw: RGGB RAW that is not flipped or transposed.
        profile: `encode_profile` of the stages that all its images share; None for `GENERIC`.
        sampled_stages: The keys of `SAMPLED_STAGES` whose parameters differ from `profile`,
            and "iso" if that is sampled.
    """
    state = raw.camera_state
    shot = state.geometry
    noise = state.noise
    tensors = {name: value for name in SHOT_FIELDS if (value := getattr(shot, name)) is not None}
    if sampled_tensors := state.get_sampled_tensors():
        tensors |= sampled_tensors
    else:
        camera = state.camera
        for name in sampled_stages:
            owner, field = (shot, name) if name == "iso" else (camera[name], SAMPLED_STAGES[name])
            tensors[name] = getattr(owner, field).detach()
        tensors = {name: tensor.clone() for name, tensor in tensors.items()}
    if noise is not None:
        tensors["noise_shot"] = noise.shot.clone()
        tensors["noise_read"] = noise.floor.clone()
    if profile is not None:
        tensors["profile"] = profile.clone()
    if batch_shape := raw.batch_shape:
        tensors = {
            name: expand_batch_dims(tensor, _EVENT_NDIMS[name], batch_shape).contiguous()
            for name, tensor in tensors.items()
        }
    return tensors


def restore_raw(pixels: Any, metadata: Mapping[str, Any]) -> Raw:
    """Build a `Raw` from planes (..., 4 or 3, h, w) and the output of `extract_metadata`."""
    if not isinstance(pixels, Tensor):
        raise TypeError(
            f"pixels must be a tensor when a metadata dict is given, got {type(pixels).__name__}"
        )
    if "matrix" not in metadata and "profile" not in metadata:
        raise ValueError('the metadata has neither "matrix" nor "profile"; pass the whole sample')
    template = _decode_profile(metadata.get("profile"))
    names = (metadata.keys() & _EVENT_NDIMS.keys()) - {"profile"}
    tensors: dict[str, Any] = {name: torch.as_tensor(metadata[name]) for name in names}
    camera = replace_sampled_stages(template, tensors)
    if "noise_shot" in tensors:
        camera = camera.replace(noise=Noise(tensors["noise_shot"], tensors["noise_read"]))
    shot = Shot(**{name: tensors[name] for name in (*SHOT_FIELDS, "iso") if name in tensors})
    raw = Raw(pixels, camera, shot)
    if "size" not in metadata:
        return raw
    # The geometry describes a target of this size. A burst's frames cover it with fewer pixels.
    height, width = torch.as_tensor(metadata["size"]).flatten()[:2].int().tolist()
    geometry = shot.resize_geometry((height, width), raw.size)
    return Raw(pixels, camera, geometry.with_defaults(shot))


def _decode_profile(profile: Tensor | bytes | str | None) -> Camera:
    """Return the shared camera of a profile, or of a batch of identical encoded profiles."""
    if profile is None:
        return GENERIC
    if not isinstance(profile, Tensor):
        return parse_profile(profile)
    profiles = profile.reshape(-1, profile.shape[-1]).numpy(force=True)
    if (profiles != profiles[0]).any():
        raise ValueError('the samples of this batch have different cameras: "profile" differs')
    return parse_profile(profiles[0].tobytes())
