"""The Triton kernels on a real GPU, held to the CPU's implementations and to brute force."""

import pytest
import torch
from reference_losses import Problem, assert_like_torchs_ctc, ctc_problem

from stapes.losses import lattice, lattice_numba, tdt, tdt_numba
from stapes.losses.pruned import pruned_transducer_loss
from stapes.losses.transducer import transducer_loss

pytestmark = pytest.mark.real_gpu

CUDA = torch.device("cuda")
SIZES = [[(1, 0)], [(9, 4), (1, 6), (16, 0), (3, 5)], [(400, 90), (1500, 3)], [(700, 600)]]


def lattices(sizes, choices):
    frames, labels = map(torch.tensor, zip(*sizes, strict=True))
    shape = len(sizes), frames.max(), labels.max() + 1, choices
    return -5 * torch.rand(shape, generator=torch.Generator().manual_seed(0)), frames, labels


def test_triton_is_what_runs():
    assert lattice.runs_triton(CUDA)


@pytest.mark.parametrize("sizes", SIZES)
def test_the_rnnt_recursion(sizes):
    steps, *counts = lattices(sizes, 2)
    case = *(part.contiguous() for part in steps.unbind(3)), *counts
    found = lattice.recursion_for(CUDA)(*(tensor.cuda() for tensor in case))
    torch.testing.assert_close([x.cpu() for x in found], list(lattice_numba.occupancies(*case)))


@pytest.mark.parametrize("sizes", SIZES)
def test_the_tdt_recursion(sizes):
    case = lattices(sizes, 7)
    found = tdt.recursion_for(CUDA)(*(tensor.cuda() for tensor in case))
    torch.testing.assert_close([x.cpu() for x in found], list(tdt_numba.occupancies(*case)))


@pytest.mark.parametrize("sizes", SIZES)
@pytest.mark.parametrize(("vocabulary", "blank_id"), [(3, 0), (500, 499)])
def test_the_ctc_loss(sizes, vocabulary, blank_id):
    from stapes.losses.ctc_triton import ctc_losses

    logits, frames, targets, counts, _ = problem = ctc_problem(sizes, vocabulary, blank_id)
    losses = ctc_losses(logits.cuda().log_softmax(2), frames, targets.cuda(), counts, blank_id)
    [gradient] = torch.autograd.grad(losses, logits, torch.arange(len(sizes), device=CUDA) + 1.0)
    assert_like_torchs_ctc(losses, gradient, problem)


def test_a_nan_reaches_the_ctc_loss():
    from stapes.losses.ctc import ctc_loss

    logits, frames, targets, counts, _ = ctc_problem([(9, 2), (5, 1)], 4, 0)
    log_probs = logits.detach().cuda().log_softmax(2)
    log_probs[0, 4] = torch.nan
    assert ctc_loss(log_probs, frames, targets.cuda(), counts, 0).isnan()


@pytest.mark.parametrize("monotonic", [False, True])
@pytest.mark.parametrize("activation", ["relu", "tanh"])
def test_the_transducer_losses_equal_brute_force(monotonic, activation):
    sizes = [(5, 3), (4, 4), (4, 0)]
    problem = Problem(sizes, monotonic, activation, torch.float32, device="cuda", blank_id=2)
    sides, simple = (problem.encoded, problem.predicted), (problem.acoustic, problem.language)
    expected = problem.brute_force()
    for memory_mb in (1, 0.001):  # with the logits kept, and computed again in small chunks
        joiner = problem.joiner(memory_mb=memory_mb)
        exact = transducer_loss(joiner, *sides, problem.lattices, blank_id=2)
        problem.assert_same(exact, expected, 1e-4)
        losses = pruned_transducer_loss(joiner, *sides, *simple, problem.lattices, blank_id=2)
        problem.assert_same(losses.pruned, expected, 1e-4)


@pytest.mark.parametrize("monotonic", [False, True])
@pytest.mark.parametrize("dtype", [None, torch.bfloat16, torch.float16])
def test_at_full_size_they_equal_the_cpus(monotonic, dtype):
    found = []
    for device in ("cuda", "cpu"):
        sizes = [(200, 45), (131, 50), (60, 0)]
        problem = Problem(sizes, monotonic, "tanh", torch.float32, 320, 500, device)
        sides, simple = (problem.encoded, problem.predicted), (problem.acoustic, problem.language)
        joiner = problem.joiner(memory_mb=16)
        with torch.autocast("cuda", dtype, enabled=dtype is not None):
            pruned = pruned_transducer_loss(joiner, *sides, *simple, problem.lattices)
            losses = torch.stack([*pruned, transducer_loss(joiner, *sides, problem.lattices)])
        gradients = torch.autograd.grad(losses.sum(), problem.inputs)
        found.append([tensor.cpu() for tensor in (losses, *gradients)])
    for ours, expected in zip(*found, strict=True):
        assert (ours - expected).norm() < (0.05 if dtype else 1e-3) * expected.norm()


def test_the_joiners_kernels_drop_what_plain_torch_does():
    problem, found = Problem([(50, 9), (31, 12)], False, "tanh", torch.float32, 200, 90, "cuda"), []
    for uses_plain_torch in (False, True):
        torch.use_deterministic_algorithms(uses_plain_torch)
        torch.manual_seed(0)
        joiner = problem.joiner(dropout=0.3)
        losses = transducer_loss(joiner, problem.encoded, problem.predicted, problem.lattices)
        found.append([losses, *torch.autograd.grad(losses.sum(), problem.inputs[:4])])
    torch.testing.assert_close(*found, atol=1e-3, rtol=1e-3)


def test_an_overflow_in_fp16_reaches_the_gradient():
    problem = Problem([(50, 9)], False, "relu", torch.float32, 64, 90, "cuda")
    with torch.autocast("cuda", torch.float16):
        sides = problem.encoded, problem.predicted
        losses = transducer_loss(problem.joiner(), *sides, problem.lattices)
    (1e9 * losses.sum()).backward()
    assert not problem.weight.grad.isfinite().all()
