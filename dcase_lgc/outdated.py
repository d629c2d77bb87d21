"""Importing libraries that name what Python and setuptools have since dropped, but never use it for us."""

import asyncio
import importlib.util
import sys
import warnings
from contextlib import ExitStack
from types import ModuleType


def load(name: str) -> ModuleType:
    """Import a scorer, `desed`, or anything else that needs dcase_util. The stand-ins last only for the import."""
    with ExitStack() as undo, warnings.catch_warnings(action="ignore"):
        if importlib.util.find_spec("pkg_resources") is None:  # dcase_util imports it, and setuptools 81 dropped it
            sys.modules["pkg_resources"] = ModuleType("pkg_resources")
            undo.callback(sys.modules.pop, "pkg_resources")
        if name == "desed":
            vars(asyncio)["FastChildWatcher"] = None  # Python 3.14 dropped it
            undo.callback(delattr, asyncio, "FastChildWatcher")
        return importlib.import_module(name)
