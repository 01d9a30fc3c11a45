"""The TDT loss, held to brute force and to transformers'. Its other recursions are held to it."""

import sys

import pytest
import torch
from reference_losses import Problem

from helpers import run
from stapes.losses import tdt, tdt_numba, tdt_torch, transducer
from stapes.losses.tdt import tdt_loss

TOKENS = 4
SMALL = [(5, 2), (1, 0), (1, 3), (6, 0), (3, 3)]  # frames and labels


def problem_of(sizes, durations=5, blank_id=TOKENS - 1, **options):
    """Its joiner has an output for each duration too."""
    problem = Problem(sizes, vocabulary=TOKENS, blank_id=blank_id, **options)
    wider = Problem(sizes, vocabulary=TOKENS + durations, **options)
    problem.weight, problem.bias = problem.inputs[2:4] = wider.weight, wider.bias
    return problem


def loss_of(problem, sigma=0.0, **options):
    arguments = problem.joiner(**options), problem.encoded, problem.predicted, problem.lattices
    return tdt_loss(*arguments, len(problem.bias) - TOKENS, blank_id=problem.blank_id, sigma=sigma)


def alignments(frames, labels, durations, blank_id, t=0, u=0):
    """Yield each as a list of steps: a frame, a column, a token and a duration."""
    for d in range(durations):
        if d and t + d == frames and u == len(labels):
            yield [(t, u, blank_id, d)]
        for token in [blank_id] * (d > 0) + labels[u : u + 1] if t + d < frames else ():
            column = u + (token != blank_id)
            for rest in alignments(frames, labels, durations, blank_id, t + d, column):
                yield [(t, u, token, d), *rest]


def brute_force(problem, sigma):
    losses, logits = [], problem.logits()
    tokens, durations = logits[..., :TOKENS].log_softmax(3), logits[..., TOKENS:].log_softmax(3)
    for b, (frames, count) in enumerate(problem.sizes):
        labels, paths = problem.lattices.targets[b, :count].tolist(), []
        for steps in alignments(frames, labels, durations.size(3), problem.blank_id):
            t, u, token, d = torch.tensor(steps).T
            paths.append((tokens[b, t, u, token] - sigma + durations[b, t, u, d]).sum())
        losses.append(-torch.stack(paths).logsumexp(0))
    return torch.stack(losses)


@pytest.mark.parametrize(
    ("durations", "sigma", "blank_id", "activation"),
    [(5, 0, 3, "relu"), (2, 0.05, 0, "tanh"), (3, 0.5, 1, "relu")],
)
def test_it_equals_brute_force(durations, sigma, blank_id, activation):
    problem = problem_of(SMALL, durations, blank_id, activation=activation)
    expected = brute_force(problem, sigma)
    problem.assert_same(loss_of(problem, sigma, skip_below=0), expected, 1e-10)
    # In chunks of a few cells, whose logits are computed again in the backward pass.
    problem.assert_same(loss_of(problem, sigma, skip_below=0, memory_mb=0.002), expected, 1e-10)


def test_it_equals_that_of_transformers():
    from transformers.loss.loss_tdt import tdt_loss as reference

    problem = problem_of([(30, 9), (17, 12), (4, 1)], dtype=torch.float32)
    logits, lattices = problem.logits(), problem.lattices
    expected = reference(
        *(logits[..., :TOKENS], logits[..., TOKENS:], lattices.targets.clamp_min(0)),
        *(lattices.frame_counts, lattices.target_counts, problem.blank_id, [0, 1, 2, 3, 4]),
        sigma=0.05,
        reduction="none",
    )
    problem.assert_same(loss_of(problem, 0.05), expected, 1e-4)


@pytest.mark.parametrize(("sharpness", "blank_id"), [(1, 0), (12, 199), (40, 7)])
def test_with_a_large_vocabulary_bounds_spare_cells_and_change_nothing(
    sharpness, blank_id, monkeypatch
):
    """A sharp random joiner prefers tokens that the bounds leave out, so they mislead at first."""
    problem = Problem([(40, 12), (23, 9), (3, 0)], vocabulary=200, blank_id=blank_id)
    wider = Problem([(1, 0)], vocabulary=205)
    problem.weight, problem.bias = problem.inputs[2:4] = wider.weight, wider.bias
    problem.weight.data *= sharpness
    sizes, compute = [], transducer.cell_log_probs
    monkeypatch.setattr(
        transducer,
        "cell_log_probs",
        lambda *inputs: sizes.append(len(inputs[3].frame)) or compute(*inputs),
    )

    def loss(skip_below):
        sides = problem.encoded, problem.predicted, problem.lattices
        joiner = problem.joiner(skip_below=skip_below)
        return tdt_loss(joiner, *sides, 5, blank_id=blank_id, sigma=0.05)

    problem.assert_same(loss(1e-8), loss(0), 1e-6)
    bounded, *exact, every = sizes
    assert sum(exact) < bounded == every and (sharpness == 1 or len(exact) > 1)
    problem.encoded.data[0, 0, 0] = torch.nan
    assert loss(1e-8).isnan().tolist() == [True, False, False]


def test_without_numba_the_loss_is_the_same(monkeypatch):
    expected = loss_of(problem := problem_of(SMALL))
    monkeypatch.setattr(tdt, "recursion_for", lambda device: tdt_torch.occupancies)
    problem.assert_same(loss_of(problem), expected, 1e-7)


def test_autocast_gives_nearly_the_same_loss():
    expected = loss_of(problem := problem_of([(30, 9), (17, 12)], dtype=torch.float32))
    with torch.autocast("cpu", torch.bfloat16):
        found = loss_of(problem)
    assert found.dtype == torch.float32
    problem.assert_same(found, expected, 0.03)


def test_a_nan_reaches_the_loss_of_its_utterance_alone():
    problem = problem_of(SMALL)
    problem.encoded.data[0, 2, 0] = torch.nan
    assert loss_of(problem).isnan().tolist() == [True, False, False, False, False]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"durations": 1}, "durations 0 and 1"),
        ({"monotonic": True}, "not monotonic"),
        ({"blank_id": TOKENS}, "blank_id must be from 0 to 3"),
    ],
)
def test_what_is_no_tdt_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        loss_of(problem_of([(5, 2)], **options))


def lattices(sizes, durations):
    frames, labels = map(torch.tensor, zip(*sizes, strict=True))
    shape = len(sizes), frames.max(), labels.max() + 1, 2 + durations
    return -5 * torch.rand(shape, generator=torch.Generator().manual_seed(0)), frames, labels


CASES = [
    lattices([(1, 0)], 5),
    lattices([(9, 4), (1, 6), (7, 0), (3, 5)], 5),
    lattices([(12, 7)], 2),
]


def assert_like_numba(found, case):
    torch.testing.assert_close([x.cpu() for x in found], list(tdt_numba.occupancies(*case)))


@pytest.mark.parametrize("case", [*CASES, lattices([(400, 90), (250, 3)], 5)])
def test_plain_torch(case):
    assert_like_numba(tdt_torch.occupancies(*case), case)


@pytest.mark.slow
def test_triton_under_its_interpreter(tmp_path):
    pytest.importorskip("triton")
    torch.save(CASES, tmp_path / "cases.pt")
    code = (
        "import torch; from stapes.losses.tdt_triton import occupancies;"
        "torch.save([occupancies(*case) for case in torch.load('cases.pt')], 'found.pt')"
    )
    run(sys.executable, "-c", code, cwd=tmp_path, env={"TRITON_INTERPRET": "1"})
    for found, case in zip(torch.load(tmp_path / "found.pt"), CASES, strict=True):
        assert_like_numba(found, case)


@pytest.mark.slow
@pytest.mark.parametrize("capability", [80, 90])
def test_triton_compiles_for_a100_and_h100(capability, tmp_path, monkeypatch):
    triton = pytest.importorskip("triton")
    from triton.backends.compiler import GPUTarget

    from stapes.losses.tdt_triton import tdt_kernel

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    types = ["*fp64"] * 2 + ["*i64"] + ["*fp64"] * 2 + ["i32"] * 2 + ["constexpr"] * 2
    signature = dict(zip(tdt_kernel.arg_names, types, strict=True))
    source = triton.compiler.ASTSource(tdt_kernel, signature, {"DURATIONS": 5, "BLOCK": 128})
    kernel = triton.compile(source, GPUTarget("cuda", capability, 32), {"num_warps": 2})
    assert f".target sm_{capability}" in kernel.asm["ptx"]
    assert kernel.asm["cubin"].startswith(b"\x7fELF")
