"""The graph of stages: what each sees of a recipe, needs and makes."""

from pathlib import Path
from typing import NamedTuple

TRACKED = Path("dvc_outs")  # where DVC tracks the outputs
DECODED = (
    "decoded"  # the folder of audio, n-best lists, and what the searches in `decode.also` find
)


def hypothesis_file(split: str, search: str) -> str:
    """Within the results. The recipe's own search has an empty name."""
    return f"{DECODED}/{split}-{search}.hyp" if search else f"{split}.hyp"


def audio_folder(split: str, search: str) -> str:
    return f"{DECODED}/{split}-{search}" if search else f"{DECODED}/{split}"


class Stage(NamedTuple):
    sections: tuple[str, ...]  # all that it sees of the recipe
    needs: tuple[str, ...]
    outputs: tuple[str, ...]  # files and folders, as DVC tracks them
    markers: tuple[str, ...]  # the files among them that Snakemake watches, and deletes
    shared: bool = False  # by every recipe whose settings agree up to here


STAGES = {
    "prepare": Stage(
        ("prepare",),
        (),
        ("data",),
        ("data/corpus.json", "data/train.jsonl", "data/dev.jsonl", "data/test.jsonl"),
        shared=True,
    ),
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
    "average": Stage(
        ("family", "average", "decode"),  # the bundle carries the search
        ("train",),
        ("model",),
        ("model/bundle.json", "model/model.safetensors"),
    ),
    "export": Stage(
        ("family", "decode", "export"),
        ("prepare", "average"),
        ("export",),
        ("export/export.json",),
    ),
    "decode": Stage(
        ("family", "decode"),
        ("prepare", "average"),
        ("dev.hyp", "test.hyp", DECODED),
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
