"""The default mark, `words`, beside `gumbel`: how often it is found, as written and as passed on.

A cell gives the share found over five keys, and in brackets that under the worst of them.
"""

import shutil
from random import Random
from statistics import fmean

from markdown_it import MarkdownIt

from benchmarks.common.benchmark import benchmark
from benchmarks.common.cells import share
from benchmarks.common.corpora import corpus
from benchmarks.common.keys import SMALL
from benchmarks.generated.five_keys import SCHEMES, detections, opening, replies, with_worst_key
from countermark.engines.sampling import Sampling
from countermark.evaluation.edits import EDITS
from countermark.evaluation.intervals import mean
from countermark.generation.prompts import bundled_prompts

USERS_DEFAULT = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
DEADLINE = 50
TRUNCATED = Sampling(DEADLINE, top_k=40, top_p=0.95)
AS_A_LIST = " Use a Markdown list, and start each item with words in **bold**."
COLUMNS = {
    "found": "Text | `words` | `gumbel`",
    "nll": "NLL at 50 tokens | Unmarked | `words` | `gumbel`",
    "rendered": "Posts with lists and bold | Mark | As written | Copied from Chromium | Lower case",
}


def _reaching(written, length):
    return [reply for reply in written if len(reply["tokens"]) >= length]


def _found(scheme, written, length, change=lambda text: text, test=lambda it: it.marked):
    written = _reaching(written, length)
    found = detections(scheme, written, [change(opening(it, length)) for it in written])
    return with_worst_key(written, list(map(test, found)))


def _edited(scheme, written, edit):
    """Each reply is edited in four ways."""
    rng, human = Random(0), corpus("manual, typeset")
    return _found(scheme, written * 4, 200, lambda text: EDITS[edit](text, rng, human))


def _nll(written):
    values = [-fmean(it["log_probabilities"][:DEADLINE]) for it in _reaching(written, DEADLINE)]
    estimate = mean(values)
    return f"{estimate.value:.2f} ± {estimate.high - estimate.value:.2f}" if estimate else ""


def _in_three_attempts(model, scheme, prompts, first):
    """As `generate` does it: a reply that is not found is written again, twice at most."""
    written = list(first)
    for attempt in (2, 3):
        found = detections(scheme, written, [it["text"] for it in written])
        if missed := [row for row, it in enumerate(found) if not it.marked]:
            own = {"within": DEADLINE, "keys": [written[row]["key"] for row in missed]}
            asked = [prompts[row] for row in missed]
            again = replies(f"attempt-{attempt}", model, scheme, asked, TRUNCATED, **own)
            for row, reply in zip(missed, again, strict=True):
                written[row] = reply
    return _found(scheme, written, DEADLINE)


def _column(model, scheme, prompts):
    """One scheme's shares found and its NLLs, each by its row's label."""
    plain = replies("plain", model, scheme, prompts, Sampling(200))
    steered = replies("plain", model, scheme, prompts, Sampling(DEADLINE), within=DEADLINE)
    truncated = replies("truncated", model, scheme, prompts, TRUNCATED, within=DEADLINE)
    found = {f"{length} tokens": _found(scheme, plain, length) for length in (50, 100, 200)}
    found["200 tokens, with the inner layer"] = _found(
        scheme, plain, 200, test=lambda it: it.marked and not it.inner_missing
    )
    for percent in ("10%", "30%"):
        label = f"200 tokens, {percent} of words edited"
        found[label] = _edited(scheme, plain, f"edit {percent} of words")
    found["`--within 50`, one attempt"] = _found(scheme, steered, DEADLINE)
    found["The same with top-k 40 and top-p 0.95"] = _found(scheme, truncated, DEADLINE)
    found["That in up to three attempts"] = _in_three_attempts(model, scheme, prompts, truncated)
    return found, {"Unsteered": _nll(plain), "`--within 50`": _nll(steered)}


def _copier(page):
    """Shows Markdown as a chat window would, copies it, and pastes it into a text box."""
    markdown = MarkdownIt("commonmark", {"html": False}).enable("table")

    def copied(text):
        page.set_content(markdown.render(text))
        page.keyboard.press("Control+A")
        page.keyboard.press("Control+C")
        page.set_content("<textarea></textarea>")
        page.locator("textarea").press("Control+V")
        return page.locator("textarea").input_value()

    return copied


def _rendered(model, prompts):
    from playwright.sync_api import sync_playwright

    prompts, rows = [prompt + AS_A_LIST for prompt in prompts], []
    written = {
        (within, scheme): replies("lists", model, scheme, prompts, Sampling(length), within=within)
        for within, length in ((None, 100), (DEADLINE, DEADLINE))
        for scheme in SCHEMES
    }
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        changes = str, _copier(browser.new_page()), str.lower
        for (within, scheme), own in written.items():
            length = within or 100
            styled = share(("**" in it["text"] for it in _reaching(own, length)), 0)
            label = f"{'`--within 50`' if within else '100 tokens'}, {styled} with bold"
            rows.append(
                [label, f"`{scheme}`", *(_found(scheme, own, length, it) for it in changes)]
            )
    return rows


def _compared(model, count, lists):
    prompts = bundled_prompts()[-count:]
    (found, nll), (other_found, other_nll) = (_column(model, it, prompts) for it in SCHEMES)
    unmarked = _nll(replies("plain", model, None, prompts, Sampling(DEADLINE)))
    return {
        "found": [[label, cell, other_found[label]] for label, cell in found.items()],
        "nll": [[label, unmarked, cell, other_nll[label]] for label, cell in nll.items()],
        "rendered": _rendered(model, bundled_prompts()[-count - lists : -count]),
    }


@benchmark(**COLUMNS, quick={"count": 3, "lists": 2})
def default_scheme(count=256, lists=100):
    """`words` and `gumbel` on the 135M model: short, edited, steered, rendered and lower-cased."""
    return _compared(SMALL, count, lists)


@benchmark(**COLUMNS, quick={"count": 1, "lists": 1, "model": SMALL})
def default_scheme_large(count=25, lists=10, model=USERS_DEFAULT):
    """The same on SmolLM2-1.7B-Instruct, which new keys are for by default."""
    return _compared(model, count, lists)
