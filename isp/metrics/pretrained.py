"""Pretrained weights, downloaded on first use or read from a file. There is no random fallback."""

from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from isp.io.checkpoint import read_tensors
from isp.utils.extras import require_extra
from isp.utils.filesystem import open_input
from isp.utils.types import FilePath, Shape
from isp.utils.validation import format_error

Weights = dict[str, Tensor]
HUGGING_FACE_URL = "https://huggingface.co/"


class WeightSource(NamedTuple):
    """A published checkpoint.

    Attributes:
        name: The name of the network, for error messages.
        url: The download URL.
        layer_shapes: The name of each layer and the shape of its weight.
        hash_prefix: The prefix of the file's SHA-256, if it is verified.
    """

    name: str
    url: str
    layer_shapes: tuple[tuple[str, Shape], ...]
    hash_prefix: str | None = None

    def get_tensor_shapes(self) -> dict[str, Shape]:
        """Return the shape of each required tensor, by its key in the state dict."""
        weight_shapes = {f"{name}.weight": shape for name, shape in self.layer_shapes}
        bias_shapes = {f"{name}.bias": shape[:1] for name, shape in self.layer_shapes}
        return weight_shapes | bias_shapes


def load_pretrained(source: WeightSource, path: FilePath | None, like: Tensor) -> Weights:
    """Load a network's weights, with the device and dtype of `like`. The result is cached.

    Args:
        source: The description of the checkpoint.
        path: A local copy of the checkpoint, or None to download it.
        like: An input of the network.

    Raises:
        ValueError: If the file lacks a tensor of `source`, or has it in another shape.
        OSError: If the file cannot be read or downloaded.
    """
    if path is None:
        return _load_cached_weights(source, None, None, like.device, like.dtype)
    path = Path(path).expanduser().absolute()
    return _load_cached_weights(source, path, path.stat().st_mtime_ns, like.device, like.dtype)


@lru_cache(maxsize=3)
def _load_cached_weights(
    source: WeightSource,
    path: Path | None,
    mtime_ns: int | None,
    device: torch.device,
    dtype: torch.dtype,
) -> Weights:
    """Read and validate the weights. `mtime_ns` is a cache key, so a modified file is reread."""
    path = path or _download_checkpoint(source)
    shapes = source.get_tensor_shapes()
    # Tensors created in inference mode could not be used in a later backward pass.
    with open_input(path), torch.inference_mode(False):
        tensors = read_tensors(path, shapes)
        weights = {}
        for name, shape in shapes.items():
            # PieAPP's checkpoint stores one of its matrices as a vector.
            squeezed_shape = tuple(length for length in shape if length > 1)
            if name not in tensors or tensors[name].squeeze().shape != squeezed_shape:
                raise ValueError(
                    f"not {source.name}'s weights: expected a tensor {name} of shape {shape}; "
                    f"download them from {source.url}"
                )
            weight = tensors[name].detach().reshape(shape).to(device, dtype)
            if weight.ndim == 4:
                weight = weight.to(memory_format=torch.channels_last)
            weights[name] = weight
        return weights


def _download_checkpoint(source: WeightSource) -> Path:
    """Return the checkpoint's path in the Hugging Face or torch cache, downloading it if absent."""
    is_on_hugging_face = source.url.startswith(HUGGING_FACE_URL)
    if is_on_hugging_face:
        require_extra("deep-metrics")
    try:
        if is_on_hugging_face:
            return _download_from_hugging_face(source.url)
        return _download_to_torch_cache(source.url, source.hash_prefix)
    except Exception as error:  # Each client has its own exception types for a failed download.
        reason = format_error(error).splitlines()[0]
        raise OSError(
            f"cannot download {source.name}'s weights ({reason}). Get {source.url} and pass it "
            "as weights=FILE (--metric NAME=FILE on the command line)"
        ) from error


def _download_from_hugging_face(url: str) -> Path:
    from huggingface_hub import hf_hub_download

    repository, revision_and_filename = url.removeprefix(HUGGING_FACE_URL).split("/resolve/")
    revision, filename = revision_and_filename.split("/")
    return Path(hf_hub_download(repository, filename, revision=revision))


def _download_to_torch_cache(url: str, hash_prefix: str | None) -> Path:
    filename = url.split("/")[-1]
    path = Path(torch.hub.get_dir(), "checkpoints", filename)
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        torch.hub.download_url_to_file(url, str(path), hash_prefix)
    return path


@lru_cache
def load_channel_weights(metric: str) -> Weights:
    """Return the authors' per-channel weights of "lpips-vgg", "lpips-alex" or "dists".

    The keys are the layer indices "0" to "4" for LPIPS, and "alpha" and "beta" for DISTS.
    """
    with torch.inference_mode(False):
        tensors = read_tensors(Path(__file__).with_name("channel_weights.safetensors"))
    prefix = f"{metric}."
    return {
        key.removeprefix(prefix): tensor
        for key, tensor in tensors.items()
        if key.startswith(prefix)
    }
