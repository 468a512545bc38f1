"""This module finds the elements that a CSS selector matches.

The HTML parser matches each compound selector, such as `p.note`. The combinators between them are followed
here, where the steps can be counted: the parser would backtrack, and nothing can interrupt it.
"""

from functools import lru_cache
from typing import Any, NamedTuple

from selectolax.lexbor import LexborHTMLParser, LexborNode, SelectolaxError
from tinycss2 import parse_component_value_list, serialize

from spamicity.mail.html.budget import Budget, UnknownStyles
from spamicity.mail.html.limits import ALIAS, ALIASED_NAMES
from spamicity.mail.html.syntax import steps_to_tokenize

MAX_SELECTORS_LENGTH = 2000
_TESTS_IN_A_STEP = 60  # The parser tests this many elements against one simple selector.
_BYTES_IN_A_TEST = 30
# These match only after the reader has acted, or match no text of the document.
_NEVER = frozenset("hover active focus visited target before after selection placeholder marker".split())
_LINEAR = frozenset("root first-child last-child only-child".split())
_QUADRATIC = frozenset("first-of-type last-of-type nth-child nth-last-child nth-of-type".split())
_ID, _CLASS, _TYPE = 1_000_000, 1000, 1


class Compound(NamedTuple):
    """A Compound is what a selector asks of one element."""

    combinator: str
    text: str
    tests: int  # For each element.
    sibling_tests: int  # For each pair of elements.


class Selector(NamedTuple):
    """A Selector that is not `is_exact` lacks the parts that we do not follow, so it may match too much."""

    compounds: tuple[Compound, ...]
    specificity: int
    is_exact: bool
    is_structural: bool


@lru_cache(maxsize=1024)
def parse_selectors(text: str) -> tuple[tuple[Selector, ...], int]:
    """Return a list's selectors that can match, and the steps that they take."""
    groups: list[list[Any]] = [[]]
    try:
        tokens = parse_component_value_list(text, skip_comments=True)
    except UnicodeEncodeError:  # The tokenizer fails on an escaped surrogate.
        raise UnknownStyles from None
    for token in tokens:
        if token == ",":
            groups.append([])
        else:
            groups[-1].append(token)
    readers = [_Reader(group) for group in groups]
    # One invalid selector makes a browser drop the whole rule.
    is_exact = all(reader.is_exact for reader in readers)
    selectors = [
        Selector(tuple(reader.compounds), reader.specificity, is_exact, reader.is_structural)
        for reader in readers
        if reader.can_match
    ]
    return tuple(selectors), steps_to_tokenize(text) + 3 * len(groups)


class _Reader:
    """A _Reader cuts one selector's tokens into compounds."""

    def __init__(self, tokens: list[Any]) -> None:
        self.compounds: list[Compound] = []
        self.specificity = 0
        self.is_exact = self.can_match = True
        self.is_structural = False
        combinator = ""
        pending: list[Any] = []
        for token in (*tokens, None):
            if token is not None and token.type != "whitespace" and token not in (">", "+", "~"):
                pending.append(token)
                continue
            if pending:
                self.compounds.append(self._compound(combinator, pending))
                combinator, pending = " ", []
            if token is not None and token.type == "literal":
                self.is_exact &= combinator == " "
                combinator, self.is_structural = token.value, True
        self.is_exact &= combinator == " "

    def _compound(self, combinator: str, tokens: list[Any]) -> Compound:
        text, tests, sibling_tests = "", 1, 0
        rest = iter(tokens)
        for token in rest:
            simple, weight = "", _CLASS
            if token.type == "ident" and token is tokens[0]:
                name, weight = token.lower_value, _TYPE
                simple = f":is({name},{ALIAS}{name})" if name in ALIASED_NAMES else token.serialize()
            elif token == "*" and token is tokens[0]:
                simple, weight = "*", 0
            elif token.type == "hash" and token.is_identifier:
                simple, weight = token.serialize(), _ID
            elif token.type == "[] block" and _is_plain_attribute(token.content):
                simple = token.serialize()
                tests += len(simple) if "*=" in simple else 0
            elif token == "." and (following := next(rest, token)).type == "ident":
                simple = "." + following.serialize()
            elif token == ":":
                following = next(rest, token)
                following = next(rest, token) if (is_element := following == ":") else following
                name = getattr(following, "lower_value", None) or getattr(following, "lower_name", "")
                is_function = following.type == "function"
                if name in _NEVER:
                    self.can_match = False
                    self.is_exact &= not is_element or name in ("before", "after")
                    continue
                if is_element or following.type not in ("ident", "function"):
                    pass
                elif name == "link" and not is_function:
                    simple = f":is(a,{ALIAS}a)[href]"
                elif name == "not" and is_function and _is_one_class(following.arguments):
                    simple = f":not({serialize(following.arguments)})"
                elif name in _LINEAR | _QUADRATIC and (
                    _is_plain_position(following) if name.startswith("nth") else not is_function
                ):
                    simple, self.is_structural = ":" + following.serialize(), True
                    sibling_tests += name in _QUADRATIC
            self.is_exact &= bool(simple)
            self.specificity += weight
            text, tests = text + simple, tests + 1 + simple.count(",")
        return Compound(combinator, text or "*", tests, sibling_tests)


def _is_one_class(tokens: list[Any]) -> bool:
    return len(tokens) == 2 and tokens[0] == "." and tokens[1].type == "ident"


def _is_plain_position(function: Any) -> bool:
    tokens = getattr(function, "arguments", [])
    return len(tokens) == 1 and (
        getattr(tokens[0], "lower_value", "") in ("odd", "even")
        or (tokens[0].type == "number" and tokens[0].is_integer and 0 < tokens[0].value < 10_000)
    )


def _is_plain_attribute(tokens: list[Any]) -> bool:
    kinds = [
        each.value if each.type == "literal" else each.type for each in tokens if each.type != "whitespace"
    ]
    if len(kinds) == 3 and kinds[1] in ("=", "~=", "|=", "^=", "$=", "*="):
        return kinds[0] == "ident" and kinds[2] in ("ident", "string")
    return kinds == ["ident"]


class Matcher:
    """A Matcher matches selectors in one document, whose HTML is `source`."""

    def __init__(self, document: LexborHTMLParser, source: bytes, budget: Budget) -> None:
        self._document, self._budget = document, budget
        self._elements = source.count(b"<") - source.count(b"</") // 2 + 3
        self._tests = self._elements + len(source) / _BYTES_IN_A_TEST
        self._found: dict[str, list[LexborNode]] = {}

    def matches(self, selector: Selector) -> set[int]:
        """Return the `mem_id` of each element that matches."""
        matched: set[int] = set()
        for compound in selector.compounds:
            nodes = self._find(compound)
            self._budget.spend(len(nodes) / 4)
            if matched:
                nodes = [node for node in nodes if self._follows(node, compound.combinator, matched)]
            matched = {node.mem_id for node in nodes}
            if not matched:
                break
        return matched

    def _find(self, compound: Compound) -> list[LexborNode]:
        if (nodes := self._found.get(compound.text)) is None:
            tests = compound.tests * self._tests / 2 + compound.sibling_tests * self._elements**2 / 2
            self._budget.spend(1 + tests / _TESTS_IN_A_STEP)
            try:
                nodes = self._found[compound.text] = self._document.css(compound.text)
            except (SelectolaxError, UnicodeEncodeError):
                raise UnknownStyles from None
        return nodes

    def _follows(self, start: LexborNode, combinator: str, earlier: set[int]) -> bool:
        node: LexborNode | None = start
        moves = 0
        while node is not None:
            node, moves = node.parent if combinator in " >" else node.prev, moves + 1
            if node is not None and (node.mem_id in earlier or (combinator in ">+" and node.is_element_node)):
                break
        self._budget.spend(1 / 4 + moves / 10)
        return node is not None and node.mem_id in earlier
