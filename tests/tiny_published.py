"""Tiny random models in Hugging Face's format, written without transformers or a download.

tests/pretrained/test_architectures.py shows that transformers reads every weight of them.
"""

import json
import string
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from safetensors.torch import save_file

WIDTH, INNER, HEADS, LAYERS, CHANNELS = 32, 48, 2, 2, 8
TOKENS = ["<pad>", "<s>", "</s>", "<unk>", "|", "'", *string.ascii_uppercase]
CLASSES = {"wav2vec2": "Wav2Vec2", "hubert": "Hubert", "wavlm": "WavLM"}
CLASSES |= {"wav2vec2-bert": "Wav2Vec2Bert"}
LICENCE = "cc-by-4.0"
CONFIG = {
    "hidden_size": WIDTH,
    "intermediate_size": INNER,
    "num_attention_heads": HEADS,
    "num_hidden_layers": LAYERS,
    "vocab_size": len(TOKENS),
    "pad_token_id": 0,
    "mask_time_prob": 0,  # so that it has no masked_spec_embed
}
CONVOLUTIONS = {  # 20 ms frames, from 400 samples each
    "conv_dim": [CHANNELS] * 3,
    "conv_kernel": [20, 10, 6],
    "conv_stride": [20, 2, 8],
    "conv_bias": False,
    "feat_extract_norm": "group",
    "num_conv_pos_embeddings": 8,
    "num_conv_pos_embedding_groups": 4,
}
CONFORMER = {
    "conv_depthwise_kernel_size": 5,
    "left_max_position_embeddings": 6,
    "right_max_position_embeddings": 2,
    "add_adapter": False,
    "num_adapter_layers": 2,
}
NEW_WEIGHT_NORM = ("parametrizations.weight.original0", "parametrizations.weight.original1")


def write_published(
    folder,
    model_type="wav2vec2",
    head="ForCTC",
    *,
    seed=0,
    do_normalize=True,
    weight_norm=("weight_g", "weight_v"),
    **config,
):
    """Write a model, and return its folder. `head` is ForCTC, ForPreTraining, or Model for none."""
    if model_type == "wav2vec2-bert":
        config, extractor = CONFIG | CONFORMER | config, "SeamlessM4TFeatureExtractor"
        shapes = _w2v_bert_shapes(config)
    else:
        config, extractor = CONFIG | CONVOLUTIONS | config, "Wav2Vec2FeatureExtractor"
        shapes = _wav2vec2_shapes(model_type, config, weight_norm)
    preprocessor = {"feature_extractor_type": extractor}
    if config["mask_time_prob"]:
        shapes["masked_spec_embed"] = (WIDTH,)
    if head != "Model":
        prefix = model_type.replace("-", "_")
        shapes = {f"{prefix}.{name}": shape for name, shape in shapes.items()}
        shapes |= _layer("lm_head" if head == "ForCTC" else "project_hid", len(TOKENS), WIDTH)
    files = {
        "config.json": config
        | {"model_type": model_type, "architectures": [CLASSES[model_type] + head]},
        "preprocessor_config.json": preprocessor | {"do_normalize": do_normalize},
    }
    if head == "ForCTC":
        files["vocab.json"] = {token: index for index, token in enumerate(TOKENS)}
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    (folder / "README.md").write_text(f"---\nlicense: {LICENCE}\n---\n")
    generator = torch.Generator().manual_seed(seed)
    weights = {name: _random(name, shape, generator) for name, shape in shapes.items()}
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return folder


@cache
def _scratch():
    return TemporaryDirectory(prefix="tiny-published-")


@cache
def tiny_published(model_type="wav2vec2", head="ForCTC"):
    """The folder of such a model, which lasts as long as this process. Do not change it."""
    return write_published(Path(_scratch().name) / f"{model_type}-{head}", model_type, head)


def _random(name, shape, generator):
    """No weight is at a default, so none can be left unloaded without changing the output."""
    values = torch.randn(shape, generator=generator)
    if len(shape) > 1:
        return values / values[0].numel() ** 0.5
    return 0.2 * values + name.endswith("norm.weight")


def _layer(name, *shape, bias=True):
    return {f"{name}.weight": shape} | ({f"{name}.bias": shape[:1]} if bias else {})


def _feed_forward(name):
    expand = _layer(f"{name}.intermediate_dense", INNER, WIDTH)
    return expand | _layer(f"{name}.output_dense", WIDTH, INNER)


def _wav2vec2_shapes(model_type, config, weight_norm):
    shapes = {}
    for index, kernel in enumerate(config["conv_kernel"]):
        name, inputs = f"feature_extractor.conv_layers.{index}", CHANNELS if index else 1
        shapes |= _layer(f"{name}.conv", CHANNELS, inputs, kernel, bias=config["conv_bias"])
        if index == 0 or config["feat_extract_norm"] == "layer":
            shapes |= _layer(f"{name}.layer_norm", CHANNELS)
    if config.get("feat_proj_layer_norm", True):
        shapes |= _layer("feature_projection.layer_norm", CHANNELS)
    shapes |= _layer("feature_projection.projection", WIDTH, CHANNELS)
    conv, kernel = "encoder.pos_conv_embed.conv", config["num_conv_pos_embeddings"]
    shapes[f"{conv}.{weight_norm[0]}"] = (1, 1, kernel)
    shapes[f"{conv}.{weight_norm[1]}"] = (WIDTH, WIDTH // 4, kernel)
    shapes[f"{conv}.bias"] = (WIDTH,)
    shapes |= _layer("encoder.layer_norm", WIDTH)
    for name in (f"encoder.layers.{index}" for index in range(config["num_hidden_layers"])):
        for part in ("q", "k", "v", "out"):
            shapes |= _layer(f"{name}.attention.{part}_proj", WIDTH, WIDTH)
        shapes |= _layer(f"{name}.layer_norm", WIDTH) | _layer(f"{name}.final_layer_norm", WIDTH)
        shapes |= _feed_forward(f"{name}.feed_forward")
        if model_type == "wavlm":
            shapes |= _layer(f"{name}.attention.gru_rel_pos_linear", 8, WIDTH // HEADS)
            shapes[f"{name}.attention.gru_rel_pos_const"] = (1, HEADS, 1, 1)
    if model_type == "wavlm":
        buckets = config.get("num_buckets", 320)
        shapes["encoder.layers.0.attention.rel_attn_embed.weight"] = (buckets, HEADS)
    return shapes


def _w2v_bert_shapes(config):
    shapes = _layer("feature_projection.layer_norm", 160)
    shapes |= _layer("feature_projection.projection", WIDTH, 160)
    blocks = [f"encoder.layers.{index}" for index in range(config["num_hidden_layers"])]
    adapters = [f"adapter.layers.{index}" for index in range(2 * config["add_adapter"])]
    for name in (*blocks, *adapters):
        for part in ("q", "k", "v", "out"):
            shapes |= _layer(f"{name}.self_attn.linear_{part}", WIDTH, WIDTH)
    for name in blocks:
        for norm in ("ffn1_", "self_attn_", "conv_module.", "conv_module.depthwise_", "ffn2_"):
            shapes |= _layer(f"{name}.{norm}layer_norm", WIDTH)
        shapes |= _layer(f"{name}.final_layer_norm", WIDTH)
        shapes |= _feed_forward(f"{name}.ffn1") | _feed_forward(f"{name}.ffn2")
        shapes[f"{name}.self_attn.distance_embedding.weight"] = (9, WIDTH // HEADS)
        shapes[f"{name}.conv_module.pointwise_conv1.weight"] = (2 * WIDTH, WIDTH, 1)
        shapes[f"{name}.conv_module.depthwise_conv.weight"] = (WIDTH, 1, 5)
        shapes[f"{name}.conv_module.pointwise_conv2.weight"] = (WIDTH, WIDTH, 1)
    for name in adapters:
        for part in ("residual", "self_attn"):
            shapes |= _layer(f"{name}.{part}_layer_norm", WIDTH)
            shapes |= _layer(f"{name}.{part}_conv", 2 * WIDTH, WIDTH, 3)
        shapes |= _layer(f"{name}.ffn_layer_norm", WIDTH) | _feed_forward(f"{name}.ffn")
    return shapes
