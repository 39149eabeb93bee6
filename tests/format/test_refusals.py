"""What a mark would damage is refused, and a text with no room is told why."""

import io

import docx
import pytest
import toy
from format.covers import DOCUMENT, PROSE, long_prose
from PIL import Image

from countermark import CapacityError, CountermarkError, mark, mark_document

KEY, PAGES, COVER = toy.profile("homoglyph"), toy.profile("word-shift"), long_prose(3000)


@pytest.mark.parametrize(
    "name",
    [
        "a.py",
        "a.RS",
        "a.yaml",
        "a.json",
        "a.sty",
        "a.newlang",
        "a.Rmd",
        "b/Makefile",
        ".env",
        "robots.txt",
    ],
)
def test_code_is_refused_by_its_name(name):
    with pytest.raises(CountermarkError, match="is named like code"):
        mark_document(KEY, name, PROSE.encode())


@pytest.mark.parametrize(
    "source",
    [
        f'"""\n{PROSE}\n"""\nimport os\n',
        f"#!/bin/sh\necho {PROSE}",
        f"// {PROSE}\nfunction civil() {{\n  return value;\n}}\nconst civil = 1;",
        f"title: {PROSE}\nlayout: wide\nitems:\n  - name: civil",
        f"[server]\nmotto = {PROSE}\nport = 80",
        f"SELECT civil\nFROM valley\nWHERE note = '{PROSE}';",
    ],
)
@pytest.mark.parametrize("name", ["standard input", "a.txt"])
def test_code_is_refused_by_its_content(name, source):
    with pytest.raises(CountermarkError, match="looks like code"):
        mark_document(KEY, name, source.encode())


@pytest.mark.parametrize(
    "name",
    ["standard input", "README", "Report 1.2 final", "a.TXT", "a.md", "To J.Smith", "report.v2"],
)
def test_prose_is_marked_under_any_ordinary_name(name):
    letter = f"To: Ann\nFrom: Ben\nSubject: Paper\n\n{PROSE}\n\n```\na = 1\nb = 2\nc = 3\n```\n"
    assert mark_document(KEY, name, letter.encode()).decode() == mark(KEY, letter)


@pytest.mark.parametrize(
    "form",
    [
        "{0}\n\n<https://example.org/a>\n<https://example.org/b>\n<https://example.org/c>",
        "[Speaker 1]\nYes.\n[Speaker 2]\nNo.\n" * 30 + "[Speaker 1]\n{0}",
        "user: hello\nassistant: Hello.\nuser: go on\nassistant: {0}",
        "from: ann@example.org\nto: ben@example.org\nsubject: paper\n\n{0}",
        "{0}\n" + "It is so.\n-- Ann Lee\n\n" * 3,
        "Dear {{name}}\n\n{0}\n\n{{sender}}\n{{title}}\n{{company}}",
        "note: {0}\nwarning: {0}\nsummary: {0}",
    ],
)
def test_prose_with_lines_shaped_like_code_is_marked(form):
    text = form.format(PROSE)
    assert mark_document(KEY, "a.txt", text.encode()).decode() == mark(KEY, text)


def test_a_program_is_refused_as_a_string_too():
    with pytest.raises(CapacityError, match="is source code"):
        mark(KEY, f'"""\n{PROSE}\n"""\nimport civil\n')


def test_markdown_may_hold_any_code():
    assert mark_document(KEY, "a.md", DOCUMENT.encode()).decode() == mark(KEY, DOCUMENT)


def picture():
    Image.new("L", (4, 4)).save(file := io.BytesIO(), "PNG")
    return file


def word_file(add):
    document, file = docx.Document(), io.BytesIO()
    document.add_heading("A title", 0)
    document.add_paragraph("A subtitle", "Subtitle")
    add(document, document.add_paragraph().add_run(COVER))
    document.save(file)
    return file.getvalue()


WORD_LOSSES = {
    "headers": lambda it, _: it.sections[0].header.add_paragraph("DRAFT"),
    "pictures": lambda it, _: it.add_picture(picture()),
    "list numbers": lambda it, _: it.add_paragraph("First", "List Number"),
    "tables": lambda it, _: it.add_table(1, 2),
    "comments": lambda it, run: it.add_comment(run, "No"),
    "hidden text": lambda _, run: setattr(run.font, "hidden", True),
    "raised": lambda _, run: setattr(run.font, "superscript", True),
}
PAGE_LOSSES = {
    "pictures": "<IMG src=a.png>",
    "list numbers": "<ol><li>First</ol>",
    "tables": "<table><tr><td>1<td>2</table>",
    "link targets": '<a href="https://example.com">here</a>',
    "hidden text": '<span style="display: none">not</span>',
    "raised": "10<sup>2</sup>",
}


@pytest.mark.parametrize("lost", WORD_LOSSES)
def test_pages_refuse_a_word_file_that_they_would_strip(lost):
    with pytest.raises(CountermarkError, match=f"would lose its [^;]*{lost}[^;]*:"):
        mark_document(PAGES, "a.docx", word_file(WORD_LOSSES[lost]))


@pytest.mark.parametrize("lost", PAGE_LOSSES)
def test_pages_refuse_a_web_page_that_they_would_strip(lost):
    with pytest.raises(CountermarkError, match=f"would lose its [^;]*{lost}[^;]*:"):
        mark_document(PAGES, "a.html", f"<p>{COVER}</p>{PAGE_LOSSES[lost]}".encode())


def test_pages_take_files_of_running_text():
    empty_header = word_file(lambda it, _: it.sections[0].header.add_paragraph())
    page = f'<!-- <img src=a> --><p><a href="#top">Top</a> <b>{COVER}</b></p>'.encode()
    assert mark_document(PAGES, "a.docx", empty_header).startswith(b"%PDF")
    assert mark_document(PAGES, "a.html", page).startswith(b"%PDF")


@pytest.mark.parametrize("name", ["homoglyph", "unispach", "equimark"])
@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Съешь же ещё этих мягких булок. " * 50, "not in Latin script"),
        ("天地人山水火。" * 200, "not in Latin script"),
        ("- " + PROSE.replace(". ", ".\n- "), "lists"),
        (f"```\n{PROSE}\n```", "code"),
        ("a mill and " * 200, "repeats"),
        ("Only a few words.", "too short"),
        ("", "too short"),
    ],
)
def test_the_cause_of_too_little_room_is_named(name, text, cause):
    with pytest.raises(CapacityError, match=cause):
        mark(toy.profile(name), text)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"\u201c{PROSE}\u201d", "quotations"),
        (
            " ".join(word[::-1] + "en" for word in PROSE.lower().split() if word.isalpha()),
            "English",
        ),
    ],
)
def test_a_wording_key_names_its_own_causes(text, cause):
    with pytest.raises(CapacityError, match=cause):
        mark(toy.profile("equimark"), text)


def test_a_page_of_code_is_not_called_short():
    with pytest.raises(CapacityError, match="most of the text is code"):
        mark_document(KEY, "a.html", f"<p>A few words.</p><pre>{PROSE}</pre>".encode())
