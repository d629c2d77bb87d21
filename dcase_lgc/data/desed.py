"""The splits of DESED's layout, which the official conf keys name."""

from dataclasses import replace
from pathlib import Path

from dcase_lgc.config.schema import Data, Part, Purpose
from dcase_lgc.data.annotations import Annotations, read_durations, read_events, read_tags
from dcase_lgc.data.audio import clip_id, find_audio
from dcase_lgc.data.probes import probe_folder
from dcase_lgc.data.splits import Split, falling_short
from dcase_lgc.errors import Problems, UserError, abridged

KINDS: dict[str, tuple[Part, Purpose]] = {
    "strong": ("strong", "training"),
    "synth": ("strong", "training"),
    "weak": ("weak", "training"),
    "unlabeled": ("unlabelled", "training"),
    "synth_val": ("strong", "validation"),
    "test": ("strong", "test"),
    "eval": ("unlabelled", "test"),
}
# In clip lengths. DESED's own longest clips stay below it.
_LONGEST_CROPPED = 1.5


def named_paths(data: Data, name: str) -> dict[str, Path]:
    keys = (f"{name}_folder", f"{name}_folder_44k", f"{name}_tsv")
    return {key: path for key in keys if (path := getattr(data, key, None))}


def is_present(data: Data, name: str) -> bool:
    return any(path.exists() for path in named_paths(data, name).values())


def read_split_table(data: Data, name: str, problems: Problems) -> Annotations | None:
    if KINDS[name][0] == "unlabelled":
        return None
    path = getattr(data, f"{name}_tsv")
    if path is None or not path.is_file():
        raise UserError(f"data.{name}_tsv: {f'{path} does not exist' if path else 'not set'}.")
    return read_events(path, problems, soft=True) if KINDS[name][0] == "strong" else read_tags(path)


def load_split(data: Data, name: str, table: Annotations | None, problems: Problems) -> Split:
    """Join a table with its audio; without a table, take the whole folder. Faults go to `problems`."""
    folder, paths = choose_folder(data, name, table)
    split = Split(name, folder, probe_folder(folder, paths, problems, f"Checking {name}"), role=KINDS[name][1])
    if table is None:
        return split
    split = replace(split, table=table.path, missing=[clip for clip in table.clips if clip not in paths])
    if split.missing:
        split = split.noting(
            f"{name}: {len(paths)} of {len(table.clips)} clips exist; missing: {abridged(split.missing)}."
        )
    if KINDS[name][0] == "weak":
        return split.with_tags(table.labels)
    split = split.with_events(table.labels)
    with problems.gather():
        table.check_times(split.durations)
    if name == "test" and split.files:
        with problems.gather():
            table.require_every_class(paths, f"audio in {folder}")
    with problems.gather():
        split.durations.update(_stated_durations(getattr(data, f"{name}_dur", None), split.durations))
    # The test split keeps them for their durations, as the official recipe does.
    return split.only(split.targets["clip"]) if data.eventless_clips == "drop" and name != "test" else split


def long_ones_apart(split: Split, data: Data) -> list[Split]:
    """A crop would leave most of a long recording unheard, and make its tags false. The test split is never cropped."""
    long = {clip for clip, file in split.files.items() if file.seconds > _LONGEST_CROPPED * data.audio_max_len}
    if not long or split.role == "test":
        return [split]
    if split.role == "validation" or len(long) == len(split.files):
        return [replace(split, is_windowed=True)]
    windowed = replace(split.only(long), name=f"{split.name} (long)", is_windowed=True, missing=[], notes=[])
    return [split.only(split.files.keys() - long), windowed]


def choose_folder(data: Data, name: str, table: Annotations | None) -> tuple[Path, dict[str, Path]]:
    """`X_folder` if it is complete, else `X_folder_44k`."""
    named = {key: path for key, path in named_paths(data, name).items() if "folder" in key}
    found = [(path, clips_in(path, table)) for path in named.values() if path.is_dir()]
    if not found:
        places = " and ".join(f"data.{key}: {path} does not exist" for key, path in named.items())
        raise UserError(f"{places or f'data.{name}_folder: not set'}.")
    return max(found, key=lambda candidate: len(candidate[1]))


def clips_in(folder: Path, table: Annotations | None = None) -> dict[str, Path]:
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
