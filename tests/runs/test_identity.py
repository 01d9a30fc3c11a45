"""Which run answers a request, with every stage run alone and in this process."""

import shutil
from dataclasses import replace
from itertools import permutations

import pytest
import soundfile
from projects import read_otherwise
from single_stages import PAUSE, Work

from helpers import noise, stapes
from stapes import __version__
from stapes.audio.extraction import Archive
from stapes.config.assignments import parse_overrides
from stapes.corpus import preparation
from stapes.corpus.manifest import read_split
from stapes.families.transducer.config import TransducerFamily
from stapes.io.files import read_json, write_json
from stapes.recipe import load_recipe, origin, revisions
from stapes.recipe.origin import Origin
from stapes.runs import definition, finding
from stapes.runs.record import Record, Request
from stapes.stages import cmvn, vocab, worker
from stapes.text.vocabulary import Vocabulary
from stapes.training.run_folder import Training


@pytest.fixture
def work(tmp_path, capsys, worker_in_process):
    work = Work(tmp_path, capsys)
    work.prepare()
    return work


@pytest.fixture
def release(monkeypatch):
    """Stands for another version of Stapes, or for an edit to this one's train stage or another."""

    def release(version, code, **others):
        def code_of(stage, recipe):
            return {"train": code, **others}.get(stage) or revisions.code_of(stage, recipe)

        for module in (finding, origin):
            monkeypatch.setattr(module, "__version__", version)
        for module in (definition, finding, origin):
            monkeypatch.setattr(module, "code_of", code_of)

    return release


def test_a_finished_run_outlives_an_upgrade_and_not_an_edit(work, release):
    work.train()
    release("9", "newer")
    assert "Reusing the finished run" in work.train()
    release("9", "edited")
    assert "before the source of Stapes was edited" in work.train()
    release("9", "newer")
    assert f"Reusing the finished run in {work.runs[0]}\n" in work.train()
    release("10", "newest")
    assert f"Reusing the finished run in {work.runs[1]}\n" in work.train()
    release("10", "edited again")
    assert "Training afresh" in work.train() and len(work.runs) == 3


def test_an_edit_to_the_features_repeats_a_finished_run_and_an_upgrade_does_not(work, release):
    def after(version, features):
        release(version, "trainer", features=features)
        work.prepare()
        return work.train()

    after("8", "log")
    edited = "before the source of the features stage was edited"
    assert edited in after("8", "log10")
    assert f"Reusing the finished run in {work.runs[0]}\n" in after("8", "log")
    assert "Reusing the finished run" in after("9", "faster")
    assert edited in after("9", "faster, and log10") and len(work.runs) == 3


@pytest.mark.parametrize(
    ("stage", "function", "edit"),
    [
        (cmvn, "_compute", lambda made: replace(made, utterance_mean=not made.utterance_mean)),
        (vocab, "learn_vocabularies", lambda made: Vocabulary("word", [*made.tokens, "zebra"])),
    ],
)
def test_an_edit_to_cmvn_or_vocab_repeats_a_run_if_it_changes_their_output(
    work, release, monkeypatch, stage, function, edit
):
    name, unedited = stage.__name__.rpartition(".")[2], getattr(stage, function)
    work.train()
    release(__version__, "", **{name: "tidied"})
    work.prepare()
    assert "Reusing the finished run" in work.train()
    release(__version__, "", **{name: "changed"})
    monkeypatch.setattr(stage, function, lambda *given: edit(unedited(*given)))
    work.prepare()
    assert f"before the source of the {name} stage was edited" in work.train()


def test_a_paused_run_keeps_its_features_after_an_edit(work, release, monkeypatch):
    work.train("train.attempt=2")
    uninterrupted = work.weights
    work.train(PAUSE, status=75)
    release(__version__, "", features="edited")
    matrices = Archive._matrices
    monkeypatch.setattr(Archive, "_matrices", lambda a: ((k, m / 2.3) for k, m in matrices(a)))
    shutil.rmtree(work.folder / "features")
    work.prepare()
    printed = work.train()
    assert "Resuming after step" in printed and "features stage was edited since" in printed
    assert work.weights == uninterrupted
    assert "Training afresh" in work.train() and work.weights != uninterrupted


@pytest.mark.parametrize("edit", [{"code": "edited"}, {"code": "newer", "features": "edited"}])
def test_an_edit_counts_though_train_has_not_run_since_the_upgrade(work, release, edit):
    work.train()
    release("9", "newer")
    recipe = load_recipe(work.folder / "tiny.yaml")
    finding.note_upgrade(work.folder / "train", work.folder / "runs", recipe)
    release("9", **edit)
    finding.note_upgrade(work.folder / "train", work.folder / "runs", recipe)
    work.prepare()
    assert "was edited" in work.train() and len(work.runs) == 2


def test_another_attempt_trains_afresh(work):
    work.train()
    first = work.weights
    assert "To train afresh instead, set train.attempt=2." in work.train()
    printed = work.train("train.attempt=2")
    assert "differs in train.attempt (1 there, 2 here)" in printed and "epoch 1/2" in printed
    assert work.weights == first and len(work.runs) == 2
    assert "set train.attempt=3." in work.train("train.attempt=2")


def test_a_familys_revision_repeats_its_finished_runs_and_resumes_the_paused(
    work, release, monkeypatch
):
    work.train()
    work.train(f"train.seed=1 {PAUSE}", status=75)
    release("9", "newer")
    monkeypatch.setattr(TransducerFamily, "revision", 2)
    assert "was finished before its family's results changed" in work.train()
    assert "Resuming after step" in work.train("train.seed=1")
    for settings in ("", "train.seed=1"):
        assert "Reusing the finished run" in work.train(settings)


@pytest.mark.parametrize(
    ("cmvn", "is_kept"), [("", True), ("cmvn.scope=utterance cmvn.utterance_mean=false", False)]
)
def test_the_mended_masks_repeat_only_the_runs_that_they_change(work, release, cmvn, is_kept):
    work.prepare(cmvn=cmvn)
    work.train()
    record = read_json(file := work.runs[0] / "run.json")
    record["origins"]["train"][0]["revisions"] = {}
    write_json(file, record)
    release("9", "newer")
    assert ("Reusing the finished run" in work.train()) == is_kept


def test_a_paused_run_keeps_its_inputs_when_the_audio_is_read_otherwise(work, monkeypatch, release):
    work.train("train.max_epochs=3")
    uninterrupted = work.weights
    shutil.rmtree(work.folder / "runs")
    work.train(f"train.max_epochs=3 {PAUSE}", status=75)

    release("9", "newer")
    read_otherwise(monkeypatch, lambda samples: samples[:-400] * 0.5)
    before = read_split(work.folder / "data", "train")[0].checksum
    work.prepare()
    assert read_split(work.folder / "data", "train")[0].checksum != before
    assert "Resuming after step" in work.train("train.max_epochs=3")
    assert work.weights == uninterrupted
    assert "Reusing the finished run" in work.train("train.max_epochs=3")
    assert not list(work.folder.glob("runs/**/*.ark"))  # they would pin the disk


def test_a_run_that_keeps_its_manifests_follows_the_audio(work, monkeypatch):
    noisy = "augment.steady.chance=1"  # so training reads the audio
    work.train(f"{noisy} {PAUSE}", status=75)
    work.corpus = work.corpus.rename(work.folder / "moved")
    read_otherwise(monkeypatch, lambda samples: samples * 0.999)
    work.prepare()
    assert "Resuming after step" in work.train(f"{noisy} train.job.minutes=1e-9", status=75)
    assert "Resuming after step" in work.train(noisy)  # the new paths are not taken for damage


def test_a_mended_reader_repeats_the_finished_runs_whose_data_it_changes(
    work, monkeypatch, release
):
    work.train()
    release("9", "newer")
    read_otherwise(monkeypatch, lambda samples: samples[:-8000])
    work.prepare()
    shutil.copytree(work.folder / "runs", work.folder / "before")
    assert "Reusing the finished run" in work.train()

    shutil.rmtree(work.folder / "runs")
    (work.folder / "before").rename(work.folder / "runs")
    monkeypatch.setitem(revisions.STAGE_REVISIONS, "prepare", 99)
    work.prepare()
    assert "read 100.0% of its training set otherwise" in work.train()


@pytest.mark.parametrize(("settings", "status"), [("", 0), (PAUSE, 75)])
def test_a_run_that_learnt_what_is_now_held_out_is_not_scored_on_it(
    work, monkeypatch, release, settings, status
):
    work.train(settings, status)
    release("9", "newer")
    complete = preparation.complete_splits
    monkeypatch.setattr(
        preparation,
        "complete_splits",
        lambda splits, asked: complete(splits, asked.model_copy(update={"seed": 5})),
    )
    work.prepare()
    printed = work.train()
    assert "has trained on what is now held out" in printed and "epoch 1/2" in printed


def test_one_line_says_why_training_starts_afresh(work):
    assert "afresh" not in work.train()
    [first] = work.runs

    def reason(settings=""):
        [line] = (line for line in work.train(settings).splitlines() if "afresh" in line)
        shutil.rmtree(*(run for run in work.runs if run != first))
        return line.removeprefix(f"Training afresh: {first} differs in ")

    assert reason("train.lr=1e-3") == "train.lr (0.004 there, 0.001 here)."
    assert reason("model.encoder.type=lstm model.encoder.width=8") == (
        "model.encoder.type (conformer there, lstm here)."
    )
    work.prepare(vocab="vocab.type=bpe")
    assert reason() == "vocab.type (word there, bpe here)."
    audio = read_split(work.folder / "data", "train")[0].audio
    soundfile.write(audio, soundfile.read(audio)[0][::-1], 16000)
    work.prepare()
    assert reason() == "the files of the corpus."


def test_what_leaves_the_training_data_as_it_is_keeps_the_run(work):
    work.train(PAUSE, status=75)
    tested = read_split(work.folder / "data", "test")[0]
    work.corpus = work.corpus.rename(work.folder / "moved")
    text = (work.corpus / "text").read_text().replace(f"{tested.id} ", f"{tested.id} zebra ")
    (work.corpus / "text").write_text(text, newline="\r\n")
    work.prepare(prepare="prepare.text.language=en")
    assert "Resuming after step" in work.train()
    assert stapes("average", f"--train={work.folder}/train", f"--out={work.folder}/model") == 0
    assert "language: en" in (work.folder / "model/recipe.yaml").read_text()


def test_noises_are_known_by_their_content(work):
    (noises := work.folder / "noises").mkdir()
    soundfile.write(noises / "hum.wav", hum := noise("hum", 320_000), 16000)
    work.train(f"augment.noise.folder={noises}")
    noises = noises.rename(work.folder / "moved")
    assert "Reusing the finished run" in work.train(f"augment.noise.folder={noises}")
    hum[50_000:60_000] = 0
    soundfile.write(noises / "hum.wav", hum, 16000)
    assert "differs in the files of augment" in work.train(f"augment.noise.folder={noises}")


def test_a_setting_with_no_effect_sets_no_run_apart(work):
    with (work.folder / "tiny.yaml").open("a") as recipe:
        recipe.write("augment.frequency_width: 3\n")
    work.train(f"augment.frequency_masks=0 {PAUSE}", status=75)
    assert "Resuming after" in work.train("augment.frequency_masks=0 augment.frequency_width=15")
    assert "afresh" in work.train()


@pytest.mark.parametrize(
    ("recipe", "both", "idle"),
    [
        ("tacotron2", "loss.drop_frames.value=0.5", "loss.drop_frames.after=99epochs"),
        ("rnnt", "train.stop.patience=1", "train.best_from_epoch=99"),
    ],
)
def test_a_setting_that_leaves_another_without_effect_sets_a_run_apart(recipe, both, idle):
    recipes = [load_recipe(recipe, parse_overrides([both, more], "")) for more in ("", idle)]
    for trained, asked in permutations(recipes):
        record = Record(origins={"train": [definition.training_origin(trained, Origin.asked)]})
        request = Request(asked, {"train": definition.training_origin(asked, Origin.asked)})
        assert [*request.differences(record)] == [idle.partition("=")[0]]


def test_a_paused_run_is_not_taken_for_one_from_other_weights(work):
    def bundle(name):
        assert stapes("average", f"--train={work.folder}/train", f"--out={work.folder / name}") == 0
        return f"train.warm_start.path={work.folder / name} {PAUSE}"

    work.train(PAUSE, status=75)
    (work.runs[0] / "control.yaml").write_text("finish: true\n")
    work.train()
    steered = bundle("steered")
    shutil.rmtree(work.folder / "runs")
    work.train()
    whole = bundle("whole")
    work.train(whole, status=75)
    shutil.copy(work.folder / "steered/model.safetensors", work.folder / "whole")
    assert "model.safetensors: is damaged" in work.train(whole, status=1)
    checksums = read_json(work.folder / "steered/bundle.json")["checksums"]
    write_json(
        index := work.folder / "whole/bundle.json", read_json(index) | {"checksums": checksums}
    )
    assert "differs in the files of train.warm_start.path" in work.train(whole, status=75)
    shutil.rmtree(max(work.runs, key=lambda run: Record.load(run).began))
    assert "differs in the files of train.warm_start.path" in work.train(steered, status=75)


def test_auto_is_matched_as_auto_and_stays_what_it_came_to(work, monkeypatch):
    monkeypatch.setattr(worker, "has_native_bfloat16", lambda _: False)
    work.train(f"train.precision=auto {PAUSE}", status=75)
    monkeypatch.setattr(worker, "has_native_bfloat16", lambda _: True)
    printed = work.train("train.precision=auto")
    assert "Resuming after step" in printed and "fp32" in printed and "bf16" not in printed
    assert "bf16" in work.train("train.precision=auto train.seed=1")


def test_a_run_records_what_auto_came_to_when_it_began(work, monkeypatch):
    monkeypatch.setattr(worker, "has_native_bfloat16", lambda _: False)
    sized = "vocab.type=bpe vocab.size=auto"
    assert work.stage("resolve", "data", out="resolved", settings=sized) == 0
    assert work.stage("vocab", "data", "resolved", out="vocab", settings=sized) == 0
    decided = read_json(file := work.folder / "resolved")
    size = decided["values"]["vocab.size"]
    work.train(f"train.precision=auto {PAUSE}", status=75, resolved=file)
    write_json(file, decided | {"values": {"vocab.size": size + 1}})
    work.train("train.precision=auto", resolved=file)
    expected = {"vocab.size": size, "train.precision": "fp32"}
    assert Record.load(work.runs[0]).resolved == expected
    assert Training.load(work.folder / "train").record["resolved"] == expected
    write_json(file, decided | {"made_from": "another corpus"})
    assert f"{file}: was made from other data" in work.train(status=1, resolved=file)


def test_an_empty_path_means_that_there_is_no_such_input(work, capsys):
    paths = (f"--data={work.folder}/data", f"--out={work.folder}/train", "--resolved=")
    lacking = ("--features=", "--cmvn=", f"--vocab={work.folder}/vocab")
    tiny = "--set=model.network.width=8 train.max_epochs=1"
    assert stapes("train", *paths, *lacking, "--recipe=lm_lstm", tiny) == 0
    assert len(Training.load(work.folder / "train").history) == 1
    given = (f"--{name}={work.folder / name}" for name in ("features", "cmvn"))
    assert stapes("train", *paths, *given, "--vocab=") == 1
    assert "--vocab: this model of the family transducer needs it" in capsys.readouterr().err


def test_a_steered_run_says_so_wherever_it_is_used(work):
    work.train(f"train.max_epochs=200 {PAUSE}", status=75)
    (work.runs[0] / "control.yaml").write_text("finish: true\n")
    work.train("train.max_epochs=200")
    steering = [{"step": 2, "values": {"finish": True}, "validated": True}]
    assert read_json(work.runs[0] / "training.json")["steering"] == steering
    told = "It was steered: after step 2, finish: true; so it ended with epoch 1."
    assert told in work.train("train.max_epochs=200")
    assert stapes("average", f"--train={work.folder}/train", f"--out={work.folder}/model") == 0
    assert read_json(work.folder / "model/bundle.json")["provenance"]["steering"] == steering


def test_no_stage_replaces_the_weights_that_a_run_starts_from(work, capsys):
    average = ("average", f"--train={work.folder}/train", f"--out={work.folder}/model")
    work.train()
    assert stapes(*average) == 0
    printed = work.train(f"train.warm_start.path={work.folder}/train", status=1)
    assert "would be replaced by this very run" in printed
    work.train(f"train.warm_start.path={work.folder}/model")
    assert stapes(*average) == 1 and "is what this run started from" in capsys.readouterr().err


def test_a_damaged_run_is_named(work):
    (work.folder / "runs/old/inputs").mkdir(parents=True)
    for name in ("inputs/recipe.yaml", "run.json"):
        for content in ("", "{}", "family: [transducer"):
            (work.folder / "runs/old" / name).write_text(content)
            printed = work.train(status=1)
            assert f"runs/old/{name}: " in printed and "move the run out of" in printed
