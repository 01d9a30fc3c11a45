"""Recording which environment made a result, without revealing the user's paths."""

import os
import platform
import re
import subprocess
from importlib import metadata
from pathlib import Path

from stapes import __version__

# Where a path can begin in a text: not inside a word, a fraction, an address or a tag like </s>.
PATH_START = re.compile(
    r"(?<![^\s=:,;'\"`(\[])(?:file://|[A-Za-z]:|~\w*|\.\.)?[/\\](?=[^\s/\\\"'])"
)
REST_OF_PATH = re.compile(r"[^\s:,;'\"`()\[\]<>|]*")
LONGEST_PATH = 4096


def describe_environment() -> dict[str, str]:
    """The versions of Stapes, torch and Python, and the working directory's git commit."""
    versions = {"stapes": __version__, "torch": metadata.version("torch")}
    return versions | {"python": platform.python_version(), "commit": _commit()}


def portable(text: str) -> str:
    """Rewrite the paths in a text, so that it can be shared without revealing private folders.

    A path inside the project, which is the working directory, becomes relative. Any other keeps
    only its last name, as in `.../calls.csv`.
    """
    pieces, position = [], 0
    while start := PATH_START.search(text, position):
        path = _path_at(text, start)
        pieces += [text[position : start.start()], _portable_path(path)]
        position = start.start() + len(path)
    return "".join([*pieces, text[position:]])


def _path_at(text: str, start: re.Match[str]) -> str:
    """The path that begins there. It ends at a space or a bracket, unless a longer one exists."""
    line = text[start.start() : start.start() + LONGEST_PATH].partition("\n")[0]
    existing_length = len(start[0])
    for stop in re.finditer(r"[\s/:,;'\"`)\]]|$", line):
        if stop.start() > existing_length and os.path.lexists(
            os.path.expanduser(line[: stop.start()])
        ):
            existing_length = stop.start()
    rest = REST_OF_PATH.match(line, existing_length)
    return line[: rest.end() if rest else existing_length]


def _portable_path(written: str) -> str:
    names = [name for name in re.split(r"[/\\]", written) if name not in ("", "..")]
    if len(names) < 2 and not written.startswith("~"):  # such as ../calls.csv, or the phone /a/
        return written
    expanded = os.path.expanduser(written)
    path = Path(os.path.abspath(expanded))
    is_foreign = "\\" in written or not expanded.startswith(("/", ".."))
    for project in (Path.cwd(), Path(os.environ.get("PWD", "/"))):  # $PWD keeps symbolic links
        is_project = project.parent != project and project.exists() and project.samefile(".")
        if is_project and not is_foreign and path.is_relative_to(project):
            return str(path.relative_to(project))
    return "~" if path == Path(os.path.expanduser("~")) else f".../{names[-1]}"


def _commit() -> str:
    """The working directory's commit."""
    command = ["git", "describe", "--always", "--dirty", "--abbrev=12"]
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return "none"
