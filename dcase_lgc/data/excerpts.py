"""Cutting recordings, with their labels, into parts that count as clips of their own."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import pandas as pd

from dcase_lgc.data.audio import AudioFile
from dcase_lgc.data.spans import Span

# What rounding leaves between a mark and the recording's end is no audio.
_SHORTEST_SECONDS = 0.1


class Labelled(NamedTuple):
    files: dict[str, AudioFile]
    rows: pd.DataFrame


def excerpts(whole: Labelled, spans: Mapping[str, Sequence[Span]]) -> Labelled:
    """The given spans of each recording, named as in `dawn@60-120`. Events are cut where a span ends."""
    files, pieces, by_clip = {}, [], whole.rows.groupby("clip").indices
    for clip, listed in spans.items():
        file, rows = whole.files[clip], None
        for start, end in ((start, min(end, file.seconds)) for start, end in listed):
            if start == 0 and end == file.seconds:
                files[clip] = file
            elif end - start >= _SHORTEST_SECONDS:
                times = (f"{file.start + time:.3f}".rstrip("0").rstrip(".") for time in (start, end))
                name = f"{clip.rpartition('@')[0] if file.is_excerpt else clip}@{'-'.join(times)}"
                files[name] = file.excerpt(start, end)
                rows = whole.rows.iloc[by_clip.get(clip, [])] if rows is None else rows
                inside = rows[(rows["offset"] > start) & (rows["onset"] < end)]
                moved = (inside[["onset", "offset"]].clip(start, end) - start).round(6)
                pieces.append(inside.assign(clip=name, onset=moved["onset"], offset=moved["offset"]))
    uncut = whole.rows[whole.rows["clip"].isin(files.keys())]
    return Labelled(files, pd.concat([uncut, *filter(len, pieces)], ignore_index=True))
