"""The times of tokens, from the decoder's cross-attention, and which piece of audio has which.

Shapes: A alignment heads, T encoder frames, U tokens.
"""

import unicodedata
from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np
import torch
from rapidfuzz.distance import Levenshtein
from torch import Tensor
from torch.nn import functional as F

from stapes.families.whisper.model import WhisperModel
from stapes.pretrained.whisper import Source
from stapes.recognition.alignment import Floats, best_path, spread_evenly
from stapes.recognition.words import Emission
from stapes.text.normalise import IS_CJK
from stapes.text.spelling import spelled_parts

SMOOTHED_FRAMES = 7  # the width of the median filter


def time_tokens(
    model: WhisperModel, source: Source, prompt: Tensor, tokens: Sequence[int], frames: int
) -> list[Emission]:
    """Find each token's frames in one window, by dynamic time warping (DTW) of the attention.

    Args:
        model: The model.
        source: What the decoder attends to, for this window alone.
        prompt: Its prompt.
        tokens: Its text.
        frames: The frames that its audio has, without the padding.
    """
    if not 0 < len(tokens) < frames:
        return spread_evenly(tokens, frames) if tokens else []
    text = prompt.new_tensor(tokens)
    decoded = model.decoder(torch.cat([prompt, text])[None], source)
    predicting = slice(len(prompt) - 1, None)  # the positions that predict each token, and the end
    scores = []
    for layer, head in model.controls.alignment_heads:
        queries, keys = decoded.queries[layer][0, head], source.layers[layer][0][0, head]
        scores.append(queries[predicting] @ keys[:frames].T * keys.size(1) ** -0.5)
    spans = _warp(_affinities(torch.stack(scores).float()).numpy(force=True))

    # Text that is given may be cut off anywhere, so the end and the timestamps do not compete.
    logits = model.decoder.logits(decoded.states[0, predicting][:-1]).float()
    log_totals = logits[:, : model.controls.end].logsumexp(1)
    probabilities = (logits.gather(1, text[:, None])[:, 0] - log_totals).exp().clamp_max(1).tolist()
    return [
        Emission(token, first, end, probability)
        for token, (first, end), probability in zip(tokens, spans, probabilities, strict=True)
    ]


def _affinities(scores: Tensor) -> Tensor:
    """How much more each frame belongs to a token than to the others: (A, U, T) to (U, T)."""
    weights = scores.softmax(2)
    deviation, mean = torch.std_mean(weights, 1, correction=0, keepdim=True)
    standardised = (weights - mean) / deviation.clamp_min(1e-10)
    padded = F.pad(standardised, (SMOOTHED_FRAMES // 2,) * 2, "replicate")
    smoothed = (head.unfold(1, SMOOTHED_FRAMES, 1).median(2).values for head in padded)
    return sum(smoothed, torch.zeros_like(scores[0])) / len(scores)


def _warp(affinities: Floats) -> list[tuple[int, int]]:
    """Each token's first and end frame on the best monotonic path. The last row is the end's."""
    # State 0 takes the frames before the first token.
    by_state = np.pad(affinities, ((1, 0), (0, 0)))
    states, frames = by_state.shape
    path = best_path(
        lambda frame, band: by_state[None, band, frame].repeat(2, 0), frames, states, 2
    )
    firsts = np.searchsorted([state for state, _ in path], np.arange(1, states))
    return list(pairwise(firsts.tolist()))


def without_pauses(emissions: Sequence[Emission], spellings: Sequence[str]) -> list[Emission]:
    """Give closing punctuation no time. It attends to the pause, which is no part of its word."""
    spoken: list[Emission] = []
    for emission in emissions:
        categories = map(unicodedata.category, spellings[emission.token])
        if spoken and all(category.startswith("P") for category in categories):
            emission = emission._replace(first=spoken[-1].end, end=spoken[-1].end)
        spoken.append(emission)
    return spoken


def share_out(tokens: Sequence[int], heard: Sequence[str], spellings: list[str]) -> list[list[int]]:
    """Split a transcript between words, among the pieces of audio in which those texts were heard.

    The characters of the transcript are matched with those that were heard by their edit distance,
    and each word goes to the piece that its middle is matched with.
    """
    words: list[list[int]] = []
    texts: list[str] = []
    position = 0
    for part, count in spelled_parts(list(tokens), spellings):
        if not words or part.startswith(" ") or IS_CJK.match(part):
            words.append([])
            texts.append("")
        words[-1] += tokens[position : position + count]
        texts[-1] += part.lower()
        position += count
    heard = [f" {text.lower()}" if text else "" for text in heard]
    matches = Levenshtein.opcodes("".join(texts), "".join(heard))
    written_at = [0, *(match.src_end for match in matches)]
    heard_at = [0, *(match.dest_end for match in matches)]
    sizes = np.array(list(map(len, texts)))
    middles = np.interp(sizes.cumsum() - sizes / 2, written_at, heard_at)
    # Words before or after all that was heard go to the first or the last piece that has any.
    piece_ends = list(accumulate(map(len, heard)))
    pieces = np.searchsorted(piece_ends, np.maximum(middles, min(1, piece_ends[-1])))
    shares: list[list[int]] = [[] for _ in heard]
    for piece, word in zip(pieces.tolist(), words, strict=True):
        shares[piece] += word
    return shares
