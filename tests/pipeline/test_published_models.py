"""The recipes that start from a published model, under both engines."""

import shutil
from hashlib import md5

import pytest
from projects import PlainProject, essence
from tiny_parakeet import tiny_parakeet
from tiny_published import tiny_published
from tiny_whisper import tiny_whisper

from helpers import files_in

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("preloaded")]

QUICK = {"train.max_epochs": 1, "train.precision": "fp32", "train.rehearse": False}
QUICK |= {"batch.fewest": 0, "average.count": 1, "decode.beam": 1}
# The bundle is to hold what was trained, even if that is no better than the random start.
WHOLE_MODEL = {"model.pretrained": "published", "average.start_competes": False}
ENCODER = {"model.encoder.pretrained": "published"}
RECIPES = {
    "whisper": (tiny_whisper, WHOLE_MODEL | {"prepare.text.language": "en", "train.lora.rank": 2}),
    "parakeet": (tiny_parakeet, WHOLE_MODEL | {"model.encoder.trained_layers": 1}),
    "ctc_pretrained": (tiny_published, ENCODER | {"decode.beam": 2}),
    "rnnt_pretrained": (tiny_published, ENCODER),
}


def run(project, engine, last):
    """Run an engine up to a stage, and return the folder in which that leaves its outputs."""
    if engine == "snakemake":
        project.snakemake(f"--until={last}")
        return project.results
    project.dvc("repro", "publish" if last == "report" else last)
    return project.results if last == "report" else project.folder / "dvc_outs"


@pytest.mark.parametrize(
    ("recipe", "first", "second", "last"),
    [
        ("whisper", "dvc", "snakemake", "report"),
        ("parakeet", "snakemake", "dvc", "report"),
        # From the bundle on, these take the paths of their families' other recipes.
        ("ctc_pretrained", "snakemake", "dvc", "bundle"),
        ("rnnt_pretrained", "dvc", "snakemake", "bundle"),
    ],
)
def test_one_engine_trains_and_the_other_goes_on_to_the_results_of_no_engine(
    recipe, first, second, last, tmp_path
):
    project, (model, settings) = PlainProject.create(tmp_path), RECIPES[recipe]
    published = shutil.copytree(model(), project.folder / "published")
    lines = (f"{key}: {value}" for key, value in {"extends": recipe, **QUICK, **settings}.items())
    (project.folder / "recipes/tiny.yaml").write_text("\n".join(lines))

    run(project, first, "train")
    assert project.has_trained
    results = run(project, second, last)
    assert "Reusing the finished run" in project.output and not project.has_trained

    expected, weights = project.fresh(), "model/model.safetensors"
    assert md5((results / weights).read_bytes()).hexdigest() == expected[weights]
    assert files_in(published) == files_in(model())
    if last == "report":
        assert essence(results) == expected
        assert "Before and after fine-tuning" in (results / "report.html").read_text()
