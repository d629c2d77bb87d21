"""Finding hooks, networks and inputs by name: our own, those of installed packages, and those in a user's file.

Code is loaded only because the user names it here or has installed it. A conf or a checkpoint holds nothing but names.
"""

import hashlib
import importlib.util
import pkgutil
import re
import sys
import traceback
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from dcase_lgc.errors import UserError, suggest
from dcase_lgc.files import PathLike


@dataclass(frozen=True)
class Plugin:
    path: Path
    classes: dict[tuple[str, str], type]
    """By group and name."""


LOADED: dict[Path, Plugin] = {}


def load_plugin(file: PathLike) -> None:
    """Run a Python file, and offer each hook, network and input that it defines under its class's name in snake case.

    >>> load_plugin("idea.py")  # has `class SmoothScores(Hook)`
    >>> train("lgc", settings={"hooks.smooth_scores": {}})
    """
    path = Path(file).expanduser().resolve()
    if path.suffix != ".py" or not path.is_file():
        raise UserError(f"--plugin {file}: no such Python file.")
    checksum = hashlib.sha256(source := path.read_bytes()).hexdigest()[:20]
    spec = importlib.util.spec_from_file_location(f"dcase_lgc_plugin_{checksum}", path)
    assert spec
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        exec(compile(source, path, "exec"), vars(module))  # an import could run stale bytecode
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(path)]
        raise UserError(f"--plugin {file}{lines[-1] if lines else ''}: {type(error).__name__}: {error}") from error
    classes = {
        (kind.plugin_group, re.sub(r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower()): kind
        for name, kind in vars(module).items()
        if isinstance(kind, type) and kind.__module__ == spec.name and hasattr(kind, "plugin_group") and name[0] != "_"
    }
    if not classes:
        raise UserError(f"--plugin {file}: defines no subclass of Hook, Network or Input.")
    LOADED[path] = Plugin(path, classes)


@dataclass(frozen=True)
class Registry:
    """The classes of one entry-point group, `dcase_lgc.<group>`."""

    group: str
    built_in: Mapping[str, str]

    def _sources(self) -> dict[str, list[Any]]:
        """Each name's definitions: a plugin file, or where to import it from. A file goes before a package."""
        found: dict[str, list[Any]] = {name: [place] for name, place in self.built_in.items()}
        for plugin in LOADED.values():
            for name in (name for group, name in plugin.classes if group == self.group):
                found.setdefault(name, []).append(plugin)
        return {point.name: [point.value] for point in entry_points(group=f"dcase_lgc.{self.group}")} | found

    def __contains__(self, name: str) -> bool:
        return name in self._sources()

    def find(self, name: str, key: str) -> Any:
        """The class of that name. `key` says where it was asked for."""
        sources = self._sources()
        if name not in sources:
            remedy = "If it is your own, name its file with --plugin."
            raise UserError(f"{key}: unknown {self.group[:-1]} '{name}'. {suggest(name, sources)} {remedy}")
        source, *rivals = sources[name]
        if rivals:
            raise UserError(f"{rivals[-1].path}: there is already a {self.group[:-1]} '{name}'. Rename your class.")
        return source.classes[self.group, name] if isinstance(source, Plugin) else pkgutil.resolve_name(source)

    def file_of(self, name: str) -> str:
        """The name of the plugin file that defines `name`, if one does."""
        return next((path.name for path, plugin in LOADED.items() if (self.group, name) in plugin.classes), "")
