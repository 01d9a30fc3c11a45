"""The Zipformer (Yao et al., 2024): stacks of blocks at several frame rates, like a U-Net.

The same code serves whole utterances and streams: see `Chunking`. Unlike icefall's, it gives an
utterance the same output in any batch, and pads the features so that it loses no frame.

Shapes: B utterances, T frames, P cached frames, D a stack's width, H heads, K a kernel.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stapes.config.spans import RunLength
from stapes.errors import StapesError
from stapes.nn.attention import visible_frames
from stapes.nn.encoders.base import Encoder
from stapes.nn.encoders.config import ZipformerSettings, ZipformerStack
from stapes.nn.encoders.subsampling import as_pooled_image
from stapes.nn.layers import as_frames, as_image
from stapes.nn.padding import valid_frames
from stapes.nn.regularisers import (
    SETTLED,
    Balancer,
    Clock,
    Corners,
    ScaleGradient,
    SharedDropout,
    Skip,
    SoftLimit,
    Whitener,
)

FRONT_END_FIELD = 21  # the feature frames that one of the front end's frames is made from
POSITION_WIDTH, POSITION_QUERY_WIDTH = 48, 4
CACHES_IN_BLOCK = 6  # keys, three kinds of values, and the inputs of two convolutions
SKIP_WARMUP = 4000  # the steps in which, one after another, the blocks stop being skipped often


class Chunking(NamedTuple):
    """What limits a frame's context. All counts are in the front end's frames.

    Attributes:
        chunk: The frames in a chunk, or 0 if all the frames at hand are one.
        left_chunks: The earlier chunks that a frame attends to; -1 for all.
        cached: In a stream, the earlier frames that the attention's caches hold.
        keep: The most frames that they keep; negative for all.
        caches: Empty, except in a stream. There it is a queue of flat tensors. Each layer takes its
            cache from the front, and puts the next at the back, so a whole pass renews them all.
        unfilled: With caches of a fixed size, how many of their frames lie before each stream's
            start, (B,). Otherwise None.
    """

    chunk: int
    left_chunks: int
    cached: int
    keep: int
    caches: list[Tensor]
    unfilled: Tensor | None


class Layout(NamedTuple):
    """How one stack's frames relate to each other, and in a stream to those before them.

    Attributes:
        valid: (B, T), true for the frames that are not padding.
        visible: Broadcasts to (B, H, T, P + T), true where a frame may attend to another.
        positions: The encodings (P + 2T - 1, 48) of all offsets from a query to a key.
        offsets: For each query and key, (T, P + T), the row of `positions`.
        chunk: As in `Chunking`, but in this stack's frames.
        keep: The same.
        caches: The queue of `Chunking`.
    """

    valid: Tensor
    visible: Tensor
    positions: Tensor
    offsets: Tensor
    chunk: int
    keep: int
    caches: list[Tensor]


def after_cached(frames: Tensor, caches: list[Tensor], keep: int) -> Tensor:
    """Put any cached frames before these (B, T, C), and cache the last `keep`; negative for all."""
    if len(caches) > 0:
        cached = caches.pop(0).reshape(frames.size(0), -1, frames.size(2))
        frames = torch.cat([cached.to(frames.dtype), frames], 1)
        caches.append(frames[:, max(frames.size(1) - keep, 0) if keep >= 0 else 0 :].flatten())
    return frames


def encode_offsets(offsets: Tensor, width: int = POSITION_WIDTH) -> Tensor:
    """Encode the offsets (N,) between frames as (N, width). Distant ones become alike."""
    scale = math.sqrt(width)
    compressed = scale * offsets.sign() * (offsets.abs() / scale + 1).log()
    angles = (2 * math.pi / width * compressed).atan()
    phases = angles[:, None] * torch.arange(1, width // 2 + 1, device=offsets.device)
    waves = torch.stack([phases.cos(), phases.sin()], 2).flatten(1)
    return F.pad(waves[:, :-1], (0, 1), value=1.0)


def scaled_linear(inputs: int, outputs: int, scale: float, bias: bool = True) -> nn.Linear:
    """A linear layer whose initial weights are `scale` times the usual ones."""
    layer = nn.Linear(inputs, outputs, bias)
    layer.weight.data *= scale
    if bias:
        nn.init.uniform_(layer.bias, -0.1 * scale, 0.1 * scale)
    return layer


def scale_weights(modules: list[nn.Module], scale: float) -> None:
    """Multiply the weights of every linear layer and convolution in these modules."""
    for layer in nn.ModuleList(modules).modules():
        if isinstance(layer, nn.Linear | nn.Conv2d):
            layer.weight.data *= scale


class Swoosh(nn.Module):
    """The activation `softplus(x - shift) - 0.08x - offset`."""

    def __init__(self, shift: float, offset: float) -> None:
        super().__init__()
        self.shift, self.offset = shift, offset

    def forward(self, inputs: Tensor) -> Tensor:
        return F.softplus(inputs - self.shift).sub_(inputs, alpha=0.08).sub_(self.offset)


def swoosh_l() -> Swoosh:
    """SwooshL, for the layers whose channels are mostly off."""
    return Swoosh(4.0, 0.035)


def swoosh_r() -> Swoosh:
    """SwooshR, which passes through the origin."""
    return Swoosh(1.0, 0.313261687)


class BiasNorm(nn.Module):
    """`x × exp(log_scale) / rms(x - bias)`. Unlike layer norm, it can keep a frame's length."""

    def __init__(self, width: int, clock: Clock) -> None:
        super().__init__()
        self.log_scale = nn.Parameter(torch.ones(()))
        self.bias = nn.Parameter(1e-4 * torch.randn(width))
        self.limit = SoftLimit(clock, [(0, -1.5)], 1.5)

    def forward(self, hidden: Tensor) -> Tensor:
        mean_square = (hidden - self.bias).square().mean(2, keepdim=True)
        return hidden * (mean_square.rsqrt() * self.limit(self.log_scale).exp())


class Bypass(nn.Module):
    """A learnt mix, for each channel, of some layers' input and their output."""

    def __init__(self, width: int, clock: Clock, skipped: Corners = ((0, 0),)) -> None:
        super().__init__()
        self.share = nn.Parameter(torch.full([width], 0.5))
        self.limit = SoftLimit(clock, [(0, 0.9), (SETTLED, 0.2)], 1)
        self.skip = Skip(clock, skipped)

    def forward(self, before: Tensor, after: Tensor) -> Tensor:
        share = self.limit(self.share).expand(before.size(0), 1, -1)
        return before.lerp(after, self.skip(share))


class FrontEnd(nn.Module):
    """Three convolutions and a ConvNeXt layer, which halve the frame rate. Time is not padded."""

    def __init__(self, bins: int, settings: ZipformerSettings, clock: Clock) -> None:
        super().__init__()
        first, second, third = settings.channels
        self.pool, width = settings.pool_bins, settings.stacks[0].width
        if (output_bins := ((bins // self.pool - 1) // 2 - 1) // 2) < 1:
            raise StapesError(
                f"the Zipformer's front end leaves none of the {bins} feature bins. Lower "
                "model.encoder.pool_bins, or raise features.bins."
            )
        self.convolutions = nn.Sequential(
            *(nn.Conv2d(1, first, 3, padding=(0, 1)), ScaleGradient(clock, 0.2), swoosh_r()),
            *(nn.Conv2d(first, second, 3, stride=2), swoosh_r()),
            *(nn.Conv2d(second, third, 3, stride=(1, 2)), swoosh_r()),
        )
        self.depthwise = nn.Conv2d(third, third, 7, padding=(0, 3), groups=third)
        self.pointwise = nn.Sequential(
            nn.Linear(third, 3 * third), swoosh_l(), scaled_linear(3 * third, third, 0.01)
        )
        self.project = nn.Linear(third * output_bins, width)
        self.norm = BiasNorm(width, clock)
        self.dropout = SharedDropout(clock, settings.dropout)
        scale_weights([self.convolutions], settings.initial_scale)

    def forward(self, features: Tensor) -> Tensor:
        """Map features (B, 2T + 19, bins) to (B, T, D)."""
        image = self.convolutions(as_pooled_image(features, self.pool))
        branch = self.pointwise(self.depthwise(image).permute(0, 2, 3, 1))
        hidden = self.project((image.permute(0, 2, 3, 1)[:, 3:-3] + branch).flatten(2))
        # The residual stream stays in the weights' precision; only the branches are autocast.
        return self.dropout(self.norm(hidden.to(self.norm.bias.dtype)))


class AttentionWeights(nn.Module):
    """A block's attention weights (B, H, T, P + T), which three of its modules then use."""

    def __init__(self, stack: ZipformerStack, query_width: int, clock: Clock) -> None:
        super().__init__()
        self.heads = heads = stack.heads
        self.sizes = [heads * query_width, heads * query_width, heads * POSITION_QUERY_WIDTH]
        self.project = scaled_linear(stack.width, sum(self.sizes), query_width**-0.25)
        self.project_positions = scaled_linear(POSITION_WIDTH, self.sizes[2], 0.05, bias=False)
        self.whiten_keys = Whitener(clock, (3, 6), heads)

    def forward(self, hidden: Tensor, layout: Layout) -> Tensor:
        queries, keys, position_queries = self.project(hidden).split(self.sizes, 2)
        keys = after_cached(self.whiten_keys(keys), layout.caches, layout.keep)
        positions = self.project_positions(layout.positions)[None]
        by_content = by_head(queries, self.heads) @ by_head(keys, self.heads).mT
        by_offset = by_head(position_queries, self.heads) @ by_head(positions, self.heads).mT
        scores = by_content + by_offset.gather(3, layout.offsets.expand_as(by_content))
        return scores.masked_fill_(~layout.visible, -1000).softmax(3)


def by_head(hidden: Tensor, heads: int) -> Tensor:
    """View (B, T, H × E) as (B, H, T, E)."""
    return hidden.unflatten(2, (heads, -1)).transpose(1, 2)


class SelfAttention(nn.Module):
    """Multi-head attention with given weights."""

    def __init__(self, stack: ZipformerStack, value_width: int, clock: Clock) -> None:
        super().__init__()
        inner = stack.heads * value_width
        self.project = nn.Linear(stack.width, inner)
        self.merge = nn.Sequential(
            scaled_linear(inner, stack.width, 0.05), Whitener(clock, (7.5, 22.5)), Skip(clock)
        )

    def forward(self, hidden: Tensor, weights: Tensor, layout: Layout) -> Tensor:
        values = after_cached(self.project(hidden), layout.caches, layout.keep)
        return self.merge((weights @ by_head(values, weights.size(1))).transpose(1, 2).flatten(2))


class NonLinearAttention(nn.Module):
    """Attention by the first head alone, between two gates."""

    def __init__(self, width: int, clock: Clock) -> None:
        super().__init__()
        inner = 3 * width // 4
        self.project = nn.Linear(width, 3 * inner)
        self.whiten_values = Whitener(clock, (5, 10))
        self.merge = nn.Sequential(
            scaled_linear(inner, width, 0.05), Whitener(clock, (5, 15)), Skip(clock)
        )

    def forward(self, hidden: Tensor, weights: Tensor, layout: Layout) -> Tensor:
        input_gate, values, output_gate = self.project(hidden).chunk(3, 2)
        gated = input_gate.tanh() * self.whiten_values(values)
        attended = weights[:, 0] @ after_cached(gated, layout.caches, layout.keep)
        return self.merge(output_gate * attended)


class CentredDepthwise(nn.Module):
    """A depthwise convolution of (B, T, D) that looks as far ahead as back."""

    def __init__(self, width: int, kernel: int) -> None:
        super().__init__()
        self.centred = nn.Conv2d(width, width, (kernel, 1), padding=(kernel // 2, 0), groups=width)

    def forward(self, hidden: Tensor, layout: Layout) -> Tensor:
        return as_frames(self.centred(as_image(hidden)))


class ChunkCausalDepthwise(nn.Module):
    """A causal depthwise convolution, plus a centred one that stays within its chunk.

    Near a chunk's edges the centred one sees less, which learnt gains make up for.
    """

    def __init__(self, width: int, kernel: int) -> None:
        super().__init__()
        self.reach = reach = kernel // 2
        self.causal = nn.Conv2d(width, width, (reach + 1, 1), groups=width)
        self.centred = nn.Conv2d(width, width, (kernel, 1), padding=(reach, 0), groups=width)
        self.edge_gains = nn.Parameter(torch.zeros(2, kernel, width))  # by distance from each edge

    def forward(self, hidden: Tensor, layout: Layout) -> Tensor:
        frames, chunk = hidden.size(1), layout.chunk
        extended = after_cached(hidden, layout.caches, self.reach)
        extended = F.pad(extended, (0, 0, frames + self.reach - extended.size(1), 0))
        causal = as_frames(self.causal(as_image(extended)))

        from_start = torch.arange(frames, device=hidden.device)
        to_end = (layout.valid.sum(1, keepdim=True) - 1 - from_start).clamp_min(0)
        if chunk > 0:
            from_start = from_start % chunk
            to_end = to_end.minimum(chunk - 1 - from_start)
            chunks = F.pad(hidden, (0, 0, 0, -frames % chunk)).reshape(-1, chunk, hidden.size(2))
            centred = as_frames(self.centred(as_image(chunks)))
            centred = centred.reshape(hidden.size(0), -1, hidden.size(2))[:, :frames]
        else:
            centred = as_frames(self.centred(as_image(hidden)))
        return causal + centred * (1 + self._gains(0, from_start) + self._gains(1, to_end))

    def _gains(self, edge: int, distances: Tensor) -> Tensor:
        table = F.pad(self.edge_gains[edge], (0, 0, 0, 1))  # the last row, of zeros, is for afar
        return F.embedding(distances.clamp_max(table.size(0) - 1), table)


class Convolution(nn.Module):
    """The convolution module: pointwise, GLU, depthwise, SwooshR and pointwise."""

    def __init__(self, stack: ZipformerStack, causal: bool, clock: Clock) -> None:
        super().__init__()
        width = stack.width
        self.expand = nn.Linear(width, 2 * width)
        self.depthwise = (ChunkCausalDepthwise if causal else CentredDepthwise)(width, stack.kernel)
        self.contract = nn.Sequential(
            Whitener(clock, (7.5, 15)), swoosh_r(), scaled_linear(width, width, 0.05), Skip(clock)
        )

    def forward(self, hidden: Tensor, layout: Layout) -> Tensor:
        gated = F.glu(self.expand(hidden))
        gated = gated * layout.valid[:, :, None].to(gated.dtype)
        return self.contract(self.depthwise(gated, layout))


def feed_forward(width: int, inner: int, dropout: float, clock: Clock) -> nn.Sequential:
    """A feed-forward module. The caller adds the residual connection."""
    return nn.Sequential(
        nn.Linear(width, inner),
        Balancer(clock, positive=(0.3, 1), magnitude=(0.75, 5)),
        swoosh_l(),
        SharedDropout(clock, dropout),
        scaled_linear(inner, width, 0.1),
        Whitener(clock, (7.5, 15)),
    )


class Block(nn.Module):
    """About two Conformer blocks, which share their attention weights and one normalisation."""

    def __init__(
        self, stack: ZipformerStack, settings: ZipformerSettings, clock: Clock, skipped: Corners
    ) -> None:
        super().__init__()
        width, inner, dropout = stack.width, stack.feed_forward, settings.dropout
        self.weights = AttentionWeights(stack, settings.query_width, clock)
        self.feed_forward1 = feed_forward(width, 3 * inner // 4, dropout, clock)
        self.non_linear_attention = NonLinearAttention(width, clock)
        self.attention1 = SelfAttention(stack, settings.value_width, clock)
        self.convolution1 = Convolution(stack, settings.causal, clock)
        self.feed_forward2 = feed_forward(width, inner, dropout, clock)
        self.middle_bypass = Bypass(width, clock)
        self.attention2 = SelfAttention(stack, settings.value_width, clock)
        self.convolution2 = Convolution(stack, settings.causal, clock)
        self.feed_forward3 = feed_forward(width, 5 * inner // 4, dropout, clock)
        self.balancer = Balancer(clock, positive=(0.45, 0.55), magnitude=(0.2, 4))
        self.norm = BiasNorm(width, clock)
        self.bypass = Bypass(width, clock, skipped)
        self.whiten = Whitener(clock, (4, 12))
        expanding = [self.feed_forward1[0], self.feed_forward2[0], self.feed_forward3[0]]
        depthwise = [self.convolution1.depthwise, self.convolution2.depthwise]
        scale_weights(expanding + depthwise, settings.initial_scale)

    def forward(self, inputs: Tensor, layout: Layout) -> Tensor:
        weights = self.weights(inputs, layout)
        hidden = inputs + self.feed_forward1(inputs)
        hidden = hidden + self.non_linear_attention(hidden, weights, layout)
        hidden = hidden + self.attention1(hidden, weights, layout)
        hidden = hidden + self.convolution1(hidden, layout)
        hidden = self.middle_bypass(inputs, hidden + self.feed_forward2(hidden))
        hidden = hidden + self.attention2(hidden, weights, layout)
        hidden = hidden + self.convolution2(hidden, layout)
        hidden = hidden + self.feed_forward3(hidden)
        return self.whiten(self.bypass(inputs, self.norm(self.balancer(hidden))))


class Downsample(nn.Module):
    """A learnt average of every `factor` frames. An utterance's last frame fills its last group."""

    def __init__(self, factor: int) -> None:
        super().__init__()
        self.factor, self.logits = factor, nn.Parameter(torch.zeros(factor))

    def forward(self, hidden: Tensor, lengths: Tensor) -> Tensor:
        """Map (B, T, D), with its lengths (B,) on the same device, to (B, ceil(T / factor), D)."""
        batch, frames, width = hidden.shape
        groups = (frames + self.factor - 1) // self.factor
        places = torch.arange(groups * self.factor, device=hidden.device)
        places = places.minimum(lengths[:, None] - 1)[:, :, None].expand(-1, -1, width)
        grouped = hidden.gather(1, places).view(batch, groups, self.factor, width)
        return (grouped * self.logits.softmax(0)[:, None]).sum(2)


class Stack(nn.Module):
    """Blocks of one width, at a fraction of the front end's frame rate."""

    def __init__(self, index: int, settings: ZipformerSettings, clock: Clock) -> None:
        super().__init__()
        stack = settings.stacks[index]
        self.width, self.factor = stack.width, stack.downsampling
        self.kernel, heads = stack.kernel, stack.heads
        keys, values = heads * settings.query_width, heads * settings.value_width
        self.cached_widths = [keys, 3 * stack.width // 4, values]  # the second is of gated values
        turns = [
            SKIP_WARMUP * (index + 1 + layer / stack.layers) / (len(settings.stacks) + 1)
            for layer in range(stack.layers + 1)
        ]
        self.blocks = nn.ModuleList(
            Block(stack, settings, clock, [(start, 0.5), (end, 0.035 * math.sqrt(self.factor))])
            for start, end in pairwise(turns)
        )
        self.downsample = Downsample(self.factor) if self.factor > 1 else None
        self.bypass = Bypass(self.width, clock) if self.factor > 1 else None

    def forward(self, inputs: Tensor, lengths: Tensor, chunking: Chunking) -> Tensor:
        """Map (B, T, any width), with its lengths (B,) on the same device, to (B, T, D)."""
        inputs = F.pad(inputs, (0, self.width - inputs.size(2)))  # or cut channels off
        hidden = inputs if self.downsample is None else self.downsample(inputs, lengths)
        layout = self._layout(hidden.size(1), (lengths + self.factor - 1) // self.factor, chunking)
        for block in self.blocks:
            hidden = block(hidden, layout)
        if self.bypass is not None:
            repeated = torch.arange(inputs.size(1), device=inputs.device) // self.factor
            hidden = self.bypass(inputs, hidden.index_select(1, repeated))
        return hidden

    def _layout(self, frames: int, lengths: Tensor, chunking: Chunking) -> Layout:
        device, factor = lengths.device, self.factor
        chunk, past = chunking.chunk // factor, chunking.cached // factor
        valid = valid_frames(lengths, frames, device)
        valid_keys = valid_frames(past + lengths, past + frames, device)
        unfilled = chunking.unfilled
        if unfilled is not None:
            valid_keys = valid_keys & ~valid_frames(unfilled // factor, past + frames, device)
        visible = visible_frames(valid_keys, chunk, chunking.left_chunks)
        positions = encode_offsets(torch.arange(1 - past - frames, frames, device=device).float())
        keys = torch.arange(past + frames, device=device)
        offsets = keys - keys[:frames, None] + frames - 1
        keep = chunking.keep // factor
        return Layout(valid, visible, positions, offsets, chunk, keep, chunking.caches)


class ZipformerEncoder(Encoder):
    """The front end, the stacks, and a last downsampling."""

    def __init__(self, bins: int, settings: ZipformerSettings) -> None:
        super().__init__()
        self.clock, self.settle = Clock(settings.regularisers), settings.settle
        self.width = max(stack.width for stack in settings.stacks)
        self.factor, self.inner_frames = settings.subsampling, settings.subsampling // 2
        self.receptive_field = FRONT_END_FIELD + self.factor - 2
        self.left_padding = FRONT_END_FIELD // 2
        self.chunks = list(settings.chunks) if settings.causal else [0]
        self.left_contexts = list(settings.left_contexts)
        self.cache_count = CACHES_IN_BLOCK * sum(stack.layers for stack in settings.stacks)
        self.front_end = FrontEnd(bins, settings, self.clock)
        self.stacks = nn.ModuleList(
            Stack(index, settings, self.clock) for index in range(len(settings.stacks))
        )
        self.downsample = Downsample(self.inner_frames) if self.inner_frames > 1 else None

    def forward(
        self, features: Tensor, lengths: Tensor, chunk: int = 0, left_chunks: int = -1
    ) -> tuple[Tensor, Tensor]:
        if self.training:
            chunk = self.chunks[int(torch.randint(len(self.chunks), [1]))]
            left_context = self.left_contexts[int(torch.randint(len(self.left_contexts), [1]))]
            left_chunks = max(left_context // chunk, 1) if chunk > 0 and left_context > 0 else -1
        frames = (features.size(1) + self.factor - 1) // self.factor
        needed = (frames - 1) * self.factor + self.receptive_field
        padding = (0, 0, self.left_padding, needed - self.left_padding - features.size(1))
        hidden, lengths = self.front_end(F.pad(features, padding)), self.output_lengths(lengths)
        inner_lengths = (lengths * self.inner_frames).to(hidden.device, non_blocking=True)
        chunking = Chunking(chunk * self.inner_frames, left_chunks, 0, -1, [], None)
        return self._encode(hidden, inner_lengths, chunking), lengths

    def layer_outputs(self, features: Tensor, lengths: Tensor) -> list[tuple[Tensor, Tensor]]:
        return [self.forward(features, lengths)]

    def step(
        self, features: Tensor, offset: int, keep: int, cache: Tensor, other_cache: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Encode one chunk. `cache` is all the caches end to end, `other_cache` their sizes."""
        hidden = self.front_end(features)
        lengths = torch.full([1], hidden.size(1), device=hidden.device)
        sizes: list[int] = [0] * self.cache_count
        if offset > 0:
            sizes = other_cache.tolist()
        caches = list(cache.flatten().to(hidden.device).split(sizes))
        cached = min(offset, keep) if keep >= 0 else offset
        inner = self.inner_frames
        chunking = Chunking(0, -1, cached * inner, keep * inner, caches, None)
        hidden = self._encode(hidden, lengths, chunking)
        return hidden, torch.cat(caches), torch.tensor([part.numel() for part in caches])

    def cache_sizes(self, keep: int) -> list[int]:
        sizes: list[int] = []
        for stack in self.modules():
            if isinstance(stack, Stack):
                frames = keep * self.inner_frames // stack.factor
                keys, gated, values = (frames * width for width in stack.cached_widths)
                inputs = stack.kernel // 2 * stack.width
                sizes += [keys, gated, values, inputs, values, inputs] * len(stack.blocks)
        return sizes

    def step_streams(
        self, features: Tensor, offsets: Tensor, keep: int, caches: list[Tensor]
    ) -> tuple[Tensor, list[Tensor]]:
        hidden, inner, queue = self.front_end(features), self.inner_frames, [*caches]
        lengths = torch.full_like(offsets, hidden.size(1))
        unfilled = (keep - offsets).clamp_min(0) * inner
        chunking = Chunking(0, -1, keep * inner, keep * inner, queue, unfilled)
        hidden = self._encode(hidden, lengths, chunking)
        return hidden, [new.view_as(old) for new, old in zip(queue, caches, strict=True)]

    def _encode(self, hidden: Tensor, lengths: Tensor, chunking: Chunking) -> Tensor:
        """From the front end's output and its lengths to the encoder's output."""
        output = hidden[:, :, :0]
        for stack in self.stacks:
            hidden = stack(hidden, lengths, chunking)
            # Each channel comes from the latest stack that has it.
            is_widest = hidden.size(2) >= output.size(2)
            output = hidden if is_widest else torch.cat([hidden, output[:, :, hidden.size(2) :]], 2)
        return output if self.downsample is None else self.downsample(output, lengths)

    def move_to(self, step: int, run: RunLength) -> None:
        self.clock.step = SETTLED * step / max(run.steps_in(self.settle), 1)

    def layer_stack(self) -> list[nn.Module]:
        return [self.front_end, *(part for part in self.modules() if isinstance(part, Block))]

    def compilable(self) -> list[nn.Module]:
        """The elementwise parts. The regularisers between them draw at random whether to act."""
        return [part for part in self.modules() if isinstance(part, Swoosh)]
