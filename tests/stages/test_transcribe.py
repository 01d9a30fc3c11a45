import json
import shutil
import tracemalloc

import av
import numpy as np
import pytest
import soundfile
from muxing import mux
from random_models import random_bundle, saved

import stapes as package
from helpers import noise, stapes
from stapes.audio.blocks import write_blocks
from stapes.audio.reading import fitted, read_audio
from stapes.corpus.manifest import read_split
from stapes.errors import StapesError
from stapes.export.torchscript import save_scripted
from stapes.scoring.alignment import Alignment


def share_in_place(words, recording):
    """Of the words that are right, how many lie within the utterance that has them."""
    owners = iter([at for at, text in enumerate(recording.texts) for _ in text.split()])
    aligned, words = (
        Alignment.of(" ".join(recording.texts), " ".join(w["text"] for w in words)),
        iter(words),
    )
    found = []
    for said, heard in aligned.pairs:
        owner, word = said and next(owners), heard and next(words)
        if said == heard:
            found.append(
                np.searchsorted(recording.ends, (word["start"] + word["end"]) / 2) == owner
            )
    return np.mean(found), aligned.errors / aligned.words


def test_a_long_recording_gets_words_with_times_in_every_format(trained, long_recording, tmp_path):
    command = (
        "transcribe",
        "--model",
        trained / "model",
        long_recording.file.parent,
        "--max-seconds=2.8",
    )
    assert stapes(*command, "--format", "text,json,srt,vtt,ctm", "--out", tmp_path) == 0
    whole = json.loads((tmp_path / "a talk.json").read_text())
    words = [word for segment in whole["segments"] for word in segment["words"]]
    in_place, error_rate = share_in_place(words, long_recording)
    # The model has learnt its clips by heart, to the frame. Of this recording's 50 words it gets
    # none wrong when cut at the clips' own ends, and 30% when cut in the pauses, up to 0.11 s from
    # those ends (30 to 40% for any --max-seconds from 2 to 3.5).
    assert in_place > 0.85 and error_rate < 0.5
    assert whole["duration"] == pytest.approx(long_recording.ends[-1], abs=0.01)
    times = [word[edge] for word in words for edge in ("start", "end")]
    assert times == sorted(times) and all(0 <= word["confidence"] <= 1 for word in words)
    assert (tmp_path / "a talk.txt").read_text() == whole["text"] + "\n"
    assert [
        line.split()[4] for line in (tmp_path / "a talk.ctm").read_text().splitlines()
    ] == whole["text"].split()
    assert stapes(*command, "--out", tmp_path / "named.srt") == 0
    assert (tmp_path / "named.srt").read_text() == (tmp_path / "a talk.srt").read_text()


def test_a_known_text_is_aligned_and_a_wrong_word_gets_little_confidence(
    trained, long_recording, tmp_path, capsys
):
    shutil.copy(long_recording.file, tmp_path / "a.flac")
    (tmp_path / "a.txt").write_text(".\n".join(map(str.title, long_recording.texts)))
    assert stapes("align", "--model", trained / "model", tmp_path, "--format=json") == 0
    words = [
        word for own in json.loads(capsys.readouterr().out)["segments"] for word in own["words"]
    ]
    in_place, error_rate = share_in_place(words, long_recording)
    assert in_place > 0.9 and error_rate == 0

    first, second = (text.split() for text in long_recording.texts[:2])
    wrong = next(word for word in second if word not in first)
    samples = read_audio(long_recording.file, 0, long_recording.ends[0])
    aligned = package.load(trained / "model").align(
        samples[0], " ".join([first[0], wrong, *first[2:]]), samples[1]
    )
    assert aligned.words[1].confidence < 0.1 < aligned.words[0].confidence


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["align", "--text", "zebra"], "has no tokens for 'zebra'"),
        (["align", "--text", " "], "the transcript has no words"),
        (["align", "--text", "the " * 300], "do not fit the"),
        (["align"], "a talk.txt"),
        (["transcribe", "--format=srt,vtt"], "Name a folder with --out"),
        (["transcribe", "--set=train.lr=1"], "decode settings only"),
        (["transcribe", "--set=decode.bean=1"], "unknown setting 'bean'. Did you mean 'beam'?"),
    ],
)
def test_mistakes_are_explained(trained, long_recording, capsys, arguments, message):
    assert stapes(*arguments, "--model", trained / "model", long_recording.file) == 1
    assert message in capsys.readouterr().err


def test_a_model_that_cannot_tell_times_says_so(long_recording, tmp_path, capsys):
    save_scripted(random_bundle("jasper", "decode.beam=1").recogniser(), tmp_path / "model.pt")
    bare = saved(
        random_bundle("las", "loss.ctc_weight=0 decode.method=attention"), tmp_path / "bare"
    )
    for model, message in ((tmp_path / "model.pt", "Name the bundle"), (bare, "need a CTC head")):
        assert stapes("transcribe", "--model", model, long_recording.file, "--format=srt") == 1
        assert message in capsys.readouterr().err
    with pytest.raises(StapesError, match="has no word times"):
        package.load(tmp_path / "model.pt").transcribe(long_recording.file).as_srt()
    with pytest.raises(StapesError, match="search is fixed"):
        package.load(tmp_path / "model.pt", beam=2)


def test_odd_files_are_read_or_passed_over(prepared, trained, tmp_path, capsys):
    utterance = read_split(prepared.data, "train")[0]
    samples = read_audio(utterance.audio)[0]
    with av.open(str(tmp_path / "a.m4a"), "w") as container:
        stream = container.add_stream("alac", 16000, layout="mono")
        frame = av.AudioFrame.from_ndarray(samples[None], "flt", "mono")
        frame.sample_rate = 16000
        container.mux([*stream.encode(frame), *stream.encode()])
    soundfile.write(tmp_path / "b.wav", [np.nan] * 99, 16000, "FLOAT")
    soundfile.write(tmp_path / "c.wav", [], 16000)
    soundfile.write(tmp_path / "d.wav", noise("hiss") / 9, 16000)
    assert stapes("transcribe", "--model", trained / "model", tmp_path) == 1
    printed = capsys.readouterr()
    assert (
        printed.out
        == f"{tmp_path}/a.m4a\t{utterance.text}\n{tmp_path}/c.wav\t\n{tmp_path}/d.wav\t\n"
    )
    assert "b.wav: holds NaN" in printed.err and "1 of 4 files failed" in printed.err


def test_memory_does_not_grow_with_the_recording(trained, long_recording, tmp_path):
    transcriber, (samples, rate) = (
        package.load(trained / "model", beam=1),
        read_audio(long_recording.file),
    )
    seconds = write_blocks(tmp_path / "long.wav", [samples] * 90, rate)
    tracemalloc.start()  # it sees NumPy's arrays
    transcript = transcriber.transcribe(tmp_path / "long.wav", times=False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert transcript.segments[-1].end == pytest.approx(seconds, abs=0.01)
    assert peak < 4 * 16000 * seconds / 2


def test_no_transcript_is_lost_or_mixed_with_another(trained, long_recording, tmp_path, capsys):
    own = shutil.copytree(long_recording.file.parent, tmp_path / "own")
    (own / "a talk.txt").write_text("by hand")
    command, both = ("transcribe", "--model", trained / "model", own), (long_recording.file.parent,)
    for arguments, message in (
        (["--out", own], "give --overwrite"),
        (["--out", own / "a talk.txt"], "give --overwrite"),
        ([*both, "--format=ctm"], "would both be called"),
        ([*both, "--out", tmp_path / "all.json"], "End its name with .jsonl"),
    ):
        assert stapes(*command, *arguments) == 1 and message in capsys.readouterr().err
    assert (own / "a talk.txt").read_text() == "by hand"
    assert (
        stapes(*command, "--out", own, "--overwrite")
        == stapes(*command, *both, "--out", tmp_path / "all.jsonl")
        == 0
    )
    rows = list(map(json.loads, (tmp_path / "all.jsonl").read_text().splitlines()))
    assert [row["text"] for row in rows] == [(own / "a talk.txt").read_text().strip()] * 2


def test_a_command_can_be_run_again_and_align_never_replaces_its_transcript(
    prepared, trained, tmp_path, capsys
):
    utterance, model = read_split(prepared.data, "train")[0], f"--model={trained / 'model'}"
    for out in (tmp_path / "a.txt", f"{tmp_path}/v1.txt/") * 2:
        assert stapes("transcribe", model, utterance.audio, "--out", out) == 0
    assert [file.read_text() for file in tmp_path.glob("v1.txt/*")] == [f"{utterance.text}\n"]
    rest = "--transcript", tmp_path / "a.txt", "--out", tmp_path / "a.txt", "--format=ctm"
    assert stapes("align", model, utterance.audio, *rest, "--overwrite") == 1
    assert "is an input" in capsys.readouterr().err


def test_a_calls_channels_are_taken_apart(prepared, trained, tmp_path, capsys):
    utterances = read_split(prepared.data, "train")[:2]
    clips = [read_audio(utterance.audio)[0] for utterance in utterances]
    both = np.stack([fitted(clip, max(map(len, clips))) for clip in clips])
    soundfile.write(call := tmp_path / "call.wav", both.T, 16000, "FLOAT")
    left, right = (package.load(trained / "model").transcribe(row).text for row in both)
    assert left != right
    command = "transcribe", "--model", trained / "model", call
    assert stapes(*command, "--channel=each") == stapes(*command, "--channel=1") == 0
    assert capsys.readouterr().out == f"{call}-ch0\t{left}\n{call}-ch1\t{right}\n{call}\t{right}\n"
    assert stapes(*command, "--channel=each", "--format=json,ctm", "--out", tmp_path / "out") == 0
    second = json.loads((tmp_path / "out/call-ch1.json").read_text())
    assert (second["channel"], second["text"]) == (1, right)
    assert (tmp_path / "out/call-ch1.ctm").read_text().startswith("call 2 ")
    assert stapes(*command, "--channel=2") == 1
    assert "has no channel 2" in capsys.readouterr().err


def test_words_are_timed_on_the_videos_clock_and_heard_as_without_it(prepared, trained, tmp_path):
    utterances, model = read_split(prepared.data, "train")[:2], package.load(trained / "model")
    clips = [read_audio(utterance.audio)[0] for utterance in utterances]
    file = mux(
        tmp_path / "a.mkv",
        [*zip((4, 20), clips, strict=True)],
        "matroska",
        "pcm_f32le",
        video=(0, 23),
    )
    first = utterances[0].text
    alone = model.align(clips[1], utterances[1].text).words
    assert model.transcribe(file).text.endswith(model.transcribe(clips[1]).text)
    for transcript in (model.transcribe(file), model.align(file, f"{first} {utterances[1].text}")):
        earlier, later = transcript.words[: -len(alone)], transcript.words[-len(alone) :]
        assert earlier[0].start >= 4 and earlier[-1].end <= 4.1 + utterances[0].duration
        assert [w.start - 20 for w in later] == pytest.approx([w.start for w in alone], abs=0.1)


def test_a_truncated_recording_is_transcribed_flagged_and_not_aligned(
    trained, long_recording, tmp_path, capsys
):
    content, model = long_recording.file.read_bytes(), trained / "model"
    (file := tmp_path / "a.flac").write_bytes(content[: len(content) // 2])
    assert stapes("transcribe", "--model", model, file, "--format=json") == 1
    printed = capsys.readouterr()
    result = json.loads(printed.out)
    assert result["truncated"] and result["text"] and "is truncated" in printed.err
    assert not package.load(model).transcribe(long_recording.file, times=False).truncated
    assert stapes("align", "--model", model, file, "--text", long_recording.texts[0]) == 1
    assert "is truncated" in capsys.readouterr().err


def test_a_transcript_past_the_limit_is_refused_unread(trained, long_recording, tmp_path, capsys):
    (tmp_path / "a.txt").write_text(text := "the door " * 1_800_000)
    rest = long_recording.file, "--transcript", tmp_path / "a.txt"
    assert stapes("align", "--model", trained / "model", *rest) == 1
    assert "a.txt: has over 1,000,000 characters" in capsys.readouterr().err
    with pytest.raises(StapesError, match="over 1,000,000 characters"):
        package.load(trained / "model").align(long_recording.file, text)


@pytest.mark.parametrize(
    "samples", [np.ones(99, np.int16), np.full(99, 9000.0), [np.nan], np.ones((99, 2))]
)
def test_samples_that_are_no_audio_are_refused(trained, samples):
    with pytest.raises(StapesError, match="audio"):
        package.load(trained / "model").transcribe(samples)
