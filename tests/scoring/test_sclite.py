"""Every count here is that of sclite 2.10, which is asked again wherever `sctk` is installed."""

import json
import random
import re
import shutil

import pytest

from helpers import run, stapes
from stapes.recognition.transcript import Segment, Transcript, Word
from stapes.scoring import alternatives
from stapes.scoring.comparison import Comparison
from stapes.scoring.rules import Rules

STM = """\
;; LABEL "O" "Overall" "Every segment"
call A ann 1.0 2.0 <o,f0,female> open the (uh) door
call A ann 3.0 4.0 <o,f0,female> { turn / go } left
call A gap 4.0 5.0 ignore_time_segment_in_scoring
call A ann 5.0 6.0
call A ann 6.0 7.0 stop { now / @ }
call B bob 0.0 2.0 Yes please
lost A cat 0.0 1.0 never heard
"""
CTM = """\
;; Words before the first segment, in a gap, astride an end, ignored, and after the last.
call A 0.1 0.2 well 0.9
call A 1.1 0.2 open 0.9
call A 1.4 0.2 the 0.9
call A 1.9 0.4 door 0.9
call A 2.4 0.2 GO 0.9
call A * * <ALT_BEGIN>
call A 3.4 0.2 lift 0.9
call A * * <ALT>
call A 3.4 0.3 left 0.9
call A * * <ALT_END>
call A 4.2 0.2 music 0.9
call A 5.2 0.2 hm 0.9
call A 6.2 0.2 stop 0.9
call A 9.0 0.2 bye 0.9
call B 0.5 0.2 yes 0.9
call B 1.0 0.2 police 0.9
"""


@pytest.fixture
def score(tmp_path, capsys):
    def score(references, hypotheses, *options, names=("ref.stm", "hyp.ctm"), status=0):
        for name, text in zip(names, (references, hypotheses), strict=True):
            (tmp_path / name).write_text(text)
        files = "--ref", tmp_path / names[0], "--hyp", tmp_path / names[1]
        assert stapes("score", *files, "--json", *options) == status
        if status:
            return capsys.readouterr().err
        found = json.loads(capsys.readouterr().out)
        return [
            found[k] for k in ("utterances", "words", "substitutions", "deletions", "insertions")
        ]

    return score


def sclites(folder, names, deletable):
    """Each utterance's words, substitutions, deletions and insertions."""
    files = ("-r", folder / names[0], names[0][-3:], "-h", folder / names[1], names[1][-3:])
    options = ["-i", "rm", "-o", "pra", "stdout", *(["-D"] if deletable else [])]
    rows = re.findall(r"Scores: \(.*\) (.*)", run("sctk", "sclite", *files, *options).stdout)
    return [(c + s + d, s, d, i) for c, s, d, i in (map(int, row.split()) for row in rows)]


@pytest.mark.parametrize("names", [("ref.stm", "hyp.ctm"), ("ref", "hyp")])
def test_an_stm_against_a_ctm(score, names):
    assert score(STM, CTM, names=names) == [6, 11, 1, 4, 4]
    assert score(STM, CTM, "--deletable-words", names=names) == [6, 11, 1, 3, 4]


def test_the_order_of_lines_and_the_names_of_channels_do_not_matter(score):
    ctm = re.sub(r".*\*.*\n|.*lift.*\n", "", CTM)
    shuffled = ["\n".join(text.splitlines()[::-1]) for text in (STM, ctm)]
    assert score(*shuffled) == score(STM, CTM)
    assert score(STM.replace("call B", "\x1b[32mcall B"), CTM) == score(STM, CTM)
    assert score(STM, ctm.replace("call A", "CALL 1").replace("call B", "CALL 2")) == score(
        STM, CTM
    )


def test_the_ctm_that_transcribe_writes_scores_against_an_stm_or_a_whole_text(score):
    words = [Word("open", 0.1, 0.4, 1), Word("a", 0.5, 0.7, 1), Word("door", 3.1, 3.4, 1)]
    ctm = Transcript([Segment("open a door", 0.1, 3.4, words)], 5).as_ctm("calls/my talk")
    assert score("my_talk A ann 0 2 open the\nmy_talk A ann 3 5 door\n", ctm) == [2, 3, 1, 0, 0]
    assert score("my_talk open the door\n", ctm, names=("text", "hyp.ctm")) == [1, 3, 1, 0, 0]


@pytest.mark.parametrize(
    ("stm", "ctm", "message"),
    [
        (STM, "other A 0.1 0.2 word", "lacks: 'other'"),
        (STM, "lost B 0.1 0.2 word", "has the channel B of lost"),
        (STM, "call A 0,1 0.2 word", "hyp.ctm:1: '0,1' is not a time"),
        (STM, "call A 0.1 0.2 two words", "hyp.ctm:1: is not a line of CTM"),
        (STM, "call A * * <ALT_BEGIN>", "still open"),
        ("call A ann 2.0 1.0 word", "", "ref.stm:1: ends at 1 s"),
        ("call A 1.0 2.0 two words", "", "ref.stm:1: 'two' is not a time"),
    ],
)
def test_timed_files_that_cannot_be_paired_are_refused(score, stm, ctm, message):
    assert message in score(stm, ctm, status=1)


def test_an_stm_needs_times_beside_it(score):
    assert "--format ctm" in score(STM, "call open it", names=("ref.stm", "hyp.txt"), status=1)


def random_text(rng, count, depth=2):
    """Few kinds of words, so that ties abound."""
    pieces = []
    for _ in range(count):
        if depth and rng.random() < 0.2:
            branches = (random_text(rng, rng.randint(0, 2), depth - 1) or "@" for _ in range(3))
            pieces.append(f"{{ {' / '.join(branches)} }}")
        else:
            pieces.append(rng.choice(["a", "b", "c", "A", "d", "(a)"]))
    return " ".join(pieces)


def random_trn(rng, count):
    sides = ([random_text(rng, rng.randint(0, 9)) for _ in range(count)] for _ in "ab")
    return ["".join(f"{text} (s-{n})\n" for n, text in enumerate(side)) for side in sides]


def random_stm_and_ctm(rng, count):
    """On a grid of times, so that many a word's middle is just a segment's end."""
    stm, ctm = [], []
    for channel in (f"r{n:04} {side}" for n in range(count // 8) for side in "AB"):
        start = 0
        for _ in range(4):
            start += rng.randint(0, 20)
            text = random_text(rng, rng.randint(0, 6))
            text = "IGNORE_TIME_SEGMENT_IN_SCORING" if rng.random() < 0.1 else text
            stm.append(f"{channel} s {start / 10} {(start + rng.randint(1, 15)) / 10} <o> {text}")
        for tenth in sorted(rng.sample(range(start + 20), 14)):
            word = f"{channel} {tenth / 10} {rng.randint(1, 4) / 5} {rng.choice('abcd')}"
            if rng.random() < 0.1:
                marks = [f"{channel} * * <ALT{mark}>" for mark in ("_BEGIN", "", "_END")]
                ctm += [marks[0], word, marks[1], word[:-1] + rng.choice("ab@"), marks[2]]
            else:
                ctm.append(word)
    return ["".join(f"{line}\n" for line in side) for side in (stm, ctm)]


@pytest.mark.parametrize(
    ("make", "names", "deletable", "totals"),
    [
        (random_trn, ("ref.trn", "hyp.trn"), False, [200, 804, 142, 286, 324]),
        (random_trn, ("ref.trn", "hyp.trn"), True, [200, 874, 103, 221, 248]),
        (random_stm_and_ctm, ("ref.stm", "hyp.ctm"), False, [177, 500, 130, 184, 301]),
        (random_stm_and_ctm, ("ref.stm", "hyp.ctm"), True, [177, 498, 114, 132, 300]),
    ],
)
def test_random_files_get_sclites_counts(score, tmp_path, make, names, deletable, totals):
    options = ["--deletable-words"] if deletable else []
    assert score(*make(random.Random(0), 200), *options, names=names) == totals
    if shutil.which("sctk"):
        files = (tmp_path / name for name in names)
        ours = Comparison(*files, Rules(deletable_words=deletable)).alignments("word").values()
        counts = [(a.words, a.substitutions, a.deletions, a.insertions) for a in ours]
        assert counts == sclites(tmp_path, names, deletable)


def test_the_compiled_table_gives_what_the_interpreted_one_does(score, monkeypatch):
    files, names = random_trn(random.Random(1), 50), ("ref.trn", "hyp.trn")
    interpreted = score(*files, names=names)
    monkeypatch.setattr(alternatives, "WORTH_COMPILING", 0)
    assert score(*files, names=names) == interpreted
