"""Training a speech autoencoder, in alternation with the discriminator of its latent."""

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
    """Trains reconstruction. With a discriminator, each step has a second update for that."""

    model: Autoencoder
    loss: LossSettings

    def __init__(
        self, model: Autoencoder, settings: ModelSettings, loss: LossSettings, data: SpeechData
    ) -> None:
        super().__init__(model, loss, data)
        self.adversarial = bool(settings.discriminator)
        model.longest.fill_(int(self.main.source.frames[self.members].max()))

    def source(self, batch: SpeechBatch) -> Source:
        return self._with_voices(batch, *self.model.encode(batch.features, batch.lengths))

    def updates(self, at: Context) -> Sequence[Update[SpeechBatch]]:
        updates = [Update(self.objective)]
        if self.adversarial:
            updates.append(Update(self.discriminate, DISCRIMINATOR, name=DISCRIMINATOR))
        return updates

    def objective(self, batch: SpeechBatch, context: Context) -> Outcome:
        latent, lengths = self.model.encode(batch.features, batch.lengths)
        terms = self.reconstruction(batch, self._with_voices(batch, latent, lengths), context)
        if self.adversarial:
            # The target is a random voice, the true one included, so the loss is lowest when the
            # discriminator finds all voices equally likely.
            random_voices = torch.randint(
                len(self.model.voices.weight), lengths.shape, device=latent.device
            )
            weight = self.loss.adversary.at(context.step, context.run)
            terms["confusion"] = Term(
                self._discriminator_loss(batch, latent, lengths, random_voices), "frames", weight
            )
        return Outcome(terms)

    def discriminate(self, batch: SpeechBatch, context: Context) -> Outcome:
        """The discriminator's objective: predict the true voice from a fixed latent."""
        with torch.no_grad():
            latent, lengths = self.model.encode(batch.features, batch.lengths)
        true_voices = self.model.voices.numbered(self.model.voices.of(batch.utterances))
        return Outcome(
            {
                DISCRIMINATOR: Term(
                    self._discriminator_loss(batch, latent, lengths, true_voices), "frames"
                )
            }
        )

    def optimized(self) -> Mapping[str, Sequence[nn.Parameter]]:
        named = list(self.model.named_parameters())
        groups = {
            MAIN: [weight for name, weight in named if not name.startswith(DISCRIMINATOR)],
            DISCRIMINATOR: [weight for name, weight in named if name.startswith(DISCRIMINATOR)],
        }
        return {name: group for name, group in groups.items() if group}

    def hidden_matrices(self) -> Sequence[nn.Parameter]:
        in_mixer = (
            [w for w in self.model.mixer.parameters() if w.dim() > 1] if self.model.mixer else []
        )
        in_encoder = self.model.listener.encoder.hidden_matrices()
        return [*in_encoder, *in_mixer, *self.model.decoder.hidden_matrices()]

    def compilable(self) -> Sequence[nn.Module]:
        return self.model.listener.encoder.compilable()

    def _with_voices(self, batch: SpeechBatch, latent: Tensor, lengths: Tensor) -> Source:
        return self.model(latent, lengths, self.model.voices.of(batch.utterances)), lengths

    def _discriminator_loss(
        self, batch: SpeechBatch, latent: Tensor, lengths: Tensor, voices: Tensor
    ) -> Tensor:
        """The summed cross-entropy. A latent frame counts as the input frames that it spans."""
        assert self.model.discriminator
        valid = valid_frames(lengths, latent.size(1), latent.device)
        logits = self.model.discriminator(latent, valid)
        labels = voices[:, None].expand_as(valid).flatten()
        losses = F.cross_entropy(logits.float().flatten(0, 1), labels, reduction="none")
        spans = (batch.lengths / lengths).to(losses, non_blocking=True)
        return ((losses.view_as(valid) * valid).sum(1) * spans).sum()
