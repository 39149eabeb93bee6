"""Countermark installed outside its checkout, as a user would install it."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.common.benchmark import TOTALS, benchmark
from benchmarks.common.keys import SMALL
from benchmarks.common.timing import median_seconds
from benchmarks.common.workspace import ROOT


def _run(work, *command, **variables):
    variables = os.environ | {"COUNTERMARK_KEYRING": f"{work}/keys"} | variables
    return subprocess.check_output(command, cwd=work, env=variables, text=True)


@benchmark(totals=TOTALS)
def install():
    """Installs from a wheel and from git, then times `detect` offline and without torch."""
    with tempfile.TemporaryDirectory() as work:
        run, rows = partial(_run, work), []
        pip = ["install", "--quiet", "--constraint", ROOT / "constraints.txt"]
        run(sys.executable, "-m", "build", "--wheel", "--outdir", work, ROOT)
        [wheel] = Path(work).glob("*.whl")
        for environment in ("full", "light"):
            run(sys.executable, "-m", "venv", environment)
        for name, source in (("wheel", f"{wheel}[generate]"), ("git", f"git+file://{ROOT}")):
            run("full/bin/pip", *pip, source)
            run("full/bin/countermark", "keygen", name, "--model", SMALL)
            request = [name, "Write a blog post on bees.", "--min-tokens=500", "--max-tokens=500"]
            Path(work, "post.txt").write_text(run("full/bin/countermark", "generate", *request))
            found = f"Marked with key {name}" in run("full/bin/countermark", "detect", "post.txt")
            rows.append([f"Installed from {name}: its own text is found", "Yes" if found else "No"])
            run("full/bin/pip", "uninstall", "--quiet", "--yes", "countermark")
        run("light/bin/pip", *pip, wheel)
        has_torch = any(Path(work).glob("light/lib/*/site-packages/torch"))
        offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": f"{work}/empty"}
        detect = partial(run, "light/bin/countermark", "detect", **offline)
        took = median_seconds(detect, ["post.txt"] * 6)
    rows.append(["With no extras, torch is installed", "Yes" if has_torch else "No"])
    return {"totals": [*rows, ["There, `countermark detect` on 500 tokens", f"{took:.1f} s"]]}
