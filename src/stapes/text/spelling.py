"""Detokenisation: from token ids to text, in the subset of Python that TorchScript compiles.

A token's spelling is the text that it adds to a transcript, with a space wherever words part. With
SentencePiece's byte fallback, or with byte-level BPE, a token may hold only a part of a character's
UTF-8. Its spelling is then its bytes in decimal, each after a tab. No other spelling has a tab,
since all white space is spelled as a plain space.
"""

import re


def spelling_of_text(text: str) -> str:
    """The spelling of a token that stands for this text."""
    return re.sub(r"\s", " ", text)


def spelling_of_bytes(encoded: bytes) -> str:
    """The spelling of a token that stands for these bytes, which need not be valid UTF-8."""
    try:
        return spelling_of_text(encoded.decode())
    except UnicodeDecodeError:
        return "".join(f"\t{byte}" for byte in re.sub(rb"[\s\x1c-\x1f]", b" ", encoded))


def spelling_of_byte(byte: int) -> str:
    """The spelling of one of the 256 tokens of byte fallback."""
    return spelling_of_bytes(bytes([byte]))


def is_bytes(spelling: str) -> bool:
    """Whether a spelling lists bytes, because they are not whole characters."""
    return spelling.startswith("\t")


def utf8_of(spelling: str) -> bytes:
    """The bytes that a spelling adds to a transcript's UTF-8."""
    return bytes(_listed_bytes(spelling)) if is_bytes(spelling) else spelling.encode()


def spell(tokens: list[int], spellings: list[str]) -> str:
    """The text of the tokens, with one space between its words and none around them."""
    # TorchScript's split() with no argument cuts characters outside ASCII in half.
    parts = "".join([text for text, _ in spelled_parts(tokens, spellings)]).split(" ")
    words: list[str] = []
    for part in parts:
        if part != "":
            words.append(part)
    return " ".join(words)


def spelled_parts(tokens: list[int], spellings: list[str]) -> list[tuple[str, int]]:
    """Split the tokens into the shortest runs that spell whole characters.

    As in SentencePiece, each byte that is not part of a valid character becomes U+FFFD.

    Returns:
        Each run's text and its number of tokens, which is 1 unless they share a character.
    """
    parts: list[tuple[str, int]] = []
    position = 0
    while position < len(tokens):
        part = (spellings[tokens[position]], 1)
        if is_bytes(part[0]):
            part = _run_of_bytes(tokens, position, spellings)
        parts.append(part)
        position += part[1]
    return parts


def _listed_bytes(spelling: str) -> list[int]:
    return [int(number) for number in spelling[1:].split("\t")]


def _run_of_bytes(tokens: list[int], start: int, spellings: list[str]) -> tuple[str, int]:
    """Decode from `start` until a token and a character end together: the text, and the count."""
    text, end = "", start + 1
    pending = _listed_bytes(spellings[tokens[start]])
    while len(pending) > 0:
        ahead = pending[:4]  # no character has more bytes
        for token in tokens[end : end + 3]:
            if not is_bytes(spellings[token]):
                break
            ahead += _listed_bytes(spellings[token])
        character, size = _first_character(ahead)
        text += character
        while len(pending) < size:
            pending += _listed_bytes(spellings[tokens[end]])
            end += 1
        pending = pending[size:]
    return text, end - start


def _first_character(encoded: list[int]) -> tuple[str, int]:
    """The character with which these UTF-8 bytes begin, and how many of them it takes."""
    replacement, first = "\ufffd", encoded[0]
    if first < 0x80:
        return chr(first), 1
    size = 2 if first < 0xE0 else 3 if first < 0xF0 else 4
    if first < 0xC0 or first > 0xF4 or len(encoded) < size:
        return replacement, 1
    code = first & (0x7F >> size)
    for byte in encoded[1:size]:
        if byte >> 6 != 0b10:
            return replacement, 1
        code = (code << 6) | (byte & 0x3F)
    is_overlong = code < [0x80, 0x800, 0x10000][size - 2]
    is_surrogate = code >= 0xD800 and code <= 0xDFFF
    if is_overlong or is_surrogate or code > 0x10FFFF:
        return replacement, 1
    if _is_white_space(code):
        return " ", size
    if len(replacement) > 1:  # in TorchScript, whose strings are UTF-8 and whose chr gives a byte
        return "".join([chr(byte) for byte in encoded[:size]]), size
    return chr(code), size


def _is_white_space(code: int) -> bool:
    """Python's `str.isspace` beyond ASCII, which TorchScript's does not know."""
    others = [0x85, 0xA0, 0x1680, 0x2028, 0x2029, 0x202F, 0x205F, 0x3000]
    return code in others or (code >= 0x2000 and code <= 0x200A)
