"""Downloading a corpus's archive into the cache, and unpacking it safely."""

import hashlib
import http.client
import logging
import os
import shutil
import tarfile
import urllib.error
import urllib.request
import zlib
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from filelock import FileLock

from stapes.errors import StapesError
from stapes.io.console import track
from stapes.io.files import replacing
from stapes.io.machine import cache_folder

log = logging.getLogger(__name__)

BLOCK_BYTES = 1 << 20
LARGEST_EXPANSION = 100  # audio barely compresses, so an archive that grows more is refused


@dataclass(frozen=True)
class Archive:
    """A `.tar.gz` file that holds a corpus, or a part of one."""

    url: str
    root: str  # the corpus's folder inside the archive
    md5: str | None = None  # as its publisher states it

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]


def fetch(archive: Archive) -> Path:
    """Return the archive's unpacked folder, downloading it first if the cache lacks it.

    The folder appears complete or not at all, and several processes may ask for it at once.
    """
    packed = cache_folder() / archive.name
    unpacked = packed.with_name(archive.name.removesuffix(".tar.gz"))
    if unpacked.is_dir():
        return unpacked / archive.root
    packed.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{packed}.lock"):
        if not unpacked.is_dir():
            if not packed.exists():
                _download(archive, packed)
            _verify(archive, packed)
            with replacing(unpacked) as scratch:
                unpack(packed, scratch)
                if not (scratch / archive.root).is_dir():
                    raise StapesError(f"{packed}: has no {archive.root}/. Delete it and retry.")
            packed.unlink()
    return unpacked / archive.root


def _download(archive: Archive, target: Path) -> None:
    mirror = os.environ.get("STAPES_MIRROR")
    url = f"{mirror.rstrip('/')}/{archive.name}" if mirror else archive.url
    partial = Path(f"{target}.partial")
    log.info("Downloading %s", url)
    try:
        downloaded = partial.stat().st_size if partial.exists() else 0
        # Ask for the last byte again, so that a file that was in fact complete is no error.
        offset = max(0, downloaded - 1)
        request = urllib.request.Request(
            url, headers={"Range": f"bytes={offset}-"} if downloaded else {}
        )
        with urllib.request.urlopen(request, timeout=60) as response, partial.open("ab") as stream:
            stream.truncate(offset if response.status == http.client.PARTIAL_CONTENT else 0)
            expected = int(response.headers.get("Content-Length", 0))
            blocks = iter(lambda: response.read(BLOCK_BYTES), b"")
            total = -(-expected // BLOCK_BYTES) or None
            received = sum(stream.write(block) for block in track(blocks, total, archive.name))
        if received < expected:
            raise OSError("the connection closed early")
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise StapesError(
            f"{url}: download failed ({error}). Run again to continue it, or fetch the file "
            f"yourself and put it at {target}."
        ) from None
    partial.replace(target)


def _verify(archive: Archive, packed: Path) -> None:
    if archive.md5:
        with packed.open("rb") as stream:
            md5 = hashlib.file_digest(stream, lambda: hashlib.md5(usedforsecurity=False))
        if md5.hexdigest() != archive.md5:
            raise StapesError(
                f"{packed}: its MD5 is {md5.hexdigest()}, not the published {archive.md5}. "
                "Delete it and retry."
            )


def unpack(packed: Path, folder: Path) -> None:
    """Unpack the archive's regular files. Links, devices and paths outside `folder` are refused."""
    allowance = LARGEST_EXPANSION * packed.stat().st_size
    folder.mkdir()
    try:
        with tarfile.open(packed) as tar:
            for member in tar:
                path = PurePosixPath(member.name)
                allowance -= member.size
                escapes = path.is_absolute() or ".." in path.parts
                if escapes or allowance < 0 or not (member.isfile() or member.isdir()):
                    raise StapesError(
                        f"{packed}: '{member.name}' is not safe to unpack. Delete the archive, "
                        "and fetch it from its publisher."
                    )
                if member.isfile() and (source := tar.extractfile(member)):
                    (folder / path).parent.mkdir(parents=True, exist_ok=True)
                    with (folder / path).open("wb") as target:
                        shutil.copyfileobj(source, target)
    except (tarfile.TarError, EOFError, zlib.error):
        raise StapesError(f"{packed}: not a whole tar archive. Delete it and retry.") from None
