"""Finding a corpus by its name or path, and telling whether it has changed."""

import json
import os
import time
from pathlib import Path

import pytest

from helpers import ROOT, noise, stapes, write_kaldi
from stapes.corpus.catalog import find_source
from stapes.corpus.config import PrepareSettings
from stapes.errors import StapesError
from stapes.io import stamps
from stapes.io.digests import file_digest
from stapes.io.files import remove


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def corpus(monkeypatch):
    monkeypatch.setattr(stamps, "SETTLED_SECONDS", 0)
    return write_kaldi(Path("corpus"), [(key, "s", "one", noise(key, 1600)) for key in "abc"])


def fingerprint(project=None, **settings):
    with stamps.remembering(Path("memo")):
        return find_source("corpus").fingerprint(PrepareSettings(**settings), project)


def write_keeping_time(file, content):
    status = file.stat()
    while file.stat().st_ctime_ns == status.st_ctime_ns:  # the clock may be coarse
        time.sleep(0.001)
        file.write_bytes(content)
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.parametrize("has_other_link", [False, True])
@pytest.mark.parametrize("name", ["text", "wav/b.wav"])
def test_a_fingerprint_follows_content_and_not_times(corpus, name, has_other_link):
    file = corpus / name
    if has_other_link:
        os.link(file, "in a cache")
    first, original = fingerprint(), file.read_bytes()
    write_keeping_time(file, original[:-3] + b"ff\n")
    assert fingerprint() != first
    file.write_bytes(original)
    os.utime(file, (0, 0))
    assert fingerprint() == first


def test_only_files_with_a_new_stamp_are_hashed_again(corpus, monkeypatch):
    hashed = []
    monkeypatch.setattr(stamps, "file_digest", lambda f: hashed.append(f.name) or file_digest(f))
    first = fingerprint()
    assert len(hashed) == 6
    os.utime(corpus / "wav/a.wav", (0, 0))
    assert fingerprint() == fingerprint() == first and hashed[6:] == ["a.wav"]
    Path("memo").write_text("damaged")
    assert fingerprint() == first


def test_trusted_audio_goes_by_its_time_unless_it_is_in_the_project(corpus):
    plain, tracked = (fingerprint(project, trust_durations=True) for project in (None, Path()))
    os.utime(audio := corpus / "wav/a.wav", (0, 0))
    assert fingerprint(trust_durations=True) != plain
    assert fingerprint(Path(), trust_durations=True) == tracked
    write_keeping_time(audio, audio.read_bytes()[:-2] + b"..")
    assert fingerprint(Path(), trust_durations=True) != tracked


def test_a_location_tells_corpora_of_one_name_apart_and_finds_each_again(tmp_path):
    outside = str(tmp_path.parent / "calls.csv")
    locations = {
        "a/calls.csv": "a/calls.csv",
        f"{tmp_path}/b/../b/calls.csv": "b/calls.csv",
        outside: outside,
        "an4": "an4",
        "./an4": "./an4",
        "embedded": "embedded",
        str(ROOT / "data/embedded"): "embedded",
        "./embedded": "./embedded",
    }
    for corpus, location in locations.items():
        source = find_source(corpus, must_exist=False)
        assert source.location == location and find_source(location, must_exist=False) == source


@pytest.mark.parametrize(
    ("path", "make"),
    [
        ("made/calls.csv", Path.touch),
        ("made/manifest.jsonl.gz", Path.touch),
        ("made/calls.v2", Path.mkdir),
    ],
)
def test_a_corpus_that_is_still_to_be_made_has_the_name_that_it_will_have(path, make):
    planned = find_source(path, must_exist=False)
    with pytest.raises(StapesError, match=f"corpus '{path}' does not exist"):
        planned.fingerprint(PrepareSettings())
    Path("made").mkdir()
    make(Path(path))
    assert find_source(path) == planned


@pytest.mark.parametrize(
    ("pointer", "remedy"),
    [
        ("my data/calls.csv.dvc", "run `dvc pull 'my data/calls.csv.dvc'`"),
        ("my data.dvc", "run `dvc pull 'my data.dvc'`"),
        ("other.dvc", "Give the path"),
    ],
)
def test_a_missing_corpus_that_dvc_tracks_is_to_be_pulled(pointer, remedy):
    Path(pointer).parent.mkdir(exist_ok=True)
    Path(pointer).write_text("outs: []\n")
    with pytest.raises(StapesError, match=remedy):
        find_source("my data/calls.csv")


def leave_unpulled(*paths):
    for path in paths:
        remove(path)
        Path(f"{path}.dvc").write_text("outs: []\n")


@pytest.mark.parametrize(
    ("source", "parts", "command"),
    [
        ("corpus", "wav", "dvc pull corpus/wav.dvc"),
        ("corpus/calls.csv", "wav", "dvc pull corpus/wav.dvc"),
        ("corpus", "text utt2spk wav wav.scp calls.csv", "dvc pull corpus/calls.csv.dvc corpus/"),
        ("corpus", "text utt2spk wav.scp wav/a.wav wav/b.wav wav/c.wav", "dvc pull`"),
    ],
)
def test_a_corpus_that_lacks_tracked_parts_is_to_be_pulled(corpus, source, parts, command, capsys):
    (corpus / "calls.csv").write_text("audio,text\nwav/a.wav,a\nwav/b.wav,b\nwav/c.wav,c\n")
    leave_unpulled(*(corpus / part for part in parts.split()))
    assert stapes("prepare", "--source", source, "--out=data") == 1
    assert f"which is missing: run `{command}" in capsys.readouterr().err


def test_a_set_that_was_not_pulled_does_not_go_unnoticed():
    for split in ("train", "test"):
        rows = [(f"{split}{n}", f"{split}{n}", "one", noise(f"{split}{n}", 1600)) for n in range(3)]
        write_kaldi(Path("corpus", split), rows)
    leave_unpulled(Path("corpus/test"))
    assert stapes("prepare", "--source=corpus", "--out=data", "--project=.") == 0
    assert json.loads(Path("data/unread.jsonl").read_text()) == {
        "where": "corpus/test",
        "reason": "it is missing. DVC tracks it: run `dvc pull corpus/test.dvc`.",
    }
