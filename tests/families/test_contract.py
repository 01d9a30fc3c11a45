"""The family contract: what mypy holds a family to, and that each declaration is true."""

import sys

import pytest
import torch
from random_models import babble, random_bundle, text_bundle

from helpers import ROOT, blocks, run
from stapes.batching.config import BATCH_KINDS
from stapes.config.assignments import parse_overrides
from stapes.errors import StapesError
from stapes.recipe import load_recipe

# Each is one slip in the manual's family: the text that it replaces, and what mypy then says.
SLIPS = {
    "lacks_the_tasks_setting": (
        "SpeechModelSettings, LossSettings, SearchSettings]",
        "SpeechModelSettings, CtcLossSettings, SearchSettings]",
        '"CtcLossSettings" has no attribute "middle_weight"',
    ),
    "has_no_ctc_settings": (
        "class LossSettings(CtcLossSettings)",
        "class LossSettings(SearchSettings)",
        'has incompatible type "LossSettings"; expected "CtcLossSettings"',
    ),
    "takes_another_kind_of_data": (
        "corpus.utterances(spec.batch)",
        "corpus.segments(spec.batch)",
        'incompatible type "UtteranceBatchSettings"; expected "SegmentBatchSettings"',
    ),
    "expects_other_batches": (
        "batch: SpeechBatch, context",
        "batch: Encoded, context",
        'Argument 1 of "objective" is incompatible with supertype',
    ),
    "declares_an_unknown_metric": (
        "    def check(self)",
        '    metric = "der"\n\n    def check(self)',
        "Incompatible types in assignment",
    ),
}


@pytest.mark.slow
def test_mypy_accepts_the_manuals_family_and_rejects_each_slip(tmp_path):
    files = {code.split()[1]: code for code in blocks("new_family.md", "python")}
    for name, (right, wrong, _) in {"as_shown": ("", "", ""), **SLIPS}.items():
        (tmp_path / name).mkdir()
        for file, code in files.items():
            (tmp_path / name / file).write_text(code.replace(right, wrong))
    # From the checkout, with the settings and the cache of `make lint`.
    mypy = run(sys.executable, "-m", "mypy", "src", *tmp_path.iterdir(), cwd=ROOT, check=False)
    errors = [line for line in mypy.stdout.splitlines() if ": error: " in line]
    assert [line for line in errors if not any(f"/{name}/" in line for name in SLIPS)] == []
    for name, (_, _, complaint) in SLIPS.items():
        assert any(f"/{name}/" in line and complaint in line for line in errors), mypy.stdout


@pytest.mark.parametrize(
    ("recipe", "settings"),
    [("rnnt", ""), ("jasper", ""), ("conformer", ""), ("las", "loss.ctc_weight=0 decode.also=off")],
)
def test_a_recogniser_has_each_search_that_it_declares(recipe, settings):
    bundle = random_bundle(recipe, settings)
    defaults, built = type(bundle.spec.decode)(), set()
    for changes in bundle.spec.searches.values():
        recogniser = bundle.recogniser(defaults, **changes)
        with torch.no_grad():
            assert len(recogniser.transcribe([babble(8000), babble(4000)])) == 2
        search = recogniser.search
        built.add((type(search), getattr(search, "beam", 1), getattr(search, "ctc_weight", 0)))
    assert len(built) == len(bundle.spec.searches) > 1


def test_no_recipe_needs_torch_to_be_planned(tmp_path):
    program = f"""
import sys
from pathlib import Path
from stapes.pipeline.experiment import Experiment
from stapes.pipeline.params import Params
from stapes.recipe import recipe_names
for name in recipe_names():
    Experiment(Params(corpus="embedded", out=Path({str(tmp_path)!r})), name).arguments("score")
print(len(recipe_names()) > 20, "torch" in sys.modules)
"""
    assert run(sys.executable, "-c", program).stdout.splitlines()[-1] == "True False"


def test_refusing_a_setting_that_does_not_exist_is_the_familys_own_mistake():
    spec = load_recipe("rnnt", "loss.skip_below=0").spec
    with pytest.raises(StapesError, match=r"loss\.skip_below does nothing"):
        spec.refuse("loss.skip_below")
    with pytest.raises(KeyError, match=r"no setting loss\.skip_bellow"):
        spec.refuse("loss.skip_bellow")


def test_a_translator_has_each_search_that_it_declares():
    bundle = text_bundle("translate")
    searches = bundle.spec.searches.values()
    assert [bundle.for_inference(**changes).turn.beam.beam for changes in searches] == [1, 8]


@pytest.mark.parametrize(
    ("recipe", "kinds"),
    [
        ("rnnt", ["utterances"]),
        ("waveglow", ["segments"]),
        ("skip_thought", ["sentences"]),
        ("lm_lstm", ["running text"]),
        ("translate_speech", ["utterances", "sentences"]),
    ],
)
def test_a_recipe_has_the_batch_settings_of_its_data_alone(recipe, kinds):
    present = {name for kind in kinds for name in BATCH_KINDS[kind].model_fields}
    assert load_recipe(recipe).batch.model_dump().keys() == present
    others = {
        name: field.default
        for kind in BATCH_KINDS.values()
        for name, field in kind.model_fields.items()
        if name not in present and isinstance(field.default, int | float)
    }
    assert others
    for name, default in others.items():
        # At its default, as every recipe that Stapes 0.1 stored has it.
        at_default = parse_overrides([f"batch.{name}={default}"], "")
        assert load_recipe(recipe, at_default) == load_recipe(recipe)
        with pytest.raises(StapesError, match=f"batch.{name} does nothing for this model"):
            load_recipe(recipe, parse_overrides([f"batch.{name}={default + 1}"], ""))
