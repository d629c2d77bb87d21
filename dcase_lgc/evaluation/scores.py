"""Frame scores, and their files in sed_scores_eval's format."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dcase_lgc.config.schema import MOST_CLASSES
from dcase_lgc.data.audio import clip_id
from dcase_lgc.data.tables import format_table, read_table
from dcase_lgc.errors import Problems, UserError, abridged
from dcase_lgc.files import write_text


class ClipScores(NamedTuple):
    times: NDArray[np.float64]  # [frames + 1] edges in seconds
    values: NDArray[np.floating]  # [frames, classes]


@dataclass(frozen=True)
class Scores:
    classes: list[str]
    clips: dict[str, ClipScores]

    @property
    def frame_seconds(self) -> float:
        return float(max(times[1] - times[0] for times, _ in self.clips.values()))

    @property
    def ends(self) -> dict[str, float]:
        return {clip: float(times[-1]) for clip, (times, _) in self.clips.items()}

    def only(self, clips: Collection[str]) -> Scores:
        return Scores(self.classes, {clip: self.clips[clip] for clip in clips})

    def with_values(self, values: Iterable[NDArray[np.floating]]) -> Scores:
        """The same clips and frames, with new values for each clip in turn."""
        clips = zip(self.clips.items(), values, strict=True)
        return Scores(self.classes, {clip: ClipScores(old.times, new) for (clip, old), new in clips})

    def with_classes(self, classes: Sequence[str]) -> Scores:
        if list(classes) == self.classes:
            return self
        columns = [self.classes.index(name) for name in classes]
        return Scores(list(classes), {clip: ClipScores(t, v[:, columns]) for clip, (t, v) in self.clips.items()})


def on_frame_grid(
    values: NDArray[np.floating], frame_seconds: float, clip_seconds: float, first: int = 0
) -> ClipScores:
    """Give frames their times, counting from the frame `first`, and cut them off where the clip ends."""
    end = max(np.floor(clip_seconds * 1e6 + 1e-3) / 1e6, 1e-6)
    times = np.round((first + np.arange(len(values) + 1)) * frame_seconds, 6)
    frames = int((times[:-1] < end).sum())
    return ClipScores(np.minimum(times[: frames + 1], end), values[:frames])


def average(members: Sequence[Scores]) -> Scores:
    """The mean of several models' scores on the first one's frames. Others are read at those frames' centres."""
    if len(members) == 1:
        return members[0]
    classes = members[0].classes
    aligned = [member.with_classes(classes).clips for member in members]
    clips = {}
    for clip, (times, _) in aligned[0].items():
        centres = (times[:-1] + times[1:]) / 2
        each = [m[clip].values[np.searchsorted(m[clip].times[1:-1], centres, side="right")] for m in aligned]
        clips[clip] = ClipScores(times, np.mean(each, axis=0))
    return Scores(classes, clips)


def format_scores(scores: ClipScores, classes: Sequence[str]) -> str:
    rows = np.column_stack([scores.times[:-1], scores.times[1:], scores.values])
    # Nine digits bring back every float32 exactly.
    row_format = "\t".join(["%.12g"] * 2 + ["%.9g"] * len(classes)) + "\n"
    return format_table([["onset", "offset", *classes]]) + row_format * len(rows) % tuple(rows.ravel().tolist())


def write_scores(scores: Scores, folder: Path) -> None:
    for clip, frames in scores.clips.items():
        write_text(folder / f"{clip}.tsv", format_scores(frames, scores.classes), durable=False)


def find_score_files(folder: Path, expected: Collection[str] | None = None) -> dict[str, Path]:
    """`a.wav.tsv` holds the clip `a.wav`, unless clips are `expected` and that is not among them: then it holds `a`."""
    files: dict[str, Path] = {}
    for path in sorted(folder.rglob("*")):
        name = path.relative_to(folder)
        if path.suffix.lower() in (".tsv", ".csv") and not any(part.startswith(".") for part in name.parts):
            clip = clip_id(name.with_suffix(".wav").as_posix())
            if expected is not None and clip not in expected:
                clip = clip_id(clip)
            if files.setdefault(clip, path) != path:
                raise UserError(f"{files[clip]} and {path} both hold the scores of '{clip}'. Keep one.")
    return files


def read_scores(folder: Path, expected: Collection[str] | None = None) -> Scores:
    """A folder with a file for each clip, named as `find_score_files` says."""
    files = find_score_files(folder, expected)
    if not files:
        raise UserError(f"{folder}: {'holds no score files (*.tsv)' if folder.is_dir() else 'no such folder'}.")
    problems, classes, clips = Problems(), list[str](), {}
    for clip, path in files.items():
        with problems.gather():
            names, clips[clip] = read_score_file(path)
            classes = classes or names
            if unshared := set(names) ^ set(classes):
                raise UserError(f"{path}: its classes differ from the other files' in {abridged(unshared)}.")
    problems.raise_any()
    return Scores(classes, clips)


def read_score_file(path: Path) -> tuple[list[str], ClipScores]:
    table = read_table(path, ["onset", "offset"], then_any=True)
    edges = [table.position("onset"), table.position("offset")]
    # pandas writes its index under an empty heading.
    headed = [(name, i) for i, name in enumerate(table.header) if name and not name.startswith("Unnamed: ")]
    named = [(name, position) for name, position in headed if position not in edges and not table.is_remarks(position)]
    columns = dict(sorted(named))
    if not table.lines or not 0 < len(columns) == len(named) <= MOST_CLASSES:
        raise UserError(f"{path}: needs a row for each frame, and one column for each of 1 to {MOST_CLASSES} classes.")
    numbers = np.column_stack([table.numbers(position) for position in [*edges, *columns.values()]])
    rows = np.argsort(numbers[:, 0], kind="stable")
    onsets, offsets, values = numbers[rows, 0], numbers[rows, 1], numbers[rows, 2:]
    follows_a_gap = np.r_[False, abs(onsets[1:] - offsets[:-1]) > 1e-4]
    checks = {
        "a cell is empty or not finite": ~np.isfinite(numbers[rows]).all(1),
        "scores must lie between 0 and 1": ((values < 0) | (values > 1 + 1e-6)).any(1),
        "each frame must start where the one before it ends": (offsets <= onsets) | follows_a_gap,
    }
    table.refuse((int(rows[faulty.argmax()]), text) for text, faulty in checks.items() if faulty.any())
    return list(columns), ClipScores(np.append(onsets, offsets[-1]), values)
