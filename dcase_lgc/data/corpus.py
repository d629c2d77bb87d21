"""All the splits that a job uses, checked together."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from dcase_lgc.config.schema import Config, Part, Purpose
from dcase_lgc.data.annotations import Annotations, collect_classes
from dcase_lgc.data.desed import is_present, load_split, long_ones_apart, read_split_table
from dcase_lgc.data.overlap import Scored
from dcase_lgc.data.sources import LoadedSource, read_source
from dcase_lgc.data.splits import Split, join_splits
from dcase_lgc.errors import Problems, UserError, abridged, suggest


@dataclass(frozen=True)
class Corpus:
    splits: dict[str, Split]
    classes: list[str]

    @property
    def notes(self) -> list[str]:
        return [note for split in self.splits.values() for note in split.notes]

    def training(self, *parts: Part) -> list[Split]:
        return [s for part in parts for s in self.splits.values() if (s.role, s.part) == ("training", part) and s.files]

    def scored(self, role: Purpose) -> Split | None:
        """All that is for validation, or for the test, as one split."""
        found = [split for split in self.splits.values() if split.role == role and split.is_strong]
        return join_splits(found) if found else None

    def require_labels(self) -> None:
        """Something has to show the network an event."""
        folders, splits = abridged({split.folder for split in self.splits.values()}), self.training("strong", "weak")
        if not any(split.score_files or len(split.labels) for split in splits):
            raise UserError(
                f"{folders}: no recording to train on has a labelled event of the classes in use. Put an Audacity or "
                "Raven label file beside some, under the recording's name; docs/own-sounds.md shows how.",
                *self.notes,
            )


def gather_corpus(config: Config, names: Collection[str], problems: Problems) -> Corpus:
    """Load what can be loaded of the conf's sources, and of the named splits of DESED's layout.

    Every fault goes to `problems`.
    """
    splits, tables = _from_layout(config, names, problems)
    sources: list[LoadedSource] = []
    for name, source in config.data.own_sources.items():
        with problems.gather():
            sources.append(read_source(name, source, config, problems))
    classes, in_layout = config.classes, {label for table in tables for label in table.labels["event_label"].unique()}
    with problems.gather():
        listed = [name for each in sources for name in each.source.classes or ()]
        collect_classes([*tables, *(table for each in sources for table in each.tables)], [*listed, *classes])
        _require_known(tables, classes)
    covers = [each.classes(config.classes) for each in sources]
    learned = [own for each, own in zip(sources, covers, strict=True) if each.source.role == "training"]
    classes = classes or sorted(in_layout.union(*learned))
    if sources:
        splits = [split.covering(in_layout, classes) for split in splits]
    validated = set().union(
        in_layout if "synth_val" in names else (),
        *(own for each, own in zip(sources, covers, strict=True) if each.source.role == "validation"),
    )
    validates = config.training.validation_interval or config.postprocess.filter == "tuned"
    for each, own in zip(sources, covers, strict=True):
        # With no class of its own, empty label files are examples of none of the classes.
        is_alone = not (tables or each.score_files) and [s.source.role for s in sources].count(each.source.role) == 1
        known = set(classes) if not each.source.classes and (is_alone or not own) else own
        found = each.splits(config, known & set(classes), holds_out=bool(validates and own - validated))
        splits += [split.covering(known, classes) for split in found]
    if len({split.name for split in splits}) < len(splits):
        problems.append("data.sources: a source has the name of a split in DESED's layout. Rename it.")
    return Corpus({split.name: split for split in _without_overlap(splits, len(sources) > 0)}, classes)


def _from_layout(config: Config, names: Collection[str], problems: Problems) -> tuple[list[Split], list[Annotations]]:
    tables: dict[str, Annotations | None] = {}
    splits: list[Split] = []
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
            splits += long_ones_apart(split, config.data) if name in tables else []
    return splits, [table for table in tables.values() if table]


def _require_known(tables: Iterable[Annotations], classes: Collection[str]) -> None:
    Problems(
        f"{table.path}, line {row.line}: '{row.event_label}' is not one of the classes. "
        + suggest(str(row.event_label), classes)
        for table in tables
        for row in table.labels.drop_duplicates("event_label").itertuples()
        if classes and row.event_label not in classes
    ).raise_any()


def _without_overlap(splits: list[Split], has_sources: bool) -> list[Split]:
    """Test audio leaves every other split, and validation audio leaves training unless the layout is all there is."""
    rivals: dict[Purpose, tuple[Purpose, ...]] = {"test": ("training", "validation")}
    for role, others in (rivals | {"validation": ("training",)} if has_sources else rivals).items():
        for scored in [Scored(split) for split in splits if split.role == role and split.is_strong]:
            splits = [scored.left_out_of(split) if split.role in others else split for split in splits]
    return splits


def load_corpus(config: Config, names: Collection[str]) -> Corpus:
    problems = Problems()
    corpus = gather_corpus(config, names, problems)
    problems.raise_any()
    return corpus


def load_scored(config: Config, role: Purpose) -> Split | None:
    """The conf's test or validation split, as its training had it. None if it names no such data.

    >>> load_scored(config, "validation").labels
    """
    data, name = config.data, "test" if role == "test" else "synth_val"
    if role == "test":
        sources = {key: source for key, source in data.own_sources.items() if source.role == "test"}
        config = config.model_copy(update={"data": data.model_copy(update={"folder": None, "sources": sources})})
    is_named = getattr(data, f"{name}_tsv") and (is_present(data, name) or not config.data.own_sources)
    # Beside the test split, so that any clip that the two share is left out.
    names = [each for each, is_used in ((name, is_named), ("test", is_present(data, "test"))) if is_used]
    split = load_corpus(config, dict.fromkeys(names)).scored(role)
    if split and not split.files:
        where = (
            f"none of the clips in {split.table} is in {split.folder}"
            if split.table
            else f"no recording in {split.folder} has labels"
        )
        raise UserError(f"{split.name}: {where}.")
    return split
