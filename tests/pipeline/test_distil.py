"""The joined recipe: segment, audit, train a teacher, label, and train a student."""

import json
import os
import random
import shlex
import shutil
from contextlib import suppress

import psutil
import pytest
import soundfile
from preloading import preloading
from projects import RoughProject, essence

from helpers import ENVIRONMENT, blocks, is_alive, noise, stapes, wait_for
from stapes.config.assignments import parse_overrides
from stapes.corpus.manifest import read_split
from stapes.errors import StapesError
from stapes.io.files import read_json, read_json_lines, write_json_lines
from stapes.pipeline.experiment import Experiment
from stapes.pipeline.freshness import check_files
from stapes.pipeline.params import Params

KILLS = int(os.environ.get("STAPES_TEST_KILLS", 3))


def experiment(settings, recipe="distil"):
    return Experiment(Params(overrides=parse_overrides([settings], "set")), recipe)


def test_the_teacher_trains_on_the_same_segments_and_sets():
    student = experiment("segment.max_seconds=8 prepare.seed=3 label.min_confidence=0.7")
    [teacher] = student.others.values()
    assert [*student.stages][:4] == ["segment", "audit", "label", "prepare"]
    assert [*teacher.stages][:2] == ["segment", "prepare"]
    assert teacher.folder("segment") == student.folder("segment")
    assert teacher.recipe.prepare.seed == 3
    assert student.jobs["decode"].options == [f"--teacher={teacher.results}/model"]


def test_a_teacher_that_would_hold_out_other_utterances_is_refused(tmp_path):
    (own := tmp_path / "own.yaml").write_text("extends: whisper\nprepare: {seed: 7}")
    with pytest.raises(StapesError, match=r"has another prepare\.seed"):
        experiment(f"label.teacher={own}")
    assert experiment(f"label.teacher={own} prepare.seed=3")


def test_a_language_model_has_the_students_tokenizer():
    student = experiment("decode.lm=lm_lstm")
    assert student.others["decode", "lm"].folder("vocab") == student.folder("vocab")


def test_a_folder_that_leaves_nothing_to_label_is_refused_before_the_teacher_trains(
    tmp_path, capsys
):
    soundfile.write(tmp_path / "talk.wav", noise("talk"), 16000)
    (tmp_path / "talk.txt").write_text("Hello.")
    student = Experiment(Params(corpus=str(tmp_path)), "distil")
    with pytest.raises(StapesError, match="every recording has a transcript"):
        check_files(student.jobs["label"], student.recipe)
    for command in ("check", "prepare"):
        assert (
            stapes(command, "--recipe=distil", "--source", tmp_path, "--out", tmp_path / "out") == 1
        )
        assert "Run `stapes segment`" in capsys.readouterr().err


def test_each_of_the_stages_can_be_left_out():
    plain = experiment("segment.model='' audit.model='' label.teacher=''")
    assert plain.stages.keys().isdisjoint({"segment", "audit", "label"})
    bare = experiment(
        "label.teacher=openai/whisper-tiny label.source=bare batch.mix.teacher=0.5", "rnnt"
    )
    assert bare.jobs["label"].paths["source"] == "bare" and not bare.others
    assert bare.jobs["prepare"].paths["source"] == "embedded"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("segment.model=''", "has no audio to label"),
        ("segment.model=whisper", "would need the segments"),
        ("label.teacher=lm_lstm", "is of the family"),
        ("label.teacher=whispr", "Did you mean 'whisper'"),
        ("label.teacher='' label.min_confidence=0.9", "does nothing: label.teacher is empty"),
        ("prepare.also.teacher=more", "is label.teacher's name"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_runs(settings, message):
    with pytest.raises(StapesError, match=message):
        experiment(settings)


def shares_the_project(test):
    """Such tests run in one worker, so that the project is made once."""
    marks = pytest.mark
    return marks.slow(marks.timeout(900)(marks.xdist_group("distil")(test)))


def tutorial():
    """The Snakemake commands of the manual's page: the first run, and then a rerun."""
    lines = "".join(blocks("distilling.md", "sh")).replace("\\\n", "").splitlines()
    return [shlex.split(line) for line in lines if line.startswith("snakemake")]


@pytest.fixture(scope="module")
def restore(trained, prepared, tmp_path_factory):
    project = RoughProject.create(tmp_path_factory.mktemp("rough"), trained, prepared)
    with preloading():
        project.run(*tutorial()[0])
    return project.keep()


@pytest.fixture
def project(restore, preloaded):
    return restore()


@shares_the_project
def test_the_tutorial_gives_a_student_beside_its_teacher(project, capsys):
    sets = {split: read_split(project.data, split) for split in ("train", "dev", "test")}
    labelled = {u.speaker for own in sets.values() for u in own if u.labelled_by_model}
    assert labelled == {"bare_0", "bare_1"}
    assert not any(u.labelled_by_model for u in [*sets["dev"], *sets["test"]])
    [teachers] = {*project.root.glob("shared/prepare-*/data")} - {project.data}
    assert (teachers / "test.jsonl").read_bytes() == (project.data / "test.jsonl").read_bytes()
    assert not any(u.labelled_by_model for u in read_split(teachers, "train"))

    source = project.results / "references/test.jsonl"
    assert (
        stapes("evaluate", "--model", project.root / "teacher/model", "--source", source, "--json")
        == 0
    )
    [alone] = map(json.loads, capsys.readouterr().out.splitlines())
    metrics = read_json(project.results / "metrics.json")
    assert metrics["test-teacher"]["wer"] == alone["wer"] < metrics["test"]["wer"]
    page = (project.results / "report.html").read_text()
    row = f"<td>test</td><td>{alone['wer']:.2f}</td><td>{metrics['test']['wer']:.2f}</td>"
    assert row in page.partition("Teacher and student")[2]
    assert 'href="audit/audit.html"' in page
    card = (project.results / "model/README.md").read_text()
    assert "model-labelled" in card and "from the labels of `teacher`" in card
    assert (project.results / "export/onnx_streaming/encoder.onnx").exists()
    assert stapes("clean", project.root) == 0
    assert "Nothing to be done" in project.run(*tutorial()[0], "--dry-run")


@shares_the_project
def test_a_new_recording_is_all_that_is_heard_and_a_correction_reaches_training(project):
    heard, teacher = project.times("shared/heard/**/*.json*"), project.times("teacher/records/*")
    shutil.move(project.folder / "later.flac", project.corpus)
    project.run(*tutorial()[0], "--until", "label")
    now = project.times("shared/heard/**/*.json*")
    assert heard.items() < now.items() and len(now) == len(heard) + 1
    assert project.times("teacher/records/*") == teacher

    trained_on = {u.id for u in read_split(project.data, "train")}
    ranking = read_json_lines(project.results / "audit/audit.jsonl")
    row = next(row for row in ranking if row["id"] in trained_on)
    correction = {"id": row["id"], "was": row["text"], "text": "Dial one."}
    write_json_lines(project.folder / "corrections.jsonl", [correction])
    project.run(*tutorial()[1])
    assert {u.id: u.text for u in read_split(project.data, "train")}[row["id"]] == "dial one"


@shares_the_project
def test_dvc_hears_nothing_again_and_gives_the_same(project):
    expected, heard = essence(project.results), project.times("shared/heard/**/*.json*")
    project.set("prepare.text.language", "en")
    shutil.rmtree(project.results)
    project.dvc("repro")
    assert essence(project.results) == expected and not project.has_trained
    assert project.times("shared/heard/**/*.json*") == heard
    assert (project.results / "audit/audit.html").exists()
    shutil.move(project.folder / "later.flac", project.corpus)
    printed = project.run("dvc", "repro", "segment", "label")
    assert "Running stage 'label'" in printed and "Running stage 'segment'" not in printed


@shares_the_project
def test_sharded_and_killed_at_random_it_gives_the_same_corpus_and_weights(project):
    def outcome():
        return (project.data / "train.jsonl").read_bytes(), essence(project.results)

    expected, rng = outcome(), random.Random(0)
    shutil.rmtree(project.root)
    shards = " ".join(
        f"slurm.{stage}.shards=2" for stage in ("segment", "audit", "label", "decode")
    )
    command = [*tutorial()[0][:-1], f"{tutorial()[0][-1]} {shards}"]

    def progress():
        patterns = "shared/heard/**/*.json*", "runs/*/epoch-*", "**/records/*.json"
        return sum(len([*project.root.glob(pattern)]) for pattern in patterns)

    for _ in range(KILLS):
        goal = progress() + rng.randint(1, 27 // KILLS + 1)
        engine = psutil.Popen(command, cwd=project.folder, env=ENVIRONMENT)
        wait_for(lambda: progress() >= goal or engine.poll() is not None, 300)  # noqa: B023
        assert engine.poll() in (None, 0)
        victims = []
        with suppress(psutil.NoSuchProcess):
            engine.suspend()  # so that it starts no job meanwhile
            victims = [engine, *engine.children(recursive=True)]
        for victim in victims:
            with suppress(psutil.NoSuchProcess):
                victim.kill()
        engine.wait()
        wait_for(lambda: not any(map(is_alive, victims)))  # noqa: B023
    assert not (project.results / "metrics.json").exists() or KILLS > 3
    project.run(*command)
    assert outcome() == expected
    assert len([*project.root.glob("shared/label-*/logs/label-?-of-2.log")]) == 2
