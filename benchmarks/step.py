"""The full-size training step at batch 48: the checkout's own against ours, each in its own process.

It runs on a GPU where there is one. Without a checkout, the yardstick is our network with every speed-up off.
"""

import json
from pathlib import Path

import torch
from harness import parser_for, python, report, scratch, seconds_of
from stepping import Stopwatch, make_data, plan_for, time_ours

from dcase_lgc.features.linear import linear

STEP_GFLOP = 351
STEPS_OF_A_DESED_RUN = 200 * 118
SETTINGS = {"plain": {"training.tuned": False}, "bf16": {"training.precision": "bf16-mixed"}}


def time_side(side: str, data: Path, baseline: str | None) -> dict[str, float]:
    on_gpu = torch.cuda.is_available()
    warmup, steps = (10, 50) if on_gpu else (1, 3) if side in ("peer", "plain") else (3, 6)
    if side == "peer":
        from peer import build_peer, fit_peer, shimmed

        plan, stopwatch = plan_for([], data, baseline, {}), Stopwatch(warmup)
        with shimmed(plan.host):
            fit_peer(build_peer(plan.host, plan.config, data), warmup + steps, stopwatch)
        seconds = stopwatch.seconds
    else:
        seconds, _ = time_ours(
            [], data, baseline if side == "official" else None, SETTINGS.get(side, {}), warmup, steps
        )
    return {"seconds": seconds} | ({"gigabytes": torch.cuda.max_memory_allocated() / 1e9} if on_gpu else {})


def matrix_product_gflops() -> float:
    square = torch.randn(4096, 4096, device="cuda" if torch.cuda.is_available() else "cpu")
    return 2 * 4096**3 / min(seconds_of(lambda: float(linear(square, square)[0, 0])) for _ in range(5)) / 1e9


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--bf16", action="store_true", help="also time bf16-mixed, which is no part of the ratio")
    parser.add_argument("--side", nargs=2, help="time one side on a data folder; the benchmark calls itself so")
    arguments = parser.parse_args()
    baseline = arguments.baseline
    if arguments.side:
        print(json.dumps(time_side(arguments.side[0], Path(arguments.side[1]), baseline)))
        return
    yardstick, *ours = ("peer", "official", "built_in") if baseline else ("plain", "built_in")
    sides = {}
    with scratch() as folder:
        data = make_data(folder / "data")
        for side in [yardstick, *ours, *["bf16"] * arguments.bf16]:
            process = python(__file__, "--side", side, data, *(["--baseline", baseline] if baseline else []))
            sides[side] = {"gigabytes": process.gigabytes} | json.loads(process.output.splitlines()[-1])
    seconds, gigabytes = (max(sides[side][unit] for side in ours) for unit in ("seconds", "gigabytes"))
    rate = matrix_product_gflops()
    figures = {
        "yardstick": "the checkout's own step" if baseline else "no checkout: our network with every speed-up off",
        "device": torch.cuda.get_device_name()
        if torch.cuda.is_available()
        else f"{torch.get_num_threads()} CPU threads",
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
