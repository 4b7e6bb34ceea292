"""Importing the public PWC-Net checkpoint, whose licence does not allow shipping it."""

import re
from collections.abc import Mapping

from torch import Tensor

from isp.io.checkpoint import read_tensors
from isp.utils.filesystem import open_input
from isp.utils.types import FilePath
from learned.flow import PwcNet
from learned.loading import load_weights

LEVEL_MODULE_NAMES = {"predict_flow": "flow", "deconv": "up_flow", "upfeat": "up_features"}


def import_pwc(source: FilePath | Mapping[str, Tensor]) -> PwcNet:
    """Build PWC-Net with the weights of NVlabs' `pwc_net.pth.tar`.

    Args:
        source: That file, a safetensors copy of it, or its tensors. The file is read with torch's
            `weights_only`, which rejects any object but tensors.

    Returns:
        The network, frozen and in evaluation mode. `learned.save` can store it.

    Raises:
        ValueError: If the file contains other objects, or its weights do not fit PWC-Net.
    """
    if isinstance(source, Mapping):
        return _build_from_checkpoint(source)
    with open_input(source):
        return _build_from_checkpoint(read_tensors(source))


def _build_from_checkpoint(checkpoint: Mapping[str, Tensor]) -> PwcNet:
    network = PwcNet()
    # "deconv2" is a final upsampling layer that the original network never runs.
    tensors = {
        _convert_key(key): tensor for key, tensor in checkpoint.items() if "deconv2" not in key
    }
    load_weights(network, tensors)
    return network.requires_grad_(False).eval()


def _convert_key(key: str) -> str:
    """Return the `PwcNet` key for a key of the checkpoint. An unknown key is unchanged."""
    layer, _, suffix = key.removeprefix("module.").partition(".")
    if match := re.fullmatch(r"conv(\d)(a|aa|b)", layer):
        level, letters = match.groups()
        order = ["aa", "a", "b"] if level == "6" else ["a", "aa", "b"]
        return f"pyramid.{int(level) - 1}.{order.index(letters)}.{suffix}"
    if match := re.fullmatch(r"conv(\d)_(\d)", layer):
        level, index = match.groups()
        return f"levels.{level}.decoder.layers.{index}.{suffix}"
    if match := re.fullmatch(r"(predict_flow|deconv|upfeat)(\d)", layer):
        module_name, level = match.groups()
        return f"levels.{level}.{LEVEL_MODULE_NAMES[module_name]}.{suffix}"
    if match := re.fullmatch(r"dc_conv(\d)", layer):
        number = int(match[1])
        return f"correction.{suffix}" if number == 7 else f"refiner.{number - 1}.{suffix}"
    return key
