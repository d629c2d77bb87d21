"""Runs: their folders, their schedule, and the ways in which they end."""

import errno
import json
import math
import os
import random
import shutil
import signal
import subprocess
import time
from pathlib import Path

import codecarbon
import pytest
from filelock import FileLock
from support import (
    COMMAND,
    TINY,
    UNTESTED,
    append,
    assert_same_weights,
    cli,
    eager,
    interrupted_at,
    snapshot,
    table_of,
    tensors_of,
    train_tiny,
    without_cost,
)  # fmt: skip

import dcase_lgc
from dcase_lgc import RunError, UserError
from dcase_lgc.config.loading import load_config
from dcase_lgc.data import demo
from dcase_lgc.evaluation.results import Result
from dcase_lgc.networks.checkpoint import Checkpoint
from dcase_lgc.training import testing
from dcase_lgc.training.energy import Energy, EnergyMeter
from dcase_lgc.training.epochs import EpochManager
from dcase_lgc.training.schedule import Schedule
from dcase_lgc.training.task import Task
from dcase_lgc.training.validation import Validator

KILLS = int(os.environ.get("DCASE_LGC_KILLS", 3))


def test_the_schedule():
    official, cosine = (
        Schedule(load_config(settings={"opt.lr": 0.01}), 118),
        Schedule(load_config("gong", settings={"opt.schedule": "cosine"}), 44),
    )
    assert (official.steps, official.epochs, cosine.steps, cosine.epochs) == (23600, 200, 36000, 819)
    assert [official.learning_rate(step) for step in (1, 2950, 5900, 23600)] == pytest.approx(
        [1e-3, 0.01 * math.exp(-1.25), 0.01, 0.01]
    )
    assert [cosine.learning_rate(step) for step in (2500, 19251, 36000)] == pytest.approx([1e-3, 5e-4, 0], abs=1e-9)
    assert [official.teacher_momentum(step) for step in (1, 3, 5000)] == [0.5, 0.75, 0.999]


def test_the_demo_learns_and_reaches_the_prototype_phase(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    status, out, err = cli(capsys, "train", "lgc")
    metrics = Result.open(tmp_path / "runs/demo-lgc").metrics
    assert status == 0 and "DEMO" in err.splitlines()[0] and "DEMO" in out and "published" in out and metrics["demo"]
    assert metrics["psds1"] > 0.4 and metrics["history"][-1]["loss/prototypes/contrast"] > 0
    assert demo.demo_root().is_dir()


def test_a_run_folder(run):
    expected = {
        "config.yaml",
        "best.ckpt",
        "last.ckpt",
        "metrics.json",
        "metrics.csv",
        "energy.json",
        "reference.tsv",
        "durations.tsv",
    }
    assert {path.name for path in run.glob("[!.]*")} == expected | {"scores", "validation", "tensorboard"}
    assert len(list(run.glob("scores/*/*/*.tsv"))) == 2 * 2 * 12 and any(run.glob("tensorboard/events.*"))
    metrics = Result.open(run).metrics
    assert metrics["psds1_exact"] == metrics["models"]["student"]["psds1_exact"] and metrics["model"] == "student"
    assert metrics["energy"]["train"]["kwh"] > 0


def test_the_best_epoch_is_tested_and_patience_ends_a_run(data, tmp_path, monkeypatch):
    objectives = iter([0.1, 0.7, 0.3, 0.2, 0.9])
    monkeypatch.setattr(Validator, "figures", lambda *_: {"objective": next(objectives)})
    settings = UNTESTED | {"training.validation_interval": 1, "training.n_epochs": 9, "training.early_stop_patience": 2}
    result = train_tiny(data=data, out=tmp_path / "run", settings=settings)
    assert (result.metrics["best_epoch"], len(result.metrics["history"])) == (2, 4)
    shorter = train_tiny(
        data=data, out=tmp_path / "two", settings=UNTESTED | {"training.validation_interval": 0, "training.n_epochs": 2}
    )
    assert_same_weights(result.folder, shorter.folder, "best.ckpt")


def test_validating_never_changes_the_weights(data, baseline, tmp_path):
    runs = [
        train_tiny(
            "lgc",
            data=data,
            baseline=baseline,
            out=tmp_path / str(n),
            settings=UNTESTED | {"training.validation_interval": n},
        )
        for n in (0, 1)
    ]
    assert_same_weights(*(result.folder for result in runs))


@pytest.mark.parametrize(
    "settings",
    [
        {"training.accumulate_batches": 2, "training.gradient_clip": 0.1},
        {"training.n_steps": 7},
        {"training.precision": "bf16-mixed"},
        {"training.tuned": False},
        {"net.activation": "relu"},
    ],
    ids=lambda settings: next(iter(settings)),
)
def test_other_ways_to_step_resume_exactly(settings, data, run, tmp_path):
    unbroken = train_tiny("lgc", data=data, out=tmp_path / "unbroken", settings=UNTESTED | settings)
    with interrupted_at(step=4):
        train_tiny("lgc", data=data, out=tmp_path / "resumed", settings=UNTESTED | settings)
    train_tiny("lgc", data=data, out=tmp_path / "resumed", settings=UNTESTED | settings)
    assert_same_weights(unbroken.folder, tmp_path / "resumed")
    assert not tensors_of(run)["student"]["dense.bias"].equal(tensors_of(unbroken.folder)["student"]["dense.bias"])


def test_the_teacher_can_be_reported_without_any_teacher_loss(data, tmp_path):
    result = train_tiny("supervised", data=data, out=tmp_path / "run", settings={"training.report": "teacher"})
    assert result.metrics["model"] == "teacher"
    assert tensors_of(result.folder)["teacher"]["cnn.cnn.batchnorm0.num_batches_tracked"] == 8


def test_an_existing_run_is_never_overwritten(own_data, tmp_path):
    folder = train_tiny(data=own_data, out=tmp_path / "run", settings=UNTESTED).folder
    before = snapshot(tmp_path)
    train_tiny(data=own_data, out=folder, settings=UNTESTED)
    with pytest.raises(UserError, match=r"opt.lr is 0.001 there and 0.5 here"):
        train_tiny(data=own_data, out=folder, settings=UNTESTED | {"opt.lr": 0.5})
    with FileLock(folder / ".lock"), pytest.raises(UserError, match="Another process"):
        train_tiny(data=own_data, out=folder, settings=UNTESTED)
    for options in ({"out": own_data}, {"out": folder, "seeds": [1, 2]}):
        with pytest.raises(UserError, match="in use"):
            train_tiny(data=own_data, settings=UNTESTED, **options)
    assert {path: time for path, time in snapshot(tmp_path).items() if path != folder}.items() <= before.items()
    append(table_of(own_data, "synth"), "synth_00000.wav\t0\t0.1\tTrill")
    with pytest.raises(UserError, match="in its data"):
        train_tiny(data=own_data, out=folder, settings=UNTESTED)


def test_a_nan_loss_stops_clearly_and_keeps_the_last_good_epoch(data, tmp_path, monkeypatch):
    original = Task.training_step
    monkeypatch.setattr(
        Task,
        "training_step",
        lambda task, *given: original(task, *given) * (math.nan if task.progress.step == 4 else 1),
    )
    with pytest.raises(RunError, match=r"NaN in epoch 3.*holds epoch 2"):
        train_tiny("lgc", data=data, out=tmp_path / "run")
    assert all(
        tensor.isfinite().all() for tensors in tensors_of(tmp_path / "run").values() for tensor in tensors.values()
    )


def test_failed_scoring_keeps_the_scores_and_goes_on_without_training(data, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(RunError, match="Scoring failed"):
        patch.setattr(testing, "measure", lambda *_: 1 / 0)
        train_tiny(data=data, out=tmp_path / "run")
    assert len(list(tmp_path.glob("run/scores/student/raw/*"))) == 12
    monkeypatch.delattr(EpochManager, "__init__")
    assert "psds1" in train_tiny(data=data, out=tmp_path / "run").metrics


def test_a_full_disk_stops_with_a_message_and_the_run_resumes(data, run, tmp_path, monkeypatch, capsys):
    write, saves = Path.write_bytes, iter(range(99))

    def write_half(path, content):
        if next(saves) == 3:
            write(path, content[:100])
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(path, content)

    monkeypatch.setattr(Path, "write_bytes", write_half)
    status, _, err = cli(capsys, *train_command("lgc", data, tmp_path / "run"))
    assert status == 1 and "No space left" in err
    assert cli(capsys, *train_command("lgc", data, tmp_path / "run")).status == 0
    assert_same_weights(run, tmp_path / "run")


def test_energy_adds_up_across_resumes(data, tmp_path, monkeypatch):
    monkeypatch.setattr(EnergyMeter, "read", lambda _: Energy(0.25, "measured"))
    with interrupted_at(step=5):
        train_tiny(data=data, out=tmp_path / "run")
    assert train_tiny(data=data, out=tmp_path / "run").metrics["energy"]["train"] == {"kwh": 0.5, "kind": "measured"}
    assert Energy(1, "measured") + Energy(2, "estimated") == Energy(3, "estimated")
    assert Energy(1, "measured") + Energy() == Energy(None, "unmeasured")


def test_a_failing_tracker_leaves_energy_unmeasured(data, tmp_path, monkeypatch):
    monkeypatch.setattr(codecarbon.OfflineEmissionsTracker, "start", lambda _: 1 / 0)
    folder = train_tiny(data=data, out=tmp_path / "run").folder
    unmeasured = {
        "kwh": None,
        "kind": "unmeasured",
        "cause": "the tracker failed with ZeroDivisionError('division by zero').",
    }
    assert json.loads((folder / "energy.json").read_text()) == {"train": unmeasured, "test": unmeasured}


def train_command(conf, data, out, *more):
    settings = [f"--set={key}={json.dumps(value)}" for key, value in eager(conf).items()]
    return ["train", conf, TINY, "--data", data, "--out", out, *settings, *more]


def wait_for(condition, process):
    deadline = time.monotonic() + 300
    while not condition() and process.poll() is None:
        assert time.monotonic() < deadline
        time.sleep(0.0002)


@pytest.mark.parametrize("conf", ["lgc", "fixmatch"])
def test_a_run_killed_again_and_again_ends_as_an_unbroken_one(conf, data, tmp_path):
    """DCASE_LGC_KILLS=20 gives the long form."""
    epochs, folder, cache, rng = 4 * KILLS, tmp_path / "killed", tmp_path / "cache", random.Random(0)
    unbroken = train_tiny(conf, data=data, out=tmp_path / "unbroken", settings={"training.n_epochs": epochs})
    command = [*COMMAND, *train_command(conf, data, folder, f"--set=training.n_epochs={epochs}")]
    environment = os.environ | {"DCASE_LGC_CACHE": str(cache)}

    def saved():
        return (folder / "last.ckpt").stat().st_mtime_ns if (folder / "last.ckpt").exists() else 0

    for kill in range(KILLS):
        process, before = subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL), saved()
        if kill == 0:
            wait_for(lambda: len(list(cache.glob("features/*-*"))) > 5, process)  # past each split's checksums
        elif kill == KILLS - 1:
            wait_for(lambda: (folder / "scores").exists(), process)
        else:
            for _ in range(rng.randint(2, 4)):
                wait_for(lambda before=before: saved() != before, process)
                before = saved()
            if kill % 2:
                wait_for(lambda: any(folder.glob(".*.ckpt.partial")), process)
            else:
                time.sleep(rng.uniform(0, 0.05))
        process.kill()
        assert process.wait() == -signal.SIGKILL
    subprocess.run(command, env=environment, check=True)
    for name in ("last.ckpt", "best.ckpt"):
        assert_same_weights(unbroken.folder, folder, name)
    assert without_cost(Result.open(folder).metrics) == without_cost(unbroken.metrics)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_cleanly_and_says_how_to_go_on(stop, data, tmp_path):
    command = [*COMMAND, *train_command("lgc", data, tmp_path / "run", "--set=training.n_epochs=9999")]
    process = subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    )
    wait_for((tmp_path / "run/last.ckpt").exists, process)
    process.send_signal(stop)
    err = process.communicate(timeout=120)[1]
    assert process.returncode == 128 + stop
    assert "Repeat the same command" in err and "Traceback" not in err
    assert Checkpoint.read(tmp_path / "run/last.ckpt").training["progress"]["epoch"] > 0


def test_a_newer_run_folder_is_refused(run, data, tmp_path):
    folder = shutil.copytree(run, tmp_path / "run")
    for name, old in [("config.yaml", "format 2"), ("metrics.json", '"format": 2')]:
        (folder / name).write_text((folder / name).read_text().replace(old, old + "0"))
    for action in (lambda: train_tiny("lgc", data=data, out=folder), lambda: dcase_lgc.compare(folder)):
        with pytest.raises(UserError, match=r"format 20.*Upgrade"):
            action()
