"""`submit --check`: everything that is wrong with a challenge package, whoever made it."""

import tempfile
import zipfile
import zlib
from collections.abc import Collection
from pathlib import Path
from typing import Any

from dcase_lgc.config.documents import read_yaml, validate
from dcase_lgc.data.annotations import read_events
from dcase_lgc.data.audio import clip_id, find_audio
from dcase_lgc.errors import Problems, UserError, abridged
from dcase_lgc.evaluation.decoding import psds_thresholds
from dcase_lgc.evaluation.outputs import operating_point_name
from dcase_lgc.evaluation.scores import read_scores
from dcase_lgc.files import PathLike
from dcase_lgc.reports import package

MOST_GIGABYTES = 8
MOST_FILES = 1_000_000


def check_submission(archive: PathLike, *, audio: PathLike | None = None) -> list[str]:
    """The package's faults. With `audio`, the evaluation folder, its clips must all be there and no others."""
    clips = None if audio is None else {clip_id(name) for name in find_audio(Path(audio))}
    if clips is not None and not clips:
        raise UserError(f"{audio}: holds no audio files.")
    with tempfile.TemporaryDirectory() as scratch:
        _unpack(Path(archive), scratch)
        return [problem.replace(f"{scratch}/", "") for problem in _check_tree(Path(scratch), clips)]


def _unpack(archive: Path, folder: str) -> None:
    try:
        with zipfile.ZipFile(archive) as opened:
            entries = opened.infolist()
            if len(entries) > MOST_FILES or sum(entry.file_size for entry in entries) > MOST_GIGABYTES * 2**30:
                raise UserError(f"{archive}: past the limit of {MOST_FILES:,} files or {MOST_GIGABYTES} GB unpacked.")
            opened.extractall(folder)  # which keeps every entry inside `folder`
    except (zipfile.BadZipFile, FileNotFoundError, RuntimeError, NotImplementedError, zlib.error) as error:
        raise UserError(f"{archive}: not a readable zip file ({error}).") from None


def _check_tree(root: Path, clips: Collection[str] | None) -> list[str]:
    systems = sorted(path for path in (root / package.TOP).glob("*") if path.is_dir() and not path.name.startswith("."))
    problems = Problems()
    if not 0 < len(systems) <= package.MOST_SYSTEMS:
        problems.append(f"{package.TOP}/ holds {len(systems)} system folders; it needs 1 to {package.MOST_SYSTEMS}.")
    for system in systems:
        if not (label := package.LABEL.fullmatch(system.name)):
            problems.append(f"{system}: a system's folder must be named Lastname_Institute_task4_N.")
        elif not package.is_pdf(report := package.report_path(root, label[1])):
            problems.append(f"{report}: missing, or not a PDF.")
        with problems.gather():
            meta = read_yaml(package.meta_path(system))
            problems += meta_problems(meta, str(package.meta_path(system)), system.name)
        is_later_form = any(system.glob("*_run*.output"))
        (_check_scores if is_later_form else _check_detections)(system, clips, problems)
    return list(dict.fromkeys(problems))


def meta_problems(meta: dict[str, Any], source: str, label: str) -> list[str]:
    problems = Problems(f"{source}: {key}: a value can't contain '#'." for key in package.keys_with_hash_sign(meta))
    with problems.gather():
        validate(package.Meta, meta, lambda path: f"{source}: {'.'.join(path)}")
    stated = meta["submission"].get("label") if isinstance(meta.get("submission"), dict) else None
    if stated and stated != label:
        problems.append(f"{source}: submission.label is '{stated}', but the folder is '{label}'.")
    return problems


def _check_detections(system: Path, clips: Collection[str] | None, problems: Problems) -> None:
    folder = package.operating_points_folder(system)
    points = [folder / operating_point_name(threshold) for threshold in psds_thresholds(package.THRESHOLD_COUNT)]
    if absent := [path.name for path in points if not path.is_file()]:
        problems.append(f"{folder}: {len(absent)} operating points are missing: {abridged(absent)}.")
    found: set[str] = set()
    for path in [package.decisions_path(system), *filter(Path.is_file, points)]:
        with problems.gather():
            found.update(read_events(path).clips)
    if clips is not None:
        problems += _clip_problems(system, found, clips)


def _check_scores(system: Path, clips: Collection[str] | None, problems: Problems) -> None:
    found = {}
    for run in range(1, package.RUNS_PER_SYSTEM + 1):
        for folder in (package.scores_folder(system, run, raw=raw) for raw in (False, True)):
            with problems.gather():
                found[folder] = set(read_scores(folder, clips).clips)
    expected = set().union(*found.values()) if clips is None else clips
    problems += [problem for folder, present in found.items() for problem in _clip_problems(folder, present, expected)]


def _clip_problems(place: Path, found: set[str], expected: Collection[str]) -> list[str]:
    kinds = {
        "are missing": sorted(set(expected) - found),
        "are not in the evaluation set": sorted(found - set(expected)),
    }
    return [f"{place}: {len(clips)} clips {kind}: {abridged(clips, 20)}." for kind, clips in kinds.items() if clips]
