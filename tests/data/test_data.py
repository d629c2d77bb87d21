"""Faults in a data folder, and what training makes of them."""

import os
import shutil

import numpy as np
import pytest
import soundfile
from support import (
    TINY,
    UNTESTED,
    append,
    assert_same_weights,
    audio_of,
    cli,
    plan_tiny,
    replace_in,
    snapshot,
    table_of,
    train_tiny,
)

import dcase_lgc
from dcase_lgc import UserError
from dcase_lgc.config.layout import AUDIO, paths_under
from dcase_lgc.features.frontend import FrontEnd
from dcase_lgc.files import cache_folder
from dcase_lgc.hosts.clips import Clips


def mel_of_first(root, baseline=None, **settings):
    plan = plan_tiny(data=root, baseline=baseline, settings=settings)
    return Clips(plan.corpus.splits["synth"], FrontEnd(plan.config), plan.host).take([0]).inputs["mel"]


def test_missing_clips_are_counted_everywhere(own_data, baseline, tmp_path, capsys):
    for split in ("synth", "test"):
        for path in audio_of(own_data, split)[-2:]:
            path.unlink()
    result = train_tiny(data=own_data, baseline=baseline, out=tmp_path / "run")
    assert "synth: 10 of 12 clips exist" in capsys.readouterr().err
    assert result.metrics["clips"] == {"scored": 10, "listed": 12, "missing": ["test_00010", "test_00011"]}
    assert len(result.reference().durations) == 10
    assert dcase_lgc.evaluate(result.folder)["clips"] == result.metrics["clips"]
    assert "10 of 12 clips" in dcase_lgc.compare(result.folder).tables[0].notes[0]


@pytest.mark.parametrize("command", ["train", "check"])
def test_all_faults_are_named_at_once_before_training(own_data, command, tmp_path, capsys):
    empty, truncated, text, nan = audio_of(own_data, "unlabeled")[:2] + audio_of(own_data, "synth")[:2]
    empty.write_bytes(b"")
    truncated.write_bytes(truncated.read_bytes()[:9000])
    text.write_text("<html>not found</html>")
    soundfile.write(nan, np.array([0, np.nan] * 500), 16000, "FLOAT")
    append(
        table_of(own_data, "test"),
        "test_00000.wav\t2\t1\tHiss",
        "test_00001.wav\t500\t900\tHiss",
        "test_00002.wav\t0\t1\thiss",
    )
    arguments = (
        ["train", TINY, "--data", own_data, "--out", tmp_path / "run"]
        if command == "train"
        else ["data", "check", own_data]
    )
    status, _, err = cli(capsys, *arguments)
    assert status == 2 and not (tmp_path / "run").exists()
    for expected in (
        f"{empty}: empty",
        f"{truncated}: truncated",
        f"{text}: not readable",
        f"{nan}: holds NaN",
        "before the onset",
        "milliseconds",
        "'hiss' is spelt 'Hiss'",
    ):
        assert expected in err


def test_a_split_that_is_too_small(own_data):
    for path in audio_of(own_data, "unlabeled")[3:] + audio_of(own_data, "test"):
        path.unlink()
    with pytest.raises(
        UserError, match=r"(?s)unlabeled: .*unlabel_in_domain has 3 clips, but a step needs 4.*test: .* has 0 "
    ):
        plan_tiny(data=own_data)


def test_two_wrong_paths_come_in_one_message(data):
    with pytest.raises(
        UserError, match=r"(?s)data.synth_tsv: /no/a.tsv does not exist.*data.weak_folder: /no/b does not exist"
    ):
        plan_tiny(data=data, settings={"data.synth_tsv": "/no/a.tsv", "data.weak_folder": "/no/b"})


def test_durations_come_from_the_audio_unless_a_table_states_them(own_data):
    assert set(plan_tiny(data=own_data).corpus.splits["test"].durations.values()) == {2}
    table = table_of(own_data, "test").with_name("validation_durations.tsv")
    table.write_text("filename\tduration\ntest_00000.wav\t1.9\n")
    assert set(plan_tiny(data=own_data).corpus.splits["test"].durations.values()) == {1.9, 2}
    replace_in(table, "1.9", "2000")
    with pytest.raises(UserError, match="milliseconds"):
        plan_tiny(data=own_data)


@pytest.mark.parametrize("named_by", ["--data", "$DESED_ROOT", "--baseline"])
def test_a_folder_that_is_named_but_absent_is_never_a_demo(named_by, capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    if named_by == "$DESED_ROOT":
        monkeypatch.setenv("DESED_ROOT", "/no/where")
    status, _, err = cli(capsys, "train", "lgc", *([named_by, "/no/where"] if named_by.startswith("-") else []))
    assert status == 2 and "/no/where" in err and named_by in err


def test_nothing_is_written_under_the_data(own_data, baseline, tmp_path):
    path = audio_of(own_data, "weak")[0]
    soundfile.write(path.with_suffix(".flac"), soundfile.read(path)[0], 22050)
    path.unlink()
    before = snapshot(own_data)
    train_tiny(data=own_data, baseline=baseline, out=tmp_path / "run")
    assert snapshot(own_data) == before


def test_the_16k_folder_is_used_only_when_complete(own_data):
    original = own_data / AUDIO["weak"]
    resampled = shutil.copytree(original, original.with_name("weak_16k"))
    assert plan_tiny(data=own_data).corpus.splits["weak"].folder == resampled
    next(resampled.iterdir()).unlink()
    assert plan_tiny(data=own_data).corpus.splits["weak"].folder == original


def test_the_cache_notices_changes(own_data, baseline):
    first, path = mel_of_first(own_data, baseline), audio_of(own_data, "synth")[0]
    stores = set(cache_folder().rglob("*.bin"))
    assert not mel_of_first(own_data, baseline, **{"feats.f_max": 4000}).equal(first)
    soundfile.write(path, soundfile.read(path)[0] / 2, 16000)
    np.testing.assert_allclose(mel_of_first(own_data, baseline), first / 2, rtol=0.02, atol=0.01)
    assert len(stores - set(cache_folder().rglob("*.bin"))) == 1


def test_a_cut_store_is_never_taken_as_whole(own_data, monkeypatch, tmp_path):
    monkeypatch.setenv("DCASE_LGC_CACHE", str(tmp_path / "cache"))
    whole = mel_of_first(own_data)
    os.truncate(next(cache_folder().rglob("*.bin")), 100)
    assert mel_of_first(own_data).equal(whole)


def test_a_long_clip_is_cropped_anew_with_its_labels_and_tested_whole(own_data, baseline, tmp_path):
    audio = np.zeros(3 * 16000)
    audio[20000:28000] = np.sin(np.arange(8000))
    for split in ("synth", "test"):
        soundfile.write(own_data / AUDIO[split] / f"long_{split}.wav", audio * (0.5 if split == "test" else 1), 16000)
        append(table_of(own_data, split), f"long_{split}.wav\t1.25\t1.75\tHiss")
    plan, onsets = plan_tiny(data=own_data, baseline=baseline, settings={"data.repair": False}), set()
    for seed in range(4):
        inputs, labels, _ = Clips(plan.corpus.splits["synth"], FrontEnd(plan.config), plan.host).take([0], [seed])
        mel = inputs["mel"].mT
        heard, labelled = int((mel[0].sum(1) > 0).nonzero().min()) / 2, int(labels[0].sum(0).nonzero().min())
        assert abs(heard - labelled) <= 1
        onsets.add(labelled)
    assert len(onsets) > 1
    result = train_tiny(data=own_data, baseline=baseline, out=tmp_path / "run")
    assert result.outputs().scores.clips["long_test"].times[-1] > 2.9


def test_a_test_clip_is_left_out_of_training(own_data, baseline):
    test, unlabelled = audio_of(own_data, "test"), own_data / AUDIO["unlabeled"]
    shutil.copy(test[0], unlabelled / "renamed.wav")
    soundfile.write(unlabelled / "test_00001.flac", *soundfile.read(test[1]))
    shutil.copy(audio_of(own_data, "weak")[0], unlabelled / "test_00002.wav")  # only the name is the same
    corpus = plan_tiny(data=own_data, baseline=baseline).corpus
    assert corpus.notes == ["unlabeled: 2 clips are also in the test split and are left out: renamed, test_00001."]
    assert len(corpus.splits["unlabeled"].files) == 13


def test_the_form_and_order_of_tables_never_change_the_weights(own_data, baseline, tmp_path, capsys):
    append(table_of(own_data, "synth"), "synth_00000.wav\t0.1\t0.3\tTrill", "synth_00000.wav\t0.2\t0.4\tTrill")
    clean = train_tiny(data=own_data, baseline=baseline, out=tmp_path / "clean", settings=UNTESTED)
    assert "overlap or touch are merged" in capsys.readouterr().err
    for table in own_data.rglob("*.tsv"):
        header, *rows = table.read_text().replace("\t", ";").splitlines()
        table.write_text("\r\n".join(["My labels", header, *reversed(rows)]), encoding="utf-8-sig")
    assert_same_weights(
        clean.folder, train_tiny(data=own_data, baseline=baseline, out=tmp_path / "saved", settings=UNTESTED).folder
    )


@pytest.mark.parametrize("shares", [[4, 0, 0], [4, 0, 4], [0, 4, 4]])
def test_only_the_splits_in_use_must_exist(own_data, baseline, shares, tmp_path):
    for split, share in zip(["synth", "weak", "unlabeled"], shares, strict=True):
        if not share:
            shutil.rmtree(own_data / AUDIO[split])
    settings = {
        "training.batch_size": shares,
        "data": {k: v for k, v in paths_under(own_data).items() if "tsv" in k or "44k" in k},
    }
    assert "psds1" in train_tiny("lgc", baseline=baseline, out=tmp_path / "run", settings=settings).metrics


def test_an_absent_split_comes_with_the_way_to_go_without(own_data):
    shutil.rmtree(own_data / AUDIO["unlabeled"])
    assert "unlabeled" not in plan_tiny("supervised", data=own_data).corpus.splits
    with pytest.raises(UserError, match=r"training.batch_size=\[4, 4, 0\]"):
        plan_tiny(data=own_data)


@pytest.mark.parametrize("count", [1, 3, 12])
def test_any_classes_from_a_ten_class_start(own_data, run, baseline, count, tmp_path, capsys):
    names = sorted(f"Porte fermée {number}" for number in range(count))
    for split in ("synth", "synth_val", "test", "weak"):
        head, times = ("event_labels", "") if split == "weak" else ("onset\toffset\tevent_label", "0.5\t1\t")
        rows = [f"{path.name}\t{times}{names[i % count]}\n" for i, path in enumerate(audio_of(own_data, split))]
        table_of(own_data, split).write_text(f"filename\t{head}\n" + "".join(rows), encoding="utf-8")
    result = train_tiny(
        "lgc", data=own_data, baseline=baseline, out=tmp_path / "run", settings={"training.init_from": run}
    )
    assert "Layers reset: dense, dense_softmax." in capsys.readouterr().err
    assert list(result.metrics["per_class"]) == names


def test_data_check_counts(data, capsys):
    report = dcase_lgc.check_data(data)
    assert report.splits.loc["synth", ["clips", "hours"]].tolist() == [12, 0.01]
    assert report.balance.loc["Hiss", "test"] == table_of(data, "test").read_text().count("Hiss") > 0
    assert cli(capsys, "data", "check", data).status == 0
    assert cli(capsys, "data", "check", data / "audio").status == 2
