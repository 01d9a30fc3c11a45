"""PyYAML with our rules, against ruamel.yaml, with which DVC reads and Stapes 0.1 wrote."""

import datetime
import io
import random
import subprocess
import sys

import pytest
from dvc.utils.serialize import parse_yaml as parse_with_dvc
from ruamel.yaml import YAML
from ruamel.yaml import YAMLError as ReferenceYAMLError

from stapes.config.assignments import read_assignments, to_yaml
from stapes.errors import StapesError
from stapes.io.yaml import YAMLError, parse_strings, parse_yaml
from stapes.recipe import load_recipe, recipe_names

# Fragments that are joined at random into scalars.
NUMERIC = [*"00112789__..--+eE:", "0x", "0o", "0b", "f", "inf", "nan", "2024-01-", "T10:20:30", "Z"]
WORDS = ["no", "on", "y", "true", "False", "null", "~", "=", "<<", "a", "/data/corpus", "é", "語"]
PUNCTUATION = [*"      ::,,--??##[]{}'\"\\!&*|>%@`"]
UNPRINTABLE = [*"\n\t\r\0\x85\xa0\u2028\ufeff\udc80😀"]


def reference_load(text, typ="safe"):
    return YAML(typ=typ, pure=True).load(text)


def reference_dump(tree):
    yaml, stream = YAML(typ="safe", pure=True), io.StringIO()
    yaml.default_flow_style = yaml.sort_base_mapping_type_on_output = False
    yaml.dump(tree, stream)
    return stream.getvalue()


def outcome(load, text):
    """The value as text, which tells 1 from 1.0 and from True, and lets NaN equal NaN."""
    try:
        return repr(load(text))
    except (YAMLError, ReferenceYAMLError, ValueError):
        return "refused"


def random_text(rng, fragments, most):
    return "".join(rng.choices(fragments, k=rng.randint(1, most)))


def random_tree(rng, fragments, depth=0):
    def value():
        return rng.choice(
            [
                lambda: rng.choice([None, True, False, "", [], {}, float("inf"), -0.0]),
                lambda: rng.randint(-1000, 10 ** rng.randint(1, 25)),
                lambda: rng.choice([1, -1, rng.random()]) * 10.0 ** rng.randint(-25, 25),
                lambda: random_text(rng, NUMERIC, 4),
                lambda: random_text(rng, fragments, 4),
                lambda: random_text(rng, fragments, 50),
                lambda: [value() for _ in range(2)],
                lambda: random_tree(rng, fragments, depth + 1) if depth < 3 else 0,
            ]
        )()

    return {random_text(rng, fragments, 3): value() for _ in range(rng.randint(1, 4))}


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("[1e-3, 1E3, .5, 5., 1_0.5, -.inf]", [0.001, 1000.0, 0.5, 5.0, 10.5, float("-inf")]),
        ("[no, off, on, yes, y, true, FALSE]", ["no", "off", "on", "yes", "y", True, False]),
        ("[0o17, 010, 09, 1_000, -0x1F, 0b11, _1]", [15, 10, 9, 1000, -31, 3, "_1"]),
        ("[1:30, 1:30.5]", ["1:30", "1:30.5"]),
        ("[2024-01-31, 2024-1-31]", [datetime.date(2024, 1, 31), "2024-1-31"]),
        ("[~, null, None, '~']", [None, None, "None", "~"]),
        ("[WHO?, :-), a:, http://a/b?c,\tz]", ["WHO?", ":-)", "a:", "http://a/b?c", "z"]),
        ('{"a":1, b: :c, =: d}', {"a": 1, "b": ":c", "=": "d"}),
        ("[&a.b 1, *a.b, &a.b 2, *a.b]", [1, 1, 2, 2]),
        ("[&a {x: 1, y: 2}, {<<: *a, y: 3}]", [{"x": 1, "y": 2}, {"x": 1, "y": 3}]),
        ("{z: 0, <<: [{x: 1}, {x: 2, y: 2}]}", {"x": 1, "y": 2, "z": 0}),
        ("%YAML 1.2\n---\nno", "no"),
    ],
)
@pytest.mark.filterwarnings("ignore::ruamel.yaml.error.ReusedAnchorWarning")
def test_values_are_those_that_dvc_reads(text, value):
    assert repr(parse_yaml(text)) == repr(value) == repr(parse_with_dvc(text, "params.yaml"))


@pytest.mark.parametrize("layout", ["{}", "key: {}", "[{}, z]", "key: {{a: {}}}", "{}: 1"])
def test_random_texts_are_read_as_ruamel_reads_them(layout):
    rng = random.Random(layout)
    for _ in range(400):
        fragments = rng.choice([NUMERIC, WORDS + NUMERIC, [*WORDS, *"  ::,-?#'\""]])
        text = layout.format(random_text(rng, fragments, 5))
        expected = outcome(reference_load, text)
        if "{None:" in expected and outcome(parse_yaml, text) == "refused":
            continue  # a colon with no key before it, which is no setting either way
        assert outcome(parse_yaml, text) == expected, text
        if expected != "refused":
            assert parse_strings(text) == reference_load(text, "base"), text


def test_random_settings_read_back_as_they_were_written():
    rng = random.Random(0)
    for _ in range(200):
        tree = random_tree(rng, WORDS + PUNCTUATION + UNPRINTABLE)
        text = to_yaml(tree)
        assert repr(parse_yaml(text)) == repr(parse_with_dvc(text, "a.yaml")) == repr(tree), text


def test_random_settings_that_ruamel_wrote_are_read_as_it_reads_them():
    rng = random.Random(0)
    for _ in range(300):
        text = reference_dump(random_tree(rng, 3 * WORDS + PUNCTUATION))
        assert outcome(parse_yaml, text) == outcome(reference_load, text), text


@pytest.mark.parametrize("name", recipe_names())
def test_a_recipe_is_written_so_that_ruamel_reads_it_back(name):
    tree = load_recipe(name).model_dump(mode="json")
    tree["paths"] = {"long": "/corpora" * 12, "spaced": ["/My Recordings/Tuesday's calls" * 4]}
    assert reference_load(to_yaml(tree)) == tree


def test_assignments_know_their_lines_and_what_was_typed(tmp_path):
    (file := tmp_path / "a.yaml").write_text("a: &a\n  x: 007\n\nb:\n  <<: *a\n  y: [1e3]\nc: *a")
    assert [(a.key, a.place, a.value, a.as_typed) for a in read_assignments(file)] == [
        (("a", "x"), f"{file}:2", 7, "007"),
        (("b", "x"), f"{file}", 7, 7),
        (("b", "y"), f"{file}:6", [1000.0], ["1e3"]),
        (("c", "x"), f"{file}:2", 7, "007"),
    ]


@pytest.mark.parametrize(
    "text",
    [
        "a: 1\nb: 2\na: 3",
        "a: {x: 1}\na: {y: [2]}",
        "1: a\n0x1: b",
        "<<: {x: 1}\na: 1\na: 2",
        "a:\n  <<: {x: 1}\n  <<: {y: 1}",
        "a:\n\tb: 1",
        "a: 1\n b: 2",
        "a:\n  b: 1\n c: 2",
        "a: [1,\nb: 2",
        "a: 'open",
        "a: *missing",
        "a: * 2",
        "a: 1\n---\nb: 2",
        "a: !!python/name:os.getcwd",
    ],
)
def test_a_mistake_has_the_line_and_the_words_that_dvc_gives_it(tmp_path, text):
    with pytest.raises(ReferenceYAMLError) as expected:
        reference_load(text, "rt")
        reference_load(text)
    (file := tmp_path / "a.yaml").write_text(text)
    with pytest.raises(StapesError) as refusal:
        read_assignments(file)
    line, problem = expected.value.problem_mark.line + 1, expected.value.problem
    assert str(refusal.value).startswith(f"{file}:{line}: not valid YAML: {problem}.")


@pytest.mark.parametrize(
    "text", ["2024-13-01", "!!bool maybe", "!!timestamp x", "!!map x", "%YAML 1.1\n---\nno"]
)
def test_a_value_that_cannot_be_built_is_a_yaml_error(text):
    with pytest.raises(YAMLError):
        parse_yaml(text)


def test_recipes_load_without_ruamel_and_pyyaml_itself_is_left_as_it_was():
    script = (
        "import sys; sys.modules['ruamel'] = None\n"
        "import yaml, stapes.pipeline.experiment, stapes.recipe\n"
        "stapes.recipe.load_recipe('rnnt')\n"
        "assert yaml.safe_load('[no, 010]') == [False, 8]\n"
        "assert yaml.safe_dump([1e-5]) == '- 1.0e-05\\n'"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
