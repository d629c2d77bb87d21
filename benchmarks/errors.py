"""`errors` on 1,168 clips, from the start of the command: one run, two runs, and the same audio as one recording."""

import shutil
from pathlib import Path

import numpy as np
import soundfile
from harness import as_one_recording, made_up_system, parser_for, python, report, scratch

import dcase_lgc
from dcase_lgc.config.layout import AUDIO, TABLES
from dcase_lgc.evaluation.reference import Reference
from dcase_lgc.evaluation.scores import write_scores

RATE = 16000


def write_data(root: Path, reference: Reference) -> Path:
    """The audio is noise, which compresses worst. Returns the table."""
    rng, table = np.random.default_rng(0), root / TABLES["test_tsv"]
    (root / AUDIO["test"]).mkdir(parents=True)
    for clip, seconds in reference.durations.items():
        with soundfile.SoundFile(root / AUDIO["test"] / f"{clip}.wav", "w", RATE, 1) as file:
            for _ in range(round(seconds / 10)):
                file.write(rng.integers(-3000, 3000, 10 * RATE, np.int16))
    reference.write(table.parent)
    return (table.parent / "reference.tsv").rename(table)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--clips", type=int, default=1168)
    arguments, figures = parser.parse_args(), {}
    systems = [made_up_system(arguments.clips, 10, seed) for seed in (0, 1)]
    for title, chosen in {
        "1 run": systems[:1],
        "2 runs": systems,
        "1 recording": [as_one_recording(*systems[0])],
    }.items():
        with scratch() as folder:
            table, runs = write_data(folder / "data", chosen[0][1]), [folder / name for name in "ab"[: len(chosen)]]
            for run, (scores, _) in zip(runs, chosen, strict=True):
                write_scores(scores, folder / "scores")
                dcase_lgc.evaluate_scores(folder / "scores", table, out=run)
                shutil.rmtree(folder / "scores")
            done = python("-m", "dcase_lgc", "errors", *runs, "--data", folder / "data", "--out", folder / "out")
            figures[f"{title}: seconds"], figures[f"{title}: peak GB"] = done.seconds, done.gigabytes
            figures[f"{title}: page MB"] = (folder / "out/errors.html").stat().st_size / 1e6
    report(figures, arguments.json)


if __name__ == "__main__":
    main()
