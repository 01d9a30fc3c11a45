"""The stages write the same bytes in every clone of a project, so that DVC sees no change."""

import shutil
import sys

from random_models import random_arpa

from helpers import ROOT, files_in, run, spoken_rows, stapes, write_kaldi

# `{0}` is the project. Its path is given in full, as an engine may give it.
COMMANDS = """\
resolve --data={0}/data --out={0}/out/resolved.json
vocab --data={0}/data --resolved={0}/out/resolved.json --out={0}/out/vocab
vocab --data={0}/data --out={0}/out/reused --set=vocab.pieces={0}/out/vocab/sentencepiece.model
average --train={0}/train --out={0}/out/average --set=average.count=1
bundle --model={0}/out/average --out={0}/out/model --set=decode.lm={0}/words.arpa
export --model={0}/out/model --data={0}/data --out={0}/out/export
decode --model={0}/out/model --data={0}/data --out={0}/out
score --ref={0}/data/test.jsonl --hyp={0}/out/test.hyp --out={0}/out/metrics.json
"""
PROGRAM = (
    "import sys; from stapes.cli import main\n"
    "for command in sys.argv[1].splitlines(): assert main(command.split()) == 0"
)


def test_two_clones_get_the_same_bytes_and_no_absolute_path(tmp_path):
    first, second = tmp_path / "first", tmp_path / "elsewhere/second"
    write_kaldi(first / "corpus", [(*row[:3], row[3][:16000]) for row in spoken_rows(6)])
    places = f"--source={first}/corpus", f"--out={first}/data", f"--project={first}"
    assert stapes("prepare", *places) == 0
    shutil.copytree(ROOT / "tests/stored/2/train", first / "train")
    random_arpa(first / "words.arpa", ["the", "door"], order=2)
    shutil.copytree(first, second)
    for seed, clone in enumerate((first, second), 1):  # each process has its own order for sets
        environment = {"PYTHONHASHSEED": str(seed)}
        run(sys.executable, "-c", PROGRAM, COMMANDS.format(clone), cwd=clone, env=environment)
    ours, theirs = files_in(first / "out"), files_in(second / "out")
    assert ours.keys() == theirs.keys() >= {"metrics.json", "model/decode/lm.arpa"}
    assert [name for name in ours if ours[name] != theirs[name]] == []
    assert [name for name in ours if str(tmp_path).encode() in ours[name]] == []
