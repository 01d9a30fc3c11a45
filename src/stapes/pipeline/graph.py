"""The graph of stages: the settings, inputs and outputs of each."""

from pathlib import Path
from typing import NamedTuple

from stapes.io.layout import DECODED
from stapes.recipe.sections import SECTIONS

TRACKED = Path("dvc_outs")  # where DVC tracks the outputs


class Stage(NamedTuple):
    """One node of the graph.

    Attributes:
        sections: The sections of the recipe that it reads. It sees no others.
        needs: The stages whose outputs it reads.
        outputs: The files and folders that it writes, as DVC tracks them.
        markers: The files among the outputs that Snakemake watches, and deletes before a rerun.
        shared: Whether recipes share its outputs if their settings agree up to this stage.
    """

    sections: tuple[str, ...]
    needs: tuple[str, ...]
    outputs: tuple[str, ...]
    markers: tuple[str, ...]
    shared: bool = False


STAGES = {
    "prepare": Stage(
        SECTIONS["prepare"],
        (),
        ("data",),
        ("data/corpus.json", "data/train.jsonl", "data/dev.jsonl", "data/test.jsonl"),
        shared=True,
    ),
    "features": Stage(
        SECTIONS["features"], ("prepare",), ("features",), ("features/features.json",), shared=True
    ),
    "cmvn": Stage(SECTIONS["cmvn"], ("features",), ("cmvn.json",), ("cmvn.json",), shared=True),
    "vocab": Stage(SECTIONS["vocab"], ("prepare",), ("vocab",), ("vocab/vocab.json",), shared=True),
    "train": Stage(
        SECTIONS["train"],
        ("prepare", "features", "cmvn", "vocab"),
        ("train",),
        ("train/training.json",),
    ),
    "average": Stage(
        (*SECTIONS["average"], "decode"),
        ("train",),
        ("model",),
        ("model/bundle.json", "model/model.safetensors"),
    ),
    "export": Stage(
        SECTIONS["export"],
        ("prepare", "average"),
        ("export",),
        ("export/export.json",),
    ),
    "decode": Stage(
        SECTIONS["decode"],
        ("prepare", "average"),
        ("dev.hyp", "test.hyp", DECODED),
        ("dev.hyp", "test.hyp"),
    ),
    "score": Stage(SECTIONS["score"], ("prepare", "decode"), ("metrics.json",), ("metrics.json",)),
    "report": Stage(
        SECTIONS["report"],
        ("prepare", "train", "average", "export", "decode", "score"),
        ("report.html",),
        ("report.html",),
    ),
}
