"""Model families, and the registry that finds one by its name.

Each folder here is a family. Its `config.py` declares it and imports no torch, and its `builder.py`
builds its model, task and search. Plugins add others.
"""

import inspect

from stapes.config import Settings, has_plain_defaults
from stapes.config.plugins import Registry
from stapes.families.base import Family


def _is_section(kind: object) -> bool:
    return isinstance(kind, type) and issubclass(kind, Settings) and has_plain_defaults(kind)


def _is_family(name: str, member: object) -> bool:
    return (
        isinstance(member, type)
        and issubclass(member, Family)
        and not inspect.isabstract(member)
        and bool(member.section_types)
        and all(map(_is_section, member.section_types))
    )


FAMILIES: Registry[type[Family]] = Registry(
    "families",
    {
        "attention": "stapes.families.attention.config:AttentionFamily",
        "autoencoder": "stapes.families.autoencoder.config:AutoencoderFamily",
        "ctc": "stapes.families.ctc.config:CtcFamily",
        "denoiser": "stapes.families.denoiser.config:DenoiserFamily",
        "lm": "stapes.families.lm.config:LanguageModelFamily",
        "parakeet": "stapes.families.parakeet.config:ParakeetFamily",
        "skip_thought": "stapes.families.skip_thought.config:SkipThoughtFamily",
        "tacotron": "stapes.families.tacotron.config:TacotronFamily",
        "transducer": "stapes.families.transducer.config:TransducerFamily",
        "translation": "stapes.families.translation.config:TranslationFamily",
        "waveglow": "stapes.families.waveglow.config:WaveGlowFamily",
        "whisper": "stapes.families.whisper.config:WhisperFamily",
    },
    "a subclass of Family[...] that defines every abstract member, and whose type arguments are "
    "Settings with a plain default for each setting",
    _is_family,
)
