"""SQL across the runs of a store."""

from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, TypeVar

from dumpline.api.stores import Location, open_store
from dumpline.query.sql import run_sql

if TYPE_CHECKING:
    import pyarrow as pa
    from duckdb import DuckDBPyRelation

T = TypeVar("T")


def sql(
    query: str, *, runs: str | Collection[str] | None = None, store: Location | None = None, attempt: int | None = None
) -> "pa.Table":
    """A DuckDB query's result. It sees the tables `runs`, `steps`, `tensors`, `hits`, `findings` and `nodes`.

    They hold the given runs, or all: each run's history or, with `attempt`, that attempt of each run that has one.
    """
    return query_with(lambda result: result.to_arrow_table(), query, runs, store, attempt)


def query_with(
    take: Callable[["DuckDBPyRelation"], T],
    query: str,
    runs: str | Collection[str] | None,
    store: Location | None,
    attempt: int | None,
) -> T:
    names = None if runs is None else [runs] if isinstance(runs, str) else list(runs)
    return run_sql(open_store(store), query, names, attempt, take)
