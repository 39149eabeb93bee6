"""Each page's examples, in order, as a reader would try them."""

import re
import shlex
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# The service's need a server, so tests/service runs them.
PAGES = [ROOT / "README.md", *sorted(set(ROOT.glob("docs/*.md")) - {ROOT / "docs/service.md"})]
EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
# The targets under "Tests" in docs/architecture.md run the likes of these.
NEEDS_AN_ENGINE = re.compile("vllm serve|--ray|MarkedLlama")


def examples(page):
    return re.findall(r"(?s)```(sh|python)\n(.*?)```", page.read_text("utf-8"))


def run_line(line, cli):
    """Returns what it prints."""
    match shlex.split(line, comments=True):
        case ["pip", "install", target]:
            assert set(re.findall(r"\w+", target)) <= EXTRAS.keys()
        case ["make", target]:
            assert f"\n{target}:" in (ROOT / "Makefile").read_text()
        case ["countermark", *arguments]:
            saved = arguments[-1] if ">" in arguments else None
            result = cli(*(arguments[:-2] if saved else arguments))
            assert result.status == 0, f"{line}\n{result.err}"
            if saved:
                Path(saved).write_text(result.out, "utf-8")
            return result.out
        case _:
            pytest.fail(f"cannot run {line}")
    return ""


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_the_examples_run(page, desk, cli):
    variables, printed = {}, ""
    for language, example in examples(page):
        if language == "python":
            if not NEEDS_AN_ENGINE.search(example):
                exec(compile(example, page.name, "exec"), variables)
            continue
        for line in filter(None, example.replace("\\\n", "").splitlines()):
            if line.startswith("#> "):
                assert line.removeprefix("#> ") in printed
            elif not NEEDS_AN_ENGINE.search(line):
                printed = run_line(line, cli)
