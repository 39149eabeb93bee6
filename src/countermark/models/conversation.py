"""A prompt: one text, or a conversation in the chat format of OpenAI and transformers."""

from typing import Any

from countermark.errors import CountermarkError

# Each message has a "role" and a "content".
Messages = list[dict[str, str]]
Prompt = str | Messages

ROLES = ("system", "user", "assistant")


def _text(content: Any) -> str:
    """A content is a string, or a list of parts."""
    texts = []
    for part in content if isinstance(content, list) else [content]:
        match part:
            case str(text) | {"type": "text", "text": str(text)}:
                texts.append(text)
            case _:
                raise CountermarkError("a message's content must be text")
    return "\n".join(texts)


def _message(message: Any) -> dict[str, str]:
    if not isinstance(message, dict) or message.get("role") not in ROLES:
        raise CountermarkError(f'each message needs a "role", which is one of {", ".join(ROLES)}')
    for name, value in message.items():
        if name not in ("role", "content") and value is not None:
            raise CountermarkError(f"a message's {name!r} cannot be given to the model")
    return {"role": message["role"], "content": _text(message.get("content"))}


def checked_messages(messages: Any) -> Messages:
    """A conversation that a model can answer, with each content as one string."""
    if not isinstance(messages, list) or not messages:
        raise CountermarkError("a prompt is a text, or a list of messages")
    checked = list(map(_message, messages))
    if checked[-1]["role"] != "user":
        raise CountermarkError("the last message must be the user's, for the model to answer")
    return checked


def messages_of(prompt: Prompt) -> Messages:
    """A text is one message from the user."""
    if isinstance(prompt, str):
        return [{"role": "user", "content": prompt}]
    return checked_messages(prompt)


def transcript(prompt: Prompt) -> str:
    """The prompt as a reader is shown it."""
    if isinstance(prompt, str):
        return prompt
    return "\n\n".join(f"{message['role']}: {message['content']}" for message in prompt)
