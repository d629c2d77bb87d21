import base64
import io
import re
import shutil

import numpy as np
import pandas as pd
import pytest
import soundfile
from harness import as_one_recording, made_up_system
from made_up import FEW_THRESHOLDS, made_up_run
from support import cli, events

import dcase_lgc
from dcase_lgc import UserError
from dcase_lgc.config.schema import Config
from dcase_lgc.data.audio import probe
from dcase_lgc.evaluation.outputs import Outputs
from dcase_lgc.evaluation.reference import Reference
from dcase_lgc.evaluation.results import Result
from dcase_lgc.evaluation.scores import Scores, write_scores
from dcase_lgc.reports.cases import add_audio, worst_cases
from dcase_lgc.reports.diagnosis import Diagnosis, contrast_table
from dcase_lgc.reports.repeats import Repeat, on_validation


def f1_from(table, reference):
    """As the docs tell a reader to."""
    rows, true = pd.read_csv(table, sep="\t"), pd.read_csv(reference, sep="\t")["event_label"].value_counts()
    counts = pd.crosstab(rows["event_label"], rows["counts_as"]).reindex(true.index, fill_value=0)
    hits = true - counts["miss"]
    return (2 * hits / (2 * hits + counts["miss"] + counts.get("false_alarm", 0))).mean()


def diagnosis(found, true, seconds=1800.0, name="run"):
    reference = Reference(events(*true), {"a": seconds})
    metrics = {"eventless_clips": "keep", "reference": reference.fingerprint}
    outputs = Outputs({0.25: events(*true), 0.5: events(*found)}, events(*found))
    return Diagnosis.of(name, Repeat(metrics, reference, lambda: outputs), {})


DOGS = [("a", 2, 6, "Dog"), ("a", 8, 9, "Dog"), ("a", 11, 12, "Dog"), ("a", 14, 15, "Dog")]


def test_figures_by_class_and_against_the_threshold():
    run = diagnosis([DOGS[0], ("a", 8.5, 9, "Dog"), ("a", 20, 21, "Dog")], DOGS)
    # One hit, three misses and two false alarms in half an hour.
    assert run.class_table().rows == [["Dog", "0.286", "0.333", "0.250", "4.0", "0.50", "4", *"2100001"]]
    assert run.curves()["Dog"].to_numpy() == pytest.approx(np.array([[1, 1, 1, 0], [1 / 3, 1 / 4, 2 / 7, 4]]))


def test_two_runs_are_set_against_each_other():
    first = diagnosis([*DOGS[:3], ("a", 20, 21, "Dog")], DOGS)
    second = diagnosis([DOGS[0], ("a", 20, 22, "Dog"), ("a", 30, 31, "Dog")], DOGS)
    assert contrast_table(first, second).rows[1] == ["Dog", *"201101"]


def test_a_case_has_its_own_stretch_of_a_long_recording(tmp_path):
    times = np.arange(100 * 8000) / 8000
    soundfile.write(tmp_path / "long.flac", 0.1 * np.sin(2000 * times) * ((times > 70) & (times < 74)), 8000)
    run = diagnosis([], [("a", 5, 6, "Dog"), ("a", 50, 54, "Dog"), ("a", 55, 57, "Dog")], 80)
    cases = worst_cases(run, run.wrong, 2, [run])
    add_audio(cases, {"a": probe(tmp_path / "long.flac").excerpt(20, 100)}, Config())
    assert [(case.name, case.shift + case.start, case.end - case.start) for case in cases] == [
        ("long.flac", 67, 10), ("long.flac", 71, 10),
    ]  # fmt: skip
    for case, expected in zip(cases, [(3, 7), (0, 3)], strict=True):
        sound, rate = soundfile.read(io.BytesIO(case.sound))
        assert np.flatnonzero(abs(sound) > 0.3)[[0, -1]] / rate == pytest.approx(expected, abs=0.05)


def test_the_rows_give_the_runs_own_event_f1_at_its_tuned_thresholds(tmp_path):
    rules = {"class_000": {"threshold": 0.2}, "class_001": {"threshold": 0.7, "median": 5}}
    run = made_up_run(tmp_path / "run", settings={"postprocess": {"filter": "tuned", "tuned": rules}})
    found = dcase_lgc.analyse_errors(run, out=tmp_path / "out")
    metrics = on_validation(Result.open(run)).metrics
    own = f1_from(tmp_path / "out/errors.tsv", run / "validation/reference.tsv")
    assert own == pytest.approx(metrics["event_f1_tuned"]) == found.event_f1["run"] != metrics["event_f1"]
    assert set(found.mistakes["split"]) == {"validation"} and set(found.mistakes["threshold"]) == {0.2, 0.7}
    assert "Errors on the validation split" in (tmp_path / "out/errors.html").read_text()


def test_the_baselines_real_detections(shared, tmp_path):
    reference = shared / "desed/metadata/validation.tsv"
    dcase_lgc.evaluate_detections(
        shared / "desed/baseline_detections/predictions0.5.csv", reference, out=tmp_path / "a"
    )
    dcase_lgc.analyse_errors(tmp_path / "a", out=tmp_path / "out")
    assert f1_from(tmp_path / "out/errors.tsv", tmp_path / "a/reference.tsv") == pytest.approx(0.39872816)


def test_names_stay_text(tmp_path, capsys):
    scores, reference = as_one_recording(*made_up_system(10, 2))
    labels, clip = {"class_000": "<script>x</script>", "class_001": '=1+"{{2}}'}, "<i>'&"
    write_scores(Scores(list(labels.values()), {clip: scores.clips["long"]}), tmp_path / "scores")
    Reference(reference.events.replace(labels).assign(clip=clip), {clip: 100}).write(tmp_path)
    dcase_lgc.evaluate_scores(
        tmp_path / "scores", tmp_path / "reference.tsv", out=tmp_path / "<u>", settings=FEW_THRESHOLDS
    )
    status, _, err = cli(capsys, "errors", tmp_path / "<u>", "--out", tmp_path / "out")
    page, rows = (tmp_path / "out/errors.html").read_text(), pd.read_csv(tmp_path / "out/errors.tsv", sep="\t")
    assert status == 0 and "no sound or spectrogram" in err and "<audio" not in page
    assert not re.search("<(script|i|u)>", page) and all(f"&lt;{tag}&gt;" in page for tag in ("script", "i", "u"))
    assert set(rows["event_label"]) == {"<script>x</script>", "'=1+\"{{2}}"}


def test_the_page_of_two_runs_stands_alone(run, data, tmp_path, capsys):
    other, out = shutil.copytree(run, tmp_path / "other/seed-3").parent, tmp_path / "out"
    moved = shutil.copytree(data, tmp_path / "moved")
    status, shown, err = cli(capsys, "errors", run, other, "--data", moved, "--out", out)
    page = (out / "errors.html").read_text()
    assert status == 0 and "lgc against other/seed-3" in shown and "Predicting" not in err
    sounds = re.findall(r'src="data:audio/mpeg;base64,([^"]+)', page)
    assert page.count("src=") == 2 * len(sounds) == 2 * page.count('src="data:image/jpeg') > 0 and not re.search(
        "https?:", page
    )
    assert soundfile.info(io.BytesIO(base64.b64decode(sounds[0]))).duration == pytest.approx(2, abs=0.1)
    (out / "errors.tsv").write_text("my notes")
    assert "--overwrite" in cli(capsys, "errors", run, "--out", out).err


def test_other_data_is_predicted_and_unlike_runs_are_refused(run, demo_data, tmp_path):
    found = dcase_lgc.analyse_errors(run, data=demo_data)
    assert "20 of 20 clips" in found.tables[0].notes[1]
    with pytest.raises(UserError, match="different clips"):
        dcase_lgc.analyse_errors(run, made_up_run(tmp_path / "other"), split="validation")
