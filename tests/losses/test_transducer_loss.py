from dataclasses import replace

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from reference_losses import Problem
from torch.utils._python_dispatch import TorchDispatchMode
from torchaudio.functional import rnnt_loss

from stapes.losses import joiner as joiner_module
from stapes.losses import lattice
from stapes.losses.joiner import Joiner
from stapes.losses.matmul import linear
from stapes.losses.pruned import pruned_transducer_loss
from stapes.losses.transducer import Lattices, transducer_loss

sizes = st.lists(st.tuples(st.integers(1, 5), st.integers(0, 4)), min_size=1, max_size=3)


def fused(problem, **options):
    joiner = problem.joiner(**options)
    return transducer_loss(
        joiner, problem.encoded, problem.predicted, problem.lattices, blank_id=problem.blank_id
    )


class Watcher(TorchDispatchMode):
    """Notes each operation's name, and the size of the largest tensor made."""

    def __init__(self):
        super().__init__()
        self.names, self.largest = [], 0

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        result = function(*arguments, **(options or {}))
        self.names.append(function.__name__)
        if isinstance(result, torch.Tensor):
            self.largest = max(self.largest, result.numel())
        return result


@given(sizes, st.booleans(), st.sampled_from(["relu", "tanh"]), st.sampled_from([1e-4, 1e-3, 256]))
@example([(3, 0)], False, "relu", 256)
@example([(1, 4), (2, 3), (4, 0)], False, "tanh", 1e-3)
@example([(3, 3), (1, 0)], True, "relu", 256)
def test_it_equals_the_sum_over_listed_alignments(sizes, monotonic, activation, memory_mb):
    if monotonic:
        sizes = [(max(frames, count), count) for frames, count in sizes]
    problem = Problem(sizes, monotonic, activation)
    problem.assert_same(
        fused(problem, memory_mb=memory_mb, skip_below=0), problem.brute_force(), 1e-10
    )


@pytest.mark.parametrize("monotonic", [False, True])
def test_a_delay_penalty_weighs_each_alignment_by_its_labels_frames(monotonic):
    problem = Problem([(6, 3), (4, 4), (3, 0)], monotonic)
    problem.lattices = replace(problem.lattices, delay_penalty=0.5)
    rates = torch.full([3], 0.5, dtype=torch.float64, requires_grad=True)
    label_frames = torch.arange(6)[:, None, None] * (torch.arange(problem.vocabulary) != 0)
    scores = problem.logits().log_softmax(-1) - rates[:, None, None, None] * label_frames
    penalised = problem.brute_force(scores)
    [expected_frames] = torch.autograd.grad(penalised.sum(), rates, retain_graph=True)
    found = fused(problem, skip_below=0)
    problem.assert_same(found, penalised - 0.5 * expected_frames, 1e-10)
    assert found[0] > problem.brute_force()[0]


@pytest.mark.parametrize("blank_id", [1, 3])
@pytest.mark.parametrize("monotonic", [False, True])
def test_any_token_may_be_the_blank(blank_id, monotonic):
    problem = Problem([(5, 4), (4, 2), (2, 0)], monotonic, blank_id=blank_id)
    problem.lattices.targets[:2, 1] = 0  # a label like any other
    problem.assert_same(fused(problem, skip_below=0), problem.brute_force(), 1e-10)


@pytest.mark.parametrize("blank_id", [-1, 4])
def test_a_blank_outside_the_vocabulary_is_refused(blank_id):
    problem = Problem([(3, 1)])
    inputs = problem.joiner(), problem.encoded, problem.predicted
    with pytest.raises(ValueError, match="blank_id must be from 0 to 3"):
        transducer_loss(*inputs, problem.lattices, blank_id=blank_id)
    with pytest.raises(ValueError, match="blank_id must be from 0 to 3"):
        pruned_transducer_loss(
            *inputs, problem.acoustic, problem.language, problem.lattices, blank_id=blank_id
        )


@pytest.mark.parametrize("blank_id", [0, 199])
def test_it_equals_torchaudio_at_a_realistic_size(blank_id):
    problem = Problem(
        [(70, 17), (55, 20), (31, 1)],
        dtype=torch.float32,
        width=128,
        vocabulary=200,
        blank_id=blank_id,
    )
    lattices = problem.lattices
    counts = lattices.frame_counts.int(), lattices.target_counts.int()
    targets = lattices.targets.clamp_min(0).int()
    expected = rnnt_loss(
        problem.logits().float(), targets, *counts, blank=blank_id, reduction="none"
    )
    problem.assert_same(fused(problem), expected, 2e-4)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.bfloat16, 3e-2), (torch.float16, 4e-3)])
@pytest.mark.parametrize("cast_inputs", [False, True])
def test_mixed_precision_stays_near_float64(dtype, tolerance, cast_inputs):
    problem = Problem([(5, 3), (2, 4), (4, 0)], activation="tanh", dtype=torch.float32, width=32)
    encoded = problem.encoded.to(dtype) if cast_inputs else problem.encoded
    with torch.autocast("cpu", dtype):
        found = transducer_loss(problem.joiner(), encoded, problem.predicted, problem.lattices)
    assert found.dtype == torch.float32
    assert not found.equal(fused(problem))
    problem.assert_same(found, problem.brute_force(), tolerance)


def test_skipping_unvisited_cells_saves_work_and_keeps_the_gradient(monkeypatch):
    problem = Problem([(120, 40)], width=8, vocabulary=30)
    rows, product = [], joiner_module.product

    def counting(hidden, weight, bias=None):
        rows.append(len(hidden) if bias is not None else 0)
        return product(hidden, weight, bias)

    skipping = fused(problem, memory_mb=1)
    problem.assert_same(skipping, fused(problem, skip_below=0), 1e-7)
    monkeypatch.setattr(joiner_module, "product", counting)
    (skipping.sum() * 1e-12).backward()  # the threshold is on occupancy, whatever the loss's scale
    assert 120 + 40 <= sum(rows) < 0.8 * 120 * 41


def test_a_nan_reaches_the_gradient():
    problem = Problem([(6, 2), (4, 1)], activation="tanh")
    with torch.no_grad():
        problem.encoded[0, 2, 0] = torch.nan
    fused(problem).sum().backward()
    assert problem.weight.grad.isnan().any()


def test_no_tensor_outgrows_the_memory_budget():
    problem = Problem([(100, 30)] * 4, dtype=torch.float32, width=64, vocabulary=300)
    with Watcher() as watcher:
        fused(problem, memory_mb=1).sum().backward()
    assert watcher.largest * 4 < 2**20 / 2  # the whole joint tensor would be 15 MB


def test_reads_from_the_device_do_not_grow_with_the_batch(monkeypatch):
    # Like the Triton kernel, and unlike numba's, the plain recursion never leaves the device.
    monkeypatch.setattr(lattice, "recursion_for", lambda device: lattice.torch_occupancies)
    for method in ("tolist", "numpy", "cpu"):
        monkeypatch.setattr(torch.Tensor, method, None)

    def reads(sizes):
        problem = Problem(sizes)
        sides = problem.encoded, problem.predicted, problem.acoustic, problem.language
        with Watcher() as watcher:
            pruned = pruned_transducer_loss(
                problem.joiner(memory_mb=0.01), *sides, problem.lattices
            )
            (sum(pruned) + fused(problem, memory_mb=0.01)).sum().backward()
        waits = ("nonzero", "_local_scalar", "is_nonzero")
        return sum(name.startswith(waits) for name in watcher.names)

    assert 0 < reads([(4, 2)]) == reads([(40, 9)] * 8)


@pytest.mark.slow
def test_a_joint_tensor_past_two_to_the_31_elements():
    # Copies of one utterance: each must have its loss, and the weights the sum of its gradients.
    one = Problem([(25, 7)], dtype=torch.float32, width=2, vocabulary=30000)
    copies = 2**31 // (25 * 8 * 30000) + 2
    single = one.lattices
    counts = single.frame_counts, single.target_counts
    many = Lattices(single.targets.repeat(copies, 1), *(count.repeat(copies) for count in counts))
    inputs = one.encoded.repeat(copies, 1, 1), one.predicted.repeat(copies, 1, 1)
    found = transducer_loss(Joiner(one.weight, one.bias), *inputs, many)
    integers = (tensor.int() for tensor in (single.targets, *counts))
    expected = rnnt_loss(one.logits().float(), *integers, blank=0, reduction="none")
    one.assert_same(found, expected.expand(copies), 1e-3)


def test_a_monotonic_lattice_needs_a_frame_for_each_label():
    with pytest.raises(ValueError, match="a frame for each label"):
        Problem([(2, 3)], monotonic=True)


def test_the_fast_linear_layer_may_be_frozen_and_lack_a_bias():
    rows, weight = torch.randn(300, 256, requires_grad=True), torch.randn(256, 256) / 16
    ours, theirs = (f(rows, weight, None).sin() for f in (linear, torch.nn.functional.linear))
    gradients = (torch.autograd.grad(outputs.sum(), rows) for outputs in (ours, theirs))
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=0)


def test_the_fast_linear_layer_equals_torchs():
    inputs = [
        torch.randn(shape, requires_grad=True) for shape in ((4, 300, 128), (200, 128), (200,))
    ]
    ours, theirs = (f(*inputs).sin() for f in (linear, torch.nn.functional.linear))
    gradients = (torch.autograd.grad(output.sum(), inputs) for output in (ours, theirs))
    torch.testing.assert_close(*gradients, atol=5e-3, rtol=1e-3)


@pytest.mark.parametrize(("activation", "memory_mb"), [("relu", 256), ("tanh", 1e-3)])
def test_dropout_in_the_joiner_has_the_gradient_of_its_own_masks(activation, memory_mb):
    problem = Problem([(3, 2), (2, 1)], activation=activation)

    def loss(*_):
        torch.manual_seed(0)
        return fused(problem, memory_mb=memory_mb, skip_below=0, dropout=0.4)

    assert torch.autograd.gradcheck(loss, problem.inputs[:4], check_undefined_grad=False)
    assert (loss() - fused(problem)).abs().min() > 1e-3


def test_dropout_in_the_joiner_drops_its_share_and_differs_between_cells():
    cells = joiner_module.Cells(*torch.zeros(2, 4000, dtype=torch.long), torch.ones(4000).long())
    joiner = Joiner(torch.tensor([[0.0], [1]]), torch.zeros(2), dropout=0.25)
    torch.manual_seed(0)
    log_probs = joiner_module.cell_log_probs(joiner, torch.ones(1, 1), torch.zeros(1, 1), cells, 0)
    hidden = log_probs.diff()
    assert (hidden == 0).float().mean() == pytest.approx(0.25, abs=0.04)
    assert hidden.max() == pytest.approx(1 / 0.75)
