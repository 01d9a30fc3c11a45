"""Lines of a key, a space and a value, as in Kaldi's tables and LibriSpeech's transcripts."""

import re
from collections.abc import Container

SPACES = re.compile("[ \t]+")


def split_key(line: str, known: Container[str] | None) -> tuple[str, str]:
    """A stripped line's key, and the rest.

    As in Kaldi, a key may hold any space but ASCII's. Such a space ends the key only where the
    longer one is not `known`, as when it was typed with a Chinese or French keyboard. With nothing
    known, it does so only in a line that has no other space.
    """
    key, *rest = line.split(maxsplit=1)
    if rest and line[len(key)] not in " \t":
        longer, *after = SPACES.split(line, maxsplit=1)
        if (known is None and after) or longer in (known or ()):
            return longer, "".join(after)
    return key, "".join(rest)
