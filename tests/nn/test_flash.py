"""FlashAttention on padded batches. Only a GPU has the kernel, so here a loop stands in for it."""

from itertools import pairwise

import pytest
import torch
from torch.nn import functional as F

from stapes.nn import flash
from stapes.nn.attention import attend, self_attend, visible_frames

CPU = torch.device("cpu")


def by_sequence(*tensors, bounds, longest):
    spans = [slice(*pair) for pair in pairwise(bounds.tolist())]
    assert bounds.dtype == torch.int32 and all(s.stop - s.start <= longest for s in spans)
    attended = (
        F.scaled_dot_product_attention(*(t[s].transpose(0, 1) for t in tensors)) for s in spans
    )
    return torch.cat([each.transpose(0, 1) for each in attended])


@pytest.fixture(autouse=True)
def untried(monkeypatch):
    monkeypatch.setattr(flash, "_devices", set())


def test_it_equals_masked_attention_on_the_real_frames_and_leaves_other_masks_alone(monkeypatch):
    monkeypatch.setattr(flash, "kernel", by_sequence)
    flash.switch_on_if_it_works(CPU)
    inputs = torch.randn(3, 4, 2, 9, 8).half().unbind()
    valid = torch.arange(9) < torch.tensor([[9], [1], [5], [8]])
    whole, chunked = visible_frames(valid, 0, -1), visible_frames(valid, 2, -1)
    assert flash.applies(*inputs[:2], whole) and not flash.applies(*inputs[:2], chunked)
    found, expected = self_attend(*inputs, whole), attend(*inputs, whole)
    torch.testing.assert_close(found[valid], expected[valid], atol=5e-3, rtol=0)
    assert found.isfinite().all() and not found[~valid].allclose(expected[~valid], atol=0.1)


@pytest.mark.parametrize("kernel", [flash.kernel, lambda *tensors, **_: sum(tensors)])
def test_a_kernel_that_is_missing_or_wrong_is_not_used(monkeypatch, kernel):
    monkeypatch.setattr(flash, "kernel", kernel)
    flash.switch_on_if_it_works(CPU)
    queries = torch.zeros(1, 1, 4, 8).half()
    assert not flash.applies(queries, queries, torch.ones(1, 1, 1, 4, dtype=torch.bool))


def test_torchs_operator_takes_the_arguments_and_has_a_gradient():
    inputs = [torch.empty(2, 4, 9, 8, device="meta").half().requires_grad_() for _ in "qkv"]
    output = flash.attend_within_lengths(*inputs, torch.empty(2, 9, device="meta").bool())
    output.sum().backward()
    assert {output.shape, *(each.grad.shape for each in inputs)} == {inputs[0].shape}
