"""Finding dev and test sentences in training text, but not phrases that are merely common.

Texts are compared without case and punctuation, and lengths are in characters of that form.
"""

from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate, compress, count, islice
from statistics import median_low

from stapes.corpus.config import MAIN_CORPUS
from stapes.corpus.manifest import Utterance
from stapes.text.languages import fold_case
from stapes.text.normalise import IS_CJK, is_punctuation, single_spaced

SHORT = 30  # a sentence of running text, up to this length, may recur by chance
LONG = 50  # a longer sentence never recurs by chance, even as a part of another
FEW_WORDS = 2  # as in a greeting or an answer
COMMON = 3  # a phrase that occurs this often in the training set is simply a common one
# A held-out document is a copy if training has this share of its sentences, and they are not
# common. By chance, at most six in ten are so, even with the few phrases of a small grammar.
COPIED_SHARE, FEWEST_SENTENCES = 0.8, 10
OPENING_WORDS = 4  # a long sentence is looked for in other text by this many of its first words
WINDOW, MARGIN = 1000, 20  # how many sentences are searched at once, and how far windows overlap


class _Spacing(dict[int, str]):
    """A table for `str.translate` that makes punctuation a space, and a CJK character a word."""

    def __missing__(self, code: int) -> str:
        character = chr(code)
        spaced = f" {character} " if IS_CJK.match(character) else character
        return self.setdefault(code, " " if is_punctuation(character) else spaced)


_SPACING = _Spacing()
# The same table for ASCII bytes, which are translated several times as fast. It also lowers case.
_ASCII_SPACING = bytes(range(128)).decode().lower().translate(_SPACING).encode().ljust(256)


def comparable(text: str) -> str:
    """Return a text's words without case or punctuation, separated by single spaces."""
    if not text.isascii():
        return single_spaced(fold_case(text).translate(_SPACING))
    plain = single_spaced(text.encode().translate(_ASCII_SPACING).decode())
    return text if plain == text else plain  # so that an unchanged text is stored only once


class _Sentences:
    """The comparable texts of some utterances, in order, followed by their translations."""

    def __init__(self, utterances: Sequence[Utterance]) -> None:
        written = [u for u in utterances if u.text]
        translated = [u for u in utterances if u.translation]
        self.utterances = written + translated
        self.texts = [comparable(u.text) for u in written]
        self.texts += [comparable(u.translation) for u in translated]


def leaked_text(
    held_out: Sequence[Utterance],
    training: Sequence[Utterance],
    more_text: Sequence[Utterance] = (),
) -> dict[str, str]:
    """Return the reason for each `training` or `more_text` utterance with held-out text, by id."""
    unseen, trained, added = map(_Sentences, (held_out, training, more_text))
    sources = {text: u.id for text, u in zip(unseen.texts, unseen.utterances, strict=True) if text}
    in_training, in_more_text = (
        Counter(filter(sources.__contains__, sentences.texts)) for sentences in (trained, added)
    )
    copied = _of_copied_documents(unseen, in_training + in_more_text)
    in_main_corpus = {
        text
        for text, utterance in zip(trained.texts, trained.utterances, strict=True)
        if text in sources and utterance.corpus == MAIN_CORPUS
    }

    def is_added_leak(text: str, _: Utterance) -> bool:
        return text not in in_main_corpus and len(text.split()) > FEW_WORDS

    def is_training_leak(text: str, utterance: Utterance) -> bool:
        is_common = in_training[text] >= COMMON
        if utterance.translation and not utterance.audio:  # a pair gives the answer away
            return not is_common or len(text.split()) > FEW_WORDS
        if not utterance.audio and is_added_leak(text, utterance):  # it comes from prepare.also
            return True
        # Several ways of saying a short thing may well have one translation.
        return not is_common and len(text) > SHORT and text == comparable(utterance.text)

    leaks: dict[str, str] = {}
    for sentences, is_leak in ((trained, is_training_leak), (added, is_added_leak)):
        for text, utterance in zip(sentences.texts, sentences.utterances, strict=True):
            if text in sources and (len(text) > LONG or text in copied or is_leak(text, utterance)):
                leaks.setdefault(utterance.id, f"it has the text of {sources[text]}")
        for held_index, position in _occurrences(unseen.texts, sentences.texts):
            reason = f"it has text of {unseen.utterances[held_index].id}"
            leaks.setdefault(sentences.utterances[position].id, reason)
        for position, held_index in _occurrences(sentences.texts, unseen.texts):
            reason = f"its text is within that of {unseen.utterances[held_index].id}"
            leaks.setdefault(sentences.utterances[position].id, reason)
    # An identical translation pair is a leak, however short it is.
    pairs = {u.checksum: u.id for u in held_out if u.translation and not u.audio}
    for utterance in training:
        if utterance.checksum in pairs:
            leaks[utterance.id] = f"it has the same texts as {pairs[utterance.checksum]}"
    return {key: f"{reason}, which is held out." for key, reason in leaks.items()}


def _of_copied_documents(held_out: _Sentences, times_trained: Counter[str]) -> set[str]:
    """The uncommon sentences of each held-out document that training has a copy of.

    In a copied document, even the short sentences do not recur by chance.
    """
    documents = defaultdict(list)
    for text, utterance in zip(held_out.texts, held_out.utterances, strict=True):
        documents[utterance.speaker].append(text)
    copied = set()
    for texts in documents.values():
        # Long sentences never recur by chance, so they tell how many copies there are.
        copies = median_low([times_trained[text] for text in texts if len(text) > LONG] or [1])
        repeated = [text for text in texts if 0 < times_trained[text] < COMMON * max(copies, 1)]
        if len(repeated) >= max(FEWEST_SENTENCES, COPIED_SHARE * len(texts)):
            copied.update(repeated)
    return copied


def _occurrences(sought: Sequence[str], searched: Sequence[str]) -> Iterator[tuple[int, int]]:
    """Find the long `sought` sentences in the `searched` texts.

    Yields (index in `sought`, index in `searched`) for each text that a match touches. A match may
    run over several texts, as in a book that was cut into sentences at other places.
    """
    lengths: dict[int, tuple[int, ...]] = {}  # in words, by the hash of the opening words
    positions = defaultdict(list)
    # If few texts are searched, index only the sentences whose opening words occur in them.
    present = set(_openings(" ".join(searched).split())) if len(searched) < len(sought) else None
    for position, text in enumerate(sought):
        if len(text) > LONG:
            opening = hash(tuple(text.split(" ", OPENING_WORDS)[:OPENING_WORDS]))
            if present is None or opening in present:
                lengths[opening] = tuple({*lengths.get(opening, ()), _count_words(text)})
                positions[text].append(position)
    reported = set()
    for first in range(0, len(searched) if lengths else 0, WINDOW):
        window = searched[first : first + WINDOW + MARGIN]
        words, ends = " ".join(window).split(), list(accumulate(map(_count_words, window)))
        for start in compress(count(), map(lengths.__contains__, _openings(words))):
            for length in lengths[hash(tuple(words[start : start + OPENING_WORDS]))]:
                text = " ".join(words[start : start + length])
                if text not in positions or start + length > len(words):
                    continue
                touched = range(bisect(ends, start), bisect(ends, start + length - 1) + 1)
                yield from ((positions[text][0], first + index) for index in touched)
                if text not in reported:  # once, or much repeated text would take quadratic time
                    reported.add(text)
                    yield from ((position, first + touched[0]) for position in positions[text])


def _openings(words: list[str]) -> Iterator[int]:
    """The hash of each run of `OPENING_WORDS` consecutive words."""
    shifted = (islice(words, skipped, None) for skipped in range(OPENING_WORDS))
    return map(hash, zip(*shifted, strict=False))


def _count_words(text: str) -> int:
    return text.count(" ") + 1 if text else 0
