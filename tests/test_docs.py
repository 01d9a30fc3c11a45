import re
import shlex
import sys

import pytest
import soundfile
from random_models import random_bundle, saved, text_bundle

from helpers import ROOT, noise, run
from stapes.bundle import write_bundle
from stapes.pipeline.params import load_params
from stapes.pipeline.recipe import load_recipe

PAGES = [ROOT / "README.md", ROOT / "data/README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def test_the_settings_page_is_what_the_code_says():
    generated = run(sys.executable, ROOT / "docs/make_settings.py").stdout
    assert (ROOT / "docs/settings.md").read_text() == generated


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_recipes_and_the_cluster_settings_are_valid(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pages = [page.name for page in PAGES[2:] if page.name != "slurm.md"]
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
    assert any(recipe.stem in page.read_text() for page in PAGES)


def test_the_streaming_example_runs(tmp_path, monkeypatch, capsys):
    bundle = random_bundle("u2pp")
    write_bundle(tmp_path / "exp/an4/u2pp/model", bundle.blueprint, bundle.model.state_dict(), {})
    soundfile.write(tmp_path / "speech.wav", noise("speech"), 22050)
    monkeypatch.chdir(tmp_path)
    exec(blocks("streaming.md", "python")[0], names := {})
    assert capsys.readouterr().out.splitlines()[-1] == names["stream"].final != ""


@pytest.mark.slow
def test_the_stages_run_one_at_a_time_and_the_export_loads_as_shown(tmp_path, monkeypatch):
    [commands] = (block for block in blocks("running.md", "sh") if block.startswith("stapes"))
    for command in commands.splitlines():
        run(*shlex.split(command), cwd=tmp_path)
    assert "test word error rate" in (tmp_path / "work/report.html").read_text()
    monkeypatch.chdir(tmp_path / "work/export")
    exec(blocks("export.md", "python")[0], names := {})
    assert names["texts"] == [names["text"]] * 2
