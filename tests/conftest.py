import os
import shutil
import socket

import pytest
import torch
from hypothesis import HealthCheck, settings
from support import CHECKOUT, SHARED, TINY_SIZES, train_tiny

from dcase_lgc.data.demo import synthesise

settings.register_profile(
    "quick", max_examples=30, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")
os.environ |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
torch.set_num_threads(1)


def pytest_collection_modifyitems(items):
    """The demo takes minutes. Started last, it would leave the other workers idle."""
    items.sort(key=lambda item: not item.name.startswith("test_the_demo_learns"))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session", autouse=True)
def own_environment(tmp_path_factory):
    os.environ["DCASE_LGC_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    for name in ("DESED_ROOT", "DESED_TASK_DIR"):
        os.environ.pop(name, None)


@pytest.fixture(autouse=True)
def connection_attempts(monkeypatch):
    """No test may reach the network: each attempt fails, and so does the test that made it."""
    attempts = []

    def refuse(*arguments, **_):
        attempts.append(arguments)
        raise OSError("the network is off in tests")

    for name in ("connect", "connect_ex", "sendto"):
        monkeypatch.setattr(socket.socket, name, refuse)
    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    yield attempts
    assert not attempts


@pytest.fixture(scope="session")
def checkout():
    return CHECKOUT or pytest.skip("set DESED_TASK_DIR to a checkout of DESED_task")


@pytest.fixture
def checkout_copy(checkout, tmp_path):
    for part in ("desed_task", "recipes/dcase2022_task4_baseline"):
        shutil.copytree(checkout / part, tmp_path / "checkout" / part)
    return tmp_path / "checkout"


@pytest.fixture(params=["built-in", "official"])
def baseline(request):
    """Runs a test on both hosts."""
    return request.getfixturevalue("checkout") if request.param == "official" else None


@pytest.fixture(scope="session")
def shared():
    return SHARED if SHARED.is_dir() else pytest.skip("needs the real data in ../shared")


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("data") / "tiny"
    synthesise(root, TINY_SIZES, seconds=2)
    return root


@pytest.fixture
def own_data(data, tmp_path):
    """A copy that a test may damage."""
    return shutil.copytree(data, tmp_path / "data")


@pytest.fixture(scope="session")
def run(data, tmp_path_factory):
    """A finished LGC run, not to be changed."""
    return train_tiny("lgc", data=data, out=tmp_path_factory.mktemp("runs") / "lgc").folder


@pytest.fixture(scope="session")
def demo_data(tmp_path_factory):
    """Clips of the kind that the stored checkpoint was trained on."""
    root = tmp_path_factory.mktemp("data") / "demo"
    synthesise(root, {"test": 20})
    return root
