"""Random histories of a project end with a fresh project's results, and repeat no training.

STAPES_TEST_HISTORIES sets the minutes for which to play them, and STAPES_TEST_SEED the first seed.
A step runs an engine for seconds, which is too slow for Hypothesis to search and shrink.
"""

import os
import random
import shutil
import time
from functools import reduce
from itertools import chain, count

import pytest
import soundfile
from projects import STAGES, PlainProject, essence, zero_second_half

from helpers import files_in, spoken_rows, write_kaldi
from stapes.io.digests import digest
from stapes.io.yaml import parse_yaml

MINUTES = float(os.environ.get("STAPES_TEST_HISTORIES", 0))
ROUNDS = 12 if MINUTES else 4  # each ends with a full run

# Each is set to this value, or back to null for the recipe's.
FOR_TRAINING = {
    "train.seed": 1,
    "vocab.type": "bpe",
    "features.bins": 20,
    "prepare.text.case": "upper",
}
AFTER_TRAINING = {"decode.beam": 2, "average.count": 1}
FILES = ["test.hyp", "metrics.json", "model", "model/tokens.txt", "train/training.json"]


class History:
    """A project, and what its user may do to it."""

    def __init__(self, folder, seed):
        self.project, self.rng = PlainProject.create(folder), random.Random(seed)
        write_kaldi(self.project.folder / "data/more", spoken_rows(12, first=3))
        self.originals = files_in(self.project.folder / "data")
        self.engine = self.rng.choice(["snakemake", "dvc"])
        self.commits = [self.project.commit()]
        self.trained, self.expected = set(), {}

    @property
    def params(self):
        return parse_yaml((self.project.folder / "params.yaml").read_text())

    @property
    def corpus(self):
        return self.project.folder / self.params["corpus"]

    @property
    def results(self):
        return self.project.folder / "exp" / self.corpus.name / (self.params["name"] or "tiny")

    def setting(self, key):
        return reduce(lambda section, name: (section or {}).get(name), key.split("."), self.params)

    def request(self, *settings):
        """A digest of the corpus's content, and of what params.yaml has for these settings."""
        values = {key: self.setting(key) for key in chain(*settings)}
        content = {name: data.hex() for name, data in files_in(self.corpus).items()}
        return digest(self.corpus.name, content, values)

    def run(self, *arguments, check=True):
        cores = ["--cores=1"] if self.engine == "snakemake" else []
        print(f"  $ {self.engine}", *arguments, flush=True)
        output = self.project.run(self.engine, *cores, *arguments, check=check)
        assert "Traceback" not in output, output
        if self.project.has_trained:
            assert self.request(FOR_TRAINING) not in self.trained, output
            self.trained.add(self.request(FOR_TRAINING))

    def run_everything(self):
        self.run(*["repro"] * (self.engine == "dvc"))
        if (request := self.request(FOR_TRAINING, AFTER_TRAINING)) not in self.expected:
            self.expected[request] = self.project.fresh()
        assert essence(self.results) == self.expected[request], self.project.output
        seed = self.params["train"]["seed"] or 0
        assert f"  seed: {seed}\n" in (self.results / "report.html").read_text().split("train:")[-1]
        if self.rng.random() < 0.5:
            self.commits.append(self.project.commit())

    def edit_a_transcript(self):
        lines = (file := self.corpus / "text").read_text().splitlines()
        lines[self.rng.randrange(len(lines))] += " again"
        file.write_text("\n".join(lines) + "\n")

    def edit_an_audio_file(self):
        """Its size stays the same."""
        samples, rate = soundfile.read(file := self.rng.choice(sorted(self.corpus.glob("wav/*"))))
        soundfile.write(file, samples[::-1], rate)

    def restore_the_corpus(self):
        """As from a backup, with times that are older than any output's."""
        for name, content in self.originals.items():
            if (file := self.project.folder / "data" / name).read_bytes() != content:
                file.write_bytes(content)
                os.utime(file, (1e9, 1e9))

    def change_a_setting(self):
        key, other = self.rng.choice([*FOR_TRAINING.items(), *AFTER_TRAINING.items()])
        value = None if self.setting(key) == other else other
        self.project.set(key, value)
        return f"{key}={value}"

    def _an_output(self):
        folders = (self.results, self.results.parent / "shared", self.project.folder / "dvc_outs")
        paths = [path for folder in folders for path in sorted(folder.rglob("*"))]
        return self.rng.choice(paths) if paths else None

    def delete_an_output(self):
        if path := self._an_output():
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        return path

    def damage_an_output(self):
        if not ((path := self._an_output()) and path.is_file()):
            return None
        zero_second_half(path)
        path.touch()  # DVC goes by the time
        return path

    def ask_for_a_stage(self):
        stage = self.rng.choice(sorted(STAGES))
        self.run(*(["repro", stage] if self.engine == "dvc" else ["--until", stage]))

    def ask_for_a_file(self):
        if self.engine == "snakemake":
            self.run(self.results.relative_to(self.project.folder) / self.rng.choice(FILES))
        else:
            self.run("repro", "--downstream", self.rng.choice(sorted(STAGES)), check=False)

    def force_a_stage(self):
        """DVC's stage may refuse, if it lacks an input."""
        stage = self.rng.choice(sorted(STAGES))
        if self.engine == "snakemake":
            self.run("--forcerun", stage, "--until", stage)
        else:
            self.run("repro", "--force", "--single-item", stage, check=False)

    def switch_engine(self):
        self.engine = "dvc" if self.engine == "snakemake" else "snakemake"

    def switch_corpus(self):
        self.project.set("corpus", "data/more" if self.corpus.name == "calls" else "data/calls")

    def switch_name(self):
        self.project.set("name", None if self.params["name"] else "other")

    def check_out_an_older_commit(self):
        self.project.run("git", "checkout", "--force", commit := self.rng.choice(self.commits))
        if self.rng.random() < 0.5:  # it fails if the commit has outputs that DVC never made
            self.project.run("dvc", "checkout", "--force", check=False)
        return self.commits.index(commit)

    ACTIONS = (
        *(edit_a_transcript, edit_an_audio_file, restore_the_corpus, restore_the_corpus),
        *(change_a_setting, change_a_setting, delete_an_output, damage_an_output),
        *(ask_for_a_stage, ask_for_a_file, force_a_stage),
        *(switch_engine, switch_engine, switch_corpus, switch_name, check_out_an_older_commit),
    )

    def play_a_round(self):
        for action in self.rng.choices(self.ACTIONS, k=self.rng.randint(1, 5)):
            print(action.__name__, flush=True)
            if (detail := action(self)) is not None:
                print(f"  {detail}")
        self.run_everything()


@pytest.mark.slow
@pytest.mark.timeout(900 + 60 * MINUTES)
@pytest.mark.usefixtures("preloaded")
def test_any_history_ends_with_the_results_of_a_fresh_project(tmp_path):
    deadline = time.monotonic() + 60 * MINUTES
    for seed in count(int(os.environ.get("STAPES_TEST_SEED", 0))):
        print(f"The history of seed {seed}")
        history = History(tmp_path / str(seed), seed)
        history.run_everything()
        for _ in range(ROUNDS):
            history.play_a_round()
            if MINUTES and time.monotonic() > deadline:
                return
        if not MINUTES:
            return
        shutil.rmtree(tmp_path / str(seed))
