"""Training a tokenizer on transcripts: SentencePiece subwords, characters or words."""

import io
from collections import Counter
from collections.abc import Sequence

from sentencepiece import SentencePieceProcessor, SentencePieceTrainer

from stapes.errors import StapesError
from stapes.text.config import TokenSettings
from stapes.text.normalise import SYMBOL, UNKNOWN_WORD
from stapes.text.reuse import reuse_vocabulary
from stapes.text.vocabulary import SPACE, SPECIALS, Vocabulary, units_of

MAX_AUTO_SIZE = 500


def learn_vocabulary(texts: Sequence[str], settings: TokenSettings) -> Vocabulary:
    """Learn a vocabulary from normalised texts, or reuse the files that the settings name.

    Raises:
        StapesError: Every text is empty, or the vocabulary cannot have the size that was set.
    """
    if str(settings.type) == "none":
        return Vocabulary.empty()
    if settings.table or settings.pieces:
        vocabulary = reuse_vocabulary(settings)
    else:
        # A transcript may itself hold <unk>, which must not be learnt as text.
        texts = [part.strip() for text in texts for part in text.split(UNKNOWN_WORD)]
        if not any(texts):
            raise StapesError("every training transcript is empty. Check the corpus's text.")
        learn = _count_units if settings.type in ("char", "word") else _learn_pieces
        vocabulary = learn(texts, settings)
    if settings.size not in ("auto", len(vocabulary)):
        raise StapesError(
            f"vocab.size is {settings.size}, but there are {len(vocabulary)} {settings.type} "
            f"tokens to be had. Set vocab.size to {len(vocabulary)} or to auto."
        )
    return vocabulary


def _count_units(texts: Sequence[str], settings: TokenSettings) -> Vocabulary:
    counts = Counter(unit for text in texts for unit in units_of(text, settings.type))
    commonest = sorted(counts, key=lambda unit: (-counts[unit], unit))
    if settings.size != "auto":
        if settings.type == "char":
            _require_room(settings.size, len(counts) + len(SPECIALS))
        commonest = commonest[: settings.size - len(SPECIALS)]
    return Vocabulary(settings.type, [*SPECIALS, *sorted(commonest)])


def _learn_pieces(texts: Sequence[str], settings: TokenSettings) -> Vocabulary:
    joined = " ".join(texts)
    symbols = sorted(set(SYMBOL.findall(joined)) - set(SPECIALS))
    characters = {SPACE, *set(SYMBOL.sub("", joined))} - {" "}
    smallest = len(characters) + len(symbols) + len(SPECIALS)
    size = max(smallest, MAX_AUTO_SIZE) if settings.size == "auto" else settings.size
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
