"""Migrating the runs of Stapes 0.1, which have a key and no record.

Such a run's folder is named by its key: a digest of its settings, and of the decoded samples and
the labels of its manifests. Migrating it has three steps:

1. Compute the key again from each candidate set of manifests, to prove which the run began with.
2. Check that those manifests came from the source files that are requested today.
3. Save today's request as the run's record.

The keys, checksums and defaults in this module reproduce those of Stapes 0.1. Do not update them
when the rest of the code changes.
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
from safetensors import SafetensorError, safe_open

from stapes.audio.cmvn import CmvnStatistics
from stapes.audio.store import INDEX as FEATURES_INDEX
from stapes.audio.store import FeatureStore
from stapes.batching.libraries import libraries
from stapes.config import build_stored, named_models
from stapes.config.assignments import read_assignments
from stapes.corpus.config import SPLITS
from stapes.corpus.manifest import REJECTED, SUMMARY, Utterance, read_split, read_summary
from stapes.corpus.manifest import split_digests as digests_of
from stapes.errors import StapesError
from stapes.io.digests import digest, digest_each, file_digest
from stapes.io.files import read_json, read_json_lines
from stapes.io.layout import INDEX, RECIPE, WEIGHTS
from stapes.io.text_files import read_text
from stapes.io.yaml import YAMLError, parse_yaml
from stapes.recipe import Recipe
from stapes.recipe import origin as origins
from stapes.recipe.origin import FIRST_MANIFESTS, Origin, split_digest
from stapes.recipe.stored import load_stored
from stapes.runs.definition import RunDefinition, training_origin
from stapes.runs.drift import SAME_SECONDS
from stapes.runs.inputs import InputPaths, are_features_of, keep_inputs, kept_data
from stapes.runs.record import Parts, Record
from stapes.text.vocabulary import INDEX as VOCABULARY_INDEX
from stapes.text.vocabulary import Vocabulary
from stapes.training import run_folder

log = logging.getLogger(__name__)

Json = dict[str, JsonValue]

NOT_IN_KEY = ("processes", "workers", "rehearse", "keep", "checkpoint", "job", "log")  # of `train`
# A model that did not use these sections did not store them, but its key had these defaults.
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
    """A candidate for the manifests that a run began with."""

    folder: Path
    digests: dict[str, str]  # by split, as they went into a key


def unlinked_runs(runs_folder: Path) -> list[Path]:
    """The runs that are not yet linked to a corpus's source files, and so may need migrating.

    They have no record, or one that identifies their data only by its content.
    """
    folders = sorted(file.parents[1] for file in runs_folder.glob(f"[!.]*/inputs/{RECIPE}"))
    return [
        folder
        for folder in folders
        if not (folder / run_folder.REQUEST).exists() or _knows_no_sources(Record.load(folder))
    ]


def _knows_no_sources(record: Record) -> bool:
    return all(origin.is_unknown for origin in record.origins["prepare"])


def migrate(
    run: Path, definition: RunDefinition, ignoring: Collection[str]
) -> tuple[Record, dict[str, str]]:
    """Work out the record of an unlinked run, and save it if the run matches the request.

    Args:
        run: The run's folder.
        definition: Today's request.
        ignoring: Dotted keys in which the run may differ, and still count as matching.

    Returns:
        The record, and its `Request.differences`. For a run that does not match, the record is only
            a guess. It is not saved, so the run stays as it is until a request matches it.
    """
    request = definition.request
    stored = _stored_settings(run)
    if stored["family"] != definition.recipe.family:
        other = Origin(settings={"family": stored["family"]}, chosen=["family"])
        record = _record_of(request.parts | {"train": other})
        return record, request.differences(record)

    recipe = load_stored(run / "inputs")
    has_record = (run / run_folder.REQUEST).exists()
    parts = Record.load(run).first if has_record else _stated_parts(recipe, request.parts)
    as_today = {
        part: request.parts[part]
        for part in parts.keys() & {"prepare", "cmvn", "vocab"}
        if not has_record or parts[part].is_unknown
    }
    differences = request.differences(record := _record_of(parts | as_today))
    if differences.keys() - ignoring:
        return record, differences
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
        keep_inputs(paths, run)
        log.info("Migrated the run in %s, which Stapes 0.1 wrote", run)
    # Leave out today's content and revisions: `finding` decides whether they outdate the run.
    linked = {part: origin.adding(made="", revisions={}) for part, origin in as_today.items()}
    request.note_in(record, linked)
    record.save(run)
    return record, differences


def _stored_settings(run: Path) -> Json:
    file = run / "inputs" / RECIPE
    with suppress(YAMLError):
        stored = parse_yaml(read_text(file))
        if isinstance(stored, dict) and stored.keys() >= {"family", "train"}:
            return stored
    raise StapesError(f"{file}: is damaged. Restore it, or move the run out of {run.parent}.")


def _record_of(parts: Parts) -> Record:
    return Record(origins={part: [origin] for part, origin in parts.items()})


def _stated_parts(recipe: Recipe, today: Parts) -> Parts:
    """A first guess at a run's parts: its stored settings, and for all else today's origins.

    Recomputing the key will show whether that guess is right.
    """
    parts = {part: origin.adding(revisions={}) for part, origin in today.items() if "." not in part}
    sounds = today["train"].sources
    parts["train"] = training_origin(recipe, Origin.stored).adding(sources=sounds)
    if recipe.spec.uses_features:
        parts["features"] = Origin.stored({"features": recipe.features})
    for key, _, _ in named_models(recipe):
        parts[".".join(key)] = today.get(".".join(key), Origin())
    return parts


def _manifests_of(
    run: Path, stored: Json, recipe: Recipe, today: RunDefinition
) -> Manifests | None:
    """The manifests that reproduce the run's key, given today's noise files and named models."""
    if (run / run_folder.REQUEST).exists():
        kept = kept_data(run)
        return _manifests_in(kept, today.inputs.splits) if kept else None
    settings = _settings_in_key(stored, recipe)
    others: dict[str, Collection[str]] = {"vocab": [Vocabulary.load(run / "inputs").digest]}
    if recipe.spec.uses_features:
        others["cmvn"] = {*map(file_digest, _cmvn_files(run, today)), today.inputs.digests["cmvn"]}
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
    """A run's settings in the form that went into its key."""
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
    return {
        name: tree[name]
        for name in (*names, "features" if recipe.spec.uses_features else "prepare")
    }


def _bundle_digests(bundle: Path, runs_folder: Path) -> set[str]:
    """The digests that a named bundle may have had in a key.

    That digest covered the bundle's recipe too. If the bundle has been written again since, the old
    recipe is still in the folder of the run that trained it.
    """
    key = str(read_json(bundle / INDEX).get("provenance", {}).get("key", "")).partition("-")[0]
    folders = [bundle, bundle.parent / "train" / "inputs", *runs_folder.glob(f"{key}*/inputs")]
    weights = file_digest(bundle / WEIGHTS)
    return {digest([weights, *map(file_digest, sorted(f.glob("*.yaml")))]) for f in folders}


def _shared_outputs(stage: str, output: str, today: RunDefinition) -> list[Path]:
    """Every output of a shared stage that Snakemake or DVC has left beside the runs folder."""
    return sorted(today.runs.parent.glob(f"shared/{stage}-*/{output}"))


def _cmvn_files(run: Path, today: RunDefinition) -> list[Path]:
    """The CMVN files that a run may have used. Its own copy is last, as it lacks the speakers."""
    return [*_shared_outputs("cmvn", "cmvn.json", today), run / "inputs" / "cmvn.json"]


def _candidates(run: Path, today: RunDefinition) -> Iterator[Manifests]:
    """Yield every set of manifests that the run may have begun with."""
    data, splits = today.inputs.paths.data, today.inputs.splits
    beside = (summary.parent for summary in sorted(today.runs.parent.glob(f"*/{SUMMARY}")))
    folders = [data, data / FIRST_MANIFESTS, *_shared_outputs("prepare", "data", today), *beside]
    for folder in filter(None, [*folders, kept_data(run)]):
        if (folder / SUMMARY).is_file() and read_summary(folder)["splits"].keys() >= set(splits):
            yield _manifests_in(folder, splits)
    # The originals may be gone. Try today's manifests, with the checksums that 0.1 would compute.
    for whole_files in (True, False):
        yield Manifests(data, {split: _former_digest(data, split, whole_files) for split in splits})


def _manifests_in(folder: Path, splits: Collection[str]) -> Manifests:
    return Manifests(folder, {split: split_digest(folder, split) for split in splits})


@cache
def _former_digest(data: Path, split: str, whole_files: bool) -> str:
    """The digest that Stapes 0.1 would have given this split.

    A manifest does not say whether an utterance that starts at 0 was a whole file or a segment of
    one. `whole_files` says which to assume.
    """

    def checksum(utterance: Utterance) -> str:
        whole = whole_files and not utterance.start
        return _former_checksum(utterance, whole) or utterance.checksum

    audio = digest_each(f"{u.id} {checksum(u)}" for u in read_split(data, split))
    return digest(audio, digests_of(data, split)["labels"])


def _former_checksum(utterance: Utterance, whole_file: bool = False) -> str:
    """An utterance's checksum in Stapes 0.1, or an empty string if libsndfile cannot read it.

    That release decoded with libsndfile every file that libsndfile could open.
    """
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
    """Whether a better reading of the same sources explains every change in today's manifests."""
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
    """Whether both come from one row of the corpus. A file may now be decoded further."""
    is_whole_now = not now.start and now.duration > former.duration
    return (
        _has_same_text(former.text, now.text)
        and _has_same_text(former.translation, now.translation)
        and abs(former.start - now.start) <= SAME_SECONDS
        and (is_whole_now or abs(former.duration - now.duration) <= SAME_SECONDS)
        and (former.checksum == now.checksum or _has_same_audio(former, now))
    )


def _has_same_text(former: str, now: str) -> bool:
    """Compare only letters and digits: punctuation and spaces are normalised differently now."""
    return [*filter(str.isalnum, former)] == [*filter(str.isalnum, now)]


def _has_same_audio(former: Utterance, now: Utterance) -> bool:
    return not former.audio or former.checksum == _former_checksum(replace(former, audio=now.audio))


def _was_asked_otherwise(stage: str, output: Path, today: RunDefinition) -> bool:
    """Whether an old output was made with other settings than today's.

    That is known only if Snakemake or DVC made it, and left its settings file beside it.
    """
    receipt = output.parent / "settings" / f"{stage}.yaml"
    if not receipt.is_file() or today.request.parts[stage].is_unknown:
        return False
    section = getattr(build_stored(type(today.recipe), read_assignments(receipt)), stage)
    former = Origin.stored({stage: section}).adding(sources=today.request.parts[stage].sources)
    return bool(today.request.differences(_record_of(today.request.parts | {stage: former})))


def _inputs_of(run: Path, data: Path, today: RunDefinition) -> InputPaths:
    """Find the features, CMVN statistics and vocabulary that the run began with."""
    current = today.inputs.paths
    paths = InputPaths(data, None, None, current.vocab and run / "inputs", current.bundles)
    if not today.inputs.store:
        return paths
    stores = [
        FeatureStore(index.parent)
        for index in _shared_outputs("features", f"features/{FEATURES_INDEX}", today)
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
    cmvn = next(file for file in _cmvn_files(run, today) if _without_speakers(file) == overall)
    return replace(paths, features=features, cmvn=cmvn)


def _without_speakers(file: Path) -> str:
    return replace(CmvnStatistics.load(file), speakers={}).digest


def _differing_inputs(paths: InputPaths, recipe: Recipe, today: RunDefinition) -> dict[str, str]:
    """Describe the run's vocabulary and CMVN statistics if they differ from today's, by part.

    A difference does not count if the settings are the same, so that only the manifests explain it.
    """
    asked, differing = today.request.parts, {}
    if paths.vocab and (known := Vocabulary.load(paths.vocab).digest) != asked["vocab"].made:
        learnt = [
            index.parent
            for index in _shared_outputs("vocab", f"vocab/{VOCABULARY_INDEX}", today)
            if Vocabulary.load(index.parent).digest == known
        ]
        if asked["vocab"].sources or all(_was_asked_otherwise("vocab", v, today) for v in learnt):
            differing["vocab"] = "the vocabulary"
    if paths.cmvn and CmvnStatistics.load(paths.cmvn).digest != asked["cmvn"].made:
        is_alike = recipe.cmvn == today.recipe.cmvn and not asked["cmvn"].sources
        if not is_alike or _was_asked_otherwise("cmvn", paths.cmvn, today):
            differing["cmvn"] = "the CMVN statistics"
    return differing


def _resolved(run: Path, recipe: Recipe) -> Json:
    """What `train.precision=auto` came to: the last word of the checkpoint's hardware setup."""
    try:
        with safe_open(run / run_folder.CHECKPOINT, "numpy") as checkpoint:
            setup = json.loads(checkpoint.metadata()["state"])["setup"]
    except (SafetensorError, OSError):
        return {}
    return {"train.precision": setup.split()[-1]} if recipe.train.precision == "auto" else {}
