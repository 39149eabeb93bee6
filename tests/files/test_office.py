"""OpenDocument, PPTX, EPUB and RTF give all their text, character for character."""

import io
import zipfile

import pytest

from countermark import CountermarkError
from countermark.files.office import read_epub, read_odf, read_pptx, read_rtf

# A homoglyph, a narrow space and a double space: what the three character marks write.
SIGNS = "\u0430\u2005b  c"


def package(parts):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    return file.getvalue()


def odf(inner):
    return f'<document xmlns="urn:a" xmlns:t="urn:t">{inner}</document>'


BODY = (
    "<body><tracked-changes><p>Deleted</p></tracked-changes><h>Title</h>"
    "<p>\u0430\u2005<span>b</span> <s/>c<note><note-citation>1</note-citation><p>Note</p></note>"
    "<tab/>d<annotation><creator>Ann</creator><p>Comment</p></annotation><line-break/>e"
    "<frame><text-box><p>Box</p></text-box></frame>f</p>"
    '<form><textarea t:current-value="Typed"/></form></body>'
)
MASTER = "<master-page><footer><p>Footer</p></footer><frame><p>Prompt</p></frame></master-page>"


@pytest.mark.parametrize(
    "data",
    [package({"content.xml": odf(BODY), "styles.xml": odf(MASTER)}), odf(MASTER + BODY).encode()],
    ids=["zipped", "flat"],
)
def test_opendocument(data):
    paragraphs = read_odf("a.odt", data).text.split("\n\n")
    assert paragraphs[:5] == ["Title", f"{SIGNS}\td\nef", "Box", "Note", "Comment"]
    assert sorted(paragraphs[5:]) == ["Footer", "Typed"]


def test_opendocument_expands_neither_spaces_nor_entities(tmp_path):
    (secret := tmp_path / "secret").write_text("secret")
    declaration = f'<!DOCTYPE document [<!ENTITY e SYSTEM "{secret.as_uri()}">]>'
    source = declaration + odf('<body><p>a<s t:c="2000000000"/>b&e;c</p></body>')
    text = read_odf("a.fodt", source.encode()).text
    assert len(text) < 100 and text.split() == ["a", "bc"]


def links(**targets):
    rows = (
        f'<R Id="{at}" Type="a/{at.rstrip("12")}" Target="{it}"/>' for at, it in targets.items()
    )
    return f"<Relationships>{''.join(rows)}</Relationships>"


def test_slides_come_in_the_decks_order_with_their_notes():
    order = '<sldId id="9" r:id="slide2"/><sldId id="8" r:id="slide1"/>'
    parts = {
        "_rels/.rels": links(officeDocument="/ppt/deck.xml"),
        "ppt/deck.xml": f'<deck xmlns:r="urn:r"><sldIdLst>{order}</sldIdLst></deck>',
        "ppt/_rels/deck.xml.rels": links(slide1="s/1.xml", slide2="s/2.xml"),
        "ppt/s/1.xml": "<sld><p><t>La</t><t>st</t><br/><t>line</t></p></sld>",
        "ppt/s/2.xml": f"<sld><p><t>{SIGNS}</t></p></sld>",
        "ppt/s/_rels/2.xml.rels": links(notesSlide="../notes.xml", chart="../lost.xml"),
        "ppt/notes.xml": "<notes><p><t>Notes</t></p></notes>",
    }
    content = read_pptx("a.pptx", package(parts))
    assert content.text == f"{SIGNS}\n\nNotes\n\nLast\nline"
    assert content.unread == ("ppt/lost.xml: missing from the file",)


def test_a_book_is_read_in_spine_order_and_names_its_locked_pages():
    items = "".join(
        f'<item id="{it}" href="page%20{it}" media-type="application/xhtml+xml"/>' for it in "abcd"
    )
    spine = "".join(f'<itemref idref="{it}"/>' for it in "cbdc")
    parts = {
        "META-INF/container.xml": '<c><rootfile full-path="b/book.opf"/></c>',
        "META-INF/encryption.xml": '<e><CipherReference URI="b/page%20d"/></e>',
        "b/book.opf": f"<p><manifest>{items}</manifest><spine>{spine}</spine></p>",
        **{f"b/page {it}": f"<html><title/><p>{it}\u2005{it}</p></html>" for it in "abcd"},
    }
    content = read_epub("a.epub", package(parts))
    assert content.text == "c\u2005c\n\nb\u2005b\n\na\u2005a"
    assert content.unread == ("b/page d: locked by DRM",)


def test_rtf():
    source = (
        rb"{\rtf1\ansi\ansicpg1252{\fonttbl{\f0 Plain;}{\f1\fcharset204 Cyrillic;}}"
        rb"{\header Above\par}{\f1\'e0}\u8197?b  c{\*\footnote Note}{\deleted gone}\par "
        rb"\f0 caf\'e9 \u-10179?\u-8638? \{\\par\}{\*\annotation Comment}\par "
        rb'{\field{\*\fldinst{HYPERLINK "a"}}{\fldrslt link}}\cell next\cell\row '
        rb"{\shp{\*\shpinst{\shptxt Box}}{\shprslt{\*\do{\dptxbxtext Box}}}}"
        rb"{\*\shppict{\pict{\*\blipuid 00}\pngblip\picwgoal9000 6869}}{\nonshppict{\pict 00}}"
        rb"{\pict\jpegblip\picwgoal9000\bin2 }{}}"
    )
    content = read_rtf("a.rtf", source)
    body = [SIGNS, "café 🙂 {\\par}", "link", "next"]
    assert content.text.split("\n\n") == [*body, "Above", "Note", "Comment", "Box"]
    assert [it.data for it in content.embedded] == [b"hi", b"}{"] and not content.unread


@pytest.mark.parametrize("read", [read_odf, read_pptx, read_epub, read_rtf])
def test_a_flood_is_refused_before_it_is_parsed(read):
    flood = package({"content.xml": "<p/>" * 2_000_001})
    with pytest.raises(CountermarkError, match="too much markup"):
        read("a", b"{\\rtf1" + b"{}" * 2_000_001 if read is read_rtf else flood)
