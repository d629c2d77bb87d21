import csv
import json
import shutil

import numpy as np
import pytest
import torch
from harness import made_up_system
from support import DEMO_CHECKPOINT, cli

import dcase_lgc
from dcase_lgc import UserError
from dcase_lgc.config.schema import Config
from dcase_lgc.evaluation.scores import ClipScores, Scores, write_scores
from dcase_lgc.reports import bootstrap
from dcase_lgc.reports.inspection import scatter_ratio
from dcase_lgc.reports.summary import ABSENT, conf_table
from dcase_lgc.reports.systems import ScoredSystem
from dcase_lgc.reports.table import Table


@pytest.fixture(autouse=True)
def fewer_resamples(monkeypatch):
    monkeypatch.setattr(bootstrap, "RESAMPLES", 200)


@pytest.fixture
def result(tmp_path):
    """Makes a result folder of a made-up system. Its `quality` is the share of clips that it hears."""

    def make(name, seed=0, clips=40, quality=1.0, settings=None):
        scores, reference = made_up_system(clips, 2, seed)
        deaf = {clip: ClipScores(t, 0 * v) for clip, (t, v) in list(scores.clips.items())[int(quality * clips) :]}
        write_scores(Scores(scores.classes, scores.clips | deaf), tmp_path / "given" / name)
        reference.write(tmp_path)
        tables, settings = (
            (tmp_path / "reference.tsv", tmp_path / "durations.tsv"),
            {"training.n_test_thresholds": 5} | (settings or {}),
        )
        dcase_lgc.evaluate_scores(tmp_path / "given" / name, *tables, out=tmp_path / name, settings=settings)
        return tmp_path / name

    return make


def psds1_difference(*systems, **options):
    return next(found for found in dcase_lgc.compare(*systems, **options).differences if found.metric == "psds1")


def test_two_close_single_runs_name_no_winner(result):
    found = psds1_difference(result("a"), result("b", quality=0.95))
    assert found.low < found.value < 0 <= found.high and found.verdict == "no clear difference"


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
    assert all(row[1].startswith("published") for row in comparison.tables[-1].rows)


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
