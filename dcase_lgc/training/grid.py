"""The settings of a sweep: every combination of the values that `--over` lists."""

import json
import re
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from itertools import product
from typing import Any

from dcase_lgc.config.documents import parse_yaml
from dcase_lgc.config.loading import Layer, conf_layers, setting_layers
from dcase_lgc.errors import UserError
from dcase_lgc.files import PathLike, digest

Over = Sequence[str] | Mapping[str, Sequence[Any]]
MOST_SETTINGS = 10_000
_CONF_KEY = re.compile(r"conf\d*")
_FIXED = {"training.seed": "Repeat --seed for that.", "training.test": "A sweep never scores the test split."}


@dataclass(frozen=True)
class Setting:
    values: dict[str, Any]
    """By swept key."""

    @property
    def texts(self) -> dict[str, str]:
        return {key: _as_text(value) for key, value in self.values.items()}

    @property
    def name(self) -> str:
        """Of its folder. It stays the same when the grid grows or is listed in another order."""
        whole = ",".join(f"{key}={text}" for key, text in sorted(self.texts.items()))
        safe = re.sub(r"[^A-Za-z0-9_.=,+-]+", "_", whole)[:120]
        return whole if safe == whole else f"{safe}-{digest(whole)[:6]}"

    def conf_layers(self, confs: Sequence[PathLike]) -> list[Layer]:
        """Swept confs stand where `{conf}` does, or else last."""
        swept = {f"{{{key}}}": text.split("+") for key, text in self.texts.items() if _CONF_KEY.fullmatch(key)}
        places = list(map(str, confs))
        places += [place for place in swept if place not in places]
        return conf_layers(conf for place in places for conf in swept.get(place, [place]))

    def key_layers(self) -> list[Layer]:
        keys = {key: deepcopy(value) for key, value in self.values.items() if not _CONF_KEY.fullmatch(key)}
        return [Layer("--over", layer.values) for layer in setting_layers(keys)]


def _as_text(value: Any) -> str:
    return json.dumps(value, default=str) if isinstance(value, list | tuple | dict | bool | None) else str(value)


def make_grid(over: Over) -> list[Setting]:
    """From `KEY=A,B` strings, or from a mapping of dotted keys to their values.

    >>> [setting.name for setting in make_grid(["opt.lr=1e-3,3e-3"])]
    ['opt.lr=0.001', 'opt.lr=0.003']
    """
    axes: dict[str, list[Any]] = {}
    size = 1
    for key, values in over.items() if isinstance(over, Mapping) else map(_parse, over):
        if key in _FIXED or key in axes:
            remedy = _FIXED.get(key, "It is given twice. List its values once; a second list of confs is conf2.")
            raise UserError(f"--over {key}: {remedy}")
        if isinstance(values, str) or not len(values):
            raise UserError(f"--over {key}: expected a list of values, as in --over opt.lr=1e-3,3e-3.")
        axes[key] = list({_as_text(value): value for value in values}.values())
        size *= len(axes[key])
    if not axes or size > MOST_SETTINGS:
        raise UserError(f"--over must make 1 to {MOST_SETTINGS:,} settings, as --over opt.lr=1e-3,3e-3 makes 2.")
    return [Setting(dict(zip(axes, values, strict=True))) for values in product(*axes.values())]


def _parse(axis: str) -> tuple[str, list[Any]]:
    key, _, listed = axis.partition("=")
    return key.strip(), parse_yaml(f"[{listed}]", f"--over {axis}")
