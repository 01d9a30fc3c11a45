"""python tests/stored_bundling.py tests/stored/NAME

Writes small samples of what `resolve`, `bundle`, `export` and `decode` store, from the corpus and
the run in `tests/stored/2`. As with `stored_samples.py`, a folder is never changed afterwards.
"""

import sys
import tempfile
from pathlib import Path

from random_models import random_arpa
from stored_samples import fingerprint

from helpers import ROOT, spoken_rows, stapes, write_kaldi
from stapes.io.files import write_json

EARLIER = ROOT / "tests/stored/2"


def write(out, scratch):
    corpus = write_kaldi(scratch / "corpus", [(*r[:3], r[3][:16000]) for r in spoken_rows(6)])
    (hotwords := scratch / "hotwords.txt").write_text("the\n")
    arpa, model = random_arpa(scratch / "words.arpa", ["the", "door"], 2), out / "bundles/with_lm"
    search = f"--set=decode.lm={arpa} decode.hotword_file={hotwords}"
    inputs = f"--model={model}", f"--data={scratch}/data"
    for command in (
        ("resolve", f"--data={EARLIER}/data", f"--out={out}/resolved.json"),
        ("prepare", f"--source={corpus}", f"--out={scratch}/data"),
        ("average", f"--train={EARLIER}/train", f"--out={scratch}/mean", "--set=average.count=1"),
        ("bundle", f"--model={scratch}/mean", f"--out={model}", search),
        ("export", *inputs, f"--out={out}/export", "--set=export.formats=[onnx]"),
        ("decode", *inputs, f"--out={out}/results", "--set=decode.also.wide=beam=16"),
    ):
        assert stapes(*command) == 0
    write_json(out / "fingerprints.json", {model.name: fingerprint(model)})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        write(Path(sys.argv[1]), Path(name))
