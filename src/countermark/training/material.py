"""The text that a student learns from: the user's, or what the model itself writes."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence

from countermark.engines.sampling import Sampling, row_seeds
from countermark.errors import CountermarkError
from countermark.generation.generator import BATCH_SIZE
from countermark.models.causal_lm import Completion, LanguageModel
from countermark.models.conversation import Prompt
from countermark.schemes.interfaces import Marker
from countermark.training.finetune import Block, token_blocks

# More than any usual text has, so that cutting by characters leaves enough tokens.
CHARACTERS_A_TOKEN = 16

OnCount = Callable[[int, int], None]


def replies(
    model: LanguageModel,
    prompts: Sequence[Prompt],
    numbers: Sequence[int],
    sampling: Sampling,
    seed: int,
    marker: Marker | None = None,
) -> Iterator[tuple[str, Completion]]:
    """For each number, a prompt in rotation and its reply."""
    for first in range(0, len(numbers), BATCH_SIZE):
        batch = numbers[first : first + BATCH_SIZE]
        asked = [prompts[number % len(prompts)] for number in batch]
        made = model.complete(asked, sampling, row_seeds(seed, batch), marker=marker)
        yield from zip(asked, made, strict=True)


def own_blocks(
    model: LanguageModel,
    prompts: Sequence[Prompt],
    tokens: int,
    sampling: Sampling,
    seed: int,
    marker: Marker | None,
    on_tokens: OnCount,
) -> list[Block]:
    """Whole exchanges, so that a chat model keeps its format and still ends its turn."""
    blocks: list[Block] = []
    written = 0
    while written < tokens:
        usual = written / len(blocks) if blocks else sampling.max_tokens
        wanted = min(BATCH_SIZE, math.ceil((tokens - written) / usual))
        numbers = range(len(blocks), len(blocks) + wanted)
        for prompt, reply in replies(model, prompts, numbers, sampling, seed, marker):
            end = model.end_tokens[-1:] if len(reply.tokens) < sampling.max_tokens else []
            blocks.append(model.encode_prompt(prompt) + reply.tokens + end)
            written += len(reply.tokens) + len(end)
        on_tokens(min(written, tokens), tokens)
    return blocks


def given_blocks(model: LanguageModel, texts: Iterable[str], tokens: int, size: int) -> list[Block]:
    """The first `tokens` or so. The rest of a large collection is never read."""

    def wanted() -> Iterator[str]:
        left = tokens * CHARACTERS_A_TOKEN
        for text in filter(str.strip, texts):
            yield text[:left]
            if (left := left - len(text)) <= 0:
                return

    if not (blocks := token_blocks(model, wanted(), size)):
        raise CountermarkError("there is no text to train on")
    return blocks[: math.ceil(tokens / (len(blocks[0]) - 1))]
