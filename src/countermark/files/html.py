"""Web pages."""

from countermark.files.content import Content


def read(name: str, data: bytes, charset: str | None = None) -> Content:
    from countermark.files.styled.web_page import WebPage
    from countermark.text.extracted import Extracted

    data = data.decode(charset, "replace").encode() if charset else data
    return Content(Extracted(WebPage(name, data).text))
