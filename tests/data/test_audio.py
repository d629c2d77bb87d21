"""The decoder, against libsndfile and against what was encoded."""

import gc
import os
import shutil
import struct
import threading
import tracemalloc
from pathlib import Path

import av
import numpy as np
import pytest
import soundfile
import soxr

import dcase_lgc
from dcase_lgc import UserError
from dcase_lgc.data.audio import BLOCK_FRAMES, find_audio, probe, read_audio, read_channels, stream_audio
from dcase_lgc.hosts.checkout import _load

TESTS = Path(__file__).parents[1]
INPUTS = TESTS / "inputs"
RATE = 48000
NOISE = np.random.default_rng(0).uniform(-0.5, 0.5, (3 * RATE + 17, 2)).astype(np.float32)
CODECS = {"m4a": "aac", "aac": "aac", "opus": "libopus", "webm": "libopus", "mp4": "aac", "mkv": "aac", "mov": "aac"}


def write(path, audio=NOISE, rate=RATE):
    """Stereo in the format that the suffix names. A video's picture outlasts its sound."""
    kind = path.suffix[1:]
    if kind not in CODECS:
        soundfile.write(path, audio, rate)
        return path
    options = {"movflags": "faststart"} if kind in ("m4a", "mp4", "mov") else {}
    with av.open(str(path), "w", container_options=options) as file:
        sound = file.add_stream(CODECS[kind], rate=rate, layout="stereo") if audio is not None else None
        if kind in ("mp4", "mkv", "mov"):
            picture = file.add_stream("mpeg4", rate=1, width=16, height=16)
            for frame in [*(av.VideoFrame(16, 16, "yuv420p") for _ in range(5)), None]:
                file.mux(picture.encode(frame))
        if sound:
            frame = av.AudioFrame.from_ndarray(audio.T.copy(), format="fltp", layout="stereo")
            frame.sample_rate, frame.pts = rate, 0
            file.mux(sound.encode(frame) + sound.encode())
    return path


def overwrite(path, place, content):
    with path.open("r+b") as file:
        file.seek(place)
        file.write(content)


@pytest.mark.parametrize(
    ("name", "subtype", "channels"),
    [
        *(("a.wav", subtype, 2) for subtype in ("PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE", "ULAW")),
        *((f"a.{kind}", "PCM_24", 3) for kind in ("flac", "aiff", "au", "caf", "w64", "rf64")),
        ("a.wav", "PCM_16", 1),
        ("a.wav", "PCM_24", 11),
        ("a.flac", "PCM_16", 1),
    ],
)
def test_lossless_samples_are_libsndfiles_to_the_bit(name, subtype, channels, tmp_path):
    path = tmp_path / name
    soundfile.write(path, np.random.default_rng(0).uniform(-1, 1, (BLOCK_FRAMES + 1001, channels)), 44100, subtype)
    stored = soundfile.read(path, dtype="float32", always_2d=True)[0]
    mono = np.split(stored.cumsum(1)[:, -1] * np.float32(1 / channels), [BLOCK_FRAMES])
    resampler = soxr.ResampleStream(44100, 16000, 1)
    resampled = [*map(resampler.resample_chunk, mono), resampler.resample_chunk(np.zeros(0, np.float32), last=True)]
    assert np.array_equal(read_audio(path, 44100), np.concatenate(mono))
    assert np.array_equal(read_audio(path, 16000), np.concatenate(resampled))
    assert np.array_equal(_load(str(path))[0].T, stored)
    file = probe(path)
    assert (file.rate, file.frames, file.channels) == (44100, *stored.shape)


def test_an_mp3_has_no_seam_between_blocks():
    whole, rate = soundfile.read(INPUTS / "tone-vbr.mp3", dtype="float32")
    assert len(whole) == 14 * rate > 2 * BLOCK_FRAMES
    np.testing.assert_allclose(read_audio(INPUTS / "tone-vbr.mp3", rate), whole, atol=1e-4)


@pytest.mark.parametrize(("name", "seconds"), [("no-length.mp3", 20), ("no-length.flac", 5), ("size-44-over.wav", 5)])
def test_a_whole_file_without_a_true_length_is_read_whole(name, seconds):
    file = probe(INPUTS / name)
    assert file.seconds == pytest.approx(seconds, abs=0.05)
    assert _load(str(file.path))[0].shape[1] == len(read_audio(file.path, file.rate)) == file.frames


def test_the_stored_checkpoint_finds_the_beeps_in_such_files():
    checkpoint = TESTS / "stored/format-1/demo.ckpt"
    events = dcase_lgc.Predictor(checkpoint).predict(INPUTS / "no-length.flac", INPUTS / "size-44-over.wav").events
    beeps = events.loc[events["event_label"] == "Beeps", ["onset", "offset"]]
    np.testing.assert_allclose(beeps, [[1.28, 3.2]] * 2)


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        *(("a.wav", {4: struct.pack("<I", n), 40: struct.pack("<I", n)}) for n in (0, 4000, 0x7FFFF000, 2**32 - 1)),
        ("a.wav", {40: struct.pack("<I", 10**7)}),
        ("a.wav", {4: struct.pack("<I", 10**7)}),
        ("a.au", {8: b"\xff" * 4}),
        ("a.au", {8: struct.pack(">I", 4000)}),
        ("a.w64", {96: struct.pack("<Q", 2**62 + 24)}),
        ("a.aiff", {22: struct.pack(">I", 10**7)}),
        *(("a.flac", {22: struct.pack(">I", frames)}) for frames in (0, 1000, 10**7)),
    ],
)
def test_a_misstated_length_changes_no_sample(name, fields, tmp_path):
    path = write(tmp_path / name)
    expected = read_audio(path, RATE)
    for place, content in fields.items():
        overwrite(path, place, content)
    assert probe(path).frames == len(expected)
    assert np.array_equal(read_audio(path, RATE), expected)


@pytest.mark.parametrize(
    ("name", "tail"),
    [
        ("a.wav", b"LIST" + struct.pack("<I", 2020) + b"INFOINAM" + struct.pack("<I", 2008) + b"caf\xe9" * 502),
        ("a.wav", bytes(5000)),
        *((name, b"TAG" + b"caf\xe9 " * 25) for name in ("a.wav", "a.flac", "a.mp3", "a.ogg", "a.aac")),
    ],
    ids=lambda value: value[:5],
)
def test_tags_and_padding_after_the_samples_are_neither_sound_nor_damage(name, tail, tmp_path):
    path = write(tmp_path / name)
    expected = read_audio(path, RATE)
    path.write_bytes(path.read_bytes() + tail)
    assert probe(path).frames == len(expected)
    assert np.array_equal(read_audio(path, RATE), expected)


@pytest.mark.parametrize("kind", ["wav", "aiff", "flac", "mp3", "ogg", "au", "w64", "rf64", "caf", *CODECS])
def test_every_format_is_read_whole_and_named_when_cut(kind, tmp_path):
    path = write(tmp_path / f"a.{kind}")
    assert probe(path).seconds == pytest.approx(3, abs=0.04)
    for share in (0.9, 0.55):
        os.truncate(path, int(path.stat().st_size * share))
        for read in (probe, read_channels):
            with pytest.raises(UserError, match=f"a.{kind}: truncated"):
                read(path)


@pytest.mark.parametrize("kind", ["flac", "ogg"])
def test_a_hole_is_named_and_never_closed_up(kind, tmp_path):
    path = write(tmp_path / f"a.{kind}")
    overwrite(path, path.stat().st_size // 2, bytes(3000))
    with pytest.raises(UserError, match="damaged"):
        probe(path)


def test_a_file_without_samples(tmp_path):
    with pytest.raises(UserError, match="holds no samples"):
        probe(write(tmp_path / "a.wav", NOISE[:0]))


def test_joined_files_keep_their_times_though_the_rate_changes(tmp_path):
    parts = [write(tmp_path / "a.mp3"), write(tmp_path / "b.mp3", NOISE[:, 0], 32000)]
    (tmp_path / "both.mp3").write_bytes(b"".join(part.read_bytes() for part in parts))
    assert probe(tmp_path / "both.mp3").seconds == pytest.approx(3 + 4.5, abs=0.15)


@pytest.mark.parametrize("kind", ["wav", "m4a"])
def test_a_pipe_is_read_like_a_file_and_leaves_nothing(kind, tmp_path):
    path, pipe = write(tmp_path / f"a.{kind}"), tmp_path / "pipe"
    os.mkfifo(pipe)
    threading.Thread(target=pipe.write_bytes, args=[path.read_bytes()], daemon=True).start()
    file = probe(pipe)
    copy = file.path
    assert np.array_equal(read_audio(copy, RATE), read_audio(path, RATE))
    del file
    gc.collect()
    assert not copy.exists()
    threading.Thread(target=pipe.write_text, args=["no sound"], daemon=True).start()
    with pytest.raises(UserError, match=f"{pipe}: not readable"):
        probe(pipe)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("list.wav", "ffconcat version 1.0\nfile other.mp3\n"),
        ("list.m3u8", "#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXTINF:3,\nother.mp3\n#EXT-X-ENDLIST\n"),
    ],
)
def test_a_playlist_opens_no_other_file(name, text, tmp_path):
    write(tmp_path / "other.mp3")
    (tmp_path / name).write_text(text)
    with pytest.raises(UserError, match="not readable as audio"):
        probe(tmp_path / name)


@pytest.mark.parametrize("name", ["concat:other.wav", "file:other.wav", "12:30 %d?#é.wav", os.fsdecode(b"caf\xe9.wav")])
def test_a_name_is_only_a_name(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(write(tmp_path / "other.wav", NOISE[:100]), name)
    write(tmp_path / "other.wav")
    assert len(read_audio(Path(name), RATE)) == 100


def test_memory_does_not_grow_with_the_length(tmp_path):
    soundfile.write(tmp_path / "a.flac", np.zeros(40 * BLOCK_FRAMES, np.int16), 44100)
    tracemalloc.start()
    assert sum(map(len, stream_audio(tmp_path / "a.flac", 16000))) == probe(tmp_path / "a.flac").samples_at(16000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 6 * 4 * BLOCK_FRAMES


def test_only_scapers_own_source_folders_are_passed_over(tmp_path):
    kept = ["b.wav", "b_events/bark.wav", "party_events/foreground0_Dog.wav", "scape.wav"]
    for name in [*kept, "party.txt", "scape_events/background0_park.wav", "scape_events/foreground12_Dog.wav"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert find_audio(tmp_path) == kept


def test_a_folders_videos_count_if_they_add_a_sound(tmp_path, capsys):
    for name in ("film.mov", "talk.mov", "talk.wav"):
        write(tmp_path / name, NOISE[:9000])
    mute = write(tmp_path / "mute.mp4", None)
    (tmp_path / "broken.mp4").write_text("not a film")
    os.mkfifo(tmp_path / "pipe.wav")
    assert find_audio(tmp_path) == ["broken.mp4", "film.mov", "talk.wav"]
    assert "mute.mp4, a video without sound" in capsys.readouterr().err
    with pytest.raises(UserError, match="has no audio stream"):
        probe(mute)
