"""The dump options, which several commands share."""

import json

import numpy as np
import pytest

import isp
from tests.isp.cli.helpers import run_cli
from tests.isp.io.helpers import pack_mipi

METADATA = ("--pattern", "RGGB", "--black", "64", "--white", "1023")


def test_commands_read_directory_of_packed_dumps(rng, tmp_path):
    counts = rng.integers(64, 1024, size=(16, 24), dtype=np.uint16)
    dumps, arrays, output_directory = (tmp_path / name for name in ("dumps", "arrays", "out"))
    dumps.mkdir()
    arrays.mkdir()
    (dumps / "a.bin").write_bytes(
        b"head" + np.pad(pack_mipi(counts, 10), ((0, 0), (0, 2))).tobytes()
    )
    np.save(arrays / "a.npy", counts + 10)
    options = (
        *METADATA,
        *["--size", "16", "24", "--packing", "raw10", "--stride", "32", "--offset", "4"],
    )
    run_cli("raw2rgb", str(dumps), "-o", str(output_directory), *options)
    expected = isp.raw2rgb(isp.read_raw(counts, pattern="RGGB", black=64, white=1023))
    assert (isp.read_image(output_directory / "a.png") - expected).abs().max() < 0.003
    result = run_cli("compare", str(dumps), str(arrays), "--metric", "psnr", "--json", *options)
    assert f"{20 * np.log10(959 / 10):.3f}"[:-1] in json.dumps(json.loads(result.stdout))


@pytest.mark.parametrize(
    "arguments",
    [
        "calibrate . -o a.json --size",
        "evaluate . --camera upi --size",
        "train . -o a.safetensors --raw-size",
        "contest . -o out --raw-size",
    ],
)
def test_commands_pass_dump_options_to_read_pairs(arguments):
    result = run_cli(*f"{arguments} 4 8 --dtype uint8 --stride 7".split(), exit_code=1)
    assert "8 pixels with dtype=uint8" in result.output
