from stapes.config.assignments import parse_overrides
from stapes.pipeline.params import load_params
from stapes.pipeline.sweeps import parse_sweep
from stapes.recipe import load_recipe


def test_names_and_paths_stay_as_typed_and_numbers_stay_numbers(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "params.yaml").write_text(
        "corpus: 2024_01\nout: 2024-01-05\nprepare: {train: [010, 1.50], also: {b: 1e3}}\n"
        "train.seed: 010\n"
    )
    params = load_params(parse_overrides(["name=007 decode.hotwords=[007,bond]"], "--set"))
    assert (params.corpus, str(params.out), params.name) == ("2024_01", "2024-01-05", "007")
    [swept, _] = parse_sweep("prepare.columns.text=01,02")
    recipe = load_recipe("rnnt", [*params.overrides, *swept])
    assert (recipe.prepare.train, recipe.prepare.also) == (("010", "1.50"), {"b": "1e3"})
    assert (recipe.decode.hotwords, recipe.train.seed) == (("007", "bond"), 10)
    assert recipe.prepare.columns == {"text": "01"}
