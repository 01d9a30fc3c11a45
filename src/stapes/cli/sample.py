"""Draw sentences from a language model. The same seed gives the same sentences."""

from argparse import ArgumentParser, Namespace

from stapes.cli.options import add_model, positive
from stapes.io.console import harmless


def add_arguments(parser: ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument("prompt", nargs="?", default="", help="the words that each begins with")
    parser.add_argument("--count", type=positive, default=1, metavar="N", help="how many to draw")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="(default: 0)")
    parser.add_argument(
        "--temperature",
        type=float,
        default=1.0,
        metavar="T",
        help="below 1 favours the likelier tokens, and 0 always takes the likeliest (default: 1)",
    )


def run(options: Namespace) -> None:
    from stapes.bundle import Bundle

    sentences = Bundle.load(options.model).sample(
        options.prompt, options.count, seed=options.seed, temperature=options.temperature
    )
    print(*map(harmless, sentences), sep="\n")
