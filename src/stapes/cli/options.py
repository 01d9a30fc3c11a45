"""Options that several commands take. This module is quick to import, for `stapes score`."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path

from stapes.errors import StapesError
from stapes.io.shards import Shard

# The options that name an earlier stage's output, each with its metavar and its help.
STAGE_OUTPUTS = {
    "data": ("DIR", "the manifests: the output of `stapes prepare`"),
    "features": ("DIR", "the output of `stapes features`"),
    "cmvn": ("FILE", "the CMVN statistics: the output of `stapes cmvn`"),
    "vocab": ("DIR", "the tokenizer: the output of `stapes vocab`"),
    "train": ("DIR", "a finished run: the output of `stapes train`"),
    "model": (
        "DIR",
        "a trained model's bundle: the output of `stapes average`, `tune` or `bundle`",
    ),
}


def add_paths(parser: ArgumentParser, *inputs: str, out: tuple[str, str]) -> None:
    """Add required options for these `STAGE_OUTPUTS`, and `--out` with that metavar and help."""
    options = {name: STAGE_OUTPUTS[name] for name in inputs} | {"out": out}
    for name, (metavar, meaning) in options.items():
        parser.add_argument(f"--{name}", type=Path, required=True, metavar=metavar, help=meaning)


def add_recipe(
    parser: ArgumentParser, default: str | None = "rnnt", otherwise: str = "the bundle's own"
) -> None:
    """Add `--recipe` and `--set`. If `default` is None, the help gives `otherwise` for it."""
    parser.add_argument(
        "--recipe",
        default=default,
        metavar="NAME_OR_FILE",
        help=f"a recipe's name or its YAML file (default: {default or otherwise})",
    )
    add_overrides(parser, "override settings by their dotted keys")


def add_overrides(
    parser: ArgumentParser, meaning: str = "override decode settings, such as decode.beam=4"
) -> None:
    """Add `--set`, with `meaning` as its help."""
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help=f"{meaning}; may be repeated",
    )


def add_resolved(parser: ArgumentParser) -> None:
    """Add `--resolved`. An empty value, as an engine may give, is the same as none."""
    parser.add_argument(
        "--resolved",
        default="",
        metavar="FILE",
        help="what `auto` settings came to: the output of `stapes resolve` (default: decide them)",
    )


def add_source(parser: ArgumentParser) -> None:
    """Add `--source`, which names a corpus."""
    from stapes.corpus.catalog import DOWNLOADS, EMBEDDED

    names = ", ".join([*EMBEDDED, *DOWNLOADS])
    parser.add_argument(
        "--source",
        required=True,
        metavar="PATH",
        help=f"the corpus: a folder, a file, or one of: {names}",
    )


def add_model(parser: ArgumentParser) -> None:
    """Add `--model`, for a command that runs a trained model on the user's files."""
    parser.add_argument(
        "--model",
        type=Path,
        required=True,
        metavar="DIR",
        help="a trained model's bundle, an experiment's folder, or an unfinished run's",
    )


def add_asr_model(parser: ArgumentParser, kinds: str) -> None:
    """Add `--model` as a string, which may be a name on the hub. `kinds` starts its help."""
    parser.add_argument(
        "--model",
        required=True,
        metavar="MODEL",
        help=f"{kinds}, a Hugging Face folder, or a hub name such as openai/whisper-tiny",
    )


def add_out_folder(parser: ArgumentParser) -> None:
    """Add the optional argument OUT, for a command that looks at all the runs. See `out_folder`."""
    parser.add_argument(
        "out",
        nargs="?",
        type=Path,
        metavar="OUT",
        help="the output folder, or one corpus's within it (default: the `out` in params.yaml)",
    )


def out_folder(options: Namespace) -> Path:
    """The folder that OUT names, or else the project's. It is quicker than `load_params`."""
    from stapes.io.text_files import read_text
    from stapes.io.yaml import YAMLError, parse_yaml

    if options.out:
        return Path(options.out)
    try:
        params = parse_yaml(read_text(file)) if (file := Path("params.yaml")).exists() else None
    except YAMLError:
        raise StapesError(f"{file}: is not valid YAML. Mend it, or name the folder.") from None
    return Path(str((isinstance(params, dict) and params.get("out")) or "exp")).expanduser()


def add_jobs(parser: ArgumentParser) -> None:
    """Add `--jobs`."""
    parser.add_argument(
        "--jobs", type=positive, metavar="N", help="parallel jobs (default: one per core)"
    )


def add_sharding(parser: ArgumentParser) -> None:
    """Add `--shard` and `--gather`, which divide a stage among several machines."""
    group = parser.add_mutually_exclusive_group()
    group.add_argument("--shard", type=shard, metavar="K/N", help="do only shard K of N, from 1")
    group.add_argument(
        "--gather", type=positive, metavar="N", help="merge the results of N finished shards"
    )


def add_devices(parser: ArgumentParser) -> None:
    """Add `--devices`. See `stapes.inference.devices`."""
    parser.add_argument(
        "--devices",
        nargs="+",
        default=(),
        metavar="DEVICE",
        help="decode with a process on each of these, such as cuda:0 cuda:1, or cpu (default: the "
        "GPUs, if there are any)",
    )


def add_overwrite(parser: ArgumentParser) -> None:
    """Add `--overwrite`. See `stapes.stages.overwriting`."""
    parser.add_argument(
        "--overwrite",
        action="store_true",
        help="also replace files that Stapes did not write, or that were edited since",
    )


def seconds(text: str) -> float:
    """The `type` of an option that limits the length of a piece of audio."""
    if not 1 <= float(text) <= 3600:
        raise ArgumentTypeError("give from 1 to 3600 seconds")
    return float(text)


def positive(text: str) -> int:
    """The `type` of an option that counts something."""
    if not text.isdigit() or int(text) < 1:
        raise ArgumentTypeError("give a whole number from 1")
    return int(text)


def shard(text: str) -> Shard:
    """The `type` of `--shard`."""
    number, _, count = text.partition("/")
    if not (number.isdigit() and count.isdigit() and 1 <= int(number) <= int(count)):
        raise ArgumentTypeError("give a part and the number of parts, such as 1/4")
    return Shard(int(number), int(count))
