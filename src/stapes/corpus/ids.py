"""Making utterance ids and speaker ids, for rows that have none or have invalid ones."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from stapes.corpus.entry import Entry

UNFIT_FOR_ID = re.compile(r"[\s\0-\x1f\x7f]+")  # in Kaldi's tables, a space ends it


def fit_id(name: str) -> str:
    """Replace each run of spaces and control characters in a name with `_`."""
    return UNFIT_FOR_ID.sub("_", name) if " " in name or not name.isprintable() else name


def give_ids(entries: Sequence[Entry]) -> None:
    """Give each entry a valid id, in place.

    A missing id is made from the audio file's name, with the start time and the channel where
    entries share a file. A pair is named after its noisy file, since a clean one may have several.
    A text-only entry's id is made from its listing's name and its line number.
    """
    for entry in entries:
        if not (entry.id or entry.audio):
            file, line = re.split(":|, item ", os.path.basename(entry.where))[-2:]
            entry.id = f"{file.partition('.')[0]}-{line:0>7}"
    unnamed = [entry for entry in entries if not entry.id]
    uses = Counter(entry.noisy or entry.audio for entry in unnamed)
    names = names_of_files(uses)
    for entry in unnamed:
        entry.id = names[file := entry.noisy or entry.audio]
        if entry.matrix is not None:
            entry.id += f"-{entry.matrix}"
        elif uses[file] > 1 and (entry.start or entry.end):
            entry.id += f"-{round(1000 * entry.start):08}"
    on_channels = [entry for entry in unnamed if entry.channel is not None]
    if on_channels and len({(e.id, e.channel) for e in unnamed}) > len({e.id for e in unnamed}):
        for entry in on_channels:
            entry.id += f"-ch{entry.channel}"
    for entry in entries:
        entry.id = fit_id(entry.id)


def names_of_files(paths: Iterable[str]) -> dict[str, str]:
    """A unique name for each path: the file's stem, after as many folders as tell it apart."""
    names, pending, depth = {}, list(paths), 1
    while pending:
        alike = defaultdict(list)
        for path in pending:
            alike["-".join(os.path.splitext(path)[0].rsplit("/", depth)[-depth:])].append(path)
        pending, depth = [], depth + 1
        for name, namesakes in alike.items():
            if len(namesakes) == 1:
                names[namesakes[0]] = name
            elif len({os.path.dirname(path) for path in namesakes}) == 1 or depth > 64:
                names |= {path: name + os.path.splitext(path)[1] for path in namesakes}
            else:
                pending += namesakes
    return names


def give_speakers(entries: Sequence[Entry]) -> None:
    """Give each entry a speaker, in place, since dev and test sets are held out by speaker.

    An entry with no speaker gets its document, or else its own id. The noisy copies of one clean
    file get its name. Translation pairs with no document get one speaker for all the pairs that are
    linked by a shared sentence, however indirectly.
    """
    group: dict[str, str] = {}  # a union-find forest: each sentence's parent

    def root(sentence: str) -> str:
        while (parent := group.setdefault(sentence, sentence)) != sentence:
            group[sentence] = sentence = group[parent]
        return sentence

    pairs = [e for e in entries if e.translation and not (e.audio or e.speaker or e.document)]
    for entry in pairs:
        group[root(entry.text or entry.translation)] = root(entry.translation)
    first_ids: dict[str, str] = {}
    for entry in pairs:
        entry.speaker = first_ids.setdefault(root(entry.translation), entry.id)
    clean_names = names_of_files({entry.audio for entry in entries if entry.noisy})
    for entry in entries:
        clean_name = entry.noisy and clean_names[entry.audio]
        entry.speaker = fit_id(entry.speaker or entry.document or clean_name) or entry.id
