"""Which marks are still found once real programs have converted, printed or pictured a text."""

import csv
import html
import io
import statistics
from collections import Counter
from email.message import EmailMessage

from PIL import Image

from benchmarks.common.benchmark import TOTALS, benchmark
from benchmarks.common.cells import count_of
from benchmarks.common.corpora import plain_passages
from benchmarks.common.keys import PAYLOAD, key
from benchmarks.common.programs import (
    archived_page,
    command,
    copied,
    libreoffice,
    pandoc,
    printed,
    saved_page,
    screenshot,
    written,
)
from benchmarks.common.replies import replies
from benchmarks.common.workspace import kept
from benchmarks.existing_text.trials import outcome, wrong_total
from countermark import detect_file, mark
from countermark.errors import InputError

CHARACTER_SCHEMES = ("homoglyph", "unispach", "whitesteg")
BY_TOKEN_MARK = "Handling | Token mark found | Its median log10 p"
BY_MARK = " | ".join([BY_TOKEN_MARK, *map("`{}`".format, CHARACTER_SCHEMES)])

POST = """<!doctype html><html lang="en"><meta charset="utf-8"><title>A post</title>
<style>body {{ font: 15px/1.4 sans-serif; margin: 16px }} p {{ white-space: pre-wrap }}</style>
<header><b>Field notes</b> <small>3 hours ago</small></header><article>{}</article>
<footer><small>Reply · Share · Report</small></footer></html>"""
DARK = "body { background: #15202b; color: #e7e9ea }"
JUSTIFIED = "p { text-align: justify; font-family: serif }"

# Small pages, so that even a short text runs over several, past a header and a page number.
LEAFLET = """<?xml version="1.0" encoding="UTF-8"?>
<office:document xmlns:office="{odf}:office:1.0" xmlns:style="{odf}:style:1.0"
 xmlns:text="{odf}:text:1.0" xmlns:fo="{odf}:xsl-fo-compatible:1.0" office:version="1.3"
 office:mimetype="application/vnd.oasis.opendocument.text">
<office:styles><style:style style:name="Body" style:family="paragraph">
<style:paragraph-properties fo:text-align="justify" fo:margin-bottom="3mm"/>
<style:text-properties fo:font-family="DejaVu Serif" fo:font-size="11pt" fo:language="en"
 fo:country="US" fo:hyphenate="true"/></style:style></office:styles>
<office:automatic-styles><style:page-layout style:name="Small">
<style:page-layout-properties fo:page-width="150mm" fo:page-height="80mm" fo:margin="10mm">
<style:columns fo:column-count="2" fo:column-gap="6mm"/></style:page-layout-properties>
<style:header-style><style:header-footer-properties fo:margin-bottom="4mm"/></style:header-style>
<style:footer-style><style:header-footer-properties fo:margin-top="4mm"/></style:footer-style>
</style:page-layout></office:automatic-styles>
<office:master-styles><style:master-page style:name="Standard" style:page-layout-name="Small">
<style:header><text:p>Field notes</text:p></style:header>
<style:footer><text:p>Page <text:page-number/></text:p></style:footer>
</style:master-page></office:master-styles>
<office:body><office:text>{body}</office:text></office:body></office:document>"""


def _paragraphs(text, form, line_break):
    parts = html.escape(text, quote=False).split("\n\n")
    return "".join(form.format(part.replace("\n", line_break)) for part in parts)


def _leaflet(text):
    body = _paragraphs(text, '<text:p text:style-name="Body">{}</text:p>', "<text:line-break/>")
    odf = "urn:oasis:names:tc:opendocument:xmlns"
    return LEAFLET.format(odf=odf, body=body.replace("  ", " <text:s/>"))


def _table(text):
    csv.writer(file := io.StringIO()).writerows([["id", "text"], [1, text]])
    return file.getvalue()


def _mail(path):
    message = EmailMessage()
    message.set_content("The notes are attached.")
    message.add_attachment(path.read_bytes(), "application", "octet-stream", filename=path.name)
    return bytes(message)


def _scanned_pdf(path):
    with Image.open(path) as page:
        page = page.rotate(0.7, Image.Resampling.BICUBIC, fillcolor="white")
        page.save(file := io.BytesIO(), "PDF", resolution=150, quality=60)
    return file.getvalue()


TEXT = written("text", "txt", str)
MARKDOWN = written("text", "md", str)
PAGE = written("post", "html", lambda text: POST.format(_paragraphs(text, "<p>{}</p>", "<br>")))
DOCX = libreoffice(TEXT, "docx", "--infilter=Text (encoded):UTF8")
WORD_97 = libreoffice(DOCX, "doc")
SHEET = libreoffice(written("table", "csv", _table), "xlsx", "--infilter=CSV:44,34,76")
EXPORT = libreoffice(DOCX, "pdf")
PRINT = printed(PAGE)
SCAN = command(PRINT, "png", "pdftoppm -gray -png -r 150 -singlefile IN STEM")
RENDERED = pandoc(MARKDOWN, "html", "--from gfm --metadata pagetitle=Post")

CONVERTED = {
    "The text as it was marked": TEXT,
    "LibreOffice: DOCX": DOCX,
    "LibreOffice: ODT": libreoffice(DOCX, "odt"),
    "LibreOffice: RTF": libreoffice(DOCX, "rtf"),
    "LibreOffice: HTML": libreoffice(DOCX, "html"),
    "LibreOffice: EPUB": libreoffice(DOCX, "epub"),
    "LibreOffice: DOC, then DOCX": libreoffice(WORD_97, "docx"),
    "LibreOffice: a cell of XLSX": SHEET,
    "LibreOffice: a cell of ODS": libreoffice(SHEET, "ods"),
    "LibreOffice: PDF": EXPORT,
    "LibreOffice: PDF, two justified columns, headers and page numbers": libreoffice(
        written("leaflet", "fodt", _leaflet), "pdf"
    ),
    "LibreOffice's PDF, attached to a mail": written("mail", "eml", _mail, EXPORT),
    "Chromium: copied": copied(PAGE),
    "Chromium: saved as HTML": saved_page(PAGE),
    "Chromium: saved as MHTML": archived_page(PAGE),
    "Chromium: PDF": PRINT,
    "Chromium: PDF, justified": printed(PAGE, JUSTIFIED),
    "Chromium: PDF, a column of 25 characters": printed(PAGE, "body { width: 12em }"),
    "Chromium: PDF, three justified columns": printed(PAGE, JUSTIFIED + "article { columns: 3 }"),
    "Chromium: PDF, small pages with headers and footers": printed(
        PAGE, "@page { margin: 15mm }", width="130mm", height="80mm", display_header_footer=True
    ),
    "pandoc: DOCX": pandoc(PAGE, "docx"),
    "pandoc: ODT": pandoc(PAGE, "odt"),
    "pandoc: RTF": pandoc(PAGE, "rtf"),
    "pandoc: EPUB": pandoc(PAGE, "epub"),
    "pandoc: PPTX": pandoc(PAGE, "pptx"),
    "pandoc: plain text, 40 columns": pandoc(PAGE, "txt", "--to plain --columns 40"),
    "Poppler: `pdftotext` of Chromium's PDF": command(PRINT, "txt", "pdftotext IN OUT"),
    "Poppler: `pdftotext -layout` of LibreOffice's": command(
        EXPORT, "txt", "pdftotext -layout IN OUT"
    ),
    "Poppler: Chromium's PDF written again by Cairo": command(
        PRINT, "pdf", "pdftocairo -pdf IN OUT"
    ),
}
PICTURED = {
    "Chromium: screenshot": screenshot(PAGE),
    "Chromium: screenshot, dark, 2x": screenshot(PAGE, DARK, scale=2),
    "Chromium: screenshot of a phone, 3x": screenshot(PAGE, width=390, scale=3),
    "Chromium: screenshot, dark, JPEG of quality 50": screenshot(PAGE, DARK, quality=50),
    "Poppler: a scanned PDF, 150 dpi, skewed": written("scan", "pdf", _scanned_pdf, SCAN),
    "Tesseract: a scan's text": command(SCAN, "txt", "tesseract IN STEM"),
    "Tesseract: a scan as a searchable PDF": command(SCAN, "pdf", "tesseract IN STEM pdf"),
}
AS_MARKDOWN = {
    "Chromium: copied": copied(RENDERED),
    "Chromium: PDF": printed(RENDERED),
    "pandoc: DOCX": pandoc(MARKDOWN, "docx", "--from gfm"),
}


def _found(step, texts, profile):
    """The best detection in each text's file, or None if the file gave no verdict."""
    for path in step.files(texts):
        try:
            found = [it.detection for it in detect_file(path, profile) if it.detection]
        except InputError:
            found = []
        yield min(found, key=lambda it: it.log10_p, default=None)


def _token_cells(step, texts):
    found = list(_found(step, texts, key("gumbel")))
    middle = statistics.median(it.log10_p if it else 0 for it in found)
    return [count_of(bool(it and it.marked) for it in found), f"{middle:.1f}"]


def _rows(steps, texts, covers, outcomes):
    """A row for each handling. Adds the character marks' outcomes to `outcomes`."""
    marked = {
        name: tuple(mark(key(name), cover, payload=PAYLOAD) for cover in covers)
        for name in CHARACTER_SCHEMES
    }
    for label, step in steps.items():
        row = [label, *_token_cells(step, texts)]
        for name in CHARACTER_SCHEMES:
            found = _found(step, marked[name], key(name))
            tally = Counter(outcome(it, PAYLOAD) if it else "lost" for it in found)
            outcomes.append(tally)
            row.append(f"{tally['right']} of {len(covers)}")
        print(*row, sep=" | ", flush=True)
        yield row


def _replies(count, first):
    return [reply.text for reply in replies(key("gumbel"), count, first=first)]


@benchmark(
    converted=BY_MARK,
    pictured=BY_MARK,
    markdown=BY_TOKEN_MARK,
    totals=TOTALS,
    quick={"count": 1, "covers": 1, "pictured_covers": 1},
)
def handlings(count=20, first=0, covers=10, pictured_covers=2, seed=2027):
    """Marks after real programs. Needs LibreOffice, Chromium, pandoc, Poppler and Tesseract."""
    texts = tuple(kept(f"handlings/replies-{first}-{count}", _replies, count, first))
    passages, outcomes = plain_passages(covers, 1500, seed=seed), []
    return {
        "converted": [*_rows(CONVERTED, texts, passages, outcomes)],
        "pictured": [*_rows(PICTURED, texts, passages[:pictured_covers], outcomes)],
        "markdown": [[label, *_token_cells(step, texts)] for label, step in AS_MARKDOWN.items()],
        "totals": [wrong_total(outcomes)],
    }
