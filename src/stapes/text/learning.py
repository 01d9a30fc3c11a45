"""Training a tokenizer on transcripts: SentencePiece subwords, characters or words."""

import io
import math
from collections import Counter
from collections.abc import Sequence
from typing import Literal, NamedTuple

from sentencepiece import SentencePieceProcessor, SentencePieceTrainer

from stapes.errors import StapesError
from stapes.text.config import TokenSettings
from stapes.text.normalise import SYMBOL, UNKNOWN_WORD
from stapes.text.reuse import reuse_vocabulary
from stapes.text.vocabulary import SPACE, SPECIALS, Vocabulary, units_of
from stapes.text.word_counts import WordCounts

MAX_AUTO_SIZE = 500
# For `vocab.type=auto`:
MOST_TOKENS_IN_A_WORD = 2  # on average; with more, a closed vocabulary's subwords are mere letters
CHARACTERS_FOR_MAX_SIZE = 1_000_000  # about 20 hours of speech


class AutoSize(NamedTuple):
    """What `size: auto` comes to. For subwords it is an upper limit, and otherwise exact."""

    size: int
    reason: str


def auto_type(
    texts: Sequence[str], most_subwords: int
) -> tuple[Literal["unigram", "word"], str, AutoSize]:
    """Decide the units for normalised texts: their type, the reason for it, and their number.

    An open vocabulary gets no more than `most_subwords`, unless its characters need that.
    """
    words, subwords = WordCounts.of(texts), auto_size(texts, TokenSettings())
    reason = f"the text has {words.describe()}"
    if not words.is_closed:
        # Each subword needs examples, so a short text gets fewer, down to little but characters.
        characters, (_, smallest) = sum(map(len, texts)), _required_pieces(_without_unknown(texts))
        size = round(MAX_AUTO_SIZE * math.sqrt(characters / CHARACTERS_FOR_MAX_SIZE))
        if (size := max(min(size, most_subwords), 2 * smallest)) < subwords.size:
            why = f"for a text of {characters:,} characters"
            why = "as vocab.most_subwords says" if size == most_subwords else why
            subwords = AutoSize(size, f"an upper limit, {why}")
        return "unigram", reason, subwords
    # SentencePiece finds subwords only where different words share them.
    tokens = learn_vocabulary(texts, TokenSettings()).encode_all(list(texts))
    if sum(map(len, tokens)) > MOST_TOKENS_IN_A_WORD * words.running:
        reason += ", whose subwords would be little more than letters"
        return "word", reason, auto_size(texts, TokenSettings(type="word"))
    return "unigram", reason, subwords


def is_learnt(settings: TokenSettings) -> bool:
    """Whether the settings ask for a vocabulary from the text, and not from files or none."""
    return str(settings.type) != "none" and not (settings.table or settings.pieces)


def auto_size(texts: Sequence[str], settings: TokenSettings) -> AutoSize:
    """Decide the size of a vocabulary of this type for normalised texts, without learning it."""
    texts, specials = _without_unknown(texts), " and ".join(SPECIALS)
    if settings.type in ("char", "word"):
        count = len(_unit_counts(texts, settings.type))
        units = "characters" if settings.type == "char" else "words"
        return AutoSize(count + len(SPECIALS), f"the text's {count} {units}, with {specials}")
    _, smallest = _required_pieces(texts)
    if smallest > MAX_AUTO_SIZE:
        return AutoSize(
            smallest, f"an upper limit, which the text's characters and {specials} fill"
        )
    return AutoSize(MAX_AUTO_SIZE, "an upper limit; a small text gives fewer subwords")


def has_text(texts: Sequence[str]) -> bool:
    """Whether there is anything in the texts to learn a vocabulary from."""
    return any(text.replace(UNKNOWN_WORD, "").strip() for text in texts)


def learn_vocabulary(
    texts: Sequence[str], settings: TokenSettings, decided: int | Literal["auto"] = "auto"
) -> Vocabulary:
    """Learn a vocabulary from normalised texts, or reuse the files that the settings name.

    Args:
        texts: The training text.
        settings: The vocabulary's settings. A size that they give must be met exactly.
        decided: If their size is `auto`, the most tokens to learn. By default, `auto_size`.

    Raises:
        StapesError: Every text is empty, or the vocabulary cannot have the size that was set.
    """
    if str(settings.type) == "none":
        return Vocabulary.empty()
    if not is_learnt(settings):
        vocabulary = reuse_vocabulary(settings)
    else:
        if not has_text(texts):
            raise StapesError("every training transcript is empty. Check the corpus's text.")
        size = decided if settings.size == "auto" else settings.size
        if size == "auto":
            size = auto_size(texts, settings).size
        learn = _count_units if settings.type in ("char", "word") else _learn_pieces
        vocabulary = learn(_without_unknown(texts), settings, size)
    if settings.size not in ("auto", len(vocabulary)):
        raise StapesError(
            f"vocab.size is {settings.size}, but there are {len(vocabulary)} {settings.type} "
            f"tokens to be had. Set vocab.size to {len(vocabulary)} or to auto."
        )
    return vocabulary


def _without_unknown(texts: Sequence[str]) -> list[str]:
    """Cut the texts at each <unk>. A transcript may hold it, but it must not be learnt as text."""
    return [part.strip() for text in texts for part in text.split(UNKNOWN_WORD)]


def _unit_counts(texts: Sequence[str], kind: str) -> Counter[str]:
    return Counter(unit for text in texts for unit in units_of(text, kind))


def _count_units(texts: Sequence[str], settings: TokenSettings, size: int) -> Vocabulary:
    counts = _unit_counts(texts, settings.type)
    if settings.type == "char":
        _require_room(size, len(counts) + len(SPECIALS))
    commonest = sorted(counts, key=lambda unit: (-counts[unit], unit))[: size - len(SPECIALS)]
    return Vocabulary(settings.type, [*SPECIALS, *sorted(commonest)])


def _required_pieces(texts: Sequence[str]) -> tuple[list[str], int]:
    """The texts' symbols, such as [noise], and the fewest tokens that can spell the texts."""
    joined = " ".join(texts)
    symbols = sorted(set(SYMBOL.findall(joined)) - set(SPECIALS))
    characters = {SPACE, *set(SYMBOL.sub("", joined))} - {" "}
    return symbols, len(characters) + len(symbols) + len(SPECIALS)


def _learn_pieces(texts: Sequence[str], settings: TokenSettings, size: int) -> Vocabulary:
    symbols, smallest = _required_pieces(texts)
    _require_room(size, smallest)
    model = io.BytesIO()
    SentencePieceTrainer.train(
        sentence_iterator=filter(None, texts),
        model_writer=model,
        model_type=settings.type,
        vocab_size=size,
        hard_vocab_limit=False,
        character_coverage=1.0,
        user_defined_symbols=symbols,
        normalization_rule_name="identity",  # so that decoding gives back the transcript
        max_sentence_length=1 << 20,
        pad_id=Vocabulary.blank_id,
        pad_piece=SPECIALS[Vocabulary.blank_id],
        unk_id=Vocabulary.unk_id,
        bos_id=-1,
        eos_id=-1,
        num_threads=1,  # the result depends on the number of threads
        minloglevel=2,
    )
    pieces = SentencePieceProcessor(model_proto=model.getvalue())
    tokens = [pieces.id_to_piece(index) for index in range(len(pieces))]
    return Vocabulary(settings.type, tokens, model.getvalue())


def _require_room(size: int, smallest: int) -> None:
    if size < smallest:
        raise StapesError(
            f"vocab.size is {size}, too few to hold each character of the training text. "
            f"Set vocab.size to {smallest} or more, or to auto."
        )
