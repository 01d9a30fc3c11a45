"""Tiny Whisper models with random weights, in Hugging Face's format. Nothing is downloaded.

Their window has 6 seconds, where a real one has 30. Writing one does not import transformers.
"""

import atexit
import json
import os
import shutil
import tempfile
from functools import cache
from pathlib import Path

import torch
from safetensors.torch import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

WINDOW_SECONDS, MOST_TOKENS = 6, 192
MERGES = [("Ġ", "t"), ("h", "e"), ("Ġt", "he"), ("n", "e"), ("Ġ", "o"), ("Ġo", "ne"), ("Ġ", "s")]
TEXT_TOKENS = [*sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, MERGES)]
LANGUAGES = ["en", "nl", "no", "tl", "jw"]
TASKS = ["translate", "transcribe", "startoflm", "startofprev", "nospeech", "notimestamps"]
# How each kind differs. As large-v3 and turbo do, `turbo` has a language more, which moves the ids.
KINDS = {
    "multilingual": {},
    "english": {},
    "turbo": {"num_mel_bins": 128, "encoder_layers": 3, "decoder_layers": 1},
}


@cache
def tiny_whisper(kind="multilingual"):
    """The folder of one, which lasts as long as this process."""
    folder, owner = Path(tempfile.mkdtemp(prefix="whisper-")), os.getpid()
    atexit.register(lambda: os.getpid() == owner and shutil.rmtree(folder, ignore_errors=True))
    return write_whisper(folder, kind)


@cache
def reference(kind="multilingual"):
    """That model in transformers, and its feature extractor."""
    from transformers import WhisperFeatureExtractor, WhisperForConditionalGeneration

    folder = tiny_whisper(kind)
    model = WhisperForConditionalGeneration.from_pretrained(folder)
    return model.eval(), WhisperFeatureExtractor.from_pretrained(folder)


def write_whisper(folder, kind="multilingual", width=32, seconds=WINDOW_SECONDS, most=MOST_TOKENS):
    languages = LANGUAGES + ["yue"] * (kind == "turbo")
    tokenizer = _tokenizer(languages, seconds)
    ids = {name.strip("<|>") or name: token for name, token in tokenizer.get_vocab().items()}
    special = {
        **dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id"), ids["endoftext"]),
        "decoder_start_token_id": ids["startoftranscript"],
        "begin_suppress_tokens": [ids["Ġ"], ids["endoftext"]],
        "suppress_tokens": [ids[name] for name in ('"', "(", "[", "startoftranscript", *TASKS[:5])],
    }
    config = {
        "model_type": "whisper",
        "architectures": ["WhisperForConditionalGeneration"],
        "vocab_size": tokenizer.get_vocab_size(),
        "num_mel_bins": 80,
        "d_model": width,
        "max_source_positions": 50 * seconds,
        "max_target_positions": most,
        **special,
    }
    for part in ("encoder", "decoder"):
        config |= {f"{part}_layers": 2, f"{part}_attention_heads": 2, f"{part}_ffn_dim": 2 * width}
    config |= KINDS[kind]
    generation = special | {
        "is_multilingual": kind != "english",
        "no_timestamps_token_id": ids["notimestamps"],
        "prev_sot_token_id": ids["startofprev"],
        "max_length": most,
        "alignment_heads": [[config["decoder_layers"] - 1, 1]],
    }
    if kind != "english":
        generation["lang_to_id"] = {f"<|{name}|>": ids[name] for name in languages}
        generation["task_to_id"] = {name: ids[name] for name in TASKS[:2]}
    files = {
        "config.json": config,
        "generation_config.json": generation,
        "preprocessor_config.json": {
            "feature_extractor_type": "WhisperFeatureExtractor",
            "feature_size": config["num_mel_bins"],
            "chunk_length": seconds,
        },
        "tokenizer_config.json": {"unk_token": "<|endoftext|>"},
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    save_file(_weights(config), folder / "model.safetensors", {"format": "pt"})
    (folder / "README.md").write_text("---\nlicense: mit\n---\n")
    return folder


def _tokenizer(languages, seconds):
    ids = {name: token for token, name in enumerate(TEXT_TOKENS)}
    tokenizer = Tokenizer(models.BPE(ids, MERGES))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    controls = ["endoftext", "startoftranscript", *languages, *TASKS]
    tokenizer.add_special_tokens([f"<|{name}|>" for name in controls])
    tokenizer.add_tokens([f"<|{step / 50:.2f}|>" for step in range(50 * seconds + 1)])
    return tokenizer


def _weights(config):
    """They are larger than transformers would draw them, so that a mistake shows."""
    width = config["d_model"]
    shapes = {
        "encoder.conv1": (width, config["num_mel_bins"], 3),
        "encoder.conv2": (width, width, 3),
        "encoder.embed_positions": (config["max_source_positions"], width),
        "decoder.embed_positions": (config["max_target_positions"], width),
        "decoder.embed_tokens": (config["vocab_size"], width),
    }
    for part, attentions in (
        ("encoder", ["self_attn"]),
        ("decoder", ["self_attn", "encoder_attn"]),
    ):
        shapes[f"{part}.layer_norm"] = (width,)
        for index in range(config[f"{part}_layers"]):
            layer = f"{part}.layers.{index}"
            shapes |= {f"{layer}.fc1": (2 * width, width), f"{layer}.fc2": (width, 2 * width)}
            shapes |= {f"{layer}.{name}_layer_norm": (width,) for name in ("final", *attentions)}
            for name in attentions:
                projections = (f"{layer}.{name}.{role}_proj" for role in ("q", "k", "v", "out"))
                shapes |= dict.fromkeys(projections, (width, width))
    generator, weights = torch.Generator().manual_seed(0), {}
    for name, shape in shapes.items():
        noise = torch.randn(shape, generator=generator)
        spread = 1 if "positions" in name else noise[0].numel() ** -0.5
        weights[f"model.{name}.weight"] = 1 + noise / 10 if len(shape) == 1 else spread * noise
        if "embed" not in name and not name.endswith("k_proj"):
            weights[f"model.{name}.bias"] = torch.randn(shape[0], generator=generator) / 10
    weights["model.decoder.embed_tokens.weight"] *= 2
    return weights
