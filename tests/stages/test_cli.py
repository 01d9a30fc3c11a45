import json
import shutil

import pytest

from helpers import stapes
from stapes.cli import COMMANDS


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(command, capsys):
    with pytest.raises(SystemExit) as stop:
        stapes(command, "--help")
    assert stop.value.code == 0
    assert f"usage: stapes {command}" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("features --data nowhere --out x", "stapes prepare"),
        ("cmvn --features nowhere --out x", "stapes features"),
        ("average --train nowhere --out x", "stapes train"),
        ("score --ref nowhere --hyp x", "nowhere: No such file"),
        ("vocab --data x --out x --set train.lr=1", "Give it to `stapes train`"),
        ("vocab --data x --out x --recipe rnt", "Did you mean 'rnnt'"),
    ],
)
def test_a_mistake_gets_its_remedy(arguments, message, capsys):
    assert stapes(*arguments.split()) == 1
    assert message in capsys.readouterr().err


def test_init_never_overwrites(tmp_path):
    (tmp_path / "params.yaml").write_text("mine")
    assert stapes("init", tmp_path) == 1
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_the_report_shows_the_score_and_keeps_transcripts_as_text(prepared, trained, tmp_path):
    results = shutil.copytree(trained, tmp_path / "results")
    assert (
        stapes("decode", "--model", results / "model", "--data", prepared.data, "--out", results)
        == 0
    )
    hypotheses = results / "test.hyp"
    hypotheses.write_text(hypotheses.read_text().replace("\n", " <script>alert(1)</script>\n"))
    references = prepared.data / "test.jsonl"
    assert (
        stapes("score", "--ref", references, "--hyp", hypotheses, "--out", results / "metrics.json")
        == 0
    )
    assert (
        stapes("report", "--results", results, "--data", prepared.data, "--out", tmp_path / "page")
        == 0
    )

    page = (tmp_path / "page").read_text()
    wer = json.loads((results / "metrics.json").read_text())["test"]["wer"]
    assert f"{wer:.2f}%" in page and "<svg" in page
    assert "&lt;script&gt;" in page and "<script" not in page
