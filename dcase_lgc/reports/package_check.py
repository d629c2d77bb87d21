"""`submit --check`: everything that is wrong with a challenge package, whoever made it."""

import re
import tempfile
import warnings
import zipfile
import zlib
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from dcase_lgc.config.documents import MOST_MEGABYTES, parse_yaml, validate
from dcase_lgc.console import say
from dcase_lgc.data.annotations import read_events
from dcase_lgc.data.audio import clip_id, find_audio
from dcase_lgc.errors import Problems, UserError, abridged
from dcase_lgc.evaluation.decoding import psds_thresholds
from dcase_lgc.evaluation.outputs import operating_point_name
from dcase_lgc.evaluation.scores import find_score_files
from dcase_lgc.files import PathLike, read_text
from dcase_lgc.reports import package

MOST_GIGABYTES = 8
MOST_FILES = 1_000_000


def check_submission(archive: PathLike, *, audio: PathLike | None = None, form: int | None = None) -> list[str]:
    """Return the package's faults. With `audio`, the evaluation folder, its clips must all be there and no others.

    `form` is the year whose rules apply. By default it is the one that the package's content points to.

    >>> check_submission("package.zip", audio="eval21")
    []
    """
    if form not in (None, *package.RULES):
        raise UserError(f"--form {form}: choose one of {abridged(package.RULES)}.")
    clips = None if audio is None else {clip_id(name) for name in find_audio(Path(audio))}
    if clips is not None and not clips:
        raise UserError(f"{audio}: holds no audio files.")
    with tempfile.TemporaryDirectory() as scratch:
        _unpack(Path(archive), scratch)
        return [problem.replace(f"{scratch}/", "") for problem in _check_tree(Path(scratch), clips, form)]


def _unpack(archive: Path, folder: str) -> None:
    try:
        with zipfile.ZipFile(archive) as opened:
            entries = opened.infolist()
            if len(entries) > MOST_FILES or sum(entry.file_size for entry in entries) > MOST_GIGABYTES * 2**30:
                raise UserError(f"{archive}: past the limit of {MOST_FILES:,} files or {MOST_GIGABYTES} GB unpacked.")
            opened.extractall(folder)  # which keeps every entry inside `folder`
    except (zipfile.BadZipFile, FileNotFoundError, RuntimeError, NotImplementedError, zlib.error) as error:
        raise UserError(f"{archive}: not a readable zip file ({error}).") from None


def _check_tree(root: Path, clips: Collection[str] | None, form: int | None) -> list[str]:
    top = next((path.parents[1] for path in sorted(root.rglob("*/[!.]*.meta.yaml"))), root / package.TOP)
    systems = sorted(path for path in top.glob("[!.]*") if path.is_dir() and path.name != "__MACOSX")
    problems, metas = Problems(), {}
    for system in systems:
        with problems.gather():
            metas[system] = _read_meta(package.meta_path(system))
    year = form or _year_of(systems, metas.values())
    rules = package.RULES[year]
    say(f"Checking by the rules of {year}.")
    if not 0 < len(systems) <= rules.most_systems:
        problems.append(f"{package.TOP}/ holds {len(systems)} system folders; it needs 1 to {rules.most_systems}.")
    if rules.is_strict and (top.parent != root or not top.name.startswith(package.TOP)):
        problems.append(f"The systems' folders must lie in {package.TOP}/, at the top of the zip.")
    if not any(package.is_pdf(report) or not rules.is_strict for report in top.glob("*.pdf")):
        problems.append(f"{package.TOP}/: the technical report is missing, or not a PDF.")
    for system in systems:
        if not package.LABEL.fullmatch(system.name):
            problems.append(f"{system}: a system's folder must be named Lastname_Institute_task4_N.")
        if system in metas:
            problems += meta_problems(metas[system], str(package.meta_path(system)), system.name, year)
        (_check_scores if rules.has_scores else _check_detections)(system, clips, problems)
    return list(dict.fromkeys(problems))


def _read_meta(path: Path) -> dict[str, Any]:
    """Like the organisers' tools, this passes over tabs at the end of a line or before a comment."""
    meta = parse_yaml(re.sub(r"\t[ \t]*(?=#|\r?$)", " ", read_text(path, MOST_MEGABYTES), flags=re.M), str(path))
    return meta if isinstance(meta, dict) else {}


def _year_of(systems: Collection[Path], metas: Collection[dict[str, Any]]) -> int:
    if any(isinstance(meta.get("results"), dict) and "devtest" in meta["results"] for meta in metas):
        return 2024
    return 2023 if any(path for system in systems for path in system.glob("*_run*.output")) else 2022


def meta_problems(meta: dict[str, Any], source: str, label: str, year: int) -> list[str]:
    rules, problems = package.RULES[year], Problems()
    if rules.is_strict:
        problems += [f"{source}: {key}: a value can't contain '#'." for key in package.keys_with_hash_sign(meta)]
    with problems.gather():
        validate(rules.meta, meta, lambda path: f"{source}: {'.'.join(path)}")
    with suppress(KeyError, TypeError, AttributeError):  # which are faults, and named above
        features = meta["system"]["description"]["acoustic_features"]
        for name in [features] if isinstance(features, str) else features:
            if name.lower() not in package.COMMON_FEATURES:
                say(f"{label}: acoustic_features '{name}' is allowed, but none of {abridged(package.COMMON_FEATURES)}.")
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
        # Scores before post-processing are welcome, but not required.
        unprocessed = filter(Path.exists, [package.scores_folder(system, run, raw=True)])
        for folder in [package.scores_folder(system, run, raw=False), *unprocessed]:
            with problems.gather():
                found[folder] = _scored_clips(folder)
    expected = set().union(*found.values()) if clips is None else clips
    problems += [problem for folder, present in found.items() for problem in _clip_problems(folder, present, expected)]


def _scored_clips(folder: Path) -> set[str]:
    """Read as the organisers read them, who take scores on any scale but no other kind of table."""
    with warnings.catch_warnings(action="ignore"):  # it imports pkg_resources, which warns
        from sed_scores_eval.base_modules.io import read_sed_scores

    if not (files := find_score_files(folder)):
        raise UserError(f"{folder}: missing, or holds no score files (*.tsv).")
    for path in files.values():
        try:
            if not np.isfinite(read_sed_scores(path).to_numpy(float)).all():
                raise UserError(f"{path}: a cell is empty or not finite.")
        except (ValueError, TypeError, AssertionError, IndexError) as error:
            raise UserError(f"{path}: sed_scores_eval can't read it ({error!s:.200}).") from None
    return set(files)


def _clip_problems(place: Path, found: set[str], expected: Collection[str]) -> list[str]:
    missing, extra = sorted(set(expected) - found), sorted(found - set(expected))
    kinds = {"are missing": missing, "are not in the evaluation set": extra}
    return [f"{place}: {len(clips)} clips {kind}: {abridged(clips, 20)}." for kind, clips in kinds.items() if clips]
