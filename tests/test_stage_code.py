"""Each stage's list of source files: what an edit reruns, and that the lists stay complete."""

import shutil
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
import soundfile
from single_stages import Work

from helpers import noise, stapes
from stapes.io.resources import PACKAGE
from stapes.recipe import load_recipe, stage_code
from stapes.recipe.revisions import code_of
from stapes.recipe.sections import SECTIONS
from stapes.recipe.stage_code import STAGE_CODE, source_files

# Code that may run in any stage, and decides no output. An entry is the start of a path.
PLUMBING = (
    *("__init__.py", "__main__.py", "errors.py", "cli/", "pipeline/"),
    *("audio/__init__.py", "inference/__init__.py", "stages/__init__.py", "text/__init__.py"),
    # Reading and checking settings
    *("config/__init__.py", "config/assignments.py", "config/plugins.py", "recipe/__init__.py"),
    *("recipe/batch_kinds.py", "recipe/choices.py", "recipe/idle.py", "recipe/named.py"),
    *("recipe/sections.py", "recipe/tuned.py", "io/yaml.py"),
    "training/threads.py",  # how idle threads wait
    *("training/health.py", "training/distributed/network.py", "inference/devices.py"),
    *("io/memory.py", "training/memory.py"),  # refusing what cannot fit
    # Telling what is fresh, and finding runs
    *("recipe/origin.py", "recipe/revisions.py", "recipe/stage_code.py", "stages/train.py"),
    *("runs/__init__.py", "runs/definition.py", "runs/drift.py", "runs/finding.py"),
    *("runs/first_release.py", "runs/output.py", "runs/record.py", "stages/given_models.py"),
    # Showing runs
    *("runs/listing.py", "runs/naming.py", "training/status.py", "training/callbacks/tracking.py"),
    *("io/checksums.py", "io/code.py", "io/digests.py", "io/records.py", "io/stamps.py"),
    # Finding, writing and sharing files
    *("io/__init__.py", "io/console.py", "io/files.py", "io/layout.py", "io/machine.py"),
    *("io/project.py", "io/resources.py", "io/shards.py", "audio/listing.py", "audio/pool.py"),
    *("stages/outputs.py", "stages/overwriting.py", "inference/loading.py"),
    *("curation/__init__.py", "stages/model_settings.py"),
)
# Code that only other commands run.
OUTSIDE_THE_PIPELINE = (
    *("audio/feature_stream.py", "stages/check.py", "stages/doctor.py", "stages/evaluate.py"),
    *("stages/score_texts.py", "stages/evaluation_folder.py"),
)
# Other stages' code that a stage runs too, but that does not decide its output.
DECLARATIONS = ("families/base.py", "nn/encoders/config.py")
BORROWED = {
    **dict.fromkeys(("segment", "audit", "label"), ("io/bundle_index.py",)),  # checking the model
    "resolve": DECLARATIONS,  # whether the model has a vocabulary
    "features": ("io/text_files.py", "text/config.py"),  # reading JSON; listing the named files
    "cmvn": ("io/text_files.py", "text/config.py"),
    "train": (
        *("corpus/config.py", "io/text_files.py"),
        *("io/provenance.py", "recipe/bundling.py", "recipe/stored.py"),  # storing the recipe
        "scoring/",  # the dev metrics, on purpose: see `stage_code.py`
    ),
    # These open and check their inputs.
    "average": (
        *("corpus/config.py", *DECLARATIONS, "io/text_files.py", "search/config.py"),
        "training/run_folder.py",
    ),
    "tune": ("corpus/config.py", "training/run_folder.py"),
    "bundle": (*DECLARATIONS, "io/text_files.py", "search/config.py", "text/"),
    "export": ("io/bundle_index.py",),
    "decode": ("io/bundle_index.py",),
    "report": DECLARATIONS,  # which command uses the model
}


def listed_for(stage):
    return {file.relative_to(PACKAGE).as_posix() for file in source_files(stage)}


def test_every_stage_has_a_list_and_every_entry_exists():
    assert STAGE_CODE.keys() == SECTIONS.keys()
    entries = {entry.removeprefix("!") for entries in STAGE_CODE.values() for entry in entries}
    entries |= {*PLUMBING, *OUTSIDE_THE_PIPELINE}
    assert [entry for entry in entries if not (PACKAGE / entry).exists()] == []


def test_every_source_file_has_a_place():
    """Add a new file to the stages whose outputs it decides, or else to a list above."""
    files = {file.relative_to(PACKAGE).as_posix() for file in PACKAGE.rglob("*.py")}
    unlisted = files.difference(*map(listed_for, STAGE_CODE))
    assert unlisted == {file for file in files if file.startswith(PLUMBING + OUTSIDE_THE_PIPELINE)}


@pytest.fixture(scope="module")
def package_copy(tmp_path_factory):
    copy = tmp_path_factory.mktemp("source") / "stapes"
    return shutil.copytree(PACKAGE, copy, ignore=shutil.ignore_patterns("__pycache__"))


@pytest.fixture
def stages_changed_by(package_copy, monkeypatch):
    monkeypatch.setattr(stage_code, "PACKAGE", package_copy)
    recipe = load_recipe("rnnt")

    def stages_changed_by(addition, *names):
        before = {stage: code_of(stage, recipe) for stage in STAGE_CODE}
        for name in names:
            (package_copy / name).write_text(f"{(PACKAGE / name).read_text()}\n{addition}\n")
        changed = [stage for stage in STAGE_CODE if code_of(stage, recipe) != before[stage]]
        for name in names:
            shutil.copyfile(PACKAGE / name, package_copy / name)
        return " ".join(changed)

    return stages_changed_by


@pytest.mark.parametrize(
    ("file", "stages"),
    [
        ("corpus/split.py", "audit prepare"),
        ("text/learning.py", "resolve vocab"),
        ("audio/extraction.py", "features"),
        ("audio/fbank.py", "segment audit label features train tune export decode"),
        ("training/loop.py", "train"),
        ("training/average.py", "average tune"),
        ("export/sherpa.py", "export"),
        ("recognition/transcript.py", "segment audit label tune export decode"),
        ("curation/segmenting.py", "segment"),
        ("scoring/wer.py", "score report"),
        ("report/page.py", "report"),
        ("cli/train.py", ""),
    ],
)
def test_an_edit_changes_the_stages_that_run_it_and_a_comment_none(stages_changed_by, file, stages):
    assert stages_changed_by("EDITED = True", file) == stages
    assert stages_changed_by('# A comment\n"""and a docstring"""', file) == ""


def test_no_edit_to_scoring_trains_again(stages_changed_by):
    files = [file.relative_to(PACKAGE) for file in PACKAGE.glob("scoring/*.py")]
    assert stages_changed_by("EDITED = True", *files) == "tune export decode score report"


def is_setting_up(frame):
    """Whether a call is a part of importing a module, or of reading and checking a recipe."""
    while frame and frame.f_code is not stapes.__code__:
        module = frame.f_globals.get("__name__")
        if frame.f_code.co_name == "<module>" or module in ("stapes.config", "stapes.recipe"):
            return True
        frame = frame.f_back
    return False


@contextmanager
def files_executed():
    """Yields a dict, which gets each file whose functions the block calls, and the first call."""
    calls, package = {}, f"{PACKAGE}/"

    def note(frame, event, argument):
        if (path := frame.f_code.co_filename).startswith(package):
            file = path.removeprefix(package)
            if file not in calls and not is_setting_up(frame):
                calls[file] = f"{frame.f_code.co_name}, from {frame.f_back.f_code.co_name}"

    earlier = sys.gettrace()
    sys.settrace(note)
    try:
        yield calls
    finally:
        sys.settrace(earlier)


def test_no_stage_executes_code_that_its_list_lacks(
    tmp_path, capsys, monkeypatch, worker_in_process, trained, long_recording
):
    Work(tmp_path, capsys)
    monkeypatch.chdir(tmp_path)
    Path("noises").mkdir()
    soundfile.write("noises/hum.wav", noise("hum"), 16000)
    recipe = "--recipe tiny.yaml"
    settings = "augment.noise.folder=noises augment.noise.chance=1 train.max_epochs=1"
    shutil.copy(long_recording.file, "talk.flac")
    Path("talk.txt").write_text("\n".join(long_recording.texts))
    Path("teacher").symlink_to(trained / "model")
    commands = (
        "segment --model teacher --source talk.flac --out segments",
        "audit --model teacher --source segments/segments.jsonl --out audit",
        "label --model teacher --source talk.flac --out labelled",
        f"prepare --source corpus --out data {recipe}",
        f"resolve --data data --out resolved {recipe} --set vocab.type=bpe",
        f"features --data data --out features {recipe}",
        f"cmvn --features features --out cmvn {recipe}",
        f"vocab --data data --resolved resolved --out vocab {recipe} --set vocab.type=bpe",
        "train --data data --features features --cmvn cmvn --vocab vocab --out results/train "
        + " ".join([recipe, *(f"--set={setting}" for setting in settings.split())]),
        f"average --train results/train --out results/average {recipe}",
        "tune --model results/average --train results/train --data data --out results/tuned",
        f"bundle --model results/tuned --out results/model {recipe} --set decode.beam=2",
        "export --model results/model --data data --out results/export "
        "--set=export.check_utterances=1",
        "decode --model results/model --data data --out results --teacher teacher",
        "score --ref data/test.jsonl --hyp results/test.hyp --out results/metrics.json",
        "report --results results --data data --out results/report.html",
    )
    assert [command.split()[0] for command in commands] == [*STAGE_CODE]
    lacking = []
    for stage, *options in map(str.split, commands):
        with files_executed() as calls:
            assert stapes(stage, *options) == 0
        assert f"stages/{stage}.py" in calls
        for file in sorted(calls.keys() - listed_for(stage)):
            if not file.startswith(PLUMBING + BORROWED.get(stage, ())):
                lacking.append(f"{stage} runs {file} ({calls[file]})")
    assert not lacking, "\n".join(lacking)
