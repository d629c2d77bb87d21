"""Several processes: the ranks of one run, and seeds side by side."""

import os
import sys

import psutil
import pytest
import torch
from support import PROJECT, UNTESTED, assert_same_weights, plan_tiny, train_tiny

import dcase_lgc
from dcase_lgc import UserError
from dcase_lgc.evaluation.results import Result
from dcase_lgc.hosts import open_host
from dcase_lgc.inference.system import Member
from dcase_lgc.training import launch
from dcase_lgc.training.cluster import Cluster
from dcase_lgc.training.loader import World


@pytest.fixture
def spy(tmp_path, monkeypatch):
    """Installs, for this process and its workers, a hook that saves what each rank holds."""
    (tmp_path / "spy-1.dist-info").mkdir()
    (tmp_path / "spy-1.dist-info/METADATA").write_text("Name: spy\nVersion: 1\n")
    (tmp_path / "spy-1.dist-info/entry_points.txt").write_text("[dcase_lgc.hooks]\nspy = spy:Spy\n")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(str, [tmp_path, PROJECT, PROJECT / "tests"])))
    monkeypatch.syspath_prepend(tmp_path)
    return {"hooks.spy.folder": str(tmp_path)}


def test_ranks_split_each_part_of_the_batch(data, baseline):
    loader = plan_tiny(data=data, baseline=baseline).assemble()[0].loader
    whole = loader[1]
    for rank in (0, 1):
        loader.world = World(rank, 2)
        assert loader[1].sizes == (2, 2, 2) and loader[1].mel.equal(whole.mel[rank::2])


def test_two_ranks_agree_learn_and_score_as_one_process(data, baseline, spy, tmp_path):
    settings = spy | {
        "training.n_epochs": 16,
        "training.validation_interval": 16,
        "opt.lr": 0.02,
        "training.val_thresholds": [0.1],
    }
    settings |= {"hooks.prototypes": {"confident": 0.1, "doubt": 0.9}}
    result = train_tiny("lgc", data=data, baseline=baseline, out=tmp_path / "run", devices=2, settings=settings)
    first, second = (torch.load(tmp_path / f"rank-{rank}.pt") for rank in (0, 1))
    assert not first.pop("batch").equal(second.pop("batch"))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    assert first["prototypes"].any()
    history = result.metrics["history"]
    assert history[-1]["loss/strong"] < history[0]["loss/strong"] / 3

    _, validator = plan_tiny("lgc", data=data, baseline=baseline, settings=settings).assemble()
    alone = validator.figures(Member.load(result.folder / "best.ckpt").detector(open_host(baseline)), World())
    assert {name: history[-1][f"validation/student/{name}"] for name in alone} == pytest.approx(alone)
    assert alone["intersection_f1"] > 0
    assert dcase_lgc.evaluate(result.folder, baseline=baseline)["psds2_exact"] == pytest.approx(
        result.metrics["psds2_exact"]
    )


def test_shares_must_divide_among_the_devices(data, tmp_path):
    with pytest.raises(UserError, match="divide among 3"):
        train_tiny(data=data, out=tmp_path / "run", devices=3)


def test_seeds_side_by_side_equal_seeds_run_alone(data, tmp_path, monkeypatch):
    alone = train_tiny(data=data, out=tmp_path / "alone", seeds=[0], settings=UNTESTED)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    train_tiny(data=data, out=tmp_path / "both", seeds=[0, 1], settings=UNTESTED)
    assert_same_weights(alone.folder, tmp_path / "both/seed-0")
    assert Result.open(tmp_path / "both/seed-1").metrics["history"] != alone.metrics["history"]


def test_a_worker_takes_job_after_job_and_is_replaced_after_a_failure(tmp_path, monkeypatch):
    script = """
import json, os, sys
for job in map(json.loads, sys.stdin):
    open(job["folder"], "w").write(str(os.getpid()))
    if job["label"] == "killed":
        os.kill(os.getpid(), 9)
    print(json.dumps({"cause": "No." if job["label"] == "refused" else None}), flush=True)
    if job["label"] == "refused":
        sys.exit(2)
"""
    monkeypatch.setattr(launch, "_WORKER", [sys.executable, "-S", "-c", script])
    monkeypatch.setattr(launch, "count_slots", lambda devices: 1)
    names = ["first", "second", "refused", "killed", "last"]
    with launch.Workers(5, 1) as workers:
        failures = workers.run([launch.Job({}, str(tmp_path / name), None, False, name) for name in names])
    assert failures == {
        str(tmp_path / "refused"): (2, "No."),
        str(tmp_path / "killed"): (-9, "its process ended with status -9."),
    }
    first, second, refused, killed, last = (int((tmp_path / name).read_text()) for name in names)
    assert first == second == refused != killed != last and not psutil.pid_exists(last)


def test_a_folder_of_seeds_takes_only_repeats(data, tmp_path):
    train_tiny(data=data, out=tmp_path / "seed-1", seeds=[1], settings=UNTESTED)
    with pytest.raises(UserError, match=r"seed-1 holds a run of another conf: opt\.lr is"):
        train_tiny(data=data, out=tmp_path, seeds=[2], settings=UNTESTED | {"opt.lr": 0.5})
    assert not (tmp_path / "seed-2").exists()
    repeat = train_tiny(data=data, out=tmp_path, seeds=[2], settings=UNTESTED | {"training.num_workers": 3})
    assert repeat.folder == tmp_path / "seed-2"


def test_a_slurm_step_is_recognised_and_a_bare_batch_script_is_not(monkeypatch):
    for name, value in {"NTASKS": 8, "NTASKS_PER_NODE": 4, "PROCID": 6, "LOCALID": 2}.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    assert Cluster.detect() == Cluster()
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "8")
    monkeypatch.setenv("SLURM_STEP_NUM_NODES", "2")
    cluster = Cluster.detect()
    assert (cluster.world, cluster.local_rank, cluster.devices) == (World(6, 8), 2, 4)
