"""From tokens to text, in the subset of Python that TorchScript compiles.

A token's spelling is the text that it adds to a transcript. SentencePiece's byte fallback also has
tokens that are one byte of a character's UTF-8: their spelling is a tab and the byte in decimal.
No other spelling has a tab, since all white space is spelled as a plain space.
"""

import re


def spelling_of_text(text: str) -> str:
    return re.sub(r"\s", " ", text)


def spelling_of_byte(byte: int) -> str:
    return spelling_of_text(chr(byte)) if byte < 0x80 else f"\t{byte}"


def byte_of(spelling: str) -> int:
    """The byte, beyond ASCII, that a spelling stands for; 0 if it is text."""
    return int(spelling[1:]) if spelling.startswith("\t") else 0


def utf8_of(spelling: str) -> bytes:
    return bytes([byte]) if (byte := byte_of(spelling)) else spelling.encode()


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
    """Each stretch of text, and how many tokens spell it: one, or a character's bytes.

    As in SentencePiece, each byte that is no part of a character becomes U+FFFD.
    """
    parts: list[tuple[str, int]] = []
    position = 0
    while position < len(tokens):
        part = (spellings[tokens[position]], 1)
        if byte_of(part[0]) != 0:
            ahead = tokens[position : position + 4]
            part = _first_character([byte_of(spellings[token]) for token in ahead])
        parts.append(part)
        position += part[1]
    return parts


def _first_character(encoded: list[int]) -> tuple[str, int]:
    """The character with which these bytes begin, and its size. The first is beyond ASCII."""
    replacement, first = "\ufffd", encoded[0]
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
