"""Prometheus metrics. No label holds anything that a caller sent."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from countermark.service.pool import WorkerPool


class RequestMetrics:
    """What the middleware counts, in a registry of its own."""

    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter(
            "countermark_requests", "Replies sent.", ("path", "status"), registry=registry
        )
        self.seconds = Histogram(
            "countermark_request_seconds", "Time to reply.", ("path",), registry=registry
        )


class Metrics(RequestMetrics):
    """The service's counters and gauges."""

    def __init__(self, pool: WorkerPool) -> None:
        super().__init__()
        registry = self.registry
        self.verdicts = Counter(
            "countermark_verdicts", "Texts tested.", ("caller", "verdict"), registry=registry
        )
        self.withheld = Counter(
            "countermark_withheld", "Marks that may be forged.", ("caller",), registry=registry
        )
        self.marks = Counter("countermark_marks", "Texts marked.", ("caller",), registry=registry)
        for name, meaning, read in (
            ("keys", "Keys searched.", lambda: pool.keys.count),
            ("keyring_stale", "1 if a change cannot be loaded.", lambda: bool(pool.keys.problem)),
            ("workers", "Workers running.", lambda: pool.running),
            ("workers_lost", "Workers replaced since the start.", lambda: pool.lost),
            ("waiting", "Texts waiting for a worker.", lambda: pool.waiting),
        ):
            Gauge(f"countermark_{name}", meaning, registry=registry).set_function(read)
