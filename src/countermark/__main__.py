"""The command as a process of its own."""

import gc

from countermark.cli import main


def run() -> None:
    # What the libraries load lives to the end. Sweeping it took a sixth of a short command's time.
    gc.freeze()
    gc.set_threshold(50_000)
    main()


if __name__ == "__main__":
    run()
