import pytest
import torch
from torch import nn
from torch.nn import functional as F

from stapes.losses.smoothing import smoothed_loss
from stapes.nn.attention import sinusoids
from stapes.nn.config import DecoderSettings
from stapes.nn.decoder import Decoder, reversed_sentences
from stapes.nn.padding import valid_frames


def decoder(**changes):
    torch.manual_seed(0)
    return Decoder(7, 12, 2, DecoderSettings(width=12, heads=3, feed_forward=5, **changes)).eval()


def as_torchs(layer):
    theirs = nn.TransformerDecoderLayer(12, 3, 5, batch_first=True, norm_first=True).eval()
    own, source, inner = theirs.self_attn, theirs.multihead_attn, layer.feed_forward
    own.in_proj_weight, own.in_proj_bias = layer.own_project.parameters()
    pairs = zip(layer.source_query.parameters(), layer.source_project.parameters(), strict=True)
    source.in_proj_weight, source.in_proj_bias = (nn.Parameter(torch.cat(two)) for two in pairs)
    own.out_proj, source.out_proj = layer.own_merge, layer.source_merge
    theirs.linear1, theirs.linear2 = inner.expand, inner.contract
    return theirs


@pytest.mark.parametrize("source_positions", [False, True])
def test_it_equals_torchs_layers(source_positions):
    ours = decoder(source_positions=source_positions)
    tokens, encoded, lengths = (
        torch.randint(1, 7, (2, 4)),
        torch.randn(2, 9, 12),
        torch.tensor([9, 3]),
    )
    hidden = ours.embedding(F.pad(tokens, (1, 0))) * 12**0.5 + sinusoids(0, 5, 12, "cpu")
    for layer in ours.layers:
        hidden = as_torchs(layer)(
            hidden,
            encoded + source_positions * sinusoids(0, 9, 12, "cpu"),
            nn.Transformer.generate_square_subsequent_mask(5),
            memory_key_padding_mask=~valid_frames(lengths, 9, "cpu"),
        )
    expected = ours.output(ours.norm(hidden)).log_softmax(2)
    torch.testing.assert_close(ours(tokens, encoded, lengths), expected)


def test_cached_steps_for_several_hypotheses_equal_the_full_pass():
    ours, encoded, lengths = decoder(), torch.randn(2, 9, 12), torch.tensor([9, 3])
    tokens, past, steps = torch.randint(1, 7, (6, 4)), [], []
    for token in F.pad(tokens, (1, 0)).split(1, 1):
        log_probs, past = ours.extend(token, *ours.read(encoded, lengths), past)
        steps.append(log_probs)
    expected = ours(tokens, encoded.repeat_interleave(3, 0), lengths.repeat_interleave(3))
    torch.testing.assert_close(torch.cat(steps, 1), expected)


def test_sentences_are_reversed_within_their_lengths():
    tokens = torch.tensor([[1, 2, 3], [4, 5, 0], [0, 0, 0]])
    assert reversed_sentences(tokens).tolist() == [[3, 2, 1], [5, 4, 0], [0, 0, 0]]


@pytest.mark.parametrize("smoothing", [0, 0.1])
def test_the_smoothed_loss_is_the_divergence_from_the_smoothed_target(smoothing):
    log_probs, labels = torch.randn(2, 5, 7).log_softmax(2), torch.randint(7, (2, 5))
    valid = valid_frames(torch.tensor([5, 2]), 5, "cpu")
    target = torch.full((2, 5, 7), smoothing / 6).scatter(2, labels[..., None], 1 - smoothing)
    expected = F.kl_div(log_probs[valid], target[valid], reduction="sum")
    torch.testing.assert_close(smoothed_loss(log_probs, labels, valid, smoothing), expected)
