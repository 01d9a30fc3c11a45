import numpy as np
import pytest
import torch

from stapes.training.optim.config import OptimizerSettings
from stapes.training.optim.loss_scale import LossScale
from stapes.training.optim.muon import Muon
from stapes.training.optim.optimizer import Optimizer

LR, EPS, B1, B2, RHO = 0.1, 1e-3, 0.8, 0.6, 0.7
norm = np.linalg.norm


def adam_moments(s, g, t):
    s["m"], s["v"] = B1 * s["m"] + (1 - B1) * g, B2 * s["v"] + (1 - B2) * g**2
    return s["m"] / (1 - B1**t) / (np.sqrt(s["v"] / (1 - B2**t)) + EPS)


def sgd(s, w, g, t, wd):
    s["m"] = RHO * s["m"] + g + wd * w
    return s["m"]


def adadelta(s, w, g, t, wd):
    g = g + wd * w
    s["v"] = RHO * s["v"] + (1 - RHO) * g**2
    update = np.sqrt((s["m"] + EPS) / (s["v"] + EPS)) * g
    s["m"] = RHO * s["m"] + (1 - RHO) * update**2
    return update


def novograd(s, w, g, t, wd, share=1):
    s["v"] = B2 * s["v"] + (1 - B2) * norm(g) ** 2 if s["v"] else norm(g) ** 2
    s["m"] = B1 * s["m"] + share * (g / (np.sqrt(s["v"]) + EPS) + wd * w)
    return s["m"]


def lamb(s, w, g, t, wd):
    update = adam_moments(s, g, t) + wd * w
    return update * (norm(w) / norm(update) if wd and norm(w) else 1)


def lamb_capped(s, w, g, t, wd):
    adam_moments(s, g, t)
    update = s["m"] / (np.sqrt(s["v"]) + EPS) + wd * w
    return update * (min(norm(w), 10) / norm(update) if norm(w) else 1)


ADAPTIVE = {"betas": (B1, B2), "eps": EPS}
FORMULAS = [
    ("adam", ADAPTIVE, lambda s, w, g, t, wd: adam_moments(s, g + wd * w, t)),
    ("adamw", ADAPTIVE, lambda s, w, g, t, wd: adam_moments(s, g, t) + wd * w),
    ("sgd", {"momentum": RHO}, sgd),
    ("adadelta", {"momentum": RHO, "eps": EPS}, adadelta),
    ("novograd", ADAPTIVE, novograd),
    ("novograd", ADAPTIVE | {"gradient_averaging": True}, lambda *a: novograd(*a, 1 - B1)),
    ("lamb", ADAPTIVE, lamb),
    ("lamb_capped", ADAPTIVE, lamb_capped),
]


@pytest.mark.parametrize("decay_vectors", [False, True])
@pytest.mark.parametrize(("name", "options", "formula"), FORMULAS, ids=[f[0] for f in FORMULAS])
def test_an_optimizer_follows_its_formula(name, options, formula, decay_vectors):
    rng = np.random.default_rng(0)
    expected = [5 * rng.normal(size=(4, 3)), rng.normal(size=5), np.zeros((2, 2))]
    weights = [torch.nn.Parameter(torch.tensor(start)) for start in expected]
    settings = OptimizerSettings(
        name=name, weight_decay=0.2, decay_vectors=decay_vectors, **options
    )
    optimizer, states = Optimizer(weights, settings, {}), [{"m": 0, "v": 0} for _ in weights]
    for t in range(1, 7):
        for weight, w, state in zip(weights, expected, states, strict=True):
            weight.grad = torch.tensor(g := rng.normal(size=w.shape))
            w -= LR * formula(state, w, g, t, 0.2 * (decay_vectors or w.ndim > 1))
        optimizer.step(LR)
    for weight, w in zip(weights, expected, strict=True):
        np.testing.assert_allclose(weight.detach(), w, rtol=1e-6)


def scaled_adam(weights, gradients, lr):
    """The weights after a step on each of these lists of gradients."""

    def rms(w):
        return max(np.sqrt(np.mean(w**2)), 1e-5) if w.size > 1 else 0.1

    states, norms = [{"m": 0, "v": 0, "w": 0, "h": [], "rms": rms(w)} for w in weights], []
    for t, step in enumerate(gradients, 1):
        norms.append(norm([norm(g) * s["rms"] for g, s in zip(step, states, strict=True)]))
        median = sorted(latest := norms[-100:])[(len(latest) - 1) // 2]
        clipping = min(1, 2 * median / norms[-1]) if t >= 10 else 1
        for w, unclipped, s in zip(weights, step, states, strict=True):
            g, change = clipping * unclipped, 0
            s["h"] = [*s["h"][-3:], np.sum(w * g)]
            if t % 4 == 0 and w.size > 1:
                s["rms"] = rms(w)
                s["w"] = B2**4 * s["w"] + (1 - B2**4) * np.mean(np.square(s["h"]))
                delta = -0.1 * lr * sum(s["h"]) / (np.sqrt(s["w"] / (1 - B2**t)) + EPS)
                change = w * min(np.clip(delta, -0.1, 0.1), 3 / s["rms"] - 1)
            s["v"] = B2 * s["v"] + (1 - B2) * g**2
            change -= lr * s["rms"] * g / (np.sqrt(s["v"] / (1 - B2**t)) + EPS)
            s["m"] = B1 * s["m"] + (1 - B1) * change
            w[...] = w + s["m"] if w.size > 1 else np.clip(w + s["m"], -10, 10)
    return weights


@pytest.mark.parametrize("lr", [0.04, 0.5])
def test_scaled_adam_follows_its_formula_across_a_resumption(lr):
    """Among the weights are one over the largest RMS, one of zeros, and a scalar at its limit."""
    rng = np.random.default_rng(0)
    start = [5 * rng.normal(size=(4, 3)), rng.normal(size=5), np.zeros((2, 2)), np.array(-9.95)]
    gradients = [
        [np.asarray(rng.normal(0.3, 1, w.shape) * (50 if t % 17 == 3 else 1)) for w in start]
        for t in range(120)
    ]
    weights = [torch.nn.Parameter(torch.tensor(w)) for w in start]
    settings = OptimizerSettings(name="scaled_adam", weight_decay=0, **ADAPTIVE)
    optimizer = Optimizer(weights, settings, {})
    for t, step in enumerate(gradients):
        for weight, gradient in zip(weights, step, strict=True):
            weight.grad = torch.tensor(gradient)
        optimizer.step(lr)
        if t == 30:
            state, optimizer = optimizer.state_dict(), Optimizer(weights, settings, {})
            optimizer.load_state_dict(state)
    for weight, expected in zip(weights, scaled_adam(start, gradients, lr), strict=True):
        np.testing.assert_allclose(weight.detach(), expected, rtol=1e-4)


def test_scaled_adam_takes_weight_decay():
    weight = torch.nn.Parameter(torch.ones(2, 2))
    weight.grad = torch.zeros(2, 2)
    Optimizer([weight], OptimizerSettings(name="scaled_adam", weight_decay=0.2), {}).step(LR)
    torch.testing.assert_close(weight.data, torch.full([2, 2], 1 - LR * 0.2))


def test_the_loss_scale_follows_torchs():
    ours, reference = LossScale(), torch.amp.GradScaler("cpu")
    optimizer = torch.optim.SGD([weight := torch.zeros(1, requires_grad=True)], 0)
    reference.scale(weight)
    seen = set()
    for step in range(2020):
        finite = step not in (0, 1, 9, 2015)
        weight.grad = torch.tensor([1.0 if finite else torch.inf])
        reference.step(optimizer)
        reference.update()
        ours.update(finite)
        assert ours.value == reference.get_scale()
        seen.add((step > 2000, ours.value))
    assert (True, 2.0**14) in seen  # it grew again


def test_muon_follows_torchs():
    torch.manual_seed(0)
    shapes = [(16, 8), (16, 8), (8, 24)]
    start = [torch.randn(shape) for shape in shapes]
    ours, reference = ([weight.clone().requires_grad_() for weight in start] for _ in range(2))
    optimizers = [
        Muon(ours, lr=0.1, weight_decay=0.2),
        torch.optim.Muon(reference, lr=0.1, weight_decay=0.2, adjust_lr_fn="match_rms_adamw"),
    ]
    for _ in range(5):
        for mine, peer in zip(ours, reference, strict=True):
            mine.grad = torch.randn_like(mine)
            peer.grad = mine.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    for mine, peer, first in zip(ours, reference, start, strict=True):
        assert (mine - peer).norm() < 0.02 * (peer - first).norm()  # torch's rounds to bfloat16


def test_muon_takes_a_convolution_as_a_matrix():
    kernel = torch.randn(6, 4, 3, 1).requires_grad_()
    matrix = kernel.detach().flatten(1).clone().requires_grad_()
    kernel.grad = torch.randn_like(kernel).contiguous(memory_format=torch.channels_last)
    matrix.grad = kernel.grad.flatten(1)
    Muon([kernel, matrix], lr=0.1, weight_decay=0.2).step()
    torch.testing.assert_close(kernel.flatten(1), matrix)
