"""Prometheus metrics. They are read from the broker at each scrape, so every worker reports the whole cluster."""

import operator
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from dumpline.config.settings import Settings
from dumpline.errors import BadArgument, DumplineError
from dumpline.submit.broker import Broker


def serve(settings: Settings) -> None:
    if settings.metrics_port is None:
        return
    registry = CollectorRegistry()
    registry.register(_Cluster(Broker(settings.broker)))
    try:
        start_http_server(settings.metrics_port, settings.metrics_host, registry)
    except OSError as error:
        raise BadArgument(
            f"Metrics cannot be served at {settings.metrics_host}:{settings.metrics_port}: {error.strerror}. "
            "Change DUMPLINE_METRICS_HOST or DUMPLINE_METRICS_PORT"
        ) from None


class _Cluster(Collector):
    def __init__(self, broker: Broker) -> None:
        self._broker = broker

    def collect(self) -> list[Metric]:
        try:
            metrics = list(self._read())
        except DumplineError:
            metrics = []
        return [GaugeMetricFamily("dumpline_broker_up", "Whether this worker reaches Redis", bool(metrics)), *metrics]

    def _read(self) -> Iterator[Metric]:
        ledger, workers = self._broker.ledger, self._broker.workers()
        runs, untold = ledger.progress().values(), self._broker.notify_ledger.progress().values()
        stranded, sweep_age = self._broker.sweeps.last()
        for name, meaning, value in [
            ("workers", "Workers that are alive", len(workers)),
            ("worker_slots", "Jobs that they can run at once", sum(worker.concurrency for worker in workers)),
            ("waiting_jobs", "Jobs that are open and not running", sum(run.waiting for run in runs)),
            ("running_jobs", "Jobs that hold a lease", sum(run.running for run in runs)),
            ("dead_letters", "Jobs that were given up", sum(run.dead for run in (*runs, *untold))),
            ("lag_seconds", "Age of the oldest open job", max(ledger.lags().values(), default=0)),
            ("untold_faults", "Faults that wait for the webhook to take them", sum(run.open for run in untold)),
            ("stranded_runs", "Runs with lost jobs that the workers cannot requeue", stranded),
            ("sweep_age_seconds", "Time since a worker last searched the store for lost jobs", sweep_age),
        ]:
            yield GaugeMetricFamily(f"dumpline_{name}", meaning, value)

        attempts, seconds = map(operator.or_, ledger.totals(), self._broker.notify_ledger.totals())
        counted = CounterMetricFamily("dumpline_attempts", "Attempts that have ended", labels=["stage", "outcome"])
        for labels, number in attempts.items():
            counted.add_metric(labels, number)
        timed = CounterMetricFamily("dumpline_attempt_seconds", "Time that those attempts took", labels=["stage"])
        for stage, total in seconds.items():
            timed.add_metric([stage], total)
        yield from (counted, timed)
