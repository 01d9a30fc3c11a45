import copy

import pytest
import torch
from random_models import decoder_score, random_bundle, text_bundle
from real_tasks import first_batch, reached_by, task_for
from torch.nn import functional as F

from stapes.corpus.manifest import read_split
from stapes.errors import StapesError
from stapes.export import torchscript
from stapes.inference.sets import decode_set
from stapes.nn.recording import recorded
from stapes.recognition.inputs import input_of
from stapes.task import MAIN, Context
from stapes.training.distributed.world import World
from stapes.training.learner import Learner

START = Context(0, 1, {})
PLAIN = "loss.smoothing=0 loss.sampling=0 batch.utterances=3"
EVERYTHING = (
    f"{PLAIN} model.encoder.layers=3 model.encoder.strides=[1,1,2] model.encoder.subsampling=2 "
    "loss.ctc_weight=0.2 model.reverse_layers=1 loss.reverse_weight=0.25 loss.lm_weight=0.7 "
    "vocab.sub1.type=word model.sub1.layer=2 loss.sub1.attention=0.15 loss.sub1.ctc=0.05 "
    "vocab.sub2.type=char model.sub2.layer=1 loss.sub2.attention=0.08 loss.sub2.ctc=0.12 "
    "model.sub2.private_layer=true"
)


def ctc_nll(logits, tokens):
    sizes = (len(logits),), (len(tokens),)
    return F.ctc_loss(logits.log_softmax(1), torch.tensor(tokens), *sizes, reduction="sum").item()


@pytest.fixture(scope="module")
def everything(prepared):
    task, _ = task_for(prepared, EVERYTHING, "las")
    task.model.eval()
    return task, (batch := first_batch(task)), task.objective(batch, START).terms


def test_each_objective_is_what_its_formula_says(everything):
    task, batch, terms = everything
    model, expected = task.model, dict.fromkeys(terms, 0)
    for row, text in enumerate(batch.texts):
        with recorded(model.encoder.layers) as levels:
            model(batch.features[row, None, : batch.lengths[row]], batch.lengths[row, None])
        top, tokens = levels[2][0][0], task.tokenizer.encode(text)
        expected["attention"] -= decoder_score(model.decoder, top, tokens)
        expected["reverse"] -= decoder_score(model.reverse_decoder, top, tokens[::-1])
        expected["ctc"] += ctc_nll(model.ctc(top), tokens)
        expected["lm"] -= decoder_score(model.decoder, 0 * top, tokens)
        for name, (hidden, lengths) in (("sub1", levels[1]), ("sub2", levels[0])):
            heads, tokens = model.subtasks[name], task.subtask_tokenizers[name].encode(text)
            hidden = (
                heads.norm(hidden) if name == "sub1" else heads.private(heads.norm(hidden), lengths)
            )
            expected[name] -= decoder_score(heads.decoder, hidden[0], tokens)
            expected[f"{name}_ctc"] += ctc_nll(heads.ctc(hidden[0]), tokens)
    assert {name: term.total.item() for name, term in terms.items()} == pytest.approx(
        expected, 1e-4
    )
    weights = {"attention": 0.3, "reverse": 0.1, "ctc": 0.2, "lm": 0.7}
    weights |= {"sub1": 0.15, "sub1_ctc": 0.05, "sub2": 0.08, "sub2_ctc": 0.12}
    assert {name: term.weight for name, term in terms.items()} == pytest.approx(weights)


def test_each_gradient_reaches_its_own_parameters_and_no_others(everything):
    task, _, terms = everything
    layers = [f"encoder.layers.{at}" for at in range(3)]
    heads = [f"subtasks.sub{n}.{part}" for n in "12" for part in ("decoder", "ctc", "private")]
    parts = [*layers, *heads, "decoder.core.attention"]
    first, second = (
        {"encoder", "subtasks", *layers[:2]},
        {"encoder", "subtasks", layers[0], heads[5]},
    )
    assert {name: reached_by(term, task.model, parts) for name, term in terms.items()} == {
        "attention": {"encoder", *layers, "decoder", "decoder.core.attention"},
        "reverse": {"encoder", *layers, "reverse_decoder"},
        "ctc": {"encoder", *layers, "ctc"},
        "lm": {"decoder"},
        "sub1": {*first, heads[0]},
        "sub1_ctc": {*first, heads[1]},
        "sub2": {*second, heads[3]},
        "sub2_ctc": {*second, heads[4]},
    }


def test_separate_updates_are_unweighted_and_in_order(prepared, everything):
    task, recipe = task_for(prepared, f"{EVERYTHING} loss.separately=true", "las")
    task.model.eval()
    _, batch, joint = everything
    order = ["sub2_ctc", "sub2", "sub1_ctc", "sub1", "lm", "ctc", "reverse", "attention"]
    for name, update in zip(order, task.updates(Context(0, 1, {})), strict=True):
        [(own, term)] = update.objective(batch, START).terms.items()
        assert (own, term.weight, term.total.item()) == (name, 1, joint[name].total.item())
    results = Learner(task, recipe.train, World()).take_step()
    assert [result.name for result in results if result.applied] == order


@pytest.mark.parametrize("recipe", ["las", "transformer"])
def test_scheduled_sampling_feeds_back_the_best_guess(prepared, recipe):
    settings = "loss.sampling=1 loss.smoothing=0 model.encoder.dropout=0 model.decoder.dropout=0"
    task, _ = task_for(prepared, f"{settings} batch.utterances=2", recipe)
    model, batch, expected = task.model, first_batch(task), 0
    hidden, lengths = model(batch.features, batch.lengths)
    for row, text in enumerate(batch.texts):
        guesses = torch.zeros(1, 0, dtype=torch.long)
        for token in [*task.tokenizer.encode(text), 0]:
            last = model.decoder(guesses, hidden[row, None], lengths[row, None])[0, -1]
            guesses, expected = (
                F.pad(guesses, (0, 1), value=last[1:].argmax() + 1),
                expected - last[token],
            )
    torch.testing.assert_close(task.objective(batch, START).terms["attention"].total, expected)
    model.eval()
    assert not task.objective(batch, START).terms["attention"].total.isclose(expected)


def language_model(prepared, settings="model.network.width=128"):
    bundle = text_bundle("lm_lstm", settings, prepared.vocabulary().tokens)
    return bundle.model.requires_grad_(), bundle.blueprint.recipe.model


@pytest.mark.parametrize("hears", [False, True])
def test_distillation(prepared, hears):
    teacher = (
        task_for(prepared, "", "transformer")[0].model if hears else language_model(prepared)[0]
    )
    settings = "loss.teacher=x loss.sampling=0 model.encoder.dropout=0 model.decoder.dropout=0"
    task, _ = task_for(prepared, settings, "las", teacher=teacher)
    batch, taught, right = first_batch(task), 0, 0
    student = task.model.decoder(batch.targets, *task.model(batch.features, batch.lengths))
    if hears:
        advice = teacher.decoder(batch.targets, *teacher(batch.features, batch.lengths))
    else:
        advice, _ = teacher(F.pad(batch.targets, (1, 0)), teacher.start(len(student)))
    for row, count in enumerate(batch.target_lengths + 1):
        labels, log_probs = F.pad(batch.targets[row], (0, 1))[:count], student[row, :count]
        taught += F.cross_entropy(log_probs, (advice[row, :count] / 5).softmax(1), reduction="sum")
        right += F.nll_loss(log_probs, labels, reduction="sum")
    terms = task.objective(batch, START).terms
    torch.testing.assert_close(terms["teacher"].total, taught)
    assert terms["attention"].total.isclose(right) == hears  # smoothing is off
    assert (terms["attention"].weight, terms["teacher"].weight) == pytest.approx((0.54, 0.06))
    assert reached_by(terms["teacher"], task.model) == {"encoder", "decoder"}


def test_teachers_and_fused_language_models_never_change(prepared):
    (lm, settings), teacher = language_model(prepared), task_for(prepared, "", "conformer")[0].model
    before = copy.deepcopy([lm.state_dict(), teacher.state_dict()])
    task, recipe = task_for(
        prepared, "loss.teacher=x model.fused_lm=y", "las", settings, teacher=teacher, fused_lm=lm
    )
    learner, gate = Learner(task, recipe.train, World()), task.model.decoder.fusion.gate.weight
    start, fused = gate.clone(), task.model.decoder.fusion.lm
    for _ in range(2):
        learner.take_step()
    with learner.average.applied():
        torch.testing.assert_close(
            [fused.state_dict(), teacher.state_dict()], before, rtol=0, atol=0
        )
    assert not gate.equal(start) and not fused.training and not teacher.training
    assert not set(teacher.parameters()) & set(task.model.parameters())


def test_a_decoder_starts_as_its_language_model(prepared):
    lm, _ = language_model(prepared, "model.network.width=128 model.network.layers=2")
    task, _ = task_for(prepared, "model.initial_lm=x model.decoder.layers=2", "las", initial_lm=lm)
    decoder, tokens = task.model.decoder.eval(), torch.tensor([[0, 3, 5, 2]])
    with recorded([decoder.core]) as outputs:
        decoder.states(tokens, decoder.read(torch.randn(1, 6, 128), torch.tensor([6])), [])
    torch.testing.assert_close(outputs[0][0][:, :, :128], lm.states(tokens, lm.start(1))[0])
    with pytest.raises(StapesError, match="width to 128, and layers to 2"):
        task_for(prepared, "model.initial_lm=x", "las", initial_lm=lm)


@pytest.mark.parametrize("views", ["", "loss.consistency_weight=0.1"])
def test_each_row_carries_its_state_through_a_conversation(prepared, views):
    task, _ = task_for(prepared, f"{PLAIN} model.decoder.discourse=true {views}", "las")
    stream, model, carried, states, seen = task.streams[MAIN], task.model.eval(), {}, {}, []
    for rows in stream.epoch_batches(0, 1):
        batch, expected = stream.load(rows).to("cpu"), 0
        hidden, lengths = model(batch.features, batch.lengths)
        for row, utterance in enumerate(batch.utterances):
            lane = divmod(row, len(rows))
            speaker, state = states.get(lane, (None, None))
            source = model.decoder.read(
                hidden[row, None],
                lengths[row, None],
                state if speaker == utterance.speaker else None,
            )
            tokens = torch.tensor([[0, *task.tokenizer.encode(utterance.text), 0]])
            log_probs, past = model.decoder.extend(tokens[:, :-1], source, [])
            expected += F.nll_loss(log_probs[0], tokens[0, 1:], reduction="sum")
            states[lane] = utterance.speaker, model.decoder.state_after(past)
        outcome = task.objective(batch, Context(0, 1, carried))
        torch.testing.assert_close(outcome.terms["attention"].total, expected)
        carried, seen = outcome.carried, [*seen, *rows.tolist()]
    assert sorted(row[0] for row in seen) == list(range(len(stream.utterances)))
    assert 0 < sum(row[-1] for row in seen) < len(seen)


@pytest.mark.parametrize("method", ["joint", "rescoring"])
def test_a_conversation_is_decoded_in_order_also_by_its_export(prepared, tmp_path, method):
    bundle = random_bundle("las", "model.decoder.discourse=true")
    recogniser = bundle.recogniser(method=method, beam=2)
    utterances = list(read_split(prepared.data, "train"))[:7]
    found = decode_set(bundle, {"": recogniser}, utterances)
    torchscript.save_scripted(recogniser, tmp_path / "model.pt")
    exported = torchscript.load_scripted(tmp_path / "model.pt")
    own = [u for u in utterances if u.speaker == utterances[-1].speaker]
    waveforms = [input_of(utterance, 16000) for utterance in own]
    assert exported.transcribe_conversation(waveforms) == [found[u.id][""][0][0] for u in own]
    alone = [lists[0][1] for lists in recogniser.nbest(waveforms)]
    same = [
        found[u.id][""][0][1] == pytest.approx(score, abs=1e-4)
        for u, score in zip(own, alone, strict=True)
    ]
    assert len(own) > 1 and same == [True] + [False] * (len(own) - 1)


def test_a_subtask_that_most_utterances_are_too_short_for_is_refused(prepared):
    settings = "vocab.type=word vocab.sub1.type=char model.sub1.layer=1 loss.sub1.ctc=0.1"
    settings += " model.encoder.strides="
    task_for(prepared, f"{settings}[1,3]", "las")
    with pytest.raises(StapesError, match=r"loss.sub1.ctc: 1. of 16 training utterances"):
        task_for(prepared, f"{settings}[4,1]", "las")
