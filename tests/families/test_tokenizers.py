"""Relabelling a model's tokens, and permuting its weights to match, changes no result."""

from dataclasses import replace

import pytest
import torch
from other_tokenizers import BlankLast
from random_models import TOKENS, babble, random_arpa, random_bundle, saved, text_bundle, untrained
from real_tasks import task_for, terms_of

from stapes.config.export import ExportSettings
from stapes.corpus.manifest import read_split
from stapes.errors import StapesError
from stapes.export.exporter import Exporter
from stapes.export.portable import PortableRecogniser
from stapes.families.attention.wenet import WenetRecogniser
from stapes.families.base import Family
from stapes.inference.transcriber import Transcriber
from stapes.io.files import read_json
from stapes.nn.decoders.decoder import Decoder
from stapes.recognition.alignment import align_tokens
from stapes.search.attention import AttentionBeam
from stapes.search.fusion import FusionScorer
from stapes.search.hotwords import Hotwords
from stapes.search.ngram import load_ngrams
from stapes.text.tokenizer import symbol_table

SMALL = "model.encoder.layers=1 model.encoder.width=16 model.encoder.channels=4"
JASPER = (  # the quickest encoder to trace
    "model.encoder.type=jasper model.encoder.subsampling=4 model.encoder.repeat=1 "
    "model.encoder.prologue=[16,3,0] model.encoder.blocks=[[16,1,0]] model.encoder.epilogue=[]"
)
WAVEFORMS = [babble(16000), babble(5000)]


@pytest.fixture
def declare(monkeypatch):
    """From then on, every family's tokenizer is `BlankLast`."""

    def declare(one_boundary=False):
        monkeypatch.setattr(Family, "tokenizer", lambda _, learnt: BlankLast(learnt, one_boundary))

    return declare


@torch.no_grad()
def copy_relabelled(source, model, tokenizer):
    """Each special token gets the weights of our token 0, but a layer predicts only its own one."""
    former, weights = torch.tensor(tokenizer.former_ids), source.state_dict()
    for name, target in model.state_dict().items():
        weight, ids = weights[name], torch.arange(len(tokenizer))
        if weight.shape == target.shape:
            target.copy_(weight)
            continue
        if len(target) == len(tokenizer) - 1:  # it has no row for one token
            absent = tokenizer.unk_id if ".known." in name else tokenizer.blank_id
            ids = ids[ids != absent]
            rows = weight[(former[ids] - (former[ids] >= former[absent]).long()).clamp_min(0)]
        else:  # a stateless predictor has several tables in one
            rows = weight.unflatten(0, (-1, len(tokenizer.vocabulary)))[:, former].flatten(0, 1)
        target.copy_(rows)
        if name.endswith("bias"):
            has_blank = "ctc" in name or (hasattr(model, "predictor") and "decoder" not in name)
            predicted = tokenizer.blank_id if has_blank else tokenizer.eos_id
            target[(former[ids] == 0) & (ids != predicted)] = -1e4


def relabelled(bundle):
    twin = untrained(replace(bundle.blueprint))
    assert twin.blueprint.tokenizer.blank_id > 0 == bundle.blueprint.tokenizer.blank_id
    copy_relabelled(bundle.model, twin.model, twin.blueprint.tokenizer)
    return twin


def assert_same_lists(found, expected):
    assert any(text for nbest in expected for text, _ in nbest)
    for ours, theirs in zip(found, expected, strict=True):
        assert dict(ours) == pytest.approx(dict(theirs), abs=1e-3, nan_ok=True)


def transducer(settings="", encoder=SMALL):
    """It emits both blanks and tokens."""
    bundle = random_bundle("rnnt", f"{encoder} model.joiner=16 {settings}")
    bundle.model.output.weight *= 4
    return bundle


@pytest.mark.parametrize(
    ("make", "one_boundary"),
    [
        (transducer, False),
        (
            lambda: transducer(
                "model.predictor.type=lstm loss.ctc_weight=0 loss.consistency_weight=0"
            ),
            False,
        ),
        (lambda: random_bundle("jasper", "model.predicts_unknown=false"), False),
        (lambda: random_bundle("u2pp", SMALL), True),
    ],
    ids=["stateless", "lstm", "ctc", "attention"],
)
@torch.no_grad()
def test_every_search_and_word_time_is_the_same(make, one_boundary, declare, tmp_path):
    bundle = make()
    declare(one_boundary)
    twin, defaults = relabelled(bundle), type(bundle.spec.decode)()
    words = str(random_arpa(tmp_path / "words", ("é", "éb", "b好", "d")))
    tokens = str(random_arpa(tmp_path / "tokens", TOKENS[2:]))
    for name, search in bundle.spec.searches.items():
        variants = [{}]
        if name != "greedy":
            beam = {"beam": 4, "nbest": 4, "length_bonus": 0.5}
            hotwords = {} if name == "attention" else {"hotwords": ["db", "好"]}
            variants = [
                beam | hotwords | {"lm": words},
                beam | {"lm": tokens, "lm_use": "rescoring"},
            ]
        for changes in variants:
            found, expected = (
                b.recogniser(defaults, **search | changes).nbest(WAVEFORMS) for b in (twin, bundle)
            )
            assert_same_lists(found, expected)

    found, expected = (
        Transcriber(b.recogniser(), None, b).align(WAVEFORMS[0], "dd éb 好").words
        for b in (twin, bundle)
    )
    assert [(w.text, w.start, w.end) for w in found] == [(w.text, w.start, w.end) for w in expected]
    assert [w.confidence for w in found] == pytest.approx(
        [w.confidence for w in expected], abs=2e-4
    )


@torch.no_grad()
def test_a_transducers_alignment_has_the_same_frames_and_probabilities(declare):
    bundle = transducer()
    declare()
    hidden, results = torch.randn(12, 16, generator=torch.Generator().manual_seed(0)), []
    for each in (relabelled(bundle), bundle):
        tokenizer, heads = each.blueprint.tokenizer, replace(each.heads, ctc=None)
        emissions = align_tokens(heads, hidden, tokenizer.encode("ddé b"), tokenizer.blank_id)
        results.append(torch.tensor([emission[1:] for emission in emissions]))
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("search", ["transducer", "ctc"])
def test_a_stream_gives_the_same_partial_texts(search, declare):
    causal = "model.encoder.causal=true cmvn.utterance_mean=false"
    bundle = transducer(causal) if search == "transducer" else random_bundle("u2pp", SMALL)
    declare(one_boundary=search == "ctc")
    chunk = 2 if bundle.spec.model.encoder.attends else 0
    streams = [b.stream(chunk=chunk, pause_seconds=0) for b in (relabelled(bundle), bundle)]
    found, expected = ([*map(s.accept, WAVEFORMS[0].split(4000)), s.close()] for s in streams)
    assert found == expected and len(set(expected)) > 2


@pytest.mark.parametrize("ctc_weight", [0, 0.5])
@torch.no_grad()
def test_attention_beam_search_takes_four_different_special_tokens(ctc_weight, tmp_path):
    bundle = random_bundle("u2pp", SMALL)
    model, vocabulary = bundle.model, bundle.blueprint.vocabulary
    tokenizer, other = BlankLast(vocabulary), torch.nn.Module()
    other.ctc = torch.nn.Linear(16, len(tokenizer))
    other.decoder = Decoder(len(tokenizer), 16, bundle.spec.model.decoder, tokenizer.eos_id)
    copy_relabelled(model, other.eval(), tokenizer)
    for special in (tokenizer.blank_id, tokenizer.pad_id, tokenizer.eos_id):
        other.decoder.embedding.weight[special] *= -1  # only BOS starts a sentence as ours does
    file = random_arpa(tmp_path / "words", ("é", "éb", "d"))
    encoded = model(*bundle.recogniser().features_of(WAVEFORMS))

    def nbest(network, tokenizer):
        hotwords = Hotwords([tokenizer.encode("db")], len(tokenizer), 1)
        fusion = FusionScorer(hotwords, 2, load_ngrams(file, tokenizer), 0.3)
        search = AttentionBeam(network.decoder, tokenizer, 4, fusion, network.ctc, ctc_weight)
        names = tokenizer.tokens.__getitem__
        return [[(tuple(map(names, ids)), score) for ids, score in row] for row in search(*encoded)]

    assert_same_lists(nbest(other, tokenizer), nbest(model, vocabulary))
    specials = [tokenizer.blank_id, tokenizer.pad_id, tokenizer.bos_id]
    other.decoder.output.bias[specials] = 5  # however likely, they are never emitted
    emitted = {name for row in nbest(other, tokenizer) for names, _ in row for name in names}
    assert emitted and emitted <= set(TOKENS)


@torch.no_grad()
def test_models_of_text_and_a_fused_language_model_are_the_same(declare, tmp_path):
    lm, recogniser = text_bundle("lm_lstm", "model.network.width=8"), transducer()
    embedder, translator = text_bundle("skip_thought"), text_bundle("translate")
    search, texts = {"beam": 4, "nbest": 4, "lm": saved(lm, tmp_path / "ours")}, ["dd éb", "好"]
    expected = recogniser.recogniser(**search).nbest(WAVEFORMS)
    declare(one_boundary=True)
    for bundle in (lm, embedder):
        assert relabelled(bundle).score(texts) == pytest.approx(bundle.score(texts), abs=1e-4)
    assert relabelled(translator).translate(texts, beam=2) == translator.translate(texts, beam=2)

    search["lm"] = saved(relabelled(lm), tmp_path / "relabelled")
    assert_same_lists(relabelled(recogniser).recogniser(**search).nbest(WAVEFORMS), expected)
    with pytest.raises(StapesError, match=r"decode\.lm: .*relabelled has another tokenizer"):
        recogniser.recogniser(**search)


@pytest.mark.parametrize(
    ("recipe", "settings", "one_boundary"),
    [
        (None, "model.predictor.type=lstm", False),
        (None, "loss.type=pruned loss.acoustic_smoothing=0.1 loss.band=2", False),
        ("jasper", "features.bins=24 model.predicts_unknown=false", False),
        ("u2pp", f"{SMALL} features.bins=24 loss.smoothing=0 loss.lm_weight=1", True),
        ("lm_lstm", "model.backward=true", True),
        ("skip_thought", "", True),
        (
            "translate",
            "loss.smoothing=0 loss.ctc_weight=1 loss.mirror_weight=1 loss.reconstruction_weight=1",
            True,
        ),
    ],
)
@torch.no_grad()
def test_every_loss_term_is_the_same(
    prepared, recipe, settings, one_boundary, declare, monkeypatch
):
    task, _ = task_for(prepared, settings, recipe)
    declare(one_boundary)
    twin, _ = task_for(prepared, settings, recipe)
    vocabulary = getattr(task, "vocabulary", None) or prepared.vocabulary()
    copy_relabelled(task.model.eval(), twin.model.eval(), BlankLast(vocabulary, one_boundary))
    found, expected = (
        {name: term.total.item() for name, term in terms_of(t).items()} for t in (twin, task)
    )
    assert found == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("recipe", ["u2pp", "lm_lstm", "skip_thought", "translate", "tacotron2"])
def test_a_network_with_one_boundary_token_refuses_three(recipe, declare):
    declare()
    with pytest.raises(StapesError, match=r"with one token.*bos_id=7, eos_id=8 and pad_id=6"):
        text_bundle(recipe)


def test_a_special_id_outside_the_tokenizer_is_refused(monkeypatch):
    def tokenizer(_, vocabulary):
        faulty = BlankLast(vocabulary)
        faulty.pad_id = -100
        return faulty

    monkeypatch.setattr(Family, "tokenizer", tokenizer)
    with pytest.raises(StapesError, match=r"family transducer has pad_id=-100.*from 0 to 9"):
        text_bundle("rnnt")


def test_a_warm_start_knows_that_the_same_vocabulary_had_other_ids(declare):
    declare()
    blueprint = text_bundle("rnnt", SMALL).blueprint
    assert not blueprint.tensors_unlike(blueprint.vocabulary, symbol_table(blueprint.tokenizer))
    unlike = {name.rpartition(".")[0] for name in blueprint.tensors_unlike(blueprint.vocabulary)}
    assert unlike == {"ctc", "output", "predictor.embedding"}


def test_wenets_runtime_gets_no_methods_for_another_blank(declare):
    bundle = random_bundle("u2pp", SMALL)
    declare(one_boundary=True)
    assert isinstance(bundle.recogniser(), WenetRecogniser)
    assert "ctc_activation" not in relabelled(bundle).recogniser().exported_methods()


@pytest.mark.parametrize("format", ["onnx", "torch_export"])
def test_graphs_record_their_blank_and_are_not_for_sherpa_onnx(
    format, prepared, declare, tmp_path, monkeypatch
):
    bundle = transducer(encoder=JASPER) if format == "onnx" else random_bundle("jasper", JASPER)
    declare(one_boundary=True)
    twin, warnings = relabelled(bundle), []
    monkeypatch.setattr("stapes.export.sherpa.warn_unsuited", warnings.append)
    checked = read_split(prepared.data, "dev")[:1]
    Exporter(twin, twin.spec.decode, ExportSettings(), checked, tmp_path).write(format)

    record, portable = (
        read_json(tmp_path / format / "export.json"),
        PortableRecogniser(tmp_path / format),
    )
    assert (record["version"], record["blank_id"], record["sherpa_onnx"]) == (3, 7, False)
    assert (tmp_path / format / "tokens.txt").read_text() == symbol_table(twin.blueprint.tokenizer)
    greedy = bundle.recogniser(type(bundle.spec.decode)(), **bundle.spec.searches["greedy"])
    assert list(map(portable.spell, portable.emissions(WAVEFORMS))) == greedy.transcribe(WAVEFORMS)
    if format == "onnx":
        assert warnings == ["the runtime takes token 0 for the blank, and this model's is 7"]
        assert b"vocab_size" not in (tmp_path / "onnx/decoder.onnx").read_bytes()
