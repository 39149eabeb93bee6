"""The answer in a model's reply, without its reasoning."""

import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

# Called with new replies, by prompt, as soon as they exist, so that they can be saved.
OnReplies = Callable[[Mapping[str, list[str]]], None]

OUT_OF_TOKENS = "ran out of tokens while reasoning"

_TAG = r"(?:think|thinking|thought|reasoning)"
# Some chat templates put the opening tag in the prompt, so a reply may have only the closing one.
_REASONING = re.compile(
    rf"(?si)\s*[<\[]{_TAG}[>\]].*?(?:[<\[]/{_TAG}[>\]]\s*|\Z)|(?:(?!<think>).)*?</think>\s*"
)


class Answer(NamedTuple):
    """One choice of a completion. `lack` says why `text` is empty, if it is.

    It is `cut_short` if the token limit ended it and reasoning had used some of that limit.
    """

    text: str
    lack: str = "was empty"
    cut_short: bool = False


def without_reasoning(reply: str) -> str:
    """The reply less a leading block such as <think>...</think>. An unclosed one leaves nothing."""
    found = _REASONING.match(reply)
    return reply[found.end() :] if found else reply


def _text(content: Any) -> str:
    """Content is a string, null, or a list of chunks of which only the text ones are the answer."""
    if isinstance(content, list):
        return "".join(it["text"] for it in content if it.get("type", "text") == "text")
    if not isinstance(content, str | None):
        raise TypeError
    return content or ""


def answers_in(completion: Any, *, chat: bool) -> list[Answer]:
    """Read an OpenAI-compatible completion.

    Raises LookupError, TypeError or AttributeError if it has another shape.
    """
    details = (completion.get("usage") or {}).get("completion_tokens_details") or {}
    answers = []
    for choice in completion["choices"]:
        message = choice["message"] if chat else {"content": choice["text"]}
        content, ending = message.get("content"), choice.get("finish_reason")
        text = without_reasoning(whole := _text(content))
        reasoned = text != whole or (chat and not text.strip())
        reasoned |= isinstance(content, list) and any("thinking" in it for it in content)
        reasoned |= any(map(message.get, ("reasoning", "reasoning_content")))
        reasoned |= bool(details.get("reasoning_tokens"))
        if chat and not text.strip():
            text = ""
        if message.get("refusal") or ending == "content_filter":
            answers.append(Answer("", "was refused"))
        elif reasoned and ending == "length":
            answers.append(Answer(text, OUT_OF_TOKENS, cut_short=True))
        else:
            answers.append(Answer(text))
    return answers
