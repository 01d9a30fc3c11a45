"""Training an autoencoder, and in turn with it the discriminator of its latent."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stapes.batching.data import SpeechData
from stapes.batching.speech import SpeechBatch
from stapes.families.autoencoder.config import LossSettings, ModelSettings
from stapes.families.autoencoder.model import Autoencoder
from stapes.nn.padding import valid_frames
from stapes.synthesis.task import FrameTask, Source
from stapes.task import MAIN, Context, Outcome, Term, Update

DISCRIMINATOR = "discriminator"


class AutoencoderTask(FrameTask):
    model: Autoencoder
    loss: LossSettings

    def __init__(
        self, model: Autoencoder, settings: ModelSettings, loss: LossSettings, data: SpeechData
    ) -> None:
        super().__init__(model, loss, data)
        self.adversarial = bool(settings.discriminator)
        model.longest.fill_(int(self.main.source.frames[self.members].max()))

    def source(self, batch: SpeechBatch) -> Source:
        return self._voiced(batch, *self.model.encode(batch.features, batch.lengths))

    def updates(self, at: Context) -> Sequence[Update]:
        second = Update(self.discriminate, DISCRIMINATOR, name=DISCRIMINATOR)
        return [Update(self.objective), *[second] * self.adversarial]

    def objective(self, batch: SpeechBatch, context: Context) -> Outcome:
        latent, lengths = self.model.encode(batch.features, batch.lengths)
        terms = self.reconstruction(batch, self._voiced(batch, latent, lengths), context)
        if self.adversarial:
            # Any voice may be drawn, the true one too, so at best all seem equally likely.
            drawn = torch.randint(
                len(self.model.voices.weight), lengths.shape, device=latent.device
            )
            weight = self.loss.adversary.at(context.step, context.run)
            terms["confusion"] = Term(self._error(batch, latent, lengths, drawn), "frames", weight)
        return Outcome(terms)

    def discriminate(self, batch: SpeechBatch, context: Context) -> Outcome:
        with torch.no_grad():
            latent, lengths = self.model.encode(batch.features, batch.lengths)
        true = self.model.voices.numbered(self.model.voices.of(batch.utterances))
        return Outcome({DISCRIMINATOR: Term(self._error(batch, latent, lengths, true), "frames")})

    def optimized(self) -> Mapping[str, Sequence[nn.Parameter]]:
        named = list(self.model.named_parameters())
        groups = {
            MAIN: [own for name, own in named if not name.startswith(DISCRIMINATOR)],
            DISCRIMINATOR: [own for name, own in named if name.startswith(DISCRIMINATOR)],
        }
        return {name: group for name, group in groups.items() if group}

    def hidden_matrices(self) -> Sequence[nn.Parameter]:
        mixing = (
            [w for w in self.model.mixer.parameters() if w.dim() > 1] if self.model.mixer else []
        )
        encoding = self.model.listener.encoder.hidden_matrices()
        return [*encoding, *mixing, *self.model.decoder.hidden_matrices()]

    def compilable(self) -> Sequence[nn.Module]:
        return self.model.listener.encoder.compilable()

    def _voiced(self, batch: SpeechBatch, latent: Tensor, lengths: Tensor) -> Source:
        return self.model(latent, lengths, self.model.voices.of(batch.utterances)), lengths

    def _error(self, batch: SpeechBatch, latent: Tensor, lengths: Tensor, voices: Tensor) -> Tensor:
        """The discriminator's cross-entropy, with each latent frame counted as the frames in it."""
        assert self.model.discriminator
        valid = valid_frames(lengths, latent.size(1), latent.device)
        logits = self.model.discriminator(latent, valid)
        errors = F.cross_entropy(
            logits.float().mT, voices[:, None].expand_as(valid), reduction="none"
        )
        return ((errors * valid).sum(1) * (batch.lengths / lengths).to(errors)).sum()
