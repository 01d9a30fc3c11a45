"""`stapes evaluate`: score one model, or several side by side, on every row of any source.

It is no stage of the pipeline. It does in one call what `prepare`, `decode`, `score` and `compare`
do there, but splits nothing.
"""

import gc
import logging
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from pydantic import JsonValue

from stapes.config import Settings, build
from stapes.config.assignments import Assignment, parse_overrides
from stapes.corpus.config import SPLITS, PrepareSettings
from stapes.corpus.manifest import Utterance
from stapes.corpus.whole import WholeSource, read_whole
from stapes.errors import StapesError
from stapes.export.layout import RECORD
from stapes.families.base import Family, Metric
from stapes.io.files import write_json_lines
from stapes.io.layout import INDEX, hypothesis_file
from stapes.io.stamps import remembering
from stapes.pretrained.base import Base
from stapes.pretrained.hub import CONFIG, how_to_name_published, is_published
from stapes.pretrained.tokenizer import published_tokenizer
from stapes.recipe.published import recipe_as_published
from stapes.recipe.stored import changed_search, load_stored
from stapes.report.evaluation import Evaluated, alone, side_by_side
from stapes.scoring import audio, bleu, perplexity, tables, wer
from stapes.scoring.comparison import Comparison
from stapes.scoring.metrics import OF_AUDIO, compared_by
from stapes.scoring.normalisation import Normalisation, changes_in, common_to, normaliser
from stapes.scoring.rules import Rules
from stapes.scoring.scores import Scores
from stapes.scoring.transcripts import write_transcripts
from stapes.search.config import DecodingSettings
from stapes.stages import Overrides, StrPath, as_overrides, evaluation_folder, explaining_os_errors
from stapes.stages.decode import write_audio_lists
from stapes.stages.evaluation_folder import REFERENCES
from stapes.stages.given_models import model_at, models_in
from stapes.text.normalise import single_spaced

if TYPE_CHECKING:
    from stapes.inference.evaluated import Decoded

log = logging.getLogger(__name__)

# The settings of `prepare` that say how a source is read. The others are about training on it.
READING = (
    *("allow_pipes", "blank_means_silence", "columns", "kaldi_features", "max_rejected_share"),
    *("max_seconds", "plain", "prefer_formats", "reverse", "suffixes", "text", "trim_db"),
    *("corrections", "tiers", "trust_durations"),
)
LONGEST_SECONDS = 4 * 3600  # the default of `prepare.max_seconds` here, where clips go in pieces
WORDS_ALONE = {"case": "lower", "punctuation": "remove"}  # the default normalisation for ASR
DIGIT = re.compile(r"\d")
NOTABLE_SHARE = 0.01  # of the utterances: numbers written in another way then get a warning


class _Sections(Settings):
    """The settings that are checked without a model."""

    prepare: PrepareSettings = PrepareSettings()


@dataclass(frozen=True)
class _Model:
    """What is known of a model before it is loaded."""

    given: str  # as the user named it
    name: str  # of its files
    path: Path | None  # of a bundle or an export; None for a published model
    spec: Family | None  # a bundle's declaration. Any other model is one for ASR.

    @property
    def metric(self) -> Metric:
        return self.spec.metric if self.spec else "wer"

    @property
    def text(self) -> dict[str, str]:
        """The normalisation of its training text, where that is known."""
        return self.spec.prepare.text.model_dump() if self.spec else {}


@explaining_os_errors()
def evaluate(
    model: StrPath | Sequence[StrPath],
    source: StrPath,
    out: StrPath | None = None,
    *,
    splits: str | Sequence[str] = (),
    settings: Overrides = (),
    overwrite: bool = False,
    devices: Sequence[str] = (),
) -> Scores:
    """Score a model on every row of a source, or compare several, as `stapes evaluate` does.

    Args:
        model: A bundle of any family, an ASR model's export, a Hugging Face folder or a hub name;
            an experiment's folder, an unfinished run's, or a corpus's for all of its own; or a
            list of them. They are loaded one at a time.
        source: A file or a folder in any format that `prepare` reads, or a known corpus's name.
        out: A folder for the hypotheses, `references.jsonl` and `metrics.json`.
        splits: The source's sets to score, such as `test` or `dev-clean`. By default, all.
        settings: Settings of `decode`, of `prepare.text`, and those of `prepare` that say how to
            read the source: `"decode.beam=4 prepare.text.language=nl"`, or a dictionary.
        overwrite: Whether files in `out` that are no earlier evaluation's may be replaced.
        devices: Where to decode, such as `["cuda:0", "cuda:1"]`. By default, on the GPUs. An export
            runs on the CPU.

    Returns:
        The fields of the command's JSON. For one model they are its scores, such as `wer`, `cer`,
            `words` and `utterances`. For several, `models` has each one's, and `tests`, `best` and
            `advice` compare them.

    Raises:
        StapesError: A model, the source or a setting cannot be used, or the models have different
            metrics. A row that cannot be read is no error: it is logged, and listed in the result.
    """
    source, overrides = os.fspath(source), parse_overrides(as_overrides(settings), "--set")
    prepare, changes = _split_settings(overrides)
    given = [model] if isinstance(model, str | os.PathLike) else model
    given = [each for spelling in given for each in models_in(spelling)]
    stated = prepare.text.model_dump(exclude_unset=True)
    with (
        TemporaryDirectory(prefix="stapes-") as folder,
        remembering(Path(folder, "digests"), save=False),  # so that weights are hashed only once
    ):
        models = _find_models(given, overrides)
        names, metric = [model.name for model in models], models[0].metric
        if out is not None:
            evaluation_folder.check_folder(Path(out), names, overwrite)
        work, splits = Path(folder), [splits] if isinstance(splits, str) else splits
        whole = _read(source, prepare, splits, models, work)
        common = _common_settings(models, stated)
        rules = _rules(metric, common)
        references = _normalised(whole.utterances, common if metric in OF_AUDIO else {})
        write_json_lines(work / REFERENCES, map(Utterance.as_row, references))
        results = []
        for each in models:
            inputs = _inputs_for(each, whole.utterances, common, stated)
            decoded = _decode(each, changes, stated.get("language", ""), inputs, work, devices)
            if metric == "wer":
                _warn_of_numbers(each, decoded.texts, whole.utterances, common)
            results.append(_score(each, decoded, whole.utterances, rules, work))
            if each is not models[-1]:
                _release_memory()
                # Logged now, so that a later model's failure does not lose this score.
                name = compared_by(results[-1].fields)
                log.info("%s: %s %.2f", each.given, tables.TITLES[name], results[-1].number(name))
        about_source = _about_source(source, splits, whole)
        if len(models) == 1:
            scores = alone(results[0], about_source)
        else:
            name = compared_by(results[0].fields)
            files = [work / hypothesis_file(each.name, "") for each in models]
            counts = [tables.counted(name, work / REFERENCES, file, rules) for file in files]
            scores = side_by_side(results, name, counts, about_source)
        if out is not None:
            evaluation_folder.publish(work, Path(out), names, scores)
    return scores


def _split_settings(overrides: Sequence[Assignment]) -> tuple[PrepareSettings, dict[str, object]]:
    """Return the `prepare` section, and the changes to `decode`. Refuse what would do nothing."""
    reading = [override for override in overrides if override.key[0] == "prepare"]
    for override in overrides:
        key, (section, name) = ".".join(override.key), (*override.key, "")[:2]
        if section not in ("prepare", "decode") or not name:
            raise StapesError(f"--set: evaluate does not use {key}. Give prepare.* or decode.*.")
        if section == "decode" and name in ("also", "nbest"):
            raise StapesError(f"--set: {key} is for `stapes decode`. Leave it out.")
        if section == "prepare" and name in PrepareSettings.model_fields.keys() - {*READING}:
            remedy = "Choose sets with --splits." if name in SPLITS else "Leave it out."
            raise StapesError(f"--set: evaluate does not use {key}. {remedy}")
    longest = Assignment(("prepare", "max_seconds"), LONGEST_SECONDS, "evaluate")
    changes = {".".join(o.key[1:]): o.value for o in overrides if o.key[0] == "decode"}
    return build(_Sections, [longest, *reading]).prepare, changes


def _find_models(given: Sequence[StrPath], overrides: Sequence[Assignment]) -> list[_Model]:
    """Find, download and check every model, before the first has taken any time."""
    if not given:
        raise StapesError("there is no model to evaluate. Name one or more.")
    searching = [override for override in overrides if override.key[0] == "decode"]
    models, names = [], evaluation_folder.short_names([os.fspath(model) for model in given])
    for spelling, name in zip(given, names, strict=True):
        text, path = os.fspath(spelling), model_at(Path(spelling))
        if (path / INDEX).is_file():
            models.append(_Model(text, name, path, load_stored(path, searching).spec))
        elif path.is_file() or (path / RECORD).is_file():
            if searching:
                raise StapesError(
                    f"{path}: an export's search is fixed. For other settings, name the bundle."
                )
            models.append(_Model(text, name, path, None))
        elif is_published(spelling):
            _check_published(Base.find(text), overrides)
            models.append(_Model(text, name, None, None))
        else:
            raise StapesError(
                f"{text}: is no model, as it has no {INDEX}, {RECORD} or {CONFIG}. Name a whole "
                f"model/ folder, an export, {how_to_name_published(spelling)}"
            )
    if other := next((model for model in models if model.metric != models[0].metric), None):
        raise StapesError(
            f"{models[0].given} is scored by {models[0].metric}, and {other.given} by "
            f"{other.metric}. Evaluate them separately."
        )
    return models


def _check_published(base: Base, overrides: Sequence[Assignment]) -> None:
    """Raise StapesError if it cannot transcribe, or does not take the language or the search."""
    language = [each for each in overrides if each.key == ("prepare", "text", "language")]
    recipe = recipe_as_published(base, language)
    changed_search(recipe, [replace(o, key=o.key[1:]) for o in overrides if o.key[0] == "decode"])
    recipe.spec.batch_for(base, published_tokenizer(base))  # this refuses an unknown language


def _read(
    source: str,
    settings: PrepareSettings,
    splits: Sequence[str],
    models: Sequence[_Model],
    work: Path,
) -> WholeSource:
    """Read the source, and check that it has what the models take and are scored against."""
    specs = [model.spec for model in models]
    if all(spec and spec.outputs_audio and spec.input != "text" for spec in specs):
        settings = settings.model_copy(update={"untranscribed": True})
    is_translation = models[0].metric == "bleu"
    whole = read_whole(source, settings, splits, work / "captured", is_translation)
    for model in models:
        if (not model.spec or model.spec.uses_audio) and not whole.utterances[0].audio:
            raise StapesError(
                f"{source}: has text and no audio, which {model.given} needs. Give a corpus of "
                "speech."
            )
    needs_text = not (is_translation or settings.untranscribed)
    if needs_text and not any(utterance.text for utterance in whole.utterances):
        raise StapesError(f"{source}: has no transcripts to score against. Add them.")
    return whole


def _common_settings(models: Sequence[_Model], stated: Mapping[str, str]) -> dict[str, str]:
    """The one normalisation that every model is scored under."""
    metric, common = models[0].metric, common_to([model.text for model in models])
    common = {**common, **(WORDS_ALONE if metric == "wer" else {}), **stated}
    if metric == "bleu":  # `language` is the source's, and the texts to score are translations
        common.pop("language", None)
    return common


def _rules(metric: Metric, common: dict[str, str]) -> Rules:
    language = common.get("language", "")
    if metric in OF_AUDIO or not changes_in(common):
        return Rules("plain", pair_by="id")
    # With a lexicon the hypotheses are phones already, and a language model's are numbers.
    for_hypotheses = {} if metric == "perplexity" or common.get("lexicon") else common
    normalisation = Normalisation(common, for_hypotheses, language, "evaluate")
    return Rules("plain", normalisation=normalisation, pair_by="id")


def _inputs_for(
    model: _Model,
    utterances: Sequence[Utterance],
    common: Mapping[str, str],
    stated: Mapping[str, str],
) -> Sequence[Utterance]:
    """The utterances, with any text that the model reads in the form that it was trained on."""
    if not model.spec or model.spec.input != "text":
        return utterances
    if model.metric == "bleu":  # what the user states is for the translations
        return _normalised(utterances, model.text)
    if model.metric == "perplexity":  # perplexities are comparable only on the same words
        return _normalised(utterances, {**common, **changes_in(model.text), **stated})
    return _normalised(utterances, {**model.text, **stated})


def _normalised(utterances: Sequence[Utterance], settings: Mapping[str, str]) -> list[Utterance]:
    normalise = normaliser(settings, [utterance.text for utterance in utterances])
    return [replace(utterance, text=normalise(utterance.text)) for utterance in utterances]


def _decode(
    model: _Model,
    changes: Mapping[str, object],
    language: str,
    utterances: Sequence[Utterance],
    work: Path,
    device_names: Sequence[str],
) -> "Decoded":
    """Load a model, and decode the set. Nothing refers to the model afterwards."""
    # These import torch, which a mistake in the arguments need not wait for.
    from stapes.inference.devices import choose_devices, on_each_device
    from stapes.inference.evaluated import Decoded, decode_with_bundle, decode_with_export

    devices = choose_devices(device_names, len(utterances))
    if model.path and not model.spec:
        return decode_with_export(model.path, language, utterances, model.name)
    place = model.path or model.given
    decode = partial(decode_with_bundle, place, language, changes, utterances, model.name, work)
    return Decoded.joined(on_each_device(decode, devices))


def _warn_of_numbers(
    model: _Model,
    hypotheses: Mapping[str, str],
    utterances: Sequence[Utterance],
    common: Mapping[str, str],
) -> None:
    """Warn if one side has numbers in digits and the other has not: a style, scored as errors."""
    normalise = normaliser(common, [utterance.text for utterance in utterances])
    count = sum(
        bool(DIGIT.search(normalise(u.text))) != bool(DIGIT.search(normalise(hypotheses[u.id])))
        for u in utterances
    )
    if count > NOTABLE_SHARE * len(utterances):
        log.warning(
            "%s: in %d of %d utterances, only the reference or only the hypothesis has digits. "
            "'12' for 'twelve' counts as an error. For English, set "
            "prepare.text.spell_out=english.",
            *(model.given, count, len(utterances)),
        )


def _release_memory() -> None:
    """Free the last model before the next is loaded. Modules may refer to each other in cycles."""
    import torch

    gc.collect()
    torch.cuda.empty_cache()


def _score(
    model: _Model, decoded: "Decoded", utterances: Sequence[Utterance], rules: Rules, work: Path
) -> Evaluated:
    """Write a model's hypotheses into `work`, and score them against the references there."""
    references, hypotheses = work / REFERENCES, work / hypothesis_file(model.name, "")
    if model.metric in OF_AUDIO:
        write_audio_lists(work, model.name, decoded.audio, DecodingSettings())
        metrics = audio.measure(model.metric, references, hypotheses)
    else:
        texts = {u.id: single_spaced(decoded.texts[u.id]) for u in utterances}
        write_transcripts(hypotheses, texts)
        if model.metric == "wer":
            metrics = wer.measure(Comparison(references, hypotheses, rules))
        else:
            measure = bleu.measure if model.metric == "bleu" else perplexity.measure
            metrics = measure(references, hypotheses, rules)
        if model.metric == "perplexity":
            rows = perplexity.by_sentence(references, hypotheses)
            write_json_lines(work / evaluation_folder.scores_file(model.name), rows)
    fields: dict[str, JsonValue] = {"model": model.given, "name": model.name, **metrics}
    fields |= rules.as_metrics()
    fields |= {"device": decoded.device, "decoding_seconds": _significant(decoded.seconds)}
    if not model.spec or model.spec.uses_audio:
        fields["audio_seconds"] = round(audio_seconds := sum(u.duration for u in utterances), 3)
        fields["real_time_factor"] = _significant(decoded.seconds / audio_seconds)
    fields["megabytes"] = _significant(decoded.size / 1e6)
    if decoded.parameters is not None:
        fields["parameters"] = decoded.parameters
    return Evaluated(model.given, fields)


def _significant(value: float) -> float:
    return float(f"{value:.4g}")


def _about_source(source: str, splits: Sequence[str], whole: WholeSource) -> dict[str, JsonValue]:
    return {
        "version": evaluation_folder.VERSION,
        "source": source,
        "splits": [*splits],
        "rows": len(whole.utterances) + len(whole.rejected),
        "rejected": len(whole.rejected),
        "rejections": [
            {"id": row.id, "where": row.where, "reason": row.reason} for row in whole.rejected
        ],
        "unread": [{"where": file.where, "reason": file.reason} for file in whole.unread],
    }
