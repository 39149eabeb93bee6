"""Word files, mail and plain files, as people save them."""

import io
import zipfile
from email.message import EmailMessage

import openpyxl
import pytest
import toy
from format.covers import PROSE, UNTOUCHABLE

from countermark import CountermarkError, detect, mark, mark_document
from countermark.files.documents import text_in
from countermark.files.reading import read_lines, read_secret
from countermark.files.records import records
from countermark.generation.prompts import read_prompts

SAVINGS = [("utf-8", "\r"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
each_saving = pytest.mark.parametrize(("encoding", "line_end"), SAVINGS)


@pytest.mark.parametrize("kind", ["plain", "html"])
@pytest.mark.parametrize("transfer", ["base64", "quoted-printable"])
def test_mail_is_decoded(kind, transfer):
    message, text = EmailMessage(), PROSE.replace(" ", "\u2005", 40)
    message.set_content(text, kind, cte=transfer)
    message.add_attachment("And this.", filename="a.txt")
    assert text_in("a.eml", bytes(message)).split("\n")[-2:] == ["And this.", ""]
    assert text_in("a.eml", bytes(message)).startswith(text)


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


def with_filling(data, part, before, filling):
    file = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(file, "w") as new:
        for name in old.namelist():
            content = old.read(name)
            content = content.replace(before, filling + before, 1) if name == part else content
            new.writestr(name, content, zipfile.ZIP_DEFLATED, 1)
    return file.getvalue()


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
