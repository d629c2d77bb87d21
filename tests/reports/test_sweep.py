import csv

import pytest
from made_up import made_up_run
from support import TINY, assert_same_weights, cli, snapshot, table_of

import dcase_lgc
from dcase_lgc import RunError, UserError
from dcase_lgc.config.loading import merge
from dcase_lgc.reports.ranking import rank
from dcase_lgc.training.grid import Setting, make_grid
from dcase_lgc.training.launch import Failure, Job, Workers
from dcase_lgc.training.sweep import Trial


@pytest.fixture
def started(monkeypatch):
    """The jobs that workers are given. None is trained."""
    jobs = []
    monkeypatch.setattr(Workers, "__enter__", lambda workers: workers)
    monkeypatch.setattr(Workers, "run", lambda _, given: jobs.extend(given) or {})
    return jobs


def test_values_are_read_as_in_a_conf():
    grid = make_grid(["training.batch_size=[6,6,12],[12, 0, 12]", "hooks.sct=null,{},{}", "opt.lr=1e-3"])
    assert [list(setting.values.values()) for setting in grid] == [
        [shares, hook, 0.001] for shares in ([6, 6, 12], [12, 0, 12]) for hook in (None, {})
    ]


def test_each_setting_has_a_plain_folder_of_its_own():
    names = [setting.name for setting in make_grid({"conf": ["../a", "__a", "/a", "x" * 300, "x" * 301]})]
    assert len(set(names)) == 5 and all("/" not in name and len(name) < 130 for name in names)
    assert Setting({"b": 1, "a": True}).name == Setting({"a": True, "b": 1}).name == "a=true,b=1"


def test_swept_confs_come_last_or_where_they_are_placed():
    setting = Setting({"conf": "small+sct"})
    last, placed = (merge(setting.conf_layers(confs)) for confs in ([TINY], ["{conf}", TINY]))
    assert (last.feats.n_mels, placed.feats.n_mels) == (64, 16) and "sct" in last.hooks


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--over", "opt.lr"], "expected a list of values"),
        (["--over", "opt.lrr=1,2"], "--over: opt.lrr: unknown key. Did you mean 'lr'"),
        (["--over", "conf=sct,lcg"], "lcg: no such conf"),
        (["--over", "training.seed=1,2"], "--seed"),
        (["--over", "opt.lr=1", "--over", "opt.lr=2"], "given twice"),
        (["--over", "opt.lr=1", "--by", "psds"], "choose from psds1"),
        (["--over", "opt.lr=1", "--by", "event_f1_tuned"], "needs tuned thresholds"),
        (["--over", "opt.lr=1", "--shard", "0/4"], "count from 1"),
        (["--over", "opt.lr=1", "--set", "training.validation_interval=0"], "ranks on"),
    ],
)
def test_mistakes_are_refused_before_any_work(options, message, started, data, tmp_path, capsys):
    status, _, err = cli(capsys, "sweep", TINY, *options, "--data", data, "--out", tmp_path / "out")
    assert status == 2 and message in err and not started and not (tmp_path / "out").exists()


def test_shards_share_out_the_runs_and_rank_nothing(started, data, tmp_path, monkeypatch):
    options = {"over": {"opt.lr": [0.1, 0.2]}, "seeds": [1, 2], "data": data, "out": tmp_path}
    assert [dcase_lgc.sweep(TINY, **options, shard=(part, 3)) for part in (1, 2, 3)] == [None] * 3
    runs = sorted((job.config["opt"]["lr"], job.config["training"]["seed"]) for job in started)
    assert runs == [(0.1, 1), (0.1, 2), (0.2, 1), (0.2, 2)] and not list(tmp_path.iterdir())
    monkeypatch.setattr(Workers, "run", lambda _, jobs: {job.folder: Failure(1, "No.") for job in jobs})
    for shard in ((1, 3), None):
        with pytest.raises(RunError):
            dcase_lgc.sweep(TINY, **options, shard=shard)


def ranked(tmp_path, qualities, seeds, metrics=("psds1", "psds2"), **clips):
    trials = [Trial(Setting({"key": name}), tmp_path / name, {"key": name}) for name in qualities]
    for trial, (name, quality) in zip(trials, qualities.items(), strict=True):
        runs = (made_up_run(trial.folder / f"seed-{seed}", 0, quality, clips.get(name, 40)) for seed in range(seeds))
        trial.jobs = [Job({}, str(folder), None, False, "") for folder in runs]
    return rank(trials, metrics)


def test_the_best_comes_first_and_close_rivals_are_named(tmp_path):
    ranking = ranked(tmp_path, {"poor": 0.3, "close": 0.95, "good": 1, "other": 1}, 2, other=20)
    assert [(row["rank"], row["key"], row["verdict"]) for row in ranking.rows] == [
        (1, "good", "leader"), (2, "close", "no clear difference"), (3, "poor", "lower"),
        (None, "other", "not ranked: other validation clips or rules"),
    ]  # fmt: skip
    assert all(row["score"] == pytest.approx(row["psds1"] + row["psds2"]) for row in ranking.rows)
    assert ranking.winner == {"key": "good"} and not ranking.is_clear
    assert "can't be told apart from rank 2." in ranking.table.notes[0]


def test_a_tuned_setting_among_fixed_ones_is_pointed_out(tmp_path):
    tuned = {"postprocess": {"filter": "tuned", "tuned": {"class_000": {"threshold": 0.2}, "class_001": {}}}}
    trials = [Trial(Setting({"key": name}), tmp_path / name, {}) for name in "ab"]
    for trial, settings in zip(trials, [None, tuned], strict=True):
        trial.jobs = [Job({}, str(made_up_run(trial.folder, settings=settings)), None, False, "")]
    assert "fitted on these very clips: key=b." in " ".join(rank(trials, ["psds1"]).table.notes)
    assert "Flattered" not in " ".join(rank(trials[1:], ["psds1"]).table.notes)


@pytest.mark.parametrize("seeds", [1, 2])
def test_only_several_seeds_make_a_lead_clear(tmp_path, seeds):
    ranking = ranked(tmp_path, {"poor": 0.3, "good": 1}, seeds, ["event_f1"])
    assert ranking.is_clear == ("clearly" in ranking.table.notes[0]) == (seeds > 1)
    assert ranking.rows[0]["score"] == ranking.rows[0]["event_f1"] > ranking.rows[1]["score"]


def test_a_sweep_trains_survives_resumes_and_leaves_the_test_split_alone(own_data, tmp_path, capsys, request):
    table_of(own_data, "test").write_text("no table at all")
    out, lengths = tmp_path / "sweep", ["--set", "training.n_epochs=2"]
    command = ["sweep", TINY, "--data", own_data, *lengths, "--out", out, "--over"]
    status, shown, _ = cli(capsys, *command, "opt.lr=-1,0.002,0.003,1e30")
    rows = {row["opt.lr"]: row for row in csv.DictReader((out / "sweep.csv").read_text().splitlines())}
    assert status == 0 and "Ranked on the validation split" in shown and list(rows)[2:] == ["-1", "1e+30"]
    assert "greater than 0" in rows["-1"]["verdict"] and "NaN" in rows["1e+30"]["verdict"]
    assert not list(out.glob("*/*/scores"))

    # The winner's conf stands alone, and a worker's second run is as a first one.
    options = {"opt.lr": 0.003, "training.test": False}
    (alone,) = dcase_lgc.train(out / "winner.yaml", settings=options, out=tmp_path / "alone")
    assert_same_weights(alone.folder, out / "opt.lr=0.003/seed-42")
    assert f"lr: {next(iter(rows))}\n" in (out / "winner.yaml").read_text()
    assert "test: false" not in (out / "winner.yaml").read_text()

    jobs, before = request.getfixturevalue("started"), snapshot(out / "opt.lr=0.002")
    assert cli(capsys, *command, "opt.lr=0.003,0.002").status == 0
    assert not jobs and snapshot(out / "opt.lr=0.002") == before
    assert len((out / "sweep.csv").read_text().splitlines()) == 3
    with pytest.raises(UserError, match=r"another conf: training\.n_epochs"):
        dcase_lgc.sweep(TINY, over={"opt.lr": [0.002]}, data=own_data, out=out)
