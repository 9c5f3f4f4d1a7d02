"""Checking a dump config before its job is launched."""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING

from dumpline.api.stores import Location, open_store
from dumpline.config.dump import read_document
from dumpline.config.review import Remark, device_named, review
from dumpline.results.layout import Keys
from dumpline.results.snapshot import consistently

if TYPE_CHECKING:
    from dumpline.query.forecast import Forecast


@dataclass(frozen=True, slots=True)
class ConfigReport:
    file: str
    device: str | None
    ok: bool
    """Whether every remark is only a note."""
    remarks: list[Remark]
    forecast: "Forecast | None"


def check_config(path: Location, device: str | None, run: str | None, store: Location | None) -> ConfigReport:
    """`run` is an earlier run of the same network."""
    device = device_named(device) if device else None
    config, remarks = review(read_document(path), device)
    made = None
    if run:
        from dumpline.query.forecast import forecast  # pyarrow is slow to import

        opened = open_store(store)
        made, more = consistently(opened.blobs, Keys(opened.find(run).id), lambda each: forecast(each, config))
        remarks += more
    return ConfigReport(os.fspath(path), device, all(each.severity == "note" for each in remarks), remarks, made)
