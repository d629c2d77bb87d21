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
    tensors_of,
    train_tiny,
    without_cost,
)

from dcase_lgc.config.loading import shipped_confs
from dcase_lgc.hooks import step as step_module
from dcase_lgc.hooks.registry import BUILT_IN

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


@pytest.mark.parametrize("confs", [*shipped_confs(), *WITH_LGC])
def test_it_trains_saves_resumes_and_scores(confs, baseline, data, tmp_path):
    options = {"data": data, "baseline": baseline}
    unbroken = train_tiny(*confs.split("+"), out=tmp_path / "unbroken", settings=UNTESTED, **options)
    with interrupted_at(step=8):
        train_tiny(*confs.split("+"), out=tmp_path / "resumed", **options)
    resumed = train_tiny(*confs.split("+"), out=tmp_path / "resumed", **options)
    assert_same_weights(unbroken.folder, resumed.folder)
    assert without_cost(unbroken.metrics).items() <= resumed.metrics.items()
    assert all(0 <= resumed.metrics[name] <= 1 for name in ("psds1", "psds2", "psds1_exact", "event_f1"))


@pytest.mark.parametrize("hook", BUILT_IN)
def test_a_hook_changes_what_the_student_learns(hook, data, tmp_path):
    conf = {"prototypes": "lgc", "cutmix": "ablations/no_gc", "mean_teacher": "baseline", "mixup": "baseline"}.get(
        hook, hook
    )
    # Another hook keeps the unlabelled clips in the batch, so that they can't be what makes the difference.
    settings = UNTESTED | {"training.validation_interval": 0, "hooks.ict" if hook != "ict" else "hooks.sct": {}}
    settings |= {"hooks.class_weights.table": {"Hiss": 5}} if hook == "class_weights" else {}
    with_it = train_tiny(conf, data=data, out=tmp_path / "with", settings=settings)
    without = train_tiny(conf, data=data, out=tmp_path / "without", settings=settings | {"hooks": {hook: None}})
    weights = [tensors_of(result.folder)["student"]["rnn.rnn.weight_ih_l0"] for result in (with_it, without)]
    assert not torch.allclose(*weights, rtol=0, atol=1e-6)


def ready_task(confs, data):
    task, _ = plan_tiny(*confs.split("+"), data=data).assemble()
    task.progress.epoch, task.progress.step = 3, 6
    task.on_train_epoch_start()
    return task


@pytest.mark.parametrize("confs", PASSES)
def test_no_pass_is_made_twice_and_only_the_main_one_counts_for_batch_norm(confs, data):
    task, inputs = ready_task(confs, data), {"student": [], "teacher": []}
    for role, network in task.networks.items():
        network.register_forward_pre_hook(lambda _, given, role=role: inputs[role].append(given[0].numpy().tobytes()))
    task.training_step(task.loader[0], 0)
    assert (
        tuple(len(seen) for seen in inputs.values())
        == tuple(len(set(seen)) for seen in inputs.values())
        == PASSES[confs]
    )
    assert all(network.cnn.cnn.batchnorm0.num_batches_tracked == 1 for network in task.networks.values())


@pytest.mark.parametrize("confs", [name for name in shipped_confs() if name != "small"])
def test_no_step_makes_the_host_wait_for_the_device(confs, data):
    """A meta tensor has a shape but no values, so reading one, or a shape that depends on one, raises."""
    task = ready_task(confs, data).to("meta")
    loss = task.training_step(task.loader[0].to("meta"), 0)
    loss.backward()
    task.on_before_optimizer_step(torch.optim.SGD(task.sed_student.parameters()))
    assert loss.is_meta


def test_views_are_drawn_apart_for_student_and_teacher(data):
    task = ready_task("filteraug", data)
    task.training_step(task.loader[0], 0)
    assert not task.step.main.inputs("student").equal(task.step.main.inputs("teacher"))


def test_the_teachers_projector_is_averaged(run):
    hooks = tensors_of(run)["hooks"]
    student, teacher = (hooks[f"prototypes.{name}.0.weight"] for name in ("projector", "teacher_projector"))
    assert 0 < (student - teacher).abs().max() < 0.004


def test_the_step_names_no_method():
    for file in (step_module.__file__, PROJECT / "dcase_lgc/training/task.py"):
        words = set(re.findall(r"\w+", (PROJECT / file).read_text().lower()))
        assert not words & BUILT_IN.keys()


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
