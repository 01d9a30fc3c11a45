import json
import re
import sys
from itertools import product

import jiwer
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import run, stapes
from stapes.scoring.alignment import Alignment
from stapes.scoring.alternatives import align_lattices, parse
from stapes.scoring.bootstrap import bootstrap_interval
from stapes.scoring.comparison import Comparison
from stapes.scoring.weighted import Costs

sentences = st.lists(st.sampled_from(["a", "b", "cc", "é"]), min_size=1, max_size=12).map(" ".join)


@given(sentences, sentences)
def test_alignment_agrees_with_jiwer(reference, hypothesis):
    ours, theirs = Alignment.of(reference, hypothesis), jiwer.process_words(reference, hypothesis)
    assert ours.errors == theirs.substitutions + theirs.deletions + theirs.insertions
    assert ours.deletions - ours.insertions == theirs.deletions - theirs.insertions
    assert [said for said, _ in ours.pairs if said] == reference.split()
    assert [heard for _, heard in ours.pairs if heard] == hypothesis.split()


def score(tmp_path, references, hypotheses, *options):
    (tmp_path / "ref").write_text(references)
    (tmp_path / "hyp").write_text(hypotheses)
    return stapes(
        "score", "--ref", tmp_path / "ref", "--hyp", tmp_path / "hyp", *options or ["--json"]
    )


def test_empty_references_and_missing_hypotheses_count(tmp_path, capsys):
    assert score(tmp_path, "a one two three\nb\nc four five\n", "b uh\na one too three\n") == 0
    result = json.loads(capsys.readouterr().out)
    keys = ("wer", "words", "substitutions", "deletions", "insertions", "missing")
    assert [result[key] for key in keys] == [80, 5, 1, 2, 1, 1]


@pytest.mark.parametrize(
    ("references", "hypotheses", "message"),
    [
        ("x { y (u1)\n", "x (u1)\n", "braces in u1"),
        ("a x\n", "b x\n", "'b'"),
        ("a x\n", "a x\na y\n", "hyp:2"),
        ("a\n", "a\n", "no words"),
    ],
)
def test_files_that_do_not_match_are_refused(tmp_path, capsys, references, hypotheses, message):
    assert score(tmp_path, references, hypotheses) == 1
    assert message in capsys.readouterr().err


def test_the_interval_covers_the_truth_95_times_in_100():
    rng, covered = np.random.default_rng(0), 0
    for _ in range(400):
        words = rng.integers(3, 9, 200)
        errors = rng.binomial(words, rng.beta(1, 9, 200))  # errors cluster; their mean rate is 10%
        low, high = bootstrap_interval(errors, words)
        covered += low <= 10 <= high
    assert 0.91 <= covered / 400 <= 0.98


def test_a_score_of_plain_files_loads_no_settings_audio_or_compiler(tmp_path):
    (tmp_path / "a.trn").write_text("one { two / too } (s-1)\n")
    code = "import sys, stapes.cli; stapes.cli.main(['score', '--ref=a.trn', '--hyp=a.trn']); "
    code += "print({'pydantic', 'soundfile', 'av', 'numba', 'torch'} & sys.modules.keys())"
    assert run(sys.executable, "-c", code, cwd=tmp_path).stdout.endswith("rules\nset()\n")


def test_scoring_and_planning_never_import_torch():
    modules = "stapes.cli.score, stapes.cli.check, stapes.cli.dvc, stapes.cli.train"
    code = f"import sys, stapes.pipeline.snakemake, {modules}; print('torch' in sys.modules)"
    assert run(sys.executable, "-c", code).stdout.strip() == "False"


@pytest.fixture
def scored(tmp_path, capsys):
    def scored(references, hypotheses, *options):
        assert score(tmp_path, references, hypotheses, *options) == 0
        printed = capsys.readouterr().out
        return json.loads(printed) if printed.startswith("{") else printed

    return scored


def counts(result):
    return [result[key] for key in ("words", "substitutions", "deletions", "insertions")]


def test_sclites_own_example(real_data, scored):
    folder = real_data / "formats/sclite"
    files = [(folder / f"csrnab.{side}").read_text() for side in ("ref", "hyp")]
    result = scored(*files)
    assert counts(result) == [1406, 131, 12, 26] and result["ser"] == pytest.approx(3800 / 51, 1e-5)
    ours = [line.split() for line in scored(*files, "--show", "speakers").splitlines()[1:4]]
    table = (folder / "test1.raw").read_text().replace("|", " ").splitlines()
    # It has: speaker, sentences, words, correct, sub, del, ins, errors, wrong sentences.
    expected = [
        row[:3] + row[4:7] + row[8:] for row in map(str.split, table) if "4t" in str(row[:1])
    ]
    assert [row[:6] + row[7:] for row in ours] == expected

    theirs = re.findall(
        r"id: \((\w+)\)\nScores: \S+ \S+ \S+ \S+ (.*)", (folder / "test1.pra").read_text()
    )
    alignments = Comparison(folder / "csrnab.ref", folder / "csrnab.hyp").alignments("word")
    assert len(theirs) == 51
    for key, numbers in theirs:
        a = alignments[key]
        assert [a.substitutions, a.deletions, a.insertions] == [*map(int, numbers.split()[1:])], key


def test_sclites_costs_can_count_more_errors_than_the_fewest(scored):
    pair = "u a b c d e\n", "u d e x y z\n"
    assert counts(scored(*pair)) == [5, 5, 0, 0]
    assert counts(scored(*pair, "--json", "--style=sclite")) == [5, 0, 3, 3]


@given(st.lists(st.lists(sentences | st.just("@"), min_size=1, max_size=3), max_size=3), sentences)
def test_alternatives_give_the_best_of_every_reading(choices, hypothesis):
    written = " ".join(f"{{ {' / '.join(choice)} }}" for choice in choices)
    [pairs] = align_lattices([(parse(written, str.split), parse(hypothesis, str.split))], Costs())
    readings = (" ".join(reading).replace("@", "") for reading in product(*choices))
    assert Alignment(tuple(pairs)).errors == min(
        Alignment.of(r, hypothesis).errors for r in readings
    )


def test_rates_over_a_set_agree_with_jiwer(scored):
    rng, words = np.random.default_rng(0), ["a", "bé", "cat", "你好", "dog"]
    said, heard = (
        [" ".join(rng.choice(words, rng.integers(1, 9))) for _ in range(200)] for _ in "ab"
    )
    heard[::3] = said[::3]
    result = scored(*("".join(f"u{n} {t}\n" for n, t in enumerate(side)) for side in (said, heard)))
    assert result["wer"] == pytest.approx(100 * jiwer.wer(said, heard), abs=1e-3)
    for rate, old, new in (("cer", " ", ""), ("mer", "你好", "你 好")):
        peer = jiwer.cer if rate == "cer" else jiwer.wer
        sides = ([text.replace(old, new) for text in side] for side in (said, heard))
        assert result[rate] == pytest.approx(100 * peer(*sides), abs=1e-3)
        assert result[f"{rate}_low"] < result[rate] < result[f"{rate}_high"]
    assert result["ser"] == sum(map(str.__ne__, said, heard)) / 2


def test_the_formats_mix_and_subsets_get_scores_of_their_own(scored):
    rows = [("A-1", "yes (laughs)", "near"), ("b-1", "no no", "far")]
    manifest = "".join(json.dumps({"id": k, "text": t, "subset": s}) + "\n" for k, t, s in rows)
    for hypotheses in (
        "A-1 yes (laughs)\nb-1 no\n",
        ";; a comment\nyes (laughs) (a-1)\nno (B-1)\n",
    ):
        result = scored(manifest, hypotheses)
        assert [result["wer"], *(own["wer"] for own in result["subsets"].values())] == [25, 0, 50]


def test_listings_line_up_and_keep_control_codes_off_the_terminal(scored):
    printed = scored(
        "\x1bu 我爱 the cat\n",
        "\x1bu 我 the \x1b[32mcut sat\n",
        "--unit=mixed",
        "--show",
        "alignments",
        "confusions",
    )
    assert "\x1b" not in printed and "MER 75.00%" in printed
    printed = scored(
        "u 我爱 the cat\nv cat\n",
        "u 我 the cut\nv cut\n",
        "--unit=mixed",
        "--show",
        "alignments",
        "confusions",
    )
    assert "  ref: 我 爱 the cat\n  hyp: 我 *  the cut\n          D      S\n" in printed
    assert "count  said  heard\n2      cat   cut\n1      爱    *\n" in printed


def test_wenets_layout(scored):
    printed = scored(
        "k 你好，world <noise> 2 a b\n", "k 你 World 3 b a\n", "--unit=mixed", "--show", "wenet"
    )
    assert printed.splitlines()[:14] == [
        "",
        "utt: k",
        "WER: 66.67 % N=6 C=3 S=1 D=2 I=1",
        "lab: 你 好 WORLD 2   A B ",
        "rec: 你    WORLD 3 B A   ",
        "",
        "=" * 75,
        "",
        "Overall -> 66.67 % N=6 C=3 S=1 D=2 I=1",
        "Mandarin -> 50.00 % N=2 C=1 S=0 D=1 I=0",
        "English -> 66.67 % N=3 C=2 S=0 D=1 I=1",
        "Number -> 100.00 % N=1 C=0 S=1 D=0 I=0",
        "",
        "=" * 75,
    ]


def test_a_row_without_its_prediction_is_missing_and_never_perfect(scored):
    rows = [{"audio_filepath": "a.wav", "offset": n, "text": "x y"} for n in (0, 2)]
    rows[0]["pred_text"] = "x z"
    both = "".join(json.dumps(row) + "\n" for row in rows)
    result = scored(both, both)
    assert counts(result) == [4, 1, 2, 0] and result["missing"] == 1


def test_tables_tight_braces_and_symbols(scored):
    assert counts(scored('ID,Text\nu,"a, b"\nv,\n', "id\thyp\nu\ta, c\n")) == [2, 1, 0, 0]
    result = scored("i {a/b} and/or {@ / c}(s_3)\n", "i b and/or (s_3)\n")
    assert counts(result) == [3, 0, 0, 0] and result["style"] == "sclite"
    assert scored("u 好[噪音]ok\n", "u 好\n")["mixed_units"] == 3
