"""An exported file: what it states about itself, and running it on ONNX Runtime. Nothing here imports torch."""

import hashlib
import json
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from dcase_lgc.config.loading import Layer, describe_key, differences, merge
from dcase_lgc.config.telemetry import import_runtime
from dcase_lgc.data.audio import Samples
from dcase_lgc.errors import UserError
from dcase_lgc.evaluation.postprocess import Rules, choose_rules
from dcase_lgc.inference.scoring import Scorer
from dcase_lgc.inference.threads import cores

if TYPE_CHECKING:
    from dcase_lgc.inference.system import System

SUFFIX = ".onnx"
INPUT, OUTPUT = "audio", "scores"
EXPORT_FORMAT = 1
CHECKSUM_KEY, CHECKSUM_DIGITS = "sha256", 64
"""The file ends with this entry of its metadata, whose value is the checksum of every byte before it."""

_OWN_KEY = "dcase_lgc"
_WINDOWS_PER_THREAD = 6
# What windows, pictures and post-processing go by. The rest of a conf would only give away its author's paths.
_KEPT: dict[str, Any] = {
    "classes": True,
    "feats": True,
    "data": {"fs", "audio_max_len", "net_subsample", "repair", "padded_seconds"},
    "training": {"median_window"},
    "postprocess": True,
}
_ADJUSTABLE = ("postprocess.", "training.median_window")


def is_exported(model: Path) -> bool:
    return model.suffix.lower() == SUFFIX


def describe(system: System) -> dict[str, str]:
    """The metadata of the system's file."""
    config, rules = system.config, system.rules()
    own = {"format": EXPORT_FORMAT, "name": system.name, "demo": system.demo, "event_seconds": system.event_seconds}
    values = {
        "classes": config.classes,
        "sample_rate": config.data.fs,
        "window_seconds": config.window_samples / config.data.fs,
        "frame_seconds": config.frame_seconds,
        "postprocess": {name: rule.model_dump(exclude={"threshold"}) for name, rule in rules.items()},
        "thresholds": {name: rule.threshold for name, rule in rules.items()},
        "outside_data": system.outside_data,
        _OWN_KEY: own | {"config": config.model_dump(mode="json", include=_KEPT)},
    }
    return {key: json.dumps(value, ensure_ascii=False) for key, value in values.items()}


def checksum(content: bytes) -> bytes:
    return hashlib.sha256(memoryview(content)[:-CHECKSUM_DIGITS]).hexdigest().encode()


class ExportedSystem:
    """A `System` from its exported file."""

    def __init__(self, path: Path, layers: Sequence[Layer] = ()) -> None:
        self.path, self.paths, self.session = path, [path], _open(path)
        try:
            own = json.loads(self.session.get_modelmeta().custom_metadata_map[_OWN_KEY])
            if own["format"] > EXPORT_FORMAT:
                raise UserError(f"{path} was exported by a newer dcase-lgc. Upgrade this one.")
            self.name, self.demo = str(own["name"]), bool(own["demo"])
            stored, self.event_seconds = Layer(str(path), dict(own["config"])), dict(own["event_seconds"])
        except KeyError, TypeError, ValueError:
            raise _foreign(path) from None
        self.config = merge([stored, *layers])
        changed = differences(merge([stored]), self.config)
        if fixed := [key for key in changed if not key.startswith(_ADJUSTABLE) or key == "postprocess.clip_mask"]:
            keys = (describe_key(layers, key.split(".")) for key in fixed)
            raise UserError(*(f"{key} is fixed in {path}. Give it to `export` instead." for key in keys))

    def rules(self) -> Rules:
        return choose_rules(self.config, None, self.event_seconds)

    def scorers(self, padded: bool = False) -> list[Scorer]:
        if padded and not self.config.pads_short_audio:
            raise UserError(f"{self.path} mirrors short audio. For the official recipe's padding, name its run.")
        return [Scorer(self.config, _WINDOWS_PER_THREAD * cores(), self.score)]

    def score(self, windows: Sequence[Samples]) -> NDArray[np.float32]:
        """A thread for each window uses the cores better than sharing out each small operator."""
        with ThreadPoolExecutor(cores()) as pool:
            return np.stack(list(pool.map(self._score_one, windows)))

    def _score_one(self, audio: Samples) -> NDArray[np.float32]:
        shape = self.config.window_samples // self.config.frame_samples, len(self.config.classes)
        try:
            return self.session.run([OUTPUT], {INPUT: audio[None]})[0].reshape(shape)
        except Exception as error:  # the runtime's errors share no other base
            raise UserError(f"{self.path}: can't be run ({error!s:.200}). Export it again.") from None


def _foreign(path: Path) -> UserError:
    return UserError(
        f"{path}: not a file that `dcase-lgc export` wrote, or one that was since changed or cut short. "
        "Copy or export it again."
    )


def _open(path: Path) -> Any:
    if not path.is_file():
        raise UserError(f"{path}: no such file.")
    content = path.read_bytes()
    if CHECKSUM_KEY.encode() not in content[-2 * CHECKSUM_DIGITS :]:
        raise _foreign(path)
    if content[-CHECKSUM_DIGITS:] != checksum(content):
        raise UserError(f"{path}: damaged, since it fails its checksum. Copy or export it again.")
    runtime = import_runtime()
    options = runtime.SessionOptions()
    options.log_severity_level = 4  # what goes wrong is raised too
    options.intra_op_num_threads = 1
    # A graph may name other files for its weights. They are looked for below this, where nothing can be.
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", os.devnull)
    try:
        return runtime.InferenceSession(content, options, ["CPUExecutionProvider"], read_config_from_model=False)
    except Exception as error:
        raise UserError(f"{path}: ONNX Runtime can't load it ({error!s:.200}). Export it again.") from None
