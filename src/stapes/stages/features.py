"""Compute features, in parallel, as Kaldi's ark and scp files."""

from argparse import ArgumentParser, Namespace
from itertools import chain

import numpy as np

from stapes.audio.archive import read_foreign
from stapes.audio.config import FeatureSettings
from stapes.audio.extraction import Item, extract, plan_archives, write_missing
from stapes.corpus.config import SPLITS
from stapes.corpus.manifest import read_split, require_audio, split_digests
from stapes.digests import digest
from stapes.errors import StapesError
from stapes.files import write_json
from stapes.pipeline.origin import origin_of, write_origin
from stapes.pipeline.shards import gather, shard_file
from stapes.stages.options import add_jobs, add_paths, add_recipe, add_sharding, recipe_for


def add_arguments(parser: ArgumentParser) -> None:
    add_paths(parser, "data", out=("DIR", "where they go; archives that still hold are reused"))
    add_recipe(parser)
    add_jobs(parser)
    add_sharding(parser)


def run(options: Namespace) -> None:
    recipe = recipe_for("features", options)
    settings = recipe.features
    require_audio(options.data)
    items = {split: _items(options, split, settings.max_stored) for split in SPLITS}
    if given := next((item for item in chain(*items.values()) if item.matrix is not None), None):
        _check_given(given, settings)
    plan = plan_archives(items, settings, options.out)
    archives = list(chain(*plan.values()))
    subject = digest([archive.file.name for archive in archives])
    if options.shard:
        write_missing(options.shard.pick(archives), options.jobs)
        write_json(shard_file(options.out, *options.shard), {"subject": subject})
        return
    if options.gather:
        gather(options.out, options.gather, subject)
    audio = {split: split_digests(options.data, split)["audio"] for split in SPLITS}
    extract(plan, settings, audio, options.out, options.jobs)
    write_origin(options.out, origin_of(recipe, "features"))


def _items(options: Namespace, split: str, most: int) -> list[Item]:
    utterances = read_split(options.data, split)
    count = min(most, len(utterances)) if most and split == "train" else len(utterances)
    chosen = (utterances[int(at)] for at in np.linspace(0, len(utterances) - 1, count).round())
    return [Item(u.id, u.speaker, u.checksum, u.clip, u.matrix) for u in chosen]


def _check_given(item: Item, settings: FeatureSettings) -> None:
    width = read_foreign(item.clip.path, item.matrix or 0).shape[1]
    if width != settings.dimension or settings.speeds != (1,):
        setting = "cepstra" if settings.type == "mfcc" else "bins"
        raise StapesError(
            f"{item.clip.path}: the corpus gives features of {width} dimensions, and no audio. Set "
            f"features.speeds=[1] and features.{setting}={width}."
        )
