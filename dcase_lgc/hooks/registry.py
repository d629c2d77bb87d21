"""From the `hooks:` section of a conf to checked, ordered hooks."""

import zlib
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from dcase_lgc.config.documents import validate
from dcase_lgc.config.loading import Layer, describe_key
from dcase_lgc.config.schema import PARTS, Config
from dcase_lgc.errors import Problems
from dcase_lgc.hooks.contract import Hook, Setup
from dcase_lgc.plugins import Registry

BUILT_IN = {
    "class_weights": "ClassWeights",
    "cmt": "ConfidentMeanTeacher",
    "cutmix": "CutMixConsistency",
    "filteraug": "FilterAugment",
    "fixmatch": "FixMatch",
    "ict": "InterpolationConsistency",
    "mean_teacher": "MeanTeacher",
    "mixup": "Mixup",
    "mpr": "PolarRegulariser",
    "prototypes": "PrototypeContrast",
    "rct": "RandomConsistency",
    "sct": "ShiftConsistency",
    "specaug": "SpecAugment",
    "tcl": "TemporalContrast",
    "time_shift": "TimeShift",
}
HOOKS = Registry("hooks", {name: f"dcase_lgc.hooks.methods.{name}:{kind}" for name, kind in BUILT_IN.items()})


def hook_types(config: Config, layers: Sequence[Layer] = ()) -> dict[str, type[Hook]]:
    """The hooks that a conf selects, in the order that they run."""
    types, problems = {}, Problems()
    for name in config.hooks:
        with problems.gather():
            types[name] = HOOKS.find(name, describe_key(layers, ["hooks", name]))
    problems.raise_any()
    selected = [name for name in types if config.hooks[name] is not None]
    return {name: types[name] for name in sorted(selected, key=lambda name: (types[name].order, name))}


def resolve_hooks(config: Config, layers: Sequence[Layer] = ()) -> Config:
    """Check the hooks, spell out their defaults, and leave unlabelled clips out of the batch if none uses them."""
    types, problems = hook_types(config, layers), Problems()
    hooks: dict[str, dict[str, Any] | None] = dict.fromkeys(Config().hooks)
    for name, kind in types.items():
        with problems.gather():
            options = validate(kind.Options, config.hooks[name], partial(describe_key, layers, under=["hooks", name]))
            hooks[name] = options.model_dump(mode="json")
        problems += _unmet_needs(name, kind, types, config)
    problems.raise_any()
    strong, weak, unlabelled = config.training.batch_size
    wanted = any(kind.uses_unlabelled or "unlabelled" in kind.needs_parts for kind in types.values())
    training = config.training.model_copy(update={"batch_size": (strong, weak, unlabelled if wanted else 0)})
    return config.model_copy(update={"hooks": dict(sorted(hooks.items())), "training": training})


def _unmet_needs(name: str, kind: type[Hook], selected: dict[str, type[Hook]], config: Config) -> list[str]:
    shares = dict(zip(PARTS, config.training.batch_size, strict=True))
    return [
        *(
            f"hooks.{name} needs the {part} split, whose share of training.batch_size is 0."
            for part in kind.needs_parts
            if not shares[part]
        ),
        *(f"hooks.{name} needs hooks.{other} as well." for other in kind.needs_hooks if other not in selected),
        *(
            f"hooks.{name} can't run beside hooks.{other}: {reason}. Remove one, as with --set hooks.{other}=null."
            for other, reason in kind.conflicts.items()
            if other in selected
        ),
    ]


def name_seed(name: str) -> int:
    return zlib.crc32(name.encode())


def build_hooks(setup: Setup) -> dict[str, Hook]:
    hooks = {}
    for name, kind in hook_types(setup.config).items():
        # Its own seed, so that adding a hook changes no other's initial weights.
        torch.manual_seed(setup.config.training.seed ^ name_seed(name))
        hooks[name] = kind(kind.Options.model_validate(setup.config.hooks[name]), setup)
    return hooks
