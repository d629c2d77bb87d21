"""Embeddings in the files that the official scripts write."""

import os
import shutil
import zlib

import h5py
import numpy as np
import pytest
import soundfile
import torch
import yaml
from support import (
    TINY,
    UNTESTED,
    assert_same_weights,
    audio_of,
    cli,
    interrupted_at,
    plan_tiny,
    train_tiny,
)
from torch.nn import functional as F
from torch.utils.data import DataLoader

import dcase_lgc
from dcase_lgc import UserError
from dcase_lgc.config.loading import load_config
from dcase_lgc.evaluation.results import scores_folder
from dcase_lgc.evaluation.scores import read_scores
from dcase_lgc.features.extracted import Extracted
from dcase_lgc.features.frontend import FrontEnd
from dcase_lgc.hooks.batch import Batch, Cut
from dcase_lgc.hosts import open_host
from dcase_lgc.hosts.clips import Clips
from dcase_lgc.inference.system import System
from dcase_lgc.training.predicting import predict_clips

FILES = {"synth_train": "synth", "weak_train": "weak", "weak_val": "weak", "unlabeled_train": "unlabeled"}
FILES |= {"synth_val": "synth_val", "devtest": "test"}
SIZE, STEPS = 6, 20


def frames_of(stem, size=SIZE, steps=STEPS):
    return np.random.default_rng(zlib.crc32(stem.encode())).standard_normal((size, steps), np.float32)


def write(path, stems, year=2023, **shape):
    path.parent.mkdir(parents=True, exist_ok=True)
    frames = np.stack([frames_of(stem, **shape) for stem in stems])
    with h5py.File(path, "w") as file:
        for key, rows in {"frame_embeddings": frames, "global_embeddings": frames[..., 0]}.items():
            if year == 2023:
                file[key] = rows
                continue
            stored = file.create_dataset(key, rows.shape[:-1], h5py.vlen_dtype(np.float32))
            for number, stem in enumerate(stems):
                stored[number], stored.attrs[stem] = rows[number], number
        if year == 2023:
            file["filenames"] = stems


def stems_of(data, split):
    return [path.stem for path in reversed(audio_of(data, split))]


def extract(data, folder, model="beats", **options):
    """Returns the settings that read the files."""
    for name, split in FILES.items():
        write(folder / model / f"{name}.hdf5", stems_of(data, split), **options)
    net = {"use_embeddings": True, "embedding_size": SIZE, "aggregation_type": "pool1d"}
    return {"pretrained": {"model": model, "extracted_embeddings_dir": str(folder)}, "net": net}


def clips_of(plan, split):
    return Clips(plan.corpus.splits[split], FrontEnd(plan.config, ["embeddings"]), plan.host)


@pytest.mark.parametrize("year", [2022, 2023])
def test_the_official_conf_trains_and_its_checkpoint_scores_as_the_recipes_network(
    checkout_copy, checkout, baseline, year, data, tmp_path
):
    recipe = checkout_copy / f"recipes/dcase{year}_task4_baseline"
    shutil.copytree(checkout / recipe.relative_to(checkout_copy), recipe, dirs_exist_ok=True)
    conf, model = recipe / "confs/pretrained.yaml", "ast" if year == 2022 else "beats"
    extract(data, recipe / "embeddings", model, year=year, size=768, steps=3)
    options = {"data": data, "baseline": baseline}
    settings = UNTESTED | {"training.n_steps": 1, "training.validation_interval": 0}
    (result,) = dcase_lgc.train(conf, TINY, out=tmp_path / "run", settings=settings, **options)

    theirs = System([result.folder], open_host(checkout)).detectors[0]
    weights = theirs.network.state_dict()
    stored = {f"sed_{role}.{name}": value for role in ("student", "teacher") for name, value in weights.items()}
    stated, tiny = (yaml.safe_load(path.read_text()) for path in (conf, TINY))
    stated = {section: keys | tiny.get(section, {}) for section, keys in stated.items()}
    torch.save({"hyper_parameters": stated, "state_dict": stored}, tmp_path / "a.ckpt")
    facts = {"classes": result.config().classes, "scaler.range": [0, 1], "training.n_test_thresholds": 2}
    with pytest.raises(UserError, match=r"devtest\.hdf5 does not exist.*--set pretrained\.extracted_embeddings_dir"):
        dcase_lgc.evaluate(tmp_path / "a.ckpt", settings=facts, **options)
    dcase_lgc.evaluate(tmp_path / "a.ckpt", confs=[conf, TINY], settings=facts, out=tmp_path / "out", **options)
    audio = soundfile.read(audio_of(data, "test")[0], dtype="float32")[0]
    inputs = theirs.frontend.window(audio, padded=True).inputs
    expected = theirs.run(inputs | {"embeddings": torch.from_numpy(frames_of("test_00000", 768, 3))[None]}).frames[0].T
    found = read_scores(scores_folder(tmp_path / "out", "student", raw=True)).clips["test_00000"].values
    np.testing.assert_allclose(found[: len(expected)], expected, atol=1e-5)


def network_of(fusion, host):
    settings = {"pretrained": {"model": "beats", "extracted_embeddings_dir": "unread"}, "classes": list("ABCDEFGHIJ")}
    net = {"use_embeddings": True, "embedding_size": SIZE, "aggregation_type": fusion}
    network = open_host(host).network(load_config(TINY, settings=settings | {"net": net}))
    network.eval()  # the checkout's returns nothing
    return network


@pytest.mark.parametrize("steps", [STEPS, 31, 99])
@pytest.mark.parametrize("fusion", ["frame", "interpolate", "pool1d"])
def test_our_network_is_the_checkouts(checkout, fusion, steps):
    ours, theirs = network_of(fusion, None), network_of(fusion, checkout)
    ours.load_state_dict(theirs.state_dict())
    mel, embeddings = torch.rand(2, 16, 63), torch.randn(2, SIZE, steps)
    expected = open_host(checkout).parts["CRNN"].forward(theirs, mel, embeddings=embeddings)
    torch.testing.assert_close(ours(mel, embeddings)[:2], expected, atol=1e-6, rtol=0)


def test_a_global_vector_is_shrunk_and_joined_to_every_frame(baseline):
    network, mel, vector = network_of("global", baseline), torch.rand(2, 16, 63), torch.randn(2, SIZE)
    given = network.state_dict()
    shrunk = F.layer_norm(vector @ given["shrink_emb.0.weight"].T + given["shrink_emb.0.bias"], [8])
    of_cnn, of_vector = given["cat_tf.weight"].chunk(2, dim=1)
    joined = network.cnn(mel) @ of_cnn.T + (shrunk @ of_vector.T)[:, None] + given["cat_tf.bias"]
    expected = network.dense(network.rnn["rnn"](joined)[0]).sigmoid().mT
    torch.testing.assert_close(network(mel, Extracted(network.config).over_time(vector[..., None])).frames, expected)


@pytest.mark.parametrize("year", [2022, 2023])
@pytest.mark.parametrize("kind", ["frame", "global"])
def test_each_clip_gets_its_own_row_from_either_weak_file(data, tmp_path, year, kind):
    settings, stems = extract(data, tmp_path, year=year) | {"net.embedding_type": kind}, stems_of(data, "weak")
    write(tmp_path / "beats/weak_train.hdf5", stems[:9], year)
    write(tmp_path / "beats/weak_val.hdf5", stems[9:], year)
    clips = clips_of(plan_tiny(data=data, settings=settings), "weak")
    rows = torch.from_numpy(np.stack([frames_of(stem) for stem in clips.split.files]))
    expected = rows if kind == "frame" else rows[..., :1].expand(-1, -1, 31)
    assert clips.take([11, 0, 5, 0]).inputs["embeddings"].equal(expected[[11, 0, 5, 0]])


def batch_of(stored):
    """Two clips of 156 frames."""
    pretrained = {"model": "any", "extracted_embeddings_dir": "unread", "resolved": {"steps": stored.shape[2]}}
    kinds = FrontEnd(load_config(settings={"pretrained": pretrained, "net.embedding_size": 1}), ["embeddings"]).kinds
    others, labels = {"embeddings": kinds["embeddings"].over_time(stored)}, torch.zeros(2, 1, 156)
    return Batch(torch.rand(2, 128, 626), labels, labels.amax(2), (2, 0, 0), others=others, kinds=kinds)


SECOND_HALF = Cut(torch.tensor([1, 0]), (torch.arange(156) >= 78).expand(2, -1))


@pytest.mark.parametrize(("tokens", "bands", "times"), [(0, 1, 496), (2, 12, 101)], ids=["beats", "ast"])
def test_frames_move_with_the_labels(tokens, bands, times):
    def moved(batch):
        x = batch.scaled().others["embeddings"][0, 0]
        assert x[:tokens].equal(stored[0, 0, :tokens]) or x[:tokens].equal(stored[1, 0, :tokens])
        return x[tokens:].view(bands, times)

    stored = torch.randn(2, 1, tokens + bands * times)
    (own, other), batch = stored[:, 0, tokens:].view(2, bands, times), batch_of(stored)
    assert batch.scaled().others["embeddings"].equal(stored)
    quarter, half = times // 4, times // 2
    assert moved(batch.roll(np.array([39, 0])))[:, quarter : 3 * quarter].equal(own[:, : 2 * quarter])
    pasted = moved(batch.cut(SECOND_HALF))
    assert pasted[:, :half].equal(own[:, :half]) and pasted[:, half + 1 :].equal(other[:, half + 1 :])


def test_a_global_vector_stays_under_a_shift_and_blends_under_a_cut():
    batch = batch_of(torch.tensor([1.0, 3.0]).view(2, 1, 1))
    assert batch.roll(np.array([39, -5])).others["embeddings"].mean(2).flatten().tolist() == [1, 3]
    assert batch.cut(SECOND_HALF).others["embeddings"].mean(2).flatten().tolist() == [2, 2]


def test_short_silent_and_long_clips_stay_as_the_extraction_saw_them(own_data, tmp_path):
    settings, noise = extract(own_data, tmp_path), np.random.default_rng(0).uniform(-0.5, 0.5, 60000)
    forms = [noise[:16000], np.r_[noise[:12000], np.zeros(20000)], noise[:35000]]
    for path, audio in zip(audio_of(own_data, "weak"), forms, strict=False):
        soundfile.write(path, audio, 16000)
    plan = plan_tiny(data=own_data, settings=settings | {"data.padded_seconds": 1})
    clips, plain = clips_of(plan, "weak"), plan_tiny(data=own_data, settings={"data.repair": False})
    unrepaired = Clips(clips.split, FrontEnd(plain.config), plain.host).take([0, 1]).inputs["mel"]
    assert clips.take([0, 1]).inputs["mel"].equal(unrepaired)
    detector = plan.assemble()[0].detector("student")
    predicted = predict_clips(detector, clips, [0, 1, 2])
    assert [len(predicted[f"weak_0000{n}"].frames.values) for n in range(3)] == [16, 31, 33]
    expected = detector.run(clips.take([0]).inputs).frames[0].T[:16]
    np.testing.assert_allclose(predicted["weak_00000"].frames.values, expected, atol=1e-6)
    soundfile.write(audio_of(own_data, "weak")[0], noise, 16000)
    with pytest.raises(UserError, match=r"weak_00000 last well over data\.audio_max_len"):
        plan_tiny(data=own_data, settings=settings)


def test_loader_processes_read_the_same_batches(data, tmp_path):
    loader = plan_tiny(data=data, settings=extract(data, tmp_path)).assemble()[0].loader

    def embeddings_of(batch):
        return batch.others["embeddings"].numpy()

    expected = [embeddings_of(loader[number]) for number in range(4)]
    options = {"num_workers": 2, "multiprocessing_context": "fork", "collate_fn": embeddings_of}
    np.testing.assert_array_equal(list(DataLoader(loader, None, sampler=range(4), **options)), expected)


def overwrite_row(path, value):
    with h5py.File(path, "r+") as file:
        file["frame_embeddings"][3] = value


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path, _: path.unlink(), "does not exist"),
        (lambda path, stems: write(path, stems[:-2]), "no embeddings for 2 of the 12 clips"),
        (lambda path, stems: write(path, stems[:-2], 2022), "no embeddings for 2 of the 12 clips"),
        (lambda path, stems: write(path, stems, size=5), "size 5, but net.embedding_size is 6"),
        (lambda path, stems: write(path, stems, steps=7), "has 7 steps, but this model's clips have 20"),
        (lambda path, _: path.write_bytes(path.read_bytes()[:3000]), "damaged"),
        (lambda path, _: h5py.File(path, "w").close(), "not a file of frame_embeddings"),
        (lambda path, _: overwrite_row(path, 0), "test_00008 are blank"),
        (lambda path, _: overwrite_row(path, np.nan), "test_00008 are blank or not numbers"),
    ],
)
def test_a_faulty_file_is_named_before_training(data, tmp_path, damage, message):
    settings = extract(data, tmp_path)
    plan_tiny(data=data, settings=settings)
    damage(tmp_path / "beats/devtest.hdf5", stems_of(data, "test"))
    with pytest.raises(UserError, match=rf"devtest\.hdf5.*{message}"):
        train_tiny(data=data, out=tmp_path / "run", settings=settings)
    assert not (tmp_path / "run").exists()


def test_changed_audio_makes_a_file_stale_but_dates_alone_do_not(own_data, tmp_path):
    settings, (clip, *others) = extract(own_data, tmp_path), audio_of(own_data, "unlabeled")
    plan_tiny(data=own_data, settings=settings)
    os.utime(file := tmp_path / "beats/unlabeled_train.hdf5", (0, 0))
    plan_tiny(data=own_data, settings=settings)
    shutil.copyfile(others[0], clip)
    with pytest.raises(UserError, match=rf"unlabeled_train\.hdf5 is stale: .*{clip.name}"):
        plan_tiny(data=own_data, settings=settings)
    file.touch()
    plan_tiny(data=own_data, settings=settings)


def test_a_run_follows_its_embeddings_but_no_change_in_them_and_predicts_no_new_audio(data, tmp_path, capsys):
    def train(out, folder):
        moved = {"pretrained.extracted_embeddings_dir": str(tmp_path / folder)}
        return train_tiny("lgc", "rct", "fixmatch", data=data, out=tmp_path / out, settings=settings | moved)

    settings = extract(data, tmp_path / "first") | {"training.n_epochs": 2}
    whole = train("whole", "first")
    with interrupted_at(4):
        train("run", "first")
    shutil.copytree(tmp_path / "first", tmp_path / "changed")
    overwrite_row(tmp_path / "changed/beats/synth_train.hdf5", 1)
    with pytest.raises(UserError, match="differs from this one in its embeddings"):
        train("run", "changed")
    shutil.move(tmp_path / "first", tmp_path / "moved")
    assert_same_weights(train("run", "moved").folder, whole.folder)
    anew = {"pretrained.extracted_embeddings_dir": str(tmp_path / "moved")}
    assert dcase_lgc.evaluate(whole.folder, settings=anew)["psds2_exact"] == whole.metrics["psds2_exact"]
    outcome = cli(capsys, "predict", whole.folder, "--audio", audio_of(data, "test")[0], "--out", tmp_path / "a.tsv")
    assert outcome.status == 2 and "can't predict on new audio" in outcome.err and not (tmp_path / "a.tsv").exists()
    assert dcase_lgc.inspect(tmp_path / "run", out=tmp_path / "pictures", clips=["test_00000"])
    assert "run (outside data)" in dcase_lgc.compare(tmp_path / "run").tables[0].rows[0]
