import math

import numpy as np
import pytest
import torch
from random_models import text_bundle
from real_tasks import first_batch, reached_by, task_for
from torch.nn import functional as F

from stapes.corpus.manifest import read_split
from stapes.task import MAIN, Context

NETWORKS = [
    ("lm_lstm", "model.network.width=8"),
    ("lm_lstm", "model.network.layers=2 model.network.residual=true model.network.glu=true"),
    ("lm_transformer", "model.network.context=5 model.tied=false"),
]


@pytest.mark.parametrize(("recipe", "settings"), NETWORKS)
def test_how_a_text_is_cut_changes_nothing_and_no_token_sees_ahead(recipe, settings):
    model, tokens = text_bundle(recipe, settings).model, torch.randint(7, (3, 23))
    whole, _ = model(tokens, state := model.start(3))
    for piece, expected in zip(
        *(x.split([1, 9, 2, 1, 10], 1) for x in (tokens, whole)), strict=True
    ):
        found, state = model(piece, state)
        torch.testing.assert_close(found, expected)
    assert (model.output.weight is model.embedding.weight) == ("tied" not in settings)


def test_the_transformer_sees_its_context_and_no_further():
    model = text_bundle("lm_transformer", "model.network.context=4 model.network.layers=1").model
    tokens = torch.tensor([[2, 3, 3, 3, 3, 3, 3], [4, 3, 3, 3, 3, 3, 3]])
    one, other = model(tokens, model.start(2))[0]
    assert ((one - other).abs().amax(1) > 1e-5).tolist() == [True] * 5 + [False] * 2


def test_residuals_and_the_gate_follow_their_equations():
    model, tokens = text_bundle(*NETWORKS[1]).model, torch.randint(7, (2, 5))
    hidden = model.embedding(tokens)
    for layer in model.network.layers:
        hidden = hidden + layer.layers(hidden)[0]
    expected = model.output(F.glu(model.network.gate(hidden))).log_softmax(2)
    torch.testing.assert_close(model(tokens, model.start(2))[0], expected)


@pytest.mark.parametrize("backward", [False, True])
def test_sentences_are_scored_by_the_chain_rule(backward):
    bundle = text_bundle("lm_lstm", f"model.backward={backward}")
    sentences = ["b d", "", "é" * 200, "好 x"]

    def by_hand(tokens):
        state, scores, previous = bundle.model.start(1), [], 0
        for sentence in tokens[::-1] if backward else tokens:
            scores.append(0)
            for token in [*(sentence[::-1] if backward else sentence), 0]:
                log_probs, state = bundle.model(torch.tensor([[previous]]), state)
                scores[-1], previous = scores[-1] + log_probs[0, 0, token].item(), token
        return scores[::-1] if backward else scores

    def approx(scores):  # the x is unknown, and is one of Unicode's characters
        return pytest.approx([*scores[:-1], scores[-1] - 11.9], abs=1e-3)

    tokens = bundle.encode(sentences)
    assert bundle.score(sentences) == approx(by_hand(tokens))
    alone = [by_hand([sentence])[0] for sentence in tokens]
    assert bundle.score(sentences, context="sentence") == approx(alone)
    assert alone != pytest.approx(by_hand(tokens), abs=1e-3)


def test_an_epoch_predicts_each_token_once_and_carries_its_state(prepared):
    task, _ = task_for(prepared, "batch.window=7 batch.tokens=21", "lm_lstm")
    stream, model, carried, total = task.streams[MAIN], task.model.eval(), {}, 0
    plan = stream.epoch_batches(0, 1)
    predicted = [
        at for rows in plan for start, count, _ in rows for at in range(start, start + count)
    ]
    assert sorted(np.mod(predicted, len(stream.tokens))) == list(range(len(stream.tokens)))
    for rows in plan:
        outcome = task.objective(stream.load(rows), Context(0, 1, carried))
        carried, total = outcome.carried, total + outcome.terms["cross_entropy"].total.item()

    unbroken = np.column_stack([plan[0][:, 0], sum(rows[:, 1] for rows in plan), plan[0][:, 2]])
    whole = task.objective(stream.load(unbroken), Context(0, 1, carried))  # a new epoch forgets
    assert len(plan) > 3 and total == pytest.approx(whole.terms["cross_entropy"].total.item())
    assert not model.training and stream.epoch_batches(0, 2)[0][0, 0] != plan[0][0, 0]


@pytest.mark.parametrize("settings", ["", "model.backward=true", "batch.order=shuffled"])
def test_the_order_of_the_running_text(prepared, settings):
    task, _ = task_for(prepared, settings, "lm_lstm")
    vocabulary, tokens = prepared.vocabulary(), task.streams[MAIN].tokens
    found = [vocabulary.decode(part) for part in np.split(tokens, np.flatnonzero(tokens == 0))[:-1]]
    expected = [utterance.text for utterance in read_split(prepared.data, "train")]
    if "backward" in settings:
        expected = [" ".join(text.split()[::-1]) for text in expected[::-1]]
    assert sorted(found) == sorted(expected) and (found == expected) != ("shuffled" in settings)


def test_skip_thought_predicts_both_neighbours_through_one_vector(prepared):
    task, _ = task_for(prepared, "", "skip_thought")
    model, batch, vocabulary = task.model.eval(), first_batch(task), prepared.vocabulary()
    utterances, expected = list(read_split(prepared.data, "train")), {"before": 0, "after": 0}
    for utterance in batch.utterances:
        document = ["", *(u.text for u in utterances if u.speaker == utterance.speaker), ""]
        vector = model(torch.tensor([vocabulary.encode(utterance.text)]))
        for name, step in (("before", -1), ("after", 1)):
            tokens = vocabulary.encode(document[document.index(utterance.text) + step])
            log_probs = model.predict(vector, torch.tensor([tokens]).long(), step > 0)[0]
            expected[name] -= sum(log_probs[at, t].item() for at, t in enumerate([*tokens, 0]))
    terms = task.objective(batch, Context(0, 1, {})).terms
    assert {name: term.total.item() for name, term in terms.items()} == pytest.approx(expected)
    for name, term in terms.items():
        assert reached_by(term, model) == {"embedding", "encoder", name, "output"}


def test_a_sentences_vector_does_not_depend_on_its_batch():
    bundle, sentences = text_bundle("skip_thought"), ["b d b d", "", "é"] * 30
    vectors = bundle.embed(sentences)
    torch.testing.assert_close(vectors[-3:], torch.cat([bundle.embed([s]) for s in sentences[:3]]))
    assert vectors.shape == (90, 160) and bundle.embed([]).shape == (0, 160)
    assert bundle.score(sentences[:3]) != bundle.score(sentences[:3], neighbours=False)
    assert all(map(math.isfinite, bundle.score(["b"])))


def test_short_sentences_can_be_left_out_of_training_only(prepared):
    whole, _ = task_for(prepared, "", "lm_lstm")
    task, _ = task_for(prepared, "batch.min_tokens=6", "lm_lstm")

    def lengths(stream):
        return np.diff(np.flatnonzero(stream.tokens == 0), prepend=-1) - 1

    all_lengths = lengths(whole.streams["main"])
    assert lengths(task.streams["main"]).tolist() == all_lengths[all_lengths >= 6].tolist()
    assert 0 < len(task.excluded) == (all_lengths < 6).sum()
    assert task.dev.tokens.tolist() == whole.dev.tokens.tolist()
