"""python -m benchmarks.asterisk OUT.csv [ROOT]: Spanish telephone prompts with their English texts.

ROOT, by default /, has Debian's asterisk-core-sounds-en, -es and -es-wav.
"""

import csv
import gzip
import sys
from pathlib import Path


def prompts(root: Path, language: str) -> dict[str, str]:
    """Without the tones, whose texts are in brackets."""
    file = root / f"usr/share/doc/asterisk-core-sounds-{language}/core-sounds-{language}.txt.gz"
    lines = gzip.decompress(file.read_bytes()).decode("utf-8-sig").splitlines()
    pairs = (line.partition(":")[::2] for line in lines if not line.startswith(";"))
    return {name: text.strip() for name, text in pairs if text.strip() and not {*"[<("} & {*text}}


if __name__ == "__main__":
    root = Path(*sys.argv[2:3] or "/").absolute()
    english, sounds = prompts(root, "en"), root / "usr/share/asterisk/sounds/es_MX_f_Allison"
    with Path(sys.argv[1]).open("w", newline="", encoding="utf-8") as file:
        table = csv.writer(file)
        table.writerow(["id", "audio", "text", "translation"])
        for name, text in prompts(root, "es").items():
            if name in english and (audio := sounds / f"{name}.wav").exists():
                table.writerow([name, audio, text, english[name]])
