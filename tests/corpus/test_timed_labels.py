"""TextGrid, ELAN, subtitles, STM and Parquet as corpora."""

import io

import numpy as np
import pytest
import soundfile
from praatio import textgrid

from helpers import by_id, noise, prepare, spoken_rows, stapes, write_kaldi
from stapes.audio.reading import read_clip
from stapes.corpus.catalog import find_source
from stapes.corpus.config import PrepareSettings
from stapes.corpus.entry import Entry
from stapes.corpus.formats.stm import read_stm
from stapes.errors import StapesError
from stapes.io.files import read_json_lines

SAID = [(0.25, 1.0, 'say "café" now'), (1.5, 2.25, "1984"), (2.5, 3.75, "fish & chips")]


def grid(tiers, form="long_textgrid"):
    def write(file):
        made = textgrid.Textgrid()
        for name, said in tiers.items():
            made.addTier(textgrid.IntervalTier(name, said, 0, 4))
        made.save(str(file), form, includeBlankSpaces=True)

    return write


def elan(tiers):
    """Each tier is its attributes, and its annotations or else the texts of a dependent tier's."""
    times = sorted({t for _, said in tiers for each in said if each[0] != "ref" for t in each[:2]})
    slots = "".join(
        f'<TIME_SLOT TIME_SLOT_ID="{t}" TIME_VALUE="{round(1000 * t)}"/>' for t in times
    )
    body = ""
    for number, (attributes, said) in enumerate(tiers):
        body += f"<TIER {attributes}>"
        for place, (start, end, text) in enumerate(said):
            kind, links = "ALIGNABLE", f'TIME_SLOT_REF1="{start}" TIME_SLOT_REF2="{end}"'
            if start == "ref":
                kind, links = "REF", f'ANNOTATION_REF="{end}"'
            body += (
                f'<ANNOTATION><{kind}_ANNOTATION ANNOTATION_ID="a{number}.{place}" {links}>'
                f"<ANNOTATION_VALUE>{text.replace('&', '&amp;')}</ANNOTATION_VALUE>"
                f"</{kind}_ANNOTATION></ANNOTATION>\n"
            )
        body += "</TIER>"
    content = f"<ANNOTATION_DOCUMENT><TIME_ORDER>{slots}</TIME_ORDER>{body}</ANNOTATION_DOCUMENT>"
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{content}'


SRT = """\
1
00:00:00,250 --> 00:00:01,000
{\\an8}<i>say</i> "café"
- now

2
00:00:01,100 --> 00:00:01,400
[MUSIC] ♪

3
00:00:01,500 --> 00:00:02,250
1984

4
00:00:02,500 --> 00:00:03,750
JO ANN: fish (sighs) & chips
"""
VTT = """\
WEBVTT

NOTE checked 00:01.000 to the end

first
00:00.250 --> 00:01.000 align:start
<v.loud Ann>say "café" now</v>

second cue
00:01.500 --> 00:02.250
1984

NOTE not a word of it

00:00:02.500 --> 00:00:03.750
fish &amp; chips
"""
ROLLING = """\
WEBVTT

00:00:00.250 --> 00:00:01.000
\x20
say<00:00:00.500><c> "café"</c><00:00:00.700><c> now</c>

00:00:01.000 --> 00:00:01.010
say "café" now
\x20

00:00:01.500 --> 00:00:02.250
say "café" now
1984

00:00:02.500 --> 00:00:03.750
1984
fish<00:00:03.000><c> &amp; chips</c>
"""
STM = ";; a comment\n" + "".join(f"talk 1 ann {a} {b} <o,f0,female> {t}\n" for a, b, t in SAID)
STM += "talk 1 gap 3.8 4 IGNORE_TIME_SEGMENT_IN_SCORING\n"
LABELS = {
    "long.TextGrid": grid({"said": SAID, "empty": []}),
    "short.TextGrid": grid({"said": SAID}, "short_textgrid"),
    "one.eaf": elan([('TIER_ID="said"', SAID)]),
    "marked.srt": SRT,
    "marked.vtt": VTT,
    "rolling.en.vtt": ROLLING,
    "one.stm": STM,
}


def corpus(folder, name, content, channels=1):
    folder.mkdir(exist_ok=True)
    audio = np.stack([noise(channel, 64000) for channel in range(channels)], 1)
    soundfile.write(folder / "talk.wav", audio, 16000)
    file = folder / f"talk.{name.partition('.')[2]}"
    content(file) if callable(content) else file.write_text(content, "utf-8")
    return file


def rows_of(source, **settings):
    return find_source(str(source)).survey(PrepareSettings(**settings)).rows


def said_in(source, **settings):
    return sorted((row.start, row.end, row.text) for row in rows_of(source, **settings))


@pytest.mark.parametrize("name", LABELS)
def test_each_format_gives_its_segments_however_it_was_saved(name, tmp_path):
    file = corpus(tmp_path / "corpus", name, LABELS[name])
    splits, rejected = prepare(file.parent, tmp_path / "data", "prepare.hold_out=utterances")
    found = sorted((u.start, u.start + u.duration, u.text) for u in by_id(splits).values())
    assert found == SAID and not rejected and not read_json_lines(tmp_path / "data/unread.jsonl")
    text = file.read_text("utf-8")
    for encoding, newline in (("utf-16", "\n"), ("utf-8-sig", "\r\n"), ("utf-8", "\r")):
        file.write_text(text, encoding, newline=newline)
        assert [(*times, " ".join(words.split())) for *times, words in said_in(file)] == SAID


@pytest.mark.parametrize("name", ["long.TextGrid", "short.TextGrid", "one.eaf"])
@pytest.mark.parametrize("end", ["1984", "fish"])
def test_a_file_that_is_cut_short_is_refused(name, end, tmp_path):
    content = grid({"said": SAID}) if name == "long.TextGrid" else LABELS[name]
    file = corpus(tmp_path, name, content)
    text = file.read_text("utf-8")
    file.write_text(text[: text.index("\n", text.index(end)) + 1], "utf-8")
    with pytest.raises(StapesError, match=r"talk\.\w+: is not? (a )?whole"):
        rows_of(tmp_path)


@pytest.mark.parametrize("times", ["00:00:01,500 --> 00:00:0", "00:00:01,500 - 00:00:02,250"])
def test_a_cue_with_broken_times_does_not_join_the_one_before(times, tmp_path):
    corpus(tmp_path, "a.srt", SRT.replace("00:00:01,500 --> 00:00:02,250", times))
    with pytest.raises(StapesError, match=r"talk\.srt:11: these times are broken"):
        rows_of(tmp_path)


def test_several_tiers_must_be_chosen_unless_they_are_participants(tmp_path):
    corpus(tmp_path / "praat", "a.TextGrid", grid({"A": SAID[:2], "B": SAID[2:], "notes": SAID}))
    with pytest.raises(StapesError, match=r"'A', 'B'.*'notes'.*prepare\.tiers"):
        rows_of(tmp_path / "praat")
    speakers = [row.speaker for row in rows_of(tmp_path / "praat", tiers=("A", "B"))]
    assert speakers == ["talk-A", "talk-A", "talk-B"]

    ann = 'TIER_ID="ref@Ann" PARTICIPANT="Ann"', SAID[:2]
    corpus(tmp_path / "elan", "a.eaf", elan([ann, ('TIER_ID="b" PARTICIPANT="Bo"', SAID[2:])]))
    assert [row.speaker for row in rows_of(tmp_path / "elan")] == ["Ann", "Ann", "Bo"]
    text = 'TIER_ID="tx@Ann" PARTICIPANT="Ann" PARENT_REF="ref@Ann"', [("ref", "a0.1", "words")]
    corpus(tmp_path / "elan", "a.eaf", elan([ann, text]))
    with pytest.raises(StapesError, match=r"prepare\.tiers"):
        rows_of(tmp_path / "elan")
    assert said_in(tmp_path / "elan", tiers=("tx@*",)) == [(1.5, 2.25, "words")]


def test_subtitles_in_another_language_are_no_transcript(tmp_path):
    corpus(tmp_path, "a.en-GB.srt", SRT)
    corpus(tmp_path, "a.nl.srt", SRT.replace("fish", "vis"))
    with pytest.raises(StapesError, match=r"subtitles in en, nl.*prepare\.text\.language"):
        rows_of(tmp_path)
    assert [text[:3] for *_, text in said_in(tmp_path, text={"language": "nl"})][2:] == ["vis"]


def test_a_label_is_for_the_recording_beside_it(tmp_path):
    corpus(tmp_path / "ann", "a.srt", SRT)
    for draft in ("ann/old/talk.srt", "ann/talk.fr.vtt", "bob/talk.srt"):
        (tmp_path / draft).parent.mkdir(exist_ok=True)
        (tmp_path / draft).write_text(SRT.replace("1984", "wrong"))
    soundfile.write(tmp_path / "bob/other.wav", noise("other"), 16000)
    rows = rows_of(tmp_path)
    assert [row.text for row in rows if isinstance(row, Entry)][1:-1] == ["1984"]
    assert sum("no recording called" in getattr(row, "reason", "") for row in rows) == 3


def test_a_folder_of_plain_transcripts_is_not_upset_by_other_files(tmp_path):
    corpus(tmp_path, "a.txt", "all of it")
    for name in ("talk.en.srt", "talk.nl.srt", "whole.TextGrid", "speakers.parquet"):
        (tmp_path / name).write_text("anything")
    reading = find_source(str(tmp_path)).survey(PrepareSettings())
    assert [row.text for row in reading.rows] == ["all of it"] and len(reading.unread) == 4


def test_elans_times_count_from_its_own_recordings_origin(tmp_path):
    media = '<MEDIA_DESCRIPTOR MEDIA_URL="file:///{}" TIME_ORIGIN="{}"/>'.format
    header = f"<HEADER>{media('film.mp4', 4000)}{media('talk.wav', 250)}</HEADER><TIME_ORDER>"
    corpus(tmp_path, "a.eaf", LABELS["one.eaf"].replace("<TIME_ORDER>", header))
    assert [start for start, *_ in said_in(tmp_path)] == [0.5, 1.75, 2.75]


def test_speakers_who_begin_at_once_are_both_kept_and_an_unknown_tier_is_named(tmp_path):
    corpus(tmp_path, "a.TextGrid", grid({"A": [(0, 1, "next item [laughs]")], "B": [(0, 2, "no")]}))
    reading = find_source(str(tmp_path)).survey(PrepareSettings(tiers=("a", "B", "C")))
    assert len({row.id for row in reading.rows}) == 2 and "'C'" in reading.unread[0].reason


def test_a_plain_transcript_comes_first_and_one_label_file_is_read(tmp_path):
    corpus(tmp_path, "a.srt", SRT)
    corpus(tmp_path, "a.vtt", VTT)
    reading = find_source(str(tmp_path)).survey(PrepareSettings())
    assert [row.speaker for row in reading.rows] == ["Ann", "talk", "talk"]
    assert [each.where for each in reading.unread] == [str(tmp_path / "talk.srt")]
    corpus(tmp_path, "a.txt", "all of it")
    assert said_in(tmp_path) == [(0, None, "all of it")]


def test_an_stm_takes_each_side_of_a_call_and_names_a_missing_recording(tmp_path):
    file = corpus(
        tmp_path / "sph", "a.stm", "talk A x 0 1 yes\ntalk B y 1 2 no\nlost A z 0 1 a\n", 2
    )
    (tmp_path / "stm").mkdir()
    file.rename(tmp_path / "stm/all.stm")
    (tmp_path / "stm/more.stm").write_text("talk A x 2 3 { um / @ } so\n")
    first, second, third, lost = rows_of(tmp_path)
    assert (third.channel, third.text.split()) == (0, ["um", "so"])
    assert [(row.channel, row.speaker) for row in (first, second)] == [(0, "x"), (1, "y")]
    assert not isinstance(lost, Entry) and "no recording called lost" in lost.reason


def test_an_unknown_word_that_starts_a_line_of_stm_is_no_label():
    lines = [("", "a 1 x 0 1 <unk> yes"), ("", "a 1 x 1 2 <o> <unk> no")]
    assert [each.text.split() for each in read_stm(lines)["a", "1"]] == [
        ["<unk>", "yes"],
        ["<unk>", "no"],
    ]


def test_a_subfolder_of_timed_labels_is_read_beside_another_format(tmp_path):
    write_kaldi(tmp_path / "calls", spoken_rows(3))
    corpus(tmp_path / "talks", "a.srt", SRT)
    assert [row.start for row in rows_of(tmp_path)][3:] == [start for start, _, _ in SAID]


def test_parquet_shards_give_their_splits_and_each_row_its_own_audio(tmp_path, capsys):
    import pyarrow
    from pyarrow import parquet

    def row(number):
        soundfile.write(content := io.BytesIO(), noise(number), 16000, format="FLAC")
        audio = {"bytes": content.getvalue(), "path": "clip.flac"}
        origin = {"file": "/gone/long.flac", "begin_time": 1.0, "end_time": 2.0, "id": 7}
        return {"audio": audio, "sentence": f"row {number}", "gender": number % 2, **origin}

    shards = {"train-00000-of-00002": range(5), "train-00001-of-00002": range(5, 8)}
    shards |= {"validation-00000-of-00001-3fa9": [8, 9], "test-00000-of-00001": [10, 11]}
    (folder := tmp_path / "set/data").mkdir(parents=True)
    for name, numbers in shards.items():
        rows = [*map(row, numbers)]
        if "validation" in name:  # the bytes alone
            rows = [each | {"audio": each["audio"]["bytes"]} for each in rows]
        table = pyarrow.Table.from_pylist(rows)
        parquet.write_table(table, folder / f"{name}.parquet", row_group_size=2)
    splits, rejected = prepare(folder.parent, tmp_path / "data")
    assert [*map(len, splits.values())] == [8, 2, 2] and not rejected
    for utterance in by_id(splits).values():
        assert np.array_equal(read_clip(utterance.clip)[0], noise(utterance.text[4:]))
    (folder / "test-00000-of-00001.parquet").write_text(
        "version https://git-lfs.github.com/spec/v1"
    )
    assert stapes("prepare", "--source", folder, "--out", tmp_path / "data") == 1
    assert "test-00000-of-00001.parquet: is not a whole Parquet" in capsys.readouterr().err
