"""Building the task that a run trains, with what `train.validation` adds to it."""

import tempfile
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from stapes.batching.corpus import TrainingCorpus
from stapes.batching.speech import SpeechStream
from stapes.bundle import Bundle
from stapes.corpus.manifest import Utterance, read_summary
from stapes.errors import StapesError
from stapes.families.building import Builder, RecogniserBuilder
from stapes.recipe import Recipe
from stapes.recognition.task import RecognitionTask
from stapes.search.fusion import FusionScorer
from stapes.task import Task
from stapes.text.normalise import Normaliser
from stapes.training.distributed.world import World


def build_task(
    builder: Builder,
    corpus: TrainingCorpus,
    named: Mapping[str, Bundle],
    recipe: Recipe,
    world: World,
) -> Task:
    """The builder's task. An ASR model's gets the search and the corpora of `train.validation`.

    All ranks must call this together.
    """
    task = builder.task(corpus, {name: bundle.model for name, bundle in named.items()})
    settings = recipe.train.validation
    if not (settings.search or settings.watch) or recipe.spec.output != "transcript":
        return task
    if not (isinstance(task, RecognitionTask) and isinstance(builder, RecogniserBuilder)):
        raise StapesError(
            f"the family {recipe.family} validates in its own way. Remove train.validation.search "
            "and watch."
        )
    if settings.search:
        decode = type(recipe.decode)().changed(recipe.spec.searches[settings.search], "the family")
        task.greedy = builder.search(decode, FusionScorer.neutral(len(corpus.tokenizer)))
    watched: dict[str, SpeechStream] = {}
    for name, source in settings.watch.items():
        utterances = world.run_on_rank0(partial(_read_watched, source, corpus.folder, recipe))
        watched[name] = task.held_out_stream(utterances)
    task.watched = watched
    return task


def _read_watched(source: str, data: Path, recipe: Recipe) -> list[Utterance]:
    """Every row of a source, with its text normalised as that of the corpus in `data` was."""
    from stapes.corpus.config import PrepareSettings
    from stapes.corpus.whole import read_whole

    with tempfile.TemporaryDirectory(prefix="stapes-") as unused:  # no pipe is run
        utterances = read_whole(source, PrepareSettings(), (), Path(unused)).utterances
    if not utterances[0].audio or utterances[0].matrix is not None:
        raise StapesError(
            f"{source}: has no audio. Give train.validation.watch a corpus of speech."
        )
    normalise = Normaliser(
        recipe.prepare.text.model_copy(update=read_summary(data).get("text", {}))
    )
    return [replace(utterance, text=normalise(utterance.text)) for utterance in utterances]
