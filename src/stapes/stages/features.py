"""Compute Kaldi-compatible fbank features, in parallel, as ark and scp files."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from stapes.audio.extraction import Clip, extract
from stapes.corpus.manifest import SPLITS, read_split
from stapes.stages.options import add_jobs, add_paths, add_recipe, recipe_for


def add_arguments(parser: ArgumentParser) -> None:
    add_paths(parser, "data", out=("DIR", "where they go; archives that still hold are reused"))
    add_recipe(parser)
    add_jobs(parser)


def run(options: Namespace) -> None:
    settings = recipe_for("features", options).features
    clips = {
        split: [
            Clip(u.id, Path(u.audio), u.start, u.duration, u.checksum)
            for u in read_split(options.data, split)
        ]
        for split in SPLITS
    }
    extract(clips, settings, options.out, options.jobs)
