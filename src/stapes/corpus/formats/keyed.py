"""Lines of a key, a space and a value, as in Kaldi's tables and LibriSpeech's transcripts."""

import re
from collections.abc import Container

SPACES = re.compile("[ \t]+")


def split_key(line: str, known: Container[str] | None) -> tuple[str, str]:
    """Split a stripped line into its key and its value.

    As in Kaldi, only an ASCII space or a tab is sure to end a key. Any other kind of space, as a
    Chinese or French keyboard types it, ends the key unless the longer key is in `known`. If
    `known` is None, it ends the key only in a line that has no ASCII space or tab.
    """
    key, *rest = line.split(maxsplit=1)
    if rest and line[len(key)] not in " \t":
        longer_key, *after = SPACES.split(line, maxsplit=1)
        if (known is None and after) or longer_key in (known or ()):
            return longer_key, "".join(after)
    return key, "".join(rest)
