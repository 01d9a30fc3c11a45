import pytest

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
