"""bash run.sh test -m gpu"""

import pytest
import torch
from support import interrupted_at, plan_tiny, train_tiny

import dcase_lgc
from dcase_lgc.config.loading import shipped_confs
from dcase_lgc.features.frontend import FrontEnd
from dcase_lgc.hosts.clips import Clips

pytestmark = pytest.mark.gpu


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
