"""What can be known of the GPU's path without a GPU. `tests/training/test_gpu.py` has the rest."""

import copy
import os
import threading
from functools import partial

import pytest
import torch
from support import UNTESTED, assert_same_weights, interrupted_at, plan_tiny, train_tiny
from torch import nn
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func

from dcase_lgc.files import cache_folder
from dcase_lgc.hooks import Hook
from dcase_lgc.hooks.registry import BUILT_IN
from dcase_lgc.networks.checkpoint import Checkpoint
from dcase_lgc.networks.cuda import compiler
from dcase_lgc.networks.cuda.dropout import SwitchedDropout
from dcase_lgc.networks.cuda.parts import blocks_of
from dcase_lgc.process import compiled_code_in, tf32_products
from dcase_lgc.training import epochs, speed
from dcase_lgc.training.cluster import Cluster
from dcase_lgc.training.loader import World
from dcase_lgc.training.run import fit

ALWAYS = {"training.compile": "always"}
ONE_BLOCK = {"net": {"nb_filters": [4], "pooling": [[2, 16]], "kernel_size": [3], "padding": [1], "stride": [1]}}
EVERY_HOOK = [("lgc", "sct", "gong", "tcl", "time_shift", "specaug", "filteraug"), ("cmt", "ict", "mpr"), ("rct",)]


class Graphs:
    """A back end that treats memory as CUDA graphs do: what it returns is garbage once the next step begins."""

    def __init__(self):
        self.compiled, self.runs, self.checks, self.owned = 0, 0, 0, []
        self.spoil = lambda outputs, is_backward: outputs

    def backend(self, graph, inputs):
        self.compiled, self.folder = self.compiled + 1, os.environ["TORCHINDUCTOR_CACHE_DIR"]
        forward, backward = (partial(self.graph, is_backward=is_backward) for is_backward in (False, True))
        return aot_autograd(fw_compiler=forward, bw_compiler=backward)(graph, inputs)

    def graph(self, graph, _, is_backward):
        def run(*inputs):
            self.runs += 1
            outputs, given = self.spoil(graph(*inputs), is_backward), {x.untyped_storage().data_ptr() for x in inputs}
            storages = [x.untyped_storage() for x in outputs if x is not None]
            self.owned += [storage for storage in storages if storage.data_ptr() not in given]
            return outputs

        return make_boxed_func(run)

    def begin_step(self):
        while self.owned:
            self.owned.pop().fill_(255)


@pytest.fixture
def graphs(monkeypatch):
    graphs, check = Graphs(), compiler.require_agreement

    def counted(*arguments):
        graphs.checks += 1
        check(*arguments)

    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=graphs.backend))
    monkeypatch.setattr(torch.compiler, "cudagraph_mark_step_begin", graphs.begin_step)
    monkeypatch.setattr(compiler, "require_agreement", counted)
    return graphs


@pytest.fixture
def gpu_modules(monkeypatch):
    monkeypatch.setattr("dcase_lgc.training.plan.best_device", lambda: torch.device("cuda"))


def assembled(*confs, data, baseline=None, settings=None):
    return plan_tiny(*confs, data=data, baseline=baseline, settings=settings).assemble()[0]


def fitted(task):
    fit(task, Cluster(), [])
    return task


def with_hook(task, kind):
    task.methods["extra"] = kind(None, None)
    return task


class Hoarder(Hook):
    """Keeps a pass's output for the next step, and counts its steps outside any buffer."""

    kept, steps = 0, 0

    def losses(self, step):
        maps = step.networks["student"].cnn.cnn(step.batch.scaled().mel.mT[:, None])
        loss, self.kept, self.steps = (maps - self.kept).square().mean(), maps.detach(), self.steps + 1
        return {"drift": loss / self.steps}


@pytest.mark.parametrize(
    ("confs", "settings", "variants"),
    [
        (["lgc"], {}, 3),
        (["fdy", "supervised"], {"training.accumulate_batches": 2}, 1),
        (["conformer", "supervised"], {"net.extra": {"layers": 1, "dropout": 0}}, 2),
        (["supervised"], {"training.capture": "step", **ONE_BLOCK}, 3),
    ],
    ids=["lgc", "fdy accumulating", "conformer", "step"],
)
def test_compiled_training_is_plain_training(confs, settings, variants, graphs, gpu_modules, data, capsys):
    """A graph break or a recompile would end in a message."""
    settings = settings | {"net.dropout": 0, "training.n_steps": 4, "opt.lr": 1e-5}
    plain, fast = (assembled(*confs, data=data, settings=settings | more) for more in ({}, ALWAYS))
    if "lgc" in confs:
        plain, fast = with_hook(plain, Hoarder), with_hook(fast, Hoarder)
    fitted(plain), fitted(fast)
    assert "without compiling" not in capsys.readouterr().err
    assert graphs.compiled == variants and graphs.runs >= 2 * (3 + 4)
    torch.testing.assert_close(fast.step.logged, plain.step.logged, rtol=1e-4, atol=1e-6)
    torch.testing.assert_close(fast.state_dict(), plain.state_dict(), rtol=1e-3, atol=1e-4)
    moments = [[state["exp_avg"] for state in task.opt.state.values()] for task in (fast, plain)]
    torch.testing.assert_close(*moments, rtol=1e-2, atol=1e-5)


def test_a_compiled_run_resumes_exactly_and_leaves_no_trace(graphs, baseline, data, tmp_path, capsys):
    environment = dict(os.environ)
    settings = ALWAYS | ONE_BLOCK | UNTESTED | {"training.precision": "bf16-mixed", "training.validation_interval": 0}
    options = {"data": data, "baseline": baseline, "settings": settings}
    whole = train_tiny("lgc", out=tmp_path / "whole", **options).folder
    assert (graphs.compiled, graphs.checks) == (3, 2)  # the second check is for the prototypes' phase
    assert graphs.folder == str(cache_folder() / "compiled") and os.environ == environment
    with interrupted_at(step=4):
        train_tiny("lgc", out=tmp_path / "broken", **options)
    assert_same_weights(whole, train_tiny("lgc", out=tmp_path / "broken", **options).folder)
    assert "without compiling" not in capsys.readouterr().err
    assert not [name for name in Checkpoint.read(whole / "last.ckpt").networks["student"] if "switch" in name]


@pytest.mark.parametrize("confs", EVERY_HOOK)
def test_every_hook_keeps_to_the_same_calls(confs, gpu_modules, data, monkeypatch, capsys):
    """Shapes, layouts and modes repeat, so that only the start and a change of phase need a check."""
    checks = []
    monkeypatch.setattr(torch, "compile", lambda function, **_: function)
    monkeypatch.setattr(compiler, "require_agreement", lambda calls, *_: checks.append(calls))
    task = assembled(*confs, data=data, settings=ALWAYS | {"training.n_steps": 10})
    task.progress.epoch = task.schedule.epochs
    fitted(task)
    assert len(checks) == 1 and "without compiling" not in capsys.readouterr().err


def test_no_step_reads_a_value_back(gpu_modules, data):
    """The meta device has no values, so `item`, `nonzero`, a boolean index and a copy to the host all fail on it."""
    seen = set()
    for confs in EVERY_HOOK:
        task = assembled(
            *confs,
            data=data,
            settings={"data.net_subsample": 16, "net.pooling": [[4, 4], [4, 4]]}
            | {"data.audio_max_len": 3, "net.rnn_layers": 1},
        )
        task.progress.epoch, seen = task.schedule.epochs - 1, seen | set(task.methods)
        task.on_train_epoch_start()
        batch, optimiser = task.loader[0].to("meta"), torch.optim.SGD(task.to("meta").parameters())
        for number in range(3):
            task.training_step(batch, number).backward()
            task.on_before_optimizer_step(optimiser)
    assert seen == set(BUILT_IN)
    with pytest.raises(RuntimeError, match="meta"):
        float(task.step.logged["loss/total"])


def failing(outputs, is_backward):
    raise OSError("no C compiler\nand a long story")


def stale(outputs, is_backward, first=[]):  # noqa: B006
    first.append([x if x is None else x.clone() for x in outputs])
    return outputs if is_backward else [x.clone() for x in first[0]]


def backwards(outputs, is_backward):
    return [-x if is_backward and x is not None else x for x in outputs]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [(failing, "OSError: no C compiler."), (stale, "outputs differ"), (backwards, "gradients differ")],
)
def test_a_fault_in_compiled_code_costs_one_line(spoil, cause, graphs, data, capsys):
    settings, graphs.spoil = ONE_BLOCK | {"training.n_steps": 2}, spoil
    plain, fast = (fitted(assembled("supervised", data=data, settings=settings | more)) for more in ({}, ALWAYS))
    assert cause in capsys.readouterr().err.splitlines()[-1]
    torch.testing.assert_close(fast.state_dict(), plain.state_dict(), rtol=0, atol=0)
    assert list(map(type, fast.modules())) == list(map(type, plain.modules()))


class Annealer(Hook):
    def after_optimizer_step(self, step):
        step.networks["student"].cnn.cnn.dropout0.p /= 2


class Restless(Hook):
    clips = 1

    def losses(self, step):
        self.clips += 1
        return {"some": step.run("student", step.batch.scaled().mel[: self.clips]).clips.mean()}


class Adversary(Hook):
    def losses(self, step):
        (slope,) = torch.autograd.grad(step.main.student.clips.sum(), step.main.student.states, retain_graph=True)
        return {"slope": slope.norm()}


@pytest.mark.parametrize(
    ("hook", "cause"), [(Annealer, "recompile"), (Restless, "keep changing"), (Adversary, "takes gradients")]
)
def test_a_hook_that_compiled_code_cant_follow_gets_the_plain_modules(hook, cause, graphs, data, capsys, monkeypatch):
    monkeypatch.setattr(compiler, "MOST_CHECKS", 1)
    task = assembled("supervised", data=data, settings=ALWAYS | ONE_BLOCK | {"training.n_steps": 3})
    monkeypatch.setattr(torch.compiler, "reset", graphs.begin_step)  # that too ends what the graphs returned
    assert fitted(with_hook(task, hook)).progress.step == 3
    assert all(weights.isfinite().all() for weights in task.parameters())
    assert cause in capsys.readouterr().err.splitlines()[-1]


def test_compiled_dropout_drops_its_share_unless_switched_off():
    dropout, x = SwitchedDropout(nn.Dropout(0.2), torch.device("cpu")), torch.ones(100_000)
    compiled = torch.compile(dropout, backend="eager", fullgraph=True)
    torch.manual_seed(0)
    assert compiled(x).unique().tolist() == [0, 1.25] and float(compiled(x).mean()) == pytest.approx(1, abs=0.01)
    dropout.switch.zero_()
    assert compiled(x).equal(x)


def test_a_plugins_blocks_are_found_and_a_copy_keeps_to_its_own_weights():
    block, other = (nn.Sequential(nn.ReLU(), nn.Sequential(nn.Conv1d(1, 1, 1))) for _ in range(2))
    recurrent = nn.Sequential(block, nn.GRU(1, 1))
    network = nn.ModuleDict({"a": recurrent, "b": nn.Sequential(nn.Linear(1, 1)), "pretrained": other})
    assert [part.module for part in blocks_of(network)] == [block]
    compiler.Compiler().start(network, blocks_of(network), 0)
    twin = copy.deepcopy(block)
    for weights in twin.parameters():
        nn.init.constant_(weights, 2)
    assert twin(torch.ones(1, 1, 1)).item() == 4


@pytest.mark.parametrize(
    ("settings", "on_gpu", "ranks", "parts", "said"),
    [
        ({}, True, 1, 2, ""),
        ({}, False, 1, 0, ""),
        ({"compile": "never"}, True, 1, 0, ""),
        ({"tuned": False}, True, 1, 0, ""),
        ({"n_steps": 2999}, True, 1, 0, "wouldn't repay"),
        ({"deterministic": True}, True, 1, 0, "deterministic"),
        ({"compile": "always"}, True, 2, 0, "one device"),
        ({"compile": "always", "n_steps": 1, "deterministic": True}, False, 1, 2, ""),
    ],
)
def test_which_runs_compile(settings, on_gpu, ranks, parts, said, data, capsys):
    task = assembled(data=data, settings={"training": {"n_steps": 3000} | settings})
    task.loader.world = World(0, ranks)
    capsys.readouterr()
    assert len(speed.parts_to_compile(task, on_gpu=on_gpu)) == parts
    message = capsys.readouterr().err
    assert said in message and bool(message) == bool(said)


def test_a_gpus_first_maps_are_channels_last(gpu_modules, baseline, data):
    task, seen = assembled(data=data, baseline=baseline), []
    task.sed_student.cnn.cnn.conv0.register_forward_pre_hook(lambda _, given: seen.append(given[0].stride(1)))
    task.training_step(task.loader[0], 0)
    assert seen == [1]


def test_process_wide_settings_are_put_back_and_a_users_folder_stands(monkeypatch, tmp_path):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", "/mine")
    with tf32_products(), compiled_code_in(tmp_path):
        assert torch.backends.cuda.matmul.allow_tf32 and os.environ["TORCHINDUCTOR_CACHE_DIR"] == "/mine"
    assert not torch.backends.cuda.matmul.allow_tf32


def test_features_are_resident_by_whole_groups_while_there_is_room(data, monkeypatch):
    sources, kept = assembled(data=data).loader.sources, []
    monkeypatch.setattr(type(sources[0]), "keep_on", lambda clips, _: kept.append(clips))
    groups = [sources, sources[:1], sources[1:2]]
    speed.keep_features_on(torch.device("cpu"), groups, speed.feature_bytes(sources[:1]) + 1)
    assert kept == sources[:1]


@pytest.fixture
def writing_in_background(monkeypatch):
    """As on a GPU, where bringing a tensor to the host also copies it."""
    start, weights_of = epochs.EpochManager.on_train_start, epochs.weights_of
    monkeypatch.setattr(epochs.EpochManager, "on_train_start", lambda *a: (start(*a), a[0].write_in_background()))
    monkeypatch.setattr(epochs, "weights_of", lambda module: copy.deepcopy(weights_of(module)))
    monkeypatch.setattr(epochs, "move_data_to_device", lambda state, _: copy.deepcopy(state))


def test_checkpoints_written_in_the_background_resume(writing_in_background, run, data, tmp_path):
    with interrupted_at(step=5):
        train_tiny("lgc", data=data, out=tmp_path / "run")
    assert Checkpoint.read(tmp_path / "run/last.ckpt").training["progress"]["step"] == 4
    train_tiny("lgc", data=data, out=tmp_path / "run")
    for name in ("last.ckpt", "best.ckpt"):
        assert_same_weights(run, tmp_path / "run", name)


def test_a_failure_to_write_in_the_background_stops_the_run(writing_in_background, data, tmp_path, monkeypatch):
    def write(*_):
        raise OSError(f"no room in {threading.current_thread().name}")

    monkeypatch.setattr(Checkpoint, "write", write)
    with pytest.raises(OSError, match="no room in ThreadPool"):
        train_tiny(data=data, out=tmp_path / "run", settings={"training.n_epochs": 1})
