"""Migrating the runs of Stapes 0.1, which have a key and no record.

Their key was a digest of the settings, and of the decoded samples and labels of the manifests. It
is computed once more, to prove which manifests a run began with. If those came from the sources
that are asked for today, the run gets today's request as its record. So all that is said here of
keys, checksums and defaults is as it was in that release, and must not follow the code.
"""

import hashlib
import json
import logging
import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
import soundfile
from pydantic import JsonValue
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from safetensors import SafetensorError, safe_open

from stapes.assignments import read_assignments
from stapes.audio.cmvn import CmvnStatistics
from stapes.audio.store import INDEX as FEATURES_INDEX
from stapes.audio.store import FeatureStore
from stapes.batching.libraries import libraries
from stapes.bundle_files import INDEX, RECIPE, WEIGHTS
from stapes.config import build_stored, named_models
from stapes.corpus.config import SPLITS
from stapes.corpus.manifest import REJECTED, SUMMARY, Utterance, read_split, read_summary
from stapes.corpus.manifest import split_digests as digests_of
from stapes.digests import digest, digest_each, file_digest
from stapes.errors import StapesError
from stapes.files import read_json, read_json_lines
from stapes.job.definition import RunDefinition, training_origin
from stapes.job.drift import SAME_SECONDS
from stapes.job.inputs import InputPaths, are_features_of, keep, kept_data
from stapes.job.record import Parts, Record
from stapes.pipeline import origin as origins
from stapes.pipeline.origin import FIRST_MANIFESTS, Origin, split_digest
from stapes.pipeline.recipe import Recipe
from stapes.pipeline.stored import load_stored
from stapes.text.vocabulary import INDEX as VOCABULARY_INDEX
from stapes.text.vocabulary import Vocabulary
from stapes.text_files import read_text
from stapes.training import runs

log = logging.getLogger(__name__)

Json = dict[str, JsonValue]

NOT_IN_KEY = ("processes", "workers", "rehearse", "keep", "checkpoint", "job", "log")  # of `train`
# A model that had no use for these sections stored none, and had their defaults in its key.
DEFAULTS = json.loads(r"""{
"prepare": {"train": [], "dev": [], "test": [], "also": {}, "more_text": [], "plain": {"unit":
  "auto", "heading": "(chapter|book|part|volume) ([0-9]+|[ivxlc]+)\\.?|#+ .+|=[= ]* .+ [= ]*="},
  "suffixes": ["src", "tgt"], "reverse": false, "columns": {}, "allow_pipes": false,
  "kaldi_features": false, "untranscribed": false, "trust_durations": false, "trim_db": 0.0,
  "max_seconds": 600.0, "max_clipped_share": 0.05, "max_rejected_share": 0.5, "dev_share": 0.05,
  "test_share": 0.1, "hold_out": "speakers", "seed": 0},
"augment": {"speed": 0.0, "pitch": 0.0, "volume_db": 0.0, "reverb": {"folder": "", "chance": 0.5},
  "noise": {"folder": "", "chance": 0.5, "snr_db": [5.0, 20.0]}, "babble": {"chance": 0.0,
  "snr_db": [13.0, 20.0]}, "steady": {"chance": 0.0, "level_db": [-80.0, -20.0], "tilt_db": 0.0},
  "lowest_rate": 0, "a_law": 0.0, "mu_law": 0.0, "codec": 0.0, "tempo": 0.0, "warp": 0.0,
  "hiss": 0.0, "hiss_db": 17.0, "colour_db": 0.0, "frequency_masks": 0, "frequency_width": 15,
  "time_masks": 0, "time_masks_per_second": 0.0, "time_width": 15, "time_share": 0.2}}""")


@dataclass(frozen=True)
class Manifests:
    """Some that a run may have begun with."""

    folder: Path
    digests: dict[str, str]  # by split, as they went into a key


def unlinked_runs(runs_folder: Path) -> list[Path]:
    """Those with no record, and those whose record knows their data by its content alone."""
    folders = sorted(file.parents[1] for file in runs_folder.glob(f"[!.]*/inputs/{RECIPE}"))
    return [
        folder
        for folder in folders
        if not (folder / runs.REQUEST).exists() or _knows_no_sources(Record.load(folder))
    ]


def _knows_no_sources(record: Record) -> bool:
    return all(origin.is_unknown for origin in record.origins["prepare"])


def migrate(
    run: Path, definition: RunDefinition, ignoring: Collection[str]
) -> tuple[Record, dict[str, str]]:
    """The run's record, and how it differs from the request.

    The record is saved only if it differs in nothing but the settings in `ignoring`. For another
    run it is no more than a guess, and the run stays as it is until it is asked for.
    """
    request = definition.request
    stored = _stored_settings(run)
    if stored["family"] != definition.recipe.family:
        other = Origin(settings={"family": stored["family"]}, chosen=["family"])
        record = _record_of(request.parts | {"train": other})
        return record, request.differences(record)

    recipe = load_stored(run / "inputs")
    has_record = (run / runs.REQUEST).exists()
    parts = Record.load(run).first if has_record else _stated_parts(recipe, request.parts)
    as_today = {
        part: request.parts[part]
        for part in parts.keys() & {"prepare", "cmvn", "vocab"}
        if not has_record or parts[part].is_unknown
    }
    apart = request.differences(record := _record_of(parts | as_today))
    if apart.keys() - ignoring:
        return record, apart
    manifests = _manifests_of(run, stored, recipe, definition)
    if not (manifests and _are_from_same_sources(manifests, definition)):
        return record, {"the corpus": "its data, or in a model that it names"}
    paths = _inputs_of(run, manifests.folder, definition)
    differing = _differing_inputs(paths, recipe, definition)
    if differing := {part: words for part, words in differing.items() if part in as_today}:
        return record, differing

    if has_record:
        record = Record.load(run)
    else:
        used = digest([manifests.digests[split] for split in definition.inputs.splits])
        parts["prepare"] = Origin.unknown(used)
        if paths.vocab:
            parts["vocab"] = Origin.unknown(Vocabulary.load(paths.vocab).digest)
        if paths.cmvn:
            parts["cmvn"] = Origin.unknown(CmvnStatistics.load(paths.cmvn).digest)
        record = _record_of(parts)
        record.resolved = _resolved(run, recipe)
        keep(paths, run)
        log.info("Migrated the run in %s, which Stapes 0.1 wrote", run)
    # Whether today's manifests and revisions outdate the run is left for whoever chooses one.
    linked = {part: origin.adding(made="", revisions={}) for part, origin in as_today.items()}
    request.note_in(record, linked)
    record.save(run)
    return record, apart


def _stored_settings(run: Path) -> Json:
    file = run / "inputs" / RECIPE
    with suppress(YAMLError):
        stored = YAML(typ="safe", pure=True).load(read_text(file))
        if isinstance(stored, dict) and stored.keys() >= {"family", "train"}:
            return stored
    raise StapesError(f"{file}: is damaged. Restore it, or move the run out of {run.parent}.")


def _record_of(parts: Parts) -> Record:
    return Record(origins={part: [origin] for part, origin in parts.items()})


def _stated_parts(recipe: Recipe, today: Parts) -> Parts:
    """The settings are the run's. The key will show whether the rest is as today."""
    parts = {part: origin.adding(revisions={}) for part, origin in today.items() if "." not in part}
    sounds = today["train"].sources
    parts["train"] = training_origin(recipe, Origin.stored).adding(sources=sounds)
    if recipe.hears:
        parts["features"] = Origin.stored({"features": recipe.features})
    for key, _, _ in named_models(recipe):
        parts[".".join(key)] = today.get(".".join(key), Origin())
    return parts


def _manifests_of(
    run: Path, stored: Json, recipe: Recipe, today: RunDefinition
) -> Manifests | None:
    """Those that give the run's key, with today's noises and named models."""
    if (run / runs.REQUEST).exists():
        kept = kept_data(run)
        return _manifests_in(kept, today.inputs.splits) if kept else None
    settings = _settings_in_key(stored, recipe)
    others: dict[str, Collection[str]] = {"vocab": [Vocabulary.load(run / "inputs").digest]}
    if recipe.hears:
        others["cmvn"] = {*map(file_digest, _statistics(run, today)), today.inputs.digests["cmvn"]}
    if today.request.parts["train"].sources:
        folders = libraries(today.recipe.augment)
        sizes = [[(file.name, file.stat().st_size) for file in files] for files in folders]
        others["sounds"] = [digest(list(map(digest, sizes)))]
    for setting, origin in today.request.parts.items():
        if bundle := today.inputs.paths.bundles.get(setting):
            others[setting] = _bundle_digests(bundle, today.runs)
        elif "." in setting:
            others[setting] = [origin.made]
    for manifests in _candidates(run, today):
        for values in product(*others.values()):
            inputs = manifests.digests | dict(zip(others, values, strict=True))
            if digest(settings, inputs) == run.name.partition("-")[0]:
                return manifests
    return None


def _settings_in_key(stored: Json, recipe: Recipe) -> Json:
    tree = json.loads(json.dumps(DEFAULTS | stored))
    tree["prepare"] = DEFAULTS["prepare"] | {"text": tree["prepare"]["text"] | {"lexicon": ""}}
    for (*sections, name), _, _ in named_models(recipe):
        section = tree
        for step in sections:
            section = section[step]
        section[name] = ""
    tree["train"] = {key: value for key, value in tree["train"].items() if key not in NOT_IN_KEY}
    del tree["augment"]["noise"]["folder"], tree["augment"]["reverb"]["folder"]
    names = ("family", "model", "loss", "batch", "augment", "train")
    return {name: tree[name] for name in (*names, "features" if recipe.hears else "prepare")}


def _bundle_digests(bundle: Path, runs_folder: Path) -> set[str]:
    """A bundle was known by its recipe too. If it was written anew, its run still has the old."""
    key = str(read_json(bundle / INDEX).get("provenance", {}).get("key", "")).partition("-")[0]
    folders = [bundle, bundle.parent / "train" / "inputs", *runs_folder.glob(f"{key}*/inputs")]
    weights = file_digest(bundle / WEIGHTS)
    return {digest([weights, *map(file_digest, sorted(f.glob("*.yaml")))]) for f in folders}


def _left_by(stage: str, output: str, today: RunDefinition) -> list[Path]:
    """The stage's outputs where the engines put them."""
    return sorted(today.runs.parent.glob(f"shared/{stage}-*/{output}"))


def _statistics(run: Path, today: RunDefinition) -> list[Path]:
    """The run's own copy lacks the speakers."""
    return [*_left_by("cmvn", "cmvn.json", today), run / "inputs" / "cmvn.json"]


def _candidates(run: Path, today: RunDefinition) -> Iterator[Manifests]:
    data, splits = today.inputs.paths.data, today.inputs.splits
    beside = (summary.parent for summary in sorted(today.runs.parent.glob(f"*/{SUMMARY}")))
    folders = [data, data / FIRST_MANIFESTS, *_left_by("prepare", "data", today), *beside]
    for folder in filter(None, [*folders, kept_data(run)]):
        if (folder / SUMMARY).is_file() and read_summary(folder)["splits"].keys() >= set(splits):
            yield _manifests_in(folder, splits)
    for whole_files in (True, False):  # they are gone, so today's must stand in for them
        yield Manifests(data, {split: _former_digest(data, split, whole_files) for split in splits})


def _manifests_in(folder: Path, splits: Collection[str]) -> Manifests:
    return Manifests(folder, {split: split_digest(folder, split) for split in splits})


@cache
def _former_digest(data: Path, split: str, whole_files: bool) -> str:
    """A manifest does not say whether its utterances were asked for as files or as segments."""

    def checksum(utterance: Utterance) -> str:
        whole = whole_files and not utterance.start
        return _former_checksum(utterance, whole) or utterance.checksum

    audio = digest_each(f"{u.id} {checksum(u)}" for u in read_split(data, split))
    return digest(audio, digests_of(data, split)["labels"])


def _former_checksum(utterance: Utterance, whole_file: bool = False) -> str:
    """Of the samples as libsndfile gives them, which read all that it could. Else empty."""
    if not utterance.rate or utterance.member:
        return ""
    try:
        with soundfile.SoundFile(os.fsencode(utterance.audio)) as sound:
            rate = sound.samplerate
            if first := min(round(utterance.start * rate), sound.frames):
                sound.seek(first)
            count = sound.frames if whole_file else round(utterance.duration * rate)
            channels = sound.read(min(count, sound.frames - first), "float32", always_2d=True)
    except (soundfile.LibsndfileError, TypeError):
        return ""
    if utterance.channel is None and channels.shape[1] > 1:
        samples = channels.mean(1)
    else:
        samples = np.take(channels, utterance.channel or 0, axis=1, mode="clip")
    return hashlib.sha256(b"%d " % rate + samples.tobytes()).hexdigest()[:16]


def _are_from_same_sources(manifests: Manifests, today: RunDefinition) -> bool:
    """Whether all that sets today's manifests apart can come from reading the sources better."""
    former, data = manifests.folder, today.inputs.paths.data
    if former == data or manifests.digests.items() <= today.inputs.digests.items():
        return True
    if today.request.parts["prepare"].is_unknown:
        return False
    former_text, text = (read_summary(folder).get("text", {}) for folder in (former, data))
    asked = today.request.parts["prepare"].settings  # `text` has them as they were applied
    if any(v not in (text.get(k), asked.get(f"prepare.text.{k}")) for k, v in former_text.items()):
        return False
    if _was_asked_otherwise("prepare", former, today):
        return False
    splits = {*SPLITS, *today.inputs.splits}
    before, now = ({u.id: u for s in splits for u in read_split(f, s)} for f in (former, data))
    rejected_before, rejected = (
        {row["id"] for row in read_json_lines(folder / REJECTED)} for folder in (former, data)
    )
    tested = {u.id for folder in (former, data) for u in read_split(folder, "test")}
    return now.keys() <= before.keys() | rejected_before | tested and all(
        _is_same_row(u, now[key]) if key in now else key in rejected
        for key, u in before.items()
        if key not in tested
    )


def _is_same_row(former: Utterance, now: Utterance) -> bool:
    is_whole_now = not now.start and now.duration > former.duration
    return (
        _has_same_text(former.text, now.text)
        and _has_same_text(former.translation, now.translation)
        and abs(former.start - now.start) <= SAME_SECONDS
        and (is_whole_now or abs(former.duration - now.duration) <= SAME_SECONDS)
        and (former.checksum == now.checksum or _has_same_audio(former, now))
    )


def _has_same_text(former: str, now: str) -> bool:
    """Marks, and the spaces that they became, are cleaned otherwise now."""
    return [*filter(str.isalnum, former)] == [*filter(str.isalnum, now)]


def _has_same_audio(former: Utterance, now: Utterance) -> bool:
    return not former.audio or former.checksum == _former_checksum(replace(former, audio=now.audio))


def _was_asked_otherwise(stage: str, output: Path, today: RunDefinition) -> bool:
    """By the settings that an engine left beside the output, if one made it."""
    receipt = output.parent / "settings" / f"{stage}.yaml"
    if not receipt.is_file() or today.request.parts[stage].is_unknown:
        return False
    section = getattr(build_stored(type(today.recipe), read_assignments(receipt)), stage)
    then = Origin.stored({stage: section}).adding(sources=today.request.parts[stage].sources)
    return bool(today.request.differences(_record_of(today.request.parts | {stage: then})))


def _inputs_of(run: Path, data: Path, today: RunDefinition) -> InputPaths:
    """Where what the run began with still is."""
    given = today.inputs.paths
    paths = InputPaths(data, None, None, given.vocab and run / "inputs", given.bundles)
    if not today.inputs.store:
        return paths
    stores = [
        FeatureStore(index.parent)
        for index in _left_by("features", f"features/{FEATURES_INDEX}", today)
        if not (index.parent / origins.FILE).exists()
    ]
    settings = load_stored(run / "inputs").features
    features = next(
        (
            store.folder
            for store in (*stores, today.inputs.store)
            if store.settings == settings and are_features_of(store, data)
        ),
        None,
    )
    overall = _without_speakers(run / "inputs" / "cmvn.json")
    cmvn = next(file for file in _statistics(run, today) if _without_speakers(file) == overall)
    return replace(paths, features=features, cmvn=cmvn)


def _without_speakers(file: Path) -> str:
    return replace(CmvnStatistics.load(file), speakers={}).digest


def _differing_inputs(paths: InputPaths, recipe: Recipe, today: RunDefinition) -> dict[str, str]:
    """The vocabulary and the statistics may differ as far as the manifests explain."""
    asked, found = today.request.parts, {}
    if paths.vocab and (known := Vocabulary.load(paths.vocab).digest) != asked["vocab"].made:
        learnt = [
            index.parent
            for index in _left_by("vocab", f"vocab/{VOCABULARY_INDEX}", today)
            if Vocabulary.load(index.parent).digest == known
        ]
        if asked["vocab"].sources or all(_was_asked_otherwise("vocab", v, today) for v in learnt):
            found["vocab"] = "the vocabulary"
    if paths.cmvn and CmvnStatistics.load(paths.cmvn).digest != asked["cmvn"].made:
        is_alike = recipe.cmvn == today.recipe.cmvn and not asked["cmvn"].sources
        if not is_alike or _was_asked_otherwise("cmvn", paths.cmvn, today):
            found["cmvn"] = "the CMVN statistics"
    return found


def _resolved(run: Path, recipe: Recipe) -> Json:
    """A checkpoint describes its hardware, and ends that with its precision."""
    try:
        with safe_open(run / runs.CHECKPOINT, "numpy") as checkpoint:
            setup = json.loads(checkpoint.metadata()["state"])["setup"]
    except (SafetensorError, OSError):
        return {}
    return {"train.precision": setup.split()[-1]} if recipe.train.precision == "auto" else {}
