"""The Whisper model: its networks, the windows that it takes, and the language of its prompt.

Shapes: B windows, T encoder frames, D width, L languages, V vocabulary size.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from stapes.batching.buckets import sorted_batches
from stapes.families.whisper.config import ModelSettings, WindowChoice
from stapes.families.whisper.controls import Controls
from stapes.nn.cmvn import Cmvn
from stapes.nn.speech_model import SpeechModel
from stapes.pretrained.weights import skipping_initialisation
from stapes.pretrained.whisper import Source, WhisperDecoder
from stapes.pretrained.whisper_config import WhisperConfig

TAIL_SAMPLES = 3200  # a cut window keeps 0.2 s of its padding, which tells that the speech is over
MOSTLY = 0.75  # of the weights must come from cut windows, for `decode.window=auto` to cut
NO_LANGUAGE = -1
GPU_SCALE = 16  # a GPU's batches are this many times a CPU's


class WhisperModel(SpeechModel):
    """Whisper, with a record of what fine-tuning has taught it.

    That record is in buffers, so that it follows the weights: into a checkpoint, through averaging
    and interpolation, and back to nothing if the starting model wins.

    Args:
        settings: The recipe's `model` section.
        config: The checkpoint's sizes.
        controls: Its control tokens.
        language: The token of the language that the recipe states, if it does.

    Attributes:
        learnt_cut_windows: 1 after training on cut windows, and 0 as published.
        learnt_language: The language token that it was trained with, or `NO_LANGUAGE`.
        learnt_tokens: 1 for each token (V,) of the training transcripts, which is not suppressed.
            The end token stands for an empty transcript.
    """

    learnt_cut_windows: Tensor
    learnt_language: Tensor
    learnt_tokens: Tensor

    def __init__(
        self,
        settings: ModelSettings,
        config: WhisperConfig,
        controls: Controls,
        language: int | None,
    ) -> None:
        super().__init__(settings, Cmvn.identity(1))
        self.config, self.controls, self.stated_language = config, controls, language
        with skipping_initialisation():
            self.decoder = WhisperDecoder(config, settings.encoder.gradient_checkpointing)
        self.register_buffer("learnt_cut_windows", torch.zeros(()))
        self.register_buffer("learnt_language", torch.tensor(NO_LANGUAGE))
        self.register_buffer("learnt_tokens", torch.zeros(config.vocab_size, dtype=torch.uint8))

    @property
    def language(self) -> str:
        """The code of the stated or the learnt language. Empty if it detects one, or needs none."""
        token = int(self.learnt_language) if self.stated_language is None else self.stated_language
        return next((code for code, id_ in self.controls.languages.items() if id_ == token), "")

    def suppressed(self) -> tuple[list[int], list[int]]:
        """The tokens that the publisher's search never emits, or not first, less the learnt."""
        is_learnt, controls = self.learnt_tokens.tolist(), self.controls
        never, not_first = (
            [token for token in listed if not is_learnt[token]]
            for listed in (controls.suppressed, controls.suppressed_first)
        )
        return never, not_first

    def cuts(self, window: WindowChoice) -> bool:
        """Whether that value of `decode.window` cuts the windows to their audio."""
        return window == "cut" or (window == "auto" and float(self.learnt_cut_windows) > MOSTLY)

    def window_lengths(self, waveforms: Sequence[Tensor], window: WindowChoice) -> list[int]:
        """The samples in each waveform's window. None may be longer than a full one."""
        full = self.controls.window_samples
        if self.cuts(window):
            return [min(len(waveform) + TAIL_SAMPLES, full) for waveform in waveforms]
        return [full] * len(waveforms)

    def encode_windows(
        self, waveforms: Sequence[Tensor], window: WindowChoice = "auto"
    ) -> tuple[Tensor, Tensor]:
        """Pad each waveform (samples,) to its window: the encoder's output (B, T, D), and lengths.

        The encoder takes a few windows of like length at a time. A search wants far larger batches
        than it does, and those would be much padding.
        """
        lengths, outputs = self.window_lengths(waveforms, window), dict[int, Tensor]()
        budget = self.controls.window_samples * (GPU_SCALE if waveforms[0].is_cuda else 1)
        for group in sorted_batches(np.array(lengths), budget):
            rows = group.tolist()
            longest = lengths[rows[0]]
            padded = [F.pad(waveforms[row], (0, longest - len(waveforms[row]))) for row in rows]
            hidden, frames = self(torch.stack(padded)[:, :, None], torch.tensor(lengths)[rows])
            outputs |= {row: hidden[place, : frames[place]] for place, row in enumerate(rows)}
        in_order = [outputs[row] for row in range(len(waveforms))]
        return pad_sequence(in_order, batch_first=True), torch.tensor(list(map(len, in_order)))

    def language_probabilities(self, source: Source) -> Tensor:
        """Language identification: each window's probabilities (B, L), of `controls.languages`."""
        start = self.learnt_language.new_full((source.windows, 1), self.controls.start)
        logits = self.decoder.logits(self.decoder(start, source).states[:, 0])
        return logits[:, list(self.controls.languages.values())].float().softmax(1)

    def prompts(self, source: Source) -> Tensor:
        """Each window's prompt, (B, tokens): in the stated, the learnt or the detected language."""
        known, languages = list(self.controls.languages.values()), list[int | None]()
        if self.stated_language is not None or not known:
            languages += [self.stated_language] * source.windows
        elif (learnt := int(self.learnt_language)) != NO_LANGUAGE:
            languages += [learnt] * source.windows
        else:
            languages += [known[best] for best in self.language_probabilities(source).argmax(1)]
        return self.learnt_language.new_tensor(list(map(self.controls.prompt, languages)))
