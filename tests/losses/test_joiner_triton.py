"""The joiner's kernels under Triton's interpreter. tests/gpu runs them on a GPU."""

import sys

import pytest
import torch
from reference_losses import Problem

from helpers import ROOT, run
from stapes.losses import joiner
from stapes.losses.transducer import transducer_loss


def compare_with_plain_torch():
    from stapes.losses.joiner_triton import TritonChunks

    # The logits are kept in the first case, and computed again in small chunks in the second.
    for activation, memory_mb, dropout in (("relu", 1, 0.0), ("tanh", 0.1, 0.3)):
        problem = Problem([(5, 3), (3, 0), (4, 4)], False, activation, torch.float32, 130, 300)
        found = []
        for chunks in (TritonChunks, joiner.Chunks):
            joiner._chunks_for = chunks
            torch.manual_seed(0)
            layer = problem.joiner(memory_mb=memory_mb, dropout=dropout)
            losses = transducer_loss(layer, problem.encoded, problem.predicted, problem.lattices)
            found.append([losses, *torch.autograd.grad(losses.sum(), problem.inputs[:4])])
        torch.testing.assert_close(*found, atol=1e-4, rtol=1e-4)


@pytest.mark.slow
def test_they_equal_plain_torch():
    pytest.importorskip("triton")
    code = "from losses.test_joiner_triton import *; compare_with_plain_torch()"
    run(sys.executable, "-c", code, cwd=ROOT / "tests", env={"TRITON_INTERPRET": "1"})


@pytest.mark.slow
@pytest.mark.parametrize("capability", [80, 90])
def test_they_compile_for_a100_and_h100(capability, tmp_path, monkeypatch):
    triton = pytest.importorskip("triton")
    from triton.backends.compiler import GPUTarget

    from stapes.losses import joiner_triton

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    constants = {"WIDTH": 512, "TANH": True, "ROWS": 16, "COLUMNS": 128}
    types = dict.fromkeys(constants, "constexpr") | {"count": "i32", "blank": "i32"}
    types |= dict.fromkeys(("chunk", "frames", "contexts", "choices", "labels"), "*i64")
    types |= dict.fromkeys(("d_encoded", "d_predicted", "log_probs", "gradient"), "*fp32")
    for name in ("join", "join_backward", "pick", "softmax_backward"):
        kernel = getattr(joiner_triton, f"{name}_kernel")
        signature = {argument: types.get(argument, "*bf16") for argument in kernel.arg_names}
        given = {key: value for key, value in constants.items() if key in signature}
        source = triton.compiler.ASTSource(kernel, signature, given)
        compiled = triton.compile(source, GPUTarget("cuda", capability, 32))
        assert f".target sm_{capability}" in compiled.asm["ptx"]
