"""Each stage of the pipeline as a typed function, which the command line only calls.

The module `stapes.stages.NAME` has the function `NAME`, which does what `stapes NAME` does:

```python
from stapes.recipe import load_recipe
from stapes.stages.features import features
from stapes.stages.prepare import prepare

recipe = load_recipe("rnnt", "features.bins=40")
prepare("my_corpus.csv", "exp/data", recipe)
features("exp/data", "exp/features", recipe)
```

All take their inputs first, then `out`, then the recipe if they have settings, and then keywords.
They print nothing, and report progress to the logger `stapes`: to see it, call
`logging.basicConfig(level=logging.INFO)`. A mistake that the user can fix raises `StapesError`.
"""

import json
import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from stapes.errors import StapesError

StrPath = str | os.PathLike[str]
# Settings as `--set` takes them, in one text or several, or their values by their dotted keys.
Overrides = str | Sequence[str] | Mapping[str, object]


def as_overrides(settings: Overrides) -> list[str]:
    """Return the texts that `--set` would be given for these settings."""
    if isinstance(settings, Mapping):
        return [shlex.quote(f"{key}={_as_yaml(value)}") for key, value in settings.items()]
    return list(filter(None, [settings] if isinstance(settings, str) else settings))


def _as_yaml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


@contextmanager
def explaining_os_errors() -> Iterator[None]:
    """Raise an OSError, such as that of a full disk, as a StapesError with the file and a remedy.

    Every stage function is decorated with it.
    """
    try:
        yield
    except BrokenPipeError:  # the reader of the output has gone, which is nobody's mistake
        raise
    except OSError as error:
        raise StapesError.of(error) from error
