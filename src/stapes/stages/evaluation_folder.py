"""The folder that `stapes evaluate --out` writes. It may hold the user's files as well."""

import os
import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from stapes.errors import StapesError
from stapes.io.files import read_json, replacing, write_json
from stapes.io.layout import audio_folder, hypothesis_file
from stapes.stages.outputs import GENERATED_AUDIO
from stapes.training.status import Status, run_named_by

VERSION = 1
METRICS, REFERENCES = "metrics.json", "references.jsonl"
UNFIT_FOR_NAME = re.compile(r"[^\w.+=-]")


def short_names(models: Sequence[str]) -> list[str]:
    """A different name for each model's files: `whisper-tiny`, or `rnnt` for `exp/rnnt/model`."""
    names: list[str] = []
    for model in models:
        path = Path(os.path.abspath(model))
        last = path.parent.name if path.name == "model" else path.name
        if run_named_by(path) == path:  # a run's folder is named by a digest
            last = Status.of(path).name or last
        name = stem = UNFIT_FOR_NAME.sub("_", last).lstrip(".") or "model"
        number = 1
        while name.lower() in map(str.lower, names):  # some file systems ignore case
            name = f"{stem}-{(number := number + 1)}"
        names.append(name)
    return names


def check_folder(out: Path, names: Sequence[str], overwrite: bool) -> None:
    """Raise StapesError if the results would replace a file that is no earlier evaluation's."""
    if out.exists() and not out.is_dir():
        raise StapesError(f"{out}: is a file. Name a folder to write to.")
    earlier = _earlier_files(out)
    own = METRICS, REFERENCES, *map(_hypotheses_of, names), *map(scores_file, names)
    for file in (out / name for name in own):
        if os.path.lexists(file) and file not in earlier and not overwrite:
            raise StapesError(
                f"{file}: is not from an earlier evaluation, and would be overwritten. Name "
                "another --out, or give --overwrite."
            )
    with replacing(out / ".writable") as probe:  # better found now than after the decoding
        probe.touch()
    (out / ".writable").unlink()


def publish(work: Path, out: Path, names: Sequence[str], result: Mapping[str, object]) -> None:
    """Replace an earlier evaluation in `out` with the one in `work`.

    `metrics.json` says which files are ours. So the old ones go before it is replaced, and the new
    ones come after: an interruption leaves no mixture of the two, and no file unclaimed.
    """
    for file in set(_earlier_files(out)) - {out / METRICS}:
        file.unlink(missing_ok=True)
    write_json(out / METRICS, result)
    for file in _files_of(work, names):
        with replacing(out / file.relative_to(work)) as scratch:
            shutil.move(file, scratch)


def scores_file(name: str) -> str:
    """The file with a language model's score of each sentence."""
    return f"{name}.scores.jsonl"


def _hypotheses_of(name: str) -> str:
    return hypothesis_file(name, "")


def _files_of(folder: Path, names: Sequence[str]) -> list[Path]:
    files = [folder / REFERENCES, *(folder / _hypotheses_of(name) for name in names)]
    for name in names:
        files += filter(Path.exists, [folder / scores_file(name)])
        files += (folder / audio_folder(name, "")).glob(GENERATED_AUDIO)
    return files


def _earlier_files(out: Path) -> list[Path]:
    """The files of the evaluation that `metrics.json` describes. None if it describes none."""
    try:
        result = read_json(
            out / METRICS, VERSION, {"source": str, "models?": list[dict[str, object]]}
        )
    except StapesError:
        return []
    names = [str(scores.get("name", "")) for scores in result.get("models", [result])]
    if not all(names) or any(name[0] == "." or UNFIT_FOR_NAME.search(name) for name in names):
        return []
    return [out / METRICS, *_files_of(out, names)]
