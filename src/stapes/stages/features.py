"""Compute Kaldi-compatible fbank features, in parallel, as ark and scp files."""

from argparse import ArgumentParser, Namespace
from itertools import chain
from pathlib import Path

from stapes.audio.extraction import Clip, extract, plan_archives, write_missing
from stapes.corpus.manifest import SPLITS, read_split
from stapes.files import digest, write_json
from stapes.pipeline.shards import gather, shard_file
from stapes.stages.options import add_jobs, add_paths, add_recipe, add_sharding, recipe_for


def add_arguments(parser: ArgumentParser) -> None:
    add_paths(parser, "data", out=("DIR", "where they go; archives that still hold are reused"))
    add_recipe(parser)
    add_jobs(parser)
    add_sharding(parser)


def run(options: Namespace) -> None:
    settings = recipe_for("features", options).features
    clips = {
        split: [
            Clip(u.id, Path(u.audio), u.start, u.duration, u.checksum)
            for u in read_split(options.data, split)
        ]
        for split in SPLITS
    }
    archives = list(chain(*plan_archives(clips, settings, options.out).values()))
    subject = digest([archive.file.name for archive in archives])
    if options.shard:
        write_missing(options.shard.pick(archives), options.jobs)
        write_json(shard_file(options.out, *options.shard), {"subject": subject})
        return
    if options.gather:
        gather(options.out, options.gather, subject)
    extract(clips, settings, options.out, options.jobs)
