"""What a run lacks: ranks, steps and results."""

from dumpline.model.spans import Spans, describe, extend, to_numbers, to_spans
from dumpline.model.verdict import Problem
from dumpline.results.records import Catalog, Page, Tally
from dumpline.results.revision import closing_digest

MAX_GAPS = 20


def expected_ranks(catalog: Catalog) -> set[int]:
    return {*to_numbers(catalog.expected), *catalog.ranks}


def is_finished(catalog: Catalog) -> bool:
    said = {rank for rank, each in catalog.ranks.items() if each.finished}
    return catalog.declared_finished or (bool(said) and said >= expected_ranks(catalog))


def tally_of(page: Page, catalog: Catalog) -> Tally:
    expected, finished = expected_ranks(catalog), is_finished(catalog)
    coverage: dict[tuple[int, ...], Spans] = {}
    tensors, parts, stamps, to_close = 0, 0, [], []
    ranks_with_rows: set[int] = set()
    steps_with_rows: Spans = []
    for step, ranks in sorted(page.steps.items()):
        entries = [each for _, each in sorted(ranks.items()) if each.parts]
        if entries:
            extend(coverage.setdefault(tuple(each.rank for each in entries), []), step)
        for entry in entries:
            parts += len(entry.parts)
            stamps += [part.stamp for part in entry.parts if not part.summary]
            if rows := entry.rows:
                tensors += rows
                ranks_with_rows.add(entry.rank)
                extend(steps_with_rows, step)
        if len(entries) > 1 and (finished or len(entries) >= len(expected)) and all(each.measured for each in entries):
            digest = closing_digest(ranks)
            if step not in page.closed or page.closed[step].digest != digest:
                to_close.append((step, digest))
    covered = [(to_spans(ranks), steps) for ranks, steps in coverage.items()]
    measured = (to_spans(ranks_with_rows), steps_with_rows)
    to_check = sum(each.result is None for checks in page.checks.values() for each in checks)
    spoilt = sum(each.non_finite for ranks in page.steps.values() for each in ranks.values())
    return Tally(tensors, parts, len(stamps), min(stamps, default=0), covered, measured, to_close, to_check, spoilt)


def gaps(catalog: Catalog, tallies: list[Tally], source: str) -> list[Problem]:
    """`source` is where the dump is, for the problems that have no file of their own."""
    problems = [problem for _, rank in sorted(catalog.ranks.items()) for problem in rank.problems]
    files = {file.hash: file for _, rank in sorted(catalog.ranks.items(), reverse=True) for file in rank.graphs}
    for content_hash, file in sorted(files.items(), key=lambda each: each[1].path):
        reasons = catalog.graphs[content_hash].reasons if content_hash in catalog.graphs else ["has no result yet"]
        problems += [Problem(file.path, reason) for reason in reasons]

    watched = [rank for rank, each in sorted(catalog.ranks.items()) if each.watched]
    if watched and catalog.declared_finished:
        what = f"may have steps of {describe('rank', to_spans(watched))} that were never sent"
        problems.append(Problem(catalog.ranks[watched[0]].location, f"{what}. If its watch has stopped, push it again"))

    expected, yet = expected_ranks(catalog), "" if is_finished(catalog) else " yet"
    coverage = [(frozenset(to_numbers(ranks)), steps) for tally in tallies for ranks, steps in tally.coverage]
    present = {rank for ranks, _ in coverage for rank in ranks}
    if absent := expected - present if present else None:
        problems.append(Problem(source, f"has no tensors{yet} for {describe('rank', to_spans(absent))}"))
    lacking: dict[frozenset[int], list[int]] = {}
    for ranks, steps in coverage:
        if ranks != present:
            lacking.setdefault(frozenset(present - ranks), []).extend(to_numbers(steps))
    for ranks, numbers in list(lacking.items())[:MAX_GAPS]:
        where = catalog.ranks[min(ranks)].location if len(ranks) == 1 and min(ranks) in catalog.ranks else source
        what = f"{describe('rank', to_spans(ranks))} at {describe('step', to_spans(numbers))}"
        problems.append(Problem(where, f"has no tensors{yet} for {what}, which other ranks reached"))

    if waiting := sum(tally.queued for tally in tallies):
        problems.append(Problem(source, f"has no result yet from {waiting:,} queued job{'s' * (waiting != 1)}"))
    elif not any(tally.tensors for tally in tallies):
        problems.append(Problem(source, f"holds no tensors that could be read{yet}{_instead(catalog)}"))
    return problems


def _instead(catalog: Catalog) -> str:
    """What a run with no tensors has to offer."""
    if saved := [path for rank in catalog.ranks.values() for path in rank.saved_files]:
        skipped = ". MindIR exports were skipped" * any(path.lower().endswith(".mindir") for path in saved)
        return f", only compiler stages, which dumpline passes lists{skipped}"
    return ", only graphs, which dumpline graph lists" * any(each.nodes for each in catalog.graphs.values())
