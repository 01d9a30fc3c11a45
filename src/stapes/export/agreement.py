"""What an export must agree with, and what is recorded of it."""

from collections.abc import Callable, Mapping, Sequence
from operator import eq
from pathlib import Path
from typing import NotRequired, TypedDict

from stapes.corpus.manifest import Utterance
from stapes.errors import StapesError
from stapes.export.runtimes import Runner
from stapes.export.standalone import Answer
from stapes.recognition.inputs import input_of
from stapes.scoring.alignment import Alignment

Texts = Mapping[str, str]  # by the utterance's id

# A runtime rounds its features otherwise, which may tip a near tie. So its text may differ in this
# share of the words, or in one. In int8 there are more such ties.
RUNTIME_TOLERANCE, RUNTIME_TOLERANCE_IN_INT8 = 0.01, 0.05
# A published model's features and search are the runtime's own, which tips more. The words that the
# bundle has wrong are the least sure, so this share of their number may differ besides.
# That holds only while its errors grow by no more than this share of the words, or by two.
UNSURE_SHARE, MOST_LOST = 0.5, 0.02


class Written(TypedDict):
    """A format's entry in export.json. Error rates are in percent, on the checked utterances."""

    path: str
    bytes: int
    differing: NotRequired[int]  # the checked utterances on which it differs from the bundle
    decode: NotRequired[dict[str, object]]  # TorchScript: its search
    methods: NotRequired[list[str]]  # TorchScript: its exported methods, besides `forward`
    error_rate: NotRequired[float]
    bundle_error_rate: NotRequired[float]  # with the export's search
    runtime: NotRequired[str]  # the one that it is for, with the version if that checked it
    is_checked_in_runtime: NotRequired[bool]
    delay_seconds: NotRequired[float]  # a stream's median, from a word's end to its text


def require_agreement(
    name: str,
    actual: Mapping[str, Answer],
    expected: Mapping[str, Answer],
    agree: Callable[[Answer, Answer], bool] = eq,
) -> None:
    """Raise StapesError unless the export `name` has the bundle's output for each utterance."""
    if wrong := [key for key in expected if not agree(actual[key], expected[key])]:
        first, example = wrong[0], ""
        if isinstance(expected[first], str | float):
            example = f": '{actual[first]}' for '{expected[first]}'"
        raise StapesError(
            f"{name} differs from the bundle on {len(wrong)} of {len(expected)} dev "
            f"utterances, such as {first}{example}. It was not kept. Use the bundle, and "
            "report this as a bug."
        )


class DevSample:
    """The dev utterances on which an ASR model's exports are accepted.

    Attributes:
        inputs: Each one's waveform; or if the corpus has no audio, its features (frames, bins).
        waveforms: Those of the inputs that are audio.
    """

    def __init__(self, utterances: Sequence[Utterance], rate: int, int8_tolerance: float) -> None:
        self.rate, self.int8_tolerance = rate, int8_tolerance
        self.references = {each.id: each.text for each in utterances}
        self.inputs = {each.id: input_of(each, rate) for each in utterances}
        self.waveforms = {key: each for key, each in self.inputs.items() if each.dim() == 1}

    def error_rate(self, texts: Texts) -> float:
        """The mixed error rate in percent: WER, with Chinese and Japanese counted by character."""
        errors, words = _errors_and_words(self.references, texts)
        return round(100 * errors / words, 4) if words else 0

    def scored(self, folder: Path, actual: Texts, expected: Texts) -> Written:
        """A folder's entry, from its texts and the bundle's. In int8 it must not be much worse."""
        expected = {key: expected[key] for key in actual}
        rate, bundle_rate = self.error_rate(actual), self.error_rate(expected)
        if folder.name.endswith("int8") and rate > bundle_rate + self.int8_tolerance:
            raise StapesError(
                f"in int8 the error rate on {len(actual)} dev utterances is {rate:.2f}, and the "
                f"bundle's {bundle_rate:.2f}, so it was not kept. Raise export.int8_tolerance to "
                f"accept that, or export.check_utterances to be surer, or leave out {folder.name}."
            )
        written = entry_of(folder)
        agreeing = sum(actual[key].split() == expected[key].split() for key in actual)
        written["differing"] = len(self.references) - agreeing  # with any that were too long
        written["error_rate"], written["bundle_error_rate"] = rate, bundle_rate
        return written

    def heard_in(self, runner: Runner, folder: Path) -> Texts:
        """What the lines on a folder's page transcribe. Empty without the runtime, or audio."""
        limit = runner.longest_seconds * self.rate
        arrays = {key: each.numpy() for key, each in self.waveforms.items() if len(each) <= limit}
        if not (arrays and runner.installed):
            return {}
        heard = runner.run(folder, [*arrays.values()], self.rate)
        return dict(zip(arrays, heard.results, strict=True))

    def require_near(
        self, runner: Runner, folder: Path, heard: Texts, expected: Texts, is_published: bool
    ) -> None:
        """Raise StapesError unless a runtime's texts are those expected, but for near ties."""
        # A runtime drops a byte that is no part of a character.
        expected = {key: expected[key].replace("\ufffd", "") for key in heard}
        heard = {key: text.replace("\ufffd", "") for key, text in heard.items()}
        errors, words = _errors_and_words(expected, heard)
        is_int8 = folder.name.endswith("int8")
        allowed = max(1, words * (RUNTIME_TOLERANCE_IN_INT8 if is_int8 else RUNTIME_TOLERANCE))
        if is_published:
            ours, theirs = (
                _errors_and_words(self.references, each)[0] for each in (expected, heard)
            )
            if theirs - ours <= max(2, MOST_LOST * words):
                allowed += UNSURE_SHARE * min(words, ours)
        if errors > allowed:
            worst = max(heard, key=lambda key: Alignment.of(expected[key], heard[key]).errors)
            raise StapesError(
                f"in {runner.installed}, {folder.name} differs in {errors} of {words} dev words, "
                f"as in {worst}: '{heard[worst]}' for '{expected[worst]}'. It was not kept. Use "
                "the bundle, and report this as a bug."
            )


def entry_of(folder: Path) -> Written:
    """The entry of a folder of which nothing has been measured but its size."""
    return Written(path=folder.name, bytes=sum(file.stat().st_size for file in folder.iterdir()))


def note_runtime(written: Written, runner: Runner, heard: Texts) -> None:
    """Add to an entry which runtime it is for, and whether it was checked there."""
    written["runtime"] = runner.installed if heard else runner.package
    written["is_checked_in_runtime"] = bool(heard)


def _errors_and_words(references: Texts, texts: Texts) -> tuple[int, int]:
    alignments = [Alignment.of(references[key], texts[key], "mixed") for key in texts]
    return sum(each.errors for each in alignments), sum(each.words for each in alignments)
