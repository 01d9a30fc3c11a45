from itertools import combinations
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from pysubs2 import SSAFile
from random_models import random_transducer
from torchaudio.functional import forced_align, merge_tokens

from stapes.recognition import alignment
from stapes.recognition.alignment import align_tokens
from stapes.recognition.heads import Heads, TransducerHead
from stapes.recognition.transcript import Transcript, Word, segments_of
from stapes.recognition.words import Emission, as_written, widened, words_of
from stapes.text.config import TextSettings
from stapes.text.spoken import spoken_words

BARE_CTC = Heads(torch.nn.Identity())


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("blank_id", [0, 3])
def test_ctc_alignment_is_torchaudios(seed, blank_id):
    torch.manual_seed(seed)
    logits, tokens = 2 * torch.randn(30, 4), torch.randint(1, 4, (9,))
    tokens -= (tokens <= blank_id).long()  # any id but the blank's
    path, scores = forced_align(logits.log_softmax(1)[None], tokens[None], blank=blank_id)
    spans = merge_tokens(path[0], scores[0], blank_id)
    theirs = [(span.token, span.start, span.end) for span in spans]
    ours = align_tokens(BARE_CTC, logits, tokens.tolist(), blank_id)
    assert [emission[:3] for emission in ours] == theirs
    assert [emission.probability for emission in ours] == pytest.approx(
        [scores[0, a:b].max().exp().item() for _, a, b in theirs]
    )


def test_a_text_far_longer_than_the_band_is_followed_across_a_silence():
    tokens = np.random.default_rng(0).integers(1, 20, 1500).tolist()
    frames = [3 * at + 900 * (at > 700) for at in range(len(tokens))]
    logits = torch.zeros(frames[-1] + 50, 20)
    logits[:, 0], logits[frames, tokens] = 5, 10
    assert [emission.first for emission in align_tokens(BARE_CTC, logits, tokens, 0)] == frames


def test_too_few_frames_have_no_alignment():
    assert align_tokens(BARE_CTC, torch.zeros(2, 3), [1, 1], 0) is None
    assert len(align_tokens(BARE_CTC, torch.zeros(3, 3), [1, 1], 0)) == 2


def test_a_transducers_alignment_is_the_best_of_all():
    model, tokens, hidden = random_transducer(), [3, 1, 3], torch.randn(7, 16)
    head = TransducerHead(model.to_joiner, model.predictor, model.activation, model.output)
    predicted = model.predictor.along(torch.tensor([tokens]))
    log_probs = model.join(model.to_joiner(hidden)[:, None], predicted).log_softmax(2)

    def score(frames):
        done = [sum(emitted < frame for emitted in frames) for frame in range(7)]
        return sum(log_probs[t, u, tokens[u] if t in frames else 0] for t, u in enumerate(done))

    best, found = (
        max(combinations(range(7), 3), key=score),
        align_tokens(Heads(transducer=head), hidden, tokens, 0),
    )
    assert tuple(emission.first for emission in found) == best
    assert found[1].probability == pytest.approx(log_probs[best[1], 1, 1].exp().item(), rel=1e-4)


def test_tokens_join_into_words():
    spellings = ["", " <unk> ", " go", "ne", " ", "好", "b"]
    emissions = [
        Emission(token, at, at + 1, 0.5) for at, token in enumerate([2, 3, 4, 6, 5, 5, 6, 1, 3])
    ]
    words = words_of(emissions, spellings, float)
    assert [word.text for word in words] == ["gone", "b", "好", "好", "b", "<unk>", "ne"]
    assert words[0] == Word("gone", 0, 2, 0.25)


def test_a_word_takes_the_sound_around_it_up_to_its_neighbour():
    loud = np.zeros(300, bool)
    loud[20:60] = loud[70:150] = True
    cores = [
        Word(text, at, at + 0.04, 1)
        for text, at in (("a", 0.5), ("b", 0.9), ("c", 1.26), ("d", 2.5))
    ]
    found = [(word.start, word.end) for word in widened(cores, loud, 0.01)]
    assert np.allclose(found, [(0.2, 0.6), (0.7, 1.1), (1.1, 1.5), (2.5, 2.54)])


@pytest.mark.parametrize("most_cells", [alignment.MOST_CELLS, 0])
def test_a_weak_model_gets_a_long_text_aligned(most_cells, monkeypatch):
    """It prefers the blank even where a token is, so its best state never leaves the start."""
    monkeypatch.setattr(alignment, "MOST_CELLS", most_cells)
    tokens = np.random.default_rng(0).integers(1, 20, 1200).tolist()
    frames = [3 * at for at in range(len(tokens))]
    logits = torch.zeros(frames[-1] + 2, 20)
    logits[:, 0], logits[frames, tokens] = 6, 4
    assert [emission.first for emission in align_tokens(BARE_CTC, logits, tokens, 0)] == frames


def test_thai_is_cut_into_words_and_its_subtitles_keep_their_limits_and_spaces():
    text = "วันนี้ฝนตกหนักมากน้ำท่วมถนนหน้าบ้านเราจึงไปตลาดไม่ได้ " * 2 + "ok"
    spellings = [text[at : at + 2] for at in range(0, len(text), 2)]
    emissions = [Emission(token, token, token + 1, 1) for token in range(len(spellings))]
    words = words_of(emissions, spellings, lambda frame: 0.2 * frame)
    assert {"ฝน", "ถนน", "ตลาด", "ok"} <= {word.text for word in words}
    [segment] = segments_of(words, text)
    assert segment.text == text
    cues = SSAFile.from_string(Transcript([segment], 12).as_srt())
    lines = [line for cue in cues for line in cue.plaintext.splitlines()]
    assert max(cue.duration for cue in cues) <= 6000 and max(map(len, lines)) <= 42
    assert all(line in text for line in lines)
    assert "".join(lines).replace(" ", "") == text.replace(" ", "")


@pytest.mark.parametrize(
    ("text", "language", "expected"),
    [
        ("Turn left 2 steps.", "", [("turn", 0, 1), ("left", 1, 2), ("2", 2, 3), ("steps", 3, 4)]),
        ("22 steps", "en", [("22", 0, 2), ("steps", 2, 3)]),
        ("2 steps", "nl", [("2", 0, 1), ("steps", 1, 2)]),
        ("turn Qx! left", "", [("turn", 0, 1), ("Qx", 1, 1), ("left", 1, 2)]),
    ],
)
def test_a_number_or_an_unknown_word_is_timed_as_it_is_written(text, language, expected):
    known = ["turn", "left", "steps", *(["twee"] if language == "nl" else ["two", "twenty"])]
    vocabulary = SimpleNamespace(
        unk_id=-1, encode=lambda text: [known.index(w) if w in known else -1 for w in text.split()]
    )
    transcript = spoken_words(text, TextSettings(language=language), vocabulary)
    spoken = " ".join(word.spoken for word in transcript).split()
    words = as_written([Word(w, at, at + 1, 1) for at, w in enumerate(spoken)], transcript)
    assert [(word.text, word.start, word.end) for word in words] == expected
    assert [word.confidence for word in words] == [word.text != "Qx" for word in words]
