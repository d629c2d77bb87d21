"""The labelled parts of a recording, each scored as a clip, so that nothing outside them is judged."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from dcase_lgc.evaluation.scores import ClipScores, Scores

SHORTEST_PART_SECONDS = 0.1


class Part(NamedTuple):
    clip: str
    start: float
    end: float

    @property
    def name(self) -> str:
        """As in `dawn@60-120`."""
        return f"{self.clip}@" + "-".join(f"{time:.3f}".rstrip("0").rstrip(".") for time in (self.start, self.end))

    @property
    def seconds(self) -> float:
        return round(self.end - self.start, 6)


def cut_events(events: pd.DataFrame, parts: Mapping[str, Part]) -> pd.DataFrame:
    """Those of a recording that has parts move to the parts, and are cut where these end."""
    if not parts:
        return events
    by_clip = events.groupby("clip").indices
    pieces = [events[~events["clip"].isin({part.clip for part in parts.values()})]]
    for name, (clip, start, end) in parts.items():
        own = events.iloc[by_clip.get(clip, [])]
        inside = own[(own["offset"] > start) & (own["onset"] < end)]
        moved = (inside[["onset", "offset"]].clip(start, end) - start).round(6)
        moved_inside = inside.assign(clip=name, onset=moved["onset"], offset=moved["offset"])
        pieces.append(moved_inside[moved["offset"] > moved["onset"]])
    return pd.concat([pieces[0], *filter(len, pieces[1:])], ignore_index=True)


def cut_scores(scores: Scores, parts: Mapping[str, Part]) -> Scores:
    """Likewise for frame scores. Those that end before a part begins give it one empty frame, and so fall short."""
    cut = {part.clip for part in parts.values()}
    clips = {clip: frames for clip, frames in scores.clips.items() if clip not in cut}
    for name, part in parts.items():
        if part.clip in scores.clips:
            times, values = scores.clips[part.clip]
            edges = np.clip(times - part.start, 0, part.seconds).round(6)
            kept = np.flatnonzero(np.diff(edges) > 0)
            none = ClipScores(np.array([0, 1e-6]), np.zeros_like(values[:1]))
            clips[name] = ClipScores(edges[kept[0] : kept[-1] + 2], values[kept]) if len(kept) else none
    return Scores(scores.classes, clips)
