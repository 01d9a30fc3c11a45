"""The audio clips that a report plays.

They are in a folder beside the page, so that sharing the page does not share anyone's voice.
"""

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
from stapes.io.files import replacing

# Clips are MP3, which every browser plays. These are the sample rates that it allows, in Hz.
MP3_RATES = (16000, 22050, 24000, 32000, 44100, 48000)
MAX_SECONDS = 20
CLIP_PATTERN = f"clip-{'[0-9a-f]' * 16}.mp3"


class ClipFolder:
    """The folder of clips for one page, such as `report_clips/` for `report.html`.

    Each clip is named after a hash of its bytes, so it cannot be mistaken for a user's own file.
    """

    def __init__(self, page: Path) -> None:
        self.path = page.with_name(f"{page.stem}_clips")
        self.clips: dict[str, bytes] = {}  # by file name

    def add(self, clip: Clip | None) -> str:
        """Encode the start of a clip as MP3, and keep it for `save`.

        Returns:
            Its URL relative to the page, or "" if `clip` is None or its audio cannot be read.
        """
        if clip is None:
            return ""
        seconds = min(clip.duration or MAX_SECONDS, MAX_SECONDS)
        try:
            samples, rate = read_clip(replace(clip, duration=seconds))
        except StapesError:
            return ""
        mp3_rate = next((allowed for allowed in MP3_RATES if allowed >= rate), MP3_RATES[-1])
        samples = resample(samples, rate, mp3_rate).clip(-1, 1)
        soundfile.write(
            file := io.BytesIO(), samples, mp3_rate, format="MP3", compression_level=0.6
        )
        self.clips[name := _name_of(file.getvalue())] = file.getvalue()
        return quote(f"{self.path.name}/{name}")

    def serves(self, page: str) -> bool:
        """Whether the folder holds exactly the clips that the HTML text `page` refers to."""
        named = set(re.findall(r'<audio [^>]*/(clip-[0-9a-f]+\.mp3)"', page))
        return named == {file.name for file in self.path.glob(CLIP_PATTERN)}

    def save(self) -> None:
        """Write the clips that were added, and remove those of an earlier page."""
        if self.clips and self.path.exists() and not self.path.is_dir():
            raise StapesError(f"{self.path}: is a file, where the page's clips go. Move it.")
        for name, content in self.clips.items():
            with replacing(self.path / name) as scratch:
                scratch.write_bytes(content)
        for file in self.path.glob(CLIP_PATTERN):
            is_stale = file.name not in self.clips and file.is_file()
            if is_stale and file.name == _name_of(file.read_bytes()):
                file.unlink()
        with suppress(OSError):  # it is removed only if it is empty
            self.path.rmdir()


def _name_of(content: bytes) -> str:
    return f"clip-{hashlib.sha256(content).hexdigest()[:16]}.mp3"
