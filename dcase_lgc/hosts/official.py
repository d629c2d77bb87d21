"""The official host: the user's own checkout supplies the data sets, sampler, encoder, CRNN and `SEDTask4`."""

import inspect
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import soundfile
from filelock import FileLock
from torch import Tensor, nn
from torch.utils.data import Dataset, Sampler

from dcase_lgc.config.schema import Config
from dcase_lgc.console import progress_bar
from dcase_lgc.data.annotations import EVENT_HEADER
from dcase_lgc.data.audio import AudioFile, read_audio
from dcase_lgc.data.splits import Split
from dcase_lgc.errors import UserError
from dcase_lgc.files import cache_folder, digest, replacing
from dcase_lgc.hosts.base import Host, Item
from dcase_lgc.hosts.checkout import find_root, import_checkout
from dcase_lgc.networks import Network, Output

_LONGEST_LABELLED_SECONDS = 10


class OfficialHost(Host):
    name = "official"

    def __init__(self, path: Path) -> None:
        self.checkout = find_root(path)
        self.parts = import_checkout(self.checkout)
        self.description = f"official ({self.checkout})"
        self.items_are_fixed = self.parts.has_known_data_code

    def build(self, config: Config) -> Network:
        is_global = config.net.use_embeddings and config.net.fusion == "global"  # the checkout's branch for it crashes
        if config.net.name != "crnn" or not config.net.use_cnn or is_global:
            return super().build(config)
        return _adapted(self.parts["CRNN"])(**self.crnn_arguments(config))

    def crnn_arguments(self, config: Config) -> dict[str, Any]:
        """What builds the checkout's CRNN for this conf."""
        crnn = self.parts["CRNN"]
        arguments = config.net.model_dump(exclude={"name", "rnn_layers", "basis_kernels", "extra", "use_cnn"})
        arguments["aggregation_type"] = config.net.fusion
        # The 2022 system masked nothing; later revisions do unless told not to.
        no_masking = {key: 0 for key in ("specaugm_t_p", "specaugm_f_p") if key in inspect.signature(crnn).parameters}
        return arguments | {"n_layers_RNN": config.net.rnn_layers} | no_masking | config.net.extra

    def encoder(self, config: Config) -> Any:
        return self.parts["ManyHotEncoder"](
            list(config.classes),
            audio_len=config.data.audio_max_len,
            frame_len=config.feats.n_filters,
            frame_hop=config.feats.hop_length,
            net_pooling=config.data.net_subsample,
            fs=config.data.fs,
        )

    def dataset(self, split: Split, config: Config) -> Dataset[Item]:
        if self.items_are_fixed and config.data.audio_max_len > _LONGEST_LABELLED_SECONDS:
            raise UserError("data.audio_max_len: the checkout's data sets cut labels at 10 s. Use the built-in host.")
        folder, names = _stage(split, config.data.fs)
        common = {"encoder": self.encoder(config), "pad_to": config.data.audio_max_len, "fs": config.data.fs}
        rows = zip(names, split.rows_by_clip().values(), strict=True)
        if split.is_strong:
            # The set drops a row without an event, but keeps the clip for an event of no length.
            nothing, strong_set = [(0.0, 0.0, config.classes[0])], self.parts["StronglyAnnotatedSet"]
            if split.soft_labels is not None and "confidence" not in inspect.getsource(strong_set):
                raise UserError(f"{self.checkout} predates soft labels. Update it, or use the built-in host.")
            entries = [(name, *event, 1.0)[:5] for name, events in rows for event in events or nothing]
            table = pd.DataFrame(entries, columns=[*EVENT_HEADER, "confidence"])
            return _Items(strong_set(str(folder), table, **common))
        if split.part == "weak":
            tags = [(name, _Tags(tag for (tag,) in tags)) for name, tags in rows]
            table = pd.DataFrame(tags, columns=["filename", "event_labels"])
            return _Items(self.parts["WeakSet"](str(folder), table, **common))
        unlabelled = self.parts["UnlabeledSet"](str(folder), **common)
        unlabelled.examples = [str(folder / name) for name in names]  # in place of the directory's order
        return _Items(unlabelled)

    def batch_sampler(self, samplers: Sequence[Sampler[int]], shares: Sequence[int]) -> Iterable[list[int]]:
        return self.parts["ConcatDatasetBatchSampler"](list(samplers), list(shares))

    def task_class(self, task: type[Any]) -> type[Any]:
        sed_task, encoder = self.parts["SEDTask4"], self.encoder

        class OfficialTask(task, sed_task):  # type: ignore[misc, valid-type]
            # Lightning 2 refuses the first. Ours replace the rest, and never reach the checkout's energy tracker.
            validation_epoch_end = validation_step = val_dataloader = None
            test_step = test_dataloader = on_test_start = on_test_epoch_end = None

            def init_base(self, config: Config, student: nn.Module) -> None:
                sed_task.__init__(self, config.as_dict() | {"log_dir": ""}, encoder(config), student)

            def _init_scaler(self) -> None:
                """The front end scales, so no scaler is fitted, written or unpickled."""

            def on_before_zero_grad(self, *_: object) -> None:
                """Our step updates the teacher, once."""

            def on_train_start(self) -> None: ...

            def on_train_end(self) -> None: ...

        return OfficialTask


def _adapted(crnn: Any) -> Any:
    """The checkout's CRNN under our contract. It returns no features, so they are read off two of its layers."""

    class Adapted(crnn):
        inputs, run = Network.inputs, Network.run

        @property
        def reads(self) -> tuple[str, ...]:
            return ("mel", "embeddings") if getattr(self, "use_embeddings", False) else ("mel",)

        def forward(self, mel: Tensor, *others: Tensor) -> Output:
            seen: dict[str, Tensor] = {}
            with (
                self.rnn.register_forward_hook(lambda _, __, states: seen.update(states=states)),
                self.dense.register_forward_pre_hook(lambda _, given: seen.update(features=given[0])),
            ):
                return Output(*super().forward(mel, **dict(zip(self.reads[1:], others, strict=True))), **seen)

    return Adapted


class _Tags(str):
    """A comma-separated list that splits back into its tags, also when it has none."""

    def __new__(cls, tags: Iterable[str]) -> _Tags:
        return super().__new__(cls, ",".join(tags))

    def split(self, *separator: Any, **options: Any) -> list[str]:
        return super().split(*separator, **options) if self else []


class _Items(Dataset[Item]):
    """Revisions differ in what they append to the audio and the labels."""

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset

    def __getitem__(self, index: int) -> Item:
        audio, labels, *_ = self.dataset[index]
        return audio, labels


def _stage(split: Split, rate: int) -> tuple[Path, list[str]]:
    """A folder of `*.wav` at `rate`, as the checkout expects: the split's own, or converted copies in our cache."""
    files = split.files.values()
    if all(file.rate == rate and file.path.suffix == ".wav" for file in files):
        return split.folder, [os.path.relpath(file.path, split.folder) for file in files]
    folder = cache_folder() / "staged" / digest(split.folder, rate)
    folder.mkdir(parents=True, exist_ok=True)
    names = [f"{clip}.wav" for clip in split.files]
    with FileLock(folder / "lock"), progress_bar(f"Staging {split.name}", len(names)) as advance:
        for name, file in zip(names, files, strict=True):
            _stage_file(file, folder / name, rate)
            advance()
    return folder, names


def _stage_file(file: AudioFile, staged: Path, rate: int) -> None:
    stamp, version = staged.with_suffix(".source"), digest("FFmpeg", file.path, file.size, file.modified)
    if staged.exists() and stamp.exists() and stamp.read_text() == version:
        return
    with replacing(staged) as partial:
        soundfile.write(partial, read_audio(file.path, rate), rate, "FLOAT", format="WAV")
    stamp.write_text(version)
