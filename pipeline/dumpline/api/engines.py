"""Which engine a call means: the cluster's workers if a broker is set, else the local pool."""

import contextlib
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

from dumpline.api.stores import Location, store_url
from dumpline.engine.pool import LocalPool, core_count
from dumpline.errors import BadArgument
from dumpline.results.store import Store

if TYPE_CHECKING:
    from dumpline.engine.remote import Workers


def broker_url(broker: str | None) -> str:
    if url := broker or os.environ.get("DUMPLINE_BROKER"):
        return url
    raise BadArgument("No broker is set. Give --broker redis://host:6379/0, or set DUMPLINE_BROKER.")


@contextlib.contextmanager
def open_engine(
    opened: Store, store: Location | None, broker: str | None, concurrency: int | None = None
) -> Iterator["LocalPool | Workers"]:
    if concurrency is not None and concurrency < 1:
        raise BadArgument("The concurrency must be at least 1.")
    if broker or os.environ.get("DUMPLINE_BROKER"):
        from dumpline.engine.remote import Workers  # redis is slow to import

        yield Workers(opened, broker_url(broker))
    else:
        with LocalPool(opened, store_url(store), concurrency or core_count()) as pool:
            yield pool
