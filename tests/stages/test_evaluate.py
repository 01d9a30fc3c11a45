import json
import weakref
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import soundfile
from random_models import (
    LETTERS,
    babble,
    random_bundle,
    saved,
    speaking_bundle,
    text_bundle,
    untrained,
)
from sacrebleu import corpus_bleu
from tiny_published import tiny_published
from tiny_whisper import tiny_whisper

import stapes as package
from helpers import blocks, files_in, noise, stapes, without_vad
from stapes.audio.cmvn import CmvnStatistics, Moments
from stapes.bundle import Bundle, write_bundle
from stapes.bundle.blueprint import Blueprint
from stapes.config import with_value
from stapes.corpus.catalog import find_source
from stapes.corpus.config import PrepareSettings
from stapes.corpus.manifest import read_split
from stapes.corpus.whole import read_whole
from stapes.errors import StapesError
from stapes.export.torchscript import save_scripted
from stapes.recipe import load_recipe
from stapes.recognition.inputs import read_waveform
from stapes.recognition.recogniser import Recogniser
from stapes.report.evaluation import Evaluated, side_by_side
from stapes.scoring.tables import Counted
from stapes.scoring.transcripts import read_transcripts
from stapes.text.vocabulary import Vocabulary

SMALL = "model.encoder.width=32 model.encoder.layers=1 model.encoder.channels=8 decode.beam=1"
SPACED = ("<blank>", "<unk>", "a", "b", "▁", "i", "d")
CLIPS = 5


def table(file, rows, header="audio,text"):
    file.parent.mkdir(exist_ok=True)
    file.write_text("".join(f"{line}\n" for line in (header, *rows)), "utf-8")
    return file


def with_text(bundle, **settings):
    recipe = bundle.blueprint.recipe
    for name, value in settings.items():
        recipe = with_value(recipe, ("prepare", "text", name), value)
    return replace(bundle, blueprint=replace(bundle.blueprint, recipe=recipe))


class Setup:
    """An untrained model, some clips, and what it hears in each when it is given them singly."""

    def __init__(self, root):
        self.root, self.bundle = root, random_bundle("rnnt", SMALL, SPACED)
        self.bundle.model.output.bias[SPACED.index("<unk>")] = -1e4  # no rule changes its case
        self.model = saved(self.bundle, root / "small/model")
        self.clips = [root / f"clip{number}.wav" for number in range(CLIPS)]
        for number, clip in enumerate(self.clips):
            soundfile.write(clip, babble(16000 + 1600 * number).clamp(-1, 1), 16000)
        self.heard = self.transcripts(self.bundle.recogniser())
        self.words = sum(len(text.split()) for text in self.heard)
        # The model's own words, as a person would write them.
        self.rows = [f"{c},{t.upper()}!" for c, t in zip(self.clips, self.heard, strict=True)]
        self.source = table(root / "calls.csv", self.rows)

    def transcripts(self, recogniser):
        return [" ".join(recogniser(read_waveform(clip, 16000)).split()) for clip in self.clips]


@pytest.fixture(scope="module")
def at(tmp_path_factory):
    setup = Setup(tmp_path_factory.mktemp("evaluate"))
    assert all(setup.heard) and setup.words > 2 * CLIPS
    return setup


def printed_json(capsys, *arguments):
    assert stapes("evaluate", "--json", *arguments) == 0
    captured = capsys.readouterr()
    return json.loads(captured.out), captured.err


def test_case_and_punctuation_count_only_if_asked(at, capsys):
    scores, _ = printed_json(capsys, "--model", at.model, "--source", at.source)
    assert (scores["wer"], scores["cer"]) == (0, 0)
    assert (scores["words"], scores["utterances"]) == (at.words, CLIPS)
    assert scores["parameters"] == sum(weight.numel() for weight in at.bundle.model.parameters())
    assert scores["audio_seconds"] == 6
    assert scores["real_time_factor"] == pytest.approx(scores["decoding_seconds"] / 6, rel=2e-3)

    marked = package.evaluate(at.model, at.source, settings={"prepare.text.punctuation": "keep"})
    assert marked.wer == pytest.approx(100 * CLIPS / at.words, abs=1e-3)
    assert "normalisation (case=lower) was applied" in str(marked)
    keep = "prepare.text.case=keep prepare.text.punctuation=keep"
    assert package.evaluate(at.model, at.source, settings=keep).wer == 100


def test_the_language_decides_the_case_rules_and_reaches_the_model(at, monkeypatch):
    loaded, load = [], Bundle.load
    monkeypatch.setattr(Bundle, "load", lambda *a, **k: loaded.append(load(*a, **k)) or loaded[-1])
    with_i = sum("i" in word for text in at.heard for word in text.split())
    turkish = package.evaluate(at.model, at.source, settings="prepare.text.language=Turkish")
    assert turkish.substitutions == with_i > 0  # there, a capital I is another letter's
    for command in (["transcribe"], ["align", "--text", "bad"]):
        options = "--model", at.model, "--set", "prepare.text.language=no", at.clips[0]
        assert stapes(*command, *options) == 0
    assert [b.blueprint.recipe.prepare.text.language for b in loaded] == ["tr", "no", "no"]


@pytest.mark.parametrize("command", [["transcribe"], ["align", "--text", "a"]])
def test_a_hub_name_reaches_the_loader_as_it_was_typed(command, at, monkeypatch):
    names, bundle = [], at.bundle
    monkeypatch.setattr(Bundle, "load", lambda name, language: names.append(name) or bundle)
    assert stapes(*command, "--model", "someone/model@v1.0", at.clips[0]) == 0
    assert names == ["someone/model@v1.0"]


def test_every_row_is_scored_or_named(at, tmp_path, capsys):
    (tmp_path / "broken.wav").write_text("no audio")
    rows = [*at.rows, at.rows[0], "broken.wav,a", "missing.wav,b"]
    options = "--model", at.model, "--source", table(tmp_path / "all.csv", rows)
    scores, log = printed_json(capsys, *options)
    assert (scores["rows"], scores["utterances"], scores["rejected"]) == (CLIPS + 3, CLIPS + 1, 2)
    places = [f"{tmp_path}/all.csv:{line}" for line in (CLIPS + 3, CLIPS + 4)]
    assert [row["where"] for row in scores["rejections"]] == places
    assert all(place in log for place in places) and scores["wer"] == 0
    assert stapes("evaluate", *options) == 0
    assert f"2 of the {CLIPS + 3} rows could not be scored" in capsys.readouterr().out
    assert stapes("evaluate", *options, "--set", "prepare.max_rejected_share=0") == 1


def test_sets_are_scored_together_or_chosen(at, tmp_path, capsys):
    sets = {"train": at.rows, "test-a": at.rows[:1], "test-b": at.rows[1:3], "extra": at.rows[3:]}
    for name, rows in sets.items():
        table(tmp_path / "sets" / f"{name}.csv", rows)
    everything, log = printed_json(capsys, "--model", at.model, "--source", tmp_path / "sets")
    assert "with --splits" in log and "(train)" not in log
    sizes = {name: scores["utterances"] for name, scores in everything["subsets"].items()}
    assert sizes == {name: len(rows) for name, rows in sets.items()}
    assert package.evaluate(at.model, tmp_path / "sets", splits="test").utterances == 3

    def count(source, *splits):
        return len(read_whole(str(source), PrepareSettings(), splits, tmp_path).utterances)

    assert count(tmp_path / "sets", "test-b", "extra") == 4
    assert count(tmp_path / "sets/test-b.csv", "test") == 2
    labelled = [f"{row},{'train' if n else 'validation'}" for n, row in enumerate(at.rows)]
    column = table(tmp_path / "labelled.csv", labelled, "audio,text,split")
    assert (count(column), count(column, "dev")) == (CLIPS, 1)
    with pytest.raises(StapesError, match="has no 'test'"):
        count(column, "test")


def test_a_long_clip_is_decoded_whole_in_pieces(at, tmp_path, monkeypatch):
    lengths, nbest = [], Recogniser.nbest
    monkeypatch.setattr(
        Recogniser, "nbest", lambda self, ws: lengths.extend(map(len, ws)) or nbest(self, ws)
    )
    weights, model = at.bundle.model.state_dict(), tmp_path / "model"
    write_bundle(model, at.bundle.blueprint, weights, {"longest_seconds": 5})
    soundfile.write(tmp_path / "long.wav", babble(16000 * 12).clamp(-1, 1), 16000)
    text = without_vad(model).transcribe(tmp_path / "long.wav", times=False).text
    lengths.clear()
    scores = package.evaluate(model, table(tmp_path / "a.csv", [at.rows[0], f"long.wav,{text}"]))
    assert scores.wer == 0 and scores.utterances == 2
    assert sum(lengths) == 16000 * 12 and max(lengths) <= 16000 * 5


def test_a_recording_too_long_for_prepare_is_read(tmp_path):
    soundfile.write(tmp_path / "long.wav", noise("long"), 16000)
    source = table(tmp_path / "a.csv", [f"long.wav,{'word ' * 5000}"])
    [utterance] = read_whole(str(source), PrepareSettings(), (), tmp_path).utterances
    assert len(utterance.text.split()) == 5000


def test_the_search_can_be_changed_and_the_hypotheses_are_kept(at, tmp_path):
    (out := tmp_path / "out").mkdir()
    (out / "notes.hyp").write_text("mine")
    scores = package.evaluate(at.model, at.source, out, settings="decode.beam=3")
    searched = at.transcripts(at.bundle.recogniser(beam=3))
    assert [*read_transcripts(out / "small.hyp").texts.values()] == searched != at.heard
    assert json.loads((out / "metrics.json").read_text()) == scores
    assert scores.wer == package.score(at.heard, searched).wer

    other = saved(at.bundle, tmp_path / "other")
    assert package.evaluate(other, at.source, out).wer == 0
    assert files_in(out).keys() == {"notes.hyp", "other.hyp", "metrics.json", "references.jsonl"}
    (out / "metrics.json").write_text('{"test": {"wer": 1}}')
    before = files_in(out)
    with pytest.raises(StapesError, match="--overwrite"):
        package.evaluate(other, at.source, out)
    assert files_in(out) == before
    assert package.evaluate(other, at.source, out, overwrite=True).wer == 0


def test_several_models_are_loaded_singly_and_compared(at, tmp_path, capsys, monkeypatch):
    alive, load = weakref.WeakSet(), Bundle.load

    def load_alone(*arguments, **keywords):
        assert not alive
        alive.add((bundle := load(*arguments, **keywords)).model)
        return bundle

    monkeypatch.setattr(Bundle, "load", load_alone)
    foreign = with_text(random_bundle("rnnt", SMALL, ("<blank>", "<unk>", *"xyz")), unicode="NFKC")
    worse = saved(foreign, tmp_path / "small/model")
    options = "--model", worse, "--model", at.model, "--source", at.source, "--out", tmp_path
    assert stapes("evaluate", *options) == 0
    last_line = capsys.readouterr().out.splitlines()[-1]
    scores = json.loads((tmp_path / "metrics.json").read_text())
    first, second = scores["models"]
    assert (first["wer"], second["wer"], scores["best"]) == (100, 0, at.model)
    assert (first["name"], second["name"]) == ("small", "small-2")
    assert first["normalisation"] == second["normalisation"]
    assert second["normalisation"]["references"]["unicode"] == "NFKC"
    [test] = scores["tests"]
    assert (test["model"], test["against"], test["difference"]) == (worse, at.model, 100)
    assert last_line == scores["advice"] and last_line.startswith(f"Start from {at.model}:")


@pytest.mark.parametrize(
    ("last", "settings", "message"),
    [
        (lambda: tiny_published(head="Model"), "", "has no output layer"),
        (tiny_whisper, "prepare.text.language=zu", "does not know the language zu"),
        (tiny_whisper, "decode.beam=2 decode.length_bonus=1", "needs no bonus"),
    ],
)
def test_a_later_model_is_refused_before_the_first_is_run(last, settings, message, at, monkeypatch):
    monkeypatch.setattr(Bundle, "load", lambda *_, **__: pytest.fail("a model was loaded"))
    with pytest.raises(StapesError, match=message):
        package.evaluate([at.model, last()], at.source, settings=settings)


def test_numbers_that_are_written_in_two_ways_get_a_warning(at, tmp_path, capsys):
    source = table(tmp_path / "a.csv", [*at.rows[1:], f"{at.clips[0]},room 12"])
    options = "--model", at.model, "--source", source
    assert f"in 1 of {CLIPS} utterances, only" in printed_json(capsys, *options)[1]
    spelt = "prepare.text.spell_out=english prepare.text.language=en"
    assert "digits" not in printed_json(capsys, *options, "--set", spelt)[1]


def test_a_published_ctc_model_is_greedy_unless_it_gets_hotwords_and_aligns_any_case(at):
    folder, clip = tiny_published(), at.clips[0]
    greedy = without_vad(folder, beam=1).transcribe(clip).text
    assert without_vad(folder).transcribe(clip).text == greedy
    assert without_vad(folder, beam=8).transcribe(clip).text != greedy
    favoured = without_vad(folder, hotwords=["zebra"], hotword_weight=5).transcribe(clip)
    assert "ZEBRA" in favoured.text and "ZEBRA" not in greedy
    aligned = package.load(folder).align(clip, "It\u2019s well-known.")
    assert [word.text for word in aligned.words] == ["IT'S", "WELL", "KNOWN"]


@pytest.mark.parametrize(
    ("extra_errors", "seconds", "ending"),
    [
        ([1, 2] * 10, 1, "WER, by more than chance explains."),
        ([2, -1] + [0] * 18, 9, "WER, but more data could favour quick."),
        ([2, -1] + [0] * 18, 2, "could favour quick, and quick is 5.0 times as fast."),
    ],
)
def test_the_advice_follows_the_paired_test(extra_errors, seconds, ending):
    results, counts = [], []
    for model, errors, time in (
        ("quick", 1 + np.array(extra_errors), seconds),
        ("big", [1] * 20, 10),
    ):
        rows = np.column_stack([100 * np.array(errors), np.full(20, 10)]).astype(float)
        counts.append(Counted(rows, lambda sums: sums[0] / sums[1]))
        fields = package.score(["a " * 10] * 20, ["a " * (10 - count) for count in errors])
        costs = {"decoding_seconds": time, "megabytes": 1, "device": "cpu"}
        results.append(Evaluated(model, {**fields, **costs}))
    advice = side_by_side(results, "wer", counts, {}).advice
    assert advice.startswith("Start from big:") and advice.endswith(ending)


def test_an_export_scores_as_its_bundle_does(at, tmp_path):
    save_scripted(at.bundle.recogniser(), file := tmp_path / "model.pt", 16000, 5)
    soundfile.write(tmp_path / "long.wav", babble(16000 * 8).clamp(-1, 1), 16000)
    text = without_vad(file).transcribe(tmp_path / "long.wav", times=False).text
    scores = package.evaluate(file, table(tmp_path / "a.csv", [*at.rows, f"long.wav,{text}"]))
    assert (scores.wer, scores.utterances) == (0, CLIPS + 1)
    assert scores.megabytes == pytest.approx(file.stat().st_size / 1e6, rel=1e-3)
    with pytest.raises(StapesError, match="search is fixed"):
        package.evaluate(file, at.source, settings="decode.beam=2")


def test_a_language_model_gets_the_perplexity_of_its_normalised_text(tmp_path):
    bundle = with_text(text_bundle("lm_lstm", tokens=LETTERS), case="lower")
    (book := tmp_path / "book.txt").write_text("Open the door\nShut IT\n")
    scores = package.evaluate(saved(bundle, tmp_path / "model"), book)
    nats = -sum(bundle.score(["open the door", "shut it"]))
    assert scores.word_perplexity == pytest.approx(np.exp(nats / 7), rel=1e-3)
    assert (scores.unknown, scores.utterances) == (0, 2)


def test_a_translator_gets_its_bleu_and_a_row_without_translation_is_named(tmp_path):
    bundle = text_bundle("translate", "model.decoder.tied=false", SPACED)
    sources = ["a bad dab", "bid a bib"]
    made = bundle.translate(sources, length_bonus=4, beam=2)
    wanted = [f"{made[0]} a b a b", "b b b b"]
    rows = [*(f"{source}\t{text}" for source, text in zip(sources, wanted, strict=True)), "dad\t"]
    source = table(tmp_path / "pairs.tsv", rows, "text\ttranslation")
    settings = "decode.length_bonus=4 decode.beam=2"
    scores = package.evaluate(saved(bundle, tmp_path / "model"), source, settings=settings)
    assert scores.bleu == pytest.approx(corpus_bleu(made, [wanted]).score, abs=1e-3)
    assert scores.bleu > 0 and (scores.utterances, scores.rejected) == (2, 1)


def test_long_speech_is_translated_in_pieces(tmp_path, monkeypatch):
    recipe = load_recipe("translate_speech", "decode.beam=1")
    cmvn = CmvnStatistics(Moments.of([np.eye(bins := recipe.features.dimension)], bins))
    bundle = untrained(Blueprint(recipe, Vocabulary("char", SPACED), cmvn))
    write_bundle(
        tmp_path / "m", bundle.blueprint, bundle.model.state_dict(), {"longest_seconds": 5}
    )
    lengths = []
    monkeypatch.setattr(
        type(bundle.for_inference()),
        "forward",
        lambda self, waveform, language: lengths.append(len(waveform)) or f"piece {len(lengths)}",
    )
    soundfile.write(tmp_path / "long.wav", babble(16000 * 8).clamp(-1, 1), 16000)
    source = table(tmp_path / "a.csv", ["long.wav,,a bad dab"], "audio,text,translation")
    package.evaluate(tmp_path / "m", source, tmp_path)
    assert sum(lengths) == 16000 * 8 and max(lengths) <= 16000 * 5
    assert (tmp_path / "m.hyp").read_text().startswith("long piece 1 piece 2")


def test_a_denoiser_needs_no_transcripts_and_its_audio_is_kept(at, tmp_path):
    model = saved(speaking_bundle("denoiser", "model.width=8"), tmp_path / "quiet")
    source = table(tmp_path / "clean.csv", [f"{at.clips[0]},"])
    scores = package.evaluate(model, source, out := tmp_path / "out")
    again = package.score(out / "references.jsonl", out / "quiet.hyp", metric="si_sdr")
    assert scores.si_sdr == again.si_sdr and scores.utterances == 1
    with pytest.raises(StapesError, match=r"by si_sdr, and .* by wer"):
        package.evaluate([model, at.model], at.source)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--model /nowhere", "/nowhere: is no model"),
        ("--set train.lr=1", "does not use train.lr"),
        ("--set prepare.test=[a]", "Choose sets with --splits"),
        ("--set prepare.dev_share=0.1", "does not use prepare.dev_share"),
        ("--set decode.nbest=2", "is for `stapes decode`"),
        ("--set decode.baem=2", "Did you mean"),
        ("--set prepare.txt.case=keep", "Did you mean"),
        ("--splits test", "has no 'test'"),
        ("--source words.txt", "has text and no audio"),
        ("--out words.txt", "is a file"),
    ],
)
def test_a_mistake_gets_its_remedy(arguments, message, at, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("words.txt").write_text("some words\nand more\n")
    assert stapes("evaluate", "--model", at.model, "--source", at.source, *arguments.split()) == 1
    assert message in capsys.readouterr().err


@pytest.mark.slow
def test_a_prepared_test_set_gets_the_pipeline_s_score(prepared, trained, tmp_path):
    model, references = trained / "model", prepared.data / "test.jsonl"
    assert stapes("decode", "--model", model, "--data", prepared.data, "--out", tmp_path) == 0
    expected = package.score(references, tmp_path / "test.hyp")
    scores = package.evaluate(model, references)
    assert (scores.wer, scores.cer) == (expected.wer, expected.cer)
    assert scores.utterances == len(read_split(prepared.data, "test"))


@pytest.mark.slow
def test_published_models_are_compared_by_their_hub_names(real_data, tmp_path):
    """One writes in capitals alone, and the other with case and punctuation."""
    entries = find_source(str(real_data / "LibriSpeech/train-clean-5")).read()
    shortest = sorted(entries, key=lambda entry: len(entry.text))[10:14]
    source = table(tmp_path / "read.csv", [f"{e.audio},{e.text.lower()}" for e in shortest])
    names = ["openai/whisper-tiny", "facebook/wav2vec2-base-960h"]
    scores = package.evaluate(names, source, tmp_path, settings="prepare.text.language=en")
    assert [model.model for model in scores.models] == names
    assert all(model.wer < 25 and model.utterances == 4 for model in scores.models)
    assert [round(model.parameters / 1e6) for model in scores.models] == [38, 94]
    assert (tmp_path / "wav2vec2-base-960h.hyp").read_text().isupper()
    with pytest.raises(StapesError, match="language"):
        package.evaluate(names[0], source, settings="prepare.text.language=zu")


def test_the_manual_s_python_example_runs(at, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved(at.bundle, tmp_path / "exp/calls/rnnt/model")
    table(tmp_path / "test.csv", at.rows)
    exec(blocks("evaluating.md", "python")[0], names := {})
    assert (names["scores"].utterances, names["quick"].wer) == (CLIPS, 25)


def test_score_takes_lists_dictionaries_and_files(tmp_path):
    references, hypotheses = ["the cat, sat", "id\ttext (1)", ""], ["The cat, sat", "", "oh"]
    scores = package.score(references, hypotheses)
    assert (scores.words, scores.utterances, scores.wer) == (6, 3, pytest.approx(500 / 6, abs=1e-3))
    assert scores["wer"] == scores.wer and str(scores).startswith("WER 83.33%")
    lower = package.score(references, hypotheses, settings={"prepare.text.case": "lower"})
    assert lower.substitutions == scores.substitutions - 1 == 0

    (file := tmp_path / "text").write_text("u1 a b\nu2 c d\n")
    assert package.score(file, {"u2": "c d"}).wer == 50
    assert package.score({"u 1": "a b c d e"}, {"u 1": "a b c d e"}, metric="bleu").bleu == 100
    assert not hasattr(scores, "bleu")


@pytest.mark.parametrize(
    ("references", "hypotheses", "message"),
    [
        (["a", "b"], ["a"], "2 references and 1 hypotheses"),
        ("a b", "a c", "give texts in a list"),
        (["a"], {"1": "a"}, "no ids"),
        (["a"], [None], "None is no text"),
        ([], [], "^references: has no words"),
        ({"u1": "a"}, {"u2": "a"}, "^hypotheses: has ids that references lacks"),
    ],
)
def test_score_refuses_what_it_cannot_pair(references, hypotheses, message):
    with pytest.raises(StapesError, match=message):
        package.score(references, hypotheses)
