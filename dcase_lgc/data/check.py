"""`data check`: what a data folder holds, and everything that is wrong with it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from dcase_lgc.config.layout import AUDIO
from dcase_lgc.config.loading import conf_layers, merge, root_layer
from dcase_lgc.data.corpus import gather_corpus
from dcase_lgc.data.desed import is_present
from dcase_lgc.data.splits import Split
from dcase_lgc.errors import Problems, abridged
from dcase_lgc.files import PathLike

_OPTIONAL_SPLITS = ("strong", "eval")


@dataclass(frozen=True)
class DataReport:
    """What `check_data` found.

    >>> report.splits.loc["synth", "hours"], report.balance["test"].idxmin()
    """

    splits: pd.DataFrame
    """Clips found and listed, hours and sample rates, by split."""
    balance: pd.DataFrame
    """Events of each class in the strong splits, and tagged clips in the weak one."""
    classes: pd.DataFrame
    """For each class: the hours that its events last, their number, and the recordings that have it."""
    notes: list[str]
    faults: list[str]
    """What would stop a run."""


def check_data(root: PathLike, *, confs: Sequence[PathLike] = ()) -> DataReport:
    """Check every table and recording in `root`. Returns a report, which lists the faults and doesn't raise them.

    >>> check_data("my-data").faults
    []
    """
    config, problems = merge([*conf_layers(confs), root_layer(root, "ROOT")]), Problems()
    present = [name for name in AUDIO if is_present(config.data, name)]
    corpus = gather_corpus(config, present, problems)
    notes, splits = corpus.notes, corpus.splits
    if present and (absent := [name for name in AUDIO if name not in present and name not in _OPTIONAL_SPLITS]):
        places = abridged(f"{name} ({AUDIO[name]})" for name in absent)
        (notes if {"synth", "weak"} & set(present) else problems).append(f"Absent from {root}: {places}.")
    if not present and not problems:
        with problems.gather():
            corpus.require_labels()
    problems += [f"{name}: {split.folder} holds no usable clip." for name, split in splits.items() if not split.files]
    counts = {name: split.labels["event_label"].value_counts() for name, split in splits.items() if len(split.labels)}
    balance = pd.DataFrame(counts).sort_index().fillna(0).astype(int)
    for name, column in balance.items():
        covered = next(iter(splits[str(name)].covered.values()), column.index)
        if lacking := [label for label in column.index[column == 0] if label in covered]:
            notes.append(f"{name}: no label of {abridged(lacking)}.")
    if (held := corpus.scored("validation")) and held.is_windowed:
        notes.append(f"Validation is on {abridged(held.files, 20)}.")
    summary = pd.DataFrame.from_dict({name: _summarise(split) for name, split in splits.items()}, orient="index")
    return DataReport(summary, balance, _by_class(splits.values()), notes, list(dict.fromkeys(problems)))


def _by_class(splits: Iterable[Split]) -> pd.DataFrame:
    rows = [
        split.labels.assign(
            path=[split.files[clip].path for clip in split.labels["clip"]],
            hours=(split.labels["offset"] - split.labels["onset"]) / 3600 if split.is_strong else np.nan,
        )
        for split in splits
        if len(split.labels)
    ]
    if not rows:
        return pd.DataFrame()
    groups = pd.concat(rows).groupby("event_label")
    return groups.agg(hours=("hours", "sum"), events=("hours", "count"), recordings=("path", "nunique")).round(3)


def _summarise(split: Split) -> dict[str, object]:
    files = split.files.values()
    return {
        "clips": len(files),
        "missing": len(split.missing),
        "hours": round(sum(file.seconds for file in files) / 3600, 2),
        "longest (s)": round(max((file.seconds for file in files), default=0), 2),
        "rates (Hz)": abridged(sorted({file.rate for file in files})),
    }
