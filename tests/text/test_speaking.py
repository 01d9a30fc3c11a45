import pytest
from hypothesis import given
from hypothesis import strategies as st

from stapes.text.aloud import can_read, read_aloud
from stapes.text.config import TextSettings
from stapes.text.english import spell_out
from stapes.text.normalise import Normaliser
from stapes.text.sentences import sentences_of, shortened


@pytest.mark.parametrize(
    ("written", "spoken"),
    [
        ("Dr. Smith & Mrs. Co, etc.", "doctor Smith and missus Co, et cetera."),
        ("Dr Who, of Main St., waits 5 ms. Go", "doctor Who, of Main street, waits five ms. Go"),
        ("pens etc. Call Smith Jr. now", "pens et cetera. Call Smith junior now"),
        ("-$5 or £1m is .5", "minus five dollars or one million pounds is point five"),
        ("1,204 of 37", "one thousand two hundred four of thirty seven"),
        (
            "in 1984, 2005 and the 1960s",
            "in nineteen eighty four, two thousand five and the nineteen sixties",
        ),
        ("the 1st and 22nd", "the first and twenty second"),
        ("$1.05, £2 or €0.50", "one dollar five cents, two pounds or fifty cents"),
        ("$2.5 million", "two point five million dollars"),
        ("-3.14 is 12% of B52", "minus three point one four is twelve percent of B fifty two"),
        ("at 9:05 or 10:00", "at nine oh five or ten o'clock"),
        ("agent 007 has 0", "agent zero zero seven has zero"),
        ("Go! Mr. Hill is No. 2. 12 came", "Go! Mister Hill is number two. Twelve came"),
        ("the first. Then", "the first. Then"),
    ],
)
def test_english_is_spelt_out(written, spoken):
    assert spell_out(written) == spoken


@pytest.mark.parametrize(
    ("language", "written", "spoken"),
    [
        ("en", "Sat on 2 m of it in the 1990s", "Sat on two meters of it in the nineteen nineties"),
        ("en", "1½ cups at $10\u201320", "one and a half cups at ten to twenty dollars"),
        ("en", "$12.50 for 5 km", "twelve dollars fifty cents for five kilometers"),
        ("en", 'Say "5" or put 5 in', 'Say "five" or put five in'),
        ("en", "25 000 or 5 100", "twenty five thousand or five one hundred"),
        ("en", "Visit St. Paul on Elm St. now", "Visit saint Paul on Elm street now"),
        ("en", "Mount St. Helens, 9 Elm St. Bath", "Mount saint Helens, nine Elm street Bath"),
        ("en", "1,500 km in 1905", "one thousand five hundred kilometers in nineteen oh five"),
        ("en", "2nd-hand, 2 may go", "second-hand, two may go"),
        ("en", "10-15% or 1.5-2 h", "ten to fifteen percent or one point five to two hours"),
        ("en", "1-1/2 cups, 5€", "one and a half cups, five euros"),
        ("en", "1/2 kg", "one half kilogram"),
        ("en", "555-1234", "five five five, one two three four"),
        ("en", "9 - 5 = 2 * 2", "nine minus five equals two times two"),
        ("en", "$10/hour on May 5", "ten dollars per hour on May fifth"),
        ("en", "3/4/2020", "the fourth of march twenty twenty"),
        ("en-GB", "3/4/2020", "the third of april twenty twenty"),
        ("fr", "2 500 et 12,50 €", "deux mille cinq cents et douze euros cinquante"),
        ("de", "1984 um 14.30", "neunzehnhundertvierundachtzig um 14.30"),
        ("nl", "€5 miljoen", "€vijf miljoen"),
        ("zh", "第2名1234567人", "第二名一百二十三万四千五百六十七人"),
        ("en", "me@example.com", "me at example dot com"),
        ("nl", "\u22120,5 °C, 1.000 kg", "min nul komma vijf graden Celsius, duizend kilogram"),
        ("nl", "3.5 of € 2", "drie komma vijf of twee euro"),
        ("nl", "1/2 om 12:30, 3e", "1/2 om 12:30, 3e"),  # left to be refused, and not misread
        ("pl", "3 km, 5 km", "trzy kilometry, pięć kilometrów"),
        ("fr-CA", "1\u202f200 %", "mille deux cents pour cent"),
        ("zh", "今天20°C", "今天二十摄氏度"),
        ("zh", "ni3 hao3", "ni3 hao3"),
        ("ja", "300円", "三百円"),
    ],
)
def test_text_is_read_aloud_in_its_language(language, written, spoken):
    assert can_read(language) and " ".join(read_aloud(written, language).split()) == spoken


def test_a_language_without_rules_does_not_get_english_numbers():
    assert not can_read("yo")
    assert Normaliser(TextSettings(spell_out="aloud", language="yo"))("21") == "21"


@given(st.text("0123456789$£.,:-/%°sthnd ", max_size=30) | st.just("$" + "9" * 5000))
def test_no_digit_is_left(text):
    assert not any(map(str.isdigit, spell_out(text) + read_aloud(text, "en")))


def test_sentences_end_with_their_quotes():
    text = 'He said "go." Is 3.5 enough?! 好。Yes, J. R. Hill'
    assert sentences_of(text) == ['He said "go."', "Is 3.5 enough?!", "好。", "Yes, J. R. Hill"]


def test_a_long_sentence_is_cut_at_commas_and_then_at_spaces():
    parts = shortened("one two, three four five six seven eight", lambda part: len(part) < 20)
    assert list(parts) == ["one two,", "three four five", "six seven eight"]


@given(st.text("ab ,.", max_size=60), st.integers(1, 9))
def test_cutting_loses_nothing(text, most):
    parts = [
        part for own in sentences_of(text) for part in shortened(own, lambda p: len(p) <= most)
    ]
    assert "".join(parts).replace(" ", "") == text.replace(" ", "")
    assert all(len(part) <= most for part in parts)
