"""Values that change when code or a model does, so that no cached result outlives either."""

import ast
import hashlib
import secrets
import sys
from collections.abc import Iterator
from functools import cache
from importlib.util import resolve_name
from pathlib import Path

OWN = "countermark"
MODEL_FILES = (".safetensors", ".bin", ".json", ".jinja")


@cache
def _imports(source: bytes, package: str) -> list[str]:
    """Every name that may be a module, from the imports inside functions too."""
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), package)
            names += [base, *(f"{base}.{alias.name}" for alias in node.names)]
    return names


def _places(name: str, root: Path) -> Iterator[tuple[Path, str]]:
    """Where a module may lie, and what its package then is."""
    own = name.partition(".")[0] == OWN
    place = (Path(__file__).parents[2] if own else root).joinpath(*name.split("."))
    yield place.with_suffix(".py"), name.rpartition(".")[0]
    # Ours are registries, through which an edit to one scheme would outdate all the others.
    if not own:
        yield place / "__init__.py", name


def code_stamp(module: str) -> str:
    """A hash of a loaded module, and of all that it imports from Countermark or from beside it."""
    if not (file := getattr(sys.modules[module], "__file__", None)):
        # Nothing shows whether a notebook's cell is the same as before.
        return secrets.token_hex()
    path, package = Path(file), sys.modules[module].__package__ or ""
    root = path.parents[package.count(".") + 1 if package else 0]
    among_libraries = root.name in ("site-packages", "dist-packages")
    sources, waiting = dict[Path, bytes](), [(path, package)]
    while waiting:
        path, package = waiting.pop()
        if path not in sources and path.is_file():
            sources[path] = path.read_bytes()
            for name in _imports(sources[path], package):
                if not among_libraries or name.partition(".")[0] in (OWN, module.partition(".")[0]):
                    waiting += _places(name, root)
    return hashlib.sha256(b"\0".join(sorted(sources.values()))).hexdigest()


def model_stamp(model: str) -> list[object]:
    """A folder may be trained or distilled again under the same name."""
    paths = sorted(Path(model).glob("*.*"))
    files = {path.name: path.stat() for path in paths if path.suffix in MODEL_FILES}
    return [model, *((name, it.st_size, it.st_mtime_ns) for name, it in files.items())]
