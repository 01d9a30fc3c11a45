"""Feature archives are reused by their content, within a store and through a pool."""

import errno
import os
import shutil
from multiprocessing import get_context
from pathlib import Path

import pytest
from clones import contents, link_to_cache

from helpers import ROOT, noise, stapes, write_kaldi
from stapes.audio.listing import is_whole
from stapes.audio.store import FeatureStore
from stapes.errors import StapesError
from stapes.io import stamps
from stapes.recipe import stage_code


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """The working directory, with manifests in `data`. Each split fills one archive."""
    monkeypatch.chdir(tmp_path)
    for split in ("train", "dev", "test"):
        write_kaldi(Path("corpus", split), [(split, split, "a", noise(split, 1600))])
    assert stapes("prepare", "--source=corpus", "--out=data") == 0


@pytest.fixture
def computed(capsys):
    """Runs the stage with a pool, and returns how many archives it computed."""

    def run(out, *options, data="data"):
        capsys.readouterr()
        assert stapes("features", "--data", data, "--out", out, "--pool=pool", *options) == 0
        return int(capsys.readouterr().err.split("computing ")[1].split()[0])

    return run


def training_archive(store):
    return FeatureStore(Path(store)).table("train").archives[0]


def zero_second_half(file):
    """In place, with the size and the time unchanged."""
    status = file.stat()
    with file.open("r+b") as stream:
        stream.seek(status.st_size // 2)
        stream.write(bytes(status.st_size - stream.tell()))
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))


def test_a_project_and_a_plain_store_share_archives_but_not_other_settings(computed):
    assert stapes("prepare", "--source=corpus", "--out=tracked", "--project=.") == 0
    assert computed("first", "--project=.", data="tracked") == 3 and computed("second") == 0
    assert training_archive("first").samefile(training_archive("second"))
    assert computed("third", "--set=features.speeds=[1]") == 1


def test_the_pool_outlives_a_cache_that_the_store_linked_into(computed):
    assert stapes("features", "--data=data", "--out=store") == 0
    whole = contents(store := Path("store"))
    link_to_cache(store, cache := Path("cache").absolute())
    assert computed(store) == 0  # the pool is filled from the links
    shutil.rmtree(cache)
    assert computed(store) == 0 and contents(store) == whole
    shutil.rmtree("pool")
    FeatureStore(store).verify(["train", "dev", "test"])


def test_damage_that_the_pool_shares_is_computed_again(computed, monkeypatch):
    monkeypatch.setattr(stamps, "SETTLED_SECONDS", 0)
    with stamps.remembering(Path("memo")):
        computed("store")
        whole, archive = contents(Path("store")), training_archive("store")
        stamps.remembered_digest(archive)
        zero_second_half(archive)
        assert archive.samefile(f"pool/{archive.name}") and computed("store") == 1
    assert contents(Path("store")) == whole and is_whole(Path("pool", archive.name))


@pytest.mark.parametrize("name", ["archive", "train.index.npy"])
def test_damage_is_refused_by_name_and_then_mended(name, computed, capsys):
    computed("store")
    whole = contents(Path("store"))
    zero_second_half(
        file := training_archive("store") if name == "archive" else Path("store", name)
    )
    FeatureStore(Path("store")).verify(["dev"])
    assert stapes("cmvn", "--features=store", "--out=cmvn.json") == 1
    assert f"{file}: is missing, cut short or damaged" in capsys.readouterr().err
    assert not file.exists()  # so that an engine runs the stage again
    assert computed("store") == (name == "archive") and contents(Path("store")) == whole


@pytest.mark.parametrize(
    "store", sorted(ROOT.glob("tests/stored/*/features")), ids=lambda path: path.parent.name
)
def test_stored_features_pass_their_check_until_they_are_cut(store):
    copy = FeatureStore(shutil.copytree(store, Path("copy")))
    copy.verify(["train", "dev", "test"])
    os.truncate(archive := training_archive("copy"), 100)
    with pytest.raises(StapesError, match=archive.name):
        copy.verify(["train"])


def test_an_edit_to_the_code_computes_again_and_a_comment_does_not(computed, tmp_path, monkeypatch):
    computed("store")
    monkeypatch.setenv("STAPES_CACHE", str(tmp_path / "cache"))
    ignored = shutil.ignore_patterns("__pycache__")
    package = shutil.copytree(stage_code.PACKAGE, tmp_path / "stapes", ignore=ignored)
    monkeypatch.setattr(stage_code, "PACKAGE", package)
    code = (fbank := package / "audio/fbank.py").read_text()
    fbank.write_text(f"# A comment.\n{code}")
    assert computed("store") == 0
    fbank.write_text(code.replace(".log_(", ".log10_("))
    assert computed("store") == 3 and len(list(Path("store").glob("shards/*.ark"))) == 3


def test_stages_may_use_one_pool_at_once():
    def run(out):
        os._exit(stapes("features", "--data=data", "--out", out, "--pool=pool"))

    stages = [get_context("fork").Process(target=run, args=[out]) for out in "abc"]
    for stage in stages:
        stage.start()
    for stage in stages:
        stage.join()
    assert [stage.exitcode for stage in stages] == [0, 0, 0]
    assert all(contents(Path(out, "shards")) == contents(Path("pool")) for out in "abc")


def test_shards_fill_the_pool_too(computed):
    assert computed("store", "--shard=1/2") + computed("store", "--shard=2/2") == 3
    assert computed("other") == 0


def test_a_pool_on_another_disk_is_copied_from(computed, monkeypatch):
    def refuse(source, target):
        raise OSError(errno.EXDEV, os.strerror(errno.EXDEV))

    monkeypatch.setattr(os, "link", refuse)
    assert computed("first") == 3 and computed("second") == 0
    assert contents(Path("first/shards")) == contents(Path("second/shards"))


@pytest.mark.parametrize(
    ("pool", "status", "message"),
    [
        ("data/corpus.json", 1, "is a file"),
        ("store/shards", 1, "is the store's own folder"),
        ("data/corpus.json/pool", 0, "Not all archives were added to the pool"),
    ],
)
def test_a_pool_that_cannot_be_used_is_named(pool, status, message, capsys):
    assert stapes("features", "--data=data", "--out=store", "--pool", pool) == status
    assert message in capsys.readouterr().err
