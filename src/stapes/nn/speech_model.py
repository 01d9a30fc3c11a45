"""The part that all ASR models share: CMVN, frame stacking and the encoder."""

from torch import Tensor, nn

from stapes.nn.cmvn import Cmvn
from stapes.nn.config import SpeechModelSettings
from stapes.nn.splice import Splice


class SpeechModel(nn.Module):
    """Maps raw features to the encoder's output.

    A family adds its heads (a CTC layer, a decoder, a joiner) as attributes, in a subclass's
    `__init__` or on an instance, so that they are trained and saved with it. There is no method to
    override: `forward` must go on returning the encoder's output, which the searches take.

    Args:
        settings: The recipe's `model` section.
        cmvn: The normalisation, from `Materials.cmvn`. Its size is the number of feature bins.

    Attributes:
        encoder: The `Encoder`. Heads take inputs of size `encoder.width`.
        new_layers: Any layers between a pretrained encoder and the heads.
        factor: The total subsampling factor: feature frames for each encoder frame.
    """

    def __init__(self, settings: SpeechModelSettings, cmvn: Cmvn) -> None:
        super().__init__()
        self.cmvn = cmvn
        self.splice = Splice(settings.splice)
        bins = len(cmvn.mean) * settings.splice.width
        self.encoder = settings.encoder.build(bins)
        self.new_layers = settings.encoder.build_new_layers(self.encoder.width)
        self.factor = self.encoder.factor * settings.splice.every

    def forward(
        self, features: Tensor, lengths: Tensor, chunk: int = 0, left_chunks: int = -1
    ) -> tuple[Tensor, Tensor]:
        """Normalise, stack and encode a batch.

        Args:
            features: Padded features before CMVN, (B, frames, bins).
            lengths: Frames in each utterance, (B,).
            chunk: The chunk size for attention, in encoder frames; 0 for full context.
            left_chunks: Earlier chunks that attention also sees; -1 for all.

        Returns:
            The encoder's output (B, T, encoder.width) and its lengths (B,).
        """
        features, lengths = self.splice(self.cmvn(features, lengths), lengths)
        hidden, lengths = self.encoder(features, lengths, chunk, left_chunks)
        if self.new_layers is not None:
            hidden = self.new_layers(hidden, lengths)
        return hidden, lengths

    def layer_outputs(self, features: Tensor, lengths: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Like `forward` with full context, but return every encoder layer's output and lengths."""
        return self.encoder.layer_outputs(*self.splice(self.cmvn(features, lengths), lengths))
