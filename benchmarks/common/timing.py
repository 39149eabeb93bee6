"""The only clocks that benchmarks read."""

import statistics
import time


class Stopwatch:
    """Wall time since it was made, or this process's CPU time."""

    def __init__(self, *, cpu=False):
        self._clock = time.process_time if cpu else time.perf_counter
        self._start = self._clock()

    @property
    def seconds(self):
        return self._clock() - self._start


def timed(call, *arguments, cpu=False, **options):
    """The call's result, and its seconds."""
    watch = Stopwatch(cpu=cpu)
    result = call(*arguments, **options)
    return result, watch.seconds


def seconds(call, *arguments, cpu=False, **options):
    return timed(call, *arguments, cpu=cpu, **options)[1]


def median_seconds(call, inputs):
    """The median time of `call` on each input but the first, which may compile or load."""
    first, *others = inputs
    call(first)
    return statistics.median(seconds(call, given) for given in others)
