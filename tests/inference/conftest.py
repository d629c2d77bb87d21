import pytest
from support import DEMO_CHECKPOINT

import dcase_lgc


@pytest.fixture(scope="session")
def demo_onnx(tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / "demo.onnx"
    dcase_lgc.export(DEMO_CHECKPOINT, out=path)
    return path
