"""Launches the Triton form of a marker's step. Nothing here waits for the device."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import torch

from countermark.kernels.gpu import step
from countermark.kernels.gpu.settings import Shape
from countermark.kernels.gpu.steering import steer
from countermark.schemes.tokens.gpu_spec import GpuSpec

BLOCK = 4096
# Each row is split among several Triton programs, until a launch has about this many, which fills
# the largest GPUs.
PROGRAMS = 1024


class DeviceBatch(NamedTuple):
    """One step's inputs, on one device. Each tensor is contiguous in its last dimension.

    `history` is [rows, steps], `logits` [rows, vocabulary] and `row_seeds` int64 [rows]. For rows
    of unequal length, `history` is [1, total] and row r is history[0, bounds[r] : bounds[r + 1]].
    """

    history: torch.Tensor
    logits: torch.Tensor
    row_seeds: torch.Tensor
    bounds: torch.Tensor | None = None


def _launch(kernel: Any, batch: DeviceBatch, *arguments: Any) -> None:
    history, logits, row_seeds, _ = batch
    (rows, vocabulary), steps = logits.shape, history.shape[1]
    parts = 1 if kernel is steer else min(-(-vocabulary // BLOCK), -(-PROGRAMS // rows))
    shared = history, history.stride(0), steps, logits, logits.stride(0), vocabulary, row_seeds
    # Triton launches on the current GPU, which need not be the one that holds the logits.
    with torch.cuda.device(logits.get_device()):
        kernel[rows, parts](*shared, *arguments, BLOCK, num_warps=8)


@cache
def _argmax_scratch(device: torch.device, stream: int | None, rows: int) -> torch.Tensor:
    """The buffer in which a row's programs combine their maxima: [rows, 2] zeros.

    Launches on one stream never overlap, and each leaves it zeroed, so they can share it.
    """
    return torch.zeros((rows, 2), dtype=torch.int64, device=device)


def _gumbel_max(
    batch: DeviceBatch, table: torch.Tensor, pushes: Any, chosen: torch.Tensor | None, shape: Shape
) -> None:
    device = batch.logits.device
    stream = torch.cuda.current_stream(device).cuda_stream if device.type == "cuda" else None
    scratch = _argmax_scratch(device, stream, 1 << max(len(batch.logits), PROGRAMS).bit_length())
    _launch(step.gumbel_max, batch, table, pushes, batch.bounds, scratch, chosen, shape)


def _sampled(batch: DeviceBatch, table: torch.Tensor, pushes: Any, shape: Shape) -> torch.Tensor:
    chosen = torch.empty_like(batch.row_seeds)
    _gumbel_max(batch, table, pushes, chosen, shape)
    return chosen


def draw(batch: DeviceBatch) -> torch.Tensor:
    """Sample each row's next token by its own seed, with no mark."""
    # This shape reads no table, so any tensor can stand in.
    return _sampled(batch, batch.row_seeds, None, Shape())


class DeviceMarker:
    """A marker's keys and constants on one device, and the launches that use them.

    Unsteered markers with an equal `kind` run the same compiled kernel, and can share a launch.
    """

    def __init__(self, spec: GpuSpec, device: torch.device) -> None:
        def placed(values: Any) -> torch.Tensor:
            return torch.tensor(values).to(device, non_blocking=True)

        self._shape, self._table, self._biases = spec.shape, placed(spec.table), placed(spec.biases)
        self._steering = spec.steering.controller if spec.steering else None
        self.kind = (spec.shape, spec.biases)
        if spec.steering:
            self._constants = spec.steering.constants
            self._end_tokens = placed([*spec.steering.end_tokens, 0])
            self._goals = placed(spec.steering.goals)

    def step(self, batch: DeviceBatch, markers: "Sequence[DeviceMarker]" = ()) -> None:
        """Mark the logits in place. A batch with `bounds` needs `markers`, one for each row."""
        arguments = self._tables(markers), self.pushes(batch)
        if self._shape.cut:
            _launch(step.bias, batch, *arguments, batch.bounds, self._biases, self._shape)
        else:
            _gumbel_max(batch, *arguments, None, self._shape)

    def sample(self, batch: DeviceBatch, markers: "Sequence[DeviceMarker]" = ()) -> torch.Tensor:
        """The tokens that `step` and then `draw` would give. Gumbel-max does both in one launch."""
        if self._shape.cut:
            self.step(batch, markers)
            return draw(batch)
        return _sampled(batch, self._tables(markers), self.pushes(batch), self._shape)

    def _tables(self, markers: "Sequence[DeviceMarker]") -> torch.Tensor:
        return torch.stack([marker._table for marker in markers]) if markers else self._table

    def pushes(self, batch: DeviceBatch) -> torch.Tensor | None:
        """If steered, apply the floor to the logits and work out each row's push."""
        if not (steering := self._steering):
            return None
        assert batch.bounds is None
        steps, deviation = batch.history.shape[1], steering.keyed.null.moments[1]
        pushes = torch.empty_like(batch.row_seeds, dtype=torch.float32)
        aims: list[Any] = [min(steps, steering.memory), steering.least_at(steps)]
        for goals, pace in zip(
            (self._goals[0], self._goals[-1]), steering.paces(steps), strict=True
        ):
            aims += goals, pace.left, pace.usable * deviation, pace.out_of_reach
        _launch(
            steer, batch, self._table, pushes, self._end_tokens, *aims, self._shape, self._constants
        )
        return pushes
