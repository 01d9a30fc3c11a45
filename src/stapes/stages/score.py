"""The `score` stage: WER and CER, BLEU and chrF, perplexity or audio quality, with 95% intervals.

Scoring plain text files imports neither pydantic nor any audio library, so it starts at once.
"""

import logging
import os
import re
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, get_args

from stapes.errors import StapesError, suggest
from stapes.io.files import read_json, write_json
from stapes.scoring import bleu, details, normalisation, perplexity, wenet, wer
from stapes.scoring.comparison import STYLES, Comparison
from stapes.scoring.metrics import OF_AUDIO, SUMMARIES, summarise
from stapes.scoring.normalisation import Normalisation, Settings
from stapes.scoring.pairing import PairBy
from stapes.scoring.rules import Rules, corpus_settings, with_rejections
from stapes.scoring.transcripts import read_transcripts
from stapes.scoring.units import UNITS
from stapes.stages import StrPath, explaining_os_errors
from stapes.stages.overwriting import check_outputs
from stapes.text.normalise import is_punctuation

if TYPE_CHECKING:
    from pydantic import JsonValue

log = logging.getLogger(__name__)

TEXT_METRICS = ("wer", "bleu", "perplexity")
DETAILS = ("speakers", "alignments", "confusions", "wenet")  # what `show` may ask for
# How a file of scores begins: with a set's name, and soon after it a main metric.
START_OF_SCORES = re.compile(
    rb'\{\n  ".+": \{\n(    .*\n)*?    "(%s)": ' % "|".join(SUMMARIES).encode()
)


@dataclass(frozen=True)
class SetScore:
    """The score of one set. As a string, it is the summary that `stapes score` prints.

    Attributes:
        metrics: The set's object in `metrics.json`, such as `wer` with its 95% interval `wer_low`
            and `wer_high`. Rates are percentages.
        details: Call it to get the lines of the tables that `show` asked for.
    """

    metrics: "dict[str, JsonValue]"
    details: Callable[[], list[str]] = field(default=list, repr=False, compare=False)

    def __str__(self) -> str:
        return summarise(self.metrics)


@explaining_os_errors()
def score(
    references: StrPath | Sequence[StrPath],
    hypotheses: StrPath | Sequence[StrPath],
    out: StrPath | None = None,
    *,
    metric: str = "wer",
    unit: str = "word",
    style: str = "auto",
    deletable_words: bool = False,
    pair_by: PairBy = "auto",
    model: StrPath | None = None,
    overrides: str | Sequence[str] = (),
    utt2spk: StrPath | None = None,
    show: Sequence[str] = (),
    overwrite: bool = False,
    on_scored: Callable[[str, SetScore], None] | None = None,
) -> dict[str, SetScore]:
    """Score hypotheses against references, for one set or for several.

    Args:
        references: A file, or one for each set: lines of an id and its words, a table, a manifest,
            trn or STM.
        hypotheses: As many files, in any of those formats or CTM. Their stems name the sets.
        out: A JSON file to write, with each set's metrics under its name.
        metric: `wer` (with CER, MER and SER), `bleu` (with chrF) or `perplexity`. For lists of
            audio: `mcd` for TTS, `mel_mae` for a vocoder, or `si_sdr` for speech enhancement.
        unit: What substitutions, deletions and insertions are counted in: `word`, `char` or
            `mixed`.
        style: Whose rules for case, tags and alignment costs apply: `plain`, `sclite` or `wenet`.
            `auto` is `sclite` for references in its formats, and otherwise `plain`.
        deletable_words: Whether a word in round brackets is optional, as with `sclite -D`.
        pair_by: Whether lines are paired by `id` or by `line`. `auto` detects that for BLEU, and is
            otherwise `id`.
        model: A bundle, whose text normalisation is applied to the references. The hypotheses that
            `decode` writes need none, because it records the normalisation beside them.
        overrides: Settings of `prepare.text`, for both files, and of `prepare.columns`, such as
            `"prepare.text.case=lower"`.
        utt2spk: A file of each utterance's speaker, if the references name none.
        show: The tables for `SetScore.details`: any of `speakers`, `alignments`, `confusions`, and
            `wenet` for the layout of WeNet's compute-wer.py.
        overwrite: Whether `out` may replace a file that holds something other than scores.
        on_scored: Called with each set's name and score, as soon as that set is done.

    Returns:
        Each set's score, by its name: `score("test.jsonl", "test.hyp")["test"].metrics["wer"]`.

    Raises:
        StapesError: If the files cannot be read or paired, if an option does not apply to the
            metric, or if writing `out` would lose an input or a file of the user's.
    """
    reference_files, hypothesis_files = _as_paths(references), _as_paths(hypotheses)
    names = [file.stem for file in hypothesis_files]
    if not len(reference_files) == len(names) == len(set(names)):
        raise StapesError("give one --ref for each --hyp, and the --hyp files different names.")
    options = _Options(
        metric=metric,
        unit=unit,
        style=style,
        deletable_words=deletable_words,
        pair_by=pair_by,
        model=None if model is None else Path(model),
        overrides=_as_list(overrides),
        utt2spk=None if utt2spk is None else Path(utt2spk),
        show=_as_list(show),
    )
    options.check()
    folders = [path for path in (*reference_files, *hypothesis_files) if path.is_dir()]
    if folders and metric not in OF_AUDIO:
        raise StapesError(
            f"{folders[0]}: is a folder. Name a file of texts, or for folders of audio give "
            f"--metric {' or '.join(OF_AUDIO)}."
        )
    if out is not None:
        inputs = filter(None, [*reference_files, *hypothesis_files, options.utt2spk])
        check_outputs([Path(out)], inputs, overwrite or _holds_scores(Path(out)))
    scores = {}
    for name, reference, hypothesis in zip(names, reference_files, hypothesis_files, strict=True):
        measured = _measure(reference, hypothesis, options)
        scores[name] = replace(measured, metrics=with_rejections(measured.metrics, reference))
        if on_scored:
            on_scored(name, scores[name])
    if out is not None:
        write_json(Path(out), {name: scores[name].metrics for name in names})
    return scores


@dataclass(frozen=True)
class _Options:
    """The arguments of `score` that apply to every set."""

    metric: str
    unit: str
    style: str
    deletable_words: bool
    pair_by: PairBy
    model: Path | None
    overrides: list[str]
    utt2spk: Path | None
    show: list[str]

    def check(self) -> None:
        """Raise StapesError for an unknown value, or an option that the metric would ignore."""
        _require_among("metric", self.metric, SUMMARIES)
        _require_among("unit", self.unit, UNITS)
        _require_among("style", self.style, ["auto", *STYLES])
        _require_among("pair_by", self.pair_by, get_args(PairBy))
        for table in self.show:
            _require_among("show", table, DETAILS)
        for flag, is_used, metrics in (
            ("unit", self.unit != "word", ["wer"]),
            ("style", self.style != "auto", ["wer"]),
            ("deletable-words", self.deletable_words, ["wer"]),
            ("utt2spk", bool(self.utt2spk), ["wer"]),
            ("show", bool(self.show), ["wer"]),
            ("pair-by", self.pair_by != "auto", ["wer", "bleu"]),
            ("model", bool(self.model), TEXT_METRICS),
            ("set", bool(self.overrides), TEXT_METRICS),
        ):
            if is_used and self.metric not in metrics:
                raise StapesError(f"--{flag} is for --metric {' or '.join(metrics)}. Leave it out.")


def _require_among(option: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise StapesError(f"{option} cannot be {value!r}. {suggest(value, choices)}")


def _as_paths(files: StrPath | Sequence[StrPath]) -> list[Path]:
    return [Path(files)] if isinstance(files, str | os.PathLike) else [*map(Path, files)]


def _as_list(texts: str | Sequence[str]) -> list[str]:
    if isinstance(texts, str):
        return [texts] if texts else []
    return list(texts)


def _holds_scores(file: Path) -> bool:
    """Whether the file is an earlier result of this stage, even a copied or damaged one."""
    if not os.path.isfile(file):
        return False
    with suppress(StapesError):
        sets = read_json(file, needs={"*": {"utterances": int}}).values()
        return all(scores.keys() & SUMMARIES.keys() for scores in sets)
    content = file.read_bytes()
    is_damaged = b"\0" in content or b"\n}" not in content  # zeroed in part, or cut short
    return is_damaged and bool(START_OF_SCORES.match(content) or not content.strip(b"\0"))


def _measure(references: Path, hypotheses: Path, options: _Options) -> SetScore:
    if options.metric in OF_AUDIO:
        from stapes.scoring import audio  # slow to import, and not needed for text

        return SetScore(audio.measure(options.metric, references, hypotheses))
    rules = _rules(references, hypotheses, options)
    if options.metric != "wer":
        measure = bleu.measure if options.metric == "bleu" else perplexity.measure
        return SetScore(measure(references, hypotheses, rules) | rules.as_metrics())
    comparison = Comparison(references, hypotheses, rules)
    metrics = wer.measure(comparison, options.unit) | rules.as_metrics()
    if not options.overrides:
        _hint_at_case_and_punctuation(comparison)
    if options.show or options.utt2spk:
        return SetScore(metrics, partial(_details, comparison, options))
    return SetScore(metrics)  # without the alignments, which can take much memory


def _rules(references: Path, hypotheses: Path, options: _Options) -> Rules:
    """How this set is to be paired, normalised and aligned."""
    stated, columns = _stated_settings(options.overrides) if options.overrides else ({}, {})
    if options.model:
        model, scored_as = _model_settings(options.model)
    else:
        model, scored_as = normalisation.recorded_settings(hypotheses)
    corpus = corpus_settings(references)
    if options.metric == "bleu":  # `language` is the source's, and these texts are translations
        model, corpus = _without_language(model), _without_language(corpus)
    chosen = normalisation.choose(model, corpus, {**scored_as, **stated})
    if scored_as and not stated:
        chosen = replace(chosen, source="model")
    if options.metric == "perplexity":  # its hypotheses are numbers, and not text to normalise
        chosen = replace(chosen, hypotheses={}) if chosen.references else Normalisation()
    style = "wenet" if options.style == "auto" and "wenet" in options.show else options.style
    return Rules(style, options.deletable_words, chosen, options.pair_by, columns)


def _without_language(settings: Settings) -> Settings:
    return {name: value for name, value in settings.items() if name != "language"}


def _stated_settings(overrides: list[str]) -> tuple[Settings, Settings]:
    """The `prepare.text` and the `prepare.columns` that the overrides give."""
    from stapes.config import build
    from stapes.config.assignments import parse_overrides
    from stapes.scoring.config import ScoringRecipe

    prepare = build(ScoringRecipe, parse_overrides(overrides, "--set")).prepare
    return prepare.text.model_dump(exclude_unset=True), prepare.model_dump()["columns"]


def _model_settings(model: Path) -> tuple[Settings, Settings]:
    """The `prepare.text` settings that a bundle was trained with, and its `scoring_text`."""
    from stapes.io.layout import model_in, require_bundle
    from stapes.recipe.stored import load_stored

    bundle = model_in(model)
    require_bundle(bundle)
    recipe = load_stored(bundle)
    return recipe.prepare.text.model_dump(exclude={"lexicon"}), recipe.scoring_text


def _hint_at_case_and_punctuation(comparison: Comparison) -> None:
    """Log a hint if only the references have capitals, small letters or punctuation.

    They still count as errors, since only the user knows whether they should. A model's settings
    may say to keep case and punctuation, though its corpus had none.
    """
    sides = comparison.words.values()
    in_references = set("".join("".join(reference) for reference, _ in sides))
    in_hypotheses = set("".join("".join(hypothesis) for _, hypothesis in sides))
    lacking = _character_classes(in_references) - _character_classes(in_hypotheses)
    if in_hypotheses and lacking:
        log.info(
            "The references have %s, and the hypotheses none. To count the words alone, give "
            '--set "prepare.text.case=lower prepare.text.punctuation=remove".',
            " and ".join(sorted(lacking)),
        )


def _character_classes(characters: set[str]) -> set[str]:
    classes = set()
    if any(map(str.isupper, characters)):
        classes.add("capitals")
    if any(map(str.islower, characters)):
        classes.add("small letters")
    if any(map(is_punctuation, characters - set("'-_[]{}"))):  # those occur in words and tags
        classes.add("punctuation")
    return classes


def _details(comparison: Comparison, options: _Options) -> list[str]:
    alignments, speakers = comparison.alignments(options.unit), comparison.references.speakers
    if options.utt2spk:
        listed = read_transcripts(options.utt2spk).texts
        # The ids of a trn file are read in lower case.
        speakers = {key.lower(): speaker for key, speaker in listed.items()} | listed
    if "speakers" in options.show and not speakers:
        raise StapesError(f"{comparison.files[0]}: names no speakers. Give them with --utt2spk.")
    lines: list[str] = []
    for table in options.show:
        match table:
            case "speakers":
                lines += details.speaker_table(alignments, speakers)
            case "alignments":
                lines += details.listing(alignments)
            case "confusions":
                lines += details.confusion_table(alignments)
            case "wenet":
                lines += wenet.layout(alignments)
        lines.append("")
    return lines
