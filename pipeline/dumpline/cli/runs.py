"""`runs`."""

import dumpline
from dumpline.cli.options import Json, Store
from dumpline.cli.output import say, say_json, say_table


def runs(store: Store = None, as_json: Json = False) -> None:
    """List the store's runs."""
    found = dumpline.runs(store=store)
    if as_json:
        say_json(found)
    elif not found:
        say("The store has no runs. Make one with: dumpline analyze PATH")
    else:
        rows = []
        for each in found:
            status = each.status_text + ("" if each.finished else " so far")
            counts = (len(each.ranks), each.step_count, each.tensors)
            rows.append((each.run, status, *counts, each.updated, each.last_seen or "", each.error or each.source))
        say_table(("run", "status", "ranks", "steps", "tensors", "updated", "last seen", "source"), rows)
