"""Office documents that are read but never edited: OpenDocument, RTF, PPTX and EPUB."""

from countermark.errors import InputError
from countermark.files.content import Content


def _refused(name: str, data: bytes) -> Content:
    raise InputError(f"{name} is in a format that cannot be read: save it as DOCX")


read_odf = read_rtf = read_pptx = read_epub = _refused
