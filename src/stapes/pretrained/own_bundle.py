"""Describing one of our own ASR bundles as a base model, in a published model's small files."""

import json
from pathlib import Path

from safetensors import safe_open

from stapes.config.assignments import read_assignments
from stapes.errors import StapesError
from stapes.io.bundle_index import verify_bundle
from stapes.io.files import read_json
from stapes.io.layout import BASE, CMVN, RECIPE, WEIGHTS
from stapes.io.stamps import remembered_digest
from stapes.pretrained.architectures import OWN_BUNDLE
from stapes.text.vocabulary import Vocabulary


def files_describing(bundle: Path, place: str) -> dict[str, str]:
    """A config.json with the bundle's front end, CMVN and encoder, and its CTC head's tokens.

    Raises:
        StapesError: Naming `place`, if the bundle is damaged or has no encoder that can be used.
    """
    provenance = verify_bundle(bundle, remembered_digest).provenance
    stored = {".".join(each.key): each.value for each in read_assignments(bundle / RECIPE)}
    with safe_open(bundle / WEIGHTS, "numpy") as tensors:
        names = tensors.keys()
    warm_start = "Name it as train.warm_start.path instead, with the recipe that trained it."
    if (bundle / BASE).is_dir():
        raise StapesError(f"{place}: itself started from a pretrained model. {warm_start}")
    is_recogniser = "model.splice.every" in stored and any(n.startswith("encoder.") for n in names)
    if not (is_recogniser and (bundle / CMVN).is_file()):
        raise StapesError(f"{place}: is no ASR model that takes features. Name one that is.")
    if stored.get("features.sample_rate") != 16000:
        raise StapesError(f"{place}: takes audio at another rate than 16 kHz. {warm_start}")
    if provenance.get("corpus_features") and not stored.get("decode.features_agree"):
        raise StapesError(f"{place}: learnt from its corpus's own features. {warm_start}")

    def section(name: str) -> dict[str, object]:
        return {k.removeprefix(name): v for k, v in stored.items() if k.startswith(name)}

    vocabulary, statistics = Vocabulary.load(bundle), read_json(bundle / CMVN)
    tokens, has_head = list(vocabulary.tokens), "ctc.weight" in names
    if "ctc.known.weight" in names:  # a head without a row for <unk>, such as Jasper's
        del tokens[vocabulary.unk_id]
        has_head = True
    config = {
        "model_type": OWN_BUNDLE,
        "architectures": ["BundleForCTC" if has_head else "BundleModel"],
        "vocab_size": len(tokens),
        "features": section("features."),
        "cmvn": {key: value for key, value in statistics.items() if key != "origin"},
        "splice": section("model.splice."),
        "encoder": section("model.encoder."),
    }
    ids = {token: index for index, token in enumerate(tokens)}
    return {"config.json": json.dumps(config, indent=2), "vocab.json": json.dumps(ids, indent=2)}
