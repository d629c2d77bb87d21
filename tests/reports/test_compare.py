import csv
import json
import shutil
import subprocess

import numpy as np
import pytest
import torch
from made_up import FEW_THRESHOLDS, hard_of_hearing, made_up_run
from support import DEMO_CHECKPOINT, audio_of, cli, table_of

import dcase_lgc
from dcase_lgc import UserError
from dcase_lgc.config.schema import Config
from dcase_lgc.data.annotations import format_events
from dcase_lgc.evaluation.criteria import METRIC_TITLES
from dcase_lgc.evaluation.results import Result
from dcase_lgc.evaluation.scores import write_scores
from dcase_lgc.reports import bootstrap
from dcase_lgc.reports.inspection import scatter_ratio
from dcase_lgc.reports.repeats import Ground
from dcase_lgc.reports.summary import ABSENT, conf_table, result_table
from dcase_lgc.reports.systems import ScoredSystem, load_systems
from dcase_lgc.reports.table import Table


@pytest.fixture(autouse=True)
def fewer_resamples(monkeypatch):
    monkeypatch.setattr(bootstrap, "RESAMPLES", 200)


@pytest.fixture
def result(tmp_path):
    """Makes a result folder of a made-up system. Its `quality` is the share of clips that it hears."""

    def make(name, seed=0, clips=40, quality=1.0, settings=None):
        scores, reference = hard_of_hearing(clips, seed, quality)
        write_scores(scores, tmp_path / "given" / name)
        reference.write(tmp_path)
        tables, settings = (
            (tmp_path / "reference.tsv", tmp_path / "durations.tsv"),
            FEW_THRESHOLDS | (settings or {}),
        )
        dcase_lgc.evaluate_scores(tmp_path / "given" / name, *tables, out=tmp_path / name, settings=settings)
        return tmp_path / name

    return make


def psds1_difference(*systems, **options):
    return next(found for found in dcase_lgc.compare(*systems, **options).differences if found.metric == "psds1")


def test_two_close_single_runs_name_no_winner(result):
    found = psds1_difference(result("a"), result("b", quality=0.95))
    assert found.low < found.value < 0 <= found.high and found.verdict == "no clear difference"


def test_one_recording_names_no_winner(result):
    comparison = dcase_lgc.compare(result("a", clips=1), result("b", clips=1, quality=0))
    assert any(found.value < 0 for found in comparison.differences)
    assert {found.verdict for found in comparison.differences} == {"no clear difference"}
    assert "with 1 they are wide" in comparison.tables[1].notes[-1]


def test_the_bootstrap_is_paired(result):
    found = psds1_difference(result("a"), result("b"))
    assert found.low == found.high == 0


def test_seeds_are_repeats_and_widen_the_interval(result, tmp_path):
    for name, qualities in {"good": (1, 1), "poor": (0.4, 0.4), "erratic": (0.2, 1)}.items():
        for seed, quality in enumerate(qualities):
            result(f"{name}/seed-{seed}", seed, quality=quality)
    assert psds1_difference(tmp_path / "poor", tmp_path / "good").verdict == "higher"
    assert psds1_difference(tmp_path / "poor", tmp_path / "erratic").verdict == "no clear difference"
    assert "needs more seeds" in psds1_difference(tmp_path / "poor/seed-0", tmp_path / "erratic/seed-1").verdict
    values = [json.loads(path.read_text())["psds1"] for path in tmp_path.glob("good/*/metrics.json")]
    assert dcase_lgc.compare(tmp_path / "good").tables[0].rows[0][2:4] == [
        "2",
        f"{np.mean(values):.3f} ± {np.std(values, ddof=1):.3f}",
    ]


def test_two_scorings_of_the_same_runs_share_their_luck_in_training(result, tmp_path):
    identities = {
        "first": lambda seed: {"train_seconds": 10.5 + seed},
        "again": lambda seed: {"trainings": [repr(10.5 + seed)]},
        "retrained": lambda seed: {"train_seconds": 10.5 + seed, "trainings": [f"other {seed}"]},
    }
    for name, identity in identities.items():
        for seed, quality in enumerate((0.2, 1)):
            metrics = result(f"{name}/seed-{seed}", seed, quality=quality) / "metrics.json"
            metrics.write_text(json.dumps(json.loads(metrics.read_text()) | identity(seed)))
    same, other = (psds1_difference(tmp_path / "first", tmp_path / name) for name in ("again", "retrained"))
    assert same.low == same.high == 0
    assert other.low < -0.1 and other.high > 0.1


@pytest.mark.parametrize(
    "other",
    [{"clips": 30}, {"settings": {"training.n_test_thresholds": 4}}, {"settings": {"data.eventless_clips": "drop"}}],
)
def test_unlike_results_never_share_a_table(result, other):
    comparison = dcase_lgc.compare(result("a"), result("b", **other))
    assert not comparison.differences
    assert all("not comparable" in table.title and len(table.rows) == 1 for table in comparison.tables[:2])
    assert len(comparison.tables) == 2  # these classes aren't DESED's, so nothing published is shown


def test_a_hooks_options_are_listed_only_where_its_users_differ():
    def system(name, **hooks):
        return ScoredSystem(name, [], Config(hooks=hooks))

    systems = [system(name, cutmix={"weight": weight, "longest": 0.5}) for name, weight in (("a", 1), ("b", 2))]
    assert conf_table([*systems, system("c", cutmix=None, tcl={})]).rows == [
        ["hooks.cutmix", "on", "on", ABSENT],
        ["hooks.cutmix.weight", "1", "2", ABSENT],
        ["hooks.tcl", ABSENT, ABSENT, "on"],
    ]


def test_anothers_scores_stand_in_for_a_run(result, tmp_path):
    ours = result("ours", settings={"training.n_test_thresholds": 50})
    assert psds1_difference(ours, tmp_path / "given/ours", reference=tmp_path / "reference.tsv").value == 0
    with pytest.raises(UserError, match="--reference"):
        dcase_lgc.compare(ours, tmp_path / "given/ours")


def test_on_desed_validation_we_share_the_published_table(shared):
    metadata = shared / "desed/metadata"
    tables = dcase_lgc.compare(
        shared / "desed/baseline_detections",
        reference=metadata / "validation.tsv",
        durations=metadata / "validation_durations.tsv",
    ).tables
    assert tables[0].rows[0][3] == "0.334"
    assert tables[-1].rows[-1][1] == "measured, given" and 0.334 <= float(tables[-1].rows[-1][2]) < 0.345
    assert "official rule" in tables[-1].notes[0]


def test_operating_points_may_have_psds_evals_names(result, tmp_path):
    ours = Result.open(result("ours"))
    (tmp_path / "theirs").mkdir()
    for threshold, events in ours.outputs().operating_points.items():
        (tmp_path / f"theirs/{threshold:.3f}.tsv").write_text(format_events(events))
    assert psds1_difference(ours.folder, tmp_path / "theirs", reference=tmp_path / "reference.tsv").value == 0
    shutil.copy(tmp_path / "theirs/0.100.tsv", tmp_path / "theirs/predictions_th_0.1.tsv")
    with pytest.raises(UserError, match=r"both hold threshold 0\.1"):
        dcase_lgc.compare(tmp_path / "theirs", reference=tmp_path / "reference.tsv")


@pytest.mark.parametrize("filtered", ["median", "tuned"])
def test_validation_figures_are_those_of_its_scores_under_the_runs_rules(tmp_path, filtered):
    rules = {f"class_00{index}": {"median": 9, "threshold": 0.2} for index in range(2)}
    settings = (
        {"postprocess": {"filter": "tuned", "tuned": rules}} if filtered == "tuned" else {"training.median_window": 15}
    )
    saved = made_up_run(tmp_path / "run", settings=settings) / "validation"
    tables = saved / "reference.tsv", saved / "durations.tsv"
    expected = dcase_lgc.evaluate_scores(saved / "scores", *tables, settings=FEW_THRESHOLDS | settings)
    (table,) = dcase_lgc.compare(tmp_path / "run").tables
    shown = dict(zip(table.header, table.rows[0], strict=True))
    assert table.title == "Measured on the validation split" and shown["Split"] == "validation"
    for name in expected.keys() & METRIC_TITLES.keys() - {"segment_f1"}:
        assert shown[METRIC_TITLES[name]] == f"{expected[name]:.3f}"
    assert ("Event F1, tuned" in shown) == ("thresholds, so" in table.notes[-1]) == (filtered == "tuned")


def test_validation_figures_never_meet_test_figures(result, run, tmp_path):
    tested, validated = result("a"), result("b")
    metrics = json.loads((validated / "metrics.json").read_text()) | {"split": "validation"}
    (validated / "metrics.json").write_text(json.dumps(metrics))
    comparison = dcase_lgc.compare(tested, validated)
    assert not comparison.differences
    assert ["validation" in table.title for table in comparison.tables] == [False, True]
    assert "validation" in result_table(metrics).title
    untested = made_up_run(tmp_path / "untested")
    for paths, split in [([validated], "test"), ([tested, untested], None)]:
        with pytest.raises(UserError, match=r"without the test stage.*--split validation"):
            dcase_lgc.compare(*paths, split=split)
    assert "10 of 10 clips" in dcase_lgc.compare(run, split="validation").tables[0].notes[0]


def test_another_reference_scores_the_runs_anew(result, tmp_path):
    ours, table = result("ours"), tmp_path / "reference.tsv"
    table.write_text("".join(table.read_text().splitlines(keepends=True)[::2]))
    expected = dcase_lgc.evaluate_scores(tmp_path / "given/ours", table, settings=FEW_THRESHOLDS)["event_f1"]
    assert expected < Result.open(ours).metrics["event_f1"] - 0.01
    assert dcase_lgc.compare(ours, reference=table, columns=["event_f1"]).tables[0].rows == [
        ["ours", f"{expected:.3f}"]
    ]
    table.write_text(table.read_text().replace("clip_", "other_"))
    with pytest.raises(UserError, match="--audio DIR"):
        dcase_lgc.compare(ours, reference=table)


def test_runs_predict_the_clips_of_another_reference(run, data):
    elsewhere = {"reference": table_of(data, "synth"), "audio": audio_of(data, "synth")[0].parent}
    (system,) = load_systems([run], Ground(**elsewhere))
    assert sorted(system.repeats[0].read_outputs().scores.clips) == [path.stem for path in audio_of(data, "synth")]
    assert system.first["history"] and system.first["reference"] != Result.open(run).metrics["reference"]


def test_a_papers_table_has_its_columns_names_and_bold_leaders(result, tmp_path, capsys):
    runs, options = [result("a", quality=0.5), result("b")], ["--columns", "psds2,psds1", "--out", tmp_path / "out"]
    assert cli(capsys, "compare", *runs, "--name", "Baseline", "--name", "Ours, τ=5%", *options).status == 0
    low, high = ([f"{Result.open(run).metrics[name]:.3f}" for name in ("psds2", "psds1")] for run in runs)
    lines = (tmp_path / "out/comparison.tex").read_text().splitlines()
    assert r"System & PSDS2 & PSDS1 \\" in lines and rf"Baseline & {low[0]} & {low[1]} \\" in lines
    assert rf"Ours, $\tau$=5\% & \textbf{{{high[0]}}} & \textbf{{{high[1]}}} \\" in lines
    assert "a name of its own" in cli(capsys, "compare", *runs, "--name", "One", *options).err
    assert "Choose from" in cli(capsys, "compare", *runs, "--columns", "f1", *options[2:]).err


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles_with_no_package_whatever_the_names(tmp_path):
    signs = "".join(map(chr, [*range(1, 0x250), *range(0x370, 0x460), *range(0x2000, 0x2030)])) + "犬😀"
    rows = [[signs[start : start + 20], "0.5 ± 0.1"] for start in range(0, len(signs), 20)] + [["[a]", ""], ["*", ""]]
    table = Table(signs[:200], ["System", "F1"], rows, bold={(row, 0) for row in range(0, len(rows), 2)})
    (tmp_path / "a.tex").write_text(rf"\documentclass{{article}}\begin{{document}}{table.as_latex()}\end{{document}}")
    subprocess.run(["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "a.tex"], cwd=tmp_path, check=True)


def test_the_page_stands_alone_and_names_stay_text(run, tmp_path, capsys):
    runs = [shutil.copytree(run, tmp_path / name) for name in ("<b>x[red]$_$", "=1+1")]
    (runs[1] / "config.yaml").write_text((run / "config.yaml").read_text().replace("lr: 0.001", "lr: 0.5"))
    (runs[0] / "metrics.json").write_text((run / "metrics.json").read_text().replace("Hiss", "<b>Hiss</b>"))
    (runs[1] / "metrics.json").write_text((runs[0] / "metrics.json").read_text())
    status, out, _ = cli(capsys, "compare", *runs, "--out", tmp_path / "out")
    page, markdown, latex = ((tmp_path / f"out/comparison.{suffix}").read_text() for suffix in ("html", "md", "tex"))
    assert status == 0 and "<b>x[red]$_$" in out
    assert "<b>" not in page and "&lt;b&gt;Hiss" in page and "opt.lr" in page
    assert page.count('src="data:image/svg') == page.count("src=") == 4 and "http:" not in page and "https:" not in page
    assert r"\<b\>x\[red\]\$\_\$" in markdown and r"\textless{}b\textgreater{}x{[}red{]}\$\_\$" in latex
    assert "'=1+1" in [row[0] for row in csv.reader((tmp_path / "out/comparison.csv").read_text().splitlines()) if row]


def test_signed_numbers_stay_numbers_in_csv():
    assert Table("", ["@a"], [["-0.5"], ["-x"]]).as_csv() == "'@a\n-0.5\n'-x\n"


def test_the_scatter_ratio():
    # Class means lie 2 from the centre and frames 1 from their class mean.
    assert scatter_ratio(torch.tensor([[0.0, 1], [0, -1], [4, 1], [4, -1]]), torch.tensor([0, 0, 1, 1])) == 4


def test_inspect_draws_features_prototypes_and_clips(run, data, tmp_path, capsys):
    models = [run / "last.ckpt", DEMO_CHECKPOINT]
    status, out, _ = cli(capsys, "inspect", *models, "--data", data, "--out", tmp_path, "--clip", "test_00001.wav")
    spaces = [line.split("\t")[0] for line in out.splitlines()]
    assert status == 0 and spaces == ["last.ckpt", "last.ckpt, projected", "demo.ckpt (DEMO)"]
    assert {path.name for path in tmp_path.rglob("*.png")} == {"features.png", "test_00001.png"}
