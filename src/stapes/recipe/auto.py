"""The settings of an ASR model that may be written as `auto`, and the values that they start from.

Such a setting keeps its plain type. When a recipe is read, it gets its starting value, so that the
recipe can be checked without a corpus, and its key is listed in `train.auto`. Before training,
`fitting.py` gives each listed setting its value for the corpus.
"""

from collections.abc import Sequence
from dataclasses import replace

from stapes.config.assignments import Assignment
from stapes.errors import StapesError, suggest

AUTO_LIST = "train.auto"
SUBSAMPLING, BATCH_SECONDS = "model.encoder.subsampling", "batch.seconds"

# In the order in which they are decided. These values are those of `rnnt` in Stapes 0.1.
AUTO: dict[str, float | str] = {
    SUBSAMPLING: 8,
    "model.encoder.channels": 64,
    "model.encoder.kernel": 5,
    "model.encoder.layers": 3,
    "model.encoder.width": 160,
    "model.encoder.feed_forward": 320,
    "model.encoder.dropout": 0.15,
    "model.initial_blank_share": 0,
    "loss.type": "exact",
    "loss.consistency_weight": 0.3,
    BATCH_SECONDS: 20,
    "batch.sorted_epochs": 0,
    "augment.tempo": 0.25,
    "augment.time_width": 15,
    "train.optimizer.weight_decay": 0.2,
    "train.max_epochs": 50,
}


def with_auto_listed(assignments: Sequence[Assignment]) -> list[Assignment]:
    """Replace each `auto` by its starting value, and list in `train.auto` those that still hold.

    Raises:
        StapesError: If `train.auto` is given, and names a setting that cannot be `auto`.
    """
    kept: list[Assignment] = []
    listed: dict[str, Assignment] = {}  # for each key, the assignment that made it `auto`
    position, place = 0, ""  # of the latest assignment that added to them
    encoder = "conformer"
    for given in assignments:
        key = ".".join(given.key)
        if key == AUTO_LIST:
            # A starting value that was edited in a file which Stapes wrote is the user's own.
            values = {".".join(a.key): a.value for a in assignments if a.source == given.source}
            keys = [k for k in _keys_in(given) if values.get(k, "auto") in ("auto", AUTO[k])]
            listed, position, place = dict.fromkeys(keys, given), len(kept), given.place
            continue
        if (
            (key, given.value) == (BATCH_SECONDS, "auto")
            and key not in listed
            and _has(kept, given)
        ):
            # The recipe's global batch stays, and what fits in memory is a part of it.
            kept.append(replace(given, key=("train", "micro_batches")))
            continue
        if key in AUTO and given.value == "auto":
            listed[key], position, place = given, len(kept), given.place
            given = replace(given, value=AUTO[key], written=None)
        elif key in listed and not _is_beside_list(given, listed[key]):
            del listed[key]
        elif key == "model.encoder.type" and given.value != encoder:
            encoder = str(given.value)  # another type starts its section afresh
            listed = {
                name: origin
                for name, origin in listed.items()
                if not name.startswith("model.encoder.") or origin.source == given.source
            }
        kept.append(given)
    if place:  # not at the end, since the order of the sources tells which overrides which
        keys = [key for key in AUTO if key in listed]
        kept.insert(position, Assignment(tuple(AUTO_LIST.split(".")), keys, place))
    return kept


def _has(earlier: Sequence[Assignment], given: Assignment) -> bool:
    """Whether an earlier source has a value for the same setting."""
    return any(each.key == given.key and each.source != given.source for each in earlier)


def _is_beside_list(given: Assignment, origin: Assignment) -> bool:
    """Whether it is a starting value in a file that Stapes wrote, which has the list as well."""
    return ".".join(origin.key) == AUTO_LIST and origin.source == given.source


def _keys_in(given: Assignment) -> list[str]:
    keys = given.value if isinstance(given.value, list | tuple) else [given.value]
    for key in map(str, keys):
        if key not in AUTO:
            raise StapesError(f"{given.place}: {key} cannot be auto. {suggest(key, AUTO)}")
    return list(map(str, keys))
