"""Published Parakeet transducers: their logits, searches, alignments, int8, and their task."""

import json
import math
import shutil
from collections import Counter, defaultdict
from functools import cache
from types import SimpleNamespace

import pytest
import torch
from random_models import babble, random_arpa, saved, text_bundle
from real_tasks import first_batch, quiet_ended, task_for, terms_of
from tiny_parakeet import BLANK, reference, reference_inputs, tiny_parakeet
from torch import nn

from helpers import spoken_rows, stapes, without_vad, write_kaldi
from stapes.bundle import Bundle
from stapes.config.assignments import parse_overrides
from stapes.errors import StapesError
from stapes.families.parakeet.model import LstmPredictor, TransducerConfig
from stapes.families.parakeet.search import BeamSearch, GreedySearch
from stapes.nn.int8 import Int8Linear
from stapes.nn.language.config import LanguageModelSettings
from stapes.nn.language.model import LanguageModel
from stapes.pipeline.experiment import Experiment
from stapes.pipeline.params import Params
from stapes.recipe import load_recipe, recipe_from
from stapes.recognition import durations as aligning
from stapes.recognition.heads import DurationHead
from stapes.search.fusion import FusionScorer
from stapes.search.hotwords import Hotwords

WAVEFORMS = [babble(samples) for samples in (9000, 25777, 1441, 40000)]
each_kind = pytest.mark.parametrize("kind", ["tdt", "rnnt"])
with_and_without_durations = pytest.mark.parametrize("durations", [3, 0])


@pytest.fixture(autouse=True)
def without_gradients():
    with torch.no_grad():
        yield


@cache
def published(kind="tdt"):
    return Bundle.load(tiny_parakeet(kind))


def encoded(bundle, waveforms):
    return bundle.model(*bundle.recogniser().features_of(waveforms))


@each_kind
def test_the_logits_are_those_of_transformers(kind):
    targets = torch.randint(3, BLANK, (4, 6), generator=torch.Generator().manual_seed(0))
    previous = nn.functional.pad(targets, (1, 0), value=BLANK)
    expected = reference(kind)[0](**reference_inputs(WAVEFORMS, kind), decoder_input_ids=previous)
    (hidden, lengths), head = encoded(published(kind), WAVEFORMS), published(kind).model.head
    logits = head.join(head.to_joiner(hidden)[:, :, None], head.predictor.along(targets)[:, None])
    for ours, theirs, length in zip(logits, expected.logits, lengths, strict=True):
        torch.testing.assert_close(ours[:length], theirs[:length], atol=1e-4, rtol=0)


@each_kind
def test_greedy_search_gives_the_tokens_of_transformers(kind):
    bundle = published(kind)
    found = bundle.recogniser().search(*encoded(bundle, WAVEFORMS[:3]))
    for [best], waveform in zip(found, WAVEFORMS[:3], strict=True):
        inputs = reference_inputs([waveform], kind)
        [steps] = reference(kind)[0].generate(**inputs, max_new_tokens=1000).sequences
        assert best.tokens == steps[steps != BLANK].tolist()
    assert len({token for [best] in found for token in best.tokens}) > 2


@each_kind
@pytest.mark.parametrize("beam", [1, 4])
def test_a_text_does_not_depend_on_its_batch(kind, beam):
    recogniser = published(kind).recogniser(beam=beam)
    assert recogniser.transcribe(WAVEFORMS) == list(map(recogniser, WAVEFORMS))


def test_a_ctc_checkpoint_runs_whole():
    bundle, (model, _) = published("ctc"), reference("ctc")
    hidden, lengths = encoded(bundle, WAVEFORMS)
    expected = model(**reference_inputs(WAVEFORMS, "ctc")).logits
    texts = bundle.recogniser(beam=1).transcribe(WAVEFORMS)
    for row, length in enumerate(lengths):
        logits = expected[row, :length]
        torch.testing.assert_close(
            bundle.heads.ctc(hidden[row, :length]), logits, atol=1e-4, rtol=0
        )
        tokens = logits.argmax(1).unique_consecutive().tolist()
        assert texts[row] == bundle.blueprint.tokenizer.decode(tokens)
    assert any(texts)


# The searches and the alignment, against a list of every path through a head of three tokens.


def small_head(durations, max_symbols=2, blank_id=2):
    torch.manual_seed(durations)
    sizes = {"vocab_size": 3, "blank_token_id": blank_id, "decoder_hidden_size": 4}
    predictor = LstmPredictor(TransducerConfig(model_type="parakeet_tdt", **sizes), 0)
    output = nn.Linear(4, 3 + durations)
    output.weight *= 4
    return DurationHead(nn.Linear(4, 4), predictor, nn.Tanh(), output, durations, max_symbols)


def every_path(head, hidden, most_tokens=math.inf):
    """Each path's tokens, their frames and durations, and its log-probability."""

    @cache
    def steps_at(frame, tokens):
        predicted = head.predictor.along(torch.tensor([tokens], dtype=torch.long))[0, -1]
        logits = head.join(head.to_joiner(hidden[frame]), predicted)
        steps = []
        for token, score in enumerate(logits[:3].log_softmax(0).tolist()):
            lasts = enumerate(logits[3:].log_softmax(0).tolist())
            for duration, more in lasts if head.durations else [(int(token == 2), 0)]:
                steps += [(token, duration, score + more)] * (duration > 0 or token != 2)
        return steps

    def paths(frame, here, tokens, times, total):
        if len(tokens) > most_tokens:
            return
        if frame >= len(hidden):
            yield tokens, times, total
            return
        for token, duration, score in steps_at(frame, tokens):
            move, emits = max(duration, here + 1 >= head.max_symbols), token != 2
            after = tokens + (token,) * emits, times + ((frame, duration),) * emits
            yield from paths(frame + move, 0 if move else here + 1, *after, total + score)

    return list(paths(0, 0, (), (), 0.0))


def fusion_of_three_tokens():
    lm = LanguageModelSettings.model_validate({"network": {"type": "lstm", "width": 4}})
    return FusionScorer(Hotwords([[0, 1]], 3, 0.7), 0.3, LanguageModel(lm, 3, 2).eval(), 0.5)


@with_and_without_durations
@pytest.mark.parametrize("fused", [False, True])
def test_a_wide_beam_sums_every_path_of_each_text(durations, fused):
    head, hidden, lengths = small_head(durations), torch.randn(2, 3, 4), torch.tensor([2, 3])
    fusion = fusion_of_three_tokens() if fused else FusionScorer.neutral(3)
    found = BeamSearch(head, 256, fusion)(hidden, lengths)
    for nbest, frames, length in zip(found, hidden, lengths, strict=True):
        sums = defaultdict(float)
        for tokens, _, score in every_path(head, frames[:length]):
            sums[tokens] += math.exp(score)
        expected = {
            tokens: math.log(total) + fusion.total(torch.tensor([[[*tokens, 2]]]), 2).item()
            for tokens, total in sums.items()
        }
        assert len(nbest) == len(expected)
        assert {tuple(h.tokens): h.score for h in nbest} == pytest.approx(expected, abs=1e-4)


@with_and_without_durations
def test_a_search_moves_on_after_the_most_symbols(durations):
    head = small_head(durations, max_symbols=3)
    head.output.bias[[0, 3] if durations else 0] += 50  # the token 0, which takes no time
    for search in (GreedySearch(head), BeamSearch(head, 2, FusionScorer.neutral(3))):
        found = search(torch.randn(2, 4, 4), torch.tensor([4, 1]))
        assert [best.tokens for best, *_ in found] == [[0] * 12, [0] * 3]


@with_and_without_durations
@pytest.mark.parametrize("tokens", [(1,), (0, 1), (1, 1, 0)])
def test_an_alignment_is_the_best_path(durations, tokens):
    head, hidden = small_head(durations, max_symbols=4), torch.randn(3 if durations else 4, 4)
    paths = (path for path in every_path(head, hidden, len(tokens)) if path[0] == tokens)
    _, times, _ = max(paths, key=lambda path: path[2])
    emissions = aligning.align_with_durations(head, hidden, tokens)
    assert [(e.token, e.first) for e in emissions] == [
        (token, frame) for token, (frame, _) in zip(tokens, times, strict=True)
    ]
    limits = [*(emission.first for emission in emissions[1:]), len(hidden)]
    for emission, (frame, duration), limit in zip(emissions, times, limits, strict=True):
        assert emission.end == min(frame + max(duration, 1), limit) and emission.probability < 1
    assert aligning.align_with_durations(head, hidden, [0] * 17) is None


class Counting(DurationHead):
    """Its frames say how many tokens have been spoken, and it emits the token 0 until it has."""

    def join(self, encoded, predicted):
        behind = encoded - predicted
        return 5.0 * torch.cat([behind > 0, 0 * behind, behind <= 0, behind > 1, behind <= 1], -1)


def test_the_band_follows_a_long_alignment_and_is_widened_if_it_gets_lost(monkeypatch):
    counts = torch.randint(4, (100,), generator=torch.Generator().manual_seed(0))
    frames = torch.arange(100).repeat_interleave(counts).tolist()
    predictor = SimpleNamespace(
        blank_id=2, along=lambda _: torch.arange(len(frames) + 1)[None, :, None]
    )
    head = Counting(nn.Identity(), predictor, None, nn.Linear(1, 5), 2, 10)
    found = []
    for bands in ((12,), (1,), (1, 1000)):
        monkeypatch.setattr(aligning, "BANDS", bands)
        emissions = aligning.align_with_durations(
            head, counts.cumsum(0)[:, None], [0] * len(frames)
        )
        found.append(emissions and [emission.first for emission in emissions])
    assert found == [frames, None, frames]


# As a user has it


def test_words_have_times_and_a_text_is_aligned():
    model, waveform = without_vad(tiny_parakeet()), WAVEFORMS[3]
    heard, aligned = model.transcribe(waveform), model.align(waveform, "The hen, an otter.")
    assert [word.text for word in heard.words] == heard.text.split() != []
    assert [word.text for word in aligned.words] == ["The", "hen,", "an", "otter."]
    times = [time for word in aligned.words for time in (word.start, word.end)]
    assert times == sorted(times) and 0 <= times[0] < times[-1] <= 2.5


def test_a_typeset_apostrophe_is_spelt_with_the_straight_one():
    tokenizer = published().blueprint.tokenizer
    assert tokenizer.decode(tokenizer.encode("zo’n café")) == "zo'n café"


def test_hotwords_and_an_arpa_file_steer_the_beam(tmp_path):
    bundle, waveform, words = published(), WAVEFORMS[1], ["the", "inner", "one"]
    assert "Zebra" not in bundle.recogniser(beam=4)(waveform)
    assert "Zebra" in bundle.recogniser(beam=4, hotwords=["Zebra"], hotword_weight=8)(waveform)
    arpa = random_arpa(tmp_path / "words.arpa", words)
    fused = bundle.recogniser(beam=8, lm=arpa, lm_weight=2, length_bonus=6)(waveform)
    assert fused and set(fused.split()) <= set(words)


def test_a_neural_lm_with_its_tokenizer_is_trained_and_fused(prepared, tmp_path, worker_in_process):
    settings = f"model.tokenizer_of={tiny_parakeet()} model.network.width=8 train.max_epochs=1"
    overrides = parse_overrides([settings], "test")
    experiment = Experiment(
        Params(corpus=str(prepared.corpus), out=tmp_path, overrides=overrides), "lm_lstm"
    )
    experiment.write_settings()
    with torch.enable_grad():
        assert not any(stapes(*experiment.arguments(stage)) for stage in experiment.stages)
    lm, waveforms = experiment.results / "model", WAVEFORMS[:1]
    plain = dict(published().recogniser(beam=4, nbest=4).nbest(waveforms)[0])
    rescoring = published().recogniser(beam=4, lm=lm, lm_weight=0.01, lm_use="rescoring")
    [[best, *_]] = rescoring.search(*encoded(published(), waveforms))
    [of_lm] = Bundle.load(lm).for_inference().score_documents([[best.tokens]])[0]
    assert best.score == pytest.approx(plain[rescoring.spell(best.tokens)] + 0.01 * of_lm, abs=1e-3)
    assert published().recogniser(beam=4, lm=lm, lm_weight=5)(waveforms[0]) not in plain

    other = saved(text_bundle("lm_lstm", "model.network.width=8"), tmp_path / "other")
    with pytest.raises(StapesError, match=r"Train it with model\.tokenizer_of="):
        published().recogniser(beam=4, lm=other)


def test_int8_is_close_does_not_depend_on_the_batch_and_leaves_the_model_alone():
    bundle = published("rnnt")  # whose layers have biases
    recogniser, (expected, lengths) = bundle.recogniser(int8=True), encoded(bundle, WAVEFORMS)
    hidden, _ = recogniser.model(*recogniser.features_of(WAVEFORMS))
    assert 1e-4 < (hidden - expected).norm() / expected.norm() < 0.05
    alone, _ = recogniser.model(*recogniser.features_of(WAVEFORMS[:1]))
    assert (alone[0] - hidden[0, : lengths[0]]).norm() < 0.2 * (hidden - expected)[0].norm()
    counts = [
        sum(isinstance(module, Int8Linear) for module in model.modules())
        for model in (recogniser.model, bundle.model)
    ]
    assert counts == [4 * 11, 0]


def test_an_int8_layer_does_not_saturate_and_takes_a_constant_row():
    weight, rows = torch.ones(16, 64), torch.ones(2, 64)
    rows[0, 0] = -1
    torch.testing.assert_close(Int8Linear(weight, None)(rows), rows @ weight.T, atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("model.encoder.pretrained=a/b", "Set model.pretrained=a/b instead"),
        ("model.splice.after=1", "model.splice.after does nothing"),
        ("vocab.size=100", "vocab.size does nothing"),
        ("decode.chunk=4", "decode.chunk"),
    ],
)
def test_a_setting_that_does_not_apply_is_refused(settings, message):
    with pytest.raises(StapesError, match=message):
        load_recipe("parakeet", settings).check_across_stages()


def test_a_model_must_be_named():
    with pytest.raises(StapesError, match=r"model\.pretrained is empty"):
        recipe_from({"family": "parakeet"}).check_across_stages()


def test_durations_with_a_gap_are_refused(tmp_path):
    file = shutil.copytree(tiny_parakeet(), tmp_path / "model") / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"durations": [0, 1, 2, 4, 8]}))
    with pytest.raises(StapesError, match=r"config.json: durations .* must be 0, 1, 2"):
        Bundle.load(file.parent)


# The task

PLAIN = "model.encoder.dropout=0 model.encoder.time_masks=0 model.predictor_dropout=0"


def task_of(prepared, settings="", kind="tdt"):
    settings = f"model.pretrained={tiny_parakeet(kind)} batch.utterances=2 {settings}"
    return task_for(prepared, f"{PLAIN} model.joiner_dropout=0 {settings}", "parakeet")[0]


def reference_losses(task, kind):
    """transformers' TDT loss of the first batch by sigma, and torchaudio's RNN-T loss."""
    from torchaudio.functional import rnnt_loss
    from transformers.loss.loss_tdt import tdt_loss

    batch = first_batch(task)
    waveforms = [row[:n, 0] for row, n in zip(batch.features, batch.lengths, strict=True)]
    previous = nn.functional.pad(batch.targets, (1, 0), value=BLANK)
    inputs = reference_inputs(waveforms, kind)
    logits = reference(kind)[0](**inputs, decoder_input_ids=previous).logits
    frames = task.model.encoder.output_lengths(batch.lengths)
    tokens, durations = logits[:, : frames.max()].tensor_split([BLANK + 1], 3)
    lattices = batch.targets.int(), frames.int(), batch.target_lengths.int(), BLANK
    return (
        lambda sigma: tdt_loss(tokens, durations, *lattices, range(5), sigma, "sum"),
        rnnt_loss(tokens.contiguous(), *lattices, reduction="sum"),
    )


def test_a_tdt_trains_with_sigma_on_most_steps_and_with_rnnt_on_the_others(prepared):
    task = task_of(prepared, "loss.sigma=0.2 loss.omega=0.3")
    tdt, rnnt = reference_losses(task, "tdt")
    batch = task.encode(first_batch(task))
    losses = torch.stack([task.terms(batch, step)["transducer"].total for step in range(60)])
    is_rnnt = losses.isclose(rnnt, rtol=1e-4)
    assert 10 <= is_rnnt.sum() <= 26 and losses[~is_rnnt].allclose(tdt(0.2), rtol=1e-4)
    assert task.terms(batch, None)["transducer"].total.isclose(tdt(0), rtol=1e-4)


def test_an_rnnt_trains_with_its_own_loss(prepared):
    task = task_of(prepared, kind="rnnt")
    assert terms_of(task)["transducer"].total.isclose(reference_losses(task, "rnnt")[1], rtol=1e-4)
    with pytest.raises(StapesError, match=r"loss\.sigma is for a TDT"):
        task_of(prepared, "loss.sigma=0.2", "rnnt")


@pytest.mark.parametrize("part", ["predictor", "joiner"])
def test_dropout_acts_in_training_alone(prepared, part):
    task = task_of(prepared, f"model.{part}_dropout=0.5")
    for training in (True, False):
        task.model.train(training)
        first, second = (terms_of(task)["transducer"].total for _ in range(2))
        assert first.equal(second) != training


def test_another_architecture_is_refused(prepared):
    with pytest.raises(StapesError, match=r"is a parakeet_ctc model.*train_ctc_pretrained"):
        task_of(prepared, kind="ctc")


def test_characters_that_it_cannot_spell_are_named_before_training(prepared, tmp_path, capsys):
    def corpus_of(name, text):
        rows = [(*row[:2], f"{text} {row[2]}", row[3]) for row in spoken_rows(6)]
        source = write_kaldi(tmp_path / f"{name}-corpus", rows)
        assert stapes("prepare", "--source", source, "--out", tmp_path / name) == 0
        return SimpleNamespace(data=tmp_path / name)

    task_of(corpus_of("few", "ø"))
    assert "of the training text's characters: 'ø' (4)" in capsys.readouterr().err
    with pytest.raises(StapesError, match=r"cannot spell .*'ж'.*train_rnnt_pretrained"):
        task_of(corpus_of("most", "ж" * 40))


def test_training_trims_the_silence_of_most_utterances_and_validation_of_none(tmp_path):
    def lengths(stream):
        plans = (rows for epoch in range(20) for rows in stream.epoch_batches(0, epoch))
        batches = [stream.load(rows).to(torch.device("cpu")) for rows in plans]
        assert all(batch.features.count_nonzero(1).min() > 15990 for batch in batches)
        return Counter(torch.cat([batch.lengths for batch in batches]).tolist())

    task = task_of(corpus := quiet_ended(tmp_path))
    found = lengths(task.main)
    assert found.keys() == {17920, 32000} and found[17920] > 3 * found[32000]
    task.main.shortest[:] = 17921  # as if the tokens needed more
    for stream in (task.main, task.dev, task_of(corpus, "augment.trim_db=0").main):
        assert lengths(stream).keys() == {32000}
