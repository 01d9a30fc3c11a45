import pytest
from hypothesis import given
from hypothesis import strategies as st

from stapes.text.english import spell_out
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


@given(st.text("0123456789$£.,:-%sthnd ", max_size=30) | st.just("$" + "9" * 5000))
def test_no_digit_is_left(text):
    assert not any(map(str.isdigit, spell_out(text)))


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
