import json

import av
import pytest

from stapes.recognition.transcript import Segment, Transcript, Word


def transcript_of(texts, step=0.3, start=3599.0):
    words = [
        Word(text, start + at * step, start + at * step + 0.25, 0.9)
        for at, text in enumerate(texts)
    ]
    return Transcript([Segment(" ".join(texts), words[0].start, words[-1].end, words)], 4000)


def cues_by_ffmpeg(file, text):
    file.write_text(text, "utf-8")
    with av.open(str(file)) as container:
        packets = [packet for packet in container.demux() if packet.size]
        return [
            (float(p.pts * p.time_base), float(p.duration * p.time_base), bytes(p).decode())
            for p in packets
        ]


@pytest.mark.parametrize("kind", ["srt", "vtt"])
@pytest.mark.parametrize(("step", "count"), [(0.3, 3), (0.5, 4), (1, 40)])
def test_subtitles_are_short_and_end_at_pauses(tmp_path, kind, step, count):
    texts = [f"word{number % 10}" for number in range(40)]
    cues = cues_by_ffmpeg(
        tmp_path / f"a.{kind}", getattr(transcript_of(texts, step), f"as_{kind}")()
    )
    assert len(cues) == count and " ".join(text for *_, text in cues).split() == texts
    assert cues[0][0] == 3599 and sum(cues[-1][:2]) == pytest.approx(3599.25 + 39 * step)
    assert all(seconds <= 6 and len(text.splitlines()) <= 2 for _, seconds, text in cues)
    assert max(len(line) for *_, text in cues for line in text.splitlines()) <= 42


def test_words_never_become_markup():
    transcript = transcript_of(["<unk>", "{b}", "a&b", "-->"])
    assert transcript.as_vtt().splitlines()[3] == "&lt;unk&gt; {b} a&amp;b --&gt;"
    assert transcript.as_srt().splitlines()[2] == "‹unk› (b) a&b --›"


def test_chinese_has_no_spaces_and_shorter_lines():
    assert transcript_of(["好"] * 22, 0.25).as_srt().splitlines()[2:4] == ["好" * 21, "好"]


def test_ctm_and_json_have_each_word():
    transcript = transcript_of(["go", "on"], start=1)
    assert (
        transcript.as_ctm("a talk")
        == "a_talk 1 1.000 0.250 go 0.900\na_talk 1 1.300 0.250 on 0.900\n"
    )
    whole = json.loads(transcript.as_json("a.wav"))
    assert (whole["path"], whole["text"], whole["duration"]) == ("a.wav", "go on", 4000)
    assert whole["segments"][0]["words"][1] == {
        "text": "on",
        "start": 1.3,
        "end": 1.55,
        "confidence": 0.9,
    }
