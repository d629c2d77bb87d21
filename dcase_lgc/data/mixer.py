"""Soundscapes with exact labels, mixed from isolated sounds and written in DESED's layout."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import soundfile
import soxr

from dcase_lgc.config.layout import AUDIO, TABLES
from dcase_lgc.console import progress_bar
from dcase_lgc.data.annotations import EVENT_HEADER
from dcase_lgc.data.audio import Samples
from dcase_lgc.data.tables import format_table
from dcase_lgc.files import write_text

RATE = 16000
EVENTS_PER_SECOND = 0.3
SPEEDS = (0.88, 1.12)
# The unlabelled clips' events, which no conf names: a bench can train on them to see how much there is to gain.
HIDDEN_LABELS = "metadata/train/unlabel_in_domain_truth.tsv"
# Closer events of one class would sound, and be scored, as one.
SMALLEST_GAP_SECONDS = 0.3
_FADE_SAMPLES = 80

Event = tuple[float, float, str]


@dataclass(frozen=True)
class Acoustics:
    signal_to_noise_db: tuple[float, float] = (5, 25)
    room_share: float = 0.5
    """Of the clips, those that are reverberant."""
    colouring_db: float = 0
    """How far a random equaliser may raise or lower a band."""


@dataclass(frozen=True)
class Pool:
    """What one split is mixed from."""

    sounds: Mapping[str, Sequence[Samples]]
    backgrounds: Sequence[Samples] = field(default_factory=list)
    acoustics: Acoustics = Acoustics()


def _loudness(audio: np.ndarray) -> float:
    return max(float(np.sqrt(np.mean(audio**2))), 1e-9)


def _one_of(sounds: Sequence[Samples], rng: np.random.Generator) -> Samples:
    return sounds[int(rng.integers(len(sounds)))]


def _stretch_of(audio: np.ndarray, length: int, rng: np.random.Generator) -> np.ndarray:
    return audio[rng.integers(max(0, len(audio) - length) + 1) :][:length]


def _bed(pool: Pool, length: int, rng: np.random.Generator) -> np.ndarray:
    """Unit-loudness background: a recording, or noise between white and brown."""
    if pool.backgrounds and rng.random() < 0.8:
        recording = _one_of(pool.backgrounds, rng)
        bed = np.resize(_stretch_of(recording, length, rng), length)
    else:
        slope = (1 + np.fft.rfftfreq(length, 1 / RATE) / 60) ** -rng.random()
        bed = np.fft.irfft(slope * (rng.standard_normal(len(slope)) + 1j * rng.standard_normal(len(slope))), length)
    return bed / _loudness(bed)


def _reverberate(audio: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    decay_samples = int(rng.uniform(0.08, 0.35) * RATE)
    echoes = rng.standard_normal(decay_samples) * np.geomspace(1, 1e-3, decay_samples)
    size = len(audio) + RATE
    tail = np.fft.irfft(np.fft.rfft(audio, size) * np.fft.rfft(echoes / np.linalg.norm(echoes), size), size)
    return audio + rng.uniform(0.1, 0.7) * tail[: len(audio)]


def _colour(audio: np.ndarray, most_db: float, rng: np.random.Generator) -> np.ndarray:
    octaves = np.log2(np.maximum(np.fft.rfftfreq(len(audio), 1 / RATE), 1) / 125)
    gains_db = np.interp(octaves, np.arange(7), rng.uniform(-most_db, most_db, 7))
    return np.fft.irfft(np.fft.rfft(audio) * 10 ** (gains_db / 20), len(audio))


def mix_clip(pool: Pool, seconds: int, turn: int, rng: np.random.Generator) -> tuple[np.ndarray, list[Event]]:
    """One soundscape. Its first event's class is decided by `turn`, so that even a small split has every class."""
    length, labels, acoustics = seconds * RATE, sorted(pool.sounds), pool.acoustics
    events: list[Event] = []
    foreground = np.zeros(length)
    count = max(rng.poisson(EVENTS_PER_SECOND * seconds), turn < len(labels)) if labels else 0
    for index in range(count):
        label = labels[rng.integers(len(labels)) if index else turn % len(labels)]
        stretch = _stretch_of(_one_of(pool.sounds[label], rng), int(rng.uniform(0.25, 0.6) * length), rng)
        sound = soxr.resample(stretch, rng.uniform(*SPEEDS), 1, "LQ")
        start = int(rng.integers(length - len(sound)))
        onset, offset = round(start / RATE, 3), round((start + len(sound)) / RATE, 3)
        if any(name == label and max(on - offset, onset - off) < SMALLEST_GAP_SECONDS for on, off, name in events):
            continue
        edge = np.minimum(np.arange(len(sound)), np.arange(len(sound))[::-1])
        gain = 10 ** (rng.uniform(*acoustics.signal_to_noise_db) / 20) / _loudness(sound)
        foreground[start : start + len(sound)] += gain * sound * np.minimum(1, edge / _FADE_SAMPLES)
        events.append((onset, offset, label))
    audio = _bed(pool, length, rng)
    audio += _reverberate(foreground, rng) if rng.random() < acoustics.room_share else foreground
    if acoustics.colouring_db:
        audio = _colour(audio, acoustics.colouring_db, rng)
    return audio * rng.uniform(0.1, 0.9) / max(np.abs(audio).max(), 1e-9), sorted(events)


def write_set(root: Path, pools: Mapping[str, Pool], sizes: Mapping[str, int], seconds: int, seed: int) -> None:
    with progress_bar("Mixing", sum(sizes.values())) as advance:
        for number, (split, size) in enumerate(sizes.items()):
            (root / AUDIO[split]).mkdir(parents=True)
            clips = {}
            for turn in range(size):
                name = f"{split}_{turn:05}.wav"
                audio, clips[name] = mix_clip(pools[split], seconds, turn, np.random.default_rng([seed, number, turn]))
                soundfile.write(root / AUDIO[split] / name, audio, RATE)
                advance()
            table = HIDDEN_LABELS if split == "unlabeled" else TABLES[f"{split}_tsv"]
            write_text(root / table, format_table(_tag_rows(clips) if split == "weak" else _event_rows(clips)))


def _tag_rows(clips: Mapping[str, list[Event]]) -> list[Sequence[object]]:
    tags = [(name, ",".join(sorted({label for *_, label in events}))) for name, events in clips.items()]
    return [("filename", "event_labels"), *tags]


def _event_rows(clips: Mapping[str, list[Event]]) -> list[Sequence[object]]:
    rows: list[Sequence[object]] = [EVENT_HEADER]
    for name, events in clips.items():
        rows += [(name, *event) for event in events] if events else [(name, "", "", "")]
    return rows
