import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import by_id, noise, prepare, write_kaldi
from stapes.corpus.manifest import read_summary
from stapes.text.config import TextSettings
from stapes.text.normalise import Normaliser
from stapes.text.vocabulary import units_of

PLAIN = {"case": "lower", "punctuation": "remove"}


@pytest.mark.parametrize(
    ("settings", "text", "expected"),
    [
        ({}, " Cafe\u0301,\tna\xadive\u00a0x\u200by\x1b ", "Café, naive x y"),
        ({}, "می\u200cخواهم ＡＢ", "می\u200cخواهم ＡＢ"),
        ({"unicode": "NFKC"}, "ＡＢ１ ﬁn ｶﾞ", "AB1 fin ガ"),
        (PLAIN, "“L’ÉTÉ”—it's well-known… ¿Sí?", "l'été it's well known sí"),
        (PLAIN, "İzmir, Straße. 'Tis 3.5% & 1,000.", "izmir straße tis 3.5% & 1,000"),
        (PLAIN, "नमस्ते। สวัสดี!", "नमस्ते สวัสดี"),
        (PLAIN, "你好，世界！OK。コーヒー", "你好世界 ok コーヒー"),
        (PLAIN, "Yes, [NOISE] <Sil>. {lipsmack}", "yes [NOISE] <Sil> {lipsmack}"),
        ({"case": "upper"}, "été [noise]", "ÉTÉ [noise]"),
        (
            {"cjk_spaces": "remove"},
            "广州 市 in Rome 的 안녕 하세요",
            "广州市 in Rome 的 안녕 하세요",
        ),
    ],
)
def test_normalisation(settings, text, expected):
    assert Normaliser(TextSettings(**settings))(text) == expected


@given(st.text(st.characters(codec="utf-8")))
def test_a_normalised_text_is_one_tidy_line(text):
    result = Normaliser(TextSettings(**PLAIN))(text)
    assert result == " ".join(result.split()) and len(result.splitlines()) <= 1


def test_a_lexicon_turns_transcripts_into_phones(tmp_path):
    (tmp_path / "lexicon").write_text(";;; CMUdict\nTHE  DH AH\nTHE DH IY\nCAT 0.5 K AE T\n")
    rows = [
        (f"u{n}", "s", text, noise(n)) for n, text in enumerate(["The cat.", "[noise] dog", ""])
    ]
    settings = f"prepare.text.lexicon={tmp_path}/lexicon prepare.text.case=lower"
    splits, _ = prepare(
        write_kaldi(tmp_path / "source", rows),
        tmp_path,
        f"{settings} prepare.text.punctuation=remove",
    )
    assert [by_id(splits)[key].text for key in ("u0", "u1")] == ["DH AH K AE T", "[noise] <unk>"]
    assert read_summary(tmp_path)["findings"]["not_in_lexicon"]["examples"] == ["u1: dog"]


def test_wenets_valid_symbols_stay_whole_and_its_invalid_ones_do_not(real_data):
    normalise = Normaliser(TextSettings(**PLAIN))
    for kind, whole in (("valid", True), ("invalid", False)):
        file = real_data / f"formats/wenet/test/resources/non-linguistic-symbols.{kind}"
        for symbol in file.read_text().split():
            assert (units_of(normalise(symbol), "char") == [symbol]) == whole
