"""The full-size training step at batch 48: the checkout's own against ours, each in its own process.

It runs on a GPU where there is one: the checkout then has the loader processes of its conf, and ours is compiled, as in
a long run. Without a checkout, the yardstick is our network with every speed-up off.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from harness import parser_for, python, report, scratch, seconds_of
from stepping import SIZES, Stopwatch, make_data, plan_for

from dcase_lgc.config.schema import Config
from dcase_lgc.features.linear import linear
from dcase_lgc.training import speed
from dcase_lgc.training.cluster import Cluster
from dcase_lgc.training.run import fit
from dcase_lgc.training.task import Task

STEP_GFLOP = 351
STEPS_OF_A_DESED_RUN = 200 * 118
# A GPU's steps must fit one epoch, or the checkout would be charged for starting its loader processes again.
GPU_SIZES = SIZES | {"synth": 1200, "weak": 1400, "unlabeled": 2400}
BF16 = {"training.precision": "bf16-mixed"}
SIDES: dict[str, tuple[list[str], dict[str, Any]]] = {
    "plain": ([], {"training.tuned": False, "training.compile": "never"}),
    "bf16": ([], BF16),
    "lgc": (["lgc"], {"hooks.prototypes.start": 0}),
    "fdy": (["fdy"], {}),
    "uncompiled": ([], {"training.compile": "never"}),
    "bf16_capturing_more": ([], BF16 | {"training.capture": "step"}),
}


class Meter(Stopwatch):
    """Also notes whether the last step ran compiled, and a GPU's peak memory less the resident features."""

    peak_before, resident = 0, 0

    def on_train_end(self, _: Any, module: Any) -> None:
        self.figures = {"seconds": self.seconds, "is_compiled": isinstance(module, Task) and module.compiler.is_on}
        if torch.cuda.is_available():
            self.figures["gigabytes"] = max(self.peak_before, torch.cuda.max_memory_allocated() - self.resident) / 1e9
            self.figures["reserved_gigabytes"] = (torch.cuda.memory_reserved() - self.resident) / 1e9

    def keep_features_on(self, *arguments: Any, original: Any = speed.keep_features_on) -> None:
        self.peak_before, before = torch.cuda.max_memory_allocated(), torch.cuda.memory_allocated()
        original(*arguments)
        self.resident = torch.cuda.memory_allocated() - before
        torch.cuda.reset_peak_memory_stats()


def time_side(side: str, data: Path, baseline: str | None, last_confs: list[str]) -> dict[str, float]:
    on_gpu = torch.cuda.is_available()
    warmup, steps, every = (24, 72, 12) if on_gpu else (1, 3, 1) if side in ("peer", "plain") else (3, 6, 1)
    meter, (confs, settings) = Meter(warmup, every), SIDES.get(side, ([], {}))
    settings = (
        {"training.num_workers": Config().training.num_workers, "training.compile": "always"} if on_gpu else {}
    ) | settings
    settings["training.n_steps"] = warmup + steps
    plan = plan_for(confs + last_confs, data, baseline if side in ("peer", "official") else None, settings)
    if side == "peer":
        from peer import build_peer, fit_peer, shimmed

        with shimmed(plan.host):
            fit_peer(build_peer(plan.host, plan.config, data), warmup + steps, meter)
    else:
        with patch.object(speed, "keep_features_on", meter.keep_features_on):
            fit(plan.assemble()[0], Cluster(), [meter])
    return meter.figures


def time_sides(sides: Sequence[str], data: Path, baseline: str | None, confs: Sequence[str] = ()) -> dict[str, Any]:
    """Each in a process of its own."""
    figures, options = {}, [f"--conf={conf}" for conf in confs] + ([f"--baseline={baseline}"] if baseline else [])
    for side in sides:
        process = python(__file__, "--side", side, data, *options)
        figures[side] = {"gigabytes": process.gigabytes} | json.loads(process.output.splitlines()[-1])
    return figures


def device_name() -> str:
    return torch.cuda.get_device_name() if torch.cuda.is_available() else f"{torch.get_num_threads()} CPU threads"


def matrix_product_gflops() -> float:
    square = torch.randn(4096, 4096, device="cuda" if torch.cuda.is_available() else "cpu")
    return 2 * 4096**3 / min(seconds_of(lambda: float(linear(square, square)[0, 0])) for _ in range(5)) / 1e9


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--bf16", action="store_true", help="also time bf16-mixed, which is no part of the ratio")
    parser.add_argument("--side", nargs=2, help="time one side on a data folder; the benchmark calls itself so")
    parser.add_argument("--conf", action="append", default=[], help="merged last on every side, such as small")
    arguments = parser.parse_args()
    baseline = arguments.baseline
    if arguments.side:
        print(json.dumps(time_side(arguments.side[0], Path(arguments.side[1]), baseline, arguments.conf)))
        return
    yardstick, *ours = ("peer", "official", "built_in") if baseline else ("plain", "built_in")
    with scratch() as folder:
        data = make_data(folder / "data", GPU_SIZES if torch.cuda.is_available() else SIZES)
        sides = time_sides([yardstick, *ours, *["bf16"] * arguments.bf16], data, baseline, arguments.conf)
    seconds, gigabytes = (max(sides[side][unit] for side in ours) for unit in ("seconds", "gigabytes"))
    rate = matrix_product_gflops()
    figures = {
        "yardstick": "the checkout's own step" if baseline else "no checkout: our network with every speed-up off",
        "device": device_name(),
        **{f"{side}_{unit}": value for side, each in sides.items() for unit, value in each.items()},
        "speedup": sides[yardstick]["seconds"] / seconds,
        "memory_ratio": gigabytes / sides[yardstick]["gigabytes"],
        "matrix_product_gflops": rate,
        "share_of_that_rate": STEP_GFLOP / seconds / rate,
        "minutes_of_steps_in_200_desed_epochs": STEPS_OF_A_DESED_RUN * seconds / 60,
    }
    report(figures, arguments.json)


if __name__ == "__main__":
    main()
