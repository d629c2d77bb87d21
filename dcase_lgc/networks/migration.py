"""Checkpoints of earlier formats, in today's terms."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from dcase_lgc.config.loading import Layer, merge
from dcase_lgc.config.schema import Config
from dcase_lgc.console import say
from dcase_lgc.data.audio import find_audio, pad_to, read_audio
from dcase_lgc.data.desed import named_paths
from dcase_lgc.errors import UserError
from dcase_lgc.features.frontend import FrontEnd

_SAMPLED_CLIPS = 8


def from_format_1(content: dict[str, Any], path: Path) -> dict[str, Any]:
    """Format 1 had only the mel, no stored identity and no repairs of the audio."""
    needs_old_input = _was_trained_on_damaged_audio(merge([Layer(str(path), content["config"])]))
    if needs_old_input:
        say(f"{path} was trained on short, silent or narrow-band audio as it was, so data.repair is off.")
    content["config"]["data"]["repair"] = not needs_old_input
    if training := content.get("training"):
        training["identity"]["data.repair"] = not needs_old_input
    frontend = {f"mel.{name}": tensor for name, tensor in content["frontend"].items()}
    return content | {"frontend": frontend, "identity": repr(content["cost"].get("seconds"))}


def _was_trained_on_damaged_audio(config: Config) -> bool:
    """Such a network knows no other input. Only its training clips can tell, if they are still where they were."""
    frontend, damaged = FrontEnd(config), []
    for split, share in zip(("synth", "weak", "unlabeled"), config.training.batch_size, strict=True):
        folders = [path for path in named_paths(config.data, split).values() if share and path.is_dir()]
        paths = [folder / name for folder in folders[:1] for name in find_audio(folder)]
        for path in paths[:: max(1, len(paths) // _SAMPLED_CLIPS)]:
            with suppress(UserError):
                audio = read_audio(path, config.data.fs)[: config.clip_samples]
                whole = torch.from_numpy(pad_to(audio, config.clip_samples))
                mel = frontend.kinds["mel"].compute(whole)
                damaged.append(not torch.equal(frontend.repair(mel, whole).mel, mel))
    return sum(damaged) > len(damaged) / 2
