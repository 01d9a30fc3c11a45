"""Whisper ready for inference: from waveforms of any length to text and its times."""

from collections.abc import Iterator, Sequence
from itertools import islice
from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from stapes.audio.config import FrontEndSettings
from stapes.audio.pauses import is_steady, split_at_pauses
from stapes.batching.buckets import sorted_batches
from stapes.families.whisper.config import DecodeSettings
from stapes.families.whisper.model import GPU_SCALE, WhisperModel
from stapes.families.whisper.search import WhisperSearch
from stapes.families.whisper.timing import share_out, time_tokens, without_pauses
from stapes.pretrained.whisper import Source
from stapes.pretrained.whisper_config import FRAME_SAMPLES
from stapes.recognition.aligning import AligningRecogniser
from stapes.recognition.words import Emission
from stapes.search.hypotheses import Hypothesis, best_texts

SOURCE_BYTES = 400_000_000  # of the cross-attention's keys and values in one search, on a CPU
MOST_HYPOTHESES = 128  # in one search: each has a score for every token


class WhisperRecogniser(AligningRecogniser):
    """A waveform that is longer than a window is transcribed in pieces, cut at its pauses."""

    model: WhisperModel
    search: WhisperSearch

    def __init__(
        self,
        features: FrontEndSettings,
        model: WhisperModel,
        search: WhisperSearch,
        spellings: Sequence[str],
        decode: DecodeSettings,
    ) -> None:
        super().__init__(features, model, search, spellings, decode)
        self.window = decode.window
        self.longest_seconds = model.controls.window_samples / self.sample_rate

    @torch.no_grad()
    def nbest_of_features(self, features: Tensor, lengths: Tensor) -> list[list[tuple[str, float]]]:
        sizes = lengths.tolist()
        pieces = [self._pieces(row[:size, 0]) for row, size in zip(features, sizes, strict=True)]
        windows, found = [piece for own in pieces for piece in own], dict[int, list[Hypothesis]]()
        for rows, source, prompts, frames in self._batches(windows):
            found |= zip(rows, self.search.search(source, prompts, frames), strict=True)
        texts = (best_texts(found[row], self.spellings, self.listed) for row in range(len(windows)))
        return [_joined(list(islice(texts, len(own)))) for own in pieces]

    @torch.no_grad()
    def transcribe_with_frames(self, waveforms: Sequence[Tensor]) -> list[list[Emission]]:
        emissions = {}
        for rows, source, prompts, frames in self._batches(waveforms):
            for place, (best, *_) in enumerate(self.search.search(source, prompts, frames)):
                row = rows[place]
                emissions[row] = self._time(source, prompts, place, best.tokens, waveforms[row])
        return [emissions[row] for row in range(len(waveforms))]

    @torch.no_grad()
    def align(self, waveforms: Sequence[Tensor], tokens: Sequence[int]) -> list[Emission] | None:
        shares = [list(tokens)]
        if tokens and len(waveforms) > 1:  # what is heard in each piece tells which words it has
            rate = self.sample_rate
            heard = ["" if is_steady(w.numpy(force=True), rate) else self(w) for w in waveforms]
            shares = share_out(tokens, heard, self.spellings)
        emissions, offset = list[Emission](), 0
        for waveform, share in zip(waveforms, shares, strict=False):
            frames = self.frames_in(waveform)
            if len(share) > min(frames - 1, self.model.controls.most_text_tokens):
                return None
            for _, source, prompts, _ in self._batches([waveform] if share else []):
                emissions += (
                    Emission(token, offset + first, offset + end, probability)
                    for token, first, end, probability in self._time(
                        source, prompts, 0, share, waveform
                    )
                )
            offset += frames
        return emissions

    def _time(
        self, source: Source, prompts: Tensor, place: int, tokens: Sequence[int], waveform: Tensor
    ) -> list[Emission]:
        """The frames of the tokens of one window of a batch."""
        alone = source.only(prompts.new_tensor([place]))
        emissions = time_tokens(self.model, alone, prompts[place], tokens, self.frames_in(waveform))
        return without_pauses(emissions, self.spellings)

    def _pieces(self, waveform: Tensor) -> list[Tensor]:
        if len(waveform) <= self.model.controls.window_samples:
            return [waveform] if len(waveform) else []
        pieces = split_at_pauses(
            [waveform.numpy(force=True)], self.sample_rate, self.longest_seconds
        )
        return [waveform[start : start + len(samples)] for start, samples in pieces]

    def _batches(
        self, waveforms: Sequence[Tensor]
    ) -> Iterator[tuple[list[int], Source, Tensor, Tensor]]:
        """Encode windows in batches that fit in memory: their indices, source, prompts, frames."""
        if not waveforms:
            return
        model, device = self.model, self.model.learnt_tokens.device
        scale = GPU_SCALE if device.type == "cuda" else 1
        bytes_in_frame = 2 * 4 * model.config.decoder_layers * model.config.d_model
        budget = scale * SOURCE_BYTES // bytes_in_frame * FRAME_SAMPLES
        lengths = np.array(model.window_lengths(waveforms, self.window))
        for group in sorted_batches(lengths, budget, max(1, MOST_HYPOTHESES // self.search.beam)):
            rows = group.tolist()
            hidden, frames = model.encode_windows(
                [waveforms[r].to(device) for r in rows], self.window
            )
            source = model.decoder.read(hidden, frames)
            yield rows, source, model.prompts(source), frames


def _joined(pieces: Sequence[list[tuple[str, float]]]) -> list[tuple[str, float]]:
    """A waveform's n-best list, from those of its pieces. Of several, only the best are joined."""
    if len(pieces) <= 1:
        return pieces[0] if pieces else [("", 0.0)]
    texts, scores = zip(*(nbest[0] for nbest in pieces), strict=True)
    return [(" ".join(filter(None, texts)), fmean(scores))]
