"""The names and the rules of a challenge package, in one place."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, Field, StrictFloat, StrictInt, StringConstraints, field_validator, model_validator

RUNS_PER_SYSTEM = 3
THRESHOLD_COUNT = 50
LONGEST_ABBREVIATION = 10
TOP = "task4"
LABEL = re.compile(r"([^_\s/\\]+_[^_\s/\\]+)_([^_\s/\\]+)_[^_\s/\\]+")
"""Its groups are the team and the task."""
COMMON_FEATURES = ("mfcc", "log-mel energies", "log-mel amplitude", "spectrogram", "cqt", "raw waveform")

Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


def report_path(root: Path, label: str) -> Path:
    return root / TOP / f"{label.rpartition('_')[0]}.technical_report.pdf"


def meta_path(system: Path) -> Path:
    return system / f"{system.name}.meta.yaml"


def decisions_path(system: Path) -> Path:
    return system / f"{system.name}.output.tsv"


def operating_points_folder(system: Path) -> Path:
    return system / f"{system.name}.output_PSDS"


def scores_folder(system: Path, run: int, *, raw: bool) -> Path:
    return system / f"{system.name}_run{run}{'_unprocessed' if raw else ''}.output"


def is_pdf(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return b"%PDF-" in file.read(1024)


class _Open(BaseModel, extra="allow", coerce_numbers_to_str=True):
    """The organisers ask for different extra keys each year, so any are allowed. An empty value counts as missing."""

    @model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {key: value for key, value in given.items() if value not in (None, "")}


class Author(_Open):
    lastname: Text
    firstname: Text
    corresponding: Any = None


class Submission(_Open):
    label: Text
    name: Text
    abbreviation: Text
    authors: list[Author]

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
            raise ValueError("must have four parts, as in Lastname_Institute_task4_1")
        return label

    @field_validator("authors")
    @classmethod
    def _has_a_corresponding_author(cls, authors: list[Author]) -> list[Author]:
        if all(author.corresponding is None for author in authors):
            raise ValueError("one author must have 'corresponding: true'")
        return authors


class Description(_Open):
    input_sampling_rate: StrictFloat
    acoustic_features: str | list[str] = []


class Complexity(_Open):
    total_parameters: StrictInt


class SystemSection(_Open):
    description: Description
    complexity: Complexity


class Meta(_Open):
    """What every year asks for."""

    submission: Submission
    system: SystemSection


class Affiliation(_Open):
    abbreviation: Text
    institute: Text
    location: Text


class AffiliatedAuthor(Author):
    email: Text
    affiliation: Affiliation
    corresponding: bool | None = None

    @field_validator("corresponding")
    @classmethod
    def _only_if_true(cls, flag: bool) -> bool | None:
        return flag or None


class FullSubmission(Submission):
    abbreviation: Annotated[Text, Field(max_length=LONGEST_ABBREVIATION)]
    authors: list[AffiliatedAuthor]  # type: ignore[assignment]


class FScore(_Open):
    f_score: float = Field(alias="F-score")


class Development(_Open):
    overall: FScore
    class_wise: dict[str, FScore]


class Results2022(_Open):
    development_dataset: Development


class Meta2022(Meta):
    submission: FullSubmission
    results: Results2022


class Meta2023(Meta):
    submission: FullSubmission
    results: dict[str, Any]


class Desed(_Open):
    psds1: StrictFloat = Field(alias="PSDS1")


class Maestro(_Open):
    mean_partial_auc: StrictFloat = Field(alias="mPAUC")


class Devtest(_Open):
    desed: Desed
    maestro: Maestro


class Results2024(_Open):
    devtest: Devtest


class Meta2024(Meta):
    results: Results2024


class Rules(NamedTuple):
    meta: type[Meta]
    most_systems: int
    has_scores: bool
    """Frame scores of three runs, in place of detections."""
    is_strict: bool = True
    """Whether the top folder's name, the report's content and a # in a value matter, as they don't in 2024."""


RULES = {
    2022: Rules(Meta2022, 4, has_scores=False),
    2023: Rules(Meta2023, 8, has_scores=True),
    2024: Rules(Meta2024, 8, has_scores=True, is_strict=False),
}


def keys_with_hash_sign(tree: Any, path: str = "") -> Iterator[str]:
    """The organisers' tools read a # as the start of a comment."""
    if isinstance(tree, dict | list):
        for key, value in tree.items() if isinstance(tree, dict) else enumerate(tree, start=1):
            yield from keys_with_hash_sign(value, f"{path}.{key}".lstrip("."))
    elif "#" in str(tree):
        yield path
