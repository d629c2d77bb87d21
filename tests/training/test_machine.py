"""What a run makes of its machine: the device, the energy meters, a busy processor and SLURM."""

import os
import subprocess
import sys
from types import SimpleNamespace

import codecarbon
import pytest
import torch
from support import TINY, cli

from dcase_lgc import UserError
from dcase_lgc.training import energy
from dcase_lgc.training.device import describe_device, require_working_gpu
from dcase_lgc.training.energy import Energy, EnergyMeter, Reading


@pytest.fixture
def meters(monkeypatch):
    """A machine with RAPL whose processors use 8 kWh, its memory 1, and its two GPUs 100 and 200."""
    machine = SimpleNamespace(share=1, gpu=None, gpu_users=1, gpus={"GPU-a": 100, "GPU-b": 200})
    seconds = iter([0, 10])

    class Tracker:
        def __init__(self, output_handlers, gpu_ids, **_):
            used = sum(machine.gpus.get(gpu, 0) for gpu in gpu_ids or machine.gpus)
            totals = SimpleNamespace(cpu_energy=8, ram_energy=1, gpu_energy=used)
            self.start = self.stop = self.flush = lambda: output_handlers[0].out(totals, totals)

    monkeypatch.setattr(codecarbon, "OfflineEmissionsTracker", Tracker)
    monkeypatch.setattr("codecarbon.core.cpu.is_rapl_available", lambda: True)
    monkeypatch.setattr(energy, "_busy_seconds", lambda: ((now := next(seconds)) * machine.share, now))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(machine.gpu))
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda: SimpleNamespace(uuid=machine.gpu))
    monkeypatch.setattr(torch.cuda, "list_gpu_processes", lambda: "process 1 uses 1 MB\n" * machine.gpu_users)
    return machine


@pytest.mark.parametrize(
    ("state", "expected"),
    [
        ({}, Energy(9, "measured")),
        ({"gpu": "b"}, Energy(209, "measured")),
        ({"gpu": "a", "share": 0.5}, Energy(105, "estimated")),
        ({"gpu": "a", "gpu_users": 2}, Energy(109, "estimated")),
        ({"gpu": "c"}, Energy(cause="NVML gave no energy for GPU-c.")),
    ],
)
def test_a_run_counts_its_own_gpu_and_its_share_of_the_processors(meters, state, expected):
    vars(meters).update(state)
    with EnergyMeter() as meter:
        assert meter.read() == expected


@pytest.mark.parametrize(("nodes", "kind"), [(2, "measured"), (4, "estimated")])
def test_every_rank_on_every_node_counts(meters, monkeypatch, nodes, kind):
    def gather(readings, own):
        readings[:] = [own, *(Reading(Energy(kwh, "measured"), 0.5) for kwh in (10, 20, 30))]

    meters.share = 0.5
    monkeypatch.setattr(torch.distributed, "all_gather_object", gather)
    with EnergyMeter(4, nodes) as meter:
        assert meter.read() == Energy(65, kind)


def test_a_failure_that_the_tracker_swallows_gives_its_cause_once(monkeypatch, capsys):
    def deny(*_):
        raise PermissionError("energy_uj")

    monkeypatch.setattr("codecarbon.external.hardware.CPU.start", deny)
    with EnergyMeter() as meter:
        found = meter.read() + meter.read()
    assert found.kwh is None and "energy_uj" in found.as_dict()["cause"]
    assert capsys.readouterr().err.count("energy_uj") == 1


@pytest.fixture
def old_driver(monkeypatch):
    def refuse(*_, **__):
        raise RuntimeError("The NVIDIA driver on your system is too old")

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", refuse)


def test_an_unusable_gpu_stops_the_run_unless_the_cpu_is_asked_for(old_driver, tmp_path, monkeypatch, capsys):
    command = ["train", TINY, "--data", tmp_path, "--out", tmp_path / "run"]
    status, _, err = cli(capsys, *command)
    assert status == 2 and "too old" in err and "CUDA_VISIBLE_DEVICES=" in err and not list(tmp_path.iterdir())
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert cli(capsys, *command).err.splitlines()[0].endswith("Device: CPU.")


@pytest.mark.parametrize(
    ("listing", "has_gpu"), [("GPU 0: Tesla T4 (UUID: GPU-a)", True), ("No devices found.", False)]
)
def test_a_gpu_that_torch_does_not_list_is_noticed(old_driver, tmp_path, monkeypatch, listing, has_gpu):
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{listing}'")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    if has_gpu:
        with pytest.raises(UserError, match="can't use GPU 0"):
            describe_device(1)
    else:
        assert describe_device(2) == "CPU, 2 processes"


def test_a_listed_gpu_is_named_and_tried(old_driver, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "Tesla T4")
    assert describe_device(1) == "GPU (Tesla T4)"
    with pytest.raises(UserError, match="can't use GPU 1"):
        require_working_gpu(1)


@pytest.mark.parametrize(
    ("given", "load", "expected"),
    [(None, 100, "None PASSIVE None"), (None, 10, "None None 3000"), ("ACTIVE", 100, "ACTIVE ACTIVE None")],
)
def test_only_a_command_says_how_threads_wait_and_before_torch_loads(given, load, expected):
    script = f"""
import os, sys, psutil, dcase_lgc.cli as cli
on_import, psutil.cpu_percent = os.getenv("OMP_WAIT_POLICY"), lambda *_, **__: [{load}, 0]
cli.app = lambda **_: "torch" in sys.modules or print(on_import, *map(os.getenv, ["OMP_WAIT_POLICY", "GOMP_SPINCOUNT"]))
cli.main()
"""
    chosen = {"OMP_WAIT_POLICY": given or "", "GOMP_SPINCOUNT": ""}
    environment = {name: value for name, value in (os.environ | chosen).items() if value}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment, text=True).strip() == expected


@pytest.mark.parametrize(
    ("tasks", "nodes", "stated"), [(2, 1, {}), (2, 1, {"NTASKS_PER_NODE": 4}), (3, 2, {"NTASKS_PER_NODE": 1})]
)
def test_srun_without_an_even_stated_layout_gets_the_remedy(monkeypatch, capsys, tasks, nodes, stated):
    for name, value in ({"NTASKS": tasks, "STEP_NUM_TASKS": tasks, "STEP_NUM_NODES": nodes} | stated).items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    status, _, err = cli(capsys, "train", TINY)
    assert status == 2 and f"--nodes={nodes} --ntasks-per-node={tasks // nodes}" in err
