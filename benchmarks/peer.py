"""The peer: a checkout's own step, loading, decoding and scoring, with only what it needs to run at all today.

The shims: the data sets' extra item is dropped, the CRNN's masking is off, scaling gives [0, 1], library calls that
have been removed are restored, and the energy tracker is off. Its features share no code with ours.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import librosa
import pandas as pd
import pytorch_lightning as pl
import torch
from torch import Tensor, nn
from torch.utils.data import ConcatDataset, RandomSampler
from torchmetrics.classification import MultilabelF1Score

from dcase_lgc.config.schema import Config
from dcase_lgc.evaluation.scorers import psds_evaluator
from dcase_lgc.hosts.official import OfficialHost


class MelSpectrogram(nn.Module):
    """What torchaudio's computes for the arguments that the recipe gives it."""

    def __init__(
        self, sample_rate: int, n_fft: int, hop_length: int, f_min: float, f_max: float, n_mels: int, **rest: Any
    ) -> None:
        super().__init__()
        self.n_fft, self.hop_length = n_fft, hop_length
        filters = librosa.filters.mel(
            sr=sample_rate, n_fft=n_fft, n_mels=n_mels, fmin=f_min, fmax=f_max, htk=True, norm=None
        )
        self.register_buffer("filters", torch.from_numpy(filters.T.copy()))
        self.register_buffer("window", rest["window_fn"](n_fft, **rest["wkwargs"]))

    def forward(self, audio: Tensor) -> Tensor:
        spectrum = torch.stft(audio, self.n_fft, self.hop_length, window=self.window, return_complex=True).abs()
        return (spectrum.transpose(1, 2) @ self.filters).transpose(1, 2)


class AmplitudeToDB(nn.Identity):
    amin = 1e-10

    def forward(self, magnitudes: Tensor) -> Tensor:
        return 20 * magnitudes.clamp(min=self.amin).log10()


def _append(frame: pd.DataFrame, other: pd.DataFrame, ignore_index: bool = False) -> pd.DataFrame:
    return pd.concat([frame, other], ignore_index=ignore_index)


@contextmanager
def shimmed(host: OfficialHost) -> Iterator[dict[str, Any]]:
    """Yields the names in the checkout's trainer module."""
    names = vars(host.parts.modules["local.sed_trainer"])
    f1 = SimpleNamespace(F1Score=lambda classes, average, **_: MultilabelF1Score(classes, average=average))
    restored = {"torchmetrics": SimpleNamespace(classification=SimpleNamespace(f_beta=f1))}
    if not names["MelSpectrogram"].__module__.startswith("torchaudio"):
        restored |= {"MelSpectrogram": MelSpectrogram, "AmplitudeToDB": AmplitudeToDB}
    with (
        patch.dict(names, restored),
        patch.object(host.parts.modules["desed_task.evaluation.evaluation_measures"], "PSDSEval", psds_evaluator),
        patch.object(pd.DataFrame, "append", _append, create=True),
        warnings.catch_warnings(action="ignore"),
    ):
        yield names


def build_peer(host: OfficialHost, config: Config, log_dir: Path) -> Any:
    """The module that the recipe's `train_sed.py` would build. Call it, and run it, inside `shimmed`."""
    official, data, training = host.parts["SEDTask4"], config.data, config.training

    class Peer(official):
        validation_epoch_end = None
        end_validation = official.validation_epoch_end

        def on_train_start(self) -> None: ...

        def on_train_end(self) -> None: ...

        def detect(self, mel: Tensor, model: nn.Module) -> Any:
            return model((self.scaler(self.take_log(mel)) + 1) / 2)

        def on_before_batch_transfer(self, batch: list[Any], dataloader_idx: int) -> list[Any]:
            return batch[:-1]

        def lr_scheduler_step(self, scheduler: Any, metric: Any) -> None:
            scheduler.step()

    encoder, student = host.encoder(config), host.parts["CRNN"](**host.crnn_arguments(config))
    folders = {
        name: str(getattr(data, f"{name}_folder_44k")) for name in ("synth", "weak", "unlabeled", "synth_val", "test")
    }

    def dataset(kind: str, split: str, *table: pd.DataFrame, **options: Any) -> Any:
        tables = table or ([] if split == "unlabeled" else [pd.read_csv(getattr(data, f"{split}_tsv"), sep="\t")])
        return host.parts[kind](folders[split], *tables, encoder, pad_to=data.audio_max_len, **options)

    weak = pd.read_csv(data.weak_tsv, sep="\t").dropna()
    kept = weak.sample(frac=training.weak_split, random_state=training.seed).sort_index()
    parts = [
        dataset("StronglyAnnotatedSet", "synth"),
        dataset("WeakSet", "weak", kept),
        dataset("UnlabeledSet", "unlabeled"),
    ]
    validation = [
        dataset("StronglyAnnotatedSet", "synth_val", return_filename=True),
        dataset("WeakSet", "weak", weak.drop(kept.index), return_filename=True),
    ]
    sampler = host.batch_sampler([RandomSampler(part) for part in parts], training.batch_size)
    optimiser = torch.optim.Adam(student.parameters(), 1e-3)
    warmup = host.parts.modules["desed_task.utils.schedulers"].ExponentialWarmup
    scheduler = {
        "scheduler": warmup(optimiser, config.opt.lr, training.n_epochs_warmup * len(sampler)),
        "interval": "step",
    }
    hparams = config.as_dict() | {"log_dir": str(log_dir)}
    hparams["data"] |= {f"{name}_folder": folder for name, folder in folders.items()}
    test = dataset("StronglyAnnotatedSet", "test", return_filename=True)
    return Peer(
        hparams, encoder, student, optimiser, ConcatDataset(parts), ConcatDataset(validation), test, sampler, scheduler
    )


def fit_peer(peer: Any, steps: int, callback: pl.Callback, accelerator: str = "auto") -> None:
    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
    pl.Trainer(
        accelerator=accelerator, devices=1, max_steps=steps, limit_val_batches=0, callbacks=[callback], **quiet
    ).fit(peer)
