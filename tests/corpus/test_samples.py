"""Files that the other toolkits wrote themselves."""

import shutil

import kaldiio
import numpy as np
import pytest

from helpers import by_id, prepare, stapes
from stapes.audio.archive import read_foreign, read_foreign_archive
from stapes.audio.reading import read_audio, read_clip
from stapes.corpus.catalog import find_source
from stapes.corpus.check import check
from stapes.corpus.config import PrepareSettings

LHOTSE, WENET = "lhotse/test/fixtures", "wenet/test/resources/dataset"


@pytest.fixture
def read(real_data, tmp_path):
    """Most samples are too small to split, so this stops short of that."""

    def read(name, **options):
        settings = PrepareSettings(**options)
        rows = find_source(str(real_data / "formats" / name)).read(settings)
        checked = check(rows, settings, tmp_path, 2)
        return checked.splits["train"], checked.rejected

    return read


@pytest.mark.parametrize("name", ["data.list", "data.shards.list", "shards", "wav.scp", ""])
def test_wenets_forms_agree(read, real_data, name):
    (mandarin, english), rejected = read(f"{WENET}/{name}")
    assert not rejected and mandarin.text == "广州市房地产中介协会分析"
    assert english.text.startswith("IT WAS THE FIRST GREAT SORROW")
    for utterance in (mandarin, english):
        file = real_data / f"formats/wenet/{utterance.id}.wav"
        np.testing.assert_array_equal(read_clip(utterance.clip)[0], read_audio(file)[0])


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("ami", [(1.46, 1.36, "I'M ABIGAIL CLAFLIN"), (3.36, 1, "YOU CAN CALL ME ABBIE")]),
        ("libri", [(0, 10, "EXAMPLE OF TEXT")]),
        ("ljspeech", [(0, 1.54, "IN EIGHTEEN THIRTEEN"), (0, 1.6, "EIGHT THE PRESS YARD")]),
    ],
)
def test_lhotses_cuts(read, name, expected):
    for path in (f"{LHOTSE}/{name}", f"{LHOTSE}/{name}/cuts.json"):
        utterances, rejected = read(path)
        assert (
            not rejected
            and [(u.start, round(u.duration, 2), u.text) for u in utterances] == expected
        )


@pytest.mark.skipif(not shutil.which("sox"), reason="its recordings are sox commands")
@pytest.mark.parametrize("name", ["", "lhotse", "lhotse-b"])
def test_sox_pipes_in_kaldis_and_lhotses_form(read, real_data, name):
    folder = f"{LHOTSE}/mini_librispeech"
    stated = np.loadtxt(real_data / "formats" / folder / "utt2dur", usecols=1)
    utterances, rejected = read(f"{folder}/{name}", allow_pipes=True)
    assert not rejected and [u.duration for u in utterances] == pytest.approx(stated, abs=1e-3)
    utterances, rejected = read(f"{folder}/{name}")
    assert not utterances and len(rejected) == len(stated)


def test_nemos_manifest_is_an4s_test_set(read, real_data):
    utterances, rejected = read("nemo")
    own = {
        e.id: e.text.lower().split()
        for e in find_source(str(real_data / "an4")).read()
        if e.split == "test"
    }
    assert not rejected and {u.id: u.text.split() for u in utterances} == own


def test_ljspeech(read):
    utterances, rejected = read("LJSpeech-1.1")
    assert (len(utterances), rejected, utterances[1].text) == (
        8,
        [],
        "in being comparatively modern.",
    )
    assert {u.rate for u in utterances} == {22050} and "fourteen fifty-five" in utterances[6].text


@pytest.mark.parametrize("kind", ["CM", "CM2", "CM3"])
def test_compressed_matrices_decode_as_kaldi_decodes_them(real_data, kind):
    folder = real_data / "formats/kaldi"
    expected = dict(kaldiio.load_ark(str(folder / f"fbank80.{kind}.decoded.ark")))
    for line in (folder / f"fbank80.{kind}.scp").read_text().splitlines():
        key, name, offset = line.replace(":", " ").split()
        np.testing.assert_allclose(
            read_foreign(folder / name, int(offset)), expected.pop(key), atol=1e-4
        )
    assert not expected


def test_an_archive_as_text(real_data):
    text, binary = (
        read_foreign_archive(real_data / f"formats/kaldi/mfcc13{x}.ark") for x in (".txt", "")
    )
    assert len(binary) == 4 and text.keys() == binary.keys()
    for key, matrix in binary.items():
        np.testing.assert_allclose(text[key], matrix, atol=1e-4)


def test_a_folders_feats_scp_is_used_when_asked_for(real_data, tmp_path):
    folder = real_data / "formats/kaldi"
    splits, _ = prepare(folder / "data", tmp_path, "prepare.kaldi_features=true")
    assert by_id(splits)["fcaw-an406-b"].duration == 3.98
    assert (
        stapes("features", "--data", tmp_path, "--out", tmp_path, "--set=features.speeds=[1]") == 0
    )
    expected = dict(kaldiio.load_ark(str(folder / "fbank80.CM.decoded.ark")))
    for key, matrix in kaldiio.load_scp(str(tmp_path / "train.scp")).items():
        np.testing.assert_allclose(matrix, expected[key], atol=1e-4)
