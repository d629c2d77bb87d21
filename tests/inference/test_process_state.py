"""Using the package from Python leaves the process as it was."""

import platform
import subprocess
import sys

import pytest
from support import DEMO_CHECKPOINT, STORED

SCRIPT = """
import ctypes, logging, os, pickle, random, signal, sys, threading, warnings
import numpy, pandas, scipy.ndimage, scipy.signal, torch  # what these do on import is theirs

class Heap(ctypes.Structure):
    _fields_ = [(name, ctypes.c_int) for name in "arena a b c mapped d e f g h".split()]

def maps_large_blocks():
    libc = ctypes.CDLL(None)
    libc.mallinfo.restype = Heap
    before, block = libc.mallinfo().mapped, numpy.empty(2**29, numpy.uint8)
    return libc.mallinfo().mapped - before >= block.nbytes

def state():
    return {
        "process": maps_large_blocks(),
        "generators": (random.getstate(), pickle.dumps(numpy.random.get_state()), torch.get_rng_state().tolist()),
        "threads": (torch.get_num_threads(), threading.enumerate()),
        "torch": (torch.is_grad_enabled(), torch.get_default_dtype(), torch.backends.cudnn.benchmark),
        "environment": dict(os.environ),
        "warnings": (list(warnings.filters), warnings.showwarning),
        "logging": (logging.root.level, list(logging.root.handlers), logging.root.manager.disable),
        "signals": [signal.getsignal(number) for number in signal.valid_signals()],
        "path": None if baseline else list(sys.path),
    }

def print_changes():
    print("changed:", *(name for name, value in state().items() if value != start[name]))

model, audio, baseline = sys.argv[1:]
start = state()
import dcase_lgc
print_changes()
dcase_lgc.Predictor(model, baseline=baseline or None).predict(audio)
print_changes()
from dcase_lgc.cli import main
sys.argv[1:] = ["--version"]
try:
    main()
finally:
    print("allocator kept:", maps_large_blocks())
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="reads glibc's allocator")
def test_only_the_command_line_changes_the_process(baseline):
    arguments = [DEMO_CHECKPOINT, STORED / "clip.flac", baseline or ""]
    done = subprocess.run([sys.executable, "-c", SCRIPT, *arguments], stdout=subprocess.PIPE, text=True, check=True)
    imported, predicted, _, command_line = done.stdout.splitlines()
    assert (imported, predicted, command_line) == ("changed:", "changed:", "allocator kept: False")


FIRST_LOAD = """
import importlib, os, sys

def on_import(event, arguments):
    if event == "import" and arguments[0].startswith("onnxruntime."):
        print(os.environ.get("ORT_DISABLE_TELEMETRY"), flush=True)
        os._exit(0)  # before the library can start

sys.addaudithook(on_import)
importlib.import_module(sys.argv[1])
"""


@pytest.mark.parametrize("start", ["command", "worker"])
def test_training_never_starts_onnx_runtimes_telemetry(start, monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY", raising=False)
    command = [sys.executable, "-c", FIRST_LOAD, f"dcase_lgc.training.{start}"]
    assert subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout == "1\n"
