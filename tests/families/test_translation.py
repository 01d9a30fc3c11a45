import itertools
import math
from types import SimpleNamespace

import pytest
import torch
from random_models import TOKENS, decoder_score, text_bundle
from real_tasks import first_batch, reached_by, task_for
from torch.distributions import Normal
from torch.nn import functional as F

from helpers import prepare
from stapes.errors import StapesError
from stapes.export import torchscript
from stapes.families.translation.bayes import UncertainLinear, drawn_weights
from stapes.losses.cross_entropy import NoiseContrast
from stapes.nn.recording import recorded
from stapes.task import MAIN, Context
from stapes.training.distributed.world import World
from stapes.training.learner import Learner

SMALL = " ".join(
    f"model.{part}.{setting}"
    for part in ("encoder", "decoder")
    for setting in ("width=16", "layers=2", "feed_forward=8", "dropout=0")
)
WORDS = f"{SMALL} batch.fewest=0 vocab.type=word vocab.source.type=char"
AUXILIARY = (
    "loss.ctc_weight=0.3 loss.mirror_weight=1 loss.reconstruction_weight=0.5 loss.language_weight=2"
)
NUMBERS = {"en": "one two three four", "de": "eins zwei drei vier", "fr": "un deux trois quatre"}


def numbers_corpus(folder, languages, settings=""):
    rows = ["source,target,language,document"]
    for at, picked in enumerate(p for n in (1, 2, 3) for p in itertools.permutations(range(4), n)):
        for language in languages:
            texts = (
                " ".join(NUMBERS[name].split()[n] for n in picked) for name in ("en", language)
            )
            rows.append(",".join([*texts, language, f"{language}{at % 8}"]))
    (folder / "pairs.csv").write_text("\n".join(rows))
    prepare(folder / "pairs.csv", folder / "data", settings)
    return SimpleNamespace(data=folder / "data")


@pytest.fixture(scope="module")
def two_languages(tmp_path_factory):
    return numbers_corpus(tmp_path_factory.mktemp("numbers"), ["de", "fr"])


def terms_for(task, batch):
    return task.objective(batch, Context(0, 1, {}, batch.counts)).terms


def test_each_loss_is_what_its_formula_says(two_languages):
    task, _ = task_for(two_languages, f"{WORDS} {AUXILIARY} loss.smoothing=0", "translate")
    model, batch = task.model, first_batch(task)
    terms, nothing = terms_for(task, batch), torch.zeros(1, 0)
    expected = dict.fromkeys(terms, 0)
    for utterance in batch.utterances:
        source = task.vocabulary.others["source"].encode(utterance.translation)
        target, language = (
            task.vocabulary.encode(utterance.text),
            ["de", "fr"].index(utterance.language),
        )
        hidden, lengths, _ = model.encoder(
            torch.tensor([source]), torch.tensor([len(source)]), nothing
        )

        states = {}
        for name, decoder, tokens in (
            ("reverse", model.mirror.decoder, target[::-1]),
            ("translation", model.decoder, target),
        ):
            read = decoder.read(hidden, lengths, None, model.languages.weight[language, None])
            with recorded(decoder.core.source_attentions()) as attended:
                states[name] = decoder.states(torch.tensor([[0, *tokens]]), read, [])[0][0]
            logits, labels = decoder.output(states[name]), torch.tensor([*tokens, 0])
            expected[name] += F.cross_entropy(logits, labels, reduction="sum").item()
        for at in range(len(target)):
            gap = (
                model.mirror.map(states["translation"][at])
                - states["reverse"][len(target) - 1 - at]
            )
            expected["mirror"] += gap.square().sum().item() / 16
        mapped = model.reconstruction.map(states["translation"])
        expected["reconstruction"] -= decoder_score(model.reconstruction.decoder, mapped, source)
        for layer in attended:
            expected["language"] -= (
                model.language_id.network(layer).log_softmax(2)[..., language].sum().item()
            )
        log_probs, sizes = model.ctc(hidden[0]).log_softmax(1), ((len(source) + 1,), (len(target),))
        expected["ctc"] += F.ctc_loss(
            log_probs, torch.tensor(target), *sizes, reduction="sum"
        ).item()
    assert {name: term.total.item() for name, term in terms.items()} == pytest.approx(
        expected, 1e-4
    )
    assert [term.weight for term in terms.values()] == [1, 0.3, 1, 1, 0.5, 2]
    assert len({u.language for u in batch.utterances}) == 2 and not batch.targets[0].all()


def test_each_gradient_reaches_its_own_parameters_and_no_others(two_languages):
    task, _ = task_for(two_languages, f"{WORDS} {AUXILIARY} model.decoder.tied=false", "translate")
    parts = "decoder.output", "mirror.map", "mirror.decoder.output", "decoder.core.norm"
    main = {"encoder", "languages", "decoder", "decoder.core.norm"}
    terms = terms_for(task, first_batch(task))
    assert {name: reached_by(term, task.model, parts) for name, term in terms.items()} == {
        "translation": {*main, "decoder.output"},
        "ctc": {"encoder", "ctc"},
        "reverse": {"encoder", "languages", "mirror", "mirror.decoder.output"},
        "mirror": {*main, "mirror", "mirror.map"},
        "reconstruction": {*main, "reconstruction"},
        "language": {"encoder", "languages", "decoder", "language_id"},
    }
    assert all(term.total.isfinite() for term in terms.values())  # smoothed, with two languages


def test_with_speech_ctc_spells_the_transcript(prepared):
    task, _ = task_for(prepared, "model.encoder.dropout=0", "translate_speech")
    batch, source = first_batch(task), task.vocabulary.others["source"]
    hidden, lengths = task.model.encoder.speech(batch.features, batch.lengths)
    tokens = [source.encode(text.lower()) for text in batch.texts]
    log_probs = task.model.ctc(hidden).log_softmax(2).transpose(0, 1)
    joined, sizes = torch.tensor([*itertools.chain(*tokens)]), torch.tensor([*map(len, tokens)])
    expected = F.ctc_loss(log_probs, joined, lengths, sizes, reduction="sum", zero_infinity=True)
    torch.testing.assert_close(
        task.objective(batch, Context(0, 1, {})).terms["ctc"].total, expected
    )
    assert expected > 0 and all(text.isupper() for text in batch.texts)


def test_noise_contrastive_estimation_follows_its_formula():
    contrast, output = (
        NoiseContrast(torch.tensor([4.0, 0, 1, 3, 2, 0]), 3, 8, 0.1),
        torch.nn.Linear(5, 6),
    )
    states, labels = torch.randn(2, 5), torch.tensor([3, 2])
    torch.manual_seed(0)
    drawn, expected = contrast.draw(2), 0
    for row, state in enumerate(states):
        for token, truth in [(labels[row], 0.9), *((token, 0.1 / 4) for token in drawn[row])]:
            chance = (
                (output(state)[token] - 8 - math.log([0.4, 0, 0.1, 0.3, 0.2][token] * 3))
                .double()
                .sigmoid()
            )
            expected -= truth * chance.log() + (1 - truth) * (1 - chance).log()
    torch.manual_seed(0)
    (loss := contrast(output, states, labels)).backward()
    assert loss.item() == pytest.approx(expected.item(), 1e-5)
    assert {*output.weight.grad.any(1).nonzero()[:, 0].tolist()} == {
        *labels.tolist(),
        *drawn.flatten().tolist(),
    }
    shares = contrast.draw(9000).flatten().bincount(minlength=6) / 27000
    assert shares.tolist() == pytest.approx([0.4, 0, 0.1, 0.3, 0.2, 0], abs=0.01)


def test_training_by_noise_lowers_the_full_softmaxs_loss(two_languages):
    settings = f"{WORDS} loss.noise_samples=8 loss.noise_offset=2 train.lr=2e-2 train.ema=0"
    task, recipe = task_for(two_languages, settings, "translate")
    dev, learner = (
        task.dev.load(task.dev.epoch_batches(0, 0)[0]),
        Learner(task, recipe.train, World()),
    )
    before = task.validate(dev).metrics["loss"][0]
    assert all(learner.take_step()[0].applied for _ in range(20))
    assert task.validate(dev).metrics["loss"][0] < 0.6 * before
    assert task.contrast.noise[0] > task.contrast.noise[2:].max() > 0.01 > task.contrast.noise[1]


def test_bayes_by_backprop(two_languages):
    task, _ = task_for(two_languages, f"{WORDS} model.bayesian=true", "translate")
    model, batch, expected = task.model, first_batch(task), 0
    layers = [layer for layer in model.modules() if isinstance(layer, UncertainLinear)]
    torch.manual_seed(1)
    with drawn_weights(model):
        spreads = [F.softplus(layer.rho).view_as(layer.weight) for layer in layers]
        noise = torch.cat(
            [
                ((own.drawn - own.weight) / s).flatten()
                for own, s in zip(layers, spreads, strict=True)
            ]
        )
        for layer, spread in zip(layers, spreads, strict=True):
            prior = sum(Normal(0, s).log_prob(layer.drawn).exp() / 2 for s in (1, math.exp(-4)))
            expected += (Normal(layer.weight, spread).log_prob(layer.drawn) - prior.log()).sum()
    assert (noise.mean().item(), noise.std().item()) == pytest.approx((0, 1), abs=0.05)
    torch.manual_seed(1)
    terms = terms_for(task, batch)
    assert terms["divergence"].total.item() == pytest.approx(
        expected.item() / batch.counts["tokens"], 1e-4
    )
    parts = "encoder.stack.layers", "decoder.core.layers"
    assert reached_by(terms["divergence"], model, parts) == set(parts)
    terms["translation"].total.backward()
    assert layers and all(layer.rho.grad.any() for layer in layers)
    assert terms_for(task, batch)["translation"].total != terms["translation"].total
    assert task.validate(batch) == task.validate(batch)  # with the means


def test_text_alone_trains_the_decoder_in_an_update_of_its_own(tmp_path):
    (tmp_path / "more.txt").write_text("vier vier\neins eins eins zwei\n")
    corpus = numbers_corpus(tmp_path, ["de"], f"prepare.more_text=[{tmp_path}/more.txt]")
    task, recipe = task_for(
        corpus, f"{WORDS} loss.smoothing=0 loss.text_only_weight=0.5", "translate"
    )
    batch = first_batch(task, stream="text_only")
    [term] = task.text_only(batch, Context(0, 1, {})).terms.values()
    scores = (
        decoder_score(task.model.decoder, torch.zeros(5, 16), task.vocabulary.encode(text))
        for text in ("vier vier", "eins eins eins zwei")
    )
    assert (term.total.item(), term.weight) == pytest.approx((-sum(scores), 0.5))
    assert reached_by(term, task.model) == {"decoder"}
    assert [r.name for r in Learner(task, recipe.train, World()).take_step()] == [MAIN, "text_only"]
    with pytest.raises(StapesError, match="text_only_weight"):
        task_for(corpus, WORDS, "translate")


def test_the_encoders_memory_is_attention_to_the_latest_tokens():
    encoder = text_bundle(
        "translate", "model.encoder.layers=1 model.encoder.memory=4"
    ).model.encoder
    state = torch.zeros(2, encoder.state_size)
    _, _, state = encoder(
        torch.tensor([[2, 3, 4, 5, 6], [3, 0, 0, 0, 0]]), torch.tensor([5, 1]), state
    )
    found, _, _ = encoder(torch.tensor([[6, 2], [6, 2]]), torch.tensor([2, 2]), state)
    for row, joined in enumerate(([4, 5, 6, 0, 6, 2], [3, 0, 6, 2])):
        expected, _, _ = encoder(torch.tensor([joined]), torch.tensor([len(joined)]), 0 * state[:1])
        torch.testing.assert_close(found[row], expected[0, -3:])


def test_training_carries_the_memory_within_a_document_only(two_languages):
    settings = f"{WORDS} model.encoder.memory=6 model.decoder.memory=5 batch.utterances=1"
    task, _ = task_for(two_languages, settings, "translate")
    stream, carried, previous = task.streams[MAIN], {}, None
    for rows in stream.epoch_batches(0, 1)[:12]:
        batch = stream.load(rows)
        outcome, [utterance] = task.objective(batch, Context(0, 1, carried)), batch.utterances
        forgets = outcome.terms["translation"].total == terms_for(task, batch)["translation"].total
        assert forgets == (utterance.document != previous)
        carried, previous = outcome.carried, utterance.document


def test_a_wide_beam_scores_every_translation():
    bundle = text_bundle("translate", SMALL, TOKENS[:3])
    turn, source = (
        bundle.for_inference(beam=200, nbest=5, length_bonus=0.3).turn,
        torch.tensor([[2, 1, 2]]),
    )
    reading = bundle.model(source, torch.tensor([3]), torch.zeros(1).long(), torch.zeros(1, 0))
    [found] = turn.beam.search(reading.source, torch.tensor([5]), None, None)
    expected = {
        tokens: decoder_score(bundle.model.decoder, reading.hidden[0], tokens) + 0.3 * count
        for count in range(6)
        for tokens in itertools.product((1, 2), repeat=count)
    }
    assert {tuple(tokens): score for tokens, score in found} == pytest.approx(expected, abs=1e-4)


def test_languages_masks_and_limits_hold_in_the_bundle_and_its_export(tmp_path):
    settings = (
        f"{SMALL} {AUXILIARY} model.bayesian=true model.encoder.memory=4 model.decoder.memory=4"
    )
    bundle = text_bundle("translate", settings, languages={"xx": [2], "yy": [3, 6]})
    changes, sentences = {"own_tokens": True, "length_bonus": 9, "max_ratio": 0.5}, ["bbb", "d"]
    assert bundle.translate([*sentences, ""], "xx", **changes) == ["é" * 12, "é" * 11, ""]
    assert bundle.for_inference(**changes).translate([[]], "xx") == ["é" * 10]
    found = bundle.translate(sentences, "yy", **changes)
    assert set("".join(found)) <= set("bd") and all(found)
    torchscript.save_scripted(bundle.for_inference(**changes), tmp_path / "model.pt")
    assert (
        torchscript.load_scripted(tmp_path / "model.pt").translate(bundle.encode(sentences), "yy")
        == found
    )
    for language in ("", "zz"):
        with pytest.raises(StapesError, match="xx"):
            bundle.translate(sentences, language)


@pytest.mark.parametrize(
    ("test_row", "settings", "message"),
    [
        ("a,b,it,test", "", "its language, 'it', is not in the training set"),
        ("a,b,de,test", "model.decoder.memory=4", "most stand alone"),
        ("a,b,de,test", "loss.ctc_weight=1", "too short for this CTC loss"),
    ],
)
def test_a_corpus_that_does_not_suit_is_refused_before_training(
    tmp_path, test_row, settings, message
):
    rows = [f"{n},{n} x x x x,{('de', 'fr')[n % 2]},train" for n in range(9)]
    (tmp_path / "pairs.csv").write_text(
        "\n".join(["source,target,language,split", *rows, test_row])
    )
    prepare(tmp_path / "pairs.csv", tmp_path / "data")
    with pytest.raises(StapesError, match=message):
        task_for(SimpleNamespace(data=tmp_path / "data"), f"{WORDS} {settings}", "translate")


@pytest.mark.parametrize(("fewest", "batches"), [(0, [1]), (10, range(10, 14))])
def test_a_small_corpus_gets_smaller_batches(two_languages, fewest, batches):
    task, _ = task_for(two_languages, f"{WORDS} batch.fewest={fewest}", "translate")
    assert len(task.streams[MAIN].epoch_batches(0, 1)) in batches


def test_written_pairs_of_another_corpus_are_mixed_in_without_repeats(tmp_path):
    pairs = "".join(f"more {n}x,mehr {n}x,de\n" for n in range(25))
    (tmp_path / "more.csv").write_text(f"source,target,language\n{pairs}")
    corpus = numbers_corpus(tmp_path, ["de"], f"prepare.also.more={tmp_path}/more.csv")
    task, _ = task_for(corpus, f"{WORDS} batch.mix.more=0.3", "translate")
    stream = task.streams[MAIN]
    main, others = sum(u.corpus == "main" for u in stream.utterances), []
    for epoch in range(1, 5):
        drawn = [
            stream.utterances[row[0]] for rows in stream.epoch_batches(0, epoch) for row in rows
        ]
        assert len({u.id for u in drawn if u.corpus == "main"}) == main
        others.append([u.id for u in drawn if u.corpus == "more"])
    assert {len(each) for each in others} == {round(0.3 * main)}
    assert len({*others[0], *others[1]}) == 2 * len(others[0]) and len(set().union(*others)) == 25
