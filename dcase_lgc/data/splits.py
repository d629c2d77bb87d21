"""A split: recordings that play one part in a job, with what is known of them."""

import zlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dcase_lgc.config.schema import Part, Purpose
from dcase_lgc.data.annotations import EVENT_COLUMNS, hard_events
from dcase_lgc.data.audio import AudioFile


@dataclass(frozen=True)
class Split:
    """`labels` holds merged events for a strong split, tags for a weak one, and no rows for an unlabelled one."""

    name: str
    folder: Path
    files: dict[str, AudioFile]
    labels: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=["clip", "event_label"]))
    part: Part = "unlabelled"
    role: Purpose = "training"
    is_windowed: bool = False
    """Whether recordings are cut into windows as `predict` does it, and not padded or cropped as official clips are."""
    durations: dict[str, float] = field(default_factory=dict)
    missing: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    soft_labels: pd.DataFrame | None = None
    """A training table's rows, if any has a confidence below 1. Unmerged and in order: a later row wins a frame."""
    score_files: dict[str, Path] = field(default_factory=dict)
    """Saved frame scores, which stand in for labels."""
    covered: dict[str, list[str]] = field(default_factory=dict)
    """The classes that a clip's labels speak of, if those aren't all."""
    share: float | None = None
    """Of its part of the batch."""
    table: Path | None = None

    @property
    def is_strong(self) -> bool:
        return self.part == "strong"

    @property
    def seconds(self) -> float:
        return sum(file.seconds for file in self.files.values())

    def with_events(self, rows: pd.DataFrame) -> Split:
        """Strongly labelled by a table's `rows`."""
        rows = rows[rows["clip"].isin(self.files.keys())]
        (events, notes), soft = hard_events(rows, self.name), None
        if self.role == "training" and (rows["confidence"] < 1).any():
            soft = rows.loc[rows["offset"] > rows["onset"], [*EVENT_COLUMNS, "confidence"]].drop_duplicates()
            notes = [f"{self.name}: its confidences are soft targets."]
        durations = {clip: file.seconds for clip, file in self.files.items()}
        return replace(self, part="strong", labels=events, soft_labels=soft, durations=durations).noting(*notes)

    def with_tags(self, rows: pd.DataFrame) -> Split:
        tags = rows.loc[rows["clip"].isin(self.files.keys()), ["clip", "event_label"]].drop_duplicates()
        return replace(self, part="weak", labels=tags.sort_values(["clip", "event_label"], ignore_index=True))

    def noting(self, *notes: str) -> Split:
        return replace(self, notes=[*self.notes, *notes])

    def covering(self, classes: Collection[str], among: Sequence[str]) -> Split:
        known = [name for name in among if name in classes]
        is_limited = len(known) < len(among) and self.part != "unlabelled"
        return replace(self, covered=dict.fromkeys(self.files, known) if is_limited else {})

    def only(self, clips: Collection[str]) -> Split:
        kept, soft = set(clips), self.soft_labels
        return replace(
            self,
            files={clip: file for clip, file in self.files.items() if clip in kept},
            labels=self.labels[self.labels["clip"].isin(kept)].reset_index(drop=True),
            durations={clip: seconds for clip, seconds in self.durations.items() if clip in kept},
            covered={clip: classes for clip, classes in self.covered.items() if clip in kept},
            soft_labels=None if soft is None else soft[soft["clip"].isin(kept)],
        )

    @property
    def targets(self) -> pd.DataFrame:
        """The rows that training learns from."""
        return self.labels if self.soft_labels is None else self.soft_labels

    def rows_by_clip(self) -> dict[str, list[tuple]]:
        """Each clip's targets: `(onset, offset, label)`, `(onset, offset, label, confidence)` or `(label,)` rows."""
        rows: dict[str, list[tuple]] = {clip: [] for clip in self.files}
        for clip, *row in self.targets.itertuples(index=False):
            rows[clip].append(tuple(row))
        return rows

    def described_labels(self) -> object:
        """What changes whenever its targets do."""
        scores = [zlib.crc32(path.read_bytes()) for clip, path in self.score_files.items() if clip in self.files]
        return (self.rows_by_clip(), self.covered, scores) if self.covered or scores else self.rows_by_clip()


def join_splits(splits: Sequence[Split]) -> Split:
    """Several that are scored as one. Each clip's name then starts with that of its split."""
    if len(splits) == 1:
        return splits[0]
    by_clip: dict[str, Any] = {
        key: {f"{split.name}/{clip}": value for split in splits for clip, value in getattr(split, key).items()}
        for key in ("files", "durations", "covered")
    }
    return replace(
        splits[0],
        name="+".join(split.name for split in splits),
        is_windowed=True,
        labels=pd.concat(
            [split.labels.assign(clip=f"{split.name}/" + split.labels["clip"]) for split in splits], ignore_index=True
        ),
        missing=[f"{split.name}/{clip}" for split in splits for clip in split.missing],
        notes=[note for split in splits for note in split.notes],
        **by_clip,
    )


def falling_short(lengths: Mapping[str, float], wanted: Mapping[str, float], frame_seconds: float = 0) -> list[str]:
    """The clips that are shorter than `wanted` by more than rounding.

    An odd one may lack a second, as an 11 s clip does in the official scores. Most of them may not.
    """
    gaps = {clip: 0.99 * seconds - lengths[clip] for clip, seconds in wanted.items()}
    rounding = max(0.25, 2 * frame_seconds)
    is_usual = bool(gaps) and np.median(list(gaps.values())) > rounding
    return [clip for clip, gap in gaps.items() if gap > rounding and (is_usual or gap > min(1, lengths[clip] / 2))]
