import json
import shutil
from dataclasses import replace

import pytest
import toy
from playwright.sync_api import expect, sync_playwright

from countermark import detect, mark
from countermark.service.receipts import verify

MARKUP = '<img src=x onerror="window.ran=1"><script>window.ran=1</script>'
PATIENCE_MS = 60_000


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("google-chrome")
    if not path:
        pytest.skip("needs Chromium on the PATH")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, timeout=PATIENCE_MS)


@pytest.fixture
def page(browser, service):
    """A narrow phone. Nothing may be loaded from elsewhere, and no script may fail."""
    page, addresses, errors = browser.new_page(viewport={"width": 320, "height": 640}), [], []
    page.set_default_timeout(PATIENCE_MS)
    page.on("request", lambda request: addresses.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    yield page
    assert page.evaluate("document.documentElement.scrollWidth") <= 320
    assert page.evaluate("window.ran") is None
    page.close()
    assert not errors and all(address.startswith(service.url) for address in addresses)


def check(page, text):
    page.get_by_label("Text to check").fill(text)
    page.get_by_role("button", name="Check text").press("Enter")


def download(page, name):
    with page.expect_download() as started:
        page.get_by_role("link", name=name).click()
    return started.value.path().read_bytes()


def test_a_pasted_text_stays_text_and_gets_its_spans_and_a_receipt(page, service):
    # Each emoji is one code point, and two of JavaScript's units.
    text = f"{MARKUP} {'😀' * 50}{service.plain}{service.marked}{toy.text(None, seed=6)}"
    [span] = detect(text, service.keyring).spans
    page.goto(f"{service.url}/#token={service.trusted}")
    expect(page.get_by_label("Access token")).to_be_hidden()
    check(page, text)
    expect(page.get_by_role("heading", name="Watermark found")).to_be_focused()
    assert page.get_by_role("region", name="Where the mark is").text_content() == text
    assert page.locator("mark").text_content() == text[span.start : span.end] != text
    assert page.locator("mark .shade-2").count() > 10
    model, _, payload, _ = page.get_by_role("definition").all_text_contents()
    assert model == "toy" and payload.startswith("2a ")
    assert page.get_by_role("rowheader").all_text_contents() == ["outer", "inner"]
    files = (download(page, name) for name in ("receipt", "public key", "checked text"))
    assert verify(*files).verdict == "marked"

    page.get_by_label("Text to check").press("x")
    expect(page.locator("#result")).to_be_hidden()
    check(page, service.plain)
    expect(page.locator("#result")).to_contain_text("does not show that a person wrote it")
    expect(page.locator("#passages")).to_be_hidden()


def test_an_ordinary_caller_is_asked_for_a_token_and_sees_only_the_verdict(page, service):
    page.goto(service.url)
    page.get_by_label("Access token").fill("wrong.token")
    check(page, service.marked)
    expect(page.get_by_role("alert")).to_contain_text("unknown or revoked")
    page.get_by_label("Access token").fill(service.ordinary)
    check(page, service.marked)
    expect(page.get_by_role("heading", name="Watermark found")).to_be_visible()
    assert page.get_by_role("definition").count() == page.locator("mark").count() == 0
    assert page.evaluate("localStorage.length + sessionStorage.length") == 0


def test_files_are_dropped_or_chosen_and_names_stay_text(page, service):
    key = service.keyring.add(replace(toy.profile("kgw", 4), model=MARKUP))
    page.goto(service.url)
    page.get_by_label("Access token").fill(service.trusted)
    dropped = page.evaluate_handle(
        "([text, name]) => { const it = new DataTransfer(); "
        "it.items.add(new File([text], name)); return it }",
        [f"<p>{toy.text(key)}</p>", f"{MARKUP}.html"],
    )
    page.dispatch_event("textarea", "drop", {"dataTransfer": dropped})
    expect(page.get_by_role("heading", name="Watermark found")).to_be_visible()
    (service.keyring.folder / f"{key.name}.json").unlink()
    assert page.get_by_role("definition").all_text_contents()[:2] == [f"{MARKUP}.html", MARKUP]

    for content, cause in ((b"not a PDF", "damaged"), (bytes(300_001), "over the limit")):
        with page.expect_file_chooser() as chooser:
            page.get_by_role("button", name="Check a file").click()
        chooser.value.set_files({"name": "a.pdf", "mimeType": "application/pdf", "buffer": content})
        expect(page.get_by_role("alert")).to_contain_text(cause)
        expect(page.locator("#result")).to_be_hidden()


def test_a_table_shows_its_marked_rows_and_what_was_not_read(page, service):
    rows = [json.dumps({"id": MARKUP, "text": service.marked}), "{broken"]
    table = {"name": "a.jsonl", "mimeType": "text/plain", "buffer": "\n".join(rows).encode()}
    page.goto(f"{service.url}/#token={service.trusted}")
    page.locator("#file").set_input_files(table)
    expect(page.locator("#documents")).to_contain_text(f"record 1, {MARKUP}")
    expect(page.locator("#warnings")).to_contain_text("Not read: document.jsonl, line 2")


def test_a_recipient_s_name_is_shown_as_text(page, service):
    name = "<img src=x> & <b>Ann</b>"
    page.goto(service.url)
    page.get_by_label("Access token").fill(service.trusted)
    check(page, mark(service.keyring["homoglyph-2"], service.plain, recipient=name))
    expect(page.get_by_role("definition").filter(has_text=name)).to_have_count(1)
    assert page.locator("#result img, #result b").count() == 0
