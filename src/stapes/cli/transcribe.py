"""Speech recognition (ASR) for recordings of any length. By default it prints a line for each: its
path, a tab, and its transcript."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from contextlib import closing

from stapes.audio.recording import Recording, truncation
from stapes.cli.audio_files import each_file, find_audio
from stapes.cli.options import add_asr_model, add_overrides, seconds
from stapes.cli.transcript_output import TranscriptWriter, add_formats
from stapes.errors import StapesError
from stapes.stages.model_settings import language_and_decode_changes


def add_arguments(parser: ArgumentParser) -> None:
    add_asr_model(parser, "an ASR model's bundle, an export, an unfinished run's folder")
    parser.add_argument("audio", nargs="+", help="files or folders, at any sample rate")
    add_formats(parser, "text")
    parser.add_argument(
        "--max-seconds",
        type=seconds,
        metavar="N",
        help="segment longer audio at its pauses (default: the longest training utterance, "
        "within 5 to 30)",
    )
    parser.add_argument(
        "--no-vad",
        action="store_true",
        help="also transcribe what the voice activity detector takes for no speech, such as song",
    )
    parser.add_argument(
        "--channel",
        type=_channel,
        metavar="N|each",
        help="use only this channel, from 0, or transcribe each separately (default: the mix of "
        "all)",
    )
    add_overrides(parser, "decode settings, such as decode.beam=4, or prepare.text.language")


def run(options: Namespace) -> None:
    language, changes = language_and_decode_changes(options.set)
    files = find_audio(options.audio)
    channels = {file: _channels_of(file) for file in files} if options.channel == "each" else None
    writer = TranscriptWriter(options, files, channels)

    from stapes.inference.loading import load

    transcriber = load(options.model, language=language, **changes)
    transcriber.max_seconds = options.max_seconds or transcriber.max_seconds
    transcriber.vad = not options.no_vad
    needs_times = writer.formats != ["text"]
    if needs_times and transcriber.why_no_word_times:
        raise StapesError(f"{options.model}: {transcriber.why_no_word_times}")

    def transcribe(file: str) -> None:
        for channel in channels[file] if channels else [options.channel]:
            transcript = transcriber.transcribe(file, times=needs_times, channel=channel)
            writer(file, transcript)
        if transcript.truncated:
            raise truncation(file)

    with closing(writer):
        each_file(files, transcribe)


def _channels_of(file: str) -> range:
    try:
        return range(Recording(file).channels)
    except StapesError:  # transcribing the file will report it
        return range(1)


def _channel(text: str) -> int | str:
    if text != "each" and not text.isdecimal():
        raise ArgumentTypeError("give a number from 0, or each")
    return text if text == "each" else int(text)
