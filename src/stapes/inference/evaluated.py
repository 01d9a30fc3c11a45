"""Running a bundle, a published model or an export on a whole set, for `stapes evaluate`."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from time import perf_counter

import torch

from stapes.audio.pauses import PIECE_SECONDS, default_max_seconds, split_at_pauses
from stapes.bundle import Bundle
from stapes.corpus.manifest import Utterance
from stapes.errors import StapesError
from stapes.inference.audio_sets import AudioDecoder, Row
from stapes.inference.loading import export_in, load
from stapes.inference.sets import batches_by_length, decode_set
from stapes.inference.transcriber import Transcriber
from stapes.io.console import track
from stapes.io.layout import WEIGHTS
from stapes.io.shards import WHOLE, Shard
from stapes.nn.inference import InferenceModel, Translator
from stapes.pretrained.hub import is_published
from stapes.recognition.inputs import best_device, input_of
from stapes.recognition.recogniser import Recogniser
from stapes.search.config import DecodingSettings

log = logging.getLogger(__name__)

# A clip may be this many times as long as a model's pieces and still be decoded whole, as `decode`
# does it. A test set's longest clip is often a little longer than the longest training utterance.
LENIENCE = 1.5
WARM_UP_SECONDS = 1


@dataclass(frozen=True)
class Decoded:
    """What a model made of a set, and what that cost."""

    texts: dict[str, str]  # the hypotheses by utterance id, unless the model outputs audio
    audio: dict[str, Mapping[str, Row]]  # if it does, the rows that `AudioDecoder` returns
    seconds: float  # of reading the audio and decoding it, without loading the model
    device: str
    size: int  # in bytes: of its weights, or of an export's files
    parameters: int | None  # unknown for an export

    @classmethod
    def joined(cls, parts: Sequence["Decoded"]) -> "Decoded":
        """The whole, from the shards that several devices decoded at the same time."""
        devices = Counter(part.device for part in parts)
        return replace(
            parts[0],
            texts={key: text for part in parts for key, text in part.texts.items()},
            audio={key: row for part in parts for key, row in part.audio.items()},
            seconds=max(part.seconds for part in parts),
            device=", ".join(f"{n} × {kind}" if n > 1 else kind for kind, n in devices.items()),
        )


def decode_with_bundle(
    model: Path | str,
    language: str,
    changes: Mapping[str, object],
    utterances: Sequence[Utterance],
    name: str,
    out: Path,
    shard: Shard,
    device: torch.device,
) -> Decoded:
    """Load a model, and decode a shard of a set with its main search.

    Args:
        model: A bundle of any family, or a published model.
        language: That of the speech, for a published model that must be told it.
        changes: Settings of its `decode` section.
        utterances: The set. Any text that the model reads must be normalised for it.
        name: The label of the progress bar, and the name of the folder for generated audio.
        out: The results folder, under which that audio is written.
        shard: The part of the set to decode.
        device: Where to do that.
    """
    bundle = Bundle.load(model, language=language)
    bundle.model.to(device)
    decode = bundle.search_settings(None, changes).model_copy(update={"also": {}})
    _require_inputs(bundle, decode, utterances)
    texts, audio = {}, {}
    if bundle.spec.outputs_audio:
        generate = AudioDecoder(bundle, decode)
        generate([_for_warming_up(utterances)], "warm-up", out / f"discarded-{shard.number}", WHOLE)
        started = perf_counter()
        audio = generate(utterances, name, out, shard)
    else:
        search = bundle.for_inference(decode)
        decode_set(bundle, {"": search}, [_for_warming_up(utterances)], title="Warming up")
        started = perf_counter()
        texts = decode_texts(bundle, search, utterances, shard, f"Decoding {name}")
    seconds, weights = perf_counter() - started, list(bundle.model.parameters())
    size, count = sum(w.nbytes for w in weights), sum(w.numel() for w in weights)
    return Decoded(texts, audio, seconds, device.type, size, count)


def decode_with_export(
    path: Path, language: str, utterances: Sequence[Utterance], name: str
) -> Decoded:
    """Transcribe every utterance with an ASR model's export. `name` labels the progress bar."""
    transcriber = load(path := export_in(path), language=language)
    _require_waveforms(utterances)

    def transcribe(batch: Sequence[Utterance]) -> list[str]:
        return transcriber.transcribe_whole([input_of(u, transcriber.sample_rate) for u in batch])

    transcribe([_for_warming_up(utterances)])
    started, texts = perf_counter(), dict[str, str]()
    whole, long = _whole_and_long(utterances, transcriber.max_seconds)
    batches = batches_by_length(whole) if whole else []
    for batch in track(batches, len(batches), f"Decoding {name}"):
        texts |= zip((u.id for u in batch), transcribe(batch), strict=True)
    texts |= _transcribe_in_pieces(transcriber, long)
    seconds = perf_counter() - started
    size = sum(file.stat().st_size for file in (path.iterdir() if path.is_dir() else [path]))
    device = best_device().type if is_published(path) and (path / WEIGHTS).exists() else "cpu"
    return Decoded(texts, {}, seconds, device, size, None)


def _require_inputs(
    bundle: Bundle, decode: DecodingSettings, utterances: Sequence[Utterance]
) -> None:
    if bundle.spec.needs_waveforms:
        _require_waveforms(utterances)
    elif bundle.spec.uses_audio and utterances[0].matrix is None:
        bundle.require_audio(decode)
    if len(bundle.blueprint.vocabulary.languages) > 1:
        for language in sorted({utterance.language for utterance in utterances}):
            bundle.check_language(language)


def _require_waveforms(utterances: Sequence[Utterance]) -> None:
    if any(utterance.matrix is not None for utterance in utterances):
        raise StapesError("the source has features and no audio. Give a corpus with its audio.")


def _for_warming_up(utterances: Sequence[Utterance]) -> Utterance:
    """A short input to decode before the timing, since a search's first call may compile it."""
    shortest = min(utterances, key=lambda utterance: (utterance.duration, len(utterance.text)))
    return replace(shortest, duration=min(shortest.duration, WARM_UP_SECONDS))


def decode_texts(
    bundle: Bundle,
    search: InferenceModel,
    utterances: Sequence[Utterance],
    shard: Shard,
    title: str,
) -> dict[str, str]:
    """The best text of each utterance of a shard, by id. Long audio is decoded in pieces."""
    whole, long = list(utterances), list[Utterance]()
    max_seconds = default_max_seconds(bundle.longest_seconds)
    if bundle.spec.uses_audio:
        whole, long = _whole_and_long(utterances, max_seconds)
    nbests = decode_set(bundle, {"": search}, whole, shard, title) if whole else {}
    long = list(shard.pick(long))
    texts = {key: by_search[""][0][0] for key, by_search in nbests.items()}
    if isinstance(search, Recogniser):
        transcriber = Transcriber(search, bundle.longest_seconds, bundle)
        return texts | _transcribe_in_pieces(transcriber, long)
    for utterance in long:
        assert isinstance(search, Translator)
        samples, rate = input_of(utterance, bundle.sample_rate).numpy(), bundle.sample_rate
        with torch.inference_mode():
            texts[utterance.id] = " ".join(
                search(torch.from_numpy(piece.samples), utterance.language)
                for piece in split_at_pauses([samples], rate, max_seconds)
            )
    return texts


def _whole_and_long(
    utterances: Sequence[Utterance], max_seconds: float
) -> tuple[list[Utterance], list[Utterance]]:
    """The utterances to decode whole, and those to decode in pieces of up to `max_seconds`."""
    limit = max(max_seconds, min(LENIENCE * max_seconds, PIECE_SECONDS[1]))
    whole, long = list[Utterance](), list[Utterance]()
    for utterance in utterances:  # Kaldi features have no samples to find pauses in
        is_long = utterance.duration > limit and utterance.matrix is None
        (long if is_long else whole).append(utterance)
    if long:
        log.info("Clips over %.3g s are decoded in pieces, cut at pauses: %d.", limit, len(long))
    return whole, long


def _transcribe_in_pieces(transcriber: Transcriber, long: Sequence[Utterance]) -> dict[str, str]:
    rate, texts = transcriber.sample_rate, {}
    transcriber.vad = False  # the model is scored on all of a clip, however long it is
    for utterance in track(long, len(long), "Decoding long clips") if long else ():
        texts[utterance.id] = transcriber.transcribe(input_of(utterance, rate), times=False).text
    return texts
