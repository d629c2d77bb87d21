"""`predict` with the full-size CRNN on both back ends, side by side with an earlier release's source.

A 10 s file, an hour of 44.1 kHz stereo and a folder of clips, each from the command to its events. The best of
several runs counts. Run it on a quiet machine, and without OMP_NUM_THREADS.
"""

import os
from contextlib import chdir
from pathlib import Path

from harness import Process, parser_for, python, report, scratch
from inference import write_recording

import dcase_lgc
from dcase_lgc.config.layout import AUDIO
from dcase_lgc.data.demo import synthesise

SIZES = {"synth": 12, "weak": 14, "unlabeled": 24, "synth_val": 10, "test": 200}


def command(source: Path, *arguments: object) -> Process:
    with chdir(source):  # `-m` looks there first
        return python("-m", "dcase_lgc", *arguments)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("release", type=Path, help="a folder that holds the earlier release's dcase_lgc/")
    parser.add_argument("--minutes", type=int, default=60)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    release, ours, figures = arguments.release.absolute(), Path(dcase_lgc.__file__).parents[1], {}
    os.environ.pop("PYTHONPATH", None)
    with scratch() as folder:
        synthesise(data := folder / "data", SIZES, seconds=10)
        # The release trains it, since it couldn't open a newer checkpoint.
        settings = ["--set", "training.n_steps=1", "--set", "training.test=false"]
        command(release, "train", "baseline", "--data", data, "--out", folder / "run", *settings)
        model, exported = folder / "run/best.ckpt", folder / "model.onnx"
        figures["export_seconds"] = command(ours, "export", model, "--out", exported).seconds
        clips = sorted((data / AUDIO["test"]).iterdir())
        write_recording(folder / "short.wav", clips, 1)
        write_recording(folder / "long.wav", clips, 6 * arguments.minutes)
        sides = {"release": (release, model), "torch": (ours, model), "onnx": (ours, exported)}
        for case, audio in {
            "short": folder / "short.wav",
            "long": folder / "long.wav",
            "clips": clips[0].parent,
        }.items():
            runs: dict[str, list[Process]] = {side: [] for side in sides}
            for _ in range(arguments.repeats):
                for side, (source, given) in sides.items():
                    runs[side].append(command(source, "predict", given, "--audio", audio))
            for side, best in ((side, min(each)) for side, each in runs.items()):
                figures |= {f"{case}_{side}_seconds": best.seconds, f"{case}_{side}_megabytes": 1000 * best.gigabytes}
                if side != "release":
                    figures[f"{case}_{side}_speedup"] = min(runs["release"]).seconds / best.seconds
    report(figures, arguments.json)


if __name__ == "__main__":
    main()
