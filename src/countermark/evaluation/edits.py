"""The random edits after which `eval --robustness` tests each reply again.

No command writes out an edited text. The names in `EDITS` are keys of `report.json`.
"""

import gzip
import json
import re
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.resources import files
from random import Random

from markdown_it import MarkdownIt

from countermark.errors import InputError
from countermark.files.documents import text_in
from countermark.text.tokenizer import Tokenizer

# Takes a text, a source of randomness and a long human text to borrow from.
Edit = Callable[[str, Random, str], str]

PARAPHRASE_PROMPT = "Rewrite this text in your own words. Keep its meaning and length.\n\n{text}"
PASTE_CHARACTERS = 4000
_CYRILLIC = dict(zip("aceopxy", "\u0430\u0441\u0435\u043e\u0440\u0445\u0443", strict=True))


@cache
def _synonyms() -> dict[str, list[str]]:
    packed = files("countermark.evaluation").joinpath("data/synonyms.json.gz").read_bytes()
    return dict(json.loads(gzip.decompress(packed)))


def _excerpt(human: str, length: int, rng: Random) -> str:
    start = rng.randrange(max(1, len(human) - length))
    return human[start : start + length]


def _edit_words(share: float, *operations: str) -> Edit:
    """An edit of exactly `share` of the words, each by one of `operations`.

    An edit by synonyms alone changes fewer words if too few have one.
    """

    def edit(text: str, rng: Random, human: str) -> str:
        # Each word takes the space before it, as tokens do.
        words = re.findall(r"\s*\S+", text)
        fillers = re.findall(r" [a-z]+\b", _excerpt(human, 5000, rng)) or [" the"]
        plain = [unicodedata.normalize("NFKC", word).strip() for word in words]
        places = [
            place
            for place in range(len(words))
            if operations != ("synonym",) or plain[place] in _synonyms()
        ]
        for place in rng.sample(places, min(len(places), round(share * len(words)))):
            match rng.choice(operations):
                case "delete":
                    words[place] = ""
                case "insert":
                    words[place] += rng.choice(fillers)
                case "replace":
                    words[place] = rng.choice(fillers)
                case "synonym":
                    space = words[place].removesuffix(words[place].lstrip())
                    words[place] = space + rng.choice(_synonyms()[plain[place]])
        return "".join(words)

    return edit


def edit_tokens(share: float, tokenizer: Tokenizer) -> Edit:
    """Delete, replace or add to exactly `share` of the tokens."""

    def edit(text: str, rng: Random, human: str) -> str:
        tokens = [[token] for token in tokenizer.encode(text).tolist()]
        fillers = tokenizer.encode(_excerpt(human, 5000, rng) or " the").tolist()
        for place in rng.sample(range(len(tokens)), round(share * len(tokens))):
            filler = [rng.choice(fillers)]
            tokens[place] = rng.choice(([], filler, tokens[place] + filler))
        return tokenizer.decode([token for some in tokens for token in some])

    return edit


def _crop(text: str, rng: Random, human: str) -> str:
    return _excerpt(text, len(text) // 2, rng)


def _paste(text: str, rng: Random, human: str) -> str:
    before, after = (_excerpt(human, PASTE_CHARACTERS, rng) for _ in range(2))
    return f"{before}\n\n{text}\n\n{after}"


def _homoglyphs(text: str, rng: Random, human: str) -> str:
    """Swap a fifth of the letters that have a Cyrillic homoglyph."""
    return "".join(_CYRILLIC.get(c, c) if rng.random() < 0.2 else c for c in text)


def _rendered(text: str, rng: Random, human: str) -> str:
    """What a reader would copy from a chat window that shows the text's Markdown."""
    page = MarkdownIt("commonmark", {"html": False}).enable("table").render(text)
    with suppress(InputError):
        return text_in("reply.html", f"<meta charset=utf-8>{page}".encode(errors="replace"))
    return ""


EDITS: dict[str, Edit] = {
    "delete 10% of words": _edit_words(0.1, "delete"),
    "insert 10% more words": _edit_words(0.1, "insert"),
    "synonyms for 10% of words": _edit_words(0.1, "synonym"),
    "edit 10% of words": _edit_words(0.1, "delete", "insert", "replace"),
    "edit 30% of words": _edit_words(0.3, "delete", "insert", "replace"),
    "crop to half": _crop,
    "paste into human text": _paste,
    # Homoglyphs. Stored reports and their readers know this edit by its plain name.
    "look-alike letters": _homoglyphs,
    "normalise to NFKC": lambda text, rng, human: unicodedata.normalize("NFKC", text),
    "normalise to NFD": lambda text, rng, human: unicodedata.normalize("NFD", text),
    "render the Markdown": _rendered,
    "lower the case": lambda text, rng, human: text.lower(),
}
