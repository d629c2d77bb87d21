"""Arrays, chunks and pipes."""

import io
import os
import re
import signal
import subprocess
import sys
import tracemalloc
from functools import cache

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st
from recordings import recording
from support import COMMAND, DEMO_CHECKPOINT, STORED, cli

from dcase_lgc import Predictor, UserError

WHISTLES = (1, 2), (3.5, 5.5), (9, 11), (14, 99)
FILTERS = ["median", "classwise_median", "boxes", "none"]


@cache
def loaded(*models, kind="median"):
    return Predictor(*models, settings={"postprocess.filter": kind})


def rows(prediction):
    return sorted(prediction.events.drop(columns="filename").itertuples(index=False, name=None))


def streamed(predictor, audio, rate, cuts, threshold):
    """Each event, with the seconds that had been fed before the call that returned it."""
    stream, found = predictor.stream(rate, threshold=threshold), []
    for start, chunk in zip([0, *cuts], np.split(audio, cuts), strict=True):
        found += [(event, start / rate) for event in stream.feed(chunk)]
    return sorted(found + [(event, len(audio) / rate) for event in stream.finish()]), stream.delay


@settings(max_examples=30)
@given(
    st.sampled_from(FILTERS),
    st.sampled_from([8000, 16000, 44100]),
    st.floats(0.01, 18),
    st.lists(st.floats(0, 1), max_size=30),
    st.sampled_from([0.02, 0.5]),
)
def test_any_chunks_give_the_events_of_the_whole(demo_onnx, kind, rate, seconds, places, threshold):
    predictor, mono = loaded(demo_onnx, kind=kind), recording(seconds, *WHISTLES, rate=rate)
    audio = np.column_stack([mono, mono / 2, mono * (np.arange(len(mono)) % 7 > 0)])
    audio[6 * rate : 8 * rate] = 0
    found, _ = streamed(predictor, audio, rate, sorted(int(place * len(audio)) for place in places), threshold)
    expected = rows(predictor.predict(audio, rate=rate, threshold=threshold))
    assert [event[:3] for event, _ in found] == [row[:3] for row in expected]
    assert [event.confidence for event, _ in found] == pytest.approx([row[3] for row in expected], abs=1.1e-4)


@pytest.mark.parametrize("rate", [8000, 16000, 44100])
def test_events_come_within_the_stated_delay(demo_onnx, rate):
    audio = recording(22, *WHISTLES[:3], rate=rate)
    found, delay = streamed(loaded(demo_onnx), audio, rate, list(range(0, len(audio), rate // 20)), 0.5)
    waits = [fed - event.offset for event, fed in found]
    assert len(waits) >= 3 and 5 < max(waits) <= delay < 5.7


def test_an_ensemble_with_two_lengths_of_window_streams_too():
    predictor, audio = loaded(DEMO_CHECKPOINT, STORED / "run"), recording(13, *WHISTLES)
    whole = predictor.predict(audio, rate=16000, threshold=0.45)
    members = [loaded(model).predict(audio, rate=16000).raw_scores for model in (DEMO_CHECKPOINT, STORED / "run")]
    first, second = (member.clips["array-1"].values[:202] for member in members)
    np.testing.assert_allclose(whole.raw_scores.clips["array-1"].values[:202], (first + second) / 2, atol=1e-6)
    found, _ = streamed(predictor, audio, 16000, list(range(0, len(audio), 7001)), 0.45)
    assert [event[:3] for event, _ in found] == [row[:3] for row in rows(whole)] != []


def test_a_stream_holds_no_more_as_it_goes_on(demo_onnx):
    stream, chunk, sizes = loaded(demo_onnx, kind="boxes").stream(16000), recording(20, (3, 5)), []
    tracemalloc.start()
    for _ in range(12):
        stream.feed(chunk)
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert sizes[-1] < sizes[1] + 100_000
    stream.finish()
    with pytest.raises(UserError, match="finished"):
        stream.feed(chunk)


def test_an_array_gives_what_its_file_gives(demo_onnx, tmp_path):
    audio = (recording(7, (1, 3), rate=22050)[:, None] * [2**15, 2**14]).astype(np.int16)
    soundfile.write(tmp_path / "a.wav", audio, 22050)
    found = loaded(demo_onnx).predict(tmp_path / "a.wav", audio, audio / 2**15, rate=22050)
    assert found.events["filename"].tolist() == ["a.wav", "array-1", "array-2"]
    assert all(np.array_equal(clip.values, found.scores.clips["a"].values) for clip in found.scores.clips.values())


@pytest.mark.parametrize(
    ("array", "rate", "message"),
    [
        (np.zeros(100), None, "sample rate"),
        (np.zeros(100), 44.1, "sample rate"),
        (np.zeros((2, 1000)), 16000, r"shape \(2, 1000\)"),
        (np.zeros(100, np.int64), 16000, "int64"),
        (np.full(100, np.nan), 16000, "NaN"),
        (np.zeros(0), 16000, "no samples"),
    ],
)
def test_an_unclear_array_is_refused(demo_onnx, array, rate, message):
    with pytest.raises(UserError, match=message):
        loaded(demo_onnx).predict(array, rate=rate)


def encoded(form, seconds=13):
    content = io.BytesIO()
    soundfile.write(content, recording(seconds, *WHISTLES), 16000, format=form.removeprefix("endless "))
    content = content.getvalue()
    return content[:40] + (2**31).to_bytes(4, "little") + content[44:] if form.startswith("endless") else content


@pytest.fixture
def piped(demo_onnx, capsys, monkeypatch, tmp_path):
    def run(content, *options):
        (tmp_path / "piped").write_bytes(content)
        with (tmp_path / "piped").open() as source:
            monkeypatch.setattr(sys, "stdin", source)
            return cli(capsys, "predict", demo_onnx, "--audio", "-", *options)

    return run


@pytest.mark.parametrize("form", ["WAV", "endless WAV", "FLAC", "OGG", "MP3"])
def test_a_pipe_gives_its_files_events_and_keeps_them_if_it_is_cut(demo_onnx, piped, tmp_path, form):
    content = encoded(form)
    (tmp_path / "a.wav").write_bytes(content)
    status, whole, _ = piped(content)
    assert (status, whole) == (0, loaded(demo_onnx).predict(tmp_path / "a.wav").as_tsv().replace("a.wav", "stdin"))
    status, _, err = piped(content[: len(content) * 5 // 8 | 1], "--out", tmp_path / "kept.tsv")
    assert status == 2 and "ended in the middle" in err
    kept, expected = (re.findall(".*Whistle", text) for text in ((tmp_path / "kept.tsv").read_text(), whole))
    assert len(expected) == 3 and kept == expected[:2]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (b"", [], "before any audio"),
        (np.random.default_rng(0).integers(-99, 99, 9000, np.int16).tobytes(), [], "-f wav"),
        (encoded("WAV", 1)[:44], [], "no samples"),
        (b"", ["--format", "json"], "/dev/stdin"),
    ],
    ids=["empty", "raw", "header", "json"],
)
def test_a_pipe_without_audio_is_named(piped, content, options, message):
    status, out, err = piped(content, *options)
    assert (status, out) == (2, "") and message in err


def test_events_are_printed_while_the_pipe_is_open_and_the_rest_at_ctrl_c(demo_onnx):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    # A shell has its background jobs ignore Ctrl-C, and their children would inherit that.
    options = pipes | {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with subprocess.Popen([*COMMAND, "predict", demo_onnx, "--audio", "-"], bufsize=0, **options) as process:
        try:
            os.write(process.stdin.fileno(), encoded("endless WAV", 11.4))
            assert [process.stdout.readline().count(b"Whistle") for _ in range(3)] == [0, 1, 1]
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 130 and process.stdout.read().count(b"Whistle") == 1
        finally:
            process.kill()
