"""Everything that is decided, and every mistake that is caught, before training starts."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from dcase_lgc.config.loading import updated
from dcase_lgc.config.schema import PARTS, Config, Part, Purpose
from dcase_lgc.data.annotations import median_lengths
from dcase_lgc.data.corpus import Corpus, gather_corpus
from dcase_lgc.data.desed import is_present
from dcase_lgc.data.splits import Split
from dcase_lgc.errors import Problems, UserError, abridged
from dcase_lgc.features.cache import audio_checksums, require_room
from dcase_lgc.features.encoders.loading import pretrained_weights, resolve_encoder
from dcase_lgc.features.extracted import Rows, resolve_extracted
from dcase_lgc.features.frontend import FrontEnd
from dcase_lgc.files import digest
from dcase_lgc.hooks import Setup
from dcase_lgc.hooks.registry import build_hooks
from dcase_lgc.hosts import Host
from dcase_lgc.inference.detector import best_device
from dcase_lgc.networks import Network
from dcase_lgc.networks.passes import probe_output
from dcase_lgc.networks.speed import speed_up
from dcase_lgc.process import keep_freed_memory
from dcase_lgc.training.defaults import fitted_schedule, fitted_to_parts, wanting_thresholds
from dcase_lgc.training.loader import BatchLoader, Entry
from dcase_lgc.training.sampling import CoveringSampler
from dcase_lgc.training.task import Task
from dcase_lgc.training.transfer import start_from
from dcase_lgc.training.validation import Validator
from dcase_lgc.training.windows import count_windows, open_clips


def training_splits(config: Config) -> dict[Part, list[str]]:
    """Those of DESED's layout."""
    names = (["strong", "synth"] if config.data.strong_real else ["synth"], ["weak"], ["unlabeled"])
    return {part: splits for part, splits, share in zip(PARTS, names, config.training.batch_size, strict=True) if share}


def splits_in_use(config: Config) -> list[str]:
    """Those of DESED's layout. Beside other sources, none of them has to exist."""
    parts = training_splits(config)
    validates = config.training.validation_interval and ("strong" in parts or is_present(config.data, "synth_val"))
    scored = {"synth_val": validates or config.postprocess.awaits_tuning, "test": config.training.test}
    names = [*chain(*parts.values()), *filter(scored.get, scored)]
    return [name for name in names if is_present(config.data, name) or not config.data.own_sources]


@dataclass(frozen=True)
class Plan:
    config: Config
    host: Host
    corpus: Corpus

    @classmethod
    def make(cls, config: Config, host: Host, ranks: int = 1) -> Plan:
        config = wanting_thresholds(config)
        problems, names = Problems(), splits_in_use(config)
        corpus = gather_corpus(config, names, problems)
        if absent := [name for name in names if not is_present(config.data, name)]:
            problems.append(_how_to_go_without(config, absent))
        if config.data.own_sources and not problems:
            corpus.require_labels()
            config = fitted_to_parts(config, corpus)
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
        if (sampler := plan.sampler) and config.training.fit_schedule:
            return replace(plan, config=fitted_schedule(plan.config, corpus, sampler.steps))
        return plan

    @property
    def parts(self) -> dict[Part, list[Split]]:
        """The splits behind each part of the batch."""
        shares = zip(PARTS, self.config.training.batch_size, strict=True)
        return {part: self.corpus.training(part) for part, share in shares if share}

    @cached_property
    def scored(self) -> dict[str, Split]:
        """The validation and the test split, as far as there are any in use."""
        roles: list[Purpose] = ["validation", "test"] if self.config.training.test else ["validation"]
        return {role: split for role in roles if (split := self.corpus.scored(role))}

    @cached_property
    def held_out_tags(self) -> dict[str, list[int]]:
        """The recordings of each weak split that validate."""
        held = {}
        for split in self.parts.get("weak", []):
            order = np.random.RandomState(0 if split.is_windowed else self.config.training.seed).permutation(
                len(split.files)
            )
            held[split.name] = sorted(order[max(1, _weak_kept(self.config, len(order))) :].tolist())
        return held

    def trained_windows(self, split: Split) -> list[int]:
        counts = count_windows(split, self.config)
        is_held = np.isin(np.repeat(np.arange(len(counts)), counts), self.held_out_tags.get(split.name, []))
        return np.flatnonzero(~is_held).tolist()

    @cached_property
    def sampler(self) -> CoveringSampler | None:
        """None where all training clips are in DESED's layout, and so in the official recipe's batches."""
        if not any(split.is_windowed for splits in self.parts.values() for split in splits):
            return None
        parts = {
            part: [(split, self.trained_windows(split)) for split in splits] for part, splits in self.parts.items()
        }
        return CoveringSampler(parts, self.config)

    @property
    def event_seconds(self) -> dict[str, float]:
        events = [split.labels for split in self.parts.get("strong", []) if len(split.labels)]
        return median_lengths(pd.concat(events)) if events else {}

    @property
    def most_real_split(self) -> Split:
        """The training split that is most like the test split."""
        return list(self.parts.values())[-1][0]

    @cached_property
    def labelled_recordings(self) -> list[int]:
        """Checksums of the user's own recordings whose labels the network learns."""
        splits = [split for split in self.corpus.training("strong", "weak") if split.is_windowed]
        return sorted({checksum for split in splits if not split.score_files for checksum in audio_checksums(split)})

    @cached_property
    def data_fingerprints(self) -> dict[str, str]:
        """Of what the data holds, not of where it lies."""
        splits = self.corpus.splits.values()
        tables = [
            (split.name, [file.size for file in split.files.values()], split.described_labels()) for split in splits
        ]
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
        labelled = chain(self.parts.get("strong", []), self.parts.get("weak", []))
        # A long recording holds most classes, so there events count, and not clips.
        tags = pd.concat(
            s.labels if s.is_windowed else s.labels.drop_duplicates(["clip", "event_label"]) for s in labelled
        )
        counts = tags["event_label"].value_counts().reindex(config.classes, fill_value=0).tolist()
        hooks = build_hooks(Setup(config, probe_output(student, config).features.shape[2], counts))

        clips = {split.name: open_clips(split, frontend, self.host) for split in chain(*self.parts.values())}
        scored = {role: open_clips(split, frontend, self.host) for role, split in self.scored.items()}
        require_room(store for split in (clips | scored).values() for store in split.stores.values())
        for split in (clips | scored).values():
            _ = split.columns
        parts: dict[Part, list[Entry]] = {
            part: [(clips[split.name], index) for split in splits for index in self.trained_windows(split)]
            for part, splits in self.parts.items()
        }
        held_out = [(clips[name], index) for name, indices in self.held_out_tags.items() for index in indices]
        loader = BatchLoader(parts, config, self.host, frontend, self.sampler)
        for name, kind in frontend.kinds.items() if is_fresh else ():
            kind.fit(batch.inputs[name] for batch in loader.every_clip())
        task = self.host.task_class(Task)(config, student, frontend, hooks, loader)
        return task, Validator(config, scored.get("validation"), held_out, self.event_seconds)


def _padded_seconds(config: Config, corpus: Corpus) -> float | None:
    """If most training clips are padded, the longest audio that the network meets often enough to know."""
    splits = corpus.training(*PARTS)
    seconds = np.array([file.seconds for split in splits if not split.is_windowed for file in split.files.values()])
    seconds = np.append(
        seconds, [np.inf] * sum(sum(count_windows(split, config)) for split in splits if split.is_windowed)
    )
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
        is_official = not any(split.is_windowed for split in corpus.training(*PARTS))
        if is_official and all(name in corpus.splits for name in names):
            splits, needed = [corpus.splits[name] for name in names], shares[part] * config.training.accumulate_batches
            found = sum(len(split.files) for split in splits)
            if (usable := _weak_kept(config, found) if part == "weak" else found) < needed:
                held = f", {usable} of them for training" if usable != found else ""
                problems.append(
                    f"{abridged(names)}: {abridged(split.folder for split in splits)} has {found} clips{held}, "
                    f"but a step needs {needed}. Add clips, or lower that share of training.batch_size."
                )
    for role in ("validation", "test"):
        if (split := corpus.scored(role)) and split.labels.empty:
            problems.append(
                f"{split.name}: {split.folder} has {len(split.files)} listed clips and no event, but scoring needs 1."
            )
    return problems
