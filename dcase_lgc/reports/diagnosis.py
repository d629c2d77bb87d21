"""One run's mistakes: their tables, and their curves against the threshold."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from dcase_lgc.errors import UserError
from dcase_lgc.evaluation.counts import Counter
from dcase_lgc.evaluation.decoding import DECISION_THRESHOLD
from dcase_lgc.evaluation.mistakes import HIT, KINDS, is_avoided, judge_events, tally
from dcase_lgc.evaluation.outputs import Outputs
from dcase_lgc.evaluation.reference import Reference
from dcase_lgc.evaluation.results import DEMO_NOTICE, Metrics
from dcase_lgc.reports.repeats import Repeat
from dcase_lgc.reports.summary import ABSENT, on_which, scoring_notes
from dcase_lgc.reports.table import Table

MOST_CONFUSIONS = 10


@dataclass(frozen=True)
class Diagnosis:
    name: str
    metrics: Metrics
    reference: Reference
    outputs: Outputs
    tuned: dict[str, float]
    judged: pd.DataFrame
    """As `judge_events` gives it."""

    @classmethod
    def of(cls, name: str, repeat: Repeat, tuned: dict[str, float]) -> Diagnosis:
        outputs = repeat.judged_outputs()
        detections = outputs.tuned_decisions if tuned else outputs.decisions
        if detections is None:
            raise UserError(f"{name} has only operating points, and so no event F1. Evaluate one of its tables alone.")
        return cls(name, repeat.metrics, repeat.reference, outputs, tuned, judge_events(repeat.reference, detections))

    def threshold(self, label: str) -> float:
        return self.tuned.get(label, DECISION_THRESHOLD)

    @cached_property
    def wrong(self) -> pd.DataFrame:
        """The misses and false alarms, in order of time, with the mistakes numbered from 1."""
        rows = self.judged[self.judged["kind"] != HIT].sort_values(["clip", "onset"], kind="stable")
        rows = rows.assign(mistake=pd.factorize(rows["mistake"])[0] + 1, peak_score=self._peaks(rows))
        return rows.sort_values("mistake", kind="stable")

    def _peaks(self, rows: pd.DataFrame) -> list[float]:
        if not (scores := self.outputs.scores):
            return [math.nan] * len(rows)
        peaks = []
        for clip, onset, offset, label in rows[["clip", "onset", "offset", "event_label"]].itertuples(index=False):
            times, values = scores.clips[clip]
            frames = slice(times[1:].searchsorted(onset, "right"), times.searchsorted(offset))
            peaks.append(float(values[frames, scores.classes.index(label)].max(initial=0)))
        return peaks

    @property
    def event_f1(self) -> float:
        return float(tally(self.judged)["f1"].mean())

    @property
    def hours(self) -> float:
        """NaN if the clips' durations are unknown."""
        seconds = sum(self.reference.durations.values())
        return seconds / 3600 if math.isfinite(seconds) else math.nan

    def kind_table(self) -> Table:
        rows, now = [], self.event_f1
        for kind, meaning in KINDS.items():
            own, mended = self.wrong[self.wrong["kind"] == kind], tally(self.judged, kind)["f1"].mean()
            counts = own["mistake"].nunique(), own["is_true"].sum(), (~own["is_true"]).sum()
            rows.append([kind, f"{mended - now:+.3f}", *map(str, counts), meaning])
        at = "each class's tuned threshold" if self.tuned else f"threshold {DECISION_THRESHOLD}"
        notes = [f"Model: {self.metrics['model']}, at {at}. Post-processing: {self.metrics['postprocess']}."]
        notes += scoring_notes(self.metrics | {"thresholds": 0}) + ([DEMO_NOTICE] if self.metrics.get("demo") else [])
        header = ["Kind", "F1 gain if mended", "Mistakes", "Misses", "False alarms", "Meaning"]
        title = f"{self.name}: event F1 {now:.3f}{on_which(self.metrics)}"
        return Table(title, header, sorted(rows, key=lambda row: -float(row[1])), notes)

    def class_table(self) -> Table:
        kinds, rows = self.wrong.drop_duplicates(["mistake", "event_label"]).value_counts(["event_label", "kind"]), []
        for label, true, hits, _, false, f1 in tally(self.judged).itertuples():
            precision = f"{hits / (hits + false):.3f}" if hits + false else ABSENT
            rate = ABSENT if math.isnan(self.hours) else f"{false / self.hours:.1f}"
            figures = [f"{f1:.3f}", precision, f"{hits / true:.3f}", rate, f"{self.threshold(label):.2f}", str(true)]
            rows.append([label, *figures, *(str(kinds.get((label, kind), 0)) for kind in KINDS)])
        header = ["Class", "F1", "Precision", "Recall", "False alarms an hour", "Threshold", "True events"]
        return Table(f"By class{on_which(self.metrics)}", header + [kind.capitalize() for kind in KINDS], rows)

    def confusion_table(self) -> Table:
        culprits = self.wrong[(self.wrong["kind"] == "confused") & ~self.wrong["is_true"]].drop_duplicates("mistake")
        pairs = culprits.value_counts(["other_label", "event_label"])
        rows = [[true, found, str(count)] for (true, found), count in pairs.head(MOST_CONFUSIONS).items()]
        notes = [f"The {MOST_CONFUSIONS} most frequent of {len(pairs)} pairs."] if len(pairs) > len(rows) else []
        return Table(f"Confusions{on_which(self.metrics)}", ["True class", "Taken for", "Times"], rows, notes)

    def curves(self) -> dict[str, pd.DataFrame]:
        """For each class, `precision`, `recall`, `f1` and `false_alarms` an hour, by threshold."""
        counter, points = Counter(self.reference), self.outputs.operating_points
        counts = [counter.event_f1(events) for events in points.values()]
        hits, false = np.array([c.hits.sum(0) for c in counts]), np.array([c.false.sum(0) for c in counts])
        true, curves = counter.true_counts.sum(0), {}
        for index, label in enumerate(counter.classes if points else ()):
            own, alarms = pd.Series(hits[:, index], list(points)), false[:, index]
            figures = {"precision": own / (own + alarms), "recall": own / true[index]}
            figures |= {"f1": 2 * own / (own + alarms + true[index]), "false_alarms": alarms / self.hours}
            curves[label] = pd.DataFrame(figures)
        return curves

    def avoided_by(self, other: Diagnosis) -> pd.Series:
        """For each row of `wrong`, whether the other run gets it right."""
        return is_avoided(self.judged, other.judged)[self.wrong.index]


def contrast_table(first: Diagnosis, second: Diagnosis) -> Table:
    found = [run.judged.loc[run.judged["is_true"], "kind"] == HIT for run in (first, second)]
    alarms = [run.avoided_by(rival) & ~run.wrong["is_true"] for run, rival in ((first, second), (second, first))]
    columns = {
        "Found by A only": (first, found[0] & ~found[1]),
        "By B only": (first, found[1] & ~found[0]),
        "By both": (first, found[0] & found[1]),
        "By neither": (first, ~found[0] & ~found[1]),
        "False alarms of A only": (first, alarms[0]),
        "Of B only": (second, alarms[1]),
    }
    counts = pd.DataFrame(
        {name: rows.groupby(run.judged["event_label"]).sum() for name, (run, rows) in columns.items()}
    )
    counts = counts.fillna(0).astype(int)
    rows = [[label, *map(str, cells)] for label, *cells in [("All classes", *counts.sum()), *counts.itertuples()]]
    note = f"A is {first.name}, and B is {second.name}. Two seeds of one system differ too: compare has the intervals."
    return Table(f"{first.name} against {second.name}{on_which(first.metrics)}", ["Class", *columns], rows, [note])


def mistake_rows(runs: Sequence[Diagnosis]) -> pd.DataFrame:
    """The content of `errors.tsv`."""
    tables = []
    for run in runs:
        rows = run.wrong
        avoided = {other.name: run.avoided_by(other).to_numpy() for other in runs if other is not run}
        tables.append(pd.DataFrame({
            "filename": rows["clip"] + ".wav",
            **rows[["onset", "offset", "event_label", "kind"]],
            "counts_as": np.where(rows["is_true"], "miss", "false_alarm"),
            **rows[["mistake", "other_label", "onset_error", "offset_error", "peak_score"]],
            "threshold": rows["event_label"].map(run.threshold),
            "run": run.name,
            "split": run.metrics.get("split", "test"),
            "avoided_by": ["; ".join(name for name in avoided if avoided[name][row]) for row in range(len(rows))],
        }))  # fmt: skip
    return pd.concat([table for table in tables if len(table)] or tables[:1], ignore_index=True)
