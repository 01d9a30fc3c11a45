"""Calls an export as WeNet's C++ runtime does."""

import pytest
import torch
from random_models import TOKENS, decoder_score, encoded, random_bundle

from stapes.export import torchscript


@pytest.fixture(scope="module")
def bundle():
    return random_bundle("u2pp", "model.encoder.positions=wenet")


@pytest.fixture(scope="module")
def exported(bundle, tmp_path_factory):
    path = tmp_path_factory.mktemp("wenet") / "model.pt"
    torchscript.save_scripted(bundle.recogniser(), path)
    return torchscript.load_scripted(path)


def test_its_constants(exported):
    assert (exported.subsampling_rate(), exported.right_context()) == (4, 6)
    assert (exported.sos_symbol(), exported.eos_symbol()) == (0, 0)
    assert exported.is_bidirectional_decoder() is True


@pytest.mark.parametrize(("chunk", "left_chunks"), [(16, -1), (4, 2), (1, 0)])
def test_chunks_equal_the_masked_full_pass(bundle, exported, chunk, left_chunks):
    features, outputs = torch.randn(1, 150, 80) * 3 + 15, []
    attention = convolution = torch.zeros(0, 0, 0, 0)
    keep, offset = chunk * left_chunks, 0
    for start in range(0, 150 - 6, 4 * chunk):
        window = features[:, start : start + 4 * (chunk - 1) + 7]
        output, attention, convolution = exported.forward_encoder_chunk(
            window, offset, keep, attention, convolution
        )
        offset += output.size(1)
        outputs.append(output)
        encoder = bundle.blueprint.recipe.model.encoder
        held, each = offset if keep < 0 else min(offset, keep), encoder.width // encoder.heads
        assert attention.shape == (encoder.layers, encoder.heads, held, 2 * each)
        assert convolution.shape == (encoder.layers, 1, encoder.width, encoder.kernel - 1)
    expected = bundle.model(features, torch.tensor([150]), chunk, left_chunks)[0]
    torch.testing.assert_close(torch.cat(outputs, 1), expected, atol=1e-4, rtol=0)
    log_probs = bundle.model.ctc(expected).log_softmax(2)
    torch.testing.assert_close(exported.ctc_activation(expected), log_probs)


def test_the_decoders_score_padded_hypotheses(bundle, exported):
    hidden = encoded(bundle.model, [60])[0]
    hypotheses, lengths = torch.tensor([[0, 2, 3, 5], [0, 4, 0, 0], [0, 0, 0, 0]]), [4, 2, 1]
    arguments = hypotheses, torch.tensor(lengths), hidden
    both = exported.forward_attention_decoder(*arguments, 0.3)
    decoders = bundle.model.decoder, bundle.model.reverse_decoder
    for log_probs, decoder, order in zip(both, decoders, (1, -1), strict=True):
        assert log_probs.shape == (3, 4, len(TOKENS))
        for row, length in enumerate(lengths):
            tokens = hypotheses[row, 1:length].tolist()[::order]
            score = sum(log_probs[row, at, token] for at, token in enumerate([*tokens, 0]))
            assert score.item() == pytest.approx(decoder_score(decoder, hidden[0], tokens), 1e-4)
    assert exported.forward_attention_decoder(*arguments)[1].dim() == 0


def test_a_model_that_does_not_stream_takes_the_utterance_as_one_chunk():
    recogniser, features = random_bundle("conformer").recogniser(), torch.randn(1, 90, 80)
    output, _, convolution = recogniser.forward_encoder_chunk(features, 0, -1)
    torch.testing.assert_close(output, recogniser.model(features, torch.tensor([90]))[0])
    assert convolution.numel() == 0 and not recogniser.is_bidirectional_decoder()


def test_a_padded_front_end_does_not_offer_them():
    recogniser = random_bundle("conformer", "model.encoder.front_end=light").recogniser()
    assert "forward_encoder_chunk" not in recogniser.exported_methods()
