"""Screenshots of the web page on a real model's text, into runs/service/."""

import shutil
from dataclasses import replace
from pathlib import Path

from playwright.sync_api import sync_playwright
from running_service import running
from shared_runs import KEYS, PAYLOAD, replies

from countermark import detect

UNMARKED = "Here is the draft that came in this morning. Can you check it before we print it?"
SCREENS = {
    "desktop": {"viewport": {"width": 1100, "height": 700}},
    "phone": {"viewport": {"width": 375, "height": 667}, "is_mobile": True},
    "phone-dark": {"viewport": {"width": 375, "height": 667}, "color_scheme": "dark"},
}

key = KEYS["gumbel"].with_payload_bits(32)
steered = replies("payload-steered", key, prompts=slice(200), within=200, payload=PAYLOAD)
marked = next(reply.text for reply in steered if detect(reply.text, key).payload)
texts = {"marked": marked, "unmarked": UNMARKED}
Path("runs/service").mkdir(exist_ok=True)

with running([replace(key, name="news")], "--workers", "1") as service, sync_playwright() as driver:
    browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
    token = service.tokens.add("newsroom", "trusted")
    for screen, options in SCREENS.items():
        page = browser.new_page(**options)
        page.goto(f"{service.url}/#token={token}")
        page.screenshot(path=f"runs/service/{screen}-empty.png")
        for name, text in texts.items():
            page.get_by_label("Text to check").fill(text)
            page.get_by_role("button", name="Check text").click()
            page.locator("#result").wait_for()
            page.get_by_label("Text to check").evaluate("box => box.scrollTo(0, 0)")
            page.screenshot(path=f"runs/service/{screen}-{name}.png", full_page=True)
