import json
import pickle

import kaldiio
import numpy as np
import pytest
import torch

from helpers import stapes
from stapes.audio.archive import read_foreign
from stapes.audio.cmvn import CmvnStatistics
from stapes.audio.store import FeatureStore
from stapes.batching.config import AugmentSettings, UtteranceBatchSettings
from stapes.batching.data import SpeechData
from stapes.errors import StapesError
from stapes.io.files import read_json
from stapes.nn.cmvn import Cmvn
from stapes.text.vocabulary import Vocabulary


def gather(prepared, out, settings, *options):
    settings = f"cmvn.utterance_mean=false {settings}"
    return stapes(
        "cmvn", "--features", prepared.features, "--out", out, "--set", settings, *options
    )


@pytest.mark.parametrize("name", ["cmvn_global.bin", "cmvn_global.txt", "cmvn_spk.ark"])
def test_kaldis_statistics_normalise_as_kaldi_does(real_data, name):
    folder = real_data / "formats/kaldi"
    overall = CmvnStatistics.load(folder / name).overall
    raw, done = (
        dict(kaldiio.load_ark(str(folder / f"fbank80{x}.ark"))) for x in ("", ".cmvn_global")
    )
    for key, matrix in raw.items():
        np.testing.assert_allclose(
            (matrix - overall.mean) / overall.deviation, done[key], atol=0.02
        )


def test_wenets_statistics(real_data):
    file = real_data / "formats/wenet/test/resources/global_cmvn"
    content, overall = json.loads(file.read_text()), CmvnStatistics.load(file).overall
    mean, squares = (
        np.array(content[key]) / content["frame_num"] for key in ("mean_stat", "var_stat")
    )
    np.testing.assert_allclose([overall.mean, overall.deviation**2], [mean, squares - mean**2])


def test_what_is_written_for_kaldi_is_read_back(prepared, tmp_path, capsys):
    assert gather(prepared, tmp_path / "a.json", "", "--kaldi", tmp_path / "global") == 0
    frames = np.concatenate(list(kaldiio.load_scp(str(prepared.features / "train.scp")).values()))
    sums, squares = kaldiio.load_mat(str(tmp_path / "global"))
    np.testing.assert_allclose(sums, [*frames.astype(float).sum(0), len(frames)])
    np.testing.assert_allclose(squares, [*np.square(frames.astype(float)).sum(0), 0])
    for source in ("global", "a.json"):
        assert gather(prepared, tmp_path / "b.json", f"cmvn.file={tmp_path / source}") == 0
        first, again = (read_json(tmp_path / name) for name in ("a.json", "b.json"))
        assert again | {"origin": first["origin"]} == first

    for scope, column in (("utterance", 0), ("speaker", 1)):
        assert (
            gather(prepared, tmp_path / "c", f"cmvn.scope={scope}", "--kaldi", tmp_path / "ark")
            == 0
        )
        written = dict(kaldiio.load_ark(str(tmp_path / "ark")))
        assert written.keys() == {
            names[column] for names in FeatureStore(prepared.features).owners("train")
        }
        np.testing.assert_allclose(sum(written.values()), [sums, squares])
    assert gather(prepared, tmp_path / "d", f"cmvn.scope=speaker cmvn.file={tmp_path}/ark") == 1
    assert "lacks the speakers" in capsys.readouterr().err  # those of the dev set


def test_each_speakers_batches_come_out_standardised(prepared, tmp_path):
    assert gather(prepared, tmp_path / "cmvn.json", "cmvn.scope=speaker") == 0
    parts = (
        FeatureStore(prepared.features),
        Vocabulary.load(prepared.vocab),
        UtteranceBatchSettings(),
    )
    speakers = CmvnStatistics.load(tmp_path / "cmvn.json").speakers
    stream = SpeechData(prepared.data, *parts, AugmentSettings(), speakers).dev_stream()
    rows = np.concatenate(stream.epoch_batches(0, 0))
    rows = rows[[stream.utterances[i].speaker == stream.utterances[0].speaker for i in rows[:, 0]]]
    batch = stream.load(rows).to(torch.device("cpu"))
    seen = Cmvn(torch.ones(24), torch.ones(24), False, "speaker")(batch.features, batch.lengths)
    frames = torch.cat([seen[row, :length] for row, length in enumerate(batch.lengths)])
    assert (
        frames.mean(0).abs().max() < 1e-4 and (frames.std(0, correction=0) - 1).abs().max() < 1e-4
    )


def test_an_utterance_is_standardised_by_itself():
    features, lengths = 3 * torch.randn(2, 9, 4) + 5, torch.tensor([9, 5])
    found = Cmvn(torch.ones(4), torch.ones(4), False, "utterance")(features, lengths)
    own = features[1, :5]
    torch.testing.assert_close(found[1, :5], (own - own.mean(0)) / (own.std(0) + 1e-5))
    assert not found[1, 5:].any()


@pytest.mark.parametrize(
    "content",
    [b"PKL" + pickle.dumps(np.ones((2, 2))), b"\0BFM \4\xff\xff\xff\x7f\4\xff\xff\xff\x7f", b""],
)
def test_only_whole_matrices_are_read_and_nothing_is_unpickled(tmp_path, content):
    (tmp_path / "ark").write_bytes(content)
    with pytest.raises(StapesError, match="no whole Kaldi matrix"):
        read_foreign(tmp_path / "ark")
    with pytest.raises(StapesError, match=r"no whole Kaldi matrix|no CMVN"):
        CmvnStatistics.load(tmp_path / "ark")
