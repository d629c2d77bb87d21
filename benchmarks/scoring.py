"""Decoding and scoring 1,168 clips: the checkout's own code against ours."""

import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from harness import as_one_recording, made_up_system, parser_for, report, scratch, seconds_of

from dcase_lgc import outdated
from dcase_lgc.config.loading import load_config
from dcase_lgc.config.schema import Rule
from dcase_lgc.evaluation.criteria import SCENARIOS
from dcase_lgc.evaluation.decoding import psds_thresholds
from dcase_lgc.evaluation.outputs import Outputs, measure
from dcase_lgc.evaluation.postprocess import postprocess
from dcase_lgc.evaluation.reference import Reference
from dcase_lgc.evaluation.scores import Scores


def ours(raw: Scores, reference: Reference, *, exact: bool) -> dict[str, float]:
    outputs = Outputs.from_scores(postprocess(raw, dict.fromkeys(raw.classes, Rule(median=7))))
    return measure(outputs if exact else Outputs(outputs.operating_points, outputs.decisions), reference)


def peers(raw: Scores, folder: Path, baseline: str) -> tuple[float, dict[str, float]]:
    """The calls of its test stage, for one model."""
    from peer import shimmed

    from dcase_lgc.hosts.official import OfficialHost

    host = OfficialHost(Path(baseline))
    encoder, tables = (
        host.encoder(load_config(settings={"classes": raw.classes})),
        (folder / "reference.tsv", folder / "durations.tsv"),
    )
    values = torch.from_numpy(np.stack([clip.values.T for clip in raw.clips.values()]))
    names, buffers = list(raw.clips), {threshold: pd.DataFrame() for threshold in [*psds_thresholds(), 0.5]}
    with shimmed(host) as official:
        start = time.perf_counter()
        for first in range(0, len(names), 24):
            found = official["batched_decode_preds"](
                values[first : first + 24], names[first : first + 24], encoder, list(buffers)
            )
            buffers = {
                threshold: events.append(found[threshold], ignore_index=True) for threshold, events in buffers.items()
            }
        decisions = buffers.pop(0.5)
        figures = {
            name: official["compute_psds_from_operating_points"](buffers, *tables, *rule)
            for name, rule in SCENARIOS.items()
        }
        figures["event_f1"] = official["log_sedeval_metrics"](decisions, tables[0])[0]
        figures["intersection_f1"] = official["compute_per_intersection_macro_f1"]({0.5: decisions}, *tables)
        return time.perf_counter() - start, figures


def main() -> None:
    arguments = parser_for(__doc__).parse_args()
    outdated.load("sed_scores_eval")  # before the clock starts, as the peer's are
    raw, reference = made_up_system(1168, 10)
    recording = as_one_recording(raw, reference)
    figures = {
        "seconds_for_the_peers_metrics": seconds_of(lambda: ours(raw, reference, exact=False)),
        "seconds_with_exact_psds_too": seconds_of(lambda: ours(raw, reference, exact=True)),
        "the_same_as_one_recording": seconds_of(lambda: ours(*recording, exact=True)),
    }
    if arguments.baseline:
        with scratch() as folder:
            reference.write(folder)
            seconds, theirs = peers(raw, folder, arguments.baseline)
        own = ours(raw, reference, exact=False)
        figures |= {
            "peer_seconds": seconds,
            "speedup": seconds / figures["seconds_for_the_peers_metrics"],
            "speedup_with_exact_psds_too": seconds / figures["seconds_with_exact_psds_too"],
            "largest_difference_in_millionths": 1e6 * max(abs(own[name] - value) for name, value in theirs.items()),
        }
    report(figures, arguments.json)


if __name__ == "__main__":
    main()
