"""The front end, CMVN and encoder of one of our own bundles, as a pretrained encoder.

Shapes: B utterances, S samples, F feature frames, T encoder frames.
"""

from bisect import bisect_left
from functools import cache
from pathlib import Path
from typing import NamedTuple

import torch
from pydantic import BaseModel, JsonValue
from torch import Tensor, nn
from torch.nn import functional as F

from stapes.audio.cmvn import Moments, MomentsJson
from stapes.audio.config import FeatureSettings
from stapes.audio.front_end import build_front_end
from stapes.config import build_stored, stored_section
from stapes.config.assignments import Assignment
from stapes.errors import StapesError
from stapes.nn.cmvn import Cmvn
from stapes.nn.config import SpeechModelSettings
from stapes.nn.encoders.base import Encoder
from stapes.nn.layers import Dropout
from stapes.nn.regularisers import SharedDropout
from stapes.nn.splice import Splice
from stapes.pretrained.base import Base
from stapes.pretrained.config import PretrainedEncoderSettings
from stapes.pretrained.encoder import PretrainedEncoder
from stapes.pretrained.hub import CONFIG
from stapes.pretrained.weights import PublishedWeights


class _Statistics(BaseModel):
    frame_num: int
    mean_stat: list[float]
    var_stat: list[float]
    scope: str = "global"
    utterance_mean: bool = False

    def build(self) -> Cmvn:
        sums = MomentsJson(
            frame_num=self.frame_num, mean_stat=self.mean_stat, var_stat=self.var_stat
        )
        moments = Moments.from_json(sums)
        mean, deviation = map(torch.from_numpy, (moments.mean, moments.deviation))
        # As when that bundle transcribes, an utterance's statistics stand in for its speaker's.
        scope = "utterance" if self.scope == "speaker" else self.scope
        return Cmvn(mean, deviation, self.utterance_mean, scope)


class _Config(BaseModel):
    """The config.json that `own_bundle.py` writes."""

    features: dict[str, JsonValue]
    cmvn: _Statistics
    splice: dict[str, JsonValue]
    encoder: dict[str, JsonValue]


class _Sections(NamedTuple):
    features: FeatureSettings
    model: SpeechModelSettings


@cache  # screening a corpus asks for each utterance
def _sections(config_json: str) -> _Sections:
    config = _Config.model_validate_json(config_json)
    parts = {"splice": config.splice, "encoder": config.encoder}
    model = {f"{part}.{key}": value for part in parts for key, value in parts[part].items()}
    assignments = [Assignment(tuple(key.split(".")), value, CONFIG) for key, value in model.items()]
    features = stored_section(FeatureSettings, config.features, Path(CONFIG))
    return _Sections(features, build_stored(SpeechModelSettings, assignments))


class _Whole(nn.Module):
    """An encoder as one layer of the stack."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, features: Tensor, lengths: Tensor) -> Tensor:
        return self.encoder(features, lengths.clamp_min(1))[0]


class OwnEncoder(PretrainedEncoder):
    """Its stem is the features, on which the masks therefore act. The rest is a single layer."""

    def __init__(self, base: Base, settings: PretrainedEncoderSettings) -> None:
        super().__init__(base, settings)
        for name in ("trained_layers", "gradient_checkpointing"):
            if settings.is_unusual(name):
                raise StapesError(
                    f"model.encoder.{name} is for published models, and {base.name} is a bundle. "
                    "Remove it. To freeze modules, name them in train.freeze."
                )
        self.cmvn = base.read(_Config).cmvn.build()
        self.features, model = _sections(base.files[CONFIG])
        self.front_end, self.splice = build_front_end(self.features), Splice(model.splice)
        encoder = model.encoder.build(self.features.dimension * model.splice.width)
        for module in encoder.modules():
            if isinstance(module, Dropout | SharedDropout):
                module.probability = settings.dropout
            elif isinstance(module, nn.LSTM) and module.num_layers > 1:
                module.dropout = settings.dropout
        self.layers = nn.ModuleList([_Whole(encoder)])
        hop = self.features.hop_samples * model.splice.every
        self.set_up(encoder.width, hop * encoder.factor, stem_factor=hop)

    @property
    def _encoder(self) -> Encoder:
        whole = self.layers[0]
        assert isinstance(whole, _Whole)
        return whole.encoder

    @classmethod
    def fewest_samples(cls, base: Base, frames: int) -> int:
        features, model = _sections(base.files[CONFIG])
        return bisect_left(range(1 << 40), model.fewest_frames(frames), key=features.frame_count)

    def output_lengths(self, lengths: Tensor) -> Tensor:
        frames = torch.tensor([self.features.frame_count(n) for n in lengths.tolist()])
        return self._encoded_lengths((frames + self.splice.every - 1) // self.splice.every)

    def _encoded_lengths(self, frames: Tensor) -> Tensor:
        return self._encoder.output_lengths(frames) * (frames > 0)

    def stem(self, waveforms: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        with torch.autocast(waveforms.device.type, enabled=False):
            rows = zip(waveforms, lengths.tolist(), strict=True)
            features, frames = self.front_end([row[:n] for row, n in rows])
        features = F.pad(features, (0, 0, 0, int(features.size(1) == 0)))  # a frame of padding
        return self.splice(self.cmvn(features, frames), frames)

    def layer_arguments(self, hidden: Tensor, lengths: Tensor) -> tuple[Tensor]:
        return (lengths,)

    def top_modules(self) -> list[nn.Module]:
        return []

    def finish(self, hidden: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        return hidden, self._encoded_lengths(lengths)

    def load(self, weights: PublishedWeights) -> None:
        weights.load_into(self._encoder, "encoder.{}".format)

    def hidden_matrices(self) -> list[nn.Parameter]:
        return self._encoder.hidden_matrices()

    def layer_stack(self) -> list[nn.Module]:
        return self._encoder.layer_stack()

    def compilable(self) -> list[nn.Module]:
        return self._encoder.compilable()
