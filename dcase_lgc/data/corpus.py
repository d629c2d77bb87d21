"""All the splits that a job uses, checked together."""

import filecmp
import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from dcase_lgc.config.schema import Config
from dcase_lgc.data.annotations import Annotations, collect_classes
from dcase_lgc.data.audio import AudioFile, read_audio
from dcase_lgc.data.splits import Split, load_split, read_split_table
from dcase_lgc.errors import Problems, abridged, suggest

_YOUTUBE_CLIP = re.compile(r"Y[\w-]{11}_[\d.]+_[\d.]+")


@dataclass(frozen=True)
class Corpus:
    splits: dict[str, Split]
    classes: list[str]

    @property
    def notes(self) -> list[str]:
        return [note for split in self.splits.values() for note in split.notes]


def gather_corpus(config: Config, names: Collection[str], problems: Problems) -> Corpus:
    """Load what can be loaded of the named splits, and add every fault to `problems`."""
    tables: dict[str, Annotations | None] = {}
    splits: dict[str, Split] = {}
    classes = config.classes
    for name in names:
        with problems.gather():
            tables[name] = read_split_table(config.data, name, problems)
    if weak := tables.get("weak"):
        strong = [table.labels["event_label"] for table in tables.values() if table and table is not weak]
        with problems.gather():
            tables["weak"] = weak.without_placeholders(set(config.classes).union(*strong))
    for name in names:
        with problems.gather():
            split = load_split(config.data, name, tables.get(name), problems)  # without its table, to check its audio
            splits |= {name: split} if name in tables else {}
    with problems.gather():
        classes = _classes(config, [table for table in tables.values() if table])
    if "test" in splits:
        test = _TestClips(splits["test"])
        splits |= {name: test.left_out_of(split) for name, split in splits.items() if name not in ("test", "eval")}
    return Corpus(splits, classes)


def load_corpus(config: Config, names: Collection[str]) -> Corpus:
    problems = Problems()
    corpus = gather_corpus(config, names, problems)
    problems.raise_any()
    return corpus


def _classes(config: Config, tables: list[Annotations]) -> list[str]:
    found = collect_classes(tables, config.classes)
    if not config.classes:
        return found
    Problems(
        f"{table.path}, line {row.line}: '{row.event_label}' is not one of the classes. "
        + suggest(str(row.event_label), config.classes)
        for table in tables
        for row in table.labels.drop_duplicates("event_label").itertuples()
        if row.event_label not in config.classes
    ).raise_any()
    return config.classes


class _TestClips:
    """Recognises test clips elsewhere. A name alone proves nothing: many sets have a `1.wav` in each split."""

    def __init__(self, test: Split) -> None:
        self.files = test.files
        self.sizes = {file.size for file in test.files.values()}
        self.by_sample: dict[tuple[int, int], list[AudioFile]] = defaultdict(list)
        for file in test.files.values():
            self.by_sample[_sample_of(file)].append(file)

    def left_out_of(self, split: Split) -> Split:
        shared = [clip for clip, file in split.files.items() if self._holds(clip, file)]
        if not shared:
            return split
        note = f"{split.name}: {len(shared)} clips are also in the test split and are left out: {abridged(shared)}."
        return replace(split.only(split.files.keys() - shared), notes=[*split.notes, note])

    def _holds(self, clip: str, file: AudioFile) -> bool:
        if clip in self.files and (_YOUTUBE_CLIP.fullmatch(clip) or _sound_alike(file, self.files[clip])):
            return True
        twins = self.by_sample.get(_sample_of(file), []) if file.size in self.sizes else []
        return any(filecmp.cmp(file.path, twin.path, shallow=False) for twin in twins)


def _sample_of(file: AudioFile) -> tuple[int, int]:
    with file.path.open("rb") as content:
        content.seek(file.size // 2)
        return file.size, hash(content.read(4096))


def _sound_alike(first: AudioFile, second: AudioFile) -> bool:
    """Whether two files are one recording, whatever their formats."""
    if abs(first.seconds - second.seconds) > 0.1:
        return False
    one, other = (read_audio(file.path, 8000) for file in (first, second))
    length = min(len(one), len(other))
    return bool(one[:length] @ other[:length] > 0.95 * np.linalg.norm(one) * np.linalg.norm(other))
