"""CodeMark's semantics-preserving transformations: pairs of equivalent Python spellings."""

# libcst finds its visitors by the names of its classes.
# ruff: noqa: N802

import re
from collections.abc import Container
from dataclasses import dataclass

import libcst as cst
from libcst.metadata import MetadataWrapper, PositionProvider

from countermark.audit.triggers.python_source import bindings, counter_steps, parse
from countermark.errors import InputError

# A builtin and how many arguments it has, to the default that may be written out after them.
DEFAULTS = {
    ("enumerate", 1): "start=0",
    ("open", 1): 'mode="r"',
    ("print", 1): "flush=False",
    ("sorted", 1): "reverse=False",
    ("sum", 1): "0",
}
# The name of a builtin's second parameter.
KEYWORDS = {"enumerate": "start", "int": "base", "open": "mode", "round": "ndigits"}
EMPTIES = {"list": "[]", "dict": "{}", "tuple": "()"}


@dataclass(frozen=True)
class SpellingSite:
    """Characters `start` to `end` of a source, where either of two `forms` may stand.

    The last word before the offset `anchor` is the site's trigger. For each pair of a `rule` and a
    trigger that is marked, the key chooses one form, and every such site is written in it.
    """

    rule: str
    start: int
    end: int
    forms: tuple[str, str]
    anchor: int


class _Finder(cst.CSTVisitor):
    """Collects the `sites` of one source.

    `bound` has the names that it binds, which may hide builtins, and "*" for a star import.
    `counters` has the line and name of each `n += 1` whose variable is always an integer.
    """

    METADATA_DEPENDENCIES = (PositionProvider,)

    def __init__(self, source: str, bound: Container[str], counters: set[tuple[int, str]]) -> None:
        self._bound, self._counters = bound, counters
        self._source = source
        first = len(source) - len(source.removeprefix("\ufeff"))
        self._lines = [first, *(end.end() for end in re.finditer(r"\r\n?|\n", source))]
        self._asynchronous = [False]
        self.sites: list[SpellingSite] = []

    def _span(self, node: cst.CSTNode) -> tuple[int, int]:
        place = self.get_metadata(PositionProvider, node)
        start, end = (self._lines[at.line - 1] + at.column for at in (place.start, place.end))
        return start, end

    def _add(
        self, rule: str, start: int, forms: tuple[str, str], anchor: int | None = None
    ) -> None:
        """Record a site, if the source at `start` is written in one of the two forms."""
        if written := [form for form in forms if self._source.startswith(form, start)]:
            end = start + max(map(len, written))
            self.sites.append(
                SpellingSite(rule, start, end, forms, start if anchor is None else anchor)
            )

    def _is_builtin(self, name: str) -> bool:
        return name not in self._bound and "*" not in self._bound

    # Programs can read the spelling of these: f"{x=}" prints it, and type checkers need it.
    def visit_FormattedString(self, node: cst.FormattedString) -> bool:
        return False

    def visit_TemplatedString(self, node: cst.CSTNode) -> bool:
        return False

    def visit_Annotation(self, node: cst.Annotation) -> bool:
        return False

    def visit_SimpleString(self, node: cst.SimpleString) -> None:
        body = node.raw_value
        if len(node.quote) == 1 and body and not {"'", '"'} & set(body):
            start = self._span(node)[0]
            self._add("quotes", start + len(node.prefix), (f"'{body}'", f'"{body}"'), start)

    def _empty(self, value: cst.BaseExpression | None) -> None:
        if not isinstance(value, cst.List | cst.Dict | cst.Tuple | cst.Call):
            return
        start, end = self._span(value)
        if isinstance(value, cst.Tuple):
            start, end = start - 1, end + 1
        for name, literal in EMPTIES.items():
            forms = literal, f"{name}()"
            # "return[]" has no room for a name.
            spaced = self._source[start - 1] in " ="
            if self._source[start:end] in forms and spaced and self._is_builtin(name):
                self._add(name, start, forms)

    def visit_Assign(self, node: cst.Assign) -> None:
        target = node.targets[0].target
        # Tools read __all__ and __slots__ without running them.
        if not (isinstance(target, cst.Name) and target.value.startswith("__")):
            self._empty(node.value)

    def visit_AugAssign(self, node: cst.AugAssign) -> None:
        if isinstance(node.target, cst.Name) and isinstance(node.value, cst.Integer):
            name, sign = node.target.value, "+" if isinstance(node.operator, cst.AddAssign) else "-"
            if (self.get_metadata(PositionProvider, node).start.line, name) in self._counters:
                self._add("counter", self._span(node.target)[1], (f" {sign}=", f" = {name} {sign}"))

    def visit_FunctionDef(self, node: cst.FunctionDef) -> None:
        self._asynchronous.append(node.asynchronous is not None)

    def leave_FunctionDef(self, original_node: cst.FunctionDef) -> None:
        self._asynchronous.pop()

    def visit_Return(self, node: cst.Return) -> None:
        start = self._span(node)[0]
        bare = (
            node.value is None or self._source[start : self._span(node.value)[1]] == "return None"
        )
        # An asynchronous generator may not return a value, even None.
        if bare and not self._asynchronous[-1]:
            self._add("return", start + len("return"), ("", " None"), start)
        self._empty(node.value)

    def _members(self, node: cst.ComparisonTarget) -> None:
        members = node.comparator
        if not isinstance(members, cst.List | cst.Tuple) or len(members.elements) < 2:
            return
        start, end = self._span(members)
        if isinstance(members, cst.Tuple):
            start, end = start - 1, end + 1
        inside = self._source[start + 1 : end - 1]
        self._add("members", start, (f"({inside})", f"[{inside}]"), self._span(node.operator)[0])

    def visit_Comparison(self, node: cst.Comparison) -> None:
        [first, *others] = node.comparisons
        if not others and isinstance(first.operator, cst.In | cst.NotIn):
            self._members(first)

    def visit_Call(self, node: cst.Call) -> None:
        if not isinstance(node.func, cst.Name) or not self._is_builtin(name := node.func.value):
            return
        arguments = node.args
        if not arguments or any(it.star or it.keyword for it in arguments):
            return
        last = arguments[-1].value
        if last.lpar or isinstance(last, cst.GeneratorExp):
            return
        (start, end), opening = self._span(last), self._span(node)[0]
        if default := DEFAULTS.get((name, len(arguments))):
            self._add(f"{name}-default", end, (")", f", {default})"))
        elif name == "range" and len(arguments) == 1:
            self._add("range", start, ("", "0, "), opening)
        elif name in KEYWORDS and len(arguments) == 2 and not isinstance(last, cst.NamedExpr):
            self._add(f"{name}-keyword", start, ("", f"{KEYWORDS[name]}="))
        elif name == "isinstance" and isinstance(last, cst.Name | cst.Attribute):
            kind = self._source[start:end]
            self._add("isinstance", start, (kind, f"({kind},)"))


def find_sites(source: str) -> list[SpellingSite]:
    """The sites of a source file, in order. Of two that overlap, the first is kept."""
    tree = parse(source)
    finder = _Finder(source, bindings(tree), counter_steps(tree))
    code = source.removeprefix("\ufeff")
    try:
        module = cst.parse_module(code)
        # Positions are those of libcst's own rendering, which may lose white space at the end.
        if module.code.rstrip() != code.rstrip():
            raise InputError("libcst would not write it back as it is")
        MetadataWrapper(module, unsafe_skip_copy=True).visit(finder)
    except (cst.ParserSyntaxError, RecursionError):
        raise InputError("libcst cannot read it") from None
    sites: list[SpellingSite] = []
    for site in sorted(finder.sites, key=lambda site: (site.start, site.end)):
        if not sites or site.start >= sites[-1].end:
            sites.append(site)
    return sites
