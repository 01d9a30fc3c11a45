"""Models that a recipe names: its language model, its teacher, the weights that it starts from."""

import os
from collections.abc import Iterable
from pathlib import Path

from stapes.bundle_files import WEIGHTS, require_bundle
from stapes.config import ANY_RECOGNISER, NamesModel, named_models
from stapes.digests import file_digest
from stapes.errors import StapesError, some_of, suggest
from stapes.families import family_config
from stapes.pipeline.recipe import Recipe, recipe_names
from stapes.pipeline.stored import load_stored
from stapes.text.vocabulary import Vocabulary
from stapes.text_files import first_characters
from stapes.training.runs import weights_in


def is_recipe(name: str) -> bool:
    path = Path(name).expanduser()
    return path.suffix == ".yaml" or (not path.exists() and name in recipe_names())


def locate(setting: str, name: str) -> Path:
    if is_recipe(name):
        raise StapesError(
            f"{setting}: {name} is a recipe, which only Snakemake and DVC build first. Give the "
            f"path of its bundle, such as exp/CORPUS/{Path(name).stem}/model."
        )
    if not (path := Path(name).expanduser()).exists():
        advice = "Check the path." if path.name != name else suggest(name, recipe_names())
        raise StapesError(f"{setting}: there is no recipe, folder or file '{name}'. {advice}")
    return path


def content_digest(setting: str, name: str, mark: NamesModel) -> str:
    path = locate(setting, name)
    if not mark.families:
        return file_digest(weights_in(path))
    if path.is_file():
        return file_digest(path)
    require_bundle(path, setting)
    return file_digest(path / WEIGHTS)


def refuse_own_output(setting: str, named: Path, outputs: Iterable[Path], remedy: str) -> None:
    """A result that is its own input would replace it, and differ each time that it is made."""
    place = Path(os.path.realpath(named))
    if any(place.is_relative_to(os.path.realpath(output)) for output in outputs):
        raise StapesError(f"{setting}: {named} would be replaced by this very run. {remedy}")


def check_recipe(setting: str, name: str, mark: NamesModel, theirs: Recipe, ours: Recipe) -> None:
    """What the settings alone can show."""
    kinds = {theirs.family, *[ANY_RECOGNISER] * (theirs.metric == "wer")}
    if mark.families and kinds.isdisjoint(mark.families):
        raise StapesError(
            f"{setting}: {name} is of the family {theirs.family}. Name a model of the family "
            f"{' or '.join(mark.families)}."
        )
    if mark.families and getattr(theirs.model, "backward", False):
        searches = [ours.decode, *ours.decode.variants().values()] if setting == "decode.lm" else []
        if not searches or any(own.lm and own.lm_use != "rescoring" for own in searches):
            raise StapesError(
                f"{setting}: {name} reads backwards, so it can only rank finished hypotheses. Use "
                "it as decode.lm, with decode.lm_use=rescoring."
            )
    if mark.families and mark.same_features and theirs.hears:
        other, own = _heard(theirs), _heard(ours)
        if apart := [
            f"{key} is {other[key]} there and {own[key]} here"
            for key in own
            if other[key] != own[key]
        ]:
            raise StapesError(
                f"{setting}: {name} has other features: {'; '.join(apart)}. Make them the same."
            )


def check_early(setting: str, name: str, mark: NamesModel, theirs: Recipe, ours: Recipe) -> None:
    """Before this model's vocabulary has been learnt."""
    check_recipe(setting, name, mark, theirs, ours)
    other, own = theirs.vocab, ours.vocab
    if not (mark.families and mark.same_tokens) or any(
        one.table or one.pieces for one in (other, own)
    ):
        return
    borrowed = not is_recipe(name) and {other.type, own.type} == {"unigram", "bpe"}  # perhaps
    if (other.type != own.type and not borrowed) or len({other.size, own.size} - {"auto"}) > 1:
        raise StapesError(
            f"{setting}: {name} has the vocabulary {other.type} of size {other.size}, and this "
            f"model {own.type} of size {own.size}. Give both the same."
        )
    if other.of != own.of and is_recipe(name):
        raise StapesError(
            f"{setting}: {name} would learn the corpus's texts, not their translations. Train it "
            "on text in the target language, with this model's vocab.pieces, and name its bundle."
        )


def check_path(setting: str, name: str, mark: NamesModel, ours: Recipe) -> None:
    """As much as is quick to see, so that a mistake does not wait for training to end."""
    path = locate(setting, name)
    if setting == "decode.lm" and path.is_file():
        if "\\data\\" not in first_characters(path, 1 << 16):
            raise StapesError(
                f"{setting}: {path} has no \\data\\ line. Name an ARPA file or a bundle."
            )
    elif mark.families:
        require_bundle(path, setting)
        check_early(setting, name, mark, load_stored(path), ours)


def check_bundle(
    setting: str, path: Path, mark: NamesModel, ours: Recipe, vocabulary: Vocabulary
) -> None:
    require_bundle(path, setting)
    check_recipe(setting, str(path), mark, load_stored(path), ours)
    if mark.same_tokens and (other := Vocabulary.load(path)).tokens != vocabulary.tokens:
        apart = sorted(set(other.tokens) ^ set(vocabulary.tokens))
        how = f"only one has {some_of(apart)}" if apart else "in another order"
        raise StapesError(
            f"{setting}: {path} has another vocabulary: {other.describe()}, and this model "
            f"{vocabulary.describe()}; {how}. Train both on one corpus with the same vocab "
            "settings, or give one the other's files as vocab.pieces or vocab.table."
        )


def check_search(recipe: Recipe, vocabulary: Vocabulary) -> dict[str, Path]:
    """Check the files and models that a bundle is to carry, and return them by their settings."""
    family_config(recipe.family).check(recipe)
    recipe.decode.file_digests()
    found: dict[str, Path] = {}
    for key, name, mark in named_models(recipe.decode, ("decode",)):
        setting = ".".join(key)
        if (path := found.setdefault(setting, locate(setting, name))).is_dir():
            check_bundle(setting, path, mark, recipe, vocabulary)
        else:
            check_path(setting, name, mark, recipe)
    return found


def _heard(recipe: Recipe) -> dict[str, object]:
    features = recipe.features.model_dump(exclude={"speeds", "max_stored"})
    features["high_hz"] = recipe.features.top_hz  # it has two spellings
    scope = "speaker" if recipe.cmvn.scope == "speaker" else "not speaker"
    return {f"features.{key}": own for key, own in features.items()} | {"cmvn.scope": scope}
