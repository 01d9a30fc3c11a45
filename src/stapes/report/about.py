"""The description of an experiment that the pipeline writes for its report."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from stapes.config.assignments import Tree
from stapes.errors import StapesError
from stapes.io.text_files import read_text
from stapes.io.yaml import YAMLError, parse_yaml

VERSION = 1


@dataclass(frozen=True)
class About:
    """An experiment's settings, its data, and how to run it again.

    Attributes:
        command: The Snakemake command that reproduces it.
        data: The path of its manifests' folder, relative to its results folder.
        settings: Its resolved recipe.
        version: The version of this format.
    """

    command: str
    data: str
    settings: Tree
    version: int = VERSION

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read it from YAML. Raises `StapesError` if the file is damaged or its format is newer."""
        try:
            fields = parse_yaml(read_text(path))
            about = cls(**fields) if isinstance(fields, dict) else None
            if (
                about
                and about.version <= VERSION
                and isinstance(about.settings, dict)
                and isinstance(about.data, str)
            ):
                return about
        except (YAMLError, TypeError):
            pass
        raise StapesError(f"{path}: is damaged, or from a later Stapes. Run the experiment again.")
