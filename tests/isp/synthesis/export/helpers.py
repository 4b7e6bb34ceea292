"""Running small exports, and comparing their files."""

import isp

FILE_FORMATS = ["dng", "npy", "webdataset"]


def run_export(input_directory, output_directory, camera="random", **options):
    transform = isp.NoisyPairs(camera, "eld", crop=32)
    options = {"count": 20, "shard_size": 6, "workers": 1} | options
    return isp.synthesize(input_directory, output_directory, transform, **options)


def read_directory(directory):
    """Return the bytes of every file except the lock, by relative path."""
    paths = [path for path in directory.rglob("*") if path.is_file() and path.name != ".lock"]
    return {path.relative_to(directory): path.read_bytes() for path in paths}


def write_truncated_jpeg(input_directory):
    (input_directory / "truncated.jpg").write_bytes((input_directory / "a.jpg").read_bytes()[:900])
