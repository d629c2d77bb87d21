"""Training from a cold cache on hours of audio: as one file, as 10 s files, and ten times as much in long files.

The audio is noise, with a labelled event in every 10 s. Each run takes 20 steps of `small`, and validates and tunes.
"""

from pathlib import Path

import numpy as np
import soundfile
from harness import parser_for, python, report, scratch

RATE, PIECE_SECONDS = 16000, 10


def write_recordings(folder: Path, files: int, pieces: int) -> None:
    rng = np.random.default_rng(0)
    folder.mkdir()
    for number in range(files):
        with soundfile.SoundFile(folder / f"{number}.wav", "w", RATE, 1) as file:
            for _ in range(pieces):
                file.write(rng.integers(-3000, 3000, PIECE_SECONDS * RATE, np.int16))
        onsets = PIECE_SECONDS * np.arange(pieces) + rng.uniform(0, 8, pieces)
        rows = [f"{onset:.3f}\t{onset + 1:.3f}\t{rng.choice(['Owl', 'Frog'])}\n" for onset in onsets]
        (folder / f"{number}.txt").write_text("".join(rows))


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--hours", type=float, default=10)
    arguments, figures = parser.parse_args(), {}
    pieces = round(arguments.hours * 3600 / PIECE_SECONDS)
    for title, shape in {"one file": (1, pieces), "short files": (pieces, 1), "ten times": (10, pieces)}.items():
        with scratch() as folder:
            write_recordings(folder / "data", *shape)
            options = ["--data", folder / "data", "--out", folder / "run", "--set", "training.n_steps=20"]
            done = python("-m", "dcase_lgc", "train", "baseline", "small", *options)
        figures |= {f"{title}: seconds": done.seconds, f"{title}: peak GB": done.gigabytes}
    report(figures, arguments.json)


if __name__ == "__main__":
    main()
