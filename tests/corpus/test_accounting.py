"""Every item of a random corpus is kept or named, and nothing held out is trained on.

The oracle uses nothing of Stapes but the command. It knows what it planted, and judges the
manifests by the samples and words that they lead to.
"""

import io
import json
import re
from pathlib import Path

import kaldiio
import numpy as np
import pytest
import soundfile
from layouts import (
    FEATURES,
    PAIRS,
    RATE,
    SEGMENTS,
    TEXTS,
    WHOLE_FILES,
    Item,
    plain_lines,
    tabbed_pairs,
    table,
)

from helpers import stapes

LAYOUTS = WHOLE_FILES | SEGMENTS | FEATURES | TEXTS | PAIRS
SEEDS = range(2)  # with an even one the source has its own dev and test sets
STEP = RATE // 100  # samples; times are whole hundredths of a second
# A layout that cannot have one of these, such as a garbled line, gets a sound item in its place.
OF_AUDIO = ["missing", "empty", "truncated", "not finite", "silent", "blank", "unlisted", "garbled"]
OF_FEATURES = ["missing", "not finite", "blank"]
OF_PAIRS = ["untranslated", "garbled"]


class Planter:
    """Makes items, each with a name of its own that its text has too."""

    def __init__(self, layout, seed):
        self.layout, self.rng = layout, np.random.default_rng([seed, *layout.encode()])
        self.is_written, self.items = layout in TEXTS | PAIRS, []

    def sentence(self, name):
        letters = self.rng.choice(list("abcdefghijklmnopqrstuvwxyzéß"), (14, 5))
        return " ".join(["The", name.upper(), *map("".join, letters)]) + "."

    def item(self, speaker, fault=""):
        name = f"item{len(self.items):03}"
        item = Item(name, speaker, "" if fault == "blank" else self.sentence(name), fault=fault)
        if self.layout in PAIRS and fault != "untranslated":
            item.translation = self.sentence(name)
        if not self.is_written:
            first, length = self.rng.integers(8, 20, 2).tolist()
            item.tape = self.rng.integers(-9000, 9000, 60 * STEP).astype(np.int16)
            item.span = first * STEP, (first + length) * STEP
        self.items.append(item)
        return item

    def twin(self, original, whole=False):
        """Another item that has some of the original: audio, a sentence or one side of a pair."""
        item = self.item("twin")
        if self.is_written:
            side = self.rng.choice(["text", "translation"]) if self.layout in PAIRS else "text"
            setattr(item, side, getattr(original, side))
        else:
            item.tape, item.span = original.tape, original.span
            if self.layout in SEGMENTS and not whole:
                start = original.span[1] - STEP * int(self.rng.integers(1, 8))
                item.span = start, start + 10 * STEP
        return item

    def neighbour(self, original):
        """The stretch of its recording that follows it, which is no leak."""
        item, end = self.item("neighbour"), original.span[1]
        item.tape, item.span = original.tape, (end, end + 10 * STEP)
        return item

    def faults(self):
        if self.is_written:
            return OF_PAIRS if self.layout in PAIRS else []
        return OF_FEATURES if self.layout in FEATURES else OF_AUDIO


def plant(root, layout, seed):
    """The source, the settings to prepare it with, and the items that each folder was given."""
    planter = Planter(layout, seed)
    rng, sizes = planter.rng, {"train": 14, "dev": 3, "test": 3}
    sets = {
        split: [planter.item(f"{split}{n % 5}") for n in range(size)]
        for split, size in sizes.items()
    }
    sound = [item for items in sets.values() for item in items]
    if seed % 2:  # any of them may come to be held out
        sets, originals = {"train": list(sound)}, [sound[n] for n in rng.permutation(20)[:12]]
    else:
        originals = sets["dev"] + sets["test"]
    sets["train"] += [planter.twin(item) for item in originals]
    if layout in SEGMENTS:
        sets["train"] += [planter.neighbour(item) for item in sound[-2:]]
    for fault in planter.faults():
        split = rng.choice(["train", "train", *sets])
        sets[split].append(planter.item(f"{split}0", fault))
    for items in sets.values():
        rng.shuffle(items)
    source = LAYOUTS[layout](root / "source", sets)
    planted = {source: list(planter.items)}

    settings = ["prepare.max_rejected_share=0.9", "prepare.allow_pipes=true"]
    if layout not in FEATURES:
        others = [planter.twin(item, whole=True) for item in sound] + [planter.item("other")]
        write = tabbed_pairs if layout in PAIRS else plain_lines if layout in TEXTS else table
        planted[other := write(root / "other", {"all": others})] = others
        settings.append(f"prepare.also.other={other}")
    quoted = [Item(f"quoted-{item.name}", "", item.text) for item in [*sound, planter.item("")]]
    planted[more := plain_lines(root / "more", {"all": quoted})] = quoted
    return source, [*settings, f"prepare.more_text=[{more}]"], planted


def read_rows(path):
    return list(map(json.loads, path.read_text("utf-8").splitlines())) if path.exists() else []


def samples_of(row):
    if "matrix" in row:
        return kaldiio.load_mat(f"{row['audio']}:{row['matrix']}").ravel().astype(np.int16)
    content = Path(row["audio"]).read_bytes()
    offset, size = row.get("member", (0, len(content)))
    channels, _ = soundfile.read(
        io.BytesIO(content[offset : offset + size]), dtype="int16", always_2d=True
    )
    first = round(row["start"] * RATE)
    chosen = channels[:, row["channel"]] if "channel" in row else channels.mean(1).astype(np.int16)
    return chosen[first : first + round(row["duration"] * RATE)]


def content(samples, text, translation):
    return b"" if samples is None else samples.tobytes(), text, translation


def content_of(row):
    samples = samples_of(row) if row["audio"] else None
    return content(samples, row["text"], row.get("translation", ""))


def pieces(audio, *texts):
    """Every run of six samples, which noise never repeats; or else the sentences."""
    if audio:
        return {audio[first : first + 12] for first in range(0, len(audio) - 11, 2)}
    return set(texts) - {""}


class Messages:
    """What the stage says that it rejected, or did not read."""

    def __init__(self, out):
        rejected = read_rows(out / "rejected.jsonl")
        unread = read_rows(out / "unread.jsonl")
        # A rejection's reason may name another item, such as the held-out one that it repeats.
        self.subjects = [f"{row['id']} {row['where']}" for row in rejected]
        self.subjects += [f"{row['where']} {row['reason']}" for row in unread]
        places = (re.fullmatch(r"(.*):(\d+)", row["where"]) for row in rejected)
        self.lines = [
            (path, path.read_text("utf-8").splitlines()[int(place[2]) - 1])
            for place in filter(None, places)
            if (path := Path(place[1]))
        ]

    def name(self, item, folder):
        """By its name, or by its line in a file of the folder. A line stands for one item."""
        for path, line in self.lines:
            is_its = item.name in line or (item.text and item.text[:40] in line)
            if is_its and path.is_relative_to(folder):
                self.lines.remove((path, line))
                return True
        return any(item.name in subject for subject in self.subjects)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_item_is_kept_or_named_and_nothing_held_out_is_trained_on(tmp_path, layout, seed):
    source, settings, planted = plant(tmp_path, layout, seed)
    out = tmp_path / "out"
    assert stapes("prepare", "--source", source, "--out", out, "--set", " ".join(settings)) == 0
    kept = {
        split: list(map(content_of, read_rows(out / f"{split}.jsonl")))
        for split in ("train", "dev", "test", "more_text")
    }
    assert all(kept.values())

    held_out = kept["dev"] + kept["test"]
    unseen = set().union(*(pieces(*row) for row in held_out))
    unseen |= {text for _, *texts in held_out for text in texts} - {""}
    leaks = [row[1] for row in kept["train"] + kept["more_text"] if pieces(*row) & unseen]
    assert not leaks, "held out, and trained on"

    messages, unclaimed = Messages(out), [row for rows in kept.values() for row in rows]
    for folder, items in planted.items():
        for item in items:
            row = content(None if item.tape is None else item.samples, item.text, item.translation)
            if row in unclaimed:
                # In Kaldi's dev and test sets, an id alone says that there are no words.
                is_scored = layout.startswith("kaldi") and row in held_out and not seed % 2
                assert item.text or is_scored, f"{item.name} is kept as silence"
                unclaimed.remove(row)
            else:
                assert messages.name(item, folder), f"{item.name} ({item.fault}) has vanished"
                assert item.fault or pieces(*row) & unseen, f"{item.name} is sound, yet left out"
    assert not unclaimed, "kept, with audio or text that is not its own"
