"""`data mix` and `data download`."""

import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import lfilter
from support import audio_of, cli, table_of

import dcase_lgc
from dcase_lgc import UserError
from dcase_lgc.config.layout import AUDIO
from dcase_lgc.data.annotations import read_events
from dcase_lgc.data.bank import split_at_silence
from dcase_lgc.errors import RunError


@pytest.fixture
def bank(tmp_path):
    """Each recording is a tone of its own pitch, an octave from the next."""
    for number in range(6):
        folder = tmp_path / "bank" / ("Low hum" if number < 3 else "Pfiff ü")
        folder.mkdir(parents=True, exist_ok=True)
        tone = 0.5 * np.sin(2 * np.pi * 150 * 2**number * np.arange(22050) / 22050)
        soundfile.write(folder / f"{150 * 2**number}.flac", np.pad(tone, 5000), 22050)
    return tmp_path / "bank"


def test_mixed_labels_are_true_and_no_recording_is_in_two_splits(bank, tmp_path):
    root = tmp_path / "set"
    dcase_lgc.mix_data(bank, root, clips=48)
    assert not dcase_lgc.check_data(root).faults
    sources = pd.read_csv(root / "metadata/sources.tsv", sep="\t")
    assert sources["file"].is_unique and len(sources) == 6
    for split in ("synth", "synth_val", "test"):
        allowed = {
            Path(file).parent.name: int(Path(file).stem) for file in sources.loc[sources["split"] == split, "file"]
        }
        events = read_events(table_of(root, split)).labels
        for clip, onset, offset, label, *_ in events.drop_duplicates("clip", keep=False).to_numpy():
            audio, _ = soundfile.read(
                root / AUDIO[split] / f"{clip}.wav", start=int(onset * 16000), stop=int(offset * 16000)
            )
            assert np.abs(np.fft.rfft(audio)).argmax() * 16000 / len(audio) == pytest.approx(allowed[label], rel=0.15)
        assert set(events["event_label"]) == {"Low hum", "Pfiff ü"}


def test_recordings_are_cut_at_their_pauses():
    audio = np.repeat(np.array([0, 1, 0, 1, 0, 0, 0, 1, 0], np.float32), 3200) * np.sin(np.arange(9 * 3200))
    assert [len(sound) for sound in split_at_silence(audio, 0.3)] == [3 * 3200, 4000]


def test_a_bank_that_is_too_thin_and_a_folder_in_use(bank, tmp_path):
    shutil.copy(bank / "Low hum/150.flac", bank / "Low hum/300.flac")
    with pytest.raises(UserError, match="Low hum: 2 usable recordings"):
        dcase_lgc.mix_data(bank, tmp_path / "set")
    with pytest.raises(UserError, match="already exists"):
        dcase_lgc.mix_data(bank, bank)
    assert not (tmp_path / "set").exists()


@pytest.mark.parametrize("name", ["Dog, big", "Dog ", "Dog\nbark", "Dog (0.89)", "Unnamed: 0", "low_hum"])
def test_a_class_name_that_tables_would_spoil_is_refused_before_any_reading(bank, name, tmp_path):
    (bank / name).mkdir()
    (bank / name / "empty.wav").touch()
    with pytest.raises(UserError, match=r"Rename it|spelt another way") as refusal:
        dcase_lgc.mix_data(bank, tmp_path / "set")
    assert "empty.wav" not in str(refusal.value)


def beeps(snr_db, offset=0.0, slope=0.0, onsets=(1, 2.5, 4.5)):
    """Six seconds of noise, from white to nearly brown, with beeps of 0.4 s."""
    noise = lfilter([1], [1, -slope], np.random.default_rng(0).standard_normal(96000))
    audio = noise / noise.std()
    for onset in onsets:
        audio[int(onset * 16000) :][:6400] += 2**0.5 * 10 ** (snr_db / 20) * np.sin(np.arange(6400))
    return (0.3 * audio / np.abs(audio).max() + offset).astype(np.float32)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.floats(13, 70), st.floats(-0.5, 0.5), st.floats(0, 0.97), st.sampled_from([0, 8000, 160000]))
def test_events_are_found_against_the_recordings_own_floor(snr_db, offset, slope, silence):
    sounds = list(split_at_silence(np.pad(beeps(snr_db, 0, slope), silence) + np.float32(offset), 0.3))
    assert [len(sound) for sound in sounds] == [6400] * 3
    assert all(abs(sound.mean()) < 1e-4 for sound in sounds)


@pytest.mark.parametrize("slope", [0, 0.9, 0.995])
@pytest.mark.parametrize("shape", ["steady", "fading", "swelling", "throbbing"])
def test_a_sound_without_pauses_stays_one_event(shape, slope):
    time = np.linspace(0, 6, 96000)
    decibels = {"steady": 0, "fading": -2 * time, "swelling": 5 * np.sin(2 * time), "throbbing": 9 * np.sin(50 * time)}
    audio = (beeps(0, slope=slope, onsets=()) * 10 ** (decibels[shape] / 20) + 0.1).astype(np.float32)
    assert [len(sound) for sound in split_at_silence(audio, 0.3)] == [pytest.approx(96000, abs=3200)]


def test_an_offset_alone_is_silence():
    assert not list(split_at_silence(np.full(16000, 0.1, np.float32), 0.3))


class StandIn:
    """Behaves as `desed.download` 1.3.8 does, with a local data folder for Zenodo and YouTube."""

    def __init__(self, source):
        self.source, self.fetched, self.interrupts_at, self.error_page = source, [], None, None
        self.errors = {"weak_00002.wav": "ERROR: [youtube] abc: Video unavailable"}
        self.error_for_all = self.Pool = None

    def download_file_from_url(self, url, target_destination):
        Path(target_destination).write_text(self.error_page or "filename\tonset\toffset\tevent_label\n")

    def download_and_unpack_archive(self, url, destination_folder, archive_format="gztar"):
        if self.error_page and "zip" in self.error_page:
            raise shutil.ReadError("not a zip file")
        self.fetched.append(url)
        root = Path(destination_folder)
        if archive_format == "zip":
            for folder in self.source.glob("*/*/synthetic21_*"):
                shutil.copytree(folder, root / "dcase_synth" / folder.relative_to(self.source))
            return
        for split in ("weak", "test"):
            table_of(root, split).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(table_of(self.source, split), table_of(root, split))
        names = [path.name for path in audio_of(self.source, "unlabeled")]
        (root / "metadata/train/unlabel_in_domain.tsv").write_text("\n".join(["filename", *names]))

    def download_audioset_files(self, filenames, result_dir, n_jobs=1, chunk_size=10, missing_files_tsv=".."):
        Path(result_dir).mkdir(parents=True, exist_ok=True)
        shutil.rmtree("tmp/", ignore_errors=True)
        rows = []
        for name in filenames:
            error, clip = self.errors.get(name, self.error_for_all), next(self.source.rglob(name))
            if isinstance(error, Exception):
                raise error
            if name == self.interrupts_at:
                Path(result_dir, name).write_bytes(clip.read_bytes()[:500])
                raise KeyboardInterrupt
            rows.append([name, error] if error else [])
            if not error:
                self.fetched.append(shutil.copy(clip, Path(result_dir, name)).name)
        return pd.DataFrame(rows).dropna()


@pytest.fixture
def server(data, tmp_path, monkeypatch):
    stand_in, programs = StandIn(data), tmp_path / "bin"
    programs.mkdir()
    for program in ("ffmpeg", "ffprobe"):
        (programs / program).touch(0o755)
    monkeypatch.setenv("PATH", str(programs))
    monkeypatch.setitem(sys.modules, "desed", SimpleNamespace(download=stand_in))
    monkeypatch.chdir(tmp_path)
    return stand_in


def test_a_download_resumes_lists_what_is_gone_and_spares_the_working_folder(server, tmp_path, capsys):
    (tmp_path / "tmp").mkdir()
    server.interrupts_at = "unlabeled_00004.wav"
    assert cli(capsys, "data", "download", "desed").status == 130
    server.interrupts_at = None
    status, _, err = cli(capsys, "data", "download", "desed")
    assert status == 0 and "weak: 1 clips could not be had" in err
    missing = (tmp_path / "desed/missing_clips.tsv").read_text()
    assert missing == "filename\tsplit\tcause\nweak_00002.wav\tweak\tERROR: Video unavailable\n"
    assert len(server.fetched) == len(set(server.fetched)) == 2 + 35
    assert not dcase_lgc.check_data("desed").faults
    assert {path.name for path in tmp_path.iterdir()} == {"bin", "desed", "tmp"}


def test_a_download_without_ffprobe_fetches_nothing(server, tmp_path, capsys):
    (tmp_path / "bin/ffprobe").unlink()
    status, _, err = cli(capsys, "data", "download", "desed")
    assert status == 1 and "ffprobe: not on the PATH" in err and not server.fetched


@pytest.mark.parametrize(
    "error",
    [
        "Sign in to confirm you're not a bot",
        "Video unavailable. This content isn't available, try again later.",
        "HTTP Error 403: Forbidden",
        "Video unavailable",
        RuntimeError("Format not recognised"),
    ],
)
def test_a_blocked_download_gives_the_cause_and_goes_on_later(server, error, capsys):
    server.error_for_all = error
    status, _, err = cli(capsys, "data", "download", "desed")
    assert status == 1 and str(error) in " ".join(err.split())
    server.error_for_all = None
    assert dcase_lgc.download_data("desed") == {"weak": ["weak_00002.wav"], "unlabeled": [], "test": []}


def test_a_block_midway_ends_the_download_early(server, tmp_path, monkeypatch):
    monkeypatch.setattr("dcase_lgc.data.download.CLIPS_AT_A_TIME", 4)
    server.errors = {f"unlabeled_{number:05}.wav": "HTTP Error 429" for number in range(12)}
    with pytest.raises(RunError, match="4 clips failed, most of them with: HTTP Error 429"):
        dcase_lgc.download_data("desed")
    assert (tmp_path / "desed/missing_clips.tsv").read_text().count("not tried") == 8 + 12


@pytest.mark.parametrize("page", ["<html>No file</html>", '{"status": 429}', "Bad Gateway", "<p>no zip</p>"])
def test_an_error_page_is_never_kept_and_an_edited_table_always(server, page, tmp_path):
    root = tmp_path / "desed"
    server.error_page = page
    with pytest.raises(RunError, match="the server sent something other than"):
        dcase_lgc.download_data(root, strong_real=True)
    assert not table_of(root, "strong").exists()
    server.error_page = None
    dcase_lgc.download_data(root)
    edited = table_of(root, "test").read_text().replace("Hiss", "Steam").replace("\t", ";")
    table_of(root, "test").write_text(edited)
    for split in ("weak", "strong"):
        table_of(root, split).write_text(page)
    dcase_lgc.download_data(root, strong_real=True)
    assert table_of(root, "test").read_text() == edited
    assert all(table_of(root, split).read_text().startswith("filename") for split in ("weak", "strong"))


def test_downloading_without_the_extra_says_how_to_get_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "desed", None)
    with pytest.raises(UserError, match=r"-e '.\[download\]"):
        dcase_lgc.download_data(tmp_path)


def test_desed_and_its_workers_start_without_the_names_that_python_dropped(tmp_path):
    (tmp_path / "desed").mkdir()
    (tmp_path / "desed/__init__.py").write_text("from . import download")
    (tmp_path / "desed/download.py").write_text("""
from asyncio import FastChildWatcher
from multiprocessing import Pool
import pandas, pkg_resources

def fetch(name):
    return [name, "Video unavailable"]

def download_audioset_files(names, folder, n_jobs, missing_files_tsv):
    with Pool(n_jobs) as pool:
        return pandas.DataFrame(pool.map_async(fetch, names).get(30))
""")
    script = """
import asyncio, pathlib
from dcase_lgc import outdated
from dcase_lgc.data.download import _fetch_round
print(*_fetch_round(outdated.load("desed").download, [pathlib.Path("a.wav")], 2).values())
assert not hasattr(asyncio, "FastChildWatcher")
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, stdout=subprocess.PIPE, text=True, check=True)
    assert done.stdout == "Video unavailable\n"
