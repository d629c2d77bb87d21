"""Helpers that several test files use."""

import os
import sys
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
import soundfile
import torch

import dcase_lgc
from dcase_lgc.cli import main
from dcase_lgc.config.layout import AUDIO, TABLES
from dcase_lgc.config.loading import conf_layers, load_config, merge, root_layer, setting_layers
from dcase_lgc.data.annotations import EVENT_COLUMNS
from dcase_lgc.hooks.registry import resolve_hooks
from dcase_lgc.hosts import open_host
from dcase_lgc.networks.checkpoint import Checkpoint
from dcase_lgc.training.plan import Plan
from dcase_lgc.training.task import Task

PROJECT = Path(__file__).parents[1]
SHARED = PROJECT.parent / "shared"
CHECKOUT = Path(os.environ["DESED_TASK_DIR"]) if os.environ.get("DESED_TASK_DIR") else None
TINY = PROJECT / "tests/tiny.yaml"
TINY_SIZES = {"synth": 12, "weak": 12, "unlabeled": 12, "synth_val": 10, "test": 12}
STORED = PROJECT / "tests/stored/format-1"
DEMO_CHECKPOINT = STORED / "demo.ckpt"
COMMAND = [sys.executable, "-m", "dcase_lgc"]
UNTESTED = {"training.test": False}


def eager(*confs):
    """Settings under which an untrained network already gives every hook something to do."""
    wanted = {"prototypes": {"confident": 0.4, "doubt": 0.6}, "fixmatch": {"upper": 0.5, "lower": 0.45}}
    hooks = load_config(*confs).hooks
    return {f"hooks.{name}": options for name, options in wanted.items() if hooks.get(name) is not None}


def train_tiny(*confs, settings=None, **options):
    return dcase_lgc.train(*confs, TINY, settings=eager(*confs) | (settings or {}), **options)[0]


def plan_tiny(*confs, data, baseline=None, settings=None):
    layers = [*conf_layers([*confs, TINY]), root_layer(data), *setting_layers(eager(*confs) | (settings or {}))]
    return Plan.make(resolve_hooks(merge(layers)), open_host(baseline))


@contextmanager
def interrupted_at(step):
    """Ctrl-C arrives as that step begins."""
    original = Task.training_step

    def training_step(task, batch, batch_idx):
        if task.progress.step + 1 == step:
            raise KeyboardInterrupt
        return original(task, batch, batch_idx)

    with patch.object(Task, "training_step", training_step), pytest.raises(KeyboardInterrupt):
        yield


def tensors_of(folder, name="last.ckpt"):
    checkpoint = Checkpoint.read(folder / name)
    return {"hooks": checkpoint.hooks, "frontend": checkpoint.frontend, **checkpoint.networks}


def assert_same_weights(first, second, name="last.ckpt"):
    torch.testing.assert_close(tensors_of(first, name), tensors_of(second, name), rtol=0, atol=0)


def without_cost(metrics):
    return {key: value for key, value in metrics.items() if key not in ("train_seconds", "energy", "trainings")}


def audio_of(root, split):
    return sorted((root / AUDIO[split]).iterdir())


def table_of(root, split):
    return root / TABLES[f"{split}_tsv"]


def append(path, *lines):
    path.write_text(path.read_text() + "".join(f"{line}\n" for line in lines))


def replace_in(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def events(*rows):
    return pd.DataFrame(rows, columns=EVENT_COLUMNS).astype({"onset": float, "offset": float})


def snapshot(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.name != ".lock"}


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


def cli(capsys, *arguments):
    capsys.readouterr()
    with patch.object(sys, "argv", ["dcase-lgc", *map(str, arguments)]), pytest.raises(SystemExit) as stop:
        main()
    return Outcome(stop.value.code, *capsys.readouterr())


def write_recording(path, seconds, labels=None, rate=16000):
    """Noise that follows from the name. `labels` are `(onset, offset, label)`: a tone each, and an Audacity track."""
    path.parent.mkdir(parents=True, exist_ok=True)
    times = np.arange(round(seconds * rate)) / rate
    audio = 0.01 * np.random.default_rng(list(path.name.encode())).standard_normal(len(times))
    for onset, offset, label in labels or ():
        if label != "labelled":
            audio += 0.2 * np.sin(2 * np.pi * 500 * len(label) * times) * ((onset <= times) & (times < offset))
    soundfile.write(path, audio, rate)
    if labels is not None:
        path.with_suffix(".txt").write_text("".join(f"{on}\t{off}\t{label}\n" for on, off, label in labels))
    return path
