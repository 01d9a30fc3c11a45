import math
from collections import Counter

import pytest
import torch
from torch.nn import functional as F

from stapes.nn.cmvn import Cmvn
from stapes.nn.config import SpeechModelSettings, SpliceSettings
from stapes.nn.encoders.config import (
    BlstmSettings,
    ConformerSettings,
    JasperSettings,
    LstmSettings,
    TransformerSettings,
    ZipformerSettings,
)
from stapes.nn.encoders.conformer import ConformerEncoder
from stapes.nn.encoders.zipformer import Chunking
from stapes.nn.lstm import Blstm
from stapes.nn.speech_model import SpeechModel
from stapes.recognition.chunks import ChunkEncoder

WENET = {"front_end": "wenet", "positions": "wenet", "convolution_norm": "batch"}
JASPER = JasperSettings(
    prologue=(6, 5, 0),
    blocks=[(6, 3, 0), (8, 5, 0)],
    epilogue=[(7, 3, 0), (9, 1, 0)],
)


def conformer(**changes):
    small = {"channels": 8, "width": 16, "layers": 2, "heads": 2, "feed_forward": 8, "kernel": 5}
    return ConformerSettings(**small | changes)


def zipformer(**changes):
    small = {"downsampling": [1, 4, 2], "layers": [1, 2, 1], "widths": [8, 16, 12], "heads": [2]}
    small |= {"feed_forward": [8], "kernels": [5, 3, 7], "query_width": 4, "channels": [2, 3, 4]}
    return ZipformerSettings(**small | changes)


def speech_model(encoder, splice=None, utterance_mean=False):
    """With biases, gains and running statistics that are not at their neutral values."""
    torch.manual_seed(0)
    settings = SpeechModelSettings(encoder=encoder, splice=SpliceSettings(**splice or {}))
    model = SpeechModel(settings, Cmvn(torch.randn(17), torch.rand(17) + 1, utterance_mean))
    for tensor in model.state_dict().values():
        if tensor.dim() in (1, 3):
            tensor += torch.rand_like(tensor) / 2
    if encoder.type == "zipformer":  # its branches start so small that they would hide a fault
        for layer in (part for part in model.modules() if isinstance(part, torch.nn.Linear)):
            layer.weight.data.normal_(std=0.5 * layer.in_features**-0.5)
    return model.eval().requires_grad_(False), settings


@pytest.mark.parametrize(
    ("encoder", "chunks"),
    [
        (conformer(subsampling=2, pool_bins=2), ()),
        (conformer(macaron=False), ()),
        (conformer(subsampling=8, heads=0), ()),
        (conformer(**WENET), ()),
        (conformer(**WENET, subsampling=8), ()),
        (conformer(**WENET, causal=True, kernel=4), (2, 1)),
        (zipformer(), ()),
        (zipformer(causal=True, subsampling=2, pool_bins=2), ()),
        (zipformer(causal=True, subsampling=8), (1, 1)),
        (zipformer(causal=True), (4, -1)),
        (LstmSettings(width=8, subsampling=3), ()),
        (JASPER, ()),
        (JASPER.model_copy(update={"subsampling": 3, "dense": False}), ()),
        (BlstmSettings(width=8, channels=4, strides=[1, 3]), ()),
        (BlstmSettings(width=8, subsampling=1, strides=[2, 2], reduction="max_pool"), ()),
        (BlstmSettings(width=8, front_end="vgg", channels=4, strides=[1, 2], reduction="drop"), ()),
        (TransformerSettings(width=8, feed_forward=8, channels=4, front_end="vgg"), ()),
        (TransformerSettings(width=8, feed_forward=8, subsampling=8), ()),
    ],
)
def test_an_utterances_output_ignores_its_batch_and_padding(encoder, chunks):
    model, settings = speech_model(encoder, utterance_mean=True)
    features, lengths = torch.randn(33, 50, 17), torch.arange(1, 34)
    together, counts = model(features, lengths, *chunks)
    assert together.isfinite().all()
    for row, length in enumerate(lengths):
        alone, _ = model(features[row, None, :length], length[None], *chunks)
        assert counts[row] == alone.size(1)
        torch.testing.assert_close(together[row, : counts[row]], alone[0], atol=1e-5, rtol=1e-5)
    for count in counts.unique():
        assert settings.fewest_frames(int(count)) == lengths[counts == count].min()


@pytest.mark.parametrize("encoder", [conformer(**WENET, dropout=0), JASPER])
def test_padding_does_not_reach_the_batch_statistics(encoder):
    model = speech_model(encoder)[0].train()
    features, lengths = torch.randn(2, 90, 17), torch.tensor([40, 25])
    short, counts = model(features[:, :40], lengths)
    long = model(features, lengths)[0]
    torch.testing.assert_close(short[1, : counts[1]], long[1, : counts[1]], atol=1e-4, rtol=0)


@pytest.mark.parametrize("heads", [0, 2])
def test_only_attention_reaches_distant_frames(heads):
    encoder = ConformerEncoder(8, conformer(heads=heads)).eval()
    features = torch.randn(1, 200, 8, requires_grad=True)
    encoder(features, torch.tensor([200]))[0][0, 0, 0].backward()
    assert features.grad[0, 100:].any() == bool(heads)


@pytest.mark.parametrize(
    ("encoder", "splice", "chunk", "left_chunks"),
    [
        (conformer(causal=True), None, 4, -1),
        (conformer(causal=True, subsampling=8, kernel=1), {"before": 2, "after": 1}, 1, 3),
        (conformer(causal=True, heads=0), {"every": 3}, 0, -1),
        (conformer(**WENET, causal=True, kernel=8), None, 16, -1),
        (conformer(**WENET, causal=True, kernel=8), None, 3, 2),
        (conformer(**WENET, causal=True), None, 5, 0),
        (zipformer(causal=True), None, 8, -1),
        (zipformer(causal=True, subsampling=8), None, 1, 3),
        (zipformer(causal=True, subsampling=2), {"every": 2}, 12, 0),
        (LstmSettings(width=8, layers_before=2), {"after": 2, "every": 3}, 0, -1),
    ],
)
@pytest.mark.parametrize(("frames", "piece"), [(3, 1), (70, 1), (201, 13), (403, 500)])
def test_chunks_with_caches_equal_the_masked_full_pass(
    encoder, splice, chunk, left_chunks, frames, piece
):
    model, _ = speech_model(encoder, splice)
    features, chunks = torch.randn(frames, 17), ChunkEncoder(model, chunk, left_chunks)
    found = [hidden for part in features.split(piece) for hidden in chunks.accept(part)]
    found += chunks.accept(features[:0], last=True)
    expected = model(features[None], torch.tensor([frames]), chunk, left_chunks)[0][0]
    torch.testing.assert_close(torch.cat(found), expected, atol=1e-4, rtol=0)
    if left_chunks >= 0 and encoder.type == "conformer":
        assert chunks.caches[0].size(2) == min(len(expected), chunk * left_chunks)


def test_a_zipformers_caches_stop_growing_at_its_left_context():
    chunks, sizes = ChunkEncoder(speech_model(zipformer(causal=True))[0], 4, 2), []
    for _ in range(8):
        list(chunks.accept(torch.randn(16, 17)))
        sizes.append(chunks.caches[0].numel())
    assert 0 < sizes[1] < sizes[2] == sizes[-1]


def test_a_causal_zipformer_trains_on_its_chunks_and_left_contexts(monkeypatch):
    settings = zipformer(causal=True, downsampling=[1], layers=[1], widths=[8], kernels=[3])
    settings = settings.model_copy(update={"chunks": (2, 8, 0), "left_contexts": (4, 0)})
    encoder, drawn = settings.build(17), set()
    monkeypatch.setattr(
        "stapes.nn.encoders.zipformer.visible_frames",
        lambda valid, *limits: drawn.add(limits) or valid[:, None, None],
    )
    with torch.no_grad():
        for _ in range(60):
            encoder(torch.zeros(1, 8, 17), torch.tensor([8]))
    assert drawn == {(4, 2), (4, -1), (16, 1), (16, -1), (0, -1)}  # at twice the frame rate


def test_a_larger_initial_scale_lets_the_features_through_a_zipformers_front_end():
    def variation(scale):
        torch.manual_seed(0)
        front_end = ZipformerSettings(initial_scale=scale, layers=[1]).build(80).front_end.eval()
        return front_end(torch.randn(1, 119, 80)).std(1).mean().item()

    assert variation(4) > 10 * variation(1)


def test_a_zipformer_block_follows_its_formulas():
    sizes = {"downsampling": [2], "layers": [1], "widths": [8], "kernels": [5], "subsampling": 2}
    [stack] = speech_model(zipformer(**sizes))[0].encoder.stacks
    [block], inputs = stack.blocks, torch.randn(11, 6)

    def swoosh(x, shift, offset):
        return (1 + (x - shift).exp()).log() - 0.08 * x - offset

    def feed_forward(module, x):
        return module[4](swoosh(module[0](x), 4, 0.035))

    def attention(module, x):
        values = module.project(x).view(6, 2, 12)
        return module.merge[0](torch.einsum("hqk,khe->qhe", weights, values).flatten(1))

    def convolution(module, x):
        depthwise, (y, gate) = module.depthwise.centred, module.expand(x).chunk(2, 1)
        kernels, gated = depthwise.weight[..., 0], (y * gate.sigmoid()).T
        y = F.conv1d(gated, kernels, depthwise.bias, padding=2, groups=8).T
        return module.contract[2](swoosh(y, 1, 0.313261687))

    def bypass(module, x, y):
        return x + module.share * (y - x)

    def position(r):
        u = math.sqrt(48) * math.copysign(math.log(1 + abs(r) / math.sqrt(48)), r)
        angle = math.atan(2 * math.pi * u / 48)
        return [*[f(k * angle) for k in range(1, 25) for f in (math.cos, math.sin)][:-1], 1]

    widened = F.pad(inputs, (0, 2))
    start = stack.downsample.logits.softmax(0) @ widened[[*range(11), 10]].view(6, 2, 8)
    q, k, p = block.weights.project(start).view(6, 3, 2, 4).unbind(1)
    table = torch.tensor([[position(j - i) for j in range(6)] for i in range(6)])
    table = block.weights.project_positions(table).view(6, 6, 2, 4)
    scores = torch.einsum("qhe,khe->hqk", q, k) + torch.einsum("qhe,qkhe->hqk", p, table)
    weights = scores.softmax(2)
    x = start + feed_forward(block.feed_forward1, start)
    s, v, y = block.non_linear_attention.project(x).chunk(3, 1)
    x = x + block.non_linear_attention.merge[0](y * (weights[0] @ (s.tanh() * v)))
    x = x + attention(block.attention1, x)
    x = x + convolution(block.convolution1, x)
    x = bypass(block.middle_bypass, start, x + feed_forward(block.feed_forward2, x))
    x = x + attention(block.attention2, x)
    x = x + convolution(block.convolution2, x)
    x = x + feed_forward(block.feed_forward3, x)
    x = x * block.norm.log_scale.exp() / (x - block.norm.bias).square().mean(1, True).sqrt()
    x = bypass(stack.bypass, widened, bypass(block.bypass, start, x).repeat_interleave(2, 0)[:11])
    found = stack(inputs[None], torch.tensor([11]), Chunking(0, -1, 0, -1, [], None))
    torch.testing.assert_close(found[0], x, atol=1e-4, rtol=0)


def test_training_draws_chunks_as_u2_does(monkeypatch):
    encoder, drawn = ConformerEncoder(8, conformer(largest_chunk=25, layers=1)), []
    monkeypatch.setattr(
        "stapes.nn.encoders.conformer.visible_frames",
        lambda valid, chunk, _: drawn.append(chunk) or valid[:, None, None],
    )
    with torch.no_grad():
        for training in [True] * 500 + [False]:
            encoder.train(training)(torch.zeros(1, 404, 8), torch.tensor([404]), 99)
    counts = Counter(drawn[:-1])
    assert sorted(counts) == list(range(26)) and drawn[-1] == 99
    assert counts[0] == pytest.approx(250, abs=40)


def test_wenets_encoder_follows_its_formulas():
    encoder = speech_model(conformer(**WENET, layers=1))[0].encoder
    block, features = encoder.blocks[0], torch.randn(1, 43, 17)

    def feed_forward(module, x):
        return module.contract(F.silu(module.expand(module.norm(x))))

    first, second = encoder.subsampling.convolutions
    image = F.relu(F.conv2d(features[None], first.weight, first.bias, stride=2))
    image = F.relu(F.conv2d(image, second.weight, second.bias, stride=2))
    x = encoder.subsampling.project(image[0].permute(1, 2, 0).flatten(1)) * math.sqrt(16)
    assert len(x) == ((43 - 1) // 2 - 1) // 2
    x = x + feed_forward(block.macaron, x) / 2

    attention = block.attention
    q, k, v = attention.project(attention.norm(x)).view(-1, 3, 2, 8).unbind(1)
    waves = [
        [(math.sin, math.cos)[i % 2](t / 1e4 ** (i // 2 * 2 / 16)) for i in range(16)]
        for t in range(len(x))
    ]
    p = attention.scores.project(torch.tensor(waves)).view(-1, 2, 8)
    by_content = torch.einsum("qhe,khe->hqk", q + attention.scores.u.view(2, 8), k)
    by_place = torch.einsum("qhe,khe->hqk", q + attention.scores.v.view(2, 8), p)
    weights = ((by_content + by_place) / math.sqrt(8)).softmax(2)
    x = x + attention.merge(torch.einsum("hqk,khe->qhe", weights, v).flatten(1))

    module, depthwise = block.convolution, block.convolution.depthwise
    y = F.glu(module.expand(module.norm(x))).T[None]
    y = F.conv1d(y, depthwise.weight[..., 0], depthwise.bias, padding=2, groups=16)
    x = x + module.contract(F.silu(batch_norm(module.inner_norm, y, 1e-5))[0].T)
    x = encoder.norm(block.norm(x + feed_forward(block.feed_forward, x) / 2))
    torch.testing.assert_close(encoder(features, torch.tensor([43]))[0][0], x, atol=1e-4, rtol=0)


def batch_norm(norm, x, eps):
    return F.batch_norm(x, norm.running_mean, norm.running_var, norm.weight, norm.bias, eps=eps)


def test_jasper_follows_its_formulas():
    encoder, features = speech_model(JASPER)[0].encoder, torch.randn(1, 31, 17)

    def unit(normed, x, stride=1, dilation=1):
        weight = normed.convolution.weight[..., 0]
        x = F.conv1d(x, weight, None, stride, weight.size(2) // 2 * dilation, dilation)
        return batch_norm(normed.norm, x, 1e-3)

    outputs = [unit(encoder.prologue.normed, features.mT, stride=2).relu()]
    for block in encoder.blocks:
        x = unit(block.layers[1].normed, unit(block.layers[0].normed, outputs[-1]).relu())
        joined = sum(unit(path, y) for path, y in zip(block.residuals, outputs, strict=True))
        outputs.append((x + joined).relu())
    x = unit(encoder.epilogue[0].normed, outputs[-1], dilation=2).relu()
    x = unit(encoder.epilogue[1].normed, x).relu()
    assert (x > 0).any()
    torch.testing.assert_close(encoder(features, torch.tensor([31]))[0], x.mT)


def test_a_blstm_is_torchs_with_its_directions_summed():
    ours, theirs = Blstm(5, 4, 0), torch.nn.LSTM(5, 4, bidirectional=True, batch_first=True)
    for weight, reference in zip(ours.parameters(), theirs.parameters(), strict=True):
        reference.data = weight.data
    inputs = torch.randn(2, 9, 5)
    expected = sum(theirs(inputs[1, :6])[0].chunk(2, 1))
    torch.testing.assert_close(ours(inputs, torch.tensor([9, 6]))[1, :6], expected)


@pytest.mark.parametrize(
    ("reduction", "expected"), [("drop", [1, 3]), ("max_pool", [5, 3]), ("concat", [1, 5, 3, 0])]
)
def test_how_a_blstm_joins_frames(reduction, expected):
    [layer] = speech_model(BlstmSettings(width=1, layers=1, strides=[2], reduction=reduction))[
        0
    ].encoder.layers
    layer.lstm.forward = lambda inputs, _: inputs
    assert (
        layer(torch.tensor([[[1.0], [5], [3]]]), torch.tensor([3]))[0].flatten().tolist()
        == expected
    )
