"""Transcribe prepared sets with a bundle, from their audio, as SPLIT.hyp files."""

import logging
from argparse import ArgumentParser, Namespace

from stapes.config import Settings
from stapes.corpus.manifest import Manifest, read_split, split_digests
from stapes.files import digest, file_digest, write_json
from stapes.pipeline.shards import Shard, gather, shard_file
from stapes.scoring.transcripts import write_transcripts
from stapes.stages.options import add_paths, add_recipe, add_sharding, recipe_for

log = logging.getLogger(__name__)

Splits = dict[str, Manifest]


def add_arguments(parser: ArgumentParser) -> None:
    add_paths(parser, "model", "data", out=("DIR", "where the hypotheses go"))
    parser.add_argument(
        "--splits", nargs="+", default=["dev", "test"], metavar="NAME", help="default: dev test"
    )
    add_recipe(parser)
    add_sharding(parser)


def run(options: Namespace) -> None:
    settings = recipe_for("decode", options).decode
    splits = {split: read_split(options.data, split) for split in options.splits}
    if options.gather:
        records = gather(options.out, options.gather, _subject(options, settings, splits))
        found = {s: {k: text for r in records for k, text in r["texts"][s].items()} for s in splits}
    else:
        found = _decode(options, settings, splits)
    if options.shard:
        record = {"subject": _subject(options, settings, splits), "texts": found}
        write_json(shard_file(options.out, *options.shard), record)
        return
    for split, utterances in splits.items():
        texts = {utterance.id: found[split][utterance.id] for utterance in utterances}
        write_transcripts(options.out / f"{split}.hyp", texts)
        log.info("Decoded %d %s utterances", len(texts), split)


def _decode(options: Namespace, settings: Settings, splits: Splits) -> dict[str, dict[str, str]]:
    from stapes.bundle import Bundle
    from stapes.inference import batches_of, best_device, transcribe_batches

    recogniser = Bundle.load(options.model).recogniser(settings).to(best_device())
    shard = options.shard or Shard(1, 1)
    # Whole batches, so that the number of shards cannot change a rounding.
    return {
        split: transcribe_batches(
            recogniser, shard.pick(batches_of(utterances)), utterances, f"Decoding {split}"
        )
        for split, utterances in splits.items()
    }


def _subject(options: Namespace, settings: Settings, splits: Splits) -> str:
    files = sorted(path for path in options.model.iterdir() if path.is_file())
    audio = {split: split_digests(options.data, split) for split in splits}
    return digest(list(map(file_digest, files)), settings.model_dump(mode="json"), audio)
