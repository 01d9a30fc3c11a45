import json
import os
import shutil
import signal
from pathlib import Path

import kaldiio
import numpy as np
import soundfile

from helpers import noise, prepare, spoken_rows, stapes, write_kaldi
from stapes.audio.cmvn import CmvnStatistics
from stapes.audio.config import FeatureSettings
from stapes.audio.extraction import Archive
from stapes.audio.fbank import Fbank
from stapes.audio.reading import resample
from stapes.audio.store import FeatureStore
from stapes.recognition.inputs import read_waveform


def test_a_moved_store_reads_what_kaldiio_reads(prepared, tmp_path):
    store = FeatureStore(shutil.copytree(prepared.features, tmp_path / "moved"))
    expected = kaldiio.load_scp(str(prepared.features / "train.scp"))
    assert [key for key, _ in store.owners("train")] == list(expected)
    assert all(archive.is_relative_to(tmp_path) for archive in store.table("train").archives)
    for ours, theirs in zip(store.table("train"), expected.values(), strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_only_training_audio_is_stored_at_other_speeds(prepared):
    store = FeatureStore(prepared.features)
    frames = store.table("train").frames
    assert np.abs(frames - frames[:, 1:2] / [0.9, 1, 1.1]).max() < 1.5
    assert store.table("dev").frames.shape[1] == 1


def test_an_interrupted_stage_keeps_its_finished_archives(prepared, tmp_path, monkeypatch, capsys):
    options = ("--data", prepared.data, "--out", tmp_path, "--recipe", prepared.recipe, "--jobs", 1)
    write = Archive._matrices

    def until_one_is_done(archive):
        if list(tmp_path.glob("shards/*.json")):
            os.kill(os.getpid(), signal.SIGKILL)  # a worker
        return write(archive)

    with monkeypatch.context() as patch:
        patch.setattr(Archive, "_matrices", until_one_is_done)
        assert stapes("features", *options) == 1
    assert stapes("features", *options) == 0
    assert "reusing 1\n" in capsys.readouterr().err


def test_rates_and_sample_types_give_the_same_features_in_training_and_inference(tmp_path):
    speech = spoken_rows(1)[0][3]
    speech = resample(resample(speech * 0.9 / np.abs(speech).max(), 16000, 7000), 7000, 16000)
    forms = {"reference": (16000, "FLOAT"), "narrow": (8000, "PCM_16"), "wide": (44100, "PCM_24")}
    forms |= {"coarse": (16000, "PCM_U8"), "usual": (16000, "PCM_16")}
    source = write_kaldi(tmp_path / "source/train", [(key, key, "a", speech) for key in forms])
    for key, (rate, kind) in forms.items():
        soundfile.write(source / f"wav/{key}.wav", resample(speech, 16000, rate), rate, kind)
    for split in ("dev", "test"):
        write_kaldi(source.parent / split, [(split, split, "a", noise(split))])
    splits, _ = prepare(source.parent, tmp_path / "data")
    assert (
        stapes(
            "features", "--data", tmp_path / "data", "--out", tmp_path, "--set=features.speeds=[1]"
        )
        == 0
    )

    stored = list(FeatureStore(tmp_path).table("train"))
    loud = stored[0] > stored[0].max() - 4
    for utterance, matrix in zip(splits["train"], stored, strict=True):
        assert np.abs(matrix - stored[0])[loud].mean() < 0.05
        inferred = Fbank(FeatureSettings())([read_waveform(utterance.audio, 16000)])[0][0]
        np.testing.assert_allclose(inferred, matrix, atol=1e-4)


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
    np.testing.assert_allclose(statistics.overall.deviation, centred.std(0), rtol=1e-4)
    assert json.loads(Path(prepared.cmvn).read_text())["frame_num"] == len(centred)


def test_a_change_of_speed_moves_the_pitch():
    tone = np.sin(2 * np.pi * 1000 * np.arange(8000) / 8000, dtype=np.float32)
    faster = resample(tone, 8000, 16000, speed=1.25)
    assert np.abs(np.fft.rfft(faster)).argmax() * 16000 / len(faster) == 1250
