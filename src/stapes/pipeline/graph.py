"""The graph of stages: the settings, inputs and outputs of each."""

from pathlib import Path
from typing import NamedTuple

from stapes.io.layout import AUDIT, DECODED, DVC_OUTS, REFERENCES

TRACKED = Path(DVC_OUTS)

# The version of the files that `stapes init` copies. Raise it when a rule or a stage changes.
WORKFLOW_VERSION = 2
UPGRADE = "Run `stapes init --upgrade .` in the project's folder; it keeps your edits."


class Stage(NamedTuple):
    """One node of the graph. `recipe.sections.SECTIONS` has the settings that it reads.

    Attributes:
        needs: The stages whose outputs it reads.
        outputs: The files and folders that it writes.
        shared: Whether recipes share its outputs if their settings agree up to this stage.
        extras: The folders that go with its outputs in a results folder. DVC does not track them.
    """

    needs: tuple[str, ...]
    outputs: tuple[str, ...]
    shared: bool = False
    extras: tuple[str, ...] = ()


STAGES = {
    "segment": Stage((), ("segments",), shared=True),
    "audit": Stage(("segment",), (AUDIT,)),
    "label": Stage((), ("labelled",), shared=True),
    "prepare": Stage(("segment", "label"), ("data",), shared=True),
    "resolve": Stage(("prepare",), ("resolved.json",), shared=True),
    "features": Stage(("prepare",), ("features",), shared=True),
    "cmvn": Stage(("features",), ("cmvn.json",), shared=True),
    "vocab": Stage(("prepare", "resolve"), ("vocab",), shared=True),
    "train": Stage(("prepare", "resolve", "features", "cmvn", "vocab"), ("train",)),
    "average": Stage(("train",), ("average",)),
    "tune": Stage(("prepare", "train", "average"), ("tuned",)),
    "bundle": Stage(("average", "tune"), ("model",)),
    "export": Stage(("prepare", "bundle"), ("export",)),
    "decode": Stage(("prepare", "bundle"), ("dev.hyp", "test.hyp", DECODED)),
    "score": Stage(("prepare", "decode"), ("metrics.json",), extras=(REFERENCES,)),
    "report": Stage(
        ("audit", "prepare", "train", "bundle", "export", "decode", "score"),
        ("report.html",),
        extras=("report_clips",),
    ),
}
# These make a corpus of rough recordings. They keep what their models hear in a pool, so their
# shards only fill that, and the stage itself then finds nothing left to hear.
CURATING = ("segment", "audit", "label")
READ_CORPUS = (*CURATING, "prepare")
# The stage that writes each file or folder.
MAKERS = {path: name for name, stage in STAGES.items() for path in (*stage.outputs, *stage.extras)}
