"""Every command at DESED's counts, with ten times the clips, and with ten times the classes.

Each runs in its own process, which also times the Python call inside it. Saved scores are of 10 s clips. Commands that
hear audio get 2 s clips and the small network, so that the network doesn't hide what surrounds it.
"""

import os
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
from harness import made_up_system, parser_for, python, report, scratch

from dcase_lgc.config.layout import AUDIO, TABLES
from dcase_lgc.data.annotations import EVENT_HEADER
from dcase_lgc.data.tables import format_table
from dcase_lgc.evaluation.outputs import Outputs, write_operating_points
from dcase_lgc.evaluation.scores import write_scores
from dcase_lgc.files import write_text


class Size(NamedTuple):
    listed: int
    scored: int
    classes: int


SIZES = {"usual": Size(14_000, 1168, 10), "clips": Size(140_000, 11_680, 10), "classes": Size(14_000, 1168, 100)}
META = """
submission: {name: Scale, abbreviation: S, authors: [{lastname: Last, firstname: First, email: first@example.org,
  corresponding: true, affiliation: {abbreviation: INST, institute: Institute, location: Place}}]}
"""
TIMED_COMMAND = """
import sys, time, dcase_lgc, dcase_lgc.cli
name = sys.argv.pop(1)
owner = dcase_lgc
if name == "predict":  # the command writes as it goes, through this in place of Predictor.predict
    from dcase_lgc.inference.writing import Collection
    owner, name = Collection, "write"
call = getattr(owner, name)
def timed(*arguments, **options):
    start, result = time.perf_counter(), call(*arguments, **options)
    print("call took", time.perf_counter() - start)
    return result
setattr(owner, name, timed)
dcase_lgc.cli.main()
"""


def write_data(root: Path, size: Size) -> None:
    """Each split is links to a few files of its own."""
    rng = np.random.default_rng(0)
    counts = {"synth": size.listed // 2, "weak": size.listed // 10, "unlabeled": size.listed * 2 // 5}
    for split, count in (counts | {"synth_val": size.scored, "test": size.scored}).items():
        paths = [root / AUDIO[split] / f"{split}_{index}.wav" for index in range(count)]
        paths[0].parent.mkdir(parents=True)
        for index, path in enumerate(paths):
            if index < 50:
                soundfile.write(path, rng.uniform(-1, 1, 32000) * np.repeat(rng.random(20), 1600), 16000)
            else:
                os.link(paths[index % 50], path)
        tags = [(path.name, f"class_{index % size.classes:03}") for index, path in enumerate(paths)]
        events = [EVENT_HEADER, *((name, 0.2, 0.7, label) for name, label in tags)]
        if table := TABLES.get(f"{split}_tsv"):
            write_text(root / table, format_table([("filename", "event_labels"), *tags] if split == "weak" else events))


def write_inputs(size: Size) -> None:
    write_data(Path("data"), size)
    for seed in (0, 1):
        scores, reference = made_up_system(size.scored, size.classes, seed)
        if seed:
            write_operating_points(Outputs.from_scores(scores), Path("detections"))
        else:
            write_scores(scores, Path("scores"))
    reference.write(Path())
    Path("meta.yaml").write_text(META)
    Path("report.pdf").write_bytes(b"%PDF-1.4\n")
    for index in range(4 * size.classes):
        path = Path(f"bank/class_{index // 4}/{index}.wav")
        path.parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(path, np.sin(np.arange(8000) * (0.1 + index / 200)), 16000)


def commands(size: Size) -> dict[str, str]:
    """By the name of the Python call."""
    truth, audio = "--reference reference.tsv --durations durations.tsv", f"--audio data/{AUDIO['test']}"
    short = "--set data.audio_max_len=2 --set training.n_steps=100"
    return {
        "check_data": "data check data",
        "mix_data": f"data mix bank mixed --clips {size.listed // 280}",
        "train": f"train baseline small --data data --out run {short}",
        "evaluate": "evaluate run --out result",
        "tune": "tune run",
        "predict": f"predict run {audio} --out events.tsv",
        "inspect": "inspect run --out pictures",
        "submit": f"submit run {audio} --meta meta.yaml --report report.pdf --out entry.zip",
        "evaluate_scores": f"evaluate --scores scores {truth} --conf baseline --out first",
        "evaluate_detections": f"evaluate --detections detections {truth} --out second",
        "compare": "compare first second",
    }


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--calls", nargs="+", default=list(commands(SIZES["usual"])))
    arguments, figures = parser.parse_args(), {}
    for name in arguments.sizes:
        with scratch() as folder:
            os.chdir(folder)
            write_inputs(SIZES[name])
            for call in arguments.calls:
                process = python("-c", TIMED_COMMAND, call, *commands(SIZES[name])[call].split())
                inside = float(process.output.partition("call took")[2].split()[0])
                line = f"{process.seconds:.1f} s, {inside:.1f} s in the call, {process.gigabytes:.2f} GB"
                figures[f"{name}: {call}"] = line
                print(f"{name}: {call}: {line}", file=sys.stderr)
            os.chdir(folder.parent)
    report(figures, arguments.json)


if __name__ == "__main__":
    main()
