"""The sections of a recipe that each stage reads. Its output depends on no other section."""

SECTIONS: dict[str, tuple[str, ...]] = {
    "segment": ("prepare", "segment"),
    "audit": ("prepare", "audit"),
    "label": ("prepare", "label"),
    "prepare": ("prepare",),
    "resolve": ("vocab",),
    "features": ("features",),
    "cmvn": ("cmvn",),
    "vocab": ("vocab",),
    "train": ("family", "model", "loss", "batch", "augment", "train"),
    "average": ("family", "average"),
    "tune": ("family", "average", "decode"),
    "bundle": ("family", "decode"),
    "export": ("family", "decode", "export"),
    "decode": ("family", "decode"),
    "score": (),
    "report": (),
}
