"""What happens to marked text before it is read: edits, wrapping and retyping."""

import re
import textwrap
import unicodedata

from countermark.schemes.format.homoglyph import restore


def excerpt(text, length, rng):
    start = rng.randrange(len(text) - length + 1)
    return text[start : start + length]


def type_edits(text, share, rng):
    """Delete, insert or replace that share of the words. New words are typed in plain letters."""
    words = re.findall(r"(\S+)(\s*)", text)
    plain = restore(text).split()
    for index in sorted(rng.sample(range(len(words)), round(share * len(words))), reverse=True):
        word, space = words[index]
        new = rng.choice(plain)
        words[index : index + 1] = rng.choice([[], [(new, " "), (word, space)], [(new, space)]])
    return "".join(word + space for word, space in words)


def wrap(text, **options):
    return "\n\n".join(textwrap.fill(it, 72, **options) for it in text.split("\n\n"))


def collapse(text):
    return " ".join(text.split())


def retype(text):
    """Keep only what a person sees: plain letters, spaces and quotes, with new line breaks."""
    quotes = {0x2018: "'", 0x2019: "'", 0x201C: '"', 0x201D: '"'}
    plain = unicodedata.normalize("NFKC", restore(text)).translate(quotes)
    return wrap("\n\n".join(map(collapse, plain.split("\n\n"))), break_on_hyphens=False)
