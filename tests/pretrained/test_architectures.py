"""wav2vec 2.0 and its kin give transformers' outputs, whatever else is in the batch."""

import pytest
import tiny_parakeet
import torch
from tiny_published import NEW_WEIGHT_NORM, write_published
from torch.nn.utils.rnn import pad_sequence

from helpers import spoken_rows
from stapes.bundle import Bundle
from stapes.errors import StapesError
from stapes.pretrained.base import Base
from stapes.pretrained.config import PretrainedEncoderSettings
from stapes.pretrained.weights import PublishedWeights

LARGE = {"feat_extract_norm": "layer", "do_stable_layer_norm": True, "conv_bias": True}
VARIANTS = {
    "wav2vec2-base": ("wav2vec2", {}),
    "wav2vec2-large": ("wav2vec2", LARGE | {"weight_norm": NEW_WEIGHT_NORM}),
    "unnormalised": ("wav2vec2", LARGE | {"do_normalize": False, "num_conv_pos_embeddings": 7}),
    "hubert": ("hubert", {"feat_proj_layer_norm": False, "mask_time_prob": 0.05}),
    "wavlm-base": ("wavlm", {"num_buckets": 16, "max_bucket_distance": 20}),
    "wavlm-large": ("wavlm", LARGE),
    "w2v-bert": ("wav2vec2-bert", {}),
    "w2v-bert-adapter": ("wav2vec2-bert", {"add_adapter": True}),
}


@pytest.fixture(params=VARIANTS)
def folder(request, tmp_path):
    model_type, config = VARIANTS[request.param]
    return write_published(tmp_path, model_type, **config)


def waveforms(*lengths):
    """Noise with an offset, which only `do_normalize` removes."""
    generator = torch.Generator().manual_seed(1)
    return [0.1 * torch.randn(length, generator=generator) + 0.05 for length in lengths]


@torch.no_grad()
def logits_of(bundle, batch):
    lengths = torch.tensor(list(map(len, batch)))
    hidden, lengths = bundle.model(pad_sequence(batch, batch_first=True)[:, :, None], lengths)
    assert hidden.isfinite().all()
    return [row[:length] for row, length in zip(bundle.model.ctc(hidden), lengths, strict=True)]


@torch.no_grad()
def reference_logits(name, batch):
    from transformers import AutoFeatureExtractor, AutoModelForCTC

    model, report = AutoModelForCTC.from_pretrained(name, output_loading_info=True)
    extractor = AutoFeatureExtractor.from_pretrained(name)
    # w2v-BERT's extractor would pad an odd number of frames, and its adapter would see that.
    options = {"sampling_rate": 16000, "return_tensors": "pt", "pad_to_multiple_of": None}
    return [model.eval()(**extractor(each.numpy(), **options)).logits[0] for each in batch], report


@pytest.mark.slow  # importing transformers takes seconds
def test_a_batch_gives_the_logits_that_transformers_gives_each_utterance_alone(folder):
    batch = waveforms(16080, 5360, 1840)
    expected, report = reference_logits(folder, batch)
    assert not any(report.values())
    for ours, theirs in zip(logits_of(Bundle.load(folder), batch), expected, strict=True):
        torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)


def test_an_utterances_logits_do_not_depend_on_its_batch(folder):
    bundle, batch = Bundle.load(folder), waveforms(16080, 5360, 1840)
    for waveform, together in zip(batch, logits_of(bundle, batch), strict=True):
        torch.testing.assert_close(together, logits_of(bundle, [waveform])[0], atol=1e-5, rtol=0)


@pytest.mark.parametrize("do_normalize", [True, False])
def test_do_normalize_decides_whether_gain_and_offset_matter(do_normalize, tmp_path):
    bundle = Bundle.load(write_published(tmp_path, do_normalize=do_normalize, **LARGE))
    [waveform] = waveforms(4000)
    plain, louder = logits_of(bundle, [waveform, 3 * waveform + 0.2])
    assert torch.allclose(plain, louder, atol=1e-3) == do_normalize


def test_an_input_shorter_than_a_frame_has_no_text_and_harms_no_other(folder):
    bundle, batch = Bundle.load(folder), waveforms(4000, 399, 1, 0)
    first, *others = logits_of(bundle, batch)
    assert [len(logits) for logits in others] == [0, 0, 0]
    torch.testing.assert_close(first, logits_of(bundle, batch[:1])[0], atol=1e-5, rtol=0)
    for beam in (1, 4):
        recogniser = bundle.recogniser(None, beam=beam)
        assert recogniser.transcribe(batch) == [recogniser(batch[0]), "", "", ""]
        assert recogniser(batch[0]) and recogniser(batch[1]) == ""


def test_the_fewest_samples_for_some_frames_give_just_those(folder):
    encoder, base = Bundle.load(folder).model.encoder, Base.find(str(folder))
    for frames in (1, 2, 7):
        samples = encoder.fewest_samples(base, frames)
        lengths = encoder.output_lengths(torch.tensor([samples - 1, samples]))
        assert lengths.tolist() == [frames - 1, frames]
    assert encoder.fewest_samples(base, 8) - samples == encoder.factor


def encoder_of(folder):
    base = Base.find(str(folder))
    encoder = PretrainedEncoderSettings().bound_to(base).build(1)
    encoder.load(PublishedWeights(base.snapshot()))
    return encoder.eval()


@pytest.mark.parametrize("head", ["Model", "ForPreTraining"])
def test_a_checkpoint_without_a_ctc_head_has_the_same_encoder_and_cannot_transcribe(head, tmp_path):
    whole = encoder_of(write_published(tmp_path / "ctc"))
    bare = encoder_of(write_published(tmp_path / "bare", head=head))
    torch.testing.assert_close(bare.state_dict(), whole.state_dict(), atol=0, rtol=0)
    with pytest.raises(StapesError, match=r"no output layer.*train_ctc_pretrained"):
        Bundle.load(tmp_path / "bare")


@pytest.mark.parametrize("config", [{"adapter_attn_dim": 16}, {"hidden_act": "relu"}])
def test_a_variant_that_would_run_wrongly_is_refused(config, tmp_path):
    with pytest.raises(StapesError, match=f"config.json: {min(config)} is not supported"):
        Bundle.load(write_published(tmp_path, **config))


@pytest.mark.slow
def test_wav2vec2_base_960h_gives_transformers_logits_in_a_batch():
    """In float64: in float32, transformers' own two kinds of attention differ by 9e-4 on it."""
    name, rows = "facebook/wav2vec2-base-960h", spoken_rows(2)
    batch = [torch.as_tensor(row[3], dtype=torch.float32) for row in rows]
    assert len(batch[0]) != len(batch[1])
    from transformers import Wav2Vec2ForCTC

    bundle, reference = Bundle.load(name), Wav2Vec2ForCTC.from_pretrained(name).double().eval()
    assert bundle.provenance["base"]["licence"] == "apache-2.0"
    single = logits_of(bundle, batch)
    bundle.model.double()
    double = logits_of(bundle, batch := [waveform.double() for waveform in batch])
    for waveform, ours, rounded in zip(batch, double, single, strict=True):
        normalised = (waveform - waveform.mean()) / (waveform.var(correction=0) + 1e-7).sqrt()
        with torch.no_grad():
            [theirs] = reference(normalised[None]).logits
        torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)
        assert rounded.argmax(1).equal(theirs.argmax(1))


@pytest.mark.slow
def test_parakeet_with_a_ctc_head_runs_as_published():
    bundle, batch = Bundle.load(tiny_parakeet.tiny_parakeet("ctc")), waveforms(16000, 7000)
    assert bundle.blueprint.tokenizer.blank_id == tiny_parakeet.BLANK
    for waveform, ours in zip(batch, logits_of(bundle, batch), strict=True):
        with torch.no_grad():
            inputs = tiny_parakeet.reference_inputs([waveform], "ctc")
            [theirs] = tiny_parakeet.reference("ctc")[0](**inputs).logits
        assert len(theirs) - len(ours) in (0, 1)  # it may end in a frame of padding
        torch.testing.assert_close(ours, theirs[: len(ours)], atol=1e-4, rtol=0)
