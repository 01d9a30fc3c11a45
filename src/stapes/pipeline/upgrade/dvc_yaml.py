"""Upgrading dvc.yaml. Its values are merged, so it does not matter how DVC has laid them out."""

from collections.abc import Iterator
from pathlib import PurePosixPath

from stapes.config.assignments import Tree
from stapes.pipeline.graph import TRACKED
from stapes.pipeline.upgrade.blocks import Merged, merge_order
from stapes.pipeline.upgrade.yaml_blocks import as_mapping, lay_out, parse_mapping

ABSENT = object()  # the value of a key that a file lacks
RUN = "${run}"  # how version 1 started each command. `dvc freeze` refuses a stage with a variable.


def merge_dvc_yaml(base: str, user: str, new: str) -> Merged:
    """Merge dvc.yaml. Every stage of ours is in the result, with all of its `params`."""
    before, own, shipped = map(parse_mapping, (base, user, new))
    notes: list[str] = []
    stages = _merge_stages(before, own, shipped, notes)
    merged = Tree()
    for key in merge_order(before, own, shipped):
        if key == "stages":
            merged[key] = stages
        elif key == "vars" and _run_variable(before):
            is_used = RUN in str(stages)
            kept = [item for item in _as_list(own[key]) if is_used or not _sets_only_run(item)]
            merged[key] = kept or ABSENT
        else:
            values = (tree.get(key, ABSENT) for tree in (before, own, shipped))
            merged[key] = _merge(key, notes, *values)
    merged = {key: value for key, value in merged.items() if value is not ABSENT}
    notes += _broken_dependencies(stages, _stages(before), _stages(shipped))
    is_same = merged == parse_mapping(user)
    return Merged(user if is_same else lay_out(merged, base, user, new), notes)


def _merge_stages(base: Tree, user: Tree, new: Tree, notes: list[str]) -> Tree:
    before, own, shipped = _stages(base), _stages(user), _stages(new)
    if run := _run_variable(base):
        own_run = _run_variable(user) or run
        for name in before:
            _write_out_run(before[name], run)
            _write_out_run(own.get(name), own_run)
        if own_run != run:
            added = ", ".join(name for name in shipped if name not in before)
            notes.append(f"your `run` is now in each command. Put it in the new stages: {added}.")
    own = {_free_name(name, own, before, shipped, notes): own[name] for name in own}

    stages = Tree()
    for name in merge_order(before, own, shipped):
        place, mine = f"stage {name}", own.get(name, ABSENT)
        if name in shipped and "cmd" not in as_mapping(mine):
            if name in before:
                notes.append(f"{place} is back as Stapes ships it, since the pipeline needs it.")
            stages[name] = shipped[name]
            continue
        was, now = before.get(name, ABSENT), shipped.get(name, ABSENT)
        if (stage := _merge(place, notes, was, mine, now)) is not ABSENT:
            stages[name] = stage
        if isinstance(stage, dict) and isinstance(now, dict):
            listed = _as_list(stage.get("params"))
            if lacking := [key for key in now.get("params", []) if key not in listed]:
                stage["params"] = [*listed, *lacking]
            if stage.get("frozen") and as_mapping(was).get("outs") != now.get("outs"):
                notes.append(
                    f"{place} is frozen, but has new outputs to make. Run `dvc unfreeze {name}` "
                    "and `dvc repro` with the settings that it was frozen with, then freeze it."
                )
    return stages


def _free_name(name: str, own: Tree, before: Tree, shipped: Tree, notes: list[str]) -> str:
    """The name for a stage of the user's, which a new stage of ours may have taken."""
    is_ours = f"stapes dvc {name}" in str(as_mapping(own[name]).get("cmd"))
    if name in before or name not in shipped or is_ours:
        return name
    renamed = f"my_{name}"
    while renamed in own:
        renamed = f"my_{renamed}"
    notes.append(f"your stage {name} is now {renamed}, since Stapes has one of that name.")
    return renamed


def _merge(place: str, notes: list[str], base: object, user: object, new: object) -> object:
    """Merge mappings by key and lists by item. Where both sides changed a value, ours is taken."""
    if user in (base, new):
        return new
    if new == base:
        return user
    if isinstance(user, list) and isinstance(new, list):
        by_name = (_items_by_name(each) for each in (base, user, new))
        return list(as_mapping(_merge(place, notes, *by_name)).values())
    if isinstance(user, dict) and isinstance(new, dict):
        trees, merged = (as_mapping(base), user, new), Tree()
        for key in merge_order(*trees):
            values = (tree.get(key, ABSENT) for tree in trees)
            if (value := _merge(f"{place}, {key}", notes, *values)) is not ABSENT:
                merged[key] = value
        return merged
    notes.append(f"{place}: your edit was not carried over, since Stapes changed this too.")
    return new


def _items_by_name(items: object) -> Tree:
    """A list's items by name. One with options, as in `- dvc_outs/model: {...}`, has its key."""
    named = Tree()
    for item in _as_list(items):
        name = str(next(iter(item), "") if isinstance(item, dict) else item)
        named[name if name not in named else str(item)] = item
    return named


def _broken_dependencies(stages: Tree, before: Tree, shipped: Tree) -> Iterator[str]:
    """A note for each stage that reads what is no longer made, or would now depend on itself."""
    made = [path for stage in shipped.values() for path in _paths(stage, "outs")]
    gone = [path for stage in before.values() for path in _paths(stage, "outs") if path not in made]
    first = _paths(next(iter(shipped.values())), "deps")
    for name, stage in stages.items():
        for path in _within(_paths(stage, "deps"), gone):
            yield (
                f"stage {name} depends on {path}, which is no longer made. List the sections of "
                f"params.yaml under its `params`, or depend on a file in {TRACKED}/records."
            )
        if _within(_paths(stage, "deps"), made):
            for path in _within(_paths(stage, "outs"), first):
                yield (
                    f"stage {name} writes {path}, in a folder that the first stage now depends on. "
                    "DVC will refuse that cycle, so write it elsewhere."
                )


def _paths(stage: object, key: str) -> list[PurePosixPath]:
    return [PurePosixPath(name) for name in _items_by_name(as_mapping(stage).get(key))]


def _within(paths: list[PurePosixPath], folders: list[PurePosixPath]) -> list[PurePosixPath]:
    return [path for path in paths if any(map(path.is_relative_to, folders))]


def _run_variable(file: Tree) -> str:
    values = (as_mapping(item).get("run") for item in _as_list(file.get("vars")))
    return str(next(filter(None, values), ""))


def _sets_only_run(item: object) -> bool:
    return list(as_mapping(item)) == ["run"]


def _write_out_run(stage: object, run: str) -> None:
    """Replace the variable in a stage's command, or in its list of commands."""
    if isinstance(stage, dict) and isinstance(command := stage.get("cmd"), str):
        stage["cmd"] = command.replace(RUN, run)
    elif isinstance(stage, dict) and isinstance(command, list):
        stage["cmd"] = [str(each).replace(RUN, run) for each in command]


def _stages(file: Tree) -> Tree:
    return as_mapping(file.get("stages"))


def _as_list(value: object) -> list[object]:
    return value if isinstance(value, list) else []
