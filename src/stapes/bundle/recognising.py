"""The methods of a bundle that recognises speech."""

from functools import partial

from stapes.bundle.core import BundleCore
from stapes.bundle.searches import stream_settings
from stapes.config import build
from stapes.config.assignments import Assignment
from stapes.families.building import RecogniserBuilder
from stapes.recognition.heads import Heads
from stapes.recognition.recogniser import Recogniser
from stapes.recognition.stream import Pacing, Stream
from stapes.search.config import DecodingSettings


class RecognitionMethods(BundleCore):
    """The part of `Bundle` for ASR models."""

    def recogniser(self, decode: DecodingSettings | None = None, **changes: object) -> Recogniser:
        """Join an ASR model with its front end and its search.

        The result decodes each waveform in one pass. For files and long recordings, use
        `stapes.load`.

        Args:
            decode: A whole `decode` section to use in place of the bundle's.
            **changes: Settings of the search, which change that section or the bundle's.

        Returns:
            A torch module from waveforms at `sample_rate` to text.
        """
        self.require_output("a recogniser", "transcript")
        self.require_audio(decode := self.search_settings(decode, changes))
        recogniser = self.for_inference(decode)
        assert isinstance(recogniser, Recogniser)
        return recogniser

    def stream(
        self,
        sample_rate: int | None = None,
        pause_seconds: float = Pacing().pause_seconds,
        segment_seconds: float = Pacing().segment_seconds,
        **changes: object,
    ) -> Stream:
        """Start streaming ASR of one recording that arrives in chunks.

        Args:
            sample_rate: The rate of the audio in Hz, by default the model's.
            pause_seconds: Endpointing: a segment ends after this long without a token. 0 for never.
            segment_seconds: A segment that gets this long ends at its longest recent pause.
            **changes: Settings of the search. `chunk` is 16 encoder frames unless they or the
                bundle set it.

        Returns:
            A new `Stream`. Give it samples with `accept`, and end it with `close`.

        Raises:
            StapesError: The model was not trained for streaming.
        """
        builder, recipe = self._recogniser_builder, self.blueprint.recipe
        decode = stream_settings(recipe, changes)
        pacing = {
            "sample_rate": self.sample_rate if sample_rate is None else sample_rate,
            "pause_seconds": pause_seconds,
            "segment_seconds": segment_seconds,
        }
        return Stream(
            self.recogniser(decode),
            partial(builder.streaming_search, decode),
            self.spec.front_end,
            build(Pacing, [Assignment((key,), value, "stream") for key, value in pacing.items()]),
        )

    @property
    def heads(self) -> Heads:
        """An ASR model's CTC head and transducer, for forced alignment and exported graphs."""
        return self._recogniser_builder.heads

    @property
    def frame_seconds(self) -> float:
        """The frame shift of an ASR model's encoder output, after subsampling, in seconds."""
        hop = self.spec.front_end.hop_samples
        return self._recogniser_builder.model.factor * hop / self.sample_rate

    @property
    def _recogniser_builder(self) -> RecogniserBuilder:
        self.require_output("a recogniser", "transcript")
        assert isinstance(self.builder, RecogniserBuilder)
        return self.builder
