"""What SpecAugment leaves of an utterance has the scale that it has in testing."""

from dataclasses import replace

import pytest
import torch
from real_tasks import first_batch, task_for

from helpers import stapes
from stapes.audio.cmvn import CmvnStatistics
from stapes.nn.cmvn import Cmvn
from stapes.task import MAIN, Context
from stapes.training.freezing import Freezer

PLAIN = "augment.tempo=0 augment.warp=0 augment.hiss=0 batch.utterances=2"
MASKS = "augment.time_masks=6 augment.time_width=30 augment.frequency_width=8"


def normalised_by(model, scope):
    """What leaves the model's CMVN from now on, which gets that scope."""
    seen = []
    for module in model.modules():
        if isinstance(getattr(module, "cmvn", None), Cmvn):
            module.cmvn.scope, module.cmvn.utterance_mean = scope, False
            module.splice.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    return seen


def check_masked_after(seen, task, statistics):
    """`statistics` gives the mean and deviation for an utterance and its frames."""
    stream = replace(task.streams[MAIN], speakers=None)
    loaded = replace(stream.load(stream.epoch_batches(0, 1)[0]), augment=None)
    clean = loaded.to(torch.device("cpu"))
    for found, frames, length, utterance in zip(
        seen, clean.features, clean.lengths, clean.utterances, strict=True
    ):
        mean, deviation = statistics(utterance, frames[:length])
        expected, left = (frames[:length] - mean) / deviation, found[:length] != 0
        assert 0.1 < left.float().mean() < 0.9
        torch.testing.assert_close(found[:length][left], expected[left], atol=1e-4, rtol=1e-4)


def of_utterance(_, frames):
    return frames.mean(0), frames.std(0)


@pytest.mark.parametrize(
    ("recipe", "frozen"), [("jasper", []), ("rnnt", []), ("translate_speech", ["encoder"])]
)
def test_an_utterance_is_normalised_before_it_is_masked(prepared, recipe, frozen):
    task, _ = task_for(prepared, f"{PLAIN} {MASKS}", recipe)
    Freezer(task.model, frozen, {}).enter_training()
    seen = normalised_by(task.model, "utterance")
    task.objective(first_batch(task), Context(0, 1, {}))
    check_masked_after(seen[0], task, of_utterance)
    if recipe != "translate_speech":  # two views of each utterance
        first, second = (seen[0] == 0).chunk(2)
        assert not first.equal(second)


def test_a_teacher_normalises_in_its_own_way(prepared):
    teacher = task_for(prepared, "", "las")[0].model
    task, _ = task_for(prepared, f"{PLAIN} {MASKS} loss.teacher=las", "las", teacher=teacher)
    taught, learnt = normalised_by(teacher, "utterance"), normalised_by(task.model, "global")
    task.objective(batch := first_batch(task), Context(0, 1, {}))
    check_masked_after(taught[0], task, of_utterance)
    assert learnt[0].equal(task.model.cmvn(batch.features.clone(), batch.lengths))


def test_a_speaker_is_normalised_before_the_masks(prepared, tmp_path):
    options = "--features", prepared.features, "--out", tmp_path / "cmvn.json"
    assert stapes("cmvn", *options, "--set", "cmvn.scope=speaker cmvn.utterance_mean=false") == 0
    speakers = CmvnStatistics.load(tmp_path / "cmvn.json").speakers["train"]
    task, _ = task_for(prepared, f"{PLAIN} {MASKS}")
    task.streams[MAIN] = replace(task.streams[MAIN], speakers=speakers)

    def of_speaker(utterance, _):
        moments = speakers[utterance.speaker]
        return torch.tensor(moments.mean).float(), torch.tensor(moments.deviation).float()

    check_masked_after(first_batch(task).features, task, of_speaker)
