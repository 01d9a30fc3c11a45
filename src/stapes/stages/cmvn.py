"""Gather the mean and variance of the training features."""

import logging
from argparse import ArgumentParser, Namespace

from stapes.audio.cmvn import CmvnStatistics
from stapes.audio.store import FeatureStore
from stapes.errors import StapesError
from stapes.stages.options import add_paths, add_recipe, recipe_for

log = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    add_paths(parser, "features", out=("FILE", "the statistics, as JSON"))
    add_recipe(parser)


def run(options: Namespace) -> None:
    settings = recipe_for("cmvn", options).cmvn
    store = FeatureStore(options.features)
    matrices = map(store.read, store.locations("train").values())
    statistics = CmvnStatistics.accumulate(matrices, store.settings.bins, settings.utterance_mean)
    if not statistics.frames:
        raise StapesError(f"{options.features}: has no training frames. Lower features.frame_ms.")
    statistics.save(options.out)
    log.info("CMVN: %d frames", statistics.frames)
