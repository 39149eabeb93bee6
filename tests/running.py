"""What tests set up outside their own process: a real service, and an installed package."""

import shutil
import subprocess
import sys
import tomllib
from contextlib import contextmanager
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


@contextmanager
def serving(folder, *options, command="serve"):
    command = [sys.executable, "-m", "countermark", command, "--port", "0", "--keyring", folder]
    log = folder.parent / "log"
    with (
        log.open("w") as errors,
        subprocess.Popen([*command, *options], stdout=subprocess.PIPE, stderr=errors) as process,
    ):
        try:
            greeting = process.stdout.readline().decode()
            assert greeting.startswith("Serving at http://127.0.0.1:"), log.read_text()
            yield greeting.split()[-1], process, log
        finally:
            process.terminate()
            assert process.wait() == 0


@contextmanager
def example_installed(site, **other_entries):
    """A copy of the example scheme, with the metadata that pip writes from its pyproject.toml."""
    (record := site / "example-1.dist-info").mkdir(parents=True)
    project = tomllib.loads((EXAMPLES / "pyproject.toml").read_text())["project"]
    [(group, entries)] = project["entry-points"].items()
    lines = [f"{name} = {target}" for name, target in (entries | other_entries).items()]
    (record / "entry_points.txt").write_text("\n".join([f"[{group}]", *lines]))
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(site)
        patch.setattr(sys, "dont_write_bytecode", True)
        yield Path(shutil.copy(EXAMPLES / "tournament.py", site))
    sys.modules.pop("tournament", None)
