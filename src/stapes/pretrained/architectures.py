"""The architectures that can be loaded, by the `model_type` in a model's config.json."""

from collections.abc import Mapping
from typing import NamedTuple


class Architecture(NamedTuple):
    """How Stapes runs the models of one type.

    Attributes:
        encoder: Its subclass of `PretrainedEncoder`, as `module:Class`.
        whole: For each of transformers' classes that can transcribe, the settings of a recipe that
            runs it as it was published. `MODEL` stands for the model's name.
    """

    encoder: str
    whole: Mapping[str, str]


ARCHITECTURES: dict[str, Architecture] = {
    "parakeet_ctc": Architecture("stapes.pretrained.parakeet:FastConformer", {}),
    "parakeet_rnnt": Architecture("stapes.pretrained.parakeet:FastConformer", {}),
    "parakeet_tdt": Architecture("stapes.pretrained.parakeet:FastConformer", {}),
}
