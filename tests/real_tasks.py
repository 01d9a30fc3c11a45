"""Any family's task, on the stages' outputs."""

from types import SimpleNamespace

import numpy as np
import torch

from helpers import noise, prepare, write_kaldi
from stapes.audio.cmvn import CmvnStatistics
from stapes.audio.store import FeatureStore
from stapes.batching.corpus import TrainingCorpus
from stapes.bundle.blueprint import Blueprint
from stapes.config import published_models
from stapes.config.assignments import parse_overrides
from stapes.config.spans import RunLength
from stapes.corpus.manifest import read_split
from stapes.corpus.vocabularies import learn_vocabularies
from stapes.pretrained.base import Base
from stapes.recipe import load_recipe
from stapes.task import MAIN, Context
from stapes.text.vocabulary import Vocabulary


def task_for(prepared, settings="", recipe=None, fused=None, **named):
    builder, corpus, recipe = builder_for(prepared, settings, recipe, fused)
    return builder.task(corpus, named), recipe


def builder_for(prepared, settings="", recipe=None, fused=None):
    """It has the prepared vocabulary, unless the recipe wants several."""
    torch.manual_seed(0)
    recipe = load_recipe(recipe or prepared.recipe, parse_overrides([settings], "test"))
    if "vocab" in recipe.spec.skipped_sections:
        vocabulary = Vocabulary.empty()
    elif recipe.vocab.others or recipe.spec.outputs_audio:
        vocabulary = learn_vocabularies(read_split(prepared.data, "train"), recipe.vocab)
    else:
        vocabulary = Vocabulary.load(prepared.vocab)
    store = cmvn = None
    if recipe.spec.uses_features:
        store, cmvn = FeatureStore(prepared.features), CmvnStatistics.load(prepared.cmvn)
    elif recipe.spec.input == "waveform":
        store = recipe.spec.front_end
    base = next(map(Base.find, published_models(recipe).values()), None)
    blueprint = Blueprint(recipe, vocabulary, cmvn, fused, base)
    corpus = TrainingCorpus(prepared.data, vocabulary, blueprint.tokenizer, recipe.augment, store)
    builder = blueprint.build_pretrained() if base else blueprint.build()
    return builder, corpus, recipe


def first_batch(task, device="cpu", stream=MAIN):
    stream = task.streams[stream]
    return stream.load(stream.epoch_batches(0, 1)[0]).to(torch.device(device))


def terms_of(task, step=0):
    """In a run of 100 steps."""
    at = Context(step, 1, {}, run=RunLength(100))
    objective = getattr(task, "objective", None) or task.updates(at)[0].objective
    return objective(first_batch(task), at).terms


def reached_by(term, model, parts=()):
    """Where its gradient is not zero: in which of these parts, or else of the model's children."""
    named = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
    gradients = torch.autograd.grad(
        term.total, [*named.values()], retain_graph=True, allow_unused=True
    )
    return {
        next((part for part in parts if name.startswith(f"{part}.")), name.split(".")[0])
        for name, gradient in zip(named, gradients, strict=True)
        if gradient is not None and gradient.any()
    }


def quiet_ended(folder, text="one"):
    """A prepared corpus whose clips are a second of noise, with half a second of silence around."""
    rows = [(name, name, f"{text} {name}", np.pad(noise(name, 16000), 8000)) for name in "abcdef"]
    prepare(write_kaldi(folder / "corpus", rows), folder / "data")
    return SimpleNamespace(data=folder / "data")
