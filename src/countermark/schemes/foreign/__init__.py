"""Marks that other tools wrote. These are only detected."""

from countermark.schemes.base import Scheme
from countermark.schemes.foreign.sglang_gumbel import SglangGumbel
from countermark.schemes.foreign.transformers_kgw import TransformersKgw
from countermark.schemes.foreign.transformers_synthid import TransformersSynthId
from countermark.schemes.foreign.vllm_gumbel import VllmGumbel

REGISTERED: tuple[type[Scheme], ...] = (
    VllmGumbel,
    SglangGumbel,
    TransformersKgw,
    TransformersSynthId,
)
