"""Running Whisper: its prompts, its searches and the times of its words."""

import itertools
import json
import shutil

import numpy as np
import pytest
import torch
from tiny_whisper import KINDS, MOST_TOKENS, WINDOW_SECONDS, reference, tiny_whisper

import stapes
from helpers import spoken_rows, without_vad, write_kaldi
from stapes.bundle import Bundle
from stapes.errors import StapesError
from stapes.families.whisper.timing import _warp, share_out
from stapes.recipe import load_recipe
from stapes.recognition.inputs import read_waveform
from stapes.scoring.alignment import Alignment
from stapes.text.config import TextSettings
from stapes.text.normalise import Normaliser

REAL = "openai/whisper-tiny"


@pytest.fixture(scope="module")
def clips():
    return [torch.from_numpy(row[3]) for row in spoken_rows(4)]


def edited(tmp_path, file, **changes):
    folder = shutil.copytree(tiny_whisper(), tmp_path / "edited")
    (folder / file).write_text(json.dumps(json.loads((folder / file).read_text()) | changes))
    return folder


@torch.no_grad()
def hypotheses(bundle, waveforms, most_tokens=20, **decode):
    """A random model seldom ends a text, so its decoder is made shorter."""
    bundle.model.controls.most_tokens = most_tokens
    return bundle.recogniser(**decode).search(*bundle.model.encode_windows(waveforms))


@pytest.mark.parametrize(
    ("kind", "language"),
    [("multilingual", "nl"), ("multilingual", ""), ("english", "en-GB"), ("turbo", "yue")],
)
def test_greedy_search_gives_the_tokens_of_generate(kind, language, clips):
    bundle, (model, extractor) = Bundle.load(tiny_whisper(kind), language=language), reference(kind)
    inputs = extractor([c.numpy() for c in clips[:2]], sampling_rate=16000, return_tensors="pt")
    end, size = model.config.eos_token_id, model.config.vocab_size
    # A random model would go on to emit control tokens, which a trained one does not.
    options = {"suppress_tokens": [*model.generation_config.suppress_tokens, *range(end + 1, size)]}
    if kind != "english":
        options |= {"language": language or None, "task": "transcribe"}
    expected = model.generate(inputs.input_features, max_new_tokens=12, **options).tolist()
    found = hypotheses(bundle, clips[:2], loop_tokens=0)
    assert [best.tokens[:12] for [best] in found] == expected


@pytest.mark.parametrize(
    ("kind", "language", "prompt"),
    [
        ("multilingual", "Dutch", "startoftranscript nl transcribe notimestamps"),
        ("multilingual", "nb-NO", "startoftranscript no transcribe notimestamps"),
        ("multilingual", "tl", "startoftranscript tl transcribe notimestamps"),
        ("multilingual", "jv", "startoftranscript jw transcribe notimestamps"),
        ("turbo", "nl", "startoftranscript nl transcribe notimestamps"),
        ("english", "", "startoftranscript notimestamps"),
    ],
)
def test_the_prompt_is_read_from_the_checkpoint(kind, language, prompt):
    bundle = Bundle.load(tiny_whisper(kind), language=language)
    controls, names = bundle.model.controls, bundle.blueprint.tokenizer.tokens
    tokens = [*controls.prompt(bundle.model.stated_language), controls.timestamp(16000)]
    assert [names[token][2:-2] for token in tokens] == [*prompt.split(), "1.00"]


@pytest.mark.parametrize(
    ("kind", "message"),
    [("multilingual", "does not know the language yue.*en, jw, nl"), ("english", "only English")],
)
def test_an_unknown_language_is_refused(kind, message):
    with pytest.raises(StapesError, match=message):
        Bundle.load(tiny_whisper(kind), language="yue")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("model.encoder.pretrained=openai/whisper-tiny", "Name that as model.pretrained"),
        ("model.encoder.store_frozen=true", "windows differ in each epoch"),
        ("model.splice.every=2", "model.splice.every does nothing"),
        ("batch.pad_seconds=30", "batch.pad_seconds does nothing"),
        ("decode.beam=2 decode.length_bonus=1", "needs no bonus"),
        ("decode.chunk=8", "decode.chunk"),
        ("vocab.size=100", "vocab.size does nothing"),
        ("loss.joined_share=0.99", "within 1"),
    ],
)
def test_a_setting_that_it_cannot_honour_is_refused(settings, message):
    with pytest.raises(StapesError, match=message):
        load_recipe("whisper", settings).check_across_stages()


@pytest.mark.parametrize(("window", "beam"), [("cut", 1), ("cut", 3), ("padded", 2)])
def test_a_text_does_not_depend_on_its_batch(window, beam, clips):
    recogniser = Bundle.load(tiny_whisper()).recogniser(window=window, beam=beam, loop_tokens=8)
    waveforms = [clips[0][:1500], clips[1], clips[2][:0], clips[2][:7000], clips[3][:100]]
    together = recogniser.nbest(waveforms)
    for waveform, [(text, score)] in zip(waveforms, together, strict=True):
        assert recogniser.nbest([waveform]) == [[(text, pytest.approx(score, abs=1e-4))]]
    assert together[2] == [("", 0)] and len({text for [(text, _)] in together}) > 2


def test_a_published_model_gets_full_windows(clips):
    bundle = Bundle.load(tiny_whisper())
    auto, padded, cut = (
        bundle.recogniser(window=window).nbest(clips[:1]) for window in ("auto", "padded", "cut")
    )
    assert auto == padded != cut


@torch.no_grad()
def test_a_wide_beam_finds_what_trying_every_text_finds(clips, tmp_path):
    """The decoder holds three tokens after its prompt, and two of its tokens are not suppressed."""
    folder = edited(tmp_path, "generation_config.json", suppress_tokens=[*range(2, 263)])
    bundle, (model, extractor) = Bundle.load(folder, language="nl"), reference()
    controls = bundle.model.controls
    prompt = controls.prompt(controls.languages["nl"])
    inputs = extractor(clips[0].numpy(), sampling_rate=16000, return_tensors="pt").input_features
    encoded, means = model.model.encoder(inputs), {}
    for text in (t for size in (1, 2, 3) for t in itertools.product((0, 1), repeat=size)):
        logits = model(encoder_outputs=encoded, decoder_input_ids=torch.tensor([[*prompt, *text]]))
        steps = logits.logits[0, 3:].log_softmax(1)
        means[text] = steps[range(len(text) + 1), [*text, controls.end]].mean().item()
    [nbest] = hypotheses(bundle, clips[:1], most_tokens=7, beam=16)
    assert [tuple(tokens) for tokens, _ in nbest] == sorted(means, key=means.get, reverse=True)
    assert {tuple(tokens): score for tokens, score in nbest} == pytest.approx(means, abs=1e-4)


def test_suppressed_tokens_come_only_once_they_are_learnt(clips, tmp_path):
    [[usual]] = hypotheses(Bundle.load(tiny_whisper()), clips[:1])
    for name in ("suppress_tokens", "begin_suppress_tokens"):
        folder = edited(tmp_path / name, "generation_config.json", **{name: usual.tokens[:1]})
        bundle = Bundle.load(folder)
        assert hypotheses(bundle, clips[:1])[0][0].tokens[0] != usual.tokens[0]
        bundle.model.learnt_tokens[usual.tokens[0]] = 1
        assert hypotheses(bundle, clips[:1])[0][0].tokens[0] == usual.tokens[0]


def test_a_loop_ends_with_one_copy_and_a_full_decoder_is_named(clips, caplog):
    bundle = Bundle.load(tiny_whisper())
    bundle.model.decoder.embed_positions.weight.data.zero_()  # so that it cannot count its repeats
    [[guarded]] = hypotheses(bundle, clips[:1], MOST_TOKENS)
    assert "may lack its end" not in caplog.text
    [[looping]] = hypotheses(bundle, clips[:1], MOST_TOKENS, loop_tokens=0)
    assert len(looping.tokens) == MOST_TOKENS - 4 and "may lack its end" in caplog.text
    kept = len(guarded.tokens)
    assert looping.tokens[: kept + 31] == guarded.tokens + guarded.tokens[-1:] * 31

    search = bundle.recogniser().search
    phrase = list(range(10, 19))
    assert search._without_loop([1, 2, *phrase * 4]) == [1, 2, *phrase]
    for kept in ([1, 2, *phrase * 3, 10], [7] * 31, list(range(40))):
        assert search._without_loop(kept) == kept


@torch.no_grad()
def test_an_unsure_text_is_dropped_where_the_model_hears_no_speech(clips, monkeypatch):
    bundle, (model, extractor) = Bundle.load(tiny_whisper(), language="nl"), reference()
    controls = bundle.model.controls
    inputs = extractor([c.numpy() for c in clips[:2]], sampling_rate=16000, return_tensors="pt")
    logits = model(
        inputs.input_features, decoder_input_ids=torch.full((2, 1), controls.start)
    ).logits
    silent = logits[:, 0].softmax(1)[:, controls.no_speech]
    between = {"no_speech": silent.mean().item(), "beam": 2}
    usual = [nbest[0] for nbest in hypotheses(bundle, clips[:2], beam=2, no_speech=1)]
    assert all(text and score < -1 for text, score in usual)
    found = [nbest[0].tokens for nbest in hypotheses(bundle, clips[:2], **between)]
    assert (found[silent.argmax()], found[silent.argmin()]) == ([], usual[silent.argmin()].tokens)
    monkeypatch.setattr("stapes.families.whisper.search.UNSURE_SCORE", min(s for _, s in usual) - 1)
    assert [nbest[0] for nbest in hypotheses(bundle, clips[:2], **between)] == usual


def test_hotwords_reach_the_search_even_with_suppressed_tokens(clips):
    bundle, options = Bundle.load(tiny_whisper()), {"beam": 3, "window": "cut"}
    assert "(zq" not in bundle.recogniser(**options)(clips[0][:2000])
    biased = bundle.recogniser(**options, hotwords=["(zq"], hotword_weight=20)
    assert "(zq" in biased(clips[0][:2000])


def test_a_language_model_of_words_is_fused_or_rescores(clips, tmp_path):
    grams = {"<s>": -99, "</s>": -9, "<unk>": -30, "the": -0.3, "one": -0.6}
    lines = "".join(f"{score} {word}\n" for word, score in grams.items())
    (arpa := tmp_path / "lm.arpa").write_text(f"\\data\\\nngram 1=5\n\\1-grams:\n{lines}\\end\\\n")
    # Spaces cost nothing under a model of words, and only a trained decoder shuns them.
    spellings = Bundle.load(tiny_whisper()).blueprint.tokenizer.spellings
    spaces = [token for token, spelling in enumerate(spellings) if spelling in (" ", "\0")]
    bundle = Bundle.load(edited(tmp_path, "generation_config.json", suppress_tokens=spaces))
    clip = clips[0][:2000]
    options = {"beam": 3, "nbest": 3, "window": "cut"}
    fused = bundle.recogniser(**options, lm=arpa, lm_weight=30)(clip)
    assert fused and set(fused.split()) <= {"the", "one"}
    [plain] = bundle.recogniser(**options).nbest([clip])
    [rescored] = bundle.recogniser(**options, lm=arpa, lm_use="rescoring").nbest([clip])
    assert dict(rescored).keys() == dict(plain).keys()
    assert all(score < dict(plain)[text] for text, score in rescored)


def test_audio_past_the_window_is_transcribed_and_not_cut_off(clips):
    recogniser = Bundle.load(tiny_whisper()).recogniser(loop_tokens=8)
    long = torch.cat(clips * 3)[: 16000 * (WINDOW_SECONDS + 2)]
    pieces = recogniser._pieces(long)
    assert len(pieces) > 1 and torch.cat(pieces).equal(long)
    assert recogniser(long) == " ".join(recogniser.transcribe(pieces))


@pytest.mark.parametrize("kind", KINDS)
def test_a_long_recording_gets_ordered_times(kind, clips):
    model, recording = without_vad(tiny_whisper(kind), loop_tokens=8), torch.cat(clips * 2)
    assert len(recording) > 16000 * WINDOW_SECONDS
    timed = model.transcribe(recording)
    assert timed.text == model.transcribe(recording, times=False).text
    aligned = model.align(recording, text := "Één, the one; 日本 seven.")
    assert aligned.text.replace(" ", "") == text.replace(" ", "")
    for transcript in (timed, aligned):
        times = [time for word in transcript.words for time in (word.start, word.end)]
        assert times and times == sorted(times) and times[-1] <= transcript.duration
    with pytest.raises(StapesError, match="do not fit"):
        model.align(recording[:3200], "a text with too many tokens")


def test_evaluate_scores_a_published_folder(tmp_path):
    rows = spoken_rows(4)
    settings = "prepare.text.language=nl decode.loop_tokens=8"
    scores = stapes.evaluate(tiny_whisper(), write_kaldi(tmp_path, rows), settings=settings)
    assert scores.utterances == 4 and scores.words == sum(len(row[2].split()) for row in rows)


def test_alignment_heads_that_are_missing_or_stale_give_way_to_the_upper_half(tmp_path):
    assert Bundle.load(tiny_whisper()).model.controls.alignment_heads == [(1, 1)]
    stale = edited(tmp_path, "generation_config.json", alignment_heads=[[7, 0]])
    assert Bundle.load(stale).model.controls.alignment_heads == [(1, 0), (1, 1)]
    (stale / "generation_config.json").unlink()
    controls = Bundle.load(stale).model.controls
    assert controls.alignment_heads == [(1, 0), (1, 1)] and controls.suppressed


def test_warping_gives_each_token_the_frames_that_attend_to_it():
    affinities = -np.ones((4, 20))
    for row, (first, end) in enumerate([(3, 5), (5, 12), (12, 13), (13, 20)]):
        affinities[row, first:end] = 1
    assert _warp(affinities) == [(3, 5), (5, 12), (12, 13)]


def test_a_transcript_is_shared_out_by_what_was_heard():
    tokenizer = Bundle.load(tiny_whisper()).blueprint.tokenizer
    parts = ["", "So, it was the best of times,", "", "it was the worst", "of times indeed.", ""]
    heard = ["", "it was a best off time", "", "It was the first.", "Of times", ""]
    shares = share_out(tokenizer.encode(" ".join(filter(None, parts))), heard, tokenizer.spellings)
    assert list(map(tokenizer.decode, shares)) == parts


@pytest.fixture(scope="module")
def sentences(real_data):
    """Three utterances of real speech, with their texts."""
    listing = sorted(real_data.glob("LibriSpeech/train-clean-5/*/*/*.trans.txt"))[0]
    rows = [line.split(maxsplit=1) for line in listing.read_text().splitlines()[:3]]
    return [(read_waveform(listing.with_name(f"{key}.flac"), 16000), text) for key, text in rows]


@pytest.mark.slow
def test_a_real_model_gives_the_text_and_the_times_of_transformers(sentences):
    from transformers import WhisperForConditionalGeneration, WhisperProcessor

    waveforms, bundle = [waveform for waveform, _ in sentences[:2]], Bundle.load(REAL)
    folder = bundle.blueprint.base.snapshot().folder
    processor = WhisperProcessor.from_pretrained(folder)
    model = WhisperForConditionalGeneration.from_pretrained(folder, attn_implementation="eager")
    options = {"sampling_rate": 16000, "return_tensors": "pt", "return_attention_mask": True}
    inputs = processor([waveform.numpy() for waveform in waveforms], **options)
    theirs = model.generate(**inputs, return_token_timestamps=True)
    recogniser = bundle.recogniser()
    ours = recogniser.transcribe_with_frames(waveforms)
    texts = processor.batch_decode(theirs["sequences"], skip_special_tokens=True)
    assert [recogniser.spell([e.token for e in own]) for own in ours] == [t.strip() for t in texts]
    for emissions, tokens, times in zip(
        ours, theirs["sequences"], theirs["token_timestamps"], strict=True
    ):
        ends = times[tokens < model.config.eos_token_id]
        starts = torch.tensor([0.02 * emission.first for emission in emissions])
        errors = (starts[1:] - ends[:-1]).abs()
        assert errors.median() < 0.03 and (errors < 0.2).float().mean() > 0.85


@pytest.mark.slow
def test_a_real_model_transcribes_and_aligns_past_its_window(sentences):
    pause = torch.randn(24000, generator=torch.Generator().manual_seed(0)) / 1000
    recording = torch.cat([part for waveform, _ in sentences for part in (pause, waveform)])
    ends = np.cumsum([len(pause) + len(waveform) for waveform, _ in sentences]) / 16000
    model, text = stapes.load(REAL, language="en"), " ".join(text for _, text in sentences).lower()
    assert ends[-1] > 30
    plain = Normaliser(TextSettings(case="lower", punctuation="remove"))
    heard = model.transcribe(recording)
    errors = Alignment.of(text, plain(heard.text), "word")
    assert errors.errors < 0.2 * errors.words
    words = iter(model.align(recording, text).words)
    for (waveform, said), end in zip(sentences, ends, strict=True):
        first, *_, last = itertools.islice(words, len(said.split()))
        start = end - len(waveform) / 16000
        assert start - 0.1 < first.start < start + 1 and end - 1 < last.end < end + 0.1
    assert not any(
        end + 0.2 < (w.start + w.end) / 2 < end + 1.3 for w in heard.words for end in ends
    )
