"""Registries of families, encoders and corpus formats, which other code can add to.

An installed package adds to one through entry points, such as the group `stapes.encoders`.
A project adds to it through a table, such as `ENCODERS`, in its own `stapes_plugins.py`.
"""

import importlib
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from importlib import metadata, util
from itertools import chain
from pathlib import Path
from types import ModuleType
from typing import NamedTuple, TypeVar, cast

from stapes.errors import StapesError
from stapes.io.code import code_digest
from stapes.io.resources import in_project

PROJECT_MODULE = "stapes_plugins"  # a file or a package in the project's folder
PLUGIN_ADVICE = (
    f"If a plugin adds it, install that package, or work in the folder of its {PROJECT_MODULE}.py."
)

Member = TypeVar("Member")


class Provider(NamedTuple):
    """The plugin that adds a member to a registry, and how to import that member."""

    place: str  # for messages
    package: str  # the top-level module that holds its code
    load: Callable[[], object]


class Registry(Mapping[str, Member]):
    """The members of one kind, by name. Each is imported when it is first asked for.

    Args:
        kind: Names the entry-point group, `stapes.KIND`, and in capitals the project's table.
        built_in: Stapes's own members, each as `module:attribute`.
        expected: What a member has to be, in words that complete "It must be ...".
        is_member: Given a name and an object, says whether the object is such a member.
    """

    def __init__(
        self,
        kind: str,
        built_in: Mapping[str, str],
        expected: str,
        is_member: Callable[[str, object], bool],
    ) -> None:
        self.kind, self.built_in = kind, built_in
        self._expected, self._is_member = expected, is_member

    def __iter__(self) -> Iterator[str]:
        """The members' names: Stapes's own first, and then the plugins'."""
        return chain(self.built_in, self._plugins())

    def __len__(self) -> int:
        return len(self.built_in) + len(self._plugins())

    def __contains__(self, name: object) -> bool:
        return name in self.built_in or name in self._plugins()

    def __getitem__(self, name: str) -> Member:
        if name in self.built_in:
            module, _, attribute = self.built_in[name].partition(":")
            return cast(Member, getattr(importlib.import_module(module), attribute))
        provider = self._plugins()[name]
        try:
            member = provider.load()
        except Exception as error:  # a plugin's code can raise anything
            raise _import_failure(provider.place, error) from None
        if not self._is_member(name, member):
            raise StapesError(f"{provider.place}: is {member!r}. It must be {self._expected}.")
        return cast(Member, member)

    def code_digest(self, name: str) -> str:
        """The digest of the code of a member's plugin, comments aside. Empty for Stapes's own."""
        if name in self.built_in:
            return ""
        member, packages = self[name], {self._plugins()[name].package}
        if isinstance(member, type):  # it may be defined in one package, and listed by another
            packages.add(member.__module__.partition(".")[0])
        files = [file for package in sorted(packages - {"stapes"}) for file in _source_of(package)]
        return code_digest(files)

    def _plugins(self) -> dict[str, Provider]:
        providers: dict[str, Provider] = {}
        for name, provider in [*_installed(self.kind), *_in_project(self.kind)]:
            if name in self.built_in or name in providers:
                first = providers[name].place if name in providers else "Stapes itself"
                raise StapesError(
                    f"{provider.place}: the name '{name}' is taken by {first}. Rename one of them."
                )
            providers[name] = provider
        return providers


def _source_of(package: str) -> list[Path]:
    """The Python files of an imported top-level package or module."""
    module = sys.modules[package]
    folders = map(Path, getattr(module, "__path__", ()))
    files = [file for folder in folders for file in sorted(folder.rglob("[!.]*.py"))]
    return files or [Path(str(module.__file__))]


def _installed(kind: str) -> list[tuple[str, Provider]]:
    return [
        (
            point.name,
            Provider(
                f"the entry point {point.name} = {point.value} in {point.group}",
                point.module.partition(".")[0],
                point.load,
            ),
        )
        for point in _entry_points(tuple(sys.path)).select(group=f"stapes.{kind}")
    ]


@cache
def _entry_points(search_path: tuple[str, ...]) -> metadata.EntryPoints:
    """Reading every package's metadata is slow, so it is done once for a search path."""
    installed = metadata.distributions(path=[*search_path])
    # A package may be on the path twice, and the first is the one that Python imports.
    points = {
        (point.group, point.name, point.value): point
        for distribution in installed
        for point in distribution.entry_points
    }
    return metadata.EntryPoints(points[key] for key in sorted(points))


def _in_project(kind: str) -> list[tuple[str, Provider]]:
    files = map(in_project, (f"{PROJECT_MODULE}/__init__.py", f"{PROJECT_MODULE}.py"))
    if not (file := next((file for file in files if file.is_file()), None)):
        return []
    table = vars(_import_file(file.resolve())).get(kind.upper(), {})
    if not isinstance(table, Mapping):
        raise StapesError(f"{file}: {kind.upper()} is no dict. Write it as {{'name': member}}.")

    def provider(name: str) -> Provider:
        return Provider(f"{file}: {kind.upper()}['{name}']", PROJECT_MODULE, lambda: table[name])

    return [(name, provider(name)) for name in table]


def _import_file(file: Path) -> ModuleType:
    """Import a project's plugins by path, since a command's `sys.path` lacks the working folder."""
    if (loaded := sys.modules.get(PROJECT_MODULE)) and loaded.__file__ == str(file):
        return loaded
    for name in [name for name in sys.modules if name.partition(".")[0] == PROJECT_MODULE]:
        del sys.modules[name]  # imported for another project
    spec = util.spec_from_file_location(PROJECT_MODULE, file)
    assert spec and spec.loader
    module = sys.modules[PROJECT_MODULE] = util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except Exception as error:  # a plugin's code can raise anything
        del sys.modules[PROJECT_MODULE]
        raise _import_failure(str(file), error) from None
    return module


def _import_failure(place: str, error: Exception) -> StapesError:
    """The error for a plugin that failed to load, with the last top-level line that ran."""
    frames = [
        frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"
    ]
    line = f" at {frames[-1].filename}:{frames[-1].lineno}" if frames else ""
    return StapesError(
        f"{place}: cannot be imported{line}: {type(error).__name__}: {error}. Mend it, install "
        "what it needs, or remove it."
    )
