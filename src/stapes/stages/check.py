"""Find everything that is wrong with a corpus for a recipe, without computing any features."""

import logging
import tempfile
from argparse import ArgumentParser, Namespace
from functools import partial
from pathlib import Path
from typing import Any

from stapes.assignments import parse_overrides
from stapes.batching.libraries import check_libraries
from stapes.batching.screening import Screen, refuse_if_crowded
from stapes.corpus.findings import Findings
from stapes.corpus.manifest import read_split, require_audio, require_transcripts, require_waveforms
from stapes.corpus.preparation import write_corpus
from stapes.corpus.vocabularies import learn_vocabularies
from stapes.errors import StapesError
from stapes.families import family_config
from stapes.files import write_text
from stapes.pipeline.recipe import Recipe, load_recipe
from stapes.report.data import render_check
from stapes.stages.options import add_jobs, add_recipe, add_source
from stapes.text.vocabulary import Vocabulary

log = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    add_source(parser)
    parser.add_argument(
        "--out", type=Path, default="check.html", metavar="FILE", help="default: check.html"
    )
    add_recipe(parser)
    add_jobs(parser)


def run(options: Namespace) -> None:
    recipe = load_recipe(options.recipe, parse_overrides(options.set, "--set"))
    recipe.check_across_stages()
    findings = Findings()
    with tempfile.TemporaryDirectory() as name:
        summary = write_corpus(options.source, recipe.prepare, data := Path(name), options.jobs)
        if not summary["faults"]:
            try:
                _screen(data, recipe, findings)
            except StapesError as error:
                summary["faults"].append(str(error))
        findings.tell()
        write_text(options.out, render_check(options.source, summary, data, findings.by_kind))
    log.info("Wrote %s", options.out)
    if summary["faults"]:
        raise StapesError("\n".join(summary["faults"]))


def _screen(data: Path, recipe: Recipe, findings: Findings) -> None:
    train = read_split(data, "train")
    if "vocab" not in recipe.unused and recipe.vocab.type != "none":
        require_transcripts(data)
    vocabulary = (
        Vocabulary.empty() if "vocab" in recipe.unused else learn_vocabularies(train, recipe.vocab)
    )
    if recipe.speaks:
        require_waveforms(data)
    elif recipe.hears:
        require_audio(data)
    check_libraries(recipe.augment)
    config: Any = family_config(recipe.family)
    if not hasattr(config, "fewest_frames") or recipe.vocab.of == "translation":
        return
    screen = Screen(vocabulary, recipe.features, recipe.batch, findings)
    fewest = partial(config.fewest_frames, recipe.model, recipe.loss)
    screened = screen.training(train, fewest, max(recipe.augment.speeds(recipe.features.speeds)))
    for split in ("dev", "test"):
        screen.held_out(read_split(data, split))
    refuse_if_crowded(screened, "the corpus")
