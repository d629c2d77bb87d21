"""The names and the rules of a challenge package, in one place."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, StrictInt, StringConstraints, field_validator, model_validator

MOST_SYSTEMS = 4
RUNS_PER_SYSTEM = 3
THRESHOLD_COUNT = 50
LONGEST_ABBREVIATION = 10
TOP = "task4"
LABEL = re.compile(rf"([^_\s/\\]+_[^_\s/\\]+)_task4_[1-{MOST_SYSTEMS}]")

Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


def report_path(root: Path, team: str) -> Path:
    return root / TOP / f"{team}_task4.technical_report.pdf"


def label_of(team: str, number: int) -> str:
    return f"{team}_task4_{number}"


def meta_path(system: Path) -> Path:
    return system / f"{system.name}.meta.yaml"


def decisions_path(system: Path) -> Path:
    return system / f"{system.name}.output.tsv"


def operating_points_folder(system: Path) -> Path:
    return system / f"{system.name}.output_PSDS"


def scores_folder(system: Path, run: int, *, raw: bool) -> Path:
    return system / f"{system.name}_run{run}{'_unprocessed' * raw}.output"


def is_pdf(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return b"%PDF-" in file.read(1024)


class _Open(BaseModel):
    """The organisers ask for different extra keys each year, so any are allowed. An empty value counts as missing."""

    model_config = ConfigDict(extra="allow", coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, given: Any) -> Any:
        return (
            {key: value for key, value in given.items() if value not in (None, "")}
            if isinstance(given, dict)
            else given
        )


class Affiliation(_Open):
    abbreviation: Text
    institute: Text
    department: str = ""
    location: Text


class Author(_Open):
    lastname: Text
    firstname: Text
    email: Text
    corresponding: bool = False
    affiliation: Affiliation


class Submission(_Open):
    label: Text
    name: Text
    abbreviation: Annotated[Text, Field(max_length=LONGEST_ABBREVIATION)]
    authors: Annotated[list[Author], Field(min_length=1)]

    @field_validator("label", "name", "abbreviation")
    @classmethod
    def _is_not_the_baseline(cls, text: str) -> str:
        if "baseline" in text.casefold():
            raise ValueError("must not contain the word 'baseline'")
        return text

    @field_validator("label")
    @classmethod
    def _has_four_parts(cls, label: str) -> str:
        if not LABEL.fullmatch(label):
            raise ValueError(f"must have the form Lastname_Institute_task4_N, with N from 1 to {MOST_SYSTEMS}")
        return label

    @field_validator("authors")
    @classmethod
    def _has_a_corresponding_author(cls, authors: list[Author]) -> list[Author]:
        if sum(author.corresponding for author in authors) != 1:
            raise ValueError("exactly one author must have 'corresponding: true'")
        return authors


class Description(_Open):
    input_sampling_rate: float
    acoustic_features: Literal["mfcc", "log-mel energies", "log-mel amplitude", "spectrogram", "raw waveform"]
    data_augmentation: Any = None
    machine_learning_method: Any


class Complexity(_Open):
    total_parameters: StrictInt


class SystemSection(_Open):
    description: Description
    complexity: Complexity


class FScore(_Open):
    f_score: float = Field(alias="F-score")


class Development(_Open):
    overall: FScore
    class_wise: dict[str, FScore]


class Results(_Open):
    development_dataset: Development


class Meta(_Open):
    submission: Submission
    system: SystemSection
    results: Results


def keys_with_hash_sign(tree: Any, path: str = "") -> Iterator[str]:
    """The organisers' tools read a # as the start of a comment."""
    if isinstance(tree, dict | list):
        for key, value in tree.items() if isinstance(tree, dict) else enumerate(tree, start=1):
            yield from keys_with_hash_sign(value, f"{path}.{key}".lstrip("."))
    elif "#" in str(tree):
        yield path
