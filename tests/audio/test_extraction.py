import json
import shutil
from pathlib import Path

import kaldiio
import numpy as np
import soundfile

from helpers import stapes
from stapes.audio.cmvn import CmvnStatistics
from stapes.audio.reading import read_audio, resample
from stapes.audio.store import FeatureStore


def test_a_moved_store_reads_what_kaldiio_reads(prepared, tmp_path):
    store = FeatureStore(shutil.copytree(prepared.features, tmp_path / "moved"))
    expected = kaldiio.load_scp(str(prepared.features / "train.scp"))
    locations = store.locations("train")
    assert list(locations) == list(expected)
    for key, location in locations.items():
        assert location.archive.is_relative_to(tmp_path)
        np.testing.assert_array_equal(store.read(location), expected[key])


def test_only_training_audio_is_stored_at_other_speeds(prepared):
    store = FeatureStore(prepared.features)
    train = store.locations("train")
    for key in (key for key in train if not key.startswith("sp")):
        assert abs(train[f"sp0.9-{key}"].frames - train[key].frames / 0.9) < 1.5
        assert abs(train[f"sp1.1-{key}"].frames - train[key].frames / 1.1) < 1.5
    assert not any(key.startswith("sp") for key in store.locations("dev"))


def test_a_damaged_shard_is_computed_again_and_the_others_are_kept(prepared, tmp_path):
    folder = shutil.copytree(prepared.features, tmp_path / "features")
    damaged, *others = sorted(folder.glob("shards/*.ark"))
    whole, times = damaged.read_bytes(), [path.stat().st_mtime_ns for path in others]
    damaged.write_bytes(whole[:100])
    options = ("--data", prepared.data, "--out", folder, "--recipe", prepared.recipe)
    assert stapes("features", *options, "--jobs", 1) == 0
    assert damaged.read_bytes() == whole
    assert [path.stat().st_mtime_ns for path in others] == times


def test_cmvn_standardises_the_training_features(prepared):
    statistics = CmvnStatistics.load(prepared.cmvn)
    matrices = kaldiio.load_scp(str(prepared.features / "train.scp")).values()
    centred = np.concatenate([matrix - matrix.mean(0) for matrix in matrices])
    np.testing.assert_allclose(statistics.deviation, centred.std(0), rtol=1e-4)
    assert json.loads(Path(prepared.cmvn).read_text())["frame_num"] == len(centred)


def test_speech_on_one_channel_of_two_survives(tmp_path):
    tone = np.sin(np.arange(8000) / 5) / 2
    soundfile.write(tmp_path / "right.wav", np.stack([0 * tone, tone], 1), 8000, "FLOAT")
    np.testing.assert_allclose(read_audio(tmp_path / "right.wav")[0], tone / 2, atol=1e-6)


def test_a_change_of_speed_moves_the_pitch():
    tone = np.sin(2 * np.pi * 1000 * np.arange(8000) / 8000, dtype=np.float32)
    faster = resample(tone, 8000, 16000, speed=1.25)
    assert np.abs(np.fft.rfft(faster)).argmax() * 16000 / len(faster) == 1250
