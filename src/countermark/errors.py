"""The errors a caller can mend. The command line prints them on one line, with status 2."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager


class CountermarkError(ValueError):
    """A bad call or bad input. The message never holds a secret."""


class CapacityError(CountermarkError):
    """The cover text has too few carriers for the mark. `cause` is None if it is just short."""

    def __init__(self, needed: int, available: int, cause: str | None = None) -> None:
        reason = cause or "the text is too short to carry this mark"
        super().__init__(f"{reason}: {needed} bits needed, {available} available")
        self.cause = cause
        self.needed = needed
        self.available = available


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turn a failed import of an optional library into its install command."""
    try:
        yield
    except ModuleNotFoundError as error:
        # This very Python's pip sees Countermark installed, and so fetches only what it lacks.
        command = f'{sys.executable} -m pip install "countermark[{extra}]"'
        raise CountermarkError(f"{error.name} is not installed: run {command}") from None


@contextmanager
def loading(model: str, wanted: str = "that you can reach") -> Iterator[None]:
    """Turn the many ways in which a model fails to load into one line."""
    try:
        yield
    except CountermarkError:
        raise
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        raise CountermarkError(
            f"cannot load model {model!r}: give a folder or a Hugging Face model {wanted} "
            f"({reason})"
        ) from None
