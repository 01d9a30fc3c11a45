"""Show what takes the space, and free what no result or unfinished run needs. No result changes,
and nothing has to be trained again. It leaves live runs and your own files alone."""

from argparse import ArgumentParser, Namespace

from stapes.cli.options import add_out_folder, out_folder
from stapes.errors import StapesError
from stapes.io.console import columns, harmless, size_in_words
from stapes.pipeline.cleaning import clean
from stapes.runs.listing import corpus_folders


def add_arguments(parser: ArgumentParser) -> None:
    add_out_folder(parser)
    parser.add_argument("--dry-run", action="store_true", help="only show it, and delete nothing")
    parser.add_argument(
        "--all",
        action="store_true",
        help="also free what only saves time: finished experiments' features and checkpoints, "
        "and finished runs that no results folder holds",
    )


def run(options: Namespace) -> None:
    out, freed, spare = out_folder(options), 0, 0
    corpora = corpus_folders(out) if options.out or out.exists() else []
    if options.out and not corpora:
        raise StapesError(f"{out}: has no runs. Name the `out` of your runs, such as exp.")
    for corpus in corpora:
        usage = clean(corpus, everything=options.all, dry_run=options.dry_run)
        rows = [(str(corpus), "size", "to free" if options.dry_run else "freed")]
        for kind, size in usage.sizes.items():
            gain = size_in_words(usage.freed[kind]) if usage.freed[kind] else ""
            rows.append((f"  {kind}", size_in_words(size), gain))
        print(harmless("\n".join([*columns(rows), *(f"  {note}" for note in usage.notes), ""])))
        freed, spare = freed + usage.freed.total(), spare + usage.spare
    more = f" --all would free {size_in_words(spare)} more." if spare else ""
    print(f"{'This would free' if options.dry_run else 'Freed'} {size_in_words(freed)}.{more}")
