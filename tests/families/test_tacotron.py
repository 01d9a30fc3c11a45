import math

import pytest
import torch
from random_models import speaking_bundle
from real_tasks import first_batch, reached_by, task_for, terms_of
from torch.nn import functional as F

from stapes.synthesis.alignment import diagonality, mean_peak, off_diagonal
from stapes.task import Context

STEADY = (
    "model.dropout=0 model.decoder.dropout=0 model.decoder.prenet_dropout=0 "
    "model.decoder.postnet_dropout=0"
)


def source_of(model, rows):
    tokens = torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, rows)), batch_first=True)
    source, lengths = model(tokens, torch.tensor(list(map(len, rows))), [""] * len(rows))
    return source, torch.arange(source.size(1)) < lengths[:, None]


@pytest.mark.parametrize("stride", [1, 3])
def test_running_freely_in_a_batch_gives_the_frames_of_synthesis(stride):
    model = speaking_bundle("tacotron2", f"{STEADY} model.decoder.frames_per_step={stride}").model
    rows, lengths = [[5, 6, 7, 8, 9, 2], [9, 4]], torch.tensor([18, 12])
    free = [False] * (18 // stride)
    batched = model.decoder.follow(*source_of(model, rows), torch.randn(2, 18, 80), lengths, free)
    for row, length in enumerate(lengths.tolist()):
        alone, stopped = model.decoder.generate(source_of(model, [rows[row]])[0], length, 0.999, 0)
        assert not stopped and alone.allclose(batched.frames[row, :length], atol=1e-5)
    # Forced with its own frames, it makes them again, whichever steps are forced.
    for forced in ([True] * 18, [True, True, False] * 6):
        again = model.decoder.follow(
            *source_of(model, rows), batched.coarse, lengths, forced[: len(free)]
        )
        assert again.frames.allclose(batched.frames, atol=1e-5)


def test_the_location_features_are_a_convolution_of_the_weights_so_far():
    attention = speaking_bundle("tacotron2").model.decoder.attention
    values, heard = torch.randn(1, 9, 128), torch.randn(1, 64)
    memory, focus = attention.start(values, torch.ones(1, 9).bool())
    focus = attention(heard, attention(heard, focus, memory), memory)
    after = attention(heard, focus, memory)
    history = torch.stack([focus.weights, focus.covered], 1)
    filtered = F.conv1d(history, attention.filters.weight.view(16, 2, 15), padding=7).mT
    sums = attention.query(after.hidden) + attention.key(values) + attention.location(filtered)
    assert after.weights.allclose(attention.score(sums.tanh())[:, :, 0].softmax(1), atol=1e-6)
    assert after.covered.sum().item() == pytest.approx(3)


def test_the_measures_of_an_alignment_follow_their_formulas():
    alignment = torch.rand(2, 7, 5, generator=torch.Generator().manual_seed(0)).softmax(2)
    alignment[1, :, 3:] = 0
    steps, positions = torch.tensor([7, 4]), torch.tensor([5, 3])
    for row, (t_all, n_all) in enumerate([(7, 5), (4, 3)]):
        own = alignment[row, :t_all, :n_all]
        cells = ((t, n) for t in range(t_all) for n in range(n_all))
        penalty = sum(
            own[t, n] * (1 - math.exp(-((n / n_all - t / t_all) ** 2) / 0.5)) for t, n in cells
        )
        peaks = own.argmax(1).tolist()
        path = sum(math.hypot(1, peaks[t] - peaks[t - 1]) for t in range(1, t_all))
        assert off_diagonal(alignment, steps, positions, 0.5)[row] == pytest.approx(penalty)
        assert diagonality(alignment, steps, positions)[row] == pytest.approx(
            path / math.hypot(t_all, n_all)
        )
        assert mean_peak(alignment, steps)[row] == pytest.approx(own.amax(1).mean())


def test_the_gate_must_fire_at_the_step_that_holds_the_last_frame(prepared_mels):
    task, _ = task_for(prepared_mels, "loss.gate_weight=7", "tacotron2")
    gates = []
    task.model.decoder.gate.register_forward_hook(lambda _, __, logits: gates.append(logits))
    [gradient] = torch.autograd.grad(terms_of(task)["gate"].total, gates)
    lengths = first_batch(task).lengths.tolist()
    assert {length % 4 for length in lengths} > {0}
    for row, length in enumerate(lengths):
        last, chances = math.ceil(length / 4) - 1, gates[0][row, :, 0].sigmoid().detach()
        expected = torch.cat(
            [chances[:last], 7 * (chances[last : last + 1] - 1), 0 * chances[last + 1 :]]
        )
        assert gradient[row, :, 0].allclose(4 * expected, atol=1e-5)


def what_the_decoder_is_given(prepared_mels, settings, step):
    task, _ = task_for(prepared_mels, settings, "tacotron2")
    follow, given = task.model.decoder.follow, []
    task.model.decoder.follow = lambda *arguments: given.extend(arguments) or follow(*arguments)
    terms_of(task, step)
    return given[2:]


@pytest.mark.parametrize(("step", "chance"), [(10, 0), (30, 0.2), (90, 0.4)])
def test_frames_are_dropped_to_the_mean_on_schedule(prepared_mels, step, chance):
    ramp = "loss.drop_frames.value=0.4 loss.drop_frames.after=20steps loss.drop_frames.over=0.2"
    frames, lengths, forced = what_the_decoder_is_given(prepared_mels, ramp, step)
    assert 1 - frames.any(2).sum() / lengths.sum() == pytest.approx(chance, abs=0.03)
    assert all(forced)


def test_teacher_forcing_fades_after_the_first_frames(prepared_mels):
    ramp = "loss.own_frames.value=1 loss.own_frames.over=50steps loss.forced_frames=20"
    early, middle, late = (
        what_the_decoder_is_given(prepared_mels, ramp, s)[2] for s in (0, 25, 50)
    )
    assert all(early) and 0.2 < sum(middle[6:]) / len(middle[6:]) < 0.8
    assert late == [True] * 6 + [False] * (len(late) - 6)


def test_guidance_and_voices_reach_their_weights(prepared_mels):
    task, _ = task_for(prepared_mels, "vocab.voices=speaker model.voice_width=4", "tacotron2")
    parts = ("decoder.attention", "decoder.prenet")
    assert reached_by(terms_of(task)["guidance"], task.model, parts) == {
        *parts,
        "encoder",
        "voices",
    }
    assert "guidance" not in terms_of(
        task_for(prepared_mels, "loss.guidance_weight=0 loss.guidance_width=0.4", "tacotron2")[0]
    )


def test_validation_runs_both_ways_and_repeats(prepared_mels):
    task, _ = task_for(prepared_mels, "", "tacotron2")
    task.model.eval().requires_grad_(False)
    batch = first_batch(task)
    metrics = task.validate(batch).metrics
    assert metrics == task.validate(batch).metrics and metrics["loss"] != metrics["free_loss"]
    assert set(metrics) == set(task.metrics)
    pictures, first = task.pictures(batch), batch.utterances[0]
    assert len(pictures) == 2 * len(batch.utterances)
    assert "".join(pictures[f"attention {first.id}, free"]["rows"][1:-1]) == first.text.replace(
        " ", "▁"
    )


def test_each_decode_setting_changes_the_speech():
    bundle = speaking_bundle("tacotron2", "vocab.voices=speaker model.voice_width=4", "ab")
    bundle.model.decoder.gate.bias.fill_(-3)

    def speech(voice="a", **changes):
        return bundle.synthesize("hi", voice, **{"iterations": 2} | changes).tolist()

    assert len(usual := speech()) == 4 * 20 * 256 and usual == speech()
    assert usual not in (speech("b"), speech(seed=1), speech(iterations=3))
    assert len(speech(max_ratio=5)) == 4 * 5 * 256
    assert len(speech(gate_threshold=0.001)) == 4 * 256


@pytest.mark.parametrize("steered", [{"own_frames": 1, "forced_frames": 3}, {"drop_frames": 0.5}])
def test_a_steered_value_acts_as_the_setting_does(prepared_mels, steered):
    def loss(settings, steered):
        task, _ = task_for(prepared_mels, f"batch.utterances=1 {settings}", "tacotron2")
        outcome = task.objective(first_batch(task), Context(0, 1, {}, steered=steered))
        return outcome.terms["coarse"].total.item()

    in_recipe = (
        f"loss.{key}{'.value' * (key != 'forced_frames')}={v}" for key, v in steered.items()
    )
    assert loss("", steered) == loss(" ".join(in_recipe), {}) != loss("", {})
