"""Smaller limits, under which a few steps are stored as a long run's are."""


def shrink_index(monkeypatch, page_entries):
    """Pages hold that many rank-steps, two of them make a volume, and a commit plans one."""
    monkeypatch.setattr("dumpline.stages.paging.PAGE_ENTRIES", page_entries)
    monkeypatch.setattr("dumpline.stages.paging.PAGE_LIGHT_ROWS", 2 * page_entries)
    monkeypatch.setattr("dumpline.stages.paging.PLANNED_PAGES", 1)
    monkeypatch.setattr("dumpline.stages.index_writer.VOLUME_PAGES", 2)
    monkeypatch.setattr("dumpline.stages.index_writer.RECENT_PAGES", 1)
    monkeypatch.setattr("dumpline.stages.curve_layers.SMALL_ROWS", 2)


def without_batches(monkeypatch):
    """Each step that this process sends counts as large, and has a job and objects of its own."""
    monkeypatch.setattr("dumpline.submit.batching.SMALL_FILES", 0)
