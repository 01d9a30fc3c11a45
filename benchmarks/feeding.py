"""How well the rnnt recipe's trainer is fed. Its steps are short, so it is the hard case."""

import statistics
from collections.abc import Iterator

from benchmarks.measuring import Row
from benchmarks.trained import build
from stapes.io.files import read_json_lines, remove
from stapes.training.run_folder import Training


def rows() -> Iterator[Row]:
    experiment = build("feeding", "train.max_epochs=4", ("train",))
    trained = experiment.outputs("train")[0]
    entries = [
        entry for entry in read_json_lines(trained / "log.jsonl") if entry["kind"] == "train"
    ]
    for what, key, unit in (
        ("Waiting for the loader", "waiting_share", "a step"),
        ("Augmenting on the device", "preparing_share", "a step"),
        ("Padding", "padding_share", "frames"),
    ):
        share = statistics.mean(entry[key] for entry in entries[1:])
        yield f"{what}, `rnnt` recipe", "", "", f"{share:.1%} of {unit}", ""
    remove(experiment.runs / Training.load(trained).record["key"])  # so that it is measured anew
