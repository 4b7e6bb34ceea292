"""Descriptions of everything that stored files depend on, computed through the public API.

tests/stored/schema-v1.json.gz holds these descriptions as release 0.1.0 computed them.
"""

import json
import zlib

import numpy as np
import torch

import isp
import learned
from isp import stages

FLOW_NAMES = ("pwc", "pwc-small")
UPSCALER_OPTIONS = [{}, {"raw": True}, {"scale": 3}, {"size": "published"}]
CAMERA_MODEL_OPTIONS = [
    {},
    {"alone": True},
    {"detail_only": True},
    {"direction": "forward"},
    {"direction": "both"},
    {"size": "published"},
]


def list_model_variants():
    """Return the `learned.build` arguments of every valid architecture, size and direction."""
    variants = [{"name": name} for name in FLOW_NAMES]
    for name in learned.names().keys() - set(FLOW_NAMES):
        is_upscaler = isinstance(learned.build(name, device="meta"), learned.Upscaler)
        for options in UPSCALER_OPTIONS if is_upscaler else CAMERA_MODEL_OPTIONS:
            try:
                learned.build(name, **options, device="meta")
            except ValueError:
                continue
            variants.append({"name": name, **options})
    return sorted(variants, key=json.dumps)


def get_weights(model):
    return {k: v for k, v in model.state_dict().items() if not k.startswith("camera.")}


def describe_model(arguments):
    """Return a model's stored settings, and the key and shape of each weight."""
    device = {} if arguments["name"] in FLOW_NAMES else {"device": "meta"}
    model = learned.build(**arguments, **device)
    shapes = {key: list(weight.shape) for key, weight in get_weights(model).items()}
    return {"settings": getattr(model, "settings", None), "weights": shapes}


def create_image(*shape):
    rng = np.random.default_rng(0)
    coarse = torch.from_numpy(rng.uniform(0.1, 0.9, (*shape[:-2], 4, 4)).astype(np.float32))
    flat = torch.nn.functional.interpolate(coarse.flatten(0, -3)[None], shape[-2:], mode="bilinear")
    return flat.view(shape) + torch.from_numpy(rng.uniform(-0.05, 0.05, shape).astype(np.float32))


def compute_model_output(arguments):
    """Return 24 output values of a model whose weights are a function of their keys."""
    model = learned.build(**arguments).requires_grad_(False)
    parameter_keys = dict(model.named_parameters()).keys()
    for key, weight in get_weights(model).items():
        if key in parameter_keys or key.endswith("singular"):  # That buffer starts random.
            rng = np.random.default_rng(zlib.crc32(key.encode()))
            fan_in = weight[0].numel() if weight.ndim > 1 else 16
            values = np.asarray(rng.uniform(-1, 1, tuple(weight.shape)) / fan_in**0.5)
            weight.copy_(torch.from_numpy(values))
    if arguments["name"] in FLOW_NAMES:
        output = model(*create_image(2, 1, 3, 64, 64))
    elif isinstance(model, learned.Upscaler):
        # Equal frames, so that the output does not depend on the registration's accuracy.
        frames = create_image(3, 16, 16).expand(3, -1, -1, -1)
        output = model(isp.rgb2raw(frames)).planes if arguments.get("raw") else model(frames)
    else:
        raw = isp.rgb2raw(create_image(3, 32, 32), model, clip=False)
        is_forward = arguments.get("direction") == "forward"
        output = isp.raw2rgb(raw, model, clip=False) if is_forward else raw.planes
    return output.flatten()[:: output.numel() // 24 + 1].tolist()


def create_camera():
    """Return a camera with every built-in stage type and every field of its shot and noise."""
    noise_terms = ["tukey_lambda", "row_variance", "bias", "quantisation_step", "fixed_variance"]
    noise_terms += ["fixed_gain_variance", "hot_share", "hot_level"]
    noise = isp.Noise(1e-3, 1e-6, poisson=True, sensor_seed=3, **dict.fromkeys(noise_terms, 0.125))
    geometry = {"origin": (2, 4), "frame": (100, 200), "axes": ((0, 1), (1, 0)), "orientation": 6}
    shot = isp.Shot((2, 1, 1.5), 1.25, local_tone=[[1, 2]], pattern="GRBG", iso=100, shutter=0.5)
    camera = isp.load_camera("p20").replace(shot=shot.replace(**geometry), noise=noise)
    camera.insert("power", stages.Gamma(2.25))
    for stage_type in stages.UpiGains, stages.UpiGamma, stages.UpiHighlights, stages.UpiTone:
        camera.insert(stage_type.__name__, stage_type())
    return camera


def describe_profile(directory):
    """Return the JSON profile of `create_camera`."""
    create_camera().save(directory / "camera.json")
    return json.loads((directory / "camera.json").read_bytes())


def create_dark_frames():
    planes = torch.arange(4 * 16 * 16).view(4, 16, 16) % 7 / 1024
    return isp.DarkFrames([isp.Raw(planes)], 1e-3, ratio=2)


TRANSFORMS = {
    "random": lambda: isp.NoisyPairs(isp.RandomCamera("nikon-d850", "led"), "random", 16),
    "upi-random": lambda: isp.NoisyPairs("upi-random", isp.EldNoise(iso=800), 16),
    "varied": lambda: isp.NoisyPairs(
        isp.VariedCamera(isp.load_camera("s7")), isp.EldNoise(gain_dn_per_electron=2), 16
    ),
    "fixed": lambda: isp.NoisyPairs("s7", isp.Noise(1e-3, 1e-6), 16, flip=False, dither=True),
    "dark-frames": lambda: isp.NoisyPairs("s7", create_dark_frames(), 16),
    "bursts": lambda: isp.NoisyBursts("upi-random", crop=16, frames=2, scale=2),
}


def describe_samples(transform_name, directory):
    """Return the manifest and the first record that `synthesize` writes for a transform."""
    isp.write_image(directory / "photos" / "a.png", create_image(3, 64, 64))
    output_directory = directory / "samples"
    isp.synthesize(directory / "photos", output_directory, TRANSFORMS[transform_name](), workers=1)
    record = json.loads((output_directory / "samples.jsonl").read_text("utf-8").splitlines()[0])
    return {
        "manifest": json.loads((output_directory / "manifest.json").read_bytes()),
        "record": record,
    }
