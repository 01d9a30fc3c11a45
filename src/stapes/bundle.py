"""The bundle: a trained model and everything needed to use it, in one movable folder."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from stapes.assembling import assemble, checked, open_stream, stream_settings
from stapes.audio.reading import Samples
from stapes.audio.waveforms import checked_waveform
from stapes.blueprint import FILES, Blueprint
from stapes.bundle_files import INDEX, RECIPE, SEARCH_FILES, WEIGHTS, require_bundle
from stapes.config import named_models
from stapes.digests import file_digest
from stapes.errors import StapesError, suggest
from stapes.families import load_family
from stapes.files import read_json, replacing_folder, write_json
from stapes.pipeline.named import check_bundle, locate
from stapes.recognition.recogniser import Recogniser
from stapes.recognition.stream import Pacing, Stream
from stapes.search.config import BeamSettings
from stapes.search.ngram import load_ngrams
from stapes.synthesis.recordings import Speech, converted, rendered
from stapes.synthesis.script import script_of
from stapes.synthesis.voices import checked_voice
from stapes.tensor_files import load_weights, save_weights
from stapes.text.normalise import Normaliser

VERSION = 2
VOCODED_FRAMES = 1000  # at once


@dataclass(frozen=True)
class Bundle:
    blueprint: Blueprint
    model: Any
    provenance: Mapping[str, Any]

    @classmethod
    def load(cls, folder: str | Path) -> Self:
        folder = Path(folder)
        require_bundle(folder)
        provenance = read_json(
            folder / INDEX, VERSION, {"provenance": dict}, "Copy the bundle again."
        )["provenance"]
        blueprint = Blueprint.load(folder)
        model = blueprint.build_model().eval()
        try:
            model.load_state_dict(load_weights(folder / WEIGHTS))
        except RuntimeError as error:
            raise StapesError(
                f"{folder / WEIGHTS}: does not fit {RECIPE} and the vocabulary beside it. Restore "
                f"the bundle's own files. {str(error).splitlines()[1].strip()}"
            ) from None
        return cls(blueprint, model, provenance)

    def recogniser(self, decode: Any = None, **changes: Any) -> Recogniser:
        """Waveform to text. `changes` are `decode` settings, such as `beam=4`.

        They apply to the given section, or else to the search that the bundle carries.
        """
        self._require(self.blueprint.recipe.metric == "wer", "a recogniser")
        self.require_audio(decode := checked(self.blueprint, decode, changes))
        return self.assembled(decode)

    def why_no_audio(self, decode: BeamSettings) -> str:
        """Why the model cannot be given audio under those settings. Empty if it can."""
        if not self.provenance.get("corpus_features") or getattr(decode, "features_agree", False):
            return ""
        return (
            "this model learnt from its corpus's own features, which may differ from those that "
            "its `features` settings compute from audio. Train it on the corpus's audio, or if you "
            "know that they agree, set decode.features_agree=true."
        )

    def require_audio(self, decode: BeamSettings) -> None:
        if reason := self.why_no_audio(decode):
            raise StapesError(reason)

    @torch.inference_mode()
    def translate(self, sentences: Sequence[Any], language: str = "", **changes: Any) -> list[str]:
        """Texts, or for a model of speech, waveforms. With a memory, they are one document."""
        self._require(self.blueprint.recipe.metric == "bleu", "a translator")
        self.check_language(language)
        inputs = list(sentences) if self.blueprint.recipe.hears else self.encode(sentences)
        self.require_audio(decode := checked(self.blueprint, None, changes))
        return self.assembled(decode).translate(inputs, language)

    @torch.inference_mode()
    def score(self, sentences: Sequence[str], **changes: Any) -> list[float]:
        """The natural log-probability of each sentence of a document, with its end."""
        self._require(self.blueprint.recipe.metric == "perplexity", "a language model")
        return self.assembled(**changes).score_documents([self.encode(sentences)])[0]

    @torch.inference_mode()
    def embed(self, sentences: Sequence[str]) -> Tensor:
        """(sentences, width)."""
        self._require(hasattr(embedder := self.assembled(), "embed"), "a sentence encoder")
        return embedder.embed(self.encode(sentences))

    def synthesize(self, text: str, voice: str = "", **changes: Any) -> Speech:
        """Speech at `sample_rate`, from text of any length."""
        return Speech.joined(self.speech(text, voice, self.assembled(**changes)))

    def convert(self, waveform: Any, voice: str = "", **changes: Any) -> Speech:
        """Speech at `sample_rate`, said again by an autoencoder or a vocoder."""
        blocks = self.conversion(
            [checked_waveform(waveform).numpy()], voice, self.assembled(**changes)
        )
        return Speech.joined(blocks)

    @torch.inference_mode()
    def denoise(self, waveform: Any) -> Samples:
        """At `sample_rate`."""
        self.require_family("denoiser")
        return self.assembled()(checked_waveform(waveform)).cpu().numpy()

    def speech(
        self, text: str, voice: str, synthesiser: Any, place: str = "the text"
    ) -> Iterator[Speech]:
        """A sentence at a time. All of the text is checked first."""
        self.require_family("tacotron")
        settings, vocabulary = self.blueprint.recipe.prepare.text, self.blueprint.vocabulary
        script = script_of(text, settings, vocabulary, int(self.model.longest), place)
        return rendered(synthesiser, script, checked_voice(voice, synthesiser))

    def conversion(self, blocks: Iterable[Samples], voice: str, converter: Any) -> Iterator[Speech]:
        self.require_family("autoencoder", "waveglow")
        frames = int(getattr(self.model, "longest", VOCODED_FRAMES))
        longest = frames * self.blueprint.recipe.features.hop_ms / 1000
        return converted(converter, blocks, checked_voice(voice, converter), longest)

    @property
    def sample_rate(self) -> int:
        """Of the audio that the model takes or makes."""
        recipe = self.blueprint.recipe
        return getattr(recipe.model, "sample_rate", recipe.features.sample_rate)

    @property
    def frame_seconds(self) -> float:
        """Of a recogniser's encoder."""
        return self.model.factor * self.blueprint.recipe.features.hop_samples / self.sample_rate

    def require_family(self, *names: str) -> None:
        self._require(
            self.blueprint.recipe.family in names, f"one of the family {' or '.join(names)}"
        )

    def encode(self, sentences: Sequence[str]) -> list[list[int]]:
        """The tokens that a model of text reads, after the normalisation that its corpus had."""
        if isinstance(sentences, str):
            raise StapesError("give a list of sentences, even if it has only one.")
        normalise = Normaliser(self.blueprint.recipe.prepare.text)
        return self.blueprint.input_vocabulary.encode_all(list(map(normalise, sentences)))

    def check_language(self, language: str) -> None:
        known = list(self.blueprint.vocabulary.languages)
        if language not in known and (language or len(known) > 1):
            advice = suggest(language, known) if known else "It has only one, so name none."
            raise StapesError(f"this model does not translate into '{language}'. {advice}")

    def assembled(self, decode: Any = None, **changes: Any) -> Any:
        """What decodes and is exported, whatever the family."""
        decode = checked(self.blueprint, decode, changes)
        return assemble(self.blueprint, self.model, decode, self._helping_model(decode))

    def searches(self, decode: Any) -> dict[str, Any]:
        """The same under the empty name, and one for each search in `decode.also`."""
        searches = {"": checked(self.blueprint, decode, {}), **decode.variants()}
        helping = self._helping_model(decode)
        return {
            name: assemble(self.blueprint, self.model, search, helping)
            for name, search in searches.items()
        }

    def stream(
        self,
        sample_rate: int | None = None,
        pause_seconds: float = Pacing().pause_seconds,
        segment_seconds: float = Pacing().segment_seconds,
        **changes: Any,
    ) -> Stream:
        """For one recording that arrives in pieces. `chunk` is 16 unless `changes` gives it."""
        follows = hasattr(load_family(self.blueprint.recipe.family), "build_follower")
        self._require(follows, "a recogniser")
        decode = stream_settings(self.blueprint, self.model, changes)
        self.require_audio(decode)
        rate = self.sample_rate if sample_rate is None else sample_rate
        given = {
            "sample_rate": rate,
            "pause_seconds": pause_seconds,
            "segment_seconds": segment_seconds,
        }
        return open_stream(self.blueprint, self.assembled(decode), decode, given)

    def _require(self, holds: bool, kind: str) -> None:
        if not holds:
            raise StapesError(
                f"this model is of the family {self.blueprint.recipe.family}. Name {kind}."
            )

    def named(self, decode: Any, setting: str) -> Any:
        """The bundle, or the n-grams, that a `decode` setting names; None if it names nothing."""
        recipe, vocabulary = self.blueprint.recipe, self.blueprint.vocabulary
        for key, name, mark in named_models(decode, ("decode",)):
            if key[-1] == setting:
                if (path := locate(".".join(key), name)).is_file() and setting == "lm":
                    return load_ngrams(path, vocabulary)
                ours = recipe.model_copy(update={"decode": decode})
                check_bundle(".".join(key), path, mark, ours, vocabulary)
                return Bundle.load(path)
        return None

    def _helping_model(self, decode: Any) -> Any:
        found = self.named(decode, "lm") or self.named(decode, "vocoder")
        return found.model if isinstance(found, Bundle) else found


def write_bundle(
    folder: Path, blueprint: Blueprint, weights: Mapping[str, Tensor], provenance: Mapping[str, Any]
) -> None:
    with replacing_folder(folder, (INDEX, WEIGHTS, SEARCH_FILES, *FILES)) as scratch:
        blueprint.save(scratch, as_bundle=True)
        save_weights(scratch / WEIGHTS, weights)
        index = {"version": VERSION, "weights": file_digest(scratch / WEIGHTS)}
        write_json(scratch / INDEX, index | {"provenance": provenance})
