"""A plain folder of recordings, or an entry of `data.sources`, as splits."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

import numpy as np
import pandas as pd

from dcase_lgc.config.schema import Config, Source
from dcase_lgc.data.annotations import EVENT_COLUMNS, Annotations, confident, read_label_file, read_tags
from dcase_lgc.data.audio import AudioFile
from dcase_lgc.data.desed import clips_in
from dcase_lgc.data.excerpts import Labelled, excerpts
from dcase_lgc.data.holdout import hold_out
from dcase_lgc.data.label_files import FolderLabels, Recordings, describe, read_folder_labels
from dcase_lgc.data.probes import probe_folder
from dcase_lgc.data.spans import without
from dcase_lgc.data.splits import Split
from dcase_lgc.data.tables import read_table
from dcase_lgc.errors import Problems, UserError, abridged

# Labels stop early if what follows them is this long, in seconds, and so many times any pause between them.
_LONG_TAIL_SECONDS, _LONG_TAIL_PAUSES = 30, 3


@dataclass(frozen=True)
class LoadedSource:
    source: Source
    audio: Split
    labels: FolderLabels
    score_files: dict[str, Path] = field(default_factory=dict)

    @property
    def tables(self) -> list[Annotations]:
        return self.labels.events + self.labels.tags

    def classes(self, wanted: Sequence[str]) -> set[str]:
        """Its own list, or else the labels that occur. If any are `wanted`, only those among them."""
        found = self.source.classes or set().union(*(table.labels["event_label"] for table in self.tables))
        if self.score_files:
            scored = read_table(next(iter(self.score_files.values())), ["onset", "offset"], then_any=True).header[2:]
            found = set(found or scored) & set(scored)
        return set(found) & set(wanted or found)

    def splits(self, config: Config, classes: Collection[str], *, holds_out: bool) -> list[Split]:
        """Its strong, held-out, scored, tagged and unlabelled parts, with the labels of these `classes`."""
        audio, marked = self.audio.noting(*self.labels.notes), self.labels.marked
        rows, tags = _joined(self.labels.events), _joined(self.labels.tags)
        audio = audio.noting(*_ignored(audio.name, pd.concat([rows, tags]), classes))
        listed = {clip for table in self.labels.events for clip in table.clips} & audio.files.keys()
        tagged = {clip for table in self.labels.tags for clip in table.clips} & audio.files.keys() - listed
        audio = audio.noting(
            *_stopping_early(
                audio.name,
                rows[~rows["clip"].isin([mark.clip for table in self.labels.events for mark in table.marks])],
                audio.files,
            )
        )
        whole = Labelled(audio.files, rows[rows["event_label"].isin(classes)])
        covered = {clip: marked.get(clip, [(0, audio.files[clip].seconds)]) for clip in sorted(listed)}
        strong = excerpts(whole, covered)
        rest = {
            clip: without([(0, file.seconds)], covered.get(clip, []))
            for clip, file in audio.files.items()
            if clip not in tagged and clip not in self.score_files
        }
        if audio.role != "training":
            unscored = [clip for clip in rest if clip not in listed]
            note = f"{audio.name}: not scored, having no labels: {abridged(unscored, 3)}."
            return [replace(audio.noting(note) if unscored else audio, files=strong.files).with_events(strong.rows)]
        held = Labelled({}, strong.rows)
        if holds_out and strong.files:
            strong, held = hold_out(strong, config.data.validation_share, config.data.audio_max_len)

        def named(kind: str, files: dict[str, AudioFile]) -> Split:
            return replace(audio, name=f"{audio.name} ({kind})", files=files, notes=[])

        parts = [
            named("strong", strong.files).with_events(strong.rows),
            replace(named("held out", held.files), role="validation").with_events(held.rows),
            replace(named("scored", audio.only(self.score_files).files), score_files=self.score_files).with_events(
                rows[:0]
            ),
            named("tagged", audio.only(tagged).files).with_tags(tags[tags["event_label"].isin(classes)]),
            named("unlabelled", excerpts(whole, rest).files),
        ]
        first, *others = [part for part in parts if part.files] or parts[-1:]
        return [replace(first, notes=audio.notes + first.notes), *others]


def read_source(name: str, source: Source, config: Config, problems: Problems) -> LoadedSource:
    for key in ("audio", "labels", "tags", "scores"):
        if (path := getattr(source, key)) and not path.exists():
            raise UserError(
                f"data.{'folder' if path == config.data.folder else f'sources.{name}.{key}'}: {path} does not exist."
            )
    if not source.audio.is_dir() or not (paths := clips_in(source.audio)):
        raise UserError(f"{source.audio} holds no recordings. Name a folder of them, or one in DESED's layout.")
    files = probe_folder(source.audio, paths, problems, f"Checking {name}")
    audio = Split(name, source.audio, files, role=source.role, is_windowed=True, share=source.share)
    if source.scores:
        scores = {clip: path for clip in files if (path := source.scores / f"{clip}.tsv").is_file()}
        if not scores:
            raise UserError(f"{source.scores} has scores for no recording in {source.audio}. Use predict --scores.")
        return LoadedSource(source, audio, FolderLabels([], [], {}, []), scores)
    if path := source.tags or (source.labels if source.labels and source.labels.is_file() else None):
        seconds = {clip: file.seconds for clip, file in files.items()}
        table = read_tags(path) if source.tags else read_label_file(path, problems, soft=True)
        table = Recordings(seconds).join(table, PurePosixPath(), problems)
        events, tags = ([], [table]) if source.tags else ([table], [])
        labels = FolderLabels(events, tags, {} if tags else table.marked(seconds), describe([table]))
    else:
        labels = read_folder_labels(source.labels or source.audio, files, problems)
    known = {*config.classes, *(source.classes or ())}.union(*(table.labels["event_label"] for table in labels.events))
    return LoadedSource(
        source, audio, replace(labels, tags=[table.without_placeholders(known) for table in labels.tags])
    )


def _joined(tables: Sequence[Annotations]) -> pd.DataFrame:
    none = pd.DataFrame(columns=[*EVENT_COLUMNS, "confidence"]).astype(
        dict.fromkeys(["onset", "offset", "confidence"], float)
    )
    return pd.concat([table.labels for table in tables if len(table.labels)] or [none], ignore_index=True)


def _ignored(name: str, rows: pd.DataFrame, classes: Collection[str]) -> list[str]:
    counts = rows.loc[~rows["event_label"].isin(classes), "event_label"].value_counts()
    listed = abridged(f"{label} ({count})" for label, count in counts.items())
    return [f"{name}: labels outside its classes are ignored: {listed}."] if len(counts) else []


def _stopping_early(name: str, rows: pd.DataFrame, files: dict[str, AudioFile]) -> list[str]:
    """Whoever labelled only the start of a recording would teach the network that the rest is empty."""
    found, times = [], confident(rows).sort_values("onset")
    onsets, offsets = times["onset"].to_numpy(), times["offset"].to_numpy()
    for clip, own in times.groupby("clip").indices.items():
        ends, seconds = np.maximum.accumulate(offsets[own]), files[clip].seconds if clip in files else 0
        longest_pause = (onsets[own] - [0, *ends[:-1]]).max()
        if len(own) > 2 and seconds - ends[-1] > max(
            _LONG_TAIL_SECONDS, _LONG_TAIL_PAUSES * longest_pause, seconds / 4
        ):
            found.append(f"{clip} (at {ends[-1]:.0f} of {seconds:.0f} s)")
    remedy = "The rest counts as empty. If nobody went through it, add a label `labelled` over the part that is done."
    return [f"{name}: the labels stop early in {abridged(found, 20)}. {remedy}"] if found else []
