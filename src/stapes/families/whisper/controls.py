"""Whisper's control tokens, whose ids differ between checkpoints, and the sequences made of them.

A sequence is: optionally the `previous` marker and earlier text; the prompt; the text; the end.
"""

from collections.abc import Sequence

from pydantic import BaseModel

from stapes.errors import StapesError
from stapes.pretrained.base import Base
from stapes.pretrained.hub import CONFIG
from stapes.pretrained.whisper_config import FRAME_SAMPLES, WhisperConfig
from stapes.text.languages import primary_language
from stapes.text.tokenizer import Tokenizer

MULTILINGUAL_VOCABULARY = 51865  # the English-only models have fewer tokens
CODES = {"nb": "no", "fil": "tl", "jv": "jw", "cmn": "zh"}  # Whisper's, where BCP 47's differ


def whisper_code(tag: str) -> str:
    """Whisper's name for the language of a BCP 47 tag."""
    return CODES.get(code := primary_language(tag), code)


class _Generation(BaseModel):
    """Of generation_config.json. A checkpoint without that has some of them in config.json."""

    is_multilingual: bool | None = None
    suppress_tokens: list[int] | None = None
    begin_suppress_tokens: list[int] | None = None
    alignment_heads: list[tuple[int, int]] | None = None


class Controls:
    """What one checkpoint's files say of its control tokens and its search.

    Attributes:
        languages: Each language's token, by its code. Empty for an English-only model.
        suppressed: The tokens that its publisher's search never emits, such as brackets.
        suppressed_first: Those that it also does not begin with.
        alignment_heads: The layer and the head of each cross-attention that follows the time.
        most_tokens: The longest sequence that the decoder reads.
        window_samples: The length of a full window, which is 30 seconds.
    """

    def __init__(self, base: Base, tokenizer: Tokenizer) -> None:
        if base.model_type != "whisper":
            raise StapesError(
                f"model.pretrained: {base.name} is of the architecture {base.model_type}. Name a "
                "Whisper checkpoint, or use train_ctc_pretrained."
            )
        config = base.read(WhisperConfig)
        generation = base.read(_Generation, "generation_config.json", CONFIG)
        names = list(tokenizer.tokens)

        def token(name: str) -> int:
            if f"<|{name}|>" not in names:
                raise StapesError(
                    f"{base.name}: its tokenizer has no <|{name}|>. Save Whisper's own beside it."
                )
            return names.index(f"<|{name}|>")

        self.name = base.name
        self.start, self.end = token("startoftranscript"), token("endoftext")
        self.transcribe, self.previous = token("transcribe"), token("startofprev")
        self.no_timestamps = token("notimestamps")
        self.no_speech = token("nospeech" if "<|nospeech|>" in names else "nocaptions")
        is_multilingual = generation.is_multilingual
        if is_multilingual is None:
            is_multilingual = config.vocab_size >= MULTILINGUAL_VOCABULARY
        languages = range(self.start + 1, token("translate")) if is_multilingual else ()
        self.languages = {names[language].strip("<|>"): language for language in languages}

        self.suppressed = generation.suppress_tokens or []
        self.suppressed_first = generation.begin_suppress_tokens or []
        layers, heads = config.decoder_layers, range(config.decoder_attention_heads)
        listed = generation.alignment_heads
        # A distilled model may still list its teacher's.
        if not listed or not all(layer < layers and head in heads for layer, head in listed):
            listed = [(layer, head) for layer in range(layers // 2, layers) for head in heads]
        self.alignment_heads = listed
        self.most_tokens = config.max_target_positions
        self.window_samples = config.max_source_positions * FRAME_SAMPLES

    def language_token(self, tag: str) -> int | None:
        """The token for `prepare.text.language`. None if that is unset, or the model needs none.

        Raises:
            StapesError: If the model does not know that language.
        """
        code = whisper_code(tag)
        if not tag or code in self.languages or (code == "en" and not self.languages):
            return self.languages.get(code)
        if not self.languages:
            raise StapesError(
                f"prepare.text.language is {tag}, and {self.name} knows only English. Name a "
                "multilingual checkpoint."
            )
        raise StapesError(
            f"prepare.text.language: {self.name} does not know the language {tag}. To teach it "
            f"that, set the nearest one that it knows: {', '.join(sorted(self.languages))}."
        )

    def prompt(self, language: int | None, timestamps: bool = False) -> list[int]:
        """The tokens before the text. An English-only model's have no language and no task."""
        task = [] if language is None else [language, self.transcribe]
        return [self.start, *task] if timestamps else [self.start, *task, self.no_timestamps]

    @property
    def most_text_tokens(self) -> int:
        """The longest transcript that fits the decoder with its prompt and two timestamps."""
        return self.most_tokens - (3 if self.languages else 1) - 2

    def timestamp(self, samples: int) -> int:
        """The token for a time within the window."""
        return self.no_timestamps + 1 + round(samples / FRAME_SAMPLES)

    def earlier(self, tokens: Sequence[int], room: int) -> list[int]:
        """Earlier text with its marker. Only its end is kept, within `room` and half a sequence."""
        kept = min(len(tokens), room - 1, self.most_tokens // 2 - 1)
        return [self.previous, *tokens[-kept:]] if kept > 0 else []
