"""A Snakefile as blocks of lines: its rules, their directives, and Python's statements."""

import io
import re
import tokenize
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from stapes.errors import StapesError
from stapes.pipeline.upgrade.blocks import END, Block, join_lines, split_lines

LAYOUT = (tokenize.COMMENT, tokenize.NL, tokenize.INDENT, tokenize.DEDENT, tokenize.ENDMARKER)
ACTIONS = ("shell", "run", "script", "notebook", "wrapper")  # a rule has one, whichever it is
REPEATED = ("include", "configfile", "ruleorder", "localrules")  # a file may have many of each


class _Statement(NamedTuple):
    """A logical line, which lies in `lines[start:stop]`."""

    depth: int
    start: int
    stop: int
    words: list[str]


def parse_rules(text: str) -> Block:
    """A file of rules that `check_rules` accepts, as a block with a child for each statement."""
    lines, statements = split_lines(text), list(_statements(text))
    ending = Block(above=lines[statements[-1].stop if statements else 0 :])
    return Block(lines=lines, children=_blocks(statements, lines, 0) | {END: ending})


def check_rules(file: Path, text: str) -> None:
    """Raise StapesError unless the text can be split into statements."""
    try:
        list(_statements(text))
    except (tokenize.TokenError, SyntaxError) as error:
        line = error.lineno if isinstance(error, SyntaxError) else error.args[1][0]
        raise StapesError(
            f"{file}:{line}: cannot be read: {error.args[0]}. Mend it, then upgrade."
        ) from None


def code_of(lines: Sequence[str]) -> list[str]:
    """The tokens of whole statements, without comments, layout, or a choice of quotes."""
    words = [word for statement in _statements(join_lines(lines)) for word in statement.words]
    closers = [*words[1:], ")"]
    return [
        word.replace("'", '"')
        for word, following in zip(words, closers, strict=False)
        if not (word == "," and following in (")", "]", "}"))
    ]


def _statements(text: str) -> Iterator[_Statement]:
    depth, start, words = 0, 0, list[str]()
    for token in tokenize.generate_tokens(io.StringIO(text).readline):
        depth += (token.type == tokenize.INDENT) - (token.type == tokenize.DEDENT)
        if token.type == tokenize.NEWLINE and words:
            yield _Statement(depth, start, token.start[0], words)
            words = []
        elif token.type not in LAYOUT and token.string.strip():
            start = start if words else token.start[0] - 1
            words.append(token.string)


def _blocks(statements: list[_Statement], lines: list[str], start: int) -> dict[str, Block]:
    """The blocks of the outermost of these statements. `start` is where their comments start."""
    groups: list[list[_Statement]] = []
    for statement in statements:
        if groups and statement.depth > groups[-1][0].depth:
            groups[-1].append(statement)
        else:
            groups.append([statement])
    blocks: dict[str, Block] = {}
    for first, *inner in groups:
        head, stop = lines[first.start : first.stop], (inner[-1] if inner else first).stop
        name = _name(first.words)
        while name in blocks:
            name += " again"
        children = _blocks(inner, lines, first.stop)
        blocks[name] = Block(lines[start : first.start], lines[first.start : stop], children, head)
        start = stop
    return blocks


def _name(words: list[str]) -> str:
    """What a statement is known by when it has been edited, such as `rule train` or `threads`."""
    first, second = [*words, ""][:2]
    if first in ("rule", "checkpoint") and second.isidentifier():
        return f"rule {second}"
    if first.startswith('"""') and not second:
        return "docstring"
    if first in ACTIONS and second == ":":
        return ACTIONS[0]
    if second in (":", "=") and first not in REPEATED:
        return first
    code = " ".join(words).replace("'", '"').rstrip(" ,:")
    return re.sub(r" (?=[.,:()])|(?<=[.(]) ", "", code)
