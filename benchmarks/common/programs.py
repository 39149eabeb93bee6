"""Texts put through LibreOffice, Chromium, pandoc, Poppler and Tesseract.

A step takes a tuple of texts and gives a file for each. Steps are chained by passing one as
another's `source`. Their files are kept under runs/handlings.
"""

import hashlib
import os
import shutil
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass

from benchmarks.common.workspace import runs


@dataclass(frozen=True)
class Step:
    """`make(inputs, outputs)` writes a file for each text, or for each file of `source`."""

    name: str
    suffix: str
    make: object
    source: "Step | None" = None

    def lineage(self):
        return self.name, self.suffix, self.source and self.source.lineage()

    def files(self, texts):
        digest = hashlib.sha256(repr((self.lineage(), texts)).encode()).hexdigest()[:16]
        done = runs(f"handlings/{digest}/done")
        outputs = [done.with_name(f"{number}.{self.suffix}") for number in range(len(texts))]
        if not done.exists():
            self.make(self.source.files(texts) if self.source else texts, outputs)
            done.touch()
        return outputs


def _run(*command):
    # Tesseract's threads only slow it down on a few cores.
    environment = os.environ | {"OMP_THREAD_LIMIT": "1"}
    subprocess.run([*map(str, command)], check=True, capture_output=True, env=environment)


def written(name, suffix, convert, source=None):
    """`convert` makes bytes or text of a text, or of the path of a file of `source`."""

    def make(inputs, outputs):
        for data, output in zip(map(convert, inputs), outputs, strict=True):
            output.write_bytes(data.encode() if isinstance(data, str) else data)

    return Step(name, suffix, make, source)


def command(source, suffix, line):
    """One call for each file. In `line`, IN and OUT are the paths, and STEM is OUT's stem."""

    def make(inputs, outputs):
        for path, output in zip(inputs, outputs, strict=True):
            names = {"IN": path, "OUT": output, "STEM": output.with_suffix("")}
            _run(*(names.get(word, word) for word in line.split()))

    return Step(line, suffix, make, source)


def pandoc(source, suffix, options=""):
    return command(source, suffix, f"pandoc IN --standalone {options} -o OUT")


def libreoffice(source, target, *options):
    """`target` is a suffix, with a filter's name after a colon if it needs one."""

    def make(inputs, outputs):
        profile = f"-env:UserInstallation={runs('handlings/libreoffice').as_uri()}"
        conversion = "--convert-to", target, "--outdir", outputs[0].parent
        _run("soffice", profile, "--headless", *options, *conversion, *inputs)

    return Step(f"soffice {target} {options}", target.partition(":")[0], make, source)


@contextmanager
def _browser_page(**window):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        yield browser.new_page(**window)


def _chromium(name, source, suffix, take, css="", **window):
    def make(inputs, outputs):
        with _browser_page(**window) as page:
            for path, output in zip(inputs, outputs, strict=True):
                page.goto(path.as_uri())
                if css:
                    page.add_style_tag(content=css)
                data = take(page)
                output.write_bytes(data.encode() if isinstance(data, str) else data)

    return Step(f"chromium {name} {css} {window}", suffix, make, source)


def copied(source):
    """What selecting the whole page gives."""
    script = "getSelection().selectAllChildren(document.body), getSelection().toString()"
    return _chromium("copy", source, "txt", lambda page: page.evaluate(script))


def saved_page(source):
    return _chromium("save", source, "html", lambda page: page.content())


def archived_page(source):
    def take(page):
        return page.context.new_cdp_session(page).send("Page.captureSnapshot")["data"]

    return _chromium("archive", source, "mhtml", take)


def printed(source, css="", **options):
    return _chromium(f"print {options}", source, "pdf", lambda page: page.pdf(**options), css)


def screenshot(source, css="", *, width=800, scale=1, quality=None):
    """Of the whole page. `width` is in CSS pixels, and a `quality` makes it a JPEG."""
    kind = "jpeg" if quality else "png"

    def take(page):
        return page.screenshot(full_page=True, type=kind, quality=quality)

    window = {"viewport": {"width": width, "height": 300}, "device_scale_factor": scale}
    return _chromium(f"screenshot {quality}", source, kind, take, css, **window)
