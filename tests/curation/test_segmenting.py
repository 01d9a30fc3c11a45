"""Matching a loose text with what was heard. The hearing is simulated, so the truth is known."""

import random
import tracemalloc
from functools import cache
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stapes.curation import matching
from stapes.curation.segmenting import stretches_of
from stapes.recognition.transcript import Segment, Word

LETTERS = "etaoinshrdlucmfwypvbgk"


def sentences(count, rng):
    words = ["".join(rng.choices(LETTERS, k=rng.randint(2, 8))) for _ in range(3000)]
    shares = np.cumsum(1 / np.arange(1, 3001)).tolist()
    return [rng.choices(words, cum_weights=shares, k=rng.randint(4, 20)) for _ in range(count)]


def hear(spoken, mishear=str):
    """A piece for each sentence, with a word every 0.4 s. Returns them, and the duration."""
    pieces, now = [], 0.0
    for sentence in spoken:
        starts = now + 0.3 + 0.4 * np.arange(len(sentence))
        words = [Word(mishear(w), at, at + 0.38, 1) for w, at in zip(sentence, starts, strict=True)]
        pieces.append(Segment("", now, now := words[-1].end + 0.3, words))
    return pieces, now


def cut(text, spoken, language="", longest=15):
    return list(stretches_of(text, *hear([line.split() for line in spoken]), language, longest))


@pytest.mark.parametrize("separator", ["\n", " "])
@pytest.mark.parametrize("letters_wrong", [0, 0.2])
def test_what_one_side_lacks_costs_only_its_own_stretch(letters_wrong, separator):
    rng = random.Random(0)
    pool = sentences(500, rng)
    spoken, is_written = pool[:400], [place > 5 and rng.random() > 0.1 for place in range(400)]
    lines = []
    for sentence, written in zip(spoken, is_written, strict=True):
        lines += [pool.pop()] * (rng.random() < 0.1) + [sentence] * written

    def mishear(word):
        return "".join(rng.choice(LETTERS) if rng.random() < letters_wrong else c for c in word)

    pieces, duration = hear(spoken, mishear)
    middles = np.array([word.start + 0.2 for piece in pieces for word in piece.words])
    said = [word for sentence in spoken for word in sentence]
    text, right, wrong = separator.join(map(" ".join, lines)), 0, 0
    for each in stretches_of(text, pieces, duration, "", 15):
        if each.fate == "kept":
            is_right = each.text.split() == said[slice(*middles.searchsorted(each[1:3]))]
            right, wrong = right + each.words * is_right, wrong + each.words * (not is_right)
            assert each.end - each.start <= 15
    matching_words = sum(len(s) for s, written in zip(spoken, is_written, strict=True) if written)
    assert right > (0.85 if letters_wrong else 0.98) * matching_words and wrong <= 0.01 * right


def test_spelling_case_punctuation_and_digits_are_kept_and_each_loss_is_named():
    text = "CHAPTER ONE\n\n“Turn left — 21 steps,” she\u00a0said.\nNobody reads this.\n"
    text += "Open the café's door!"
    spoken = ["turn left twenty one steps she said", "open the cafes door", "goodbye everyone"]
    found = [(s.fate, s.text, s.line, s.heard) for s in cut(text, spoken) if s.fate != "no speech"]
    assert [each[:3] for each in found] == [
        ("not spoken", "CHAPTER ONE", 1),
        ("kept", "“Turn left — 21 steps,” she said.", 3),
        ("not spoken", "Nobody reads this.", 4),
        ("kept", "Open the café's door!", 5),
        ("not written", "", 5),
    ]
    assert found[-1][3] == "goodbye everyone"


@pytest.mark.parametrize(
    ("text", "heard", "language"),
    [
        ("今天天气很好\uff0c我们去公园。", "今 天 天 气 很 好 我 们 去 公 园", "zh"),
        ("วันนี้ฝนตกหนักมาก", "วัน นี้ ฝน ตกหนัก มาก", "th"),
        ("Ik heb 2 katten en 1.000 muizen.", "ik heb twee katten en duizend muizen", "nl"),
        ("ቁጥር 1234567", "ቁጥር 1234567", "am"),
        ("ILIK İzmir rüzgârı", "ılık izmir rüzgârı", "tr"),
    ],
)
def test_other_languages_match_as_they_are_written(text, heard, language):
    assert [(each.fate, each.text) for each in cut(text, [heard], language)] == [("kept", text)]


@pytest.mark.parametrize(
    "written",
    ["close the door quietly behind you", "close the heavy wooden kitchen door behind you"],
)
def test_a_word_that_is_missing_or_added_inside_a_sentence_costs_that_sentence(written):
    around = ["the evening was long and warm"] * 2
    spoken = [around[0], "close the heavy kitchen door behind you", around[1]]
    found = cut("\n".join([around[0], written, around[1]]), spoken)
    assert [each.text for each in found if each.fate == "kept"] == around


def test_a_long_sentence_is_cut_at_its_pauses_or_else_left_out():
    spoken = [" ".join(sentence[:10]) for sentence in sentences(12, random.Random(1))]
    found = cut(" ".join(spoken), spoken, longest=9)
    kept = [each for each in found if each.fate == "kept"]
    assert " ".join(each.text for each in kept) == " ".join(spoken) and 3 < len(kept) < 12
    assert [each.fate for each in cut(" ".join(spoken), [" ".join(spoken)])] == ["too long"]


WORDS = st.sampled_from(["one", "two", "seven", "stop", "a", "7", "-", "[noise]", "好"])
LINES = st.lists(st.lists(WORDS, min_size=1, max_size=6).map(" ".join), max_size=8)


@given(LINES, LINES, LINES)
def test_every_second_and_every_word_is_in_one_stretch(shared, unspoken, unwritten):
    text, spoken = "\n".join(["go", *unspoken, *shared]), [*shared, *unwritten]
    found = cut(text, spoken)
    assert "".join("".join(each.text for each in found).split()) == "".join(text.split())
    assert found[0].start == 0
    assert found[-1].end == pytest.approx(hear([s.split() for s in spoken])[1], abs=0.002)
    assert all(first.start <= first.end == second.start for first, second in pairwise(found))


def side(text):
    words = text.split()
    costs = np.full(len("".join(words)) + 1, np.inf, np.float32)
    costs[np.cumsum([0, *map(len, words)])] = 1
    return matching.Letters(np.array([*map(ord, "".join(words))], np.uint32), costs)


TEXTS = st.text("ab ", max_size=14)


@given(TEXTS, TEXTS)
def test_the_alignment_is_the_best_of_all(first, second):
    text, speech = side(first), side(second)

    def edge(row, column):
        return text.edge_costs[row] + speech.edge_costs[column]

    def moves(row, column):
        """Each step's name, what it takes, whether it is inside a match, and its score."""
        if row < len(text.codes) and column < len(speech.codes):
            is_same = text.codes[row] == speech.codes[column]
            yield (0, 1, 1, True, 1) if is_same else (1, 1, 1, True, -matching.ERROR_COST)
        if row < len(text.codes):
            yield from [(2, 1, 0, True, -matching.ERROR_COST), (4, 1, 0, False, 0)]
        if column < len(speech.codes):
            yield from [(3, 0, 1, True, -matching.ERROR_COST), (5, 0, 1, False, 0)]

    @cache
    def best(row, column, inside, steps=None):
        """The highest score from here on, by any steps or by these."""
        scores = [
            score
            - (edge(row, column) if now != inside else 0)
            + best(row + down, column + across, now, steps and steps[1:])
            for name, down, across, now, score in moves(row, column)
            if steps is None or name == steps[0]
        ]
        return max(scores) if scores else -edge(row, column) * inside

    steps = tuple(matching.align_loosely(text, speech).tolist())
    assert best(0, 0, False, steps) == pytest.approx(best(0, 0, False), abs=1e-4)


def test_a_chapter_is_found_in_a_whole_book_and_a_wrong_book_gives_nothing():
    book = [" ".join(sentence) for sentence in sentences(4000, random.Random(2))]
    found = cut("\n".join(book), book[2500:2600])
    assert [each.text for each in found if each.fate == "kept"] == book[2500:2600]
    other = [" ".join(sentence) for sentence in sentences(150, random.Random(3))]
    assert [each.fate for each in cut("\n".join(book), other)] == ["no match"]


def test_an_hour_needs_a_few_megabytes():
    spoken = sentences(700, random.Random(4))
    (pieces, duration), text = hear(spoken), "\n".join(map(" ".join, spoken))
    cut("warm up", ["warm up"])
    tracemalloc.start()
    kept = sum(each.fate == "kept" for each in stretches_of(text, pieces, duration, "", 15))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert duration > 3600 and kept == 700 and peak < 5e6
