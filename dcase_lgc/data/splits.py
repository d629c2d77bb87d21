"""One split of a data set: its table joined with its audio."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from dcase_lgc.config.schema import Data
from dcase_lgc.data.annotations import EVENT_COLUMNS, Annotations, hard_events, read_durations, read_events, read_tags
from dcase_lgc.data.audio import AudioFile, clip_id, find_audio, probe_all
from dcase_lgc.errors import Problems, UserError, abridged

STRONG_SPLITS = ("synth", "strong", "synth_val", "test")


@dataclass(frozen=True)
class Split:
    """`labels` holds merged events for a strong split, tags for the weak one, and no rows for the unlabelled."""

    name: str
    folder: Path
    files: dict[str, AudioFile]
    labels: pd.DataFrame
    durations: dict[str, float] = field(default_factory=dict)
    missing: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    soft_labels: pd.DataFrame | None = None
    """A training table's rows, if any has a confidence below 1. Unmerged and in order: a later row wins a frame."""

    @property
    def is_strong(self) -> bool:
        return self.name in STRONG_SPLITS

    def only(self, clips: Collection[str]) -> "Split":
        kept, soft = set(clips), self.soft_labels
        return replace(
            self,
            files={clip: file for clip, file in self.files.items() if clip in kept},
            labels=self.labels[self.labels["clip"].isin(kept)].reset_index(drop=True),
            durations={clip: seconds for clip, seconds in self.durations.items() if clip in kept},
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


def named_paths(data: Data, name: str) -> dict[str, Path]:
    keys = (f"{name}_folder", f"{name}_folder_44k", f"{name}_tsv")
    return {key: path for key in keys if (path := getattr(data, key, None))}


def is_present(data: Data, name: str) -> bool:
    return any(path.exists() for path in named_paths(data, name).values())


def read_split_table(data: Data, name: str, problems: Problems) -> Annotations | None:
    if name in ("unlabeled", "eval"):
        return None
    path = getattr(data, f"{name}_tsv")
    if path is None or not path.is_file():
        raise UserError(f"data.{name}_tsv: {f'{path} does not exist' if path else 'not set'}.")
    return read_events(path, problems, soft=True) if name in STRONG_SPLITS else read_tags(path)


def load_split(data: Data, name: str, table: Annotations | None, problems: Problems) -> Split:
    """Join a table with its audio; without a table, take the whole folder. Faults go to `problems`."""
    folder, paths = choose_folder(data, name, table)
    files = probe_all(paths, problems, f"Checking {name}")
    if table is None:
        return Split(name, folder, files, pd.DataFrame(columns=["clip", "event_label"]))
    notes = []
    if missing := [clip for clip in table.clips if clip not in paths]:
        notes.append(f"{name}: {len(paths)} of {len(table.clips)} clips exist; missing: {abridged(missing)}.")
    rows = table.labels[table.labels["clip"].isin(files.keys())]
    if name not in STRONG_SPLITS:
        tags = rows[["clip", "event_label"]].drop_duplicates().sort_values(["clip", "event_label"], ignore_index=True)
        return Split(name, folder, files, tags, {}, missing, notes)
    events, changes = hard_events(rows, name)
    durations, soft = {clip: file.seconds for clip, file in files.items()}, None
    if name in ("synth", "strong") and (rows["confidence"] < 1).any():
        soft = rows.loc[rows["offset"] > rows["onset"], [*EVENT_COLUMNS, "confidence"]].drop_duplicates()
        notes.append(f"{name}: its confidences are soft targets.")
    else:
        notes += changes
    with problems.gather():
        table.check_times(durations)
    if name == "test" and files:
        with problems.gather():
            table.require_every_class(paths, f"audio in {folder}")
    with problems.gather():
        durations |= _stated_durations(getattr(data, f"{name}_dur", None), durations)
    split = Split(name, folder, files, events, durations, missing, notes, soft)
    # The test split keeps them for their durations, as the official recipe does.
    return split.only(split.targets["clip"]) if data.eventless_clips == "drop" and name != "test" else split


def choose_folder(data: Data, name: str, table: Annotations | None) -> tuple[Path, dict[str, Path]]:
    """`X_folder` if it is complete, else `X_folder_44k`."""
    named = {key: path for key, path in named_paths(data, name).items() if "folder" in key}
    found = [(path, _clips_in(path, table)) for path in named.values() if path.is_dir()]
    if not found:
        places = " and ".join(f"data.{key}: {path} does not exist" for key, path in named.items())
        raise UserError(f"{places or f'data.{name}_folder: not set'}.")
    return max(found, key=lambda candidate: len(candidate[1]))


def _clips_in(folder: Path, table: Annotations | None) -> dict[str, Path]:
    listed = set(table.clips) if table else None
    paths: dict[str, Path] = {}
    for name in find_audio(folder):
        clip = clip_id(name)
        if listed is None or clip in listed:
            if clip in paths:
                raise UserError(f"{paths[clip]} and {folder / name} are both the clip '{clip}'. Keep one.")
            paths[clip] = folder / name
    return dict(sorted(paths.items()))


def _stated_durations(path: Path | None, measured: dict[str, float]) -> dict[str, float]:
    """The durations table's figures, as the official scorers are given them, where there is such a table."""
    if path is None or not path.is_file():
        return {}
    stated = {clip: seconds for clip, seconds in read_durations(path).items() if clip in measured}
    if wrong := falling_short(measured, stated) + falling_short(stated, {clip: measured[clip] for clip in stated}):
        others = f" So too for {abridged(wrong[1:], 3)}." if wrong[1:] else ""
        raise UserError(
            f"{path}: {wrong[0]} is given {stated[wrong[0]]:g} s but lasts {measured[wrong[0]]:g} s.{others} "
            "Give seconds, not milliseconds, or remove the table: durations then come from the audio."
        )
    return stated


def falling_short(lengths: Mapping[str, float], wanted: Mapping[str, float], frame_seconds: float = 0) -> list[str]:
    """The clips that are shorter than `wanted` by more than rounding.

    An odd one may lack a second, as an 11 s clip does in the official scores. Most of them may not.
    """
    gaps = {clip: 0.99 * seconds - lengths[clip] for clip, seconds in wanted.items()}
    rounding = max(0.25, 2 * frame_seconds)
    is_usual = bool(gaps) and np.median(list(gaps.values())) > rounding
    return [clip for clip, gap in gaps.items() if gap > rounding and (is_usual or gap > min(1, lengths[clip] / 2))]
