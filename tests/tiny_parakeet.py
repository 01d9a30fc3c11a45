"""Tiny Parakeet models with random weights, saved by transformers as it saves the real ones."""

import json
import string
import tempfile
from functools import cache
from pathlib import Path

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

MERGES = [("▁", "t"), ("h", "e"), ("▁t", "he"), ("i", "n"), ("▁", "a"), ("e", "r"), ("o", "n")]
CONTROLS = ["<unk>", "<|nospeech|>", "<pad>"]
TOKENS = [*CONTROLS, *map("".join, MERGES), *"▁'.,?é", *string.ascii_letters]
BLANK = len(TOKENS)  # it comes last, as in every Parakeet
ENCODER = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 4,
    "num_attention_heads": 2,
    "subsampling_conv_channels": 8,
}
# As in parakeet-tdt-0.6b-v3. The other kinds have the defaults, as parakeet-ctc-0.6b has.
AS_IN_V3 = {
    "num_mel_bins": 128,
    "attention_bias": False,
    "convolution_bias": False,
    "scale_input": False,
}
CLASSES = {"tdt": "ParakeetForTDT", "rnnt": "ParakeetForRNNT", "ctc": "ParakeetForCTC"}


@cache
def reference(kind="tdt"):
    """The model in transformers, and its feature extractor."""
    import transformers

    model_class = getattr(transformers, CLASSES[kind])
    encoder = ENCODER | (AS_IN_V3 if kind == "tdt" else {})
    heads = {"decoder_hidden_size": 48, "blank_token_id": BLANK, "max_symbols_per_step": 10}
    config = model_class.config_class(
        vocab_size=BLANK + 1,
        encoder_config=encoder,
        **({"pad_token_id": BLANK} if kind == "ctc" else heads),
    )
    model, generator = model_class(config).eval(), torch.Generator().manual_seed(0)
    # transformers starts with weights so small, and norms so plain, that mistakes would not show.
    for name, tensor in model.state_dict().items():
        if tensor.is_floating_point():
            noise = torch.randn(tensor.shape, generator=generator)
            is_scale = tensor.dim() == 1 and name.endswith(("weight", "running_var"))
            spread = tensor[0].numel() ** -0.5 if tensor.dim() > 1 else 0.1
            tensor.copy_(is_scale + spread * noise)
    if kind != "ctc":
        _make_tokens_follow_the_audio(model, generator)
        model.generation_config.decoder_start_token_id = BLANK
        durations = range(BLANK + 1, model.joint.head.out_features)
        model.generation_config.suppress_tokens = list(durations) or None
    extractor = transformers.ParakeetFeatureExtractor(config.encoder_config.num_mel_bins)
    return model, extractor


@torch.no_grad()
def _make_tokens_follow_the_audio(model, generator):
    """Centre the joiner's input and its logits. The blank then wins about as often as not."""
    model.decoder.embedding.weight.normal_(generator=generator)
    features = torch.randn(1, 800, model.config.encoder_config.num_mel_bins, generator=generator)
    hidden, project = model.encoder(features).last_hidden_state[0], model.encoder_projector
    project.weight /= project(hidden).std(0).mean()
    project.bias -= project(hidden).mean(0)
    logits = model.joint(model.decoder(torch.tensor([[BLANK]]))[0], project(hidden))
    model.joint.head.bias -= logits.mean(0)
    logits = logits - logits.mean(0)
    model.joint.head.bias[: len(CONTROLS)] -= 20  # a trained model does not emit these
    model.joint.head.bias[BLANK + 1 : BLANK + 2] -= 1  # and seldom the duration 0
    model.joint.head.bias[BLANK] += (logits[:, :BLANK].amax(1) - logits[:, BLANK]).median()


def reference_inputs(waveforms, kind="tdt"):
    """The features of some waveforms, as keyword arguments of transformers' model."""
    extractor = reference(kind)[1]
    return extractor([waveform.numpy() for waveform in waveforms], sampling_rate=16000).to("cpu")


def write_parakeet(folder, kind="tdt"):
    """Save a model of the kind `tdt`, `rnnt` or `ctc` into the folder, and return that."""
    model, extractor = reference(kind)
    model.save_pretrained(folder)
    if kind == "tdt":
        nested = {"feature_extractor": extractor.to_dict()}
        (folder / "processor_config.json").write_text(json.dumps(nested))
    else:
        extractor.save_pretrained(folder)
    ids = {token: index for index, token in enumerate(TOKENS)}
    tokenizer = Tokenizer(models.BPE(ids, MERGES, unk_token="<unk>", fuse_unk=True))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    tokenizer.add_special_tokens([*CONTROLS, "<blank>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "README.md").write_text("---\nlicense: cc-by-4.0\n---\n")
    return folder


@cache
def _scratch():
    return tempfile.TemporaryDirectory(prefix="tiny-parakeet-")


@cache
def tiny_parakeet(kind="tdt"):
    """The folder of such a model, which lasts as long as this process. Do not change it."""
    return write_parakeet(Path(_scratch().name) / kind, kind)


@cache
def unhurried_parakeet():
    """A TDT that may write a whole sentence at a frame, as one that learns by heart does."""
    folder = write_parakeet(Path(_scratch().name) / "unhurried")
    config = json.loads((file := folder / "config.json").read_text())
    file.write_text(json.dumps(config | {"max_symbols_per_step": 30}))
    return folder
