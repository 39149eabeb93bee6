import bz2
import csv
import gzip
import io
import json
import lzma
import os
import re
import textwrap
import zipfile

import docx
import openpyxl
import pyarrow
import pytest
import toy
from hypothesis import given
from hypothesis import strategies as st
from matplotlib import rc_context
from matplotlib.figure import Figure
from pyarrow import parquet

from countermark import mark
from countermark.files import tables, unpacking
from countermark.files.records import records

TEXTS = ['One, "two";\nthree', "Café 🙂"]
JSONL = "".join(json.dumps({"id": n, "text": text}) + "\n" for n, text in enumerate(TEXTS)).encode()


def read(folder, name, content, field="text"):
    (folder / name).write_bytes(content)
    return list(records([folder / name], field))


def table(texts=TEXTS, header=("id", "text"), **dialect):
    file = io.StringIO()
    csv.writer(file, **dialect).writerows([header, *enumerate(texts)])
    return file.getvalue().encode()


def parquet_file(texts=TEXTS, **options):
    file = io.BytesIO()
    columns = {"id": range(len(texts)), "other": [1.5] * len(texts), "Text": texts}
    parquet.write_table(pyarrow.table(columns), file, **options)
    return file.getvalue()


def workbook(**sheets):
    book, file = openpyxl.Workbook(write_only=True), io.BytesIO()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


def utf16(content, order="le"):
    return ("\ufeff" + content.decode()).encode(f"utf-16-{order}")


FORMS = {
    "a.jsonl": JSONL,
    "WINDOWS.NDJSON": b"\xef\xbb\xbf" + JSONL.replace(b"\n", b"\r\n\r\n"),
    "a.jsonl.gz": gzip.compress(JSONL),
    "a.jsonl.bz2": bz2.compress(JSONL),
    "a.jsonl.xz": lzma.compress(JSONL),
    "a.jsonl.zst": pyarrow.compress(JSONL, "zstd", asbytes=True),
    "joined.jsonl": JSONL.replace(b'{"id"', b'\xef\xbb\xbf{"id"'),
    "c4.json.gz": gzip.compress(JSONL),
    "export.json": json.dumps(toy.json_lines(JSONL.decode()), indent=2).encode(),
    "bytes.parquet": parquet_file([text.encode() for text in TEXTS]),
    "a.csv": table(),
    "typed.csv": 'id, text\n0, "One, ""two"";\nthree"\n1, Café 🙂'.encode(),
    "a.csv.gz": gzip.compress(table()),
    "a.tsv": table(delimiter="\t", lineterminator="\n"),
    "excel.csv": b"\xef\xbb\xbfsep=;\r\n" + table(header=("ID", " Text"), delimiter=";") + b";\r\n",
    "titled.csv": b"Export of text,\r\n\r\n" + table(quoting=csv.QUOTE_ALL),
    "a.parquet": parquet_file(),
    "powershell.csv": utf16(b"#TYPE System.Object\r\n" + table(quoting=csv.QUOTE_ALL)),
    "powershell.json": utf16(JSONL),
    "big-endian.jsonl.gz": gzip.compress(utf16(JSONL, "be")),
    "declared.csv": b"sep=^\r"
    + table(delimiter="^", lineterminator="\r").replace(b"\r0", b"\r\r0"),
    "deep.json": json.dumps({"data": {"rows": toy.json_lines(JSONL.decode())}}).encode(),
    "api.json": json.dumps({"next": [1], "data": toy.json_lines(JSONL.decode())}).encode(),
    "a.XLSX": workbook(Notes=[["none"]], Posts=[["Export"], [], ["ID", "Text"], *enumerate(TEXTS)]),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_of_a_table_gives_the_same_records(tmp_path, name):
    found = read(tmp_path, name, FORMS[name])
    assert [(record.id, record.text) for record in found] == [("0", TEXTS[0]), ("1", TEXTS[1])]


@given(st.lists(st.text(st.characters(codec="utf-8")), min_size=1), st.sampled_from(",;\t|"))
def test_any_text_survives_a_csv(tmp_path_factory, texts, separator):
    found = read(tmp_path_factory.getbasetemp(), "any.csv", table(texts, delimiter=separator))
    assert [record.text for record in found] == texts


SAVED_AS = st.sampled_from(["utf-8", "utf-8-sig", "utf-16"])
LINE_ENDS = st.sampled_from(["\n", "\r\n", "\r"])
POSTS = st.lists(st.text('ab é🙂,;|"\t\r\n\u2005\u2028\x85'), min_size=1, max_size=5)


@given(
    POSTS,
    st.sampled_from(",;\t|"),
    LINE_ENDS,
    SAVED_AS,
    st.lists(
        st.sampled_from([[], ["", "", ""], ["Posts, in text"], ["Date", "today"]]), max_size=3
    ),
    st.sampled_from(["text", "Text", "TEXT "]),
    st.booleans(),
)
def test_a_csv_gives_its_texts_and_their_rows_however_it_is_saved(
    tmp_path_factory, texts, separator, line_end, encoding, titles, name, declared
):
    rows = [*titles, ["id", name, "type"]]
    rows += [row for at, text in enumerate(texts) for row in ([at, text, "text"], [])]
    file = io.StringIO(newline="")
    file.write(f"sep={separator}{line_end}" * declared)
    writer = csv.writer(file, delimiter=separator, lineterminator=line_end, quoting=csv.QUOTE_ALL)
    writer.writerows(rows)
    found = read(tmp_path_factory.getbasetemp(), "any.csv", file.getvalue().encode(encoding))
    assert [(it.id, it.text) for it in found] == [(str(at), it) for at, it in enumerate(texts)]
    assert [rows[it.row - 1][1] for it in found] == texts


@given(POSTS, LINE_ENDS, SAVED_AS, st.booleans(), st.sampled_from(["any.json", "any.jsonl"]))
def test_json_lines_give_their_texts_however_they_are_saved(
    tmp_path_factory, texts, line_end, encoding, escaped, name
):
    lines = (json.dumps({"Text": text}, ensure_ascii=escaped) + line_end * 2 for text in texts)
    found = read(tmp_path_factory.getbasetemp(), name, "".join(lines).encode(encoding))
    assert [record.text for record in found] == texts


@given(st.sampled_from(sorted(FORMS)), st.data())
def test_a_damaged_table_gives_records_or_errors_that_name_it(tmp_path_factory, name, data):
    at = data.draw(st.integers(0, len(FORMS[name])))
    damaged = FORMS[name][:at] + data.draw(st.binary(max_size=3)) + FORMS[name][at + 2 :]
    found = read(tmp_path_factory.getbasetemp(), name, damaged)
    assert found and all(name.removesuffix(".gz") in it.error for it in found if it.error)


def test_a_lone_column_needs_no_quotes_for_a_separator_that_it_does_not_use(tmp_path):
    found = read(tmp_path, "a.csv", b'text\r\none, two\r\n"three; four"\r\n')
    assert [record.text for record in found] == ["one, two", "three; four"]


def test_every_sheet_with_the_column_is_read(tmp_path):
    sheets = {"May": [["id", "text"], [1], [2, "a_x000D_\nb"]], "June": [[], ["text"], [2024]]}
    found = read(tmp_path, "a.xlsx", workbook(**sheets))
    expected = [("May", 2, ""), ("May", 3, "a\r\nb"), ("June", 3, "2024")]
    assert [(it.sheet, it.row, it.text) for it in found] == expected


def test_detect_lists_the_marked_rows_as_a_spreadsheet_numbers_them(cli, keyring, tmp_path):
    marked = toy.text(keyring.add(toy.profile()))
    (tmp_path / "a.csv").write_bytes(table(["Hi\n\nall", toy.text(None), marked]))
    out = cli("detect", tmp_path / "a.csv", "--alpha", 0.005).out
    assert out.startswith(f"{tmp_path / 'a.csv'}, row 4 (id 2): Marked with key")
    assert "1 of 3 records marked.\n  No mark found: 1.\n  Too short to test: 1." in out
    assert "up to 0.015 on average" in out
    rows = toy.json_lines(cli("detect", tmp_path / "a.csv", "--json").out)
    assert [(it["position"], it["row"]) for it in rows] == [(2, 2), (5, 3), (6, 4)]


def test_the_wrong_field_is_not_reported_for_every_line(cli, keyring, tmp_path):
    keyring.add(toy.profile())
    (tmp_path / "a.jsonl").write_bytes(JSONL * 20)
    result = cli("detect", tmp_path / "a.jsonl", "--field", "body")
    assert (result.status, result.out, result.err.count("\n")) == (2, "", 11)
    assert "30 more records" in result.err


@pytest.mark.parametrize(
    ("name", "bad", "cause"),
    [
        ("a.jsonl", b"{oops", "not a JSON object"),
        ("a.jsonl", b'"text"', "not a JSON object"),
        ("a.jsonl", b'{"text": 5}', "no text in the field"),
        ("a.jsonl", b'{"text": "caf\xe9"}', "not UTF-8"),
        ("a.jsonl", b'{"text": "%s"}' % (b"x" * 250), "over the limit"),
        ("a.csv", b"one, two, three", "more cells"),
        ("a.jsonl", b'{"body": "one"}', "no field 'text' among 'body'"),
        ("a.csv", b'"one" two', "not valid CSV"),
        ("a.csv", b'"never closed', "not valid CSV"),
        ("a.csv", b"x" * 250, "not valid CSV"),
    ],
)
def test_a_bad_record_is_placed_and_the_rest_are_read(tmp_path, monkeypatch, name, bad, cause):
    monkeypatch.setattr(unpacking, "MAX_BYTES", 100)
    monkeypatch.setattr(tables, "MAX_BYTES", 100)
    top, good = (b"text,note", b"fine") if name == "a.csv" else (b"", b'{"text": "fine"}')
    before, flawed, after = read(tmp_path, name, b"\n".join([top, good, bad, good]))
    assert (before.text, after.text, after.position) == ("fine", "fine", 4)
    assert f"{name}, line 3: {cause}" in flawed.error


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.jsonl.gz", gzip.compress(JSONL)[:-9], "ended before"),
        ("a.jsonl", b"\n", "no records"),
        ("a.parquet", b"text", "Parquet"),
        ("a.csv", table(header=("id", "body")), "no column 'text' among 'id', 'body'"),
        ("a.csv", b"Posts\nid;type;body\n1;text;a, b, c, d", "among 'id', 'type', 'body'"),
        ("a.csv", b'type,body\ntext,"one\ntwo"', "among 'type', 'body'"),
        ("a.xlsx", workbook(Posts=[["id", "body"]]), "among 'id', 'body'"),
        (
            "a.csv",
            b"Posts, May\nid;body\n1;" + b"a long clause of more than thirty letters, " * 4,
            "'id', 'body'",
        ),
        ("a.xlsx", table(), "is damaged"),
        ("a.DOC", b"\xd0\xcf\x11\xe0", "save it as DOCX"),
        ("a.xlsb", b"PK\x03\x04", "save it as XLSX"),
        ("a.csv", table(header=("text", "text")), "2 columns called"),
        ("a.json", b'[\n{"text": "one"},\n]', "not valid JSON: Expecting value: line 3"),
        (
            "a.json",
            b'[{"id": 1, "body": "a b c d e f g h i j k l m"}]',
            "no field 'text' among 'id', 'body'",
        ),
        ("a.json", b'{"data": {"rows": [{"body": "a b c d e f g h i j k l m"}]}}', "among 'body'"),
        ("a.csv", b"Text\n\nid;author;text\n1;me;one", "delete the title"),
        ("a.xlsx", workbook(A=[["Text"], ["id", "text"], [1, "one"]]), "delete the title"),
        ("a.xlsx", workbook(A=[["id", "type", "body", "note"], [1, "text", "one " * 9]]), "'body'"),
        ("a.csv", b"type,body\ntext,a post that is longer than any name", "among 'type', 'body'"),
        ("a.txt.gz", b"plain", "Not a gzipped file"),
        ("a.csv", table().decode().encode("utf-16-le"), "not UTF-8"),
    ],
)
def test_a_bad_file_ends_with_an_error_that_names_it(tmp_path, name, content, cause):
    error = read(tmp_path, name, content)[-1].error
    assert name in error and cause in error


def test_a_missing_workbook_is_not_called_damaged(tmp_path):
    assert "No such file" in next(records([tmp_path / "a.xlsx"])).error


def test_a_stray_quote_does_not_take_the_next_record_with_it(tmp_path):
    found = read(tmp_path, "a.csv", b'id,text\n1,"open\n2,two\n3,"three,\nthree"\n4,"open')
    assert [(it.position, it.text, bool(it.error)) for it in found] == [
        (2, "", True),
        (3, "two", False),
        (4, "three,\nthree", False),
        (6, "", True),
    ]


def test_endless_stray_quotes_are_not_read_again_and_again(tmp_path):
    """Anything quadratic would take minutes here."""
    found = read(tmp_path, "a.csv", b"text,id\n" + b'a","b\n' * 50_000)
    assert all(record.error for record in found) and "up to line 50000" in found[1].error


def test_tabs_may_separate_text_that_was_never_quoted(tmp_path):
    texts = ['"Yes," she said', '"Open, and', "plain, too"]
    found = read(tmp_path, "a.tsv", "\n".join(["text", *texts]).encode())
    assert [record.text for record in found] == texts


def test_a_damaged_part_of_a_parquet_file_does_not_hide_the_rest(tmp_path):
    options = {"row_group_size": 2, "compression": "none", "write_statistics": False}
    content = parquet_file(["one", "two", "spoilt", "four", "five"], **options)
    found = read(tmp_path, "a.parquet", content.replace(b"spoilt", b"\xff" * 6))
    assert [(it.position, it.text) for it in found] == [
        (1, "one"),
        (2, "two"),
        (3, ""),
        (5, "five"),
    ]
    assert "row 3: damaged or not UTF-8, up to row 4" in found[2].error


@pytest.mark.parametrize(
    "content",
    [b'{"answer": "yes"}\n', b'{\n"cut": "sho', b"[1, 2]", b'{"icons": [{"src": "a.png"}]}'],
)
def test_json_without_records_is_plain_text(tmp_path, content):
    assert [record.text for record in read(tmp_path, "a.json", content)] == [content.decode()]


def test_a_packed_document_is_read_as_its_inner_name_says(tmp_path):
    [record] = read(tmp_path, "a.html.gz", gzip.compress(b"<p>One <b>two</b>"))
    assert (record.file, record.text) == (str(tmp_path / "a.html.gz"), "One two")


def test_pipes_and_lock_files_in_a_folder_are_passed_over(tmp_path):
    (tmp_path / "~$report.docx").write_bytes(b"\0")
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "a.txt").write_text("text")
    assert [record.text for record in records([tmp_path])] == ["text"]


def test_a_page_gives_what_a_browser_shows(tmp_path):
    page = """<?xml version="1.0" encoding="utf-8"?><html><head><title>No</title></head><body>
    <h1>Caf&eacute; é</h1><script>no()</script><!-- no -->
    <p>One <b>two</b>,
       three\u2005four<br>five</p><ul><li>a</li> <li>b</li></ul><pre>x  =\n<i>1</i>  + 2</pre>"""
    [record] = read(tmp_path, "a.HTML", page.encode())
    assert record.text == "Café é\n\nOne two, three\u2005four\nfive\n\na\nb\n\nx  =\n1  + 2"
    assert read(tmp_path, "empty.html", b"")[0].error is None


def save_html(text, path):
    path.write_text(f"<nav>Home</nav><p>{textwrap.fill(text, 60)}</p>", "utf-8")


def save_docx(text, path):
    document, middle = docx.Document(), len(text) // 2
    document.add_heading("Report")
    paragraph = document.add_table(1, 1).cell(0, 0).paragraphs[0]
    paragraph.add_run(text[:middle]).bold = True
    paragraph.add_run(text[middle:])
    document.save(path)


def save_pdf(text, path):
    figure = Figure((8, 11))
    figure.text(0.1, 0.9, textwrap.fill(text, 80), va="top", size=9)
    with rc_context({"pdf.fonttype": 42}):
        figure.savefig(path)


@pytest.mark.parametrize("save", [save_html, save_docx, save_pdf])
def test_a_mark_is_found_in_a_document(cli, keyring, tmp_path, save):
    text = toy.text(keyring.add(toy.profile()))
    save(text, path := tmp_path / save.__name__.replace("_", "."))
    [found] = toy.json_lines(cli("detect", path, "--json").out)
    [plain] = toy.json_lines(cli("detect", "--json", stdin=text.encode()).out)
    assert found["log10_p"] < 0.85 * plain["log10_p"] < -20


@pytest.mark.parametrize("save", [save_html, save_docx])
def test_a_character_mark_in_a_document_is_not_called_edited(cli, keyring, tmp_path, save):
    text = mark(keyring.add(toy.profile("homoglyph")), toy.text(None), payload="beef")
    save(text, path := tmp_path / save.__name__.replace("_", "."))
    [found] = toy.json_lines(cli("detect", path, "--json").out)
    assert (found["payload"], found["intact"]) == ("beef", None)


def test_a_pdf_without_text_is_an_error_and_not_a_verdict(tmp_path):
    Figure().savefig(tmp_path / "scan.pdf")
    assert "OCR" in next(records([tmp_path / "scan.pdf"])).error


def test_a_formula_gives_its_result_or_else_its_own_text(tmp_path):
    rows = [["text"], ["one"], ["=== two ==="], [], ["=1+2"], ["four"]]
    made, saved = zipfile.ZipFile(io.BytesIO(workbook(Posts=rows))), io.BytesIO()
    with zipfile.ZipFile(saved, "w") as archive:
        for name in made.namelist():
            archive.writestr(
                name, re.sub(rb"(2</f>)<v( ?/>|></v>)", rb"\1<v>3</v>", made.read(name))
            )
    found = read(tmp_path, "a.xlsx", saved.getvalue())
    assert [it.text for it in found] == ["one", "=== two ===", "3", "four"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", b"text\nCall, text, or write\n"),
        ("a.json", b'{"text": "Call, text, or write", "segments": [{"text": "Call"}]}'),
        (
            "a.xlsx",
            workbook(A=[["Posts", "May", 2026], ["id", "text"], [1, "Call, text, or write"]]),
        ),
    ],
)
def test_one_post_is_one_record(tmp_path, name, content):
    assert [it.text for it in read(tmp_path, name, content)] == ["Call, text, or write"]


def mail(kind, *parts):
    body = "".join(f"--b\nContent-Type: {part}\n" for part in parts)
    return f"Content-Type: multipart/{kind}; boundary=b\n\n{body}--b--\n"


@pytest.mark.parametrize(
    "message",
    [
        "Content-Type: text/plain; charset=unknown-8bit\n\ncafé\u2005one\n\ntwo",
        "Subject: Hi\n\ncafé\u2005one\n\ntwo",
        "\ufeffContent-Transfer-Encoding: quoted-printable\n\ncaf=C3=A9=E2=80=85one\n\ntwo",
        mail("mixed", "text/plain\n\ncafé\u2005one", "text/css\n\nx", "text/plain\n\ntwo"),
        mail("alternative", "text/plain\n\n ", "text/html\n\n<p>café\u2005one<p>two"),
        mail(
            "alternative",
            "text/plain\n\ncafé\u2005one\n\ntwo",
            "text/html\n\n<p>café\u2005one<p>two",
        ),
    ],
)
def test_all_of_a_mails_text_is_read_once(tmp_path, message):
    assert read(tmp_path, "a.eml", message.encode())[0].text == "café\u2005one\n\ntwo"
