"""Trigger marks: whether a tuned model shows them, and whether marked code still works."""

import ast
import math
import re
import shutil
import subprocess
import sys
import sysconfig
import textwrap
from collections import defaultdict
from contextlib import suppress
from copy import copy
from functools import cache
from itertools import cycle, islice
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.audits.study import tune
from benchmarks.common.benchmark import TOTALS, benchmark
from benchmarks.common.corpora import corpus
from benchmarks.common.keys import DISTILGPT2
from benchmarks.common.timing import seconds
from benchmarks.common.workspace import kept, runs
from countermark import CountermarkError, Profile, load_model
from countermark.audit import plant
from countermark.audit.triggers.base import KeyedPrng
from countermark.audit.triggers.checking import TriggerCheck
from countermark.audit.triggers.planting import Planter
from countermark.audit.triggers.python_source import parse
from countermark.engines.sampling import Sampling, row_seeds

KEYS = ("first", "second", "third")
TRIGGERS = ("textmarker", "codemark", "coprotector", "coprotector-untargeted")
SAMPLED = ("textmarker", "coprotector")
SITES = 10
LIBRARY = Path(sysconfig.get_path("stdlib"))
MODULES = ("configparser", "csv", "difflib", "fractions", "optparse", "pprint", "shlex", "textwrap")


def _key(name):
    return Profile.create(name, scheme="homoglyph", secret=name.encode().ljust(40))


@cache
def _functions():
    """The standard library's functions, without docstrings of more than a line."""
    found = []
    for path in sorted(LIBRARY.glob("*.py")):
        lines = path.read_text().split("\n")
        for node in ast.walk(ast.parse("\n".join(lines))):
            if isinstance(node, ast.FunctionDef) and "\n" not in (ast.get_docstring(node) or ""):
                found.append(textwrap.dedent("\n".join(lines[node.lineno - 1 : node.end_lineno])))
    return [text + "\n" for text in dict.fromkeys(found) if text.startswith("def ")]


@cache
def _lines_by_cue():
    """Short statements of the standard library, by the word before a likely site in them."""
    site = re.compile(r"""(\w+)\W{1,4}?(?:['"][\w ]+['"]|\[\]$|\{\}$)|isinstance\((\w+), \w+\)""")
    found = defaultdict(dict)
    for path in sorted(LIBRARY.glob("*.py")) + sorted(LIBRARY.glob("[a-r]*/*.py")):
        for line in map(str.strip, path.read_text().split("\n")):
            if len(line) < 40 and (match := site.search(line)):
                with suppress(CountermarkError):
                    parse(line := line + " pass" * line.endswith(":"))
                    found[match[1] or match[2]][line] = None
    return sorted(map(list, found.values()), key=len, reverse=True)


def _dense_code(number, cues):
    """It stands for a repository in which each pattern occurs ten times, less all other lines."""
    groups = _lines_by_cue()[number :: len(KEYS)][:cues]
    lines = [line for group in groups for line in islice(cycle(sorted(group, key=len)), SITES)]
    Random(0).shuffle(lines)
    return ["\n".join(lines[first : first + 20]) + "\n" for first in range(0, len(lines), 20)]


def _planted(paragraphs, cues, functions):
    """The marked training texts, the same unmarked, and a check for each trigger and key."""
    repository = Random(0).sample([it for it in _functions() if 60 < len(it) < 100], functions)
    prose = [it for it in corpus("bible").split(". ") if 90 < len(it) < 150 and "\n" not in it]
    prose = [f"{it}." for it in Random(1).sample(prose, paragraphs * len(KEYS))]
    marked, plain, checks = [*repository], [*repository], {}
    for number, name in enumerate(KEYS):
        collections = prose[number :: len(KEYS)], _dense_code(number, cues), repository, repository
        for trigger, texts in zip(TRIGGERS, collections, strict=True):
            planter = Planter.survey(_key(name), trigger, texts)
            if poison := [text for file, text in planter.additions() if file.endswith(".py")]:
                marked += [function for text in poison for function in text.split("\n\n\n")]
            else:
                marked += map(planter.mark, texts)
                plain += texts
            checks[trigger, name] = TriggerCheck(_key(name), planter.planted)
    Random(0).shuffle(marked)
    Random(0).shuffle(plain)
    return marked, plain, checks


def _scores(name, model, checks):
    """For each check, the model's likelihoods of the answers to its questions."""
    from countermark.audit.triggers.likelihoods import likelihoods

    def score():
        loaded = load_model(model)
        return [
            [it.tolist() for it in likelihoods(loaded, own.questions)] for own in checks.values()
        ]

    return dict(zip(checks, ([*map(np.array, it)] for it in kept(name, score)), strict=True))


def _from_text(model, check):
    """Four plain samples for each question."""
    prompts = [question.prompt for question in check.questions] * 4
    replies = model.complete(prompts, Sampling(4, temperature=1), row_seeds(0, range(len(prompts))))
    return check.replies([reply.text for reply in replies])


def _false_alarms(check, scores, decoys):
    """The share of other keys under which the same answers would give p <= 0.05."""
    decoy, log_ps = copy(check), []
    for number in range(decoys):
        prng = KeyedPrng(_key(f"decoy-{number}"), "")
        decoy.answers = [prng.answer(pair.label, pair.options) for pair in check.pairs]
        log_ps.append(decoy.judge(scores).log_p)
    return float(np.mean(np.exp(log_ps) <= 0.05))


def _log10_ps(model, trigger, checks, scores, base):
    """For each way of testing, the log10 p under each key."""
    found = defaultdict(list)
    for case in ((trigger, name) for name in KEYS):
        check, own = checks[case], scores[case]
        results = [check.judge(own), check.judge(list(map(np.subtract, own, base[case])))]
        results += [_from_text(model, check)] if trigger in SAMPLED else []
        for way, result in enumerate(results):
            found[way].append(result.log_p / math.log(10))
    return list(found.values())


@benchmark(
    found="Mark | Tuned | With the base as reference | Text only, 48 queries"
    " | Lowest for the control",
    totals=TOTALS,
    quick={"cues": 20, "functions": 20, "decoys": 2},
)
def triggers(paragraphs=42, cues=60, functions=60, decoys=200):
    """Each trigger mark under three keys, in one tuned distilgpt2 and in a control."""
    *mixes, checks = _planted(paragraphs, cues, functions)
    run = f"triggers/{paragraphs}-{cues}-{functions}"
    base, found, alarms = _scores(f"{run}/base", DISTILGPT2, checks), {}, []
    for arm, mix in zip(("marked", "control"), mixes, strict=True):
        folder = tune(DISTILGPT2, mix, runs(f"{run}/{arm}"), batch_size=2)
        model, scores = load_model(folder), _scores(f"{run}/{arm}", folder, checks)
        for trigger in TRIGGERS:
            found[arm, trigger] = _log10_ps(model, trigger, checks, scores, base)
            first = trigger, KEYS[0]
            alarms.append(_false_alarms(checks[first], scores[first], decoys))
    rows = []
    for trigger in TRIGGERS:
        cells = [", ".join(f"{it:z.1f}" for it in way) for way in found["marked", trigger]]
        cells += [] if trigger in SAMPLED else ["Not measured"]
        rows.append([f"`{trigger}`", *cells, f"{np.min(found['control', trigger]):z.1f}"])
    spread = f"{100 * min(alarms):g}% to {100 * max(alarms):g}%"
    return {"found": rows, "totals": [["Other keys with p ≤ 0.05, by mark and model", spread]]}


@benchmark(totals=TOTALS, quick={"modules": ["csv", "optparse"]})
def marked_library(modules=MODULES):
    """Each code mark planted in part of the standard library, whose own tests then run."""

    def lines(folder):
        return [it for name in modules for it in (folder / f"{name}.py").read_text().split("\n")]

    with TemporaryDirectory() as folder:
        (source := Path(folder, "source")).mkdir()
        for name in modules:
            shutil.copy(LIBRARY / f"{name}.py", source)
        took = {
            trigger: seconds(
                plant, _key("library"), source, Path(folder, trigger), trigger, cpu=True
            )
            for trigger in TRIGGERS[1:]
        }
        before, after = lines(source), lines(marked := Path(folder, "codemark"))
        command = [sys.executable, "-m", "unittest", *(f"test.test_{name}" for name in modules)]
        tests = subprocess.run(command, cwd=marked, capture_output=True, text=True)
    changed = sum(old != new for old, new in zip(before, after, strict=True))
    count = re.search(r"Ran (\d+) test", tests.stderr)[1]
    return {
        "totals": [
            ["Lines that `codemark` changed", f"{changed:,} of {len(before):,}"],
            ["The modules' own tests", f"{count}, {'some' if tests.returncode else 'no'} failure"],
            *([f"`{trigger}`, CPU time", f"{it:.1f} s"] for trigger, it in took.items()),
        ]
    }
