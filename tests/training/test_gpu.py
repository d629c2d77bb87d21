"""bash run.sh test -m gpu"""

import pytest
import pytorch_lightning as pl
import torch
from support import interrupted_at, plan_tiny, train_tiny
from torch._dynamo.utils import counters

import dcase_lgc
from dcase_lgc.config.loading import shipped_confs
from dcase_lgc.features.frontend import FrontEnd
from dcase_lgc.hosts.clips import Clips
from dcase_lgc.training.cluster import Cluster
from dcase_lgc.training.run import fit

pytestmark = pytest.mark.gpu
ALWAYS = {"training.compile": "always"}


def ready_task(conf, data, device, settings=None):
    task = plan_tiny(conf, data=data, settings=settings).assemble()[0].to(device)
    task.progress.epoch, task.progress.step = 3, 6
    task.on_train_epoch_start()
    return task


@pytest.mark.parametrize("conf", shipped_confs())
def test_a_step_never_synchronises(conf, data):
    task = ready_task(conf, data, "cuda")
    optimiser, batch = task.configure_optimizers(), task.loader[0].to("cuda")
    for mode in ("default", "error"):  # the first step builds the optimiser's state
        torch.cuda.set_sync_debug_mode(mode)
        try:
            loss = task.training_step(batch, 0)
            loss.backward()
            task.on_before_optimizer_step(optimiser)
            optimiser.step()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert loss.isfinite()


def test_the_loss_is_the_cpus(data):
    tasks = [ready_task("sct", data, device, {"net.dropout": 0}) for device in ("cpu", "cuda")]
    losses = [float(task.training_step(task.loader[0].to(task.device), 0)) for task in tasks]
    assert losses[1] == pytest.approx(losses[0], rel=1e-3)


def test_resident_features_are_the_cached_ones(data):
    plan = plan_tiny(data=data)
    clips = Clips(plan.corpus.splits["synth"], FrontEnd(plan.config), plan.host)
    cached = clips.take([3, 1])
    clips.keep_on(torch.device("cuda"))
    torch.testing.assert_close(clips.take([3, 1]), cached, check_device=False, rtol=0, atol=0)


@pytest.mark.parametrize("precision", [32, "bf16-mixed"])
@pytest.mark.parametrize("devices", [1, 2])
def test_a_run_resumes_and_scores(precision, devices, baseline, data, tmp_path):
    if torch.cuda.device_count() < devices:
        pytest.skip(f"needs {devices} GPUs")
    options = {
        "data": data,
        "baseline": baseline,
        "out": tmp_path / "run",
        "devices": devices,
        "settings": {"training.precision": precision},
    }
    if devices == 1:
        with interrupted_at(step=6):
            train_tiny("lgc", **options)
    result = train_tiny("lgc", **options)
    assert dcase_lgc.evaluate(result.folder)["psds2_exact"] == pytest.approx(result.metrics["psds2_exact"], abs=0.01)


class Losses(pl.Callback):
    def __init__(self):
        self.seen = []

    def on_train_batch_end(self, _, task, *rest):
        self.seen.append(task.step.logged["loss/total"])
        self.is_compiled = task.compiler.is_on


def losses_of(*confs, callbacks=(), **options):
    task, losses = plan_tiny(*confs, **options).assemble()[0], Losses()
    fit(task, Cluster(), [losses, *callbacks])
    return losses


@pytest.mark.parametrize(
    ("confs", "settings"),
    [
        (["baseline"], {}),
        (["baseline"], {"training.precision": "bf16-mixed"}),
        (["baseline"], {"training.accumulate_batches": 2}),
        (["baseline"], {"training.capture": "step"}),
        (["lgc", "sct"], {}),
        (["rct"], {}),
        (["fdy"], {}),
        (["conformer"], {"net.extra.dropout": 0}),
    ],
    ids=str,
)
def test_replayed_training_follows_plain_training(confs, settings, baseline, data):
    settings, skips = settings | {"net.dropout": 0, "training.n_steps": 8}, counters["inductor"]["cudagraph_skips"]
    plain, fast = (losses_of(*confs, data=data, baseline=baseline, settings=settings | more) for more in ({}, ALWAYS))
    assert fast.is_compiled and not plain.is_compiled and counters["inductor"]["cudagraph_skips"] == skips
    torch.testing.assert_close(fast.seen, plain.seen, rtol=0.02, atol=0)


def test_replays_draw_dropout_from_the_seed_and_never_synchronise(data):
    drawn = []

    class Replayer(pl.Callback):
        def on_train_batch_end(self, _, task, outputs, batch, index):
            torch.cuda.set_sync_debug_mode("error" if task.progress.step == 4 else "default")
            try:
                for number in (0, 1, 0):
                    task.training_step(batch, number).backward()
                    drawn.append(task.step.main.student.states.detach())
            finally:
                torch.cuda.set_sync_debug_mode("default")

    settings = ALWAYS | {"training.n_steps": 4, "training.mixup": None}
    assert losses_of(data=data, settings=settings, callbacks=[Replayer()]).is_compiled
    first, other, again = drawn[-3:]
    assert torch.allclose(first, again, atol=1e-4) and not torch.allclose(first, other, atol=1e-4)


def test_batches_come_from_the_gpu_after_the_first_step(data):
    task = plan_tiny(data=data, settings={"training.n_steps": 2}).assemble()[0]
    fit(task, Cluster(), [])
    assert task.loader[0].mel.is_cuda and not torch.backends.cuda.matmul.allow_tf32


def test_a_compiled_run_resumes_and_scores(data, tmp_path, capsys):
    with interrupted_at(step=6):
        train_tiny("lgc", data=data, out=tmp_path / "run", settings=ALWAYS)
    assert "psds1" in train_tiny("lgc", data=data, out=tmp_path / "run", settings=ALWAYS).metrics
    said = capsys.readouterr().err
    assert "Resuming" in said and "Compiling" in said and "without compiling" not in said
