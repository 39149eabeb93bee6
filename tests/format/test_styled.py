"""Edits carried into HTML and DOCX."""

import io
import re
import zipfile

import docx
import pytest
import toy
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from format.covers import PROSE, long_prose
from hypothesis import given, settings
from hypothesis import strategies as st

from countermark import CapacityError, CountermarkError, detect, mark_document
from countermark.files import html
from countermark.files.documents import text_in
from countermark.files.docx import WordFile
from countermark.files.html import WebPage
from countermark.files.rewritable import styled_file
from countermark.schemes.format.homoglyph import restore

each_scheme = pytest.mark.parametrize("name", ["whitesteg", "invisible", "unispach", "homoglyph"])

# The source, its new text, and the source that must come of that.
EDITS = {
    "a synonym": ("An <b>enormous</b> mill.", "A very big mill.", "A <b>very big</b> mill."),
    "a split word": ("<b>L</b>arge mills", "Small mills", "<b>S</b>mall mills"),
    "a moved adjunct": (
        "In <i>the spring</i>, we saw <b>Ann</b>.",
        "We saw Ann in the spring.",
        "We saw <b>Ann</b> in <i>the spring</i>.",
    ),
    "a passive": (
        '<a href="x">The clerk</a> signed <em>both letters</em>. So it goes.',
        "Both letters were signed by the clerk. So it goes.",
        '<em>Both letters</em> were signed by <a href="x">the clerk</a>. So it goes.',
    ),
    "a cleft": ("<b>Ann</b> paid.", "It was Ann who paid.", "It was <b>Ann</b> who paid."),
    "a styled sentence": (
        "No. <i>Ann paid.</i>",
        "No. It was Ann who paid.",
        "No. <i>It was Ann who paid.</i>",
    ),
    "moved code": (
        "With <code>a + b</code>, it sums &amp; stops.",
        "It sums & stops with a + b.",
        "It sums &amp; stops with <code>a + b</code>.",
    ),
    "changed code": (
        "An <code>error</code> is a large thing.",
        "A fault is a big thing.",
        "An <code>error</code> is a big thing.",
    ),
    "a changed quotation": (
        "He said <q>go now</q>. Then, he left.",
        "He said now go. He left then.",
        "He said <q>go now</q>. He left then.",
    ),
    "a move across a picture": (
        "Today, we <img src=a> left. A large<img src=b> one.",
        "We  left today. A big one.",
        "Today, we <img src=a> left. A big<img src=b> one.",
    ),
    "two spaces": ("one\n  two three", "one  two  three", "one&#160;\n  two&#160; three"),
    "markup as text": ("<b>a</b> b", "a <script>", "<b>a</b> &lt;script&gt;"),
}


@pytest.mark.parametrize(("source", "text", "expected"), EDITS.values(), ids=EDITS)
def test_words_keep_their_styling(source, text, expected):
    page = WebPage("a.html", f"<h1>Title</h1>\n<p> {source}\n</p>".encode())
    assert page.saved_with(f"Other\n\n{text}").decode() == f"<h1>Title</h1>\n<p> {expected}\n</p>"


TAGS = "<b> </b> <i> </i> <p> </p> <br/> <li> <a> </a> <!--c--> <pre> </pre> <script> </script>"
TAGS += " <noscript> </noscript> <svg> <textarea> <input/value=v>"
BITS = "<b></b> &amp; &ampx & < </> é word \ufeff"
SCRAPS = st.sampled_from([*TAGS.split(), *BITS.split(), "\r\n", "\n", " ", "\t", "Two words."])


@settings(max_examples=150)
@given(st.lists(SCRAPS, max_size=20))
def test_any_page_is_saved_as_it_was_or_with_its_tags_in_order(scraps):
    source = "".join(scraps)
    page = WebPage("a.html", source.encode())
    assert page.saved_with(page.text).decode() == source
    assert page.text == html.read("a.html", source.encode()).text
    changed = page.saved_with(page.text.replace("word", "longer")).decode()
    assert re.findall("</?[a-z]+", changed) == re.findall("</?[a-z]+", source) or "<word" in source


@settings(max_examples=100)
@given(st.permutations(range(7)), st.sets(st.integers(0, 6), max_size=3))
def test_any_order_of_words_is_written_with_each_in_its_own_style(order, dropped):
    words = ["plain", "<b>bold</b>", "<i>it</i>", "<b><i>both</i></b>", "x", "<u>u</u>", "y"]
    kept = [words[at] for at in order if at not in dropped]
    text = re.sub("<.*?>", "", " ".join(kept))
    saved = WebPage("a.html", " ".join(words).encode()).saved_with(text)
    assert saved.decode() == " ".join(kept)


KEPT = [
    "<!DOCTYPE html>\r\n<html lang=en><head><title>A civil title</title>",
    "<style>p > b { color: red }</style><script>if (a < b) civil(1, 2)</script></head>",
    "<h2 class='wide and civil'>A civil heading in several words</h2>",
    "<pre>valid  lines\n  of code</pre>",
    "<code>git commit all</code>",
    '<img alt="a civil picture" src=a.png>',
    "<!-- a civil comment -->",
    "Q&amp;A&nbsp;&copy;",
]


@each_scheme
@pytest.mark.parametrize("declaration", ["", "<meta charset=UTF-8>"])
def test_a_web_page_holds_the_mark_and_keeps_all_else(name, declaration):
    body = f"<p>{PROSE.replace('valley', '<b>valley</b>')}<ul><li>{long_prose(900)}</ul>"
    source = declaration + " ".join(KEPT) + body
    key = toy.profile(name)
    marked = mark_document(key, "a.HTML", source.encode(), payload="c0ffee").decode()
    assert detect(text_in("a.html", marked.encode()), key).payload == "c0ffee"
    assert [part for part in KEPT if part not in marked] == []
    assert re.findall("<[^ ].*?>", marked) == re.findall("<[^ ].*?>", source)
    assert marked.isascii() or declaration


def word_file():
    document = docx.Document()
    document.add_heading("A civil heading in several words")
    document.sections[0].header.paragraphs[0].text = "A civil header"
    line = document.add_paragraph("In ")
    line.add_run("the spring").italic = True
    line._p.append(parse_xml(f'<w:proofErr {nsdecls("w")} w:type="gramEnd"/>'))
    line.add_run(", the clerk saw ")
    link = f'<w:hyperlink {nsdecls("w")} w:anchor="a"><w:r><w:t>Ann</w:t></w:r></w:hyperlink>'
    line._p.append(parse_xml(link))
    line.add_run(" & <me>.\tNext\nline: ")
    line.add_run("git commit all").font.name = "Consolas"
    for kind, text in (("begin", ""), ("separate", "a civil field"), ("end", "")):
        field = f'<w:fldChar {nsdecls("w")} w:fldCharType="{kind}"/>'
        line.add_run()._r.append(parse_xml(field))
        line.add_run(text)
    document.add_table(1, 2).cell(0, 1).text = PROSE
    document.add_paragraph(long_prose(900), "List Bullet").add_run(" so bold").bold = True
    file = io.BytesIO()
    document.save(file)
    return file.getvalue()


DOCX = word_file()


def members(data):
    with zipfile.ZipFile(io.BytesIO(data)) as package:
        return {name: package.read(name) for name in package.namelist()}


@each_scheme
def test_a_word_file_holds_the_mark_and_keeps_all_else(name):
    key = toy.profile(name)
    marked = mark_document(key, "a.docx", DOCX, payload="c0ffee")
    text = text_in("a.docx", marked)
    assert detect(text, key).payload == "c0ffee"
    assert restore(text).replace("\u200c", "").split() == text_in("a.docx", DOCX).split()
    assert all(it in text for it in ("A civil heading in several", "git commit all", "civil field"))
    old, new = members(DOCX), members(marked)
    bodies = [it.pop("word/document.xml").decode().partition("<w:body>")[2] for it in (old, new)]
    assert list(old.items()) == list(new.items())
    tags = [re.findall("<.*?>", it.replace(' xml:space="preserve"', "")) for it in bodies]
    assert tags[0] == tags[1]


def test_words_move_between_runs_with_their_styling():
    file = WordFile("a.docx", DOCX)
    assert text_in("a.docx", DOCX) == f"{file.text}\n\nA civil header"
    old, new = "In the spring, the clerk saw Ann & <me>.", "Ann & <me> were seen in the spring."
    saved = file.saved_with(file.text.replace(old, new))
    assert WordFile("a.docx", saved).text == file.text.replace(old, new)
    line = docx.Document(io.BytesIO(saved)).paragraphs[1]
    assert [run.text for run in line.runs if run.italic] == ["the spring"]
    assert [link.text for link in line.hyperlinks] == ["Ann"]


@each_scheme
def test_code_is_no_capacity(name):
    page = f"<p>Only a few words.</p><pre>{PROSE}</pre>".encode()
    with pytest.raises(CapacityError, match=r"bits needed, \d available"):
        mark_document(toy.profile(name), "a.html", page)


@pytest.mark.parametrize("name", ["a.docx", "a.html"])
def test_a_damaged_file_is_named(name):
    with pytest.raises(CountermarkError, match=name):
        mark_document(toy.profile("homoglyph"), name, DOCX[:-30])


def test_no_move_leaves_code_without_the_sentences_capital():
    page = b"<p>The team wrote <code>the report</code>.</p>"
    assert styled_file("a.html", page).saved_with("The report was written by the team.") == page
