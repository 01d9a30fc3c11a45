"""Whisper's features, encoder and decoder, against transformers'."""

import pytest
import torch
from tiny_whisper import KINDS, WINDOW_SECONDS, reference, tiny_whisper
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from stapes.pretrained.base import Base
from stapes.pretrained.config import PretrainedEncoderSettings
from stapes.pretrained.weights import PublishedWeights
from stapes.pretrained.whisper import WhisperDecoder
from stapes.pretrained.whisper_config import WhisperConfig

WINDOW = 16000 * WINDOW_SECONDS


def network(name, **settings):
    base = Base.find(str(name))
    encoder = PretrainedEncoderSettings(**settings).bound_to(base).build(1)
    decoder = WhisperDecoder(base.read(WhisperConfig), encoder.settings.gradient_checkpointing)
    for part in (encoder, decoder):
        part.eval().load(PublishedWeights(base.snapshot()))
    return encoder, decoder


def sounds(*lengths):
    generator = torch.Generator().manual_seed(0)
    return [
        torch.randn(length, generator=generator) * torch.linspace(0, 1, length) / 3**index
        for index, length in enumerate(lengths)
    ]


def encoded(encoder, waveforms):
    batch = pad_sequence(waveforms, batch_first=True, padding_value=0.5)[:, :, None]
    return encoder(batch, torch.tensor(list(map(len, waveforms))))


@torch.no_grad()
def compare_with_transformers(name, model, extractor, waveforms):
    encoder, decoder = network(name)
    inputs = extractor([w.numpy() for w in waveforms], sampling_rate=16000, return_tensors="pt")
    windows = [F.pad(w, (0, extractor.n_samples - len(w))) for w in waveforms]
    features = torch.stack([encoder.log_mel(window).T for window in windows])
    torch.testing.assert_close(features, inputs.input_features, atol=2e-5, rtol=0)

    start = model.config.decoder_start_token_id
    tokens = torch.tensor([[start, start + 1, 70, 80, 90, 100]] * len(windows))
    logits = decoder.logits(decoder(tokens, decoder.read(*encoded(encoder, windows))).states)
    expected = model(inputs.input_features, decoder_input_ids=tokens).logits
    torch.testing.assert_close(logits, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("kind", KINDS)
def test_the_features_and_the_logits_are_those_of_transformers(kind):
    compare_with_transformers(tiny_whisper(kind), *reference(kind), sounds(WINDOW, 12345))


@pytest.mark.slow
def test_so_are_those_of_a_real_model():
    from transformers import WhisperFeatureExtractor, WhisperForConditionalGeneration

    from helpers import spoken_rows

    folder = Base.find("openai/whisper-tiny").snapshot().folder
    model = WhisperForConditionalGeneration.from_pretrained(folder).eval()
    waveform = torch.from_numpy(spoken_rows(2)[0][3])
    extractor = WhisperFeatureExtractor.from_pretrained(folder)
    compare_with_transformers(folder, model, extractor, [waveform])


@torch.no_grad()
def test_a_short_window_uses_the_first_positions():
    """transformers refuses such a window, so it is given a table of that many positions."""
    from transformers import WhisperConfig as TheirConfig
    from transformers.models.whisper.modeling_whisper import WhisperEncoder as TheirEncoder

    (model, extractor), [waveform] = reference(), sounds(32000)
    short = TheirEncoder(TheirConfig(**model.config.to_dict() | {"max_source_positions": 100}))
    weights = model.model.encoder.state_dict()
    short.load_state_dict(
        weights | {"embed_positions.weight": weights["embed_positions.weight"][:100]}
    )
    inputs = extractor(waveform.numpy(), sampling_rate=16000, padding=False, return_tensors="pt")
    ours, _ = encoded(network(tiny_whisper())[0], [waveform])
    torch.testing.assert_close(ours, short.eval()(inputs.input_features)[0], atol=1e-4, rtol=0)


@torch.no_grad()
@pytest.mark.parametrize("longest", [20000, WINDOW + 20000], ids=["one window", "two"])
def test_no_output_depends_on_the_batch(longest):
    (encoder, decoder), waveforms = network(tiny_whisper()), sounds(3333, longest, 1, 6400)
    hidden, lengths = encoded(encoder, waveforms)
    assert lengths.tolist() == [11, -(-longest // 320), 1, 20] and hidden.isfinite().all()
    tokens = torch.tensor([[5, 6, 7]])
    states = decoder(tokens.repeat(4, 1), decoder.read(hidden, lengths)).states
    for row, waveform in enumerate(waveforms):
        alone = encoded(encoder, [waveform])
        torch.testing.assert_close(hidden[row, : lengths[row]], alone[0][0], atol=1e-4, rtol=0)
        expected = decoder(tokens, decoder.read(*alone)).states[0]
        torch.testing.assert_close(states[row], expected, atol=1e-4, rtol=0)


@torch.no_grad()
def test_the_cache_gives_each_hypothesis_what_reading_it_whole_gives():
    encoder, decoder = network(tiny_whisper())
    source = decoder.read(*encoded(encoder, sounds(8000, 3000)))
    tokens = torch.arange(36).view(6, 6)  # three hypotheses for each window
    step = decoder(tokens[:, :3], source)
    for position in range(3, 6):
        step = decoder(tokens[:, position, None], source, step.cache)
    whole = decoder(tokens, source.only(torch.tensor([0, 0, 0, 1, 1, 1])))
    torch.testing.assert_close(step.states[:, 0], whole.states[:, -1], atol=1e-5, rtol=0)


def test_gradient_checkpointing_reaches_layers_whose_input_has_no_gradient():
    gradients = []
    for recomputes in (False, True):
        settings = {"gradient_checkpointing": recomputes, "dropout": 0, "time_masks": 0}
        encoder, decoder = (part.train() for part in network(tiny_whisper(), **settings))
        decoder.embed_tokens.requires_grad_(False)
        decoder.embed_positions.requires_grad_(False)
        source = decoder.read(*encoded(encoder, sounds(8000)))
        decoder(torch.tensor([[5, 6]]), source).states[..., 0].sum().backward()
        gradients.append([part.layers[0].fc1.weight.grad for part in (encoder, decoder)])
    assert all(gradient.any() for gradient in gradients[1])
    torch.testing.assert_close(*gradients)
