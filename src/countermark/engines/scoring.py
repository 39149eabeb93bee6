"""What a model makes of text that is already written."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from countermark.engines.language_model import LanguageModel
from countermark.kernels.arrays import Floats, Ints

# Long texts are read in pieces of this many tokens, which bounds the memory that logits take.
PIECE = 512


def next_token_logs(
    model: LanguageModel, prefix: Sequence[int], tokens: Sequence[int]
) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """For each piece of `tokens`: log-probabilities [length, vocabulary], and its own tokens'."""
    sequence = [*(prefix or [model.model.generation_config.pad_token_id]), *tokens]
    reach = int(min(2 * PIECE, model.context_limit))
    for start in range(len(sequence) - len(tokens), len(sequence), reach // 2):
        end = min(start + reach // 2, len(sequence))
        window = torch.tensor([sequence[max(0, end - reach) : end]], device=model.model.device)
        with torch.inference_mode():
            logits = model.model(window[:, :-1], use_cache=False, logits_to_keep=end - start).logits
            logs = logits[0, start - end :].float().log_softmax(dim=1)
            own = logs.gather(1, window[0, start - end :, None])[:, 0]
        yield logs, own


def _tokenize(model: LanguageModel, text: str) -> tuple[list[int], list[int]]:
    """Token ids, and the character at which each ends."""
    encoded = model.tokenizer(
        text, add_special_tokens=False, return_offsets_mapping=True, verbose=False
    )
    return encoded["input_ids"], [end for _, end in encoded["offset_mapping"]]


def reply_log_probabilities(
    model: LanguageModel, prompt: str, reply: str
) -> list[tuple[int, float]]:
    """For each token that this model makes of the reply: its end offset and log-probability."""
    tokens, ends = _tokenize(model, reply)
    separator = "" if model.tokenizer.chat_template else "\n\n"
    pieces = next_token_logs(model, model.encode_prompt(prompt + separator), tokens)
    return list(zip(ends, (value for _, own in pieces for value in own.tolist()), strict=True))


class EntropyWeigher:
    """A token that the model could not have chosen otherwise says nothing about any key.

    The weights depend on the text alone, so the p-value stays exact whatever the model is.
    """

    def __init__(self, model: LanguageModel) -> None:
        self._model = model

    def __call__(self, text: str) -> tuple[Ints, Floats]:
        tokens, ends = _tokenize(self._model, text)
        weights: list[float] = []
        for logs, own in next_token_logs(self._model, [], tokens):
            entropy = torch.special.entr(logs.exp()).sum(dim=1)
            # A rare token shows a choice even where the model expected none.
            weights += (-torch.expm1(-(entropy - own) / 4)).tolist()
        return np.array(ends, np.int64), np.array(weights)
