"""Transcribe, translate or score prepared sets with a bundle, as SPLIT.hyp files."""

import logging
from argparse import ArgumentParser, Namespace
from pathlib import Path

from stapes.config import named_models
from stapes.corpus.manifest import Manifest, read_split, require_audio, split_digests
from stapes.files import digest, file_digest, write_json, write_json_lines
from stapes.pipeline.graph import SEARCHES, hypothesis_file
from stapes.pipeline.named import content_digest
from stapes.pipeline.shards import Shard, gather, shard_file
from stapes.scoring.transcripts import write_transcripts
from stapes.search.config import DecodingSettings
from stapes.stages.options import add_paths, add_recipe, add_sharding, recipe_for

log = logging.getLogger(__name__)

Splits = dict[str, Manifest]
Found = dict[str, dict[str, list[tuple[str, float]]]]  # by utterance and search: texts and scores


def add_arguments(parser: ArgumentParser) -> None:
    add_paths(parser, "model", "data", out=("DIR", "where the hypotheses go"))
    parser.add_argument(
        "--splits", nargs="+", default=["dev", "test"], metavar="NAME", help="default: dev test"
    )
    add_recipe(parser, default=None)
    add_sharding(parser)


def run(options: Namespace) -> None:
    settings = recipe_for("decode", options).decode
    splits = {split: read_split(options.data, split) for split in options.splits}
    if options.gather:
        records = gather(options.out, options.gather, _subject(options, settings, splits))
        found = {s: {k: own for r in records for k, own in r["found"][s].items()} for s in splits}
    else:
        found = _decode(options, settings, splits)
    if options.shard:
        record = {"subject": _subject(options, settings, splits), "found": found}
        write_json(shard_file(options.out, *options.shard), record)
        return
    for split, utterances in splits.items():
        _write(options.out, split, {u.id: found[split][u.id] for u in utterances}, settings)
        log.info("Decoded %d %s utterances", len(utterances), split)


def _write(out: Path, split: str, found: Found, settings: DecodingSettings) -> None:
    rows = (
        {"id": key, "hypotheses": [{"text": text, "score": score} for text, score in own[""]]}
        for key, own in found.items()
    )
    write_json_lines(out / SEARCHES / f"{split}.nbest.jsonl", rows)
    for stale in out.glob(hypothesis_file(split, "*")):
        stale.unlink()
    for name in (*settings.also, ""):  # the engines watch the last
        texts = {key: own[name][0][0] for key, own in found.items()}
        write_transcripts(out / hypothesis_file(split, name), texts)


def _decode(options: Namespace, settings: DecodingSettings, splits: Splits) -> dict[str, Found]:
    from stapes.bundle import Bundle
    from stapes.inference.inputs import best_device
    from stapes.inference.sets import decode_set

    bundle = Bundle.load(options.model)
    if bundle.blueprint.recipe.hears:
        require_audio(options.data)
    bundle.model.to(best_device())
    searches, shard = bundle.searches(settings), options.shard or Shard(1, 1)
    return {
        split: decode_set(bundle, searches, utterances, shard, f"Decoding {split}")
        for split, utterances in splits.items()
    }


def _subject(options: Namespace, settings: DecodingSettings, splits: Splits) -> str:
    files = sorted(path for path in options.model.iterdir() if path.is_file())
    audio = {split: split_digests(options.data, split) for split in splits}
    digests = [*map(file_digest, files), *settings.file_digests()]
    digests += [content_digest("decode.lm", name, mark) for _, name, mark in named_models(settings)]
    return digest(digests, settings.model_dump(mode="json"), audio)
