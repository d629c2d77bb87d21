"""Many recordings: written as they are done, and continued after a stop."""

import json
import shutil
import threading
from pathlib import Path

import pytest
import soundfile
from recordings import recording
from support import cli

from dcase_lgc import Predictor
from dcase_lgc.data import audio
from dcase_lgc.files import files_under
from dcase_lgc.inference import scoring
from dcase_lgc.inference.layout import Layout
from dcase_lgc.inference.threads import ReadAhead


@pytest.fixture(autouse=True)
def recordings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("audio/sub").mkdir(parents=True)
    for number, name in enumerate(["a.wav", "b.flac", "c.wav", "sub/d.wav"]):
        soundfile.write(f"audio/{name}", recording(3 + 4 * number, *[(1, 2 + number)] * (number != 1)), 16000)


@pytest.fixture
def decoded(monkeypatch):
    names, original = [], audio.decode
    monkeypatch.setattr(
        audio, "decode", lambda file, *rest: names.append(Path(file.name).stem) or original(file, *rest)
    )
    return names


@pytest.fixture
def predict(demo_onnx, capsys, monkeypatch):
    def run(*options, stop_at=None):
        original = Layout.entry

        def entry(layout, name, *rest):
            if name == stop_at:
                raise KeyboardInterrupt
            return original(layout, name, *rest)

        with monkeypatch.context() as patched:
            patched.setattr(Layout, "entry", entry)
            return cli(capsys, "predict", demo_onnx, "--audio", "audio", *options)

    return run


def contents(folder="out"):
    return {path.relative_to(folder).as_posix(): path.read_text() for path in files_under(Path(folder))}


@pytest.mark.parametrize(
    "options",
    [
        ["--out", "out/events.tsv", "--scores", "out/scores", "--list-empty"],
        ["--out", "out/events.json"],
        ["--out", "out", "--format", "raven"],
        ["--scores", "out"],
    ],
)
def test_a_stopped_command_goes_on_to_the_same_outputs(predict, decoded, options):
    unbroken = predict(*options)
    assert unbroken.status == 0 and sorted(decoded) == list("abcd")
    shutil.move("out", "expected")
    assert predict(*options, stop_at="c.wav").status == 130 and not list(Path("out").glob("events.????"))
    decoded.clear()
    status, out, err = predict(*options)
    assert (status, out, sorted(decoded), contents()) == (0, unbroken.out, ["c", "d"], contents("expected"))
    assert "2 of 4 recordings are done" in err
    assert predict(*options).status == 2


def test_what_is_done_can_be_read_after_a_stop(demo_onnx, predict):
    predict("--out", "out/events.tsv", "--scores", "out", stop_at="c.wav")
    assert sorted(contents()) == [".events.tsv.progress", "a.tsv", "b.tsv", "events.tsv.partial"]
    assert contents()["events.tsv.partial"] == Predictor(demo_onnx).predict("audio/a.wav", "audio/b.flac").as_tsv()


def test_only_the_same_work_is_continued_and_no_edit_is_lost(predict, decoded):
    options = ["--out", "out/events.json", "--scores", "out"]
    predict(*options, stop_at="sub/d.wav")
    stopped = contents()
    status, _, err = predict(*options, "--threshold", "0.1")
    assert status == 2 and "--overwrite" in err and contents() == stopped
    Path("out/b.tsv").write_text("mine")
    status, _, err = predict(*options)
    assert status == 2 and "b.tsv" in err and contents()["b.tsv"] == "mine"

    Path("out/b.tsv").write_text(stopped["b.tsv"])
    soundfile.write("audio/a.wav", recording(3), 16000)
    journal = Path("out/.events.json.progress")
    journal.write_bytes(journal.read_bytes()[:-9])  # killed while it noted c.wav
    Path("out/c.tsv").unlink()
    decoded.clear()
    assert predict(*options).status == 0 and sorted(decoded) == ["a", "c", "d"]
    counts = {name: len(events) for name, events in json.loads(contents()["events.json"]).items()}
    assert counts == {"a.wav": 0, "b.flac": 0, "c.wav": 1, "sub/d.wav": 1}


def test_several_readers_keep_the_order_and_a_late_fault_spoils_no_other_file(demo_onnx, monkeypatch):
    predictor = Predictor(demo_onnx)
    expected, threads = predictor.predict("audio"), threading.enumerate()
    soundfile.write("audio/bad.flac", recording(60, (1, 3)), 16000)
    Path("audio/bad.flac").write_bytes(Path("audio/bad.flac").read_bytes()[:-200_000])
    monkeypatch.setattr(scoring, "cores", lambda: 9)
    found = predictor.predict("audio")
    assert found.events.equals(expected.events) and found.files == expected.files
    assert found.files["sub/d"] == audio.probe(Path("audio/sub/d.wav").absolute())
    assert len(found.unreadable) == 1 and "bad.flac: truncated" in found.unreadable[0]
    assert threading.enumerate() == threads


def test_the_time_left_is_shown(predict, monkeypatch):
    monkeypatch.setattr("dcase_lgc.console.SECONDS_BETWEEN_LOG_LINES", 0)
    assert "left  4 of 4 recordings" in predict().err


def test_a_reader_stays_only_a_little_ahead_and_passes_on_what_it_raises():
    made = []

    def items(count):
        for number in range(count):
            made.append(number)
            yield number
        raise ValueError("late")

    reader = ReadAhead(items(1000), 3)
    assert next(reader) == 0
    reader.close()
    assert len(made) < 8
    reader = ReadAhead(items(2), 3)
    assert [next(reader), next(reader)] == [0, 1]
    with pytest.raises(ValueError, match="late"):
        next(reader)
