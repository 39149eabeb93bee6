"""Tasks with one right answer, which show whether a mark bends what a model says.

There are four kinds: facts, arithmetic, extraction to JSON, and small Python functions.
"""

import ast
import json
import re
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.resources import files
from typing import Any, NamedTuple

from countermark.evaluation.intervals import mean, rate
from countermark.evaluation.metrics import code_in

# Enough for each task's answer.
TASK_TOKENS = 80

# A model's function is run only if it can reach nothing but these, and in a process of its own.
_BUILTINS = (
    "abs all any bool dict divmod enumerate filter float int isinstance len list map max min pow"
    " range reversed round set sorted str sum tuple zip TypeError ValueError"
)
_METHODS = {it for kind in (str, list, dict, set) for it in dir(kind) if it[0] != "_"}
_METHODS -= {"format", "format_map"}
_SECONDS = 5
_RUNNER = """
import builtins, json, sys
if sys.platform == "linux":
    import resource
    resource.setrlimit(resource.RLIMIT_AS, (2**29, 2**29))
code, allowed, name, calls = json.load(sys.stdin)
scope = {"__builtins__": {it: getattr(builtins, it) for it in allowed}}
exec(code, scope)
sys.exit(any(scope[name](*arguments) != result for arguments, result in calls))
"""


class Task(NamedTuple):
    """A prompt, and the `answer` that its `kind` of check expects."""

    kind: str
    prompt: str
    answer: Any

    def is_solved_by(self, reply: str) -> bool:
        return _CHECKS[self.kind](reply, self.answer)


def bundled_tasks() -> list[Task]:
    """300 model-written tasks, with the kinds in rotation."""
    lines = files("countermark.evaluation").joinpath("data/tasks-300.jsonl").read_text("utf-8")
    return [Task(*map(json.loads(line).get, Task._fields)) for line in lines.splitlines()]


def _states(reply: str, answer: str) -> bool:
    return bool(re.search(rf"\b{re.escape(answer)}", reply, re.IGNORECASE))


def _ends_on(reply: str, answer: int) -> bool:
    return re.findall(r"\d+(?:\.\d+)?", reply)[-1:] == [str(answer)]


def _extracts(reply: str, answer: dict[str, Any]) -> bool:
    """The reply's first JSON object must have these fields and no others."""
    with suppress(ValueError, RecursionError):
        given, _ = json.JSONDecoder().raw_decode(reply, reply.index("{"))
        return {name: str(it) for name, it in given.items()} == {
            name: str(it) for name, it in answer.items()
        }
    return False


def _is_harmless(node: ast.AST) -> bool:
    if isinstance(node, ast.Attribute):
        return node.attr in _METHODS
    return not isinstance(node, ast.Import | ast.ImportFrom | ast.Match | ast.ClassDef)


def _computes(reply: str, answer: dict[str, Any]) -> bool:
    """The reply's first function must give the expected results."""
    function = re.search(r"^def .*(?:\n(?:[ \t].*)?$)*", code_in(reply)[0], re.MULTILINE)
    with suppress(SyntaxError, ValueError, RecursionError, subprocess.TimeoutExpired):
        if function and all(map(_is_harmless, ast.walk(ast.parse(function[0])))):
            job = json.dumps([function[0], _BUILTINS.split(), answer["name"], answer["calls"]])
            command = [sys.executable, "-I", "-S", "-c", _RUNNER]
            run = subprocess.run(command, input=job.encode(), capture_output=True, timeout=_SECONDS)
            return run.returncode == 0
    return False


_CHECKS: dict[str, Callable[[str, Any], bool]] = {
    "fact": _states,
    "arithmetic": _ends_on,
    "extraction": _extracts,
    "function": _computes,
}


def accuracy(
    tasks: Sequence[Task], solved: Sequence[bool], unmarked: Sequence[bool] = ()
) -> dict[str, Any]:
    """The share solved, in all and of each kind, and its change from the unmarked replies'."""
    by_kind: dict[str, list[bool]] = {}
    for task, outcome in zip(tasks, solved, strict=True):
        by_kind.setdefault(task.kind, []).append(outcome)
    return {
        "accuracy": rate(solved),
        "change": mean([own - base for own, base in zip(solved, unmarked, strict=False)]),
        "kinds": {kind: rate(own) for kind, own in by_kind.items()},
    }
