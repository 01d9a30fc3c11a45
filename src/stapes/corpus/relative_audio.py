"""Finding the audio that one of our own manifests names by a relative path."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from stapes.io.resources import shipped


class RelativeAudio:
    """Makes the audio paths of one manifest absolute. It looks for each folder once.

    A path starts from the manifest's folder as that was named, since the manifest itself may be a
    link into DVC's cache. If the audio is not there, the links are followed: the user may have made
    one to the manifest or to its folder. The working directory is tried last.
    """

    def __init__(self, manifest: Path) -> None:
        named = os.path.dirname(os.path.abspath(manifest))
        targets = os.path.realpath(manifest.parent), os.path.dirname(os.path.realpath(manifest))
        self.starts = list(dict.fromkeys([named, *targets, os.getcwd()]))
        self.folders: dict[str, str] = {}

    def __call__(self, written: str) -> str:
        """Return the file's absolute path. An absolute or empty one is returned as it is."""
        if not written or written.startswith("/"):
            return written
        folder, _, name = written.rpartition("/")
        if folder not in self.folders:
            places = list(self._places(folder))
            found = next((place for place in places if os.path.lexists(f"{place}/{name}")), None)
            if not found:
                return f"{places[0]}/{name}"
            self.folders[folder] = os.path.realpath(found)
        return f"{self.folders[folder]}/{name}"

    def _places(self, folder: str) -> Iterator[str]:
        for start in self.starts:
            yield os.path.normpath(os.path.join(start, folder))
        # A manifest that was copied to another depth no longer leads up to its project's root.
        from_root = re.sub(r"^(\.\.(/|$))+", "", folder)
        # A project need not have its own copy of an embedded corpus.
        is_embedded = from_root.startswith("data/embedded")
        yield os.path.abspath(shipped(from_root) if is_embedded else from_root)
