"""Choosing the text normalisation that references and hypotheses get before they are scored.

A model writes in the form that its training text was normalised to. References that were prepared
differently would count every capital and comma against it. So `decode` records the model's
`prepare.text` settings beside its hypotheses.

Settings are plain dictionaries here, because importing `TextSettings` would double the time that
`stapes score` takes to start.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from stapes.errors import StapesError
from stapes.io.digests import file_digest
from stapes.io.files import read_json, write_json
from stapes.text.normalise import Normaliser, clean, settled_for

Settings = Mapping[str, str]  # the settings of `prepare.text`, by name

DECODED = "decoded"  # a folder among the outputs of `decode`, so both engines track it
VERSION = 1
# For each setting that can change a text, the value that leaves the text as it is.
UNCHANGED = {"unicode": "NFC", "case": "keep", "punctuation": "keep", "cjk_spaces": "keep"}
UNCHANGED |= {"spell_out": "none", "lexicon": ""}


@dataclass(frozen=True)
class Normalisation:
    """The `prepare.text` settings to apply to each side. A side with none is only cleaned."""

    references: dict[str, str] = field(default_factory=dict)
    hypotheses: dict[str, str] = field(default_factory=dict)
    language: str = ""  # decides the case rules, in a scoring style that ignores case
    source: str = ""  # where the settings came from: "model", "corpus", "--set" or "evaluate"


def normalisation_of(metrics: Mapping[str, object]) -> Normalisation:
    """Return the normalisation that a set's scores record."""
    recorded = metrics.get("normalisation")
    return Normalisation(**recorded) if isinstance(recorded, dict) else Normalisation()


def normaliser(settings: Settings, texts: Collection[str]) -> Callable[[str], str]:
    """Return the function that applies the settings to a text.

    `texts` are the references. They show whether the language is English, whose numbers and
    abbreviations can be spelt out.
    """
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
    """Choose the normalisation that brings references and hypotheses to the same form.

    Args:
        model: The settings that the hypotheses have had already; empty if they are not known.
        corpus: The settings that the references have had already; empty if they are not known.
        stated: What the user gave with `--set`. It overrides the model's, and applies to both
            sides.
    """
    if stated:
        target = {**model, **stated}
        language = target.get("language") or corpus.get("language", "")
        if not changes_in(target):
            return Normalisation(language=language)
        are_phones = bool(target.get("lexicon"))  # then the hypotheses are phones already
        return Normalisation(target, {} if are_phones else target, language, "--set")
    language = model.get("language") or corpus.get("language", "")
    if not model:
        return Normalisation(language=language)
    # What the corpus has lost cannot be put back, so the hypotheses must lose it too.
    target = {**model, **changes_in(corpus), **changes_in(model), "language": language}
    for_references = target if changes_in(target) != changes_in(corpus) else {}
    for_hypotheses = target if changes_in(target) != changes_in(model) else {}
    source = "model" if for_references else "corpus" if for_hypotheses else ""
    return Normalisation(for_references, for_hypotheses, language, source)


def common_to(models: Sequence[Settings]) -> dict[str, str]:
    """Return the settings that lose whatever any of these models' training text has lost.

    Where two models disagree, as on the language, the earlier one decides.
    """
    common: dict[str, str] = {}
    for settings in reversed(models):
        common |= changes_in(settings)
        if settings.get("language"):
            common["language"] = settings["language"]
        if settings.get("inner_marks") == "split" and settings.get("punctuation") == "remove":
            common["inner_marks"] = "split"
    return common


def changes_in(settings: Settings) -> dict[str, str]:
    """Return those of the settings that change a text."""
    return {
        name: settings[name]
        for name, neutral in UNCHANGED.items()
        if settings.get(name, neutral) != neutral
    }


def describe(applied: Normalisation) -> str:
    """Return a sentence that tells the user what was applied, or an empty string if nothing was."""
    if not applied.source:
        return ""
    whose = {"model": "The model's", "corpus": "The corpus's", "--set": "The stated"}
    whose["evaluate"] = "One"
    changes = changes_in(applied.references or applied.hypotheses)
    settings = " ".join(f"{name}={value}" for name, value in changes.items())
    sides = [side for side in ("references", "hypotheses") if getattr(applied, side)]
    return (
        f"{whose[applied.source]} normalisation ({settings}) was applied to the "
        f"{' and the '.join(sides)}."
    )


def record_file(results: Path, split: str) -> Path:
    """Return the path of the file that records how a split's hypotheses are normalised."""
    return results / DECODED / f"{split}.normalisation.json"


def write_record(
    results: Path, split: str, settings: Settings, files: Collection[Path], scored_as: Settings
) -> None:
    """Record that these files of hypotheses come from a model with these text settings.

    `scored_as` has any settings that both sides get besides, when they are scored.
    """
    digests = sorted({file_digest(file) for file in files})
    record = {"version": VERSION, "text": dict(settings), "hypotheses": digests}
    record |= {"scored_as": dict(scored_as)} if scored_as else {}
    write_json(record_file(results, split), record)


def recorded_settings(hypotheses: Path) -> tuple[Settings, Settings]:
    """Return the text settings of the model that wrote a file of hypotheses, and its `scored_as`.

    Both are empty if `decode` did not write the file, or if it has been edited since.
    """
    folder = hypotheses.absolute().parent
    results = folder.parent if folder.name == DECODED else folder
    if hypotheses.is_file():  # a pipe can be read only once
        for file in sorted(results.glob(str(record_file(Path(), "*")))):
            record = read_json(file, VERSION, {"text": dict, "hypotheses": list})
            if file_digest(hypotheses) in record["hypotheses"]:
                return record["text"], record.get("scored_as", {})
    return {}, {}
