"""The progress bar, on standard error."""

import contextlib
import sys
from collections.abc import Callable, Iterator

from dumpline.ledger.contract import Progress


@contextlib.contextmanager
def progress_bar(wanted: bool) -> Iterator[Callable[[Progress], None]]:
    if not wanted or not sys.stderr.isatty():
        yield lambda progress: None
        return
    from rich import progress as bars  # slow to import
    from rich.console import Console

    columns = ("{task.description}", bars.BarColumn(), bars.MofNCompleteColumn(), bars.TimeElapsedColumn())
    with bars.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("Scanning", total=None)
        yield lambda each: bar.update(task, description="Measuring", completed=each.done, total=each.done + each.open)
