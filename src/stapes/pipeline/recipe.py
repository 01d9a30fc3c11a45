"""Recipes: every setting of every stage, checked before anything runs."""

import json
from collections.abc import Collection, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any, Self

from pydantic import PrivateAttr, create_model

from stapes.assignments import Assignment, Tree, read_assignments
from stapes.audio.config import CmvnSettings, FeatureSettings
from stapes.batching.config import AugmentSettings, BatchSettings
from stapes.config import Settings, build, changed_values, walk_fields, with_value
from stapes.corpus.config import PrepareSettings
from stapes.errors import StapesError, suggest
from stapes.export.config import ExportSettings
from stapes.export.sherpa import tell_if_unsuited
from stapes.families import FOR_SPEAKING, family_config, family_names
from stapes.pipeline.choices import Choices, value_and_default
from stapes.pipeline.graph import STAGES
from stapes.pipeline.idle import Idle, RunSize, find_idle
from stapes.resources import TEMPLATE, shipped
from stapes.scoring.metrics import OF_AUDIO
from stapes.text.config import VocabSettings
from stapes.training.config import AverageSettings, TrainSettings

DEFAULT_FAMILY = "transducer"
CHOSEN = "chosen"  # in the train stage's settings file: see `Recipe.note_for_training`
SIZING = ("batch.", "train.max_epochs", "train.extra.epochs", "train.accumulate", "train.processes")


class Recipe(Settings):
    family: str = DEFAULT_FAMILY
    """The kind of model, which decides what `model`, `loss` and `decode` hold."""
    prepare: PrepareSettings = PrepareSettings()
    features: FeatureSettings = FeatureSettings()
    cmvn: CmvnSettings = CmvnSettings()
    vocab: VocabSettings = VocabSettings()
    model: Any
    loss: Any
    batch: BatchSettings = BatchSettings()
    augment: AugmentSettings = AugmentSettings()
    train: TrainSettings = TrainSettings()
    average: AverageSettings = AverageSettings()
    export: ExportSettings = ExportSettings()
    decode: Any
    _choices: Choices = PrivateAttr(Choices())

    def sections(self, *names: str) -> Tree:
        tree = self.model_dump(mode="json")
        return {name: tree[name] for name in names}

    @property
    def unused(self) -> Sequence[str]:
        """The settings and sections that its model has no use for."""
        own = family_config(self.family).unused(self.model)
        return own if self.speaks else (*own, *FOR_SPEAKING)

    @property
    def hears(self) -> bool:
        """Whether the model learns from features of speech."""
        return "features" not in self.unused

    @property
    def speaks(self) -> bool:
        """Whether it makes audio."""
        return self.metric in OF_AUDIO

    @property
    def metric(self) -> str:
        return family_config(self.family).METRIC

    @property
    def obstacle_to_graphs(self) -> str:
        """Why the model cannot be exported as graphs; empty if it can."""
        if self.metric != "wer":
            return f"a model of the family {self.family} has only a TorchScript export"
        if self.family != "transducer" and not getattr(self.loss, "ctc_weight", 1):
            return "the graphs of this model would end in its CTC head, and loss.ctc_weight is 0"
        return ""

    def check_across_stages(self) -> None:
        """For a whole recipe. One stage's settings file lacks the sections to compare with."""
        self._check_sections()
        tell_if_unsuited(self, self.export.chosen(self.obstacle_to_graphs))
        if unknown := self.batch.mix.keys() - self.prepare.also.keys():
            raise StapesError(
                f"batch.mix names the corpus '{min(unknown)}'. Give its path as "
                f"prepare.also.{min(unknown)}."
            )
        self.refuse_idle(type(self).model_fields)

    def check_for_training(self) -> None:
        """Where the earlier stages' sections come from their outputs, and `decode` is unknown."""
        self.model_copy(update={"decode": type(self.decode)()})._check_sections()
        self.refuse_idle(STAGES["train"].sections)

    def _check_sections(self) -> None:
        family_config(self.family).check(self)
        self._refuse_unused()
        self._check_augmentation()
        if not self.speaks and self.vocab.type == "none":
            raise StapesError(f"the family {self.family} needs tokens. Set another vocab.type.")

    def _refuse_unused(self) -> None:
        unused = [tuple(name.split(".")) for name in self.unused]
        for key, _ in changed_values(self):
            if any(key[: len(name)] == name for name in unused):
                default = dict(walk_fields(type(self)))[key].default
                raise StapesError(
                    f"{'.'.join(key)} does nothing for this model of the family {self.family}. "
                    f"Remove it, or set it to {json.dumps(default)}."
                )

    def idle(self) -> dict[str, str]:
        """The dotted keys that have no effect given the other values, each with the reason and the
        remedy. It depends neither on the corpus nor on the hardware."""
        return {key: idle.reason for key, idle in find_idle(self, RunSize()).items()}

    def without_idle(self) -> Self:
        """An equivalent recipe, the same for all that differ from this one in idle settings."""
        recipe = self
        for key, idle in find_idle(self, RunSize()).items():
            if (module := key.removeprefix("train.lr_factors.")) != key:
                others = {name: f for name, f in recipe.train.lr_factors.items() if name != module}
                recipe = with_value(recipe, ("train", "lr_factors"), others)
            else:
                neutral = idle.neutral or value_and_default(self, key)[1]
                recipe = with_value(recipe, tuple(key.split(".")), neutral)
        return recipe

    def refuse_idle(self, sections: Collection[str]) -> None:
        """Raise StapesError if the user chose an idle setting in one of these sections.

        One that had an effect until a later source switched its feature off is no mistake.
        """
        for key, idle, given in self._asked_in_vain(RunSize()):
            if given.key[0] in sections:
                earlier = self._chosen_with(given)
                if earlier is not None and key in earlier.idle():
                    raise StapesError(f"{given.place}: {key} does nothing: {idle.reason}")

    def note_for_training(self) -> Tree:
        """To add to the train stage's settings file, which cannot else tell what was chosen."""
        keys = self._chosen_for_this_size()
        return {CHOSEN: " ".join(keys)} if keys else {}

    def _chosen_for_this_size(self) -> list[str]:
        """Keys that the user chose, and that a run of few steps or one process would leave idle."""
        keys, already_idle = list(self._choices.handed_on), self.idle()
        for key, _, given in self._asked_in_vain(RunSize(steps_per_epoch=1, processes=1)):
            _, later = self._choices.split_after(given.source)
            resized = any(".".join(one.key).startswith(SIZING) for one in later)
            if key not in already_idle and not resized and self._chosen_with(given) is not None:
                keys.append(key)
        return keys

    def refuse_idle_in_run(self, steps_per_epoch: int, processes: int) -> None:
        """As `refuse_idle`, for what only shows once a run is about to take its first step."""
        chosen = self._chosen_for_this_size()
        for key, idle in find_idle(self, RunSize(steps_per_epoch, processes)).items():
            if key in chosen:
                raise StapesError(f"{key} does nothing: {idle.reason}")

    def _asked_in_vain(self, size: RunSize) -> Iterator[tuple[str, Idle, Assignment]]:
        """Idle settings that ask for something. Whoever asks for none of a thing, gets none."""
        for key, idle in find_idle(self, size).items():
            value, default = value_and_default(self, key)
            asks = value and value not in (default, idle.neutral)
            if asks and (given := self._choices.last(key)):
                yield key, idle, given

    def _chosen_with(self, given: Assignment) -> Self | None:
        """The recipe as its author saw it, without later sources. None if nobody wrote that."""
        earlier, later = self._choices.split_after(given.source)
        family = Assignment(("family",), self.family, given.place)
        try:
            recipe = build(type(self), [*earlier, family]) if later else self
        except StapesError:  # it needs the later sources
            return None
        return None if self._choices.is_written_by_stapes(given.source, recipe) else recipe

    def keeping_enough(self) -> Self:
        """The recipe, with training keeping the epochs that averaging will ask for."""
        choose, keep = self.average.choose, self.train.keep
        keep = keep.model_copy(update={choose: max(getattr(keep, choose), self.average.count)})
        return self.model_copy(update={"train": self.train.model_copy(update={"keep": keep})})

    def _check_augmentation(self) -> None:
        if self.features.type == "mfcc":
            on_bins = [key for key in ("warp", "hiss", "colour_db") if getattr(self.augment, key)]
            if remedy := " ".join(f"augment.{key}=0" for key in on_bins):
                raise StapesError(f"MFCCs have no mel bins to work on. Set {remedy}.")
        if self.augment.speed and self.features.speeds != (1,):
            raise StapesError(
                "augment.speed computes features from the audio, so the stored copies would go "
                "unused. Set features.speeds=[1] with it."
            )


@cache
def recipe_class(family: str) -> type[Recipe]:
    config = family_config(family)
    return create_model(
        "Recipe",
        __base__=Recipe,
        model=(config.ModelSettings, config.ModelSettings()),
        loss=(config.LossSettings, config.LossSettings()),
        decode=(config.DecodeSettings, config.DecodeSettings()),
    )


def recipe_names() -> list[str]:
    folders = (Path("recipes"), TEMPLATE / "recipes")
    return sorted({path.stem for folder in folders for path in folder.glob("*.yaml")})


def load_recipe(name_or_file: str | Path, overrides: Sequence[Assignment] = ()) -> Recipe:
    assignments = [*_with_ancestors(_find(str(name_or_file), Path(), "recipe"), ()), *overrides]
    chosen = next((a for a in reversed(assignments) if a.key == ("family",)), None)
    if chosen and chosen.value not in family_names():
        advice = suggest(str(chosen.value), family_names())
        raise StapesError(f"{chosen.place}: there is no family '{chosen.value}'. {advice}")
    handed_on = [one.value for one in assignments if one.key == (CHOSEN,)]
    assignments = [one for one in assignments if one.key != (CHOSEN,)]
    recipe = build(recipe_class(chosen.value if chosen else DEFAULT_FAMILY), assignments)
    recipe._choices = Choices(assignments, str(handed_on[-1]).split() if handed_on else ())
    return recipe


def _find(name: str, beside: Path, place: str) -> Path:
    for path in (beside / name, beside / f"{name}.yaml", shipped(f"recipes/{name}.yaml")):
        if path.is_file():
            return path
    raise StapesError(f"{place}: there is no recipe '{name}'. {suggest(name, recipe_names())}")


def _with_ancestors(path: Path, descendants: tuple[Path, ...]) -> list[Assignment]:
    inherited, own = [], []
    assignments = read_assignments(path)
    if not assignments:
        raise StapesError(f"{path}: sets nothing. Start it with a line such as 'extends: rnnt'.")
    for assignment in assignments:
        if assignment.key != ("extends",):
            own.append(assignment)
            continue
        parent = _find(str(assignment.value), path.parent, assignment.place)
        lineage = (*descendants, path.resolve())
        if parent.resolve() in lineage:
            raise StapesError(f"{assignment.place}: the recipe extends itself. Name another.")
        inherited = _with_ancestors(parent, lineage)
    return [*inherited, *own]
