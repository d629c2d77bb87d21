"""Every figure that matters on a GPU: steps and their memory beside the checkout's, and a run of DESED's size.

The data is made up, and takes 10 GB of the temporary folder with its cache. The run is in bfloat16 from a cold cache.
It lasts `--epochs`, and the rest of 200 are counted as its median epoch. To try the script on a CPU:

    python benchmarks/gpu.py --conf small --share 0.01 --epochs 3
"""

import json
import statistics
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from harness import parser_for, python, report, scratch, seconds_of
from step import BF16, GPU_SIZES, device_name, time_sides
from stepping import SIZES, make_data

import dcase_lgc
from dcase_lgc.training.epochs import EpochManager
from dcase_lgc.training.plan import Plan
from dcase_lgc.training.validation import Validator

DESED = {"synth": 10_000, "weak": 1578, "unlabeled": 14_412, "synth_val": 2500, "test": 1168}


def time_run(data: Path, confs: list[str], epochs: int) -> dict[str, float]:
    spans: dict[str, list[tuple[float, float]]] = defaultdict(list)

    @contextmanager
    def timing(owner: type, name: str) -> Iterator[None]:
        original = getattr(owner, name)

        def timed(*arguments: Any, **options: Any) -> Any:
            start, result = time.perf_counter(), original(*arguments, **options)
            spans[name].append((start, time.perf_counter()))
            return result

        with patch.object(owner, name, timed):
            yield

    settings = BF16 | {"training.n_epochs": epochs, "training.validation_interval": 1}
    settings |= {"training.compile": "always"} if torch.cuda.is_available() else {}
    with timing(Plan, "assemble"), timing(Validator, "figures"), timing(EpochManager, "on_train_epoch_end"):
        whole = seconds_of(
            lambda: dcase_lgc.train("baseline", *confs, data=data, out=data.parent / "run", settings=settings)
        )
    (began, assembled), ends = spans["assemble"][0], [end for _, end in spans["on_train_epoch_end"]]
    epoch = statistics.median(after - before for before, after in pairwise(ends))
    return {
        "filling_the_cache_seconds": assembled - began,
        "first_epoch_seconds": ends[0] - assembled,
        "epoch_seconds": epoch,
        "validation_seconds": statistics.median(end - start for start, end in spans["figures"]),
        "minutes_for_200_epochs": (whole + (200 - epochs) * epoch) / 60,
    }


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--epochs", type=int, default=10, choices=range(2, 201), metavar="2..200")
    parser.add_argument("--share", type=float, default=1, help="of DESED's clips")
    parser.add_argument("--conf", action="append", default=[], help="merged last on every side, such as small")
    parser.add_argument("--capture-step", action="store_true", help="also time training.capture: step")
    parser.add_argument("--run", type=Path, help="time the run on a data folder; the benchmark calls itself so")
    arguments = parser.parse_args()
    if arguments.run:
        print(json.dumps(time_run(arguments.run, arguments.conf, arguments.epochs)))
        return
    yardstick, *hosts = ("peer", "official", "built_in") if arguments.baseline else ("plain", "built_in")
    with scratch() as folder:
        data = make_data(folder / "data", GPU_SIZES if torch.cuda.is_available() else SIZES)
        others = ["bf16", "lgc", "fdy", "uncompiled", *["bf16_capturing_more"] * arguments.capture_step]
        sides = time_sides([yardstick, *hosts, *others], data, arguments.baseline, arguments.conf)
    with scratch() as folder:
        data = make_data(folder / "data", {split: round(arguments.share * size) for split, size in DESED.items()})
        options = [f"--conf={conf}" for conf in arguments.conf]
        run = json.loads(
            python(__file__, "--run", data, "--epochs", arguments.epochs, *options).output.splitlines()[-1]
        )
    seconds = {side: figures["seconds"] for side, figures in sides.items()}
    figures = {
        "device": device_name(),
        "yardstick": "the checkout's own step" if arguments.baseline else "our network with every speed-up off",
        "speedup": seconds[yardstick] / max(seconds[host] for host in hosts),
        "speedup_in_bf16": seconds[yardstick] / seconds["bf16"],
        "lgc_in_baseline_steps": seconds["lgc"] / seconds["built_in"],
        "fdy_in_baseline_steps": seconds["fdy"] / seconds["built_in"],
        **run,
        **{f"{side}_{unit}": value for side, each in sides.items() for unit, value in each.items()},
    }
    report(figures, arguments.json)


if __name__ == "__main__":
    main()
