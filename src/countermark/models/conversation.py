"""The chat format of OpenAI and transformers: prompts going to a model, and answers coming back."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from countermark.errors import InputError

# Each message has a "role" and a "content".
Messages = list[dict[str, str]]
Prompt = str | Messages

ROLES = ("system", "user", "assistant")


# Called with new replies, by prompt, as soon as they exist, so that they can be saved.
OnReplies = Callable[[Mapping[str, list[str]]], None]

OUT_OF_TOKENS = "ran out of tokens while reasoning"

_TAG = r"(?:think|thinking|thought|reasoning)"
# Some chat templates put the opening tag in the prompt, so a reply may have only the closing one.
_REASONING = re.compile(
    rf"(?si)\s*[<\[]{_TAG}[>\]].*?(?:[<\[]/{_TAG}[>\]]\s*|\Z)|(?:(?!<think>).)*?</think>\s*"
)


def _text(content: Any) -> str:
    """A message's content as one string. It may be given as a string or as a list of parts."""
    texts = []
    for part in content if isinstance(content, list) else [content]:
        match part:
            case str(text) | {"type": "text", "text": str(text)}:
                texts.append(text)
            case _:
                raise InputError("a message's content must be text")
    return "\n".join(texts)


def _message(message: Any) -> dict[str, str]:
    if not isinstance(message, dict) or message.get("role") not in ROLES:
        raise InputError(f'each message needs a "role", which is one of {", ".join(ROLES)}')
    for name, value in message.items():
        if name not in ("role", "content") and value is not None:
            raise InputError(f"a message's {name!r} cannot be given to the model")
    return {"role": message["role"], "content": _text(message.get("content"))}


def checked_messages(messages: Any) -> Messages:
    """Validate a conversation that a model is to answer, and make each content one string."""
    if not isinstance(messages, list) or not messages:
        raise InputError("a prompt is a text, or a list of messages")
    checked = list(map(_message, messages))
    if checked[-1]["role"] != "user":
        raise InputError("the last message must be the user's, for the model to answer")
    return checked


def messages_of(prompt: Prompt) -> Messages:
    """A prompt as validated messages. A plain text becomes one message from the user."""
    if isinstance(prompt, str):
        return [{"role": "user", "content": prompt}]
    return checked_messages(prompt)


def transcript(prompt: Prompt) -> str:
    """A prompt as plain text, with each message's role in front of it."""
    if isinstance(prompt, str):
        return prompt
    return "\n\n".join(f"{message['role']}: {message['content']}" for message in prompt)


@dataclass(frozen=True)
class Completion:
    """A model's reply to one prompt, without its end token.

    `log_probabilities` are the unmarked model's at temperature 1, if they were asked for.
    `discarded` counts the further tokens that were drawn in drafts and thrown away.
    """

    text: str
    tokens: list[int]
    log_probabilities: list[float]
    discarded: int = 0


class CompletionClient(Protocol):
    """A model that can be asked for text. If `chat` is false, it continues each prompt."""

    chat: bool

    def sample(
        self,
        counts: Mapping[str, int],
        *,
        max_tokens: int,
        temperature: float,
        on_replies: OnReplies | None = None,
    ) -> dict[str, list[str]]:
        """`counts[prompt]` independent replies to each prompt, also sent to `on_replies`."""

    def ask(
        self,
        prompts: Sequence[str],
        *,
        max_tokens: int,
        temperature: float,
        on_replies: OnReplies | None = None,
    ) -> list[str]:
        """One reply to each prompt."""
        replies = self.sample(
            Counter(prompts), max_tokens=max_tokens, temperature=temperature, on_replies=on_replies
        )
        return [replies[prompt].pop() for prompt in prompts]


class Answer(NamedTuple):
    """The text of one choice of a completion, without the model's reasoning.

    `why_empty` completes the sentence "the reply ...", for when there is no text. `cut_short` says
    that the token limit ended the reply, and that reasoning had used some of that limit. `ends`
    says that the model ended the reply itself.
    """

    text: str
    why_empty: str = "was empty"
    cut_short: bool = False
    ends: bool = False


def without_reasoning(reply: str) -> str:
    """The reply less a leading block such as <think>...</think>. An unclosed one leaves nothing."""
    found = _REASONING.match(reply)
    return reply[found.end() :] if found else reply


def _answer_text(content: Any) -> str:
    """The text in a reply's content, which is a string, null, or a list of typed chunks."""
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
        text = without_reasoning(whole := _answer_text(content))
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
            answers.append(Answer(text, ends=ending == "stop"))
    return answers
