"""A user's project with a tiny corpus, under a path that shells find awkward."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

from helpers import TINY_RECIPE, run, spoken_rows, stapes, write_kaldi
from stapes.audio import extraction
from stapes.corpus import inspection

AWKWARD = "my données (v2)"
STAGES = {"prepare", "features", "cmvn", "vocab", "train"}
STAGES |= {"average", "export", "decode", "score", "report"}


@dataclass
class Project:
    folder: Path
    corpus_name: str = "it's $mine"

    @classmethod
    def create(cls, parent):
        project = cls(parent / "a project")
        assert stapes("init", project.folder) == 0
        write_kaldi(project.corpus, spoken_rows(24))
        (project.folder / "recipes/tiny.yaml").write_text(TINY_RECIPE)
        project.edit("params.yaml", "recipe: rnnt", "recipe: tiny")
        project.edit(
            "params.yaml", "corpus: embedded", f"corpus: ../{AWKWARD}/{project.corpus_name}"
        )
        project.edit("params.yaml", "out: exp", f"out: {AWKWARD}/exp")
        project.edit(".gitignore", "/exp/", f"/{AWKWARD}/")
        return project

    @property
    def corpus(self):
        return self.folder.parent / AWKWARD / self.corpus_name

    @property
    def root(self):
        return self.folder / AWKWARD / "exp" / self.corpus.name

    @property
    def results(self):
        return self.root / "tiny"

    @property
    def weights(self):
        return (self.results / "model/model.safetensors").read_bytes()

    @property
    def exported_beam(self):
        record = json.loads((self.results / "export/export.json").read_text())
        return record["formats"]["torchscript"]["decode"]["beam"]

    def edit(self, name, old, new):
        path = self.folder / name
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new, 1))

    def rename_corpus(self, name):
        self.corpus.rename(self.corpus.with_name(name))
        self.edit("params.yaml", self.corpus_name, name)
        self.corpus_name = name

    def times(self, pattern):
        return {path: path.stat().st_mtime_ns for path in self.root.glob(pattern)}

    def run(self, *command, check=True):
        self.output = run(*command, cwd=self.folder, check=check).stdout
        return self.output

    def snakemake(self, *options, check=True):
        """The stages that ran, or would."""
        self.run("snakemake", "--cores", "1", "train_tiny", *options, check=check)
        return set(re.findall(r"rule (\w+):", self.output)) & STAGES

    def dvc(self, *arguments, check=True):
        self.run("dvc", *arguments, check=check)
        return set(re.findall(r"Running stage '(\w+)'", self.output)) & STAGES


def read_otherwise(monkeypatch, change):
    """Stands for another audio reader."""
    for module in (inspection, extraction):

        def read_clip(*given, read=module.read_clip, **more):
            samples, rate = read(*given, **more)
            return change(samples), rate

        monkeypatch.setattr(module, "read_clip", read_clip)
