import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stapes.families.building import RecogniserBuilder
from stapes.nn.encoders.base import Encoder
from stapes.nn.padding import valid_frames
from stapes.nn.speech_model import SpeechModel
from stapes.recognition.heads import Heads
from stapes.recognition.task import RecognitionTask
from stapes.search.ctc import CtcGreedy


class SampleEncoder(Encoder):
    """Each frame's log spectrum, and two convolutions over time."""

    def __init__(self, input_size, settings):
        super().__init__()
        assert input_size == 1
        self.width, self.factor = settings.width, settings.hop
        self.norm = nn.LayerNorm(bins := settings.hop // 2 + 1)
        self.first = nn.Conv1d(bins, self.width, 5, padding=2)
        self.second = nn.Conv1d(self.width, self.width, 5, padding=2)

    def layer_outputs(self, features: Tensor, lengths: Tensor) -> list[tuple[Tensor, Tensor]]:
        samples = F.pad(features[:, :, 0], (0, -features.size(1) % self.factor))
        spectra = torch.fft.rfft(samples.view(samples.size(0), -1, self.factor)).abs()
        lengths = self.output_lengths(lengths)
        valid = valid_frames(lengths, spectra.size(1), spectra.device)[:, None]
        hidden = self.norm((spectra + 1e-3).log()).mT * valid
        hidden = self.second(self.first(hidden).relu() * valid).relu()
        return [(hidden.mT, lengths)]


class UnscriptableHead(nn.Linear):
    def forward(self, hidden):
        return (lambda: F.linear(hidden, self.weight, self.bias))()


class Task(RecognitionTask):
    def terms(self, batch, step):
        return self.ctc_terms(self.model.ctc, batch, 1)


class Builder(RecogniserBuilder):
    def __init__(self, family, materials):
        model = SpeechModel(family.model, materials.cmvn)
        head = nn.Linear if family.export_formats else UnscriptableHead
        model.ctc = head(model.encoder.width, len(materials.tokenizer))
        super().__init__(model, Heads(model.ctc), materials)
        self.family = family

    def task(self, corpus, named):
        family, greedy = self.family, CtcGreedy(self.model.ctc, blank_id=self.tokenizer.blank_id)
        data = corpus.utterances(family.batch)
        return Task(self.model, family.loss, data, family.fewest_frames, greedy)
