"""`data check`: what a data folder holds, and everything that is wrong with it."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from dcase_lgc.config.layout import AUDIO
from dcase_lgc.config.loading import conf_layers, merge, root_layer
from dcase_lgc.data.corpus import gather_corpus
from dcase_lgc.data.splits import Split, is_present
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
    if absent := [name for name in AUDIO if name not in present and name not in _OPTIONAL_SPLITS]:
        places = abridged(f"{name} ({AUDIO[name]})" for name in absent)
        (notes if {"synth", "weak"} & set(present) else problems).append(f"Absent from {root}: {places}.")
    problems += [f"{name}: {split.folder} holds no usable clip." for name, split in splits.items() if not split.files]
    counts = {name: split.labels["event_label"].value_counts() for name, split in splits.items() if len(split.labels)}
    balance = pd.DataFrame(counts).sort_index().fillna(0).astype(int)
    for name, column in balance.items():
        if not column.all():
            notes.append(f"{name}: no label of {abridged(column.index[column == 0])}.")
    summary = pd.DataFrame.from_dict({name: _summarise(split) for name, split in splits.items()}, orient="index")
    return DataReport(summary, balance, notes, list(dict.fromkeys(problems)))


def _summarise(split: Split) -> dict[str, object]:
    files = split.files.values()
    return {
        "clips": len(files),
        "missing": len(split.missing),
        "hours": round(sum(file.seconds for file in files) / 3600, 2),
        "longest (s)": round(max((file.seconds for file in files), default=0), 2),
        "rates (Hz)": abridged(sorted({file.rate for file in files})),
    }
