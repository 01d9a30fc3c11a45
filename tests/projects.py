"""Users' projects with a tiny corpus, for the tests that run Snakemake and DVC."""

import json
import os
import re
import shutil
import tempfile
from dataclasses import dataclass, field, replace
from hashlib import md5
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
import yaml

from helpers import AS_WORKER, ROOT, TINY_RECIPE, run, spoken_rows, stapes, write_kaldi
from stapes.audio import extraction
from stapes.audio.reading import read_clip
from stapes.config.assignments import parse_overrides
from stapes.corpus import inspection
from stapes.corpus.manifest import read_split
from stapes.io.resources import PACKAGE
from stapes.pipeline.experiment import Experiment
from stapes.pipeline.job import Job
from stapes.pipeline.params import load_params

AWKWARD = "my données (v2)"
BEFORE_TRAINING = {"prepare", "resolve", "features", "cmvn", "vocab"}
STAGES = BEFORE_TRAINING | {"train", "average", "bundle", "export", "decode", "score", "report"}


@dataclass
class Project:
    """The corpus lies outside it, and every path is one that shells find awkward."""

    folder: Path
    corpus_name: str = "it's $mine"
    environment: dict = field(default_factory=dict)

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
        self.output = run(*command, cwd=self.folder, check=check, env=self.environment).stdout
        return self.output

    def snakemake(self, *options, check=True):
        """The stages that ran, or would."""
        self.run("snakemake", "--cores", "1", "train_tiny", *options, check=check)
        return self.rules & STAGES

    @property
    def rules(self):
        return set(re.findall(r"rule (\w+):", self.output))

    def dvc(self, *arguments, check=True):
        self.run("dvc", *arguments, check=check)
        return set(re.findall(r"Running stage '(\w+)'", self.output)) & STAGES

    @property
    def has_trained(self):
        """Whether the last command trained a model, rather than reusing one."""
        return "epoch 1/" in self.output

    def commit(self):
        self.run("git", "add", "--all")
        self.run("git", "commit", "--allow-empty", "--message", "Save")
        return self.run("git", "rev-parse", "HEAD").strip()

    def set(self, key, value):
        """Set a dotted key in params.yaml."""
        tree = section = yaml.safe_load((file := self.folder / "params.yaml").read_text())
        *path, name = key.split(".")
        for part in path:
            section = section.setdefault(part, {})
        section[name] = value
        file.write_text(yaml.safe_dump(tree, sort_keys=False))

    def edit_stapes(self, name, old, new):
        """Edit a source file, in a copy of Stapes that this project's commands then use."""
        package = self.folder.parent / "edited/src/stapes"
        if not package.exists():
            shutil.copytree(PACKAGE, package)
            (package.parents[1] / "recipes").symlink_to(ROOT / "recipes")
        self.environment = {"PYTHONPATH": str(package.parent)}
        self.edit(package / name, old, new)

    def fresh(self, settings=""):
        """The `essence` of what params.yaml asks for, made from nothing and without an engine."""
        with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory() as out:
            patch.chdir(self.folder)
            for name, value in AS_WORKER.items():
                patch.setenv(name, value)
            params = replace(load_params(parse_overrides([settings], "")), out=Path(out))
            (experiment := Experiment(params, params.recipe)).write_settings()
            for stage in list(experiment.stages)[:-1]:
                assert stapes(*experiment.arguments(stage)) == 0
            torch.set_flush_denormal(False)
            return essence(experiment.results)


@dataclass
class PlainProject(Project):
    """The corpus lies in it, in data/, and the recipe is as quick as can be."""

    corpus_name: str = "calls"

    @classmethod
    def create(cls, parent):
        project = cls(parent / "project")
        assert stapes("init", project.folder) == 0
        write_kaldi(project.corpus, spoken_rows(12))
        quick = TINY_RECIPE.replace("tune: []", "tune: [], beam: 1") + "export: {formats: []}\n"
        (project.folder / "recipes/tiny.yaml").write_text(quick)
        project.edit("params.yaml", "recipe: rnnt", "recipe: tiny")
        project.edit("params.yaml", "corpus: embedded", "corpus: data/calls")
        return project

    @property
    def corpus(self):
        return self.folder / "data" / self.corpus_name

    @property
    def root(self):
        return self.folder / "exp" / self.corpus_name

    def keep(self):
        """Return a function that puts the project back as it is now, in the same place."""
        kept = self.folder.parents[1] / f"{self.folder.parent.name}-kept"
        shutil.copytree(self.folder, kept, symlinks=True)

        def restored():
            shutil.rmtree(self.folder.parent)
            return type(self)(shutil.copytree(kept, self.folder, symlinks=True))

        return restored

    def spoil_transcripts(self):
        """Give every transcript a word more. Returns a function that undoes it."""
        text = (file := self.corpus / "text").read_text()
        file.write_text(text.replace("\n", " zebra\n"))
        return lambda: file.write_text(text)


@dataclass
class RoughProject(PlainProject):
    """Its corpus is long recordings, and its `distil` has tiny models in the place of Whisper."""

    corpus_name: str = "recordings"

    @classmethod
    def create(cls, parent, trained, prepared):
        """Four recordings have a transcript and two have none. `later.flac` lies outside."""
        project, model = cls(parent / "project"), trained / "model"
        assert stapes("init", project.folder) == 0
        project.corpus.mkdir()
        learnt = list(read_split(prepared.data, "train"))
        names = [*(f"talk {n}" for n in range(4)), "bare 0", "bare 1", "../later"]
        for number, name in enumerate(names):
            own = learnt[number :: len(names)]
            clips = [part for u in own for part in (read_clip(u.clip)[0], np.zeros(16000))]
            soundfile.write(project.corpus / f"{name}.flac", np.concatenate(clips), 16000)
            if name.startswith("talk"):
                lines = (f"{u.text.capitalize()}.\n" for u in own)
                (project.corpus / f"{name}.txt").write_text("".join(lines))
        tiny = yaml.safe_load(TINY_RECIPE) | {"decode": {"tune": [], "beam": 1}}
        teacher = tiny | {
            "cmvn": {"file": str(model / "cmvn.json")},
            "vocab": {"type": "word", "table": str(model / "tokens.txt")},
            "train": tiny["train"] | {"lr": 1e-5, "warm_start": {"path": str(model)}},
        }
        student = yaml.safe_load((ROOT / "recipes/distil.yaml").read_text()) | tiny
        student["model"] = {"encoder": tiny["model"]["encoder"] | {"causal": True}, "joiner": 32}
        student |= dict.fromkeys(("segment", "audit"), {"model": str(model)})  # noqa: RUF024
        student |= {"label": {"teacher": "teacher"}, "cmvn": {"utterance_mean": False}}
        student["export"] = {"formats": ["onnx_streaming"], "check_utterances": 1}
        for name, recipe in ("teacher", teacher), ("distil", student):
            (project.folder / f"recipes/{name}.yaml").write_text(json.dumps(recipe))
        project.set("recipe", "distil")
        project.set("corpus", "recordings")
        return project

    @property
    def corpus(self):
        return self.folder / self.corpus_name

    @property
    def results(self):
        return self.root / "distil"

    @property
    def data(self):
        """The student's manifests."""
        return Job.find(self.results, "train").needs["prepare"] / "data"


def essence(results):
    """What must be the same in two results folders of the same request."""
    names = ("model/model.safetensors", "model/recipe.yaml", "model/tokens.txt")
    names += ("dev.hyp", "test.hyp", "metrics.json")
    files = (file for part in ("model", "export") for file in (results / part).rglob("[!.]*"))
    listing = sorted(str(file.relative_to(results)) for file in files)
    listing = [name for name in listing if name != "model/README.md"]  # only a report writes it
    digests = {name: md5((results / name).read_bytes()).hexdigest() for name in names}
    return digests | {"files": listing}


def zero_second_half(file):
    """Damage a file in place, as a full disk might, and leave its size and time as they were."""
    before = file.stat()
    file.chmod(0o644)
    with file.open("r+b") as stream:
        stream.seek(before.st_size // 2)
        stream.write(bytes(before.st_size - before.st_size // 2))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


def run_recorded(experiment, stage):
    """Run a stage in this process as an engine would, so that it leaves its record."""
    record = experiment.jobs[stage].record_file
    assert stapes(*experiment.arguments(stage), f"--record={record}") == 0


def read_otherwise(monkeypatch, change):
    """Stands for another audio reader."""
    for module in (inspection, extraction):

        def read_clip(*given, read=module.read_clip, **more):
            samples, rate = read(*given, **more)
            return change(samples), rate

        monkeypatch.setattr(module, "read_clip", read_clip)
