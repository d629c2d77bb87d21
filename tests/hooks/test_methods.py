"""Every shipped conf and hook, in real runs."""

import re
import subprocess
import sys

import pytest
import torch
from support import (
    PROJECT,
    UNTESTED,
    assert_same_weights,
    interrupted_at,
    plan_tiny,
    train_tiny,
    without_cost,
)

from dcase_lgc.config.loading import load_config, shipped_confs

WITHOUT_A_DOWNLOAD = [name for name in shipped_confs() if not load_config(name).pretrained.model]
WITH_LGC = [f"lgc+{name}" for name in ("sct", "rct", "filteraug", "fdy", "fixmatch", "class_weights")]
# The passes of a step, in batches of the student and of the teacher.
PASSES = {
    "baseline": (1, 1),
    "lgc": (2, 1),
    "lgc+sct": (4, 1),
    "lgc+rct": (4, 3),
    "fixmatch": (2, 0),
    "ict": (2, 1),
    "supervised": (1, 0),
    "ablations/no_lc": (2, 1),
}


@pytest.mark.parametrize("confs", [*WITHOUT_A_DOWNLOAD, *WITH_LGC])
def test_it_trains_saves_resumes_and_scores(confs, baseline, data, tmp_path):
    options = {"data": data, "baseline": baseline}
    unbroken = train_tiny(*confs.split("+"), out=tmp_path / "unbroken", settings=UNTESTED, **options)
    with interrupted_at(step=8):
        train_tiny(*confs.split("+"), out=tmp_path / "resumed", **options)
    resumed = train_tiny(*confs.split("+"), out=tmp_path / "resumed", **options)
    assert_same_weights(unbroken.folder, resumed.folder)
    assert without_cost(unbroken.metrics).items() <= resumed.metrics.items()
    assert all(0 <= resumed.metrics[name] <= 1 for name in ("psds1", "psds2", "psds1_exact", "event_f1"))


def ready_task(confs, data):
    task, _ = plan_tiny(*confs.split("+"), data=data).assemble()
    task.progress.epoch, task.progress.step = 2, 4  # the prototypes start
    task.on_train_epoch_start()
    return task


@pytest.mark.parametrize("confs", PASSES)
def test_no_pass_is_made_twice(confs, data):
    task, inputs = ready_task(confs, data), {"student": [], "teacher": []}
    for role, network in task.networks.items():
        network.register_forward_pre_hook(lambda _, given, role=role: inputs[role].append(given[0].numpy().tobytes()))
    task.training_step(task.loader[1], 1)
    assert (
        tuple(len(seen) for seen in inputs.values())
        == tuple(len(set(seen)) for seen in inputs.values())
        == PASSES[confs]
    )


def test_fixmatch_labels_without_gradient_when_it_needs_a_pass_of_its_own(data):
    task, passes = ready_task("fixmatch+specaug", data), []
    task.networks["student"].register_forward_pre_hook(lambda *_: passes.append(torch.is_grad_enabled()))
    task.training_step(task.loader[0], 0)
    assert passes == [True, False, True]


@pytest.mark.parametrize("confs", [name for name in WITHOUT_A_DOWNLOAD if name != "small"])
def test_no_step_makes_the_host_wait_for_the_device(confs, data, monkeypatch):
    """A meta tensor has a shape but no values, so reading one, or a shape that depends on one, raises."""
    monkeypatch.setattr("dcase_lgc.training.plan.best_device", lambda: torch.device("meta"))
    task = ready_task(confs, data).to("meta")
    loss = task.training_step(task.loader[0].to("meta"), 0)
    loss.backward()
    task.on_before_optimizer_step(torch.optim.SGD(task.sed_student.parameters()))
    assert loss.is_meta


def test_the_hook_in_the_docs_runs_from_its_own_package(data, tmp_path, monkeypatch):
    page = (PROJECT / "docs/writing-a-hook.md").read_text()
    code, project = (re.search(f"```{language}\n(.*?)```", page, re.DOTALL)[1] for language in ("python", "toml"))
    assert len(code.splitlines()) < 30
    (tmp_path / "package").mkdir()
    (tmp_path / "package/smooth_scores.py").write_text(code)
    (tmp_path / "package/pyproject.toml").write_text(project)
    install = ["install", "--quiet", "--no-index", "--no-deps", "--no-build-isolation", "--target", tmp_path / "site"]
    subprocess.run([sys.executable, "-m", "pip", *install, tmp_path / "package"], check=True)
    monkeypatch.syspath_prepend(tmp_path / "site")
    result = train_tiny(data=data, out=tmp_path / "run", settings=UNTESTED | {"hooks.smooth_scores.weight": 2})
    assert result.metrics["history"][-1]["loss/smooth_scores/jumps"] > 0


def test_prototypes_move_by_every_batch_of_an_accumulated_step(data):
    task = ready_task("lgc", data)
    hook, seen = task.methods["prototypes"], []
    for numbers in ([0], [1], [0, 1]):
        hook.frames_seen.zero_()
        for number in numbers:
            task.training_step(task.loader[number], number)
        hook.before_optimizer_step(task.step)
        seen.append(hook.frames_seen.clone())
    assert seen[0].any() and torch.equal(seen[0] + seen[1], seen[2])


@pytest.mark.parametrize(
    ("conf", "shares"), [("lgc", (6, 6, 12)), ("gong", (6, 6, 24)), ("gong_mean_teacher", (6, 6, 12))]
)
def test_small_keeps_a_confs_share_of_unlabelled_clips(conf, shares):
    assert load_config(conf, "small").training.batch_size == shares


def test_the_release_chooses_its_epoch_by_the_teachers_intersection_f1_alone(data, tmp_path, monkeypatch):
    monkeypatch.setattr("dcase_lgc.training.validation.tagging_f1", lambda *_: 0.5)
    last = train_tiny("lgc_release", data=data, out=tmp_path / "run", settings=UNTESTED).metrics["history"][-1]
    assert last["validation/teacher/objective"] == last["validation/teacher/intersection_f1"]
    assert last["validation/teacher/weak_f1"] == 0.5
