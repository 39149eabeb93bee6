"""Screenshots and scans, read by the real OCR models. The pictures are small, to be quick."""

import io
import socket
from pathlib import Path

import matplotlib
import pytest
import toy
from PIL import Image, ImageDraw, ImageFont
from reportlab.lib.utils import ImageReader
from reportlab.pdfgen.canvas import Canvas

from countermark import detect_file
from countermark.errors import InputError
from countermark.files import images, ocr, pdf

FONT = ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), 16)
POST = "The harbour office opens at six, when\nthe first boats come in.\n\nBy noon it is quiet."


def pictured(text=POST, size=(380, 110), paper="white", ink="black"):
    image = Image.new("RGB", size, paper)
    ImageDraw.Draw(image).multiline_text((8, 8), text, ink, FONT, spacing=8)
    return image


def saved(image, kind="PNG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def read(image, kind="PNG", **options):
    content = images.read("a.png", saved(image, kind, **options))
    return content.text, content.unread


def test_a_screenshot_is_read_with_no_network(monkeypatch):
    ocr._engine.cache_clear()
    monkeypatch.setattr(socket, "getaddrinfo", None)
    assert read(pictured()) == (POST, ())


def test_a_dark_jpeg_is_read():
    assert read(pictured(paper="#15202b", ink="#e7e9ea"), "JPEG", quality=50) == (POST, ())


@pytest.mark.parametrize("degrees", [90, 180])
def test_a_turned_picture_is_read(degrees):
    assert read(pictured().rotate(degrees, expand=True)) == (POST, ())


def test_columns_are_read_one_after_the_other():
    left, right = (
        "The office opens at six,\nwhen the boats come in",
        "and the market is empty.\nBy noon it is quiet.",
    )
    image = pictured(left, (500, 64))
    image.paste(pictured(right, (250, 64)), (250, 0))
    assert read(image)[0] == f"{left}\n{right}"


def test_a_tall_picture_is_read_in_tiles_with_each_line_once(monkeypatch):
    monkeypatch.setattr(ocr, "_TILE_HEIGHT", 160)
    monkeypatch.setattr(ocr, "_OVERLAP", 60)
    monkeypatch.setattr(ocr, "_PAGE_HEIGHT", 100)
    text = "\n".join(f"boat number {number} came in" for number in range(12))
    assert read(pictured(text, (240, 300))) == (text, ())
    monkeypatch.setattr(ocr, "MOST_PAGES", 1)
    start, [unread] = read(pictured(text, (240, 300)))
    assert text.startswith(start) and "beyond the 1 pages" in unread


@pytest.mark.parametrize("size", [(1700, 2200), (2560, 1600), (4032, 3024), (1170, 2532)])
def test_no_tile_is_too_large_for_a_service_worker(monkeypatch, size):
    tiles = []
    monkeypatch.setattr(ocr, "_recognized", lambda tile: tiles.append(tile.size) or [])
    monkeypatch.setattr(ocr, "MOST_PAGES", 1 + (size[1] == 2532))
    assert read(Image.new("L", size), "BMP")[1] == ("the picture: OCR found no text in it",)
    assert len(tiles) > 1 and max(tiles) <= 2_000_000


def test_every_page_of_a_tiff_is_read():
    first, second = (pictured(it, (200, 40)) for it in ("The first sheet", "and another"))
    text, _ = read(first, "TIFF", save_all=True, append_images=[second])
    assert text == "The first sheet\nand another"


@pytest.mark.parametrize(
    "line",
    [
        "когда приходят первые лодки, а рынок ещё пуст.",
        "Το γραφείο του λιμανιού ανοίγει στις έξι",
        "يفتح مكتب الميناء في الساعة السادسة صباحا كل يوم",
    ],
)
def test_lines_in_a_script_that_the_model_lacks_are_listed(line):
    found = read(pictured(f"Posted at noon\n\n{line}", (500, 90)))
    assert found == ("Posted at noon", ("the picture: some lines are not legible to OCR",))


@pytest.mark.parametrize("size", [(1, 1), (3000, 1), (200, 100)])
def test_a_picture_without_text_gets_no_verdict(tmp_path, size):
    (path := tmp_path / "a.png").write_bytes(saved(Image.new("L", size, 200)))
    with pytest.raises(InputError, match="OCR found no text"):
        detect_file(path, toy.profile())


def test_without_the_extra_a_picture_says_what_to_install(tmp_path, without_ocr):
    (path := tmp_path / "a.png").write_bytes(saved(pictured()))
    with pytest.raises(InputError, match=r"countermark\[ocr\]"):
        detect_file(path, toy.profile())


@pytest.mark.parametrize("side", [10_000, 20_000])
def test_a_huge_picture_is_refused_unopened(side):
    header = saved(Image.new("L", (1, 1)), "BMP")
    with pytest.raises(InputError, match="pixels at most"):
        images.read("a.bmp", header[:18] + 2 * side.to_bytes(4, "little") + header[26:])


def test_a_pdf_gives_its_text_once_and_then_its_pictures(monkeypatch):
    monkeypatch.setattr(pdf, "_OCR_SIDE", 500)
    canvas = Canvas(file := io.BytesIO(), (400, 200))
    canvas.drawString(20, 170, "Someone posted this:")
    canvas.drawImage(ImageReader(pictured()), 10, 10, 380, 110)
    canvas.save()
    content = pdf.read("a.pdf", file.getvalue())
    assert (content.text, content.unread) == (f"Someone posted this:\n\n{POST}", ())
