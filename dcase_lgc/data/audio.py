"""The one audio reader: any format that libsndfile knows, as mono at the rate asked for."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile
import soxr
from numpy.typing import NDArray

from dcase_lgc.console import progress_bar
from dcase_lgc.errors import Problems, UserError
from dcase_lgc.files import plain

READABLE = (".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff", ".au", ".caf", ".w64", ".rf64")
# Listed as audio too, so that such a file is named as unreadable and never silently passed over.
SUFFIXES = (*READABLE, ".m4a", ".aac", ".wma", ".mp4", ".webm", ".amr")
BLOCK_FRAMES = 2**18
# Programs that write to a pipe put a huge placeholder where the length belongs.
_PLACEHOLDER_LENGTH = 0x7FFF0000

Samples = NDArray[np.float32]


@dataclass(frozen=True, slots=True)
class AudioFile:
    path: Path
    rate: int
    frames: int
    channels: int
    size: int
    modified: int

    @property
    def seconds(self) -> float:
        return self.frames / self.rate

    def samples_at(self, rate: int) -> int:
        return round(self.frames * rate / self.rate)


def clip_id(filename: str) -> str:
    """A clip's name without its audio suffix: what joins tables, audio files and score files."""
    name = plain(filename).replace("\\", "/").removeprefix("./")
    stem, suffix = os.path.splitext(name)
    return stem if suffix.lower() in SUFFIXES else name


def find_audio(folder: Path) -> list[str]:
    """The audio files at or below `folder`, as sorted relative names. Hidden ones are passed over."""
    names = []
    for parent, folders, files in os.walk(folder, followlinks=True):
        # Scaper keeps each soundscape's isolated sources in a folder beside it.
        scapes = {f"{os.path.splitext(name)[0]}_events" for name in files} if folders else set()
        folders[:] = [name for name in folders if not name.startswith(".") and name not in scapes]
        prefix = "" if parent == str(folder) else Path(parent).relative_to(folder).as_posix() + "/"
        names += [prefix + name for name in files if name.lower().endswith(SUFFIXES) and not name.startswith(".")]
    return sorted(names)


@contextmanager
def _opened(path: Path) -> Iterator[soundfile.SoundFile]:
    if not path.is_file():
        raise UserError(f"{path}: no such audio file.")
    try:
        with soundfile.SoundFile(path) as file:
            if not file.frames:
                raise UserError(f"{path}: holds no samples. Replace or remove it.")
            lengths = re.search(r"(?:data|SSND) : (\d+) \(should be (\d+)\)", file.extra_info)
            if lengths and int(lengths[2]) + 1 < int(lengths[1]) < _PLACEHOLDER_LENGTH:
                raise UserError(f"{path}: truncated, with {lengths[2]} of {lengths[1]} bytes. Replace or remove it.")
            yield file
    except soundfile.LibsndfileError as error:
        cause = f"not readable as audio ({error.error_string.rstrip('.')})" if path.stat().st_size else "empty"
        raise UserError(f"{path}: {cause}. Remove it, or convert it to WAV, FLAC, Ogg or MP3.") from None


def _mono_blocks(path: Path, file: soundfile.SoundFile) -> Iterator[Samples]:
    while len(block := file.read(BLOCK_FRAMES, dtype="float32", always_2d=True)):
        mono = block[:, 0] if file.channels == 1 else block @ np.full(file.channels, 1 / file.channels, np.float32)
        if not np.isfinite(mono).all():
            raise UserError(f"{path}: holds NaN or infinite samples. Replace or remove it.")
        yield mono


def probe(path: Path) -> AudioFile:
    """Check a file and describe it. Integer WAV can hide no fault past its header, so only others are decoded."""
    with _opened(path) as file:
        is_simple = file.format in ("WAV", "WAVEX") and file.subtype.startswith("PCM")
        frames = file.frames if is_simple else sum(map(len, _mono_blocks(path, file)))
        status = path.stat()
        return AudioFile(path, file.samplerate, frames, file.channels, status.st_size, status.st_mtime_ns)


def probe_all(paths: Mapping[str, Path], problems: Problems, title: str = "Checking audio") -> dict[str, AudioFile]:
    """The files that can be read. The others are named in `problems`."""
    files = {}
    with progress_bar(title, len(paths)) as advance:
        for name, path in paths.items():
            with problems.gather():
                files[name] = probe(path)
            advance()
    return files


def stream_audio(path: Path, rate: int) -> Iterator[Samples]:
    """Yield a recording block by block, so that memory doesn't grow with its length."""
    with _opened(path) as file:
        if file.samplerate == rate:
            yield from _mono_blocks(path, file)
            return
        resampler = soxr.ResampleStream(file.samplerate, rate, 1)
        for block in _mono_blocks(path, file):
            yield resampler.resample_chunk(block)
        yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)


def read_audio(path: Path, rate: int) -> Samples:
    return np.concatenate(list(stream_audio(path, rate)))


def pad_to(audio: Samples, length: int) -> Samples:
    return np.pad(audio, (0, length - len(audio))) if len(audio) < length else audio
