"""Events as text, one recording at a time. The plain table and JSON need no pandas, which is slow to load."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from dcase_lgc.data.tables import format_table
from dcase_lgc.evaluation.online import Event

TRACK_SUFFIXES = {"audacity": "txt", "raven": "Table.1.selections.txt"}
"""The forms that take a file for each recording."""


@dataclass(frozen=True)
class Layout:
    """A document is its `head`, the recordings' entries with a `separator` between them, and its `tail`."""

    form: str
    thresholds: Mapping[str, float]
    confidence: bool = False
    list_empty: bool = False

    @property
    def head(self) -> str:
        return format_table([self._header]) if self.form == "tsv" else "{\n" if self.form == "json" else ""

    @property
    def separator(self) -> str:
        return ",\n" if self.form == "json" else ""

    @property
    def tail(self) -> str:
        return "\n}\n" if self.form == "json" else ""

    def document(self, entries: Iterable[str]) -> str:
        return self.head + self.separator.join(entries) + self.tail

    def entry(self, filename: str, events: Sequence[Event], rate: int = 0) -> str:
        if self.form == "json":
            return json.dumps({filename: [event._asdict() for event in events]}, indent=2, ensure_ascii=False)[2:-2]
        if self.form == "tsv" and not events and not self.list_empty:
            return ""
        if self.form == "tsv" and events and not self.confidence:
            return self._rows((filename, *event[:3]) for event in events)
        from dcase_lgc.data.label_writers import audacity_track, raven_table, tsv_rows

        columns: Any = {name: [getattr(event, name) for event in events] for name in Event._fields}
        if self.form == "tsv":
            return self._rows(tsv_rows(filename, columns, self._header, self.thresholds))
        return (
            raven_table(columns, rate) if self.form == "raven" else audacity_track(columns, confidence=self.confidence)
        )

    @property
    def _header(self) -> list[str]:
        if not self.confidence:
            return ["filename", *Event._fields[:3]]
        from dcase_lgc.data.label_writers import tsv_header

        return tsv_header(self.thresholds, confidence=True)

    def _rows(self, rows: Iterable[Sequence[object]]) -> str:
        return format_table([self._header, *rows]).partition("\n")[2]
