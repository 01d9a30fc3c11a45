"""Finding a project's files, and those that come with Stapes: recipes, rules and a corpus."""

import os
from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries them inside the package; in a checkout they are the checkout itself.
TEMPLATE = PACKAGE / "project" if (PACKAGE / "project").is_dir() else PACKAGE.parents[1]
# Names the project's folder where that is not the working directory, as under Snakemake's
# `--directory`. It is in the environment so that each stage's process finds the same files.
PROJECT_VARIABLE = "STAPES_PROJECT"


def project_folders() -> list[Path]:
    """Where params.yaml, recipes and plugins are looked for: the working directory comes first."""
    project = os.environ.get(PROJECT_VARIABLE)
    return [Path(), Path(project)] if project else [Path()]


def in_project(relative: str | Path) -> Path:
    """A file in the first of the `project_folders` that has it, or else the path as it is."""
    paths = (folder / relative for folder in project_folders())
    return next((path for path in paths if os.path.exists(path)), Path(relative))


def shipped(relative: str) -> Path:
    """The project's copy of a file if there is one, or else Stapes's copy."""
    return path if (path := in_project(relative)).exists() else TEMPLATE / relative
