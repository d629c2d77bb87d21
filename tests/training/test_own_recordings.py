"""From a folder of recordings, or a list of sources, to a detector."""

import shutil
from collections import Counter

import numpy as np
import pytest
import torch
from support import (
    TINY,
    assert_same_weights,
    audio_of,
    cli,
    interrupted_at,
    plan_tiny,
    train_tiny,
    write_recording,
)

import dcase_lgc
from dcase_lgc.config.layout import AUDIO
from dcase_lgc.config.loading import conf_layers, merge, root_layer, setting_layers
from dcase_lgc.data import audio
from dcase_lgc.errors import UserError
from dcase_lgc.evaluation.scores import read_scores
from dcase_lgc.features import cache
from dcase_lgc.features.frontend import FrontEnd
from dcase_lgc.hooks import Step
from dcase_lgc.hooks.loss import step_loss
from dcase_lgc.hooks.registry import resolve_hooks
from dcase_lgc.hosts import clips, open_host
from dcase_lgc.reports.summary import scoring_notes
from dcase_lgc.training.plan import Plan
from dcase_lgc.training.windows import open_clips

CALLS = [(1, 1.5, "Owl"), (3.2, 4.4, "Cricket"), (6, 6.6, "Owl"), (8, 9, "Cricket")]
SHORT = {"training.n_steps": 20, "training.validation_interval": 1}
UNVALIDATED = {"training.validation_interval": 0}


@pytest.fixture(scope="module")
def survey(tmp_path_factory):
    root = tmp_path_factory.mktemp("own") / "survey"
    for number in range(5):
        write_recording(root / f"site{number % 2}/night{number}.flac", 10 + number, CALLS, rate=22050)
    write_recording(root / "quiet.wav", 5, [])
    write_recording(root / "unheard.wav", 31)
    return root


@pytest.fixture(scope="module")
def own_run(survey, tmp_path_factory):
    return train_tiny("best", data=survey, out=tmp_path_factory.mktemp("runs") / "own", settings=SHORT)


def windows_of(plan, name):
    found = open_clips(plan.corpus.splits[name], FrontEnd(plan.config), plan.host)
    return found, found.take(range(len(found)))


def plan_sources(*confs, settings=(), **sources):
    layers = conf_layers([*confs, TINY]) + setting_layers({"data.sources": sources} | dict(settings))
    return Plan.make(resolve_hooks(merge(layers)), open_host(None))


def test_a_folder_trains_and_reports_validation_figures_under_that_name(own_run):
    assert own_run.metrics["split"] == "validation" and "event_f1_tuned" in own_run.metrics
    assert sum("validation figures" in note.lower() for note in scoring_notes(own_run.metrics)) == 1
    config = own_run.config()
    assert config.classes == ["Cricket", "Owl"] and config.training.batch_size == (8, 0, 4)
    assert not config.postprocess.clip_mask


def test_validation_hears_a_recording_as_predict_does(own_run, survey):
    saved = read_scores(own_run.folder / "validation/scores")
    predicted = dcase_lgc.Predictor(own_run.folder).predict(survey).raw_scores
    for clip, (times, values) in saved.clips.items():
        np.testing.assert_allclose(times, predicted.clips[clip].times)
        np.testing.assert_allclose(values, predicted.clips[clip].values, atol=1e-5)


def test_a_stopped_run_resumes_exactly_after_its_folder_has_moved(own_run, survey, tmp_path):
    with interrupted_at(19):
        train_tiny("best", data=survey, out=tmp_path / "run", settings=SHORT)
    train_tiny("best", data=shutil.copytree(survey, tmp_path / "moved"), out=tmp_path / "run", settings=SHORT)
    assert_same_weights(own_run.folder, tmp_path / "run")


def test_evaluate_scores_a_folder_whole_and_says_what_was_trained_on(own_run, survey, tmp_path):
    write_recording(tmp_path / "later/a.wav", 21, CALLS)
    write_recording(tmp_path / "later/b.wav", 30, [(10, 20, "labelled"), (12, 13, "Owl")])
    write_recording(tmp_path / "later/c.wav", 3)
    metrics = dcase_lgc.evaluate(own_run.folder, data=tmp_path / "later", out=tmp_path / "out")
    assert read_scores(tmp_path / "out/scores/teacher/raw").ends == pytest.approx({"a": 21, "b@10-20": 10}, abs=0.1)
    assert "split" not in metrics and not metrics["notes"]
    assert "NOT A TEST" in dcase_lgc.evaluate(own_run.folder, data=survey)["notes"][0]
    with pytest.raises(UserError, match="No test data"):
        dcase_lgc.evaluate(own_run.folder)


def test_tune_finds_the_same_held_out_recordings(own_run, survey, tmp_path):
    (again,) = dcase_lgc.tune(shutil.copytree(own_run.folder, tmp_path / "run"), data=survey)
    assert {
        key: again.metrics[key] for key in ("split", "reference", "event_f1_tuned", "notes")
    }.items() <= own_run.metrics.items()


def test_the_official_host_trains_on_a_folder_too(survey, checkout, tmp_path):
    result = train_tiny("lgc", data=survey, baseline=checkout, out=tmp_path, settings={"training.n_steps": 3})
    assert result.metrics["host"] == "official" and "event_f1_tuned" in result.metrics


def test_an_epoch_covers_every_window_and_decodes_nothing(survey, monkeypatch):
    plan = plan_tiny(data=survey)
    loader = plan.assemble()[0].loader
    monkeypatch.setattr(audio, "_frames", None)
    for epoch in (0, 1):
        assert {index for batch in loader._plan(epoch) for index in batch} == set(range(len(loader.entries)))
    assert loader._plan(0) != loader._plan(1) and loader[0].sizes == (8, 0, 4)
    task, validator = plan_tiny(data=survey).assemble()
    assert validator.figures(task.detector("student"), task.loader.world)
    unheard = loader.sources[-1]
    assert unheard.firsts[0] == 0 and np.diff(unheard.firsts).max() < 31 and (unheard.firsts[-1] + 32) * 0.064 > 30.9


@pytest.mark.parametrize(
    "seconds, marks", [(9.3, []), (0.7, []), (9.3, [(0.3, 1.1, "labelled"), (2.5, 9, "labelled")])]
)
def test_labels_lie_where_their_sound_is(tmp_path, seconds, marks):
    calls = [(on, off, "Owl") for on, off in [(0.1, 0.45), (3, 4), (6.3, 7), (8.7, 9.3)] if off <= seconds]
    write_recording(tmp_path / "a.flac", seconds, calls + marks, rate=44100)
    _, (inputs, labels, _) = windows_of(
        plan_tiny("supervised", data=tmp_path, settings=UNVALIDATED), "recordings (strong)"
    )
    loudness = inputs["mel"].amax(1)[:, 1:62:2]
    sounds, active = loudness > loudness.max() / 2, labels[:, 0] == 1
    near = torch.nn.functional.max_pool1d(sounds.float(), 3, 1, 1) == 1
    assert active.sum() > 10 and (near | ~active).all() and (active | ~sounds).float().mean() > 0.97


def test_only_the_marked_part_counts_as_labelled(tmp_path):
    write_recording(tmp_path / "a.wav", 60, [(0, 20, "labelled"), *CALLS])
    splits = plan_tiny(data=tmp_path, settings=UNVALIDATED).corpus.splits
    assert {name: list(split.files) for name, split in splits.items()} == {
        "recordings (strong)": ["a@0-20"],
        "recordings (unlabelled)": ["a@20-60"],
    }


def test_data_check_counts_and_points_out_labels_that_stop_early(survey, tmp_path, capsys):
    root = shutil.copytree(survey, tmp_path / "survey")
    write_recording(root / "tired.wav", 90, CALLS, rate=4000)
    write_recording(root / "careful.wav", 90, [(0, 10, "labelled"), *CALLS], rate=4000)
    report = dcase_lgc.check_data(root)
    assert report.classes.loc["Cricket"].tolist() == [round(7 * 2.2 / 3600, 3), 14, 7]
    (early,) = [note for note in report.notes if "stop early" in note]
    assert "tired (at 9 of 90 s)" in early and "careful" not in early
    (root / "lost.txt").write_text("1\t2\tOwl\n")
    status, out, err = cli(capsys, "data", "check", root)
    assert status == 2 and "held out" in out and "lost.txt: matches no recording" in err


def test_a_folder_with_nothing_to_learn_from_is_refused(tmp_path, data):
    with pytest.raises(UserError, match="holds no recordings"):
        plan_tiny(data=tmp_path)
    write_recording(tmp_path / "a.wav", 5)
    write_recording(tmp_path / "b.wav", 5, [])
    with pytest.raises(UserError, match="no recording to train on has a labelled event"):
        plan_tiny(data=tmp_path)
    with pytest.raises(UserError, match="has DESED's layout"):
        plan_tiny(data=data / "audio")


def test_a_copy_of_a_held_out_recording_is_not_trained_on(survey, tmp_path):
    root = shutil.copytree(survey, tmp_path / "survey")
    for number, file in enumerate(plan_tiny(data=root).scored["validation"].files.values()):
        shutil.copy(file.path, root / f"copy{number}{file.path.suffix}")
    assert list(plan_tiny(data=root).corpus.splits["recordings (unlabelled)"].files) == ["unheard"]


def test_a_rare_class_is_drawn_often(tmp_path):
    common = [(onset, onset + 1, "Cricket") for onset in range(0, 300, 3)]
    write_recording(tmp_path / "a.wav", 300, [*common, (100.5, 100.8, "Owl")], rate=4000)
    loader = plan_tiny("supervised", data=tmp_path, settings=UNVALIDATED).assemble()[0].loader
    shares = torch.cat([loader[number].clip_labels for number in range(loader.batches_per_epoch)]).mean(0)
    assert shares[0] > 0.9 and 0.1 < shares[1] < 0.2


def test_the_schedule_follows_the_audio_unless_a_length_is_asked_for(tmp_path):
    def steps(minutes, *settings):
        write_recording(tmp_path / f"{minutes}/a.wav", 60 * minutes, CALLS, rate=1000)
        layers = [*conf_layers(["small"]), root_layer(tmp_path / str(minutes)), *setting_layers(UNVALIDATED)]
        plan = Plan.make(resolve_hooks(merge(layers + setting_layers(settings))), open_host(None))
        return plan.config.training.n_epochs * plan.sampler.steps, plan.config.training

    assert steps(1)[0] == 750
    assert steps(30)[0] == pytest.approx(50 * 0.5**0.5 * 360 / 12, rel=0.03)
    assert steps(30, "training.n_epochs=3")[1].n_epochs == 3 and steps(30, "training.n_steps=7")[1].n_steps == 7


@pytest.mark.parametrize("in_layout", [False, True])
def test_a_long_recordings_tag_is_not_taken_as_true_of_its_windows(own_data, tmp_path, in_layout):
    if in_layout:
        write_recording(own_data / AUDIO["weak"] / "long.wav", 9)
        table = own_data / "metadata/train/weak.tsv"
        table.write_text(table.read_text() + "long.wav\tBuzz\n")
        plan, name = plan_tiny(data=own_data), "weak (long)"
    else:
        for clip, seconds in {"long": 9, "short": 2}.items():
            write_recording(tmp_path / f"own/{clip}.wav", seconds)
        (tmp_path / "own/tags.tsv").write_text("filename\tevent_labels\nlong.wav\tBuzz\nshort.wav\tHiss\n")
        plan, name = plan_tiny(data=tmp_path / "own"), "recordings (tagged)"
    loader, buzz = plan.assemble()[0].loader, plan.config.classes.index("Buzz")
    batch = loader._assemble([(each, i) for each, i in loader.entries if each.split.name == name][:6], (0, 6, 0), 0)
    assert not batch.clip_labels.any()
    assert batch.known_clips.tolist() == [[index != buzz for index in range(len(plan.config.classes))]] * 6


@pytest.fixture
def two_sets(tmp_path):
    for number in range(3):
        write_recording(tmp_path / f"birds/{number}.wav", 20, [(1, 5, "Owl"), (6, 9, "Cricket")])
        write_recording(tmp_path / f"town/t{number}.wav", 7, [(1, 3, "Tram")])
    return {
        "birds": {"audio": tmp_path / "birds", "classes": ["Owl"]},
        "town": {"audio": tmp_path / "town", "share": 0.75},
    }


def test_each_source_has_its_classes_and_its_share(two_sets):
    plan = plan_sources(**two_sets)
    loader = plan.assemble()[0].loader
    assert plan.config.classes == ["Owl", "Tram"] and any("Cricket (3)" in note for note in plan.corpus.notes)
    for number in range(3):
        assert Counter(map(tuple, loader[number].known_frames.all(2).tolist())) == {(False, True): 6, (True, False): 2}
    assert sorted(clip.split()[0] for clip in plan.scored["validation"].files) == ["birds", "town"]


def test_mixup_loses_no_label_to_a_partner_of_another_source(two_sets):
    task, _ = plan_sources(settings={"hooks.mixup.probability": 1}, **two_sets).assemble()
    for number in range(3):
        task._seed(task.methods, 1, number)
        batch = task.loader[number]
        mixed = task.methods["mixup"].change_batch(batch)
        assert torch.equal(mixed.known_frames, batch.known_frames) and not torch.equal(mixed.mel, batch.mel)


@pytest.mark.parametrize("conf", ["supervised", "class_weights", "time_shift", "tcl", "mpr", "sct", "rct", "best"])
def test_a_class_outside_a_sources_list_gets_no_gradient_from_its_labels(two_sets, conf):
    settings = {"classes": ["Owl", "Tram"], "training.const_max": 0} | UNVALIDATED
    task, _ = plan_sources(conf, settings=settings, birds=two_sets["birds"]).assemble()

    def gradient(unknown_label):
        batch = task.loader[0]
        batch.frame_labels[:, 1], batch.clip_labels[:, 1] = unknown_label, unknown_label.max()
        task.zero_grad()
        task._seed(task.methods, 1, 0)
        step_loss(Step(batch, task.frontend, task.networks, task.methods, 1, 0), task.methods).backward()
        return task.sed_student.dense.weight.grad.clone(), [p.grad.clone() for p in task.sed_student.cnn.parameters()]

    (head, trunk), (_, other_trunk) = gradient(torch.zeros(31)), gradient((torch.arange(31) % 7 < 3).float())
    assert head[0].any() and not head[1].any()
    torch.testing.assert_close(trunk, other_trunk, rtol=0, atol=0)


def test_a_source_joins_deseds_layout_with_soft_labels(data, tmp_path):
    for number in range(4):
        write_recording(tmp_path / f"audio/{number}.wav", 6)
    rows = "".join(f"{number}.wav\t0\t2\tTram\t0.25\n{number}.wav\t2\t4\tTram\t0.75\n" for number in range(4))
    (tmp_path / "soft.tsv").write_text(f"filename\tonset\toffset\tevent_label\tconfidence\n{rows}")
    source = {"data.sources.town": {"audio": tmp_path / "audio", "labels": tmp_path / "soft.tsv", "share": 0.5}}
    plan = plan_tiny(data=data, settings=source)
    tram = plan.config.classes.index("Tram")
    assert plan.config.postprocess.filter == "median"
    assert set(windows_of(plan, "town (strong)")[1].labels[:, tram].unique().tolist()) == {0, 0.25, 0.75}
    known = plan.assemble()[0].loader[0].known_frames[:4].all(2)
    assert known[:, tram].sum() == 2 and (known[:, tram] != known[:, tram - 1]).all()
    result = train_tiny("lgc", data=data, out=tmp_path / "run", settings=source | {"training.n_steps": 4})
    assert "split" not in result.metrics and result.metrics["clips"]["scored"] == 12
    assert dcase_lgc.evaluate(result.folder)["psds1"] == result.metrics["psds1"]


def test_saved_scores_are_soft_labels_except_on_held_out_recordings(own_run, survey, tmp_path):
    prediction = dcase_lgc.Predictor(own_run.folder).predict(survey)
    prediction.write_scores(tmp_path / "scores")
    plan = plan_tiny(data=survey, settings={"data.sources.taught": {"audio": survey, "scores": tmp_path / "scores"}})
    found, (_, labels, _) = windows_of(plan, "taught (scored)")
    assert found.split.files.keys() == prediction.scores.clips.keys() - plan.scored["validation"].files.keys()
    expected = prediction.scores.clips["unheard"].values[found.firsts[-1] :][:31].T
    np.testing.assert_allclose(labels[-1], expected, atol=1e-6)


def test_a_fill_by_several_processes_gives_the_same_cache_and_names_a_fault(own_data, monkeypatch, tmp_path):
    alone = windows_of(plan_tiny(data=own_data), "synth")[1]
    monkeypatch.setenv("DCASE_LGC_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(clips, "_PIECE_WINDOWS", 5)
    monkeypatch.setattr(clips, "_SMALLEST_SHARED_BYTES", 0)
    monkeypatch.setattr(cache.torch, "get_num_threads", lambda: 2)
    plan, damaged = plan_tiny(data=own_data), audio_of(own_data, "synth")[7]
    content = damaged.read_bytes()
    damaged.write_bytes(bytes(len(content)))
    with pytest.raises(UserError, match=f"^{damaged}: not readable"):
        windows_of(plan, "synth")
    damaged.write_bytes(content)
    torch.testing.assert_close(windows_of(plan, "synth")[1], alone, rtol=0, atol=0)
