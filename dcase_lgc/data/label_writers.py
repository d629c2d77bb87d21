"""One recording's detections as a label file, which `read_events` reads back as the same events.

`events` has the columns onset, offset, event_label and confidence.
"""

from collections.abc import Iterator, Mapping

import pandas as pd

from dcase_lgc.data.annotations import CONFIDENCE_CUT, EVENT_HEADER
from dcase_lgc.data.tables import format_table

# Raven's own detectors call it Score too. A column named Confidence would be read back as soft labels.
_RAVEN_HEADER = ["Selection", "View", "Channel", "Begin Time (s)", "End Time (s)", "Low Freq (Hz)", "High Freq (Hz)"]
_RAVEN_HEADER += ["Annotation", "Score"]


def _rows(events: pd.DataFrame) -> Iterator[tuple[float, float, str, float]]:
    return zip(events["onset"], events["offset"], events["event_label"], events["confidence"], strict=True)


def audacity_track(events: pd.DataFrame, *, confidence: bool = False) -> str:
    """Audacity has no place for a score but the label, so with `confidence` that reads like `Dog (0.89)`."""
    lines = []
    for onset, offset, label, score in _rows(events):
        text = f"{label} ({score:.2f})" if confidence else label
        text = '"' + text.replace('"', '""') + '"' if text.startswith('"') else text
        lines.append(f"{onset:.6f}\t{offset:.6f}\t{text}\n")
    return "".join(lines)


def raven_table(events: pd.DataFrame, rate: int) -> str:
    """Each selection spans all the frequencies of a recording at `rate`."""
    rows = (
        (number, "Spectrogram 1", 1, f"{onset:.6f}", f"{offset:.6f}", 0.0, rate / 2, label, f"{score:.4f}")
        for number, (onset, offset, label, score) in enumerate(_rows(events), 1)
    )
    return format_table([_RAVEN_HEADER, *rows])


def tsv_header(thresholds: Mapping[str, float], *, confidence: bool = False) -> list[str]:
    """Where events may score below a reference's cut, a `threshold` column shows that they are events all the same."""
    if not confidence:
        return EVENT_HEADER
    is_low = any(threshold < CONFIDENCE_CUT for threshold in thresholds.values())
    return [*EVENT_HEADER, "confidence", *["threshold"] * is_low]


def tsv_rows(filename: str, events: pd.DataFrame, header: list[str], thresholds: Mapping[str, float]) -> list[tuple]:
    """For `format_table`. Without events, the one row that says so."""
    rows = [(filename, *row, thresholds.get(row[2]))[: len(header)] for row in _rows(events)]
    return rows or [(filename, *[""] * (len(header) - 1))]
