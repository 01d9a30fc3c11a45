from dataclasses import replace

import pytest
import torch
from real_tasks import first_batch, task_for, terms_of

from stapes.task import Context


def test_without_an_output_for_unknown_tokens_they_leave_the_targets(prepared):
    task, _ = task_for(prepared, "model.predicts_unknown=false", "jasper")
    task.model.eval()

    def loss(tokens):
        batch = replace(
            first_batch(task),
            features=torch.ones(1, 60, 24).cumsum(1),
            lengths=torch.tensor([60]),
            targets=torch.tensor([[*tokens, 0]]),
            target_lengths=torch.tensor([len(tokens)]),
        )
        return task.objective(batch, Context(0, 1, {})).terms["ctc"].total

    assert loss([5, 1, 6, 1]) == loss([5, 6]) < 100


@pytest.mark.parametrize("family", ["rnnt", "jasper", "conformer"])
@pytest.mark.parametrize("encoder", ["conformer", "lstm", "jasper"])
def test_any_encoder_learns_in_any_family(prepared, family, encoder):
    settings = f"model.encoder.type={encoder} batch.seconds=4 loss.consistency_weight=0"
    settings += " model.encoder.pool_bins=1" * (encoder == "conformer")  # there are few bins here
    task, _ = task_for(prepared, settings, family)
    with torch.autocast("cpu", torch.bfloat16):
        sum(term.total for term in terms_of(task).values()).backward()
    for name, weight in task.model.named_parameters():
        assert weight.grad.isfinite().all() and weight.grad.any(), name
