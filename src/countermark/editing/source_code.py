"""Tells prose from source code, data and settings, which a mark would damage."""

import ast
import re
import warnings
from collections import Counter
from pathlib import PurePath

from countermark.errors import CountermarkError, InputError
from countermark.files.formats import MARKDOWN, PLAIN, RST, TEX, format_named, suffix_of

# There is no end to the suffixes of code, so those of prose are listed.
_PROSE = [suffix for format in PLAIN for suffix in format.suffixes]
# The end of "Report 1.2 final" is no suffix.
_SUFFIX = re.compile(r"\.\d?[a-z][\w+-]*")
# Nor is that of "Letter to J.Smith" or "report.v2". A few real suffixes have a capital.
_END_OF_TITLE = re.compile(
    r"\.(?:(?!R(?:d|md|nw|proj)$|\w+file$)[A-Z][a-z][a-z-]*|(?i:(?:v|rev)\d+|draft\d*|final))"
)
_CODE_NAME = re.compile(
    r"""\.[^.]+ | BUILD | WORKSPACE | Kconfig | config | crontab
    | (?i:(?:(?:gnu)?make|docker|container|gem|rake|pod|pip|proc|just|jenkins|vagrant|caddy)file)
    | (?i:(?:cmakelists|robots|meson_options)\.txt)""",
    re.VERBOSE,
)

_FENCED = re.compile(r"^(```|~~~).*?(?:^\1|\Z)", re.MULTILINE | re.DOTALL)
_BLOCK_COMMENT = re.compile(
    r"^[ \t]*/\*.*?(?:\*/|\Z)|^=(?:head\d|pod)\b.*?(?:^=cut|\Z)", re.M | re.S
)
# A line behind "#" or "--" may be a heading, a signature or a comment, so it is not counted.
_LINE = re.compile(r"^(?![ \t]*(?:#|--[ ]))[ \t]*\S.*", re.MULTILINE)
_RUNNING_WORDS = re.compile(r"(?:\b[^\W\d_]++[,.;:?!]? ){7}[^\W\d_]")
# A key that opens several lines names a speaker: settings do not repeat theirs.
_SPEAKER = re.compile(r"[\w.-]+:(?= )")
# Lines of prose that are shaped like code: an address, a label and a closing placeholder.
_PROSE_LINE = re.compile(
    r"<(?:\w+:|[\w.+-]+@)[^\s<>]*[./][^\s<>]*>|\[\w+(?: \w+)+\]|[\w ,]*\{+\w+\}+"
)
_CODE_LINE = re.compile(
    r"""(?:[\w$.\[\]-]+[ ]){0,3}[\w$.\[\]-]+[ ]?(?:[:+?]?=|<-)   # an assignment
    | (?:-[ ])?[a-z_][\w.-]*:(?:\s|$) | "[^"]*":                 # a key
    | [\w.]+\( | \[[\w. "-]+\]$ | </?[a-zA-Z?][^>]*>$            # a call, a section, a tag
    | // | /\* | \(def | (?:end|fi|done|esac)$
    | (?:import|package|using|use|require)[ ]\S+$ | from[ ]\S+[ ]import[ ]
    | (?:def|fn|func|function|class|module|sub)[ ][\w.]+(?:$|[ ]?[(:<{])
    | (?:SELECT|INSERT|UPDATE|CREATE|ALTER|FROM|WHERE|RUN|COPY)[ ]
    | [\w-]+:[^:;]+;$ | .*(?:[{}]|[)\]}"'\d];)$ | (?=.*;$).*[=$_]""",
    re.VERBOSE,
)
# Markup in which a mark's editor would see words, since it knows only Markdown's blocks.
_MARKUP = {
    TEX: re.compile(
        r"""\\begin\{((?:verbatim|lstlisting|minted|tikzpicture|(?:display)?math|equation|eqnarray
            |(?:fl)?align(?:at)?|gather|multline|algorithmic)\*?)\}.*?(?:\\end\{\1\}|\Z)
        | \\verb\*?(\S)[^\n]*?\2 | \\\([^\n]*?\\\) | \\[A-Za-z]+""",
        re.VERBOSE | re.DOTALL,
    ),
    RST: re.compile(
        r"""(?:^[ \t]*\.\.[ ].* | ::\r?$) (?:\n[ \t].*|\n\r?$)*   # a directive or literal block
        | :[\w-]+: | \|[^|\s]+\| | \b\w+_\b                      # a role, substitution or link""",
        re.VERBOSE | re.MULTILINE,
    ),
}
# The share is of characters, since a paragraph may be one line.
_FEWEST_CODE_LINES, _CODE_SHARE = 2, 1 / 4
_OPENING = 200_000


def is_program(text: str) -> bool:
    """Whether it is beyond doubt a script or a Python module, though its docstrings be prose."""
    if (text := text.removeprefix("\ufeff")).startswith(("#!/", "#! /", "<?php")):
        return True
    try:
        with warnings.catch_warnings(action="ignore"):
            statements = ast.parse(text).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    return any(not isinstance(it, ast.Expr) for it in statements)


def looks_like_code(text: str) -> bool:
    if text.startswith("<?xml") or is_program(text):
        return True
    lines = _LINE.findall(_BLOCK_COMMENT.sub("/*", _FENCED.sub("", text)))
    keys = Counter(key[0] for key in map(_SPEAKER.match, lines) if key)
    speakers = tuple(key for key, count in keys.items() if count > 1)
    code, prose = [], 0
    for line in lines:
        is_turn, line = line.startswith(speakers), line.strip()
        if is_turn or _PROSE_LINE.fullmatch(line) or not _CODE_LINE.match(line):
            prose += len(line)
        elif not _RUNNING_WORDS.search(line):
            # With running words it may be a sentence, a comment or a string: it is not counted.
            code.append(len(line))
    return len(code) >= _FEWEST_CODE_LINES and sum(code) >= _CODE_SHARE * (sum(code) + prose)


def check_is_prose(name: str, text: str) -> None:
    """For a plain file. Its name decides, and its opening too unless it is Markdown."""
    suffix, path = suffix_of(name), PurePath(name)
    has_suffix = _SUFFIX.fullmatch(suffix) and not _END_OF_TITLE.fullmatch(path.suffix)
    if (has_suffix and suffix not in _PROSE) or _CODE_NAME.fullmatch(path.name):
        raise CountermarkError(
            f"{name} is named like code, data or settings, which a mark would damage: "
            "if it is prose, name it .txt or .md"
        )
    if format_named(name) not in (MARKDOWN, *_MARKUP) and looks_like_code(
        text[:_OPENING].removeprefix("\ufeff")
    ):
        raise CountermarkError(
            f"{name} looks like code, data or settings, which a mark would damage: "
            "if it is prose, name it .md and fence any code in it"
        )


def check_markup_is_kept(name: str, text: str, marked: str) -> None:
    """Refuse a TeX or reStructuredText file whose code, formulas or directives were changed."""
    if not (markup := _MARKUP.get(format_named(name))):
        return
    kept = Counter(found[0] for found in markup.finditer(marked))
    for found in markup.finditer(text):
        kept[found[0]] -= 1
        if kept[found[0]] < 0:
            line = text.count("\n", 0, found.start()) + 1
            raise InputError(
                f"{name}, line {line}: the mark would change this markup: "
                "mark the prose in a file of its own"
            )
