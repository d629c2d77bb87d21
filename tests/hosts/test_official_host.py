"""The official host, and parity with the checkout's own step. These need DESED_TASK_DIR."""

import copy
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import pytorch_lightning as pl
import soundfile
import torch
from peer import build_peer, fit_peer, shimmed
from stepping import plan_for
from support import PROJECT, TINY, UNTESTED, append, audio_of, plan_tiny, replace_in, snapshot, table_of, train_tiny

import dcase_lgc
from dcase_lgc import UserError
from dcase_lgc.data.demo import synthesise
from dcase_lgc.features.frontend import FrontEnd
from dcase_lgc.hosts import open_host
from dcase_lgc.hosts.checkout import RECIPE
from dcase_lgc.hosts.clips import Clips
from dcase_lgc.training.cluster import Cluster
from dcase_lgc.training.run import fit

STEPS = 4


class Recorder(pl.Callback):
    def __init__(self, replay=None):
        self.steps, self.replay = [], replay

    def on_train_batch_start(self, trainer, module, batch, index):
        if self.replay:  # from the same weights each step: Adam turns rounding in a zero gradient into a whole step
            for role in ("student", "teacher"):
                getattr(module, f"sed_{role}").load_state_dict(self.replay[len(self.steps)][f"{role} before"])
        self.steps.append({"batch": batch} | self.states(module, "before"))
        self.hook = module.sed_student.register_forward_pre_hook(
            lambda _, given: self.steps[-1].update(features=given[0])
        )

    def on_before_zero_grad(self, trainer, module, optimizer):
        self.hook.remove()

    def on_train_batch_end(self, trainer, module, outputs, batch, index):
        gradients = {name: parameter.grad.clone() for name, parameter in module.sed_student.named_parameters()}
        self.steps[-1] |= {"loss": outputs["loss"], "gradients": gradients} | self.states(module, "after")

    @staticmethod
    def states(module, when):
        return {
            f"{role} {when}": copy.deepcopy(getattr(module, f"sed_{role}").state_dict())
            for role in ("student", "teacher")
        }


@pytest.fixture(scope="module")
def ten_second_data(tmp_path_factory):
    root = tmp_path_factory.mktemp("data") / "full"
    synthesise(root, dict.fromkeys(["synth", "weak", "unlabeled", "synth_val", "test"], 10), seconds=10)
    for table in (table_of(root, "synth"), table_of(root, "weak")):  # the peer can't use clips without labels
        table.write_text("".join(line for line in table.read_text().splitlines(True) if not line.endswith("\t\n")))
    return root


@pytest.mark.parametrize("tuned", [True, False])
def test_our_step_is_the_checkouts_step(checkout, baseline, tuned, ten_second_data, tmp_path):
    settings = {
        "net.dropout": 0,
        "training": {"mixup": None, "batch_size": [1, 1, 2], "weak_split": 1, "n_epochs_warmup": 1},
    }
    settings |= {"opt.lr": 0.01, "training.ema_factor": 0.7, "training.n_steps": STEPS, "training.tuned": tuned}
    task, _ = plan_for([], ten_second_data, baseline, settings).assemble()
    plan, theirs = plan_for([], ten_second_data, checkout, settings), Recorder()
    with shimmed(plan.host):
        peer = build_peer(plan.host, plan.config, tmp_path)
        peer.train_data.datasets[2].examples.sort()
        peer.train_sampler = task.loader._plan(0)
        fit_peer(peer, STEPS, theirs, "cpu")
    ours = Recorder(replay=theirs.steps)
    fit(task, Cluster(), [ours])

    assert len(ours.steps) == len(theirs.steps) == STEPS
    for mine, its in zip(ours.steps, theirs.steps, strict=True):
        assert mine["batch"].frame_labels.equal(its["batch"][1])
        torch.testing.assert_close(mine["features"], its["features"], atol=1e-5, rtol=0)
        torch.testing.assert_close(mine["loss"], its["loss"], atol=0, rtol=1e-5)
        torch.testing.assert_close(mine["teacher after"], its["teacher after"], atol=1e-5, rtol=1e-4)
        largest = max(gradient.norm() for gradient in its["gradients"].values())
        for name, gradient in its["gradients"].items():
            assert (mine["gradients"][name] - gradient).norm() < 3e-4 * gradient.norm() + 1e-4 * largest, name
        moves = [step["student after"]["dense.bias"] - step["student before"]["dense.bias"] for step in (mine, its)]
        torch.testing.assert_close(*moves, atol=1e-8, rtol=1e-3)


def test_the_module_is_the_checkouts_and_no_file_in_it_changes(checkout_copy, data, tmp_path, monkeypatch):
    before = snapshot(checkout_copy)
    monkeypatch.chdir(checkout_copy / RECIPE)
    plan = plan_tiny("gong", data=data, baseline=checkout_copy)
    task, _ = plan.assemble()
    assert isinstance(task, plan.host.parts["SEDTask4"])
    assert isinstance(task.sed_student, plan.host.parts["CRNN"])
    train_tiny("gong", data=data, baseline=checkout_copy, out=tmp_path / "run")
    assert snapshot(checkout_copy) == before


def test_both_hosts_yield_the_same_items(checkout, own_data):
    soundfile.write(audio_of(own_data, "synth")[0], np.random.default_rng(0).uniform(-1, 1, (30000, 2)), 22050)
    append(table_of(own_data, "synth"), "synth_00001.wav\t1.9\t2.4\tHiss", "synth_00002.wav\t0.064\t0.128\tHiss")
    plans = [plan_tiny(data=own_data, baseline=baseline) for baseline in (None, checkout)]
    for name, split in plans[0].corpus.splits.items():
        items = [Clips(split, FrontEnd(plan.config), plan.host).take(range(len(split.files))) for plan in plans]
        torch.testing.assert_close(*items, msg=name)


def test_checkpoints_move_between_hosts(checkout, run, data):
    scores = [
        dcase_lgc.Predictor(run, baseline=host).predict(audio_of(data, "test")[0]).raw_scores
        for host in (None, checkout)
    ]
    np.testing.assert_allclose(*(each.clips["test_00000"].values for each in scores), atol=1e-6)


def test_an_edited_network_trains_and_then_needs_its_checkout(checkout_copy, data, tmp_path):
    replace_in(checkout_copy / "desed_task/nnet/CNN.py", "self.sigmoid(x)", "torch.tanh(x)")
    result = train_tiny(data=data, baseline=checkout_copy, out=tmp_path / "run")
    assert dcase_lgc.evaluate(result.folder, baseline=checkout_copy)["psds1_exact"] == result.metrics["psds1_exact"]
    with pytest.raises(UserError, match="--baseline"):
        dcase_lgc.Predictor(result.folder)


def test_an_edited_data_set_runs_on_every_step_seeded(checkout_copy, data, tmp_path, capsys):
    replace_in(checkout_copy / "desed_task/dataio/datasets.py", "mixture.float()", "mixture.float() * random.random()")
    loader = plan_tiny(data=data, baseline=checkout_copy).assemble()[0].loader
    first, again, later = (loader.sources[0].take([0], seed).inputs["mel"] for seed in ([1], [1], [2]))
    assert first.equal(again) and not first.equal(later)
    train_tiny(data=data, baseline=checkout_copy, out=tmp_path / "run", settings=UNTESTED)
    assert "uncached" in capsys.readouterr().err


def test_the_checkouts_own_data_is_found(checkout_copy, data, tmp_path, monkeypatch, capsys):
    shutil.copytree(data, checkout_copy / "data/dcase/dataset")
    monkeypatch.setenv("DESED_TASK_DIR", str(checkout_copy))
    train_tiny(out=tmp_path / "run", settings=UNTESTED)
    assert capsys.readouterr().err.startswith(
        f"Host: official ({checkout_copy}). Data: {checkout_copy}/data/dcase/dataset"
    )


def test_a_checkout_that_lacks_a_part_is_named(checkout_copy):
    replace_in(checkout_copy / "desed_task/dataio/datasets.py", "class WeakSet", "class Other")
    with pytest.raises(UserError, match=r"WeakSet.*c6bcb45"):
        open_host(checkout_copy)


def test_the_patch_keeps_the_official_command_line(checkout_copy, data):
    recipe, root = checkout_copy / RECIPE, shutil.copytree(data, checkout_copy / "data/dcase/dataset")
    shutil.copytree(audio_of(root, "test")[0].parent, root / "audio/eval21")
    real = shutil.copytree(audio_of(root, "synth_val")[0].parent, root / "audio/train/strong_label_real")
    shutil.copy(table_of(root, "synth_val"), table_of(root, "strong"))
    shutil.copy(audio_of(root, "test")[0], real / "synth_val_00000.wav")
    subprocess.run(
        ["git", "apply", "--unidiff-zero", PROJECT / "patches/train_sed.patch"], cwd=checkout_copy, check=True
    )

    def train_sed(*flags):
        command = [
            sys.executable,
            "train_sed.py",
            "--conf_file",
            "confs/default.yaml",
            PROJECT / "confs/lgc.yaml",
            TINY,
        ]
        done = subprocess.run(
            [*command, "--log_dir", "exp/a", "--gpus", "0", *flags], cwd=recipe, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stderr

    assert "strong 9" in train_sed("--strong_real", "--fast_dev_run")
    trained = json.loads((recipe / "exp/a/version_0/metrics.json").read_text())
    assert (trained["host"], trained["history"][-1]["step"]) == ("official", 6)
    assert "loss/prototypes/contrast" in trained["history"][-1]
    assert "already finished" in train_sed(
        "--strong_real", "--fast_dev_run", "--resume_from_checkpoint", "exp/a/version_0/last.ckpt"
    )
    train_sed("--test_from_checkpoint", "exp/a/version_0/best.ckpt")
    assert json.loads((recipe / "exp/a/version_1/metrics.json").read_text())["psds2_exact"] == trained["psds2_exact"]
    train_sed("--eval_from_checkpoint", "exp/a/version_0/best.ckpt")
    assert len(list((recipe / "exp/a/version_2/metrics_test/student").iterdir())) == 3


@pytest.mark.parametrize("shift", [0, 1], ids=["2022", "c6bcb45"])
def test_an_official_checkpoint_scores_as_the_recipe_does(checkout, shift, ten_second_data, tmp_path):
    plan = plan_for(["small"], ten_second_data, checkout, {"training.batch_size": [1, 1, 1]})
    with shimmed(plan.host):
        peer = build_peer(plan.host, plan.config, tmp_path).eval()
        mel = peer.mel_spec(peer.test_data[0][0][None])
        detect = plan.host.parts["SEDTask4"].detect if shift else type(peer).detect
        expected = detect(peer, mel, peer.sed_student)[0][0].T.detach()
    torch.save({"hyper_parameters": dict(peer.hparams), "state_dict": peer.state_dict()}, tmp_path / "official.ckpt")
    predictor = dcase_lgc.Predictor(
        tmp_path / "official.ckpt", settings={"classes": plan.config.classes, "scaler.range": [-shift, 1]}
    )
    found = predictor.predict(audio_of(ten_second_data, "test")[0]).raw_scores.clips["test_00000"].values
    np.testing.assert_allclose(found, expected, atol=2e-6)
