import pkgutil
import re
import shlex
import shutil
import sys
import tomllib
from pathlib import Path

import pytest
import soundfile
from random_models import random_bundle, saved, speaking_bundle, text_bundle

from helpers import ROOT, blocks, noise, run, stapes
from stapes.bundle import write_bundle
from stapes.config.assignments import parse_overrides
from stapes.pipeline.experiment import Experiment
from stapes.pipeline.params import Params, load_params
from stapes.recipe import load_recipe

PAGES = [ROOT / "README.md", ROOT / "data/README.md", *sorted(ROOT.glob("docs/*.md"))]


def test_the_settings_page_is_what_the_code_says():
    generated = run(sys.executable, ROOT / "docs/make_settings.py").stdout
    assert (ROOT / "docs/settings.md").read_text() == generated


def test_every_row_of_the_settings_tables_is_whole():
    """A line break in a description would end its row, and a bar would add a cell."""
    paragraphs = (ROOT / "docs/settings.md").read_text().split("\n\n")
    tables = [paragraph.splitlines() for paragraph in paragraphs if paragraph.startswith("|")]
    assert tables
    for header, *rows in tables:
        for row in rows:
            assert row.startswith("|") and row.endswith("|"), row
            assert row.count("|") - row.count(r"\|") == header.count("|"), row


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.slow
def test_the_site_builds_and_documents_every_public_name(tmp_path):
    """The build is strict, so a broken link or anchor, or a page outside the menu, fails it."""
    run(sys.executable, "-m", "mkdocs", "build", "--site-dir", tmp_path, cwd=ROOT)
    assert "Stapes trains speech models" in (tmp_path / "index.html").read_text()
    documented = set(re.findall(r'id="(stapes\.[\w.]+)"', (tmp_path / "api.html").read_text()))
    section = (ROOT / "docs/architecture.md").read_text().split("## Public names")[1]
    rows = re.findall(r"^\| `stapes[\w.]*` \|(.*)\|$", section.split("\n## ")[0], re.MULTILINE)
    public = {name for row in rows for name in re.findall(r"`([\w.]+)`", row)}
    assert {"load", "Bundle.load", "transducer_loss", "StapesError"} <= public
    public = {"forward" if name == "__call__" else name for name in public}  # as in any nn.Module
    missing = [name for name in public if not any(id_.endswith(f".{name}") for id_ in documented)]
    assert missing == []


@pytest.mark.parametrize(
    "term", ["ASR", "TTS", "CSV", "rerun", "CTC weight", "add an encoder", "VTLP", "DDP"]
)
def test_the_readme_links_to_what_a_newcomer_searches_for(term):
    link_texts = re.findall(r"\[([^\]]+)\]\(docs/", (ROOT / "README.md").read_text())
    assert any(term in text for text in link_texts)


def test_the_table_of_usual_names_has_only_real_settings():
    settings = set(re.findall(r"^\| `([\w.]+)` \|", (ROOT / "docs/settings.md").read_text(), re.M))
    section = (ROOT / "docs/switching.md").read_text().split("other settings called?")[1]
    cells = re.findall(r"^\|[^|]+\|([^|]+)\|[^|]+\|$", section, re.MULTILINE)
    named = {name for cell in cells for name in re.findall(r"`([\w.]+)", cell)}
    assert "loss.band" in named and named - settings == set()


def test_the_tutorial_works_without_its_trainings(tmp_path, monkeypatch, capsys):
    """Each Snakemake command is only planned, and an untrained model stands in for its result."""
    install, *steps = blocks("tutorial.md", "sh")
    init, enter = map(shlex.split, install.splitlines()[-2:])
    (checkout := tmp_path / "stapes").mkdir()
    monkeypatch.chdir(checkout)
    assert stapes(*init[1:]) == 0
    monkeypatch.chdir(enter[1])
    exec(blocks("tutorial.md", "python")[0], {})
    shown_csv, shown_check = blocks("tutorial.md", "text")[:2]
    assert Path("calls.csv").read_text().startswith(shown_csv)

    check, *commands = map(shlex.split, "".join(steps).splitlines())
    capsys.readouterr()
    assert stapes(*check[1:]) == 0
    assert capsys.readouterr().err.replace(str(Path.cwd()), "...") == shown_check

    results = set()
    for program, *arguments in commands:
        if program == "snakemake":
            target, _, *config = arguments[arguments.index("--config") - 1 :]
            choices = dict(word.split("=", 1) for word in config)
            params = Params(overrides=parse_overrides([choices.pop("set")], ""), **choices)
            experiment = Experiment(params, target.removeprefix("train_"))
            if experiment.results not in results:
                results.add(experiment.results)
                saved(random_bundle("rnnt"), experiment.results / "model")
        elif arguments[0] == "compare":
            assert set(map(Path, arguments[1:])) == results
        else:
            assert stapes(*arguments) == 0
    assert Path("talk.srt").exists()


def test_the_recipes_and_the_cluster_settings_are_valid(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    others = ("slurm.md", "new_family.md", "steps.md")  # their YAML is no recipe of ours
    pages = [page.name for page in PAGES[2:] if page.name not in others]
    for text in (block for page in pages for block in blocks(page, "yaml")):
        (tmp_path / "shown.yaml").write_text(text)
        load_recipe("shown.yaml").check_across_stages()
    (tmp_path / "params.yaml").write_text(blocks("slurm.md", "yaml")[0])
    assert load_params().slurm.resources("train")["gres"] == "gpu:a100:4"


def test_the_architecture_page_has_the_enforced_layers_and_paths_that_lead_down():
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]
    enforced = {
        package: number
        for number, layer in enumerate(reversed(contracts["contracts"][0]["layers"]))
        for package in re.findall(r"\w+", layer)
    }
    rows = re.findall(
        r"^\| (\d) \|(.*?)\|", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE
    )
    assert {name: int(n) for n, cell in rows for name in re.findall(r"`(\w+)", cell)} == enforced

    paths = blocks("architecture.md", "text")
    assert len(paths) == 3
    for path in paths:
        layer_at_depth = {0: max(enforced.values())}
        for layer, indent, name in re.findall(r"^(\d)( +)(\S+)", path, re.MULTILINE):
            assert callable(pkgutil.resolve_name(f"stapes.{name}"))
            depth = (len(indent) + 1) // 2
            assert int(layer) == enforced[name.partition(".")[0]] <= layer_at_depth[depth - 1], name
            layer_at_depth[depth] = int(layer)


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


@pytest.mark.slow
def test_the_stages_run_one_at_a_time_and_the_export_loads_as_shown(
    tmp_path, monkeypatch, worker_in_process
):
    monkeypatch.chdir(tmp_path)
    [commands] = (block for block in blocks("running.md", "sh") if block.startswith("stapes"))
    for command in commands.splitlines():
        assert stapes(*shlex.split(command)[1:]) == 0
    assert "test word error rate" in (tmp_path / "work/report.html").read_text()
    monkeypatch.chdir(tmp_path / "work/export")
    exec(blocks("export.md", "python")[1], names := {})
    assert names["texts"] == [names["text"]] * 2
