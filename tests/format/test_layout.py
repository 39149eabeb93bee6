"""The layout scheme: words moved in a PDF, DOCX or HTML file, and read from files and pictures."""

import io
import json
import pickle
import shutil
import textwrap
import zipfile
from email.message import EmailMessage
from functools import cache
from pathlib import Path

import cv2
import docx
import lxml.html
import numpy as np
import pikepdf
import pypdfium2
import pytest
import toy
from docx.shared import Pt
from PIL import Image
from reportlab.pdfbase.cidfonts import UnicodeCIDFont
from reportlab.pdfbase.pdfmetrics import registerFont
from reportlab.pdfgen.canvas import Canvas
from samples.wording import ESSAY

from countermark import CapacityError, Detector, Keyring, Profile, detect, mark, mark_document
from countermark.errors import InputError, KeyringError
from countermark.files import ocr
from countermark.files.documents import text_in
from countermark.files.spacing import office_printer
from countermark.files.spacing.layouts import movable
from countermark.keys.secret_files import secret_files
from countermark.schemes.format.layout.reader import MOST_PICTURES
from countermark.schemes.format.layout.scheme import codewords
from countermark.service.jobs import DetectFile
from countermark.service.settings import Settings
from countermark.service.worker import Worker

ANN, BOB, EVE = "0a", "0b", "0e"
PARAGRAPHS = [" ".join(it.split()) for it in ESSAY.strip().split("\n\n")]
LINES = textwrap.wrap(" ".join(PARAGRAPHS), 85)
GOLDEN = Path(__file__).with_name("golden-layout")
HAS_LIBREOFFICE = office_printer.libreoffice()


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    """A layout is read from a picture without OCR, and from a Word file without LibreOffice."""
    monkeypatch.setattr(ocr, "is_installed", lambda: False)
    monkeypatch.setattr(office_printer, "libreoffice", lambda: None)


@pytest.fixture
def key():
    return toy.profile("layout")


def pdf_of(*pages, font="Times-Roman", mode=0):
    canvas = Canvas(file := io.BytesIO(), invariant=True)
    for lines in pages:
        text = canvas.beginText(72, 760)
        text.setFont(font, 11, 14)
        text.setTextRenderMode(mode)
        text.textLines(lines)
        canvas.drawText(text)
        canvas.linkURL("https://example.org/", (72, 750, 200, 770))
        canvas.showPage()
    canvas.save()
    return file.getvalue()


PDF = pdf_of(LINES)


def changed(data, change, **saving):
    with pikepdf.open(io.BytesIO(data)) as pdf:
        change(pdf)
        pdf.save(file := io.BytesIO(), **saving)
    return file.getvalue()


def with_content(content):
    return changed(PDF, lambda pdf: pdf.pages[0].Contents.write(content))


def drawn(data, page=0, dpi=96):
    bitmap = pypdfium2.PdfDocument(data)[page].render(dpi / 72)
    return cv2.cvtColor(bitmap.to_numpy(), cv2.COLOR_BGR2GRAY)


def origins(data):
    """[characters, 2]: where PDFium puts each character of the first page that has ink."""
    page = pypdfium2.PdfDocument(data)[0].get_textpage()
    inked = [at for at in range(page.count_chars()) if page.get_text_range(at, 1).strip()]
    return np.array([page.get_charbox(at)[:2] for at in inked])


def seen(image):
    return text_in("leak.jpg", cv2.imencode(".jpg", image)[1].tobytes(), scans=True)


def named(text, key):
    return {span.payload for span in detect(text, key).spans}


def copies(key, name, data, payloads=(ANN, BOB)):
    return [mark_document(key, name, data, payload=it) for it in payloads]


@cache
def issued():
    """A key that has marked two documents, with the second's copies for Ann and Bob."""
    key = toy.profile("layout")
    copies(key, "other.pdf", pdf_of(LINES[::-1], font="Helvetica"), [EVE])
    return key, *copies(key, "a.pdf", pdf_of(textwrap.wrap(toy.text(None, 300), 80), LINES))


# Writing a PDF.


def test_only_the_places_of_words_change(key):
    (copy,) = copies(key, "a.pdf", PDF, [ANN])
    assert text_in("a.pdf", copy) == text_in("a.pdf", PDF)
    moves = origins(copy) - origins(PDF)
    assert np.abs(moves) == pytest.approx(np.tile([0.025 * 11, 0], (len(moves), 1)), abs=2e-3)
    with pikepdf.open(io.BytesIO(copy)) as new, pikepdf.open(io.BytesIO(PDF)) as old:
        for entry in (lambda it: it.pages[0].Resources.Font.F2, lambda it: it.pages[0].Annots[0]):
            assert entry(new).unparse(resolved=True) == entry(old).unparse(resolved=True)


def shown(line):
    return b"<%b>" % line.encode("ascii", "ignore").hex().encode()


def each_line(template, opening=b""):
    lines = b"\n".join(template.replace(b"LINE", shown(it)) for it in LINES[:12])
    return b"BT /F2 11 Tf 14 TL 72 760 Td %b\n%b ET" % (opening, lines)


def letter_by_letter():
    with pypdfium2.PdfDocument(with_content(each_line(b"LINE '"))) as pdf:
        page = pdf[0].get_textpage()
        letters = [(page.get_text_range(at, 1), at) for at in range(page.count_chars())]
        places = [(page.get_charbox(at, loose=True)[:2], it) for it, at in letters if it.strip()]
    return b"".join(b"BT /F2 11 Tf %f %f Td %b Tj ET " % (*at, shown(it)) for at, it in places)


PICTURE = b"q 9 0 0 9 9 9 cm BI /W 2 /H 2 /BPC 8 /CS /G ID %(Tj EI Q % a comment\n"
CONTENTS = {
    "quote": lambda: each_line(b"LINE '"),
    "double quote": lambda: each_line(b'1 0.1 LINE "'),
    "kerning": lambda: each_line(b"T* [30 LINE -400 (and) 20 (so)] TJ ( on) Tj"),
    "stretched": lambda: each_line(b"LINE '", b"90 Tz 2 Ts"),
    "scaled": lambda: b".5 0 0 .5 0 0 cm " + each_line(b"LINE '", b"2 0 0 2 144 1500 Tm"),
    "turned": lambda: each_line(b"LINE '", b"0 1 -1 0 100 100 Tm"),
    "inline picture": lambda: PICTURE + each_line(b"LINE '"),
    "letter by letter": letter_by_letter,
}


@pytest.mark.parametrize("content", CONTENTS.values(), ids=CONTENTS)
def test_each_way_to_draw_text_moves_whole_words_by_one_step(content):
    file = movable("a.pdf", data := with_content(content()))
    signs = np.random.default_rng(0).choice([-1, 1], file.capacity)
    moves = (origins(file.moved(signs)) - origins(data)).sum(axis=1)
    assert file.spacing.words[:8] == LINES[0].split()[:8]
    expected = np.repeat(signs, list(map(len, file.spacing.words))) * 0.025 * 11
    assert moves == pytest.approx(expected, abs=2e-3)
    assert (drawn(file.moved(0 * signs)) == drawn(data)).all()


def test_both_prints_of_false_bold_move_together():
    once = each_line(b"LINE '")
    twice = movable("a.pdf", with_content(once + b" 1 0 0 1 .2 0 cm " + once))
    assert twice.capacity == movable("a.pdf", with_content(once)).capacity


def two_up(pdf):
    forms = [page.as_form_xobject() for page in pdf.pages]
    sheet = pdf.add_blank_page(page_size=(842, 595))
    for at, form in enumerate(forms):
        sheet.add_overlay(form, pikepdf.Rectangle(421 * at, 0, 421 * at + 421, 595))
    del pdf.pages[: len(forms)]


def test_words_in_forms_move(key):
    _, copy = copies(key, "a.pdf", changed(pdf_of(LINES[:15], LINES[15:]), two_up))
    assert named(seen(drawn(copy, dpi=130)), key) == {BOB}


def test_chinese_moves_character_by_character(key):
    registerFont(UnicodeCIDFont("STSong-Light"))
    characters = map(chr, np.random.default_rng(0).integers(0x4E00, 0x6000, 300))
    data = pdf_of(textwrap.wrap("".join(characters), 30), font="STSong-Light")
    file = movable("a.pdf", data)
    assert file.capacity == 300
    copy = file.moved(np.random.default_rng(0).choice([-1, 1], 300))
    assert np.ptp((origins(copy) - origins(data))[:, 0]) == pytest.approx(0.55, abs=0.01)
    assert text_in("a.pdf", copy) == text_in("a.pdf", data)
    assert len(file.spacing_as_a_leak().words) == len(
        movable("a.pdf", copy).spacing_as_a_leak().words
    )


def sign(pdf):
    value = pikepdf.Dictionary(ByteRange=[0, 1, 2, 3], Contents=b"0")
    field = pikepdf.Dictionary(FT=pikepdf.Name.Sig, V=value)
    pdf.Root.AcroForm = pikepdf.Dictionary(Fields=[pdf.make_indirect(field)])


def locked(password):
    return changed(PDF, id, encryption=pikepdf.Encryption(owner="secret", user=password))


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (changed(PDF, sign), "is signed"),
        (locked("secret"), "is encrypted"),
        (locked(""), "is encrypted"),
        (with_content(PICTURE), "pages are images"),
        (pdf_of(LINES, mode=3), "pages are images"),
        (with_content(each_line(b"LINE '") + b" 1 g 0 0 600 900 re f"), "does not show"),
        (pdf_of(LINES[:2]), "too short"),
        (b"%PDF-1.7 and no more", "damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_pdf_that_cannot_be_marked_is_refused_with_the_reason(key, data, reason):
    with pytest.raises(InputError, match=reason):
        mark_document(key, "a.pdf", data, payload=ANN)
    assert not key.originals.ids()


def test_plain_text_is_refused(key):
    with pytest.raises(KeyringError, match="PDF, DOCX or HTML"):
        mark(key, ESSAY)
    with pytest.raises(InputError, match="PDF, DOCX or HTML"):
        mark_document(key, "a.md", ESSAY.encode())


def test_a_marked_copy_is_not_marked_again():
    key, anns, _ = issued()
    with pytest.raises(InputError, match="mark the unmarked original"):
        mark_document(key, "a.pdf", anns, payload=BOB)


# Reading.


def crop(image):
    return image[100:250, 80:640]


def photograph(image):
    corners = np.float32([(0, 0), image.shape[1::-1] * np.array([1, 0]), image.shape[::-1]])
    view = np.vstack([cv2.getAffineTransform(corners, corners * 0.8 + 90), [4e-5, -6e-5, 1]])
    view[:2] = cv2.getRotationMatrix2D((500, 600), 7, 1) @ view
    photo = cv2.warpPerspective(image, view, (1400, 1700), borderValue=30)
    light = np.linspace(0.5, 0.9, photo.shape[1])
    noise = np.random.default_rng(0).normal(15, 4, photo.shape)
    return (cv2.GaussianBlur(photo, (0, 0), 0.8) * light + noise).clip(0, 255).astype(np.uint8)


def stamped(image):
    return cv2.putText(image.copy(), "SECRET", (150, 90), 0, 2, 90, 4)


PICTURES = {
    "crop": lambda copy: crop(drawn(copy, 1)),
    "upside down": lambda copy: np.rot90(crop(drawn(copy, 1)), 2),
    "dark mode": lambda copy: 255 - crop(drawn(copy, 1)),
    "stamp on dark": lambda copy: np.pad(stamped(crop(drawn(copy, 1))), 200, constant_values=30),
    "photograph": lambda copy: photograph(drawn(copy, 1, 150)),
    "scan": lambda copy: np.uint8(255) * (drawn(copy, 1, 300) > 150),
}


@pytest.mark.parametrize("picture", PICTURES.values(), ids=PICTURES)
def test_a_picture_finds_its_document_and_names_its_recipient(picture):
    key, *both = issued()
    assert [named(seen(picture(copy)), key) for copy in both] == [{ANN}, {BOB}]


def test_the_file_is_read_as_it_is_saved_again_and_as_images():
    key, _, copy = issued()
    pypdfium2.PdfDocument(copy)[1].render(2).to_pil().save(scan := io.BytesIO(), "PDF")
    for data in (copy, changed(copy, two_up), scan.getvalue()):
        assert named(text_in("leak.pdf", data, scans=True), key) == {BOB}


def test_the_original_is_a_clean_not_found_and_a_stranger_is_not(key):
    copies(key, "a.pdf", PDF)
    found = detect(text_in("a.pdf", PDF), key)
    assert (found.verdict, found.unread) == ("not_found", ())
    found = detect(text_in("a.pdf", pdf_of(textwrap.wrap(toy.text(None, 300), 80))), key)
    assert found.verdict == "not_found" and "matches no original" in found.unread[0]


def test_an_attachment_does_not_hide_the_next(key, monkeypatch):
    monkeypatch.setattr("countermark.schemes.format.layout.reader._ENOUGH_WORDS", 100)
    leak = cv2.imencode(".png", drawn(*copies(key, "a.pdf", PDF, [ANN])))[1].tobytes()
    (message := EmailMessage()).set_content("The original, and what was posted.")
    message.add_attachment(PDF, "application", "pdf", filename="a.pdf")
    message.add_attachment(leak, "image", "png", filename="leak.png")
    text = text_in("a.eml", bytes(message), scans=True)
    assert named(text, key) == {ANN}
    monkeypatch.setattr("countermark.schemes.format.layout.scheme._MOST_DRAWN", 1)
    assert "give each by itself" in detect(text, key).unread[0]


def test_pages_past_the_limit_are_listed_as_unread(key, monkeypatch):
    first, second = (Image.fromarray(drawn(it)) for it in (PDF, *copies(key, "a.pdf", PDF, [ANN])))
    first.save(scan := io.BytesIO(), "TIFF", save_all=True, append_images=[second])
    monkeypatch.setattr("countermark.schemes.format.layout.reader.MOST_PICTURES", 1)
    found = detect(text_in("a.tiff", scan.getvalue(), scans=True), key)
    assert not found.marked and any("first pages" in it for it in found.unread)


def test_a_picture_file_offers_one_page_more_than_is_read():
    page = Image.new("L", (64, 64), 255)
    page.save(scan := io.BytesIO(), "TIFF", save_all=True, append_images=[page] * 20)
    (layout,) = text_in("a.tiff", scan.getvalue(), scans=True).layouts
    assert len(list(layout.pictures())) == MOST_PICTURES + 1


def test_the_service_tells_only_its_experts_which_originals_it_holds(stored, keyring, tmp_path):
    (unissued,) = copies(stored[0], "a.pdf", PDF, [BOB])
    next(keyring.folder.rglob(f"for-{BOB}")).unlink()
    files = PDF, unissued, pdf_of(textwrap.wrap(toy.text(None, 300), 80))
    worker = Worker(Settings(keyring.folder, tmp_path))
    for trusted, answers in ((True, 3), (False, 1)):
        rows = [worker._attempt(DetectFile("a.pdf", it, trusted=trusted)) for it in files]
        assert len({(it["verdict"], *it["unread"]) for it in rows}) == answers


def test_p_values_pay_for_every_copy_that_was_tried(key):
    text = text_in("a.pdf", *copies(key, "a.pdf", PDF, [ANN]))
    alone, (original,) = detect(text, key).log10_p, key.originals.ids()
    # No test of n signs can give less than 2^-n.
    assert -len(ESSAY.split()) * np.log10(2) < alone < -80
    for number in range(99):
        key.originals.issue(original, f"{number:04x}")
    assert detect(text, key).log10_p == pytest.approx(alone + 2)


def test_recipients_who_mix_their_copies_are_named_and_nobody_else(key):
    data, rng = pdf_of(LINES, textwrap.wrap(toy.text(None, 500), 80)), np.random.default_rng(0)
    file = movable("a.pdf", data)
    copies(key, "a.pdf", data, [ANN, BOB, EVE])
    words = np.arange(file.capacity)
    moves = 2 * codewords(key.keys[0], *key.originals.ids(), [ANN, BOB, EVE], words) - 1
    for number in range(500):
        key.originals.issue(*key.originals.ids(), f"{number:04x}")
    mixed = file.moved(np.choose(rng.integers(3, size=file.capacity), moves))
    assert named(text_in("a.pdf", mixed), key) == {ANN, BOB, EVE}


# Word files and web pages.


def word_file():
    document = docx.Document()
    document.add_heading("A heading stays as it is")
    for paragraph in PARAGRAPHS:
        first, rest = paragraph[:40], paragraph[40:]
        font = document.add_paragraph().add_run(first).font
        font.bold, font.size = True, Pt(12)
        document.paragraphs[-1].add_run(rest)
    document.save(file := io.BytesIO())
    return file.getvalue()


FLOWING = {
    "a.docx": word_file(),
    "a.html": "".join(f"<p>R&amp;D <b>says</b>\n  {it}</p>" for it in PARAGRAPHS).encode(),
}


@pytest.mark.parametrize("name", FLOWING)
def test_a_flowing_file_keeps_its_text_and_names_its_recipient(key, name):
    _, copy = copies(key, name, FLOWING[name])
    assert text_in(name, copy) == text_in(name, FLOWING[name])
    assert named(text_in(name, copy), key) == {BOB}
    found = detect(text_in(name, FLOWING[name]), key)
    assert (found.verdict, found.unread) == ("not_found", ())
    with pytest.raises(InputError, match="mark the unmarked original"):
        mark_document(key, name, copy, payload=ANN)


def test_a_word_file_keeps_its_formatting_in_the_order_of_the_schema(key):
    (copy,) = copies(key, "a.docx", FLOWING["a.docx"], [ANN])
    heading, first, *_ = docx.Document(io.BytesIO(copy)).paragraphs
    assert len(heading.runs) == 1
    assert "".join(run.text for run in first.runs if run.bold) == PARAGRAPHS[0][:40]
    orders = {tuple(it.tag.split("}")[1] for it in run._r.rPr) for run in first.runs if run.bold}
    assert orders == {("b", "sz"), ("b", "w", "sz")}


@pytest.mark.parametrize("name", FLOWING)
@pytest.mark.parametrize("scheme", ["invisible", "homoglyph", "unispach"])
def test_it_stacks_with_a_character_mark(key, name, scheme):
    keys = [toy.profile(scheme), key]
    text = text_in(name, mark_document(keys, name, FLOWING[name], payload=ANN))
    assert named(text, key) == named(str(text), keys) == {ANN}


def test_a_pdfs_characters_cannot_be_marked(key):
    with pytest.raises(InputError, match="cannot be edited"):
        mark_document([key, toy.profile("homoglyph")], "a.pdf", PDF, payload=ANN)
    assert not key.originals.ids()


@pytest.mark.skipif(not HAS_LIBREOFFICE, reason="needs LibreOffice")
def test_a_word_file_is_read_after_export_and_from_a_picture_of_that(key, monkeypatch):
    monkeypatch.setattr(office_printer, "libreoffice", lambda: HAS_LIBREOFFICE)
    pdf = office_printer.printed("a.docx", copies(key, "a.docx", FLOWING["a.docx"])[1])
    assert named(text_in("a.pdf", pdf), key) == named(seen(drawn(pdf)[150:450]), key) == {BOB}


def test_a_web_page_is_read_in_any_font_and_width_from_a_pdf_or_a_screenshot(key, monkeypatch):
    monkeypatch.setattr(ocr, "is_installed", lambda: True)
    spacing = movable("a.html", copies(key, "a.html", FLOWING["a.html"])[1]).spacing
    canvas, x, y = Canvas(file := io.BytesIO(), (460, 200)), 10, 185
    for word, gap in zip(spacing.words[:150], np.nan_to_num(spacing.gaps), strict=False):
        x, y = (10, y - 16) if x > 390 else (x, y)
        canvas.drawString(x, y, word)
        x += canvas.stringWidth(f"{word} ") + 12 * gap
    canvas.save()
    assert named(text_in("a.pdf", file.getvalue()), key) == {BOB}
    with ocr.only_if(False):
        assert named(seen(drawn(file.getvalue())), key) == {BOB}


def test_a_flex_container_keeps_its_text_as_one_item(key):
    page = f'<p style="display:flex">{ESSAY}<br>and <!-- a note -->so on</p>'.encode()
    (copy,) = copies(key, "a.html", page, [ANN])
    paragraph = lxml.html.fromstring(copy)
    assert len(paragraph) == 1 and not (paragraph.text or paragraph[0].tail)


def test_too_few_gaps_are_refused(key):
    with pytest.raises(CapacityError):
        mark_document(key, "a.html", f"<pre>{ESSAY}</pre><p>A few words</p>".encode())


# The keyring.


@pytest.fixture
def stored(keyring):
    key = keyring.create("memo", scheme="layout")
    return key, text_in("a.pdf", *copies(key, "a.pdf", PDF, [ANN]))


def test_the_keyring_shows_nothing_of_the_original(stored, keyring):
    (sealed,) = keyring.folder.glob("memo.originals/*/parts.sealed")
    with zipfile.ZipFile(sealed) as archive:
        parts = b"".join(map(archive.read, archive.namelist()))
    assert not any(it in parts for it in (b"NUMPY", b"IHDR", max(ESSAY.split(), key=len).encode()))
    assert sealed.stat().st_mode & 0o77 == 0
    damaged = bytearray(sealed.read_bytes())
    damaged[-400] ^= 1
    sealed.write_bytes(damaged)
    with pytest.raises(KeyringError, match="damaged"):
        detect(stored[1], keyring)


def test_an_export_says_what_it_lacks_until_it_is_brought_up_to_date(stored, keyring, tmp_path):
    key, anns = stored
    (bare := tmp_path / "bare").mkdir()
    shutil.copy(keyring.folder / "memo.json", bare)
    running = Detector(Keyring(bare))
    assert "matches no original" in running.detect(anns).unread[0]
    keyring.export("memo", bare)
    assert running.detect(anns).payload == ANN
    bobs = text_in("a.pdf", *copies(key, "a.pdf", PDF, [BOB]))
    assert "lacks the recipient" in running.detect(bobs).unread[0]
    keyring.export("memo", bare)
    assert pickle.loads(pickle.dumps(running)).detect(bobs).payload == BOB


def test_originals_are_part_of_their_key(stored, keyring, tmp_path):
    files = [it for it in (keyring.folder / "memo.originals").rglob("*") if it.is_file()]
    files.append(Path(shutil.copy(max(files), tmp_path / "notes.bin")))
    assert secret_files(files, Profile.create("other", scheme="homoglyph")) == set(files)
    (keyring.folder / "memo.json").unlink()
    with pytest.raises(KeyringError, match="belongs to no key"):
        keyring.names()


def test_the_command_line_needs_no_ocr(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(ocr, "is_installed", lambda: True)
    monkeypatch.setattr(ocr, "_engine", None)
    (original := tmp_path / "a.pdf").write_bytes(PDF)
    cli("keygen", "memo", "--scheme", "layout")
    assert int(cli("mark", "memo", original, "--capacity").out) == len(ESSAY.split())
    (names := tmp_path / "names.txt").write_text("Ann\nBob\nEve\n")
    assert cli("mark", "memo", original, "--for-each", names, "-o", tmp_path / "out").status == 0
    cv2.imwrite(tmp_path / "leak.png", crop(drawn((tmp_path / "out/a-Bob.pdf").read_bytes())))
    found = json.loads(cli("detect", tmp_path / "leak.png", "--json").out)
    assert (found["recipient"], found["unread"]) == ("Bob", [])


def test_a_stored_original_reads_stored_leaks_and_writes_what_it_wrote(tmp_path):
    """The golden files are stored data. If this fails, mend the code."""
    key = Keyring(shutil.copytree(GOLDEN / "keyring", tmp_path / "copy"))["golden"]
    for name in ("leak.jpg", "copy.pdf", "copy.docx"):
        assert named(text_in(name, (GOLDEN / name).read_bytes(), scans=True), key) == {"c0ffee"}
    (again,) = copies(key, "a.pdf", (GOLDEN / "original.pdf").read_bytes(), ["c0ffee"])
    assert origins(again) == pytest.approx(origins((GOLDEN / "copy.pdf").read_bytes()))
    assert len(key.originals.ids()) == 2
