"""A toy language with no torch: a word-level tokenizer, and a sampler that runs the real marker."""

import json
import random
from functools import cache

import numpy as np
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers

from countermark import Profile
from countermark.engines.sampling import row_seeds
from countermark.kernels.gumbel_max import gumbel_max
from countermark.kernels.prf import sampling_seeds
from countermark.schemes import SCHEMES, make_scheme
from countermark.schemes.interfaces import Goal
from countermark.schemes.payload import Payload
from countermark.schemes.subkeys import layer_keys
from countermark.schemes.tokens.base import TokenScheme
from countermark.schemes.tokens.keyed import ScoredTokens, is_rare
from countermark.text import tokenizer as text_tokenizer

END, UNKNOWN, PARAGRAPH = 0, 1, 2
SYLLABLES = [c + v for c in "bcdlmnrstv" for v in "aeiou"]
LATIN = (
    *random.Random(0).sample([a + b for a in SYLLABLES for b in SYLLABLES], 480),
    *("yes", "no", "don't", "it's", '"so"', "café", "naïve", "end."),
)

# Every registered token scheme with its defaults, and the settings that take another path.
TOKEN_VARIANTS = {name: (name, {}) for name, it in SCHEMES.items() if issubclass(it, TokenScheme)}
# Only `generate` can write it, so it has tests of its own.
del TOKEN_VARIANTS["duwak"]
TOKEN_VARIANTS |= {
    "gumbel-3-layers": ("gumbel", {"layers": 3}),
    "nested-3-layers": ("nested", {"deltas": (1.0, 1.5, 2.0)}),
    "kgw-window-3": ("kgw", {"context": 3}),
    "kgw-minhash": ("kgw", {"hashing": "minhash"}),
    "kgw-selfhash": ("kgw", {"hashing": "selfhash"}),
    "hllmw-positional": ("hllmw", {"code": "positional"}),
}
# All that any engine can write. `kth` has no contexts, and cannot be steered.
ENGINE_VARIANTS = TOKEN_VARIANTS | {"kth": ("kth", {}), "kth-its": ("kth", {"sampling": "its"})}
ENGINE_VARIANTS["words"] = ("words", {})


def engine(words=LATIN):
    vocabulary = ["<end>", "<unknown>", "\n\n", *(f" {word}" for word in words)]
    made = Tokenizer(models.WordLevel({w: i for i, w in enumerate(vocabulary)}, "<unknown>"))
    made.pre_tokenizer = pre_tokenizers.Split(Regex(r"\n+| ?[^\s]+"), "isolated")
    made.decoder = decoders.Fuse()
    made.add_special_tokens(["<end>"])
    return made


@cache
def tokenizer(words=LATIN):
    return text_tokenizer.Tokenizer.from_json(engine(words).to_str().encode())


def profile(variant="gumbel", secret=0, *, words=LATIN, **settings):
    """A key named after its variant and secret, made without touching the disk."""
    name, preset = ENGINE_VARIANTS.get(variant, (variant, {}))
    scheme = make_scheme(name, preset | settings)
    keys = layer_keys(secret.to_bytes(32), name, len(scheme.layer_names))
    if not scheme.needs_model:
        return Profile(f"{variant}-{secret}", scheme, keys)
    return Profile(f"{variant}-{secret}", scheme, keys, "toy", tokenizer(words), "ab" * 32)


def sample(key, length, *, rows=1, seed=0, spread=3.0, words=LATIN, payload=None, **options):
    """[rows, length] tokens, unmarked if `key` is None. A wider `spread` leaves less choice."""
    # Duwak gets its green list alone.
    marker = key and key.marker(
        Goal(payload=payload and Payload.parse(payload), can_look_ahead=True, **options)
    )
    rng, seeds = np.random.default_rng(seed), row_seeds(seed, range(rows))
    tokens = np.zeros((rows, length), np.int64)
    for step in range(length):
        logits = spread * rng.standard_normal((rows, len(words) + 3), np.float32)
        logits[:, : PARAGRAPH + 1] = -np.inf
        if marker:
            marker.step(tokens[:, :step].copy(), logits, seeds)
        if not options.get("greedy"):
            gumbel_max(logits, sampling_seeds(seeds, step), np.zeros(rows, np.int64), np.ones(rows))
        tokens[:, step] = logits.argmax(axis=1)
    return tokens


def texts(key, length, *, words=LATIN, **options):
    rows = sample(key, length, words=words, **options)
    return [tokenizer(words).decode(row.tolist()) for row in rows]


def text(key, length=200, **options):
    return texts(key, length, **options)[0]


def in_own_slots(seeds, tokens):
    """Scored tokens that each have a payload slot to themselves."""
    places = np.arange(len(tokens))
    return ScoredTokens(places, tokens, seeds, places, is_rare(tokens))


def save_model(folder, *, seed=0, words=LATIN, chat=True):
    """A tiny Llama with random weights, saved as a user's model folder would be."""
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

    torch.manual_seed(seed)
    config = LlamaConfig(
        vocab_size=len(words) + 3,
        hidden_size=32,
        intermediate_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        max_position_embeddings=512,
        initializer_range=0.3,
        bos_token_id=END,
        eos_token_id=END,
        pad_token_id=END,
    )
    model = LlamaForCausalLM(config)
    model.lm_head.weight.data[: PARAGRAPH + 1] = 0
    model.save_pretrained(folder)
    wrapped = PreTrainedTokenizerFast(
        tokenizer_object=engine(words), eos_token="<end>", pad_token="<end>", padding_side="left"
    )
    if chat:
        wrapped.chat_template = " yes {{ messages[0].content }} no"
    wrapped.save_pretrained(folder)
    return str(folder)


def json_lines(output):
    return [json.loads(line) for line in output.splitlines()]
