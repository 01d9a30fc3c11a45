"""Compute WER and CER, BLEU and chrF, perplexity or audio quality, each with a 95% interval."""

import json
import logging
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import get_args

from stapes.cli.options import add_overrides, add_overwrite
from stapes.io.console import harmless
from stapes.scoring.comparison import STYLES
from stapes.scoring.metrics import SUMMARIES, remarks
from stapes.scoring.pairing import PairBy
from stapes.scoring.units import UNITS
from stapes.stages.score import DETAILS, SetScore, score

log = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    for flag, meaning in (
        ("--ref", "references: lines of an id and its words, a table, a manifest, trn or STM"),
        ("--hyp", "hypotheses, in any of those formats or CTM; repeat both for several sets"),
    ):
        parser.add_argument(
            flag, type=Path, action="append", required=True, metavar="FILE", help=meaning
        )
    parser.add_argument(
        "--metric",
        choices=SUMMARIES,
        default="wer",
        help="wer also gives CER, and bleu also chrF. For lists or folders of audio: mcd for TTS "
        "and voice conversion, mel_mae for a vocoder, si_sdr for speech enhancement (default: wer)",
    )
    parser.add_argument(
        "--unit",
        choices=UNITS,
        default="word",
        help="count and show errors in words (WER), in characters (CER), or mixed (MER)",
    )
    parser.add_argument(
        "--style",
        choices=["auto", *STYLES],
        default="auto",
        help="whose rules for case, tags and alignment costs apply; auto is sclite for references "
        "in its formats, and otherwise plain",
    )
    parser.add_argument(
        "--deletable-words",
        action="store_true",
        help="a word in round brackets is correct if it is left out, as with sclite -D",
    )
    parser.add_argument(
        "--pair-by",
        choices=get_args(PairBy),
        default="auto",
        help="pair lines by their ids or by their order; auto detects that for bleu, and is "
        "otherwise id",
    )
    parser.add_argument(
        "--model",
        type=Path,
        metavar="DIR",
        help="apply this bundle's text normalisation to the references",
    )
    add_overrides(parser, "settings of prepare.text, for both files, and of prepare.columns")
    parser.add_argument(
        "--utt2spk", type=Path, metavar="FILE", help="each utterance's speaker, if --ref names none"
    )
    printed = parser.add_mutually_exclusive_group()
    printed.add_argument("--json", action="store_true", help="print one JSON object")
    printed.add_argument(
        "--show",
        nargs="+",
        default=[],
        choices=DETAILS,
        help="also print these tables; wenet is the layout of WeNet's compute-wer.py",
    )
    parser.add_argument(
        "--out", type=Path, metavar="FILE", help="write JSON, with a key for each --hyp file's stem"
    )
    add_overwrite(parser)


def run(options: Namespace) -> None:
    has_several_sets = len(options.hyp) > 1

    def print_set(name: str, result: SetScore) -> None:
        label = f"{name}: " if has_several_sets else ""
        if options.json or options.is_quiet:  # a pipeline prints the scores at its end
            for remark in remarks(result.metrics):
                log.info("%s%s", label, remark)
        else:
            for line in (*result.details(), f"{label}{result}"):
                print(harmless(line))

    scores = score(
        options.ref,
        options.hyp,
        options.out,
        metric=options.metric,
        unit=options.unit,
        style=options.style,
        deletable_words=options.deletable_words,
        pair_by=options.pair_by,
        model=options.model,
        overrides=options.set,
        utt2spk=options.utt2spk,
        show=options.show,
        overwrite=options.overwrite,
        on_scored=print_set,
    )
    if options.json:
        metrics = {name: result.metrics for name, result in scores.items()}
        print(json.dumps(metrics if has_several_sets else metrics[options.hyp[0].stem]))
