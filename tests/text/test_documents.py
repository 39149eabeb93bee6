"""Word files, mail and plain files, as people save them."""

import io
import json
import zipfile
from email.message import EmailMessage

import docx
import openpyxl
import pytest
import toy
from docx.opc.constants import CONTENT_TYPE, RELATIONSHIP_TYPE
from docx.opc.packuri import PackURI
from docx.opc.part import Part
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from format.covers import PROSE, UNTOUCHABLE, long_prose

from countermark import CountermarkError, detect, mark, mark_document, read_document
from countermark.files.documents import text_in
from countermark.files.reading import read_lines, read_secret
from countermark.files.records import records
from countermark.generation.prompts import read_prompts

NAMES = f'{nsdecls("w")} xmlns:mc="http://schemas.openxmlformats.org/markup-compatibility/2006"'
SAVINGS = [("utf-8", "\r"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
each_saving = pytest.mark.parametrize(("encoding", "line_end"), SAVINGS)


def run(text):
    return f'<w:r><w:t xml:space="preserve">{text}</w:t></w:r>'


def either(new, old):
    forms = f'<mc:Choice Requires="w">{new}</mc:Choice><mc:Fallback>{old}</mc:Fallback>'
    return f"<w:r><mc:AlternateContent>{forms}</mc:AlternateContent></w:r>"


def text_box(text):
    box = f"<w:txbxContent><w:p>{run(text)}</w:p></w:txbxContent>"
    return either(f"<w:drawing>{box}</w:drawing>", f"<w:pict>{box}</w:pict>")


def word_file(paragraph, footnote=None):
    document, file = docx.Document(), io.BytesIO()
    document.element.body.insert(0, parse_xml(f"<w:p {NAMES}>{paragraph}</w:p>"))
    if footnote:
        note = f'<w:footnote w:id="2"><w:p>{run(footnote)}</w:p></w:footnote>'
        content = f"<w:footnotes {NAMES}>{note}</w:footnotes>".encode()
        part = Part(PackURI("/word/footnotes.xml"), CONTENT_TYPE.WML_FOOTNOTES, content)
        document.part.relate_to(part, RELATIONSHIP_TYPE.FOOTNOTES)
    document.save(file)
    return file.getvalue()


def test_a_word_file_reads_with_its_changes_accepted_and_its_boxes_and_notes_once():
    parts = [
        '<w:pPr><w:tabs><w:tab w:val="left" w:pos="9"/></w:tabs></w:pPr>',
        f"<w:moveFrom>{run(' moved')}</w:moveFrom>{run('One')}",
        "<w:del><w:r><w:delText>gone</w:delText><w:br/></w:r></w:del>",
        f"<w:ins>{run(' added')}</w:ins>{text_box('A box')}<w:moveTo>{run(' moved')}</w:moveTo>",
        "<w:r><w:tab/></w:r>" + either("", "<w:t>🙂</w:t>"),
    ]
    text = text_in("a.docx", word_file("".join(parts), "A note"))
    assert text == "One added moved\t🙂\n\nA box\n\nA note"


@pytest.mark.parametrize("name", ["homoglyph", "unispach", "whitesteg"])
def test_a_word_file_with_a_box_and_a_note_can_be_marked(name):
    key = toy.profile(name)
    data = word_file(run(PROSE[:95]) + text_box(PROSE[300:]) + run(PROSE[95:300]), "A civil note")
    text = text_in("a.docx", mark_document(key, "a.docx", data, payload="2a"))
    assert detect(text, key).payload == "2a" and text.endswith("A civil note")


@pytest.mark.parametrize("kind", ["plain", "html"])
@pytest.mark.parametrize("transfer", ["base64", "quoted-printable"])
def test_mail_is_decoded(kind, transfer):
    message, text = EmailMessage(), PROSE.replace(" ", "\u2005", 40)
    message.set_content(text, kind, cte=transfer)
    message.add_attachment("not this", filename="a.txt")
    assert text_in("a.eml", bytes(message)).strip() == text


@each_saving
@pytest.mark.parametrize("name", ["homoglyph", "whitesteg"])
def test_markdown_is_marked_alike_and_stays_as_it_was_saved(name, encoding, line_end):
    key, cover = toy.profile(name), "\n\n".join([*UNTOUCHABLE, PROSE])
    saved = mark_document(key, "a.md", cover.replace("\n", line_end).encode(encoding), payload="2a")
    text, expected = saved.decode(encoding), mark(key, cover, payload="2a").replace("\n", line_end)
    # The seal, at the end, does not cover CRs.
    assert text[:-80] == expected[:-80] and saved.startswith("".encode(encoding))
    found = detect(text_in("a.md", saved), key)
    assert found.payload == "2a" and found.intact is not False


def test_a_page_in_utf16_stays_in_it():
    key = toy.profile("homoglyph")
    saved = mark_document(key, "a.html", f"<p>{PROSE}".encode("utf-16"), payload="2a")
    assert saved.startswith("<p>".encode("utf-16"))
    assert detect(text_in("a.html", saved), key).payload == "2a"


def test_a_table_is_not_marked_as_one_text():
    with pytest.raises(CountermarkError, match="is a table"):
        mark_document(toy.profile("homoglyph"), "a.tsv", f"id\ttext\n1\t{PROSE}".encode())


@each_saving
def test_lists_and_secrets_read_the_same_however_they_are_saved(tmp_path, encoding, line_end):
    def saved(text):
        (tmp_path / "a").write_bytes(text.replace("\n", line_end).encode(encoding))
        return tmp_path / "a"

    assert read_lines(saved("2a \n\n\ufeff2b\n")) == [(1, "2a"), (3, "2b")]
    assert read_prompts(saved('{"Prompt": "Café"}\n'), print) == ["Café"]
    assert read_secret(saved("one\ntwo\n")) == b"one\ntwo"


def test_a_binary_secret_that_opens_like_utf16_is_kept_whole(tmp_path):
    (tmp_path / "a").write_bytes(secret := b"\xff\xfe" + bytes(range(30)))
    assert read_secret(tmp_path / "a") == secret


@pytest.mark.parametrize(
    "extra", ["<svg><title>Logo</title></svg>", "<head><noscript>Turn it on</noscript></head>"]
)
def test_a_page_is_read_as_it_was_marked(extra):
    key = toy.profile("homoglyph")
    page = mark_document(key, "a.html", f"<html>{extra}<p>{PROSE}</p></html> The end.".encode())
    assert detect(text_in("a.html", page), key).intact is True


def test_python_and_the_command_claim_the_same_of_a_page(cli, keyring, tmp_path):
    keyring.add(key := toy.profile("homoglyph"))
    page = mark_document(key, "a.html", f"<html><body><p>{PROSE}</p></body></html>".encode())
    path = tmp_path / "a.html"
    for added, intact in ((b"", True), (b"<p>All of this is void.", None)):
        path.write_bytes(page + added)
        assert detect(read_document(path), key).intact is intact
        assert json.loads(cli("detect", path, "--json").out)["intact"] is intact
        said = cli("detect", path).out
        assert ("are unchanged" in said) == ("Not checked" in said) == bool(intact)


def test_text_that_has_lost_its_pages_is_not_cleared():
    key = toy.profile("word-shift")
    text = text_in("a.pdf", mark_document(key, "a.txt", long_prose(3000).encode()))
    assert detect(text.strip().replace("\n", " "), key).marked
    assert detect(text[1:], key).verdict == "too_short"


def with_filling(data, part, before, filling):
    file = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(file, "w") as new:
        for name in old.namelist():
            content = old.read(name)
            content = content.replace(before, filling + before, 1) if name == part else content
            new.writestr(name, content, zipfile.ZIP_DEFLATED, 1)
    return file.getvalue()


@pytest.mark.parametrize("name", ["a.docx", "a.html"])
def test_a_flood_of_empty_paragraphs_is_refused_before_it_is_parsed(name):
    def flood(count):
        if name == "a.html":
            return b"<p>" * count
        return with_filling(word_file(""), "word/document.xml", b"</w:body>", b"<w:p/>" * count)

    with pytest.raises(CountermarkError, match="too much markup"):
        text_in(name, flood(2_000_001))
    with pytest.raises(CountermarkError, match="too much markup"):
        mark_document(toy.profile("homoglyph"), name, flood(1_000_001))


@pytest.mark.parametrize(
    ("part", "before", "filling", "count", "problem"),
    [
        ("worksheets/sheet1", b"</row>", b"<c/>", 3_000_000, "too much markup"),
        ("worksheets/sheet1", b"</sheetData>", b"<row/>", 3_000_000, "too much markup"),
        ("worksheets/sheet1", b"</sheetData>", b'<row r="2000000000"/>', 1, "1,048,576 rows"),
        ("styles", b"</cellXfs>", b"<xf/>", 700_000, "too much markup"),
    ],
)
def test_a_flooded_workbook_is_refused(tmp_path, part, before, filling, count, problem):
    book, file = openpyxl.Workbook(), io.BytesIO()
    book.active.append(["text"])
    book.save(file)
    path = tmp_path / "a.xlsx"
    path.write_bytes(with_filling(file.getvalue(), f"xl/{part}.xml", before, filling * count))
    assert problem in list(records([path]))[-1].error
