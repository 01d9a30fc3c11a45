"""A denoiser's corpora: pairs of clean and noisy audio, and long clean recordings."""

import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
from random_models import saved, speaking_bundle
from real_tasks import task_for

from helpers import by_id, noise, prepare, stapes
from stapes import evaluate
from stapes.audio.reading import read_clip
from stapes.corpus.manifest import read_split, read_summary, split_digests
from stapes.errors import StapesError

NO_TEXT = "prepare.untranscribed=true"
CUT = f"{NO_TEXT} prepare.cut_seconds=2"


def save(path, samples, rate=16000):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, rate)


def save_pair(clean, noisy, samples=16000):
    """Their SNR is 6 dB."""
    speech = noise(clean.name, samples)
    save(clean, speech)
    save(noisy, speech + noise(f"in {noisy.name}", samples) / 2)


@pytest.fixture
def voicebank(tmp_path):
    root = tmp_path / "voicebank"
    for name, speakers in (("trainset_28spk", (226, 227, 228)), ("testset", (232,))):
        (root / f"{name}_txt").mkdir(parents=True)
        for stem in (f"p{speaker}_00{number}" for speaker in speakers for number in (1, 2)):
            save_pair(*(root / f"{side}_{name}_wav/{stem}.wav" for side in ("clean", "noisy")))
            (root / f"{name}_txt/{stem}.txt").write_text(f"Please call {stem}.\n")
    return root


def test_voicebank_is_read_with_its_sets_speakers_and_transcripts(voicebank, tmp_path):
    splits, rejected = prepare(voicebank, tmp_path / "data", NO_TEXT)
    first = splits["test"][0]
    assert (first.id, first.speaker, first.text) == ("p232_001", "p232", "Please call p232_001.")
    assert first.audio == f"{voicebank}/clean_testset_wav/p232_001.wav"
    assert first.noisy == f"{voicebank}/noisy_testset_wav/p232_001.wav"
    assert len(by_id(splits)) == 8 and not rejected
    assert not read_summary(tmp_path / "data")["unread"]
    again, _ = prepare(tmp_path / "data", tmp_path / "again", NO_TEXT)
    assert again["test"] == splits["test"]


def test_the_clean_folders_can_still_be_chosen_alone(voicebank, tmp_path):
    chosen = "prepare.train=[clean_trainset_28spk_wav] prepare.test=[clean_testset_wav]"
    splits, _ = prepare(voicebank, tmp_path / "data", f"{NO_TEXT} {chosen}")
    assert [u.noisy for u in by_id(splits).values()] == [""] * 8


@pytest.mark.parametrize(
    ("clean", "noisy"),
    [
        ("clean/{split}/{n}.wav", "noisy/{split}/{n}.flac"),
        ("{split}/Clean/a/{n}.wav", "{split}/Noisy/a/{n}.wav"),
        ("{split}/clean/clean_fileid_{n}.wav", "{split}/noisy/book_snr5_fileid_{n}.wav"),
    ],
)
def test_other_layouts_of_folders_are_paired(tmp_path, clean, noisy):
    for n, split in enumerate(["train"] * 4 + ["test"]):
        save_pair(*(tmp_path / "in" / form.format(split=split, n=n) for form in (clean, noisy)))
    splits, _ = prepare(tmp_path / "in", tmp_path / "data", NO_TEXT)
    assert [u.noisy for u in splits["test"]] == [f"{tmp_path}/in/{noisy.format(split='test', n=4)}"]
    assert len(by_id(splits)) == 5


@pytest.mark.parametrize(
    ("header", "columns"),
    [
        ("noisy,clean,snr", ""),
        ("\ufeffNoisy path;Clean path;SNR", ""),
        ("noisy,audio,snr", ""),
        ("mix,ref,snr", "prepare.columns.noisy=mix prepare.columns.audio=ref"),
    ],
)
def test_a_table_may_give_one_clean_file_several_noisy_ones(tmp_path, header, columns):
    rows = [(f"{n}_{snr}.wav", f"{n}.wav", str(snr)) for n in range(6) for snr in (0, 5)]
    for noisy, clean, _ in rows:
        save_pair(tmp_path / clean, tmp_path / noisy)
    lines = [header, *map((";" if ";" in header else ",").join, rows)]
    (tmp_path / "pairs.csv").write_text("\r\n".join(lines))
    splits, rejected = prepare(tmp_path / "pairs.csv", tmp_path / "data", f"{NO_TEXT} {columns}")
    assert all(u.noisy == f"{tmp_path}/{key}.wav" for key, u in by_id(splits).items())
    assert not rejected and not {u.audio for u in splits["dev"]} & {u.audio for u in splits["test"]}
    trained, held_out = ({u.audio for u in splits[name]} for name in ("train", "test"))
    assert trained and held_out and not trained & held_out


def test_a_column_that_only_marks_noisy_rows_makes_no_pairs(tmp_path):
    for n in range(3):
        save(tmp_path / f"{n}.wav", noise(n))
    rows = "".join(f"{n}.wav,word {n},yes,no\n" for n in range(3))
    (tmp_path / "a.csv").write_text(f"audio,text,noisy,clean\n{rows}")
    splits, _ = prepare(tmp_path / "a.csv", tmp_path / "data")
    assert [u.noisy for u in by_id(splits).values()] == ["", "", ""]


def test_several_pairs_of_folders_are_all_read(tmp_path):
    for name in ("a/train/1", "a/train/2", "a/test/3", "b/train/4", "b/test/5"):
        corpus, _, file = name.partition("/")
        save_pair(*(tmp_path / f"in/{corpus}_{side}/{file}.wav" for side in ("clean", "noisy")))
    splits, _ = prepare(tmp_path / "in", tmp_path / "data", NO_TEXT)
    assert sorted(by_id(splits)) == [*"12345"] and len(splits["test"]) == 2


def test_a_noisy_folder_is_not_a_set_of_its_own(voicebank, tmp_path, capsys):
    both = "prepare.train=[clean_trainset_28spk_wav,noisy_trainset_28spk_wav]"
    assert stapes("prepare", "--source", voicebank, "--out", tmp_path, "--set", f"{NO_TEXT} {both}")
    assert "as one set of pairs. It has: testset_wav, trainset_28spk_wav" in capsys.readouterr().err


def test_broken_pairs_are_rejected_and_shifted_ones_noted(voicebank, tmp_path):
    noisy = voicebank / "noisy_trainset_28spk_wav"
    (noisy / "p226_001.wav").unlink()
    save(noisy / "p227_001.wav", noise("long", 24000))
    save(noisy / "p228_001.wav", np.roll(soundfile.read(noisy / "p228_001.wav")[0], 80))
    _, rejected = prepare(voicebank, tmp_path / "data", NO_TEXT)
    reasons = {row["id"]: row["reason"] for row in rejected}
    assert "no noisy copy" in reasons["p226_001"] and "not as long as" in reasons["p227_001"]
    finding = read_summary(tmp_path / "data")["findings"]["unlike_pair"]
    assert finding["count"] == 1 and finding["examples"][0].startswith("p228_001")


def test_other_noise_is_other_data(voicebank, tmp_path):
    prepare(voicebank, tmp_path / "before", NO_TEXT)
    save(voicebank / "noisy_testset_wav/p232_001.wav", noise("p232_001.wav", 16000) / 2)
    prepare(voicebank, tmp_path / "after", NO_TEXT)
    before, after = (split_digests(tmp_path / name, "test") for name in ("before", "after"))
    assert before["audio"] != after["audio"]


def test_pairs_move_with_their_project(voicebank, tmp_path):
    command = "prepare", "--source", voicebank, "--project", voicebank, "--set", NO_TEXT
    assert stapes(*command, "--out", voicebank / "exp/data") == 0
    moved = shutil.move(voicebank, tmp_path / "moved")
    assert read_split(moved / "exp/data", "test")[0].noisy.startswith(f"{moved}/noisy_testset")


@pytest.mark.parametrize("chance", [0, 1])
def test_training_takes_the_noisy_copy_and_augments_it_further(voicebank, tmp_path, chance):
    prepare(voicebank, tmp_path / "data", NO_TEXT)
    steady = f"augment.steady.chance={chance}" + chance * " augment.steady.level_db=[-10,-10]"
    task, _ = task_for(SimpleNamespace(data=tmp_path / "data"), steady, "denoiser")

    def snr(stream):
        batch = stream.load(stream.epoch_batches(0, 1)[0])
        return 20 * (batch.clean.std() / (batch.noisy - batch.clean).std()).log10().item()

    assert snr(task.dev) == pytest.approx(6, abs=0.2)
    assert snr(task.streams["main"]) < 0 if chance else abs(snr(task.streams["main"]) - 6) < 0.2


def test_clean_speech_alone_needs_an_augmentation(voicebank, tmp_path):
    prepare(voicebank / "clean_trainset_28spk_wav", tmp_path / "data", NO_TEXT)
    with pytest.raises(StapesError, match="needs something to remove"):
        task_for(SimpleNamespace(data=tmp_path / "data"), "augment.steady.chance=0", "denoiser")


def test_pairs_are_scored_from_their_own_noisy_audio(voicebank, tmp_path):
    model = saved(speaking_bundle("denoiser", "model.width=4"), tmp_path / "model")
    scores = evaluate(model, voicebank, splits="test")
    assert scores["utterances"] == 2 and scores["si_sdr_before"] == pytest.approx(6, abs=0.2)


def test_one_long_recording_is_cut_and_no_sample_is_lost(tmp_path):
    save(tmp_path / "in/book.flac", speech := noise("book", 16000 * 21))
    splits, rejected = prepare(tmp_path / "in", tmp_path / "data", f"{CUT} prepare.max_seconds=5")
    pieces = sorted(by_id(splits).values(), key=lambda piece: piece.start)
    assert all(splits.values()) and not rejected and max(u.duration for u in pieces) <= 2
    assert (np.concatenate([read_clip(piece.clip)[0] for piece in pieces]) == speech).all()


def test_long_pairs_are_cut_alike_unless_their_lengths_differ(tmp_path):
    for name in "ab":
        save_pair(tmp_path / f"in/clean/{name}.wav", tmp_path / f"in/noisy/{name}.wav", 160000)
    save(tmp_path / "in/noisy/b.wav", noise("b", 150000))
    splits, rejected = prepare(tmp_path / "in", tmp_path / "data", CUT)
    assert len(by_id(splits)) == 5 and [row["id"] for row in rejected] == ["b"]
    assert "unlike_pair" not in read_summary(tmp_path / "data")["findings"]


def test_transcribed_speech_is_not_cut(tmp_path, capsys):
    command = "prepare", "--source", tmp_path, "--out", tmp_path / "data"
    assert stapes(*command, "--set", "prepare.cut_seconds=5") == 1
    assert "stapes segment" in capsys.readouterr().err
