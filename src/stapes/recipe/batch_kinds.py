"""Dropping the `batch` settings that belong to another kind of data than the recipe's.

Each kind of data, such as utterances or text, has batch settings of its own. In Stapes 0.1 they
were all in one section, so every recipe that it stored lists them all. A user's recipe may also
reset one to its default after changing the family. Both kinds of file must still load.
"""

from collections.abc import Sequence

from stapes.batching.config import BATCH_KINDS
from stapes.config import Settings, former_value, refusal_of_unused, walk_fields
from stapes.config.assignments import Assignment


def without_other_kinds(
    assignments: Sequence[Assignment], recipe: type[Settings], family: str
) -> list[Assignment]:
    """Return the assignments without those to batch settings that this recipe class lacks.

    Raises:
        StapesError: If such a setting ends up with a value other than its default.
    """
    present = {key for key, _ in walk_fields(recipe) if key[0] == "batch"}
    defaults = {
        key: former_value(field)
        for kind in BATCH_KINDS.values()
        for key, field in walk_fields(kind, ("batch",))
        if key not in present
    }
    last = {a.key[:2]: a for a in assignments if a.key[:2] in defaults}
    for key, assignment in last.items():
        if (assignment.key, assignment.value) != (key, defaults[key]):
            raise refusal_of_unused(key, defaults[key], family)
    return [a for a in assignments if a.key[:2] not in defaults]
