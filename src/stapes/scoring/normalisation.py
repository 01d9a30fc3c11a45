"""Which of the `prepare.text` settings are applied to texts before they are scored.

A model writes as its training text was normalised, and references that were prepared otherwise
would count every capital and comma against it. So `decode` leaves the model's settings beside its
hypotheses. Settings are plain dictionaries here, as loading `TextSettings` would double the time
that `stapes score` takes to start.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from stapes.digests import file_digest
from stapes.errors import StapesError
from stapes.files import read_json, write_json
from stapes.text.normalise import Normaliser, clean, settled_for

Settings = Mapping[str, str]  # of `prepare.text`, by name

DECODED = "decoded"  # among the outputs of `decode`, and so tracked by both engines
VERSION = 1
# The value of each setting that leaves a text as it is. The others only say how these are done.
UNCHANGED = {"unicode": "NFC", "case": "keep", "punctuation": "keep", "cjk_spaces": "keep"}
UNCHANGED |= {"spell_out": "none", "lexicon": ""}


@dataclass(frozen=True)
class Normalisation:
    references: dict[str, str] = field(default_factory=dict)  # empty: they are only cleaned
    hypotheses: dict[str, str] = field(default_factory=dict)
    language: str = ""  # for a style that ignores case
    source: str = ""  # of the settings: "model", "corpus" or "--set"


def normaliser(settings: Settings, texts: Collection[str]) -> Callable[[str], str]:
    """What applies the settings. The `texts` show whether there is English to spell out."""
    if not settings:
        return clean
    from stapes.text.config import TextSettings

    try:
        return Normaliser(settled_for(texts, TextSettings.model_validate(settings)))
    except ValueError:
        raise StapesError(
            f"the model's normalisation, {dict(settings)}, is not one that this Stapes knows. "
            "Decode and score again."
        ) from None


def choose(model: Settings, corpus: Settings, stated: Settings) -> Normalisation:
    """What brings both sides to one form.

    `model` is what the hypotheses have had, and `corpus` what the references have; each is empty
    if that is not known. What the user has `stated` overrides the model's, and is for both sides.
    """
    if stated:
        wanted = {**model, **stated}
        language = wanted.get("language") or corpus.get("language", "")
        if not _changes(wanted):
            return Normalisation(language=language)
        are_phones = bool(wanted.get("lexicon"))  # the hypotheses, already
        return Normalisation(wanted, {} if are_phones else wanted, language, "--set")
    language = model.get("language") or corpus.get("language", "")
    if not model:
        return Normalisation(language=language)
    # What the corpus has lost cannot be put back, so the hypotheses must lose it too.
    wanted = {**model, **_changes(corpus), **_changes(model), "language": language}
    for_references = wanted if _changes(wanted) != _changes(corpus) else {}
    for_hypotheses = wanted if _changes(wanted) != _changes(model) else {}
    source = "model" if for_references else "corpus" if for_hypotheses else ""
    return Normalisation(for_references, for_hypotheses, language, source)


def _changes(settings: Settings) -> dict[str, str]:
    return {name: settings[name] for name, no in UNCHANGED.items() if settings.get(name, no) != no}


def describe(applied: Normalisation) -> str:
    """A sentence for the user; empty if nothing was applied."""
    if not applied.source:
        return ""
    whose = {"model": "The model's", "corpus": "The corpus's", "--set": "The stated"}
    changes = _changes(applied.references or applied.hypotheses)
    settings = " ".join(f"{name}={value}" for name, value in changes.items())
    sides = [side for side in ("references", "hypotheses") if getattr(applied, side)]
    return (
        f"{whose[applied.source]} normalisation ({settings}) was applied to the "
        f"{' and the '.join(sides)}."
    )


def record_file(results: Path, split: str) -> Path:
    return results / DECODED / f"{split}.normalisation.json"


def write_record(results: Path, split: str, settings: Settings, files: Collection[Path]) -> None:
    """Say that these files of hypotheses come from a model with these settings."""
    digests = sorted({file_digest(file) for file in files})
    record = {"version": VERSION, "text": dict(settings), "hypotheses": digests}
    write_json(record_file(results, split), record)


def recorded_settings(hypotheses: Path) -> Settings:
    """Those of the model that wrote this file. Empty if `decode` did not, or it has changed."""
    folder = hypotheses.absolute().parent
    results = folder.parent if folder.name == DECODED else folder
    if hypotheses.is_file():  # a pipe can be read only once
        for file in sorted(results.glob(str(record_file(Path(), "*")))):
            record = read_json(file, VERSION, {"text": dict, "hypotheses": list})
            if file_digest(hypotheses) in record["hypotheses"]:
                return record["text"]
    return {}
