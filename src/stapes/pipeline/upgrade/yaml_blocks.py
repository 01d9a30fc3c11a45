"""YAML as blocks of lines, so that merged values can be written as the user and we wrote them."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from stapes.config.assignments import Tree
from stapes.errors import StapesError
from stapes.io.text_files import read_text
from stapes.io.yaml import Document, YAMLError, dump_yaml, parse_document, parse_yaml
from stapes.pipeline.upgrade.blocks import (
    END,
    MISSING,
    Block,
    indent_of,
    join_lines,
    split_lines,
    with_comments,
)


def read_mapping(file: Path) -> Tree:
    """The keys of a YAML file. Raises StapesError if it has something else, or is not valid."""
    try:
        tree = parse_yaml(read_text(file))
    except YAMLError as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", error)
        place = f"{file}:{mark.line + 1}" if mark else file
        raise StapesError(f"{place}: not valid YAML: {problem}. Mend it, then upgrade.") from None
    if not isinstance(tree, dict | None):
        raise StapesError(f"{file}:1: expected 'key: value' lines. Mend it, then upgrade.")
    return tree or {}


def parse_mapping(text: str) -> Tree:
    """The keys of a valid YAML text."""
    return as_mapping(parse_yaml(text))


def as_mapping(value: object) -> Tree:
    """The value if it is a mapping, or else an empty one."""
    return value if isinstance(value, dict) else {}


def reads_as(text: str, value: object) -> bool:
    """Whether a text is valid YAML for this value."""
    try:
        return parse_yaml(text) == value
    except YAMLError:
        return False


def parse_blocks(text: str) -> Block:
    """A valid YAML text as a block, with a child for each key that starts a line."""
    document, lines = parse_document(text), split_lines(text)
    end = len(lines)
    while end and not lines[end - 1].partition("#")[0].strip():
        end -= 1
    children = _children(document, document.value, lines, 0, end)
    return Block(lines=lines, children=children | {END: Block(above=lines[end:])})


def lay_out(merged: Tree, base: str, user: str, new: str) -> str:
    """Write a merged value in the words and with the comments of the texts that it came from."""
    files = [parse_blocks(text) for text in (base, user, new)]
    ending = with_comments([], "", *(file.children[END] for file in files))
    for lines in (_mapping_lines(merged, "", *files), split_lines(dump_yaml(merged))):
        text = join_lines(with_comments([*lines, *ending], "", *files))
        if reads_as(text, merged):  # the first is not, if an alias has lost its anchor
            break
    return text


def _children(
    document: Document, mapping: object, lines: Sequence[str], start: int, end: int
) -> dict[str, Block]:
    """The blocks of a mapping that lies within these lines. None, if it is written in braces."""
    firsts = {key: (document.line_of(mapping, key) or 0) - 1 for key in as_mapping(mapping)}
    for key, first in firsts.items():
        is_at_start = re.match(rf"""\s*["']?{re.escape(str(key))}["']?\s*:""", lines[first])
        if not (start <= first < end and is_at_start):
            return {}
    blocks = {}
    for (key, first), stop in zip(firsts.items(), [*firsts.values(), end][1:], strict=True):
        while _is_between_keys(lines[stop - 1], indent_of(lines[first])):
            stop -= 1
        children = _children(document, as_mapping(mapping)[key], lines, first + 1, stop)
        blocks[str(key)] = Block(lines[start:first], lines[first:stop], children, [lines[first]])
        start = stop
    return blocks


def _is_between_keys(line: str, indent: str) -> bool:
    """Whether a line is blank, or a comment that is not indented under a key."""
    return not line.strip() or (line.lstrip()[0] == "#" and len(indent_of(line)) <= len(indent))


def _mapping_lines(
    merged: Mapping[str, object], indent: str, base: Block, user: Block, new: Block
) -> list[str]:
    lines = []
    for key, value in merged.items():
        blocks = [parent.children.get(str(key), MISSING) for parent in (base, user, new)]
        lines += with_comments(_key_lines(key, value, indent, *blocks), indent, *blocks)
    return lines


def _key_lines(
    key: str, value: object, indent: str, base: Block, user: Block, new: Block
) -> list[str]:
    for block in (new, user) if user.lines == base.lines else (user, new):
        if reads_as(join_lines(block.lines), {key: value}):
            return block.moved(block.lines, indent)
    if value and isinstance(value, dict) and (user.children or new.children):
        parent = user if user.children else new
        inner = indent + parent.inner_indent.removeprefix(parent.indent)
        return [*parent.moved(parent.head, indent), *_mapping_lines(value, inner, base, user, new)]
    return MISSING.moved(split_lines(dump_yaml({key: value})), indent)
