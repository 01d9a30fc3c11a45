"""With `--project`, the manifests and the features are the same in every clone of a project."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from clones import clone, contents, link_to_cache
from layouts import FEATURES, PAIRS, SEGMENTS, TEXTS, WHOLE_FILES, Item

from helpers import ROOT, by_id, noise, prepare, stapes, write_kaldi
from stapes.audio.reading import read_clip
from stapes.corpus.catalog import find_source
from stapes.corpus.config import SPLITS, PrepareSettings
from stapes.corpus.manifest import copy_manifests, read_split, read_summary, split_digests
from stapes.io import resources
from stapes.io.project import ProjectPaths
from stapes.scoring.recordings import read_recordings

LAYOUTS = WHOLE_FILES | SEGMENTS | FEATURES | TEXTS | PAIRS
DATA = Path("outs/data")


def items(split, faults):
    for number, fault in enumerate(faults):
        name = f"{split}{number}"
        words = [f"{name}{letter}" for letter in "abcdefgh"]
        tape = (noise(name, 3200) * 32768).astype(np.int16)
        text, translation = f"The {' '.join(words)}.", " ".join(words[::-1])
        yield Item(name, split, text, translation, tape, (0, 1760), fault)


def small_corpus(folder):
    rows = [(f"u{n}", f"s{n}", f"word{n}", noise(n, 1600)) for n in range(6)]
    (write_kaldi(folder, rows) / "utt2dur").write_text("".join(f"u{n} 0.1\n" for n in range(6)))
    return folder


def prepare_here(source="corpus", settings="", out=DATA):
    assert (
        stapes("prepare", "--source", source, "--out", out, "--project=.", "--set", settings) == 0
    )


def audio_of(folder):
    return {u.id: u.audio for split in SPLITS for u in read_split(folder, split)}


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The working directory: a project with a small corpus."""
    small_corpus(tmp_path / "project/corpus")
    monkeypatch.chdir(tmp_path / "project")
    return tmp_path / "project"


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_clone_whose_corpus_is_links_into_a_cache_prepares_the_same(
    layout, tmp_path, monkeypatch
):
    (first := tmp_path / "first").mkdir()
    monkeypatch.chdir(first)
    faults = {"train": ["", "", "", "", "missing", "unlisted"], "dev": [""], "test": [""]}
    sets = {split: list(items(split, faults[split])) for split in SPLITS}
    sets["train"][0].tape = sets["test"][0].tape  # a leak, whose rejection names other files
    LAYOUTS[layout](Path("corpus"), sets)
    second = clone(first, tmp_path / "elsewhere/second")
    link_to_cache(second / "corpus", second / ".dvc/cache")
    third = clone(first, tmp_path / "third")
    link_to_cache(third / "corpus", third / ".dvc/cache", os.link)
    for path in list((third / "corpus").rglob("*")):  # what the engines leave in a corpus
        Path(f"{path}.dvc").write_text(f"outs:\n- path: {path.name}\n")
        path.with_name(".snakemake_timestamp").touch()

    fingerprints = set()
    for folder in (first, second, third):
        monkeypatch.chdir(folder)
        prepare_here(settings="prepare.allow_pipes=true prepare.max_rejected_share=0.5")
        fingerprints.add(
            find_source("corpus").fingerprint(PrepareSettings(allow_pipes=True), Path())
        )
        audio = [file for file in audio_of(DATA).values() if file]
        assert all(os.path.isfile(file) and file.startswith(f"{folder}/") for file in audio)
    assert contents(first / DATA) == contents(second / DATA) == contents(third / DATA)
    assert len(fingerprints) == 1
    assert not any(bytes(tmp_path) in content for content in contents(first / DATA).values())


@pytest.mark.parametrize(
    ("source", "settings"),
    [
        ("{}/corpus", "prepare.text.lexicon={}/lexicon.txt prepare.also.other={}/other.csv"),
        ("corpus", "prepare.trust_durations=true"),
        ("other.csv", ""),
    ],
)
def test_a_clone_has_the_same_manifests_and_features(
    source, settings, project, tmp_path, monkeypatch
):
    Path("lexicon.txt").write_text("word1\tone\n")
    write_kaldi(Path("other"), [(f"o{n}", "s", "a", noise(f"o{n}", 1600)) for n in range(3)])
    Path("other.csv").write_text("audio,text\n" + "".join(f"other/wav/o{n}.wav,a\n" for n in "012"))
    second = clone(project, tmp_path / "elsewhere/second")
    link_to_cache(second, tmp_path / "shared cache")
    fingerprints = set()
    for folder in (project, second):
        monkeypatch.chdir(folder)
        prepare_here(source.format(folder), settings.replace("{}", str(folder)))
        options = "--out=outs/features", "--project=.", "--pool=pool"
        assert stapes("features", "--data", DATA, *options) == 0
        trusting = PrepareSettings(trust_durations="trust" in settings)
        fingerprints.add(find_source(source.format(folder)).fingerprint(trusting, Path()))
    assert contents(project / "outs") == contents(second / "outs") and len(fingerprints) == 1
    assert not any(bytes(tmp_path) in content for content in contents(second / "outs").values())
    assert " outs/features/shards/" in Path("outs/features/dev.scp").read_text()


def test_an_embedded_corpus_is_named_alike_wherever_stapes_is_installed(tmp_path, monkeypatch):
    small_corpus(tmp_path / "with a copy/data/embedded")
    made = []
    for name in ("with a copy", "ann", "bob"):
        installed = small_corpus(tmp_path / f"{name}'s stapes/data/embedded").parents[1]
        (installed / "recipes").symlink_to(ROOT / "recipes")
        monkeypatch.setattr(resources, "TEMPLATE", installed)
        (folder := tmp_path / name).mkdir(exist_ok=True)
        monkeypatch.chdir(folder)
        prepare_here("embedded")
        source = find_source("embedded")
        made.append((contents(DATA), source.fingerprint(PrepareSettings(), Path())))
        assert source.path.is_relative_to(folder if name == "with a copy" else installed)
        assert audio_of(DATA)["u0"] == f"{source.path}/wav/u0.wav"
    assert made[0] == made[1] == made[2]


def test_a_corpus_behind_a_link_in_the_project_is_inside_and_another_is_not(project, tmp_path):
    prepare_here(out="outs/plain")
    Path("corpus").rename(disk := tmp_path / "disk")
    Path("corpus").symlink_to(disk)
    prepare_here()
    assert contents(DATA) == contents(Path("outs/plain")) and read_summary(DATA)["version"] == 2

    prepare_here(disk)
    assert f'"{disk}/wav/' in (DATA / "dev.jsonl").read_text()
    assert read_summary(DATA)["version"] == 1


def test_manifests_outside_the_project_have_absolute_paths(project, tmp_path):
    prepare_here(out=tmp_path / "data")
    assert f'"{project}/corpus/wav/' in (tmp_path / "data/dev.jsonl").read_text()


def test_a_project_changes_only_the_spelling_of_paths(project):
    prepare_here()
    splits, _ = prepare("corpus", plain := Path("plain"))
    assert {split: list(read_split(DATA, split)) for split in SPLITS} == splits
    assert read_summary(DATA)["sources"] == read_summary(plain)["sources"]
    assert (DATA / "origin.json").read_text() == (plain / "origin.json").read_text()


def test_relative_manifests_are_read_from_anywhere_and_by_every_reader(
    project, tmp_path, monkeypatch
):
    prepare_here()
    link_to_cache(DATA, tmp_path / "shared cache")
    moved = project.rename(tmp_path / "moved")
    monkeypatch.chdir(tmp_path)
    Path("link").symlink_to(data := moved / DATA)
    expected = {f"u{n}": f"{moved}/corpus/wav/u{n}.wav" for n in range(6)}
    assert audio_of(data) == audio_of(Path("link")) == expected

    [(key, recording), *_] = read_recordings(data / "test.jsonl").items()
    assert str(recording.clip.path) == expected[key]
    splits, rejected = prepare(data, Path("again"))
    assert {key: u.audio for key, u in by_id(splits).items()} == expected and not rejected
    assert stapes("write", "--data", data, "--format=kaldi", "--out=kaldi") == 0
    assert expected[key] in Path("kaldi/test/wav.scp").read_text()


def test_a_copy_of_relative_manifests_stands_alone(project, tmp_path, monkeypatch):
    prepare_here()
    link_to_cache(DATA, project / ".dvc/cache")
    expected, digests = audio_of(DATA), split_digests(DATA, "test")
    copy_manifests(DATA, copy := project / "exp/corpus/rnnt/references")
    shutil.rmtree(project / ".dvc")
    monkeypatch.chdir(tmp_path)
    assert audio_of(copy) == expected and (copy / "rejected.jsonl").is_file()
    assert all(split_digests(copy, "test")[key] == digests[key] for key in ("audio", "labels"))
    assert read_summary(copy)["version"] == 1

    copy_manifests(copy, copy, splits=["test"])
    assert [split for split in SPLITS if (copy / f"{split}.jsonl").exists()] == ["test"]


def test_a_plain_copy_of_relative_manifests_is_read_from_the_projects_root(project):
    prepare_here()
    assert audio_of(shutil.copytree(DATA, Path("exp/corpus/rnnt/references"))) == audio_of(DATA)


def test_stored_relative_manifests_open_whole():
    stored = ROOT / "tests/stored/relative-paths"
    summary = read_summary(stored / "prepared")
    assert summary["version"] == 2 and len(audio_of(stored / "prepared")) == summary["kept"]
    for split, size in summary["splits"].items():
        assert split_digests(stored / "prepared", split) == size["digests"]
        for utterance in read_split(stored / "prepared", split):
            np.testing.assert_array_equal(read_clip(utterance.clip)[0], noise(utterance.id, 1600))


def test_paths_in_messages_are_rewritten_only_inside_the_project(tmp_path):
    (project := tmp_path / "a b").mkdir()
    text = f"{project}/x.csv:3 is in {project}, not in {project}2/y or /old{project}/z."
    expected = f"x.csv:3 is in ., not in {project}2/y or /old{project}/z."
    assert ProjectPaths(project).in_text(text) == expected


def test_a_project_that_is_no_folder_is_refused(project, capsys):
    assert stapes("prepare", "--source=corpus", "--out=data", "--project=typo") == 1
    assert "typo: is no folder" in capsys.readouterr().err


def delete_declared_outputs(folder):
    for name in ("corpus.json", "features.json", *(f"{split}.jsonl" for split in SPLITS)):
        for file in folder.rglob(name):
            file.unlink()


def delete_lists(folder):
    for name in ("rejected.jsonl", "origin.json", "*.npy", "shards/*.json"):
        for file in list(folder.rglob(name)):
            file.unlink()


def delete_reports(folder):
    for name in ("rejected.jsonl", "unread.jsonl", "notes.jsonl", "check.html"):
        (folder / "data" / name).unlink()


def zero_all(folder):
    for name, content in contents(folder).items():
        (folder / name).write_bytes(bytes(len(content)))


def make_read_only_links(folder):
    link_to_cache(folder, folder.with_name("cache"))


def make_hard_links(folder):
    link_to_cache(folder, folder.with_name("cache"), os.link)


def make_dangling_links(folder):
    make_read_only_links(folder)
    shutil.rmtree(folder.with_name("cache"))


@pytest.mark.parametrize(
    "damage",
    [
        *(delete_declared_outputs, delete_lists, delete_reports, zero_all),
        *(make_read_only_links, make_hard_links, make_dangling_links),
    ],
)
def test_the_stages_replace_what_is_left_of_their_output(damage, project):
    scp = Path("corpus/wav.scp")
    scp.write_text(scp.read_text().replace("wav/u0.wav", "cat corpus/wav/u0.wav |"))

    def run_stages():
        prepare_here(settings="prepare.allow_pipes=true")
        assert stapes("features", "--data", DATA, "--out=outs/features", "--project=.") == 0
        assert stapes("cmvn", "--features=outs/features", "--out=outs/cmvn.json") == 0

    run_stages()
    whole = contents(outs := project / "outs")
    damage(outs)
    cached = contents(project / "cache")
    marks = {f"{stage}/.snakemake_timestamp": b"" for stage in ("data", "features")}
    for mark in marks:
        (outs / mark).touch()
    run_stages()
    assert contents(outs) == whole | marks and contents(project / "cache") == cached


def test_manifests_that_a_user_copied_and_edited_are_not_replaced(project, capsys):
    prepare_here()
    delete_reports(Path("outs"))
    (DATA / "dev.jsonl").write_text(edited := (DATA / "dev.jsonl").read_text().replace("word", "w"))
    assert stapes("prepare", "--source=corpus", "--out", DATA) == 1
    assert "manifests that are not ours" in capsys.readouterr().err
    assert (DATA / "dev.jsonl").read_text() == edited


def test_extra_text_that_is_no_longer_asked_for_is_not_left_behind(project):
    Path("more.txt").write_text("a sentence\nand another\n")
    prepare_here(settings="prepare.more_text=[more.txt]")
    assert json.loads((DATA / "more_text.jsonl").read_text().splitlines()[0])["audio"] == ""
    prepare_here()
    assert not (DATA / "more_text.jsonl").exists()
