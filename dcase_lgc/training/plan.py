"""Everything that is decided, and every mistake that is caught, before training starts."""

from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from dcase_lgc.config.loading import updated
from dcase_lgc.config.schema import PARTS, Config, Part
from dcase_lgc.data.annotations import median_lengths
from dcase_lgc.data.corpus import Corpus, gather_corpus
from dcase_lgc.data.splits import Split, is_present
from dcase_lgc.errors import Problems, UserError, abridged
from dcase_lgc.features.cache import audio_checksums, require_room
from dcase_lgc.features.encoders.loading import pretrained_weights, resolve_encoder
from dcase_lgc.features.extracted import Rows, resolve_extracted
from dcase_lgc.features.frontend import FrontEnd
from dcase_lgc.files import digest
from dcase_lgc.hooks import Setup
from dcase_lgc.hooks.registry import build_hooks
from dcase_lgc.hosts import Host
from dcase_lgc.hosts.clips import Clips
from dcase_lgc.inference.detector import best_device
from dcase_lgc.networks import Network
from dcase_lgc.networks.passes import probe_output
from dcase_lgc.networks.speed import speed_up
from dcase_lgc.process import keep_freed_memory
from dcase_lgc.training.loader import BatchLoader, Entry
from dcase_lgc.training.task import Task
from dcase_lgc.training.transfer import start_from
from dcase_lgc.training.validation import Validator


def training_splits(config: Config) -> dict[Part, list[str]]:
    names = (["strong", "synth"] if config.data.strong_real else ["synth"], ["weak"], ["unlabeled"])
    return {part: splits for part, splits, share in zip(PARTS, names, config.training.batch_size, strict=True) if share}


def splits_in_use(config: Config) -> list[str]:
    parts = training_splits(config)
    validates = config.training.validation_interval and ("strong" in parts or is_present(config.data, "synth_val"))
    scored = {"synth_val": validates or config.postprocess.awaits_tuning, "test": config.training.test}
    return [*chain(*parts.values()), *filter(scored.get, scored)]


@dataclass(frozen=True)
class Plan:
    config: Config
    host: Host
    corpus: Corpus

    @classmethod
    def make(cls, config: Config, host: Host, ranks: int = 1) -> "Plan":
        problems, names = Problems(), splits_in_use(config)
        corpus = gather_corpus(config, names, problems)
        if absent := [name for name in names if not is_present(config.data, name)]:
            problems.append(_how_to_go_without(config, absent))
        problems += _size_problems(config, corpus, ranks)
        problems.raise_any()
        if not corpus.classes:
            raise UserError("The tables in use hold no label, so there is nothing to learn.")
        found = {"classes": corpus.classes, "net.nclass": len(corpus.classes)}
        found["data.padded_seconds"] = config.data.padded_seconds or _padded_seconds(config, corpus)
        config = updated(config, found)
        if config.pretrained.is_extracted:
            config = resolve_extracted(config, corpus.splits.values())
        plan = cls(resolve_encoder(config) if config.pretrained.is_computed else config, host, corpus)
        if config.postprocess.filter == "classwise_median" and (
            lacking := set(corpus.classes) - set(plan.event_seconds)
        ):
            raise UserError(
                f"postprocess.filter: classwise_median needs strong training events of {abridged(sorted(lacking))}."
            )
        return plan

    def _training_labels(self, *parts: Part) -> list[pd.DataFrame]:
        names = [name for part in parts for name in training_splits(self.config).get(part, [])]
        return [self.corpus.splits[name].labels for name in names]

    @property
    def event_seconds(self) -> dict[str, float]:
        events = self._training_labels("strong")
        return median_lengths(pd.concat(events)) if events else {}

    @property
    def most_real_split(self) -> Split:
        """The training split that is most like the test split."""
        splits = self.corpus.splits
        return next(splits[name] for name in ("unlabeled", "weak", "strong", "synth") if name in splits)

    @cached_property
    def data_fingerprints(self) -> dict[str, str]:
        """Of what the data holds, not of where it lies."""
        splits = self.corpus.splits.values()
        tables = [(split.name, [file.size for file in split.files.values()], split.rows_by_clip()) for split in splits]
        found = {"data": digest(tables), "audio": digest(list(map(audio_checksums, splits)))}
        if self.config.pretrained.is_extracted:
            found["embeddings"] = digest([Rows(split, self.config).checksums for split in splits])
        return found

    @cached_property
    def frozen_encoder(self) -> dict[str, Tensor]:
        pretrained = self.config.pretrained
        return pretrained_weights(self.config) if pretrained.is_computed and pretrained.freezed else {}

    def network(self) -> Network:
        torch.manual_seed(self.config.training.seed)
        network = self.host.network(self.config)
        if self.config.training.tuned:
            keep_freed_memory()
        speed_up(network, self.config, best_device())
        return network

    def assemble(self, *, is_fresh: bool = True) -> tuple[Task, Validator]:
        """Build the models and hooks, which may still refuse, and then fill the feature cache."""
        config, student = self.config, self.network()
        frontend = FrontEnd(config, student.inputs, self.frozen_encoder)
        if config.pretrained.is_computed and not config.pretrained.freezed and is_fresh:
            student.pretrained.encoder.load_state_dict(pretrained_weights(config))
        if config.training.init_from and is_fresh:
            start_from(config.training.init_from, student, config, self.host)
        tags = pd.concat(
            labels[["clip", "event_label"]].drop_duplicates() for labels in self._training_labels("strong", "weak")
        )
        counts = tags["event_label"].value_counts().reindex(config.classes, fill_value=0).tolist()
        hooks = build_hooks(Setup(config, probe_output(student, config).features.shape[2], counts))

        clips = {name: Clips(split, frontend, self.host) for name, split in self.corpus.splits.items()}
        require_room(store for split in clips.values() for store in split.stores.values())
        for split in clips.values():
            _ = split.columns
        parts: dict[Part, list[Entry]] = {
            part: [(clips[name], index) for name in names for index in range(len(clips[name]))]
            for part, names in training_splits(config).items()
        }
        weak = parts.get("weak", [])
        order, kept = np.random.RandomState(config.training.seed).permutation(len(weak)), _weak_kept(config, len(weak))
        parts["weak"], held_out = ([weak[i] for i in sorted(chosen)] for chosen in (order[:kept], order[kept:]))
        loader = BatchLoader(parts, config, self.host, frontend)
        for name, kind in frontend.kinds.items() if is_fresh else ():
            kind.fit(batch.inputs[name] for batch in loader.every_clip())
        task = self.host.task_class(Task)(config, student, frontend, hooks, loader)
        return task, Validator(config, clips.get("synth_val"), held_out, self.event_seconds)


def _padded_seconds(config: Config, corpus: Corpus) -> float | None:
    """If most training clips are padded, the longest audio that the network meets often enough to know."""
    splits = [corpus.splits[name] for names in training_splits(config).values() for name in names]
    seconds = np.array([file.seconds for split in splits for file in split.files.values()])
    is_short = seconds < config.data.audio_max_len - config.feats.n_window / 2 / config.data.fs
    if is_short.mean() <= 0.5:
        return None
    return float(seconds[is_short].max()) if is_short.mean() > 0.9 else config.data.audio_max_len


def _weak_kept(config: Config, clips: int) -> int:
    return round(config.training.weak_split * clips)


def _how_to_go_without(config: Config, absent: list[str]) -> str:
    parts = training_splits(config)
    shares = [
        0 if set(parts.get(part, [])) & set(absent) else share
        for part, share in zip(PARTS, config.training.batch_size, strict=True)
    ]
    needed = {
        f"'training.batch_size={shares}'": tuple(shares) != config.training.batch_size,
        "training.validation_interval=0": "synth_val" in absent,
        "postprocess.filter=boxes": "synth_val" in absent and config.postprocess.awaits_tuning,
        "training.test=false": "test" in absent,
    }
    if not any(shares[:2]):
        return "No labelled training split was found. --data must name the folder that holds audio/ and metadata/."
    settings = " --set ".join(filter(needed.get, needed))
    return f"Correct the paths or, to go without {abridged(absent)}, add --set {settings}."


def _size_problems(config: Config, corpus: Corpus, ranks: int) -> list[str]:
    problems, shares = [], dict(zip(PARTS, config.training.batch_size, strict=True))
    if any(share % ranks for share in shares.values()):
        problems.append(
            f"training.batch_size: each share of {list(shares.values())} must divide among {ranks} devices."
        )
    for part, names in training_splits(config).items():
        if all(name in corpus.splits for name in names):
            splits, needed = [corpus.splits[name] for name in names], shares[part] * config.training.accumulate_batches
            found = sum(len(split.files) for split in splits)
            if (usable := _weak_kept(config, found) if part == "weak" else found) < needed:
                held = f", {usable} of them for training" if usable != found else ""
                problems.append(
                    f"{abridged(names)}: {abridged(split.folder for split in splits)} has {found} clips{held}, "
                    f"but a step needs {needed}. Add clips, or lower that share of training.batch_size."
                )
    for name in ("synth_val", "test"):
        if name in corpus.splits and (split := corpus.splits[name]).labels.empty:
            problems.append(
                f"{name}: {split.folder} has {len(split.files)} listed clips and no event, but scoring needs 1."
            )
    return problems
