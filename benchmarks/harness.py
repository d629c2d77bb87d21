"""What the benchmarks share: made-up inputs, timers, and processes whose peak memory can be read."""

import argparse
import json
import logging
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter1d

from dcase_lgc.data.annotations import EVENT_COLUMNS, merge_overlaps
from dcase_lgc.evaluation.reference import Reference
from dcase_lgc.evaluation.scores import Scores, on_frame_grid

logging.getLogger("pytorch_lightning").disabled = logging.getLogger(
    "pytorch_lightning.utilities.rank_zero"
).disabled = True


def parser_for(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--baseline", default=os.environ.get("DESED_TASK_DIR"), help="a checkout of DESED_task")
    parser.add_argument("--json", action="store_true", help="print JSON")
    return parser


def report(figures: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print(json.dumps(figures, indent=2))
        return
    for name, value in figures.items():
        print(f"{name:<44}{f'{value:.4g}' if isinstance(value, float) else value}")


@contextmanager
def scratch() -> Iterator[Path]:
    """A folder for inputs and outputs, with a cold cache in it. The host is only ever the one named."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ["DCASE_LGC_CACHE"] = f"{folder}/cache"
        os.environ.pop("DESED_TASK_DIR", None)
        yield Path(folder)


def seconds_of(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


class Process(NamedTuple):
    seconds: float
    gigabytes: float
    output: str


def python(*arguments: object) -> Process:
    # A child's peak starts at its parent's, so a small go-between starts it and reads the figure.
    go_between = (
        "import resource, subprocess, sys; status = subprocess.call(sys.argv[1:]);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss); sys.exit(status)"
    )
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", go_between, sys.executable, *map(str, arguments)], capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(done.stderr)
    sys.stderr.writelines(line for line in done.stderr.splitlines(True) if "without compiling" in line)
    output, _, peak = done.stdout.rstrip().rpartition("\n")
    return Process(time.perf_counter() - start, int(peak) / (1e9 if sys.platform == "darwin" else 1e9 / 1024), output)


def made_up_system(clips: int, classes: int, seed: int = 0) -> tuple[Scores, Reference]:
    """Scores that find a reference's events about as well, and as often, as the baseline finds DESED's."""
    rng, labels = np.random.default_rng(0), [f"class_{index:03}" for index in range(classes)]
    names, count = [f"clip_{index:05}" for index in range(clips)], round(3.7 * clips)
    owners, kinds, onsets = (
        rng.integers(clips, size=count),
        rng.integers(classes, size=count),
        rng.uniform(0, 9.5, count),
    )
    offsets = np.minimum(10, onsets + 0.25 + rng.exponential(1.5, count))
    rng, logits = np.random.default_rng([1, seed]), np.full((clips, 156, classes), -7.0, np.float32)
    for clip, label, onset, offset in zip(owners, kinds, onsets, offsets, strict=True):
        logits[clip, int(onset / 0.064) : int(offset / 0.064) + 1, label] = rng.normal(2, 2.5)
    logits = gaussian_filter1d(logits + 6 * rng.standard_normal(logits.shape, np.float32), 3, axis=1)
    scores = {
        name: on_frame_grid(values, 0.064, 10) for name, values in zip(names, 1 / (1 + np.exp(-logits)), strict=True)
    }
    columns = (np.take(names, owners).tolist(), onsets.round(3), offsets.round(3), np.take(labels, kinds).tolist())
    events = merge_overlaps(pd.DataFrame(dict(zip(EVENT_COLUMNS, columns, strict=True))))
    return Scores(labels, scores), Reference(events, dict.fromkeys(names, 10.0))


def as_one_recording(scores: Scores, reference: Reference) -> tuple[Scores, Reference]:
    """The clips of `made_up_system`, end to end."""
    clip_seconds, events = float(next(iter(scores.clips.values())).times[-1]), reference.events
    starts = events["clip"].map({clip: index * clip_seconds for index, clip in enumerate(scores.clips)})
    moved = events.assign(clip="long", onset=events["onset"] + starts, offset=events["offset"] + starts)
    values, seconds = np.concatenate([values for _, values in scores.clips.values()]), len(scores.clips) * clip_seconds
    joined = Scores(scores.classes, {"long": on_frame_grid(values, scores.frame_seconds, seconds)})
    return joined, Reference(merge_overlaps(moved.round(3)), {"long": seconds})
