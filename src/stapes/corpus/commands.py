"""The files that a shell command, such as `sox a.flac -t wav - |`, reads. Nothing is run."""

import glob
import os
import re
from collections.abc import Iterator

WORD = re.compile(r"""(?:[^ \t\n'"\\|&;<>()`]|\\.|'[^']*'|"(?:[^"\\]|\\.)*")+|>""")
QUOTED = re.compile(r"""\\(.)|'([^']*)'|"((?:[^"\\]|\\.)*)\"""")
# A path inside a word: `--input=a.wav`, Kaldi's `ark:a.ark:13`, FFmpeg's `concat:a.wav|b.wav`.
INNER_SEPARATORS = re.compile("[=:,|]")


def files_named(command: str) -> Iterator[str]:
    """The absolute path of each existing file in its words, apart from those that it writes to."""
    previous = ""
    for word in WORD.findall(command.replace("\0", " ")):
        if ">" not in (previous, word):
            yield from _files_in(QUOTED.sub(lambda part: "".join(part.groups("")), word), command)
        previous = word


def _files_in(word: str, command: str) -> Iterator[str]:
    for part in dict.fromkeys([word, *INNER_SEPARATORS.split(word)]):
        if part.startswith(("-", "/dev/std", "/dev/fd/", "/proc/")):
            continue
        path = os.path.expanduser(os.path.expandvars(part))
        if os.path.isfile(path):
            yield os.path.abspath(path)
        elif re.search(r"[*?\[]", path):
            yield from map(os.path.abspath, filter(os.path.isfile, sorted(glob.glob(path))))
    if " " in word and word != command:  # a command inside a command, as after `bash -c`
        yield from files_named(word)
