"""Slow tests of what a user installs and first runs."""

import json
import sys

import pytest

from helpers import ROOT, TINY_RECIPE, run, stapes

pytestmark = pytest.mark.slow


def test_an_installed_wheel_makes_a_project_where_both_engines_work(tmp_path):
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path / "dist", ROOT)
    [wheel] = tmp_path.glob("dist/*.whl")  # built from the source archive, so that is whole too
    target = tmp_path / "site"
    run(
        sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--target", target, wheel
    )
    installed = {"PYTHONPATH": str(target)}
    where = run(
        sys.executable, "-c", "import stapes.resources as r; print(r.TEMPLATE)", env=installed
    )
    assert where.stdout.startswith(str(target))

    project = tmp_path / "project"
    run("stapes", "init", project, env=installed)
    (project / "recipes/tiny.yaml").write_text(TINY_RECIPE.replace("epochs: 2", "epochs: 1"))
    (project / "params.yaml").write_text("recipe: tiny\n")
    run("snakemake", "--cores", "1", cwd=project, env=installed)
    assert "Reusing the finished run" in run("dvc", "repro", cwd=project, env=installed).stdout
    assert (project / "dvc_outs/report.html").is_file()


@pytest.mark.timeout(1500)
def test_the_default_recipe_learns_the_embedded_corpus(tmp_path):
    assert stapes("init", tmp_path) == 0
    run("snakemake", "--cores", "1", "train_rnnt", cwd=tmp_path)
    metrics = json.loads((tmp_path / "exp/embedded/rnnt/metrics.json").read_text())
    assert metrics["test"]["wer"] <= 10
