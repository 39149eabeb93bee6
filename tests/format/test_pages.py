import io
import math
import random
from functools import cache

import numpy as np
import pypdfium2
import pytest
import toy
from format.covers import ALICE, BOB, KEY, PROSE, long_prose, payloads
from PIL import Image

from countermark import CapacityError, CountermarkError, Detector, detect, mark, mark_document, scan
from countermark.files import images
from countermark.files.documents import text_in
from countermark.schemes.format.pages.shifts import LineShift, WordShift
from countermark.schemes.format.pages.typesetting import laid_out, pdf_of
from countermark.text.frozen import grid

SCHEMES = {"line-shift": LineShift(), "one-bit": LineShift(bits=1), "word-shift": WordShift()}
COVER = "\n\n".join(long_prose(1300, seed) for seed in range(6))

pytestmark = pytest.mark.usefixtures("without_ocr")
each_scheme = pytest.mark.parametrize("scheme", SCHEMES.values(), ids=SCHEMES)


@cache
def marked(scheme, payload=BOB):
    return scheme.typeset(KEY, COVER, payload)


def drawn(pdf, page=0, dpi=150):
    with pypdfium2.PdfDocument(pdf) as document:
        return document[page].render(dpi / 72 - 1e-6, grayscale=True).to_pil().copy()


def saved(image, kind="PNG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def seen(image, kind="BMP", **options):
    return text_in(f"page.{kind}", saved(image, kind, **options), scans=True)


def noisy(image, deviation=10):
    grain = np.random.default_rng(0).normal(0, deviation, image.size[::-1])
    return Image.fromarray(np.clip(20 + 0.85 * np.asarray(image) + grain, 0, 255).astype(np.uint8))


@pytest.mark.parametrize("name", ["line-shift", "word-shift"])
def test_a_pdf_gives_its_payload_and_keeps_its_words(name):
    text = text_in("a.pdf", marked(SCHEMES[name], ALICE))
    (finding,) = SCHEMES[name].read(KEY, text)
    assert (finding.payload, finding.start, finding.end) == (ALICE, 0, len(text))
    assert text.split() == COVER.split()


@pytest.mark.parametrize("name", ["line-shift", "word-shift"])
@pytest.mark.parametrize(("page", "degrees", "corners"), [(0, 1.3, 255), (1, -3, 0)])
def test_any_one_page_is_read_at_150_dpi_with_noise_and_skew(name, page, degrees, corners):
    image = drawn(marked(SCHEMES[name]), page)
    image = image.rotate(degrees, Image.Resampling.BILINEAR, expand=True, fillcolor=corners)
    assert payloads(SCHEMES[name], seen(noisy(image))) == [BOB]


def test_lines_that_were_rounded_to_other_pixels_give_every_bit():
    scheme = SCHEMES["line-shift"]
    at_150, at_200 = (scheme.read(KEY, seen(drawn(marked(scheme), dpi=it))) for it in (150, 200))
    assert at_200 == at_150 != []


def test_one_bit_a_line_survives_a_coarse_screenshot():
    scheme = SCHEMES["one-bit"]
    (finding,) = scheme.read(KEY, seen(drawn(marked(scheme, None), dpi=96)))
    assert finding.log_p < math.log(1e-8)


def test_pictures_are_read_however_they_were_saved():
    scheme = SCHEMES["word-shift"]
    page = drawn(marked(scheme))
    ink = Image.merge("LA", (Image.new("L", page.size), page.point(lambda shade: 255 - shade)))
    sideways = Image.Exif()
    sideways[0x0112] = 6
    scans = [
        seen(ink, "PNG", compress_level=1),
        seen(Image.fromarray(np.asarray(page).astype(np.uint16) * 257), "TIFF"),
        seen(page.rotate(90, expand=True).convert("RGB"), "JPEG", exif=sideways),
        seen(drawn(marked(scheme), dpi=300).point(lambda shade: 255 * (shade > 140), "1"), "TIFF"),
        seen(page, "PDF", resolution=150),
    ]
    assert [payloads(scheme, it) for it in scans] == [[BOB]] * len(scans)


@each_scheme
def test_other_keys_and_unmarked_pages_keep_to_their_p_value(scheme):
    rng = random.Random(0)
    for pdf in (scheme.typeset(KEY, COVER[:3500], None), pdf_of(laid_out(COVER[:3500]))):
        text = text_in("a.pdf", pdf)
        findings = [it for _ in range(2) for it in scheme.read(rng.randbytes(32), text)]
        assert all(finding.log_p > math.log(1e-3) for finding in findings)


@each_scheme
def test_the_shortest_cover_is_readable_and_one_word_less_is_refused(scheme):
    words = COVER.split()
    enough = next(n for n in range(40, 999) if scheme.capacity(" ".join(words[:n])) >= 28)
    short = " ".join(words[: enough - 1])
    with pytest.raises(CapacityError) as refusal:
        scheme.typeset(KEY, short, None)
    assert (refusal.value.needed, refusal.value.available) == (28, scheme.capacity(short))
    text = text_in("a.pdf", scheme.typeset(KEY, " ".join(words[:enough]), None))
    assert scheme.read(KEY, text)[0].log_p < math.log(3e-6)


def test_odd_text_stays_on_the_page_and_missing_letters_are_refused():
    text = f"\ufeff# Łódź, Ελλάδα, Москва\r\n\r\n\r\n- one\r\n- two\n{' ' * 200}{'w' * 300} {PROSE}"
    rows = [row for page in laid_out(text) for row in page]
    assert [row.number for row in rows[:4]] == [0, 2, 3, 4]
    assert "".join(word.text for row in rows for word in row.words) == "".join(text[1:].split())
    assert max(row.lefts[-1] + row.words[-1].width for row in rows) < grid.WIDTH - grid.MARGIN + 0.1
    address = "https://example.com/" + "long/" * 14
    assert [word.text for row in laid_out(address)[0] for word in row.words] == [address]
    for foreign in ("水", "שלום", "\x1b"):
        with pytest.raises(CountermarkError, match=f"U\\+{ord(foreign[0]):04X}"):
            laid_out(f"{PROSE} {foreign}")


def test_pictures_without_lines_hold_nothing():
    grain = np.random.default_rng(0).integers(0, 256, (300, 200), np.uint8)
    images = [Image.new("L", size, shade) for size in ((1, 1), (90, 3)) for shade in (0, 255)]
    for image in (*images, Image.fromarray(grain), Image.linear_gradient("L")):
        for name in ("line-shift", "word-shift"):
            assert detect(seen(image), toy.profile(name)).verdict == "too_short"


def test_the_command_line_marks_to_a_pdf_and_reads_a_scan(cli, keyring, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    keyring.add(toy.profile("word-shift"))
    keyring.add(toy.profile("homoglyph"))
    (tmp_path / "in.md").write_text(COVER[:2000])
    call = "mark", "word-shift-0", "in.md", "--payload", "c0de", "-o"
    assert "is a .pdf file" in cli(*call, "out.md").err
    assert cli(*call, "out.pdf").status == 0
    drawn((tmp_path / "out.pdf").read_bytes()).save("page.png")
    (tmp_path / "cut.png").write_bytes((tmp_path / "page.png").read_bytes()[:5000])
    result = cli("detect", "cut.png", "out.pdf", "page.png", "--json")
    assert [row["payload"] for row in toy.json_lines(result.out)] == ["c0de", "c0de"]
    assert (result.status, "cut.png is damaged" in result.err) == (2, True)
    assert "countermark[ocr]" in cli("detect", "page.png", "--key", "homoglyph-0").err

    scan(["cut.png", "page.png"], "rows.jsonl", Detector(keyring), workers=1)
    rows = toy.json_lines((tmp_path / "rows.jsonl").read_text())
    assert [row["verdict"] for row in rows] == [None, "marked"]

    keyring.add(toy.profile("word-shift", 1))
    assert "Only the layout" in cli("detect", "page.png", "--key", "word-shift-1").out
    monkeypatch.setattr(images, "MOST_PIXELS", 1000)
    assert "1,000 pixels at most" in cli("detect", "page.png").err


def test_a_page_key_takes_only_a_text_s_source():
    key = toy.profile("line-shift")
    with pytest.raises(CountermarkError, match="makes a PDF"):
        mark(key, COVER)
    with pytest.raises(CountermarkError, match="cannot be edited"):
        mark_document(key, "a.pdf", marked(SCHEMES["line-shift"]))
