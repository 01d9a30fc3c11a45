"""The contract of an ASR model that times its tokens without a CTC head or a transducer."""

from abc import abstractmethod
from collections.abc import Sequence

from torch import Tensor

from stapes.recognition.recogniser import Recogniser
from stapes.recognition.words import Emission


class AligningRecogniser(Recogniser):
    """A recogniser that finds its tokens' frames itself, as by a decoder's attention.

    Its methods take mono waveforms (samples,) of at most `longest_seconds`.
    """

    longest_seconds: float

    @abstractmethod
    def transcribe_with_frames(self, waveforms: Sequence[Tensor]) -> list[list[Emission]]:
        """The best hypothesis of each waveform, with its tokens' encoder frames."""

    @abstractmethod
    def align(self, waveforms: Sequence[Tensor], tokens: Sequence[int]) -> list[Emission] | None:
        """Force-align a transcript with a recording's pieces. None if it does not fit them.

        The frames are counted on through the pieces, each of which has `frames_in` of them.
        """

    def frames_in(self, waveform: Tensor) -> int:
        """The number of encoder frames that a waveform lasts."""
        _, lengths = self.features_of([waveform])
        return int(self.model.encoder.output_lengths(lengths))
