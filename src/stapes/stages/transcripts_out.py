"""The formats in which commands write what was said."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from stapes.errors import StapesError
from stapes.files import write_text
from stapes.recognition.transcript import Transcript
from stapes.stages.files_given import names_folder, outputs_for, printable
from stapes.stages.overwriting import add_overwrite, check_outputs, mark_as_result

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
        metavar="FILE_OR_DIR",
        help="a file, or a folder for one of each recording and format (default: standard output)",
    )
    add_overwrite(parser)
    parser.set_defaults(usual_format=default)


class Writer:
    """Making one checks every file that it will write, so that no work is done in vain."""

    def __init__(
        self,
        options: Namespace,
        given: Mapping[str, Path],
        channels: Mapping[str, Sequence[int]] | None = None,
        other_inputs: Iterable[Path] = (),
    ) -> None:
        """`channels` has those of each file, if each channel gets a transcript of its own."""
        out = Path(options.out) if options.out is not None else None
        named = NAMED.get(out.suffix.lower()) if out and not names_folder(options.out) else None
        self.given, self.apart = given, channels is not None
        self.formats: list[str] = options.format or [named or options.usual_format]
        self.file = out if named else None
        self.held: list[str] = []  # for that file
        self.outputs: dict[str, dict[str, Path]] = {}  # by format, then by label
        names = dict(given)
        if channels is not None:
            names = {
                _label(file, channel): name.with_stem(_label(name.stem, channel))
                for file, name in given.items()
                for channel in channels[file]
            }
        if out and not named:
            self.outputs = {name: outputs_for(names, out, SUFFIXES[name]) for name in self.formats}
        elif len(self.formats) > 1 or (len(names) > 1 and self.formats[0] in ("srt", "vtt")):
            raise StapesError("that needs several files. Name a folder with --out.")
        elif len(names) > 1 and out and out.suffix.lower() == ".json":
            raise StapesError(
                f"{out}: would get a line for each recording. End its name with .jsonl."
            )
        elif self.formats == ["ctm"]:
            outputs_for(given, Path(), ".ctm")  # no two may have the same name
        files = [file for outputs in self.outputs.values() for file in outputs.values()]
        inputs = [*given, options.model, *other_inputs]
        check_outputs([self.file] if self.file else files, inputs, options.overwrite)

    def __call__(self, file: str, transcript: Transcript) -> None:
        label = _label(file, transcript.channel) if self.apart else file
        for name in self.formats:
            text = self._formatted(name, file, label, transcript)
            if self.outputs:
                _write(self.outputs[name][label], text)
            elif self.file:
                self.held.append(text)
            else:
                print(text, end="", flush=True)

    def close(self) -> None:
        if self.file and self.held:
            _write(self.file, "".join(self.held))

    def _formatted(self, name: str, file: str, label: str, transcript: Transcript) -> str:
        match name:
            case "json":
                return transcript.as_json(printable(file))
            case "ctm":
                return transcript.as_ctm(printable(self.given[file].with_suffix("").as_posix()))
            case "srt":
                return transcript.as_srt()
            case "vtt":
                return transcript.as_vtt()
        line = f"{transcript.text}\n"
        return line if self.outputs else f"{printable(label)}\t{line}"


def _label(name: str, channel: int | None) -> str:
    return f"{name}-ch{channel}"


def _write(file: Path, text: str) -> None:
    write_text(file, text)
    mark_as_result(file)


def _formats(text: str) -> list[str]:
    if not set(names := text.lower().split(",")) <= SUFFIXES.keys():
        raise ArgumentTypeError(f"choose from {', '.join(SUFFIXES)}, with commas between them")
    return list(dict.fromkeys(names))
