"""Label files through the commands."""

import pytest
from support import DEMO_CHECKPOINT, PROJECT, cli

from dcase_lgc.data.annotations import read_events


@pytest.fixture
def later(tmp_path):
    (tmp_path / "later").mkdir()
    (tmp_path / "later/clip.flac").write_bytes((PROJECT / "tests/inputs/no-length.flac").read_bytes())
    return tmp_path / "later"


def test_predict_writes_a_raven_table_for_each_recording(later, tmp_path, capsys):
    command = ["predict", DEMO_CHECKPOINT, "--audio", later]
    assert cli(capsys, *command, "--format", "raven", "--out", f"{tmp_path}/found.1/").status == 0
    assert cli(capsys, *command, "--out", tmp_path / "found.tsv").status == 0
    table = tmp_path / "found.1/clip.Table.1.selections.txt"
    assert table.read_text().startswith("Selection\tView\tChannel\tBegin Time (s)\tEnd Time (s)\tLow Freq (Hz)\tHigh")
    raven, plain = (read_events(path).labels.round(6) for path in (table, tmp_path / "found.tsv"))
    assert len(plain) and raven.equals(plain)


def test_predict_lists_the_recordings_with_nothing_in_them(later, capsys):
    status, out, err = cli(capsys, "predict", DEMO_CHECKPOINT, "--audio", later, "--threshold", "1", "--list-empty")
    assert (status, out.splitlines()[1:]) == (0, ["clip.flac\t\t\t"]) and "1 of 1 recordings:\n  clip.flac" in err
