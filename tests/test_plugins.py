"""A user's own hooks, networks and inputs, as the docs show them."""

import re

import pytest
import torch
from support import PROJECT, TINY, UNTESTED, audio_of, cli, plan_tiny, train_tiny

from dcase_lgc import Predictor, UserError, load_plugin, plugins
from dcase_lgc.hooks.registry import HOOKS
from dcase_lgc.networks import NETWORKS

RAW = """
class Raw(Dilated):
    reads = ("waveform", "loudness")

    def forward(self, waveform, loudness):
        windows = waveform[:, 0].unfold(1, self.config.feats.n_mels, self.config.feats.hop_length)
        return super().forward(windows.mT[:, :, :62] + loudness.mean(2, keepdim=True))
"""
OLD_STYLE = """
from dcase_lgc.hooks import Batch, Hook
from dcase_lgc.hooks.batch import beside

class OldStyle(Hook):
    order = 1

    def change_batch(self, batch):
        return Batch(2 * batch.mel, batch.frame_labels, batch.clip_labels, batch.sizes)

    def change_view(self, mel, role):
        return mel * beside(mel, self.rng.uniform(1, 2, mel.shape[1]))[:, None]

    def losses(self, step):
        batch = step.batch
        view = step.view(Batch(batch.mel.flip(2), batch.frame_labels.flip(2), batch.clip_labels, batch.sizes))
        return view.supervised_losses() | {"blank": step.run("student", 0 * batch.mel).clips.mean()}
"""


def examples(page):
    return re.findall("```python\n(.*?)```", (PROJECT / "docs" / page).read_text(), re.DOTALL)


@pytest.fixture
def idea(tmp_path):
    network, hook = examples("your-own-network.md")[0], examples("writing-a-hook.md")[0]
    assert len(network.splitlines()) < 40 and len(hook.splitlines()) < 40
    (tmp_path / "idea.py").write_text("\n".join([hook, *examples("your-own-network.md"), RAW, OLD_STYLE]))
    yield tmp_path / "idea.py"
    plugins.LOADED.clear()


def test_the_docs_network_and_hook_train_with_lgc_and_predict(idea, data, baseline, tmp_path, capsys):
    run, clip = tmp_path / "run", audio_of(data, "test")[0]
    settings = ["--set", "net.name=dilated", "--set", "net.extra.width=8", "--set", "hooks.smooth_scores.weight=2"]
    host = ["--baseline", baseline] if baseline else []
    assert (
        cli(capsys, "train", "lgc", TINY, "--plugin", idea, *settings, *host, "--data", data, "--out", run).status == 0
    )
    assert "loss/smooth_scores/jumps" in (run / "metrics.json").read_text()
    plugins.LOADED.clear()
    refused = cli(capsys, "predict", run, "--audio", clip)
    assert refused.status == 2 and "'dilated' of idea.py" in refused.err and not plugins.LOADED
    found = cli(capsys, "predict", run / "best.ckpt", "--plugin", idea, "--audio", clip, "--threshold", 0)
    assert found.status == 0 and len(found.out.splitlines()) == 11
    idea.write_text(idea.read_text().replace("x + layer(x)", "x - layer(x)"))
    changed = cli(capsys, "predict", run, "--plugin", idea, "--audio", clip)
    assert changed.status == 2 and "idea.py, as it then was" in changed.err


def test_seeds_side_by_side_get_the_plugin(idea, data, tmp_path, monkeypatch):
    load_plugin(idea)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    train_tiny(data=data, out=tmp_path / "runs", seeds=[1, 2], settings=UNTESTED | {"net.name": "with_loudness"})
    assert Predictor(tmp_path / "runs/seed-2").predict(audio_of(data, "test")[0]).scores.clips


@pytest.mark.parametrize("network", [*NETWORKS.built_in, "raw"])
@pytest.mark.parametrize("hook", HOOKS.built_in)
def test_every_hook_runs_on_every_network(hook, network, idea, data):
    load_plugin(idea)
    kind = HOOKS.find(hook, "")
    hooks = {name: {} for name in (hook, *kind.needs_hooks)} | dict.fromkeys(kind.conflicts)
    options = {"prototypes": {"confident": 0.1, "doubt": 0.9}, "mixup": {"probability": 1}}
    options |= {"fixmatch": {"upper": 0.5, "lower": 0.45}, "class_weights": {"table": {"Hiss": 5}}}
    hooks[hook] = options.get(hook, {})
    gradients = []
    for selected in (hooks, hooks | {hook: None}):
        task, _ = plan_tiny(data=data, settings={"net.name": network, "hooks": selected}).assemble()
        task.progress.epoch, task.progress.step = 2, 4  # the prototypes start
        task.on_train_epoch_start()
        task.training_step(task.loader[0], 0).backward()
        gradients.append(torch.cat([p.grad.flatten() for p in task.sed_student.parameters()]))
    assert gradients[0].isfinite().all() and not torch.equal(*gradients)


def test_a_hook_written_for_the_first_release_still_runs(idea, data, tmp_path):
    load_plugin(idea)
    result = train_tiny("lgc", "sct", data=data, out=tmp_path / "run", settings=UNTESTED | {"hooks.old_style": {}})
    assert {"loss/old_style/strong", "loss/old_style/blank"} <= result.metrics["history"][-1].keys()


def test_an_edited_input_is_computed_anew(idea, data):
    found = []
    for _ in range(2):
        load_plugin(idea)
        found.append(plan_tiny(data=data, settings={"net.name": "raw"}).assemble()[0].loader[0].inputs["loudness"])
        idea.write_text(idea.read_text().replace(".std(1)[None]", ".std(1)[None] * 2"))
    assert torch.equal(2 * found[0], found[1])


@pytest.mark.parametrize(
    ("code", "settings", "message"),
    [
        ("\n\nimport no_such_module", {}, r"idea.py, line 3: ModuleNotFoundError"),
        ("def f(:", {}, r"idea.py.*SyntaxError.*line 1"),
        ("x = 1", {}, "defines no subclass"),
        ("from dcase_lgc.hooks import Hook\nclass Mixup(Hook): ...", {}, "already a hook 'mixup'"),
        (None, {"net.name": "dilate"}, "unknown network 'dilate'. Did you mean 'dilated'"),
        (None, {"net.name": "dilated", "net.extra.widht": 3}, "net.extra.widht: unknown key. Did you mean 'width'"),
        (None, {"net.name": "conformer", "net.extra.heads": 3}, "3 doesn't divide 8"),
    ],
)
def test_mistakes_are_named(idea, data, code, settings, message):
    if code:
        idea.write_text(code)
    with pytest.raises(UserError, match=message):
        load_plugin(idea)
        plan_tiny(data=data, settings=settings).assemble()
