import sys

import pytest
import torch
from reference_losses import assert_like_torchs_ctc, ctc_problem
from torch.nn import functional as F

from helpers import run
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


@pytest.mark.slow
def test_triton_under_its_interpreter(tmp_path):
    pytest.importorskip("triton")
    # With repeats, no tokens, one frame, and too few frames.
    problem = ctc_problem([(9, 3), (4, 0), (1, 1), (2, 3), (7, 2)], vocabulary=3, blank_id=1)
    torch.save(problem, tmp_path / "problem.pt")
    code = (
        "import torch; from stapes.losses.ctc_triton import ctc_losses;"
        "logits, *rest = torch.load('problem.pt');"
        "losses = ctc_losses(logits.log_softmax(2), *rest); losses.backward(torch.arange(1.0, 6));"
        "torch.save([losses, logits.grad], 'found.pt')"
    )
    run(sys.executable, "-c", code, cwd=tmp_path, env={"TRITON_INTERPRET": "1"})
    assert_like_torchs_ctc(*torch.load(tmp_path / "found.pt"), problem)


@pytest.mark.slow
@pytest.mark.parametrize("capability", [80, 90])
def test_triton_compiles_for_a100_and_h100(capability, tmp_path, monkeypatch):
    triton = pytest.importorskip("triton")
    from triton.backends.compiler import GPUTarget

    from stapes.losses.ctc_triton import ctc_kernel

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    types = ["*fp32"] + ["*i64"] * 3 + ["*fp64"] + ["*fp32"] * 2 + ["i32"] * 3 + ["constexpr"]
    signature = dict(zip(ctc_kernel.arg_names, types, strict=True))
    source = triton.compiler.ASTSource(ctc_kernel, signature, {"BLOCK": 256})
    kernel = triton.compile(source, GPUTarget("cuda", capability, 32), {"num_warps": 8})
    assert f".target sm_{capability}" in kernel.asm["ptx"]
