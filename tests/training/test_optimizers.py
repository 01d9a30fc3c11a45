import torch

from stapes.training.muon import Muon


def test_muon_follows_torchs():
    torch.manual_seed(0)
    shapes = [(16, 8), (16, 8), (8, 24)]
    start = [torch.randn(shape) for shape in shapes]
    ours, theirs = ([weight.clone().requires_grad_() for weight in start] for _ in range(2))
    optimizers = [
        Muon(ours, lr=0.1, weight_decay=0.2),
        torch.optim.Muon(theirs, lr=0.1, weight_decay=0.2, adjust_lr_fn="match_rms_adamw"),
    ]
    for _ in range(5):
        for mine, peer in zip(ours, theirs, strict=True):
            mine.grad = torch.randn_like(mine)
            peer.grad = mine.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    for mine, peer, first in zip(ours, theirs, start, strict=True):
        assert (mine - peer).norm() < 0.02 * (peer - first).norm()  # torch's rounds to bfloat16
