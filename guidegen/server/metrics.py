"""The Prometheus metrics that `/metrics` shows."""

from collections.abc import Callable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from guidegen.records.outputs import Usage

_DURATION_BUCKETS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)
_USAGE_COUNTERS = {
    "prompt_tokens": "Tokens in prompts.",
    "cached_tokens": "Prompt tokens that came from the cache.",
    "generated_tokens": "Tokens in answers.",
    "forward_passes": "Passes that requests took part in. A shared one counts for each.",
}


class Metrics:
    """One server's counts of requests, their durations, and the model's work for them."""

    def __init__(self, queue_length: Callable[[], int]) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        queue = Gauge("guidegen_requests_active", "Requests that wait or run.", registry=registry)
        queue.set_function(queue_length)
        self._requests = Counter(
            "guidegen_requests",
            "Requests that ended. Status 499 is a client that left.",
            ["route", "status"],
            registry=registry,
        )
        self._seconds = Histogram(
            "guidegen_request_seconds",
            "From a request's start to its end.",
            ["route"],
            registry=registry,
            buckets=_DURATION_BUCKETS,
        )
        self._usage = {
            name: Counter(f"guidegen_{name}", text, registry=registry)
            for name, text in _USAGE_COUNTERS.items()
        }

    def count_request(self, route: str, status: int, seconds: float) -> None:
        self._requests.labels(route, str(status)).inc()
        self._seconds.labels(route).observe(seconds)

    def count_usage(self, usage: Usage) -> None:
        """Add to the counters of tokens and passes. Call it once for each run, at the run's end."""
        for name, counter in self._usage.items():
            counter.inc(getattr(usage, name))
