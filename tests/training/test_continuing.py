"""Going on from what was stored: damaged checkpoints, `init_from`, and data that has moved or changed."""

import os
import shutil

import numpy as np
import pytest
import soundfile
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import DEMO_CHECKPOINT, assert_same_weights, audio_of, interrupted_at, plan_tiny, tensors_of, train_tiny

import dcase_lgc
from dcase_lgc import UserError
from dcase_lgc.evaluation.results import Result
from dcase_lgc.evaluation.scores import read_scores
from dcase_lgc.networks.checkpoint import Checkpoint


@given(st.integers(0, DEMO_CHECKPOINT.stat().st_size - 512))
def test_a_damaged_checkpoint_is_named_as_such(tmp_path, start):
    content = bytearray(DEMO_CHECKPOINT.read_bytes())
    content[start : start + 512] = bytes(512)
    (tmp_path / "best.ckpt").write_bytes(content)
    with pytest.raises(UserError, match=r"best\.ckpt: .*damaged"):
        Checkpoint.read(tmp_path / "best.ckpt")


def test_init_from_takes_the_reported_model_its_known_classes_and_the_confs_rate(data, baseline, tmp_path, capsys):
    first = train_tiny(data=data, out=tmp_path / "run", settings={"training.report": "teacher"}).folder
    stored, known = tensors_of(first, "best.ckpt"), Checkpoint.read(first / "best.ckpt").config["classes"]
    settings = {"training.init_from": first, "classes": ["Added", *known[::-1]], "opt.lr": 1e-6}
    task, _ = plan_tiny(data=data, baseline=baseline, settings=settings).assemble()
    assert "Layers reset: none. New classes: Added." in capsys.readouterr().err
    for name, weights in task.sed_student.state_dict().items():
        assert torch.equal(weights[1:].flip(0) if name.startswith("dense") else weights, stored["teacher"][name])
    assert not torch.equal(stored["teacher"]["dense.weight"], stored["student"]["dense.weight"])
    assert task.schedule.learning_rate(1) == pytest.approx(1e-6 * task.schedule.ramp(1))


def test_a_run_resumes_after_its_data_has_moved(own_data, run, tmp_path):
    with interrupted_at(6):
        train_tiny("lgc", data=own_data, out=tmp_path / "run")
    resumed = train_tiny("lgc", data=shutil.move(own_data, tmp_path / "moved"), out=tmp_path / "run")
    assert_same_weights(resumed.folder, run)
    assert dcase_lgc.evaluate(resumed.folder)["psds1"] == resumed.metrics["psds1"]


def test_a_file_replaced_by_one_of_its_size_and_age_is_noticed(own_data, tmp_path):
    with interrupted_at(6):
        train_tiny(data=own_data, out=tmp_path / "seeds/seed-1", seeds=[1])
    replaced, other = audio_of(own_data, "unlabeled")[:2]
    before = replaced.stat()
    shutil.copyfile(other, replaced)
    os.utime(replaced, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert replaced.stat().st_size == before.st_size
    for out, seed in [("seeds/seed-1", 1), ("seeds", 2)]:
        with pytest.raises(UserError, match="differs from this one in its audio"):
            train_tiny(data=own_data, out=tmp_path / out, seeds=[seed])


def as_format_1(path):
    content = torch.load(path)
    del content["identity"], content["plugin"], content["config"]["data"]["repair"]
    content["training"].get("identity", {}).pop("audio", None)
    content["frontend"] = {name.removeprefix("mel."): tensor for name, tensor in content["frontend"].items()}
    torch.save(content | {"format": 1}, path)


def test_a_format_1_run_with_dataset_statistics_resumes(data, tmp_path):
    unbroken = train_tiny("gong", data=data, out=tmp_path / "unbroken")
    with interrupted_at(6):
        train_tiny("gong", data=data, out=tmp_path / "run")
    for path in (tmp_path / "run").glob("*.ckpt"):
        as_format_1(path)
    assert_same_weights(train_tiny("gong", data=data, out=tmp_path / "run").folder, unbroken.folder)


@pytest.mark.parametrize("damage", ["none", "short", "narrow"])
def test_a_format_1_model_that_knows_only_damaged_audio_keeps_its_input(own_data, tmp_path, damage):
    for path in own_data.rglob("*.wav"):
        audio, rate = soundfile.read(path)
        soundfile.write(
            path, *{"short": (audio[:24000], rate), "narrow": (audio[::2], 8000)}.get(damage, (audio, rate))
        )
    run = train_tiny(data=own_data, out=tmp_path / "run", settings={"data.repair": False}).folder
    as_format_1(run / "best.ckpt")
    predictor, clip = dcase_lgc.Predictor(run), audio_of(own_data, "test")[0]
    assert predictor.system.config.data.repair == (damage == "none")
    found, stored = predictor.predict(clip).raw_scores, read_scores(run / "scores/student/raw")
    np.testing.assert_allclose(found.clips[clip.stem].values, stored.clips[clip.stem].values, atol=1e-6)


def test_a_training_keeps_its_identity_and_another_gets_its_own(run, data, tmp_path):
    again = train_tiny("lgc", data=data, out=tmp_path / "again")
    (own,), (other,) = Result.open(run).metrics["trainings"], again.metrics["trainings"]
    assert own != other and dcase_lgc.evaluate(run, again.folder)["trainings"] == [own, other]
