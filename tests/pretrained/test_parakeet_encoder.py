"""Parakeet's features and FastConformer, held to transformers'."""

import json
from dataclasses import replace

import pytest
import torch
from random_models import babble
from tiny_parakeet import CLASSES, reference, reference_inputs, tiny_parakeet
from torch.nn.utils.rnn import pad_sequence

from stapes.errors import StapesError
from stapes.pretrained.base import Base
from stapes.pretrained.config import PretrainedEncoderSettings
from stapes.pretrained.weights import PublishedWeights

WAVEFORMS = [babble(samples) for samples in (9000, 25777, 1441, 1439, 12800)]
UNREGULARISED = {"dropout": 0, "time_masks": 0}


def encoder_of(kind="tdt", **settings):
    base = Base.find(str(tiny_parakeet(kind)))
    encoder = PretrainedEncoderSettings(**settings).bound_to(base).build(1)
    encoder.load(PublishedWeights(base.snapshot()))
    return encoder.eval()


def encode(encoder, waveforms):
    padded = pad_sequence(waveforms, batch_first=True, padding_value=0.3)
    return encoder(padded[:, :, None], torch.tensor(list(map(len, waveforms))))


@pytest.mark.parametrize("kind", CLASSES)
def test_features_and_outputs_are_those_of_transformers(kind):
    encoder, inputs = encoder_of(kind), reference_inputs(WAVEFORMS, kind)
    expected = reference(kind)[0].encoder(**inputs)
    hidden, lengths = encode(encoder, WAVEFORMS)
    assert lengths.tolist() == expected.attention_mask.sum(1).tolist()
    for row, waveform in enumerate(WAVEFORMS):
        features = inputs["input_features"][row, inputs["attention_mask"][row]]
        torch.testing.assert_close(encoder.features(waveform), features, atol=1e-4, rtol=0)
        frames = expected.last_hidden_state[row, : lengths[row]]
        torch.testing.assert_close(hidden[row, : lengths[row]], frames, atol=1e-4, rtol=0)


def test_gradients_are_those_of_transformers():
    encoder, model = encoder_of(trained_layers=2, **UNREGULARISED).train(), reference()[0].encoder
    hidden, _ = encode(encoder, WAVEFORMS)
    expected = model(**reference_inputs(WAVEFORMS))
    theirs = (expected.last_hidden_state * expected.attention_mask[:, :, None]).sin().sum()
    trained = {name: weight for name, weight in encoder.named_parameters() if weight.requires_grad}
    assert {name.split(".")[1] for name in trained} == {"2", "3"}
    torch.testing.assert_close(
        torch.autograd.grad(hidden.sin().sum(), list(trained.values())),
        torch.autograd.grad(theirs, list(map(model.get_parameter, trained))),
        atol=1e-3,
        rtol=1e-3,
    )


@pytest.mark.parametrize("training", [False, True])
def test_an_utterance_does_not_depend_on_its_batch_and_the_statistics_stay(training):
    encoder = encoder_of(**UNREGULARISED).train(training)
    statistics = [buffer.clone() for buffer in encoder.buffers()]
    hidden, lengths = encode(encoder, WAVEFORMS)
    for row, waveform in enumerate(WAVEFORMS):
        torch.testing.assert_close(hidden[row, : lengths[row]], encode(encoder, [waveform])[0][0])
    assert all(map(torch.equal, encoder.buffers(), statistics))


def test_dropout_acts_in_training_alone():
    encoder = encoder_of(time_masks=0)
    assert encode(encoder, WAVEFORMS)[0].equal(encode(encoder, WAVEFORMS)[0])
    assert not encode(encoder.train(), WAVEFORMS)[0].equal(encode(encoder, WAVEFORMS)[0])


def test_the_shortest_audio_and_silence_give_finite_frames():
    hidden, lengths = encode(encoder_of(), [babble(1), babble(319), torch.zeros(4000)])
    assert lengths.tolist() == [1, 1, 4] and hidden.isfinite().all()


@pytest.mark.parametrize("frames", [2, 3, 11])
def test_fewest_inputs_is_exact(frames):
    encoder = encoder_of()
    fewest = encoder.settings.fewest_inputs(frames)
    for samples, expected in ((fewest, frames), (fewest - 1, frames - 1)):
        hidden, lengths = encode(encoder, [babble(samples)])
        assert hidden.size(1) == lengths.item() == expected


@pytest.mark.parametrize("change", [{"hidden_act": "gelu"}, {"num_key_value_heads": 1}])
def test_a_variant_that_it_cannot_run_is_refused(change):
    base = Base.find(str(tiny_parakeet()))
    config = json.loads(base.files["config.json"])
    config["encoder_config"] |= change
    base = replace(base, files={**base.files, "config.json": json.dumps(config)})
    with pytest.raises(StapesError, match=rf"config.json: encoder_config.{min(change)} is not"):
        PretrainedEncoderSettings().bound_to(base).build(1)
