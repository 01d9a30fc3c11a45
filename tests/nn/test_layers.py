import pytest
import torch
from torch import nn

from stapes.nn.cmvn import Cmvn
from stapes.nn.encoders.subsampling import WIDE, HalvingConvolution
from stapes.nn.layers import Dropout, MaskedBatchNorm
from stapes.nn.lstm import Lstm
from stapes.nn.padding import valid_frames


def test_utterance_mean_cancels_the_gain():
    features, lengths = torch.randn(1, 9, 4), torch.tensor([9])
    for utterance_mean in (True, False):
        cmvn = Cmvn(torch.ones(4), torch.full([4], 2), utterance_mean)
        same = torch.allclose(cmvn(features + 3, lengths), cmvn(features, lengths), atol=1e-5)
        assert same == utterance_mean


def test_dropout_drops_its_share_keeps_the_mean_and_follows_the_seed():
    dropout, ones = Dropout(0.2), torch.ones(301, 333)
    torch.manual_seed(0)
    first, second = dropout(ones), dropout(ones)
    assert (first == 0).float().mean() == pytest.approx(0.2, abs=0.005)
    assert first.mean() == pytest.approx(1, abs=0.01)
    assert ((first == 0) & (second == 0)).float().mean() == pytest.approx(0.04, abs=0.005)
    torch.manual_seed(0)
    assert dropout(ones).equal(first)
    assert dropout.eval()(ones).equal(ones)


def test_masked_batch_norm_is_torchs_over_the_real_frames():
    ours, theirs = MaskedBatchNorm(5, eps=1e-3), nn.BatchNorm1d(5, eps=1e-3)
    hidden = (torch.randn(3, 9, 5) * 2 + 1).requires_grad_()
    valid = valid_frames(torch.tensor([9, 2, 5]), 9, hidden.device)
    for training in (True, True, False):
        outputs = ours.train(training)(hidden, valid)[valid], theirs.train(training)(hidden[valid])
        torch.testing.assert_close(*outputs)
        torch.testing.assert_close(*(torch.autograd.grad(x.sin().sum(), hidden) for x in outputs))


def test_an_lstm_starts_as_mlperfs():
    layers = Lstm(3, 100, 2, dropout=0, scale=0.5).layers
    for layer in (0, 1):
        assert getattr(layers, f"bias_ih_l{layer}")[100:200].unique().tolist() == [0.5]
        assert not getattr(layers, f"bias_hh_l{layer}")[100:200].any()
    assert layers.weight_hh_l1.abs().max().item() == pytest.approx(0.5 / 100**0.5, rel=0.01)


@pytest.mark.parametrize("pads_bins", [False, True])
def test_a_wide_halving_convolution_has_torchs_gradients(pads_bins):
    layer = HalvingConvolution(WIDE, 5, pads_bins).double()
    image = torch.randn(2, 10, 8, WIDE, dtype=torch.float64).movedim(3, 1).requires_grad_()
    ours, plain = layer(image), torch.conv2d(image, layer.weight, layer.bias, 2, (0, +pads_bins))
    assert type(ours.grad_fn) is not type(plain.grad_fn)
    incoming = torch.randn_like(plain)
    found = (torch.autograd.grad(y, [image, *layer.parameters()], incoming) for y in (ours, plain))
    torch.testing.assert_close(*found)
