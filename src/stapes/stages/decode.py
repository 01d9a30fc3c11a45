"""Transcribe, translate, score or speak prepared sets with a bundle, as SPLIT.hyp files."""

import logging
from argparse import ArgumentParser, Namespace
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from stapes.config import named_models
from stapes.corpus.manifest import (
    Utterance,
    read_split,
    read_summary,
    require_audio,
    require_waveforms,
    split_digests,
)
from stapes.digests import digest, file_digest
from stapes.files import write_json, write_json_lines
from stapes.pipeline.graph import DECODED, audio_folder, hypothesis_file
from stapes.pipeline.named import content_digest
from stapes.pipeline.shards import WHOLE, gather, shard_file
from stapes.pipeline.stored import load_stored
from stapes.scoring.normalisation import choose, write_record
from stapes.scoring.transcripts import write_transcripts
from stapes.search.config import BeamSettings, DecodingSettings
from stapes.stages.options import add_paths, add_recipe, add_sharding, recipe_for
from stapes.text.config import TextSettings
from stapes.text.normalise import Normaliser

log = logging.getLogger(__name__)

Splits = Mapping[str, Sequence[Utterance]]
Found = Mapping[
    str, Mapping[str, Any]
]  # by utterance and search: an n-best list, or a row of audio
MADE_AUDIO = "[0-9]" * 5 + "*-*.wav"


def add_arguments(parser: ArgumentParser) -> None:
    add_paths(parser, "model", "data", out=("DIR", "where the hypotheses go"))
    parser.add_argument(
        "--splits", nargs="+", default=["dev", "test"], metavar="NAME", help="default: dev test"
    )
    add_recipe(parser, default=None)
    add_sharding(parser)


def run(options: Namespace) -> None:
    recipe = recipe_for("decode", options)
    settings, write = recipe.decode, _write_audio_lists if recipe.speaks else _write_texts
    splits = {split: read_split(options.data, split) for split in options.splits}
    found: Mapping[str, Found]
    if options.gather:
        records = gather(options.out, options.gather, _subject(options, settings, splits))
        found = {s: {k: own for r in records for k, own in r["found"][s].items()} for s in splits}
    else:
        found = _decode(options, settings, splits)
    if options.shard:
        record = {"subject": _subject(options, settings, splits), "found": found}
        write_json(shard_file(options.out, *options.shard), record)
        return
    model_text = load_stored(options.model).prepare.text.model_dump(exclude={"lexicon"})
    for split, utterances in splits.items():
        for stale in options.out.glob(hypothesis_file(split, "*")):
            stale.unlink()
        write(options.out, split, {u.id: found[split][u.id] for u in utterances}, settings)
        if not recipe.speaks:
            files = [options.out / hypothesis_file(split, name) for name in ("", *settings.also)]
            write_record(options.out, split, model_text, files)
        log.info("Decoded %d %s utterances", len(utterances), split)


def _write_texts(out: Path, split: str, found: Found, settings: DecodingSettings) -> None:
    rows = (
        {"id": key, "hypotheses": [{"text": text, "score": score} for text, score in own[""]]}
        for key, own in found.items()
    )
    write_json_lines(out / DECODED / f"{split}.nbest.jsonl", rows)
    for name in (*settings.also, ""):  # the engines watch the last
        texts = {key: own[name][0][0] for key, own in found.items()}
        write_transcripts(out / hypothesis_file(split, name), texts)


def _write_audio_lists(out: Path, split: str, found: Found, settings: DecodingSettings) -> None:
    """Each path is relative to its list. What earlier settings made is removed."""
    stale = {
        file for name in ("", "*") for file in out.glob(f"{audio_folder(split, name)}/{MADE_AUDIO}")
    }
    for name in (*settings.also, ""):
        listing, rows = out / hypothesis_file(split, name), []
        for key, own in found.items():
            files = {
                k: out / audio_folder(split, name) / own[name][k]
                for k in ("audio", "input")
                if k in own[name]
            }
            stale -= set(files.values())
            paths = {k: file.relative_to(listing.parent).as_posix() for k, file in files.items()}
            rows.append({"id": key, **own[name], **paths})
        write_json_lines(listing, rows)
    for file in stale:
        file.unlink()


def _decode(options: Namespace, settings: DecodingSettings, splits: Splits) -> dict[str, Found]:
    from stapes.bundle import Bundle
    from stapes.inference.audio_sets import AudioDecoder
    from stapes.inference.inputs import best_device
    from stapes.inference.sets import decode_set

    bundle, shard = Bundle.load(options.model), options.shard or WHOLE
    bundle.model.to(best_device())
    splits = _as_model_reads(splits, bundle.blueprint.recipe.prepare.text, options.data)
    if bundle.blueprint.recipe.speaks:
        require_waveforms(options.data)
        make = AudioDecoder(bundle, settings)
        return {split: make(own, split, options.out, shard) for split, own in splits.items()}
    if bundle.blueprint.recipe.hears:
        require_audio(options.data)
    has_audio = any(utterances and utterances[0].matrix is None for utterances in splits.values())
    if has_audio and isinstance(settings, BeamSettings):
        bundle.require_audio(settings)
    searches = bundle.searches(settings)
    return {
        split: decode_set(bundle, searches, utterances, shard, f"Decoding {split}")
        for split, utterances in splits.items()
    }


def _as_model_reads(splits: Splits, settings: TextSettings, data: Path) -> Splits:
    """The texts, normalised as the model's were, if the corpus was prepared otherwise."""
    corpus = read_summary(data).get("text", {})
    if not choose(settings.model_dump(), corpus, stated={}).references:
        return splits
    normalise = Normaliser(settings)
    return {
        split: [replace(utterance, text=normalise(utterance.text)) for utterance in utterances]
        for split, utterances in splits.items()
    }


def _subject(options: Namespace, settings: DecodingSettings, splits: Splits) -> str:
    files = sorted(path for path in options.model.iterdir() if path.is_file())
    audio = {split: split_digests(options.data, split) for split in splits}
    digests = [*map(file_digest, files), *settings.file_digests()]
    named = named_models(settings, ("decode",))
    digests += [content_digest(".".join(key), name, mark) for key, name, mark in named]
    return digest(digests, settings.model_dump(mode="json"), audio)
