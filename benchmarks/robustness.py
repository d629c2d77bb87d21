"""Event F1 of `predict` on a test split that is cut short, silenced or band-limited, without and with the repairs.

python benchmarks/robustness.py RUN ROOT [--clips N] [--only WORD]
"""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile
import soxr
from scipy import signal

from dcase_lgc import Predictor
from dcase_lgc.config.layout import AUDIO, TABLES
from dcase_lgc.data.annotations import merge_overlaps, read_events
from dcase_lgc.evaluation.counts import Counter
from dcase_lgc.evaluation.decoding import decode
from dcase_lgc.evaluation.reference import Reference

RATE, FRAME = 16000, 1024
# Audio, its rate, and which of the clip's samples can still be judged.
Damage = Callable[[np.ndarray, np.random.Generator], tuple[np.ndarray, int, np.ndarray]]


def cut(shortest: float, longest: float) -> Damage:
    def damage(audio: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, int, np.ndarray]:
        kept = np.arange(len(audio)) < rng.uniform(shortest, longest) * RATE
        return audio[kept], RATE, kept

    return damage


def silenced(shortest: float, longest: float) -> Damage:
    def damage(audio: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, int, np.ndarray]:
        length = int(rng.uniform(shortest, longest) * RATE)
        kept = np.ones(len(audio), bool)
        kept[rng.integers(len(audio) - length + 1) :][:length] = False
        return audio * kept, RATE, kept | (longest < 0.5)

    return damage


def resampled(rate: int) -> Damage:
    return lambda audio, _: (soxr.resample(audio, RATE, rate), rate, np.ones(len(audio), bool))


def low_passed(audio: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, int, np.ndarray]:
    sections = signal.butter(rng.integers(4, 13), rng.uniform(3400, 7000), fs=48000, output="sos")
    return signal.sosfilt(sections, soxr.resample(audio, RATE, 48000)), 48000, np.ones(len(audio), bool)


DAMAGES: dict[str, Damage] = {
    "Cut to 0.5 to 2 s": cut(0.5, 2),
    "Cut to 2 to 9.9 s": cut(2, 9.9),
    "Silence of 0.02 to 0.45 s": silenced(0.02, 0.45),
    "Silence of 0.6 to 8 s": silenced(0.6, 8),
    "Saved at 8 kHz": resampled(8000),
    "Saved at 11.025 kHz": resampled(11025),
    "Low-passed at 3.4 to 7 kHz": low_passed,
    "Saved at 44.1 kHz": resampled(44100),
}


def within(events: pd.DataFrame, kept: dict[str, np.ndarray]) -> pd.DataFrame:
    """The parts of the events that are left, if they fill a frame."""
    rows = []
    for clip, onset, offset, label in events.itertuples(index=False):
        edges = np.flatnonzero(np.diff(kept[clip], prepend=False, append=False)).reshape(-1, 2) / RATE
        rows += [(clip, max(onset, start), min(offset, end), label) for start, end in edges]
    parts = pd.DataFrame(rows, columns=events.columns)
    return parts[parts["offset"] - parts["onset"] > FRAME / RATE]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("root", type=Path)
    parser.add_argument("--clips", type=int)
    parser.add_argument("--only", default="")
    arguments = parser.parse_args()
    paths = sorted((arguments.root / AUDIO["test"]).glob("*.wav"))[: arguments.clips]
    events = merge_overlaps(read_events(arguments.root / TABLES["test_tsv"]).labels)
    events = events[events["clip"].isin([path.stem for path in paths])]
    predictors = [Predictor(arguments.run, settings={"data.repair": repair}) for repair in (False, True)]
    untouched, repaired = (predictor.predict(*paths).scores for predictor in predictors)
    changed = sum(not np.array_equal(repaired.clips[c].values, s.values) for c, s in untouched.clips.items())
    print(f"The repairs change {changed} of {len(paths)} untouched clips.")
    print("| Audio | Untouched | Without | With |\n|---|---|---|---|")
    for name, damage in DAMAGES.items():
        if arguments.only in name:
            with tempfile.TemporaryDirectory() as folder:
                kept, rng = {}, np.random.default_rng(0)
                for path in paths:
                    audio, rate, kept[path.stem] = damage(soundfile.read(path)[0], rng)
                    soundfile.write(Path(folder, path.name), audio.clip(-1, 1), rate)
                found = [predictor.predict(folder).scores for predictor in predictors]
            counter = Counter(Reference(within(events, kept), dict.fromkeys(kept, 10.0)))
            figures = [counter.event_f1(within(decode(s, [0.5])[0], kept)).value() for s in (untouched, *found)]
            print(f"| {name} | {' | '.join(f'{figure:.2f}' for figure in figures)} |", flush=True)


if __name__ == "__main__":
    main()
