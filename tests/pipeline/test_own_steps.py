"""The manual's examples of a user's own rules and stages."""

import shlex
import shutil

import pytest
import yaml
from projects import STAGES, PlainProject

from helpers import blocks

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900), pytest.mark.usefixtures("preloaded")]


@pytest.fixture
def project(tmp_path):
    project = PlainProject.create(tmp_path)
    rows = (line.split(maxsplit=1) for line in (project.corpus / "text").read_text().splitlines())
    lines = [f"calls/wav/{key}.wav,{text}" for key, text in rows]
    (project.folder / "data/all.csv").write_text("\n".join(["audio,text", *lines, ""]))
    shutil.copy(min(project.corpus.glob("wav/*")), project.folder / "talk.wav")
    for key, value in yaml.safe_load(blocks("steps.md", "yaml")[0]).items():
        project.set(key, value)
    project.corpus_name = "short"
    return project


def test_a_rule_makes_the_corpus_and_another_takes_the_model(project):
    with (project.folder / "Snakefile").open("a") as snakefile:
        snakefile.write("\n\n" + blocks("steps.md", "python")[0])
    commands = blocks("steps.md", "sh")[0].replace("rnnt", "tiny").replace(" all ", " 1 ")
    plain, as_vtt = map(shlex.split, commands.splitlines())
    project.run(*plain)
    assert {"shorten", "train", "subtitle"} <= project.rules and "decode" not in project.rules
    assert not (project.results / "talk.txt").read_text().startswith("WEBVTT")
    project.run(*as_vtt)
    assert project.rules == {"subtitle"}
    assert (project.results / "talk.txt").read_text().startswith("WEBVTT")

    project.set("user.rows", 12)
    project.run(*as_vtt)
    assert {"shorten", "prepare", "subtitle"} <= project.rules and project.has_trained


def test_other_rules_take_a_shared_output_a_plain_path_and_each_variant(project):
    project.set("corpus", "data/calls")
    with (project.folder / "Snakefile").open("a") as snakefile:
        snakefile.write(
            "\n\nrule gather:\n"
            '    input: pipeline.output("data/train.jsonl"), pipeline.output("test.hyp"),\n'
            '        "exp/calls/las/metrics.json"\n'
            '    output: "gathered"\n'
            '    shell: "cat {input} > {output}"\n'
        )
    planned = project.run("snakemake", "-np", "gather")
    assert "/data/train.jsonl exp/calls/tiny/test.hyp exp/calls/las/metrics.json >" in planned
    project.edit("Snakefile", '"exp/calls/las/metrics.json"', "")
    planned = project.run("snakemake", "-np", "gather", "--config", "sweep=train.seed=0,1")
    assert " exp/calls/tiny+seed=0/test.hyp exp/calls/tiny+seed=1/test.hyp >" in planned


def test_a_stage_makes_the_corpus_and_another_takes_the_model(project):
    project.edit("dvc.yaml", "stages:\n", "stages:\n" + blocks("steps.md", "yaml")[1])
    assert project.dvc("repro") == STAGES and "Running stage 'subtitle'" in project.output
    project.set("user.format", "vtt")
    assert project.dvc("repro") == set()
    assert (project.folder / "talk.txt").read_text().startswith("WEBVTT")
    project.set("user.rows", 12)
    assert project.dvc("repro", "prepare") == {"prepare"}
    assert "Running stage 'shorten'" in project.output
