import json
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from harness import made_up_system
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.ndimage import median_filter
from support import STORED, cli, events

import dcase_lgc
from dcase_lgc import UserError
from dcase_lgc.config.loading import load_config
from dcase_lgc.config.schema import Rule
from dcase_lgc.evaluation.criteria import METRIC_TITLES
from dcase_lgc.evaluation.decoding import decode
from dcase_lgc.evaluation.outputs import Outputs, measure
from dcase_lgc.evaluation.postprocess import choose_rules, postprocess
from dcase_lgc.evaluation.reference import Reference
from dcase_lgc.evaluation.scores import ClipScores, Scores, average, on_frame_grid, read_scores, write_scores
from dcase_lgc.hosts.builtin import encode_events

clip_values = arrays(
    float, st.tuples(st.integers(1, 12), st.just(2)), elements=st.sampled_from([0, 0.25, 0.4, 0.5, 0.8, 1])
)


def scores_of(*clips, classes="AB", frame=0.5):
    return Scores(
        list(classes), {f"c{i}": on_frame_grid(np.array(values, float), frame, 100) for i, values in enumerate(clips)}
    )


def headline(metrics):
    return {name: metrics[name] for name in METRIC_TITLES if name in metrics}


@pytest.fixture
def saved(tmp_path):
    scores, reference = made_up_system(12, 3)
    write_scores(scores, tmp_path / "scores")
    reference.write(tmp_path)
    return tmp_path / "scores", tmp_path / "reference.tsv", tmp_path / "durations.tsv"


def test_the_published_outputs_get_their_known_scores(shared):
    desed = shared / "desed"
    tables = (desed / "metadata/validation.tsv", desed / "metadata/validation_durations.tsv")
    assert headline(dcase_lgc.evaluate_detections(desed / "baseline_detections", *tables)) == pytest.approx(
        {"psds1": 0.33446856, "psds2": 0.52810003}, abs=1e-6
    )
    f1 = {"event_f1": 0.39872816, "intersection_f1": 0.63741705, "segment_f1": 0.69352556}
    assert headline(
        dcase_lgc.evaluate_detections(desed / "baseline_detections/predictions0.5.csv", *tables)
    ) == pytest.approx(f1, abs=1e-6)
    later = desed / "baseline2023_scores"
    exact = dcase_lgc.evaluate_scores(later / "scores", later / "ground_truth.tsv", later / "audio_durations.tsv")
    assert (exact["psds1_exact"], exact["psds2_exact"]) == pytest.approx((0.26974328, 0.58105463), abs=1e-6)
    assert (exact["clips"]["scored"], exact["clips"]["listed"]) == (20, 692)


@given(
    st.lists(clip_values, min_size=1, max_size=3),
    st.lists(st.sampled_from([0.1, 0.25, 0.5, 0.9]), min_size=1, max_size=4),
)
def test_decoding_equals_a_plain_loop(clips, thresholds):
    for threshold, found in zip(thresholds, decode(scores_of(*clips), thresholds), strict=True):
        expected = []
        for number, values in enumerate(clips):
            for label, column in zip("AB", values.T, strict=True):
                onset = None
                for frame, value in enumerate([*column, 0]):
                    if value > threshold and onset is None:
                        onset = frame
                    elif value <= threshold and onset is not None:
                        expected.append([f"c{number}", onset / 2, frame / 2, label])
                        onset = None
        assert found.to_numpy().tolist() == expected


@given(st.sets(st.integers(0, 156)))
def test_decoding_inverts_encoding(edges):
    edges = sorted(edges)
    given_events = [
        ((on + 0.3) * 0.064, (off - 0.3) * 0.064, "B") for on, off in zip(edges[::2], edges[1::2], strict=False)
    ]
    labels = encode_events(given_events, load_config(settings={"classes": ["A", "B"]}))
    (found,) = decode(scores_of(labels.T.numpy(), frame=0.064), [0.5])
    assert found[["onset", "offset"]].to_numpy().ravel() / 0.064 == pytest.approx(edges[: 2 * len(given_events)])
    assert set(found["event_label"]) <= {"B"}


@given(st.lists(clip_values, min_size=1, max_size=3), st.integers(1, 8), st.integers(1, 8))
def test_smoothing_equals_the_recipes_median_of_decisions(clips, first, second):
    smoothed = postprocess(scores_of(*clips), {"A": Rule(median=first), "B": Rule(median=second)})
    for values, (_, found) in zip(clips, smoothed.clips.values(), strict=True):
        for column, window in enumerate((first, second)):
            if window <= len(values):
                assert ((found[:, column] > 0.4) == median_filter(values > 0.4, (window, 1))[:, column]).all()


def test_filter_lengths():
    def lengths(*confs, settings=()):
        config, scores = load_config(*confs, settings=settings), scores_of([[0, 0]], frame=0.064)
        return {name: rule.median for name, rule in choose_rules(config, scores, {"A": 0.1, "B": 5.76}).items()}

    assert lengths("classwise_median") == {"A": 1, "B": 31}
    assert lengths("no_median") == {"A": 1, "B": 1}
    assert lengths(settings={"training.median_window": [3, 9], "classes": ["B", "A"]}) == {"B": 3, "A": 9}


def test_an_ensemble_averages_by_class_name_and_by_time():
    fine, coarse = scores_of([[0.2, 0], [0.4, 0], [0.6, 1]]), scores_of([[1, 0.4], [0, 0.8]], classes="BA", frame=1)
    np.testing.assert_allclose(average([fine, coarse]).clips["c0"].values, [[0.3, 0.5], [0.4, 0.5], [0.7, 0.5]])


def test_weighting_clips_equals_repeating_them_for_the_official_scorers():
    scores, reference = made_up_system(30, 4)
    counts, weights = Outputs.from_scores(scores, 10).count(reference), np.random.default_rng(0).integers(3, size=30)
    copies = {
        f"{clip}-{copy}": clip for clip, times in zip(scores.clips, weights, strict=True) for copy in range(times)
    }
    truth = pd.concat(
        reference.events[reference.events["clip"] == clip].assign(clip=copy) for copy, clip in copies.items()
    )
    redrawn = Outputs.from_scores(
        Scores(scores.classes, {copy: scores.clips[clip] for copy, clip in copies.items()}), 10
    )
    official = measure(replace(redrawn, scores=None), Reference(truth, dict.fromkeys(copies, 10.0)), official=True)
    assert {name: c.value(weights) for name, c in counts.items()} == pytest.approx(headline(official), abs=1e-9)
    assert min(headline(official).values()) > 0.05


@given(st.randoms(use_true_random=False))
def test_no_order_of_clips_rows_or_classes_changes_a_score(random):
    scores, reference = made_up_system(6, 3)
    clips = random.sample(list(scores.clips), 6)
    shuffled = scores.only(clips).with_classes(random.sample(scores.classes, 3))
    reordered = Reference(
        reference.events.sample(frac=1, random_state=random.randrange(99)), dict.fromkeys(clips, 10.0)
    )
    assert headline(measure(Outputs.from_scores(shuffled, 1), reordered)) == pytest.approx(
        headline(measure(Outputs.from_scores(scores, 1), reference))
    )


TWO_CLIPS = Reference(events(("c0", 0, 1, "A"), ("c0", 1, 2.5, "B")), {"c0": 2.0, "c1": 2.0})


def test_detecting_nothing_scores_zero():
    assert set(headline(measure(Outputs.from_scores(scores_of(*np.zeros((2, 4, 2))), 2), TWO_CLIPS)).values()) == {0}


def test_a_class_never_predicted_stays_in_the_mean():
    assert headline(measure(Outputs(decisions=events(("c0", 0, 1, "A"))), TWO_CLIPS)) == dict.fromkeys(
        ["event_f1", "intersection_f1", "segment_f1"], 0.5
    )


def test_detections_in_a_clip_without_events_are_false_unless_the_official_rule_is_asked_for():
    outputs = Outputs(decisions=events(("c0", 0, 1, "A"), ("c1", 0, 1, "A"), ("c0", 1, 2.5, "B")))
    assert measure(outputs, TWO_CLIPS)["event_f1"] == pytest.approx((2 / 3 + 1) / 2)
    assert measure(outputs, TWO_CLIPS, "drop")["event_f1"] == 1


def test_overlapping_events_on_both_sides_are_merged_and_reported(tmp_path):
    header = "filename,onset,offset,event_label\n"
    (tmp_path / "true.csv").write_text(
        header + "a,3.8,4.1,Dishes\na,3.8,4.5,Dishes\na,4.2,4.5,Dishes\na,1,2,Dog\na,2,3,Dog\n"
    )
    (tmp_path / "found.csv").write_text(header + "a,3.8,4.5,Dishes\na,1,2.5,Dog\na,2,3,Dog\n")
    metrics = dcase_lgc.evaluate_detections(tmp_path / "found.csv", tmp_path / "true.csv")
    assert set(headline(metrics).values()) == {1}
    assert "5 events became 2" in metrics["notes"][0] and "3 events became 2" in metrics["notes"][1]


def test_score_files_keep_every_float32(tmp_path):
    values = np.random.default_rng(0).random((50, 2), np.float32) ** 20
    write_scores(Scores(["b, c", "a"], {"sub/x.y": ClipScores(np.arange(51) * 0.064, values)}), tmp_path)
    assert (
        read_scores(tmp_path).with_classes(["b, c", "a"]).clips["sub/x.y"].values.astype(np.float32).tolist()
        == values.tolist()
    )


def test_score_columns_match_by_name_and_odd_clips_are_listed(saved):
    expected, path = headline(dcase_lgc.evaluate_scores(*saved)), saved[0] / "clip_00003.tsv"
    pd.read_csv(path, sep="\t").iloc[::-1, ::-1].to_csv(path, sep=";", decimal=",")
    assert headline(dcase_lgc.evaluate_scores(*saved)) == pytest.approx(expected)
    path.rename(saved[0] / "stranger.tsv")
    metrics = dcase_lgc.evaluate_scores(*saved)
    assert metrics["clips"] == {"scored": 11, "listed": 12, "missing": ["clip_00003"]}
    assert "stranger" in metrics["notes"][-1]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("class_001", "class_1", "classes differ"),
        ("\n0.064\t0.128\t", "\n0.1\t0.128\t", "line 3"),
        ("\n0\t0.064\t0.", "\n0\t0.064\t7.", "between 0 and 1"),
    ],
)
def test_a_faulty_score_file_is_named(saved, old, new, message):
    path = saved[0] / "clip_00003.tsv"
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(UserError, match=f"clip_00003.tsv.*{message}"):
        dcase_lgc.evaluate_scores(*saved)


def test_scores_are_filtered_only_when_a_conf_is_given(saved, capsys):
    command = ["evaluate", "--scores", saved[0], "--reference", saved[1], "--json"]
    plain, filtered = cli(capsys, *command), cli(capsys, *command, "--conf", "baseline")
    assert "taken as given" in plain.err and "median of 7" in filtered.err
    assert json.loads(plain.out)["psds1_exact"] != json.loads(filtered.out)["psds1_exact"]


def test_scoring_saved_scores_imports_neither_lightning_nor_torch(tmp_path):
    run = shutil.copytree(STORED / "run", tmp_path / "run")
    command = ["evaluate", "--scores", run / "scores/student/raw", "--reference", run / "reference.tsv"]
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "dcase_lgc", *command], capture_output=True, text=True, check=True
    )
    assert "PSDS1" in done.stdout
    assert " torch" not in done.stderr and "lightning" not in done.stderr


def test_a_column_of_remarks_is_no_class(tmp_path):
    (tmp_path / "a.tsv").write_text("onset\toffset\tDog\tRemarks\n0\t1\t0.5\t\n1\t2\t0.25\tchecked\n")
    assert read_scores(tmp_path).classes == ["Dog"]
