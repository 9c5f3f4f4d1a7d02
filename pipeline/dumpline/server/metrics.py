"""The server's own Prometheus metrics. The workers report the queues."""

import time

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter("dumpline_http_requests", "Answers begun", ["route", "status"], registry=registry)
        self.seconds = Histogram("dumpline_http_seconds", "Time until an answer begins", ["route"], registry=registry)
        self.streams = Gauge("dumpline_http_streams", "Event streams that are open", registry=registry)


class Metered:
    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began = time.perf_counter()

        def count(status: int) -> None:
            # By the route's name and never the path, so that clients cannot make new series.
            route = getattr(scope.get("endpoint"), "__name__", "other")
            self._metrics.requests.labels(route, status).inc()
            self._metrics.seconds.labels(route).observe(time.perf_counter() - began)

        async def send_counted(message: Message) -> None:
            if message["type"] == "http.response.start":
                count(message["status"])
            await send(message)

        try:
            await self._app(scope, receive, send_counted)
        except Exception:
            count(500)
            raise
