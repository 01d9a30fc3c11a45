"""Recipes: every setting of every stage, checked before anything runs.

A recipe is put together from several sources, each of which overrides those before it: the recipes
that it extends, its own file, params.yaml, and the command line.

A setting is called idle if the other values leave it without effect, as the width of SpecAugment's
masks is when there are no masks. Asking for an idle setting is refused, but inheriting one is not.
`idle.py` finds them, and `choices.py` tells which values the user asked for.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import fields
from functools import cache
from pathlib import Path
from typing import Self, cast

from pydantic import PrivateAttr, create_model

from stapes.audio.config import CmvnSettings, FeatureSettings
from stapes.batching.config import AugmentSettings, BatchSettings, SequenceBatchSettings
from stapes.config import Settings, build, published_models, with_value
from stapes.config.assignments import Assignment, Tree, as_assignments, flattened, read_assignments
from stapes.config.curation import MODEL_SETTINGS, AuditSettings, LabelSettings, SegmentSettings
from stapes.config.export import ExportSettings
from stapes.config.plugins import PLUGIN_ADVICE
from stapes.corpus.config import PrepareSettings
from stapes.errors import StapesError, suggest
from stapes.families import FAMILIES
from stapes.families.base import Family, RecogniserFamily
from stapes.io.layout import BEFORE, PLAN, TEACHER
from stapes.io.resources import TEMPLATE, in_project, project_folders, shipped
from stapes.nn.encoders.config import ENCODERS, EncoderSettings
from stapes.pretrained.config import PretrainedEncoderSettings
from stapes.recipe.auto import with_auto_listed
from stapes.recipe.batch_kinds import without_other_kinds
from stapes.recipe.choices import Choices, value_and_default
from stapes.recipe.idle import Idle, RunSize, find_idle
from stapes.recipe.sections import SECTIONS
from stapes.recipe.tuned import with_overrides_untuned
from stapes.search.config import DecodingSettings
from stapes.text.config import OTHERS, VocabSettings
from stapes.training.config import AverageSettings, TrainSettings

DEFAULT_FAMILY = "transducer"
CHOSEN = "chosen"  # a key in the train stage's settings file: see `Recipe.note_for_training`
JOB = "job"  # a key in each stage's settings file, for the pipeline alone
# The settings that decide how many steps a run takes, and on how many processes.
SIZING = (
    *("batch.", "train.max_", "train.minutes", "train.extra.epochs"),
    *("train.accumulate", "train.processes"),
)


class Recipe(Settings):
    """The settings of one experiment, in sections. `load_recipe` reads and validates one."""

    family: str = DEFAULT_FAMILY
    """The kind of model, which decides what `model`, `loss`, `batch` and `decode` hold."""
    segment: SegmentSettings = SegmentSettings()
    audit: AuditSettings = AuditSettings()
    label: LabelSettings = LabelSettings()
    prepare: PrepareSettings = PrepareSettings()
    features: FeatureSettings = FeatureSettings()
    cmvn: CmvnSettings = CmvnSettings()
    vocab: VocabSettings = VocabSettings()
    model: Settings
    loss: Settings
    batch: BatchSettings
    augment: AugmentSettings = AugmentSettings()
    train: TrainSettings = TrainSettings()
    average: AverageSettings = AverageSettings()
    export: ExportSettings = ExportSettings()
    decode: DecodingSettings
    _choices: Choices = PrivateAttr(Choices())

    @property
    def name(self) -> str:
        """The name or the path that `load_recipe` was given. Empty for a stored recipe."""
        return self._choices.recipe_name

    def sections(self, *names: str) -> Tree:
        """The values of these sections, as nested dictionaries of JSON types."""
        tree = self.model_dump(mode="json")
        return {name: tree[name] for name in names}

    @property
    def spec(self) -> Family:
        """Its family's declaration, holding this recipe's values."""
        sections = {field.name: getattr(self, field.name) for field in fields(Family)[1:]}
        return FAMILIES[self.family](self.family, **sections)

    @property
    def skipped_sections(self) -> list[str]:
        """The sections, and the stages of the same names, that its family or its settings omit."""
        curation = MODEL_SETTINGS.items()
        unset = (stage for stage, model in curation if not getattr(getattr(self, stage), model))
        return [*self.spec.skipped_sections, *unset]

    @property
    def scored_teacher(self) -> str:
        """The teacher, if it can be scored beside this model: that is, if this is an ASR model."""
        return self.label.teacher if self.spec.output == "transcript" else ""

    @property
    def scoring_text(self) -> dict[str, str]:
        """The `prepare.text` settings with which its transcripts are scored, where they differ.

        A pretrained model keeps the case and punctuation that it knows, and neither counts. BLEU
        counts them for every model.
        """
        keeps_them = published_models(self) and self.spec.output != "translation"
        return {"case": "lower", "punctuation": "remove"} if keeps_them else {}

    def with_search(self, decode: DecodingSettings) -> Self:
        """A copy with another `decode` section. Call `check_search` to validate it."""
        return self.model_copy(update={"decode": decode})

    def check_search(self) -> None:
        """Raise StapesError if `decode`, or a search in `decode.also`, does not suit the model."""
        self.spec.check()
        self.decode.variants()

    @property
    def plugin_digests(self) -> list[str]:
        """Digests of the source of the plugins that add its family or its encoder, if any do."""
        digests = [FAMILIES.code_digest(self.family)]
        for _, section in self.model:
            if isinstance(section, EncoderSettings):
                digests.append(ENCODERS.code_digest(section.type))
        return list(filter(None, digests))

    def check_across_stages(self) -> None:
        """Raise StapesError if sections contradict each other, or if a chosen setting is idle.

        Call it only on a whole recipe. One stage's settings file lacks the other stages' sections.
        """
        self._check_sections()
        if self.spec.fine_tunes_whole_model and BEFORE in self.decode.also:
            raise StapesError(f"decode.also.{BEFORE}: is the published model's name. Use another.")
        self.export.chosen(self.spec.why_not_exportable)
        for name in self.prepare.subtasks.keys() - self.vocab.others.keys():
            raise StapesError(f"prepare.{name}: the model has no such task. Set vocab.{name}.type.")
        mix = self.batch.mix if isinstance(self.batch, SequenceBatchSettings) else {}
        if unknown := mix.keys() - {*self.prepare.also, *[TEACHER] * bool(self.label.teacher)}:
            raise StapesError(
                f"batch.mix names the corpus '{min(unknown)}'. Give its path as "
                f"prepare.also.{min(unknown)}."
            )
        if self.label.teacher:
            self._check_teacher()
        self.refuse_idle(type(self).model_fields)

    def _check_teacher(self) -> None:
        if not (self.label.source or self.segment.model):
            raise StapesError("label.teacher has no audio to label. Name a folder as label.source.")
        for section, names in ("prepare", self.prepare.also), ("decode", self.decode.also):
            if TEACHER in names:
                raise StapesError(
                    f"{section}.also.{TEACHER}: is label.teacher's name. Use another."
                )

    def refuse_unsegmented(self, source: str) -> None:
        """Raise StapesError if a command is to read a corpus that this recipe would first cut."""
        if self.segment.model and Path(source).expanduser().is_dir():
            raise StapesError(
                f"{source}: this recipe first cuts its recordings. Run `stapes segment`, and give "
                "the segments.jsonl that it writes. Or use a recipe with no segment.model."
            )

    def check_for_training(self) -> None:
        """The part of `check_across_stages` that the `train` stage can do by itself.

        That stage reads the earlier stages' sections from their outputs. It is not told `decode`,
        so the default search stands in for that.
        """
        self.with_search(type(self.decode)())._check_sections()
        self.refuse_idle(SECTIONS["train"])

    def _check_sections(self) -> None:
        spec = self.spec
        self.check_search()
        self._without_idle_in(spec.skipped_sections).spec.refuse(*_unused_by(spec))
        self._check_augmentation()
        self._check_pretrained_encoder()
        if not spec.outputs_audio and self.vocab.type == "none":
            raise StapesError(f"the family {self.family} needs tokens. Set another vocab.type.")
        if self.train.auto and not (isinstance(spec, RecogniserFamily) and spec.uses_features):
            raise StapesError(
                f"{self.train.auto[0]}=auto is for an ASR model that takes features. Give a number."
            )
        search = self.train.validation.search
        if search and spec.output == "transcript" and search not in spec.searches:
            advice = suggest(search, spec.searches)
            raise StapesError(f"train.validation.search cannot be '{search}' here. {advice}")
        if self.train.metric in spec.diagnostic_metrics:
            raise StapesError(
                f"a lower {self.train.metric} is no better. Set train.metric to loss."
            )

    def _without_idle_in(self, sections: Collection[str]) -> Self:
        """A copy with the family's idle settings in these sections reset: they may be inherited."""
        recipe = self
        for key in self.spec.idle():
            if (path := tuple(key.split(".")))[0] in sections:
                recipe = with_value(recipe, path, value_and_default(self, key)[1])
        return recipe

    @property
    def pretrained_encoder(self) -> PretrainedEncoderSettings | None:
        """The `model.encoder` section, if it is of the type `pretrained`."""
        encoder = getattr(self.model, "encoder", None)
        return encoder if isinstance(encoder, PretrainedEncoderSettings) else None

    def base_models(self) -> dict[str, str]:
        """The name of the model that it starts from, if any, by the dotted key that gives it.

        Raises:
            StapesError: If it needs one, and names none. A shipped recipe leaves that to its user.
        """
        if not (names := published_models(self)) and self.pretrained_encoder:
            raise StapesError(
                "model.encoder.pretrained is empty. Name the model to start from, as in "
                "model.encoder.pretrained=facebook/wav2vec2-base-960h."
            )
        return names

    def _check_pretrained_encoder(self) -> None:
        if not (encoder := self.pretrained_encoder):
            return
        self.spec.refuse("model.splice")
        if encoder.store_frozen and (self.augment.needs_waveform or self.train.warm_start.path):
            other = "train.warm_start" if self.train.warm_start.path else "`augment`"
            raise StapesError(
                f"model.encoder.store_frozen stores what the published layers make of the clean "
                f"audio, so {other} could not act on them. Set it to false."
            )

    def idle(self) -> dict[str, str]:
        """The idle settings: for each dotted key, why it has no effect, and the remedy.

        The answer depends neither on the corpus nor on the hardware.
        """
        return {key: idle.reason for key, idle in find_idle(self, RunSize()).items()}

    def without_idle(self) -> Self:
        """A copy with every idle setting reset. Recipes that differ only in those become equal."""
        recipe = self
        for key, idle in find_idle(self, RunSize()).items():
            if key.startswith(("train.lr_factors.", "train.freeze_for.")):
                _, table, module = key.split(".", 2)
                others = {
                    name: v for name, v in getattr(recipe.train, table).items() if name != module
                }
                recipe = with_value(recipe, ("train", table), others)
            else:
                neutral = idle.neutral or value_and_default(self, key)[1]
                recipe = with_value(recipe, tuple(key.split(".")), neutral)
        return recipe

    def refuse_idle(self, sections: Collection[str]) -> None:
        """Raise StapesError if the user chose an idle setting in one of these sections.

        A setting is accepted if it had an effect where it was written, and became idle only when a
        later source switched its feature off.
        """
        for key, idle, assignment in self._idle_assignments(RunSize()):
            if assignment.key[0] in sections:
                as_written = self._as_author_saw_it(assignment)
                if as_written is not None and key in as_written.idle():
                    raise StapesError(f"{assignment.place}: {key} does nothing: {idle.reason}")

    def note_for_training(self) -> Tree:
        """An entry for the `train` stage's settings file, with the keys for `refuse_idle_in_run`.

        That file lists every value, so the stage could not otherwise tell which the user chose.
        """
        keys = self._chosen_keys_that_depend_on_size()
        return {CHOSEN: " ".join(keys)} if keys else {}

    def _chosen_keys_that_depend_on_size(self) -> list[str]:
        """The keys that the user chose, and that too few steps or processes would leave idle.

        A key is left out if a later source changed the size of the run, as for a quick trial.
        """
        keys, already_idle = list(self._choices.noted_keys), self.idle()
        # With `train.max_steps`, it is long epochs that leave too few of them.
        sizes = [RunSize(steps, processes=1) for steps in (1, self.train.max_steps) if steps]
        chosen = {key: given for size in sizes for key, _, given in self._idle_assignments(size)}
        for key, assignment in chosen.items():
            _, later = self._choices.split_after(assignment.source)
            is_resized = any(".".join(change.key).startswith(SIZING) for change in later)
            if key in already_idle or is_resized:
                continue
            if self._as_author_saw_it(assignment) is not None:
                keys.append(key)
        return keys

    def refuse_idle_in_run(self, steps_per_epoch: int, processes: int) -> None:
        """Like `refuse_idle`, for settings that prove idle only once the run's size is known.

        An example is a warm-up of more steps than the whole run has.
        """
        chosen = self._chosen_keys_that_depend_on_size()
        for key, idle in find_idle(self, RunSize(steps_per_epoch, processes)).items():
            if key in chosen:
                raise StapesError(f"{key} does nothing: {idle.reason}")

    def _idle_assignments(self, size: RunSize) -> Iterator[tuple[str, Idle, Assignment]]:
        """Yield each idle setting that the user set, with its key, its reason and its assignment.

        A value of zero, false or empty, or the default, asks for nothing, and is left out.
        """
        for key, idle in find_idle(self, size).items():
            value, default = value_and_default(self, key)
            asks_for_something = value and value not in (default, idle.neutral)
            if asks_for_something and (assignment := self._choices.users_assignment(key)):
                yield key, idle, assignment

    def _as_author_saw_it(self, assignment: Assignment) -> Self | None:
        """The recipe as it stood at the end of the assignment's source, before any later one.

        Returns None if that is no valid recipe, or if Stapes wrote that source and no person did.
        """
        earlier, later = self._choices.split_after(assignment.source)
        family = Assignment(("family",), self.family, assignment.place)
        try:
            recipe = build(type(self), [*earlier, family]) if later else self
        except StapesError:  # it is valid only with the later sources
            return None
        return None if self._choices.is_written_by_stapes(assignment.source, recipe) else recipe

    def keeping_enough(self) -> Self:
        """A copy whose `train.keep` keeps at least the checkpoints that `average` will need."""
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


def _unused_by(spec: Family) -> Iterator[str]:
    """Yield the keys and sections that every recipe has, but that this family does not use."""
    yield from spec.skipped_sections
    for name in AugmentSettings.model_fields:
        if name not in spec.augmentations:
            yield f"augment.{name}"
    yield from (f"vocab.{name}" for name in OTHERS if name not in spec.extra_vocabularies)
    if spec.output != "translation":
        yield "vocab.of"
    yield "prepare.more_text" if spec.outputs_audio else "vocab.voices"


@cache
def recipe_class(family: type[Family]) -> type[Recipe]:
    """The subclass of `Recipe` with this family's `model`, `loss`, `decode` and `batch`."""
    model, loss, decode, batch = cast(tuple[type[Settings], ...], family.section_types)
    return create_model(
        "Recipe",
        __base__=Recipe,
        model=(model, model()),
        loss=(loss, loss()),
        decode=(decode, decode()),
        batch=(batch, batch()),
    )


def recipe_names() -> list[str]:
    """The names of the recipes in the project's `recipes/` folder, and of those shipped."""
    folders = (*project_folders(), TEMPLATE)
    return sorted({path.stem for folder in folders for path in folder.glob("recipes/*.yaml")})


def load_recipe(name_or_file: str | Path, overrides: str | Sequence[Assignment] = ()) -> Recipe:
    """Read a recipe, with those that it extends, and validate each of its settings.

    Args:
        name_or_file: A recipe's name, such as `rnnt`, or the path of its YAML file.
        overrides: Changes to it, such as `"train.max_epochs=3 decode.beam=4"`.

    Raises:
        StapesError: If there is no such recipe, or a setting is unknown or invalid.
    """
    name = str(name_or_file)
    return _built([*recipe_assignments(name), *as_assignments(overrides)], name)


def recipe_of(assignments: Sequence[Assignment]) -> Recipe:
    """The recipe with these settings, and otherwise defaults."""
    return _built(assignments, "")


def recipe_from(sections: Mapping[str, object]) -> Recipe:
    """The recipe with these sections, as `Recipe.sections` gives them, and otherwise defaults."""
    values = ((key, value) for key, value in flattened(sections) if value is not None)
    return _built([Assignment(tuple(key.split(".")), v, "a record") for key, v in values], "")


def recipe_assignments(name_or_file: str) -> list[Assignment]:
    """What a recipe's file sets, after what the recipes that it extends set. Nothing is checked."""
    return _with_ancestors(_find(name_or_file, Path(), "recipe"), ())


def _built(assignments: Sequence[Assignment], name: str) -> Recipe:
    family = DEFAULT_FAMILY
    if chosen := next((a for a in reversed(assignments) if a.key == ("family",)), None):
        family = str(chosen.value)
        if family not in FAMILIES:
            advice = f"{suggest(family, FAMILIES)} {PLUGIN_ADVICE}"
            raise StapesError(f"{chosen.place}: there is no family '{family}'. {advice}")
    notes = [a.value for a in assignments if a.key == (CHOSEN,)]
    model = recipe_class(FAMILIES[family])
    assignments = [a for a in assignments if a.key != (CHOSEN,) and not _is_of_job(a)]
    assignments = with_auto_listed(without_other_kinds(assignments, model, family))
    assignments = with_overrides_untuned(assignments)
    recipe = build(model, assignments)
    recipe._choices = Choices(assignments, str(notes[-1]).split() if notes else (), name)
    return recipe


def _is_of_job(assignment: Assignment) -> bool:
    """Whether it is under the `job` key of a settings file, and no mistake for `train.job`."""
    return assignment.key[0] == JOB and Path(assignment.source).parent.name == PLAN


def _find(name: str, beside: Path, place: str) -> Path:
    """The file of a recipe: in the folder `beside`, or else among the named recipes."""
    nearby = (in_project(beside / file) for file in (name, f"{name}.yaml"))
    for path in (*nearby, shipped(f"recipes/{name}.yaml")):
        if path.is_file():
            return path
    raise StapesError(f"{place}: there is no recipe '{name}'. {suggest(name, recipe_names())}")


def _with_ancestors(path: Path, descendants: tuple[Path, ...]) -> list[Assignment]:
    """A recipe file's assignments, after those of the recipes that it extends."""
    inherited, in_file = [], []
    assignments = read_assignments(path)
    if not assignments:
        raise StapesError(f"{path}: sets nothing. Start it with a line such as 'extends: rnnt'.")
    for assignment in assignments:
        if assignment.key != ("extends",):
            in_file.append(assignment)
            continue
        parent = _find(str(assignment.value), path.parent, assignment.place)
        lineage = (*descendants, path.resolve())
        if parent.resolve() in lineage:
            raise StapesError(f"{assignment.place}: the recipe extends itself. Name another.")
        inherited = _with_ancestors(parent, lineage)
    return [*inherited, *in_file]
