"""Upgrading params.yaml and the profiles, in which the user's values always stay."""

import json
import re

from stapes.config.assignments import Tree
from stapes.pipeline.dvc_files import KEYS
from stapes.pipeline.params import CHOICES
from stapes.pipeline.upgrade.blocks import Merged, join_lines, merge_order, split_lines
from stapes.pipeline.upgrade.yaml_blocks import lay_out, parse_blocks, parse_mapping, reads_as


def merge_params(base: str, user: str, new: str) -> Merged:
    """Append to params.yaml the sections that are new, and those that DVC requires."""
    before, own, shipped = map(parse_mapping, (base, user, new))
    added: Tree = {}
    lines: list[str] = []
    for key, block in parse_blocks(new).children.items():
        if key in shipped and key not in own and (key in KEYS or key not in before):
            added[key] = None if key in CHOICES else shipped[key]
            lines += block.above if join_lines(block.above) not in base else []
            lines += [f"{key}: null"] if key in CHOICES else block.lines
    if not added:
        return Merged(user)
    appended = join_lines([*split_lines(user), "", *lines])
    in_braces = re.sub(r"(?m)^\{", lambda _: f"{json.dumps(added)[:-1]}, ", user, count=1)
    for text in (appended, in_braces):
        if reads_as(text, own | added):
            return Merged(text)
    return Merged(user, [f"add these keys, which DVC needs, with no value: {', '.join(added)}."])


def merge_profile(base: str, user: str, new: str) -> Merged:
    """Take the new value of each key of a profile or an environment that the user left alone."""
    before, own, shipped = map(parse_mapping, (base, user, new))
    merged, notes = Tree(), []
    for key in merge_order(before, own, shipped):
        was, mine, now = before.get(key), own.get(key), shipped.get(key)
        if key in (source := shipped if mine == was != now else own):
            merged[key] = source[key]
        if mine not in (was, now) and was != now:
            change = f"now has {now}" if key in shipped else "no longer sets it"
            notes.append(f"your {key} is kept, but Stapes {change}. Check that you still want it.")
    return Merged(lay_out(merged, base, user, new), notes)
