"""Whisper's batched greedy and beam search, for text without timestamps.

Shapes: B windows, K hypotheses in the beam, T encoder frames, U tokens, D width, V vocabulary size.
"""

import logging
import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from stapes.families.whisper.config import DecodeSettings
from stapes.families.whisper.model import WhisperModel
from stapes.nn.sentences import padded
from stapes.pretrained.whisper import Source
from stapes.search.fusion import FusionScorer
from stapes.search.hypotheses import Hypothesis, gather_parents, initial_scores

log = logging.getLogger(__name__)

LOOP_COPIES = 4  # a phrase that comes fewer times in a row is no loop
SPARE_TOKENS = 16  # a window's text has at most this many tokens more than it has frames
UNSURE_SCORE = -1.0  # below this mean log-probability, the no-speech token is believed
DONE_SHARE = 0.2  # once this share of a batch is done, it is worth copying the rest without them


class WhisperSearch(nn.Module):
    """Beam search, which is greedy with a beam of 1. A score is the mean over the tokens and EOS.

    A hypothesis that ends leaves the beam. A window is done when K have ended, and none in the beam
    has a better mean so far than the worst of those K.

    Args:
        model: The model.
        decode: The recipe's `decode` section.
        fusion: Hotwords and the language model.
        spellings: The text of each token. Of those that have none, only the end is ever emitted.
    """

    is_silent: Tensor

    def __init__(
        self,
        model: WhisperModel,
        decode: DecodeSettings,
        fusion: FusionScorer,
        spellings: Sequence[str],
    ) -> None:
        super().__init__()
        self.model, self.fusion, self.end = model, fusion, model.controls.end
        self.beam, self.loop_tokens = decode.beam, decode.loop_tokens
        self.no_speech = decode.no_speech
        is_silent = torch.tensor([not spelling for spelling in spellings])
        self.register_buffer("is_silent", is_silent, persistent=False)

    def forward(self, hidden: Tensor, lengths: Tensor) -> list[list[Hypothesis]]:
        """Each window's n-best list, from the encoder's output (B, T, D) and its lengths (B,)."""
        source = self.model.decoder.read(hidden, lengths)
        return self.search(source, self.model.prompts(source), lengths)

    def search(self, source: Source, prompts: Tensor, lengths: Tensor) -> list[list[Hypothesis]]:
        """The same, from what the decoder attends to and the prompts (B, tokens)."""
        decoder, fusion, beam, end = self.model.decoder, self.fusion, self.beam, self.end
        room, device = self.model.controls.most_tokens - prompts.size(1), prompts.device
        limits = (lengths + SPARE_TOKENS).clamp_max(room).tolist()
        banned, banned_first = self._banned()
        ended: list[list[Hypothesis]] = [[] for _ in prompts]

        windows = list(range(len(prompts)))  # the window of each row of the tensors below
        sums, fusion_state = (
            initial_scores(len(windows), beam, device),
            fusion.start(len(windows), beam, device),
        )
        tokens = prompts.new_zeros(len(windows), beam, 0)
        states, cache, _ = decoder(prompts.repeat_interleave(beam, 0), source)
        seem_silent = self._seem_silent(states[::beam, 0])
        while True:
            steps = decoder.logits(states[:, -1]).float().log_softmax(1).unflatten(0, (-1, beam))
            steps.index_fill_(2, banned if tokens.size(2) else banned_first, -math.inf)
            if fusion.active:
                steps += fusion(fusion_state, end)
                steps[:, :, end] += fusion.final_scores(fusion_state)
            ending_sums = sums + steps[:, :, end]
            steps[:, :, end] = -math.inf

            # A hypothesis that loops, or has reached its limit, can only end.
            texts = [[self._without_loop(text) for text in row] for row in tokens.tolist()]
            length = tokens.size(2)
            must_end = [
                [len(text) < length or length == limits[window] for text in row]
                for window, row in zip(windows, texts, strict=True)
            ]
            sums = sums.masked_fill(torch.tensor(must_end, device=device), -math.inf)
            sums, parent, token = _best_candidates(steps, sums)

            # An end counts only if it is among the K best candidates.
            least = torch.cat([sums, ending_sums], 1).topk(beam).values[:, -1:]
            for row, place in ((ending_sums >= least) & ending_sums.isfinite()).nonzero().tolist():
                text = texts[row][place]
                mean = float(ending_sums[row, place]) / (len(text) + 1)
                ended[windows[row]].append(Hypothesis(text, mean))
            best_means = (sums[:, 0] / (length + 1)).tolist()
            going = [
                self._goes_on(ended[w], best) for w, best in zip(windows, best_means, strict=True)
            ]
            if not any(going):
                return [
                    self._ranked(*window, room) for window in zip(ended, seem_silent, strict=True)
                ]

            tokens = torch.cat([gather_parents(tokens, parent), token[:, :, None]], 2)
            fusion_state = fusion.advance(fusion_state, parent, token, end)
            origins = parent + beam * torch.arange(len(windows), device=device)[:, None]
            goes_on = torch.tensor(going, device=device)
            sums = sums.masked_fill(~goes_on[:, None], -math.inf)
            if is_shrinking := going.count(False) >= DONE_SHARE * len(going):
                rows = goes_on.nonzero()[:, 0]
                windows, source = [windows[row] for row in rows.tolist()], source.only(rows)
                sums, tokens, origins = sums[rows], tokens[rows], origins[rows]
                fusion_state = [part[rows] for part in fusion_state]
            if is_shrinking or beam > 1:
                cache = [
                    (keys[origins.flatten()], values[origins.flatten()]) for keys, values in cache
                ]
            states, cache, _ = decoder(tokens[:, :, -1].reshape(-1, 1), source, cache)

    def _seem_silent(self, after_start: Tensor) -> list[bool]:
        """Whether each window's state (B, D) after the start token says that it has no speech."""
        probabilities = self.model.decoder.logits(after_start).float().softmax(1)
        return (probabilities[:, self.model.controls.no_speech] > self.no_speech).tolist()

    def _banned(self) -> tuple[Tensor, Tensor]:
        """The ids that are never emitted, and those that are not emitted first.

        The publisher's lists do not apply to tokens of the training transcripts, or of hotwords.
        """
        controls, device = self.model.controls, self.model.learnt_tokens.device
        is_wanted = self.model.learnt_tokens.bool() | (self.fusion.hotwords.columns.to(device) > 0)
        ids, is_silent = torch.arange(len(is_wanted), device=device), self.is_silent.to(device)
        never, not_first = (
            torch.isin(ids, ids.new_tensor(listed)) & ~is_wanted
            for listed in (controls.suppressed, controls.suppressed_first)
        )
        never = (never | is_silent) & (ids != self.end)
        return ids[never], ids[never | not_first]

    def _without_loop(self, tokens: list[int]) -> list[int]:
        """If the tokens end in a loop, those up to the end of its first copy. Otherwise all."""
        if not 0 < self.loop_tokens <= len(tokens):
            return tokens
        for period in range(1, len(tokens) // LOOP_COPIES + 1):
            span = max(self.loop_tokens, LOOP_COPIES * period)
            if (
                tokens[-1] == tokens[-1 - period]
                and tokens[-span:-period] == tokens[period - span :]
            ):
                return tokens[: len(tokens) - span + period]
        return tokens

    def _goes_on(self, ended: Sequence[Hypothesis], best_mean: float) -> bool:
        """Whether a window's search continues, given the best mean score in its beam."""
        scores = sorted((hypothesis.score for hypothesis in ended), reverse=True)
        return best_mean > (scores[self.beam - 1] if len(scores) >= self.beam else -math.inf)

    def _ranked(
        self, ended: Sequence[Hypothesis], seems_silent: bool, room: int
    ) -> list[Hypothesis]:
        """The n-best list of a window's hypotheses, after any rescoring by the language model."""
        if not ended:  # the model's outputs are not finite
            return [Hypothesis([], math.nan)]
        if seems_silent and (best := max(score for _, score in ended)) < UNSURE_SCORE:
            return [Hypothesis([], best)]
        if self.fusion.lm is not None and not self.fusion.shallow_fusion:
            texts = padded([text for text, _ in ended], self.end).to(self.is_silent.device)
            gains = self.fusion.lm_scores(texts[None], self.end)[0].tolist()
            ended = [
                Hypothesis(text, score + gain / (len(text) + 1))
                for (text, score), gain in zip(ended, gains, strict=True)
            ]
        nbest = sorted(ended, key=lambda hypothesis: -hypothesis.score)[: self.beam]
        if len(nbest[0].tokens) == room:
            log.warning(
                "A text reached the %d tokens that Whisper's decoder holds, and may lack its end. "
                "Give the model shorter pieces of audio.",
                room,
            )
        return nbest


def _best_candidates(steps: Tensor, sums: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The next beam's sums, parents and tokens (B, K), from the tokens' scores (B, K, V)."""
    beam = sums.size(1)
    best_steps, tokens = steps.max(2, keepdim=True) if beam == 1 else steps.topk(beam)
    sums, chosen = (sums[:, :, None] + best_steps).flatten(1).topk(beam)
    return sums, chosen // beam, tokens.flatten(1).gather(1, chosen)
