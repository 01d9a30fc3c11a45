"""What rules and YAML share: text as named, indented blocks, and the merge of their layout."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

Name = TypeVar("Name", bound=Hashable)

END = "(end)"  # the name of the empty block that holds the comments after the last one
COMMENT = re.compile(r"(?:^|(?<=\s))#.*")


class Merged(NamedTuple):
    """A merged file, and what its user must be told about it."""

    text: str
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class Block:
    """A rule, a statement, or a key with its value.

    Attributes:
        above: The comments and blank lines before it.
        lines: Its own lines, those of its children included.
        children: The blocks that are indented under it, by name.
        head: The lines before its children.
    """

    above: Sequence[str] = ()
    lines: Sequence[str] = ()
    children: dict[str, Block] = field(default_factory=dict)
    head: Sequence[str] = ()

    @property
    def indent(self) -> str:
        """The white space before its first line."""
        return indent_of(self.lines[0]) if self.lines else ""

    @property
    def inner_indent(self) -> str:
        """The white space before its children."""
        return next(iter(self.children.values()), MISSING).indent

    def moved(self, lines: Iterable[str], indent: str) -> list[str]:
        """Some of its lines, as they would be if the block had this indent."""
        return [indent + line.removeprefix(self.indent) if line else "" for line in lines]


MISSING = Block()


def indent_of(line: str) -> str:
    """The white space with which a line starts."""
    return line[: len(line) - len(line.lstrip())]


def split_lines(text: str) -> list[str]:
    """The lines of a text. Unlike `str.splitlines`, only a line feed ends one."""
    return text.removesuffix("\n").split("\n") if text else []


def join_lines(lines: Iterable[str]) -> str:
    """The text of a file with these lines."""
    return "".join(f"{line}\n" for line in lines)


def merge_order(base: Iterable[Name], user: Iterable[Name], new: Iterable[Name]) -> list[Name]:
    """The names of `user` and `new`, in the new order unless the user has changed the order.

    A name that only the other side has goes before the name that follows it there.
    """
    base, user, new = list(base), list(user), list(new)
    is_reordered = [name for name in user if name in base] != [n for n in base if n in user]
    order, other = (user, new) if is_reordered else (new, user)
    position = len(order)
    for name in reversed(other):
        if name in order:
            position = order.index(name)
        else:
            order.insert(position, name)
    return order


def with_comments(
    lines: Sequence[str], indent: str, base: Block, user: Block, new: Block
) -> list[str]:
    """The lines of a merged block, under the merge of the comments that were above it.

    The user's comments on lines that were replaced move up there too, so that none is lost.
    """
    if user is MISSING or user.above == base.above != new.above:
        above = new.moved(new.above, indent)
    elif base.above == new.above:
        above = list(user.above)
    else:
        shipped = {line.strip() for line in (*base.above, *new.above)}
        above = new.moved(new.above, indent)
        above += [line for line in user.above if line.strip() not in shipped]
    known = join_lines([*base.lines, *lines])
    comments = [found[0].rstrip() for line in user.lines if (found := COMMENT.search(line))]
    return [*above, *(indent + comment for comment in comments if comment not in known), *lines]
