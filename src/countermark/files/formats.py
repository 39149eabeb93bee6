"""A file's format goes by its name."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePath

from countermark.errors import CountermarkError, InputError

WEB_PAGES = (".html", ".htm", ".xhtml")
PICTURES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".webp", ".bmp")

# Formats that cannot be read, with what to do. RTF would pass for plain text, and hide its mark.
REMEDIES = {
    **dict.fromkeys((".doc", ".docm", ".dotx", ".odt", ".pages", ".rtf"), "save it as DOCX"),
    **dict.fromkeys((".numbers", ".ods", ".xls", ".xlsb"), "save it as XLSX or CSV"),
    **dict.fromkeys((".epub", ".odp", ".ppt", ".pptx"), "save it as PDF"),
    **dict.fromkeys((".7z", ".rar", ".tar", ".tgz", ".zip"), "unpack it into a folder"),
}


def suffix_of(name: str) -> str:
    return PurePath(name).suffix.lower()


@contextmanager
def parsing(name: str) -> Iterator[None]:
    """Each library has errors of its own for a bad file."""
    try:
        yield
    except CountermarkError:
        raise
    except Exception:
        kind = suffix_of(name)[1:].upper()
        raise InputError(f"{name} is damaged, locked or not a {kind} file") from None
