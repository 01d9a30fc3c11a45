import pytest
from sentencepiece import SentencePieceProcessor

from stapes.corpus.catalog import find_source
from stapes.errors import StapesError
from stapes.text.config import VocabSettings
from stapes.text.learning import learn_vocabulary
from stapes.text.vocabulary import UNKNOWN, Vocabulary

TEXTS = [entry.text for entry in find_source("embedded").read()] + ["Ça ﬁle 你好", ""]


@pytest.mark.parametrize("kind", ["unigram", "bpe", "char", "word"])
def test_a_saved_vocabulary_spells_its_text_and_marks_the_unknown(kind, tmp_path):
    learn_vocabulary(TEXTS, VocabSettings(type=kind)).save(tmp_path)
    vocabulary = Vocabulary.load(tmp_path)
    assert (tmp_path / "tokens.txt").read_text().startswith("<blank> 0\n<unk> 1\n")
    for text in TEXTS:
        assert min(vocabulary.encode(text), default=2) > UNKNOWN
        assert vocabulary.decode(vocabulary.encode(text)) == text
    assert vocabulary.encode_all(TEXTS) == list(map(vocabulary.encode, TEXTS))
    assert vocabulary.decode(vocabulary.encode("call Ω now")) == "call <unk> now"
    assert vocabulary.decode(vocabulary.encode("<unk> call <unk> now")) == "<unk> call <unk> now"


@pytest.mark.parametrize(("kind", "size"), [("unigram", 60), ("bpe", 99), ("word", 9)])
def test_a_stated_size_is_exact(kind, size):
    assert len(learn_vocabulary(TEXTS, VocabSettings(type=kind, size=size))) == size


@pytest.mark.parametrize(
    ("kind", "size"), [("unigram", 5000), ("bpe", 5000), ("bpe", 5), ("char", 9), ("word", 999)]
)
def test_an_impossible_size_is_answered_with_one_that_works(kind, size):
    with pytest.raises(StapesError, match=r"Set vocab\.size to \d+") as error:
        learn_vocabulary(TEXTS, VocabSettings(type=kind, size=size))
    offered = int(str(error.value).split("Set vocab.size to ")[1].split()[0])
    assert len(learn_vocabulary(TEXTS, VocabSettings(type=kind, size=offered))) == offered


@pytest.mark.parametrize("kind", ["unigram", "bpe", "char", "word"])
def test_a_symbol_is_one_token(kind):
    vocabulary = learn_vocabulary([*TEXTS, "call [noise] now <laugh>"], VocabSettings(type=kind))
    tokens = [vocabulary.tokens[i].strip("▁") for i in vocabulary.encode("now [noise] <laugh>")]
    assert [token for token in tokens if token][-2:] == ["[noise]", "<laugh>"]
    assert vocabulary.decode(vocabulary.encode("now [noise] call")) == "now [noise] call"
    assert "[" not in vocabulary.tokens


def test_wenets_table_and_pieces_keep_their_ids(real_data, tmp_path):
    folder = real_data / "formats/wenet/test/resources"
    table, pieces = folder / "librispeech.words.txt", next(folder.glob("*.bpemodel"))
    learn_vocabulary([], VocabSettings(table=str(table), pieces=str(pieces))).save(tmp_path)
    vocabulary, text = Vocabulary.load(tmp_path), "IT WAS THE FIRST GREAT SORROW"
    ids = dict(line.split() for line in table.read_text().splitlines())
    cut = SentencePieceProcessor(str(pieces)).encode(text, out_type=str)
    assert vocabulary.encode(text) == [int(ids[piece]) for piece in cut]
    assert (tmp_path / "tokens.txt").read_text() == table.read_text()
    alone = learn_vocabulary([], VocabSettings(pieces=str(pieces)))
    assert [alone.tokens[index] for index in alone.encode(text)] == cut


@pytest.mark.parametrize(
    ("kind", "table", "text", "ids"),
    [
        ("char", "<blank> 0\n<unk> 1\n好 3\n你 2\n", "你 好吗", [2, 3, 1]),
        ("char", "a 0\n<space> 1\n[noise] 2\n<blk> 3\n", "a [noise]", [2, 3, 4]),
        ("char", "<blank> 0\n<unk> 1\n\u3000 2\n\n\xa0\t3\r\n好 4\n", "好", [4]),
        ("word", "<eps> 0\nno 1\nyes 2\n", "yes no maybe", [3, 2, 1]),
    ],
)
def test_a_table_of_characters_or_words(tmp_path, kind, table, text, ids):
    (tmp_path / "units.txt").write_text(table)
    settings = VocabSettings(type=kind, table=str(tmp_path / "units.txt"))
    assert learn_vocabulary([], settings).encode(text) == ids
    (tmp_path / "units.txt").write_text(table + "again 1\n")
    with pytest.raises(StapesError, match=r"units\.txt:\d: .* twice"):
        learn_vocabulary([], settings)


def test_a_piece_model_that_is_cut_anywhere_is_refused_by_name(tmp_path):
    """Cut between two of its fields, it would still load in SentencePiece."""
    learn_vocabulary(TEXTS[:3], VocabSettings(type="bpe")).save(tmp_path)
    whole = (file := tmp_path / "sentencepiece.model").read_bytes()
    field_starts = [size for size, byte in enumerate(whole) if byte in b"\x0a\x12\x1a"]
    for size in [*field_starts, 1, len(whole) // 2, len(whole) - 1]:
        file.write_bytes(whole[:size])
        with pytest.raises(StapesError, match=r"sentencepiece\.model: not a SentencePiece model"):
            Vocabulary.load(tmp_path)
    with pytest.raises(StapesError, match=r"sentencepiece\.model: .* Name its whole \.model file"):
        learn_vocabulary([], VocabSettings(pieces=str(file)))
    file.unlink()
    with pytest.raises(StapesError, match=r"sentencepiece\.model: there is no such file"):
        Vocabulary.load(tmp_path)


@pytest.mark.parametrize(
    "index",
    [
        "",
        "{}",
        '{"type": "char", "tok',
        '{"type": "char"}',
        '{"type": "char", "tokens": []}',
        '{"type": "char", "tokens": ["a", "b", "c"]}',
        '{"type": "char", "tokens": ["<blank>", "<unk>", 3]}',
        '{"type": "letters", "tokens": ["<blank>", "<unk>"]}',
        '{"type": "char", "tokens": ["<blank>", "<unk>"], "voices": null}',
    ],
)
def test_a_damaged_index_is_refused_by_name(tmp_path, index):
    (tmp_path / "vocab.json").write_text(index)
    with pytest.raises(StapesError, match=r"vocab\.json: .* Copy the folder again"):
        Vocabulary.load(tmp_path)
