"""`data mix`: a training set from one folder of recordings for each class."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from dcase_lgc.config.schema import MOST_CLASSES
from dcase_lgc.console import say
from dcase_lgc.data.annotations import spelling_key
from dcase_lgc.data.audio import Samples, find_audio, read_audio
from dcase_lgc.data.mixer import RATE, Pool, write_set
from dcase_lgc.data.tables import format_table
from dcase_lgc.errors import Problems, UserError
from dcase_lgc.files import PathLike, plain, replacing, require_unused, write_text

BACKGROUND = "_background"
CLIP_SECONDS = 10
FEWEST_RECORDINGS = 3
# Clips, relative to the strong ones.
SPLIT_SIZES = {"synth": 1, "weak": 1 / 3, "unlabeled": 1, "synth_val": 1 / 4, "test": 1 / 3}
# Recordings are dealt in this order, over and over. The first three go where a run can't do without them.
_DEAL = ["synth", "test", "synth_val", "synth", "weak", "synth", "unlabeled", "synth", "unlabeled", "synth"]
_LEVEL_SAMPLES = RATE // 50
_AUDIBLE_DB, _BRIDGED_SECONDS, _SHORTEST_SECONDS = 25, 0.3, 0.1


@dataclass
class _Recording:
    """One file, or one sub-folder of takes that must stay in the same split."""

    files: list[str] = field(default_factory=list)
    sounds: list[Samples] = field(default_factory=list)


def split_at_silence(audio: Samples) -> Iterator[Samples]:
    """The stretches within `_AUDIBLE_DB` of the recording's loudest moment, joined across short pauses."""
    power = np.square(audio[: len(audio) // _LEVEL_SAMPLES * _LEVEL_SAMPLES]).reshape(-1, _LEVEL_SAMPLES).mean(1)
    if not power.any():
        return
    audible = np.flatnonzero(power >= power.max() * 10 ** (-_AUDIBLE_DB / 10)) * _LEVEL_SAMPLES
    is_last = np.diff(audible, append=np.inf) > _BRIDGED_SECONDS * RATE
    for start, end in zip(audible[np.roll(is_last, 1)], audible[is_last], strict=True):
        yield audio[start : max(end + _LEVEL_SAMPLES, start + int(_SHORTEST_SECONDS * RATE))]


def _read_bank(bank: Path) -> dict[str, list[_Recording]]:
    problems, seen = Problems(), dict[bytes, str]()
    by_class: dict[str, dict[str, _Recording]] = defaultdict(lambda: defaultdict(_Recording))
    for name in (name for name in find_audio(bank) if "/" in name):
        label, source, *_ = plain(name).split("/")
        recordings = by_class[label]
        with problems.gather():
            audio = read_audio(bank / name, RATE)
            sounds = [audio] if label == BACKGROUND else list(split_at_silence(audio))
            if (first := seen.setdefault(hashlib.sha256(audio.tobytes()).digest(), name)) != name or not sounds:
                say(f"Left out: {name} is {f'a copy of {first}' if sounds else 'silent'}.")
            else:
                recordings[source].files.append(name)
                recordings[source].sounds += sounds
    labels = [label for label in by_class if label != BACKGROUND]
    if not 0 < len(labels) <= MOST_CLASSES:
        problems.append(f"{bank}: expected a folder of audio files for each of 1 to {MOST_CLASSES} classes.")
    for label in labels:
        if len(by_class[label]) < FEWEST_RECORDINGS:
            problems.append(
                f"{bank / label}: {len(by_class[label])} usable recordings, but training, validation and test need "
                f"{FEWEST_RECORDINGS} between them."
            )
        if {",", ";"} & set(label) or label != label.strip():
            problems.append(
                f"{bank / label}: a class name can't hold a comma or a semicolon, or end in a space. Rename it."
            )
        if twins := [other for other in labels if other < label and spelling_key(other) == spelling_key(label)]:
            problems.append(f"{bank / label}: the same class as '{twins[0]}', spelt another way. Join the folders.")
    problems.raise_any()
    return {label: list(recordings.values()) for label, recordings in by_class.items()}


def mix_data(bank: PathLike, root: PathLike, *, clips: int = 600, seed: int = 0) -> Mapping[str, int]:
    """Write a set with `clips` strong training clips to `root`, and return each split's size."""
    if clips < 48 or seed < 0:
        raise UserError("--clips must be at least 48, to fill a batch, and --seed at least 0.")
    require_unused(Path(root))
    rng, sources = np.random.default_rng(seed), [("file", "split")]
    sounds: dict[str, dict[str, list[Samples]]] = {split: defaultdict(list) for split in SPLIT_SIZES}
    for label, recordings in _read_bank(Path(bank)).items():
        for turn, index in enumerate(rng.permutation(len(recordings))):
            split = _DEAL[turn % len(_DEAL)]
            sounds[split][label] += recordings[index].sounds
            sources += [(file, split) for file in recordings[index].files]
    pools = {split: Pool(backgrounds=found.pop(BACKGROUND, []), sounds=dict(found)) for split, found in sounds.items()}
    sizes = {split: max(round(clips * share), len(pools[split].sounds)) for split, share in SPLIT_SIZES.items()}
    with replacing(Path(root).absolute()) as partial:
        write_set(partial, pools, sizes, CLIP_SECONDS, seed)
        write_text(partial / "metadata/sources.tsv", format_table(sources))
    return sizes
