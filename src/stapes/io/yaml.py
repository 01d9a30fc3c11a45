"""Reading and writing YAML 1.2 with PyYAML.

PyYAML implements YAML 1.1, in which `1e-3` is a string, `no` is false and `010` is 8. DVC reads the
same files as YAML 1.2, with ruamel.yaml, and Stapes must see the values that DVC sees. So the
classes here replace the parts of PyYAML that differ, and the tests compare them with ruamel.yaml.
"""

import re
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import TypeVar

import yaml
from yaml import YAMLError
from yaml.constructor import ConstructorError
from yaml.scanner import ScannerError

__all__ = ["Document", "YAMLError", "dump_yaml", "parse_document", "parse_strings", "parse_yaml"]

Token = TypeVar("Token", yaml.AliasToken, yaml.AnchorToken)

TAG = "tag:yaml.org,2002:"
# The type of an unquoted scalar, by its whole text. Anything else is a string. Like DVC, this adds
# underscores, binary numbers, dates and merge keys to YAML 1.2's core schema.
SCALAR_TYPES = re.compile(
    r"""
      (?P<bool> true|True|TRUE|false|False|FALSE )
    | (?P<null> ~|null|Null|NULL| )
    | (?P<float> [-+]? [0-9][0-9_]* (?: \.[0-9_]* (?:[eE][-+]?[0-9]+)? | [eE][-+]?[0-9]+ )
        | [-+]? \.[0-9_]+ (?:[eE][-+][0-9]+)?
        | [-+]? \.(?:inf|Inf|INF) | \.(?:nan|NaN|NAN) )
    | (?P<int> (?!_) [-+]? (?: 0b[01_]+ | 0o[0-7_]+ | 0x[0-9a-fA-F_]+ | [0-9_]+ ) )
    | (?P<timestamp> [0-9]{4}-[0-9]{2}-[0-9]{2}
        | [0-9]{4}-[0-9]{1,2}-[0-9]{1,2} (?:[Tt]|[ \t]+) [0-9]{1,2}:[0-9]{2}:[0-9]{2} (?:\.[0-9]*)?
          (?: [ \t]* (?: Z | [-+][0-9]{1,2} (?::[0-9]{2})? ) )? )
    | (?P<merge> << )
    | (?P<value> = )
    """,
    re.VERBOSE,
)
BLANKS = "\0 \t\r\n\x85\u2028\u2029"  # PyYAML ends its input with \0
FLOW_WORD = re.compile(rf"(?:[^{BLANKS}:,\[\]{{}}]|:(?![{BLANKS}]))*")
ANCHOR_NAME = re.compile(rf"[^{BLANKS},\[\]{{}}]*")


@dataclass(frozen=True)
class Document:
    """A parsed YAML document that knows the line of each key."""

    value: object
    key_lines: Mapping[int, Mapping[object, int]]  # by the `id` of each dict within `value`

    def line_of(self, mapping: object, key: object) -> int | None:
        """The line, from 1, of a key of a dict within `value`. None if `<<` merged the key in."""
        return self.key_lines.get(id(mapping), {}).get(key)


def parse_yaml(text: str) -> object:
    """Parse one document into dicts, lists and scalars. Raises YAMLError if it is not valid."""
    return parse_document(text).value


def parse_document(text: str) -> Document:
    """Parse as `parse_yaml` does, and keep the line of each key."""
    loader = _Loader(text)
    return Document(loader.get_single_data(), loader.key_lines)


def parse_strings(text: str) -> object:
    """Parse one document, leaving each scalar as the string that was typed, such as `007`."""
    root = _Loader(text).get_single_node()
    return root and yaml.constructor.BaseConstructor().construct_document(root)


def dump_yaml(value: object) -> str:
    """Write dicts, lists and scalars in block style, with the keys in their own order."""
    return yaml.dump(value, Dumper=_Dumper, allow_unicode=True, sort_keys=False)


class _Resolver(yaml.resolver.BaseResolver):
    """Gives unquoted scalars their YAML 1.2 types, and so tells the dumper what to quote."""

    def resolve(self, kind: type[yaml.Node], value: str, implicit: tuple[bool, bool]) -> str:
        if kind is not yaml.ScalarNode:
            return super().resolve(kind, value, implicit)
        is_unquoted = implicit[0]
        match = SCALAR_TYPES.fullmatch(value) if is_unquoted else None
        return f"{TAG}{match.lastgroup if match else 'str'}"


class _Syntax(yaml.SafeLoader):
    """Accepts what only YAML 1.2 allows, such as `[WHO?, :-)]` and the anchor `&model.encoder`.

    "Flow" is YAML's word for the inside of brackets and braces.
    """

    buffer: str

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.open_brackets: list[str] = []

    def fetch_flow_collection_start(self, token_class: type[yaml.Token]) -> None:
        self.open_brackets.append(self.peek())
        super().fetch_flow_collection_start(token_class)

    def fetch_flow_collection_end(self, token_class: type[yaml.Token]) -> None:
        del self.open_brackets[-1:]
        super().fetch_flow_collection_end(token_class)

    def scan_to_next_token(self) -> None:
        super().scan_to_next_token()
        while self.open_brackets and self.peek() == "\t":
            self.forward()
            super().scan_to_next_token()

    def check_value(self) -> bool:
        """Whether the colon that comes next ends a key, rather than starting a string."""
        follows_colon = bool(self.tokens) and isinstance(self.tokens[-1], yaml.ValueToken)
        is_in_braces = self.open_brackets[-1:] == ["{"]
        return self.peek(1) in BLANKS or (is_in_braces and not follows_colon)

    def check_plain(self) -> bool:
        return self.peek() == ":" or super().check_plain()  # `check_value` is asked first

    def scan_plain(self) -> yaml.ScalarToken:
        """Scan an unquoted scalar. In flow it may hold `?`, and `:` unless a blank follows."""
        if not self.open_brackets:
            return super().scan_plain()
        start = end = self.get_mark()
        pieces, spaces = list[str](), list[str]()
        while self.peek() != "#" and (word := self._take(FLOW_WORD)):
            self.allow_simple_key = False
            pieces += [*spaces, word]
            end = self.get_mark()
            if not (spaces := self.scan_plain_spaces(self.indent + 1, start) or []):
                break
        return yaml.ScalarToken("".join(pieces), True, start, end)

    def scan_anchor(self, token_class: type[Token]) -> Token:
        start = self.get_mark()
        self.forward()
        if not (name := self._take(ANCHOR_NAME)):
            problem = f"expected alphabetic or numeric character, but found {self.peek()!r}"
            raise ScannerError(None, None, problem, self.get_mark())
        return token_class(name, start, self.get_mark())

    def _take(self, pattern: re.Pattern[str]) -> str:
        """Consume and return the text that `pattern` matches at the current position."""
        match = pattern.match(self.buffer, self.pointer)
        text = match[0] if match else ""
        self.forward(len(text))
        return text

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        event = self.peek_event()
        if self.yaml_version == (1, 1):  # DVC would obey it, and read other values
            problem = "settings are YAML 1.2, so remove the line %YAML 1.1"
            raise ScannerError(None, None, problem, event.start_mark)
        if not isinstance(event, yaml.AliasEvent):
            self.anchors.pop(event.anchor, None)  # a name may be given again
        return super().compose_node(parent, index)


class _Loader(_Resolver, _Syntax):
    """Builds the values, refuses duplicate keys, and notes the line of each key."""

    def __init__(self, text: str) -> None:
        _Syntax.__init__(self, text)
        self.key_lines: dict[int, dict[object, int]] = {}
        self.lines_by_node: dict[yaml.MappingNode, dict[object, int]] = {}

    def construct_object(self, node: yaml.Node, deep: bool = False) -> object:
        try:
            return super().construct_object(node, deep)
        except ValueError as error:  # such as the date 2024-13-01
            raise ConstructorError(None, None, str(error), node.start_mark) from None
        except (LookupError, AttributeError):  # such as `!!bool maybe`
            problem = f"{node.value!r} is no {node.tag.removeprefix(TAG)}"
            raise ConstructorError(None, None, problem, node.start_mark) from None

    def construct_int(self, node: yaml.ScalarNode) -> int:
        digits = self.construct_scalar(node).replace("_", "")
        has_base = digits.lstrip("+-").startswith(("0b", "0o", "0x"))
        return int(digits, 0 if has_base else 10)

    def construct_dict(self, node: yaml.MappingNode) -> Iterator[dict[Hashable, object]]:
        mapping: dict[Hashable, object] = {}
        yield mapping  # PyYAML takes it while it is empty, so that an alias inside can refer to it
        mapping.update(self.construct_mapping(node))
        self.key_lines[id(mapping)] = self.lines_by_node[node]

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        """Apply merge keys. After that, an overridden key could not be told from a duplicate."""
        if node not in self.lines_by_node:
            self.lines_by_node[node] = self._lines_of_unique_keys(node)
        super().flatten_mapping(node)

    def _lines_of_unique_keys(self, node: yaml.MappingNode) -> dict[object, int]:
        lines: dict[object, int] = {}
        value_nodes: dict[object, yaml.Node] = {}
        has_merge_key = False
        for key_node, value_node in node.value:
            if key_node.tag == f"{TAG}merge":
                if has_merge_key:
                    problem = 'found duplicate merge key "<<"'
                    raise ConstructorError(None, None, problem, key_node.start_mark)
                has_merge_key = True
            elif isinstance(key_node, yaml.ScalarNode):  # PyYAML refuses any other key
                key = "=" if key_node.value == "=" else self.construct_object(key_node, deep=True)
                if not isinstance(key, Hashable):
                    continue
                if key in lines:
                    first = self.construct_object(value_nodes[key], deep=True)
                    second = self.construct_object(value_node, deep=True)
                    problem = (
                        f'found duplicate key "{key}" with value "{second}" '
                        f'(original value: "{first}")'
                    )
                    raise ConstructorError(None, None, problem, key_node.start_mark)
                lines[key], value_nodes[key] = key_node.start_mark.line + 1, value_node
        return lines


_Loader.add_constructor(f"{TAG}int", _Loader.construct_int)
_Loader.add_constructor(f"{TAG}map", _Loader.construct_dict)


class _Dumper(_Resolver, yaml.SafeDumper):
    """Quotes the strings that YAML 1.2 would read as something else."""

    __init__ = yaml.SafeDumper.__init__
    event: yaml.ScalarEvent  # whenever a scalar's style is chosen

    def choose_scalar_style(self) -> str:
        style = super().choose_scalar_style()
        # Double quotes escape these, where single quotes would double them or break the line.
        return '"' if style and re.search("['\n\x85\u2028\u2029]", self.event.value) else style
