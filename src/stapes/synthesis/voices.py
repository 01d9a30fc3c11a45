"""Speaker and accent embeddings. A model's voices are either its speakers or its accents."""

import logging
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from stapes.corpus.manifest import Utterance
from stapes.errors import StapesError, some_of, suggest
from stapes.text.vocabulary import Vocabulary

log = logging.getLogger(__name__)


class Voices(nn.Module):
    """An embedding for each voice. An unknown one, such as a test speaker, gets their mean."""

    def __init__(self, vocabulary: Vocabulary, width: int) -> None:
        super().__init__()
        self.kind, self.width = vocabulary.voice_kind, width
        self.numbers = {"": -1} | {name: row for row, name in enumerate(vocabulary.voices)}
        if width:
            self.weight = nn.Parameter(0.3 * torch.randn(len(vocabulary.voices), width))
        else:
            self.register_buffer("weight", torch.zeros(1, 0), persistent=False)

    def forward(self, hidden: Tensor, names: list[str]) -> Tensor:
        """Append each utterance's embedding to (B, N, channels), for (B, N, channels + width)."""
        table = torch.cat([self.weight, self.weight.mean(0, keepdim=True)])
        vectors = table[self.numbered(names)].to(hidden.dtype)
        return torch.cat([hidden, vectors[:, None].expand(-1, hidden.size(1), -1)], 2)

    def numbered(self, names: list[str]) -> Tensor:
        """Return the index of each voice (B,), with -1 for an unknown one."""
        numbers = torch.tensor([self.numbers.get(name, -1) for name in names])
        return numbers.to(self.weight.device, non_blocking=True)

    def of(self, utterances: Sequence[Utterance]) -> list[str]:
        """Return the name of each utterance's speaker or accent."""
        return [getattr(utterance, self.kind, "") for utterance in utterances]


def checked_voice(name: str, generator: nn.Module) -> str:
    """Return `name` if the model has that voice, and otherwise raise StapesError.

    The voices are those of the acoustic model, or if it has none, of its vocoder. The name may be
    empty unless there are several.
    """
    parts = [part for part in generator.modules() if isinstance(part, Voices) and part.width]
    known, kind = (list(filter(None, parts[0].numbers)), parts[0].kind) if parts else ([], "")
    if name in known and any(name not in part.numbers for part in parts):
        log.info("The vocoder has no voice '%s', and takes the mean of its own.", name)
    if name in known or (not name and len(known) < 2):
        return name
    if not known:
        raise StapesError(f"this model has only one voice, and no '{name}'. Name none.")
    if not name:
        raise StapesError(f"this model has {len(known)} {kind}s. Name one: {some_of(known, 12)}.")
    advice = suggest(name, known)
    advice = advice if len(advice) < 200 else f"It has {some_of(known, 12)}; vocab.json lists all."
    raise StapesError(f"this model has no {kind} '{name}'. {advice}")
