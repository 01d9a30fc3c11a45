"""Finding a published model. The hub is a mock, which fills a real cache in a temporary folder."""

import json
import shutil
import sys
from types import SimpleNamespace

import huggingface_hub
import pytest
import torch
from huggingface_hub import constants, errors
from safetensors.torch import load_file, save_file
from tiny_published import LICENCE, write_published

from helpers import zero_second_half
from stapes.bundle import Bundle
from stapes.config.assignments import parse_overrides
from stapes.errors import StapesError
from stapes.io import stamps
from stapes.io.digests import file_digest
from stapes.pipeline.params import Params
from stapes.pipeline.planning import Planner
from stapes.pretrained.base import Base
from stapes.pretrained.hub import find_snapshot, is_published

NAME, COMMIT, WEIGHTS = "someone/tiny", "c0ffee" + "0" * 34, "model.safetensors"


def refusal(kind):
    response = SimpleNamespace(headers={}, request=None)
    return kind("refused", response=response)


class MockHub:
    """Serves the folder `model` as `NAME`, and notes what it sent."""

    def __init__(self, folder):
        self.model, self.cache = write_published(folder / "on_hub"), folder / "cache"
        self.error, self.sent = None, []

    def snapshot_download(self, repository, *, revision, allow_patterns):
        if self.error:
            raise self.error
        if repository != NAME:
            raise refusal(errors.RepositoryNotFoundError)
        if revision not in (None, COMMIT):
            raise refusal(errors.RevisionNotFoundError)
        root = self.cache / f"models--{NAME.replace('/', '--')}"
        for folder in (snapshot := root / "snapshots" / COMMIT, root / "refs"):
            folder.mkdir(parents=True, exist_ok=True)
        (root / "refs/main").write_text(COMMIT)
        for file in self.model.iterdir():
            if file.name in allow_patterns:
                self.sent.append(file.name)
                shutil.copy(file, snapshot)
        return str(snapshot)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    hub = MockHub(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(hub.cache))
    monkeypatch.setattr(huggingface_hub, "snapshot_download", hub.snapshot_download)
    return hub


def edit_json(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def test_a_model_is_downloaded_once_and_then_needs_no_network(hub):
    (hub.model / "modeling_own.py").write_text("raise SystemExit")
    (hub.model / "pytorch_model.bin").write_bytes(b"a pickle")
    base = Base.find(NAME)
    assert (base.name, base.revision, base.licence) == (NAME, COMMIT, LICENCE)
    expected = ["README.md", "config.json", WEIGHTS, "preprocessor_config.json", "vocab.json"]
    assert sorted(hub.sent) == expected
    hub.error = ConnectionError("no network")
    assert Base.find(NAME) == Base.find(f"{NAME}@{COMMIT}") == base
    assert Bundle.load(NAME).provenance["base"]["revision"] == COMMIT


def test_a_model_that_transformers_cached_keeps_its_commit_and_works_offline(hub, monkeypatch):
    (find_snapshot(NAME).folder / "README.md").unlink()
    hub.error = errors.LocalEntryNotFoundError("offline")
    assert Base.find(NAME).licence == "unknown"

    def download(repository, *, revision, allow_patterns):
        assert revision == COMMIT  # the hub's main branch may have moved on
        return hub.snapshot_download(repository, revision=revision, allow_patterns=allow_patterns)

    hub.error, hub.sent = None, []
    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    assert Base.find(NAME).licence == LICENCE and WEIGHTS not in hub.sent


@pytest.mark.parametrize(
    ("name", "error", "message"),
    [
        ("someone/tinny", None, "no model on the hub. Check the name"),
        (f"{NAME}@v9", None, "has no revision v9"),
        (NAME, refusal(errors.GatedRepoError), "is gated. Accept its terms"),
        (NAME, errors.LocalEntryNotFoundError("offline"), "download it elsewhere"),
        (NAME, ConnectionResetError(), r"could not be downloaded \(ConnectionResetError\)"),
        ("tiny", None, "has no config.json. Name a Hugging Face folder"),
    ],
)
def test_a_failure_names_the_setting_and_the_remedy(name, error, message, hub):
    hub.error = error
    with pytest.raises(StapesError, match=f"^model.pretrained: {name}: .*{message}"):
        find_snapshot(name, "model.pretrained")


def test_only_a_name_on_the_hub_needs_the_extra(hub, monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(StapesError, match=r"pip install 'stapes\[pretrained\]'"):
        find_snapshot(NAME)
    assert Bundle.load(hub.model).recogniser()(torch.randn(8000))


@pytest.mark.parametrize("model_type", ["bert", "stapes", ["wav2vec2"]])
def test_another_architecture_is_refused_before_its_weights_are_fetched(model_type, hub):
    edit_json(hub.model / "config.json", model_type=model_type)
    with pytest.raises(StapesError, match=r"which Stapes cannot run.*wav2vec2, hubert"):
        find_snapshot(NAME)
    assert "config.json" in hub.sent and WEIGHTS not in hub.sent


def test_pickled_weights_are_refused(hub):
    (hub.model / WEIGHTS).rename(hub.model / "pytorch_model.bin")
    for name in (NAME, str(hub.model)):
        with pytest.raises(StapesError, match=r"unpickles nothing.*save_pretrained"):
            find_snapshot(name)
    assert "pytorch_model.bin" not in hub.sent


def test_shards_load_as_one_file_does_and_a_missing_one_is_fetched_again(hub):
    expected, weights = Bundle.load(hub.model).model.state_dict(), load_file(hub.model / WEIGHTS)
    places = {name: f"model-{index % 2}.safetensors" for index, name in enumerate(weights)}
    for shard in set(places.values()):
        save_file({n: weights[n] for n in weights if places[n] == shard}, hub.model / shard)
    (hub.model / WEIGHTS).unlink()
    (hub.model / f"{WEIGHTS}.index.json").write_text(json.dumps({"weight_map": places}))
    (find_snapshot(NAME).folder / "model-1.safetensors").unlink()
    torch.testing.assert_close(Bundle.load(NAME).model.state_dict(), expected, atol=0, rtol=0)
    (hub.model / "model-1.safetensors").unlink()
    with pytest.raises(StapesError, match="lacks a shard"):
        find_snapshot(str(hub.model))


def test_damaged_weights_are_named(hub):
    weights = load_file(file := hub.model / WEIGHTS)
    edit_json(hub.model / "config.json", intermediate_size=64)
    with pytest.raises(StapesError, match=r"intermediate_dense.weight has the shape \(48, 32\)"):
        Bundle.load(hub.model)
    save_file({name: weights[name] for name in weights if "conv_layers.1" not in name}, file)
    with pytest.raises(StapesError, match=r"has no weights for wav2vec2\..*conv_layers\.1"):
        Bundle.load(hub.model)
    file.write_bytes(file.read_bytes()[:-100])
    with pytest.raises(StapesError, match="is no whole safetensors file"):
        Bundle.load(hub.model)


def test_a_path_is_not_taken_for_a_name_on_the_hub(hub, tmp_path):
    assert is_published("exp/model") and is_published(hub.model)
    (tmp_path / "exp").mkdir()
    assert not any(map(is_published, ("exp/model", "./a/b", "/a/b", "a/b/c", "model")))
    with pytest.raises(StapesError, match="taken for a path, since exp exists here"):
        find_snapshot("exp/model")


def test_a_results_folder_stands_for_its_bundle(tmp_path):
    (bundle := tmp_path / "model").mkdir()
    for name in ("bundle.json", WEIGHTS):
        (bundle / name).touch()
    assert find_snapshot(str(tmp_path)).folder == bundle


def test_the_digest_follows_the_content_and_not_the_place(hub, tmp_path):
    base = Base.find(str(hub.model))
    (hub.model / "README.md").write_text("---\nlicense:\n- mit\n---\n")
    moved = Base.find(str(shutil.copytree(hub.model, tmp_path / "moved")))
    assert (moved.digest, moved.licence) == (base.digest, "mit")
    (hub.model / "README.md").unlink()
    edit_json(hub.model / "preprocessor_config.json", do_normalize=False)
    edited = Base.find(str(hub.model))
    assert edited.licence == "unknown"
    retrained = Base.find(str(write_published(hub.model, seed=1)))
    assert len({base.digest, edited.digest, retrained.digest}) == 3
    with pytest.raises(StapesError, match="has changed"):
        base.snapshot()


def test_what_is_saved_loads_again_and_can_leave_out_its_path(hub, tmp_path, tmp_path_factory):
    base = Base.find(str(write_published(tmp_path_factory.mktemp("outside") / "tiny")))
    assert Base.load(tmp_path / "run") is None
    base.save(tmp_path / "run")
    assert Base.load(tmp_path / "run") == base
    base.save(tmp_path / "bundle", is_portable=True)
    stored = Base.load(tmp_path / "bundle")
    assert stored.files == base.files and "outside" not in stored.name


def test_the_feature_extractors_settings_may_be_in_the_processors_file(hub):
    (hub.model / "preprocessor_config.json").unlink()
    with pytest.raises(StapesError, match=r"has no preprocessor_config\.json"):
        Bundle.load(hub.model)
    processor = {"feature_extractor": {"do_normalize": False}}
    (hub.model / "processor_config.json").write_text(json.dumps(processor))
    assert not Bundle.load(hub.model).model.encoder.normalises


def test_planning_downloads_the_model_before_any_job_and_asks_for_one(hub, tmp_path):
    def plan(settings):
        overrides = parse_overrides([settings], "test")
        params = Params(corpus="embedded", out=tmp_path / "exp", overrides=overrides)
        planner = Planner(params, [[]], keeps_recipe=False, may_write=True)
        return planner.why_stale(*planner.request("ctc_pretrained"), "report")

    with pytest.raises(StapesError, match=r"model\.encoder\.pretrained is empty"):
        plan("")
    assert plan(f"model.encoder.pretrained={NAME}")
    assert WEIGHTS in hub.sent and not [*tmp_path.glob("exp/**/*.jsonl")]


@pytest.mark.parametrize("has_cache", [True, False])
def test_large_weights_are_hashed_once_until_they_change(has_cache, tmp_path, monkeypatch):
    def start_another_process():
        monkeypatch.setattr(stamps, "_of_this_process", stamps.Memo({}))

    hashed, folder = [], write_published(tmp_path / "model")
    monkeypatch.setattr(
        stamps, "file_digest", lambda file: hashed.append(file) or file_digest(file)
    )
    monkeypatch.setattr(stamps, "LARGE_BYTES", 0)
    monkeypatch.setattr(stamps, "SETTLED_SECONDS", -1)
    monkeypatch.setenv("STAPES_CACHE", str(tmp_path / "cache"))
    if not has_cache:
        (tmp_path / "cache").touch()  # so no folder can be made there
    start_another_process()
    (base := Base.find(str(folder))).snapshot()
    assert len(hashed) == 1
    start_another_process()
    assert base.snapshot() == base.snapshot() and len(hashed) == (1 if has_cache else 2)

    zero_second_half(folder / "model.safetensors")
    with pytest.raises(StapesError, match="has changed, or is damaged"):
        base.snapshot()
