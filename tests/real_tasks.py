"""Any family's task, on the stages' outputs."""

import torch

from stapes.audio.cmvn import CmvnStatistics
from stapes.audio.store import FeatureStore
from stapes.batching.data import SpeechData
from stapes.bundle import Blueprint
from stapes.config import parse_overrides
from stapes.families import load_family
from stapes.pipeline.recipe import load_recipe
from stapes.task import MAIN, Context
from stapes.text.vocabulary import Vocabulary


def task_for(prepared, settings="", recipe=None):
    torch.manual_seed(0)
    recipe = load_recipe(recipe or prepared.recipe, parse_overrides([settings], "test"))
    vocabulary = Vocabulary.load(prepared.vocab)
    model = Blueprint(recipe, vocabulary, CmvnStatistics.load(prepared.cmvn)).build_model()
    store = FeatureStore(prepared.features)
    data = SpeechData(prepared.data, store, vocabulary, recipe.batch, recipe.augment)
    return load_family(recipe.family).build_task(model, recipe.model, recipe.loss, data), recipe


def first_batch(task, device="cpu"):
    stream = task.streams[MAIN]
    return stream.load(stream.plan(0, 1)[0]).to(torch.device(device))


def terms_of(task, step=0):
    return task.objective(first_batch(task), Context(step, 1, {})).terms
