"""Naming content by its digest."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any


def digest(*parts: Any) -> str:
    """A 64-bit name for JSON values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def digest_each(texts: Iterable[str]) -> str:
    """Like `digest`, for more than should be in memory at once."""
    hashed = hashlib.sha256()
    for text in texts:
        hashed.update(f"{text}\n".encode(errors="surrogateescape"))
    return hashed.hexdigest()[:16]


def file_digest(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:16]


def file_stamp(path: str) -> str:
    """Its size and time, which show a change without reading it. Empty if there is no such file."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return ""
    return f"{status.st_size} {status.st_mtime_ns}"
