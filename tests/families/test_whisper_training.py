"""Fine-tuning Whisper: its windows, its loss, and what the result still does in transformers."""

import shutil
from collections import Counter
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from real_tasks import quiet_ended, task_for
from safetensors.torch import save_file
from tiny_whisper import MOST_TOKENS, WINDOW_SECONDS, reference, tiny_whisper

import stapes as package
from helpers import spoken_rows, stapes, write_kaldi
from stapes.bundle import Bundle
from stapes.errors import StapesError
from stapes.families.whisper.model import WhisperModel
from stapes.families.whisper.windows import Window
from stapes.recipe import load_recipe
from stapes.recognition.inputs import input_of
from stapes.scoring.alignment import Alignment
from stapes.stages.check import check
from stapes.task import MAIN, Context
from stapes.text.config import TextSettings
from stapes.text.normalise import Normaliser

CPU, FULL = torch.device("cpu"), 16000 * WINDOW_SECONDS
SHARES = ("long_form", "joined", "timestamp", "earlier_text", "padded")
PLAIN = " ".join(f"loss.{name}_share=0" for name in SHARES) + " augment.trim_db=0"


def settings_for(settings="", kind="multilingual"):
    return f"model.pretrained={tiny_whisper(kind)} prepare.text.language=en {settings}"


def whisper_task(prepared, settings="", kind="multilingual"):
    return task_for(prepared, settings_for(settings, kind), "whisper")[0]


def windows_of(task, epochs=1):
    """Each window's plan, its audio, and the names of its given and of its learnt tokens."""
    stream, names = task.streams[MAIN], task.tokenizer.tokens
    for rows in (rows for epoch in range(epochs) for rows in stream.epoch_batches(0, epoch + 1)):
        batch = stream.load(rows).to(CPU)
        for row, window in enumerate(map(Window.of, rows)):
            tokens = batch.targets[row, : batch.target_lengths[row]].tolist()
            spelt = [task.tokenizer.spellings[token] or names[token] for token in tokens]
            given, learnt = spelt[: batch.text_starts[row]], spelt[batch.text_starts[row] :]
            length = FULL if batch.is_padded else batch.lengths[row]
            yield window, batch.features[row, :length, 0], given, learnt


@pytest.mark.parametrize(
    ("kind", "prompt"), [("multilingual", "<|en|><|transcribe|>"), ("english", "")]
)
def test_a_plain_window_is_cut_and_has_one_start_and_a_space(prepared, kind, prompt):
    task = whisper_task(prepared, f"{PLAIN} augment.speed=0", kind)
    for window, audio, given, learnt in windows_of(task):
        [utterance] = (task.main.utterances[clip] for clip in window.clips)
        assert "".join(given) == f"<|startoftranscript|>{prompt}<|notimestamps|>"
        assert "".join(learnt) == f" {utterance.text}<|endoftext|>"
        assert audio.equal(torch.cat([input_of(utterance, 16000), torch.zeros(3200)]))


def test_timestamps_frame_each_joined_clip_and_a_crossing_one_has_only_its_start(prepared):
    task, crossing = whisper_task(prepared, f"{PLAIN} loss.long_form_share=1 augment.speed=0"), 0
    whole = Counter()
    for window, audio, given, learnt in windows_of(task):
        assert len(audio) == FULL and given[-1] == "<|transcribe|>"
        start, expected = window.lead, ""
        for utterance in (task.main.utterances[clip] for clip in window.clips):
            clip = input_of(utterance, 16000)
            assert audio[start : start + len(clip)].equal(clip[: FULL - start])
            expected += f"<|{round(start / 320) / 50:.2f}|>"
            if (end := start + len(clip)) <= FULL:
                expected += f" {utterance.text}<|{round(end / 320) / 50:.2f}|>"
                whole[utterance.id] += 1
            crossing, start = crossing + (end > FULL), end + window.gap
        assert "".join(learnt) == f"{expected}<|endoftext|>"
    assert crossing and whole == Counter(utterance.id for utterance in task.main.utterances)


def test_only_cut_windows_are_trimmed_and_timestamps_mark_the_speech(tmp_path):
    settings = f"{PLAIN} augment.trim_db=30 loss.timestamp_share=1 loss.padded_share=0.5"
    task, seen = whisper_task(quiet_ended(tmp_path), f"{settings} augment.speed=0"), set()
    for window, audio, _, learnt in windows_of(task, epochs=6):
        start, end = (float(name[2:-2]) for name in (learnt[0], learnt[-2]))
        lead = 0.5 if window.is_padded else 0.06  # of the silence before a second of sound
        assert np.flatnonzero(audio)[0] / 16000 == pytest.approx(lead, abs=0.001)
        assert (start, end) == pytest.approx((lead - 0.06, lead + 1.06))
        assert len(audio) == (FULL if window.is_padded else 17920 + 3200)
        seen.add(window.is_padded)
    assert seen == {True, False}


def test_earlier_text_is_the_utterance_before_and_is_only_given(prepared):
    task, found = whisper_task(prepared, f"{PLAIN} loss.earlier_text_share=1"), 0
    for window, _, given, learnt in windows_of(task):
        *before, own = list(task.main.utterances)[: window.clips[0] + 1]
        earlier = [f"<|startofprev|> {u.text}" for u in before if u.speaker == own.speaker][-1:]
        assert "".join(given[:-4]) == "".join(earlier)
        assert "".join(learnt) == f" {own.text}<|endoftext|>"
        found += len(earlier)
    controls, text = task.controls, list(range(200))
    assert found and controls.earlier(text, 1000)[1:] == text[1 - MOST_TOKENS // 2 :]
    assert controls.earlier(text, 3) == [controls.previous, 198, 199]
    assert controls.earlier(text, 1) == []


def test_each_kind_of_window_has_its_share(prepared):
    shares = dict(zip(SHARES, (0.1, 0.3, 0.4, 0.6, 0.2), strict=True))
    task = whisper_task(prepared, " ".join(f"loss.{k}_share={v}" for k, v in shares.items()))
    plans = [task.streams[MAIN].epoch_batches(0, epoch) for epoch in range(100)]
    windows = [Window.of(row) for plan in plans for rows in plan for row in rows]
    assert max(window.samples for window in windows) <= FULL
    assert np.mean([w.has_earlier_text for w in windows]) == pytest.approx(0.6, abs=0.05)
    assert all(len({Window.of(row).has_earlier_text for row in rows}) == 1 for rows in plans[0])
    # A batch with a long-form window is padded, and such a window has timestamps.
    untimed = [w for w in windows if not w.has_timestamps]
    assert 0.2 < np.mean([w.is_padded for w in untimed]) < 0.5
    stream = whisper_task(prepared, "loss.long_form_share=0 loss.padded_share=0.2").streams[MAIN]
    firsts = [rows[0] for epoch in range(100) for rows in stream.epoch_batches(0, epoch)]
    assert np.mean([Window.of(row).is_padded for row in firsts]) == pytest.approx(0.2, abs=0.05)
    cut = [w for w in windows if not w.is_padded]
    assert np.mean([w.has_timestamps for w in cut]) == pytest.approx(0.4, abs=0.05)
    assert any(len(w.clips) > 1 for w in cut) and any(len(w.clips) == 1 for w in cut)


def test_the_loss_is_that_of_transformers_with_logits_only_at_the_text(prepared, monkeypatch):
    settings = "loss.padded_share=1 loss.padding_stride=1 loss.earlier_text_share=1"
    task, (model, extractor) = whisper_task(prepared, f"{settings} batch.seconds=15"), reference()
    stream, decoder, sizes = task.streams[MAIN], task.model.decoder, []
    loaded = stream.load(max(stream.epoch_batches(0, 1), key=len))
    batch, logits = loaded.to(CPU), decoder.logits
    monkeypatch.setattr(
        decoder, "logits", lambda states: sizes.append(len(states)) or logits(states)
    )
    [term] = task.objective(batch, Context(0, 1, {})).terms.values()
    assert sizes == [loaded.counts["tokens"]]

    labels = torch.full_like(batch.targets, -100)
    for row, (first, end) in enumerate(zip(batch.text_starts, batch.target_lengths, strict=True)):
        labels[row, first:end] = batch.targets[row, first:end]
    inputs = extractor(batch.features[:, :, 0].numpy(), sampling_rate=16000, return_tensors="pt")
    tokens = {"decoder_input_ids": batch.targets[:, :-1], "labels": labels[:, 1:]}
    expected = model(inputs.input_features, **tokens).loss.item()
    assert term.total.item() / loaded.counts[term.unit] == pytest.approx(expected, abs=1e-4)


def test_a_batch_of_cut_windows_has_the_loss_of_its_parts(prepared):
    task = whisper_task(prepared, "loss.padded_share=0 loss.long_form_share=0")
    stream = task.streams[MAIN]
    rows = max(stream.epoch_batches(0, 1), key=len)
    assert len({Window.of(row).samples for row in rows}) > 1

    def loss(rows):
        [term] = task.objective(stream.load(rows).to(CPU), Context(0, 1, {})).terms.values()
        return term.total.item()

    assert loss(rows) == pytest.approx(sum(loss(row[None]) for row in rows), rel=1e-5)


@pytest.mark.parametrize("layers", ["all", 1])
def test_thinned_padding_is_exact_if_its_frames_are_alike(prepared, layers):
    def loss(stride, has_positions):
        settings = f"loss.padded_share=1 loss.padding_stride={stride}"
        task = whisper_task(prepared, f"{PLAIN} {settings} model.encoder.trained_layers={layers}")
        task.model.encoder.embed_positions.weight.data.mul_(has_positions)
        stream, layer, seen = task.streams[MAIN], task.model.encoder.layers[0], []
        layer.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].size(1)))
        batch = stream.load(stream.epoch_batches(0, 1)[0]).to(CPU)
        [term] = task.objective(batch, Context(0, 1, {})).terms.values()
        return term.total.item(), seen[0]

    (exact, all_frames), (thinned, fewer) = loss(1, False), loss(7, False)
    assert all_frames == FULL // 320 and fewer < 0.8 * all_frames
    assert thinned == pytest.approx(exact, rel=1e-5)
    assert loss(7, True)[0] != pytest.approx(loss(1, True)[0], rel=1e-6)


@pytest.mark.parametrize(("settings", "is_cut"), [("", True), ("loss.padded_share=1", False)])
def test_windows_are_cut_only_once_the_model_has_learnt_them(prepared, settings, is_cut):
    task = whisper_task(prepared, settings)
    dev = task.dev.load(task.dev.epoch_batches(0, 0)[0]).to(CPU)
    assert set(task.encode(dev).lengths.tolist()) == {FULL // 320}
    stream = task.streams[MAIN]
    task.objective(stream.load(stream.epoch_batches(0, 1)[0]).to(CPU), Context(0, 1, {}))
    assert (task.encode(dev).lengths < FULL // 320).all() == is_cut
    learnt = task.model.learnt_tokens.nonzero()[:, 0].tolist()
    assert {*learnt} == {t for u in task.main.utterances for t in task.tokenizer.encode(u.text)}


def test_an_unset_language_is_settled_from_the_corpus_or_refused(prepared, monkeypatch):
    def hearing(*probabilities):
        heard = torch.tensor([probabilities])
        monkeypatch.setattr(WhisperModel, "language_probabilities", lambda *_: heard)
        return task_for(prepared, f"model.pretrained={tiny_whisper()}", "whisper")[0]

    with pytest.raises(
        StapesError, match=r"best guess is nl, at 40%\. Set prepare\.text\.language"
    ):
        hearing(0.3, 0.4, 0.1, 0.1, 0.1)
    task = hearing(0.1, 0.6, 0.1, 0.1, 0.1)
    assert all("<|nl|>" in given for _, _, given, _ in windows_of(task))
    stream = task.streams[MAIN]
    task.objective(stream.load(stream.epoch_batches(0, 1)[0]).to(CPU), Context(0, 1, {}))
    monkeypatch.delattr(WhisperModel, "language_probabilities")  # it is not detected again
    source = task.model.decoder.read(*task.model.encode_windows([torch.zeros(100)]))
    assert task.tokenizer.tokens[task.model.prompts(source)[0, 1]] == "<|nl|>"


def test_over_long_audio_and_text_are_named_and_an_unknown_language_is_refused(tmp_path):
    rows = spoken_rows(12)
    for split, part in (("train", rows[:8]), ("dev", rows[8:10]), ("test", rows[10:])):
        (_, speaker, text, samples), *others = part
        long = (f"long-{split}", speaker, text, np.resize(samples, FULL + 1600))
        wordy = (f"wordy-{split}", speaker, "xy " * 63, samples[::-1])
        write_kaldi(tmp_path / "corpus" / split, [long, wordy, *others])
    assert stapes("prepare", "--source", tmp_path / "corpus", "--out", tmp_path / "data") == 0
    task = whisper_task(SimpleNamespace(data=tmp_path / "data"))
    assert task.excluded == {
        "long-train": "it has 6.1 seconds, and Whisper's window 6",
        "wordy-train": "it has 189 tokens, and Whisper's decoder takes 187",
    }
    [rows] = task.dev.epoch_batches(0, 0)
    assert "long-dev" not in task.dev.load(rows).ids and "wordy-dev" in task.dev.load(rows).ids
    with torch.no_grad():
        assert np.isfinite(task.validate(task.dev.load(rows).to(CPU)).metrics["loss"][0])

    arguments = tmp_path / "corpus", tmp_path / "check.html"
    assert check(*arguments, load_recipe("whisper", settings_for()))["findings"]["left_out"] == {
        "count": 2,
        "examples": [f"{key}: {reason}" for key, reason in task.excluded.items()],
    }
    with pytest.raises(StapesError, match="does not know the language fy"):
        check(*arguments, load_recipe("whisper", settings_for("prepare.text.language=fy")))


def fine_tuned(corpus, folder, settings, averaging=""):
    """Prepare, train and average, and return the bundle's folder."""
    data, language = folder / "data", "--set=prepare.text.language=en"
    assert stapes("prepare", f"--source={corpus}", f"--out={data}", language) == 0
    options = "--recipe=whisper", f"--set=model.pretrained={tiny_whisper()} {settings}"
    where = f"--data={data}", f"--runs={folder / 'runs'}", f"--out={folder / 'train'}"
    assert stapes("train", *where, *options) == 0
    where = f"--train={folder / 'train'}", f"--out={folder / 'model'}"
    assert stapes("average", *where, "--recipe=whisper", f"--set={averaging}") == 0
    return folder / "model"


def test_checkpoints_are_chosen_by_wer_and_a_winning_start_runs_as_published(
    prepared, tmp_path, worker_in_process
):
    assert load_recipe("whisper").train.metric == "wer"
    # So high a rate only does harm, and the dry run must leave no trace either.
    settings = "train.max_epochs=1 train.lr=5 train.metric=loss train.faults.explosion_factor=0"
    bundle = Bundle.load(fine_tuned(prepared.corpus, tmp_path, settings))
    published = Bundle.load(tiny_whisper()).model.state_dict()
    torch.testing.assert_close(bundle.model.state_dict(), published, atol=0, rtol=0)
    assert bundle.model.window_lengths([torch.zeros(5)], "auto") == [FULL]
    texts = (
        file.read_text()
        for file in (tmp_path / "model").rglob("*")
        if file.suffix in (".json", ".yaml")
    )
    assert not any(str(tiny_whisper()) in text for text in texts)


def test_lora_changes_only_the_queries_and_values(prepared, tmp_path, worker_in_process):
    settings = "train.max_epochs=1 train.lr=1e-2 train.metric=loss train.lora.rank=2"
    settings += " model.encoder.gradient_checkpointing=true train.rehearse=false"
    bundle = Bundle.load(fine_tuned(prepared.corpus, tmp_path, settings))
    assert bundle.builder.learnt_language == "en"
    tuned = bundle.model
    published = dict(Bundle.load(tiny_whisper()).model.named_parameters())
    changed = {name for name, own in tuned.named_parameters() if not own.equal(published[name])}
    assert changed == {n for n in published if n.endswith(("q_proj.weight", "v_proj.weight"))}
    assert tuned.window_lengths([torch.zeros(5)], "auto") == [3205]
    assert tuned.stated_language == tuned.learnt_language == tuned.controls.languages["en"]


@pytest.mark.slow
def test_a_real_model_learns_cut_windows_and_still_works_padded_and_in_long_form(
    tmp_path, worker_in_process
):
    from transformers import WhisperFeatureExtractor, WhisperForConditionalGeneration

    rows = spoken_rows(60)
    held_out = rows[::5]
    sets = {
        "train": [r for i, r in enumerate(rows) if i % 5],
        "dev": held_out[:2],
        "test": held_out[2:],
    }
    for split, part in sets.items():
        write_kaldi(tmp_path / "corpus" / split, part)
    settings = (
        "model.pretrained=openai/whisper-tiny train.max_epochs=5 train.lr=1e-4 batch.seconds=12 "
        "train.validation.every=0 train.rehearse=false train.checkpoint.every_epochs=0"
    )
    folder = fine_tuned(tmp_path / "corpus", tmp_path, settings, "average.count=1")
    clips, said = [torch.from_numpy(row[3]) for row in held_out], [row[2] for row in held_out]
    plain = Normaliser(TextSettings(case="lower", punctuation="remove"))

    def wer(texts):
        errors = Alignment.of(" ".join(said), plain(" ".join(texts)), "word")
        return 100 * errors.errors / errors.words

    bundle = Bundle.load(folder)
    assert bundle.model.learnt_cut_windows
    on_clips = wer(bundle.recogniser().transcribe(clips))

    # The bundle has all that transformers needs: the publisher's files, and weights by its names.
    theirs = shutil.copytree(folder / "base", tmp_path / "transformers")
    weights = {f"model.{name}": own for name, own in bundle.model.named_parameters()}
    save_file(weights, theirs / "model.safetensors", {"format": "pt"})
    model = WhisperForConditionalGeneration.from_pretrained(theirs)
    assert model.generation_config.alignment_heads and model.generation_config.suppress_tokens
    extract = partial(
        WhisperFeatureExtractor.from_pretrained(theirs), sampling_rate=16000, return_tensors="pt"
    )
    decode = bundle.blueprint.tokenizer.decode
    padded = model.generate(**extract([clip.numpy() for clip in clips]), language="en")

    parts = [part for clip in clips for part in (clip, torch.zeros(16000))]
    recording = torch.cat(parts)
    assert len(recording) > 30 * 16000
    whole = extract(
        recording.numpy(), truncation=False, padding="longest", return_attention_mask=True
    )
    found = model.generate(**whole, language="en", return_timestamps=True, return_segments=True)
    [segments], ours = found["segments"], package.load(folder).transcribe(recording)

    # Measured, on 64 words: 4.7, 4.7, 6.3 and 4.7.
    assert on_clips < 20 and wer(map(decode, padded.tolist())) < 20
    assert wer(decode(segment["tokens"].tolist()) for segment in segments) < 20
    assert wer([ours.text]) < on_clips + 5
    edges = np.cumsum([0, *map(len, parts)]) / 16000
    starts, ends = edges[:-1:2], edges[1::2]
    assert len(segments) > len(clips) / 2
    assert all(abs(ends - float(segment["end"])).min() < 0.3 for segment in segments)
    assert all(((starts - 0.2 < w.start) & (w.end < ends + 0.2)).any() for w in ours.words)
