"""The full-size recipes, ready to take training steps on a made-up corpus like LibriSpeech.

Its utterances have LibriSpeech's lengths and speaking rate. Their audio is noise in FLAC files, so
that reading it costs what it would, and their words are random letters.
"""

from pathlib import Path

import numpy as np
import soundfile
import torch

from stapes.batching.corpus import TrainingCorpus
from stapes.bundle.blueprint import Blueprint
from stapes.config import published_models
from stapes.io.digests import digest
from stapes.io.files import write_json_lines
from stapes.pretrained.base import Base
from stapes.recipe import load_recipe
from stapes.stages.cmvn import cmvn
from stapes.stages.features import features
from stapes.stages.prepare import prepare
from stapes.stages.vocab import vocab
from stapes.text.vocabulary import Vocabulary
from stapes.training.distributed.world import World
from stapes.training.learner import Learner
from stapes.training.weights import Start

FILES, FILE_SECONDS = 40, 24
WORDS_PER_SECOND = 2.7


def librispeech_like_seconds(count: int, rng: np.random.Generator) -> np.ndarray:
    """Durations like those of LibriSpeech's training sets: two thirds are of 12 to 17 seconds."""
    long, short = rng.normal(14.6, 1.2, count).clip(11, 17.2), rng.uniform(1.5, 12.5, count)
    return np.where(rng.random(count) < 0.68, long, short)


def prepare_corpus(folder: Path, utterances: int) -> None:
    """Write the corpus into the folder, and the output of `prepare` as `data` beside it."""
    rng = np.random.default_rng(0)
    for number in range(FILES):
        soundfile.write(folder / f"{number}.flac", rng.normal(0, 0.02, FILE_SECONDS * 16000), 16000)
    letters, shares = list("etaoinshrdlucmfwypvbgk"), 1 / np.arange(3, 25)
    shares /= shares.sum()
    words = [
        "".join(rng.choice(letters, rng.integers(2, 4 + min(rank // 40, 6)), p=shares))
        for rank in range(8000)
    ]
    zipf = 1 / np.arange(1, len(words) + 1)
    text = rng.choice(words, 200_000, p=zipf / zipf.sum()).tolist()
    draws = zip(
        librispeech_like_seconds(utterances, rng).tolist(),
        rng.integers(199_000, size=utterances).tolist(),
        strict=True,
    )
    rows = (
        {
            "audio_filepath": f"{folder}/{row % FILES}.flac",
            "offset": row // FILES / 200,
            "duration": round(seconds, 2),
            "text": " ".join(text[start : start + round(WORDS_PER_SECOND * seconds)]),
            "speaker": row % FILES,
        }
        for row, (seconds, start) in enumerate(draws)
    )
    write_json_lines(folder / "manifest.json", rows)
    settings = "prepare.trust_durations=true prepare.dev_share=0.02 prepare.test_share=0.02"
    prepare(folder / "manifest.json", folder / "data", load_recipe("rnnt", settings))


def learner_for(name: str, settings: str, folder: Path, device: torch.device) -> Learner:
    """A recipe's model with its data and optimizer, on the corpus in that folder.

    Features are computed on the fly, whether or not the recipe would store them.
    """
    if load_recipe(name).spec.uses_features:
        settings = f"features.max_stored=20 {settings}"
    recipe = load_recipe(name, settings)
    spec, data, out = recipe.spec, folder / "data", folder / digest(name)
    vocabulary, statistics, inputs = Vocabulary.empty(), None, spec.front_end
    if "vocab" not in spec.skipped_sections:
        if not (out / "vocab").exists():
            vocab(data, out / "vocab", recipe)
        vocabulary = Vocabulary.load(out / "vocab")
    if spec.uses_features:
        inputs = features(data, out / "features", recipe, jobs=1)
        statistics = cmvn(out / "features", out / "cmvn", recipe)

    torch.manual_seed(0)
    base = next(map(Base.find, published_models(recipe).values()), None)
    blueprint = Blueprint(recipe, vocabulary, statistics, None, base)
    builder = blueprint.build_pretrained() if base else blueprint.build()
    corpus = TrainingCorpus(data, vocabulary, blueprint.tokenizer, recipe.augment, inputs)
    published = frozenset(builder.model.state_dict() if base else ()) - set(builder.new_weights)
    return Learner(builder.task(corpus, {}), recipe.train, World(device=device), Start(published))
