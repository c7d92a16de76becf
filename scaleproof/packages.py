"""Reaching our packages `app` and `pipelines`, whose names a user's own modules often have.

Where either name is taken, both are imported as `scaleproof._app` and `scaleproof._pipelines`,
and their modules get an `__import__` that renames them so. The user's modules are left alone.
"""

import builtins
import importlib
import sys
from collections.abc import Iterable, Sequence
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import find_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

PACKAGES = ("app", "pipelines")
_PRIVATE = "scaleproof._"
_ROOT = Path(__file__).resolve().parents[1]


def imported(module: str) -> Any:
    """One of our modules, such as `app.calls`."""
    return importlib.import_module(name_of(module))


def name_of(module: str) -> str:
    """The name that one of our modules, and so its logger, has in this process."""
    return _prefix() + module


@cache
def loggers_of(package: str) -> tuple[str, ...]:
    """The loggers above all of our package's modules, and above none of the user's."""
    if _prefix() or not _users_folders(package):
        return (name_of(package),)
    return tuple(f"{package}.{module}" for module in _modules_in([_ROOT / package]))


def shared_path(package: str, own: list[str]) -> list[str]:
    """The `__path__` for our package, which would hide a user's folder that has no `__init__.py`.

    Their modules come first. If one is named as one of ours, ours are left out.
    """
    if package not in PACKAGES or not (theirs := _users_folders(package)):
        return own
    return theirs if _modules_in(theirs) & _modules_in(own) else theirs + own


@cache
def _prefix() -> str:
    return "" if all(map(_is_ours, PACKAGES)) else _PRIVATE


def _is_ours(package: str) -> bool:
    """Whether an import of this name gives our modules. Nothing is imported to find out.

    They must then not be imported privately too: Keras registers one class for each layer's name.
    """
    if package in sys.modules:
        folders = getattr(sys.modules[package], "__path__", ())
    else:
        own = getattr(find_spec(package), "submodule_search_locations", None) or ()
        folders = shared_path(package, list(own))
    return (_ROOT / package).resolve() in {Path(folder).resolve() for folder in folders}


def _users_folders(package: str) -> list[str]:
    folders = (Path(entry, package).absolute() for entry in sys.path if isinstance(entry, str))
    filled = (folder for folder in folders if _modules_in([folder]))
    return [str(folder) for folder in filled if not (folder / "__init__.py").exists()]


def _modules_in(folders: Iterable[str | Path]) -> set[str]:
    return {
        file.relative_to(folder).parts[0].removesuffix(".py")
        for folder in folders
        for pattern in ("*.py", "*/*.py")
        for file in Path(folder).glob(pattern)
    }


def _import(
    name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
) -> ModuleType:
    package = name.partition(".")[0]
    if level or package not in PACKAGES:
        return builtins.__import__(name, globals, locals, fromlist, level)
    module = builtins.__import__(_PRIVATE + name, globals, locals, fromlist)
    return module if fromlist else sys.modules[_PRIVATE + package]


class _PrivateLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": _import}
        super().exec_module(module)


class _PrivateFinder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        package, _, below = name.removeprefix(_PRIVATE).partition(".")
        if not name.startswith(_PRIVATE) or package not in PACKAGES:
            return None
        if below:
            spec = PathFinder.find_spec(name, path)
        else:
            spec = spec_from_file_location(name, _ROOT / package / "__init__.py")
        if spec and spec.origin:
            spec.loader = _PrivateLoader(name, spec.origin)
        return spec


# Another process that unpickles one of our objects imports `scaleproof` first, and so gets this.
sys.meta_path.insert(0, _PrivateFinder())
