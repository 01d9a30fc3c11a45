"""Each layout, made from the same few utterances."""

import gzip
import io
import json
import tarfile

import kaldiio
import lhotse
import numpy as np
import pytest
import soundfile

from helpers import by_id, noise, prepare, stapes, write_kaldi
from stapes.audio.reading import read_clip
from stapes.corpus.manifest import read_split

TEXTS = {"a1": 'he said "no", then left', "a2": "café; 你好", "b1": "$(reboot) <b>", "b2": "0012"}


def save(path, key):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, noise(key), 16000)
    return path


def lines(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{r if isinstance(r, str) else json.dumps(r)}\n" for r in rows))
    return path


def nemo(root):
    rows = [
        {"audio_filepath": str(save(root / f"{k}.wav", k)), "duration": 2, "text": t}
        for k, t in TEXTS.items()
    ]
    return lines(root / "manifest.json", rows)


def jasper(root):
    def files(key):
        save(root / f"wavs/{key}.wav", key)
        return [
            {"fname": "absent.wav", "speed": 0.9},
            {"fname": f"wavs/{key}.wav", "speed": 1, "duration": 2.0},
        ]

    items = [{"transcript": text, "files": files(key)} for key, text in TEXTS.items()]
    return lines(root / "librispeech-wav.json", [json.dumps(items, indent=2)])


def wenet(root):
    rows = [
        {"key": k, "wav": f"x/{save(root / f'x/{k}.flac', k).name}", "txt": t}
        for k, t in TEXTS.items()
    ]
    return lines(root / "data/all/data.list", rows)


def pack(path, members):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w") as tar:
        for name, content in members.items():
            (member := tarfile.TarInfo(name)).size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return path


def shards(root):
    for key, text in TEXTS.items():
        audio = save(root.parent / "scratch.wav", key).read_bytes()
        pack(root / f"shards/{key}.tar", {f"{key}.txt": text.encode(), f"{key}.wav": audio})
    return lines(root / "data.list", [f"shards/{key}.tar" for key in TEXTS])


def lhotse_manifests(root):
    recordings = lhotse.RecordingSet.from_recordings(
        lhotse.Recording.from_file(save(root / f"{k}.wav", k)) for k in TEXTS
    )
    supervisions = lhotse.SupervisionSet.from_segments(
        lhotse.SupervisionSegment(k, k, 0, 2, text=t) for k, t in TEXTS.items()
    )
    recordings.to_file(root / "mine_recordings_all.jsonl.gz")
    supervisions.to_file(root / "mine_supervisions_all.jsonl.gz")
    return root


def lhotse_cuts(root):
    manifests = sorted(lhotse_manifests(root).glob("*.gz"))
    lhotse.CutSet.from_manifests(*map(lhotse.load_manifest, manifests)).to_file(
        root / "cuts.jsonl.gz"
    )
    return root


def common_voice(root):
    header = "client_id\tpath\tsentence_id\tsentence\tup_votes"
    rows = [f"{k[0]}\t{save(root / f'clips/{k}.wav', k).name}\t7\t{t}\t2" for k, t in TEXTS.items()]
    for name, own in (
        ("train", rows[:2]),
        ("dev", rows[2:3]),
        ("test", rows[3:]),
        ("validated", rows),
    ):
        lines(root / f"{name}.tsv", [header, *own])
    lines(root / "invalidated.tsv", [header, "x\tabsent.mp3\t1\tno\t0"])
    return root


def aishell(root):
    for key, split in zip(TEXTS, ("train", "train", "dev", "test"), strict=True):
        save(root / f"data_aishell/wav/{split}/S{split}/{key}.wav", key)
    lines(
        root / "data_aishell/transcript/aishell_transcript_v0.8.txt", map(" ".join, TEXTS.items())
    )
    return root


def ljspeech(root):
    lines(
        root / "metadata.csv",
        [f"{save(root / f'wavs/{k}.wav', k).stem}|Raw|{t}" for k, t in TEXTS.items()],
    )
    return root


def sidecar(root):
    for key, text in TEXTS.items():
        lines(save(root / key[0] / f"{key}.WAV", key).with_suffix(".txt"), [text])
    lines(root / "a/README.txt", ["About"])
    return root


def our_own(root):
    prepare(shards(root / "first"), root / "data")
    return root / "data"


LAYOUTS = [nemo, jasper, wenet, shards, lhotse_manifests, lhotse_cuts, common_voice]
LAYOUTS += [aishell, ljspeech, sidecar, our_own]


def check_same(splits, rejected):
    found = by_id(splits)
    assert not rejected and {key: u.text for key, u in found.items()} == TEXTS
    for key, utterance in found.items():
        np.testing.assert_array_equal(read_clip(utterance.clip)[0], noise(key))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_layout_is_known_as_a_file_and_as_a_folder(tmp_path, layout):
    source = layout(tmp_path / "source")
    for path in {source, source.parent if source.is_file() else source}:
        check_same(*prepare(path, tmp_path / "out"))


@pytest.mark.parametrize("layout", [nemo, shards])
@pytest.mark.parametrize("kind", ["kaldi", "wenet", "wenet-shards", "nemo"])
def test_what_is_written_out_reads_back_the_same(tmp_path, layout, kind):
    before, _ = prepare(layout(tmp_path / "source"), tmp_path / "data")
    write = ("write", "--data", tmp_path / "data", "--format", kind, "--out", tmp_path / "written")
    assert stapes(*write) == 0
    after, rejected = prepare(tmp_path / "written", tmp_path / "again")
    check_same(after, rejected)
    assert [[u.id for u in s] for s in after.values()] == [
        [u.id for u in s] for s in before.values()
    ]
    assert stapes(*write) == 1  # it replaces nothing


def test_lhotse_reads_our_kaldi_folder_and_odd_names_stay_names(tmp_path):
    rows = []
    for n in range(6):
        soundfile.write(tmp_path / f"{n}; touch ran |", noise(n), 16000, format="WAV")
        rows.append(
            {
                "id": f"../{n}",
                "audio": f"{n}; touch ran |",
                "text": "a",
                "speaker": f"s{-n % 2}",
                "start": 0.5,
            }
        )
    prepare(lines(tmp_path / "list.jsonl", rows), tmp_path / "data")
    for kind in ("kaldi", "wenet-shards"):
        assert (
            stapes("write", "--data", tmp_path / "data", "--format", kind, "--out", tmp_path / kind)
            == 0
        )
    assert "|" not in (tmp_path / "kaldi/train/wav.scp").read_text()
    with tarfile.open(tmp_path / "wenet-shards/train/shards_000000000.tar") as tar:
        assert not any("/" in name for name in tar.getnames())

    pairs = [line.split() for line in (tmp_path / "kaldi/train/utt2spk").read_text().splitlines()]
    assert pairs == sorted(pairs) == sorted(pairs, key=lambda pair: pair[::-1])  # Kaldi's rule
    recordings, supervisions, _ = lhotse.load_kaldi_data_dir(tmp_path / "kaldi/train", 16000)
    assert len(supervisions) == len(read_split(tmp_path / "data", "train"))
    for one in supervisions:
        samples = recordings[one.recording_id].load_audio(offset=one.start, duration=one.duration)
        np.testing.assert_array_equal(samples[0], noise(one.id[-1])[8000:])


def test_a_wav_that_was_never_closed_is_written_anew_for_other_toolkits(tmp_path):
    source = write_kaldi(tmp_path / "source", [(n, n, "a", noise(n)) for n in "abcd"])
    for file in source.glob("wav/*"):
        file.write_bytes((content := file.read_bytes())[:40] + bytes(4) + content[44:])
    prepare(source, tmp_path / "data")
    assert stapes("write", f"--data={tmp_path}/data", "--format=kaldi", f"--out={tmp_path}/k") == 0
    key, path = (tmp_path / "k/train/wav.scp").read_text().splitlines()[0].split(maxsplit=1)
    np.testing.assert_array_equal(soundfile.read(path)[0], noise(key))


def test_sets_of_any_name_and_number(tmp_path, capsys):
    for name in ("read", "phone", "tune", "near", "far", "unused"):
        write_kaldi(tmp_path / "source" / name, [(name, name, "a", noise(name))])
    settings = "prepare.train=[read,phone] prepare.dev=[tune] prepare.test=[near,far/wav.scp]"
    splits, _ = prepare(tmp_path / "source", tmp_path / "out", settings)
    assert [[u.id for u in s] for s in splits.values()] == [
        ["read", "phone"],
        ["tune"],
        ["near", "far"],
    ]
    assert [u.subset for u in splits["test"]] == ["near", "far/wav.scp"]

    (tmp_path / "source/near").rename(tmp_path / "source/my_test_set")
    assert stapes("prepare", "--source", tmp_path / "source", "--out", tmp_path / "out") == 1
    assert "cannot tell which split 'far' is" in capsys.readouterr().err


def test_a_broken_manifest_of_a_split_is_not_passed_over(tmp_path, capsys):
    nemo(tmp_path / "source").rename(tmp_path / "source/train.json")
    lines(tmp_path / "source/test.csv", ["a1.wav,no header"])
    assert stapes("prepare", "--source", tmp_path / "source", "--out", tmp_path / "out") == 1
    assert "test.csv: has no header" in capsys.readouterr().err


def test_files_of_one_name_get_different_ids_and_bad_lines_are_listed(tmp_path):
    rows = [{"audio_filepath": str(save(tmp_path / f"{s}/x/1.wav", s)), "text": "a"} for s in "abc"]
    rows += [
        rows[0] | {"offset": 1, "duration": 0.5},
        rows[0] | {"offset": 1.5},
        rows[1] | {"offset": 1},
    ]
    bad = [
        '{"audio_filepath": ',
        '{"text": "a"}',
        "[" * 5000,
        json.dumps(rows[2] | {"duration": "long"}),
    ]
    splits, rejected = prepare(lines(tmp_path / "m.jsonl", rows + bad), tmp_path / "out")
    ids = {*by_id(splits), *(row["id"] for row in rejected if row["kind"] == "held_out")}
    assert {"c-x-1", "a-x-1", "a-x-1-00001000", "a-x-1-00001500"} < ids
    assert [row["where"][-2:] for row in rejected if row["kind"] == "fault"] == [
        ":7",
        ":8",
        ":9",
        "10",
    ]


def test_a_supervision_takes_its_own_channel_and_its_place_in_the_cut(tmp_path):
    soundfile.write(tmp_path / "call.wav", np.stack([noise(0), noise(1)], 1), 16000)
    [cut] = lhotse.CutSet.from_manifests(
        lhotse.RecordingSet.from_recordings([lhotse.Recording.from_file(tmp_path / "call.wav")]),
        lhotse.SupervisionSet.from_segments(
            lhotse.SupervisionSegment(f"u{n}", "call", 0.4 * n, 0.3, n % 2, "a")
            for n in range(1, 4)
        ),
    )
    lhotse.CutSet.from_cuts([cut.truncate(offset=0.25)]).to_file(tmp_path / "cuts.jsonl")
    for key, utterance in by_id(prepare(tmp_path / "cuts.jsonl", tmp_path / "out")[0]).items():
        n = int(key[1])
        np.testing.assert_array_equal(read_clip(utterance.clip)[0], noise(n % 2)[6400 * n :][:4800])


def test_a_shard_is_never_unpacked_and_a_cut_one_is_refused(tmp_path, capsys):
    audio = {
        key: save(tmp_path / "scratch.wav", key).read_bytes() for key in ("../../up", "/abs", "c")
    }
    members = {f"{k}.{s}": c for k in audio for s, c in (("txt", b"a"), ("wav", audio[k]))}
    shard = pack(tmp_path / "a/b/shard.tar", members | {"lonely.txt": b"a"})
    splits, rejected = prepare(shard, tmp_path / "out")
    assert by_id(splits).keys() == audio.keys() and [row["id"] for row in rejected] == ["lonely"]
    assert [path.name for path in tmp_path.rglob("*.wav")] == ["scratch.wav"]
    whole = shard.read_bytes()
    for content in (whole[:70000], whole[: 512 * 129], gzip.compress(whole)):
        shard.write_bytes(content)
        assert stapes("prepare", "--source", shard, "--out", tmp_path / "out") == 1
        assert "not a whole, uncompressed tar" in capsys.readouterr().err


@pytest.mark.timeout(20)
def test_what_passes_the_limits_is_refused_quickly(tmp_path, capsys):
    rows = nemo(tmp_path).read_text()
    good = json.loads(rows.splitlines()[0]) | {"id": "x"}
    huge = [good | {"text": "a" * 30000}, good | {"id": "y", "duration": 1e12}]
    _, rejected = prepare(lines(tmp_path / "m.jsonl", [rows, *huge]), tmp_path / "out")
    assert ["over 20000" in rejected[0]["reason"], "max_seconds" in rejected[1]["reason"]] == [
        True
    ] * 2
    for name, content, message in (
        (
            "line.jsonl.gz",
            gzip.compress(rows.encode() + b"a" * 10**8, 1),
            "line.jsonl.gz:5: the line",
        ),
        ("deep.json", b"[" * 10**6, "deep.json:1: not valid JSON"),
    ):
        (tmp_path / name).write_bytes(content)
        assert stapes("prepare", "--source", tmp_path / name, "--out", tmp_path / "out") == 1
        assert message in capsys.readouterr().err
    aliases = [f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]" for n in range(12)]
    recipe = lines(tmp_path / "r.yaml", ["a0: &a0 [1]", *aliases])
    assert stapes("check", "--source", tmp_path / "m.jsonl", "--recipe", recipe) == 1
    assert "its aliases repeat" in capsys.readouterr().err


def test_neural_sps_table_gives_features(tmp_path):
    matrices = {key: np.random.default_rng(n).normal(size=(50, 8)) for n, key in enumerate(TEXTS)}
    kaldiio.save_ark(str(tmp_path / "f.ark"), matrices, str(tmp_path / "f.scp"))
    places = dict(line.split() for line in (tmp_path / "f.scp").read_text().splitlines())
    header = "utt_id\tspeaker\tfeat_path\txlen\txdim\ttext\ttoken_id\tylen\tydim\tprev_utt"
    rows = [f"{k}\ts\t{places[k]}\t50\t8\t{t}\t4 5\t2\t9" for k, t in TEXTS.items()]
    splits, _ = prepare(lines(tmp_path / "all_wp.tsv", [header, *rows]), tmp_path / "data")
    assert {key: (u.text, u.duration) for key, u in by_id(splits).items()} == {
        k: (t, 0.5) for k, t in TEXTS.items()
    }
    features = ("features", "--data", tmp_path / "data", "--out", tmp_path / "features")
    assert stapes(*features) == 1
    assert stapes(*features, "--set", "features.speeds=[1] features.bins=8") == 0
    for key, matrix in kaldiio.load_scp(str(tmp_path / "features/train.scp")).items():
        np.testing.assert_allclose(matrix, matrices[key], rtol=1e-6)


def table(path, keys):
    rows = [
        f"{n},clips/{save(path.parent / f'clips/{k}.wav', k).name},a" for n, k in enumerate(keys)
    ]
    return lines(path, ["id,audio,text", *rows])


def test_sets_of_different_kinds_with_ids_of_their_own_are_all_read(tmp_path):
    table(tmp_path / "source/train.csv", "abc")
    table(tmp_path / "source/dev.txt", "d")
    table(tmp_path / "source/test/list.csv", "ef")
    (tmp_path / "source/test/clips/f.wav").rename(tmp_path / "source/clips/f.wav")
    splits, [missing] = prepare(
        tmp_path / "source", tmp_path / "out", "prepare.max_rejected_share=0.5"
    )
    assert [[u.id for u in s] for s in splits.values()] == [list("012"), ["dev.txt-0"], ["test-0"]]
    assert "test/clips/f.wav: no such" in missing["reason"]  # not the one further up


def test_a_split_column_counts_in_every_file(tmp_path, capsys):
    for part in "ab":
        save(tmp_path / f"source/{part}.wav", part)
        rows = [f"{part}.wav,x,{s}" for s in ("0,1,train", "1,1.2,test", "1.2,2,dev")]
        lines(tmp_path / f"source/part_{part}.csv", ["audio,text,from,to,split", *rows])
    lines(tmp_path / "source/speakers.csv", ["name,age"])
    splits, _ = prepare(tmp_path / "source", tmp_path / "out")
    assert [[u.start for u in split] for split in splits.values()] == [
        [0, 0],
        [1.2, 1.2],
        [1, 1],
    ]
    assert "speakers.csv: was not read" in capsys.readouterr().err


def test_text_without_audio_is_listed_wherever_it_lies(tmp_path):
    lines(sidecar(tmp_path / "source") / "c/lonely.txt", ["words"])
    assert [row["id"] for row in prepare(tmp_path / "source", tmp_path / "out")[1]] == ["lonely"]


def test_lhotses_resampled_cuts_are_read_and_its_perturbed_ones_are_not(tmp_path):
    from lhotse import CutSet, Recording, SupervisionSegment

    cuts = []
    for number in range(6):
        soundfile.write(file := tmp_path / f"{number}.wav", noise(number), 16000)
        cut = Recording.from_file(file).to_cut()
        cut.supervisions = [SupervisionSegment(cut.id, cut.id, 0.5, 1, text="yes")]
        cuts.append(cut.resample(8000) if number else cut.resample(8000).perturb_speed(1.1))
    CutSet.from_cuts(cuts).to_file(tmp_path / "cuts.jsonl.gz")
    splits, rejected = prepare(tmp_path / "cuts.jsonl.gz", tmp_path / "data")
    assert [(u.start, u.duration) for u in by_id(splits).values()] == [(0.5, 1)] * 5
    assert ["unperturbed" in row["reason"] for row in rejected] == [True]


def test_common_voices_spontaneous_speech(tmp_path):
    (audio := tmp_path / "sps-corpus/audios").mkdir(parents=True)
    rows = ["client_id\taudio_id\taudio_file\tduration_ms\tprompt\ttranscription\tlanguage\tsplit"]
    for number, split in enumerate(["train", "train", "dev", "test"]):
        soundfile.write(audio / f"{number}.mp3", noise(number), 16000)
        rows.append(f"c{number}\t{number}\t{number}.mp3\t2000\tWhy?\tso {number}\tScots\t{split}")
    (audio.parent / "ss-corpus-sco.tsv").write_text("\n".join(rows))
    splits, rejected = prepare(audio.parent, tmp_path / "data")
    texts = [[utterance.text for utterance in split] for split in splits.values()]
    assert texts == [["so 0", "so 1"], ["so 2"], ["so 3"]] and not rejected
