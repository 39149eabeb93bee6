"""Web pages read as a browser shows them, and are marked as they are read."""

import json
from base64 import b64encode

import pytest
import toy
from format.covers import PROSE

from countermark import CountermarkError, detect, mark_document, read_document
from countermark.files import html
from countermark.files.documents import text_in

PAGES = {
    "no body tag": ("<title>No</title><article>One <my-tag>two</my-tag>", "One two"),
    "joined pages": ("<p>One</html>Two<html><title>No</title><p>Three", "OneTwo\n\nThree"),
    "blocks": ("<details><summary>Sum</summary>Body</details>x<hr>y", "Sum\n\nBody\n\nx\n\ny"),
    "space across tags": ("<span>One </span>\n <b> two</b> <!-- c --> three", "One two three"),
    "inline pre-wrap": (
        '<p style="white-space:pre-wrap">a\r\n<b>b</b>  c<p>d\ne',
        "a\nb  c\n\nd e",
    ),
    "pre-wrap by class": (
        "\r\n<style>.m{white-space:pre-wrap}</style>\r\n<div class=m><i>a</i>\n\nb</div>c\nd",
        "a\n\nb\n\nc d",
    ),
    "fields": (
        "<textarea>a <b>\nc</textarea><input value='d &amp; e'><input type=password value=no>",
        "a <b>\nc\n\nd & e",
    ),
    "a script's markup": ("<script><!--<script></script>no--></script>One", "One"),
    "noscript": ("<noscript><p>One <b>two</b></p></noscript>Three", "One two\n\nThree"),
    "templates": ("<template>No</template><p><template shadowrootmode=open>Yes</template>", "Yes"),
    "XHTML": ('<?xml version="1.0"?><title/><script src="a"/><p><![CDATA[a <b> c]]>', "a <b> c"),
    "other spaces": ("a&nbsp; b\u2005c\u200bd", "a\xa0 b\u2005c\u200bd"),
}


@pytest.mark.parametrize(("source", "text"), PAGES.values(), ids=PAGES)
def test_reading_and_editing_see_what_a_browser_shows(source, text):
    page = html.WebPage("a.html", data := source.encode())
    assert html.read("a.html", data).text == page.text == text
    assert page.saved_with(text) == data


@pytest.mark.parametrize(
    ("opening", "label", "codec", "text"),
    [
        ("<meta charset=iso-8859-1>", None, "cp1252", "It\u2019s a café"),
        ("<meta charset=gb2312>", None, "gbk", "镕基"),
        ("<meta charset=Shift_JIS>", None, "cp932", "日本語①"),
        ("<meta charset=iso-2022-jp>", None, "iso2022_jp", "日本語"),
        ('<?xml version="1.0" encoding="koi8-r"?>', None, "koi8-r", "да"),
        ("<meta charset=utf-8>", "windows-874", "cp874", "ไทย"),
        ("<meta charset=windows-1252>", "no-such-label", "utf-8", "café"),
        ("", "windows-1252", "utf-16", "café"),
    ],
)
def test_encodings_go_by_a_browsers_labels(opening, label, codec, text):
    assert html.read("a.html", f"{opening}<p>{text}".encode(codec), label).text == text


def test_a_page_in_a_legacy_encoding_stays_in_it():
    key, opening = toy.profile("homoglyph"), b"<meta charset=windows-1252><h1>Caf\xe9\x92s</h1>"
    marked = mark_document(key, "a.html", opening + f"<p>{PROSE}".encode("cp1252"), payload="2a")
    assert marked.startswith(opening)
    assert detect(html.read("a.html", marked).text, key).payload == "2a"


@pytest.mark.parametrize("name", ["homoglyph", "unispach", "whitesteg"])
def test_a_page_with_a_tag_around_each_word_is_marked_whole(name):
    key, source = toy.profile(name), "\n".join(f"<span>{it} </span>" for it in PROSE.split())
    marked = mark_document(key, "a.html", source.encode(), payload="2a")
    assert detect(html.read("a.html", marked).text, key).payload == "2a"


def test_frames_and_large_pictures_are_handed_on():
    large, small = (b64encode(bytes(size)).decode() for size in (20_000, 100))
    pictures = "".join(f'<img src="data:image/png;base64,{it}">' for it in (large, small))
    page = f'One<iframe srcdoc="<p>Caf&eacute;">No</iframe>{pictures}<img src=a.png>'
    content = html.read("a.html", page.encode())
    frame, picture = content.embedded
    assert (content.text, content.unread) == ("One", ())
    assert html.read(frame.name, frame.data).text == "Café" and picture.data == bytes(20_000)


def test_a_page_that_scripts_would_fill_is_unread():
    assert html.read("a.html", b"<div id=app></div><script src=a.js></script>").unread


def test_a_page_in_utf16_stays_in_it():
    key = toy.profile("homoglyph")
    saved = mark_document(key, "a.html", f"<p>{PROSE}".encode("utf-16"), payload="2a")
    assert saved.startswith("<p>".encode("utf-16"))
    assert detect(text_in("a.html", saved), key).payload == "2a"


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


def test_a_flood_of_tags_is_refused_before_it_is_parsed():
    with pytest.raises(CountermarkError, match="too much markup"):
        html.read("a.html", b"<p>" * 2_000_001)
    with pytest.raises(CountermarkError, match="too much markup"):
        mark_document(toy.profile("homoglyph"), "a.html", b"<p>" * 1_000_001)


@pytest.mark.parametrize(
    ("unit", "count", "reason"),
    [
        (b"a  ", 1_000_001, "too much markup"),
        (b"a \0", 1_000_001, "too much markup"),
        (b"word ", 100_001, "a paragraph of over"),
        (b"word " * 1000 + b"<p>", 3201, "characters of text"),
    ],
    ids=["spaces", "nuls", "paragraph", "text"],
)
def test_a_page_whose_text_would_fill_the_memory_is_not_edited(unit, count, reason):
    with pytest.raises(CountermarkError, match=reason):
        mark_document(toy.profile("homoglyph"), "a.html", b"<p>" + b"a" * 1024 + unit * count)
