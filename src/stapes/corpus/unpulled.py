"""Finding what DVC tracks and has not pulled, by the `.dvc` file that points to it."""

import os
import shlex
from collections.abc import Sequence
from pathlib import Path

from stapes.io.project import ProjectPaths

MOST_NAMED = 5  # with more pointers than this, the command names none, and so pulls everything


def pointer_to(path: Path) -> Path | None:
    """The `.dvc` file that tracks a path, or a folder above it."""
    pointers = (Path(f"{tracked}.dvc") for tracked in (path, *path.parents))
    return next(filter(os.path.isfile, pointers), None)


def unpulled_pointers(folder: Path) -> list[Path]:
    """The `.dvc` files whose data is missing, in a folder and in those directly below it."""
    pointers = filter(os.path.isfile, (*folder.glob("*.dvc"), *folder.glob("[!.]*/*.dvc")))
    return sorted(pointer for pointer in pointers if not os.path.exists(pointer.with_suffix("")))


def pull_command(pointers: Sequence[Path]) -> str:
    """The command that fetches their data, when it is run in the working directory."""
    named = pointers if len(pointers) <= MOST_NAMED else ()
    paths = ProjectPaths(Path.cwd(), named)
    return shlex.join(["dvc", "pull", *(paths.relative(str(pointer)) for pointer in named)])
