import itertools

import pytest
import torch
from random_models import TOKENS, decoder_score, encoded, random_bundle
from real_tasks import first_batch, task_for, terms_of
from torch.nn import functional as F

from stapes.task import Context

METHODS = ("ctc_greedy", "ctc_prefix_beam", "attention", "joint", "rescoring")


@pytest.fixture(scope="module")
def tiny():
    return random_bundle("u2pp", tokens=TOKENS[:3])


def ctc_score(model, hidden, tokens):
    log_probs, labels = model.ctc(hidden).log_softmax(1), torch.tensor(tokens).long()
    return -F.ctc_loss(log_probs, labels, (len(hidden),), (len(tokens),), reduction="sum").item()


@pytest.mark.parametrize(
    ("settings", "weights"),  # of the two decoders, CTC, each token, and each token 2
    [
        ({"method": "attention"}, (1, 0, 0, 0, 0)),
        ({"method": "attention", "length_bonus": 0.5}, (1, 0, 0, 0.5, 0)),
        ({"method": "joint", "ctc_weight": 0.3}, (0.7, 0, 0.3, 0, 0)),
        ({"method": "joint", "hotwords": ["é"], "hotword_weight": 1}, (0.5, 0, 0.5, 0, 1)),
        ({"method": "rescoring"}, (0.35, 0.15, 0.5, 0, 0)),
        ({"ctc_weight": 0.2, "reverse_weight": 0.5, "hotwords": ["é"]}, (0.4, 0.4, 0.2, 0, 0.5)),
    ],
)
def test_a_wide_beam_scores_every_transcript_by_the_formula(tiny, settings, weights):
    model, (hidden, lengths) = tiny.model, encoded(tiny.model, [19, 11])
    for row, found in enumerate(tiny.recogniser(beam=64, **settings).search(hidden, lengths)):
        own, expected = hidden[row, : lengths[row]], {}
        for count in range(len(own) + 1):
            for tokens in itertools.product((1, 2), repeat=count):
                parts = (
                    decoder_score(model.decoder, own, tokens),
                    decoder_score(model.reverse_decoder, own, tokens[::-1]),
                    ctc_score(model, own, tokens),
                    *(count, tokens.count(2)),
                )
                score = sum(w * part for w, part in zip(weights, parts, strict=True) if w)
                if score > float("-inf"):
                    expected[tokens] = score
        assert len(found) == len(expected)
        assert {tuple(t): score for t, score in found} == pytest.approx(expected, abs=1e-4)
        assert tuple(found[0].tokens) == max(expected, key=expected.get)


def test_length_normalisation_divides_each_score_by_its_tokens_and_eos(tiny):
    batch = encoded(tiny.model, [19, 11])
    plain, normalised = (
        tiny.recogniser(beam=64, method="joint", length_norm=norm).search(*batch)
        for norm in (False, True)
    )
    for sums, means in zip(plain, normalised, strict=True):
        expected = {tuple(tokens): score / (len(tokens) + 1) for tokens, score in sums}
        assert {tuple(t): score for t, score in means} == pytest.approx(expected, abs=1e-5)
        assert tuple(means[0].tokens) == max(expected, key=expected.get)


def test_a_narrow_beam_keeps_the_best_hypotheses_by_their_normalised_scores():
    tiny = random_bundle("u2pp", tokens=TOKENS[:3])
    tiny.model.decoder.output.bias.data[0] -= 1.5  # or every search would end at once
    hidden, lengths = encoded(tiny.model, [39])
    beam = [((), 0.0)]  # the tokens, with the 0 that ends them, and their summed score
    while not all(0 in tokens for tokens, _ in beam):
        candidates = [each for each in beam if 0 in each[0]]
        for tokens, score in (each for each in beam if 0 not in each[0]):
            last = tiny.model.decoder(torch.tensor([tokens]).long(), hidden, lengths)[0, -1]
            allowed = range(3 if len(tokens) < lengths[0] else 1)
            candidates += [((*tokens, token), score + last[token].item()) for token in allowed]
        beam = sorted(candidates, key=lambda each: -each[1] / len(each[0]))[:3]
    normalised, plain = (
        [(*tokens, 0) for tokens, _ in recogniser.search(hidden, lengths)[0]]
        for norm in (True, False)
        for recogniser in [tiny.recogniser(beam=3, method="attention", length_norm=norm)]
    )
    assert normalised == [tokens for tokens, _ in beam] and set(normalised) != set(plain)


def test_a_hypothesis_ends_only_where_eos_passes_its_threshold(tiny):
    decoder, (hidden, lengths) = tiny.model.decoder, encoded(tiny.model, [19])
    frames, ratios = int(lengths[0]), {}
    for count in range(frames):  # at the limit, nothing but EOS is left
        for tokens in itertools.product((1, 2), repeat=count):
            last = decoder(torch.tensor([tokens]).long(), hidden, lengths)[0, -1]
            ratios[tokens] = (last[0] / last[1:].max()).item()
    middle = sorted(ratios.values())[len(ratios) // 2 :]
    threshold = (middle[0] + middle[1]) / 2
    [found] = tiny.recogniser(beam=64, method="attention", eos_threshold=threshold).search(
        hidden, lengths
    )
    ended_early = {tuple(tokens) for tokens, _ in found if len(tokens) < frames}
    assert ended_early == {tokens for tokens, ratio in ratios.items() if ratio < threshold}


def test_scheduled_sampling_rises_and_can_be_steered(prepared, monkeypatch):
    chances = []

    def watched(decoder, inputs, source, chance):
        chances.append(chance)
        return decoder.extend(inputs, source, [])

    monkeypatch.setattr("stapes.families.attention.task.scheduled_sampling", watched)
    ramp = "loss.sampling=0.4 loss.sampling_after=0.2 loss.sampling_over=40steps"
    task, _ = task_for(prepared, f"{ramp} batch.utterances=1", "u2pp")
    for step in (0, 20, 30, 99):
        terms_of(task, step)
    task.objective(first_batch(task), Context(0, 1, {}, steered={"sampling": 0.9}))
    assert chances == pytest.approx([0.1, 0.4, 0.9])


@pytest.mark.parametrize("method", METHODS)
def test_an_nbest_list_does_not_depend_on_the_batch(method):
    listed = 1 if method == "ctc_greedy" else 3
    recogniser = random_bundle("u2pp").recogniser(method=method, nbest=listed, chunk=4)
    waveforms = [torch.randn(samples) / 9 for samples in (16000, 700, 5000)]
    for together, waveform in zip(recogniser.nbest(waveforms), waveforms, strict=True):
        assert dict(together) == pytest.approx(dict(recogniser.nbest([waveform])[0]), abs=1e-3)
        assert len(dict(together)) == listed
        assert together == sorted(together, key=lambda pair: -pair[1])


def test_the_loss_is_wenets(prepared):
    settings = "loss.ctc_weight=0.3 loss.reverse_weight=0.2 loss.smoothing=0"
    task, _ = task_for(prepared, settings, "u2pp")
    model, batch = task.model.eval(), first_batch(task)
    hidden, lengths = model(batch.features, batch.lengths)
    expected = 0
    for row, count in enumerate(batch.target_lengths):
        own, tokens = hidden[row, : lengths[row]], batch.targets[row, :count].tolist()
        forwards = decoder_score(model.decoder, own, tokens)
        backwards = decoder_score(model.reverse_decoder, own, tokens[::-1])
        expected -= 0.3 * ctc_score(model, own, tokens) + 0.7 * (0.8 * forwards + 0.2 * backwards)
    terms = terms_of(task).values()
    assert sum(term.weight * term.total.item() for term in terms) == pytest.approx(expected, 1e-4)
    assert {term.unit for term in terms} == {"utterances"}


def test_without_a_ctc_head_the_decoder_validates(prepared):
    settings = "loss.ctc_weight=0 loss.consistency_weight=0 model.encoder.pool_bins=1"
    task, _ = task_for(prepared, settings, "conformer")
    assert list(terms_of(task)) == ["attention"]
    with torch.no_grad():
        assert task.validate(first_batch(task)).metrics["cer"][0] > 0
