"""PDFs, drawn here in the ways that LibreOffice, Chromium, Cairo and others draw theirs."""

import io
import textwrap
from pathlib import Path

import matplotlib
import pypdfium2
import pytest
import toy
from format.covers import long_prose
from PIL import Image
from reportlab.lib.utils import ImageReader
from reportlab.pdfbase import pdfmetrics
from reportlab.pdfbase.ttfonts import TTFont
from reportlab.pdfgen.canvas import Canvas

from countermark import detect, mark, mark_document
from countermark.errors import InputError
from countermark.files import ocr, pdf
from countermark.files.content import Embedded
from countermark.files.documents import text_in
from countermark.text.normalize import views

pytestmark = pytest.mark.usefixtures("without_ocr")

pdfmetrics.registerFont(
    TTFont("DejaVuSans", Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"))
)

PASSAGE = (
    "The harbour office opens at six, when the first boats come in and the market is still empty. "
    "Each skipper reports the catch to a clerk, who weighs it and writes a ticket for the buyers. "
    "By noon the quay has been washed, the nets are drying, and the clerk has gone to the bank."
)
LINES = textwrap.wrap(PASSAGE, 34)


def drawn(*pages, **options):
    """A PDF with a page for each function of a canvas."""
    canvas = Canvas(file := io.BytesIO(), initialFontName="DejaVuSans", **options)
    for page in pages:
        page(canvas)
        canvas.showPage()
    canvas.save()
    return file.getvalue()


def column(lines, x=50, y=760):
    def draw(canvas):
        for number, line in enumerate(lines):
            canvas.drawString(x, y - 15 * number, line)

    return draw


def read(*pages, **options):
    return pdf.read("a.pdf", drawn(*pages, **options))


def placed(lines, stretch=0):
    """Each character with its place, and each space wider by `stretch` points."""
    for number, line in enumerate(lines):
        x = 30
        for character in line:
            yield x, 800 - 15 * number, character
            x += pdfmetrics.stringWidth(character, "DejaVuSans", 12) + stretch * (character == " ")


def glyph_by_glyph(glyphs):
    return lambda canvas: [canvas.drawString(*glyph) for glyph in glyphs]


def test_letters_that_are_drawn_after_their_line_return_to_their_words():
    lines = [line.replace("l", "\u217c").replace("i", "\u2170") for line in LINES]

    fonts = "DejaVuSans", "Helvetica"

    def by_line(canvas):
        """As LibreOffice does: one run for each font, with gaps for the other's letters."""
        for number, line in enumerate(lines):
            y, x = 800 - 15 * number, 30
            widths = [pdfmetrics.stringWidth(it, fonts[it.isascii()], 12) for it in line]
            pairs = list(zip(line, widths, strict=True))
            run = " ".join(f"({it})" if it.isascii() else f"{-wide / 0.012}" for it, wide in pairs)
            canvas.setFont("Helvetica", 12)
            canvas.addLiteral(f"BT {x} {y} Td [{run}] TJ ET")
            canvas.setFont("DejaVuSans", 12)
            for it, wide in pairs:
                if not it.isascii():
                    canvas.drawString(x, y, it)
                x += wide

    by_page = glyph_by_glyph(sorted(placed(lines), key=lambda glyph: not glyph[2].isascii()))
    assert read(by_line).text == read(by_page).text == "\n".join(lines)


@pytest.mark.parametrize("stretch", [0, 2])
@pytest.mark.parametrize("scheme", ["homoglyph", "unispach", "whitesteg"])
def test_character_marks_are_read_from_glyphs_that_are_drawn_one_by_one(scheme, stretch):
    key = toy.profile(scheme)
    marked = " ".join(mark(key, long_prose(1800), payload="0000002a").split("\n"))
    lines = textwrap.wrap(marked, 70, drop_whitespace=False)
    assert detect(read(glyph_by_glyph(placed(lines, stretch))).text, key).payload == "0000002a"


@pytest.mark.parametrize(
    ("line", "stretch"),
    [
        ("one  two three  four five", 0),
        ("one  two three  four five", 5),
        ("one  two three  four five", 3.8),
        ("one  two  three", 0),
        ("one two three", 5),
    ],
)
def test_doubled_spaces_are_kept_and_stretched_ones_are_not_doubled(line, stretch):
    assert read(glyph_by_glyph(placed([line], stretch))).text == line


def test_gaps_that_justify_a_line_do_not_split_words_at_roman_numerals():
    def spread(canvas):
        x = 50
        for text in ("the w", "\u2170", "nd blows"):
            canvas.drawString(x, 700, text)
            x += canvas.stringWidth(text) + 4

    assert read(spread).text == "the w\u2170nd blows"


@pytest.mark.parametrize("row_by_row", [False, True])
def test_columns_are_read_one_after_the_other(row_by_row):
    left, right = LINES[:4], LINES[4:8]

    def draw(canvas):
        cells = [
            (x, 760 - 15 * at, it)
            for x, lines in ((40, left), (300, right))
            for at, it in enumerate(lines)
        ]
        glyph_by_glyph(sorted(cells, key=lambda it: -it[1]) if row_by_row else cells)(canvas)
        if not row_by_row:
            canvas.drawString(40, 700, "a note under the first column")

    assert read(draw).text.split("\n")[:8] == left + right


def test_a_turned_page_is_read_like_an_upright_one():
    def turned(canvas):
        canvas.transform(0, 1, -1, 0, 800, 0)
        column(LINES)(canvas)

    assert read(turned).text == "\n".join(LINES)


def test_paragraphs_are_parted_and_hyphens_are_judged():
    first = ["The clerks agreed that the most impor-", "tant of the boats belonged to a well-"]
    first += ["known skipper from the northern islands."]
    text = read(column([*first, "", *LINES])).text
    assert views(text)[-1].text == (
        "The clerks agreed that the most important of the boats belonged to a well-known skipper "
        f"from the northern islands.\n\n{PASSAGE}"
    )


def test_running_headers_and_page_numbers_come_after_the_body():
    def page(number):
        def draw(canvas):
            canvas.drawString(50, 810, "Harbour news")
            column(LINES[3 * number : 3 * number + 3])(canvas)
            canvas.drawString(50, 40, f"Page {number + 1}")

        return draw

    running = "\n\nHarbour news\n\nPage 1\n\nPage 2\n\nPage 3"
    assert read(*map(page, range(3))).text == "\n".join(LINES[:9]) + running


def test_form_fields_comments_and_attached_files_are_read():
    def draw(canvas):
        canvas.drawString(50, 760, "The form")
        canvas.acroForm.textfield(name="answer", value="What was typed", x=50, y=600)
        canvas.textAnnotation("What a reviewer said")

    with pypdfium2.PdfDocument(drawn(draw)) as document:
        document.new_attachment("notes.txt").set_data(b"What was attached")
        document.save(file := io.BytesIO())
    content = pdf.read("a.pdf", file.getvalue())
    assert content.text == "The form\n\nWhat was typed\n\nWhat a reviewer said"
    assert (content.embedded, content.unread) == (
        (Embedded("notes.txt", b"What was attached"),),
        (),
    )


def picture(width, height, y=0):
    image = ImageReader(Image.linear_gradient("L"))
    return lambda canvas: canvas.drawImage(image, 0, y, width, height)


def both(*steps):
    return lambda canvas: [step(canvas) for step in steps]


def test_pages_that_need_ocr_are_listed():
    def outlines(canvas):
        for x in range(30):
            canvas.circle(50 + 9 * x, 700, 4, fill=1)

    def in_a_form(canvas):
        canvas.beginForm("small")
        picture(10, 10)(canvas)
        canvas.endForm()
        canvas.scale(40, 40)
        canvas.doForm("small")

    text, scan, logo, blank = column(LINES), picture(595, 842), picture(60, 60), both()
    searchable = both(picture(300, 160, y=620), text)
    pages = text, scan, both(picture(500, 300), text), outlines, both(logo, text), blank, searchable
    assert read(*pages, both(text, in_a_form)).unread == (f"pages 2-4, 8: {ocr.MISSING}",)
    assert "gave any text" in read(blank).unread[0]


@pytest.mark.parametrize(
    ("limit", "value", "unread"),
    [
        ("MOST_TEXT_PAGES", 1, "pages 2-3: the file is too long"),
        ("MOST_CHARACTERS", 10, "pages 2-3: the file is too long"),
        ("MOST_ON_A_PAGE", 20, "page 2: it holds over 20 characters"),
    ],
)
def test_what_lies_beyond_a_limit_is_listed(monkeypatch, limit, value, unread):
    monkeypatch.setattr(pdf, limit, value)
    content = read(column(["The first page"]), column(LINES), column(["The end"]))
    assert content.text.startswith("The first page") and content.unread[0].startswith(unread)


def test_an_encrypted_or_damaged_file_says_so():
    with pytest.raises(InputError, match="is encrypted"):
        read(column(LINES), encrypt="secret")
    with pytest.raises(InputError, match="is damaged"):
        pdf.read("a.pdf", drawn(column(LINES))[:200])


def test_text_that_has_lost_its_pages_is_not_cleared():
    key = toy.profile("word-shift")
    text = text_in("a.pdf", mark_document(key, "a.txt", long_prose(3000).encode()))
    assert detect(text.strip().replace("\n", " "), key).marked
    assert detect(text[1:], key).verdict == "too_short"
