"""A fine-tuned model as a folder for transformers, and Whisper's converted for CTranslate2.

Only the conversion needs either of them installed. A bundle already has LoRA merged.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

import torch
from pydantic import JsonValue
from torch import Tensor, nn

from stapes.bundle import Bundle
from stapes.errors import StapesError
from stapes.families.whisper.model import WhisperModel
from stapes.io.files import write_json, write_text
from stapes.io.layout import WEIGHTS
from stapes.io.tensor_files import save_weights
from stapes.nn.speech_model import SpeechModel
from stapes.pretrained.base import PREPROCESSOR, PROCESSOR, Base
from stapes.pretrained.hub import CONFIG
from stapes.pretrained.parakeet import FastConformer
from stapes.pretrained.tokenizer import CHARACTERS, SUBWORDS, PublishedTokenizer
from stapes.pretrained.w2v_bert import W2vBert
from stapes.pretrained.wav2vec2 import Wav2Vec2
from stapes.text.tokenizer import Tokenizer
from stapes.text.vocabulary import SPACE

GENERATION, TOKENIZER_CONFIG = "generation_config.json", "tokenizer_config.json"
CTC_CLASSES = {
    "wav2vec2": "Wav2Vec2ForCTC",
    "hubert": "HubertForCTC",
    "wavlm": "WavLMForCTC",
    "wav2vec2-bert": "Wav2Vec2BertForCTC",
    "parakeet_ctc": "ParakeetForCTC",
}
PATH_KEYS = ("name_or_path", "_file")  # their endings
Json = dict[str, JsonValue]


def write_transformers(bundle: Bundle, folder: Path) -> None:
    """Write the weights, the configuration and the processor's files into an empty folder."""
    base, model, tokenizer = bundle.blueprint.base, bundle.model, bundle.blueprint.tokenizer
    assert base and isinstance(model, SpeechModel)
    is_published = isinstance(tokenizer, PublishedTokenizer)
    for name, text in base.files.items():
        if is_published and name in (SUBWORDS, CHARACTERS):
            write_text(folder / name, text)
        elif is_published or name in (PREPROCESSOR, PROCESSOR):
            write_json(folder / name, _json_of(base, name))
    config = _json_of(base, CONFIG) | {"dtype": "float32"}
    for outdated in ("torch_dtype", "forced_decoder_ids"):
        config.pop(outdated, None)
    if isinstance(model, WhisperModel):
        weights = _prefixed("model.encoder.", model.encoder.state_dict())
        weights |= _prefixed("model.decoder.", model.decoder.state_dict())
        write_json(folder / GENERATION, _generation(base, model))
        for moved in ("suppress_tokens", "begin_suppress_tokens", "max_length"):
            config.pop(moved, None)
    else:
        head = bundle.heads.ctc
        assert isinstance(head, nn.Linear)
        weights = _ctc_weights(model, head, base.model_type)
        config |= {"architectures": [CTC_CLASSES[base.model_type]], "vocab_size": len(tokenizer)}
        config["pad_token_id"] = tokenizer.blank_id
        if not isinstance(model.encoder, FastConformer):
            # Masked frames are zeros here, so there is no trained embedding to put in their place.
            config |= {"mask_time_prob": 0.0, "mask_feature_prob": 0.0}
        if not is_published:
            _write_characters(tokenizer, folder)
    write_json(folder / CONFIG, config)
    save_weights(folder / WEIGHTS, weights, {"format": "pt"})


def _json_of(base: Base, name: str) -> Json:
    """A file of settings, without the paths that transformers notes as it saves them."""

    def without_paths(entries: Json) -> Json:
        return {key: value for key, value in entries.items() if not key.endswith(PATH_KEYS)}

    return dict(json.loads(base.files.get(name, "{}"), object_hook=without_paths))


def _prefixed(prefix: str, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {prefix + name: tensor for name, tensor in weights.items()}


def _generation(base: Base, model: WhisperModel) -> Json:
    """The publisher's search settings, with what fine-tuning has changed, and none missing."""
    controls, (never, not_first) = model.controls, model.suppressed()
    settings = _json_of(base, GENERATION)
    for outdated in ("forced_decoder_ids", "_from_model_config", "language", "task"):
        settings.pop(outdated, None)
    settings |= dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id"), controls.end)
    settings |= {
        "decoder_start_token_id": controls.start,
        "no_timestamps_token_id": controls.no_timestamps,
        "prev_sot_token_id": controls.previous,
        "max_length": controls.most_tokens,
        "is_multilingual": bool(controls.languages),
        "suppress_tokens": [*never],
        "begin_suppress_tokens": [*not_first],
        "alignment_heads": [[layer, head] for layer, head in controls.alignment_heads],
    }
    if controls.languages:
        tasks = {"transcribe": controls.transcribe, "translate": controls.transcribe - 1}
        languages = {f"<|{code}|>": token for code, token in controls.languages.items()}
        settings |= {"lang_to_id": {**languages}, "task_to_id": {**tasks}, "task": "transcribe"}
    return settings | ({"language": f"<|{model.language}|>"} if model.language else {})


def _ctc_weights(model: SpeechModel, head: nn.Linear, model_type: str) -> dict[str, Tensor]:
    encoder = model.encoder
    if isinstance(encoder, FastConformer):
        weights = _prefixed("encoder.", encoder.state_dict())
        for name in [name for name in weights if name.endswith("running_mean")]:
            weights[name.replace("running_mean", "num_batches_tracked")] = torch.tensor(0)
        return weights | {"ctc_head.weight": head.weight[:, :, None], "ctc_head.bias": head.bias}
    assert isinstance(encoder, Wav2Vec2 | W2vBert)
    weights = {encoder.published_name(name): each for name, each in encoder.state_dict().items()}
    if isinstance(encoder, Wav2Vec2):  # transformers has this one under weight norm
        weight = weights.pop(name := encoder.published_name("pos_conv.weight"))
        weights[f"{name}_g"] = torch.linalg.vector_norm(weight, dim=(0, 1), keepdim=True)
        weights[f"{name}_v"] = weight
    prefix = f"{model_type.replace('-', '_')}."
    return _prefixed(prefix, weights) | _prefixed("lm_head.", head.state_dict())


def _write_characters(tokenizer: Tokenizer, folder: Path) -> None:
    """Write our characters as wav2vec 2.0's tokenizer, in which the space is a token too."""
    if "|" in tokenizer.tokens:
        raise StapesError(
            "export.formats: transformers takes | for the space, and this model has it as a "
            "character. Leave out transformers, or remove | from the transcripts."
        )
    names = ["|" if name == SPACE else name for name in tokenizer.tokens]
    write_json(folder / CHARACTERS, {name: token for token, name in enumerate(names)})
    settings: Json = {"tokenizer_class": "Wav2Vec2CTCTokenizer", "word_delimiter_token": "|"}
    settings |= {"pad_token": names[tokenizer.blank_id], "unk_token": names[tokenizer.unk_id]}
    settings |= {"bos_token": None, "eos_token": None, "clean_up_tokenization_spaces": False}
    write_json(folder / TOKENIZER_CONFIG, settings)


def write_ctranslate2(bundle: Bundle, folder: Path) -> None:
    """Convert a Whisper model into an empty folder, with the files that faster-whisper reads."""
    assert bundle.blueprint.base
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        write_transformers(bundle, Path(scratch))
        # In a process of its own, since its OpenMP library may clash with torch's.
        command = [sys.executable, "-m", "ctranslate2.converters.transformers", "--force"]
        command += ["--model", scratch, "--output_dir", str(folder)]
        ended = subprocess.run(command, capture_output=True, text=True, check=False)
        if ended.returncode:
            raise StapesError(f"CTranslate2 could not convert it:\n{ended.stderr[-2000:]}")
        shutil.copyfile(Path(scratch, SUBWORDS), folder / SUBWORDS)
    base = bundle.blueprint.base
    extractor = _json_of(base, PREPROCESSOR) or _json_of(base, PROCESSOR)["feature_extractor"]
    assert isinstance(extractor, dict)
    write_json(folder / PREPROCESSOR, extractor)
