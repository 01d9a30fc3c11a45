import os
from types import SimpleNamespace

import pytest
import torch
from exports import ALL, export
from filelock import FileLock
from random_models import byte_vocabulary, random_bundle, saved


@pytest.fixture(scope="session")
def exported(prepared, trained, tmp_path_factory):
    """The graphs of `trained`, in every format."""
    # pytest-xdist's workers share it, so the first exports it and the others reuse it.
    own = tmp_path_factory.getbasetemp()
    out = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "graphs" / "export"
    with FileLock(out.parent.with_suffix(".lock")):
        if not out.exists():
            settings = f"{ALL} export.int8_tolerance=100"
            assert export(trained / "model", prepared.data, out, settings) == 0
    return out


@pytest.fixture(scope="session")
def reciting(prepared, tmp_path_factory):
    """Exports of a transducer with byte fallback, whose weights are set to recite a text.

    Its search names files that lie outside the project.
    """
    root = tmp_path_factory.mktemp("private")
    vocabulary, text = byte_vocabulary(), "café 好 [noise]"
    small = "model.encoder.layers=1 model.encoder.width=16 model.encoder.subsampling=4"
    bundle = random_bundle("rnnt", f"{small} model.predictor.context=2", vocabulary)
    model, tokens = bundle.model, vocabulary.encode(text)
    embedding = model.predictor.embedding.weight.view(2, len(vocabulary), -1)
    for weight in (embedding, *model.to_joiner.parameters(), *model.output.parameters()):
        weight.zero_()
    # The unit of a step is on only after that step's two tokens, and it chooses the next.
    history = [0, 0, *tokens, 0]
    for step in range(len(tokens) + 1):
        embedding[torch.arange(2), history[step : step + 2], step] = 1
        model.output.weight[history[step + 2], step] = 99
    model.to_joiner.bias -= 1

    (root / "names.txt").write_text("hall\n")
    unigrams = "-1\t<s>\n-1\t</s>\n-1\t<unk>\n-1\tcall\n"
    (root / "words.arpa").write_text(f"\\data\\\nngram 1=4\n\n\\1-grams:\n{unigrams}\n\\end\\\n")
    settings = (
        f"decode.hotword_file={root}/names.txt decode.lm={root}/words.arpa decode.ctc_weight=0 "
        "export.formats=[torchscript,onnx,torch_export] export.check_utterances=1"
    )
    assert export(saved(bundle, root / "model"), prepared.data, root / "export", settings) == 0
    return SimpleNamespace(folder=root / "export", text=text)
