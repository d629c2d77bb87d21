"""Loading ONNX Runtime with its telemetry off."""

import importlib
import os
from typing import Any


def import_runtime() -> Any:
    """ONNX Runtime reports to its makers unless this variable is set as it loads. The process keeps its environment."""
    earlier, os.environ["ORT_DISABLE_TELEMETRY"] = os.environ.get("ORT_DISABLE_TELEMETRY"), "1"
    try:
        runtime = importlib.import_module("onnxruntime")
        runtime.disable_telemetry_events()  # for Windows' own tracing, and for a runtime that was loaded before
    finally:
        if earlier is None:
            del os.environ["ORT_DISABLE_TELEMETRY"]
        else:
            os.environ["ORT_DISABLE_TELEMETRY"] = earlier
    return runtime
