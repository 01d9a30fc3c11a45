"""ASR inference, from waveform to text, in the subset of Python that TorchScript compiles."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional as F

from stapes.audio.config import FrontEndSettings
from stapes.audio.front_end import build_front_end
from stapes.audio.waveforms import mono
from stapes.nn.cmvn import standardise_each
from stapes.nn.inference import InferenceModel
from stapes.nn.speech_model import SpeechModel
from stapes.search.config import SearchSettings
from stapes.search.hypotheses import best_texts
from stapes.text.spelling import spell


class Listener(InferenceModel):
    """An inference model that takes speech, and computes its own features.

    Waveforms are floats in [-1, 1] at `sample_rate`, as (samples,) or (channels, samples).
    """

    def __init__(self, features: FrontEndSettings, scope: str) -> None:
        super().__init__()
        self.features, self.sample_rate = build_front_end(features), features.sample_rate
        self.per_speaker = scope == "speaker"  # the model expects per-speaker CMVN to be done

    def features_of(self, waveforms: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Padded features (batch, frames, bins) of the waveforms, and their lengths (batch,)."""
        features, lengths = self.features([mono(waveform) for waveform in waveforms])
        if self.per_speaker:  # the utterance's statistics stand in for its speaker's
            features = standardise_each(features, lengths)
        return features, lengths


class Recogniser(Listener):
    """An ASR model ready for inference: feature extraction, encoder, search and detokenization.

    Most families use it as it is, with their own `search`. One that carries context between
    utterances overrides `conversation_state_size` and `nbest_in_turn`.

    Args:
        features: The front end that the model was trained with.
        model: The trained model.
        search: A module that maps the encoder's output (B, T, D) and its lengths (B,) to a list of
            hypotheses for each utterance, best first.
        spellings: The text of each token, by its id.
        decode: The recipe's `decode` section, for `chunk`, `left_chunks` and `nbest`.
    """

    def __init__(
        self,
        features: FrontEndSettings,
        model: SpeechModel,
        search: nn.Module,
        spellings: Sequence[str],
        decode: SearchSettings,
    ) -> None:
        super().__init__(features, model.cmvn.scope)
        self.model, self.search, self.spellings = model, search, list(spellings)
        self.chunk, self.left_chunks, self.listed = decode.chunk, decode.left_chunks, decode.nbest
        self.state_size = self.conversation_state_size()

    def conversation_state_size(self) -> int:
        """The size of the state that an utterance passes to the next; 0 if there is none."""
        return 0

    def exported_methods(self) -> list[str]:
        return ["transcribe", "transcribe_features", "nbest"]

    def forward(self, waveform: Tensor) -> str:
        """Transcribe one waveform."""
        return self.transcribe([waveform])[0]

    def transcribe(self, waveforms: list[Tensor]) -> list[str]:
        """The best transcript of each waveform."""
        return [texts[0][0] for texts in self.nbest(waveforms)]

    def nbest(self, waveforms: list[Tensor]) -> list[list[tuple[str, float]]]:
        """For each waveform, up to `decode.nbest` different texts with their scores, best first."""
        if len(waveforms) == 0:
            nothing: list[list[tuple[str, float]]] = []  # TorchScript needs the annotation
            return nothing
        features, lengths = self.features_of(waveforms)
        return self.nbest_of_features(features, lengths)

    def transcribe_features(self, features: Tensor, lengths: Tensor) -> list[str]:
        """The best transcript of each utterance, from features as `nbest_of_features` takes."""
        return [texts[0][0] for texts in self.nbest_of_features(features, lengths)]

    def nbest_of_features(self, features: Tensor, lengths: Tensor) -> list[list[tuple[str, float]]]:
        """Like `nbest`, from features.

        Args:
            features: Padded features before CMVN, (batch, frames, bins). If `per_speaker` is true,
                the caller must normalise them.
            lengths: Frames in each utterance, (batch,). One with no frames gets an empty text.
        """
        nbest_lists = [[("", 0.0)] for _ in range(features.size(0))]
        nonempty = lengths.nonzero()[:, 0]  # the others are shorter than one frame
        rows: list[int] = nonempty.tolist()
        if len(rows) > 0:
            hidden, hidden_lengths = self.model(
                features[nonempty], lengths[nonempty], self.chunk, self.left_chunks
            )
            for position, hypotheses in enumerate(self.search(hidden, hidden_lengths)):
                nbest_lists[rows[position]] = best_texts(hypotheses, self.spellings, self.listed)
        return nbest_lists

    def nbest_in_turn(
        self, features: Tensor, lengths: Tensor, state: Tensor
    ) -> tuple[list[list[tuple[str, float]]], Tensor]:
        """Like `nbest_of_features`, for the next utterance of each of several conversations.

        `state` (batch, state_size) comes from each conversation's previous utterance, and is zeros
        at its start. Returns the n-best lists and the next state.
        """
        return self.nbest_of_features(features, lengths), state

    def spell(self, tokens: list[int]) -> str:
        """Detokenize: the text of these token ids."""
        return spell(tokens, self.spellings)


def audible(features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """Give every utterance at least one frame, of padding if need be, so that it can be encoded."""
    return F.pad(features, (0, 0, 0, int(features.size(1) == 0))), lengths.clamp_min(1)
