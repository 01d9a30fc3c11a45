"""Finding and checking the other models that a recipe names: a language model, a teacher, a
vocoder, or the weights of a warm start.

Throughout, `setting` is the dotted key that names the other model, such as `decode.lm`; `name` is
its value, a recipe or a path; and `mark` is its `NamesModel`, which says what is required of it.
"""

import os
from collections.abc import Iterable
from pathlib import Path

from stapes.config import NamesModel, named_models, published_models
from stapes.errors import StapesError, some_of, suggest
from stapes.families import FAMILIES
from stapes.io.bundle_index import verify_bundle
from stapes.io.layout import INDEX, WEIGHTS, model_in, require_bundle
from stapes.io.stamps import remembered_digest
from stapes.io.text_files import first_characters
from stapes.nn.language.config import LanguageModelSettings
from stapes.pretrained.base import Base
from stapes.pretrained.hub import is_published
from stapes.recipe import Recipe, recipe_names
from stapes.recipe.stored import load_stored
from stapes.search.config import BeamSettings
from stapes.text.vocabulary import Vocabulary
from stapes.training.run_folder import CHECKPOINT, EPOCH_FILES, Training, is_finished
from stapes.training.status import Status, run_named_by

WARM_START = "train.warm_start.path"
UNFINISHED = "unfinished "  # with a run's key, this stands for weights that are still changing


def is_recipe(name: str) -> bool:
    """Whether a setting's value names a recipe to build, and not a model that exists."""
    path = Path(name).expanduser()
    return path.suffix == ".yaml" or (not path.exists() and name in recipe_names())


def locate(setting: str, name: str) -> Path:
    """The path of a named model. Raises StapesError if it is missing, or is only a recipe."""
    if is_recipe(name):
        raise StapesError(
            f"{setting}: {name} is a recipe, which only Snakemake and DVC build first. Give the "
            f"path of its bundle, such as exp/CORPUS/{Path(name).stem}/model."
        )
    if not (path := Path(name).expanduser()).exists():
        advice = "Check the path." if path.name != name else suggest(name, recipe_names())
        raise StapesError(f"{setting}: there is no recipe, folder or file '{name}'. {advice}")
    return path


def weights_in(path: Path) -> Path:
    """The weights file that a warm start from `path` reads.

    Args:
        path: A bundle, an experiment's folder, a safetensors file or a run. Of a finished run the
            last weights are taken, and of an unfinished one the latest checkpoint.

    Raises:
        StapesError: If there are no weights, or the run is damaged.
    """
    for file in (path, model_in(path) / WEIGHTS):
        if file.is_file():
            return file
    if is_finished(run := run_named_by(path) or path):
        training = Training.load(run)
        return training.weights_of(training.history[-1])
    if has_weights(run):
        return run / CHECKPOINT
    raise StapesError(
        f"{WARM_START}: there are no trained weights at {path}. Name a bundle, a safetensors file, "
        "or a run that has finished an epoch or has been paused."
    )


def has_weights(run: Path) -> bool:
    """Whether an unfinished run is sure to have saved trained weights."""
    status = Status.of(run)
    return any(run.glob(EPOCH_FILES)) or (status.state == "paused" and status.epoch > 0)


def content_digest(setting: str, name: str, mark: NamesModel) -> str:
    """The digest of a named model's weights, or of the file itself for an ARPA n-gram model.

    An unfinished run stands for the same model however far it has come, so that a run which began
    from it is found again.

    Raises:
        StapesError: If the weights are those of a bundle that is damaged.
    """
    if mark.may_be_published and is_published(name):
        return Base.find(name, setting).digest
    path = locate(setting, name)
    if not mark.roles:
        if (file := weights_in(path)) != path and file.name == CHECKPOINT:
            return UNFINISHED + file.parent.resolve().name
    elif path.is_file():
        file = path
    else:
        require_bundle(path, setting)
        file = path / WEIGHTS
    if file.name == WEIGHTS and (file.parent / INDEX).is_file():
        verify_bundle(file.parent, remembered_digest)
    return remembered_digest(file)


def refuse_own_output(setting: str, named: Path, outputs: Iterable[Path], remedy: str) -> None:
    """Raise StapesError, ending with `remedy`, if a named path lies within one of the outputs.

    The run would replace its own input, and so give a different result each time.
    """
    place = Path(os.path.realpath(named))
    if any(place.is_relative_to(os.path.realpath(output)) for output in outputs):
        raise StapesError(f"{setting}: {named} would be replaced by this very run. {remedy}")


def check_recipe(setting: str, name: str, mark: NamesModel, other: Recipe, recipe: Recipe) -> None:
    """Raise StapesError if the other model's family, direction or features do not suit this one.

    `other` is its recipe, and `recipe` is that of the model that names it.
    """
    if mark.roles and set(mark.roles).isdisjoint(other.spec.roles):
        suited = (family for family in FAMILIES if set(mark.roles) & set(FAMILIES[family].roles))
        raise StapesError(
            f"{setting}: {name} is of the family {other.family}. Name a model of the family "
            f"{' or '.join(suited)}."
        )
    if mark.roles and isinstance(other.model, LanguageModelSettings) and other.model.backward:
        searches = (
            [recipe.decode, *recipe.decode.variants().values()] if setting == "decode.lm" else []
        )
        beams = (search for search in searches if isinstance(search, BeamSettings))
        if not searches or any(beam.lm and beam.lm_use != "rescoring" for beam in beams):
            raise StapesError(
                f"{setting}: {name} reads backwards, so it can only rank finished hypotheses. Use "
                "it as decode.lm, with decode.lm_use=rescoring."
            )
    if mark.roles and mark.same_features and other.spec.uses_features:
        there, here = _front_end_settings(other), _front_end_settings(recipe)
        if unequal := [
            f"{key} is {there[key]} there and {here[key]} here"
            for key in here
            if there[key] != here[key]
        ]:
            raise StapesError(
                f"{setting}: {name} has other features: {'; '.join(unequal)}. Make them the same."
            )


def check_early(setting: str, name: str, mark: NamesModel, other: Recipe, recipe: Recipe) -> None:
    """Do `check_recipe`, and compare the `vocab` settings, before any tokenizer is trained."""
    check_recipe(setting, name, mark, other, recipe)
    there, here = other.vocab, recipe.vocab
    is_from_file = any(vocab.table or vocab.pieces for vocab in (there, here))
    if is_from_file or not (mark.roles and mark.same_tokens):
        return
    # A bundle may have been given its SentencePiece model as a file, whatever its type says.
    may_be_same = not is_recipe(name) and {there.type, here.type} == {"unigram", "bpe"}
    may_be_same |= "auto" in (there.type, here.type)  # the tokens are compared once they are learnt
    if (there.type != here.type and not may_be_same) or len({there.size, here.size} - {"auto"}) > 1:
        raise StapesError(
            f"{setting}: {name} has the vocabulary {there.type} of size {there.size}, and this "
            f"model {here.type} of size {here.size}. Give both the same."
        )
    if there.of != here.of and is_recipe(name):
        raise StapesError(
            f"{setting}: {name} would learn the corpus's texts, not their translations. Train it "
            "on text in the target language, with this model's vocab.pieces, and name its bundle."
        )


def check_path(setting: str, name: str, mark: NamesModel, recipe: Recipe) -> None:
    """Do the quick checks of a model named by its path, so that a mistake shows before training."""
    if mark.may_be_published and is_published(name):
        return
    path = locate(setting, name)
    if setting == "decode.lm" and path.is_file():
        if "\\data\\" not in first_characters(path, 1 << 16):
            raise StapesError(
                f"{setting}: {path} has no \\data\\ line. Name an ARPA file or a bundle."
            )
    elif mark.roles:
        require_bundle(path, setting)
        check_early(setting, name, mark, load_stored(path), recipe)


def check_bundle(
    setting: str, path: Path, mark: NamesModel, recipe: Recipe, vocabulary: Vocabulary
) -> None:
    """Raise StapesError unless the bundle at `path` suits this recipe and its `vocabulary`."""
    require_bundle(path, setting)
    check_recipe(setting, str(path), mark, load_stored(path), recipe)
    if mark.same_tokens:
        require_same_tokens(setting, path, recipe, vocabulary)


def require_same_tokens(setting: str, path: Path, recipe: Recipe, vocabulary: Vocabulary) -> None:
    """Raise StapesError unless the bundle at `path` has the tokens of this recipe's model."""
    if (other := Vocabulary.load(path)).tokens != vocabulary.tokens:
        if "vocab" not in recipe.spec.input_stages and (published := published_models(recipe)):
            raise StapesError(
                f"{setting}: {path} has a vocabulary of its own, and this model a published "
                f"tokenizer. Train it with model.tokenizer_of={min(published.values())}."
            )
        unshared = sorted(set(other.tokens) ^ set(vocabulary.tokens))
        how = f"only one has {some_of(unshared)}" if unshared else "in another order"
        raise StapesError(
            f"{setting}: {path} has another vocabulary: {other.describe()}, and this model "
            f"{vocabulary.describe()}; {how}. Train both on one corpus with the same vocab "
            "settings, or give one the other's files as vocab.pieces or vocab.table."
        )


def check_search(recipe: Recipe, vocabulary: Vocabulary) -> dict[str, Path]:
    """Check `decode` and the files that it names, and return its models' paths by dotted key."""
    recipe.check_search()
    recipe.decode.file_digests()
    paths: dict[str, Path] = {}
    for key, name, mark in named_models(recipe.decode, ("decode",)):
        setting = ".".join(key)
        if (path := paths.setdefault(setting, locate(setting, name))).is_dir():
            check_bundle(setting, path, mark, recipe, vocabulary)
        else:
            check_path(setting, name, mark, recipe)
    return paths


def _front_end_settings(recipe: Recipe) -> dict[str, object]:
    """The settings that two models must share in order to take the same features."""
    features = recipe.features.model_dump(exclude={"speeds", "max_stored"})
    features["high_hz"] = recipe.features.top_hz  # different values of `high_hz` can mean the same
    scope = "speaker" if recipe.cmvn.scope == "speaker" else "not speaker"
    return {f"features.{key}": value for key, value in features.items()} | {"cmvn.scope": scope}
