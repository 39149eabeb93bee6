"""Static analysis of Python for the code marks: parsing, bound names and integer counters."""

import ast
import warnings
from collections import Counter
from collections.abc import Iterator

from countermark.errors import InputError

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


def parse(source: str) -> ast.Module:
    """The syntax tree of valid Python. Compiling runs nothing, and finds further errors."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source.removeprefix("\ufeff"))
            compile(tree, "", "exec", dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise InputError("it is not Python that this interpreter can read") from None
    return tree


def _bound_by(node: ast.AST) -> list[str | None]:
    match node:
        case ast.Name(ctx=ast.Store() | ast.Del()):
            return [node.id]
        case ast.arg():
            return [node.arg]
        case ast.alias():
            return [node.asname or node.name.partition(".")[0]]
        case ast.Global() | ast.Nonlocal():
            return [*node.names]
        case ast.MatchMapping():
            return [node.rest]
    # Functions, classes, exception handlers, patterns and type parameters.
    name = getattr(node, "name", None)
    return [name] if isinstance(name, str) else []


def bindings(tree: ast.AST) -> Counter[str]:
    """How often each name is bound, in any scope. A star import binds "*"."""
    return Counter(name for node in ast.walk(tree) for name in _bound_by(node) if name)


def _literal_steps(function: ast.AST) -> Iterator[tuple[str, ast.stmt]]:
    """Each statement that assigns, adds or subtracts an integer literal, with its variable."""
    for node in ast.walk(function):
        match node:
            case ast.Assign([ast.Name(name)], ast.Constant(int())) | ast.AugAssign(
                ast.Name(name), ast.Add() | ast.Sub(), ast.Constant(int())
            ):
                yield name, node


def counter_steps(tree: ast.Module) -> set[tuple[int, str]]:
    """The line and name of each `n += 1` whose variable can only ever hold an integer.

    For a list or an array, `a += b` changes the object and `a = a + b` does not.
    """
    found = set()
    for function in ast.walk(tree):
        if isinstance(function, FUNCTIONS) and (steps := list(_literal_steps(function))):
            # A class body may read a global of the same name.
            if any(isinstance(node, ast.ClassDef) for node in ast.walk(function)):
                continue
            others = bindings(function) - Counter(name for name, _ in steps)
            found |= {(step.lineno, name) for name, step in steps if name not in others}
    return found
