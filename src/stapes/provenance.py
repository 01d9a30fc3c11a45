"""Where a result came from."""

import platform
import subprocess
from importlib import metadata
from pathlib import Path

from stapes import __version__
from stapes.digests import digest, file_digest
from stapes.resources import PACKAGE

# The source that decides what a run learns.
TRAINING_SOURCE = (
    *("audio", "batching", "families", "job", "losses", "nn", "recognition", "search", "synthesis"),
    *("text", "training", "blueprint.py", "spans.py", "task.py"),
    *("corpus/documents.py", "corpus/manifest.py"),
    *("scoring/alignment.py", "scoring/signals.py", "scoring/units.py"),  # the dev metrics
)


def source_digest(parts: tuple[str, ...] = TRAINING_SOURCE, package: Path = PACKAGE) -> str:
    roots = [package / part for part in parts]
    files = [file for root in roots for file in ([root] if root.is_file() else root.rglob("*.py"))]
    return digest(
        sorted((file.relative_to(package).as_posix(), file_digest(file)) for file in files)
    )


def describe_environment() -> dict[str, str]:
    versions = {"stapes": __version__, "torch": metadata.version("torch")}
    return versions | {"python": platform.python_version(), "commit": _commit()}


def _commit() -> str:
    """The working directory's commit."""
    command = ["git", "describe", "--always", "--dirty", "--abbrev=12"]
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return "none"
