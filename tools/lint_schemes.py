"""Fail if code outside `schemes/` asks which scheme it has. It should ask for a property instead.

Run from the repository's root, as `make lint` does.
"""

import ast
import sys
from pathlib import Path

from countermark.schemes import SCHEMES
from countermark.schemes.base import Scheme

SOURCE = Path("src/countermark")
CLASSES = {it.__name__ for one in SCHEMES.values() for it in one.__mro__ if issubclass(it, Scheme)}


def _names_a_class(node):
    return any(getattr(it, "id", getattr(it, "attr", None)) in CLASSES for it in ast.walk(node))


def _is_a_scheme(node):
    return ast.unparse(node).rpartition(".")[2] == "scheme"


def is_switch(node):
    """Whether the node tests a scheme's class or name, or probes it for an attribute."""
    match node:
        case ast.Call(func=ast.Name("isinstance" | "issubclass"), args=[subject, classes]):
            return _is_a_scheme(subject) or _names_a_class(classes)
        case ast.Call(func=ast.Name("getattr" | "hasattr"), args=[subject, *_]):
            return _is_a_scheme(subject)
        case ast.MatchClass(cls=pattern):
            return _names_a_class(pattern)
        case ast.Match(subject=subject):
            return ast.unparse(subject).endswith(("scheme", "scheme.name"))
        case ast.Compare():
            names = {it.value for it in ast.walk(node) if isinstance(it, ast.Constant)}
            by_name = "scheme" in ast.unparse(node) and names & SCHEMES.keys()
            return bool(by_name) or _names_a_class(node)
    return False


def switches(source):
    return [node.lineno for node in ast.walk(ast.parse(source)) if is_switch(node)]


if __name__ == "__main__":
    found = [
        f"{path}:{line}: this depends on which scheme it has"
        for path in sorted(SOURCE.rglob("*.py"))
        if SOURCE / "schemes" not in path.parents
        for line in switches(path.read_text(encoding="utf-8"))
    ]
    sys.exit("\n".join(found) or None)
