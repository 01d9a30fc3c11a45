"""Small untrained recognisers."""

import io
import itertools
import random
from copy import copy
from functools import cache

import numpy as np
import torch
from sentencepiece import SentencePieceProcessor, SentencePieceTrainer

from stapes.audio.cmvn import CmvnStatistics, Moments
from stapes.audio.front_end import build_front_end
from stapes.bundle import Bundle, write_bundle
from stapes.bundle.blueprint import Blueprint
from stapes.config.assignments import parse_overrides
from stapes.corpus.catalog import find_source
from stapes.families.transducer.config import LossSettings, ModelSettings
from stapes.families.transducer.model import Transducer
from stapes.nn.cmvn import Cmvn
from stapes.nn.encoders.config import ConformerSettings
from stapes.recipe import load_recipe
from stapes.search.fusion import FusionScorer
from stapes.text.vocabulary import SPECIALS, Vocabulary

NO_FUSION = FusionScorer.neutral(6)
TOKENS = ("<blank>", "<unk>", "é", "b", "▁", "好", "d")
LETTERS = ("<blank>", "<unk>", *"▁',abcdefghijklmnopqrstuvwxyz")


def babble(samples):
    """Noise whose loudness keeps changing, so that an untrained model's tokens do."""
    generator = torch.Generator().manual_seed(samples)
    loudness = torch.rand(samples // 800 + 1, generator=generator).repeat_interleave(800) ** 6
    return torch.randn(samples, generator=generator) * loudness[:samples] / 4


@cache
def foreign_pieces(**options):
    """A SentencePiece model as other toolkits make them: with byte fallback, and its own ids."""
    model = io.BytesIO()
    SentencePieceTrainer.train(
        sentence_iterator=(entry.text for entry in find_source("embedded").read()),
        model_writer=model,
        vocab_size=310,
        byte_fallback=True,
        control_symbols=["<mask>"],
        user_defined_symbols=["[noise]"],
        num_threads=1,
        minloglevel=2,
        **options,
    )
    return model.getvalue()


def byte_vocabulary():
    """Of every piece of `foreign_pieces`, the control pieces too."""
    model = SentencePieceProcessor(model_proto=foreign_pieces())
    pieces = model.id_to_piece(list(range(1, len(model))))
    return Vocabulary("unigram", [*SPECIALS, *pieces], foreign_pieces())


def random_arpa(path, words, order=3):
    """Pruned at random, so some n-grams lack their history or their suffix."""
    rng, lines = random.Random(0), []
    sections = [[(word,) for word in ("<s>", "</s>", "<unk>", *words)]]
    for size in range(2, order + 1):
        every = itertools.product(("<s>", *words), *[words] * (size - 2), ("</s>", *words))
        sections.append([ngram for ngram in every if rng.random() < 0.5])
    for size, ngrams in enumerate(sections, 1):
        lines.append(f"\n\\{size}-grams:")
        for ngram in ngrams:
            backoff = f"\t{rng.uniform(-1, 0.2):.4f}" * (size < order and rng.random() < 0.8)
            lines.append(f"{-rng.uniform(0.1, 2):.4f}\t{' '.join(ngram)}{backoff}")
    counts = [f"ngram {size}={len(ngrams)}" for size, ngrams in enumerate(sections, 1)]
    path.write_text("\n".join(["\\data\\", *counts, *lines, "\n\\end\\\n"]), "utf-8")
    return path


def untrained(blueprint):
    builder = blueprint.build()
    builder.model.eval().requires_grad_(False)
    return Bundle(blueprint, builder, {})


def random_bundle(name, settings="", tokens=TOKENS):
    """A recipe's model, with its heads scaled so that their tokens follow the audio.

    `tokens` are characters, or a whole `Vocabulary`.
    """
    torch.manual_seed(0)
    recipe = load_recipe(name, parse_overrides([settings], "test"))
    bins = recipe.features.dimension
    level = 15 if recipe.features.scale > 1 else -6
    moments = Moments.of([np.random.default_rng(0).normal(level, 3, (20, bins))], bins)
    cmvn = CmvnStatistics(moments, recipe.cmvn.scope, recipe.cmvn.utterance_mean)
    blueprint = Blueprint(recipe, _vocabulary(tokens), cmvn)
    bundle = untrained(blueprint)
    model = bundle.model
    hidden = model(*build_front_end(recipe.features)([babble(32000)]))[0][0]
    for name, layer in model.named_modules():
        if name in ("ctc", "ctc.known", "to_joiner") and isinstance(layer, torch.nn.Linear):
            layer.weight /= layer(hidden).std(0).mean()
            layer.bias -= layer(hidden).mean(0)
    return bundle


def text_bundle(name, settings="", tokens=TOKENS, languages=None):
    """A recipe's model of text. A translator reads the same tokens as it writes."""
    torch.manual_seed(0)
    recipe = load_recipe(name, parse_overrides([settings], "test"))
    vocabulary = _vocabulary(tokens)
    vocabulary.others = {key: _vocabulary(tokens) for key in recipe.vocab.others}
    vocabulary.languages = languages or {}
    blueprint = Blueprint(recipe, vocabulary)
    return untrained(blueprint)


def _vocabulary(tokens):
    return copy(tokens) if isinstance(tokens, Vocabulary) else Vocabulary("char", tokens)


def speaking_bundle(name, settings="", voices=(), tokens=LETTERS):
    """A recipe's model that makes audio. Its weights that start at zero do not."""
    torch.manual_seed(0)
    recipe = load_recipe(name, parse_overrides([settings], "test"))
    vocabulary = Vocabulary("char", tokens) if recipe.family == "tacotron" else Vocabulary.empty()
    vocabulary.voices, vocabulary.voice_kind = list(voices), recipe.vocab.voices
    bins = recipe.features.dimension
    cmvn = CmvnStatistics(Moments.of([np.random.default_rng(0).normal(-5, 2, (20, bins))], bins))
    blueprint = Blueprint(recipe, vocabulary, cmvn if recipe.spec.uses_features else None)
    bundle = untrained(blueprint)
    model = bundle.model
    for weight in model.parameters():
        weight += 0 if weight.any() else 0.02 * torch.randn_like(weight)
    if hasattr(model, "longest"):
        model.longest.fill_(40)
    return bundle


def saved(bundle, folder):
    write_bundle(folder, bundle.blueprint, bundle.model.state_dict(), {})
    return str(folder)


def random_transducer(vocabulary=6, bins=12, **settings):
    """Sharpened so that it emits a mixture of blanks and tokens."""
    torch.manual_seed(0)
    encoder = ConformerSettings(channels=4, width=16, layers=1, heads=2, feed_forward=16, kernel=3)
    model_settings = ModelSettings(encoder=encoder, joiner=16, **settings)
    cmvn = Cmvn(torch.zeros(bins), torch.ones(bins), utterance_mean=True)
    model = Transducer(model_settings, LossSettings(), cmvn, vocabulary, blank_id=0).eval()
    with torch.no_grad():
        model.output.weight *= 4
        logits = model.join(*torch.randn(2, 1000, 16) * 0.45)
        model.output.bias[0] += (logits[:, 1:].amax(1) - logits[:, 0]).median()
    return model.requires_grad_(False)


def encoded(model, lengths):
    torch.manual_seed(0)
    features = torch.randn(len(lengths), max(lengths), len(model.cmvn.mean)) * 3
    return model(features, torch.tensor(lengths))


def best_tokens(search, hidden, lengths):
    return [found[0].tokens for found in search(hidden, lengths)]


def decoder_score(decoder, hidden, tokens):
    log_probs = decoder(torch.tensor([tokens]).long(), hidden[None], torch.tensor([len(hidden)]))
    return sum(log_probs[0, at, token].item() for at, token in enumerate((*tokens, 0)))
