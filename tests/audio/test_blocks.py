import numpy as np
import pytest
import soundfile

from helpers import noise, spoken_rows
from stapes.audio.blocks import read_blocks, write_blocks
from stapes.audio.pauses import is_steady, split_at_pauses
from stapes.audio.reading import read_audio, resample
from stapes.audio.recording import Recording
from stapes.errors import StapesError


@pytest.mark.parametrize(("name", "rate"), [("a.wav", 16000), ("a.flac", 44100), ("a.mp3", 8000)])
def test_the_blocks_join_up_to_the_whole_file(tmp_path, name, rate):
    soundfile.write(tmp_path / name, noise(name, 300_000).reshape(-1, 2), rate)
    blocks = list(read_blocks(Recording(tmp_path / name), 16000))
    whole = resample(*read_audio(tmp_path / name), 16000)
    assert len(blocks) > 2 and np.abs(np.concatenate(blocks) - whole).max() < 1e-5


def test_a_failure_halfway_leaves_the_older_file(tmp_path):
    def failing():
        yield noise("a")
        raise StapesError("bad")

    file = tmp_path / "a.flac"
    assert write_blocks(file, [noise("b"), 9 * noise("c")], 16000) == 4
    for blocks, rate in (
        (failing(), 16000),
        ([], 16000),
        ([np.array([np.nan])], 16000),
        ([], 700000),
    ):
        with pytest.raises(StapesError):
            write_blocks(file, blocks, rate)
    assert [*tmp_path.iterdir()] == [file] and np.abs(read_audio(file)[0]).max() == pytest.approx(
        1, abs=1e-4
    )


def test_a_long_recording_is_cut_between_its_utterances():
    utterances = [np.pad(row[3], 2000) for row in spoken_rows(12)]
    whole, ends = np.concatenate(utterances), np.cumsum(list(map(len, utterances)))
    pieces = list(split_at_pauses(np.array_split(whole, 50), 16000, 5))
    assert (np.concatenate([piece.samples for piece in pieces]) == whole).all()
    assert len(pieces) > 4 and all(len(piece.samples) <= 5 * 16000 for piece in pieces)
    assert all(np.abs(ends - piece.start).min() < 3600 for piece in pieces[1:])
    assert not any(is_steady(own, 16000) for own in utterances)
    assert is_steady(noise("hiss"), 16000) and is_steady(np.zeros(9000), 16000)
