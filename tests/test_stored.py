"""What an earlier release stored must open in this one. `stored_samples.py` wrote the samples."""

import json
import shutil

import numpy as np
import pytest
from stored_samples import fingerprint, train

from helpers import ROOT, stapes
from stapes.audio.cmvn import CmvnStatistics
from stapes.audio.store import FeatureStore
from stapes.bundle import Bundle
from stapes.corpus.catalog import find_source
from stapes.corpus.corrections import apply_corrections
from stapes.corpus.manifest import read_split, read_summary, split_digests
from stapes.errors import StapesError
from stapes.families import FAMILIES
from stapes.io.files import read_json, read_json_lines
from stapes.io.tensor_files import load_weights
from stapes.recipe import load_recipe
from stapes.text.vocabulary import Vocabulary
from stapes.training.run_folder import Training

RELEASES = sorted(data.parent for data in ROOT.glob("tests/stored/*/data"))
BUNDLES = sorted(ROOT.glob("tests/stored/*/bundles/*"))
each_release = pytest.mark.parametrize("stored", RELEASES, ids=lambda path: path.name)


@each_release
def test_manifests_features_and_vocabularies_open_whole(stored):
    store, vocabulary = FeatureStore(stored / "features"), Vocabulary.load(stored / "vocab")
    for split, size in read_summary(stored / "data")["splits"].items():
        utterances = read_split(stored / "data", split)
        assert [u.as_row() for u in utterances] == read_json_lines(stored / f"data/{split}.jsonl")
        assert split_digests(stored / "data", split).items() <= size["digests"].items()
        assert store.audio[split] == size["digests"]["audio"]
        assert [matrix.shape for matrix in store.table(split)] == [(100, 8)] * size["utterances"]
    assert all(
        vocabulary.decode(vocabulary.encode(u.text)) == u.text
        for u in read_split(stored / "data", "train")
    )
    mean = np.concatenate(list(store.table("train"))).mean(0)
    assert CmvnStatistics.load(stored / "cmvn.json").overall.mean == pytest.approx(mean, abs=1e-4)


@each_release
def test_a_checkpoint_resumes_and_a_finished_run_averages(
    stored, tmp_path, capsys, worker_in_process
):
    name = Training.load(stored / "train").record["key"]  # as that release named its folder
    shutil.copytree(stored / "paused", tmp_path / "runs" / name)
    assert (
        train(stored, tmp_path / "runs") == 0 and "Resuming after step 2" in capsys.readouterr().err
    )
    ours, theirs = (Training.load(own / "train").history[-1] for own in (tmp_path, stored))
    assert ours.dev["loss"] == pytest.approx(theirs.dev["loss"], rel=1e-3)
    assert (
        stapes(
            "average",
            "--train",
            stored / "train",
            "--out",
            tmp_path / "model",
            "--set=average.count=1",
        )
        == 0
    )
    weights = Bundle.load(tmp_path / "model").model.state_dict()
    assert all(
        own.equal(weights[name])
        for name, own in load_weights(stored / "train" / theirs.weights_file).items()
    )


@pytest.mark.parametrize("folder", BUNDLES, ids=lambda path: f"{path.parents[1].name}-{path.name}")
def test_a_bundle_computes_what_it_did(folder):
    expected = read_json(folder.parents[1] / "fingerprints.json")[folder.name]
    assert fingerprint(folder) == pytest.approx(expected, rel=2e-3)


def test_every_family_has_a_stored_bundle():
    assert {load_recipe(folder / "recipe.yaml").family for folder in BUNDLES} == set(FAMILIES)


def test_a_later_version_is_refused(tmp_path):
    index = shutil.copytree(BUNDLES[0], tmp_path / "model") / "bundle.json"
    index.write_text(json.dumps(read_json(index) | {"version": 99}))
    with pytest.raises(StapesError, match="Upgrade Stapes"):
        Bundle.load(tmp_path / "model")


@pytest.mark.parametrize("content", ["{}", '{"version": 1}', '{"provenance": 3}', "", "[1]"])
def test_a_damaged_index_is_refused_by_name(tmp_path, content):
    index = shutil.copytree(BUNDLES[0], tmp_path / "model") / "bundle.json"
    index.write_text(content)
    with pytest.raises(StapesError, match=r"bundle\.json: .* Copy the bundle again"):
        Bundle.load(tmp_path / "model")


def test_segments_and_their_corrections_are_read():
    folder = ROOT / "tests/stored/curation"
    rows = list(find_source(str(folder / "segments.jsonl")).read())
    apply_corrections(rows, folder / "corrections.jsonl")
    corrected, removed, labelled = rows
    assert (corrected.start, corrected.end, corrected.text) == (0, 0.5, "Open the hall door.")
    assert "removes it" in removed.reason and labelled.labelled_by_model == "openai/whisper-tiny"
