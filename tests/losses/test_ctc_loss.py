import pytest
import torch
from torch.nn import functional as F

from stapes.losses.ctc import auxiliary_ctc_loss, ctc_loss
from stapes.nn.sentences import padded


@pytest.mark.parametrize(("blank_id", "pad_id"), [(5, 5), (5, 3), (3, 5)])
def test_any_blank_and_padding_give_torchs_loss_of_each_utterance(blank_id, pad_id):
    logits = torch.randn(3, 9, 6, generator=torch.Generator().manual_seed(0))
    sentences, lengths = [[0, 0, 4, 1], [2, 0], []], torch.tensor([9, 5, 2])
    log_probs, targets = logits.log_softmax(2), padded(sentences, pad_id)
    expected = sum(
        F.ctc_loss(frames, torch.tensor(tokens).long(), [count], [len(tokens)], blank_id, "sum")
        for frames, tokens, count in zip(log_probs, sentences, lengths, strict=True)
    )
    found = ctc_loss(log_probs, lengths, targets, torch.tensor([4, 2, 0]), blank_id)
    torch.testing.assert_close(found, expected)
    found = auxiliary_ctc_loss(logits, lengths, targets, blank_id=blank_id, pad_id=pad_id)
    torch.testing.assert_close(found, expected)
