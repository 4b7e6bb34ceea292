"""The Numba backend in new and forked processes, and its cache on disk."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import isp
from isp.backends.cpu.kernels import common, rgb_to_raw
from isp.backends.cpu.numba_compat import compile_kernel, hash_kernel

TRAINING_SCRIPT = """
import multiprocessing, sys
import rawpy, numpy as np, torch, isp

def round_trip(seed):
    camera = isp.standard_camera(gamma=isp.stages.Gamma(2 + seed / 10))  # A new table each time.
    raw = isp.rgb2raw(np.full((1024, 1024, 3), 40000, np.uint16), camera)
    return isp.raw2rgb(raw).mean().item()

class Images(torch.utils.data.Dataset):
    def __len__(self):
        return 4
    def __getitem__(self, index):
        return isp.rgb2raw(np.full((1024, 1024, 3), 128, np.uint8), "random").crop(0, 0, 4, 4)

if __name__ == "__main__":
    torch.set_num_threads(2)
    round_trip(0)
    with multiprocessing.get_context(sys.argv[1]).Pool(1) as pool:
        assert np.allclose(pool.map(round_trip, [1, 2]), 40000 / 65535, atol=1e-4)
    loader = torch.utils.data.DataLoader(
        Images(), 2, num_workers=2, multiprocessing_context=sys.argv[1], persistent_workers=True
    )
    batches = [*loader, *loader]
    assert len(torch.cat([raw.packed for raw in batches]).unique(dim=0)) == 8
    assert all((isp.raw2rgb(raw, dtype=torch.uint8) == 128).all() for raw in batches)
"""


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_workers_run_after_conversion_in_parent(start_method, tmp_path):
    (tmp_path / "train.py").write_text(TRAINING_SCRIPT)
    subprocess.run([sys.executable, tmp_path / "train.py", start_method], check=True, timeout=180)


def test_kernels_run_without_c_compiler_or_cache_directory(tmp_path):
    # Permissions do not stop root, so a file stands wherever a cache directory would be created.
    package = Path(isp.__file__).parent
    shutil.copytree(package, tmp_path / "isp", ignore=shutil.ignore_patterns("__pycache__"))
    for blocked in ("isp/backends/cpu/kernels/__pycache__", "isp/stages/__pycache__", "home"):
        (tmp_path / blocked).touch()
    code = (
        "import sys, isp, numpy as np; raw = isp.rgb2raw(np.zeros((4, 4, 3), 'u1'), fast=False);"
        "isp.add_noise(raw, 'random');"  # This kernel compiles fastest.
        "from isp.backends.cpu.kernels.noise import add_noise;"
        "heavy = {'PIL', 'rawpy', 'matplotlib'} & {*sys.modules};"
        "print(isp.__file__, len(add_noise.signatures), heavy)"
    )
    environment = os.environ | {
        "HOME": str(tmp_path / "home"),
        "PATH": "",
        "XDG_CACHE_HOME": str(tmp_path / "home"),
    }
    environment.pop("NUMBA_CACHE_DIR", None)
    output = subprocess.check_output(
        [sys.executable, "-c", code], cwd=tmp_path, env=environment, text=True
    )
    assert output.strip() == f"{tmp_path / 'isp' / '__init__.py'} 1 set()"
    assert not list(tmp_path.rglob("*.nbi"))


def test_new_process_loads_cached_kernels_without_breaking_numba():
    code = (
        "import isp, numba, numpy as np;"
        "from isp.backends.cpu.kernels.raw_to_rgb import convert_rows;"
        "three = numba.njit(lambda: np.ones(3).sum());"
        "rgb = isp.raw2rgb(isp.rgb2raw(np.full((4, 4, 3), 51, 'u1')));"
        "print(len(convert_rows.stats.cache_hits), f'{rgb.mean():.4f}', three())"
    )
    isp.raw2rgb(isp.rgb2raw(np.full((4, 4, 3), 51, "u1")))  # Fills the cache.
    output = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert output.split() == ["1", "0.2000", "3.0"]


@pytest.mark.parametrize(
    ("name", "replacement"),
    [
        ("LOOK_LIFT_GAIN", 4.0),
        ("_MIN_DISTANCE", 2 * common._MIN_DISTANCE),
        ("_compute_lift", compile_kernel(lambda x, inside, gain, one: x, fuses=True)),
    ],
)
def test_kernel_hash_follows_callees_in_other_modules(name, replacement, monkeypatch):
    original_hash = hash_kernel(rgb_to_raw.convert_rows)
    monkeypatch.setattr(common, name, replacement)
    assert hash_kernel(rgb_to_raw.convert_rows) != original_hash


IMPORT_SCRIPT = """
import importlib, logging, os, pkgutil, sys, warnings
import numpy, PIL.Image, torch

def get_process_state():
    levels = {name: logging.getLogger(name).level for name in ("", "tifffile", "PIL")}
    rng_state = torch.get_rng_state().tolist()
    return levels, rng_state, torch.get_num_threads(), numpy.get_printoptions()

hook_modules, register_at_fork = [], os.register_at_fork
def record_hook(**hooks):
    hook_modules.append(sys._getframe(1).f_globals["__name__"])
    register_at_fork(**hooks)
os.register_at_fork = record_hook

state = get_process_state()
import isp
isp.metrics, isp.rgb2raw, isp.NoisyPairs
assert not {"numba", "triton", "kornia"} & {*sys.modules}
for module in pkgutil.walk_packages(isp.__path__, "isp."):
    if not module.name.endswith("__main__") and ".cuda." not in module.name:
        importlib.import_module(module.name)
assert get_process_state() == state
assert "HEIF" not in PIL.Image.OPEN
assert not [name for name in hook_modules if name.startswith("isp")]
"""


def test_imports_leave_process_state_unchanged():
    subprocess.run([sys.executable, "-c", IMPORT_SCRIPT], check=True)
