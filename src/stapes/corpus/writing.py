"""Writing a prepared corpus in the layouts of Kaldi, WeNet and NeMo."""

import io
import os
import tarfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import soundfile

from stapes.audio.reading import read_clip
from stapes.corpus.inspection import OVERSHOOT_SECONDS
from stapes.corpus.manifest import Utterance
from stapes.errors import StapesError
from stapes.io.files import write_json_lines, write_lines

SHARD_SIZE = 1000  # utterances, as in WeNet
OPTIONAL_TABLES = {
    "translation": "translation",
    "utt2accent": "accent",
    "utt2teacher": "labelled_by_model",
}


class Target:
    """The output folder for one split.

    Args:
        scratch: Where the files are written. It is created here.
        final: Where the folder will be once it is complete. The listings use this path.
    """

    def __init__(self, scratch: Path, final: Path) -> None:
        self.scratch, self.final = scratch, Path(os.path.abspath(final))
        scratch.mkdir()

    def plain(self, utterances: Sequence[Utterance], wav_only: bool = False) -> Iterator[Utterance]:
        """Yield each utterance with a mono audio file that other toolkits can open.

        Where the original is not such a file, a WAV copy is written. With `wav_only`, only 16-bit
        WAV counts as one; otherwise FLAC does too.
        """
        for number, utterance in enumerate(utterances):
            if _is_plain(utterance, wav_only):
                yield utterance
                continue
            name = f"audio/{number:09}.wav"  # an id may be anything, such as a path
            (self.scratch / "audio").mkdir(exist_ok=True)
            (self.scratch / name).write_bytes(_wav(utterance))
            yield replace(utterance, audio=str(self.final / name), start=0.0)


def write_kaldi(utterances: Sequence[Utterance], target: Target) -> None:
    """Write a Kaldi data directory. Ids get a speaker prefix if Kaldi's sorting needs it."""
    features = all(utterance.matrix is not None for utterance in utterances)
    rows = list(utterances if features else target.plain(utterances, wav_only=True))
    rows.sort(key=lambda u: u.id)
    if [u.speaker for u in rows] != sorted(u.speaker for u in rows):
        rows = sorted((replace(u, id=f"{u.speaker}-{u.id}") for u in rows), key=lambda u: u.id)
    by_speaker = defaultdict(list)
    for row in rows:
        by_speaker[row.speaker].append(row.id)
    tables = {
        "text": [f"{u.id} {u.text}".rstrip() for u in rows],
        "utt2spk": [f"{u.id} {u.speaker}" for u in rows],
        "spk2utt": [" ".join([speaker, *ids]) for speaker, ids in sorted(by_speaker.items())],
        "utt2dur": [f"{u.id} {u.duration:.7f}" for u in rows],
    }
    for name, field in OPTIONAL_TABLES.items():
        if lines := [f"{u.id} {getattr(u, field)}" for u in rows if getattr(u, field)]:
            tables[name] = lines
    if features:
        tables["feats.scp"] = [f"{u.id} {u.audio}:{u.matrix}" for u in rows]
    else:
        recordings = {u.audio: u.id for u in reversed(rows)}  # each named for its first utterance
        tables["wav.scp"] = sorted(f"{key} {audio}" for audio, key in recordings.items())
        tables["segments"] = [
            f"{u.id} {recordings[u.audio]} {u.start:.7f} {u.start + u.duration:.7f}" for u in rows
        ]
    for name, lines in tables.items():
        write_lines(target.scratch / name, lines)


def write_wenet(utterances: Sequence[Utterance], target: Target) -> None:
    """Write WeNet's `data.list`, in its raw format."""
    rows = (
        {"key": u.id, "wav": u.audio, "txt": u.text, "speaker": u.speaker}
        | {"start": u.start, "end": u.start + u.duration}
        | _mark(u)
        for u in target.plain(utterances)
    )
    write_json_lines(target.scratch / "data.list", rows)


def write_nemo(utterances: Sequence[Utterance], target: Target) -> None:
    """Write NeMo's `manifest.json`."""
    rows = (
        {"audio_filepath": u.audio, "offset": u.start, "duration": u.duration, "text": u.text}
        | {"id": u.id, "speaker": u.speaker}
        | _mark(u)
        for u in target.plain(utterances)
    )
    write_json_lines(target.scratch / "manifest.json", rows)


def write_shards(utterances: Sequence[Utterance], target: Target) -> None:
    """Write WeNet's tar shards, and a `data.list` that names them."""
    names: list[str] = []
    for start in range(0, len(utterances), SHARD_SIZE):
        names.append(f"shards_{len(names):09}.tar")
        with tarfile.open(target.scratch / names[-1], "w") as tar:
            for utterance in utterances[start : start + SHARD_SIZE]:
                # Escaped, so that no member would leave the folder that it is unpacked in.
                key = utterance.id.replace("%", "%25").replace("/", "%2F").replace("\\", "%5C")
                for suffix, content in (("txt", utterance.text.encode()), ("wav", _wav(utterance))):
                    member = tarfile.TarInfo(f"{key}.{suffix}")
                    member.size = len(content)
                    tar.addfile(member, io.BytesIO(content))
    write_lines(target.scratch / "data.list", (str(target.final / name) for name in names))


WRITERS: dict[str, Callable[[Sequence[Utterance], Target], None]] = {
    "kaldi": write_kaldi,
    "wenet": write_wenet,
    "wenet-shards": write_shards,
    "nemo": write_nemo,
}


def _mark(utterance: Utterance) -> dict[str, str]:
    teacher = utterance.labelled_by_model
    return {"labelled_by_model": teacher} if teacher else {}


def _is_plain(utterance: Utterance, wav_only: bool) -> bool:
    # To Kaldi, a name that ends with a bar is a command, and a line break starts another row.
    suffixes = (".wav",) if wav_only else (".wav", ".flac")
    path = utterance.audio
    if utterance.member or not (path.lower().endswith(suffixes) and path.isprintable()):
        return False
    try:
        info = soundfile.info(path)
    except soundfile.LibsndfileError:
        return False
    if info.duration < utterance.start + utterance.duration - OVERSHOOT_SECONDS:
        return False  # its header was never closed, or another file is joined to it
    return info.channels == 1 and (not wav_only or (info.format, info.subtype) == ("WAV", "PCM_16"))


def _wav(utterance: Utterance) -> bytes:
    if utterance.matrix is not None:
        raise StapesError(
            f"{utterance.id}: has features and no audio. Only --format kaldi takes those."
        )
    samples, rate = read_clip(utterance.clip)
    pcm = (samples * 32768).round().clip(-32768, 32767).astype("int16")
    soundfile.write(stream := io.BytesIO(), pcm, rate, format="WAV")
    return stream.getvalue()
