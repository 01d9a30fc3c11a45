"""A job: one stage of one experiment, with its settings, its folders and its command."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import NamedTuple, Self

from pydantic import BaseModel, ValidationError

from stapes.config.assignments import Tree, to_yaml
from stapes.errors import StapesError
from stapes.io.files import write_if_changed
from stapes.io.layout import PLAN, SEGMENTS, hypothesis_file
from stapes.io.records import record_file
from stapes.io.shards import shard_file
from stapes.io.text_files import read_text
from stapes.io.yaml import YAMLError, parse_yaml
from stapes.pipeline.graph import CURATING, STAGES
from stapes.recipe import JOB
from stapes.recipe.sections import SECTIONS


class NamedRecipe(NamedTuple):
    """Another recipe that a setting names, such as a language model, and its results folder."""

    recipe: str
    results: Path


@dataclass(frozen=True)
class Job:
    """Everything that it takes to run one stage.

    Attributes:
        stage: The stage's name.
        folder: Where it writes its outputs.
        settings: Its sections of the recipe. For `score`, the metric and the names of the searches;
            for `report`, an `About`.
        needs: The folder of each earlier stage whose outputs it reads.
        named: The recipes whose bundles it reads, by the dotted key that names each.
        same_tokens: For `train`, the bundles that a later stage will need the model's tokens in,
            by the dotted key that names each. They are compared before the hours are spent.
        corpus: The corpus's name, or its path.
        recipe: The recipe's name or file. Empty for a stage that recipes share.
        root: The folder with the runs and the feature archives, which both engines share.
        source: For `label`, the folder of the unlabelled audio, unless that is the corpus.
        teacher: For `decode`, the model to score beside the bundle.
        shards: The number of jobs that the stage is split into.
        is_tracked: Whether DVC tracks the outputs, which then name the project's files relatively.
    """

    stage: str
    folder: Path
    settings: Tree
    needs: Mapping[str, Path]
    corpus: str
    recipe: str
    root: Path
    named: Mapping[str, NamedRecipe] = field(default_factory=dict)
    same_tokens: Mapping[str, str] = field(default_factory=dict)
    source: str = ""
    teacher: str = ""
    shards: int = 1
    is_tracked: bool = False

    @property
    def outputs(self) -> list[Path]:
        """The files and folders that it writes."""
        return [self.folder / name for name in STAGES[self.stage].outputs]

    @property
    def record_file(self) -> Path:
        """The file that says what the present outputs were made from."""
        return record_file(self.folder, self.stage)

    @property
    def settings_file(self) -> Path:
        """The file that the stage reads its settings from."""
        return settings_file(self.folder, self.stage)

    @property
    def log_file(self) -> Path:
        """The file for its messages."""
        return self.folder / "logs" / f"{self.stage}.log"

    @property
    def memo_file(self) -> Path:
        """The file that remembers the digests of its sources and outputs. It only saves time."""
        if self.is_tracked:  # an experiment's temporary copy of the project can then use it too
            return self.root / "shared" / PLAN / f"{self.stage}.stamps"
        return self.folder / PLAN / f"{self.stage}.stamps"

    @property
    def paths(self) -> dict[str, str]:
        """Its command's paths, by their options' names. One that the model has no use for is ''."""

        def output_of(stage: str) -> Path | str:
            return self.needs[stage] / STAGES[stage].outputs[0] if stage in self.needs else ""

        data, features = {"data": output_of("prepare")}, {"features": output_of("features")}
        resolved, model = {"resolved": output_of("resolve")}, {"model": output_of("bundle")}
        learnt = {"cmvn": output_of("cmvn"), "vocab": output_of("vocab")}
        segments, labelled = (f"{output_of(stage)}/{SEGMENTS}" for stage in ("segment", "label"))
        corpus = {"source": segments if "segment" in self.needs else self.corpus}
        heard = {"pool": self.root / "shared" / "heard"}
        inputs: dict[str, Mapping[str, Path | str]] = {
            "segment": {**corpus, **heard},
            "audit": {**corpus, **heard},
            "label": {"source": self.source or self.corpus, **heard},
            "prepare": corpus | {"labelled": labelled if "label" in self.needs else ""},
            "resolve": data,
            "features": data | {"pool": self.root / "shared" / "archives"},
            "cmvn": features,
            "vocab": data | resolved,
            "train": data | resolved | features | learnt | {"runs": self.root / "runs"},
            "average": {"train": output_of("train")},
            "tune": data | {"model": output_of("average"), "train": output_of("train")},
            "bundle": {"model": output_of("tune") or output_of("average")},
            "export": model | data,
            "decode": model | data,
            "score": {},
            "report": data | {"results": self.folder},
        }
        out = self.folder if self.stage == "decode" else self.outputs[0]
        return {name: str(path) for name, path in {**inputs[self.stage], "out": out}.items()}

    @property
    def shard_files(self) -> list[Path]:
        """What its shards write, if it has any. Of a `CURATING` stage, Snakemake touches these."""
        out = Path(self.paths["out"])
        place = out / ".shards" if self.stage in CURATING else out  # hidden, so it is no output
        numbers = range(1, self.shards + 1) if self.shards > 1 else ()
        return [shard_file(place, number, self.shards) for number in numbers]

    @property
    def shard_options(self) -> list[str]:
        """The `options` that its shards take too."""
        options = ["--overwrite"] if self.stage in CURATING else []  # as any stage's outputs are
        if self.stage == "label" and not self.source:
            options.append("--untranscribed")
        return [*options, f"--teacher={self.teacher}"] if self.teacher else options

    @property
    def options(self) -> list[str]:
        """The options that only some jobs have: the sets to score, or the shards to gather."""
        options = self.shard_options
        if self.shards > 1 and self.stage not in CURATING:
            options.append(f"--gather={self.shards}")
        if self.is_tracked and self.stage in ("prepare", "features"):
            options.append("--project=.")
        if self.is_tracked and self.stage == "report":  # it would change the output of `bundle`
            options.append("--no-card")
        if self.stage == "score":
            searches = self.settings["searches"]
            assert isinstance(searches, list)
            options.append(f"--metric={self.settings['metric']}")
            for search, split in product(("", *searches), ("dev", "test")):
                options.append(f"--ref={self.needs['prepare']}/data/{split}.jsonl")
                options.append(f"--hyp={self.folder / hypothesis_file(split, search)}")
        return options

    @property
    def arguments(self) -> list[str]:
        """The arguments of `stapes` that run the stage, once its settings file is written."""
        arguments = [self.stage, *(f"--{name}={path}" for name, path in self.paths.items())]
        if SECTIONS[self.stage]:
            arguments.append(f"--recipe={self.settings_file}")
        elif self.stage == "report":
            arguments.append(f"--about={self.settings_file}")
        return [*arguments, *self.options]

    @cached_property
    def text(self) -> str:
        """The content of its settings file. The rest of the job goes under the key `job`.

        Paths are relative to the job's folder, so the text is the same however `out` was spelt.
        """

        def relative(path: Path) -> str:
            return os.path.relpath(path, self.folder)

        note = _Note(
            corpus=self.corpus,
            recipe=self.recipe,
            root=relative(self.root),
            needs={stage: relative(folder) for stage, folder in self.needs.items()},
            named={key: (name, relative(results)) for key, (name, results) in self.named.items()},
            same_tokens=dict(self.same_tokens),
            source=self.source,
            teacher=self.teacher,
            shards=self.shards,
            is_tracked=self.is_tracked,
        )
        return to_yaml({**self.settings, JOB: note.model_dump(exclude_defaults=True)})

    def write_settings(self) -> None:
        """Write its settings file, unless that has this content already."""
        write_if_changed(self.settings_file, self.text)

    @classmethod
    def find(cls, folder: Path, stage: str) -> Self | None:
        """The job that a settings file in this folder describes. None if there is no whole one."""
        try:
            settings = parse_yaml(read_text(settings_file(folder, stage)))
            if not isinstance(settings, dict):
                return None
            note = _Note.model_validate(settings.pop(JOB, None))
        except (StapesError, YAMLError, ValidationError):
            return None

        def within(relative: str) -> Path:
            return Path(os.path.normpath(folder / relative))

        return cls(
            stage=stage,
            folder=folder,
            settings=settings,
            needs={need: within(path) for need, path in note.needs.items()},
            corpus=note.corpus,
            recipe=note.recipe,
            root=within(note.root),
            named={key: NamedRecipe(name, within(at)) for key, (name, at) in note.named.items()},
            same_tokens=note.same_tokens,
            source=note.source,
            teacher=note.teacher,
            shards=note.shards,
            is_tracked=note.is_tracked,
        )


class _Note(BaseModel):
    """The `job` key of a settings file."""

    corpus: str
    recipe: str = ""
    root: str
    needs: dict[str, str] = {}
    named: dict[str, tuple[str, str]] = {}
    same_tokens: dict[str, str] = {}
    source: str = ""
    teacher: str = ""
    shards: int = 1
    is_tracked: bool = False


def settings_file(folder: Path, stage: str) -> Path:
    """Where a stage's settings file is, given the folder of its outputs."""
    return folder / PLAN / f"{stage}.yaml"
