"""The methods of a bundle whose output is audio."""

from collections.abc import Iterable, Iterator

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from stapes.audio.samples import Samples
from stapes.audio.waveforms import checked_waveform
from stapes.bundle.core import BundleCore
from stapes.nn.inference import Enhancer, SpeechGenerator
from stapes.synthesis.recordings import Speech, converted, spoken
from stapes.synthesis.script import PARAGRAPH_PAUSE, SENTENCE_PAUSE, Script, script_of, with_pauses
from stapes.synthesis.voices import checked_voice


class AudioMethods(BundleCore):
    """The part of `Bundle` for TTS models, autoencoders, vocoders and denoisers."""

    def synthesize(
        self,
        text: str,
        voice: str = "",
        *,
        sentence_pause: float = SENTENCE_PAUSE,
        paragraph_pause: float = PARAGRAPH_PAUSE,
        **changes: object,
    ) -> Speech:
        """Speak a text with a text-to-speech (TTS) model.

        Args:
            text: What to say. It may have any length, and is spoken a sentence at a time.
            voice: The name of a speaker or an accent, if the model has several.
            sentence_pause: Seconds of silence between sentences.
            paragraph_pause: Seconds of silence between paragraphs, which empty lines divide.
            **changes: Settings of the `decode` section, such as `speed=1.2` or `seed=1`.

        Returns:
            A float32 NumPy array shaped (samples,), at `sample_rate`. Its attribute `cut_off` is
            true if the decoder did not stop by itself, and was stopped at `decode.max_ratio`.

        Raises:
            StapesError: The text has no words, or has characters or words that the tokenizer
                lacks, or the voice is unknown.
        """
        synthesizer = self.synthesizer(**changes)
        pieces = with_pauses(self.script(text, synthesizer), sentence_pause, paragraph_pause)
        return Speech.joined(spoken(synthesizer, pieces, checked_voice(voice, synthesizer)))

    def convert(self, waveform: ArrayLike | Tensor, voice: str = "", **changes: object) -> Speech:
        """Resynthesise speech with an autoencoder (voice conversion) or a vocoder.

        Args:
            waveform: Floating-point samples in [-1, 1] at `sample_rate`, shaped (samples,) or
                (channels, samples). Channels are downmixed, and long audio is cut at its pauses.
            voice: The name of the target speaker or accent, if the model has several.
            **changes: Settings of the `decode` section, such as `seed=1`.

        Returns:
            A float32 NumPy array shaped (samples,), at `sample_rate`, with `cut_off` as for
            `synthesize`.
        """
        converter, blocks = self.converter(**changes), [checked_waveform(waveform).numpy()]
        return Speech.joined(self.conversion(blocks, voice, converter))

    @torch.inference_mode()
    def denoise(self, waveform: ArrayLike | Tensor) -> Samples:
        """Remove noise with a speech enhancement model.

        Args:
            waveform: Floating-point samples in [-1, 1] at `sample_rate`, shaped (samples,) or
                (channels, samples). Channels are downmixed.

        Returns:
            The enhanced audio, as a float32 NumPy array shaped (samples,), of the same length.
        """
        return self.enhancer()(checked_waveform(waveform)).cpu().numpy()

    def synthesizer(self, **changes: object) -> SpeechGenerator[list[int]]:
        """Return the TTS model as a module from one sentence's tokens to its waveform."""
        self._require(self.spec.output == "speech" and self.spec.input == "text", "a TTS model")
        generator = self.for_inference(**changes)
        assert isinstance(generator, SpeechGenerator)
        return generator

    def converter(self, **changes: object) -> SpeechGenerator[Tensor]:
        """Return the autoencoder or vocoder as a module from one waveform to another."""
        converts = self.spec.output == "speech" and self.spec.input != "text"
        self._require(converts, "an autoencoder or a vocoder")
        generator = self.for_inference(**changes)
        assert isinstance(generator, SpeechGenerator)
        return generator

    def enhancer(self) -> Enhancer:
        """Return the denoiser as a module from a noisy waveform to a clean one."""
        self.require_output("a denoiser", "clean_speech")
        enhancer = self.for_inference()
        assert isinstance(enhancer, Enhancer)
        return enhancer

    def script(
        self, text: str, synthesizer: SpeechGenerator[list[int]], place: str = "the text"
    ) -> Script:
        """Check a whole text, and write it as the model will speak it.

        Args:
            text: What to say.
            synthesizer: The result of `Bundle.synthesizer`.
            place: What error messages call the text, such as its file and line.

        Returns:
            The paragraphs, each a list of sentences, each a list of pieces with their tokens.
        """
        settings, tokenizer = self.blueprint.recipe.prepare.text, self.blueprint.tokenizer
        return script_of(text, settings, tokenizer, synthesizer.longest_input, place)

    def conversion(
        self, blocks: Iterable[Samples], voice: str, converter: SpeechGenerator[Tensor]
    ) -> Iterator[Speech]:
        """Convert a recording of any length lazily, in pieces that are cut at its pauses.

        Args:
            blocks: Consecutive blocks of mono samples at `sample_rate`.
            voice: The name of the target speaker or accent, or an empty string.
            converter: The result of `Bundle.converter`.

        Returns:
            The converted samples of each piece, at `sample_rate`.
        """
        longest = converter.longest_input * self.spec.front_end.hop_ms / 1000
        return converted(converter, blocks, checked_voice(voice, converter), longest)
