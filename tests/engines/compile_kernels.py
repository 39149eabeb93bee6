"""Compile each kernel for an H100, which needs no GPU. The interpreter allows more than this."""

import sys
from pathlib import Path

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.jit import mangle_type

sys.path.append(str(Path(__file__).parents[1]))
import toy

from countermark.engines.gpu import DeviceBatch, DeviceMarker
from countermark.schemes.interfaces import Goal
from countermark.schemes.payload import Payload


def compile_launch(kernel, *arguments, grid, warmup, **options):
    given = list(zip(kernel.params, arguments, strict=True))
    fixed = {it.name: value for it, value in given if it.is_constexpr or value is None}
    types = {
        it.name: "constexpr" if it.name in fixed else mangle_type(value) for it, value in given
    }
    compiled = triton.compile(ASTSource(kernel, types, fixed), GPUTarget("cuda", 90, 32), options)
    assert compiled.asm["cubin"]
    print(kernel.__name__)


triton.JITFunction.run = compile_launch
history, seeds = torch.zeros((2, 9), dtype=torch.int32), torch.zeros(2, dtype=torch.int64)
for variant, payload, within, action, dtype in (
    ("gumbel", "5eed", 50, "step", torch.bfloat16),
    ("gumbel", None, None, "ragged", torch.float32),
    ("kgw-minhash", None, 50, "sample", torch.float16),
    ("mpac", "5eed", None, "step", torch.float32),
):
    key = toy.profile(variant).with_payload_bits(16) if payload else toy.profile(variant)
    marker = key.marker(
        Goal(payload=payload and Payload.parse(payload), within=within, end_tokens=[2])
    )
    on_device = DeviceMarker(marker.gpu_spec(), torch.device("cpu"))
    batch = DeviceBatch(history, torch.zeros((2, 50_000), dtype=dtype), seeds)
    if action == "ragged":
        on_device.sample(batch._replace(bounds=torch.tensor([0, 4, 9])), [on_device] * 2)
    else:
        getattr(on_device, action)(batch)
