import sys
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import by_id, noise, prepare, stapes, write_kaldi
from stapes.corpus.catalog import find_source
from stapes.corpus.manifest import read_summary
from stapes.search.arpa import read_arpa
from stapes.text.config import TextSettings
from stapes.text.english import seems_english
from stapes.text.languages import fold_case
from stapes.text.normalise import Normaliser, clean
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


@pytest.mark.parametrize(
    ("language", "case", "text", "expected"),
    [
        ("tr", "lower", "Irmak ILIK İzmir", "ırmak ılık izmir"),
        ("az-Latn", "upper", "ılıq iş", "ILIQ İŞ"),
        ("en", "lower", "I left İzmir", "i left izmir"),
        ("ga", "lower", "ár nAthair", "ár n-athair"),
        ("el", "upper", "Μαΐου, όχι", "ΜΑΪΟΥ, ΟΧΙ"),
        ("", "lower", "ΟΔΟΣ", "οδος"),
    ],
)
def test_case_follows_the_language(language, case, text, expected):
    assert Normaliser(TextSettings(language=language, case=case))(text) == expected


@pytest.mark.parametrize(
    ("text", "whole"),
    [
        ("Ինչո՞ւ ես ուշացել։", "ինչու ես ուշացել"),
        ('הג׳ירפה, ג׳ורג׳ וצה"ל.', "הג׳ירפה ג׳ורג׳ וצה״ל"),
        ("La col·lecció · aquí", "la col·lecció aquí"),
        ("ọ̀'rẹ́ mi", "ọ̀'rẹ́ mi"),
        ("O‘zbek ‘tili’", "o'zbek tili"),
        ("1990'da", "1990'da"),
        ("བོད་སྐད།", "བོད་སྐད"),
        ("٣٫٥، لا", "٣٫٥ لا"),
        ("ကျောင်း၌။", "ကျောင်း၌"),
        ("한·미", "한 미"),
    ],
)
def test_words_stay_whole_at_the_marks_that_spell_them(text, whole):
    assert Normaliser(TextSettings(**PLAIN))(text) == whole


def test_a_model_that_learnt_words_cut_at_their_marks_still_gets_them_so():
    normalise = Normaliser(TextSettings(**PLAIN, inner_marks="split"))
    assert normalise("L'any, col·lecció 80's") == "l'any col lecció 80 s"


@pytest.mark.parametrize(
    "text",
    [
        "\x1b[32mopen\x1b[0m the \x1b[1;38;5;196mdoor\x1b(B\x1b[m\x1b[K",
        "\x1b]0;a title\x07open \x1b]8;;file:///x\x1b\\the\x1b]8;;\x1b\\ door",
        "\u2067open\u2069 \u061cthe \u200c do\u2063or",
    ],
)
def test_what_only_steers_a_terminal_or_a_layout_is_removed(text):
    assert clean(text) == Normaliser(TextSettings())(text) == "open the door"


def test_the_only_format_controls_left_are_those_that_spell_or_show():
    controls = [c for c in map(chr, range(sys.maxunicode)) if unicodedata.category(c) == "Cf"]
    left = {unicodedata.name(c).split()[0] for c in controls if c in clean(f"a{c}b")}
    assert left == {"ZERO", "MONGOLIAN", "ARABIC", "SYRIAC", "KAITHI", "EGYPTIAN"}


def test_folding_ignores_case_alone():
    for first, second in (("İzmir", "izmir"), ("ILIK", "ılık"), ("STRASSE", "Straße")):
        assert fold_case(first) == fold_case(second)
        assert fold_case(first, "tr") == fold_case(second, "tr")
    assert fold_case("İzmir".lower()) == "izmir"
    assert fold_case("sıra", "tr") != fold_case("sira", "tr")
    assert fold_case("Été") != fold_case("ete")


@pytest.mark.parametrize(
    ("typed", "tag"),
    [
        *[(typed, "nl") for typed in ("nl", "NL", "nld", "Dutch")],
        *[(typed, "en-GB") for typed in ("en-gb", "en_GB.UTF-8", "British English")],
        ("zh_hant_tw", "zh-Hant-TW"),
        ("kab", "kab"),
        ("no", "no"),
        (False, "no"),
    ],
)
def test_a_language_is_taken_as_people_type_it(typed, tag):
    assert TextSettings(language=typed).language == tag


@pytest.mark.parametrize("typed", ["xx", "auto", "nl,en", "7", "true", "Dutsh"])
def test_what_is_no_language_is_refused(tmp_path, capsys, typed):
    setting = f"prepare.text.language={typed}"
    assert stapes("prepare", "--source", "embedded", "--out", tmp_path, "--set", setting) == 1
    assert "prepare.text.language cannot be" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "language", "expected"),
    [
        ("ik heb 2 katten", "", "ik heb 2 katten"),
        ("I have 2 cats", "", "I have two cats"),
        ("I have 2 cats", "prepare.text.language=nl", "I have 2 cats"),
        ("platform 2", "prepare.text.language=en-GB", "platform two"),
    ],
)
def test_english_is_spelt_out_only_for_english(tmp_path, text, language, expected):
    source = write_kaldi(tmp_path / "source", [(f"u{n}", "s", text, noise(n)) for n in range(3)])
    (source / "translation").write_text("".join(f"u{n} ich habe 2 Katzen\n" for n in range(3)))
    splits, _ = prepare(source, tmp_path / "out", f"prepare.text.spell_out=english {language}")
    assert {(u.text, u.translation) for u in by_id(splits).values()} == {
        (expected, "ich habe 2 Katzen")
    }
    inherited = TextSettings(**read_summary(tmp_path / "out")["text"])
    assert Normaliser(inherited)(text) == expected


def test_commands_seem_english_and_a_corpus_half_in_german_does_not():
    entries = find_source("embedded").read()
    english, german = [e.text for e in entries], [e.translation for e in entries]
    assert seems_english(english) and not seems_english(english + german)


def test_a_translation_does_not_get_the_case_rules_of_its_source(tmp_path):
    (tmp_path / "pairs.tsv").write_text("".join(f"ILIK {n}\tIT IS WARM {n}\n" for n in range(9)))
    settings = "prepare.text.language=tr prepare.text.case=lower"
    splits, _ = prepare(tmp_path / "pairs.tsv", tmp_path / "out", settings)
    assert {(u.text[:-2], u.translation[:-2]) for u in splits["train"]} == {("ılık", "it is warm")}


@given(st.text(st.characters(codec="utf-8")))
def test_a_normalised_text_is_one_tidy_line(text):
    result = Normaliser(TextSettings(**PLAIN))(text)
    assert result == " ".join(result.split()) and len(result.splitlines()) <= 1


def test_a_lexicon_turns_transcripts_into_phones(tmp_path):
    (tmp_path / "lexicon").write_text(";;; CMUdict\nTHE  DH AH\nTHE DH IY\nCAT 0.5 K AE T\n")
    rows = [
        (f"u{n}", "s", text, noise(n)) for n, text in enumerate(["The cat.", "[noise] dog", "cat"])
    ]
    settings = f"prepare.text.lexicon={tmp_path}/lexicon prepare.text.case=lower"
    splits, _ = prepare(
        write_kaldi(tmp_path / "source", rows),
        tmp_path,
        f"{settings} prepare.text.punctuation=remove",
    )
    assert [by_id(splits)[key].text for key in ("u0", "u1")] == ["DH AH K AE T", "[noise] <unk>"]
    assert read_summary(tmp_path)["findings"]["not_in_lexicon"]["examples"] == ["u1: dog"]


def test_a_unicode_space_within_an_entry_does_not_part_its_fields(tmp_path):
    (lexicon := tmp_path / "lexicon").write_text("new\xa0york\tN Y\nnew\xa0N UW\n", "utf-8")
    assert Normaliser(TextSettings(lexicon=str(lexicon)))("new") == "N UW"
    lines = ["\\data\\", "ngram 1=2", "\\1-grams:", "-1\t</s>", "-1\t\u3000", "\\end\\"]
    (tmp_path / "lm.arpa").write_text("\n".join(lines), "utf-8")
    assert ("\u3000",) in read_arpa(tmp_path / "lm.arpa")


def test_wenets_valid_symbols_stay_whole_and_its_invalid_ones_do_not(real_data):
    normalise = Normaliser(TextSettings(**PLAIN))
    for kind, whole in (("valid", True), ("invalid", False)):
        file = real_data / f"formats/wenet/test/resources/non-linguistic-symbols.{kind}"
        for symbol in file.read_text().split():
            assert (units_of(normalise(symbol), "char") == [symbol]) == whole
