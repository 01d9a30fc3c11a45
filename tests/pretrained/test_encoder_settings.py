"""What the settings of a pretrained encoder do, and what its model starts from."""

import shutil

import pytest
import torch
from random_models import LETTERS, babble, random_bundle, saved, text_bundle
from tiny_parakeet import tiny_parakeet
from tiny_published import TOKENS, write_published
from tiny_whisper import tiny_whisper

from stapes.bundle import Bundle, write_bundle
from stapes.bundle.blueprint import Blueprint
from stapes.errors import StapesError
from stapes.pretrained.base import Base
from stapes.recipe import load_recipe
from stapes.text.vocabulary import SPECIALS, Vocabulary

CALM = "model.encoder.dropout=0 model.encoder.time_masks=0 model.encoder.channel_masks=0"
WAVEFORM = babble(16000)[None, :, None], torch.tensor([16000])


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    return write_published(tmp_path_factory.mktemp("ctc"), do_stable_layer_norm=True)


def started(source, settings="", recipe="ctc_pretrained", tokens=LETTERS):
    """A bundle of the model as training starts it."""
    settings = f"model.encoder.pretrained={source} {CALM} {settings}"
    base = Base.find(str(source), "model.encoder.pretrained")
    blueprint = Blueprint(load_recipe(recipe, settings), Vocabulary("char", tokens), base=base)
    (builder := blueprint.build_pretrained()).model.eval()
    return Bundle(blueprint, builder, {})


def gradients_of(model):
    torch.manual_seed(0)
    model.ctc(model.train()(*WAVEFORM)[0]).square().sum().backward()
    return {name: w.grad for name, w in model.named_parameters() if w.grad is not None}


@pytest.mark.parametrize(
    ("layers", "expected"),
    [("all", {"layers.0", "layers.1", "layer_norm"}), (1, {"layers.1", "layer_norm"}), (0, set())],
)
def test_only_the_top_layers_train(layers, expected, published):
    names = gradients_of(started(published, f"model.encoder.trained_layers={layers}").model)
    parts = (name.split(".")[1:] for name in names if name.startswith("encoder."))
    assert {".".join(part[: 1 + (part[0] == "layers")]) for part in parts} == expected


def test_more_trained_layers_than_there_are_is_refused(published):
    with pytest.raises(StapesError, match="trained_layers is 3, and this encoder has 2 layers"):
        started(published, "model.encoder.trained_layers=3")


@pytest.mark.parametrize("noise", ["", "dropout=0.2", "time_masks=0.9", "channel_masks=0.9"])
def test_noise_is_added_only_in_training_and_only_above_the_frozen_part(noise, published):
    model = started(
        published, f"model.encoder.trained_layers=1 model.encoder.{noise or 'dropout=0'}"
    )
    encoder, (waveform, lengths) = model.model.encoder, WAVEFORM
    clean, frozen = encoder(*WAVEFORM)[0], encoder.frozen_part(waveform[:, :, 0], lengths)[0]
    assert clean.equal(started(published).model.encoder(*WAVEFORM)[0])
    assert encoder.train()(*WAVEFORM)[0].equal(clean) == (not noise)
    assert encoder.frozen_part(waveform[:, :, 0], lengths)[0].equal(frozen)


@pytest.mark.parametrize(("setting", "across", "span"), [("time", 2, 10), ("channel", 1, 2)])
def test_masks_cover_about_their_share_in_whole_spans(setting, across, span, published):
    encoder, seen = started(published, f"model.encoder.{setting}_masks=0.1").model.encoder, []
    encoder.layers[0].register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    torch.manual_seed(0)
    encoder.train()(torch.ones(200, 60, 32), torch.full((200,), 60))
    masked = (seen[0] == 0).all(across)
    assert masked.float().mean() == pytest.approx(0.1, abs=0.025)
    rows = ("".join(" x"[flag] for flag in row) for row in masked.int().tolist())
    assert min(len(run) for row in rows for run in row.strip("x").split()) == span


def test_an_input_shorter_than_a_mask_trains_and_needs_no_masked_spec_embed(published):
    model = started(published, "model.encoder.time_masks=0.9").model.train()
    hidden, lengths = model(torch.randn(3, 800, 1), torch.tensor([800, 400, 10]))
    hidden.sum().backward()
    assert lengths.tolist() == [2, 1, 0]
    assert all(w.grad.isfinite().all() for w in model.encoder.layers.parameters())


def test_gradient_checkpointing_keeps_less_and_gives_the_same_gradients(published):
    gradients, kept = [], []
    for is_on in ("false", "true"):
        settings = f"model.encoder.dropout=0.2 model.encoder.gradient_checkpointing={is_on}"
        model, tensors = started(published, settings).model, []
        keep = lambda tensor, tensors=tensors: tensors.append(tensor) or tensor  # noqa: E731
        with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
            gradients.append(gradients_of(model))
        kept.append(sum(tensor.numel() for tensor in tensors))
    torch.testing.assert_close(*gradients)
    assert kept[1] < kept[0] / 3


def test_new_layers_are_for_a_model_without_a_head_and_start_by_changing_nothing(
    published, tmp_path
):
    bare = started(write_published(tmp_path, head="Model", do_stable_layer_norm=True))
    plain, deeper = started(published), started(published, "model.encoder.new_layers=3")
    assert plain.model.new_layers is None
    assert [len(each.model.new_layers.layers) for each in (bare, deeper)] == [2, 3]
    assert deeper.model(*WAVEFORM)[0].equal(plain.model(*WAVEFORM)[0])
    assert {name.split(".")[0] for name in bare.builder.new_weights} == {"new_layers", "ctc"}
    for name, gradient in gradients_of(bare.model).items():
        if name.startswith("new_layers.layers.0.attention.merge"):
            bare.model.get_parameter(name).data -= 0.01 * gradient
    waveforms = torch.cat([WAVEFORM[0]] * 2)
    together, lengths = bare.model.eval()(waveforms, torch.tensor([16000, 4000]))
    alone, _ = bare.model(waveforms[:1, :4000], torch.tensor([4000]))
    assert not torch.allclose(together[:1], plain.model(*WAVEFORM)[0], atol=1e-3)
    torch.testing.assert_close(together[1, : lengths[1]], alone[0], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("recipe", ["ctc_pretrained", "rnnt_pretrained"])
def test_the_heads_rows_are_kept_for_shared_tokens_in_any_case(recipe, published):
    tokens = (*SPECIALS, "z", "é", "▁", "B", "b")
    ours, theirs = started(published, recipe=recipe, tokens=tokens), Bundle.load(published)
    logits, expected = (each.model.ctc(each.model(*WAVEFORM)[0])[0] for each in (ours, theirs))
    shared = [TOKENS.index(token) for token in ("<pad>", "Z", "|", "B", "B")]
    torch.testing.assert_close(logits[:, [0, 2, 4, 5, 6]], expected[:, shared])
    torch.testing.assert_close(logits[:, 3], expected.mean(1))
    assert "ctc.weight" in ours.builder.new_weights and not theirs.builder.new_weights


@pytest.mark.parametrize("recipe", ["rnnt", "jasper", "rnnt_lstm"])
def test_our_own_bundles_encoder_and_head_carry_over_and_need_it_no_more(recipe, tmp_path):
    saved(old := random_bundle(recipe, tokens=LETTERS), tmp_path / "old")
    new = started(tmp_path / "old")
    write_bundle(tmp_path / "new", new.blueprint, new.model.state_dict(), {})
    shutil.rmtree(tmp_path / "old")
    new, batch = Bundle.load(tmp_path / "new"), [babble(16000), babble(5000), babble(3)]
    hidden, lengths = new.model(*new.recogniser().features_of(batch))
    expected, expected_lengths = old.model(*old.recogniser().features_of(batch[:2]))
    assert lengths[:2].equal(expected_lengths) and hidden.isfinite().all()
    for row, length in enumerate(expected_lengths):
        ours, theirs = hidden[row, :length], expected[row, :length]
        torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)
    assert new.model.ctc.weight[2:].equal(old.model.ctc.weight[2:])
    encoder = new.model.encoder
    samples = encoder.fewest_samples(new.blueprint.base, 5)
    assert encoder.output_lengths(torch.tensor([samples - 1, samples])).tolist() == [4, 5]
    assert encoder.factor / 16000 == pytest.approx(old.frame_seconds)
    assert encoder.train()(*WAVEFORM)[0].isfinite().all()


def test_a_head_without_the_unknown_token_carries_over_too(tmp_path):
    saved(old := random_bundle("jasper", "model.predicts_unknown=false", LETTERS), tmp_path / "old")
    new = started(tmp_path / "old").model
    assert new.ctc.weight[[0, *range(2, len(LETTERS))]].equal(old.model.ctc.known.weight)


def test_a_bundle_or_a_model_that_does_not_suit_is_refused(published, tmp_path):
    saved(text_bundle("lm_lstm"), tmp_path / "lm")
    saved(random_bundle("rnnt", "features.sample_rate=8000"), tmp_path / "phone")
    saved(random_bundle("rnnt"), tmp_path / "own")
    saved(started(published), tmp_path / "tuned")
    write_published(tmp_path / "bare", head="Model")
    for name, settings, message in (
        ("lm", "", "is no ASR model"),
        ("phone", "", "another rate than 16 kHz"),
        ("tuned", "", "train.warm_start.path instead"),
        ("own", "model.encoder.trained_layers=1", "trained_layers is for published models"),
        ("own", "model.tokenizer=published", "is no published CTC model"),
        ("bare", "model.tokenizer=published", "is no published CTC model"),
    ):
        with pytest.raises(StapesError, match=message):
            started(tmp_path / name, settings)
    with pytest.raises(StapesError, match="reads whole utterances"):
        Bundle.load(published).stream()


@pytest.mark.parametrize(
    ("recipe", "settings", "message"),
    [
        ("conformer", "model.encoder.type=pretrained", "attention takes no pretrained encoder"),
        ("jasper", "model.tokenizer=published", "needs a published model"),
        ("rnnt_pretrained", "model.splice.after=1", "model.splice.after does nothing"),
        ("rnnt_pretrained", "decode.chunk=16", "decode.chunk.*reads whole utterances"),
        ("ctc_pretrained", "features.bins=40", "features.bins does nothing"),
        ("ctc_pretrained", "cmvn.scope=utterance", "cmvn.scope does nothing"),
        ("ctc_pretrained", "augment.time_masks=2", "augment.time_masks does nothing"),
        ("rnnt_pretrained", "export.formats=[onnx]", "has no export"),
        ("ctc_pretrained", "model.predicts_unknown=false", "predicts_unknown does nothing"),
        ("ctc_pretrained", "model.tokenizer=published vocab.type=bpe", "published tokenizer"),
        ("ctc_pretrained", "model.tokenizer=published vocab.size=40", "vocab.size does nothing"),
    ],
)
def test_what_cannot_work_is_refused(recipe, settings, message):
    with pytest.raises(StapesError, match=message):
        load_recipe(recipe, settings).check_across_stages()


@pytest.mark.parametrize("recipe", ["ctc_pretrained", "rnnt_pretrained"])
@pytest.mark.parametrize(
    "source", [tiny_whisper, pytest.param(tiny_parakeet, marks=pytest.mark.slow)]
)
def test_the_encoder_of_a_whole_model_trains_under_our_heads(source, recipe):
    bundle, batch = started(source(), recipe=recipe), [babble(16000), babble(5000)]
    recogniser = bundle.recogniser(None, beam=1)
    assert recogniser.transcribe(batch) == list(map(recogniser, batch))
    trained = {name.split(".")[0] for name in gradients_of(bundle.model)}
    assert trained == {"encoder", "new_layers", "ctc"}
