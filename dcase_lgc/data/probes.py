"""Remembering which recordings have passed their check, which decodes them, so that a later start needn't."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from dcase_lgc.data.audio import AudioFile, probe_all
from dcase_lgc.errors import Problems
from dcase_lgc.files import cache_folder, digest, write_text


def probe_folder(folder: Path, paths: Mapping[str, Path], problems: Problems, title: str) -> dict[str, AudioFile]:
    """As `probe_all`, for some recordings in `folder`."""
    memory, known, stamps = cache_folder() / "checked" / f"{digest(folder)}.json", {}, {}
    with suppress(OSError, ValueError):
        known = json.loads(memory.read_text())
    for clip, path in paths.items():
        with suppress(OSError):  # the check names it
            stamps[clip] = f"{path} {(status := path.stat()).st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    files = {clip: AudioFile(paths[clip], *known[stamp]) for clip, stamp in stamps.items() if stamp in known}
    if new := probe_all({clip: path for clip, path in paths.items() if clip not in files}, problems, title):
        files |= new
        with suppress(OSError):  # `data check` works without a cache
            shapes = {stamps[clip]: [f.rate, f.frames, f.channels, f.size, f.modified] for clip, f in files.items()}
            write_text(memory, json.dumps(shapes), durable=False)
    return {clip: files[clip] for clip in paths if clip in files}
