"""Text only: the suspect is asked for the next words at each place where a draft had a choice."""

from collections.abc import Iterator

import numpy as np

from countermark.audit.asking import Asker
from countermark.audit.collection import LEAD_WORDS, Collection, Step
from countermark.audit.trial import Trial
from countermark.audit.weights import Reader, chunks
from countermark.editing.reword_sample import Draft
from countermark.kernels.arrays import Floats

DRAFTS_AT_ONCE = 64
# Prose gives about one step worth asking about in so many characters.
CHARACTERS_A_CHOICE = 12
# Replies to one prompt come cheaply, so a large budget goes on those before more prompts.
MAX_REPEATS, MAX_PROMPTS = 128, 10_000
CHAT_PROMPT = "Continue this text. Reply with its next few words only.\n\n"


def _continuation(opening: str, reply: str, chat: bool) -> str:
    """A chat model drops the space before its first word, and may repeat the opening."""
    if not chat:
        return reply
    _, repeated, rest = reply.partition(" ".join(opening.split()[-3:]) or "\0")
    rest = rest if repeated else reply.lstrip(' \n"\u201c\u2026').removeprefix("...")
    return f" {rest}" if rest[:1].isalnum() and not repeated else rest


def _expectations(
    collection: Collection, drafts: list[Draft], steps: list[list[Step]], reference: Reader
) -> dict[tuple[str, int], Floats]:
    """The reference's chance of each candidate, by piece and position."""
    texts = [chunks(collection, *pair) for pair in zip(drafts, steps, strict=True)]
    return {
        (draft.original, step.position): np.exp(logs)
        for draft, its, reading in zip(drafts, steps, reference(texts), strict=True)
        for step, (logs, _) in zip((step for step in its if step.readable), reading, strict=True)
    }


def _worth_asking(step: Step) -> bool:
    return step.readable and len(step.candidates) > 1


def _ask(
    collection: Collection, asker: Asker, chosen: list[tuple[Draft, Step]], repeats: int
) -> Iterator[list[list[int]]]:
    """For each step, the first token of each reply, where it has one."""
    if not chosen:
        return
    openings = [collection.opening(draft, step.position) for draft, step in chosen]
    request, room = "", 1
    if asker.chat:
        request, room = CHAT_PROMPT, 2 * LEAD_WORDS + chosen[0][1].position + 8
    # A model cannot be asked to continue white space alone.
    prompts = [request + (opening if opening.strip() else ".") for opening in openings]
    for opening, replies in zip(openings, asker.ask(prompts, repeats, room), strict=True):
        texts = (_continuation(opening, reply, asker.chat) for reply in replies)
        yield [collection.tokens_after(text)[:1] for text in texts]


def ask_for_continuations(
    trial: Trial, asker: Asker, budget: int, reference: Reader
) -> Iterator[int]:
    """Yields the number of queries after each round of them.

    A round takes the same position in many drafts. So no prompt shows a token before the answer
    about it is in, and a suspect that remembers its prompts gains nothing.
    """
    collection, asked = trial.collection, 0
    choices = sum(len(draft.original) for draft in collection.drafts) // CHARACTERS_A_CHOICE
    repeats = min(max(budget // min(choices + 1, MAX_PROMPTS), 1), MAX_REPEATS)
    for first in range(0, len(collection.drafts), DRAFTS_AT_ONCE):
        drafts = collection.drafts[first : first + DRAFTS_AT_ONCE]
        steps = [collection.steps(draft) for draft in drafts]
        usual = _expectations(collection, drafts, steps, reference)
        for place in range(max(map(len, steps))):
            here = [(it, own[place]) for it, own in zip(drafts, steps, strict=True) if own[place:]]
            chosen = [(draft, step) for draft, step in here if trial.claim(step)]
            chosen = [it for it in chosen if _worth_asking(it[1])][: (budget - asked) // repeats]
            replies = _ask(collection, asker, chosen, repeats)
            for (draft, step), said in zip(chosen, replies, strict=True):
                if not (said := list(filter(None, said))):
                    continue
                counts = np.array([said.count([token]) for token in step.candidates])
                trial.unmatched += not counts.any()
                expected = len(said) * usual[draft.original, step.position]
                trial.bet(draft.original, step, np.log2((1 + counts) / (1 + expected)))
                trial.wrote(draft.original, draft.tokens[: step.position] + said[0], step.position)
            for draft, step in here:
                trial.show(draft.tokens[: step.position + 1], step.position)
            yield (asked := asked + repeats * len(chosen))
            if budget - asked < repeats:
                return
