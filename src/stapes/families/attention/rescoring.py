"""Two passes (Yao et al., 2021): CTC's prefix beam proposes, and the decoders rank."""

from torch import Tensor, nn

from stapes.families.attention.model import AttentionModel
from stapes.nn.sentences import reversed_sentences, sentence_scores
from stapes.search.ctc import CtcPrefixBeam
from stapes.search.hypotheses import Hypothesis, ranked


class Rescoring(nn.Module):
    def __init__(
        self, model: AttentionModel, first: CtcPrefixBeam, ctc_weight: float, reverse_weight: float
    ) -> None:
        super().__init__()
        self.first, self.decoder = first, model.decoder
        self.reverse_decoder = model.reverse_decoder if reverse_weight else None
        self.ctc_weight, self.reverse_weight = float(ctc_weight), float(reverse_weight)

    def forward(
        self, hidden: Tensor, lengths: Tensor, state: Tensor | None = None
    ) -> list[list[Hypothesis]]:
        tokens, ctc = self.first.search(hidden, lengths)
        sentences = tokens.flatten(0, 1)
        decoders = sentence_scores(self.decoder(sentences, hidden, lengths, state), sentences)
        if self.reverse_decoder is not None:
            sentences = reversed_sentences(sentences)
            backwards = sentence_scores(self.reverse_decoder(sentences, hidden, lengths), sentences)
            decoders = decoders.lerp(backwards, self.reverse_weight)
        scores = decoders.view_as(ctc).lerp(ctc, self.ctc_weight) + self.first.guide.total(tokens)
        return ranked(tokens, scores.masked_fill(~ctc.isfinite(), float("-inf")))
