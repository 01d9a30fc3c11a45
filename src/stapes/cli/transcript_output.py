"""What `transcribe` and `align` share: writing transcripts as text, JSON, SRT, WebVTT or CTM."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from stapes.cli.audio_files import names_folder, outputs_for, printable
from stapes.cli.options import add_overwrite
from stapes.errors import StapesError
from stapes.io.files import write_text
from stapes.recognition.transcript import Transcript
from stapes.stages.overwriting import check_outputs, mark_as_result

SUFFIXES = {"text": ".txt", "json": ".json", "srt": ".srt", "vtt": ".vtt", "ctm": ".ctm"}
FORMAT_BY_SUFFIX = {suffix: name for name, suffix in SUFFIXES.items()} | {".jsonl": "json"}


def add_formats(parser: ArgumentParser, default: str) -> None:
    """Add `--format`, with that default, and `--out` and `--overwrite`."""
    parser.add_argument(
        "--format",
        type=_formats,
        metavar="NAME,...",
        help=f"any of {', '.join(SUFFIXES)} (default: by the suffix of --out, or else {default})",
    )
    parser.add_argument(
        "--out",
        metavar="FILE_OR_DIR",
        help="a file, or a folder that gets a file for each recording and format (default: "
        "standard output)",
    )
    add_overwrite(parser)
    parser.set_defaults(default_format=default)


class TranscriptWriter:
    """Writes transcripts where `--out` says: to standard output, one file, or a folder.

    Call it with each recording's path and transcript, and then close it. Every output file is
    checked when it is created, so that no work is done in vain.

    Args:
        options: The command's options, with those of `add_formats`.
        files: The recordings, from `find_audio`.
        channels: Each recording's channels, if each channel gets a transcript of its own.
        other_inputs: Further files that must not be overwritten.
    """

    def __init__(
        self,
        options: Namespace,
        files: Mapping[str, Path],
        channels: Mapping[str, Sequence[int]] | None = None,
        other_inputs: Iterable[Path] = (),
    ) -> None:
        out = Path(options.out) if options.out is not None else None
        file_format = None  # stays None unless `--out` is one file
        if out and not names_folder(options.out):
            file_format = FORMAT_BY_SUFFIX.get(out.suffix.lower())
        self.names, self.is_by_channel = files, channels is not None
        self.formats: list[str] = options.format or [file_format or options.default_format]
        self.file = out if file_format else None
        self.pending: list[str] = []  # that file's text, which `close` writes
        self.outputs: dict[str, dict[str, Path]] = {}  # in a folder, by format and by label
        names = dict(files)
        if channels is not None:
            names = {
                _label(file, channel): name.with_stem(_label(name.stem, channel))
                for file, name in files.items()
                for channel in channels[file]
            }
        if out and not file_format:
            self.outputs = {name: outputs_for(names, out, SUFFIXES[name]) for name in self.formats}
        elif len(self.formats) > 1 or (len(names) > 1 and self.formats[0] in ("srt", "vtt")):
            raise StapesError("that needs several files. Name a folder with --out.")
        elif len(names) > 1 and out and out.suffix.lower() == ".json":
            raise StapesError(
                f"{out}: would get a line for each recording. End its name with .jsonl."
            )
        elif self.formats == ["ctm"]:
            outputs_for(files, Path(), ".ctm")  # CTM identifies recordings by their names
        in_folder = [file for outputs in self.outputs.values() for file in outputs.values()]
        inputs = [*files, options.model, *other_inputs]
        check_outputs([self.file] if self.file else in_folder, inputs, options.overwrite)

    def __call__(self, file: str, transcript: Transcript) -> None:
        label = _label(file, transcript.channel) if self.is_by_channel else file
        for name in self.formats:
            text = self._formatted(name, file, label, transcript)
            if self.outputs:
                _write(self.outputs[name][label], text)
            elif self.file:
                self.pending.append(text)
            else:
                print(text, end="", flush=True)

    def close(self) -> None:
        """If all transcripts go into one file, write it."""
        if self.file and self.pending:
            _write(self.file, "".join(self.pending))

    def _formatted(self, name: str, file: str, label: str, transcript: Transcript) -> str:
        match name:
            case "json":
                return transcript.as_json(printable(file))
            case "ctm":
                return transcript.as_ctm(printable(self.names[file].with_suffix("").as_posix()))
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
