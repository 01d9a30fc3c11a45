import json
import re
import shlex
import shutil

import pytest
from projects import run_recorded

from helpers import AS_WORKER, stapes
from stapes.config.assignments import parse_overrides
from stapes.errors import StapesError
from stapes.io.files import read_json
from stapes.pipeline.experiment import Experiment
from stapes.pipeline.job import Job
from stapes.pipeline.params import Params, load_params
from stapes.pipeline.planning import Planner
from stapes.pipeline.snakemake_config import read_config
from stapes.pipeline.sweeps import name_for, parse_sweep
from stapes.report.about import About

LINES = [
    f"the {a} {b} is {c}"
    for a in ("old", "new", "red")
    for b in ("door", "hall")
    for c in ("here", "open", "shut")
]
SMALL = "model.network.width=16 model.network.layers=1 train.rehearse=false vocab.type=word"
PAUSE = "train.job.epochs=1"


def planner(config):
    """What Snakemake would plan with this `--config`."""
    read = read_config([], config)
    sweep = parse_sweep(shlex.join(read.sweep.values()))
    return Planner(load_params(read.assignments), sweep, keeps_recipe=False, may_write=False)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Language models, which train in a moment: two seeds at each of two rates."""
    root = tmp_path_factory.mktemp("compared")
    (root / "book.txt").write_text("\n".join(LINES * 20))
    with pytest.MonkeyPatch.context() as patch:
        for name, value in AS_WORKER.items():
            patch.setenv(name, value)
        patch.setattr("torch.set_flush_denormal", lambda _: None)
        settings = f"{SMALL} train.max_epochs=3 batch.tokens=96 export.formats=[]"
        config = {"corpus": str(root / "book.txt"), "out": str(root), "set": settings}
        config |= {"name": "lm_lstm", "sweep": "train.lr=1e-4,3e-2 train.seed=0,1"}
        for experiment in planner(config).request("lm_lstm"):
            experiment.write_settings()
            for stage in experiment.stages:
                run_recorded(experiment, stage)
    return root / "book"


def compared(capsys, *arguments):
    capsys.readouterr()
    assert stapes("compare", *arguments) == 0
    printed = capsys.readouterr().out
    return json.loads(printed) if "--json" in arguments else printed


def test_seeds_are_pooled_and_a_real_gain_is_called_one(runs, capsys):
    assert len([*runs.glob("shared/*")]) == 3  # of prepare, resolve and vocab
    comparison = compared(capsys, runs, "--json")
    assert [row["differs"] for row in comparison["runs"]] == [
        {},
        {"train.seed": 1},
        {"train.lr": 0.03},
        {"train.lr": 0.03, "train.seed": 1},
    ]
    scores = [
        read_json(runs / row["run"] / "metrics.json")["test"]["word_perplexity"]
        for row in comparison["runs"]
    ]
    assert [row["scores"]["test"]["value"] for row in comparison["runs"]] == scores
    [dev, test] = comparison["tests"]
    assert (dev["split"], len(test["runs"]), len(test["against"]), test["verdict"]) == (
        "dev",
        2,
        2,
        "better",
    )
    assert test["difference"] == pytest.approx((sum(scores[2:]) - sum(scores[:2])) / 2, abs=1e-3)
    assert "lr=0.03" in comparison["best_on_dev"]
    text = compared(capsys, *sorted(runs.glob("*seed=0"), reverse=True))
    assert "lm_lstm+lr=0.0001+seed=0: train.lr=0.0001 (not 0.03)" in text and "worse" in text


def test_a_copy_may_be_chance_and_several_tests_are_corrected(runs, tmp_path, capsys):
    shutil.copytree(runs, folder := tmp_path / "book")
    first, *_, last = sorted(folder.glob("lm*"))
    comparison = compared(capsys, first, shutil.copytree(first, folder / "copy"), last, "--json")
    same, better = (test for test in comparison["tests"] if test["split"] == "test")
    assert (same["p"], same["verdict"]) == (1, "may be chance")
    assert better["corrected_p"] == pytest.approx(2 * better["p"])


def test_runs_on_other_data_are_not_paired_and_stale_scores_are_refused(runs, tmp_path, capsys):
    first = sorted(runs.glob("lm*"))[0]
    shutil.copytree(runs, tmp_path / "book")
    shutil.rmtree(tmp_path / "book/shared")  # results keep their own references
    for manifest in tmp_path.glob("book/*/references/test.jsonl"):
        manifest.write_text(manifest.read_text().replace(" is ", " is not "))
    dev, test = compared(capsys, first, tmp_path / "book" / first.name, "--json")["tests"]
    assert "p" in dev and test["verdict"].startswith("not comparable")
    assert stapes("compare", tmp_path / "book") == stapes("compare", tmp_path) == 1
    printed = capsys.readouterr().err
    assert "have changed since they were scored" in printed and "has no metrics.json" in printed


def test_a_run_that_was_finished_early_says_so_and_is_not_pooled(
    runs, tmp_path, capsys, worker_in_process
):
    settings = f"{SMALL} train.max_epochs=200 batch.tokens=96 export.formats=[]"
    overrides = parse_overrides([settings], "")
    params = Params(corpus=str(runs.with_name("book.txt")), out=tmp_path, overrides=overrides)
    (experiment := Experiment(params, "lm_lstm")).write_settings()
    for stage in experiment.stages:
        if stage == "train":
            assert stapes(*experiment.arguments(stage), f"--set={PAUSE}") == 75
            [run] = experiment.runs.glob("[!.]*/")
            (run / "control.yaml").write_text("finish: true\n")
        run_recorded(experiment, stage)
    page = (experiment.results / "report.html").read_text()
    assert re.search(r"steered it: after step \d+, finish: true; so it ended with epoch 1", page)
    assert "does not repeat the steering" in page and "recipe, before the steering" in page
    first = sorted(runs.glob("lm*"))[0]
    assert "steer" not in (first / "report.html").read_text()
    differs = compared(capsys, first, experiment.results, "--json")["runs"][1]["differs"]
    assert "finish: true" in differs["(steering)"]


def test_a_setting_that_an_earlier_release_lacked_is_no_difference(runs, tmp_path, capsys):
    first = sorted(runs.glob("lm*"))[0]
    earlier = shutil.copytree(runs, tmp_path / "book") / first.name
    removed = 0
    for record in earlier.glob("records/*.json"):
        text, count = re.subn(r' +"inner_marks": .*,\n', "", record.read_text())
        record.write_text(text)
        removed += count
    assert removed and compared(capsys, first, earlier, "--json")["runs"][1]["differs"] == {}


def test_a_sweep_has_every_combination_under_its_own_name():
    sweep = parse_sweep(
        "features.speeds=[1],[0.9, 1] model.encoder.layers=2 model.predictor.layers=3"
    )
    values = [[setting.value for setting in variant] for variant in sweep]
    assert values == [[[1], 2, 3], [[0.9, 1], 2, 3]]
    first, second = (name_for("rnnt", variant) for variant in sweep)
    assert first != second and first.startswith(
        "rnnt+features.speeds=_1_+model.encoder.layers=2+model.predictor"
    )
    overrides = parse_overrides(["train.seed=1 decode.beam=4"], "")
    assert (
        Experiment(Params(name="auto", overrides=overrides), "rnnt").results.name
        == "rnnt+decode.beam=4+seed=1"
    )


def test_another_sweep_does_not_replace_the_first_and_a_clusters_job_finds_its_own(tmp_path):
    config = {"out": str(tmp_path), "sweep": "train.seed=0,1", "set": "train.lr=1e-3"}
    results = tmp_path / "embedded/rnnt+lr=0.001+seed=1"
    planner(config).owner("average", results).write_settings()
    assert f"--out={results}/average" in Job.find(results, "average").arguments


@pytest.mark.parametrize(
    "text", ["train.seed", "train.seed=0,0", "train.seed=0 train.seed=1", "a=[", "=1"]
)
def test_a_bad_sweep_is_explained(text):
    with pytest.raises(StapesError, match=r"like train\.seed=0,1"):
        parse_sweep(text)


def test_the_command_in_the_report_asks_for_the_same_run(tmp_path):
    settings = (
        """train.lr=2e-3 "decode.hotwords=[O'BRIEN, new york, '1']" decode.also.greedy=beam=1"""
    )
    params = Params(
        out=tmp_path / "my runs", name="auto", overrides=parse_overrides([settings], "")
    )
    experiment = Experiment(params, "rnnt")
    experiment.write_settings()
    _, _, _, target, _, *config = shlex.split(
        About.load(experiment.jobs["report"].settings_file).command
    )
    again = planner(dict(word.split("=", 1) for word in config))
    [again] = again.request(target.removeprefix("train_"))
    assert again.recipe == experiment.recipe and again.results == experiment.results
