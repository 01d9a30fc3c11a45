"""The plugins that the manual shows: in a project's own module, and in an installed package."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest
import soundfile
import torch
from projects import Project, run_recorded

from helpers import blocks, run, spoken_rows, stapes
from stapes.bundle import Bundle
from stapes.config.assignments import parse_overrides
from stapes.errors import StapesError
from stapes.pipeline.experiment import Experiment
from stapes.pipeline.freshness import why_stale
from stapes.pipeline.params import Params
from stapes.recipe import load_recipe
from stapes.training.run_folder import Training

GRU = "model.encoder.type=gru model.encoder.width=8"


def write_shown(page, folder, files):
    """The page's files of those names, each of which begins with its name as a comment."""
    folder.mkdir(parents=True)
    shown = {code.split()[1]: code for code in blocks(page, "python")}
    for name in files:
        (folder / name).write_text(shown[name])
    return folder


def write_encoder(folder):
    return write_shown("plugins.md", folder, ["__init__.py", "gru.py"])


@pytest.fixture
def project(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    return tmp_path / "project"


def plan(prepared, recipe, settings):
    overrides = parse_overrides([settings], "test")
    experiment = Experiment(
        Params(corpus=str(prepared.corpus), out=Path("exp"), overrides=overrides), recipe
    )
    experiment.write_settings()
    return experiment


def run_stages(experiment, *stages):
    for stage in stages or experiment.stages:
        run_recorded(experiment, stage)


def forget_imports():
    """As a new process would, after an edit."""
    for name in [name for name in sys.modules if name.startswith("stapes_plugins")]:
        del sys.modules[name]


def test_the_manuals_family_runs_through_every_stage(prepared, project, worker_in_process, capsys):
    write_shown("new_family.md", project / "stapes_plugins", ["__init__.py", "builder.py"])
    Path("interctc.yaml").write_text(blocks("new_family.md", "yaml")[0])
    experiment = plan(prepared, "interctc.yaml", "train.max_epochs=3 decode.beam=1")
    assert len(experiment.stages) == 12
    run_stages(experiment)
    first, _, last = Training.load(experiment.results / "train").history
    assert last.train["middle"] < first.train["middle"]
    audio = next(prepared.corpus.glob("wav/*"))
    assert stapes("transcribe", "--model", experiment.results, audio, "--format=ctm") == 0
    with pytest.raises(StapesError, match="interctc needs a middle layer"):
        plan(prepared, "interctc.yaml", "model.encoder.layers=1")

    shutil.rmtree("stapes_plugins")
    assert stapes("transcribe", "--model", experiment.results, audio) == 1
    assert "If a plugin adds it, install that package" in capsys.readouterr().err


def test_a_projects_encoder_trains_and_an_edit_to_it_trains_again(
    prepared, project, worker_in_process, capsys, monkeypatch
):
    plugin = write_encoder(project / "stapes_plugins")
    before = plan(prepared, str(prepared.recipe), f"{GRU} decode.beam=1")
    run_stages(before, *before.to_bundle, "export")
    assert type(Bundle.load(before.results / "model").model.encoder).__name__ == "GruEncoder"
    assert (
        "torchscript" in json.loads((before.results / "export/export.json").read_text())["formats"]
    )
    run_stages(before, "train")
    assert "Reusing the finished run" in capsys.readouterr().err

    network = plugin / "gru.py"
    network.write_text(network.read_text().replace("(stacked)", "(stacked / 2)"))
    forget_imports()
    after = plan(prepared, str(prepared.recipe), f"{GRU} decode.beam=1")
    assert why_stale(after.jobs["train"], after.recipe) == "its source code was edited"
    assert not why_stale(after.jobs["features"], after.recipe)
    monkeypatch.setattr("stapes.runs.finding.__version__", "99.0")  # an upgrade keeps other runs
    run_stages(after, "train")
    assert "of its plugins was edited" in capsys.readouterr().err

    settings = f"{GRU} train.seed=1 train.job.epochs=1"
    assert stapes(*plan(prepared, str(prepared.recipe), settings).arguments("train")) == 75
    network.write_text(network.read_text().replace("batch_first=True", "2, batch_first=True"))
    forget_imports()
    assert stapes(*plan(prepared, str(prepared.recipe), settings).arguments("train")) == 1
    assert "Undo that edit, or move" in capsys.readouterr().err

    shutil.rmtree(plugin)
    with pytest.raises(StapesError, match=r"type cannot be 'gru'.*If a plugin adds it"):
        Bundle.load(before.results / "model")


def test_the_manuals_encoder_ignores_padding(project):
    write_encoder(project / "stapes_plugins")
    settings = load_recipe("rnnt", parse_overrides([GRU], "")).model.encoder
    encoder, features = settings.build(5), torch.randn(2, 23, 5)
    features[1, 10:] = 0
    together, lengths = encoder(features, torch.tensor([23, 10]))
    alone, _ = encoder(features[1:, :10], torch.tensor([10]))
    assert lengths.tolist() == [6, 3] and settings.fewest_inputs(3) == 9
    torch.testing.assert_close(together[1:, :3], alone)


@pytest.mark.parametrize("recipe", ["jasper", "las", "translate_speech"])
def test_any_family_with_a_speech_encoder_takes_it_and_checks_its_settings(project, recipe):
    write_encoder(project / "stapes_plugins")
    loaded = load_recipe(recipe, parse_overrides([GRU], ""))
    assert loaded.sections("model")["model"]["encoder"] == {
        "type": "gru",
        "width": 8,
        "subsampling": 4,
    }
    with pytest.raises(StapesError, match=r"Did you mean 'model\.encoder\.width'"):
        load_recipe(recipe, parse_overrides([f"{GRU} model.encoder.widht=3"], ""))
    with pytest.raises(StapesError, match=r"width cannot be 0.*Width of each direction"):
        load_recipe(recipe, parse_overrides([f"{GRU} model.encoder.width=0"], ""))


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ('{"gru": GruSettings}', '{"gru": GruSettings()}', "must be a subclass of EncoderSettings"),
        ("def fewest_inputs", "def least_inputs", "with `build` and `fewest_inputs`"),
        ('Literal["gru"] = "gru"', 'str = "other"', "whose `type` is that name"),
        ('{"gru": GruSettings}', '{"gru": GruSettings, "lstm": 0}', "taken by Stapes itself"),
        ('{"gru": GruSettings}', "[GruSettings]", "ENCODERS is no dict"),
        ("Field(128, ge=1)", "Field(default_factory=int)", "a plain default for each setting"),
        ("from pydantic", "from pedantic", r"__init__.py:4: ModuleNotFoundError"),
        ("class GruSettings(", "class GruSettings((", "SyntaxError"),
    ],
)
def test_a_faulty_plugin_is_named(project, right, wrong, message):
    file = write_encoder(project / "stapes_plugins") / "__init__.py"
    file.write_text(file.read_text().replace(right, wrong))
    with pytest.raises(StapesError, match=f"stapes_plugins/__init__.py: .*{message}"):
        load_recipe("rnnt", parse_overrides([GRU], ""))


def test_an_edit_is_noticed_in_the_package_that_defines_a_listed_encoder(
    project, tmp_path, monkeypatch
):
    package = write_encoder(tmp_path / "library/defined_elsewhere")
    monkeypatch.syspath_prepend(package.parent)
    Path("stapes_plugins.py").write_text("from defined_elsewhere import ENCODERS\n")
    before = load_recipe("rnnt", GRU).plugin_digests
    (package / "gru.py").write_text(f"# A comment\n{(package / 'gru.py').read_text()}")
    assert load_recipe("rnnt", GRU).plugin_digests == before
    (package / "gru.py").write_text((package / "gru.py").read_text().replace("2 *", "4 *"))
    assert load_recipe("rnnt", GRU).plugin_digests != before


def test_both_ways_to_start_stapes_refuse_a_plugin_that_imports_the_projects_other_files(project):
    write_encoder(project / "beside")
    Path("stapes_plugins.py").write_text("from beside import ENCODERS\n")
    for program in (["stapes"], [sys.executable, "-m", "stapes"]):
        result = run(*program, "vocab", "--data=d", "--out=v", "--set", GRU, check=False)
        assert "No module named 'beside'" in result.stdout and "Traceback" not in result.stdout


def test_a_plugins_family_can_serve_in_a_role_that_it_declares(project):
    Path("stapes_plugins.py").write_text(
        "from stapes.families.lm.config import LanguageModelFamily\n"
        "class Mine(LanguageModelFamily): pass\n"
        "class Private(LanguageModelFamily): roles = ()\n"
        "FAMILIES = {'mine': Mine, 'private': Private}\n"
    )
    for family in ("mine", "private"):
        Path(f"{family}.yaml").write_text(f"extends: lm_lstm\nfamily: {family}\n")

    def with_lm(name):
        return Experiment(Params(overrides=parse_overrides([f"decode.lm={name}"], "")), "rnnt")

    assert [other.recipe.family for other in with_lm("mine.yaml").others.values()] == ["mine"]
    with pytest.raises(StapesError, match="Name a model of the family lm or mine"):
        with_lm("private.yaml")


@pytest.mark.slow
def test_an_installed_package_adds_an_encoder_and_a_format_under_each_engine(tmp_path):
    package = write_encoder(tmp_path / "source/my_speech")
    [calls] = (code for code in blocks("plugins.md", "python") if "CorpusFormat" in code)
    (package / "calls.py").write_text(calls)
    (package.parent / "pyproject.toml").write_text(blocks("plugins.md", "toml")[0])
    offline = "--no-index", "--no-deps", "--no-build-isolation"
    installed = tmp_path / "site-packages"  # so that the other tests' environment stays as it is
    run(sys.executable, "-m", "pip", "install", *offline, "--target", installed, package.parent)
    shutil.rmtree(package.parent)
    search_path = os.pathsep.join(filter(None, [str(installed), os.environ.get("PYTHONPATH")]))

    project = Project.create(tmp_path)
    shutil.rmtree(project.corpus)
    project.corpus.mkdir()
    with (project.corpus / "all.calls").open("w") as listing:
        for key, speaker, text, samples in spoken_rows(24):
            soundfile.write(project.corpus / f"{key}.wav", samples, 16000)
            print(f"{key}.wav|{speaker}|{text}", file=listing)
    conformer = "{channels: 8, width: 32, layers: 1, feed_forward: 32}"
    project.edit("recipes/tiny.yaml", conformer, "{type: gru, width: 8}")

    weights = []
    for command, outputs in (
        ("snakemake --cores 1 train_tiny --until bundle", project.results),
        ("dvc repro bundle", project.folder / "dvc_outs"),
    ):
        shutil.rmtree(project.root, ignore_errors=True)
        output = run(*command.split(), cwd=project.folder, env={"PYTHONPATH": search_path}).stdout
        assert "Reusing" not in output
        first, last = Training.load(outputs / "train").history
        assert last.dev["loss"] < first.dev["loss"]
        weights.append((outputs / "model/model.safetensors").read_bytes())
    assert weights[0] == weights[1] and b"encoder.backwards.weight_hh_l0" in weights[0]
