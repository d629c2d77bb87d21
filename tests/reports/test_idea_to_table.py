import csv
import re
import shlex

from support import PROJECT, TINY, cli

from dcase_lgc import plugins
from dcase_lgc.evaluation.results import Result
from dcase_lgc.reports import bootstrap
from dcase_lgc.training import worker
from dcase_lgc.training.cluster import Cluster
from dcase_lgc.training.launch import Workers


def run_here(workers, jobs):
    for job in jobs:
        worker.work(job, Cluster())
    return {}


def test_the_pages_commands_lead_to_a_table_with_intervals(data, tmp_path, monkeypatch, capsys, request):
    page = (PROJECT / "docs/idea-to-table.md").read_text()
    request.addfinalizer(plugins.LOADED.clear)
    monkeypatch.setattr(bootstrap, "RESAMPLES", 10)
    # In this process, to spare a worker's start.
    monkeypatch.setattr(worker, "set_voice", lambda *_, **__: None)
    monkeypatch.setattr(Workers, "__enter__", lambda workers: workers)
    monkeypatch.setattr(Workers, "run", run_here)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my-data").symlink_to(data)
    (tmp_path / "idea.py").write_text(re.search("```python\n(.*?)```", page, re.DOTALL)[1])
    # A file goes before the shipped conf of its name.
    (tmp_path / "small").write_text(TINY.read_text().replace("n_epochs: 4", "n_epochs: 1"))
    commands = "".join(re.findall("```bash\n(.*?)```", page, re.DOTALL)).replace("\\\n", "").splitlines()
    for program, *arguments in map(shlex.split, commands):
        status, _, err = cli(capsys, *arguments)
        assert (program, status) == ("dcase-lgc", 0), err
    swept = Result.open(tmp_path / "sweep/hooks.commit.weight=1/seed-2")
    assert swept.metrics["history"][-1]["loss/commit/doubt"] > 0
    assert "<audio" in (tmp_path / "errors/errors.html").read_text()
    rows = list(csv.reader((tmp_path / "table/comparison.csv").read_text().splitlines()))
    assert rows[2][0] == "Commit (ours)" and "±" in rows[2][1] and "95 % from" in rows[4]
    assert [row[1] for row in rows[5:]] == ["PSDS1", "PSDS2", "Event F1"]
