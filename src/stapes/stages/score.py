"""Measure the word error rate, with a 95% interval."""

import json
from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from pathlib import Path

from stapes.errors import StapesError
from stapes.files import write_json
from stapes.scoring.wer import score_files


def add_arguments(parser: ArgumentParser) -> None:
    for flag, meaning in (
        ("--ref", "references: a manifest, or lines of an id and its words"),
        ("--hyp", "hypotheses, likewise. Repeat both options to score several sets"),
    ):
        parser.add_argument(
            flag, type=Path, action="append", required=True, metavar="FILE", help=meaning
        )
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument(
        "--out", type=Path, metavar="FILE", help="write JSON, with a key for each --hyp file's stem"
    )


def run(options: Namespace) -> None:
    names = [path.stem for path in options.hyp]
    if not len(options.ref) == len(names) == len(set(names)):
        raise StapesError("give one --ref for each --hyp, and the --hyp files different names.")
    scores = dict(zip(names, map(score_files, options.ref, options.hyp), strict=True))
    metrics = {name: asdict(score) for name, score in scores.items()}
    if options.out:
        write_json(options.out, metrics)
    if options.json:
        print(json.dumps(metrics if len(names) > 1 else metrics[names[0]]))
    else:
        for name, score in scores.items():
            print(f"{name}: {score}" if len(names) > 1 else score)
