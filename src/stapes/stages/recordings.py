"""What `segment` and `label` share: from a folder of recordings to a manifest and its account."""

import logging
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

import orjson

from stapes.config.curation import MODEL_SETTINGS
from stapes.corpus.ids import fit_id, names_of_files
from stapes.curation.hearing import Heard, Hearings, UnusableModel
from stapes.errors import StapesError
from stapes.io.console import HEADLINE, duration_in_words, track
from stapes.io.files import write_json, write_json_lines
from stapes.io.layout import SEGMENTS
from stapes.io.shards import Shard
from stapes.io.stamps import remembering
from stapes.recipe import Recipe
from stapes.recipe.named import is_recipe, locate
from stapes.stages.overwriting import check_outputs, mark_as_result

log = logging.getLogger(__name__)

VERSION = 1
ACCOUNT, SUMMARY, HEARD = "account.jsonl", "summary.json", "heard"


class Stretch(TypedDict):
    """A line of the account: a part of a recording, and what became of it."""

    fate: str  # `kept`, or why not
    start: float
    end: float
    text: str
    words: int


class Summary(TypedDict):
    """The content of `summary.json`. The seconds and the words are by fate."""

    version: int
    recordings: int
    utterances: int
    seconds: dict[str, float]
    words: dict[str, int]
    failed: list[str]  # a message for each recording that could not be used


Cutter = Callable[[Heard], Iterable[Stretch]]


@dataclass
class Recordings:
    """Some recordings of a source, which is a folder or a file, and where their results go."""

    source: Path
    files: list[Path]
    out: Path
    overwrite: bool

    def cut(
        self,
        hearings: Hearings,
        cutter_for: Callable[[Path], Cutter],
        shard: Shard | None,
        marks: Mapping[str, str],
    ) -> Summary | None:
        """Transcribe each recording, cut it, and write the manifest, the account and the summary.

        Args:
            hearings: The model, and what it has heard already.
            cutter_for: Prepares to cut a recording. If it raises StapesError, that is not heard.
            shard: If given, only this share of the recordings is heard, and nothing is cut.
            marks: More fields for each line of the manifest.

        Raises:
            StapesError: At the end, if any recording could not be used. The rest are written.
        """
        if self.out.is_file():
            raise StapesError(f"{self.out}: is a file. Name a folder to write to.")
        files, outputs = self.files, [self.out / name for name in (SEGMENTS, ACCOUNT, SUMMARY)]
        check_outputs(outputs, files, self.overwrite)
        own = shard.pick(files) if shard else files
        summary = Summary(
            version=VERSION, recordings=len(files), utterances=0, seconds={}, words={}, failed=[]
        )
        with remembering(hearings.folder / ".digests", save=not shard) as memo:
            memo.keep_all()  # other stages may share the folder
            usable = []
            for file in track(own, len(own), "Transcribing"):
                try:
                    cutter_for(file)
                    usable.append((file, hearings.hear(file)))
                except UnusableModel:
                    raise
                except (StapesError, OSError) as error:
                    summary["failed"].append(str(StapesError.of(error)))
                    log.error("%s", summary["failed"][-1])
        if usable and not shard:
            rows = self._account(usable, cutter_for, summary)
            write_json_lines(self.out / ACCOUNT, rows)
            mark_as_result(self.out / ACCOUNT)
            write_json_lines(self.out / SEGMENTS, self._manifest(marks))
            mark_as_result(self.out / SEGMENTS)
            write_json(self.out / SUMMARY, summary)
            mark_as_result(self.out / SUMMARY)
            _tell(summary, self.out)
        if summary["failed"]:
            raise StapesError(
                f"{len(summary['failed'])} of {len(own)} recordings failed; see above."
            )
        if not (shard or summary["utterances"]):
            raise StapesError(
                f"nothing could be kept; {self.out / ACCOUNT} says why. Check that the model knows "
                "the language, and that any texts belong to their recordings."
            )
        return None if shard else summary

    def _names(self) -> dict[Path, str]:
        """Each recording's path in the source, so that one more recording renames no other."""
        root = self.source if self.source.is_dir() else self.source.parent
        names = {f: "-".join(f.relative_to(root).with_suffix("").parts) for f in self.files}
        uses = Counter(names.values())
        namesakes = names_of_files(str(file) for file in self.files if uses[names[file]] > 1)
        return {file: namesakes.get(str(file), name) for file, name in names.items()}

    def _account(
        self,
        usable: Iterable[tuple[Path, Heard]],
        cutter_for: Callable[[Path], Cutter],
        summary: Summary,
    ) -> Iterator[dict[str, object]]:
        """Yield every stretch of every recording, and count it in the summary."""
        names, seconds, words = self._names(), Counter[str](), Counter[str]()
        for file, heard in usable:
            name = fit_id(names[file])
            folders = file.parent.relative_to(self.source).parts if self.source.is_dir() else ()
            # Relative, so that the two folders can move together.
            audio = os.path.relpath(file.parent.resolve() / file.name, self.out.resolve())
            about = {"audio": audio, "speaker": folders[0] if folders else name}
            for stretch in cutter_for(file)(heard):
                seconds.update({stretch["fate"]: stretch["end"] - stretch["start"]})
                words[stretch["fate"]] += stretch["words"]
                summary["utterances"] += stretch["fate"] == "kept"
                yield {"id": f"{name}-{round(1000 * stretch['start']):08}", **about, **stretch}
        summary["seconds"] = {fate: round(total, 3) for fate, total in seconds.most_common()}
        summary["words"] = {fate: words[fate] for fate in summary["seconds"]}

    def _manifest(self, marks: Mapping[str, str]) -> Iterator[dict[str, object]]:
        with (self.out / ACCOUNT).open("rb") as lines:
            for row in map(orjson.loads, lines):
                if row["fate"] == "kept":
                    fields = ("id", "audio", "start", "end", "text", "speaker")
                    yield {**{name: row[name] for name in fields}, **marks}


def _tell(summary: Summary, out: Path) -> None:
    for fate, seconds in summary["seconds"].items():
        log.info("%-15s %10s %9d words", fate, duration_in_words(seconds), summary["words"][fate])
    kept, whole = summary["seconds"].get("kept", 0), sum(summary["seconds"].values())
    log.info(
        "Kept %s of %s, as %d utterances in %s.",
        *(duration_in_words(kept), duration_in_words(whole), summary["utterances"], out / SEGMENTS),
        extra=HEADLINE,
    )


def model_of(recipe: Recipe, stage: str) -> str:
    """The model of `segment`, `audit` or `label`. Raises StapesError if the recipe names none."""
    setting = MODEL_SETTINGS[stage]
    if not (model := getattr(getattr(recipe, stage), setting)):
        raise StapesError(f"there is no model. Give --model, or set {stage}.{setting}.")
    if is_recipe(model):
        locate(f"{stage}.{setting}", model)  # for its message
    return os.path.expanduser(model)
