"""Event boxes, fitted post-processing and refitted batch norm."""

import itertools
import shutil

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import DEMO_CHECKPOINT, STORED, audio_of, cli, events, table_of, train_tiny, without_cost
from torch import nn

import dcase_lgc
from dcase_lgc import UserError
from dcase_lgc.config.loading import load_config
from dcase_lgc.config.schema import Boxes, Rule
from dcase_lgc.data.demo import synthesise
from dcase_lgc.evaluation.counts import Counter
from dcase_lgc.evaluation.decoding import decide
from dcase_lgc.evaluation.fitting import fit_rules
from dcase_lgc.evaluation.postprocess import postprocess
from dcase_lgc.evaluation.reference import Reference
from dcase_lgc.evaluation.results import Result
from dcase_lgc.evaluation.scores import Scores, on_frame_grid
from dcase_lgc.networks.checkpoint import Checkpoint
from dcase_lgc.networks.passes import refit_norms
from dcase_lgc.training import tune as tune_module


def scores_of(*clips, classes="A"):
    rows = [np.array(values, np.float32).reshape(-1, len(classes)) for values in clips]
    return Scores(list(classes), {f"c{i}": on_frame_grid(v, 0.1, len(v) / 10) for i, v in enumerate(rows)})


def boxes_of(*clips, **settings):
    found = postprocess(scores_of(*clips), {"A": Rule(boxes=Boxes(**{"seconds": 0.2, "ratio": 1} | settings))})
    return [values[:, 0] for _, values in found.clips.values()]


def test_a_box_has_the_steepest_edges_and_the_mean_score():
    (found,) = boxes_of([0, 0, 0.1, 0.8, 0.9, 0.7, 0.1, 0, 0])
    assert found == pytest.approx([0, 0, 0, 0.8, 0.8, 0.8, 0, 0, 0])


@pytest.mark.parametrize(
    ("settings", "is_joined"),
    [({"difference": 0.35}, True), ({"difference": 0.25}, False), ({"ratio": 1.6}, True), ({"ratio": 1.4}, False)],
)
def test_neighbours_join_where_the_dip_is_shallow_against_both(settings, is_joined):
    (found,) = boxes_of([0, 0.9, 0.6, 0.75, 0], **settings)
    assert found == pytest.approx([0, 0.75, 0.75, 0.75, 0] if is_joined else [0, 0.9, 0, 0.75, 0])


@given(st.lists(st.integers(4, 12), min_size=1, max_size=6), st.booleans(), st.sampled_from([0.2, 0.4, 0.8]))
def test_clean_events_keep_their_edges(lengths, starts_active, seconds):
    values = np.repeat((np.arange(len(lengths)) + starts_active) % 2 * 0.75, lengths)
    assert boxes_of(values, seconds=seconds)[0] == pytest.approx(values)


def plain_boxes(values, reach, difference):
    """The definition, a frame at a time."""
    padded = np.pad(values.astype(float), reach + 1)
    step = [padded[e : e + reach].mean() - padded[e - reach : e].mean() for e in range(reach + 1, len(padded) - reach)]
    step = [-np.inf, *step, np.inf]
    onsets = [e for e in range(len(values) + 1) if step[e] < step[e + 1] > step[e + 2]]
    offsets = [e for e in range(len(values) + 1) if step[e] > step[e + 1] < step[e + 2]]
    found, last_peak = [], None
    for onset, offset in zip(onsets, offsets, strict=True):
        peak = values[onset:offset].max()
        if found and max(peak, last_peak) - values[found[-1][1] : onset].min() < difference:
            onset = found.pop()[0]
        found, last_peak = [*found, (onset, offset)], peak
    boxed = np.zeros(len(values))
    for onset, offset in found:
        boxed[onset:offset] = values[onset:offset].mean()
    return boxed


@given(st.integers(0, 999), st.lists(st.integers(2, 40), min_size=1, max_size=4), st.integers(1, 4))
def test_boxes_equal_a_plain_loop_and_no_clip_affects_another(seed, lengths, reach):
    clips = [np.random.default_rng([seed, i]).random(length, np.float32) for i, length in enumerate(lengths)]
    for values, found in zip(clips, boxes_of(*clips, seconds=0.2 * reach, difference=0.4), strict=True):
        assert found == pytest.approx(plain_boxes(values, reach, 0.4), abs=1e-6)


def test_each_class_decides_at_its_own_threshold():
    found = decide(scores_of([[0.3, 0.3], [0.8, 0.8]], classes="AB"), {"A": 0.2, "B": 0.7})
    assert found.equals(events(("c0", 0, 0.2, "A"), ("c0", 0.1, 0.2, "B")))


def test_fitting_finds_what_each_class_needs():
    """A is faint and flickers, and B is loud with a false alarm. C has no event."""
    values = np.zeros((60, 3))
    values[10:40, 0], values[10:20, 1], values[40:50, 1] = np.tile([0.4] * 4 + [0.3] * 2, 5), 0.95, 0.6
    raw = scores_of(*[values] * 50, classes="ABC")
    true = events(*[(clip, *event) for clip in raw.clips for event in [(1, 4, "A"), (1, 2, "B")]])
    reference = Reference(true, dict.fromkeys(raw.clips, 6.0))
    rules = fit_rules(raw, reference)
    found = decide(postprocess(raw, rules), {name: rule.threshold for name, rule in rules.items()})
    assert rules["A"].threshold < 0.35 and rules["B"].threshold > 0.6 and "C" in rules
    assert Counter(reference).event_f1(found).value() == 1


@pytest.fixture(scope="module")
def untuned(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tune")
    synthesise(folder / "data", {"synth_val": 30, "test": 20})
    settings = {"training.n_test_thresholds": 5}
    dcase_lgc.evaluate(DEMO_CHECKPOINT, data=folder / "data", out=folder / "result", settings=settings)
    return folder / "result"


@pytest.fixture(scope="module")
def tuned(untuned):
    return dcase_lgc.tune(shutil.copytree(untuned, untuned.with_name("tuned")))[0].folder


@pytest.fixture
def result(untuned, tmp_path):
    return shutil.copytree(untuned, tmp_path / "result")


def test_evaluate_and_predict_use_what_tune_stored(result, untuned, tmp_path, capsys):
    data, before = untuned.with_name("data"), Result.open(result).metrics
    assert cli(capsys, "tune", result).status == 0
    after = Result.open(result).metrics
    assert after["postprocess"] != before["postprocess"] and "event_f1_tuned" not in before
    again = dcase_lgc.evaluate(result)
    given_scores = dcase_lgc.evaluate_scores(
        result / "scores/student/raw", table_of(data, "test"), result / "durations.tsv", confs=[result / "tuned.yaml"]
    )
    for name in ("psds1_exact", "event_f1", "event_f1_tuned"):
        assert after[name] == pytest.approx(again[name]) == pytest.approx(given_scores[name])
    found = dcase_lgc.Predictor(next(result.rglob("*.ckpt"))).predict(audio_of(data, "test")[0].parent)
    (tmp_path / "found.tsv").write_text(found.as_tsv())
    scored = dcase_lgc.evaluate_detections(tmp_path / "found.tsv", table_of(data, "test"))
    assert scored["event_f1"] == pytest.approx(after["event_f1_tuned"]) != after["event_f1"]
    assert dcase_lgc.evaluate(result, settings={"postprocess.filter": "median"})["psds1"] == before["psds1"]


def test_the_test_split_has_no_say_in_the_fit(result, tmp_path):
    dcase_lgc.tune(result)
    fitted = (result / "tuned.yaml").read_text()
    (result / "reference.tsv").write_text("filename\tonset\toffset\tevent_label\ntest_00000.wav\t0\t1\tHiss\n")
    dcase_lgc.tune(result)
    assert (result / "tuned.yaml").read_text() == fitted


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize(
    ("owner", "name", "calls", "failure"),
    [
        (tune_module, "score_models", 1, KeyboardInterrupt),
        (Checkpoint, "write", 1, OSError),
        (shutil, "move", 30, OSError),
        (shutil, "move", 70, KeyboardInterrupt),
    ],
)
def test_a_failure_leaves_every_seed_as_it_was(tuned, tmp_path, monkeypatch, owner, name, calls, failure):
    for seed in (1, 2):
        folder = shutil.copytree(tuned.with_name("result"), tmp_path / f"seed-{seed}")
        shutil.copytree(tuned / "validation", folder / "validation")
    before, original, count = contents(tmp_path), getattr(owner, name), itertools.count()

    def failing(*arguments):
        if next(count) == calls:
            raise failure
        return original(*arguments)

    monkeypatch.setattr(tune_module, "fit_rules", lambda raw, _: dict.fromkeys(raw.classes, Rule(median=3)))
    monkeypatch.setattr(owner, name, failing)
    with pytest.raises(failure):
        dcase_lgc.tune(tmp_path)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("scores", ["scores/student/raw/test_00003.tsv", "validation/scores/synth_val_00003.tsv"])
def test_a_missing_score_file_is_named_and_changes_nothing(tuned, tmp_path, capsys, scores):
    folder = shutil.copytree(tuned, tmp_path / "copy")
    (folder / scores).unlink()
    before = contents(folder)
    status, _, err = cli(capsys, "tune", folder)
    assert status == 2 and "_00003" in err and "--data" in err and contents(folder) == before


def test_a_folder_that_the_first_release_locked_is_recovered(tuned, tmp_path):
    folder = shutil.copytree(tuned, tmp_path / "locked")
    for name in ("metrics.json", "scores/student/raw/test_00003.tsv"):
        (folder / name).unlink()
    with pytest.raises(UserError, match="repeat its tune command"):
        dcase_lgc.compare(folder)
    dcase_lgc.tune(folder, data=tuned.with_name("data"))
    assert Result.open(folder).metrics == Result.open(tuned).metrics
    assert (folder / "scores/student/raw/test_00003.tsv").is_file()


def test_tuning_later_from_saved_scores_equals_tuning_at_the_end(own_data, tmp_path):
    at_the_end = train_tiny(data=own_data, out=tmp_path / "a", settings={"postprocess.filter": "tuned"})
    train_tiny(data=own_data, out=tmp_path / "b", settings={"postprocess.filter": "boxes"})
    shutil.rmtree(own_data)
    (later,) = dcase_lgc.tune(tmp_path / "b")
    assert load_config(tmp_path / "a/tuned.yaml") == load_config(tmp_path / "b/tuned.yaml")
    assert without_cost(later.metrics) == without_cost(at_the_end.metrics)


def test_a_stored_run_is_tuned_on_named_data(data, tmp_path):
    (tuned,) = dcase_lgc.tune(shutil.copytree(STORED / "run", tmp_path / "run"), data=data)
    assert tuned.config().postprocess.filter == "tuned"


def test_refitted_statistics_are_the_datas_own_without_dropout():
    network, batches = (
        nn.Sequential(nn.Dropout(0.5), nn.BatchNorm1d(1, momentum=0.99)),
        torch.tensor([[1, 3], [5, 9.0]]),
    )
    network.run = network.forward
    refit_norms(network, batches[:, :, None])
    norm = network[1]
    assert (norm.running_mean.item(), norm.running_var.item(), norm.momentum) == (4.5, 5, 0.99) and network.training


def test_refitting_changes_only_the_best_checkpoints_statistics(data, baseline, tmp_path):
    plain, refitted = (
        train_tiny(data=data, baseline=baseline, out=tmp_path / str(count), settings={"training.refit_norms": count})
        for count in (0, 12)
    )
    for role, weights in Checkpoint.read(refitted.folder / "best.ckpt").networks.items():
        before = Checkpoint.read(plain.folder / "best.ckpt").networks[role]
        changed = {name.rpartition(".")[2] for name in weights if not weights[name].equal(before[name])}
        assert changed == {"running_mean", "running_var", "num_batches_tracked"}
    assert dcase_lgc.evaluate(refitted.folder)["psds2_exact"] == refitted.metrics["psds2_exact"]


def test_the_clip_mask_holds_each_frame_to_its_clips_score():
    plain, masked = (
        dcase_lgc.Predictor(DEMO_CHECKPOINT, settings={"postprocess.clip_mask": on}) for on in (False, True)
    )
    before, after = (each.predict(STORED / "clip.flac") for each in (plain, masked))
    frames, tags = plain.system.detectors[0].predict_files(before.files)["clip"]
    assert (frames.values > tags).any()
    assert np.array_equal(after.raw_scores.clips["clip"].values, np.minimum(frames.values, tags))
