"""How a benchmark is declared, and how the runner finds them all."""

import importlib
import inspect
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass

import benchmarks

# The columns of a table of single figures.
TOTALS = "Measure | Result"


@dataclass(frozen=True)
class Benchmark:
    """A function that returns the rows of each of its tables, by the table's name.

    The function's keyword defaults are the settings of a full run, and `quick` replaces some.
    """

    function: Callable
    columns: dict[str, list[str]]
    quick: dict

    @property
    def subject(self):
        return self.function.__module__.split(".")[1]

    @property
    def summary(self):
        return inspect.getdoc(self.function).splitlines()[0]

    @property
    def settings(self):
        parameters = inspect.signature(self.function).parameters
        return {name: parameter.default for name, parameter in parameters.items()}

    def run(self, settings):
        """The tables as they are stored, with every cell as text."""
        measured = self.function(**settings) or {}
        if measured.keys() != self.columns.keys():
            raise ValueError(f"expected the tables {[*self.columns]}, and got {[*measured]}")
        tables = {}
        for name, columns in self.columns.items():
            rows = [list(map(_text, row)) for row in measured[name]]
            if any(len(row) != len(columns) for row in rows):
                raise ValueError(f"each row of {name} needs {len(columns)} cells: {rows}")
            tables[name] = {"columns": columns, "rows": rows}
        return tables


def _text(cell):
    return cell if isinstance(cell, str) else f"{cell:,d}"


def benchmark(*, quick=None, **tables):
    """Declare a benchmark. Each other keyword names a table, and gives its columns as "A | B".

    A cell is text or a whole number. A benchmark with no table writes files under runs/.
    """
    columns = {name: [it.strip() for it in header.split("|")] for name, header in tables.items()}
    return lambda function: Benchmark(function, columns, quick or {})


def discover():
    """Every benchmark in the subject folders, by its function's name."""
    found = {}
    for module in pkgutil.walk_packages(benchmarks.__path__, "benchmarks."):
        if module.name.count(".") == 2:
            for name, value in vars(importlib.import_module(module.name)).items():
                if isinstance(value, Benchmark) and found.setdefault(name, value) is not value:
                    raise ValueError(f"two benchmarks are named {name}")
    return found
