"""Log-probabilities, entropies and hidden states of text that is already written."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch.nn.functional import normalize

from countermark.engines.sampling import Sampling
from countermark.kernels.arrays import Floats, Ints
from countermark.models.causal_lm import LanguageModel
from countermark.models.conversation import Prompt, transcript

# Long texts are read in chunks of this many tokens, which bounds the memory that logits take.
CHUNK_TOKENS = 512
# Duwak compares a token's hidden state with those of this many tokens before it.
RECENT_STATES = 50


def _read(
    model: LanguageModel, prefix: Sequence[int], tokens: Sequence[int], *, states: bool = False
) -> Iterator[tuple[torch.Tensor, torch.Tensor, Any]]:
    """Run the model over `tokens` a chunk at a time, each with as much earlier text as fits.

    Yields each chunk's log-probabilities [length, vocabulary], those of its own tokens [length],
    and if `states` is set its last hidden states [length, hidden].
    """
    sequence = [*(prefix or [model.padding]), *tokens]
    reach = int(min(2 * CHUNK_TOKENS, model.context_limit))
    for start in range(len(sequence) - len(tokens), len(sequence), reach // 2):
        end = min(start + reach // 2, len(sequence))
        window = torch.tensor([sequence[max(0, end - reach) : end]], device=model.model.device)
        with torch.inference_mode():
            output = model.model(
                window, use_cache=False, logits_to_keep=end - start + 1, output_hidden_states=states
            )
            logs = output.logits[0, start - end - 1 : -1].float().log_softmax(dim=1)
            own = logs.gather(1, window[0, start - end :, None])[:, 0]
        yield logs, own, output.hidden_states[-1][0, start - end :] if states else None


def next_token_logs(
    model: LanguageModel, prefix: Sequence[int], tokens: Sequence[int]
) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """For each chunk of `tokens`: all log-probabilities [length, vocabulary], and its own."""
    return ((logs, own) for logs, own, _ in _read(model, prefix, tokens))


def _tokenize(model: LanguageModel, text: str) -> tuple[list[int], list[int]]:
    """Token ids, and the character at which each ends."""
    encoded = model.tokenizer(
        text, add_special_tokens=False, return_offsets_mapping=True, verbose=False
    )
    return encoded["input_ids"], [end for _, end in encoded["offset_mapping"]]


def reply_log_probabilities(
    model: LanguageModel, prompt: Prompt, reply: str
) -> list[tuple[int, float]]:
    """For each token that this model makes of the reply: its end offset and log-probability."""
    tokens, ends = _tokenize(model, reply)
    if not model.tokenizer.chat_template:
        prompt = transcript(prompt) + "\n\n"
    pieces = next_token_logs(model, model.encode_prompt(prompt), tokens)
    return list(zip(ends, (value for _, own in pieces for value in own.tolist()), strict=True))


def _entropies(logs: torch.Tensor) -> torch.Tensor:
    return torch.as_tensor(torch.special.entr(logs.softmax(dim=1)).sum(dim=1))


class EntropyWeigher:
    """Weights each token of a text by how much choice a model had, for a more powerful test.

    A token that the model could not have chosen otherwise says nothing about any key. The weights
    do not depend on the key, so the p-value stays exact whatever the model is. The text's true
    `prompt` and `temperature` only add power.
    """

    def __init__(
        self,
        model: LanguageModel,
        prompt: Prompt | None = None,
        temperature: float = Sampling.temperature,
    ) -> None:
        self._model = model
        # Greedy decoding marks the model's logits as they are.
        self._temperature = 1.0 if Sampling(temperature=temperature).greedy else temperature
        self._prefix = [] if prompt is None else model.encode_prompt(prompt)

    def __call__(self, text: str) -> tuple[Ints, Floats, Floats, Floats]:
        """For each token: its end offset, weight, entropy in nats, and similarity.

        The similarity is its hidden state's highest cosine with the `RECENT_STATES` before it.
        """
        tokens, ends = _tokenize(self._model, text)
        weights: list[float] = []
        entropies: list[float] = []
        similarities: list[float] = []
        recent: list[torch.Tensor] = []
        for logs, own, states in _read(self._model, self._prefix, tokens, states=True):
            # weight = 1 - exp(-(entropy + surprisal) / 4), in nats. Surprisal is added because an
            # unlikely token shows that there was a choice, even where the entropy is low.
            weights += (-torch.expm1(-(_entropies(logs) - own) / 4)).tolist()
            entropies += _entropies(logs / self._temperature).tolist()
            units = torch.cat([*recent, normalize(states.float(), dim=1)])
            cosines = (units @ units.T).tril(-1).triu(-RECENT_STATES)
            similarities += cosines[-len(own) :].amax(dim=1).tolist()
            recent = [units[-RECENT_STATES:]]
        return (
            np.array(ends, np.int64),
            np.array(weights),
            np.array(entropies),
            np.array(similarities),
        )
