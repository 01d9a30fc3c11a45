"""The pool: a folder through which feature stores share their archives.

An archive's name is a digest of all that it was computed from, so the name is the key. Stores get
hard links and never depend on the pool, which any process may add to, or delete, at any time.
"""

import logging
import os
import shutil
from contextlib import suppress
from pathlib import Path

from stapes.audio.listing import is_whole, listing_of
from stapes.errors import StapesError
from stapes.io.files import replacing

log = logging.getLogger(__name__)


class Pool:
    """A pool of feature archives. It only saves time, so no fault in it is an error.

    Args:
        folder: The pool. It is made when it is first added to.
    """

    def __init__(self, folder: Path) -> None:
        self.folder, self.has_warned = folder, False

    def fetch(self, archive: Path) -> bool:
        """Put the pool's archive of this name at `archive`. Returns whether it had a whole one."""
        with suppress(OSError, StapesError):
            if (pooled := self.folder / archive.name).exists():
                _share(pooled, archive)
                return is_whole(archive)  # only now, as another process may have replaced it
        return False

    def add(self, archive: Path) -> None:
        """Put an intact archive into the pool, unless the pool has an intact one of that name."""
        pooled = self.folder / archive.name
        try:
            if not self._holds(pooled, archive):
                _share(archive, pooled)
        except (OSError, StapesError) as error:
            if not self.has_warned:
                self.has_warned = True
                log.warning("Not all archives were added to the pool: %s", StapesError.of(error))

    def _holds(self, pooled: Path, archive: Path) -> bool:
        pairs = (pooled, archive), (listing_of(pooled), listing_of(archive))
        with suppress(OSError):
            if not any(ours.is_symlink() for ours, _ in pairs):
                return all(ours.samefile(theirs) for ours, theirs in pairs) or is_whole(pooled)
        return False


def _share(source: Path, target: Path) -> None:
    """Hard-link an archive and then its listing, or copy them where that fails."""
    for file, link in ((source, target), (listing_of(source), listing_of(target))):
        with replacing(link) as scratch:
            try:
                os.link(os.path.realpath(file), scratch)  # DVC may have left a symbolic link
            except OSError:  # another file system, or one without hard links
                shutil.copyfile(file, scratch)
