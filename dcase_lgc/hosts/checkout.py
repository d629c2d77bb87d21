"""Importing a checkout of DESED_task where it lies, and everything that adapts it to today's libraries."""

import hashlib
import importlib
import sys
import warnings
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any, NoReturn
from unittest.mock import patch

import torch
from torch import Tensor, nn

from dcase_lgc import outdated
from dcase_lgc.data.audio import read_channels
from dcase_lgc.errors import UserError

RECIPE = "recipes/dcase2022_task4_baseline"
REVISION = "c6bcb45"
_MODULES = {
    "StronglyAnnotatedSet": "desed_task.dataio.datasets",
    "WeakSet": "desed_task.dataio.datasets",
    "UnlabeledSet": "desed_task.dataio.datasets",
    "ConcatDatasetBatchSampler": "desed_task.dataio.sampler",
    "ManyHotEncoder": "desed_task.utils.encoder",
    "CRNN": "desed_task.nnet.CRNN",
    "SEDTask4": "local.sed_trainer",
}
# With these two files as they are at REVISION, a data set's items depend on nothing but the clip and its labels.
_DATA_SOURCES = ("desed_task/dataio/datasets.py", "desed_task/utils/encoder.py")
_KNOWN_DATA_DIGEST = "34befaf0386d7a8ce9fc0cdd"


@dataclass(frozen=True)
class Checkout:
    root: Path
    modules: dict[str, ModuleType]
    has_known_data_code: bool

    def __getitem__(self, name: str) -> Any:
        return getattr(self.modules[_MODULES[name]], name)


def find_root(path: Path) -> Path:
    """The checkout's top folder, given that folder or its 2022 recipe."""
    folder = path.expanduser().resolve()
    for root in [folder, *folder.parents[1:2]]:
        if (root / RECIPE / "local/sed_trainer.py").is_file():
            return root
    raise UserError(
        f"{path} (from --baseline or $DESED_TASK_DIR) is not a checkout of DCASE-REPO/DESED_task: "
        f"it has no {RECIPE}/local/sed_trainer.py."
    )


@cache
def import_checkout(root: Path) -> Checkout:
    _forget_other_checkouts()
    sys.path[:0] = [str(root), str(root / RECIPE)]
    importlib.invalidate_caches()
    stand_ins = _stand_ins()
    try:
        with patch.object(sys, "dont_write_bytecode", True), warnings.catch_warnings(action="ignore"):
            outdated.load("dcase_util")
            importlib.import_module("pytorch_lightning")  # it may load transformers, which looks for torchaudio
            sys.modules.update(stand_ins)
            for name, module in _MODULES.items():
                getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError, SyntaxError) as error:
        raise UserError(f"{root} can't be used: {error}. The supported revision is {REVISION}.") from None
    finally:
        # Only the checkout's modules hold a stand-in; other libraries must still see that torchaudio is absent.
        for name in stand_ins:
            sys.modules.pop(name, None)
    modules = {name: module for name, module in sys.modules.items() if _is_from_checkout(name)}
    _adapt(modules)
    source = b"".join((root / file).read_bytes().replace(b"\r\n", b"\n") for file in _DATA_SOURCES)
    return Checkout(root, modules, hashlib.sha256(source).hexdigest().startswith(_KNOWN_DATA_DIGEST))


def _is_from_checkout(module_name: str) -> bool:
    return module_name.partition(".")[0] in ("desed_task", "local")


def _forget_other_checkouts() -> None:
    for name in list(filter(_is_from_checkout, sys.modules)):
        del sys.modules[name]


def _adapt(modules: dict[str, ModuleType]) -> None:
    trainer, datasets = (vars(modules[_MODULES[name]]) for name in ("SEDTask4", "WeakSet"))
    trainer["EmissionsTracker"] = _refuse_online_tracker
    # Its F1 objects are built with arguments that torchmetrics has dropped, and our validation never reads them.
    classification = SimpleNamespace(f_beta=SimpleNamespace(F1Score=nn.Identity))
    trainer["torchmetrics"] = _Overriding(trainer.get("torchmetrics"), classification=classification)
    # Today's torchaudio loads through torchcodec and FFmpeg, which few machines have.
    datasets["torchaudio"] = _Overriding(datasets.get("torchaudio"), load=_load)


class _Overriding:
    """A module with a few names replaced, leaving the module itself alone."""

    def __init__(self, module: object, **replaced: object) -> None:
        self._module = module
        vars(self).update(replaced)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._module, name)


def _refuse_online_tracker(*_: object, **__: object) -> NoReturn:
    raise UserError(
        "The checkout tried to start codecarbon's online tracker. Remove that call: energy is tracked offline."
    )


def _load(path: str) -> tuple[Tensor, int]:
    audio, rate = read_channels(Path(path))
    return torch.from_numpy(audio.T), rate


class _Unused(nn.Identity):
    """Built by the checkout's trainer, whose features we compute ourselves."""

    def forward(self, input: Tensor) -> NoReturn:
        raise UserError("The checkout calls a torchaudio transform. Install a torchaudio that matches your torch.")


class _TimeMasking(_Unused):
    def __init__(self, time_mask_param: int, iid_masks: bool = False, p: float = 1.0) -> None:
        super().__init__()
        self.is_off = not (time_mask_param and p)

    def forward(self, input: Tensor) -> Any:
        return input if self.is_off else super().forward(input)


def _stand_ins() -> dict[str, ModuleType]:
    try:
        importlib.import_module("torchaudio.transforms")
    except ImportError, OSError, RuntimeError:
        package, transforms = ModuleType("torchaudio"), ModuleType("torchaudio.transforms")
        vars(transforms).update(MelSpectrogram=_Unused, AmplitudeToDB=_Unused, TimeMasking=_TimeMasking)
        vars(package).update(transforms=transforms)
        return {module.__name__: module for module in (package, transforms)}
    return {}
