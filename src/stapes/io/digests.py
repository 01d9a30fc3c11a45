"""Hashes that identify content: the first 16 hexadecimal digits of a SHA-256."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterable
from pathlib import Path


def digest(*parts: object) -> str:
    """Hash values that JSON can hold. The order of a dict's keys does not matter."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def digest_each(texts: Iterable[str]) -> str:
    """Hash a stream of texts, without holding them all in memory."""
    hashed = hashlib.sha256()
    for text in texts:
        hashed.update(f"{text}\n".encode(errors="surrogateescape"))
    return hashed.hexdigest()[:16]


def file_digest(path: Path) -> str:
    """Hash the bytes of a file."""
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:16]


def file_stamp(path: str) -> str:
    """A file's size and modification time, to detect a change cheaply. Empty if it is missing."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return ""
    return f"{status.st_size} {status.st_mtime_ns}"
