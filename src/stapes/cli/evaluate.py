"""Score a model on every row of any corpus. Several models are set side by side, with their speed,
their size and paired significance tests. For ASR, case and punctuation do not count by default."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path

from stapes.cli.options import add_devices, add_overrides, add_overwrite, add_source
from stapes.io.console import harmless
from stapes.stages.evaluate import evaluate


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--model",
        action="extend",
        nargs="+",
        required=True,
        metavar="MODEL",
        help="a bundle, an ASR model's export, an experiment's or a run's folder, a corpus's "
        "folder for all of its own, a Hugging Face folder or a hub name such as "
        "openai/whisper-tiny; may be repeated",
    )
    add_source(parser)
    parser.add_argument(
        "--splits",
        nargs="+",
        default=(),
        metavar="NAME",
        help="score only these of the source's sets, such as test or dev-clean (default: all)",
    )
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="keep the hypotheses and metrics.json here"
    )
    add_overrides(
        parser,
        "settings of decode, of prepare.text for scoring, and of prepare for reading the source",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    add_overwrite(parser)
    add_devices(parser)


def run(options: Namespace) -> None:
    scores = evaluate(
        options.model,
        options.source,
        options.out,
        splits=options.splits,
        settings=options.set,
        overwrite=options.overwrite,
        devices=options.devices,
    )
    print(json.dumps(scores) if options.json else harmless(str(scores)))
