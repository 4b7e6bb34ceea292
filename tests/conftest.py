import multiprocessing
from pathlib import Path

import hypothesis
import numpy as np
import pytest
import torch
from matplotlib.cbook import get_sample_data
from PIL import Image

# DataLoader workers start from this server, and would each import torch again.
multiprocessing.set_forkserver_preload(["torch", "isp.synthesis.dataset"])

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _seed_torch():
    torch.manual_seed(0)


@pytest.fixture
def _two_threads():
    """Use two threads, to test independence of the thread count. `make test` uses one."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(thread_count)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def data():
    """The directory of external data sets. Tests that use it are skipped if it is absent."""
    directory = Path(__file__).parents[2] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("the external test data is not in ../shared/data")
    return directory


@pytest.fixture(scope="session")
def photo():
    """A public-domain photograph, uint8 (600, 512, 3)."""
    return np.asarray(Image.open(get_sample_data("grace_hopper.jpg", asfileobj=False)))


@pytest.fixture(params=[True, False], ids=["fast", "torch"])
def fast(request):
    """Run a test with the compiled kernels, and again with torch."""
    return request.param
