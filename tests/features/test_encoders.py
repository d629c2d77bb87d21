"""Pretrained encoders: the adapters, their cache, and runs on top of them. Only the last test needs a real model."""

import json
import re
import shutil
from types import SimpleNamespace

import huggingface_hub
import numpy as np
import pytest
import torch
import transformers
from support import PROJECT, UNTESTED, assert_same_weights, audio_of, interrupted_at, plan_tiny, tensors_of, train_tiny
from tiny_encoders import tiny_encoder

from dcase_lgc import Predictor, UserError, load_plugin, plugins
from dcase_lgc.config.loading import load_config
from dcase_lgc.evaluation.scores import read_scores
from dcase_lgc.features.embeddings import Embeddings, embed
from dcase_lgc.features.encoders.loading import build_encoder, pretrained_weights, resolve_encoder
from dcase_lgc.hooks.registry import HOOKS
from dcase_lgc.networks.checkpoint import Checkpoint

FAMILIES = ["whisper", "ast", "wav2vec2"]


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    return {family: tiny_encoder(family, tmp_path_factory.mktemp(family)) for family in FAMILIES}


@pytest.fixture
def whisper(models):
    return {"pretrained.model": models["whisper"]}


def loaded(model, seconds=2):
    config = resolve_encoder(load_config(settings={"pretrained.model": model, "data.audio_max_len": seconds}))
    return build_encoder(config, pretrained_weights(config)), config


def noise(seconds):
    return 0.1 * torch.randn(1, int(seconds * 16000), generator=torch.Generator().manual_seed(0))


@torch.no_grad()
def test_our_pass_through_whisper_is_its_own_on_thirty_seconds(models):
    (encoder, _), audio = loaded(models["whisper"]), noise(30)
    theirs = transformers.WhisperModel.from_pretrained(models["whisper"]).encoder
    features = transformers.WhisperFeatureExtractor()(audio.numpy(), sampling_rate=16000, return_tensors="pt")
    torch.testing.assert_close(theirs.layer_norm(encoder(audio)[-1]), theirs(**features).last_hidden_state)


@pytest.mark.parametrize("family", FAMILIES)
def test_our_features_are_those_of_the_models_own_extractor(models, family):
    encoder, audio = loaded(models[family])[0], torch.cat([noise(2) + 0.1, noise(2).cumsum(1) / 100])
    encoder.extractor.do_normalize = family != "whisper"
    options = {"max_length": audio.shape[1]} if family == "whisper" else {}
    theirs = encoder.extractor(list(audio.numpy()), sampling_rate=16000, return_tensors="pt", **options)
    torch.testing.assert_close(encoder.features(audio), next(iter(theirs.values())), atol=1e-4, rtol=0)


@pytest.mark.parametrize("family", FAMILIES)
@torch.no_grad()
def test_an_encoder_gives_each_window_of_a_batch_what_it_gives_it_alone(models, family):
    (encoder, config), audio = loaded(models[family]), torch.cat([noise(2), noise(2).cumsum(1) / 1000])
    alone = torch.cat([embed(encoder, window[None], config) for window in audio])
    torch.testing.assert_close(embed(encoder, audio, config), alone, atol=1e-4, rtol=0)


@pytest.mark.parametrize("family", FAMILIES)
@torch.no_grad()
def test_a_sound_shows_in_the_frames_where_it_is(models, family):
    encoder, config = loaded(models[family])
    quiet = noise(2) / 30
    quiet[0, 0], loud = 1, quiet.clone()  # the same peak in both
    loud[0, 0], loud[0, 20480:24576] = 1, torch.sin(torch.arange(4096.0)) / 2  # frames 20 to 23
    change = (embed(encoder, loud, config) - embed(encoder, quiet, config))[0].norm(dim=0)
    assert change.shape == (31,) and set(change.topk(2).indices.tolist()) <= {19, 20, 21, 22, 23, 24}


@pytest.mark.parametrize("family", FAMILIES)
def test_a_checkpoint_alone_predicts_as_its_test_stage_did(models, family, data, tmp_path):
    model = shutil.copytree(models[family], tmp_path / "model")
    run = train_tiny("best", data=data, out=tmp_path / "run", settings={"pretrained.model": model}).folder
    shutil.rmtree(model)
    clip, state = audio_of(data, "test")[0], torch.get_rng_state()
    found = Predictor(shutil.copy(run / "best.ckpt", tmp_path)).predict(clip).raw_scores
    expected = read_scores(run / "scores/teacher/raw")
    np.testing.assert_allclose(found.clips[clip.stem].values, expected.clips[clip.stem].values, atol=1e-5)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("settings", [{}, {"net.use_cnn": False}, {"net.name": "conformer"}])
def test_a_run_resumes_exactly_and_learns_its_mix_of_layers(whisper, settings, data, baseline, tmp_path):
    options = {"data": data, "baseline": baseline, "settings": UNTESTED | whisper | settings}
    unbroken = train_tiny("lgc", out=tmp_path / "unbroken", **options).folder
    with interrupted_at(6):
        train_tiny("lgc", out=tmp_path / "run", **options)
    assert_same_weights(train_tiny("lgc", out=tmp_path / "run", **options).folder, unbroken)
    student = tensors_of(unbroken)["student"]
    assert student["pretrained.layer_logits"].std() > 0
    assert any(name.startswith("cnn") for name in student) == settings.get("net.use_cnn", True)


@pytest.mark.parametrize("hook", HOOKS.built_in)
def test_every_pass_of_every_hook_keeps_the_embeddings_with_the_mel(hook, whisper, data):
    """Both inputs get a mark in the same frames. Wherever a hook takes it, they must still agree."""
    kind = HOOKS.find(hook, "")
    hooks = {"mixup": None} | {name: {} for name in (hook, *kind.needs_hooks)} | dict.fromkeys(kind.conflicts)
    hooks |= {"mixup": {"probability": 1}} if hook == "mixup" else {}
    task, _ = plan_tiny(data=data, settings=whisper | {"hooks": hooks}).assemble()
    task.progress.epoch, passes = 2, []
    task.on_train_epoch_start()
    batch = task.loader[0]
    batch.frame_labels = (torch.rand(12, 1, 31) > 0.7).float().expand(-1, 10, -1)
    marks = batch.frame_labels[:, :1]
    batch.mel = torch.nn.functional.pad(marks.repeat_interleave(2, 2), (0, 1)).expand_as(batch.mel)
    batch.others = {"embeddings": marks.expand_as(batch.others["embeddings"]).half()}
    task.frontend.mel.forward = lambda x: x
    for network in task.networks.values():
        network.run = lambda inputs, run=network.run: passes.append(inputs) or run(inputs)
    assert task.training_step(batch, 0).isfinite()
    for inputs in passes:
        in_mel, in_embeddings = inputs["mel"].amax(1)[:, :62:2], inputs["embeddings"].amax(1)
        whole = in_mel.gt(0.05).eq(inputs["mel"].amax(1)[:, 1:62:2] > 0.05)  # RCT may silence half a frame
        assert (in_mel > 0.05)[whole & (in_embeddings > 0.1)].all() and (in_embeddings > 0)[
            whole & (in_mel > 0.5)
        ].all()
    assert torch.equal(task.step.batch.others["embeddings"][:, 0] > 1e-3, task.step.batch.frame_labels[:, 0] > 1e-3)


@pytest.mark.parametrize("conf", ["fixmatch", "filteraug", "specaug"])
def test_views_perturb_the_embeddings_too(conf, whisper, data):
    task, _ = plan_tiny(conf, data=data, settings=whisper | {"hooks.mixup": None}).assemble()
    batch, seen = task.loader[0], []
    batch.others = {"embeddings": torch.ones_like(batch.others["embeddings"])}
    task.sed_student.pretrained.register_forward_pre_hook(lambda _, given: seen.append(given[0]))
    task.training_step(batch, 0)
    assert seen[-1].std(1).mean() > 0.1


def test_fine_tuning_starts_from_a_frozen_run_with_lower_rates_below(whisper, data, baseline, tmp_path, capsys):
    frozen = train_tiny(data=data, out=tmp_path / "frozen", settings=whisper).folder
    settings = whisper | {"training.init_from": frozen, "pretrained.freezed": False}
    plan, clip = plan_tiny(data=data, baseline=baseline, settings=settings), audio_of(data, "test")[0]
    task, _ = plan.assemble()
    assert "Layers reset: none" in capsys.readouterr().err
    found = task.detector("student").predict_files({"clip": plan.corpus.splits["test"].files[clip.stem]})["clip"]
    np.testing.assert_allclose(
        found.frames.values, Predictor(frozen).predict(clip).raw_scores.clips[clip.stem].values, atol=2e-3
    )
    tuned = train_tiny(data=data, baseline=baseline, out=tmp_path / "tuned", settings=settings).folder
    before, after = Checkpoint.read(frozen / "best.ckpt").encoder, tensors_of(tuned)["student"]
    names = ["conv1.weight", *(f"layers.{index}.fc1.weight" for index in range(3))]
    moves = [(after[f"pretrained.encoder.model.{name}"] - before[f"model.{name}"]).abs().max() for name in names]
    assert 0 < moves[0] < moves[1] < moves[2] < moves[3] < 8 * 1e-3 * 0.1
    assert Predictor(tuned).predict(clip).scores.clips


def test_the_cache_is_half_precision_filled_once_and_goes_on_after_a_kill(whisper, own_data, monkeypatch):
    compute, calls = Embeddings.compute, []

    def counted(kind, audio):
        calls.append(audio)
        if len(calls) == 8:
            raise KeyboardInterrupt
        return compute(kind, audio)

    monkeypatch.setattr(Embeddings, "compute", counted)
    with pytest.raises(KeyboardInterrupt):
        plan_tiny(data=own_data, settings=whisper).assemble()
    task, _ = plan_tiny(data=own_data, settings=whisper).assemble()
    plan_tiny("lgc", data=own_data, settings=whisper | {"feats.f_max": 7000}).assemble()
    assert len(calls) == 58 + 1
    stored = task.loader.sources[0].take(range(12)).inputs["embeddings"]
    expected = [compute(task.frontend.embeddings, audio) for audio in calls[:7] + calls[8:13]]
    assert stored.dtype == torch.float16 and torch.equal(stored, torch.stack(expected))


def test_other_weights_under_the_same_name_are_noticed(data, tmp_path):
    settings, found = UNTESTED | {"pretrained.model": tiny_encoder("whisper", tmp_path / "model")}, []
    with interrupted_at(6):
        train_tiny(data=data, out=tmp_path / "run", settings=settings)
    for seed in (0, 1):
        tiny_encoder("whisper", tmp_path / "model", seed)
        found.append(plan_tiny(data=data, settings=settings).assemble()[0].loader[0].inputs["embeddings"])
    assert not torch.equal(*found)
    with pytest.raises(UserError, match="checksum"):
        train_tiny(data=data, out=tmp_path / "run", settings=settings)


def test_desed_with_a_base_sized_encoder_stays_under_fifty_gigabytes():
    shape = Embeddings(load_config("ast", settings={"net.embedding_size": 768})).shape
    assert shape[0] >= 4 * 768 and 30_000 * shape.numel() * Embeddings.dtype.itemsize < 50e9


def test_a_full_disk_is_named_before_anything_is_cached(whisper, own_data, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(UserError, match=r"needs .* GB more, but the disk has"):
        train_tiny(data=own_data, out=tmp_path / "run", settings=whisper)


@pytest.mark.parametrize(
    ("cause", "message"),
    [
        (ConnectionError("no route"), "the download failed.*no route"),
        (huggingface_hub.errors.HFValidationError("id"), "spelling"),
    ],
)
def test_a_model_that_cannot_be_had_is_named_with_the_cause(cause, message, data, monkeypatch):
    def download(*_, local_files_only=False, **__):
        raise huggingface_hub.errors.LocalEntryNotFoundError("absent") from (None if local_files_only else cause)

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    with pytest.raises(UserError, match=f"openai/wisper.*{message}"):
        plan_tiny(data=data, settings={"pretrained.model": "openai/wisper"})


def test_a_model_is_downloaded_once_and_the_run_says_so(models, data, monkeypatch, capsys):
    downloads = []

    def download(name, allow_patterns, local_files_only=False):
        if local_files_only and not downloads:
            raise huggingface_hub.errors.LocalEntryNotFoundError("absent")
        downloads.extend([] if local_files_only else [allow_patterns])
        return models["whisper"]

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    for _ in range(2):
        plan_tiny("whisper", data=data).assemble()
    assert capsys.readouterr().err.count("Downloading openai/whisper-tiny") == len(downloads) == 1
    assert all(pattern.endswith((".json", ".safetensors")) for pattern in downloads[0])


def test_no_code_comes_with_a_model(models, data, tmp_path):
    model = shutil.copytree(models["whisper"], tmp_path / "model")
    (model / "trap.py").write_text("raise SystemExit")
    asks_for_code = {"auto_map": {"AutoModel": "trap.Model"}, "_attn_implementation": "someone/kernel"}
    (model / "config.json").write_text(json.dumps(json.loads((model / "config.json").read_text()) | asks_for_code))
    plan = plan_tiny(data=data, settings={"pretrained.model": model})
    assert plan.frozen_encoder and "trap" not in str(plan.config) and "someone" not in str(plan.config)
    (model / "model.safetensors").rename(model / "pytorch_model.bin")
    with pytest.raises(UserError, match="safetensors"):
        plan_tiny(data=data, settings={"pretrained.model": model})


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"data.audio_max_len": 3}, r"takes up to 2\.12 s"), ({"pretrained.family": "whisper"}, "is no Whisper")],
)
def test_a_model_that_does_not_fit_is_refused(models, data, settings, message):
    with pytest.raises(UserError, match=message):
        plan_tiny(data=data, settings={"pretrained.model": models["ast"]} | settings)


def test_the_docs_adapter_adds_a_family(data, tmp_path):
    from safetensors.torch import save_file

    code = re.search("```python\n(.*?)```", (PROJECT / "docs/pretrained.md").read_text(), re.DOTALL)[1]
    (tmp_path / "strided.py").write_text(code)
    load_plugin(tmp_path / "strided.py")
    try:
        (plugin,) = plugins.LOADED.values()
        save_file(plugin.classes["encoders", "strided"]({}).state_dict(), tmp_path / "model.safetensors")
        settings = {"pretrained.model": tmp_path, "pretrained.family": "strided"}
        run = train_tiny(data=data, out=tmp_path / "run", settings=settings).folder
        assert Predictor(run).predict(audio_of(data, "test")[0]).scores.clips
    finally:
        plugins.LOADED.clear()
    with pytest.raises(UserError, match=r"unknown encoder 'strided'.*--plugin"):
        Predictor(run).predict(audio_of(data, "test")[0])


@torch.no_grad()
def test_real_whisper_tells_a_tone_from_noise():
    if not isinstance(huggingface_hub.try_to_load_from_cache("openai/whisper-tiny", "model.safetensors"), str):
        pytest.skip("needs openai/whisper-tiny in Hugging Face's cache")
    encoder, config = loaded("openai/whisper-tiny", 10)
    audio = noise(10)
    audio[0, 4 * 16000 : 6 * 16000] += torch.sin(torch.arange(32000) / 4)
    frames = embed(encoder, audio, config)[0].T
    likeness = torch.cosine_similarity(frames - frames.mean(0), (frames - frames.mean(0))[70:85].mean(0, keepdim=True))
    assert frames.shape == (156, 4 * 384) and likeness[64:92].min() > likeness[np.r_[:60, 97:156]].max()
