"""Writing items as a corpus in each layout, as other programs do. It uses nothing of Stapes.

Each writer takes a folder and the items of each set, and returns the source to name.
"""

import csv
import io
import json
import tarfile
import textwrap
from dataclasses import dataclass
from functools import partial

import kaldiio
import numpy as np
import soundfile

RATE = 16000


@dataclass
class Item:
    name: str
    speaker: str
    text: str
    translation: str = ""
    tape: np.ndarray | None = None  # a recording of 16-bit samples, which items may share
    span: tuple[int, int] = (0, 0)  # of the tape, in samples
    fault: str = ""

    @property
    def samples(self):
        return self.tape[slice(*self.span)]

    @property
    def times(self):
        return self.span[0] / RATE, self.span[1] / RATE


def write_lines(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines), "utf-8")
    return path


def write_table(path, header, rows, delimiter=","):
    csv.writer(stream := io.StringIO(), delimiter=delimiter).writerows([header.split(), *rows])
    return write_lines(path, stream.getvalue().splitlines())


def encoded(item, samples, kind="wav"):
    """The bytes of its audio file, with its fault."""
    stream = io.BytesIO()
    if item.fault == "not finite" and kind == "wav":
        soundfile.write(stream, samples * np.nan, RATE, "FLOAT", format=kind)
    else:
        soundfile.write(stream, samples * (item.fault != "silent"), RATE, format=kind)
    content = stream.getvalue()
    kept = {"empty": 0, "truncated": len(content) // 3}.get(item.fault, len(content))
    return content[:kept]


def save(item, folder, kind="wav", samples=None):
    path = folder / f"{item.name}.{kind}"
    folder.mkdir(parents=True, exist_ok=True)
    if item.fault != "missing":
        path.write_bytes(encoded(item, item.samples if samples is None else samples, kind))
    return path


def save_tape(item, folder):
    """Under the item's name, so items that share a tape have copies of one file."""
    return save(item, folder, samples=item.tape)


def listed(items):
    return [item for item in items if item.fault != "unlisted"]


def json_line(item, row):
    line = json.dumps(row, ensure_ascii=False)
    return line[:-1] if item.fault == "garbled" else line


def table(root, sets):
    for name, items in sets.items():
        paths = {i.name: save(i, root / "clips").relative_to(root) for i in items}
        rows = [(i.text, paths[i.name], i.speaker) for i in listed(items)]
        write_table(root / f"{name}.csv", "transcript path speaker", rows, ";")
    return root


def table_of_segments(root, sets):
    rows = [
        (i.name, save_tape(i, root), i.text, i.speaker, *i.times, name)
        for name, items in sets.items()
        for i in listed(items)
    ]
    unlisted = (i for items in sets.values() for i in items if i.fault == "unlisted")
    for item in unlisted:
        save_tape(item, root)
    write_table(root / "all.tsv", "id audio text speaker begin_time end_time split", rows, "\t")
    return root


def table_of_channels(root, sets):
    for name, items in sets.items():
        rows = []
        for item in items:
            other = item.tape[::-1]
            path = save(item, root, samples=np.stack([other, item.tape], 1))
            if item.fault != "unlisted":
                rows.append((item.name, path.name, item.text, item.speaker, *item.times, "right"))
        write_table(root / f"{name}.csv", "id audio text speaker start end channel", rows)
    return root


def common_voice(root, sets):
    header, everything = "client_id\tpath\tsentence", []
    for name, items in sets.items():
        paths = {i.name: save(i, root / "clips").name for i in items}
        everything += (rows := [f"{i.speaker}\t{paths[i.name]}\t{i.text}" for i in listed(items)])
        write_lines(root / f"{name}.tsv", [header, *rows])
    write_lines(root / "validated.tsv", [header, *everything])
    return root


def json_lines(root, sets, row_of, file="{}.jsonl", write=save):
    for name, items in sets.items():
        rows = {i.name: row_of(i, str(write(i, root / "audio"))) for i in items}
        write_lines(root / file.format(name), [json_line(i, rows[i.name]) for i in listed(items)])
    return root


def nemo_row(item, path):
    start, end = item.times
    place = {"audio_filepath": path, "offset": start, "duration": round(end - start, 2)}
    return place | {"text": item.text, "speaker": item.speaker}


def wenet_row(item, path):
    return {"key": item.name, "wav": path, "txt": item.text}


def lhotse_cut(item, path):
    start, end = item.times
    recording = {"id": item.name, "sources": [{"type": "file", "channels": [0], "source": path}]}
    recording |= {"sampling_rate": RATE, "num_samples": len(item.tape)}
    recording["duration"] = len(item.tape) / RATE
    supervision = {"id": item.name, "recording_id": item.name, "start": 0, "channel": 0}
    supervision |= {"duration": round(end - start, 2), "text": item.text, "speaker": item.speaker}
    cut = {"id": item.name, "start": start, "duration": round(end - start, 2), "channel": 0}
    return cut | {"supervisions": [supervision], "recording": recording, "type": "MonoCut"}


def lhotse_supervisions(root, sets):
    for name, items in sets.items():
        cuts = {i.name: lhotse_cut(i, str(save_tape(i, root / "audio"))) for i in items}
        recordings = [json.dumps(cut["recording"]) for cut in cuts.values()]
        write_lines(root / f"recordings_{name}.jsonl", recordings)
        supervisions = [
            json_line(i, cuts[i.name]["supervisions"][0] | {"start": i.times[0]})
            for i in listed(items)
        ]
        write_lines(root / f"supervisions_{name}.jsonl", supervisions)
    return root


def jasper(root, sets):
    for name, items in sets.items():
        files = {i.name: {"fname": str(save(i, root / "wavs")), "speed": 1} for i in items}
        rows = [{"transcript": i.text, "files": [files[i.name]]} for i in listed(items)]
        write_lines(root / f"{name}.json", [json.dumps(rows, indent=1)])
    return root


def shards(root, sets):
    for name, items in sets.items():
        (root / name).mkdir(parents=True)
        with tarfile.open(root / name / "shard.tar", "w") as tar:
            for item in items:
                members = {"txt": item.text.encode(), "wav": encoded(item, item.samples)}
                members.pop({"missing": "wav", "unlisted": "txt"}.get(item.fault), None)
                for ending, content in members.items():
                    (member := tarfile.TarInfo(f"{item.name}.{ending}")).size = len(content)
                    tar.addfile(member, io.BytesIO(content))
    return root


def kaldi(root, sets, cut=False, scp="{}"):
    for name, items in sets.items():
        folder = root / name
        paths = {i.name: (save_tape if cut else save)(i, folder / "wav") for i in items}
        write_lines(folder / "wav.scp", [f"{k} {scp.format(path)}" for k, path in paths.items()])
        write_lines(folder / "text", [f"{i.name} {i.text}" for i in listed(items)])
        write_lines(folder / "utt2spk", [f"{i.name} {i.speaker}" for i in items])
        if cut:
            segments = [f"{i.name} {i.name} {i.times[0]} {i.times[1]}" for i in items]
            write_lines(folder / "segments", segments)
    return root


def save_features(item, folder):
    """Its samples, ten to a frame, stand for its features."""
    folder.mkdir(parents=True, exist_ok=True)
    path, matrix = folder / f"{item.name}.ark", item.samples.reshape(-1, 10).astype(np.float32)
    if item.fault != "missing":
        kaldiio.save_ark(str(path), {"u": matrix * (np.nan if item.fault == "not finite" else 1)})
    return f"{path}:2"


def kaldi_features(root, sets):
    for name, items in sets.items():
        folder = root / name
        write_lines(folder / "feats.scp", [f"{i.name} {save_features(i, folder)}" for i in items])
        write_lines(folder / "text", [f"{i.name} {i.text}" for i in listed(items)])
    return root


def neural_sp(root, sets):
    for name, items in sets.items():
        rows = [(i.name, i.speaker, save_features(i, root / "dump"), i.text) for i in items]
        write_table(root / f"{name}.tsv", "utt_id speaker feat_path text", rows, "\t")
    return root


def sidecar(root, sets):
    for name, items in sets.items():
        for item in items:
            path = save(item, root / name / item.speaker)
            if item.fault != "unlisted":
                write_lines(path.with_suffix(".txt"), [item.text])
    return root


def librispeech(root, sets):
    for name, items in sets.items():
        for speaker in {item.speaker for item in items}:
            spoken = [item for item in items if item.speaker == speaker]
            chapter = root / f"{name}-clean" / speaker / "1"
            for item in spoken:
                save(item, chapter, "flac")
            lines = [f"{item.name} {item.text}" for item in listed(spoken)]
            write_lines(chapter / f"{speaker}-1.trans.txt", lines)
    return root


def aishell(root, sets):
    for name, items in sets.items():
        for item in items:
            save(item, root / "wav" / name / item.speaker)
    lines = [f"{i.name} {i.text}" for items in sets.values() for i in listed(items)]
    write_lines(root / "transcript/aishell_transcript_v0.8.txt", lines)
    return root


def an4(root, sets):
    """It has a training and a test set, always."""
    everything = [item for items in sets.values() for item in items]
    test = sets.get("test") or [item for item in everything if not item.fault][-3:]
    names = {item.name for item in test}
    for name, items in (("test", test), ("train", [i for i in everything if i.name not in names])):
        for item in items:
            save(item, root / "wav" / item.speaker)
        write_lines(root / f"etc/an4_{name}.fileids", [f"{i.speaker}/{i.name}" for i in items])
        lines = [f"<s> {item.text} </s> ({item.name})" for item in listed(items)]
        write_lines(root / f"etc/an4_{name}.transcription", lines)
    return root


def ljspeech(root, sets):
    for name, items in sets.items():
        for item in items:
            save(item, root / name / "wavs")
        write_lines(root / name / "metadata.csv", [f"{i.name}|{i.text}" for i in listed(items)])
    return root


def plain_lines(root, sets):
    for name, items in sets.items():
        write_lines(root / f"{name}.txt", [item.text for item in items])
    return root


def wrapped_prose(root, sets):
    """A paragraph for each item, as a message names a sentence by the start of its paragraph."""
    for name, items in sets.items():
        write_lines(root / f"{name}.txt", [f"{textwrap.fill(i.text, 60)}\n" for i in items])
    return root


def tabbed_pairs(root, sets):
    for name, items in sets.items():
        write_lines(root / f"{name}.tsv", [f"{i.text}\t{i.translation}" for i in items])
    return root


def aligned_pairs(root, sets):
    for name, items in sets.items():
        write_lines(root / f"{name}.src", [item.text for item in items])
        write_lines(root / f"{name}.tgt", [item.translation for item in items])
    return root


def table_of_pairs(root, sets):
    for name, items in sets.items():
        write_table(root / f"{name}.csv", "target source", [(i.translation, i.text) for i in items])
    return root


def json_pairs(root, sets):
    for name, items in sets.items():
        lines = [json_line(i, {"text": i.text, "translation": i.translation}) for i in items]
        write_lines(root / f"{name}.jsonl", lines)
    return root


WHOLE_FILES = {
    "table": table,
    "common voice": common_voice,
    "wenet": partial(json_lines, row_of=wenet_row, file="{}/data.list"),
    "jasper": jasper,
    "shards": shards,
    "kaldi": kaldi,
    "kaldi pipes": partial(kaldi, scp="cat '{}' |"),
    "sidecar": sidecar,
    "librispeech": librispeech,
    "aishell": aishell,
    "an4": an4,
    "ljspeech": ljspeech,
}
SEGMENTS = {
    "table of segments": table_of_segments,
    "table of channels": table_of_channels,
    "nemo": partial(json_lines, row_of=nemo_row, write=save_tape),
    "lhotse cuts": partial(json_lines, row_of=lhotse_cut, file="cuts_{}.jsonl", write=save_tape),
    "lhotse supervisions": lhotse_supervisions,
    "kaldi segments": partial(kaldi, cut=True),
}
FEATURES = {"kaldi features": kaldi_features, "neural_sp": neural_sp}
TEXTS = {"lines": plain_lines, "prose": wrapped_prose}
PAIRS = {
    "tabbed pairs": tabbed_pairs,
    "aligned pairs": aligned_pairs,
    "table of pairs": table_of_pairs,
    "json pairs": json_pairs,
}
