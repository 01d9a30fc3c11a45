import pytest
import torch

from stapes.nn.cmvn import Cmvn
from stapes.nn.config import EncoderSettings
from stapes.nn.conformer import ConformerEncoder
from stapes.nn.dropout import Dropout

SMALL = {"channels": 8, "width": 16, "layers": 2, "feed_forward": 8, "kernel": 5}


@pytest.mark.parametrize(
    "changes",
    [
        {"subsampling": 2, "pool_bins": 2},
        {"subsampling": 4, "macaron": False},
        {"subsampling": 8, "heads": 0},
    ],
)
def test_an_utterances_output_ignores_its_batch_and_padding(changes):
    torch.manual_seed(0)
    settings = EncoderSettings(**SMALL, **changes)
    encoder = ConformerEncoder(13, settings).eval()
    cmvn = Cmvn(torch.randn(13), torch.rand(13) + 1, utterance_mean=True)
    features, lengths = torch.randn(18, 40, 13), torch.arange(1, 19)
    together, counts = encoder(cmvn(features, lengths), lengths)
    for row, length in enumerate(lengths):
        alone, _ = encoder(cmvn(features[row, None, :length], length[None]), length[None])
        assert counts[row] == alone.size(1) == -(-length // settings.subsampling)
        torch.testing.assert_close(together[row, : counts[row]], alone[0], atol=1e-5, rtol=0)


@pytest.mark.parametrize("heads", [0, 2])
def test_only_attention_reaches_distant_frames(heads):
    encoder = ConformerEncoder(8, EncoderSettings(**SMALL, heads=heads)).eval()
    features = torch.randn(1, 200, 8, requires_grad=True)
    encoder(features, torch.tensor([200]))[0][0, 0, 0].backward()
    assert features.grad[0, 100:].any() == bool(heads)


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
