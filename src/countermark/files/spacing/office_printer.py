"""Has LibreOffice set the pages of a Word file, so that pictures of them can be read later."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from countermark.errors import InputError

_SECONDS = 180
_PLACES = (
    "soffice",
    "libreoffice",
    "/Applications/LibreOffice.app/Contents/MacOS/soffice",
    r"C:\Program Files\LibreOffice\program\soffice.exe",
)
# A new profile that runs no macro and fetches no linked picture.
_SETTINGS = """<?xml version="1.0"?>
<oor:items xmlns:oor="http://openoffice.org/2001/registry">
<item oor:path="/org.openoffice.Office.Common/Security/Scripting">
<prop oor:name="BlockUntrustedRefererLinks"><value>true</value></prop>
<prop oor:name="DisableMacrosExecution"><value>true</value></prop>
</item></oor:items>"""


def libreoffice() -> str | None:
    """The program, if it is installed."""
    return next(filter(None, map(shutil.which, _PLACES)), None)


def printed(name: str, data: bytes) -> bytes | None:
    """The Word file as a PDF, or None without LibreOffice."""
    if not (program := libreoffice()):
        return None
    with TemporaryDirectory() as temporary:
        folder = Path(temporary)
        (folder / "user").mkdir()
        (folder / "user" / "registrymodifications.xcu").write_text(_SETTINGS)
        (folder / "original.docx").write_bytes(data)
        options = f"-env:UserInstallation={folder.as_uri()}", "--headless", "--convert-to", "pdf"
        _run([program, *options, "original.docx"], folder)
        if not (folder / "original.pdf").exists():
            raise InputError(f"LibreOffice could not set the pages of {name}: mark a PDF of it")
        return (folder / "original.pdf").read_bytes()


def _run(command: list[str], folder: Path) -> None:
    quiet = subprocess.DEVNULL
    with subprocess.Popen(
        command, stdin=quiet, stdout=quiet, stderr=quiet, cwd=folder, start_new_session=True
    ) as process:
        try:
            process.wait(_SECONDS)
        except subprocess.TimeoutExpired:
            pass
        finally:
            # The launcher leaves the work to a child, which would outlive it.
            if process.poll() is None and sys.platform != "win32":
                os.killpg(process.pid, signal.SIGKILL)
            process.kill()
