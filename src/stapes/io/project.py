"""Spelling paths relative to a project, so that what is written is the same in every clone."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from stapes.errors import StapesError


class ProjectPaths:
    """Rewrites the absolute paths that lie inside a project.

    A folder may have several absolute paths, because of symbolic links. Those that lead to the
    project's folder, or to one of `places`, are all recognised.

    Args:
        folder: The project. With None, no path is inside it, and nothing is rewritten.
        places: Files or folders as the user named them, such as a corpus. One that is named through
            a link in the project, as when `data` leads to another disk, counts as inside.
        shipped: Folders that come with Stapes, by their paths in a project. Each counts as being
            there if the project has no copy of its own.
    """

    def __init__(
        self,
        folder: Path | None,
        places: Iterable[Path] = (),
        shipped: Mapping[str, Path] | None = None,
    ) -> None:
        self.prefixes: dict[str, str] = {}  # absolute, and the same relative; both end with a slash
        self.root = os.path.realpath(folder) if folder else ""
        if folder:
            if not folder.is_dir():
                raise StapesError(f"{folder}: is no folder. Name the project's folder.")
            for inside, copy in (shipped or {}).items():
                if not (folder / inside).exists():
                    for spelling in (os.path.abspath(copy), os.path.realpath(copy)):
                        self.prefixes[_slashed(spelling)] = _slashed(inside)
            self.prefixes[_slashed(self.root)] = ""
            for place in (folder, *places):
                self._follow_links(Path(os.path.abspath(place)))
        longest_first = sorted(self.prefixes, key=len, reverse=True)
        folders = "|".join(re.escape(prefix[:-1]) for prefix in longest_first)
        self.mention = re.compile(rf"(?<![\w./~-])({folders})(?:(/)|(?<=\S)(?![\w+@~-]|\.\w))")

    def _follow_links(self, place: Path) -> None:
        """Learn the other path of each folder on the way to `place`, if either is inside."""
        for folder in filter(os.path.isdir, (*reversed(place.parents), place)):
            named, real = _slashed(str(folder)), _slashed(os.path.realpath(folder))
            for known, other in ((named, real), (real, named)):
                if self._prefix_of(known) and not self._prefix_of(other):
                    self.prefixes[other] = self._rewritten(known)

    def _prefix_of(self, path: str) -> str:
        for prefix in self.prefixes:
            if path.startswith(prefix):
                return prefix
        return ""

    def _rewritten(self, path: str) -> str:
        prefix = self._prefix_of(path)
        return self.prefixes[prefix] + path[len(prefix) :] if prefix else path

    def is_inside(self, path: str) -> bool:
        """Whether an absolute path is the project's folder, or lies in it."""
        return bool(self._prefix_of(f"{path}/"))

    def relative(self, path: str) -> str:
        """Return an absolute path relative to the project if it is inside, and else as it is."""
        return self._rewritten(f"{path}/")[:-1] or (path and ".")

    def relative_from(self, start: Path, path: str) -> str:
        """Return the way from one folder of the project to a path in it, as in `../../data/wav`."""
        ends = path, os.path.abspath(start)
        return os.path.relpath(*(os.path.join(self.root, self.relative(end)) for end in ends))

    def in_text(self, text: str) -> str:
        """Return a message or a setting, with each path in it rewritten as by `relative`."""

        def rewritten(match: re.Match[str]) -> str:
            inside = self.prefixes[f"{match[1]}/"]
            return inside if match[2] else inside[:-1] or "."

        return self.mention.sub(rewritten, text) if self.prefixes else text


def _slashed(folder: str) -> str:
    return os.path.join(folder, "")


NO_PROJECT = ProjectPaths(None)  # leaves every path as it is
