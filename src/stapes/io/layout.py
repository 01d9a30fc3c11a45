"""The names of the files in a bundle and in a results folder, for use without importing torch."""

from pathlib import Path

from stapes.errors import StapesError

INDEX, WEIGHTS, RECIPE = "bundle.json", "model.safetensors", "recipe.yaml"
CMVN, FUSED_LM = "cmvn.json", "fused_lm.yaml"
BASE = "base"  # the small files of the published model that it started from
SEARCH_FILES = "decode"  # a bundle's folder for its language model, vocoder or hotwords
HOTWORDS = "hotwords.txt"  # within SEARCH_FILES
# The results' folder for audio, n-best lists, and the hypotheses of the searches in `decode.also`.
DECODED = "decoded"
BEFORE = "before"  # in the place of a search's name: the published model, before fine-tuning
TEACHER = "teacher"  # the same for the model in `label.teacher`. It names its corpus too.
SEGMENTS = "segments.jsonl"  # the manifest that `segment` or `label` writes
AUDIT = "audit"  # the results' folder for these three
AUDIT_PAGE, AUDIT_RANKING, AUDIT_CLIPS = "audit.html", "audit.jsonl", "audit-clips"
PLAN = "plan"  # beside a stage's outputs: the settings files that the pipeline gives to its stages
CARD = "README.md"  # a model card, in a bundle as on the Hugging Face hub
DVC_OUTS = "dvc_outs"  # in a project: where DVC tracks the outputs
RUNS = "runs"  # beside the results folders: each run's checkpoints
FROZEN = ".frozen"  # within RUNS: the outputs of pretrained encoders' frozen layers
RESULTS_LOCK = f"{PLAN}/lock"  # a pipeline holds it while it may write to the results folder
REFERENCES = "references"  # the results' copy of the dev and test manifests that were scored


def hypothesis_file(split: str, search: str) -> str:
    """Where a split's hypotheses go, within the results folder. The main search is named ''."""
    return f"{DECODED}/{split}-{search}.hyp" if search else f"{split}.hyp"


def nbest_file(split: str) -> str:
    """Where a split's n-best lists go, within the results folder."""
    return f"{DECODED}/{split}.nbest.jsonl"


def searches_file(split: str) -> str:
    """Where `decode` lists the searches that it ran on a split, within the results folder."""
    return f"{DECODED}/{split}.searches.json"


def audio_folder(split: str, search: str) -> str:
    """Where the audio that a model makes for a split goes, within the results folder."""
    return f"{DECODED}/{split}-{search}" if search else f"{DECODED}/{split}"


def model_in(path: Path) -> Path:
    """The bundle in an experiment's folder. Any other path is returned as it is."""
    return path / "model" if (path / "model" / INDEX).is_file() else path


def require_bundle(folder: Path, setting: str = "") -> None:
    """Raise StapesError unless the folder is a bundle. Any `setting` starts the message."""
    for name in (INDEX, WEIGHTS, RECIPE):
        if not (folder / name).is_file():
            place = f"{setting}: {folder}" if setting else folder
            raise StapesError(
                f"{place}: has no {name}, so it is no bundle. Name the model/ folder of an "
                "experiment."
            )
