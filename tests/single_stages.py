"""A folder in which the stages up to `train` are run one at a time, in this process."""

from helpers import TINY_RECIPE, spoken_rows, stapes, write_kaldi
from stapes.training.run_folder import Training

PAUSE = "train.job.epochs=1"


class Work:
    """A folder in which a user runs the stages one at a time, again and again."""

    def __init__(self, folder, capsys):
        self.folder, self.capsys = folder, capsys
        self.corpus = write_kaldi(folder / "corpus", spoken_rows(12))
        (folder / "tiny.yaml").write_text(TINY_RECIPE.replace("24}", "8, speeds: [1]}"))

    def stage(self, name, *inputs, out, settings="", options=()):
        paths = [*options, *(f"--{flag}={self.folder / flag}" for flag in inputs)]
        paths += [f"--source={self.corpus}"] if name == "prepare" else []
        recipe = f"--recipe={self.folder}/tiny.yaml"
        return stapes(name, *paths, recipe, f"--out={self.folder / out}", "--set", settings)

    def prepare(self, prepare="", cmvn="", vocab=""):
        assert self.stage("prepare", out="data", settings=prepare) == 0
        assert self.stage("features", "data", out="features") == 0
        assert self.stage("cmvn", "features", out="cmvn", settings=cmvn) == 0
        assert self.stage("vocab", "data", out="vocab", settings=vocab) == 0

    def train(self, settings="", status=0, resolved=""):
        """What it printed."""
        self.capsys.readouterr()
        inputs = ("data", "features", "cmvn", "vocab")
        options = [f"--resolved={resolved}"]
        returned = self.stage("train", *inputs, out="train", settings=settings, options=options)
        printed = self.capsys.readouterr().err
        assert returned == status, printed
        return printed

    @property
    def weights(self):
        training = Training.load(self.folder / "train")
        return (training.folder / training.history[-1].weights_file).read_bytes()

    @property
    def runs(self):
        return sorted(self.folder.glob("runs/*/"))
