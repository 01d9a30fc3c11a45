"""The names in a user's rules that an upgrade removes, or takes for rules of ours."""

import re
from collections.abc import Iterator

from stapes.pipeline.upgrade.blocks import Block, join_lines
from stapes.pipeline.upgrade.rule_blocks import code_of, parse_rules
from stapes.pipeline.upgrade.templates import Texts

OUTPUT = 'Take a stage\'s file with `pipeline.output("metrics.json")`, or by its path.'
# What `pipeline` has had, and what to do instead.
REMOVED = {
    "outputs": OUTPUT,
    "receipt": OUTPUT,
    "shard_output": OUTPUT,
    "requested": OUTPUT,
    "involved": OUTPUT,
    "log": 'Write the path out, as in f"{RESULTS}/logs/NAME.log".',
    "command": "Write the `stapes` command out, as the rules in workflow/rules/ do.",
    "lock": "Call `pipeline.start()`.",
    "cluster": "Use `pipeline.is_cluster`.",
    "sweep": "Use `pipeline.output(...)`, which gives a file for each variant.",
    "asked_recipe": "Use `pipeline.params.recipe`.",
}
REMOVED_NAME = re.compile(rf"\bpipeline ?\. ?({'|'.join(REMOVED)})\b")
# The wildcard that named a results folder, and now names only a shared one.
KEY = re.compile(r"\{key\}|\. ?key\b")
RESULTS_RULE = re.compile(r"\brules \. (train|average|export|decode|score|report) \. ")


def removed_names(text: str) -> Iterator[str]:
    """A note for each use, in a file of rules, of something that Stapes no longer has."""
    for place, block in parse_rules(text).children.items():
        code = " ".join(code_of(block.lines))
        for name in dict.fromkeys(REMOVED_NAME.findall(code)):
            yield f"{place}: uses pipeline.{name}, which no longer exists. {REMOVED[name]}"
        if (rule := RESULTS_RULE.search(code)) and KEY.search(code):
            yield f"{place}: the wildcard of rule {rule[1]} is now {{experiment}}, not {{key}}."


def uses_what_is_gone(base: Block, user: Block, base_rule: Block, new_rule: Block) -> bool:
    """Whether the user's lines in a directive of our rule need something that only the old had."""
    added = join_lines(line.partition(" #")[0] for line in user.lines if line not in base.lines)
    gone = _keywords(base_rule) - _keywords(new_rule)
    return bool(
        REMOVED_NAME.search(added)
        or gone.intersection(re.findall(r"\.(\w+)", added))
        or (KEY.search(added) and not KEY.search(join_lines(new_rule.lines)))
    )


def rename_taken(base: Texts, user: Texts, new: Texts) -> tuple[Texts, list[tuple[str, str]]]:
    """Rename the user's rules and variables whose names are now ours. Each has all rule files.

    Returns:
        The user's files after that, and for each name the file that defines it and a note.
    """
    if user == base or base == new:
        return user, []
    before, shipped = _definitions(base), _definitions(new)
    notes = []
    for name, (file, block) in _definitions(user).items():
        if name in before or name not in shipped or block.lines == shipped[name][1].lines:
            continue
        is_rule, word = name.startswith("rule "), name.removeprefix("rule ")
        renamed = f"MY_{word}" if word.isupper() else f"my_{word}"
        prefix = r"(rule +|checkpoint +|rules\.|checkpoints\.)" if is_rule else r"(?<![./])()"
        user = {
            each: re.sub(rf"\b{prefix}{word}\b", rf"\g<1>{renamed}", text)
            for each, text in user.items()
        }
        notes.append((file, f"your {name} is now {renamed}, since Stapes has one of that name."))
    return user, notes


def _keywords(rule: Block) -> set[str]:
    """The names of a rule's inputs, outputs and params."""
    return {name for directive in rule.children.values() for name in directive.children}


def _definitions(files: Texts) -> dict[str, tuple[str, Block]]:
    """The file and the block of each rule and variable."""
    return {
        name: (file, block)
        for file, text in files.items()
        for name, block in parse_rules(text).children.items()
        if name.startswith("rule ") or code_of(block.head)[1:2] == ["="]
    }
