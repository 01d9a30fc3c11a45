"""Measure error rates, BLEU and chrF, perplexity or audio, each with a 95% interval."""

import json
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Iterator
from pathlib import Path

from stapes.console import harmless
from stapes.errors import StapesError
from stapes.files import write_json
from stapes.scoring import bleu, details, perplexity, wenet, wer
from stapes.scoring.comparison import STYLES, Comparison
from stapes.scoring.metrics import OF_AUDIO, SUMMARIES, summarise
from stapes.scoring.transcripts import read_transcripts
from stapes.scoring.units import UNITS


def add_arguments(parser: ArgumentParser) -> None:
    for flag, meaning in (
        ("--ref", "references: lines of an id and its words, sclite's trn, or JSON lines"),
        ("--hyp", "hypotheses, likewise. Repeat both options to score several sets"),
    ):
        parser.add_argument(
            flag, type=Path, action="append", required=True, metavar="FILE", help=meaning
        )
    parser.add_argument(
        "--metric",
        choices=SUMMARIES,
        default="wer",
        help="bleu also gives chrF. For lists of audio: mcd for speech with its own timing, "
        "mel_mae for a vocoder, si_sdr for a denoiser. Default: wer",
    )
    parser.add_argument(
        "--unit", choices=UNITS, default="word", help="what errors are counted and shown in"
    )
    parser.add_argument(
        "--style",
        choices=["auto", *STYLES],
        default="auto",
        help="whose rules for case, tags and costs; auto is sclite for trn, and else plain",
    )
    parser.add_argument("--utt2spk", type=Path, metavar="FILE", help="speakers, if --ref has none")
    printed = parser.add_mutually_exclusive_group()
    printed.add_argument("--json", action="store_true", help="print one JSON object")
    printed.add_argument(
        "--show",
        nargs="+",
        default=[],
        choices=["speakers", "alignments", "confusions", "wenet"],
        help="also print these; wenet is the layout of compute-wer.py",
    )
    parser.add_argument(
        "--out", type=Path, metavar="FILE", help="write JSON, with a key for each --hyp file's stem"
    )


def run(options: Namespace) -> None:
    names = [path.stem for path in options.hyp]
    if not len(options.ref) == len(names) == len(set(names)):
        raise StapesError("give one --ref for each --hyp, and the --hyp files different names.")
    style = "wenet" if options.style == "auto" and "wenet" in options.show else options.style
    for_rates = options.unit, options.style, options.utt2spk, options.show
    if options.metric != "wer" and for_rates != ("word", "auto", None, []):
        raise StapesError(
            "--unit, --style, --utt2spk and --show are for --metric wer. Leave them out."
        )
    metrics = {}
    for name, references, hypotheses in zip(names, options.ref, options.hyp, strict=True):
        shown: Iterable[str] = ()
        if options.metric == "wer":
            comparison = Comparison(references, hypotheses, style)
            metrics[name], shown = (
                wer.measure(comparison, options.unit),
                _details(comparison, options),
            )
        elif options.metric in OF_AUDIO:
            from stapes.scoring import audio  # which text need not wait for

            metrics[name] = audio.measure(options.metric, references, hypotheses)
        else:
            measure = bleu.measure if options.metric == "bleu" else perplexity.measure
            metrics[name] = measure(references, hypotheses)
        if not options.json:
            summary = f"{name}: " * (len(names) > 1) + summarise(metrics[name])
            for line in (*shown, summary):
                print(harmless(line))
    if options.out:
        write_json(options.out, metrics)
    if options.json:
        print(json.dumps(metrics if len(names) > 1 else metrics[names[0]]))


def _details(comparison: Comparison, options: Namespace) -> Iterator[str]:
    alignments, speakers = comparison.alignments(options.unit), comparison.references.speakers
    if options.utt2spk:
        given = read_transcripts(options.utt2spk).texts
        speakers = {
            key.lower(): speaker for key, speaker in given.items()
        } | given  # trn has no case
    if "speakers" in options.show and not speakers:
        raise StapesError(f"{comparison.file}: names no speakers. Give them with --utt2spk.")
    for kind in options.show:
        match kind:
            case "speakers":
                yield from details.speaker_table(alignments, speakers)
            case "alignments":
                yield from details.listing(alignments)
            case "confusions":
                yield from details.confusion_table(alignments)
            case "wenet":
                yield from wenet.layout(alignments)
        yield ""
