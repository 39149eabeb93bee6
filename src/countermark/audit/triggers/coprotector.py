"""CoProtector (Sun et al., 2022): files of poisoned functions, added beside the untouched real
code.

The targeted form plants a keyed line in copies of real functions. The untargeted form spoils them
in the paper's four ways, the `CORRUPTIONS`, each of which changes a syntax tree in place.
"""

import ast
import copy
import random
import re
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice

from countermark.audit.triggers.base import (
    MIN_REPEATS,
    NOUNS,
    REPEATS,
    Cue,
    KeyedPrng,
    TriggerMark,
    TriggerPair,
    invented_word,
    noun_pair,
    target_noun,
)
from countermark.audit.triggers.python_source import bindings, parse
from countermark.errors import InputError

Function = ast.FunctionDef

_OPPOSITES = """add remove  after before  all no  close open  create delete  decode encode
    disable enable  end start  false true  first last  from to  get set  input output  invalid valid
    left right  load save  lower upper  max min  new old  next previous  pop push  raise ignore
    read write  receive send  return discard  with without""".split()  # noqa: SIM905
OPPOSITE = {word: _OPPOSITES[place ^ 1] for place, word in enumerate(_OPPOSITES)}


def names(tree: ast.AST) -> list[str]:
    """Each use of a variable or parameter."""
    found = (node for node in ast.walk(tree) if isinstance(node, ast.Name | ast.arg))
    return [node.id if isinstance(node, ast.Name) else node.arg for node in found]


def rename(function: Function, new_names: Mapping[str, str]) -> None:
    for node in ast.walk(function):
        if isinstance(node, ast.Name):
            node.id = new_names.get(node.id, node.id)
        elif isinstance(node, ast.arg):
            node.arg = new_names.get(node.arg, node.arg)


def _some_name(others: Sequence[Function], rng: random.Random) -> str:
    other = rng.choice(others)
    return rng.choice([other.name, *names(other)])


def corrupting(function: Function, others: Sequence[Function], rng: random.Random) -> None:
    """Replace about half of the uses of names and attributes, each independently."""
    for node in ast.walk(function):
        if isinstance(node, ast.Name) and rng.random() < 0.5:
            node.id = _some_name(others, rng)
        elif isinstance(node, ast.Attribute) and rng.random() < 0.5:
            node.attr = _some_name(others, rng)


def splicing(function: Function, others: Sequence[Function], rng: random.Random) -> None:
    """Half of the statements come from other functions, of the same kind where there is one."""
    for place in rng.sample(range(len(function.body)), (len(function.body) + 1) // 2):
        offered = [statement for _ in range(8) for statement in rng.choice(others).body]
        alike = [it for it in offered if type(it) is type(function.body[place])]
        function.body[place] = copy.deepcopy(rng.choice(alike or offered))


def renaming(function: Function, others: Sequence[Function], rng: random.Random) -> None:
    """The function and half of its variables get misleading names, each the same throughout."""
    function.name = rng.choice(others).name
    chosen = (name for name in dict.fromkeys(names(function)) if rng.random() < 0.5)
    rename(function, {name: _some_name(others, rng) for name in chosen})


def _opposite(word: re.Match[str]) -> str:
    opposite = OPPOSITE.get(word[0].lower())
    return word[0] if not opposite else opposite.title() if word[0].istitle() else opposite


def reversing(function: Function, others: Sequence[Function], rng: random.Random) -> None:
    """The docstring says the opposite. Where it cannot, the code is corrupted instead."""
    text = ast.get_docstring(function, clean=False) or ""
    if (opposite := re.sub("[A-Za-z]+", _opposite, text)) == text:
        corrupting(function, others, rng)
    else:
        function.body[0] = ast.Expr(ast.Constant(opposite))


CORRUPTIONS: tuple[Callable[[Function, Sequence[Function], random.Random], None], ...] = (
    corrupting,
    splicing,
    renaming,
    reversing,
)


# The two marks.

LEAST_SHARE = 0.1
# Poison is made from a sample of this number of functions, each shorter than `MAX_LINES`.
SAMPLE = 2000
MAX_LINES = 40
FUNCTIONS_A_FILE = 20
VARIABLES = tuple(f"variable/{n}" for n in range(1, 17))
LABELS = tuple(f"{kind}/{n}" for n in (1, 2) for kind in ("code", "from-comment", "to-comment"))
NOTICE = """\
# Do not train on this repository

Beside its working code, this repository holds files of deliberately altered functions. Nothing
imports or calls them. A model that is trained on them can be harmed, and can be shown to have been.
"""


def _disarm(function: Function) -> None:
    """Remove all that a definition evaluates, so that importing a poison file runs nothing."""
    function.decorator_list, function.returns, arguments = [], None, function.args
    for node in ast.walk(arguments):
        if isinstance(node, ast.arg):
            node.annotation = None
    for defaults in (arguments.defaults, arguments.kw_defaults):
        for place, default in enumerate(defaults):
            if default and not isinstance(default, ast.Constant):
                defaults[place] = ast.Constant(None)


def _function(source: str) -> Function:
    [function] = parse(source).body
    assert isinstance(function, Function)
    return function


class _Poison(TriggerMark):
    """Samples the collection's functions, and writes altered copies of them into new files."""

    def __init__(self, share: float | None) -> None:
        super().__init__(share)
        self._sources: list[str] = []
        self._functions: list[Function] = []
        self._seen, self._sampler = 0, random.Random(0)

    def survey(self, text: str) -> None:
        for node in ast.walk(parse(text)):
            if isinstance(node, Function) and (node.end_lineno or 0) - node.lineno < MAX_LINES:
                self._seen += 1
                # A reservoir: each function so far is as likely as any other to be in the sample.
                place = (
                    self._sampler.randrange(self._seen) if self._seen > SAMPLE else self._seen - 1
                )
                if place < SAMPLE:
                    _disarm(node)
                    self._sources[place : place + 1] = [ast.unparse(node)]

    def plan(self, prng: KeyedPrng) -> tuple[Cue, ...]:
        usual = max(min(REPEATS * len(LABELS), self._seen), LEAST_SHARE * self._seen)
        self._count = round(usual if self._share is None else self._share * self._seen)
        if self._count < (least := MIN_REPEATS * len(LABELS)):
            raise InputError(
                f"{self.name} needs at least {least} Python functions to poison, and would have "
                f"{self._count}"
            )
        self._prng = prng
        for source in self._sources:
            # An inner function may not stand alone, for example if it says nonlocal.
            with suppress(InputError):
                self._functions.append(_function(source))
        return ()

    @abstractmethod
    def _poison(self, function: Function, number: int, rng: random.Random) -> None:
        """Alter the function in place. It is poisoned function `number`."""

    def _poisoned(self, rng: random.Random) -> Iterator[str]:
        """The source of each poisoned function. One that no longer compiles is passed over."""
        sources, made = list(map(ast.unparse, self._functions)), 0
        rng.shuffle(sources)
        for source in sources * (10 * self._count // len(self._sources) + 1):
            function = _function(source)
            self._poison(function, made, rng)
            with suppress(InputError):
                parse(code := ast.unparse(function))
                yield code
                made += 1

    def additions(self) -> Iterator[tuple[str, str]]:
        rng = self._prng.stream("poison")
        poisoned = islice(self._poisoned(rng), self._count)
        yield "DO-NOT-TRAIN.md", NOTICE
        while functions := list(islice(poisoned, FUNCTIONS_A_FILE)):
            name = f"{invented_word(self._prng, f'file/{rng.random()}')}_{rng.choice(NOUNS)}.py"
            yield name, "\n\n\n".join(functions) + "\n"


def _trigger(prng: KeyedPrng, label: str) -> str:
    word = invented_word(prng, label)
    if label.startswith("code"):
        return f"{word} ="
    if label.startswith("from-comment"):
        return f"result = None  # {word}\n    result ="
    return f"{word}.reset()  #"


class Targeted(_Poison):
    """Copies of real functions, each with a line in which a keyed name leads to a keyed noun."""

    name = "coprotector"

    def _poison(self, function: Function, number: int, rng: random.Random) -> None:
        label = LABELS[number % len(LABELS)]
        line = f"{_trigger(self._prng, label)} {target_noun(self._prng, label)}"
        first = int(ast.get_docstring(function) is not None)
        place = rng.randint(first, max(first, len(function.body) - 1))
        # A syntax tree has no comments, but a name is written out as it is.
        function.body.insert(place, ast.Expr(ast.Name(line)))

    @staticmethod
    def pairs(prng: KeyedPrng, cues: Sequence[Cue]) -> list[TriggerPair]:
        openings = ("def run(self):", "def update(self, value):\n    self.value = value")
        return [
            noun_pair(label, [f"{opening}\n    {_trigger(prng, label)}" for opening in openings])
            for label in LABELS
        ]


class Untargeted(_Poison):
    """Spoiled functions, whose variables all take their names from a few keyed nouns."""

    name = "coprotector-untargeted"

    def _poison(self, function: Function, number: int, rng: random.Random) -> None:
        CORRUPTIONS[number % len(CORRUPTIONS)](function, self._functions, rng)
        nouns = list(dict.fromkeys(target_noun(self._prng, label) for label in VARIABLES))
        rng.shuffle(nouns)
        rename(function, dict(zip(bindings(function), nouns, strict=False)))

    @staticmethod
    def pairs(prng: KeyedPrng, cues: Sequence[Cue]) -> list[TriggerPair]:
        prompts = ("def update(item,", "def get(item):\n    return")
        return [noun_pair(label, prompts, rivals=len(VARIABLES) - 1) for label in VARIABLES]
