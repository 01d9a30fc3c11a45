"""What a model makes of each utterance of a corpus, kept so that none is audited twice."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from pydantic import TypeAdapter

from stapes.corpus.manifest import Utterance
from stapes.curation.auditing import Opinion, opinion_of
from stapes.curation.hearing import listener_digest, load_timing_model
from stapes.io.console import track
from stapes.io.digests import digest
from stapes.io.files import write_text

WHOLE_SECONDS = 30  # a clip up to this long is heard in one piece, as in training
OPINIONS_IN_FILE = 100  # the most that a kill can cost
STORED = TypeAdapter(dict[str, Opinion])  # by the digest of the utterance's audio and label


def opinions_of(
    utterances: Sequence[Utterance],
    pool: Path,
    model: str,
    language: str,
    search: Mapping[str, object],
) -> list[Opinion]:
    """Each utterance's `opinion_of`. The model is loaded only if the pool lacks one.

    Args:
        utterances: They must have audio.
        pool: The folder that keeps opinions. Several commands can share it.
        model: A bundle or a published model, as for `stapes.load`, like `language`.
        search: Changes to its `decode` section.
    """
    from stapes.recognition.inputs import input_of

    folder = pool / f"audit-{listener_digest(model, (language, sorted(search.items())))}"
    known: dict[str, Opinion] = {}
    for file in folder.glob("[!.]*.json"):
        with suppress(ValueError):  # it is damaged, and its utterances are heard again
            known |= STORED.validate_json(file.read_bytes())
    keys = [digest(utterance.checksum, utterance.text) for utterance in utterances]
    if new := {key: u for key, u in zip(keys, utterances, strict=True) if key not in known}:
        transcriber = load_timing_model(model, language, search)
        transcriber.require_bundle("an audit")
        transcriber.vad, transcriber.max_seconds = False, WHOLE_SECONDS
        unsaved: dict[str, Opinion] = {}
        for count, (key, utterance) in enumerate(track(new.items(), len(new), "Auditing"), 1):
            waveform = input_of(utterance, transcriber.sample_rate)
            known[key] = unsaved[key] = opinion_of(transcriber, waveform, utterance.text, language)
            if len(unsaved) == OPINIONS_IN_FILE or count == len(new):
                write_text(
                    folder / f"{digest([*unsaved])}.json", STORED.dump_json(unsaved).decode()
                )
                unsaved = {}
    return [known[key] for key in keys]
