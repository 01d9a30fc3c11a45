"""A vocabulary from another toolkit's symbol table or SentencePiece model."""

import re
from pathlib import Path

from sentencepiece import SentencePieceProcessor

from stapes.errors import StapesError
from stapes.io.text_files import raw_lines
from stapes.text.config import TokenSettings
from stapes.text.pieces import read_piece_model
from stapes.text.vocabulary import SPACE, SPECIALS, Vocabulary

# Other toolkits' names for the special tokens and the space.
ALIASES = {"<blk>": "<blank>", "<eps>": "<blank>", "<UNK>": "<unk>", "<space>": SPACE}


def reuse_vocabulary(settings: TokenSettings) -> Vocabulary:
    """Build a vocabulary from the files that `settings.table` and `settings.pieces` name.

    The tokens keep their order, except that `<blank>` and `<unk>` move to the front.
    """
    model, tokens = None, []
    if settings.pieces:
        model = read_piece_model(Path(settings.pieces).expanduser(), "Name its whole .model file.")
        pieces = SentencePieceProcessor(model_proto=model)
        tokens = [pieces.id_to_piece(i) for i in range(len(pieces)) if not pieces.is_control(i)]
    if settings.table:
        tokens = _read_table(Path(settings.table).expanduser())
    if settings.type == "word":
        tokens = [t if t in SPECIALS or t.startswith(SPACE) else SPACE + t for t in tokens]
    ordered = [*SPECIALS, *(token for token in tokens if token not in SPECIALS)]
    return Vocabulary(settings.type, ordered, model)


def _read_table(path: Path) -> list[str]:
    by_id: dict[int, str] = {}
    seen = set()
    for line_number, line in raw_lines(path):
        if not line.strip():
            continue
        place, (*token, number) = f"{path}:{line_number}", line.split()
        if not token:  # the token may itself be a non-ASCII space, as in some Chinese tables
            token = re.findall(r"[^ \t\r\n]+", line)[:-1]
        if len(token) != 1 or not number.isdecimal() or len(number) > 9:
            raise StapesError(f"{place}: write each line as a token and its number.")
        name = ALIASES.get(token[0], token[0])
        if int(number) in by_id or name in seen:
            raise StapesError(f"{place}: '{token[0]}' or {number} is there twice. Keep one line.")
        by_id[int(number)] = name
        seen.add(name)
    if not by_id:
        raise StapesError(f"{path}: is empty. Write each line as a token and its number.")
    return [by_id[number] for number in sorted(by_id)]
