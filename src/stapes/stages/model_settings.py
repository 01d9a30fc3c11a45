"""The `--set` of a command that runs a trained model on the user's files."""

from collections.abc import Sequence
from dataclasses import replace

from stapes.config import build
from stapes.config.assignments import Assignment, parse_overrides
from stapes.errors import StapesError
from stapes.text.config import TextSettings

LANGUAGE = ("prepare", "text", "language")


def decode_changes(texts: Sequence[str]) -> dict[str, object]:
    """Parse the `--set` of a command that runs a model: `decode.beam=4` gives `{"beam": 4}`."""
    return changes_to_decode(parse_overrides(texts, "--set"))


def language_and_decode_changes(texts: Sequence[str]) -> tuple[str, dict[str, object]]:
    """Like `decode_changes`, for a command that also takes `prepare.text.language`."""
    overrides = parse_overrides(texts, "--set")
    spoken = [replace(o, key=o.key[2:]) for o in overrides if o.key == LANGUAGE]
    changes = changes_to_decode([override for override in overrides if override.key != LANGUAGE])
    return build(TextSettings, spoken).language, changes


def changes_to_decode(overrides: Sequence[Assignment]) -> dict[str, object]:
    """`decode_changes`, for overrides that are parsed already."""
    if any(len(override.key) < 2 or override.key[0] != "decode" for override in overrides):
        raise StapesError("--set takes decode settings only, such as decode.beam=4.")
    changes = {".".join(override.key[1:]): override.value for override in overrides}
    if unused := [key for key in changes if key.startswith(("also", "recogniser", "nbest"))]:
        raise StapesError(f"--set: decode.{unused[0]} is for `stapes decode`. Leave it out.")
    return changes
