"""Call a function in another Python environment, such as one with vLLM.

tests/targets.mk installs each environment on first use, and has a `python-NAME` target for it.
"""

import os
import pickle
import subprocess
import tempfile
from pathlib import Path

from benchmarks.common.workspace import ROOT


def call_in(environment, function, *arguments):
    """`environment` is one such NAME, as "vllm". All that is passed is pickled."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "call")).write_bytes(pickle.dumps((Path.cwd(), function, arguments)))
        # The old-file options keep make from reinstalling the environment that is running.
        make = ["make", "--silent", "--old-file=.venv/installed", "--old-file=.venv/resources"]
        make += [f"python-{environment}", f"ARGS=-m {__name__}"]
        subprocess.run(make, cwd=ROOT, env=os.environ | {"BENCHMARKS_CALL": str(path)}, check=True)
        return pickle.loads(path.read_bytes())


def _answer():
    path = Path(os.environ["BENCHMARKS_CALL"])
    folder, function, arguments = pickle.loads(path.read_bytes())
    os.chdir(folder)
    path.write_bytes(pickle.dumps(function(*arguments)))


if __name__ == "__main__":
    _answer()
