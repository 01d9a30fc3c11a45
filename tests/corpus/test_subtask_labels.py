"""Auxiliary tasks with labels of their own, from `prepare` to their losses."""

from types import SimpleNamespace

import pytest
import torch
from real_tasks import first_batch, task_for

from helpers import by_id, noise, prepare, stapes, write_kaldi
from stapes.errors import StapesError
from stapes.recipe import load_recipe
from stapes.recipe.origin import manifests_digest
from stapes.task import Context

WORDS = dict(zip("abcdef", ("Cat", "a cat", "a dog", "cat, cat", "a", "a a cat"), strict=True))
LOWER = "prepare.text.case=lower prepare.text.punctuation=remove"


@pytest.fixture
def at(tmp_path):
    write_kaldi(tmp_path / "corpus", [(key, key, text, noise(key)) for key, text in WORDS.items()])
    (tmp_path / "lexicon").write_text("CAT K AE T\nA AH\n")
    (tmp_path / "other").write_text("".join(f"{key}\tSaid {key.upper()}\r\n" for key in "fedcbaz"))
    return tmp_path


def test_each_subtask_learns_its_own_labels_and_the_main_task_its_words(at):
    settings = f"{LOWER} prepare.sub1.lexicon={at}/lexicon prepare.sub2.transcripts={at}/other"
    splits, _ = prepare(at / "corpus", at / "data", settings)
    phones = {"cat": "K AE T", "a": "AH", "dog": "<unk>"}
    for utterance in (*splits["train"], *splits["dev"]):
        assert utterance.text == WORDS[utterance.id].lower().replace(",", "")
        assert utterance.text_for("sub1") == " ".join(map(phones.get, utterance.text.split()))
        assert utterance.text_for("sub2") == f"Said {utterance.id.upper()}"

    made = SimpleNamespace(**{name: at / name for name in ("data", "features", "cmvn")})
    assert stapes("features", "--data", made.data, "--out", made.features, "--recipe", "las") == 0
    assert stapes("cmvn", "--features", made.features, "--out", made.cmvn, "--recipe", "las") == 0
    tasks = "vocab.type=word loss.consistency_weight=0 " + " ".join(
        f"vocab.{name}.type=word model.{name}.layer=1 loss.{name}.ctc=0.1"
        for name in ("sub1", "sub2")
    )
    task, _ = task_for(made, tasks, "las")
    assert {"▁K", "▁AE", "▁T"} < set(task.subtask_tokenizers["sub1"].tokens) - set(
        task.tokenizer.tokens
    )
    task.model.eval()
    batch = first_batch(task)
    before = task.objective(batch, Context(0, 1, {})).terms
    batch.utterances[0].labels["sub1"] += " K"
    after = task.objective(batch, Context(0, 1, {})).terms
    assert [name for name in before if not torch.equal(before[name].total, after[name].total)] == [
        "sub1_ctc"
    ]


def test_other_labels_are_other_data(at):
    digests = []
    for ending in ("", " again"):
        (at / "other").write_text("".join(f"{key} said{ending}\n" for key in WORDS))
        assert by_id(prepare(at / "corpus", at / "data", f"prepare.sub1.transcripts={at}/other")[0])
        digests.append(manifests_digest(at / "data"))
    assert digests[0] != digests[1]


@pytest.mark.parametrize(
    ("lines", "message"),
    [("z said\n", "has no line for "), ("a one\na two\n", "other:2: a has another")],
)
def test_a_missing_or_contradicted_line_is_named(at, capsys, lines, message):
    (at / "other").write_text(lines)
    options = "--out", at / "data", "--set", f"prepare.sub1.transcripts={at}/other"
    assert stapes("prepare", "--source", at / "corpus", *options) == 1
    assert message in capsys.readouterr().err


def test_labels_for_no_task_are_refused():
    with pytest.raises(StapesError, match="the model has no such task"):
        load_recipe("las", "prepare.sub2.lexicon=phones.txt").check_across_stages()
