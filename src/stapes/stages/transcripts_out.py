"""The formats in which commands write what was said."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Mapping
from itertools import chain
from pathlib import Path

from stapes.errors import StapesError
from stapes.files import write_text
from stapes.recognition.transcript import Transcript
from stapes.stages.files_given import outputs_for

SUFFIXES = {"text": ".txt", "json": ".json", "srt": ".srt", "vtt": ".vtt", "ctm": ".ctm"}
NAMED = {suffix: name for name, suffix in SUFFIXES.items()} | {".jsonl": "json"}


def add_formats(parser: ArgumentParser, default: str) -> None:
    parser.add_argument(
        "--format",
        type=_formats,
        metavar="NAME,...",
        help=f"any of {', '.join(SUFFIXES)} (default: by the name in --out, or else {default})",
    )
    parser.add_argument(
        "--out",
        type=Path,
        metavar="FILE_OR_DIR",
        help="a file, or a folder for one of each recording and format (default: standard output)",
    )
    parser.add_argument(
        "--overwrite", action="store_true", help="replace files that lie beside their recordings"
    )
    parser.set_defaults(usual_format=default)


class Writer:
    def __init__(self, options: Namespace, given: Mapping[str, Path]) -> None:
        self.given, out = given, options.out
        named = NAMED.get(out.suffix.lower()) if out and not out.is_dir() else None
        self.formats: list[str] = options.format or [named or options.usual_format]
        self.file: Path | None = out if named else None
        self.held: list[str] = []  # for that file
        self.outputs = {}
        if out and not named:
            self.outputs = {name: outputs_for(given, out, SUFFIXES[name]) for name in self.formats}
        elif len(self.formats) > 1 or (len(given) > 1 and self.formats[0] in ("srt", "vtt")):
            raise StapesError("that needs several files. Name a folder with --out.")
        elif len(given) > 1 and out and out.suffix.lower() == ".json":
            raise StapesError(
                f"{out}: would get a line for each recording. End its name with .jsonl."
            )
        elif self.formats == ["ctm"]:
            outputs_for(given, Path(), ".ctm")  # no two may have the same name
        for file, output in chain(*(own.items() for own in self.outputs.values())):
            if (
                output.exists()
                and output.parent.samefile(Path(file).parent)
                and not options.overwrite
            ):
                raise StapesError(
                    f"{output}: may be the recording's own transcript. Name another --out, or give "
                    "--overwrite."
                )

    def __call__(self, file: str, transcript: Transcript) -> None:
        for name in self.formats:
            text = self._formatted(name, file, transcript)
            if self.outputs:
                write_text(self.outputs[name][file], text)
            elif self.file:
                self.held.append(text)
            else:
                print(text, end="", flush=True)

    def close(self) -> None:
        if self.file and self.held:
            write_text(self.file, "".join(self.held))

    def _formatted(self, name: str, file: str, transcript: Transcript) -> str:
        path = printable(file)
        match name:
            case "json":
                return transcript.as_json(path)
            case "ctm":
                return transcript.as_ctm(printable(self.given[file].with_suffix("").as_posix()))
            case "srt":
                return transcript.as_srt()
            case "vtt":
                return transcript.as_vtt()
        return f"{transcript.text}\n" if self.outputs else f"{path}\t{transcript.text}\n"


def printable(path: str) -> str:
    """A file's name may hold any bytes."""
    return path.encode(errors="surrogateescape").decode(errors="replace")


def _formats(text: str) -> list[str]:
    if not set(names := text.lower().split(",")) <= SUFFIXES.keys():
        raise ArgumentTypeError(f"choose from {', '.join(SUFFIXES)}, with commas between them")
    return list(dict.fromkeys(names))
