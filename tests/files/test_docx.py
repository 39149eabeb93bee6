"""Every part of a Word file that a person sees is read."""

import io
import zipfile

import docx
import pytest
import toy
from docx.opc.constants import CONTENT_TYPE, RELATIONSHIP_TYPE
from docx.opc.packuri import PackURI
from docx.opc.part import Part
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from docx.shared import Cm
from format.covers import PROSE
from PIL import Image

from countermark import CountermarkError, detect, mark_document
from countermark.files.documents import text_in
from countermark.files.docx import WordFile, read

NAMES = f'{nsdecls("w")} xmlns:mc="http://schemas.openxmlformats.org/markup-compatibility/2006"'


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


def saved(document):
    document.save(file := io.BytesIO())
    return file.getvalue()


def replaced(data, old, new):
    file = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as before, zipfile.ZipFile(file, "w") as after:
        for name in before.namelist():
            after.writestr(name, before.read(name).replace(old, new), zipfile.ZIP_DEFLATED, 1)
    return file.getvalue()


def test_an_edit_sees_what_is_read_and_leaves_a_text_box_where_it_hangs():
    moved = f"<w:moveFrom>{run('gone')}</w:moveFrom>"
    data = word_file(run("One ") + text_box("A large box") + moved + run("two"))
    file = WordFile("a.docx", data)
    assert file.text == read("a.docx", data).text == "One two\n\nA large box"
    edited = docx.Document(io.BytesIO(file.saved_with("One two\n\nA big box"))).element
    assert edited.xpath("//w:t/text()") == ["One ", "A big box", "A large box", "gone", "two"]
    assert len(edited.xpath("//w:drawing/w:txbxContent")) == 1
    assert "countermark" not in edited.xml


def test_comments_headers_footers_and_content_controls_are_read():
    control = f"<w:sdt><w:sdtContent>{run('Chosen')}</w:sdtContent></w:sdt>"
    document = docx.Document(io.BytesIO(word_file(control)))
    document.add_comment(document.add_paragraph().add_run("Body"), "A comment")
    document.sections[0].first_page_header.paragraphs[0].text = "Above"
    document.sections[0].footer.paragraphs[0].text = "Below"
    assert read("a.docx", saved(document)).text == "Chosen\n\nBody\n\nA comment\n\nAbove\n\nBelow"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (
            b"schemas.openxmlformats.org/wordprocessingml/2006/main",
            b"purl.oclc.org/ooxml/wordprocessingml/main",
        ),
        (b"wordprocessingml.document.main", b"wordprocessingml.template.main"),
    ],
    ids=["strict", "template"],
)
def test_other_kinds_of_word_file_are_marked_and_read(old, new):
    key, data = toy.profile("unispach"), replaced(word_file(run(PROSE)), old, new)
    marked = mark_document(key, "a.docx", data, payload="2a")
    assert detect(read("a.docx", marked).text, key).payload == "2a"


def test_an_embedded_body_is_handed_on_and_a_foreign_object_is_unread():
    document = docx.Document()
    body = Part(PackURI("/word/chunk.dat"), "text/html", b"<p>One")
    document.part.relate_to(body, RELATIONSHIP_TYPE.A_F_CHUNK)
    other = Part(PackURI("/word/object.bin"), CONTENT_TYPE.OFC_OLE_OBJECT, b"\xd0\xcf")
    document.part.relate_to(other, RELATIONSHIP_TYPE.OLE_OBJECT)
    content = read("a.docx", saved(document))
    assert [it[:3] for it in content.embedded] == [("word/chunk.dat", b"<p>One", "text/html")]
    assert content.unread == ("word/object.bin: an object of another program",)


@pytest.mark.parametrize(
    ("text", "width", "kind", "counts"),
    [
        ("Body", 12, "PNG", (1, 0)),
        ("Body", 12, "GIF", (1, 0)),
        ("Body", 3, "PNG", (0, 0)),
        ("", 3, "PNG", (1, 0)),
    ],
)
def test_a_picture_counts_unless_it_is_a_logo(text, width, kind, counts):
    def picture(shade):
        Image.new("L", (4, 4), shade).save(file := io.BytesIO(), kind)
        return file

    document = docx.Document()
    document.add_paragraph(text)
    document.add_picture(picture(0), Cm(width))
    document.sections[0].header.paragraphs[0].add_run().add_picture(picture(9), Cm(15))
    content = read("a.docx", saved(document))
    assert (len(content.embedded), len(content.unread)) == counts


def test_a_flood_of_empty_paragraphs_is_refused_before_it_is_parsed():
    def flood(count):
        return replaced(word_file(""), b"</w:body>", b"<w:p/>" * count + b"</w:body>")

    with pytest.raises(CountermarkError, match="too much markup"):
        read("a.docx", flood(2_000_001))
    with pytest.raises(CountermarkError, match="too much markup"):
        mark_document(toy.profile("homoglyph"), "a.docx", flood(1_000_001))


@pytest.mark.parametrize("feed", [b"\n", b"&#10;"])
def test_a_flood_of_line_feeds_is_not_edited(feed):
    paragraph = b"<w:p><w:r><w:t>" + feed * 1_000_001 + b"</w:t></w:r></w:p>"
    data = replaced(word_file(""), b"</w:body>", paragraph + b"</w:body>")
    with pytest.raises(CountermarkError, match="too much markup"):
        mark_document(toy.profile("homoglyph"), "a.docx", data)
