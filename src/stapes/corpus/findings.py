"""Counting and logging the warnings about utterances that were not rejected."""

import logging
from collections.abc import Iterable

from stapes.corpus.manifest import Finding, Note

log = logging.getLogger(__name__)

EXAMPLES = 20  # how many are kept of each kind
# Each kind of finding, in words that complete "12 utterances ...".
MEANINGS = {
    "shortened": "end up to 0.1 s past their file, and were shortened to it",
    "clipped": "have clipped samples",
    "unlike_pair": "have a noisy copy that is unlike the clean speech, or shifted in time",
    "repeated": "repeat another's audio, or its text and translation",
    "empty": "have an empty transcript, which stands for no speech",
    "untranscribed": "have no transcript",
    "model_labelled": "are model-labelled, and so serve only for training",
    "not_in_lexicon": "have words that the lexicon lacks, which became <unk>",
    "unseen_characters": "of dev or test have characters that no training transcript has",
    "seen_speaker": "of dev or test are by speakers who are also in the training set",
    "held_out_text": "have a sentence of dev or test, so a model of text does not learn from them",
    "upsampled": "are upsampled to features.sample_rate, so their highest bins are empty",
    "unknown_tokens": "have text that the vocabulary cannot spell",
    "unaligned": "are too short for an auxiliary CTC loss, and train only the others",
    "not_validated": "of dev are too long for the model's window, so validation leaves them out",
    "left_out": "are left out of training",
}

# Only in the summaries that version 0.1 stored.
MEANINGS["overlapping"] = "of dev or test overlap a training segment of the same recording"
MEANINGS["in_more_text"] = "of dev or test are also in prepare.more_text"


class Findings:
    """A count and the first examples for each kind of warning in `MEANINGS`."""

    def __init__(self, notes: Iterable[Note] = ()) -> None:
        self.by_kind: dict[str, Finding] = {}
        for note in notes:
            self.add(note.kind, note.id, note.detail)

    def add(self, kind: str, key: str, detail: str) -> None:
        """Count one more utterance, whose id is `key`, under a kind of warning."""
        finding = self.by_kind.setdefault(kind, {"count": 0, "examples": []})
        finding["count"] += 1
        if finding["count"] <= EXAMPLES:
            finding["examples"].append(f"{key}: {detail}" if detail else key)

    def tell(self) -> None:
        """Log a warning for each kind, with its count and one example."""
        for kind, finding in self.by_kind.items():
            if kind == "untranscribed":  # the recipe asked for them
                continue
            log.warning(
                "%d utterances %s. One is %s",
                finding["count"],
                MEANINGS[kind],
                finding["examples"][0],
            )
