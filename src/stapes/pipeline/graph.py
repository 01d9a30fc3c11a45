"""The graph of stages: the one place that knows what each needs, makes and is told."""

from pathlib import Path
from typing import NamedTuple

from stapes.config import to_yaml
from stapes.corpus.catalog import find_source
from stapes.files import digest, read_json, write_if_changed
from stapes.pipeline.params import Params
from stapes.pipeline.recipe import load_recipe
from stapes.provenance import source_digest
from stapes.scoring.wer import Score


class Stage(NamedTuple):
    sections: tuple[str, ...]  # all that it sees of the recipe
    needs: tuple[str, ...]
    outputs: tuple[str, ...]  # files and folders, as DVC tracks them
    markers: tuple[str, ...]  # the files among them that Snakemake watches, and deletes
    shared: bool = False  # by every recipe whose settings agree up to here


STAGES = {
    "prepare": Stage(("prepare",), (), ("data",), ("data/corpus.json",), shared=True),
    "features": Stage(
        ("features",), ("prepare",), ("features",), ("features/features.json",), True
    ),
    "cmvn": Stage(("cmvn",), ("features",), ("cmvn.json",), ("cmvn.json",), shared=True),
    "vocab": Stage(("vocab",), ("prepare",), ("vocab",), ("vocab/vocab.json",), shared=True),
    "train": Stage(
        ("family", "model", "loss", "batch", "augment", "train"),
        ("prepare", "features", "cmvn", "vocab"),
        ("train",),
        ("train/training.json",),
    ),
    "average": Stage(("average",), ("train",), ("model",), ("model/model.safetensors",)),
    "export": Stage(
        ("family", "decode", "export"), ("prepare", "average"), ("export",), ("export/export.json",)
    ),
    "decode": Stage(
        ("family", "decode"),
        ("prepare", "average"),
        ("dev.hyp", "test.hyp"),
        ("dev.hyp", "test.hyp"),
    ),
    "score": Stage((), ("prepare", "decode"), ("metrics.json",), ("metrics.json",)),
    "report": Stage(
        (),
        ("prepare", "train", "average", "export", "decode", "score"),
        ("report.html",),
        ("report.html",),
    ),
}


class Experiment:
    """One recipe on one corpus: where each stage writes, and the command that runs it."""

    def __init__(self, params: Params, recipe: str) -> None:
        self.recipe = load_recipe(recipe, params.overrides)
        self.recipe.check_across_stages()
        self.corpus = params.corpus
        self.source = find_source(params.corpus)
        self.root = params.out / self.source.name
        self.results = self.root / (params.name or Path(recipe).name.removesuffix(".yaml"))
        self.runs = self.root / "runs"
        self._settings = {name: self.recipe.sections(*s.sections) for name, s in STAGES.items()}

    def folder(self, stage: str) -> Path:
        if STAGES[stage].shared:
            return self.root / "shared" / f"{stage}-{self.key(stage)}"
        return self.results

    def key(self, stage: str) -> str:
        return digest(self._settings[stage], [self.key(need) for need in STAGES[stage].needs])[:8]

    def outputs(self, stage: str) -> list[Path]:
        return [self.folder(stage) / name for name in STAGES[stage].outputs]

    def markers(self, stage: str) -> list[Path]:
        return [self.folder(stage) / name for name in STAGES[stage].markers]

    def settings_file(self, stage: str) -> Path:
        return self.folder(stage) / "settings" / f"{stage}.yaml"

    def arguments(self, stage: str) -> list[str]:
        """The arguments of `stapes` that run the stage."""
        at = {path.name: path for name in STAGES for path in self.outputs(name)}
        data, model = ("data", at["data"]), ("model", at["model"])
        options: dict[str, list[tuple[str, Path | str]]] = {
            "prepare": [("source", self.corpus), ("out", at["data"])],
            "features": [data, ("out", at["features"])],
            "cmvn": [("features", at["features"]), ("out", at["cmvn.json"])],
            "vocab": [data, ("out", at["vocab"])],
            "train": [
                *(data, ("features", at["features"]), ("cmvn", at["cmvn.json"])),
                *(("vocab", at["vocab"]), ("runs", self.runs), ("out", at["train"])),
            ],
            "average": [("train", at["train"]), ("out", at["model"])],
            "export": [model, data, ("out", at["export"])],
            "decode": [model, data, ("out", self.results)],
            "score": [
                *(("ref", at["data"] / "dev.jsonl"), ("hyp", at["dev.hyp"])),
                *(("ref", at["data"] / "test.jsonl"), ("hyp", at["test.hyp"])),
                ("out", at["metrics.json"]),
            ],
            "report": [data, ("results", self.results), ("out", at["report.html"])],
        }
        chosen = [*options[stage], ("log", self.folder(stage) / "logs" / f"{stage}.log")]
        if STAGES[stage].sections:
            chosen.append(("recipe", self.settings_file(stage)))
        return [stage, *(f"--{flag}={value}" for flag, value in chosen)]

    def write_settings(self) -> None:
        """Each stage's settings file, which both engines take as an input of that stage.

        What neither engine can list, the corpus's audio and the model's code, is stood for by a
        digest in a comment. A file is rewritten only when it changes.
        """
        watched = {"prepare": self.source.fingerprint(), "train": source_digest()}
        watched["report"] = digest(str(self.results))  # its title, which DVC would not see change
        for stage, settings in self._settings.items():
            comment = f"# watching {watched[stage]}\n" if stage in watched else ""
            write_if_changed(self.settings_file(stage), comment + to_yaml(settings))

    def summary(self) -> str:
        scores = read_json(self.results / "metrics.json")
        return "\n".join(
            [
                *(f"{split + ':':8}{Score(**scores[split])}" for split in ("dev", "test")),
                f"model:  {self.results / 'model'}",
                f"export: {self.results / 'export' / 'model.pt'}",
                f"report: {self.results / 'report.html'}",
            ]
        )
