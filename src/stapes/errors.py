"""The error that users see."""

import difflib
from collections.abc import Iterable, Sequence


class StapesError(Exception):
    """A mistake that the user can mend. The message names the place and the remedy."""

    exit_status = 1
    heading = "error"

    @staticmethod
    def of(error: Exception) -> "StapesError":
        if isinstance(error, StapesError):
            return error
        place = f"{name}: " if (name := getattr(error, "filename", None)) else ""
        problem = getattr(error, "strerror", None) or error
        return StapesError(f"{place}{problem}. Check the path, its permissions and the free space.")


def some_of(names: Sequence[str], shown: int = 4) -> str:
    rest = f" and {len(names) - shown} more" if len(names) > shown else ""
    return ", ".join(names[:shown]) + rest


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, or else all of them."""
    choices = sorted(known)
    if nearest := difflib.get_close_matches(word, choices, n=1):
        return f"Did you mean '{nearest[0]}'?"
    return f"Choose from: {', '.join(choices)}."
