from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from helpers import noise, stapes, write_kaldi
from stapes.audio.store import FeatureStore
from stapes.batching.augment import augment_features, stretch
from stapes.batching.buckets import shuffled_batches
from stapes.batching.config import AugmentSettings, UtteranceBatchSettings
from stapes.batching.data import SpeechData
from stapes.batching.mixing import Portion, portions_of
from stapes.batching.speech import SpeechColumns, SpeechStream
from stapes.corpus.manifest import read_split
from stapes.errors import StapesError
from stapes.recipe import load_recipe
from stapes.text.vocabulary import Vocabulary

CPU = torch.device("cpu")


def data_of(prepared, pad_multiple=1, **augment):
    store, vocabulary = FeatureStore(prepared.features), Vocabulary.load(prepared.vocab)
    batch = UtteranceBatchSettings(seconds=8, pad_multiple=pad_multiple)
    return SpeechData(prepared.data, store, vocabulary, batch, AugmentSettings(**augment))


@given(st.lists(st.integers(1, 300), max_size=200), st.integers(1, 1000))
def test_each_example_is_in_one_batch_within_the_budget(lengths, budget):
    lengths = np.array(lengths, np.int64)
    batches = shuffled_batches(lengths, budget, np.random.default_rng(0))
    assert sorted(index for batch in batches for index in batch) == list(range(len(lengths)))
    assert all(len(b) == 1 or len(b) * lengths[b].max() <= budget for b in batches)


def test_real_lengths_need_little_padding(real_data):
    seconds = np.loadtxt(
        real_data / "librispeech_lengths.tsv", delimiter="\t", skiprows=1, usecols=1
    )
    lengths = (100 * seconds).astype(np.int64)
    batches = shuffled_batches(lengths, 20000, np.random.default_rng(0))
    assert lengths.sum() / sum(len(b) * lengths[b].max() for b in batches) > 0.93


@pytest.mark.parametrize(
    "name", ["rnnt_librispeech", "zipformer_librispeech", "conformer_librispeech"]
)
def test_an_epoch_of_librispeech_meets_few_shapes_with_little_padding(real_data, name):
    recipe, table = load_recipe(name), real_data / "librispeech_lengths.tsv"
    seconds = np.loadtxt(table, delimiter="\t", skiprows=1, usecols=1)
    seconds = np.random.default_rng(0).choice(seconds, 281_241)  # as many as the 960 hours have
    speeds = np.array(recipe.augment.speeds(recipe.features.speeds))
    source = SimpleNamespace(frames=(100 * seconds[:, None] / speeds).astype(np.int64))
    ones, portions = (
        np.ones(len(seconds), np.int64),
        [Portion(np.arange(len(seconds)), len(seconds))],
    )
    stream = SpeechStream((), source, None, portions, ones, ones, recipe.batch, recipe.augment, 10)
    for rank, ranks in ((0, 1), (0, 8), (7, 8)):
        parts = [rows[rank::ranks] for rows in stream.epoch_batches(0, 1) if len(rows) > rank]
        shapes = [(len(rows), stream.measure(rows)["padded frames"]) for rows in parts]
        frames = sum(SpeechColumns(*rows.T).frames.sum() for rows in parts)
        assert len(set(shapes)) <= 100 and frames / sum(padded for _, padded in shapes) > 0.9


def test_a_batch_is_loaded_at_the_length_of_its_rung(prepared):
    data = data_of(prepared)
    data = replace(data, batch=data.batch.model_copy(update={"pad_step": 1, "pad_multiple": 3}))
    stream, _ = data.training_stream(len)
    for rows in stream.epoch_batches(0, 1):
        batch = stream.load(rows).to(CPU)
        assert batch.features.size(1) == 3 * 2 ** np.ceil(np.log2(int(batch.lengths.max()) / 3))


@pytest.mark.parametrize(("axis", "across"), [("frequency", 1), ("time", 2)])
def test_a_mask_has_a_least_width(axis, across):
    widths = {f"{axis}_masks": 1, f"{axis}_min_width": 4, f"{axis}_width": 6}
    features, lengths = torch.randn(60, 50, 20), torch.full([60], 50)
    masked = augment_features(features, lengths, range(60), AugmentSettings(**widths), 10)
    assert set((masked != features).all(across).sum(1).tolist()) == {4, 5, 6}


def test_a_plan_depends_on_its_seed_and_epoch_alone(prepared):
    stream, _ = data_of(prepared, tempo=0.2).training_stream(len)
    plans = [
        np.concatenate(stream.epoch_batches(*at)).tolist()
        for at in ((0, 1), (0, 2), (1, 1), (0, 1))
    ]
    assert plans[0] == plans[3] and plans[1] != plans[0] != plans[2]
    utterance, speed, frames, *_ = np.array(plans[0]).T
    assert set(speed) == {0, 1, 2}
    assert 0.1 < np.abs(frames / stream.source.frames[utterance, speed] - 1).max() < 0.21


@pytest.mark.parametrize("speed", [0, 0.1])
def test_augmentation_does_not_depend_on_how_a_batch_is_shared(prepared, speed):
    masks = {"frequency_masks": 2, "time_masks_per_second": 2, "hiss": 0.7}
    stream, _ = data_of(prepared, 16, speed=speed, tempo=0.1, warp=0.05, **masks).training_stream(
        len
    )
    rows = max(stream.epoch_batches(0, 1), key=len)
    whole = stream.load(rows).to(CPU)
    assert whole.features.size(1) % 16 == 0
    for row, length in enumerate(whole.lengths):
        alone = stream.load(rows[row, None]).to(CPU)
        torch.testing.assert_close(
            whole.features[row, :length], alone.features[0, :length], atol=1e-3, rtol=0
        )


def test_features_computed_live_equal_the_stored_ones_at_the_same_speed(prepared):
    stored, live = (data_of(prepared, speed=s).training_stream(len)[0] for s in (0, 0.1))
    for stored_speed, live_speed in enumerate((0, 10, 20)):
        frames = stored.source.frames[3, stored_speed]
        assert live.source.frames[3, live_speed] == frames
        expected = stored.load(np.array([[3, stored_speed, frames, 0, 0]])).to(CPU)
        found = live.load(np.array([[3, live_speed, frames, 0, 0]])).to(CPU)
        torch.testing.assert_close(found.features, expected.features, atol=1e-3, rtol=0)


def test_the_dev_set_is_never_augmented(prepared):
    data = data_of(prepared, tempo=0.3, warp=0.1, frequency_masks=5, time_masks_per_second=5)
    stream = data.dev_stream()
    loaded = stream.load(rows := stream.epoch_batches(0, 0)[0])
    expected = data.inputs.table("dev").read(rows[0, 0])
    np.testing.assert_array_equal(loaded.to(CPU).features[0], expected)


def test_utterances_too_short_for_their_tokens_are_listed_and_never_made_so(prepared):
    data = data_of(prepared, tempo=0.5)
    stream, excluded = data.training_stream(lambda tokens: 140)
    rows = np.concatenate(stream.epoch_batches(0, 1))
    assert excluded and len(rows) + len(excluded) == len(stream.utterances)
    assert rows[:, 2].min() == 140
    with pytest.raises(StapesError, match="subsampling"):
        data.training_stream(lambda tokens: 1000)


def test_stretching_is_linear_interpolation():
    features = torch.randn(2, 30, 5)
    found = stretch(features, torch.tensor([30, 11]), torch.tensor([21, 17]), 24)
    for row, (old, new) in enumerate(((30, 21), (11, 17))):
        expected = F.interpolate(
            features[row, None, :old].mT, new, mode="linear", align_corners=True
        )
        torch.testing.assert_close(found[row, :new], expected[0].T, atol=1e-4, rtol=0)


def distorted(features, **settings):
    lengths = torch.full([len(features)], features.size(1))
    return augment_features(
        features, lengths, range(len(features)), AugmentSettings(**settings), hop_ms=10
    )


def test_masks_have_the_stated_number_and_width_and_hold_the_mean():
    features = torch.randn(200, 200, 40)
    masked = distorted(features, frequency_masks=1, frequency_width=8)
    hidden = (masked != features).all(1)
    assert set(hidden.sum(1).tolist()) == set(range(9))
    torch.testing.assert_close(masked[:, 0][hidden], features.mean(1)[hidden])
    masked = distorted(features, time_masks_per_second=1.5, time_width=4)
    assert (masked != features).all(2).sum(1).float().mean() == pytest.approx(3 * 2, rel=0.1)


def test_warping_moves_bins_by_at_most_its_share():
    ramp = torch.arange(80.0).expand(100, 3, 80)
    assert 3.5 < (distorted(ramp, warp=0.05) - ramp).abs().max() <= 4.001


def test_hiss_reaches_its_share_of_utterances_and_drowns_only_quiet_frames():
    features = torch.tensor([20.0, -20]).repeat(400, 8)[:, :, None].expand(-1, -1, 10)
    noisy = distorted(features, hiss=0.25, hiss_db=20)
    changed = (noisy != features).any(2).any(1)
    assert changed.float().mean() == pytest.approx(0.25, abs=0.06)
    torch.testing.assert_close(noisy[:, 0], features[:, 0])
    mean_level_db = noisy[changed, 1].mean() * 10 / np.log(10)
    assert mean_level_db == pytest.approx(-10, abs=1.5)


def test_colour_changes_the_gain_and_bends_the_spectrum_alike_in_every_frame():
    change_db = distorted(torch.zeros(2000, 3, 10), colour_db=4) * 10 / np.log(10)
    assert change_db[:, 0].equal(change_db[:, 2])
    lowest, highest = change_db[:, 0, 0], change_db[:, 0, -1]
    assert (lowest * highest).mean().sqrt() == pytest.approx(
        4, rel=0.1
    )  # the gain, which they share
    assert (lowest - highest).std() / 2**0.5 == pytest.approx(4, rel=0.1)


def stream_with(prepared, augment=None, **batch):
    data = replace(
        data_of(prepared, **augment or {}), batch=UtteranceBatchSettings(**{"seconds": 8} | batch)
    )
    return data.training_stream(len)


def test_buckets_mix_within_their_group_only():
    lengths = np.random.default_rng(0).permutation(600) + 1
    batches = shuffled_batches(lengths, 10**6, np.random.default_rng(0), max_examples=10, buckets=6)
    assert sorted(np.concatenate(batches)) == list(range(600))
    assert all(len(b) == 10 and len(set((lengths[b] - 1) // 100)) == 1 for b in batches)
    assert np.mean([np.ptp(lengths[b]) for b in batches]) > 60


def test_the_first_epochs_go_from_short_to_long(prepared):
    stream, _ = stream_with(prepared, sorted_epochs=2, utterances=2)
    longest = [[rows[:, 2].max() for rows in stream.epoch_batches(0, epoch)] for epoch in (1, 2, 3)]
    assert [frames == sorted(frames) for frames in longest] == [True, True, False]
    assert max(map(len, stream.epoch_batches(0, 1))) == 2


@pytest.mark.parametrize("limit", ["min_seconds", "max_seconds", "min_tokens", "max_tokens"])
def test_a_length_filter_lists_what_it_leaves_out(prepared, limit):
    every, _ = stream_with(prepared)
    side, unit = limit.split("_")
    sizes = {
        u.id: u.duration if unit == "seconds" else len(u.text.split()) for u in every.utterances
    }
    middle = sorted(sizes.values())[len(sizes) // 2]
    stream, excluded = stream_with(prepared, **{limit: middle})
    past = {
        key for key, size in sizes.items() if (size < middle if side == "min" else size > middle)
    }
    assert past and excluded.keys() == past
    assert all(f"batch.{limit}" in reason for reason in excluded.values())
    planned = {key for rows in stream.epoch_batches(0, 1) for key in stream.load(rows).ids}
    assert planned == sizes.keys() - past


def test_every_batch_can_have_one_length(prepared):
    stream, excluded = stream_with(prepared, {"tempo": 0.4}, pad_seconds=1.7)
    batches = [stream.load(rows) for rows in stream.epoch_batches(0, 1)]
    assert excluded and {batch.to(CPU).features.size(1) for batch in batches} == {170}
    assert max(len(batch.ids) for batch in batches) == 4


def test_a_batch_is_measured_without_loading_it(prepared):
    stream, _ = data_of(prepared, 8, tempo=0.2).training_stream(len, views=2)
    for rows in stream.epoch_batches(0, 1):
        sizes, counts = stream.measure(rows), stream.load(rows).counts
        assert sizes["tokens"] == counts["tokens"]
        assert sizes["padded frames"] == counts["frames"] + counts["padding"]


def test_the_main_corpus_may_have_no_training_set(tmp_path):
    (portion,) = portions_of({"teacher": [0, 1, 2]}, {}, tmp_path)
    assert list(portion.draw([0], 1)) == [0, 1, 2]
    with pytest.raises(StapesError, match="of the corpus 'main'"):
        portions_of({"teacher": [0]}, {"teacher": 2}, tmp_path)


def test_corpora_are_mixed_by_ratio_and_each_is_used_up_in_turn(prepared, tmp_path):
    other = write_kaldi(tmp_path / "other", [(f"u{n}", "s", "a", noise(n)) for n in range(12)])
    at = SimpleNamespace(data=tmp_path / "data", features=tmp_path / "f", vocab=prepared.vocab)
    also = f"--set=prepare.also.extra={other}"
    assert stapes("prepare", "--source", prepared.corpus, "--out", at.data, also) == 0
    assert (
        stapes("features", "--data", at.data, "--out", at.features, "--recipe", prepared.recipe)
        == 0
    )
    assert read_split(at.data, "dev")[:] == read_split(prepared.data, "dev")[:]
    main = len(read_split(prepared.data, "train"))

    def drawn(epochs, **mix):
        stream, _ = stream_with(at, mix=mix)
        rows = np.concatenate([rows for epoch in epochs for rows in stream.epoch_batches(0, epoch)])
        ids = [stream.utterances[index].id for index in rows[:, 0]]
        extra = Counter(key for key in ids if key.startswith("extra-"))
        assert len(ids) - extra.total() == main * len(epochs)
        return list(extra.values())

    assert drawn([1]) == drawn([1, 2, 3], extra=4 / main) == [1] * 12
    assert drawn([5], extra=4 / main) == [1] * 4
    assert drawn([1, 2], extra=30 / main) == [5] * 12
