"""Optional dependencies."""

from importlib.util import find_spec

# For each extra in pyproject.toml: the module that it installs, and the feature that needs it.
EXTRAS = {
    "dask": ("distributed", "running on a Dask scheduler"),
    "deep-metrics": ("huggingface_hub", "downloading the VGG16 weights of LPIPS and DISTS"),
    "notebook": ("ipywidgets", "isp.explore"),
    "sidd": ("h5py", "reading SIDD"),
    "train": ("lightning", "training"),
    "video": ("av", "reading or writing a video file"),
}


def require_extra(extra: str) -> None:
    """Raise a ModuleNotFoundError that gives the install command, unless `extra` is installed."""
    module, feature = EXTRAS[extra]
    if find_spec(module) is None:
        raise ModuleNotFoundError(
            f"{feature} requires the module {module}: pip install 'reverse-isp[{extra}]'",
            name=module,
        )
