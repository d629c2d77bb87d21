"""A whole `baseline small` run from a cold cache to `metrics.json`, against an estimate of the checkout's.

The estimate is the sum of its timed parts: steps, validations and the test stage. Its start-up is left out.
"""

from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from harness import parser_for, python, report, scratch, seconds_of
from stepping import Stopwatch, plan_for


def estimate_peer(data: Path, baseline: str, folder: Path) -> dict[str, float]:
    from peer import build_peer, fit_peer, shimmed

    plan, stopwatch = plan_for(["small"], data, baseline, {}), Stopwatch(5)
    training = plan.config.training
    with shimmed(plan.host):
        peer = build_peer(plan.host, plan.config, folder)
        fit_peer(peer, 60, stopwatch)
        # An untrained network's scores hover near every threshold, which would flatter us; so it scores our weights.
        trained = torch.load(folder / "run/best.ckpt")["networks"]
        for role, weights in trained.items():
            getattr(peer, f"sed_{role}").load_state_dict(weights)
        peer.eval().log = lambda *_, **__: None

        def stage(loader: Any, step: Any, end: Any) -> None:
            for index, batch in enumerate(loader):
                step(batch[:-1], index)
            with suppress(AttributeError):  # its last act is to read the energy tracker, which is off
                end()

        with torch.no_grad():
            validation = seconds_of(
                lambda: stage(peer.val_dataloader(), peer.validation_step, lambda: peer.end_validation([]))
            )
            test = seconds_of(lambda: stage(peer.test_dataloader(), peer.test_step, peer.on_test_epoch_end))
    return {
        "peer_steps_seconds": stopwatch.seconds * len(peer.train_sampler) * training.n_epochs,
        "peer_validations_seconds": validation * (training.n_epochs // training.validation_interval),
        "peer_test_seconds": test,
    }


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("data", type=Path, help="a data folder with both durations tables")
    arguments = parser.parse_args()
    with scratch() as folder:
        ours = python(
            "-m", "dcase_lgc", "train", "baseline", "small", "--data", arguments.data, "--out", folder / "run"
        )
        figures = {"threads": torch.get_num_threads(), "seconds": ours.seconds, "gigabytes": ours.gigabytes}
        if arguments.baseline:
            parts = estimate_peer(arguments.data, arguments.baseline, folder)
            figures |= parts | {
                "peer_seconds_estimated": sum(parts.values()),
                "speedup": sum(parts.values()) / ours.seconds,
            }
    report(figures, arguments.json)


if __name__ == "__main__":
    main()
