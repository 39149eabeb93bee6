"""A text that is marked again names its new recipient alone, or marking fails."""

import html
import io
import zipfile

import docx
import pytest
import toy
from format.covers import long_prose
from samples.wording import ESSAY, PLAIN

from countermark import CountermarkError, detect, mark, mark_document, mark_stream
from countermark.editing.recipients import Recipient
from countermark.files.documents import text_in
from countermark.schemes.format.homoglyph_code import STAND_INS
from countermark.schemes.payload import Payload

OLD, NEW = "0000000a", "0000000b"
PASSAGE, REST = long_prose(1500, seed=1), long_prose(1500, seed=2)
ANOTHER = "for another recipient"
each_scheme = pytest.mark.parametrize("name", ["homoglyph", "unispach", "whitesteg"])


def recipients(text, key):
    return {span.payload for span in detect(text, key).spans}


def word_file(place, passage):
    document, file = docx.Document(), io.BytesIO()
    run = document.add_paragraph().add_run(REST)
    if place == "monospace":
        document.add_paragraph().add_run(passage).font.name = "Consolas"
    elif place == "quotation":
        document.add_paragraph(passage, "Quote")
    elif place == "heading":
        document.add_heading(passage)
    elif place == "header":
        document.sections[0].header.paragraphs[0].text = passage
    else:
        document.add_comment(run, passage)
    document.save(file)
    return file.getvalue()


def parts(data):
    with zipfile.ZipFile(io.BytesIO(data)) as package:
        return b"".join(map(package.read, package.namelist()))


@each_scheme
@pytest.mark.parametrize("place", ["monospace", "heading", "header", "comment"])
def test_an_old_mark_in_a_word_file_is_removed_or_refused(name, place):
    key = toy.profile(name)
    data = word_file(place, mark(key, PASSAGE, payload=OLD))
    if name == "whitesteg":
        with pytest.raises(CountermarkError, match=ANOTHER):
            mark_document(key, "a.docx", data, payload=NEW)
        return
    marked = mark_document(key, "a.docx", data, payload=NEW)
    assert recipients(text_in("a.docx", marked), key) == {NEW}
    assert PASSAGE.strip().encode() in parts(marked)


@each_scheme
@pytest.mark.parametrize(
    "place",
    ["<pre>{}</pre>", "<h1>{}</h1>", "<!-- {} -->", '<img alt="{}">', "<title>{}</title>"],
)
def test_an_old_mark_in_a_web_page_is_removed_or_refused(name, place):
    key = toy.profile(name)
    old = html.escape(mark(key, PASSAGE, payload=OLD)).replace("  ", "\xa0 ")
    page = f"<p>{REST}</p>{place.format(old)}".encode("ascii", "xmlcharrefreplace")
    if name == "whitesteg":
        with pytest.raises(CountermarkError, match=ANOTHER):
            mark_document(key, "a.html", page, payload=NEW)
        return
    marked = mark_document(key, "a.html", page, payload=NEW)
    assert recipients(text_in("a.html", marked), key) == {NEW}
    assert marked.endswith(place.format(PASSAGE).encode())


@each_scheme
@pytest.mark.parametrize("place", ["```\n{}\n```", "- {}", "    {}", "<!-- {} -->"])
@pytest.mark.parametrize("before", [1500, 140_000])
def test_an_old_mark_in_markdown_or_a_stream_is_removed_or_refused(name, place, before):
    key = toy.profile(name)
    text = f"{long_prose(before)}\n\n{place.format(mark(key, PASSAGE, payload=OLD))}\n"
    chunks = [text[at : at + 999] for at in range(0, len(text), 999)]
    if name == "whitesteg":
        with pytest.raises(CountermarkError, match=ANOTHER):
            list(mark_stream(key, chunks, payload=NEW))
        return
    marked = "".join(mark_stream(key, chunks, payload=NEW))
    assert marked == mark(key, text, payload=NEW)
    assert marked.endswith(place.format(PASSAGE) + "\n") and recipients(marked, key) == {NEW}


@each_scheme
def test_a_whole_copy_is_marked_again_and_its_own_code_stays(name):
    key, code = toy.profile(name), "```\nlet  wide = 10\u2009000\n```"
    again = mark(key, mark(key, f"{REST}\n\n{code}", payload=OLD), payload=NEW)
    assert recipients(again, key) == {NEW} and again.endswith(code)


@pytest.mark.parametrize("settings", [{}, {"letters": False}, {"code": "positional"}])
def test_a_copy_with_paragraphs_set_as_code_names_its_new_recipient(settings):
    key, document = toy.profile("homoglyph", **settings), docx.Document()
    for seed in range(6):
        document.add_paragraph(long_prose(500, seed))
    document.save(file := io.BytesIO())
    document = docx.Document(io.BytesIO(mark_document(key, "a.docx", file.getvalue(), payload=OLD)))
    for paragraph in document.paragraphs[2:]:
        paragraph.runs[0].font.name = "Courier New"
    document.save(file := io.BytesIO())
    text = text_in("a.docx", mark_document(key, "a.docx", file.getvalue(), payload=NEW))
    assert recipients(text, key) == {NEW} and not set(text[-2000:]) & set(STAND_INS)


def test_signs_that_name_no_other_recipient_stay():
    key = toy.profile("homoglyph")
    same = mark(key, PASSAGE, payload=NEW)
    marked = mark_document(key, "a.docx", word_file("header", same), payload=NEW)
    assert same.strip().encode() in parts(marked)


@pytest.mark.parametrize("place", ["> {}", '"{}"', "```\n{}\n```", "docx", "html"])
def test_old_words_that_cannot_be_changed_are_refused(place):
    key = toy.profile("equimark")
    old = " ".join(mark(key, PLAIN, payload="5a").split())
    rest = f"{ESSAY}\n\n{PLAIN}"
    if place == "docx":
        document, file = docx.Document(), io.BytesIO()
        document.add_paragraph(" ".join(rest.split()))
        document.sections[0].footer.paragraphs[0].text = old
        document.save(file)
        name, data = "a.docx", file.getvalue()
    elif place == "html":
        name, data = "a.html", f"<p>{rest}</p><blockquote>{old}</blockquote>".encode()
    else:
        name, data = "a.md", f"{rest}\n\n{place.format(old)}".encode()
    with pytest.raises(CountermarkError, match=ANOTHER):
        mark_document(key, name, data, payload="c3")
    assert mark_document(key, name, data, payload="5a")


@pytest.mark.parametrize(("bits", "length"), [(16, 30), (32, 45)])
def test_an_old_span_that_only_the_issued_list_would_name_is_seen(bits, length):
    key, old, new = toy.profile().with_payload_bits(bits), OLD[-bits // 4 :], NEW[-bits // 4 :]
    recipient, body = Recipient(key, Payload.parse(new), None), toy.text(key, payload=new, seed=9)
    for payload in (old, new, None):
        for quoted in toy.texts(key, length, rows=10, payload=payload, seed=length):
            assert detect(quoted, key, issued=[old, new]).payload == payload
            assert recipient.sees_another(f"{body}\n\n>{quoted}") == (payload == old)
            assert recipient.sees_another(body, quoted) == (payload == old)
