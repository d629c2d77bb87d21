"""`data mix` and `data download`."""

import os
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import soundfile
from support import audio_of, cli, table_of

import dcase_lgc
from dcase_lgc import UserError
from dcase_lgc.config.layout import AUDIO
from dcase_lgc.data.annotations import read_events
from dcase_lgc.data.bank import split_at_silence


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
        for clip, onset, offset, label, _ in events.drop_duplicates("clip", keep=False).to_numpy():
            audio, _ = soundfile.read(
                root / AUDIO[split] / f"{clip}.wav", start=int(onset * 16000), stop=int(offset * 16000)
            )
            assert np.abs(np.fft.rfft(audio)).argmax() * 16000 / len(audio) == pytest.approx(allowed[label], rel=0.15)
        assert set(events["event_label"]) == {"Low hum", "Pfiff ü"}


def test_recordings_are_cut_at_their_pauses():
    audio = np.repeat(np.array([0, 1, 0, 1, 0, 0, 0, 1, 0], np.float32), 3200)
    assert [len(sound) for sound in split_at_silence(audio, 0.3)] == [3 * 3200, 4000]


def test_a_bank_that_is_too_thin_and_a_folder_in_use(bank, tmp_path):
    shutil.copy(bank / "Low hum/150.flac", bank / "Low hum/300.flac")
    with pytest.raises(UserError, match="Low hum: 2 usable recordings"):
        dcase_lgc.mix_data(bank, tmp_path / "set")
    with pytest.raises(UserError, match="already exists"):
        dcase_lgc.mix_data(bank, bank)
    assert not (tmp_path / "set").exists()


class StandIn:
    """Behaves as `desed.download` 1.3.8 does, with a local data folder for Zenodo and YouTube."""

    def __init__(self, source):
        self.source, self.fetched, self.gone, self.fails_after = source, [], {"weak_00002.wav"}, None

    def download_and_unpack_archive(self, url, destination_folder, archive_format="gztar"):
        assert archive_format == "zip"
        self.fetched.append(url)
        for folder in self.source.glob("*/*/synthetic21_*"):
            shutil.copytree(folder, Path(destination_folder, "dcase_synth", folder.relative_to(self.source)))

    def download_audioset_data(
        self,
        dataset_folder,
        weak=True,
        unlabel_in_domain=True,
        validation=True,
        audioset=False,
        n_jobs=3,
        chunk_size=10,
    ):
        root = Path(dataset_folder)
        for split in ("weak", "test"):
            table_of(root, split).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(table_of(self.source, split), table_of(root, split))
        (root / "metadata/train/unlabel_in_domain.tsv").write_text(
            "\n".join(["filename", *(p.name for p in audio_of(self.source, "unlabeled"))])
        )
        os.makedirs("missing_files", exist_ok=True)  # noqa: PTH103
        for split in ("weak", "unlabeled", "test"):
            (root / AUDIO[split]).mkdir(parents=True, exist_ok=True)
            for clip in audio_of(self.source, split):
                target = root / AUDIO[split] / clip.name
                if not target.exists() and clip.name not in self.gone:
                    if clip.name == self.fails_after:
                        target.write_bytes(clip.read_bytes()[:500])
                        raise KeyboardInterrupt
                    self.fetched.append(shutil.copy(clip, target).name)
            shutil.rmtree("tmp/", ignore_errors=True)


def test_a_download_resumes_lists_what_is_gone_and_spares_the_working_folder(data, tmp_path, monkeypatch, capsys):
    server = StandIn(data)
    monkeypatch.setitem(sys.modules, "desed", SimpleNamespace(download=server))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tmp").mkdir()
    server.fails_after = "unlabeled_00004.wav"
    assert cli(capsys, "data", "download", "desed").status == 130
    server.fails_after = None
    status, _, err = cli(capsys, "data", "download", "desed")
    assert status == 0 and "weak: 1 clips could not be had" in err
    assert (tmp_path / "desed/missing_clips.tsv").read_text() == "filename\tsplit\nweak_00002.wav\tweak\n"
    assert len(server.fetched) == len(set(server.fetched)) == 1 + 35
    assert not dcase_lgc.check_data("desed").faults
    assert {path.name for path in tmp_path.iterdir()} == {"desed", "tmp"}


def test_downloading_without_the_extra_says_how_to_get_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "desed", None)
    with pytest.raises(UserError, match=r"\[download\]"):
        dcase_lgc.download_data(tmp_path)
