"""A published model's tokenizer, behind our protocol."""

import json
import pickle
import sys

import pytest
from tiny_published import TOKENS, write_published
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from stapes.errors import StapesError
from stapes.pretrained.base import Base
from stapes.pretrained.tokenizer import published_tokenizer
from stapes.text.tokenizer import check_tokenizer

TEXT = "Één café, 好 twee"


def base_with(tokenizer, **config):
    config = {"model_type": "any", "vocab_size": tokenizer.get_vocab_size() + 2, **config}
    files = {"config.json": json.dumps(config), "tokenizer.json": tokenizer.to_str()}
    return Base("mine", "", "", "", files)


def byte_level():
    """As Whisper's is."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    options = {"special_tokens": ["<|end|>", "<|nl|>"], "show_progress": False}
    trainer = trainers.BpeTrainer(vocab_size=262, initial_alphabet=alphabet, **options)
    tokenizer.train_from_iterator([" twee keer twee"], trainer)
    return tokenizer


def sentence_pieces(byte_fallback):
    """As Parakeet's is."""
    pieces = ["<pad>", "<unk>", "▁", "t", "w", "e", "ee"]
    pieces += [f"<0x{byte:02X}>" for byte in range(256 * byte_fallback)]
    ids = {piece: index for index, piece in enumerate(pieces)}
    model = models.BPE(ids, [("e", "e")], unk_token="<unk>", byte_fallback=byte_fallback)
    tokenizer = Tokenizer(model)
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    tokenizer.add_special_tokens(pieces[:2])
    return tokenizer


def test_characters_have_their_published_ids_in_either_case(tmp_path):
    tokenizer = published_tokenizer(Base.find(str(write_published(tmp_path))))
    check_tokenizer(tokenizer, "ctc")
    ids = tokenizer.encode("it's  Zé")
    assert [TOKENS[token] for token in ids] == [*"IT'S|Z", "<unk>"]
    assert tokenizer.decode([0, 1, *ids, 2, 4]) == "IT'S Z"
    assert tokenizer.blank_id == TOKENS.index("<pad>")


def test_the_blank_is_the_tokenizers_padding_where_the_config_has_another(tmp_path):
    folder = write_published(tmp_path, pad_token_id=TOKENS.index("<s>"))
    (folder / "tokenizer_config.json").write_text('{"pad_token": "<pad>"}')
    assert published_tokenizer(Base.find(str(folder))).blank_id == TOKENS.index("<pad>")


@pytest.mark.parametrize(
    ("make", "space"), [(byte_level, " "), (lambda: sentence_pieces(True), "")]
)
def test_subwords_are_the_librarys_and_spell_any_text_back(make, space):
    tokenizer = pickle.loads(pickle.dumps(published_tokenizer(base_with(theirs := make()))))
    check_tokenizer(tokenizer, "ctc")  # data loader workers get such a copy
    ids = tokenizer.encode(TEXT)
    assert ids == theirs.encode(space + TEXT).ids
    assert tokenizer.decode([0, *ids, len(tokenizer) - 1]) == TEXT  # the last id has no token
    assert tokenizer.encode_all(["", TEXT]) == [[], ids]


def test_a_transcript_cannot_hold_a_control_token_but_keeps_the_unknown_one():
    whisper = published_tokenizer(base_with(theirs := byte_level()))
    assert theirs.token_to_id("<|nl|>") not in whisper.encode("twee <|nl|>")
    parakeet = published_tokenizer(base_with(sentence_pieces(False), blank_token_id=8))
    assert parakeet.encode("ee x") == [2, 6, 2, parakeet.unk_id]
    assert (parakeet.pad_id, parakeet.unk_id, parakeet.blank_id) == (0, 1, 8)


def test_a_missing_or_damaged_tokenizer_and_a_missing_extra_are_named(monkeypatch):
    base = base_with(byte_level())
    config = {"config.json": base.files["config.json"]}
    with pytest.raises(StapesError, match=r"mine: has no tokenizer\.json"):
        published_tokenizer(Base("mine", "", "", "", config))
    with pytest.raises(StapesError, match=r"mine/tokenizer\.json: .*Save it again"):
        published_tokenizer(Base("mine", "", "", "", config | {"tokenizer.json": "{"}))
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    with pytest.raises(StapesError, match=r"pip install 'stapes\[pretrained\]'"):
        published_tokenizer(base)
