"""`serve`."""

import contextlib
import os
import signal
from typing import Annotated

import typer

from dumpline.cli.options import Broker, Store
from dumpline.cli.output import say
from dumpline.errors import Unavailable


def serve(
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Where to listen. Any but a loopback address needs DUMPLINE_TOKEN.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(metavar="N", min=0, max=65_535, help="0 takes any free one.")] = 8470,
    store: Store = None,
    broker: Broker = None,
) -> None:
    """Serve the store's runs over HTTP until stopped."""
    from dumpline.api.stores import store_url
    from dumpline.server import listening  # FastAPI is slow to import
    from dumpline.server.settings import Settings
    from dumpline.submit import broker as brokers

    settings = Settings(
        store_url(store),
        broker or os.environ.get("DUMPLINE_BROKER") or None,
        os.environ.get("DUMPLINE_TOKEN", "").strip() or None,
        os.environ.get("DUMPLINE_PATH_PREFIX", "").strip().rstrip("/"),
        frozenset(os.environ.get("DUMPLINE_ALLOWED_HOSTS", "").lower().replace(",", " ").split()),
    )
    if settings.broker:
        with contextlib.suppress(Unavailable):  # it may come back, but a broker that can never be used ends the command
            brokers.Broker(settings.broker).workers()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # uvicorn raises it again once it has shut down
    with contextlib.suppress(KeyboardInterrupt):
        listening.serve(settings, host.strip("[]"), port, lambda url: say(f"Serving at {url}", err=True))
