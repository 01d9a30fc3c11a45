"""Measure error rates, BLEU and chrF, perplexity or audio, each with a 95% interval."""

import json
import logging
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

from stapes.console import harmless
from stapes.errors import StapesError
from stapes.files import read_json, write_json
from stapes.scoring import bleu, details, normalisation, perplexity, wenet, wer
from stapes.scoring.comparison import STYLES, Comparison
from stapes.scoring.metrics import OF_AUDIO, SUMMARIES, remarks, summarise
from stapes.scoring.normalisation import Normalisation, Settings
from stapes.scoring.pairing import PairBy
from stapes.scoring.rules import Rules, corpus_settings, with_rejections
from stapes.scoring.transcripts import read_transcripts
from stapes.scoring.units import UNITS
from stapes.stages.overwriting import add_overwrite, check_outputs
from stapes.text.normalise import is_punctuation

log = logging.getLogger(__name__)

# The options that some metrics have no use for, with their defaults and those that have.
OF_TEXT = ("wer", "bleu", "perplexity")
ONLY_FOR: dict[str, tuple[object, tuple[str, ...]]] = {
    "unit": ("word", ("wer",)),
    "style": ("auto", ("wer",)),
    "deletable_words": (False, ("wer",)),
    "utt2spk": (None, ("wer",)),
    "show": ([], ("wer",)),
    "pair_by": ("auto", ("wer", "bleu")),
    "model": (None, OF_TEXT),
    "set": ([], OF_TEXT),
}


def add_arguments(parser: ArgumentParser) -> None:
    for flag, meaning in (
        ("--ref", "references: lines of an id and its words, a table, a manifest, trn or STM"),
        ("--hyp", "hypotheses, likewise or as CTM. Repeat both options to score several sets"),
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
        help="whose rules for case, tags and costs; auto is sclite for its formats, else plain",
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
        help="whether lines start with ids; auto finds that out for bleu, and else is id",
    )
    parser.add_argument(
        "--model", type=Path, metavar="DIR", help="normalise the references as this bundle writes"
    )
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="settings of prepare.text, for both files, and of prepare.columns; may be repeated",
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
    add_overwrite(parser)


def run(options: Namespace) -> None:
    names = [path.stem for path in options.hyp]
    if not len(options.ref) == len(names) == len(set(names)):
        raise StapesError("give one --ref for each --hyp, and the --hyp files different names.")
    for option, (default, users) in ONLY_FOR.items():
        if getattr(options, option) != default and options.metric not in users:
            flag = option.replace("_", "-")
            raise StapesError(f"--{flag} is for --metric {' or '.join(users)}. Leave it out.")
    if options.out:
        inputs = filter(None, [*options.ref, *options.hyp, options.utt2spk])
        check_outputs([options.out], inputs, options.overwrite or _holds_scores(options.out))
    metrics = {}
    for name, references, hypotheses in zip(names, options.ref, options.hyp, strict=True):
        scores, shown = _measure(references, hypotheses, options)
        metrics[name] = with_rejections(scores, references)
        label = f"{name}: " if len(names) > 1 else ""
        if options.json:
            for remark in remarks(metrics[name]):
                log.info("%s%s", label, remark)
        else:
            for line in (*shown, label + summarise(metrics[name])):
                print(harmless(line))
    if options.out:
        write_json(options.out, metrics)
    if options.json:
        print(json.dumps(metrics if len(names) > 1 else metrics[names[0]]))


def _holds_scores(file: Path) -> bool:
    """Then it is an earlier result of this command, wherever it was copied or restored from."""
    with suppress(StapesError):
        sets = read_json(file, needs={"*": {"utterances": int}}).values() if file.is_file() else ()
        return bool(sets) and all(scores.keys() & SUMMARIES.keys() for scores in sets)
    return False


def _measure(
    references: Path, hypotheses: Path, options: Namespace
) -> tuple[dict[str, Any], Iterable[str]]:
    """The scores, and the lines that `--show` asks for."""
    if options.metric in OF_AUDIO:
        from stapes.scoring import audio  # which text need not wait for

        return audio.measure(options.metric, references, hypotheses), ()
    rules = _rules(references, hypotheses, options)
    if options.metric != "wer":
        measure = bleu.measure if options.metric == "bleu" else perplexity.measure
        return measure(references, hypotheses, rules) | rules.as_metrics(), ()
    comparison = Comparison(references, hypotheses, rules)
    metrics = wer.measure(comparison, options.unit) | rules.as_metrics()
    if not options.set:
        _mention_unlike_writing(comparison)
    return metrics, _details(comparison, options)


def _rules(references: Path, hypotheses: Path, options: Namespace) -> Rules:
    stated, columns = _stated_settings(options.set) if options.set else ({}, {})
    if options.model:
        model = _model_settings(options.model)
    else:
        model = normalisation.recorded_settings(hypotheses)
    corpus = corpus_settings(references)
    if options.metric == "bleu":  # their language is that of the source
        model, corpus = ({k: v for k, v in s.items() if k != "language"} for s in (model, corpus))
    chosen = normalisation.choose(model, corpus, stated)
    if options.metric == "perplexity":  # whose hypotheses are numbers
        chosen = replace(chosen, hypotheses={}) if chosen.references else Normalisation()
    style = "wenet" if options.style == "auto" and "wenet" in options.show else options.style
    return Rules(style, options.deletable_words, chosen, options.pair_by, columns)


def _stated_settings(given: list[str]) -> tuple[Settings, Settings]:
    """What `--set` says of `prepare.text`, and of `prepare.columns`."""
    from stapes.assignments import parse_overrides
    from stapes.config import build
    from stapes.scoring.config import ScoringRecipe

    prepare = build(ScoringRecipe, parse_overrides(given, "--set")).prepare
    return prepare.text.model_dump(exclude_unset=True), prepare.model_dump()["columns"]


def _model_settings(model: Path) -> Settings:
    from stapes.bundle_files import model_in, require_bundle
    from stapes.pipeline.stored import load_stored

    bundle = model_in(model)
    require_bundle(bundle)
    return load_stored(bundle).prepare.text.model_dump(exclude={"lexicon"})


def _mention_unlike_writing(comparison: Comparison) -> None:
    """Only the user knows whether they should count: a model's settings may say to keep case and
    punctuation, though its corpus had none."""
    said, heard = (
        set("".join("".join(sides[side]) for sides in comparison.words.values())) for side in (0, 1)
    )

    def habits(characters: set[str]) -> set[str]:
        marks = {mark for mark in characters if is_punctuation(mark)} - set("'-_[]{}")
        found = {"capitals"} if any(map(str.isupper, characters)) else set()
        found |= {"small letters"} if any(map(str.islower, characters)) else set()
        return found | {"punctuation"} if marks else found

    if heard and (lacking := sorted(habits(said) - habits(heard))):
        log.info(
            "The references have %s, and the hypotheses none. To count the words alone, give "
            '--set "prepare.text.case=lower prepare.text.punctuation=remove".',
            " and ".join(lacking),
        )


def _details(comparison: Comparison, options: Namespace) -> Iterator[str]:
    alignments, speakers = comparison.alignments(options.unit), comparison.references.speakers
    if options.utt2spk:
        given = read_transcripts(options.utt2spk).texts
        lowered = {key.lower(): speaker for key, speaker in given.items()}  # trn has no case
        speakers = lowered | given
    if "speakers" in options.show and not speakers:
        raise StapesError(f"{comparison.files[0]}: names no speakers. Give them with --utt2spk.")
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
