"""Reading each form of file, and finding which hypothesis is of which reference."""

import gzip
import json

import pytest
import sacrebleu

from helpers import prepare, spoken_rows, stapes, write_kaldi


@pytest.fixture
def score(tmp_path, capsys):
    def score(references, hypotheses, *options, names=("ref.txt", "hyp.txt"), status=0):
        for name, text in zip(names, (references, hypotheses), strict=True):
            pack = gzip.compress if name.endswith(".gz") else bytes
            (tmp_path / name).write_bytes(pack(text.encode()))
        capsys.readouterr()
        files = "--ref", tmp_path / names[0], "--hyp", tmp_path / names[1]
        assert stapes("score", *files, "--json", *options) == status
        return capsys.readouterr().err if status else json.loads(capsys.readouterr().out)

    return score


def counts(result):
    return [result[key] for key in ("words", "substitutions", "deletions", "insertions")]


def json_lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


TEXTS = {"u1": "open the door", "u2": "close it"}
SUPERVISIONS = [{"id": k, "text": t, "start": 0, "duration": 1} for k, t in TEXTS.items()]
RECORDING = {"sources": [{"type": "file", "source": "a.wav", "channels": [0]}]}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.tsv", "id\ttranscript\tspeaker\nu1\topen the door\tanna\nu2\tclose it\tbob\n"),
        ("a.csv", 'id,text\nu1,"open the\ndoor"\nu2,close it\n'),
        (
            "a.csv",
            "\ufeffMy calls\r\n\r\nUtt ID;Sentence;\r\nu1;open the door;\r\nu2;close it;\r\n",
        ),
        ("a.csv.gz", "path,sentence\nwav/u1.wav,open the door\nwav/u2.wav,close it\n"),
        ("a.json", json.dumps([{"key": k, "txt": t} for k, t in TEXTS.items()], indent=1)),
        ("a.jsonl", json_lines(*({"id": k, "text": t, "words": []} for k, t in TEXTS.items()))),
        (
            "cuts.jsonl",
            json_lines(
                {"start": 0, "duration": 1, "recording": RECORDING, "supervisions": SUPERVISIONS}
            ),
        ),
        ("metadata.csv", "u1|Open the door.|open the door\nu2|Close it.|close it\n"),
        ("text", "u1\topen the \x1b[32mdoor\x1b[0m\nu2 clo\xadse\u200bit\n"),
    ],
)
def test_what_prepare_reads_gives_the_same_words(score, tmp_path, name, text):
    (tmp_path / "wavs").mkdir()
    assert counts(score(text, "u1 open the door\nu2 close\n", names=(name, "hyp"))) == [5, 0, 1, 0]


def test_a_table_is_scored_under_the_ids_that_prepare_gives_it(score, tmp_path):
    rows = spoken_rows(4)
    write_kaldi(tmp_path / "corpus", rows)
    table = "File,From,To,Gloss\n" + "".join(
        f"corpus/wav/{key}.wav,{start},{start + 0.5},{text}\n"
        for key, _, text, _ in rows
        for start in (0, 0.5)
    )
    (tmp_path / "a.csv").write_text(table)
    splits, _ = prepare(tmp_path / "a.csv", tmp_path / "data", "prepare.columns.text=Gloss")
    hypotheses = "".join(f"{u.id} {u.text}\n" for split in splits.values() for u in split)
    found = score(table, hypotheses, "--set=prepare.columns.text=Gloss", names=("a.csv", "hyp"))
    assert (found["wer"], found["utterances"], found["missing"]) == (0, 8, 0)


@pytest.mark.parametrize(
    "references",
    [
        "calls/my talk.wav\topen the door\ncalls/my other talk.wav\tyes\n",
        "my_talk open the door\nmy_other_talk yes\n",
        "id,audio,text\n1,/old/calls/my talk.wav,open the door\n2,/old/calls/my other talk.wav,yes",
    ],
)
def test_what_transcribe_prints_is_paired_by_its_paths(score, references):
    printed = "calls/my talk.wav\tshut a window\ncalls/my other talk.wav\t\n"
    found = score(references, printed)
    assert counts(found) == [4, 3, 1, 0] and found["missing"] == 0


@pytest.mark.parametrize(
    "hypotheses",
    [
        "call.wav-ch1\tyes\ncall.wav-ch0\thello\n",
        json_lines(
            {"path": "call.wav", "channel": 1, "duration": 2, "text": "yes"},
            {"path": "call.wav", "channel": 0, "duration": 2, "text": "hello"},
        ),
        "call 1 0.1 0.5 hello 0.9\ncall 2 0.1 0.5 yes 0.9\n",
        "call 0 0.1 0.5 hello 0.9\ncall 1 0.1 0.5 yes 0.9\n",
    ],
)
def test_channels_that_were_transcribed_apart_find_their_rows(score, hypotheses):
    table = "id,audio,channel,text\ncall-0,call.wav,0,hello there\ncall-1,call.wav,1,yes\n"
    assert counts(score(table, hypotheses)) == [3, 0, 1, 0]


def test_a_ctms_channels_find_ids_that_name_them(score):
    hypotheses = "call A 0.1 0.5 hello\ncall B 0.1 0.5 yes\n"
    assert counts(score("call-B yes\ncall-A hello there\n", hypotheses)) == [3, 0, 1, 0]


@pytest.mark.parametrize("column", ["pred_text", "pred", "Predicted"])
def test_one_table_may_hold_both_sides(score, column):
    table = f"id,text,{column}\nu1,open the door,open a door\n"
    assert counts(score(table, table, names=("a.csv", "a.csv"))) == [3, 1, 0, 0]


@pytest.mark.parametrize(
    ("name", "references", "hypotheses", "message"),
    [
        ("r", "a/x.wav\tone\nb/x.wav\ttwo\n", "x.wav\tone\n", "lacks: 'x.wav'"),
        ("r.tsv", "u1\tanna\tyes\nu2\tbob\tno\n", "u1 yes\nu2 no\n", "has no header"),
        ("r", "a/x.wav\tone\n", "b/x.wav\tone\n", "lacks: 'b/x.wav'"),
        ("r", "x one\n", "a/x.wav\tone\nb/x.wav\tone\n", "could be 'x'"),
        ("r", "audio,start,end,text\nx.wav,0,1,a\nx.wav,1,2,b\n", "x.wav\ta b\n", "lacks"),
        ("r", "u1\tanna\topen it\nu2\tbob\tclose it\n", "u1 open it\n", "has no header"),
        ("r.tsv", "name\ttranscript\nu1\topen it\n", "u1 open it\n", "has no header"),
        ("r.csv", "id,text\nu1,open it, now\n", "u1 open it\n", "r.csv:2"),
        ("r", "open the door\nclose it\n", "shut the door\nclose it\n", "--pair-by line"),
    ],
)
def test_a_pairing_that_would_be_a_guess_is_refused(score, name, references, hypotheses, message):
    assert message in score(references, hypotheses, names=(name, "hyp"), status=1)


@pytest.mark.parametrize(
    ("said", "heard", "options", "errors"),
    [
        ("İzmir güzel [NOISE]", "izmir GÜZEL [noise]", [], 0),
        ("ILIK İzmir", "ılık izmir", [], 0),
        ("sınır", "sinir", [], 1),
        ("SIRA", "sira", ["--set", "prepare.text.language=tr"], 1),
    ],
)
@pytest.mark.parametrize("style", ["sclite", "wenet"])
def test_case_is_ignored_by_the_rules_of_the_language(score, style, said, heard, options, errors):
    found = score(f"{said} (a-1)\n", f"{heard} (a-1)\n", "--style", style, *options)
    assert found["substitutions"] == errors


SENTENCES = [
    "The cat sat on the mat today.",
    "A dog ran across the wide road.",
    "We will go home after the show.",
    "Nobody knows where the key is.",
]


@pytest.mark.parametrize(
    "hypotheses",
    [
        [SENTENCES[1], SENTENCES[0], *SENTENCES[2:]],
        ["The cat sat on a mat today.", "The dog ran across the road.", "", ";; 2 keys"],
    ],
)
def test_bleu_of_plain_lines_is_sacrebleus(score, hypotheses):
    references = "\n".join(SENTENCES) + "\n\n"
    manifest = json_lines(
        *({"id": f"u{n}", "text": "x", "translation": text} for n, text in enumerate(SENTENCES))
    )
    expected = sacrebleu.corpus_bleu(hypotheses, [SENTENCES]).score
    for file in (references, manifest):
        found = score(file, "\n".join(hypotheses) + "\n", "--metric=bleu")
        assert found["bleu"] == pytest.approx(expected, abs=1e-4) and 20 < expected < 80


def test_a_model_that_wrote_only_blank_lines_has_a_bleu_of_zero(score):
    assert score("The cat sat.\nThe dog ran.\n", "\n\n", "--metric=bleu")["bleu"] == 0


def test_plain_lines_get_the_same_cleaning_as_any_text(score):
    said, heard = (
        "We met at the cafe\u0301 today.\n",
        "\x1b[32mWe met at the caf\xe9 today.\x1b[0m\n",
    )
    assert score(said, heard, "--metric=bleu")["chrf"] == 100


def with_ids(ids):
    return [f"{key} {text}\n" for key, text in zip(ids, SENTENCES, strict=True)]


@pytest.mark.parametrize(
    ("ids", "name", "options"),
    [
        (["u1", "u2", "u3", "u4"], "ref", []),
        (["ann-a", "ann-b", "bob_a", "x.wav"], "ref", []),
        (["ann", "bob", "cat", "dan"], "text", []),
        (["a", "b", "c", "d"], "ref", ["--pair-by=id"]),
    ],
)
def test_bleu_of_lines_with_ids_goes_by_id(score, ids, name, options):
    lines = with_ids(ids)
    found = score(
        "".join(lines), "".join(lines[::-1]), "--metric=bleu", *options, names=(name, "h")
    )
    assert found["bleu"] == 100


@pytest.mark.parametrize(
    ("references", "hypotheses", "message"),
    [
        (with_ids("abcd"), with_ids("abcd"), "may be ids or words"),
        (with_ids("1234"), [f"{text}\n" for text in SENTENCES], "may be ids or words"),
        (["One line.\n", "Two lines.\n"], ["One line.\n"], "has 1 lines"),
    ],
)
def test_bleu_does_not_guess_whether_lines_have_ids(score, references, hypotheses, message):
    assert message in score("".join(references), "".join(hypotheses), "--metric=bleu", status=1)


def test_error_rates_of_plain_lines_on_request(score):
    assert counts(score("a b\n\na c\n", "x b\nuh\na c\n", "--pair-by=line")) == [4, 1, 0, 1]


def test_scores_replace_earlier_scores_but_no_input_and_nothing_of_the_users(score, tmp_path):
    pair, out = ("u1 a b\n", "u1 a\n"), tmp_path / "notes.json"
    (tmp_path / "link").symlink_to("ref.txt")
    for name in ("ref.txt", "hyp.txt", "link"):
        assert "is an input" in score(*pair, "--overwrite", "--out", tmp_path / name, status=1)
    assert (tmp_path / "ref.txt").read_text() == pair[0]
    out.write_text('{"mine": {"wer": 1}}')
    assert "--overwrite" in score(*pair, "--out", out, status=1) and "mine" in out.read_text()
    score(*pair, "--out", out, "--overwrite")
    score(pair[0], pair[0], "--out", out)
    assert json.loads(out.read_text())["hyp"]["wer"] == 0


def test_messages_are_not_appended_to_an_input(score, tmp_path):
    assert "another --log" in score("u1 a\n", "u1 a\n", "--log", tmp_path / "ref.txt", status=1)
    assert (tmp_path / "ref.txt").read_text() == "u1 a\n"
