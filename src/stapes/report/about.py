"""The description of an experiment that the pipeline writes for its report."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from stapes.config.assignments import Tree
from stapes.errors import StapesError
from stapes.io.text_files import read_text
from stapes.io.yaml import YAMLError, parse_yaml
from stapes.recipe import JOB

VERSION = 2
FIRST_FILE = "settings/report.yaml"  # where a results folder of version 1 has it


@dataclass(frozen=True)
class About:
    """What was asked of an experiment, and how to ask for it again.

    Attributes:
        command: The Snakemake command that reproduces it.
        settings: The recipe that this command comes to. The records say what the results were
            really made with.
        name: The name of its results folder. Version 1 has none.
        corpus: The name of its corpus. Version 1 has none.
        data: Only in version 1: the path of its manifests, relative to its results folder.
        version: The version of this format.
    """

    command: str
    settings: Tree
    name: str = ""
    corpus: str = ""
    data: str = ""
    version: int = VERSION

    def as_tree(self) -> Tree:
        """Its fields, for writing as YAML."""
        return {name: value for name, value in asdict(self).items() if value}

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read it from YAML. Raises `StapesError` if the file is damaged or its format is newer."""
        try:
            if isinstance(fields := parse_yaml(read_text(path)), dict):
                about = cls(**{name: value for name, value in fields.items() if name != JOB})
                texts = about.command, about.name, about.corpus, about.data
                has_texts = all(isinstance(text, str) for text in texts)
                if about.version <= VERSION and has_texts and isinstance(about.settings, dict):
                    return about
        except (YAMLError, TypeError):
            pass
        raise StapesError(f"{path}: is damaged, or from a later Stapes. Run the experiment again.")
