"""The `command |` entries of a Kaldi wav.scp. Each is run once, and its output kept as a file."""

import os
import signal
import struct
import subprocess
import tempfile
from pathlib import Path

from stapes.audio.containers import PLACEHOLDER
from stapes.errors import StapesError
from stapes.io.files import write_named_by_content

LIMIT_SECONDS = 600
LIMIT_BYTES = 1 << 32  # a wav file holds no more


def capture(command: str, folder: Path) -> Path:
    """Run a shell command in the working directory, and return the file that holds its output.

    The file is in `folder`, and is named after its content.

    Raises:
        StapesError: The command failed or took too long.
    """
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        # Without pipefail, a first program that fails would leave a second's partial output.
        script = f"ulimit -f {LIMIT_BYTES // 1024}; {command}"
        with subprocess.Popen(
            ["bash", "-o", "pipefail", "-c", script],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=errors,
            start_new_session=True,
        ) as shell:
            try:
                status = shell.wait(LIMIT_SECONDS)
            except subprocess.TimeoutExpired:
                os.killpg(shell.pid, signal.SIGKILL)
                raise StapesError(f"`{command}` took over {LIMIT_SECONDS} s. Mend it.") from None
        if status:
            errors.seek(max(0, errors.seek(0, os.SEEK_END) - 500))
            stderr_tail = " ".join(errors.read().decode(errors="replace").split()) or "nothing"
            raise StapesError(
                f"`{command}` exited with status {status}, and said: {stderr_tail}. Mend it."
            )
        output.seek(0)
        content = bytearray(output.read())
    _mend_lengths(content)
    return write_named_by_content(folder, content, ".wav")


def _mend_lengths(content: bytearray) -> None:
    """Correct the lengths in the header of a wav file that was written to a pipe.

    The header is written before the length is known, and a pipe cannot seek back to it. So it holds
    a placeholder, or an estimate that is within 10% and 0.2 s, as for a decoded mp3. Any other
    length is left as it is, since it shows that the file is truncated.
    """
    position, bytes_per_second = 12, 0
    while content[:4] == b"RIFF" and position + 8 <= len(content):
        name, size = struct.unpack_from("<4sI", content, position)
        if name == b"fmt ":
            bytes_per_second = int.from_bytes(content[position + 16 : position + 20], "little")
        elif name == b"data":
            present = len(content) - position - 8
            is_estimate = 0 < size - present <= min(bytes_per_second / 5, size / 10)
            if is_estimate or not 0 < size < PLACEHOLDER:
                struct.pack_into("<I", content, position + 4, present)
                struct.pack_into("<I", content, 4, len(content) - 8)
            return
        position += 8 + size + size % 2
