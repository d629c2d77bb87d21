"""Finding confs, and merging them from left to right."""

import math
import operator
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import reduce
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from dcase_lgc.config.documents import parse_yaml, read_yaml, validate
from dcase_lgc.config.layout import AUDIO, has_layout, paths_under
from dcase_lgc.config.schema import PATH_KEYS, SOURCE_PATH_KEYS, Config
from dcase_lgc.errors import UserError, suggest
from dcase_lgc.files import PathLike

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the confs inside the package; a clone has them beside it.
SHIPPED = _PACKAGE / "confs" if (_PACKAGE / "confs").is_dir() else _PACKAGE.parent / "confs"

_RIVAL_KEYS = [("n_epochs", "n_steps"), ("n_epochs_warmup", "n_steps_warmup")]
_PAIRS = _RIVAL_KEYS + [(f"{split}_folder", f"{split}_folder_44k") for split in AUDIO]
# Setting a key withdraws what earlier confs said about the same thing under another key.
_WITHDRAWS = dict(_PAIRS) | {second: first for first, second in _PAIRS}
_WITHDRAWS |= {"test_tsv": "test_dur", "synth_val_tsv": "synth_val_dur"}
_PATHS = [("training", "init_from"), ("pretrained", "extracted_embeddings_dir"), *(("data", key) for key in PATH_KEYS)]
# A run knows its data by its content, so it may move.
_OF_THE_DATA = rf"data\.({'|'.join(PATH_KEYS)}|padded_seconds|sources|sources\.[^.]+\.({'|'.join(SOURCE_PATH_KEYS)}))"
_WITHOUT_EFFECT = (
    r"training\.(num_workers|backend|enable_progress_bar|compile|capture|fit_schedule)|scaler\.savepath"
    r"|pretrained\.(url|dest|extracted_embeddings_dir)|loggers.*"
)
# Keys of LGC's own release and of the official network, whose counterparts here go by other names.
_ADVICE = {
    **{
        f"data.val_{key}": f"For the split that chooses the best epoch, write 'synth_val_{key}'."
        for key in ("folder", "folder_44k", "tsv", "dur")
    },
    "LGC": "Name the conf lgc_release, whose options are under hooks.prototypes: proto_nums is per_class, "
    "prototype_ema is momentum, feat_dim is size, pos_thresh is confident, neg_thresh is doubt, "
    "and start_contrast_epochs is start, as a share of the run.",
    "net.n_layers_RNN": "Write 'rnn_layers'.",
}

Settings = Sequence[str] | Mapping[str, Any]


class Layer(NamedTuple):
    """Some keys, and where they came from."""

    source: str
    values: dict[str, Any]

    def has(self, *path: str) -> bool:
        node: Any = self.values
        for key in path:
            if not isinstance(node, dict) or key not in node:
                return False
            node = node[key]
        return True


def shipped_confs() -> dict[str, Path]:
    return {path.relative_to(SHIPPED).with_suffix("").as_posix(): path for path in sorted(SHIPPED.rglob("*.yaml"))}


def find_conf(name: PathLike) -> Path:
    path = Path(name).expanduser()
    if path.is_file():
        return path
    shipped = shipped_confs()
    key = path.as_posix().removeprefix("confs/").removesuffix(".yaml")
    if key not in shipped:
        raise UserError(f"{name}: no such conf file, and no shipped conf of that name. {suggest(key, shipped)}")
    return shipped[key]


def conf_layers(confs: Iterable[PathLike]) -> list[Layer]:
    layers = []
    for path in map(find_conf, confs):
        recipes = [folder for folder in path.resolve().parents if (folder / "local/sed_trainer.py").is_file()]
        layers.append(_anchor_paths(Layer(str(path), read_yaml(path)), recipes[0] if recipes else Path.cwd()))
    return layers


def setting_layers(settings: Settings) -> list[Layer]:
    """Layers for `KEY=VALUE` strings, or for a mapping from dotted keys to values."""
    pairs = settings.items() if isinstance(settings, Mapping) else map(_parse_setting, settings)
    layers = []
    for dotted, value in pairs:
        for key in reversed(dotted.split(".")):
            value = {key: value}
        layers.append(_anchor_paths(Layer("--set", value), Path.cwd()))
    return layers


def _parse_setting(setting: str) -> tuple[str, Any]:
    key, equals, text = setting.partition("=")
    if not equals or not key.strip():
        raise UserError(f"--set {setting}: expected KEY=VALUE, as in --set opt.lr=1e-3.")
    return key.strip(), parse_yaml(text, f"--set {key}")


def root_layer(root: PathLike, source: str = "--data") -> Layer:
    folder = Path(root).expanduser().resolve()
    if not folder.is_dir():
        raise UserError(f"{source}: {root} is not a folder. Name the one that holds the recordings.")
    if has_layout(folder):
        return Layer(source, {"data": paths_under(folder) | {"folder": None}})
    inside = [folder.parent] if folder.name in ("audio", "metadata") else []
    if near := next(filter(has_layout, [*inside, *folder.glob("*/"), *folder.glob("*/*/")]), None):
        raise UserError(
            f"{source}: {root} would be read as plain recordings, but {near} has DESED's layout. Name that."
        )
    return Layer(source, {"data": dict.fromkeys(PATH_KEYS) | {"folder": str(folder)}})


def _anchor_paths(layer: Layer, base: Path) -> Layer:
    sources = layer.values["data"]["sources"] if layer.has("data", "sources") else None
    of_sources = product(["data"], ["sources"], sources if isinstance(sources, dict) else (), SOURCE_PATH_KEYS)
    for *sections, key in filter(lambda path: layer.has(*path), [*_PATHS, *of_sources]):
        if isinstance((keys := reduce(operator.getitem, sections, layer.values))[key], str | os.PathLike):
            keys[key] = os.path.abspath(base / Path(keys[key]).expanduser())
    if layer.has("pretrained", "model"):  # a folder, or else a name
        folder = base / Path(str(layer.values["pretrained"]["model"])).expanduser()
        if any(folder.glob("*.safetensors")) or (folder / "config.json").is_file():
            layer.values["pretrained"]["model"] = os.path.abspath(folder)
    return layer


def merge(layers: Sequence[Layer]) -> Config:
    merged: dict[str, Any] = {"hooks": Config().hooks}
    for layer in layers:
        # A heading with nothing below it says nothing.
        sections = {
            name: keys for name, keys in layer.values.items() if keys is not None or name not in Config.model_fields
        }
        for name in ("training", "data"):
            if isinstance(sections.get(name), dict) and isinstance(merged.get(name), dict):
                withdrawn = {_WITHDRAWS.get(key) for key in sections[name]}
                merged[name] = {key: value for key, value in merged[name].items() if key not in withdrawn}
        if layer.has("training", "n_epochs") or layer.has("training", "n_steps"):  # a length that is asked for holds
            merged = overlay(merged, {"training": {"fit_schedule": False}})
        merged = overlay(merged, _with_batch_shares(sections, merged))
    return validate(Config, merged, lambda path: describe_key(layers, path), _ADVICE)


def _with_batch_shares(sections: dict[str, Any], earlier: dict[str, Any]) -> dict[str, Any]:
    """A single number as `batch_size` is the larger labelled share. The shares keep their earlier proportions."""
    with suppress(KeyError, TypeError, ValueError, ZeroDivisionError):  # whatever else it is, the schema judges
        size = operator.index(sections["training"]["batch_size"])
        shares = earlier.get("training", {}).get("batch_size", Config().training.batch_size)
        return overlay(sections, {"training": {"batch_size": [math.ceil(n * size / max(shares[:2])) for n in shares]}})
    return sections


def overlay(base: Any, top: Any) -> Any:
    if isinstance(base, dict) and isinstance(top, dict):
        return base | {key: overlay(base.get(key), value) for key, value in top.items()}
    return top


def describe_key(layers: Sequence[Layer], path: Sequence[str], under: Sequence[str] = ()) -> str:
    """A key with the last conf that set it."""
    path = [*under, *path]
    sources = [layer.source for layer in layers if layer.has(*path)]
    return ": ".join(filter(None, [sources[-1] if sources and path else "conf", ".".join(path)]))


def updated(config: Config, settings: Mapping[str, Any]) -> Config:
    """A copy of `config` with some dotted keys changed."""
    return merge([Layer("conf", config.as_dict()), *setting_layers(settings)])


def load_config(*confs: PathLike, settings: Settings = ()) -> Config:
    return merge(conf_layers(confs) + setting_layers(settings))


def flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, dict) and value else {f"{prefix}{key}": value}
    return flat


def differences(first: Config, second: Config) -> dict[str, tuple[Any, Any]]:
    """The keys that differ and can change a result."""
    left, right = flatten(first.as_dict()), flatten(second.as_dict())
    keys = [key for key in left | right if not re.fullmatch(f"{_WITHOUT_EFFECT}|{_OF_THE_DATA}", key)]
    return {key: (left.get(key), right.get(key)) for key in keys if left.get(key) != right.get(key)}
