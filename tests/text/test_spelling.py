"""Tokens of a SentencePiece model with byte fallback, on each way to text."""

import itertools
import math
import random
import sys

import pytest
import torch
from random_models import babble, byte_vocabulary, foreign_pieces, random_bundle, text_bundle
from sentencepiece import SentencePieceProcessor
from torch.nn import functional as F

from stapes.nn.sentences import padded, sentence_scores
from stapes.recognition.words import Emission, words_of
from stapes.search.ctc import StreamingCtcSearch
from stapes.search.hypotheses import Hypothesis
from stapes.search.ngram import load_ngrams
from stapes.text.config import VocabSettings
from stapes.text.learning import learn_vocabulary
from stapes.text.spelling import spell, spelling_of_bytes, utf8_of
from stapes.text.vocabulary import Vocabulary

# The bytes at which UTF-8's rules change.
EDGES = bytes.fromhex("00 0A 41 7F 80 8F 90 9F A0 BF C0 C1 C2 DF E0 E1 ED EF F0 F4 F5 FF")


@pytest.fixture(scope="module")
def vocabulary():
    return byte_vocabulary()


def named(encoded):
    return [f"<0x{byte:02X}>" for byte in encoded]


def as_sentencepiece(pieces, model):
    """Its text, with our name for the unknown, and one space between words."""
    text = model.decode(model.piece_to_id(pieces))
    return " ".join(text.replace("⁇", "<unk>").split())


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_any_tokens_are_decoded_as_sentencepiece_does_in_python_and_in_torchscript(vocabulary):
    model, rng = SentencePieceProcessor(model_proto=foreign_pieces()), random.Random(0)
    spaces = [chr(code) for code in range(sys.maxunicode) if chr(code).isspace()]
    characters = [named(character.encode()) for character in [*"é好😀▁\ufffd\U0010ffff", *spaces]]
    whole = [[token] for token in ("<unk>", "<s>", "<mask>", "[noise]", *vocabulary.tokens[-9:])]
    cut = [pieces[:-1] for pieces in characters[:6]]
    parts = [*characters[:9], *whole, *cut]
    sequences = [
        *([*named(b"a"), *pieces, *named(b"b")] for pieces in characters),
        *(named([*pair, 0x80, 0xBF]) for pair in itertools.product(EDGES, repeat=2)),
        *([*itertools.chain(*rng.choices(parts, k=6))] for _ in range(500)),
        ["<0xC3>", "<mask>", "<0xA9>"],
    ]
    ids = {token: index for index, token in enumerate(vocabulary.tokens)}
    scripted = torch.jit.script(spell)
    for pieces in sequences:
        tokens, expected = [ids[piece] for piece in pieces], as_sentencepiece(pieces, model)
        assert vocabulary.decode(tokens) == scripted(tokens, vocabulary.spellings) == expected


@pytest.mark.parametrize(
    "options",
    [{}, {"model_type": "bpe", "treat_whitespace_as_suffix": True}, {"unk_piece": "[UNK]"}],
)
def test_a_reused_model_gives_back_characters_that_it_never_saw(tmp_path, options):
    (tmp_path / "spm.model").write_bytes(foreign_pieces(**options))
    learn_vocabulary([], VocabSettings(pieces=str(tmp_path / "spm.model"))).save(tmp_path)
    vocabulary, text = Vocabulary.load(tmp_path), "call the café [noise] 你好 <0xC3> 😀"
    assert vocabulary.decode(vocabulary.encode(text)) == text
    unknown = vocabulary.tokens.index(options.get("unk_piece", "<unk>"))
    assert vocabulary.decode([unknown, unknown]) == "<unk> <unk>"


@pytest.mark.parametrize("kind", ["unigram", "char", "word"])
def test_a_transcripts_symbol_that_looks_like_a_byte_stays_text(kind):
    text = "send <0xC3><0xA9> or <0x41>"
    vocabulary = learn_vocabulary([text], VocabSettings(type=kind))
    assert vocabulary.decode(vocabulary.encode(text)) == text


def test_a_word_lasts_until_its_last_byte(vocabulary):
    tokens = vocabulary.encode("café 好 on")
    emissions = [Emission(token, frame, frame + 1, 0.5) for frame, token in enumerate(tokens)]
    cafe, good, _ = words_of(emissions, vocabulary.spellings, float)
    count = len(vocabulary.encode("café"))
    assert (cafe.text, cafe.end) == ("café", count)
    assert (good.text, good.start, good.end, good.confidence) == ("好", count + 1, count + 4, 1 / 8)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_tokens_of_byte_level_bpe_may_split_a_text_at_any_bytes():
    text, rng, scripted = "où est 你好 😀\tgde é", random.Random(0), torch.jit.script(spell)
    encoded = text.encode()
    for _ in range(100):
        cuts = [0, *sorted(rng.sample(range(1, len(encoded)), rng.randrange(12))), len(encoded)]
        pieces = [encoded[start:end] for start, end in itertools.pairwise(cuts)]
        spellings, tokens = list(map(spelling_of_bytes, pieces)), list(range(len(pieces)))
        assert b"".join(map(utf8_of, spellings)) == encoded.replace(b"\t", b" ")
        assert spell(tokens, spellings) == scripted(tokens, spellings) == " ".join(text.split())
    spellings = list(map(spelling_of_bytes, [b" a\xe4", b"\xbd\xa0 b", b"c"]))
    assert spell([0, 2, 1], spellings) == "a\ufffdc\ufffd\ufffd b"


class FixedSearch(torch.nn.Module):
    def __init__(self, *sentences):
        super().__init__()
        self.found = [Hypothesis(tokens, -rank) for rank, tokens in enumerate(sentences)]

    def forward(self, hidden, lengths):
        return [self.found] * len(hidden)


def test_an_nbest_list_has_each_text_once_however_it_is_spelled(vocabulary):
    recogniser = random_bundle("rnnt", "decode.nbest=3", vocabulary).recogniser()
    in_bytes = [vocabulary.tokens.index(piece) for piece in named("café".encode())]
    recogniser.search = FixedSearch(vocabulary.encode("café"), in_bytes, vocabulary.encode("好"))
    assert recogniser.nbest([babble(8000)]) == [[("café", 0), ("好", -2)]]


def test_a_stream_shows_a_character_once_its_last_byte_has_come(vocabulary, monkeypatch):
    guesses = itertools.chain(([token] for token in vocabulary.encode("é好")), itertools.repeat([]))
    monkeypatch.setattr(
        StreamingCtcSearch, "__call__", lambda _, frames: [next(guesses) for _ in frames]
    )
    bundle = random_bundle("u2pp", "model.encoder.layers=1", vocabulary)
    stream = bundle.stream(pause_seconds=0, chunk=1)
    assert {stream.accept(piece) for piece in babble(8000).split(640)} == {"", "é", "é好"}


def test_a_translation_has_whole_characters(vocabulary):
    translator = text_bundle("translate", "", vocabulary).for_inference()
    found = [[Hypothesis(vocabulary.encode("café 好"), 0)]]
    translator.turn.beam.search = lambda *_: found
    assert translator.translate([vocabulary.encode("call")], "") == ["café 好"]


def test_ngrams_know_a_word_that_is_spelled_in_bytes(vocabulary, tmp_path):
    unigrams = {"<s>": -9, "</s>": -1, "<unk>": -5, "café": -2, "где": -3}
    lines = "".join(f"{score}\t{word}\n" for word, score in unigrams.items())
    arpa = f"\\data\\\nngram 1=5\n\n\\1-grams:\n{lines}\n\\end\\\n"
    (tmp_path / "lm.arpa").write_text(arpa, "utf-8")
    model = load_ngrams(tmp_path / "lm.arpa", vocabulary)
    tokens = padded([vocabulary.encode("café где")], 0)
    score = sentence_scores(model(F.pad(tokens, (1, 0)), model.start(1))[0], tokens, 0, 0)
    assert score.item() == pytest.approx(-6 * math.log(10))
