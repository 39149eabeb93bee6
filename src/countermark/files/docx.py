"""Word files."""

from countermark.files.content import Content


def read(name: str, data: bytes) -> Content:
    from countermark.files.styled.word_file import WordFile
    from countermark.text.extracted import Extracted

    return Content(Extracted(WordFile(name, data).text))
