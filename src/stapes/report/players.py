"""The audio that a page plays, in a folder beside it, so that sending the page sends no voice."""

import hashlib
import io
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

import soundfile

from stapes.audio.reading import Clip, read_clip, resample
from stapes.errors import StapesError
from stapes.files import replacing

RATES = (16000, 22050, 24000, 32000, 44100, 48000)  # that MP3 has, which every browser plays
LONGEST_SECONDS = 20
CLIPS = f"clip-{'[0-9a-f]' * 16}.mp3"


class ClipFolder:
    """A clip is named after its bytes, which tells it from any file of the user's in the folder."""

    def __init__(self, page: Path) -> None:
        self.path = page.with_name(f"{page.stem}_clips")
        self.clips: dict[str, bytes] = {}  # by name

    def add(self, clip: Clip | None) -> str:
        """Its address from the page. Empty if the audio has gone, or there were only features."""
        if clip is None:
            return ""
        seconds = min(clip.duration or LONGEST_SECONDS, LONGEST_SECONDS)
        try:
            samples, rate = read_clip(replace(clip, duration=seconds))
        except StapesError:
            return ""
        chosen = next((allowed for allowed in RATES if allowed >= rate), RATES[-1])
        samples = resample(samples, rate, chosen).clip(-1, 1)
        soundfile.write(file := io.BytesIO(), samples, chosen, format="MP3", compression_level=0.6)
        self.clips[name := _name_of(file.getvalue())] = file.getvalue()
        return quote(f"{self.path.name}/{name}")

    def serves(self, page: str) -> bool:
        """Whether the folder has the clips that a page's text names, and no others."""
        named = set(re.findall(r'<audio [^>]*/(clip-[0-9a-f]+\.mp3)"', page))
        return named == {file.name for file in self.path.glob(CLIPS)}

    def save(self) -> None:
        """Write the clips that were added, and remove those of an earlier page."""
        if self.clips and self.path.exists() and not self.path.is_dir():
            raise StapesError(f"{self.path}: is a file, where the page's clips go. Move it.")
        for name, content in self.clips.items():
            with replacing(self.path / name) as scratch:
                scratch.write_bytes(content)
        for file in self.path.glob(CLIPS):
            is_stale = file.name not in self.clips and file.is_file()
            if is_stale and file.name == _name_of(file.read_bytes()):
                file.unlink()
        with suppress(OSError):  # unless it is empty
            self.path.rmdir()


def _name_of(content: bytes) -> str:
    return f"clip-{hashlib.sha256(content).hexdigest()[:16]}.mp3"
