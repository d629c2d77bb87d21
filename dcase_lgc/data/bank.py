"""`data mix`: a training set from one folder of recordings for each class."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import cycle
from pathlib import Path

import numpy as np
from scipy.ndimage import grey_closing, uniform_filter1d

from dcase_lgc.config.schema import MOST_CLASSES
from dcase_lgc.console import say
from dcase_lgc.data.annotations import UNFIT_LABELS, spelling_key
from dcase_lgc.data.audio import Samples, find_audio, read_audio
from dcase_lgc.data.mixer import RATE, Acoustics, Pool, write_set
from dcase_lgc.data.tables import format_table
from dcase_lgc.destinations import OutputFolder
from dcase_lgc.errors import Problems, UserError
from dcase_lgc.files import PathLike, plain, write_text

BACKGROUND = "_background"
FEWEST_RECORDINGS = 3
_UNFIT_NAME = "|".join([r"[,;\x00-\x1f\ud800-\udfff]", *UNFIT_LABELS])
_LEVEL_SAMPLES = RATE // 50
_AUDIBLE_DB = 25
_ABOVE_FLOOR_DB = 5
_FLOOR_SPREAD_DB = 2.5
_LEAST_CONTRAST_DB = 8
_SUSTAINED_FRAMES = 5  # so that a crackle within a steady sound isn't taken for the sound itself
_SHORTEST_SECONDS = 0.25  # as in DESED; the usual median filter erases anything shorter


@dataclass(frozen=True)
class Recipe:
    """How `mix_data` cuts a bank's recordings, deals them to the splits, and mixes clips of `seconds`."""

    seconds: int = 10
    pause_seconds: float = 0.3
    """A longer pause in a recording ends one event."""
    sizes: Mapping[str, float] = field(
        default_factory=lambda: {"synth": 1, "weak": 1 / 3, "unlabeled": 1, "synth_val": 1 / 4, "test": 1 / 3}
    )
    """Each split's clips, relative to the strong ones."""
    deal: str = "synth test synth_val synth weak synth unlabeled synth unlabeled synth"
    """A class's recordings go to these splits in turn, over and over. A run can't do without the first three."""
    acoustics: Mapping[str, Acoustics] = field(default_factory=dict)


@dataclass
class _Recording:
    """One file, or one sub-folder of takes that must stay in the same split."""

    files: list[str] = field(default_factory=list)
    sounds: list[Samples] = field(default_factory=list)


def split_at_silence(audio: Samples, pause_seconds: float) -> Iterator[Samples]:
    """The stretches near the recording's loudest moment and above its noise floor, joined across short pauses."""
    frames = audio[: len(audio) // _LEVEL_SAMPLES * _LEVEL_SAMPLES].reshape(-1, _LEVEL_SAMPLES)
    power = frames.var(1, dtype=np.float64)  # about each frame's mean, since an offset is no sound
    if not power.any():
        return
    levels = 10 * np.log10(np.maximum(power / power.max(), 1e-12))
    near = np.flatnonzero(levels >= -_AUDIBLE_DB)
    floor = _noise_floor(levels[near[0] : near[-1] + 1], round(pause_seconds * RATE / _LEVEL_SAMPLES))
    audible = np.flatnonzero(levels >= max(-_AUDIBLE_DB, floor + _ABOVE_FLOOR_DB)) * _LEVEL_SAMPLES
    is_last = np.diff(audible, append=np.inf) > pause_seconds * RATE
    for start, end in zip(audible[np.roll(is_last, 1)], audible[is_last], strict=True):
        sound = audio[start : max(end + _LEVEL_SAMPLES, start + int(_SHORTEST_SECONDS * RATE))]
        yield sound - sound.mean()


def _noise_floor(levels: np.ndarray, pause_frames: int) -> float:
    """The level to which a recording returns in its pauses. A steady, swelling or fading sound has none."""
    # Without the dips that are too short for a pause, a floor is flat however much its noise flickers.
    outline = grey_closing(levels, max(pause_frames, 1))
    floor = float(np.percentile(outline, 10))
    on_floor = np.sum(abs(outline - floor) <= _FLOOR_SPREAD_DB)
    on_slopes = np.sum((outline > floor + _FLOOR_SPREAD_DB) & (outline < floor + _LEAST_CONTRAST_DB))
    loudest = 10 * np.log10(uniform_filter1d(10 ** (levels / 10), _SUSTAINED_FRAMES).max())
    is_flat = on_floor >= max(2 * pause_frames, 1.5 * on_slopes)
    return floor if is_flat and loudest >= floor + _LEAST_CONTRAST_DB else -np.inf


def _check_classes(bank: Path, labels: Collection[str]) -> None:
    problems = Problems()
    if not 0 < len(labels) <= MOST_CLASSES:
        raise UserError(f"{bank}: expected a folder of audio files for each of 1 to {MOST_CLASSES} classes.")
    for label in sorted(labels):
        if label != label.strip() or re.search(_UNFIT_NAME, label):
            problems.append(
                f"{bank}: {label!r} would not survive in a table. A class name can't hold a comma, a semicolon or a "
                "control character, start or end in a space, start with 'Unnamed: ', or end like '(0.89)'. Rename it."
            )
        if twins := [other for other in labels if other < label and spelling_key(other) == spelling_key(label)]:
            problems.append(f"{bank / label}: the same class as '{twins[0]}', spelt another way. Join the folders.")
    problems.raise_any()


def _read_bank(bank: Path, pause_seconds: float) -> dict[str, list[_Recording]]:
    names = [name for name in find_audio(bank) if "/" in name]
    _check_classes(bank, {plain(name).partition("/")[0] for name in names} - {BACKGROUND})
    problems, seen = Problems(), dict[bytes, str]()
    by_class: dict[str, dict[str, _Recording]] = defaultdict(lambda: defaultdict(_Recording))
    for name in names:
        label, source, *_ = plain(name).split("/")
        recordings = by_class[label]
        with problems.gather():
            audio = read_audio(bank / name, RATE)
            sounds = [audio - audio.mean()] if label == BACKGROUND else list(split_at_silence(audio, pause_seconds))
            if (first := seen.setdefault(hashlib.sha256(audio.tobytes()).digest(), name)) != name or not sounds:
                say(f"Left out: {name} is {f'a copy of {first}' if sounds else 'silent'}.")
            else:
                recordings[source].files.append(name)
                recordings[source].sounds += sounds
    problems += [
        f"{bank / label}: {len(recordings)} usable recordings, but training, validation and test need "
        f"{FEWEST_RECORDINGS} between them."
        for label, recordings in by_class.items()
        if label != BACKGROUND and len(recordings) < FEWEST_RECORDINGS
    ]
    problems.raise_any()
    return {label: list(recordings.values()) for label, recordings in by_class.items()}


def mix_data(
    bank: PathLike,
    root: PathLike,
    *,
    clips: int = 600,
    seed: int = 0,
    recipe: Recipe | None = None,
    overwrite: bool = False,
) -> Mapping[str, int]:
    """Write a set with `clips` strong training clips to `root`, and return each split's size.

    `bank` has a folder of recordings for each class.

    >>> mix_data("sounds", "my-data", clips=1200, recipe=Recipe(seconds=5))["synth"]
    1200
    """
    if clips < 48 or seed < 0:
        raise UserError("--clips must be at least 48, to fill a batch, and --seed at least 0.")
    inputs = [Path(bank, name) for name in find_audio(Path(bank))]
    destination = OutputFolder(Path(root), overwrite, inputs, parts=["audio/**/*", "metadata/**/*"])
    destination.check(["audio/", "metadata/"])
    recipe, rng, sources = recipe or Recipe(), np.random.default_rng(seed), [("file", "split")]
    sounds: dict[str, dict[str, list[Samples]]] = {split: defaultdict(list) for split in recipe.sizes}
    for label, recordings in _read_bank(Path(bank), recipe.pause_seconds).items():
        for index, split in zip(rng.permutation(len(recordings)), cycle(recipe.deal.split())):
            sounds[split][label] += recordings[index].sounds
            sources += [(file, split) for file in recordings[index].files]
    pools = {}
    for split, found in sounds.items():
        backgrounds = found.pop(BACKGROUND, [])
        pools[split] = Pool(dict(found), backgrounds, recipe.acoustics.get(split, Acoustics()))
    sizes = {split: max(round(clips * share), len(pools[split].sounds)) for split, share in recipe.sizes.items()}
    with destination.writing() as partial:
        write_set(partial, pools, sizes, recipe.seconds, seed)
        write_text(partial / "metadata/sources.tsv", format_table(sources))
    return sizes
