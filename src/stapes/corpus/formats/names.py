"""What a set's name says of its split."""

import re

WORDS = {  # in order of precedence: ESPnet's train_dev is a dev set
    "test": r"test(s|ing|set|data)?|eval(uation)?",
    "dev": r"dev(el|elopment|set)?|val(id|idation)?",
    "train": r"train(ing|set|data)?",
}


def split_named(name: str) -> str | None:
    """For names such as `dev-clean`, `an4_train_manifest` or `eval2000`."""
    words = re.findall(r"[a-z]+", name.lower())
    matching = (s for s, form in WORDS.items() if any(re.fullmatch(form, word) for word in words))
    return next(matching, None)
