"""A bundle's model card: a `README.md` in the layout of the Hugging Face hub.

It holds no transcript, no speaker and no path of this machine. Whatever the user wrote, such as a
corpus's name, stands in a code span, where Markdown and HTML mean nothing.
"""

import logging
import re
from collections.abc import Iterator, Mapping

from stapes.config.assignments import Tree, to_yaml
from stapes.corpus.catalog import LICENCES
from stapes.io.bundle_index import write_card
from stapes.io.layout import CARD
from stapes.io.provenance import portable
from stapes.recipe import Recipe
from stapes.recipe.stored import load_stored
from stapes.report.experiment import Reported
from stapes.report.runs import Scores
from stapes.scoring.metrics import AUDIO_TITLES, OF_AUDIO, compared_by, kind_of, remarks
from stapes.scoring.wer import subsets_of

log = logging.getLogger(__name__)

METRIC_TITLES = {
    "wer": {"wer": "WER, %", "cer": "CER, %", "mer": "mixed error rate, %"},
    "bleu": {"bleu": "BLEU", "chrf": "chrF"},
    "perplexity": {"perplexity": "perplexity", "word_perplexity": "perplexity of a word"},
} | dict.fromkeys(OF_AUDIO, AUDIO_TITLES)
TASKS = {  # the hub's name for the task, by the kind of score
    "wer": "automatic-speech-recognition",
    "bleu": "translation",
    "perplexity": "text-generation",
    "mcd": "text-to-speech",
    "mel_mae": "audio-to-audio",
    "si_sdr": "audio-to-audio",
}
UNSTATED = "not stated"


def write_model_card(experiment: Reported) -> None:
    """Write the card into the experiment's bundle, unless the user has one of their own there."""
    if not write_card(bundle := experiment.results / "model", model_card(experiment)):
        log.warning(
            "%s: is your own, or has your edits, so it was not brought up to date.", bundle / CARD
        )


def model_card(experiment: Reported) -> str:
    """The text of an experiment's model card."""
    record, recipe = experiment.training.record, load_stored(experiment.results / "model")
    corpus = f" on {_code(experiment.corpus_name)}" if experiment.corpus_name else ""
    versions = ", ".join(f"{name} {_code(at)}" for name, at in record["environment"].items())
    epochs = experiment.training.history[-1].epochs_done
    lines = [
        f"---\n{to_yaml(_metadata(experiment, recipe.family))}---\n",
        f"# {_code(experiment.name)}{corpus}\n",
        f"A model of the family {_code(recipe.family)}, with {record['parameters']:,} parameters. "
        f"It was trained with Stapes for {epochs} {'epoch' if epochs == 1 else 'epochs'}.\n",
        "## Use\n",
        "This folder holds all that the model needs. With Stapes installed, run this in it:\n",
        _fenced(_first_command(recipe)),
        "## Scores\n",
        *_score_lines(experiment.metrics),
        "## Data\n",
        *_data_lines(experiment),
        "## Licences\n",
        *_licence_lines(experiment),
        "## Reproducing it\n",
        f"It was made with {versions}. `recipe.yaml` has its settings.\n",
    ]
    if experiment.command:
        filled = ", once its paths are filled in" if "..." in experiment.command else ""
        lines += f"This command makes it again{filled}:\n", _fenced(experiment.command)
    if steering := experiment.training.steering_in_words():
        lines.append(f"It was also steered while it trained: {_code(steering)}.\n")
    return "\n".join(lines)


def _first_command(recipe: Recipe) -> str:
    match recipe.spec.output, recipe.spec.input == "text":
        case "transcript", _:
            return "stapes transcribe --model . recording.wav"
        case "translation", takes_text:
            return (
                f"stapes translate --model . {'sentences.txt' if takes_text else 'recording.wav'}"
            )
        case "speech", True:
            return 'stapes synthesize --model . "Some words." --out said.wav'
        case "speech", False:
            return "stapes convert --model . recording.wav --out converted.wav"
        case "clean_speech", _:
            return "stapes denoise --model . recording.wav --out clean.wav"
    return "stapes evaluate --model . --source sentences.txt"


def _metadata(experiment: Reported, family: str) -> Tree:
    """The front matter, by which the hub lists a model and shows its scores."""
    task = TASKS[kind_of(experiment.metrics["test"])]
    corpus = _one_line(experiment.corpus_name or "unnamed")
    results = [
        {
            "task": {"type": task},
            "dataset": {"name": corpus, "type": corpus, "split": _one_line(name)},
            "metrics": [{"type": metric, "value": scores[metric]} for metric in _titles(scores)],
        }
        for name, scores in _scored_sets(experiment.metrics)
    ]
    metadata: Tree = {"library_name": "stapes", "pipeline_tag": task, "tags": [family]}
    if language := experiment.settings.get("prepare.text.language"):
        metadata["language"] = re.split("[-_]", str(language))[0]
    if base := experiment.training.record.get("base"):
        metadata["license"] = base["licence"]
        if base["revision"]:  # it came from the hub
            metadata["base_model"] = base["name"]
    return metadata | {"model-index": [{"name": _one_line(experiment.name), "results": results}]}


def _scored_sets(metrics: Mapping[str, Scores]) -> Iterator[tuple[str, Mapping[str, object]]]:
    for split in (name for name in ("test", "dev") if name in metrics):
        yield split, metrics[split]
        yield from ((f"{split}: {name}", each) for name, each in subsets_of(metrics[split]).items())


def _titles(scores: Mapping[str, object]) -> dict[str, str]:
    titles = METRIC_TITLES[kind_of(scores)]
    shown = scores.keys() if compared_by(scores) == "mer" else scores.keys() - {"mer"}
    return {name: title for name, title in titles.items() if name in shown}


def _score_lines(metrics: Mapping[str, Scores]) -> Iterator[str]:
    titles = _titles(metrics["test"])
    yield _row("Set", "Utterances", *titles.values())
    yield "|---" * (2 + len(titles)) + "|"
    for name, scores in _scored_sets(metrics):
        yield _row(_code(name), f"{scores['utterances']:,}", *(_figure(scores, m) for m in titles))
    yield "\nIn brackets are 95% intervals. Choices were made on dev, never on test."
    yield "The scores say little of speakers, topics or conditions that the corpus lacks.\n"
    yield from (f"On test: {_code(remark)}\n" for remark in remarks(metrics["test"]))


def _figure(scores: Mapping[str, object], metric: str) -> str:
    if f"{metric}_low" not in scores:
        return f"{scores[metric]:.2f}" if metric in scores else ""
    return "{:.2f} ({:.2f} to {:.2f})".format(*(scores[metric + e] for e in ("", "_low", "_high")))


def _data_lines(experiment: Reported) -> Iterator[str]:
    splits = experiment.corpus["splits"]
    has_audio = any(size["seconds"] for size in splits.values())
    yield _row("Set", "Utterances", *(("Speakers", "Hours") if has_audio else ()))
    yield "|---" * (4 if has_audio else 2) + "|"
    for name, size in splits.items():
        spoken = (f"{size['speakers']:,}", f"{size['seconds'] / 3600:.2f}") if has_audio else ()
        yield _row(_code(name), f"{size['utterances']:,}", *spoken)
    yield ""
    if labelled := experiment.corpus["findings"].get("model_labelled"):
        yield f"Of the training utterances, {labelled['count']:,} are model-labelled.\n"
    if (share := experiment.settings.get("prepare.train_share", 1)) != 1:
        yield f"That is {share:.0%} of the corpus's training set.\n"


def _licence_lines(experiment: Reported) -> Iterator[str]:
    settings, corpus = experiment.settings, experiment.corpus_name
    stated = settings.get("prepare.licence")
    # Only a corpus that was asked for by its name is known to be the one of that name.
    known = LICENCES.get(corpus) if f"corpus={corpus} " in experiment.command else None
    yield f"- The corpus: {_code(stated) if stated else known or UNSTATED}."
    for key, other in settings.items():
        if key.startswith("prepare.also."):
            yield f"- Also trained on {_code(other)}: {LICENCES.get(str(other), UNSTATED)}."
    if source := settings.get("label.source"):
        yield f"- Also trained on the audio of {_code(source)}: {UNSTATED}."
    if teacher := settings.get("label.teacher"):
        yield f"- It learnt from the labels of {_code(teacher)}, whose terms may apply to it."
    if base := experiment.training.record.get("base"):
        name, licence = _code(base["name"]), _code(base["licence"])
        yield f"- It was fine-tuned from {name}, and is subject to that model's licence: {licence}."
    else:
        yield "- The weights: for their owner to state, as `license` at the top of this file."
    yield ""


def _one_line(text: object) -> str:
    return " ".join("".join(c if c.isprintable() else " " for c in portable(str(text))).split())


def _code(text: object) -> str:
    """A code span, fenced with more backticks than any run of them in the text."""
    fence = _fence(line := _one_line(text), 1)
    return f"{fence} {line} {fence}" if len(fence) > 1 else f"`{line}`"


def _fenced(command: str) -> str:
    return f"{_fence(command, 3)}sh\n{command}\n{_fence(command, 3)}\n"


def _fence(text: str, shortest: int) -> str:
    return "`" * max([shortest, *(len(run) + 1 for run in re.findall("`+", text))])


def _row(*cells: str) -> str:
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"
