"""Mark a file's text, and give it back in its own format or as marked pages."""

from typing import TYPE_CHECKING

from countermark.errors import CapacityError, CountermarkError
from countermark.generation.layers import Keys, Layer, Stage, check_all_remain, layers_of, stage_of
from countermark.generation.marking import capacity
from countermark.generation.styled_rewording import fitting_paragraphs
from countermark.keys.profile import Profile
from countermark.schemes.format.shifts import PageScheme
from countermark.text.documents import EXTRACTORS, extract, text_in
from countermark.text.formats import WEB_PAGES, parsing, suffix_of
from countermark.text.reading import JSON_LINES, TABLES, encoding_of
from countermark.text.styled.file import StyledFile
from countermark.text.styled.fragments import Hold

if TYPE_CHECKING:
    from countermark.engines.language_model import LanguageModel

PDF_NAME = "marked.pdf"


def styled_file(name: str, data: bytes) -> StyledFile | None:
    """None for plain text and Markdown."""
    suffix = suffix_of(name)
    with parsing(name):
        if suffix in WEB_PAGES:
            from countermark.text.styled.web_page import WebPage

            return WebPage(name, data)
        if suffix == ".docx":
            from countermark.text.styled.word_file import WordFile

            return WordFile(name, data)
    if suffix in EXTRACTORS:
        raise CountermarkError(f"{name} cannot be edited: mark the text, HTML or DOCX behind it")
    if suffix in (*TABLES, *JSON_LINES):
        # As one text, its column names would be changed too, and few rows would hold a whole mark.
        raise CountermarkError(f"{name} is a table: mark each text by itself, or use protect")
    return None


def _free_text(file: StyledFile, stage: Stage) -> str:
    if stage == Stage.PAGES:
        return file.text
    return file.free_text(Hold.NOTHING if stage <= Stage.WORDING else Hold.WORDS)


def document_capacity(profile: Profile, name: str, data: bytes) -> int:
    file = styled_file(name, data)
    text = _free_text(file, stage_of(profile.scheme)) if file else text_in(name, data)
    return capacity(profile, text)


def _edited(layer: Layer, name: str, data: bytes) -> bytes:
    if not (file := styled_file(name, data)):
        return layer.marked(text_in(name, data)).encode(encoding_of(data))
    try:
        marked = layer.marked(file.text)
        reworded = layer.stage == Stage.REWRITING
        saved = file.saved_with(fitting_paragraphs(file, marked) if reworded else marked)
    except CapacityError as error:
        if layer.stage == Stage.REWRITING:
            raise
        available = capacity(layer.profile, _free_text(file, layer.stage))
        raise CapacityError(error.needed, min(available, error.available)) from None
    if not layer.is_in(extract(name, saved)):
        if layer.stage != Stage.REWRITING:
            # Raises, with the figures, if the free text alone has too little room.
            layer.marked(_free_text(file, layer.stage))
        raise CountermarkError(
            f"too much of {name} is code, headings, links or quotations to read this mark back"
        )
    return saved


def _typeset(layer: Layer, name: str, data: bytes) -> bytes:
    scheme, file = layer.profile.scheme, styled_file(name, data)
    assert isinstance(scheme, PageScheme)
    text = file.text if file else text_in(name, data)
    pdf = scheme.typeset(layer.profile.keys[-1], text, layer.payload)
    if not layer.is_in(extract(PDF_NAME, pdf)):
        raise CountermarkError(f"{name} has too few lines of running text to read this mark back")
    return pdf


def mark_document(
    profile: Keys,
    name: str,
    data: bytes,
    *,
    payload: str | None = None,
    model: "str | LanguageModel | None" = None,
    rewrite: bool = False,
) -> bytes:
    """Like `mark`, for the bytes of a file whose `name` gives its format.

    Text, Markdown, HTML and DOCX stay what they are, but a key for pages makes a PDF of them.
    """
    layers = layers_of(profile, payload, model, rewrite)
    for layer in layers:
        if layer.stage == Stage.PAGES:
            name, data = PDF_NAME, _typeset(layer, name, data)
        else:
            data = _edited(layer, name, data)
    if len(layers) > 1:
        check_all_remain(layers, text_in(name, data))
    return data
