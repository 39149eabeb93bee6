"""What programs do to a marked text on its way into a file, and what the verdict then says."""

import base64
import html
import io
import json
import logging
import plistlib
import warnings
import zipfile

import docx
import pyarrow
import pytest
import toy
from files.test_containers import KEY, LONG, MARKED, message, saved, warc, workbook, zipped
from files.test_images import POST, pictured
from files.test_images import saved as picture_file
from files.test_office import links, odf, package
from format.covers import PROSE
from PIL import Image
from pyarrow import parquet
from reportlab.lib.utils import ImageReader
from reportlab.pdfgen.canvas import Canvas

from countermark import InputError, detect, detect_file, mark, mark_document, read_document
from countermark.files import images, pdf
from countermark.files.documents import text_in
from countermark.text.normalize import views

TOKEN_KEY = toy.profile()
_WORDS = toy.text(TOKEN_KEY, 120).split()
PARAGRAPHS = [" ".join(_WORDS[at : at + 12]) for at in range(0, len(_WORDS), 12)]


def tagged(form):
    return "".join(form.format(html.escape(it)) for it in PARAGRAPHS)


def book(page):
    item = '<item id="a" href="a" media-type="application/xhtml+xml"/>'
    return {
        "mimetype": "application/epub+zip",
        "META-INF/container.xml": '<c><rootfile full-path="book.opf"/></c>',
        "book.opf": f"<p><manifest>{item}</manifest></p>",
        "a": page,
    }


DECK = {
    "[Content_Types].xml": "<Types/>",
    "_rels/.rels": links(officeDocument="/ppt/presentation.xml"),
    "ppt/presentation.xml": '<d xmlns:r="urn:r"><sldIdLst><sldId r:id="slide"/></sldIdLst></d>',
    "ppt/_rels/presentation.xml.rels": links(slide="1.xml"),
    "ppt/1.xml": f"<sld>{tagged('<p><t>{}</t></p>')}</sld>",
}
_ODT = odf(f"<body>{tagged('<p>{}</p><p/>')}</body>")
_RTF = "".join(it if it.isascii() else f"\\u{ord(it)}?" for it in "\\par ".join(PARAGRAPHS))
DOCUMENTS = {
    "a.odt": package({"mimetype": "", "content.xml": _ODT}),
    "a.fodt": _ODT,
    "a.rtf": f"{{\\rtf1 {_RTF}}}",
    "a.pptx": package(DECK),
    "a.epub": package(book(tagged("<p>{}</p>"))),
    "libreoffice.epub": package(book(tagged("<p>{}</p><p>\xa0</p>") + "<p>.</p>")),
    "word.html": tagged("<p>{}</p><p><o:p>&nbsp;</o:p></p><p>&nbsp;</p>") + "<p>.</p>",
}


@pytest.mark.parametrize("name", DOCUMENTS)
def test_a_token_mark_loses_nothing_in_a_document(tmp_path, name):
    [(record, found)] = detect_file(saved(tmp_path, name, DOCUMENTS[name]), TOKEN_KEY)
    clean = detect("\n\n".join(PARAGRAPHS), TOKEN_KEY)
    assert clean.marked and found.log10_p <= clean.log10_p + 1
    assert record.text.split()[:12] == _WORDS[:12]


def test_an_empty_paragraph_is_dropped_from_the_second_view():
    cautious, bold = views(text := "One.\n\n\xa0\n\n\xa0\n\nTwo.")
    assert (cautious.text, bold.text) == (text, "One.\n\nTwo.")
    assert text[slice(*bold.source_span(6, 10))] == "Two."


def test_mhtml_is_shown_with_its_style_sheets():
    marked = mark(key := toy.profile("whitesteg"), PROSE, payload="2a")
    parts = {
        "text/html": f'<link rel=stylesheet href="cid:a"><div>{html.escape(marked)}</div>',
        "text/css": 'div { white-space: pre-wrap } a::after { content: "</style>Hidden" }',
    }
    data = b"Content-Type: multipart/related; boundary=b\n\n" + b"".join(
        b"--b\nContent-Type: %b\nContent-Transfer-Encoding: base64\n\n%b\n"
        % (kind.encode(), base64.encodebytes(it.encode()))
        for kind, it in parts.items()
    )
    text = text_in("a.mhtml", data + b"--b--\n")
    assert detect(text, key).payload == "2a" and "Hidden" not in text


@pytest.mark.parametrize("name", ["1.emlx", "nameless"])
def test_apple_mail(name):
    data = message(MARKED)
    data = b"%d      \n%b%b" % (len(data), data, plistlib.dumps({"flags": 1}))
    assert text_in(name, data).strip() == MARKED.strip()


def test_an_attachment_that_apple_mail_keeps_elsewhere_is_listed():
    data = message(a_pdf=b"").replace(b"Content-Disp", b"X-Apple-Content-Length: 9\nContent-Disp")
    assert text_in("1.partial.emlx", b"9\n" + data).unread == (
        "part 2: Apple Mail keeps it in another file",
    )


@pytest.mark.parametrize("value", [MARKED, [{"role": "assistant", "content": MARKED}]])
def test_a_line_of_json_may_be_a_string_or_an_array(tmp_path, value):
    [(_, found)] = detect_file(saved(tmp_path, "a.jsonl", json.dumps(value)), KEY)
    assert found.payload == "2a"


@pytest.mark.parametrize("escaped", [True, False])
def test_a_string_within_json_is_not_called_edited(escaped):
    marked = mark(KEY, " ".join(PROSE.replace('"', "").split()), payload="2a")
    data = json.dumps({"model": "some name", "reply": marked}, ensure_ascii=escaped).encode()
    found = detect(text_in("a.json", data), KEY)
    assert (found.payload, found.intact) == ("2a", None)


def test_prose_that_only_a_script_would_show_is_listed():
    script = f'<script type="application/json">{json.dumps({"post": PROSE})}</script>'
    assert "scripts" in text_in("a.html", f"<p>Home{script}".encode()).unread[0]
    assert not text_in("a.html", f"<p>{html.escape(PROSE)}{script}".encode()).unread


def test_parquet_lists_its_other_prose_and_its_binary_columns(tmp_path):
    columns = {
        "text": [PROSE],
        "url": ["http://example.org"],
        "turns": [[{"content": LONG}]],
        "image": [{"bytes": b"\xff", "path": "a.png"}],
    }
    parquet.write_table(pyarrow.table(columns), path := tmp_path / "a.parquet")
    [(_, found)] = detect_file(path, KEY)
    assert [it.partition(":")[0] for it in found.unread] == [
        "field 'turns'",
        "column 'image.bytes'",
    ]
    assert not detect_file(path, KEY, field="text")[0].detection.unread


def letter(change):
    document = docx.Document()
    document.sections[0].footer.paragraphs[0].text = "Sent by the harbour office"
    for paragraph in PROSE.strip().split("\n\n"):
        document.add_paragraph(paragraph)
    document.save(file := io.BytesIO())
    document = docx.Document(
        io.BytesIO(mark_document(KEY, "a.docx", file.getvalue(), payload="2a"))
    )
    change(document)
    document.save(file := io.BytesIO())
    return detect(text_in("a.docx", file.getvalue()), KEY)


@pytest.mark.parametrize(
    ("change", "intact"),
    [
        (lambda it: None, True),
        (lambda it: it.add_comment(it.paragraphs[0].runs, "Looks fine"), True),
        (lambda it: it.add_picture(io.BytesIO(picture_file(pictured())), 4_000_000), True),
        (lambda it: it.add_paragraph("All of this is void."), None),
        (lambda it: it.paragraphs[0].add_run(" Not."), None),
    ],
)
def test_intact_speaks_of_a_word_files_body(change, intact):
    found = letter(change)
    assert (found.payload, found.intact) == ("2a", intact)


def searchable_scan():
    canvas = Canvas(file := io.BytesIO(), (400, 120))
    canvas.drawImage(ImageReader(pictured()), 10, 5, 380, 110)
    for number in range(5):
        canvas.drawString(15, 100 - 18 * number, LONG[:60], mode=3)
    canvas.save()
    return file.getvalue()


@pytest.mark.parametrize("name", ["a.png", "a.gif", "scan.pdf", "searchable.pdf"])
def test_a_picture_does_not_clear_a_character_key(tmp_path, monkeypatch, name):
    monkeypatch.setattr(pdf, "_OCR_SIDE", 400)
    kind = name.partition(".")[2].upper()
    data = searchable_scan() if name == "searchable.pdf" else picture_file(pictured(), kind)
    text = read_document(saved(tmp_path, name, data))
    with pytest.raises(InputError, match="only text in pictures"):
        detect(text, KEY)
    assert "characters or spaces" in detect(text, [KEY, TOKEN_KEY]).unread[0]
    assert not detect(text, TOKEN_KEY).unread


def test_a_picture_beside_stored_text_is_listed_for_a_character_key():
    found = detect(text_in("a.eml", message(PROSE, a_png=picture_file(pictured()))), KEY)
    assert found.verdict == "not_found" and "text in pictures" in found.unread[0]


def test_a_workbooks_picture_is_listed_and_is_no_error(tmp_path):
    with zipfile.ZipFile(file := io.BytesIO(workbook(A=[[MARKED]])), "a") as package:
        package.writestr("xl/media/logo.png", picture_file(pictured()))
    logo, row = detect_file(saved(tmp_path, "a.xlsx", file.getvalue()), KEY)
    assert "text in pictures" in logo.detection.unread[0] and row.detection.payload == "2a"


def test_an_animation_costs_one_frame():
    later = [Image.new("RGB", (380, 110), shade) for shade in ("red", "blue")]
    content = images.read(
        "a.gif", picture_file(pictured(), "GIF", save_all=True, append_images=later)
    )
    assert (content.text, content.unread) == (
        POST,
        ("the animation: only its first frame was read",),
    )


def test_a_picture_in_a_format_that_ocr_lacks_is_listed():
    text = text_in("a.rtf", rb"{\rtf1 Body{\pict\wmetafile8\picwgoal9000 6869}}")
    assert text.unread == ("picture-1.wmf: a picture in a format that cannot be read",)


def test_a_phones_picture_says_what_to_save_it_as():
    with pytest.raises(InputError, match="PNG or JPEG"):
        text_in("photo", b"\0\0\0\x18ftypheic\0\0\0\0")


def test_libraries_print_nothing_of_their_own(monkeypatch, capsys):
    # pytest's own handlers would keep a remark from standard error.
    monkeypatch.setattr(logging.root, "handlers", [])
    assert text_in("a.warc", warc(b"<p>Hello").replace(b"org/", b"org/a b")) == "Hello"
    with zipfile.ZipFile(io.BytesIO(workbook(A=[["Hello"]]))) as old:
        extension = b'<extLst><ext uri="a"/></extLst></worksheet>'
        parts = {it: old.read(it).replace(b"</worksheet>", extension) for it in old.namelist()}
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert text_in("a.xlsx", zipped(parts)) == "Hello"
    assert not caught and not capsys.readouterr().err
