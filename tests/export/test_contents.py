"""What the files of an export hold, and what they must not."""

import getpass
import io
import re
import socket
import sys
import zipfile
from pathlib import Path

import pytest
import torch
from exports import export
from random_models import babble, saved, text_bundle
from sentencepiece import SentencePieceProcessor, SentencePieceTrainer

import stapes as package
from helpers import without_vad
from stapes.corpus.catalog import find_source
from stapes.io.files import read_json
from stapes.text.config import VocabSettings
from stapes.text.learning import learn_vocabulary


def unpacked(name, content):
    """The file, and each member of it, down through archives within archives."""
    yield name, content
    if content.startswith(b"PK\x03\x04"):
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            for member in archive.namelist():
                yield from unpacked(f"{name}/{member}", archive.read(member))


def traces_of_this_machine(folder):
    """`folder` is in a temporary one, with the other inputs of the test."""
    places = [Path(package.__file__).parent, Path(torch.__file__).parent, sys.prefix, folder.parent]
    # Any four letters occur by chance in weights and vocabularies, and `root` in torch's own names.
    names = [name for name in (getpass.getuser(), socket.gethostname()) if len(name) > 5]
    traces = [*map(str, places), f"{Path.home()}/", "site-packages", *names]
    pattern = re.compile("|".join(map(re.escape, traces)).encode())
    files = [file for file in folder.rglob("*") if file.is_file()]
    parts = [part for file in files for part in unpacked(file.name, file.read_bytes())]
    assert parts
    return {name: found[0] for name, content in parts if (found := pattern.search(content))}


def test_no_export_holds_a_path_or_a_name_of_this_machine(exported, reciting):
    assert not traces_of_this_machine(exported) and not traces_of_this_machine(reciting.folder)
    decode = read_json(reciting.folder / "export.json")["formats"]["torchscript"]["decode"]
    assert (decode["hotword_file"], decode["lm"]) == (".../names.txt", ".../words.arpa")


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_file_as_torch_itself_saves_it_would_be_caught(tmp_path):
    torch.jit.script(torch.nn.Linear(2, 2)).save(tmp_path / "plain.pt")
    assert any(name.endswith(".debug_pkl") for name in traces_of_this_machine(tmp_path))


@pytest.mark.parametrize("place", ["model.pt", "onnx", "torch_export"])
def test_each_format_joins_bytes_into_characters(reciting, place):
    transcript = without_vad(reciting.folder / place).transcribe(babble(32000))
    assert transcript.text == reciting.text
    assert place == "model.pt" or [word.text for word in transcript.words] == reciting.text.split()


def test_a_reused_piece_model_is_exported_with_our_ids_and_without_its_paths(prepared, tmp_path):
    texts = [entry.text for entry in find_source("embedded").read()]
    (tmp_path / "text.txt").write_text("\n".join(texts))
    SentencePieceTrainer.train(
        input=tmp_path / "text.txt", model_prefix=tmp_path / "spm", vocab_size=60, minloglevel=2
    )
    assert str(tmp_path).encode() in (tmp_path / "spm.model").read_bytes()
    vocabulary = learn_vocabulary([], VocabSettings(pieces=str(tmp_path / "spm.model")))
    model = saved(text_bundle("lm_lstm", "", vocabulary), tmp_path / "model")
    assert export(model, prepared.data, tmp_path / "export", "export.formats=[]") == 0
    assert not traces_of_this_machine(tmp_path / "export")
    pieces = SentencePieceProcessor(str(tmp_path / "export/input/sentencepiece.model"))
    texts.append("call Ω now")
    assert pieces.encode(texts) == vocabulary.encode_all(texts)
