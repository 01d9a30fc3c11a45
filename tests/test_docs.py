import re
import shlex
import shutil
import sys

import pytest
import soundfile
from random_models import random_bundle, saved, speaking_bundle, text_bundle

from helpers import ROOT, blocks, noise, run, stapes
from stapes import families
from stapes.assignments import parse_overrides
from stapes.bundle import write_bundle
from stapes.pipeline.experiment import Experiment
from stapes.pipeline.params import Params, load_params
from stapes.pipeline.recipe import load_recipe
from stapes.training.runs import Training

PAGES = [ROOT / "README.md", ROOT / "data/README.md", *sorted(ROOT.glob("docs/*.md"))]


def test_the_settings_page_is_what_the_code_says():
    generated = run(sys.executable, ROOT / "docs/make_settings.py").stdout
    assert (ROOT / "docs/settings.md").read_text() == generated


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_recipes_and_the_cluster_settings_are_valid(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pages = [page.name for page in PAGES[2:] if page.name not in ("slurm.md", "new_family.md")]
    for text in (block for page in pages for block in blocks(page, "yaml")):
        (tmp_path / "shown.yaml").write_text(text)
        load_recipe("shown.yaml").check_across_stages()
    (tmp_path / "params.yaml").write_text(blocks("slurm.md", "yaml")[0])
    assert load_params().slurm.resources("train")["gres"] == "gpu:a100:4"


def test_the_loss_example_runs():
    exec(blocks("architecture.md", "python")[0], names := {})
    assert names["output"].weight.grad.abs().sum() > 0


def test_the_language_model_example_runs(tmp_path, monkeypatch):
    saved(text_bundle("lm_lstm"), tmp_path / "exp/book/lm_lstm/model")
    monkeypatch.chdir(tmp_path)
    exec(blocks("text.md", "python")[0], names := {})
    assert len(names["scores"]) == 2 and max(names["scores"]) < 0


@pytest.mark.parametrize("recipe", sorted(ROOT.glob("recipes/*.yaml")), ids=lambda path: path.stem)
def test_each_recipe_is_valid_and_in_the_manual(recipe):
    load_recipe(recipe).check_across_stages()
    # By its whole name, as code or as a link: `rnnt_lstm` does not name `rnnt`, nor "class" `las`.
    named = rf"`(train_)?{recipe.stem}`|\[{recipe.stem}\]\("
    pages = (page for page in PAGES if page.name != "settings.md")  # it has families' names
    assert any(re.search(named, page.read_text()) for page in pages)


def test_the_streaming_example_runs(tmp_path, monkeypatch, capsys):
    bundle = random_bundle("u2pp")
    write_bundle(tmp_path / "exp/an4/u2pp/model", bundle.blueprint, bundle.model.state_dict(), {})
    soundfile.write(tmp_path / "speech.wav", noise("speech"), 22050)
    monkeypatch.chdir(tmp_path)
    exec(blocks("streaming.md", "python")[0], names := {})
    assert capsys.readouterr().out.splitlines()[-1] == names["stream"].final != ""


def test_the_transcribing_commands_and_example_run(trained, long_recording, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(trained / "model", "exp/embedded/rnnt/model")
    shutil.copytree(long_recording.file.parent, "recordings")
    said = long_recording.texts[0]  # this model knows few words
    soundfile.write("talk.wav", *soundfile.read(long_recording.file, 60000))
    for command in (
        blocks("transcribing.md", "sh")[0].replace("open the hall door", said).splitlines()
    ):
        assert stapes(*shlex.split(command)[1:]) == 0
    assert len([*tmp_path.glob("transcripts/*")]) == 3
    exec(blocks("transcribing.md", "python")[0].replace("open the hall door", said), names := {})
    assert "-->" in names["subtitles"] and names["aligned"].text == said


def test_the_speaking_command_and_example_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved(speaking_bundle("tacotron2"), tmp_path / "exp/embedded-voice/tacotron2/model")
    assert stapes(*shlex.split(blocks("speaking.md", "sh")[0].splitlines()[1])[1:]) == 0
    exec(blocks("speaking.md", "python")[0], names := {})
    assert len(names["samples"]) > 0 < soundfile.info("said.wav").frames


def test_the_new_family_needs_only_its_folder_and_its_recipe(
    prepared, tmp_path, monkeypatch, worker_in_process
):
    (folder := tmp_path / "families/interctc").mkdir(parents=True)
    (folder / "__init__.py").touch()
    for code in blocks("new_family.md", "python"):
        (folder / code.split()[1]).write_text(code)
    (tmp_path / "interctc.yaml").write_text(blocks("new_family.md", "yaml")[0])
    monkeypatch.setattr(families, "__path__", [*families.__path__, str(folder.parent)])
    overrides = parse_overrides(["train.max_epochs=3 decode.beam=1"], "")
    params = Params(corpus=str(prepared.corpus), out=tmp_path, overrides=overrides)
    experiment = Experiment(params, str(tmp_path / "interctc.yaml"))
    experiment.write_settings()
    assert [stapes(*experiment.arguments(stage)) for stage in experiment.stages] == [0] * 10
    first, _, last = Training.load(experiment.results / "train").history
    assert last.train["middle"] < first.train["middle"]
    audio = next(prepared.corpus.glob("wav/*"))
    assert stapes("transcribe", "--model", experiment.results, audio, "--format=ctm") == 0


@pytest.mark.slow
def test_the_stages_run_one_at_a_time_and_the_export_loads_as_shown(tmp_path, monkeypatch):
    [commands] = (block for block in blocks("running.md", "sh") if block.startswith("stapes"))
    for command in commands.splitlines():
        run(*shlex.split(command), cwd=tmp_path)
    assert "test word error rate" in (tmp_path / "work/report.html").read_text()
    monkeypatch.chdir(tmp_path / "work/export")
    exec(blocks("export.md", "python")[1], names := {})
    assert names["texts"] == [names["text"]] * 2
