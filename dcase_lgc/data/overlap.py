"""Keeping audio that is scored out of training."""

import filecmp
import re
from collections import defaultdict
from itertools import islice

import numpy as np

from dcase_lgc.data.audio import AudioFile, stream_audio
from dcase_lgc.data.splits import Split
from dcase_lgc.errors import abridged

_YOUTUBE_CLIP = re.compile(r"Y[\w-]{11}_[\d.]+_[\d.]+")
_BLOCKS_COMPARED = 8


class Scored:
    """Recognises a split's clips elsewhere. A name alone proves nothing: many sets have a `1.wav` in each split."""

    def __init__(self, split: Split) -> None:
        self.files, self.role = split.files, split.role
        self.sizes = {file.size for file in split.files.values()}
        self.by_sample: dict[tuple[int, int], list[AudioFile]] = defaultdict(list)
        for file in split.files.values():
            self.by_sample[_sample_of(file)].append(file)

    def left_out_of(self, split: Split) -> Split:
        shared = [clip for clip, file in split.files.items() if self._holds(clip, file)]
        if not shared:
            return split
        note = (
            f"{split.name}: {len(shared)} clips are also in the {self.role} split and are left out: {abridged(shared)}."
        )
        return split.only(split.files.keys() - shared).noting(note)

    def _holds(self, clip: str, file: AudioFile) -> bool:
        if clip in self.files and (_YOUTUBE_CLIP.fullmatch(clip) or _sound_alike(file, self.files[clip])):
            return True
        twins = self.by_sample.get(_sample_of(file), []) if file.size in self.sizes else []
        overlapping = (twin for twin in twins if _shared_seconds(file, twin) > 1e-3)
        return any(file.path == twin.path or filecmp.cmp(file.path, twin.path, shallow=False) for twin in overlapping)


def _shared_seconds(first: AudioFile, second: AudioFile) -> float:
    return min(first.start + first.seconds, second.start + second.seconds) - max(first.start, second.start)


def _sample_of(file: AudioFile) -> tuple[int, int]:
    with file.path.open("rb") as content:
        content.seek(file.size // 2)
        return file.size, hash(content.read(4096))


def _sound_alike(first: AudioFile, second: AudioFile) -> bool:
    """Whether two files are one recording, whatever their formats."""
    if abs(first.seconds - second.seconds) > 0.1:
        return False
    one, other = (np.concatenate(list(islice(stream_audio(f.path, 8000), _BLOCKS_COMPARED))) for f in (first, second))
    one, other = one[: len(other)], other[: len(one)]
    return bool(one @ other > 0.95 * np.linalg.norm(one) * np.linalg.norm(other))
