import pytest
import torch
from torch import nn
from torch.nn import functional as F

from stapes.losses.cross_entropy import smoothed_loss
from stapes.nn.attention import sinusoids
from stapes.nn.decoders.config import LstmDecoderSettings, TransformerDecoderSettings
from stapes.nn.decoders.decoder import Decoder
from stapes.nn.decoders.fusion import Fusion
from stapes.nn.language.config import LanguageModelSettings
from stapes.nn.language.model import LanguageModel
from stapes.nn.padding import valid_frames
from stapes.nn.recording import recorded
from stapes.nn.sentences import reversed_sentences

LSTM = {"embedding": 5, "width": 6, "layers": 2, "attention": 4, "kernel": 3, "bottleneck": 8}


def decoder(lstm=False, fused="", **changes):
    torch.manual_seed(0)
    settings = (
        LstmDecoderSettings(**LSTM, **changes)
        if lstm
        else TransformerDecoderSettings(width=12, heads=3, feed_forward=5, **changes)
    )
    made = Decoder(7, 12, settings, boundary_id=0)
    if fused:
        lm = LanguageModel(LanguageModelSettings(network={"type": "lstm", "width": 4}), 7, 0)
        made.fuse(Fusion(lm, made.core.width, made.output.in_features, fused == "logits"))
    return made.eval()


def inputs():
    return torch.randint(1, 7, (2, 4)), torch.randn(2, 9, 12), torch.tensor([9, 3])


def as_torchs(layer):
    theirs = nn.TransformerDecoderLayer(12, 3, 5, batch_first=True, norm_first=True).eval()
    attention, source, inner = theirs.self_attn, theirs.multihead_attn, layer.feed_forward
    attention.in_proj_weight, attention.in_proj_bias = layer.own.project.parameters()
    pairs = zip(layer.source.query.parameters(), layer.source.project.parameters(), strict=True)
    source.in_proj_weight, source.in_proj_bias = (nn.Parameter(torch.cat(two)) for two in pairs)
    attention.out_proj, source.out_proj = layer.own.merge, layer.source.merge
    theirs.linear1, theirs.linear2 = inner.expand, inner.contract
    return theirs


@pytest.mark.parametrize("source_positions", [False, True])
def test_it_equals_torchs_layers(source_positions):
    ours = decoder(source_positions=source_positions)
    tokens, encoded, lengths = inputs()
    hidden = ours.embedding(F.pad(tokens, (1, 0))) * 12**0.5 + sinusoids(0, 5, 12, "cpu")
    for layer in ours.core.layers:
        hidden = as_torchs(layer)(
            hidden,
            encoded + source_positions * sinusoids(0, 9, 12, "cpu"),
            nn.Transformer.generate_square_subsequent_mask(5),
            memory_key_padding_mask=~valid_frames(lengths, 9, "cpu"),
        )
    expected = ours.output(ours.core.norm(hidden)).log_softmax(2)
    torch.testing.assert_close(ours(tokens, encoded, lengths), expected)


def test_the_lstm_decoder_follows_its_equations():
    ours, (tokens, encoded, lengths) = decoder(lstm=True), inputs()
    attention, cells = ours.core.attention, [nn.LSTMCell(17, 6), nn.LSTMCell(6, 6)]
    for theirs, cell in zip(cells, ours.core.cells, strict=True):
        theirs.weight_ih.data, theirs.weight_hh.data = cell.gates.weight.tensor_split([-6], 1)
        theirs.bias_ih.data, theirs.bias_hh.data = cell.gates.bias, 0 * cell.gates.bias
    found, looks = (
        ours(tokens, encoded, lengths),
        ours.alignment(tokens, ours.read(encoded, lengths)),
    )
    for row, count in enumerate(lengths):
        frames, first, top = encoded[row, :count], None, None
        context, weights = torch.zeros(12), torch.eye(count)[0]
        for step, token in enumerate([0, *tokens[row]]):
            first = cells[0](torch.cat([ours.embedding.weight[token] * 5**0.5, context]), first)
            top = cells[1](first[0], top)
            location = attention.location(attention.filters(weights[None]).T)
            summed = attention.key(frames) + attention.query(first[0]) + location
            weights = (summed.tanh() @ attention.energy.weight[0]).softmax(0)
            context = weights @ frames
            logits = ours.output(ours.readout[0](torch.cat([top[0], context])).tanh())
            torch.testing.assert_close(found[row, step], logits.log_softmax(0))
            torch.testing.assert_close(looks[row, step, :count], weights)


@pytest.mark.parametrize("part", ["hidden", "logits"])
def test_cold_fusion_follows_its_equations(part):
    ours, (tokens, encoded, lengths) = decoder(lstm=True, fused=part), inputs()
    fusion, given = ours.fusion, F.pad(tokens, (1, 0))
    assert fusion.gate.bias.eq(-1).all() and not ours.train().fusion.lm.training
    ours.eval()
    source, lm = ours.read(encoded, lengths), fusion.lm
    start = ours.core.begin(source.state, 9)
    decoded, _ = ours.core(ours.embedding(given), given >= 0, source.attended, source.valid, start)
    advice, _ = lm.network.layers[0].layers(lm.embedding(given))
    decoded, advice = (
        fusion.from_decoder(decoded),
        fusion.from_lm(lm.output(advice) if part == "logits" else advice),
    )
    gate = fusion.gate(torch.cat([decoded, advice], 2)).sigmoid()
    expected = ours.output(fusion.bottleneck(torch.cat([decoded, gate * advice], 2)).tanh())
    torch.testing.assert_close(ours(tokens, encoded, lengths), expected.log_softmax(2))


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"positions": "rotary", "memory": 3, "fused": "logits"},
        {"lstm": True},
        {"lstm": True, "discourse": True, "fused": "hidden"},
    ],
)
def test_cached_steps_for_several_hypotheses_equal_the_full_pass(settings):
    ours, (earlier, encoded, lengths) = decoder(**settings), inputs()
    state = ours.state_after(
        ours.extend(F.pad(earlier, (1, 0)), ours.read(encoded, lengths), [])[1]
    )
    tokens, past, steps = torch.randint(1, 7, (6, 4)), [], []
    for token in F.pad(tokens, (1, 0)).split(1, 1):
        log_probs, past = ours.extend(token, ours.read(encoded, lengths, state), past)
        steps.append(log_probs)
    expected = ours(tokens, *(x.repeat_interleave(3, 0) for x in (encoded, lengths, state)))
    torch.testing.assert_close(torch.cat(steps, 1), expected)
    forgotten = ours(tokens, encoded, lengths)
    assert forgotten.allclose(expected, atol=1e-5) == (not ours.core.state_size)


@pytest.mark.parametrize(
    "settings", [{"positions": "rotary", "memory": 4}, {"lstm": True, "discourse": True}]
)
def test_the_state_that_an_utterance_leaves_does_not_depend_on_its_padding(settings):
    ours, (_, encoded, lengths) = decoder(**settings), inputs()
    tokens = torch.tensor([[0, 1, 2, 3, 4], [0, 5, 6, 0, 0]])
    together = ours.state_after(ours.extend(tokens, ours.read(encoded, lengths), [])[1])
    alone = ours.state_after(
        ours.extend(tokens[1:, :3], ours.read(encoded[1:, :3], lengths[1:]), [])[1]
    )
    torch.testing.assert_close(together[1:], alone)


def test_the_plotted_attention_is_torchs():
    ours, (tokens, encoded, lengths) = decoder(layers=1), inputs()
    [layer] = ours.core.layers
    with recorded([layer.source.norm]) as asked:
        found = ours.alignment(tokens, ours.read(encoded, lengths))
    padding = ~valid_frames(lengths, 9, "cpu")
    _, expected = as_torchs(layer).multihead_attn(asked[0], encoded, encoded, padding)
    torch.testing.assert_close(found, expected)


def test_sentences_are_reversed_within_their_lengths():
    tokens = torch.tensor([[1, 2, 3], [4, 5, 0], [0, 0, 0]])
    assert reversed_sentences(tokens, 0).tolist() == [[3, 2, 1], [5, 4, 0], [0, 0, 0]]


@pytest.mark.parametrize("smoothing", [0, 0.1])
def test_the_smoothed_loss_is_the_divergence_from_the_smoothed_target(smoothing):
    log_probs, labels = torch.randn(2, 5, 7).log_softmax(2), torch.randint(7, (2, 5))
    valid = valid_frames(torch.tensor([5, 2]), 5, "cpu")
    target = torch.full((2, 5, 7), smoothing / 6).scatter(2, labels[..., None], 1 - smoothing)
    expected = F.kl_div(log_probs[valid], target[valid], reduction="sum")
    torch.testing.assert_close(smoothed_loss(log_probs, labels, valid, smoothing), expected)
