"""The entry point of `countermark` and `python -m countermark`: settings for a whole process."""

import gc
import sys

from numba.core import event

from countermark.cli import main
from countermark.cli.terminal import tell


class _CompileNotice(event.Listener):
    """Says once that numba is compiling, so that a first run does not seem to hang."""

    told = False

    def on_start(self, _: object) -> None:
        if not self.told:
            self.told = True
            tell("Compiling for this machine. Only a first run takes so long.")

    def on_end(self, _: object) -> None:
        pass


def run() -> None:
    # What the libraries load lives to the end, and sweeping it would slow a short command.
    gc.freeze()
    gc.set_threshold(50_000)
    if sys.stderr.isatty():
        event.register("numba:compile", _CompileNotice())
    main()


if __name__ == "__main__":
    run()
