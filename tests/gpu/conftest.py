"""These tests run on the GPU or, if there is none, on a stand-in for one."""

import pytest
import torch
from small_recipes import write_corpus

from benchmarks.gpu import stand_in

IS_REAL = torch.cuda.is_available()
if not IS_REAL:
    stand_in.install()


def pytest_report_header():
    return f"device: {torch.cuda.get_device_name()}"


def pytest_runtest_setup(item):
    if item.get_closest_marker("real_gpu") and not IS_REAL:
        pytest.skip("needs a real GPU")


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("four"))


@pytest.fixture(autouse=True)
def torchs_own_kernels():
    """A run chooses them for its process, and no later test should inherit that."""
    yield
    torch.use_deterministic_algorithms(False)
    torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32 = False, True
