"""The `decode` stage: run a bundle on prepared sets, and write its hypotheses."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from stapes.config import named_models
from stapes.corpus.manifest import (
    Utterance,
    read_split,
    read_summary,
    require_audio,
    require_waveforms,
    split_digests,
)
from stapes.errors import StapesError
from stapes.io import shards
from stapes.io.digests import digest, file_digest
from stapes.io.files import write_json, write_json_lines
from stapes.io.layout import BEFORE, TEACHER, audio_folder, hypothesis_file, nbest_file
from stapes.io.shards import WHOLE, Shard
from stapes.pretrained.base import Base
from stapes.recipe import Recipe
from stapes.recipe.named import content_digest
from stapes.recipe.sections import SECTIONS
from stapes.recipe.stored import load_stored, recipe_for_bundle
from stapes.scoring import normalisation
from stapes.scoring.transcripts import write_transcripts
from stapes.search.config import BeamSettings, DecodingSettings
from stapes.stages import StrPath, explaining_os_errors
from stapes.stages.outputs import decode_outputs, record_searches
from stapes.text.config import TextSettings
from stapes.text.normalise import Normaliser

if TYPE_CHECKING:
    import torch

    from stapes.inference.sets import Hypotheses

log = logging.getLogger(__name__)

Splits = Mapping[str, Sequence[Utterance]]
Nbest = list[tuple[str, float]]  # texts and their scores, best first
AudioRow = dict[str, str | bool]  # a line of the hypothesis file of a model that outputs audio
# A split's results, by utterance id and then by search. The main search is named ''.
Results = Mapping[str, Mapping[str, Nbest | AudioRow]]

DEFAULT_SPLITS = ("dev", "test")
AUDIO_COLUMNS = {"audio", "input"}  # those of an `AudioRow` that name a file


@explaining_os_errors()
def decode(
    model: StrPath,
    data: StrPath,
    out: StrPath,
    recipe: Recipe | None = None,
    *,
    splits: str | Sequence[str] = DEFAULT_SPLITS,
    gather: int | None = None,
    devices: Sequence[str] = (),
    teacher: str = "",
) -> dict[str, Path]:
    """Run a bundle on prepared sets, and write a `SPLIT.hyp` file for each.

    According to the model, the hypotheses are transcripts, translations, log-probabilities or the
    paths of generated audio. That audio, the n-best lists and the hypotheses of the searches in
    `decode.also` go into the folder `decoded`.

    Args:
        model: A bundle: the output of `average` or `bundle`.
        data: The output of `prepare`.
        out: The folder for the hypotheses. Other files in it are left alone.
        recipe: Its `decode` section is used. By default it is the bundle's own.
        splits: The name of a set to decode, or several.
        gather: If `decode_shard` has done the decoding, the number of shards. Their results are
            then merged, without loading the model.
        devices: Where to decode, such as `["cuda:0", "cuda:1"]`. By default, on the GPUs.
        teacher: Another ASR model, a bundle or a published one, to decode as the search `teacher`.

    Returns:
        For each split, the file of the main search's hypotheses, which `score` takes.

    Raises:
        StapesError: If the recipe or the data does not suit the model, or if a shard is missing or
            out of date.
    """
    model, data, out = Path(model), Path(data), Path(out)
    recipe, sets = _checked_recipe(model, recipe, teacher), _read_splits(data, splits)
    settings = recipe.decode
    if gather:
        results = _gather(out, gather, _inputs_digest(model, data, settings, sets, teacher), sets)
    else:
        results = _run_model(model, data, out, settings, sets, teacher, WHOLE, devices)
    stored, others = load_stored(model), list(settings.also)
    if _started_from(model):
        others.append(BEFORE)
    if teacher:
        others.append(TEACHER)
    text_settings = stored.prepare.text.model_dump(exclude={"lexicon"})
    for split, utterances in sets.items():
        in_order = {u.id: results[split][u.id] for u in utterances}
        _clear_earlier(out, split, in_order)
        record_searches(out, split, others)
        if recipe.spec.outputs_audio:
            write_audio_lists(out, split, in_order, settings)
        else:
            _write_texts(out, split, in_order, others)
            files = [out / hypothesis_file(split, search) for search in ("", *others)]
            normalisation.write_record(out, split, text_settings, files, stored.scoring_text)
        log.info("Decoded %d %s utterances", len(utterances), split)
    return {split: out / hypothesis_file(split, "") for split in sets}


@explaining_os_errors()
def decode_shard(
    model: StrPath,
    data: StrPath,
    out: StrPath,
    recipe: Recipe | None = None,
    *,
    shard: Shard,
    splits: str | Sequence[str] = DEFAULT_SPLITS,
    devices: Sequence[str] = (),
    teacher: str = "",
) -> None:
    """Decode one shard of each set, as one of several jobs.

    When all are done, call `decode` with `gather` to write the hypotheses.

    Args:
        model: A bundle: the output of `average` or `bundle`.
        data: The output of `prepare`.
        out: The folder for the hypotheses, the same for every shard.
        recipe: Its `decode` section is used. By default it is the bundle's own.
        shard: This job's share, such as `Shard(1, 4)` for the first of four.
        splits: The name of a set to decode, or several.
        devices: Where to decode, such as `["cuda:0", "cuda:1"]`. By default, on the GPUs.
        teacher: Another ASR model, a bundle or a published one, to decode as the search `teacher`.
    """
    model, data, out = Path(model), Path(data), Path(out)
    settings, sets = _checked_recipe(model, recipe, teacher).decode, _read_splits(data, splits)
    results = _run_model(model, data, out, settings, sets, teacher, shard, devices)
    record = {"subject": _inputs_digest(model, data, settings, sets, teacher), "found": results}
    write_json(shards.shard_file(out, *shard), record)


def _checked_recipe(model: Path, recipe: Recipe | None, teacher: str) -> Recipe:
    recipe = recipe_for_bundle(model, recipe)
    recipe.refuse_idle(SECTIONS["decode"])
    if teacher and (recipe.spec.output != "transcript" or TEACHER in recipe.decode.also):
        raise StapesError(f"--teacher is for an ASR model with no search named {TEACHER}.")
    return recipe


def _read_splits(data: Path, splits: str | Sequence[str]) -> Splits:
    names = [splits] if isinstance(splits, str) else splits
    return {name: read_split(data, name) for name in names}


def _run_model(
    model: Path,
    data: Path,
    out: Path,
    settings: DecodingSettings,
    sets: Splits,
    teacher: str,
    shard: Shard,
    device_names: Sequence[str],
) -> dict[str, Results]:
    """Decode a shard of each set. Generated audio is written under `out` as it is made."""
    # This imports torch, which gathering does without.
    from stapes.inference.devices import choose_devices, on_each_device

    devices = choose_devices(device_names, sum(map(len, sets.values())) // shard.of)
    work = partial(_run_on_device, model, data, out, settings, sets, teacher)
    return _joined(on_each_device(work, devices, shard), sets)


def _run_on_device(
    model: Path,
    data: Path,
    out: Path,
    settings: DecodingSettings,
    sets: Splits,
    teacher: str,
    shard: Shard,
    device: "torch.device",
) -> dict[str, Results]:
    from stapes.bundle import Bundle
    from stapes.inference.audio_sets import AudioDecoder
    from stapes.inference.sets import decode_set

    bundle = Bundle.load(model)
    bundle.model.to(device)
    sets = normalised_for_model(sets, bundle.blueprint.recipe.prepare.text, data)
    if bundle.spec.needs_waveforms:
        require_waveforms(data)
    elif bundle.spec.uses_features:
        require_audio(data)
    if bundle.spec.outputs_audio:
        generate = AudioDecoder(bundle, settings)
        return {
            split: generate(utterances, split, out, shard) for split, utterances in sets.items()
        }
    has_audio = any(utterances and utterances[0].matrix is None for utterances in sets.values())
    if has_audio and isinstance(settings, BeamSettings):
        bundle.require_audio(settings)

    def decoded(bundle: Bundle, search: DecodingSettings, title: str) -> dict[str, "Hypotheses"]:
        searches = bundle.searches(search)
        return {
            split: decode_set(bundle, searches, utterances, shard, f"{title} {split}")
            for split, utterances in sets.items()
        }

    results = decoded(bundle, settings, "Decoding")
    text, base = bundle.blueprint.recipe.prepare.text, _started_from(model)
    language = text.language or (bundle.builder.learnt_language if base else "")
    del bundle  # two large models may not fit in memory
    if teacher:
        _add_teachers(results, sets, teacher, text, device)
    if base:
        published = Bundle.as_published(base, language)
        published.model.to(device)
        before = decoded(published, published.blueprint.recipe.decode, "Before fine-tuning:")
        for split, hypotheses in before.items():
            for key, by_search in hypotheses.items():
                results[split][key][BEFORE] = by_search[""]
    return dict(results)


def _add_teachers(
    results: Mapping[str, "Hypotheses"],
    sets: Splits,
    teacher: str,
    text: TextSettings,
    device: "torch.device",
) -> None:
    """Add the teacher's text of each decoded utterance, normalised as its labels were."""
    from stapes.bundle import Bundle
    from stapes.inference.evaluated import decode_texts

    bundle, normalise = Bundle.load(teacher, language=text.language), Normaliser(text)
    bundle.model.to(device)
    search = bundle.recogniser()
    for split, hypotheses in results.items():
        own = [utterance for utterance in sets[split] if utterance.id in hypotheses]
        for key, words in decode_texts(bundle, search, own, WHOLE, f"Teacher: {split}").items():
            hypotheses[key][TEACHER] = [(normalise(words), 0.0)]


def _started_from(model: Path) -> Base | None:
    """The published model to decode beside a bundle that lies in its experiment's folder.

    A bundle on its own needs no other model. Only the run says where that one is.
    """
    base = Base.load(model.parent / "train" / "inputs")
    is_its_own = base and (own := Base.load(model)) and own.digest == base.digest
    return base if is_its_own and load_stored(model).spec.fine_tunes_whole_model else None


def normalised_for_model(sets: Splits, settings: TextSettings, data: Path) -> Splits:
    """Apply the model's text normalisation, if the corpus was prepared with a different one."""
    corpus_settings = read_summary(data).get("text", {})
    if not normalisation.choose(settings.model_dump(), corpus_settings, stated={}).references:
        return sets
    normalise = Normaliser(settings)
    return {
        split: [replace(utterance, text=normalise(utterance.text)) for utterance in utterances]
        for split, utterances in sets.items()
    }


def _inputs_digest(
    model: Path, data: Path, settings: DecodingSettings, sets: Splits, teacher: str
) -> str:
    """A digest of everything that decides the results, by which an outdated shard is noticed."""
    files = sorted(path for path in model.glob("[!.]*") if path.is_file())
    manifests = {split: split_digests(data, split) for split in sets}
    digests = [*map(file_digest, files), *settings.file_digests()]
    for key, name, mark in named_models(settings, ("decode",)):
        digests.append(content_digest(".".join(key), name, mark))
    return digest(digests, settings.model_dump(mode="json"), manifests, teacher)


def _gather(out: Path, count: int, inputs_digest: str, sets: Splits) -> dict[str, Results]:
    return _joined([record["found"] for record in shards.gather(out, count, inputs_digest)], sets)


def _joined(parts: Sequence[Mapping[str, Results]], sets: Splits) -> dict[str, Results]:
    return {
        split: {key: result for part in parts for key, result in part[split].items()}
        for split in sets
    }


def _clear_earlier(out: Path, split: str, results: Results) -> None:
    """Delete what an earlier `decode` wrote for the split. The audio of these results stays."""
    generated = {
        out / audio_folder(split, search) / str(result[column])
        for by_search in results.values()
        for search, result in by_search.items()
        if isinstance(result, dict)
        for column in result.keys() & AUDIO_COLUMNS
    }
    for file in set(decode_outputs(out, [split])) - generated:
        file.unlink()
        if file.suffix == ".wav":
            with suppress(OSError):  # the folder has more in it
                file.parent.rmdir()


def _write_texts(out: Path, split: str, results: Results, others: Sequence[str]) -> None:
    def nbest(key: str, search: str) -> Nbest:
        result = results[key][search]
        assert isinstance(result, list)
        return result

    rows = (
        {
            "id": key,
            "hypotheses": [{"text": text, "score": score} for text, score in nbest(key, "")],
        }
        for key in results
    )
    write_json_lines(out / nbest_file(split), rows)
    for search in (*others, ""):  # the main one last: to the engines, its file means done
        best_texts = {key: nbest(key, search)[0][0] for key in results}
        write_transcripts(out / hypothesis_file(split, search), best_texts)


def write_audio_lists(out: Path, split: str, results: Results, settings: DecodingSettings) -> None:
    """List each search's audio, by paths relative to the list."""
    for search in (*settings.also, ""):
        listing, rows = out / hypothesis_file(split, search), []
        for key, by_search in results.items():
            result = by_search[search]
            assert isinstance(result, dict)
            row = {"id": key, **result}
            for column in row.keys() & AUDIO_COLUMNS:
                file = out / audio_folder(split, search) / str(row[column])
                row[column] = file.relative_to(listing.parent).as_posix()
            rows.append(row)
        write_json_lines(listing, rows)
