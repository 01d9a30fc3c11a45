"""The numba recursion is held to brute force through the losses; the others are held to it."""

import sys

import pytest
import torch

from helpers import run
from stapes.losses import lattice_numba, lattice_torch
from stapes.losses.lattice import recursion_for


def lattices(sizes, banded):
    torch.manual_seed(0)
    rows, labels = map(torch.tensor, zip(*sizes, strict=True))
    blank, label = -5 * torch.rand(2, len(sizes), rows.max(), labels.max() + 1)
    if banded:
        diagonal = torch.arange(rows.max())[:, None] * (labels / rows)[:, None, None]
        outside = (torch.arange(labels.max() + 1) - diagonal).abs() > (1 + labels / rows)[
            :, None, None
        ]
        blank[outside] = label[outside] = lattice_torch.IMPOSSIBLE
    return blank, label, rows, labels


CASES = [
    lattices(sizes, banded)
    for sizes in ([(1, 0)], [(9, 4), (1, 6), (16, 0), (3, 5)], [(33, 7)])
    for banded in (False, True)
]


def assert_like_numba(found, case):
    torch.testing.assert_close([x.cpu() for x in found], list(lattice_numba.occupancies(*case)))


@pytest.mark.parametrize("case", [*CASES, lattices([(400, 90)], False)])
def test_plain_torch(case):
    assert_like_numba(lattice_torch.occupancies(*case), case)


def test_triton_under_its_interpreter(tmp_path):
    pytest.importorskip("triton")
    torch.save(CASES, tmp_path / "cases.pt")
    code = (
        "import torch; from stapes.losses.lattice_triton import occupancies;"
        "torch.save([occupancies(*case) for case in torch.load('cases.pt')], 'found.pt')"
    )
    run(sys.executable, "-c", code, cwd=tmp_path, env={"TRITON_INTERPRET": "1"})
    for found, case in zip(torch.load(tmp_path / "found.pt"), CASES, strict=True):
        assert_like_numba(found, case)


@pytest.mark.parametrize("capability", [80, 90])
def test_triton_compiles_for_a100_and_h100(capability, tmp_path, monkeypatch):
    triton = pytest.importorskip("triton")
    from triton.backends.compiler import GPUTarget

    from stapes.losses.lattice_triton import lattice_kernel

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    types = (
        ["*fp32"] * 2 + ["*i64"] * 2 + ["*fp64"] * 2 + ["*fp32"] * 2 + ["i32"] * 2 + ["constexpr"]
    )
    signature = dict(zip(lattice_kernel.arg_names, types, strict=True))
    source = triton.compiler.ASTSource(lattice_kernel, signature, {"BLOCK": 512})
    kernel = triton.compile(source, GPUTarget("cuda", capability, 32), {"num_warps": 8})
    assert f".target sm_{capability}" in kernel.asm["ptx"]
    assert kernel.asm["cubin"].startswith(b"\x7fELF")


@pytest.mark.skipif(torch.cuda.is_available(), reason="here Triton works")
def test_where_triton_cannot_run_plain_torch_takes_over():
    assert recursion_for(torch.device("cuda")) is lattice_torch.occupancies
