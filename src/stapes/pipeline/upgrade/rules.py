"""Merging a Snakefile, or a file of rules, by statement, by directive and by argument."""

import re
from collections.abc import Sequence

from stapes.pipeline.upgrade.blocks import (
    END,
    MISSING,
    Block,
    Merged,
    join_lines,
    merge_order,
    with_comments,
)
from stapes.pipeline.upgrade.rule_blocks import code_of, parse_rules
from stapes.pipeline.upgrade.rule_names import uses_what_is_gone

# Directives whose lines only make sense together: the command must write exactly these outputs.
WHOLE = ("shell", "output")


def merge_rules(base: str, user: str, new: str) -> Merged:
    """Merge a file of rules. Where both sides changed a part, ours is taken and the part named."""
    lost: list[str] = []
    lines = _merge_children([], lost, *map(parse_rules, (base, user, new)))
    notes = [f"{at}: your edit was not carried over, since Stapes changed this too." for at in lost]
    return Merged(join_lines(lines), notes)


def _merge_children(
    path: list[str], lost: list[str], base: Block, user: Block, new: Block
) -> list[str]:
    """The merged lines of the children of the block at `path`. Adds to `lost` what is left out."""
    lines, indent, is_in_rule = [], user.inner_indent, _is_rule(path) and len(path) == 1
    for name in merge_order(base.children, user.children, new.children):
        was, mine, now = (parent.children.get(name, MISSING) for parent in (base, user, new))
        if not path and now is MISSING and _is_read_by_user(name, base, user):
            merged = list(mine.lines)
        elif is_in_rule and not _same(was, mine) and uses_what_is_gone(was, mine, base, new):
            lost.append(", ".join([*path, name]))
            merged = now.moved(now.lines, indent)
        else:
            merged = _merge_block([*path, name], lost, indent, was, mine, now)
        if merged or name == END:
            lines += with_comments(merged, indent, was, mine, now)
        else:  # the block is gone, but the user's comments on it are not
            lines += filter(str.strip, with_comments([], indent, was, mine, MISSING))
    return lines


def _merge_block(
    path: list[str], lost: list[str], indent: str, base: Block, user: Block, new: Block
) -> list[str]:
    if user.lines == base.lines:
        return new.moved(new.lines, indent)
    if _same(new, base) or _same(new, user):
        return list(user.lines)
    if _has_parts(path, base, user, new):
        lost_within: list[str] = []
        lines = _merge_children(path, lost_within, base, user, new)
        if not (_is_rule(path) and len(path) == 2) or _are_arguments(lines):
            lost += lost_within
            return [*user.head, *lines]
    if not _same(user, base):  # else only its comments or its layout differ
        lost.append(", ".join(path))
    return new.moved(new.lines, indent)


def _has_parts(path: list[str], base: Block, user: Block, new: Block) -> bool:
    """Whether a block that both sides changed can be merged child by child."""
    if path[-1] in WHOLE or not all(block.children for block in (base, user, new)):
        return False
    # An argument or a statement is known by its text, so one that both changed would come twice.
    both_replaced = base.children.keys() - user.children.keys() - new.children.keys()
    has_directives = _is_rule(path) and len(path) == 1
    return code_of(base.head) == code_of(new.head) and (has_directives or not both_replaced)


def _is_read_by_user(name: str, base: Block, user: Block) -> bool:
    """Whether `name` is a variable of ours that the user's own code in this file reads."""
    added = join_lines(line for line in user.lines if line not in base.lines)
    return name in base.children and bool(re.search(rf"\b{re.escape(name)}\b[.\[]", added))


def _are_arguments(lines: Sequence[str]) -> bool:
    """Whether lines are valid in a call, with a comma after each and no keyword twice."""
    try:
        compile(f"call(\n{join_lines(lines)})", "", "eval")
    except SyntaxError:
        return False
    return True


def _is_rule(path: list[str]) -> bool:
    return bool(path) and path[0].startswith("rule ")


def _same(first: Block, second: Block) -> bool:
    return code_of(first.lines) == code_of(second.lines)
